"""Who may close a change request, and what each way of closing it does."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from scenebook.errors import ConflictError, ForbiddenError, ScenebookError, StoreError
from scenebook.features.changes import Operation, apply_planned, changing, rollout_warnings
from scenebook.features.evaluation.runs import delete_runs_of_request, evidence_for, evidence_line
from scenebook.features.history import what_changed
from scenebook.features.review.changes import require_scope
from scenebook.features.review.operations import read_operations
from scenebook.features.review.requests import (
    ChangeRequest,
    KeptEvidence,
    RequestPayload,
    add_request,
    close_request,
    credit,
    erase_operations,
    keep_evidence,
    keep_impact,
    read_kept_evidence,
    read_payload,
    read_request,
)
from scenebook.features.review.users import User, can_write, same_person
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.planned import Consent, PlannedChange
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.compacting import note_purge
from scenebook.store.db.lock import check_plain_text, lock_writers
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read, without_scope

# Whoever asked gave the consent that the change needed then, and the fingerprint holds them to it.
_AS_ASKED = Consent(allow_breaking=True)
_REGISTRY_CHANGED = "The registry has changed since, and it would now do something else."


def approve(
    registry: Registry, user: User, number: int, reason: str | None = None, *, dry_run: bool = False
) -> ChangeRequest:
    """Apply the request as one release, credited to both people."""
    with _deciding(registry, number, reason, dry_run=dry_run) as (connection, request):
        require_reviewer(user, request)
        actor = f"{credit(connection, request)}, approved by {user.name}"
        writer = ReleaseWriter(actor, request.note)
        planned, outdated = _plan_again(
            partial(writer.plan, connection), request, read_payload(connection, number)
        )
        if planned is None or outdated:
            raise ConflictError(
                f"Request {number} is out of date, so nothing was changed. {outdated} "
                f"{request.asked_by!r} must ask for it again."
            )
        require_scope(user, planned.reach.scenes)
        _keep_evidence(connection, number, planned, user)
        impact, release = apply_planned(writer, planned, _AS_ASKED)
        keep_impact(connection, number, impact)
        erase_operations(connection, number)  # the text is a version now, which `purge` can erase
        return close_request(connection, number, "approved", user.name, reason, release)


def decline(
    registry: Registry, user: User, number: int, reason: str | None, *, dry_run: bool = False
) -> ChangeRequest:
    """Close someone else's request without applying it. The reason is required."""
    with _deciding(registry, number, reason, dry_run=dry_run) as (connection, request):
        require_reviewer(user, request)
        if not (reason and reason.strip()):
            raise ScenebookError(f"Give a reason, so that {request.asked_by!r} knows what to mend.")
        if planned := examine(TransactionView(connection), number).planned:
            _keep_evidence(connection, number, planned, user)
        return close_request(connection, number, "declined", user.name, reason)


def _keep_evidence(connection: Connection, number: int, planned: PlannedChange, user: User) -> None:
    """Store the test result that the reviewer is shown, since its run may change or expire."""
    if evidence := evidence_for(planned, user):
        run = evidence.run.id if evidence.run and not evidence.is_outdated else None
        keep_evidence(connection, number, KeptEvidence(str(evidence), run))


def withdraw(
    registry: Registry, user: User, number: int, reason: str | None = None, *, dry_run: bool = False
) -> ChangeRequest:
    """Close one's own request without applying it."""
    with _deciding(registry, number, reason, dry_run=dry_run) as (connection, request):
        _require_own(user, request)
        return close_request(connection, number, "withdrawn", user.name, reason)


def ask_again(registry: Registry, user: User, number: int, fingerprint: str) -> ChangeRequest:
    """Replace one's own out-of-date request with a new one for the same operations.

    `fingerprint` is that of the plan that the user was shown, and must still be current.
    """
    with _deciding(registry, number, None) as (connection, request):
        _require_own(user, request)
        operations = read_operations(read_payload(connection, number).operations)
        planned = PlannedChange(TransactionView(connection), operations)
        planned.check(Consent(allow_breaking=True, fingerprint=fingerprint))
        require_scope(user, planned.reach.scenes)
        return add_request(request.asked_by, operations, planned, request.note)


def purge(registry: Registry, number: int, *, dry_run: bool = False) -> None:
    """Erase the text that a closed request holds, and the test runs that used it."""
    with changing(registry, dry_run=dry_run) as connection:
        lock_writers(connection)
        if read_request(connection, number).is_open:
            raise ConflictError(f"Request {number} is still open. Decline or withdraw it first.")
        operations = read_payload(connection, number).operations
        erase_operations(connection, number)
        if contents := [each["content"] for each in operations if each["op"] == "publish"]:
            delete_runs_of_request(connection, number, contents)
        note_purge(connection)


