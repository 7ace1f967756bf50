"""Keeps the served prompts within their staleness bound, without ever holding a reader for long."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

from scenebook.errors import ScenebookError, StoreError
from scenebook.forking import tell_of_forks
from scenebook.prompts.injection import Injections
from scenebook.prompts.source import Version
from scenebook.prompts.variants import Where, frozen
from scenebook.runtime.layers import Layer, Layers
from scenebook.runtime.served import LastGood, ServedPrompts
from scenebook.runtime.upstream import State, Upstream
from scenebook.runtime.waiting import Wait
from scenebook.runtime.worker import Worker, run_into

T = TypeVar("T")

logger = logging.getLogger("scenebook")

_WAIT_SECONDS = 0.18  # of the 250 ms promised; the rest is for getting the processor back
_FIRST_WAIT_SECONDS = 3.0  # before a fallback stands in for a database that never answered
_VERSION_WAIT_SECONDS = 5.0  # for a version that is not in memory, from the start of an outage
_PATIENT_SECONDS = 60.0  # when there is nothing else to serve


class _Check:
    """One check of the upstream for changes. `started` stays None while it is queued."""

    future: Future[None]
    started: float | None = None


class Poller:
    """Checks an upstream for changes when a reader finds its prompts too old.

    Readers use `served` until `fresh_until`, and call `catch_up` after that. Checks run on a worker
    thread, so that a reader can give up on a hung database and go on with the prompts that it has.
    """

    def __init__(
        self,
        upstream: Upstream,
        max_staleness: float,
        injections: Injections | None,
        overrides: Layer,
        fallback: Layer,
        where: Where | None = None,
    ) -> None:
        if not (isinstance(max_staleness, int | float) and max_staleness >= 0):
            raise ScenebookError(f"max_staleness is a number of seconds, not {max_staleness!r}.")
        self.upstream = upstream
        self.injections = injections
        self.max_staleness = max_staleness
        self.overrides = overrides
        self.fallback = fallback
        self.where = frozen(where)
        # A PromptManager sets these too, for the layers that it lays over this poller.
        self.has_overrides, self.has_fallback = bool(overrides), bool(fallback)
        self.fresh_until = float("-inf")
        self.state: State | None = None
        self.checked_at: float | None = None
        self.failure: BaseException | None = None
        self.counters = Counter(
            checks=0,
            refreshes=0,
            failed_checks=0,
            outages=0,
            unreadable_tests=0,
            where_near_misses=0,
        )
        self._failing_since = 0.0
        self._retry_seconds = min(max(max_staleness, 0.25), 1.0)
        self._last_good = LastGood(self.counters)
        # Deleted versions that a last good prompt holds. Purging one of them makes no release.
        self._deleted: set[Version] = set()
        self._start_afresh()
        self.served = self._serve(None)
        tell_of_forks(self)

    def _start_afresh(self) -> None:
        """Make the lock and the worker, at the start and again in a forked child."""
        self._lock = threading.RLock()
        self._worker = Worker()
        self._check: _Check | None = None
        self._fetch: Future[Any] | None = None

    def before_fork(self) -> None:
        self.upstream.before_fork()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # the parent's worker thread and lock owners are gone
            self._start_afresh()
        self.upstream.after_fork(in_child=in_child)

    def current(self) -> ServedPrompts:
        """Return the served prompts, after checking for changes if that is due."""
        if monotonic() >= self.fresh_until:
            self.catch_up()
        return self.served

    async def acurrent(self) -> ServedPrompts:
        if (now := monotonic()) >= self.fresh_until and (check := self._due(now)):
            await self._await(check, self._patience(True))
        return self.served

    def catch_up(self, *, patient: bool = True) -> None:
        """Check for changes, and wait for the answer only as long as a reader should.

        Without `patient`, even the first load is waited for only a few seconds.
        """
        state, now = self.state, monotonic()
        settled = self.failure is None and not self._deleted
        if state is not None and settled and self.upstream.surely_holds(state):
            self.counters["checks"] += 1
            self.checked_at, self.fresh_until = now, now + self.max_staleness
        elif check := self._due(now):
            self._wait(check, self._patience(patient))

    def refresh(self) -> None:
        """Wait for a check that starts after this call, and raise if it fails."""
        if not self._wait(self._request(monotonic()), _PATIENT_SECONDS):
            raise self.unavailable_error()

    async def arefresh(self) -> None:
        if not await self._await(self._request(monotonic()), _PATIENT_SECONDS):
            raise self.unavailable_error()

    def fetch(self, call: Callable[[], T]) -> T:
        """Run a call that reads from the upstream something that is not in memory.

        Nothing older can stand in for the answer, so this waits some seconds, and then raises.
        """
        if self.upstream.inline or self._worker.is_current_thread():
            return call()
        with self._lock:
            seconds = _VERSION_WAIT_SECONDS
            if self.failure is not None:
                seconds -= monotonic() - self._failing_since
                if seconds <= 0 and self._fetch is not None and not self._fetch.done():
                    raise self.unavailable_error()
            # Even an answer that comes too late is kept, for the caller's next try.
            answer = self._worker.submit(call)
            self._fetch = answer
        seconds = max(seconds, _WAIT_SECONDS)
        Wait(seconds, self._pending, _PATIENT_SECONDS).block(answer)
        if not answer.done():
            self._note_silence(seconds)
            self._failing_since = min(self._failing_since, monotonic() - seconds)
            raise self.unavailable_error()
        return answer.result()

    def unavailable_error(self) -> ScenebookError:
        """Return the error that says why the upstream cannot be read.

        It is a new one each time, since raising one again would grow its traceback.
        """
        failure = self.failure
        if isinstance(failure, StoreError):
            return type(failure)(str(failure))
        return StoreError(f"Cannot read {self.upstream.name}: {failure or 'it is not loaded yet.'}")

    def close(self) -> None:
        self.upstream.close()
        self._worker.join(1)

    @property
    def _can_serve(self) -> bool:
        """Whether there is anything to serve while the upstream fails."""
        falls_back = self.has_fallback and not self.served.source.refused
        return self.state is not None or self.has_overrides or falls_back

    def _patience(self, patient: bool) -> float:
        """Return how many seconds a reader waits for a check: few, if it has prompts already."""
        if self.state is not None or (self._can_serve and self.failure is not None):
            return _WAIT_SECONDS
        return _PATIENT_SECONDS if patient and not self.has_fallback else _FIRST_WAIT_SECONDS

    def _pending(self) -> object:
        """Cut a hung connection, and return a token for the upstream's running query, or None."""
        self.upstream.cut_if_hung()
        return self.upstream.pending()

    def _due(self, now: float) -> Future[None] | None:
        """Return the check that a reader should wait for, or None.

        In an outage, only the reader that starts a check waits for it.
        """
        with self._lock:
            if self.failure is not None and self._can_serve:
                self.fresh_until = now + self._retry_seconds
                self.upstream.cut_if_hung()
                if self._check is not None:
                    return None
            return self._request(now - self.max_staleness)

    def _request(self, since: float) -> Future[None]:
        """Return a check that starts at `since` or later, sharing one that does if there is one."""
        with self._lock:
            check = self._check
            if check is None or (check.started is not None and check.started < since):
                self._check = new = check = _Check()
                if self.upstream.inline:
                    check.future = run_into(Future(), lambda: self._run(new))
                else:
                    check.future = self._worker.submit(lambda: self._run(new))
            if check.future.done() and self._check is check:  # no thread could be started
                self._check = None
            return check.future

    def _wait_for_check(self, seconds: float) -> Wait:
        """Return the `Wait` for a check. In a known outage it goes by the clock alone."""
        return Wait(seconds, self._pending, _PATIENT_SECONDS if self.failure is None else seconds)

    def _wait(self, check: Future[None], seconds: float) -> bool:
        """Block for a check, and return whether it succeeded in time."""
        self._wait_for_check(seconds).block(check)
        return self._end_wait(check, seconds)

    async def _await(self, check: Future[None], seconds: float) -> bool:
        await self._wait_for_check(seconds).suspend(check)
        return self._end_wait(check, seconds)

    def _end_wait(self, check: Future[None], seconds: float) -> bool:
        """Return whether the check succeeded. If it is still running, record an outage."""
        with self._lock:
            if check.done():
                return check.exception() is None
            if self._check is not None:
                self._note_silence(seconds)
            return False

    def _run(self, check: _Check) -> None:
        """Carry out a check: read the upstream, serve any new state, and record the result."""
        with self._lock:
            started = check.started = monotonic()
        self.counters["checks"] += 1
        try:
            if state := self.upstream.read(self.state):
                self._adopt(state)
            elif self._deleted and self.state and self.upstream.purged(self._deleted):
                self._adopt(self.state)
        except Exception as error:
            self.counters["failed_checks"] += 1
            with self._lock:
                self._finish(check)
                self._note_failure(error)
            raise
        with self._lock:
            self._finish(check)
            self.checked_at, self.fresh_until = started, started + self.max_staleness
            if self.failure is not None:
                self.failure = None
                logger.warning("%s is answering again; prompts are up to date.", self._subject)

    def _finish(self, check: _Check) -> None:
        """Let the next reader start a new check."""
        if self._check is check:
            self._check = None

    def _adopt(self, state: State) -> None:
        """Start serving a new state."""
        served = self._serve(state)
        if self.state is None:
            served.source.warn_of_unknown(self.overrides)
        else:
            served.take_over(self.served, state.changed)
            self.served.stop_keeping_last_good()
        if deleted := {*self._deleted, *state.deleted}:
            self._deleted = self._forget_purged(state, deleted)
            served = self._serve(state)  # the other may have linked what is now forgotten
        self.counters["refreshes"] += 1
        self.served = served  # first, as `surely_holds(state)` vouches for it
        self.state = state._replace(changed=(), deleted=())

    def _forget_purged(self, state: State, deleted: set[Version]) -> set[Version]:
        """Drop the last good prompts that hold purged text.

        Returns the deleted versions that are still served as last good, and so may yet be purged.
        """
        last_good, trial = self._last_good, self._serve(state)
        for key in last_good.holding(deleted):
            try:
                trial.get(str(key))  # if it compiles, it replaces its last good prompt
            except ScenebookError:
                last_good.forget([key])
        if held := set().union(*last_good.holding(deleted).values()):
            purged = self.upstream.purged(held)
            last_good.forget(last_good.holding(purged))
            return held - purged
        return held

    def _serve(self, state: State | None, *, refused: bool = False) -> ServedPrompts:
        """Return the prompts of a state between the overrides and the fallback."""
        main, release = (state.source, state.release) if state else (None, None)
        layers = Layers(self.overrides, main, self.fallback, self.unavailable_error, refused)
        return self.serving(layers, release, self._last_good)

    def serving(
        self, layers: Layers, release: int | None, last_good: LastGood | None = None
    ) -> ServedPrompts:
        """Return the prompts of those layers, as this poller's Registry serves them."""
        recorder = self.upstream.recorder
        return ServedPrompts(
            layers,
            self.injections,
            release,
            last_good or LastGood(self.counters),
            recorder,
            self.where,
        )

    @property
    def _subject(self) -> str:
        return self.upstream.name[0].upper() + self.upstream.name[1:]

    def _note_silence(self, seconds: float) -> None:
        """Record that the upstream gave no answer in time, as a failure."""
        silence = f"{self._subject} did not answer within {seconds:g} s. Check that it is running."
        self._note_failure(self.failure or StoreError(silence))

    def _note_failure(self, error: BaseException) -> None:
        """Record a failure of the upstream, log a new outage, and put off the next check."""
        with self._lock:
            if self.failure is None:
                self._failing_since = monotonic()
            if self.state is None and self.upstream.is_refusal(error):
                self.served = self._serve(None, refused=True)
            if self._can_serve:
                self.fresh_until = monotonic() + self._retry_seconds
                if self.failure is None:
                    self.counters["outages"] += 1
                    serving = "the prompts last read" if self.state else "local prompts only"
                    logger.warning("Serving %s. %s", serving, error)
            self.failure = error
