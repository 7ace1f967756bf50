"""Lists change requests, and tells which of them are out of date."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from scenebook.features.approvals.decisions import examine
from scenebook.features.review.requests import (
    ChangeRequest,
    count_open,
    read_payload,
    read_requests,
    unanswered_declines,
)
from scenebook.features.review.users import User
from scenebook.prompts.references import split_variant
from scenebook.prompts.variants import fit_together
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.served import Served, ServedState
from scenebook.store.db.database import Database
from scenebook.store.read.history import names_changed_after
from scenebook.store.read.past import PastView
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read

_MOST_NAMES = 1000  # after changes to more names than this, planning again is as quick
_MOST_REMEMBERED = 10_000
_FIRST_COMPARED = 2  # of a request's effects, which after a change to a shared base is enough


class _Verdict(NamedTuple):
    """Whether a request was out of date at the end of a release."""

    release: int
    is_out_of_date: bool


# Only lists go by these. A request's own page, and its approval, always plan it again.
_verdicts: WeakKeyDictionary[Database, dict[object, _Verdict]] = WeakKeyDictionary()


def list_requests(
    registry: Registry, *, closed: bool, limit: int | None = None, before: int | None = None
) -> list[ChangeRequest]:
    """Return the requests that wait, or those that are `closed`, newest first."""
    with read(database_of(registry, "Review")) as stored:
        return read_requests(stored.connection, closed=closed, limit=limit, before=before)


def declined_lately(registry: Registry, user: User) -> list[ChangeRequest]:
    """Return the user's requests that were declined lately, and that they have not followed up."""
    with read(database_of(registry, "Review")) as stored:
        return unanswered_declines(stored.connection, user.name)


def count_waiting(registry: Registry) -> int:
    """Return the number of open requests that the current user may see."""
    with read(database_of(registry, "Review")) as stored:
        return count_open(stored.connection)


def out_of_date(registry: Registry, found: list[ChangeRequest]) -> set[int]:
    """Return the numbers of the requests that wait and can no longer be approved.

    A request is planned again only if a release since the last look can have affected it.
    """
    database, numbers = database_of(registry, "Review"), set()
    known = _verdicts.setdefault(database, {})
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    with read(database) as stored:
        release = stored.last_release()
        for request in (each for each in found if each.is_open):
            key = request.number, request.asked_at, stored.scope
            verdict = known.get(key) or _when_asked(stored, request)
            if verdict and (verdict.release == release or _is_unaffected(stored, request, verdict)):
                is_out_of_date = verdict.is_out_of_date
            else:
                is_out_of_date = _starts_from_other_text(stored, request) or bool(
                    examine(stored, request.number).out_of_date
                )
            known[key] = _Verdict(release, is_out_of_date)
            if is_out_of_date:
                numbers.add(request.number)
    return numbers


def _when_asked(stored: TransactionView, request: ChangeRequest) -> _Verdict | None:
    """Return the verdict that held when the request was made, if its release is known."""
    release = read_payload(stored.connection, request.number).after_release
    return None if release is None else _Verdict(release, is_out_of_date=False)


def _starts_from_other_text(stored: TransactionView, request: ChangeRequest) -> bool:
    """Return whether a reference that a request changes serves other text than when it was asked.

    The fingerprint covers that text, so the request is then out of date, with no need of a plan.
    """
    asked = read_payload(stored.connection, request.number)
    if asked.after_release is None:
        return False
    effects = [each for each in asked.impact["effects"] if each["kind"] in ("scene", "variant")]
    effects.sort(key=lambda each: each["before"] == each["after"])  # its own, then its includers
    names = [each["ref"] for each in effects]
    views = PastView(stored, asked.after_release), stored
    states = [ServedState(each) for each in views]
    for batch in (names[:_FIRST_COMPARED], names[_FIRST_COMPARED:]):
        for view in views:
            view.load(batch)
        for name in batch:
            then, now = (each.served(name).get(Served(name)) for each in states)
            old, new = then and then.linked, now and now.linked
            if old and new and old.digest != new.digest:
                return True
    return False


def _is_unaffected(stored: TransactionView, request: ChangeRequest, since: _Verdict) -> bool:
    """Return whether every change since a verdict was to variants for other tenants."""
    names = names_changed_after(stored, since.release, _MOST_NAMES)
    own = {tuple(split_variant(scene)[1].items()) for scene in request.scenes}
    return 0 < len(names) < _MOST_NAMES and not any(
        fit_together(dict(selector), split_variant(name)[1]) for selector in own for name in names
    )