class Examined(NamedTuple):
    """A request, planned again if it is open.

    `out_of_date` says why it cannot be approved, and `fingerprint` is what `ask_again` takes.
    """

    request: ChangeRequest
    asked: RequestPayload
    planned: PlannedChange | None
    out_of_date: str | None
    fingerprint: str | None = None
    kept_evidence: KeptEvidence | None = None

    def evidence_line(self, user: User | None = None) -> str | None:
        """Return the test result in one line. A closed request gives the one it had then."""
        if self.kept_evidence:
            return self.kept_evidence.summary
        return evidence_line(self.planned, user)

    @property
    def impact(self) -> Impact | None:
        """The impact that approving the request would have now, if it can be planned."""
        return self.planned.check(_AS_ASKED) if self.planned else None


@contextmanager
def examining(registry: Registry, number: int) -> Iterator[Examined]:
    """Yield a request with its plan made afresh. The plan can be read until the block ends."""
    with read(database_of(registry, "Review")) as stored:
        yield examine(stored, number)


def examine(stored: TransactionView, number: int) -> Examined:
    """Return a request, planned against today's registry if it is still open."""
    connection = stored.connection
    request, asked = read_request(connection, number), read_payload(connection, number)
    if not request.is_open:
        kept = read_kept_evidence(connection, number)
        return Examined(request, asked, planned=None, out_of_date=None, kept_evidence=kept)
    planned, outdated = _plan_again(partial(PlannedChange, stored), request, asked)
    if not (planned and stored.scope):
        return Examined(request, asked, planned, outdated, planned.fingerprint if planned else None)
    # A tenant is shown the plan for what it may see, but an approval plans on the whole registry.
    with without_scope(stored) as whole:
        to_approve, _ = _plan_if_valid(partial(PlannedChange, whole), asked)
        fingerprint = to_approve.fingerprint if to_approve else None
    outdated = None if fingerprint == asked.fingerprint else outdated or _REGISTRY_CHANGED
    return Examined(request, asked, planned, outdated, fingerprint)


def rollout_verdicts(registry: Registry, number: int) -> tuple[str, ...]:
    """Return a warning if a request would serve a version whose rollout shows it to be worse."""
    with read(database_of(registry, "Review")) as stored:
        is_open = read_request(stored.connection, number).is_open
        operations = read_payload(stored.connection, number).operations if is_open else []
    return rollout_warnings(registry, read_operations(operations)) if operations else ()


def _plan_again(
    plan: Callable[[Iterable[Operation]], PlannedChange],
    request: ChangeRequest,
    asked: RequestPayload,
) -> tuple[PlannedChange | None, str | None]:
    """Return a request's plan as of now, and the reason if it is out of date.

    The plan is None if the operations are no longer valid.
    """
    planned, refusal = _plan_if_valid(plan, asked)
    if planned and planned.fingerprint != asked.fingerprint:
        return planned, _REGISTRY_CHANGED + what_changed(planned, request.asked_at, request.scenes)
    return planned, refusal


def _plan_if_valid(
    plan: Callable[[Iterable[Operation]], PlannedChange], asked: RequestPayload
) -> tuple[PlannedChange | None, str | None]:
    """Return the plan of a request's operations, or else None and why they are no longer valid."""
    try:
        planned = plan(read_operations(asked.operations))
        planned.check_valid()
    except StoreError:
        raise
    except ScenebookError as error:
        return None, str(error)
    return planned, None


def is_own(user: User, request: ChangeRequest) -> bool:
    """Return whether the user asked for this request, and still has a role that writes."""
    return can_write(user) and same_person(user.name, request.asked_by)


def _require_own(user: User, request: ChangeRequest) -> None:
    if not is_own(user, request):
        raise ForbiddenError(
            f"Request {request.number} belongs to {request.asked_by!r}, who alone can withdraw it "
            "or ask again. An editor can decline it."
        )


def require_reviewer(user: User, request: ChangeRequest) -> None:
    """Raise ForbiddenError unless the user is another editor whose scopes cover the request."""
    if not user.can_edit:
        raise ForbiddenError(f"It takes an editor to approve or decline, and {user.name!r} is not.")
    if is_own(user, request):
        raise ForbiddenError(
            f"{user.name!r} asked for this change, so another editor must approve or decline it."
        )
    require_scope(user, request.scenes)


@contextmanager
def _deciding(
    registry: Registry, number: int, reason: str | None, *, dry_run: bool = False
) -> Iterator[tuple[Connection, ChangeRequest]]:
    """Read an open request under the writers' lock, so that of two decisions, one is refused."""
    check_plain_text(reason)
    with changing(registry, dry_run=dry_run) as connection:
        lock_writers(connection)
        request = read_request(connection, number)
        if not request.is_open:
            raise ConflictError(
                f"Request {number} was already {request.state} by {request.decided_by!r}."
            )
        yield connection, request
