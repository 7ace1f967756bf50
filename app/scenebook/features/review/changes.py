"""Makes a change as a user: applies it, stores it as a request, or refuses it.

Every writing route of the server calls `make_change`. Whether a change needs review is a function
of the planned change and the user alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scenebook.errors import ForbiddenError, quoted, some_of
from scenebook.features.changes import apply_planned, changing, rollout_warnings, with_warnings
from scenebook.features.review.operations import JsonOperation, read_operations
from scenebook.features.review.requests import ChangeRequest, add_request
from scenebook.features.review.users import User, can_write, in_scope
from scenebook.prompts.definition import Definition
from scenebook.prompts.read_scope import read_scope_of
from scenebook.runtime.registry import Registry
from scenebook.store.changes.impact import Impact, brought_in, name_of, names_of
from scenebook.store.changes.planned import Consent, PlannedChange
from scenebook.store.changes.reach import Pointers
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.served import ServedState
from scenebook.store.changes.unreviewed import protected_names
from scenebook.store.read.past import PastView
from scenebook.store.repository import row_of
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
    operations: Sequence[JsonOperation | Mapping[str, Any]],
    *,
    note: str | None = None,
    allow_breaking: bool = False,
    trust_usage: bool = False,
    dry_run: bool = False,
    fingerprint: str | None = None,
    proceed: Callable[[Outcome, PlannedChange], bool] | None = None,
) -> Outcome:
    """Apply the operations as one release, store them as a request, or raise ForbiddenError.

    `proceed` is shown what would happen, before anything is written. If it returns False, nothing
    is: so a page can ask its user, or go ahead, on a single plan.
    """
    require_writer(user)
    steps = read_operations(list(operations))
    consent = Consent(allow_breaking, trust_usage, fingerprint)
    writer = ReleaseWriter(user.name, note, dry_run=dry_run)
    verdicts = rollout_warnings(registry, steps)
    with changing(registry) as connection:
        planned = writer.plan(connection, steps)
        outcome = _foreseen(planned, user)
        outcome = replace(outcome, impact=with_warnings(outcome.impact, verdicts))
        if proceed and not proceed(outcome, planned):
            return outcome
        outcome = replace(outcome, impact=with_warnings(planned.check(consent), verdicts))
        if dry_run:
            return outcome
        if outcome.needs_review:
            request = add_request(user.name, steps, planned, note)
            return replace(outcome, request=request)
        _, release = apply_planned(writer, planned, consent)
        row = row_of(planned.version, planned.after, user.name) if planned.version else None
        return replace(outcome, version=row, release=release)


def _foreseen(planned: PlannedChange, user: User) -> Outcome:
    """Return what would become of the change, given every consent. Raises if it is out of scope."""
    impact = planned.check(Consent(allow_breaking=True))
    require_scope(user, planned.reach.scenes)
    _require_readable(user, planned)
    protected = protected_names(planned)
    if user.can_edit:
        needs_review = bool(protected) and not _is_way_back(planned, set(protected))
    else:
        needs_review = bool(planned.reach.served)
    row = row_of(planned.version, planned.after, user.name) if planned.version else None
    return Outcome(impact, needs_review, protected, row)


def _require_readable(user: User, planned: PlannedChange) -> None:
    """Refuse a change that would show the user a hidden variant, or include one in their text."""
    if (scope := read_scope_of(tuple(user.scopes))) is None:
        return
    names = {each.scene for each in planned.results if isinstance(each, Definition)}
    after = ServedState(planned.after)
    for step in planned.steps:
        for added in step.proposal.added.values():
            linked = filter(None, map(after.link, added.values()))
            names |= {part.definition.scene for each in linked for part in each.parts()}
    if not all(map(scope.sees, names)):
        raise scope.refusal()


def _is_way_back(planned: PlannedChange, protected: set[str]) -> bool:
    """Tell whether the change only ends rollouts, or goes back one version.

    An editor may do that alone in an emergency, if it returns the `protected` names to text that
    they have served.
    """
    if any(step.proposal.added or step.proposal.removed for step in planned.steps):
        return False
    releases = set()
    for name in planned.reach.moved:
        before, after = (Pointers.of(each.entry(name)) for each in (planned.before, planned.after))
        if after == before._replace(rollout=None):
            continue
        last = planned.before.activations(name).last_active()
        if last is None or after != before._replace(rollout=None, active=last.version):
            return False
        releases.add(last.until)
    # The old version may include a fragment that has been changed since, with nobody looking.
    guarded = [e for e in planned.impact.effects if {name_of(e), *names_of(e)} & protected]
    unseen = {part.ref for effect in guarded for part in brought_in(effect)}
    for release in releases if unseen else ():
        past = ServedState(PastView(planned.stored, release))
        meanings = (each for name in map(name_of, guarded) for each in past.served(name).values())
        for linked in filter(None, (each.linked for each in meanings)):
            unseen -= {part.ref for part in past.every_part(linked)}
    return not unseen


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
