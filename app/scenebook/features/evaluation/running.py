"""Writes a run of stored cases: its rows, each reply as it arrives, and its result.

Every write takes the writers' lock for a moment, as `forget` does, so that a reply never arrives
after its case has been erased. No transaction is open while a model is called.
"""

import asyncio
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from secrets import token_hex
from typing import Any

from sqlalchemy import Connection, delete, or_, select

from scenebook.errors import ConflictError, ScenebookError, StoreError
from scenebook.features.evaluation.asking import Progress, case_id_in
from scenebook.features.evaluation.cases import Case, StoredCase
from scenebook.features.evaluation.journal import REUSABLE_SECONDS, ModelAnswer
from scenebook.features.evaluation.plan import Column
from scenebook.features.evaluation.runner import Trials, prompt_for
from scenebook.features.evaluation.runs import SILENT_SECONDS
from scenebook.features.evaluation.scores import CaseResult, Evaluation
from scenebook.features.evaluation.stored_cases import (
    FEATURE,
    padding_for,
    record_of,
    still_stored,
)
from scenebook.features.evaluation.tables import run_cases, run_replies, runs
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.variants import Where, frozen
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.schema.upgrades import require_table
from scenebook.store.transaction import read, write

KEPT_DAYS = 90
MOST_RUNNING = 3

_BEAT_SECONDS = 1.0
_IDS_AT_A_TIME = 500


@dataclass(frozen=True)
class RunSubject:
    """Describes what a run tests. `scenes` are the names that its change acts on, if any.

    `tested` are the names that its cases reach, and `untested` the changed names that they miss.
    `change` is JSON from which the run can be started again, and `where` is the Registry's own.
    """

    title: str
    scenes: Sequence[str] = ()
    tested: Collection[str] = ()
    untested: Sequence[str] = ()
    change: Any = None
    where: Where = field(default_factory=dict)
    kept_days: int = KEPT_DAYS


