"""Makes a change as a user: applies it, stores it as a request, or refuses it.

Every writing route of the server calls `make_change`. Whether a change needs review is a function
of the planned change and the user alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from scenebook.errors import (
    ConflictError,
    ForbiddenError,
    SceneNotFoundError,
    TemplateError,
    quoted,
    some_of,
)
from scenebook.features.changes import (
    Operation,
    Publish,
    apply_planned,
    changing,
    rollout_warnings,
    with_warnings,
)
from scenebook.features.review.operations import JsonOperation, read_operations
from scenebook.features.review.requests import (
    ChangeRequest,
    State,
    add_request,
    close_request,
    credit,
    erase_operations,
    keep_impact,
    read_request,
)
from scenebook.features.review.users import User, can_write, in_scope, same_person
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker, choice_of
from scenebook.prompts.patterns import covers
from scenebook.prompts.read_scope import read_scope_of
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Source
from scenebook.prompts.variants import Variants
from scenebook.runtime.registry import Registry
from scenebook.store.changes.impact import Impact, brought_in, name_of, names_of
from scenebook.store.changes.planned import Consent, PlannedChange
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.reach import Pointers
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_memory import SeedMemory
from scenebook.store.changes.served import ServedState
from scenebook.store.changes.unreviewed import protected_names
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.past import PastView
from scenebook.store.read.protection import read_protections
from scenebook.store.read.seeds import holds
from scenebook.store.repository import row_of
from scenebook.store.schema.models import PromptTemplate

_EDITED = "It went live with an edit."


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of a change made as a user, or in a dry run the result that it would have.

    Attributes:
        impact: The change's effect on the prompts that callers get, with its warnings.
        needs_review: Whether the change waits for approval, in which case nothing was applied.
        protected: The protected names that the change reaches.
        version: The last version that the change stores or activates.
        release: The release that was made, or None if nothing changed.
        request: The change request that was stored, if it needs review.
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
    replaces: int | None = None,
    proceed: Callable[[Outcome, PlannedChange], bool] | None = None,
) -> Outcome:
    """Apply the operations as one release, store them as a request, or raise ForbiddenError.

    `replaces` is the number of a request whose text this change corrects. That request's author
    keeps the credit, and it is closed if the user may close it.

    `proceed` is called with the expected outcome before anything is written, and stops the change
    by returning False. So a page can ask its user, or go ahead, on a single plan.
    """
    require_writer(user)
    steps = read_operations(list(operations))
    consent = Consent(allow_breaking, trust_usage, fingerprint)
    warnings_of_rollouts = rollout_warnings(registry, steps)
    with changing(registry) as connection:
        earlier = _replaced_request(connection, replaces, steps)
        actor = credit(connection, earlier, user.name) if earlier else user.name
        writer = ReleaseWriter(actor, note, dry_run=dry_run)
        planned = writer.plan(connection, steps)
        outcome = _expected_outcome(planned, user)
        outcome = replace(outcome, impact=with_warnings(outcome.impact, warnings_of_rollouts))
        if proceed and not proceed(outcome, planned):
            return outcome
        outcome = replace(
            outcome, impact=with_warnings(planned.check(consent), warnings_of_rollouts)
        )
        if dry_run:
            return outcome
        if outcome.needs_review:
            request = add_request(user.name, steps, planned, note, replaces if earlier else None)
            if earlier and earlier.number != request.number:
                _close_replaced(connection, user, earlier, f"Replaced by request {request.number}.")
            return replace(outcome, request=request)
        goes_live = bool(planned.reach.served)
        impact, release = apply_planned(writer, planned, consent)
        if earlier and goes_live and _close_replaced(connection, user, earlier, _EDITED, release):
            keep_impact(connection, earlier.number, impact)
            erase_operations(connection, earlier.number)
        row = row_of(planned.version, planned.after, actor) if planned.version else None
        return replace(outcome, version=row, release=release)


def _replaced_request(
    connection: Connection, number: int | None, steps: Sequence[JsonOperation]
) -> ChangeRequest | None:
    """Return request `number` if it was not approved and `steps` only publish its scenes."""
    if not number:
        return None
    lock_writers(connection)
    request = read_request(connection, number)
    is_its_scene = all(isinstance(step, Publish) and step.scene in request.scenes for step in steps)
    return request if is_its_scene and request.state != "approved" else None


def _close_replaced(
    connection: Connection,
    user: User,
    request: ChangeRequest,
    reason: str,
    release: int | None = None,
) -> bool:
    """Close a request that has been replaced, and return whether the user could."""
    is_reviewer = user.can_edit and all(in_scope(user, scene) for scene in request.scenes)
    may_close = is_reviewer or same_person(user.name, request.asked_by)
    if not (may_close and read_request(connection, request.number).is_open):
        return False
    state: State = "approved" if release else "withdrawn"
    close_request(connection, request.number, state, user.name, reason, release)
    return True


def _expected_outcome(planned: PlannedChange, user: User) -> Outcome:
    """Return the outcome that a change would have with every consent, without applying it.

    Raises ForbiddenError if the change is outside the user's scopes.
    """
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
    """Return whether the change only ends rollouts, goes back a version or withdraws a variant.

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
        history = planned.before.activations(name)
        last = history.last_active()
        if last is None and split_variant(name)[1] and history.steps and before.active:
            if after != before._replace(rollout=None, active=None):
                return False
            first = min(release for release, version, _ in history.steps if version)
            if not _returns_to_reviewed_text(planned, name, first - 1):
                return False
            continue
        if last is None or after != before._replace(rollout=None, active=last.version):
            return False
        releases.add(last.until)
    # The old version may include a fragment that has been changed since, with nobody looking.
    protected_effects = [
        each for each in planned.impact.effects if {name_of(each), *names_of(each)} & protected
    ]
    unseen = {part.ref for effect in protected_effects for part in brought_in(effect)}
    if not unseen:
        return True
    for release in releases:
        past = ServedState(PastView(planned.stored, release))
        meanings = (
            each for name in map(name_of, protected_effects) for each in past.served(name).values()
        )
        for linked in filter(None, (each.linked for each in meanings)):
            unseen -= {part.ref for part in past.every_part(linked)}
    return not unseen


