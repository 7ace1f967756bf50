"""Stores change requests. Writing needs the writers' lock, so numbers are in commit order."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Connection, Executable, Row, Table, func, select

from scenebook.errors import RequestNotFoundError
from scenebook.features.review.operations import JsonOperation, stored_form
from scenebook.features.review.tables import request_evidence, request_links
from scenebook.prompts.patterns import covers
from scenebook.prompts.read_scope import current_read_scope
from scenebook.store.changes.impact import Impact, impact_data
from scenebook.store.changes.planned import Consent, PlannedChange
from scenebook.store.read.bases import base_now
from scenebook.store.schema.tables import request_events, requests
from scenebook.store.schema.upgrades import has_table, require_table

State = Literal["open", "approved", "declined", "withdrawn"]

_AFTER_RELEASE = "after_release"  # kept in the impact, as the table is of a released revision
_HIGHEST_NUMBER = 2**31 - 1
_DECLINE_IS_NEWS = timedelta(days=14)


@dataclass(frozen=True, slots=True)
class ChangeRequest:
    """A change that needs the approval of an editor other than the person who asked for it.

    Attributes:
        number: The request's number, counted from 1.
        state: "open", "approved", "declined" or "withdrawn".
        summary: The request's operations, in words.
        scenes: The scenes that the change acts on or reaches.
        note: The note for the release.
        asked_by: The name of the user who asked.
        asked_at: When the request was made.
        decided_by: The name of the user who closed it, or None while it is open.
        decided_at: When it was closed.
        reason: The reason that was given for closing it.
        release: The release that its approval made.
    """

    number: int
    state: State
    summary: str
    scenes: tuple[str, ...]
    note: str | None
    asked_by: str
    asked_at: datetime
    decided_by: str | None
    decided_at: datetime | None
    reason: str | None
    release: int | None

    @property
    def is_open(self) -> bool:
        """Whether the request still waits for a decision."""
        return self.state == "open"


@dataclass(frozen=True, slots=True)
class RequestPayload:
    """A request's operations as JSON data, with their impact and fingerprint when it was made."""

    operations: list[dict[str, Any]]
    impact: dict[str, Any]
    fingerprint: str
    after_release: int | None = None  # the last one before it was asked for; 0.2 did not store it


@dataclass(frozen=True, slots=True)
class KeptEvidence:
    """A request's test result when it was decided: one line, and the id of its run, if any."""

    summary: str
    run: str | None


_LISTED = select(*(requests.c[field.name] for field in fields(ChangeRequest)))


def add_request(
    name: str,
    operations: list[JsonOperation],
    planned: PlannedChange,
    note: str | None,
    replaces: int | None = None,
) -> ChangeRequest:
    """Store and return a request by the user `name` for a planned change.

    The same request made twice, as by a double click, is stored once, and an out-of-date copy is
    withdrawn. The new request is linked to the one that it `replaces`, or else to the user's own
    declined request for the same scenes.
    """
    connection = planned.stored.connection
    require_table(connection, requests, "Asking for a change")
    data = [stored_form(each) for each in operations]
    for each, step, result in zip(data, planned.steps, planned.results, strict=True):
        if each["op"] == "publish":
            base = base_now(planned.before, result.scene)
            if base == base_now(step.proposal.before, result.scene):  # else an earlier step's text
                each.setdefault("base", str(base))
    summary = "; ".join(each.summary for each in operations)
    summary = summary[0].upper() + summary[1:]
    own = select(requests.c.number).filter_by(state="open", asked_by=name, summary=summary)
    for number in connection.scalars(own).all():
        earlier = read_payload(connection, number)
        if _without_bases(earlier.operations) == _without_bases(data):
            found = read_request(connection, number)
            if (earlier.fingerprint, found.note) == (planned.fingerprint, note):
                return found
            close_request(connection, number, "withdrawn", name, "Asked for again.")
            replaces = replaces or number
    if replaces is None:
        declined = unanswered_declines(connection, name)
        replaces = next(
            (each.number for each in declined if [*each.scenes] == planned.reach.scenes), None
        )
    number = _next_number(connection, requests)
    row = {
        "number": number,
        "state": "open",
        "summary": summary,
        "scenes": planned.reach.scenes,
        "note": note,
        "operations": data,
        "impact": _stored_impact(planned.check(Consent(allow_breaking=True)))
        | {_AFTER_RELEASE: planned.stored.last_release()},
        "fingerprint": planned.fingerprint,
        "asked_by": name,
        "asked_at": datetime.now(UTC),
    }
    connection.execute(requests.insert(), row)
    if replaces and has_table(connection, request_links):
        connection.execute(request_links.insert().values(request=number, replaces=replaces))
    _add_event(connection, number, "open")
    return read_request(connection, number)


def close_request(
    connection: Connection,
    number: int,
    state: State,
    name: str,
    reason: str | None,
    release: int | None = None,
) -> ChangeRequest:
    """Record that the user `name` has put a request in a final `state`, and return it."""
    decision = {"decided_by": name, "decided_at": datetime.now(UTC), "reason": reason}
    closing = requests.update().filter_by(number=number)
    connection.execute(closing.values(state=state, release=release, **decision))
    _add_event(connection, number, state)
    return read_request(connection, number)


def keep_impact(connection: Connection, number: int, impact: Impact) -> None:
    """Replace a request's stored impact with the one that its approval had.

    They can differ, since drafts saved meanwhile give a new version another number.
    """
    updating = requests.update().filter_by(number=number)
    connection.execute(updating.values(impact=_stored_impact(impact)))


def keep_evidence(connection: Connection, number: int, evidence: KeptEvidence) -> None:
    """Store the test result that a request shows as it is decided."""
    if has_table(connection, request_evidence):
        connection.execute(request_evidence.insert().values(request=number, **asdict(evidence)))


