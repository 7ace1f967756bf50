"""Who may close a change request, and what each way of closing it does."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import Connection

from scenebook.errors import ConflictError, ForbiddenError, ScenebookError, StoreError
from scenebook.features.review.changes import apply_as_shown, require_scope
from scenebook.features.review.dry_run import DryRun
from scenebook.features.review.operations import read_operations
from scenebook.features.review.requests import (
    Asked,
    ChangeRequest,
    add_request,
    close_request,
    erase_operations,
    keep_impact,
    read_asked,
    read_request,
)
from scenebook.features.review.users import User, can_write, same_person
from scenebook.runtime.registry import Registry
from scenebook.store.db.lock import check_plain_text
from scenebook.store.repository import PromptRepository, stored_view


def approve(
    registry: Registry, user: User, number: int, reason: str | None = None, *, dry_run: bool = False
) -> ChangeRequest:
    """Apply the request as one release, credited to both people."""
    with registry.edit() as repo, stored_view(repo) as stored:
        asking = read_request(stored.connection, number)
    actor = f"{asking.asked_by}, approved by {user.name}"
    with _deciding(registry, number, reason, actor, asking.note, dry_run=dry_run) as (
        repo,
        connection,
        request,
    ):
        require_reviewer(user, request)
        asked = read_asked(connection, number)
        run, fault = _try_again(connection, asked)
        if run is None or fault:
            raise ConflictError(
                f"Request {number} is out of date, so nothing was changed. {fault} "
                f"{request.asked_by!r} must ask for it again."
            )
        require_scope(user, run.scenes)
        _, release = apply_as_shown(repo, read_operations(asked.operations), run)
        keep_impact(connection, number, repo.impact)
        erase_operations(connection, number)  # the text is a version now, which `purge` can erase
        return close_request(connection, number, "approved", user.name, reason, release)


def decline(
    registry: Registry, user: User, number: int, reason: str | None, *, dry_run: bool = False
) -> ChangeRequest:
    with _deciding(registry, number, reason, dry_run=dry_run) as (_, connection, request):
        require_reviewer(user, request)
        if not (reason and reason.strip()):
            raise ScenebookError(f"Give a reason, so that {request.asked_by!r} knows what to mend.")
        return close_request(connection, number, "declined", user.name, reason)


def withdraw(
    registry: Registry, user: User, number: int, reason: str | None = None, *, dry_run: bool = False
) -> ChangeRequest:
    with _deciding(registry, number, reason, dry_run=dry_run) as (_, connection, request):
        _require_own(user, request)
        return close_request(connection, number, "withdrawn", user.name, reason)


def ask_again(registry: Registry, user: User, number: int, fingerprint: str) -> ChangeRequest:
    """Replace one's own request by one for what it would do now, which has this fingerprint."""
    with _deciding(registry, number, None) as (_, connection, request):
        _require_own(user, request)
        operations = read_operations(read_asked(connection, number).operations)
        run = DryRun(connection, operations)
        require_scope(user, run.scenes)
        if run.fingerprint != fingerprint:
            raise ConflictError("The registry has changed once more. Look at the request again.")
        return add_request(connection, request.asked_by, operations, run, request.note)


def purge(registry: Registry, number: int, *, dry_run: bool = False) -> None:
    with registry.edit() as repo, stored_view(repo, lock=True) as stored:
        if read_request(stored.connection, number).is_open:
            raise ConflictError(f"Request {number} is still open. Decline or withdraw it first.")
        if not dry_run:
            erase_operations(stored.connection, number)


class Examined(NamedTuple):
    """Only an open request is run again. `fault` says why it can no longer be approved."""

    request: ChangeRequest
    asked: Asked
    run: DryRun | None
    fault: str | None


def examine(connection: Connection, number: int) -> Examined:
    request, asked = read_request(connection, number), read_asked(connection, number)
    run, fault = _try_again(connection, asked) if request.is_open else (None, None)
    return Examined(request, asked, run, fault)


def _try_again(connection: Connection, asked: Asked) -> tuple[DryRun | None, str | None]:
    """What a request would do now, and why that is not what was asked for, if it is not."""
    try:
        run = DryRun(connection, read_operations(asked.operations))
    except StoreError:
        raise
    except ScenebookError as error:
        return None, str(error)
    if run.fingerprint != asked.fingerprint:
        return (
            run,
            "The registry has changed since, and it would now do something else.",
        )
    return run, None


def out_of_date(connection: Connection, found: Iterable[ChangeRequest]) -> set[int]:
    """The numbers of those that wait and can no longer be approved."""
    waiting = (each.number for each in found if each.is_open)
    return {each for each in waiting if _try_again(connection, read_asked(connection, each))[1]}


def is_own(user: User, request: ChangeRequest) -> bool:
    return can_write(user) and same_person(user.name, request.asked_by)


def _require_own(user: User, request: ChangeRequest) -> None:
    if not is_own(user, request):
        raise ForbiddenError(
            f"Request {request.number} belongs to {request.asked_by!r}, who alone can withdraw it "
            "or ask again. An editor can decline it."
        )


def require_reviewer(user: User, request: ChangeRequest) -> None:
    if not user.can_edit:
        raise ForbiddenError(f"It takes an editor to approve or decline, and {user.name!r} is not.")
    if is_own(user, request):
        raise ForbiddenError(
            f"{user.name!r} asked for this change, so another editor must approve or decline it."
        )
    require_scope(user, request.scenes)


@contextmanager
def _deciding(
    registry: Registry,
    number: int,
    reason: str | None,
    actor: str | None = None,
    note: str | None = None,
    *,
    dry_run: bool = False,
) -> Iterator[tuple[PromptRepository, Connection, ChangeRequest]]:
    """The request is read under the writers' lock, so of two decisions at once, one is refused."""
    check_plain_text(reason)
    with (
        suppress(_RollBack),
        registry.edit(actor=actor, note=note) as repo,
        stored_view(repo, lock=True) as stored,
    ):
        request = read_request(stored.connection, number)
        if not request.is_open:
            raise ConflictError(
                f"Request {number} was already {request.state} by {request.decided_by!r}."
            )
        yield repo, stored.connection, request
        if dry_run:
            raise _RollBack


class _RollBack(Exception):
    """Ends a dry run's transaction without a commit."""