def _returns_to_reviewed_text(planned: PlannedChange, variant: str, release: int) -> bool:
    """Return whether, without a variant, its callers get only text that they had at `release`.

    A newer version of a protected scene is accepted too, since it has been reviewed.
    """
    base, selector = split_variant(variant)
    patterns = read_protections(planned.stored.connection)

    def parts(source: Source) -> set[str]:
        linker = Linker(source, choice=choice_of(Variants(source), selector, None))
        return set(linker.get(base).parts)

    try:
        unseen = parts(planned.after) - parts(PastView(planned.stored, release))
    except (SceneNotFoundError, TemplateError):
        return False
    return all(covers(patterns, ref.rpartition("@")[0]) for ref in unseen)


def require_writer(user: User) -> None:
    """Raise ForbiddenError unless the user is an author or an editor."""
    if not can_write(user):
        raise ForbiddenError(
            f"{user.name!r} may read but not change prompts. That takes an author or an editor."
        )


def require_scope(user: User, scenes: Iterable[str]) -> None:
    """Raise ForbiddenError unless the user's scopes cover every one of the scenes."""
    if outside := [scene for scene in scenes if not in_scope(user, scene)]:
        raise ForbiddenError(
            f"{user.name!r} may change only {quoted(user.scopes, ' and ')}, and this reaches "
            f"{some_of(outside)}. Ask someone whose scope covers that."
        )


@dataclass(frozen=True)
class _KeepAlias(Operation):
    """Marks a deploy's held change to an alias as settled, and leaves the alias as it is."""

    alias: str

    def propose(self, proposal: Proposal) -> None:
        held = holds(proposal.stored).get(self.alias)
        if held is None or held.version:
            raise ConflictError(f"No change to an alias {self.alias!r} is being held.")
        SeedMemory(proposal).remember(self.alias, held._replace(held=False))


def keep_alias(registry: Registry, user: User, alias: str) -> None:
    """Leave an alias as it is, as `seed --keep` does. Nothing that is served changes.

    Raises ForbiddenError unless the user is an editor whose scope covers the alias.
    """
    if not user.can_edit:
        raise ForbiddenError("It takes an editor to decline a deploy's change to an alias.")
    require_scope(user, [alias])
    writer = ReleaseWriter(user.name, None)
    with changing(registry) as connection:
        writer.apply(writer.plan(connection, [_KeepAlias(alias)]), Consent())