class StoredRun:
    """Runs an evaluation and writes it to the database, which is also its `Journal`.

    A reply is reused for a day, and for as long as it is kept if its own run never finished. So
    starting a run again resumes it, and a second draft does not pay for today's replies again.
    """

    asks_once = False

    def __init__(
        self, database: Database, trials: Trials, subject: RunSubject, *, fresh: bool = False
    ) -> None:
        self.id = token_hex(6)
        self._database, self._trials, self._subject = database, trials, subject
        self._fresh = fresh
        self._places = [
            (column, trial.case) for column in trials.candidates for trial in column.trials.values()
        ]
        cases = [case for _, case in self._places if isinstance(case, StoredCase)]
        self._from_calls = {case.id for case in cases if case.call}
        # One input from a call has the call's own id. It is not stored; its run is erased whole.
        self._unstored = {case.id for case in cases if case.id == case.call}
        self._progress = (0, 0)

    def find(self, keys: Collection[str]) -> dict[str, ModelAnswer]:
        """Return the reusable answers that any run has stored under these request keys."""
        recent = datetime.now(UTC) - timedelta(seconds=REUSABLE_SECONDS)
        unfinished = select(runs.c.id).where(runs.c.state != "done")
        usable = or_(run_replies.c.received_at > recent, run_replies.c.run.in_(unfinished))
        query = select(*run_replies.c["request", "answer"]).where(usable)
        query = query.order_by(run_replies.c.received_at)
        ids = [] if self._fresh else sorted(set(map(case_id_in, keys)))
        found: dict[str, str] = {}
        for start in range(0, len(ids), _IDS_AT_A_TIME):
            with read(self._database) as stored:
                require_table(stored.connection, runs, FEATURE)
                some = run_replies.c.case_id.in_(ids[start : start + _IDS_AT_A_TIME])
                found |= {key: data for key, data in stored.rows(query.where(some)) if key in keys}
        return {key: ModelAnswer.from_data(json.loads(data)) for key, data in found.items()}

    def add(self, key: str, answer: ModelAnswer) -> None:
        """Store an answer, unless its case or this run has been erased meanwhile."""
        case_id = case_id_in(key)
        with self._writing() as connection:
            is_purged = connection.scalar(select(runs.c.id).filter_by(id=self.id)) is None
            if is_purged or case_id in self._erased(connection, [case_id]):
                return
            connection.execute(delete(run_replies).filter_by(run=self.id, request=key))
            row = {
                "run": self.id,
                "request": key,
                "case_id": case_id,
                "usage": json.dumps(astuple(answer.usage)),
                "received_at": datetime.now(UTC),
                "padding": padding_for(connection) if case_id in self._from_calls else None,
                "answer": json.dumps(answer.as_data()),
            }
            connection.execute(run_replies.insert(), row)

    def begin(self, started_by: str | None, *, is_shared: bool) -> str:
        """Store the run as running, and return its id.

        With `is_shared`, as on a server, a few runs at most go on at once; and if the very same
        run is under way, nothing is stored and its id is returned instead.
        """
        subject, now = self._subject, datetime.now(UTC)
        keys = sorted(key for trial in self._trials.all for key in trial.calls)
        requests = sha256(json.dumps([subject.title, keys]).encode()).hexdigest()
        rows = [self._case_row(position, *place) for position, place in enumerate(self._places)]
        with self._writing() as connection:
            is_alive = runs.c.alive_at > now - timedelta(seconds=SILENT_SECONDS)
            query = select(runs.c.requests, runs.c.id).filter_by(state="running").where(is_alive)
            running = connection.execute(query).all() if is_shared else []
            if same := next((row.id for row in running if row.requests == requests), None):
                return str(same)
            if len(running) >= MOST_RUNNING:
                raise ConflictError(
                    f"{MOST_RUNNING} tests are running already. Wait for one, or cancel it."
                )
            padding, erased = padding_for(connection), self._erased(connection, self._from_calls)
            run = {
                "id": self.id,
                "state": "running",
                "title": subject.title,
                "scenes": json.dumps(list(subject.scenes)),
                "tested": json.dumps(sorted(subject.tested)),
                "untested": json.dumps(list(subject.untested)),
                "requests": requests,
                "change": None if subject.change is None else json.dumps(subject.change),
                "started_by": started_by,
                "started_at": now,
                "alive_at": now,
                "expires_at": now + timedelta(days=subject.kept_days),
                "calls_done": 0,
                "calls_total": len(set(keys)),
                "padding": padding,
                "notices": json.dumps([] if erased else self._trials.notices),
            }
            connection.execute(runs.insert(), run)
            for row in (row for row in rows if row["case_id"] not in erased):
                own_padding = padding if row["is_from_call"] else None
                connection.execute(run_cases.insert(), {**row, "padding": own_padding})
        return self.id

    async def complete(self, progress: Progress | None = None) -> Evaluation:
        """Call the model, and store the result. Raises ConflictError if someone cancels the run."""

        def note(done: int, total: int) -> None:
            self._progress = done, total
            if progress:
                progress(done, total)

        work = asyncio.create_task(self._trials.run(self, note))
        try:
            while True:
                finished, _ = await asyncio.wait([work], timeout=_BEAT_SECONDS)
                if finished:
                    break
                with suppress(StoreError):  # the replies that are on their way are worth the wait
                    if not self._heartbeat():
                        raise ConflictError("The run was cancelled. Its replies are kept.")
            result = work.result()
            self._finish(result)
            return result
        except BaseException as error:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            with suppress(StoreError):  # then it falls silent, and counts as interrupted
                self._fail(error)
            raise

    def _case_row(self, position: int, column: Column, case: Case) -> dict[str, Any]:
        """Return the row for one case, with what each side serves it and no result yet."""
        assert isinstance(case, StoredCase)
        sides = (self._trials.baselines.get(column), column)
        where = {
            **case.where,
            **{k: v for k, v in self._subject.where.items() if k not in case.where},
        }
        prompts = [_prompt_or_none(each, case) if each else None for each in sides]
        parts = (part for each in prompts if each for part in linked_of(each).parts())
        served = {
            "where": frozen(where) or {},
            "names": [each.name if each else None for each in sides],
            "refs": [(each.ref or each.scene) if each else None for each in sides],
            "digests": [each.digest if each else None for each in prompts],
            "contents": sorted({part.own.content.digest() for part in parts}),  # for `purge`
        }
        return {
            "run": self.id,
            "position": position,
            "case_id": case.id,
            "is_from_call": case.call is not None,
            "scene": case.scene or column.scene,
            "served": json.dumps(served),
            "record": record_of(case),
        }

    def _finish(self, evaluation: Evaluation) -> None:
        """Mark the run as done, and store each case's result. Raises if it was cancelled."""
        outcomes = (side for each in evaluation.results for side in (each.old, each.new) if side)
        models = list(dict.fromkeys(each.model for each in outcomes if each.model))
        with self._writing() as connection:
            if not self._update_in(connection, state="done", models=json.dumps(models)):
                raise ConflictError("The run was cancelled. Its replies are kept.")
            if evaluation.complete and _holds_text(self._subject.change):
                connection.execute(runs.update().filter_by(id=self.id).values(change=None))
            for position, result in enumerate(evaluation.results):
                row = run_cases.update().filter_by(run=self.id, position=position)
                connection.execute(row, _result_row(connection, result))

    def _fail(self, error: BaseException) -> None:
        """Mark the run as failed with the error's message, or as interrupted after Ctrl-C."""
        with self._writing() as connection:
            if not isinstance(error, Exception):  # Ctrl-C
                self._update_in(connection, state="interrupted")
                return
            is_ours = isinstance(error, ScenebookError)
            said = _storable(str(error)) if is_ours else "An unexpected error stopped it."
            may_quote_erased = self._erased(connection, self._from_calls)
            self._update_in(connection, state="failed", error=None if may_quote_erased else said)

    def _heartbeat(self) -> bool:
        """Store the progress in a transaction of its own, and return False if cancelled."""
        with write(self._database, overwrite=True) as connection:
            return self._update_in(connection)

    def _update_in(self, connection: Connection, **values: Any) -> bool:
        """Store the progress and these column values, and return whether the run was running."""
        done, total = self._progress
        if total:
            values |= {"calls_done": done, "calls_total": total}
        running = runs.update().filter_by(id=self.id, state="running")
        return bool(connection.execute(running, {"alive_at": datetime.now(UTC), **values}).rowcount)

    def _erased(self, connection: Connection, ids: Collection[str]) -> set[str]:
        """Return those of the ids whose cases came from calls, and have since been erased."""
        from_calls = self._from_calls.intersection(ids) - self._unstored
        return from_calls - still_stored(connection, from_calls) if from_calls else set()

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        """Open a transaction under the writers' lock."""
        with write(self._database, overwrite=True) as connection:
            lock_writers(connection)
            yield connection


