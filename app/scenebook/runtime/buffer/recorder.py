"""Holds a process's counts and outcomes, and writes them on a thread of its own."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count
from time import monotonic, sleep
from typing import Any, NamedTuple
from weakref import WeakSet

from scenebook.errors import StoreError
from scenebook.forking import tell_of_forks
from scenebook.prompts.counting import Tally
from scenebook.prompts.metrics import checked_metrics
from scenebook.prompts.receipts import Receipt
from scenebook.runtime.buffer.batch import Batch
from scenebook.runtime.buffer.counts import CountsWriter
from scenebook.store.read.lazy_database import LazyDatabase

INTERVAL_SECONDS = 3.0
MOST_ROWS = 100_000  # in the batch that is filling; one more batch may be waiting to be written

_EARLY_ROWS = 10_000  # so many are written without waiting for the interval
_MOST_OPEN = 20_000
_FLUSH_SECONDS = 30.0
_CLOSE_SECONDS = 5.0
_TURN_SECONDS = 0.25  # for a file that other processes are flushing to

logger = logging.getLogger("scenebook.usage")


class _Open(NamedTuple):
    tally: Tally
    key: object
    ticks: Iterator[int]
    names: tuple[str, ...]
    failed: bool


class Recorder:
    """Its thread lives only while something is pending.

    A database in memory has one connection, the caller's, so there only `flush` writes.
    """

    def __init__(self, database: LazyDatabase) -> None:
        self._writer = CountsWriter(database)
        self._inline = database.in_memory
        self._open: list[_Open] = []
        self._start_afresh()
        _recorders.add(self)
        tell_of_forks(self)

    def _start_afresh(self) -> None:
        for each in self._open:
            each.tally.ticks.clear()
        self._open = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._filling, self._waiting = Batch(), Batch()
        self._name, self._number = os.urandom(16).hex(), 0
        self._asked = self._answered = 0  # requests to write now
        self._failure: Exception | None = None
        self._is_failure_logged = False
        self._written = self._dropped = self._failed_flushes = 0

    def count(self, tally: Tally, key: object, values: Mapping[str, Any], failed: bool) -> None:
        with self._lock:
            if key not in tally.ticks:
                if len(self._open) >= _MOST_OPEN:
                    self._collect()
                self._open.append(_Open(tally, key, ticks := count(), (*values,), failed))
                tally.ticks[key] = ticks
            next(tally.ticks[key])
            self._start_thread()

    def record(self, receipt: Receipt, metrics: Mapping[str, Any]) -> None:
        checked = checked_metrics(metrics)
        if not (checked and (receipt.version or receipt.assignments)):
            return
        with self._lock:
            if (rows := len(self._filling)) >= MOST_ROWS:
                self._drop(1)
                return
            self._filling.add_outcome(receipt, checked)
            self._start_thread()
            if rows < _EARLY_ROWS <= len(self._filling):
                self._ask()

    def flush(self, seconds: float = _FLUSH_SECONDS, busy_seconds: float = _TURN_SECONDS) -> bool:
        """Whether all that was pending is now written. A locked file is tried again for a time."""
        began = monotonic()
        while not self._flush_once(began + seconds - monotonic()):
            if not _is_busy(self._failure) or monotonic() - began > busy_seconds:
                return False
            sleep(0.01)
        return True

    def close(self) -> None:
        """What cannot be written within a few seconds is dropped."""
        if not self.flush(_CLOSE_SECONDS, _CLOSE_SECONDS):
            with self._lock:
                self._collect()
                lost = self._filling.events + self._waiting.events
                self._filling, self._waiting = Batch(), Batch()
                self._dropped += lost
                self._ask()
            logger.warning("%d renders and outcomes could not be written before closing.", lost)
        self._writer.connection.close()
        if thread := self._thread:
            thread.join(0.1)

    def totals(self) -> dict[str, int]:
        """In renders and outcomes, for `health()`."""
        self.cut_if_hung()
        with self._lock:
            self._collect()
            return {
                "usage_written": self._written,
                "usage_pending": self._filling.events + self._waiting.events,
                "usage_dropped": self._dropped,
                "usage_failed_flushes": self._failed_flushes,
            }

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

    def _is_pending(self) -> bool:
        return bool(self._open or self._filling or self._waiting)

    def _ask(self) -> int:
        self._asked += 1
        self._changed.notify_all()
        return self._asked

    def _flush_once(self, seconds: float) -> bool:
        self.cut_if_hung()
        with self._lock:
            if not self._is_pending():
                return True
            self._start_thread()
            if self._thread is None:
                return self._write_pending()
            asked = self._ask()
            answered = self._changed.wait_for(lambda: self._answered >= asked, seconds)
            return answered and self._failure is None

    def _start_thread(self) -> None:
        if self._thread is not None or self._inline:
            return
        thread = threading.Thread(target=self._work, name="scenebook-usage", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # out of threads, or the interpreter is exiting
            return
        self._thread = thread
        if "multiprocessing.util" in sys.modules:
            _close_with_child(os.getpid())

    def _work(self) -> None:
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
        """A batch that failed may have arrived all the same, so it goes again just as it was."""
        if self._waiting and not self._write_waiting():
            with self._lock:
                self._collect()  # so that each render keeps its day
            return False
        with self._lock:
            self._collect()
            self._waiting, self._filling = self._filling, Batch()
            self._number += 1
        return self._write_waiting()

    def _write_waiting(self) -> bool:
        batch = self._waiting
        try:
            if self._writer.connection.shares_open_transaction():
                raise StoreError("The database's one connection is in a transaction.")
            if batch:
                rows = batch.renders, batch.outcomes, batch.keys
                self._writer.write(self._name, self._number, *rows)
        except Exception as error:  # the thread must outlive any failure
            self._failure = error
            self._failed_flushes += 1
            if not (self._is_failure_logged or _is_busy(error)):
                self._is_failure_logged = True
                logger.warning("Usage cannot be written, and waits in memory. %s", error)
            return False
        with self._lock:
            self._written += batch.events
            self._waiting, self._failure = Batch(), None
        if self._is_failure_logged:
            self._is_failure_logged = False
            logger.warning("Usage is being written again.")
        return True

    def _collect(self) -> None:
        """A render looks up its iterator and advances it without giving up the GIL between."""
        opened, self._open = self._open, []
        for tally, key, ticks, names, failed in opened:
            del tally.ticks[key]
            if len(self._filling.renders) < MOST_ROWS:  # outcomes must not crowd counts out
                self._filling.add_renders(tally, names, failed, next(ticks))
            else:
                self._drop(next(ticks))

    def _drop(self, events: int) -> None:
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
    """A child of multiprocessing ends without running atexit's functions."""
    from multiprocessing.util import Finalize

    Finalize(None, _close_all, exitpriority=0)
