"""The one way in which a user changes the registry. Every writing route of the server calls it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scenebook.errors import ForbiddenError, quoted, some_of
from scenebook.features.review.dry_run import DryRun
from scenebook.features.review.emergency import is_way_back
from scenebook.features.review.operations import Operation, apply_all, read_operations
from scenebook.features.review.requests import ChangeRequest, add_request
from scenebook.features.review.users import User, can_write, in_scope
from scenebook.prompts.patterns import covers
from scenebook.runtime.registry import Registry
from scenebook.store.changes.impact import Impact, check_fingerprint
from scenebook.store.read.protection import read_protections
from scenebook.store.repository import PromptRepository, stored_view
from scenebook.store.schema.models import PromptTemplate


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of a change, or in a dry run what would.

    If it `needs_review`, nothing was applied and `request` is what was asked. Otherwise `release`
    is the one that it made, if anything changed. `protected` are the protected names that it
    reaches. `version` is the last one that it stores or activates.
    """

    impact: Impact
    needs_review: bool
    protected: tuple[str, ...]
    version: PromptTemplate | None
    release: int | None = None
    request: ChangeRequest | None = None


def make_change(
    registry: Registry,
    user: User,
    operations: Sequence[Operation | Mapping[str, Any]],
    *,
    note: str | None = None,
    allow_breaking: bool = False,
    trust_usage: bool = False,
    dry_run: bool = False,
    fingerprint: str | None = None,
    check: Callable[[Outcome, PromptRepository], None] | None = None,
) -> Outcome:
    """Apply the operations as one release, store them as a request, or raise ForbiddenError.

    `check` sees the outcome, and a repository as it would be, before anything is written.
    """
    require_writer(user)
    steps = read_operations(list(operations))
    with (
        registry.edit(actor=user.name, note=note, dry_run=dry_run) as repo,
        stored_view(repo, lock=True) as stored,
    ):
        connection = stored.connection
        run = DryRun(connection, steps, actor=user.name)
        require_scope(user, run.scenes)
        check_fingerprint(run.impact, fingerprint)
        if not allow_breaking and any(effect.breaking for effect in run.impact.effects):
            # The guard refuses in its own words, unless counts vouch for the change.
            DryRun(connection, steps, allow_breaking=False, trust_usage=trust_usage)
        patterns = read_protections(connection)
        protected = sorted(name for name in run.reached if covers(patterns, name))
        needs_review = _needs_review(user, run, protected)
        outcome = Outcome(run.impact, needs_review, tuple(protected), run.version)
        if check:
            check(outcome, run.repository)
        if dry_run:
            return outcome
        if needs_review:
            return replace(outcome, request=add_request(connection, user.name, steps, run, note))
        version, release = apply_as_shown(repo, steps, run)
        return replace(outcome, version=version, release=release)


def _needs_review(user: User, run: DryRun, protected: list[str]) -> bool:
    if not user.can_edit:
        return bool(run.reached)
    return bool(protected) and not is_way_back(run, set(protected))


def apply_as_shown(
    repo: PromptRepository, operations: Iterable[Operation], run: DryRun
) -> tuple[PromptTemplate | None, int | None]:
    """Do what was judged, under the same lock. Gives the version, and the release if any."""
    before = run.before.last_release()
    version = apply_all(operations, repo, allow_breaking=True)
    check_fingerprint(repo.impact, run.impact.fingerprint)
    after = run.before.last_release()
    return version, after if after != before else None


def require_writer(user: User) -> None:
    if not can_write(user):
        raise ForbiddenError(
            f"{user.name!r} may read but not change prompts. That takes an author or an editor."
        )


def require_scope(user: User, scenes: Iterable[str]) -> None:
    if outside := [scene for scene in scenes if not in_scope(user, scene)]:
        raise ForbiddenError(
            f"{user.name!r} may change only {quoted(user.scopes, ' and ')}, and this reaches "
            f"{some_of(outside)}. Ask someone whose scope covers that."
        )
