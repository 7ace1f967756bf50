"""Holds a process's counts, outcomes and calls, and writes them on a thread of its own."""

import atexit
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from time import monotonic, sleep
from typing import Any, NamedTuple
from weakref import WeakSet

from scenebook.errors import ScenebookError, StoreError, a_kind
from scenebook.forking import is_child_process, tell_of_forks
from scenebook.prompts.counting import VersionCounter
from scenebook.prompts.metrics import FAILED_RENDERS, checked_metrics
from scenebook.prompts.receipts import Assignment, Receipt, call_id
from scenebook.runtime.buffer.batch import Batch, Part
from scenebook.runtime.buffer.calls import CallWriter, MakeRow, PendingCalls
from scenebook.runtime.buffer.keeping import KeepCalls, Keeper
from scenebook.runtime.buffer.writer import BatchWriter
from scenebook.store.db.failures import NoTablesError
from scenebook.store.read.lazy_database import LazyDatabase

INTERVAL_SECONDS = 3.0
MOST_ROWS = 100_000  # in the batch that is filling; one more batch may be waiting to be written
STALL_SECONDS = 5.0  # a database that takes no write for so long is in trouble
FIRST_COUNT_SECONDS = 0.25  # that a child process waits for a scene's first count to be written
SWEEP_INTERVAL_SECONDS = 60.0  # between a keeping process's looks for old calls

_SWEEP_SECONDS = 0.25  # spent deleting old calls, before new ones get their turn
_FIRST_COUNTS_WAITED_FOR = 100  # so that a worker with thousands of scenes does not wait for each
_EARLY_ROWS = 10_000  # so many are written without waiting for the interval
_MOST_OPEN = 20_000
_MOST_ORIGINS = 10_000
_FLUSH_SECONDS = 30.0
_TURN_SECONDS = 0.25  # for a file that other processes are flushing to
_RETRY_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.05

logger = logging.getLogger("scenebook.usage")


class _Open(NamedTuple):
    """A running count of renders. Each render advances `ticks`, which needs no lock."""

    version_counter: VersionCounter
    key: object
    ticks: Iterator[int]
    names: tuple[str, ...]
    failed: bool


