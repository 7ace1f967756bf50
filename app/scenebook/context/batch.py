"""Runs the injections of one render side by side, for `render` and `arender` alike."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar, cast

from scenebook.bridge import BlockingLoop, awaited, in_own_thread

T = TypeVar("T")

WORKERS = 16
_STOP_CHECK_SECONDS = 0.05


class InjectionBatch:
    """The injections of one render, run in threads that end with the render.

    Async callbacks are awaited on `loop`, if there is one. Setting `stop` ends the jobs early.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.stop = threading.Event()
        self._loop = loop

    @classmethod
    async def off_loop(cls, work: Callable[["InjectionBatch"], T]) -> T:
        """Call `work` with a new batch in a thread. Cancelling this call stops the batch."""
        batch = cls(asyncio.get_running_loop())
        try:
            return await in_own_thread(lambda: work(batch))
        finally:
            batch.stop.set()

    @contextmanager
    def running(self, jobs: Sequence[Callable[[], T]]) -> Iterator[Iterator[T]]:
        """Run the jobs and yield their results in order. Leaving the block stops the rest."""
        if len(jobs) == 1:
            yield (self._unless_stopped(job) for job in jobs)
            return
        pool = ThreadPoolExecutor(WORKERS, "scenebook")
        try:
            yield self._in_order(pool, jobs)
        finally:
            self.stop.set()
            pool.shutdown(cancel_futures=True)

    def _in_order(self, pool: ThreadPoolExecutor, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        """Yield the jobs' results in order.

        Only a few jobs start ahead of the reader, who may stop at a size limit.
        """
        ahead: list[Future[T]] = []
        for job in jobs:
            ahead.append(pool.submit(copy_context().run, self._unless_stopped, job))
            if len(ahead) == 4 * WORKERS:
                yield ahead.pop(0).result()
        yield from map(Future.result, ahead)

    def _unless_stopped(self, job: Callable[[], T]) -> T:
        if self.stop.is_set():
            raise CancelledError
        return job()

    def settle(self, result: T | Awaitable[T]) -> T:
        """Return a callback's result, after waiting for it if the callback is async."""
        if not inspect.isawaitable(result):
            return result
        if self._loop is None:
            with BlockingLoop() as loop:
                return cast(T, loop.wait(result))
        future = asyncio.run_coroutine_threadsafe(awaited(result), self._loop)
        while not (wait([future], _STOP_CHECK_SECONDS).done or future.cancelled()):
            if self.stop.is_set():
                future.cancel()
        return cast(T, future.result())