def read_kept_evidence(connection: Connection, number: int) -> KeptEvidence | None:
    """Return the test result that a request showed when it was approved or declined, if any."""
    if not has_table(connection, request_evidence):
        return None
    query = select(*request_evidence.c["summary", "run"]).filter_by(request=number)
    row = connection.execute(query).first()
    return KeptEvidence(*row) if row else None


def erase_operations(connection: Connection, number: int) -> None:
    """Erase a request's operations, which hold the text of any new version."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    connection.execute(requests.update().filter_by(number=number).values(operations=[]))


def read_request(connection: Connection, number: int) -> ChangeRequest:
    """Return a request, or raise RequestNotFoundError if it is missing or hidden from the user."""
    if 0 < number <= _HIGHEST_NUMBER and has_table(connection, requests):
        found = _visible_requests(connection, _LISTED.filter_by(number=number))
        if found:
            return found[0]
    raise RequestNotFoundError(f"There is no request {number}. `scenebook request list` has them.")


def read_payload(connection: Connection, number: int) -> RequestPayload:
    """Return a request's operations and impact. A publish that 0.2 stored is given its `base`."""
    query = select(*requests.c["operations", "impact", "fingerprint"]).filter_by(number=number)
    operations, impact, fingerprint = connection.execute(query).one()
    asked = RequestPayload(operations, impact, fingerprint, impact.pop(_AFTER_RELEASE, None))
    match asked.operations:
        case [{"op": "publish", "scene": scene} as publish]:
            for effect in asked.impact["effects"]:
                if effect["ref"] == scene and effect["kind"] != "rollout" and effect["before"]:
                    publish.setdefault("base", effect["before"])
    return asked


def read_requests(
    connection: Connection, *, closed: bool, limit: int | None = None, before: int | None = None
) -> list[ChangeRequest]:
    """Return the open or the closed requests that the user may see, newest first."""
    if not has_table(connection, requests):
        return []
    query = _LISTED.where(requests.c.state != "open" if closed else requests.c.state == "open")
    if before is not None:
        query = query.where(requests.c.number < min(before, _HIGHEST_NUMBER))
    query = query.order_by(requests.c.number.desc()).limit(None if current_read_scope() else limit)
    return _visible_requests(connection, query)[:limit]


def earlier_requests(connection: Connection, number: int) -> list[ChangeRequest]:
    """Return the chain of requests that this one replaces, the most recent first."""
    found: list[ChangeRequest] = []
    while has_table(connection, request_links):
        link = select(request_links.c.replaces).filter_by(request=number)
        if (earlier := connection.scalar(link.where(request_links.c.replaces < number))) is None:
            break
        found += _visible_requests(connection, _LISTED.filter_by(number=earlier))
        number = earlier
    return found


def later_requests(connection: Connection, number: int) -> list[ChangeRequest]:
    """Return the requests that were written from this one."""
    if not has_table(connection, request_links):
        return []
    later = select(request_links.c.request).filter_by(replaces=number)
    query = _LISTED.where(requests.c.number.in_(later)).order_by(requests.c.number)
    return _visible_requests(connection, query)


def credit(connection: Connection, request: ChangeRequest, editor: str | None = None) -> str:
    """Return who wrote a request's text, as in "ann, edited by bo". `editor` is one more name."""
    chain = [*reversed(earlier_requests(connection, request.number)), request]
    first, *others = dict.fromkeys(filter(None, [*(each.asked_by for each in chain), editor]))
    return f"{first}, edited by {' and '.join(others)}" if others else first


def unanswered_declines(connection: Connection, name: str) -> list[ChangeRequest]:
    """Return someone's requests that were declined lately, and that no other has replaced."""
    if not has_table(connection, requests):
        return []
    query = _LISTED.filter_by(state="declined", asked_by=name).order_by(requests.c.number.desc())
    query = query.where(requests.c.decided_at > datetime.now(UTC) - _DECLINE_IS_NEWS)
    if has_table(connection, request_links):
        query = query.where(requests.c.number.not_in(select(request_links.c.replaces)))
    return _visible_requests(connection, query)


def count_open(connection: Connection) -> int:
    if not has_table(connection, requests):
        return 0
    if current_read_scope():
        return len(read_requests(connection, closed=False))
    query = select(func.count()).select_from(requests).filter_by(state="open")
    return connection.execute(query).scalar_one()


def _visible_requests(connection: Connection, query: Executable) -> list[ChangeRequest]:
    """Run a query for requests, and return those that the current user may see."""
    found = (_request_of(row) for row in connection.execute(query))
    return [request for request in found if _is_visible(request)]


def _is_visible(request: ChangeRequest) -> bool:
    """Return whether the current user may see a request.

    A tenant sees only requests within its scope, since a base's impact names every variant.
    """
    scope = current_read_scope()
    return scope is None or all(covers(scope.scopes, scene) for scene in request.scenes)


def _stored_impact(impact: Impact) -> dict[str, Any]:
    """Return the impact without the lines that a warning quotes, since `purge` would miss them."""
    sentences = [warning.partition("\n")[0] for warning in impact.warnings]
    return impact_data(impact) | {"warnings": sentences}


def _without_bases(operations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [each | {"base": None} for each in operations]


def _request_of(row: Row[Any]) -> ChangeRequest:
    return ChangeRequest(**{**row._asdict(), "scenes": tuple(row.scenes)})


def _add_event(connection: Connection, request: int, state: State) -> None:
    """Record a request's new state, for webhooks to report."""
    number = _next_number(connection, request_events)
    connection.execute(request_events.insert().values(number=number, request=request, state=state))


def _next_number(connection: Connection, table: Table) -> int:
    return (connection.scalar(select(func.max(table.c.number))) or 0) + 1
