"""Reads stored runs, takes picks, and finds the run that is evidence for a change."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from scenebook.errors import ConflictError, RunNotFoundError, ScenebookError, plural, some_of
from scenebook.features.candidates import OpenRequest, Sides, as_json, sides_of
from scenebook.features.evaluation.cases import StoredCase
from scenebook.features.evaluation.comparison import untested_among
from scenebook.features.evaluation.differences import States, served
from scenebook.features.evaluation.scores import CaseOutcome, Preference, Verdict, Winner
from scenebook.features.evaluation.stored_cases import FEATURE, case_in, may_see
from scenebook.features.evaluation.tables import (
    delete_run,
    delete_runs_holding,
    run_cases,
    run_replies,
    runs,
)
from scenebook.features.review.changes import require_writer
from scenebook.features.review.users import User, can_write
from scenebook.llm.reply import Usage
from scenebook.prompts.content import Content
from scenebook.prompts.read_scope import read_scope_of
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.planned import PlannedChange
from scenebook.store.db.database import Database
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

SILENT_SECONDS = 20  # a running run that has not been heard of for so long has lost its process

RunState = Literal["running", "done", "failed", "cancelled", "interrupted"]

_MOST_SEARCHED = 5000  # runs, for those of one scene
_MOST_COMPARED = 30  # of those runs, with a change
_RUN = select(*(each for each in runs.c if each.name != "padding"))


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A stored run. Its counts are of the cases that have checks, and `picks` of the others.

    `usage` is what this run paid for, without the replies that it reused. `untested` are the
    changed names that no case reached. `is_typed` marks a run of one typed input.
    """

    id: str
    state: RunState
    title: str
    scenes: tuple[str, ...]
    started_by: str | None
    started_at: datetime
    calls_done: int
    calls_total: int
    passed: int
    checked: int
    fixed: int
    regressed: int
    unanswered: int
    picks: Preference
    untested: tuple[str, ...]
    models: tuple[str, ...]
    usage: Usage
    summary: str
    is_typed: bool


@dataclass(frozen=True, slots=True)
class RunCase:
    """One case of a finished run. `names` are those of its old and new sides.

    A pair's replies are to be shown unlabelled, with the new one first if `is_new_first`.
    """

    position: int
    case: StoredCase
    is_from_call: bool
    names: tuple[str | None, str]
    verdict: Verdict
    old: CaseOutcome | None
    new: CaseOutcome
    winner: Winner | None
    picked_by: str | None
    is_new_first: bool


@dataclass(frozen=True, slots=True)
class RunDetails:
    """A run with the cases that a user may see. `hidden` counts the rest.

    `error` says why it failed. `change` is what it tests; unsaved text is dropped once it is done.
    """

    run: RunSummary
    cases: tuple[RunCase, ...]
    hidden: int
    notices: tuple[str, ...]
    error: str | None
    change: Any


@dataclass(frozen=True, slots=True)
class Evidence:
    """The test result to show for a change. Its `str` is one line of counts and names.

    `run` tested exactly what the change would serve, unless `is_outdated`. `untested` are the names
    that the change alters and that the run does not reach.
    """

    run: RunSummary | None = None
    is_outdated: bool = False
    untested: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.run is None:
            return "Not tested."
        if self.is_outdated:
            return "The last test is out of date: it ran other text than this would serve."
        rest = f" Not tested: {some_of(self.untested)}." if self.untested else ""
        return f"{'Tested. ' if self.run.state == 'done' else ''}{self.run.summary}{rest}"