def _holds_text(change: Any) -> bool:
    """Return whether a change holds unsaved text, which is kept only to resume a run."""
    return any(each["op"] == "publish" for each in (change or {}).get("operations", ()))


def _prompt_or_none(column: Column, case: Case) -> Prompt | None:
    """Return the prompt that a column serves a case, or None if it serves none."""
    try:
        return prompt_for(column, case)
    except ScenebookError:
        return None


def _result_row(connection: Connection, result: CaseResult) -> dict[str, Any]:
    """Return the column values for a case's result.

    A pair keeps the pick that someone made between the same two replies in an earlier run.
    """
    assert isinstance(result.case, StoredCase)
    replies = [result.case.name, result.old.reply if result.old else None, result.new.reply]
    row = {
        "verdict": result.verdict,
        "winner": result.winner,
        "picked_by": result.picked_by,
        "replies_hash": sha256(json.dumps(replies).encode()).hexdigest(),
        "outcomes": json.dumps(
            [asdict(each) if each else None for each in (result.old, result.new)]
        ),
    }
    if result.verdict == "pair" and result.winner is None:
        same = {"case_id": result.case.id, "replies_hash": row["replies_hash"]}
        picks = select(*run_cases.c["winner", "picked_by"]).filter_by(**same)
        picks = picks.join(runs, runs.c.id == run_cases.c.run).order_by(runs.c.started_at.desc())
        pick = connection.execute(picks.where(run_cases.c.winner.is_not(None)).limit(1)).first()
        if pick is not None:
            row |= pick._asdict()
    return row


def _storable(text: str) -> str:
    """Return the text without the NULs and lone surrogates that a database would refuse."""
    return text.replace("\0", "").encode(errors="replace").decode()