class Recorder:
    """The buffer of one Registry. Its thread lives only while something is pending.

    Events are summed into the batch that is *filling*. The thread takes that batch, cuts it into
    parts, and writes each in a transaction of its own. A database in memory has one connection,
    the caller's, so there only the caller writes.

    `origin` names the last change that the Registry has read. Its receipts carry that. `keeper` is
    None unless the Registry keeps calls.
    """

    def __init__(self, database: LazyDatabase, keep_calls: KeepCalls | None = None) -> None:
        if not isinstance(keep_calls, KeepCalls | None):
            raise ScenebookError(f"keep_calls is a KeepCalls(days=7), not {a_kind(keep_calls)}.")
        self.keeper = Keeper(keep_calls, self._add_to_call, self._drop_call) if keep_calls else None
        self.origin = 0
        self._known_origins: set[int] = set()
        self._writer = BatchWriter(database)
        self._call_writer = CallWriter(self._writer.connection, database.is_sqlite)
        self._database = database
        self._open: list[_Open] = []
        self._start_afresh()
        _recorders.add(self)
        tell_of_forks(self)

    def _start_afresh(self) -> None:
        """Empty the buffer and make its lock, at the start and again in a forked child."""
        for each in self._open:
            each.version_counter.ticks.clear()
        self._open = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._filling, self._waiting = Batch(), Batch()
        self._parts: deque[Part] = deque()  # what is left to write of the waiting batch
        self._calls = PendingCalls(self._database.is_sqlite)
        self._sweep: Iterator[int] | None = None  # one that is under way
        self._sweep_at = 0.0
        self._name, self._number = os.urandom(16).hex(), 1
        self._asked = self._answered = 0  # requests to write now
        self._failure: Exception | None = None
        self._is_failure_logged = False
        self._trying_since: float | None = None  # to write the same part
        self._scenes_counted: set[str] = set()
        self._waits_for_first_counts = True
        self._written = self._dropped = self._foreign = self._failed_flushes = 0
        self._lost_at_last_flush = 0

    def count(
        self, version_counter: VersionCounter, key: object, values: Mapping[str, Any], failed: bool
    ) -> None:
        """Count one render, and open an iterator for the next ones that pass the same names."""
        with self._lock:
            if key not in version_counter.ticks:
                if len(self._open) >= _MOST_OPEN:
                    self._collect()
                self._open.append(_Open(version_counter, key, ticks := count(), (*values,), failed))
                version_counter.ticks[key] = ticks
            next(version_counter.ticks[key])
            self._start_thread()
            if is_child_process() and self._thread:
                self._write_if_first(version_counter)

    def count_failure(self, assignments: tuple[Assignment, ...]) -> None:
        """Count a failed render against its key's arm in each rollout. This never waits."""
        with self._lock:
            if len(self._filling) < MOST_ROWS:
                self._filling.add_to_arms(assignments, [(FAILED_RENDERS, 1.0)])
                self._start_thread()

    def record(self, receipt: Receipt, metrics: Mapping[str, Any]) -> None:
        """Add an outcome. If the buffer is full, wait for as long as the database makes room."""
        checked = checked_metrics(metrics)
        if checked and receipt.call:
            row = {"id": call_id(receipt.call), "outcomes": dict(checked)}
            self._add_to_call(row.copy, 200 * len(checked))
        if not (checked and (receipt.version or receipt.assignments)):
            return
        with self._lock:
            if len(self._filling) >= MOST_ROWS and not self._wait_for_room():
                self._drop(1)
                return
            rows = len(self._filling)
            if receipt.origin in (0, self.origin) or receipt.origin in self._known_origins:
                self._filling.add_outcome(receipt, checked)
            else:
                self._filling.hold(receipt, checked)
            self._start_thread()
            if rows < _EARLY_ROWS <= len(self._filling):
                self._ask()

    def note_trace(self, call: int, trace: int) -> None:
        """Add a trace's id to a kept call."""
        self._add_to_call({"id": call_id(call), "trace_id": f"{trace:032x}"}.copy, 0)

    def flush(self) -> bool:
        """Write what is pending. Return whether that worked, with nothing lost since last time."""
        is_written = self._write_now(_FLUSH_SECONDS, _TURN_SECONDS)
        with self._lock:
            before, lost = self._lost_at_last_flush, self._dropped + self._foreign
            lost += self._calls.dropped
            self._lost_at_last_flush = lost
        return is_written and lost == before

    def write_calls_now(self) -> None:
        """Write any calls that are pending. Unlike `flush`, this reports and resets nothing."""
        with self._lock:
            has_calls = bool(self._calls)
        if has_calls:
            self._write_now(_FLUSH_SECONDS, _TURN_SECONDS)

    def close(self) -> None:
        """Write what is pending, or drop it if the database takes nothing for a few seconds."""
        if not self._write_now(STALL_SECONDS, STALL_SECONDS):
            with self._lock:
                self._collect()
                lost = self._filling.events + self._waiting.events
                self._filling, self._waiting, self._parts = Batch(), Batch(), deque()
                self._number += 1  # the part that failed may have arrived
                self._dropped += lost
                self._calls.drop_all("the database took none before closing.")
                self._is_failure_logged = False  # or having nothing left would count as a recovery
                self._ask()
            if lost:
                logger.warning("%d renders and outcomes could not be written before closing.", lost)
        self._writer.connection.close()
        if thread := self._thread:
            thread.join(0.1)

    def totals(self) -> dict[str, int]:
        """Return the counters for `health()`, in renders and outcomes, and in rows of calls."""
        self.cut_if_hung()
        with self._lock:
            self._collect()
            calls = {
                "calls_written": self._calls.written,
                "calls_pending": len(self._calls),
                "calls_dropped": self._calls.dropped,
            }
            return {
                "usage_written": self._written,
                "usage_pending": self._filling.events + self._waiting.events,
                "usage_dropped": self._dropped,
                "usage_foreign_receipts": self._foreign,
                "usage_failed_flushes": self._failed_flushes,
            } | (calls if self.keeper or any(calls.values()) else {})

    def cut_if_hung(self) -> None:
        self._writer.connection.cut_if_hung()

    def before_fork(self) -> None:
        self._writer.connection.before_fork()
        self._lock.acquire()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # what is pending is the parent's to write
            self._start_afresh()
        else:
            self._lock.release()
        self._writer.connection.after_fork(in_child=in_child)

    # The callers' side

    def _add_to_call(self, make_row: MakeRow, size: int) -> None:
        """Queue a call, or an addition to one, that takes about `size` bytes of memory."""
        with self._lock:
            if self._calls.add(make_row, size):
                self._ask()
            self._start_thread()

    def _drop_call(self) -> None:
        with self._lock:
            self._calls.drop(1)

    def _write_if_first(self, version_counter: VersionCounter) -> None:
        """Write a child's first count of each scene at once, so that no used scene looks unused.

        A child often ends by `os._exit` or a signal, and then runs nothing at exit. One that has
        waited in vain, or for many scenes, leaves the rest to the thread.
        """
        seen = len(self._scenes_counted)
        self._scenes_counted.update(scene for scene, _ in version_counter.versions)
        if len(self._scenes_counted) == seen:
            return
        if self._waits_for_first_counts and seen < _FIRST_COUNTS_WAITED_FOR:
            seconds = FIRST_COUNT_SECONDS
            self._waits_for_first_counts = self._write_now(seconds, seconds)
        else:
            self._ask()

    def _wait_for_room(self) -> bool:
        """Return whether the full buffer has room again. It gets none from a failing database."""
        self._start_thread()
        if self._thread is None:
            return self._write_pending()
        while len(self._filling) >= MOST_ROWS:
            since, failure = self._trying_since, self._failure
            is_stalled = since is not None and monotonic() - since > STALL_SECONDS
            if is_stalled or (failure and not _is_busy(failure)):
                return False
            self._ask()
            self._changed.wait(_RETRY_SECONDS)
        return True

    def _write_now(self, silent_seconds: float, busy_seconds: float) -> bool:
        """Have all that is pending written, and return whether it was.

        Give up on a database that takes no part for `silent_seconds`, or on a file that stays
        locked for `busy_seconds`. A large batch may take longer than either.
        """
        self.cut_if_hung()
        with self._lock:
            if not self._is_pending():
                return True
            self._start_thread()
            if self._thread is None:
                return self._write_pending()
            asked, number, progressed = self._ask(), self._number, monotonic()
            while True:
                self._changed.wait(_RETRY_SECONDS)
                if self._number != number:
                    number, progressed = self._number, monotonic()
                waited = monotonic() - progressed
                if self._answered < asked:
                    if waited > silent_seconds:
                        return False
                elif not _is_busy(self._failure) or waited > busy_seconds:
                    return self._failure is None
                else:
                    self._start_thread()
                    asked = self._ask()

    def _is_pending(self) -> bool:
        return bool(self._open or self._filling or self._waiting or self._calls)

    def _ask(self) -> int:
        """Wake the thread, and return the number that `_answered` reaches once it has tried."""
        self._asked += 1
        self._changed.notify_all()
        return self._asked

    def _start_thread(self) -> None:
        """Start the writing thread, unless it runs already or the database is in memory."""
        if self._thread is not None or self._database.in_memory:
            return
        thread = threading.Thread(target=self._work, name="scenebook-usage", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # out of threads, or the interpreter is exiting
            return
        self._thread = thread
        if "multiprocessing.util" in sys.modules:
            _close_with_child(os.getpid())

    # The thread's side

    def _work(self) -> None:
        """Write at each interval or request, and end the thread once nothing is pending."""
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._asked > self._answered, INTERVAL_SECONDS)
                asked = self._asked
            self._write_pending()
            with self._lock:
                self._answered = asked
                self._changed.notify_all()
                if not self._is_pending() and self._asked == asked:
                    self._thread = None
                    return

    def _write_pending(self) -> bool:
        """Write the counts and outcomes, then the calls, and return whether that worked."""
        return self._write_counts() and self._write_calls()

    def _write_calls(self) -> bool:
        """Write the calls, replies and outcomes that wait now, and then delete some old calls."""
        with self._lock:
            self._calls.end_part()
            parts = [*self._calls.parts]
        for part in parts:
            began = monotonic()
            try:
                written = self._call_writer.write(part)
                because = "they waited for a week, or their `where` is over 4 KB."
            except NoTablesError:
                written = 0
                because = (
                    f"they need revision 0003 of scenebook's tables in {self._writer.where}. "
                    "Run `scenebook init`."
                )
            except Exception as error:  # the thread must outlive any failure
                self._note_failure(error)
                return False
            with self._lock:
                self._calls.remove(part, written=written, because=because)
            self._number += 1  # shows progress to those who wait
            if part is not parts[-1]:
                self._leave_gap(began)
        self._note_recovery()
        if parts and self.keeper:
            self._delete_old_calls()
        return True

    def _delete_old_calls(self) -> None:
        """Go on with a sweep for a moment. One that fails is left to the next one."""
        if self._sweep is None and monotonic() >= self._sweep_at:
            self._sweep_at = monotonic() + SWEEP_INTERVAL_SECONDS
            scenes, self._call_writer.scenes_written = self._call_writer.scenes_written, set()
            self._sweep = self._call_writer.sweep(scenes)
        give_up = monotonic() + _SWEEP_SECONDS
        with suppress(Exception):
            if any(monotonic() > give_up for _ in self._sweep or ()):
                return
        self._sweep = None

    def _write_counts(self) -> bool:
        """Write the batch that an earlier failure left waiting, and then the filling one."""
        if self._waiting and not self._write_waiting():
            with self._lock:
                self._collect()  # so that each render keeps its day
            return False
        with self._lock:
            self._collect()
            self._waiting, self._filling = self._filling, Batch()
            self._changed.notify_all()
        return self._write_waiting()

    def _write_waiting(self) -> bool:
        """Write the rest of the waiting batch, and return whether that worked."""
        batch, parts = self._waiting, self._parts
        try:
            self._trying_since = self._trying_since or monotonic()
            if self._writer.connection.shares_open_transaction():
                raise StoreError("The database's one connection is in a transaction.")
            if not parts:
                self._settle_held(batch)
                parts += batch.parts(self._writer.most_rows)
            self._write_parts(parts)
        except Exception as error:  # the thread must outlive any failure
            self._note_failure(error)
            return False
        with self._lock:
            self._written += batch.events
            self._waiting, self._failure, self._trying_since = Batch(), None, None
        return True

    def _note_failure(self, error: Exception) -> None:
        self._failure = error
        self._failed_flushes += 1
        if not (self._is_failure_logged or _is_busy(error)):
            self._is_failure_logged = True
            logger.warning("Usage cannot be written, and waits in memory. %s", error)

    def _note_recovery(self) -> None:
        if self._is_failure_logged:
            self._is_failure_logged = False
            logger.warning("Usage is being written again.")

    def _write_parts(self, parts: deque[Part]) -> None:
        """Write each part in a transaction of its own.

        A part that failed may have arrived all the same, so it is sent again under the same number.
        """
        while parts:
            began = monotonic()
            self._writer.write(self._name, self._number, parts[0])
            parts.popleft()
            self._number += 1
            self._failure, self._trying_since = None, monotonic()
            if parts:
                self._leave_gap(began)

    def _leave_gap(self, began: float) -> None:
        """Pause between two transactions. SQLite has no queue, so other writers need that."""
        if self._database.path:
            sleep(min((monotonic() - began) / 2, _LONGEST_PAUSE_SECONDS))

    def _settle_held(self, batch: Batch) -> None:
        """Add the held outcomes whose receipts this database made, and leave out the others."""
        if not batch.held:
            return
        own = self._writer.own_origins({receipt.origin for receipt, _ in batch.held})
        if len(self._known_origins) > _MOST_ORIGINS:
            self._known_origins = set()
        self._known_origins |= own
        foreign = batch.settle(own)
        if foreign and not self._foreign:
            logger.warning(
                "Outcomes are being left out, because their receipts come from another database "
                "than %s. Record each outcome where its prompt was rendered.",
                self._writer.where,
            )
        self._foreign += foreign

    def _collect(self) -> None:
        """Move the open counts into the filling batch.

        A render looks up its iterator and advances it without giving up the GIL between.
        """
        opened, self._open = self._open, []
        for version_counter, key, ticks, names, failed in opened:
            del version_counter.ticks[key]
            if len(self._filling.renders) < MOST_ROWS:  # outcomes must not crowd counts out
                self._filling.add_renders(version_counter, names, failed, next(ticks))
            else:
                self._drop(next(ticks))

    def _drop(self, events: int) -> None:
        """Count renders or outcomes that memory has no room for."""
        if not self._dropped:
            logger.warning("Usage is being dropped: more is waiting than memory should hold.")
        self._dropped += events
        self.cut_if_hung()


def _is_busy(failure: Exception | None) -> bool:
    return "database is locked" in str(failure)


_recorders: WeakSet[Recorder] = WeakSet()


@atexit.register
def _close_all() -> None:
    for recorder in list(_recorders):
        recorder.close()


@cache
def _close_with_child(pid: int) -> None:
    """Close the recorders when a child of multiprocessing ends, which skips `atexit`."""
    from multiprocessing.util import Finalize

    Finalize(None, _close_all, exitpriority=0)