def read_run(registry: Registry, run_id: str, user: User | None = None) -> RunDetails:
    """Return a run with the cases that the user may see. None stands for the database's owner.

    Raises RunNotFoundError if the run has expired, or is about a scene hidden from the user.
    """
    with read(database_of(registry, FEATURE)) as stored:
        connection = stored.connection
        row = _find(connection, run_id, user)
        run = _run_of(connection, row, user)
        columns = (each for each in run_cases.c if each.name != "padding")
        rows = stored.rows(select(*columns).filter_by(run=run_id).order_by(run_cases.c.position))
    visible = [each for each in rows if _is_visible(each, user)]
    # A notice may quote a case that was left out, and so has no row to say who may see it.
    may_read_notices = user is None or (
        can_write(user) and (not user.scopes or user.name == row.started_by)
    )
    sees_all = may_read_notices and len(visible) == len(rows)
    return RunDetails(
        run,
        tuple(_run_case_of(each) for each in visible if each.verdict),
        len(rows) - len(visible),
        tuple(json.loads(row.notices)) if sees_all else (),
        row.error if sees_all else None,
        json.loads(row.change) if row.change else None,
    )


def recent_runs(registry: Registry, scene: str, user: User | None = None) -> list[RunSummary]:
    """Return the last few runs that changed or reached a scene, newest first."""
    with read(database_of(registry, FEATURE)) as stored:
        found = _runs_about(stored.connection, {scene}, user, ("scenes", "tested"))[:10]
        return [_run_of(stored.connection, row, user) for row in found]


def cancel_run(registry: Registry, run_id: str, user: User) -> None:
    """Stop a run, in whichever process it is. Its replies so far are kept."""
    require_writer(user)
    database = database_of(registry, FEATURE)
    with read(database) as stored:
        _find(stored.connection, run_id, user)
    with write(database, overwrite=True) as connection:
        running = runs.update().filter_by(id=run_id, state="running")
        connection.execute(running.values(state="cancelled"))


def pick_reply(registry: Registry, run_id: str, position: int, better: str, user: User) -> None:
    """Note which reply of a pair is better, as it was shown: `first`, `second` or `neither`."""
    require_writer(user)
    if better not in ("first", "second", "neither"):
        raise ScenebookError("The better reply is the `first`, the `second` or `neither`.")
    place = {"run": run_id, "position": position}
    database = database_of(registry, FEATURE)
    with read(database) as stored:
        _find(stored.connection, run_id, user)
        rows = stored.rows(select(run_cases).filter_by(**place, verdict="pair"))
    if not (rows and _is_visible(rows[0], user)):
        raise ConflictError("This run has no such pair of replies.")
    if better == "neither":
        winner = "tie"
    else:
        place_of_new = "first" if _is_new_first(rows[0]) else "second"
        winner = "new" if better == place_of_new else "old"
    with write(database, overwrite=True) as connection:
        picking = run_cases.update().filter_by(**place)
        connection.execute(picking.values(winner=winner, picked_by=user.name))


def evidence_for(planned: PlannedChange, user: User | None = None) -> Evidence | None:
    """Return the newest run that tested the very prompts that a change would serve.

    Failing that, it is the newest run about the same scenes, marked as outdated. Call it in the
    change's transaction. None means that there is nothing to test, or no table of runs.
    """
    connection = planned.stored.connection
    if not (planned.impact.effects and has_table(connection, runs)):
        return None
    found = _runs_about(connection, planned.reach.moved, user, ("scenes",))[:_MOST_COMPARED]
    if not found:
        return Evidence()
    sides = sides_of(None, planned)
    fitting = [row for row in found if _tested_the_same(connection, row, sides, user)]
    if not fitting:
        return Evidence(_run_of(connection, found[0], user), is_outdated=True)
    # A run that was stopped must not hide the result of an earlier one.
    row = next((each for each in fitting if _state_of(each) in ("done", "running")), fitting[0])
    differences = states_of(sides).differences()
    untested = _readable(untested_among(differences, set(json.loads(row.tested))), user)
    return Evidence(_run_of(connection, row, user), untested=untested)


def evidence_line(planned: PlannedChange | None, user: User | None = None) -> str | None:
    """Return the evidence for a change in one line, which holds only counts and names."""
    evidence = evidence_for(planned, user) if planned else None
    return str(evidence) if evidence else None


def states_of(sides: Sides) -> States:
    """Return a change's two sides as `States` to compare, with the labels that it moves."""
    labelled = (each for each in sides.impact.effects if each.kind == "label" and each.after)
    refs = [each.ref for each in labelled if "[" not in each.ref]
    return States(sides.before, sides.after, "today", frozenset(sides.names), refs)


def drop_old_runs(database: Database) -> Iterator[str]:
    """Delete the runs that have expired, each in a transaction of its own."""
    expired = _expired(database)
    for run_id in expired:
        with write(database, overwrite=True) as connection:
            delete_run(connection, run_id)
    if expired:
        yield f"Dropped {plural(len(expired), 'old run')} of cases."


def old_runs_due(database: Database) -> Iterator[str]:
    """Yield a line that says how many runs `drop_old_runs` would delete, if any."""
    if expired := _expired(database):
        yield f"Would drop {plural(len(expired), 'old run')} of cases."


def delete_runs_of_request(
    connection: Connection, number: int, contents: Sequence[Mapping[str, Any]]
) -> None:
    """Delete the runs of a request, and those of its `contents` from before it was asked for."""
    if has_table(connection, runs):
        digests = [Content().replacing(**content).digest() for content in contents]
        delete_runs_holding(connection, [json.dumps(as_json(OpenRequest(number))), *digests])


def _expired(database: Database) -> list[str]:
    """Return the ids of the runs that have expired."""
    with read(database) as stored:
        if not has_table(stored.connection, runs):
            return []
        query = select(runs.c.id).where(runs.c.expires_at <= datetime.now(UTC))
        return list(stored.connection.scalars(query))


def _find(connection: Connection, run_id: str, user: User | None) -> Row[Any]:
    """Return a run's row. Raises RunNotFoundError if it is gone, or hidden from the user."""
    require_table(connection, runs, FEATURE)
    query = _RUN.filter_by(id=run_id).where(runs.c.expires_at > datetime.now(UTC))
    row = connection.execute(query).first() if run_id.isalnum() else None
    if row is not None and _may_open(row, user):
        return row
    raise RunNotFoundError("There is no such run. It may have expired.")


def _runs_about(
    connection: Connection, names: Collection[str], user: User | None, columns: Sequence[str]
) -> list[Row[Any]]:
    """Return the runs that list one of the names in one of those columns, newest first."""
    require_table(connection, runs, FEATURE)
    query = select(*runs.c["id", "state", "alive_at", "scenes", "tested"])
    query = query.where(runs.c.expires_at > datetime.now(UTC)).order_by(runs.c.started_at.desc())
    ids = [
        row.id
        for row in connection.execute(query.limit(_MOST_SEARCHED)).all()
        if any(name in names for each in columns for name in json.loads(getattr(row, each)))
        and _may_open(row, user)
    ]
    chosen = _RUN.where(runs.c.id.in_(ids[:_MOST_COMPARED])).order_by(runs.c.started_at.desc())
    return list(connection.execute(chosen)) if ids else []


def _may_open(row: Row[Any], user: User | None) -> bool:
    """Return whether the user may see every scene that a run is about."""
    scenes = json.loads(row.scenes) or json.loads(row.tested)
    return len(_readable(scenes, user)) == len(scenes)


def _readable(names: Sequence[str], user: User | None) -> tuple[str, ...]:
    """Return the names without the variants of other tenants than the user's."""
    scope = read_scope_of(tuple(user.scopes)) if user else None
    return tuple(name for name in names if scope is None or scope.sees(name))


def _tested_the_same(
    connection: Connection, row: Row[Any], sides: Sides, user: User | None
) -> bool:
    """Return whether a run's cases would get the same two prompts from these sides.

    Only the cases that the user may see count, and one of them must differ between the sides.
    """
    rows = select(*run_cases.c["scene", "served"]).filter_by(run=row.id)
    differs = False
    for scene, text in set(connection.execute(rows)):
        case = json.loads(text)
        if not may_see(user, scene, case["where"], from_call=False):
            continue
        old_ref, new_ref = case["refs"]
        now = (
            served(sides.before, old_ref or new_ref, case["where"]),
            served(sides.after, new_ref, case["where"]),
        )
        if [each.digest if each else None for each in now] != case["digests"]:
            return False
        differs = differs or len(set(case["digests"])) > 1
    return differs


def _state_of(row: Row[Any]) -> RunState:
    """Return a run's state, which is `interrupted` if its process has fallen silent."""
    is_silent = row.alive_at < datetime.now(UTC) - timedelta(seconds=SILENT_SECONDS)
    state: RunState = "interrupted" if row.state == "running" and is_silent else row.state
    return state


def _run_of(connection: Connection, row: Row[Any], user: User | None) -> RunSummary:
    """Return the summary of a run, with its counts taken from the rows of its cases."""
    results = select(*run_cases.c["verdict", "winner"]).filter_by(run=row.id)
    cases = connection.execute(results).all()
    verdicts = Counter(each.verdict for each in cases)
    paid = connection.scalars(select(run_replies.c.usage).filter_by(run=row.id)).all()
    passed = verdicts["passed"] + verdicts["fixed"]
    regressed = verdicts["regressed"] + verdicts["broken"]
    counts = {
        "passed": passed,
        "checked": passed + regressed + verdicts["failed"],
        "fixed": verdicts["fixed"],
        "regressed": regressed,
        "unanswered": verdicts["no reply"],
    }
    picks = Preference.of(each.winner for each in cases if each.verdict == "pair")
    state = _state_of(row)
    return RunSummary(
        id=row.id,
        state=state,
        title=row.title,
        scenes=tuple(json.loads(row.scenes)),
        started_by=row.started_by,
        started_at=row.started_at,
        calls_done=row.calls_done,
        calls_total=row.calls_total,
        **counts,
        picks=picks,
        untested=_readable(json.loads(row.untested), user),
        models=tuple(json.loads(row.models or "[]")),
        usage=sum((Usage(*json.loads(each)) for each in paid), Usage()),
        summary=_summary(picks, **counts) if state == "done" else _STATES[state],
        is_typed=not json.loads(row.tested),
    )


_STATES = {
    "running": "A test is running.",
    "failed": "The test failed before it had a result.",
    "cancelled": "The test was cancelled.",
    "interrupted": "The test was interrupted.",
}


def _summary(
    picks: Preference, passed: int, checked: int, fixed: int, regressed: int, unanswered: int
) -> str:
    """Return a finished run's counts in a sentence, such as "3 of 4 passed, ... 0 regressed"."""
    parts = []
    if checked:
        parts.append(f"{passed} of {checked} passed, {fixed} fixed, {regressed} regressed")
    if picks.total:
        parts.append(f"without checks, {picks}")
    if unanswered:
        parts.append(f"{unanswered} got no reply")
    text = "; ".join(parts) or "no case was checked or compared"
    return f"{text[0].upper()}{text[1:]}."


def _is_visible(row: Row[Any], user: User | None) -> bool:
    return may_see(user, row.scene, json.loads(row.served)["where"], from_call=row.is_from_call)


def _is_new_first(row: Row[Any]) -> bool:
    """Return whether a pair shows its new reply first: a coin toss that never changes."""
    return sha256(f"{row.run} {row.replies_hash}".encode()).digest()[0] % 2 == 0


def _run_case_of(row: Row[Any]) -> RunCase:
    old, new = json.loads(row.outcomes)
    return RunCase(
        row.position,
        case_in(row.record, row.scene, row.case_id),
        row.is_from_call,
        tuple(json.loads(row.served)["names"]),
        row.verdict,
        _outcome_of(old) if old else None,
        _outcome_of(new),
        row.winner,
        row.picked_by,
        _is_new_first(row),
    )


def _outcome_of(data: dict[str, Any]) -> CaseOutcome:
    """Rebuild an outcome from the JSON that a run stored."""
    parts: dict[str, Any] = {
        "failures": tuple(data["failures"]),
        "usage": Usage(**data["usage"]),
        "repeats": tuple(map(_outcome_of, data["repeats"])),
    }
    return CaseOutcome(**data | parts)
