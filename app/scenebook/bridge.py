"""Lets sync code call async code, and async code call sync code."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar

T = TypeVar("T")


class BlockingLoop:
    """An event loop for sync code, which runs only while `wait` is being called."""

    def __init__(
        self, new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
    ) -> None:
        self._runner = asyncio.Runner(loop_factory=new_loop)
        self.loop = self._runner.get_loop()

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Run an awaitable with the caller's context variables, and return its result."""
        context = copy_context()
        return _outside_any_loop(lambda: self._runner.run(awaited(awaitable), context=context))

    def close(self) -> None:
        _outside_any_loop(self._runner.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WorkerThread:
    """Lets async code wait for sync work, every call on the same thread.

    The loop's own executor would change threads, and is small enough to be filled by waiters.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "scenebook")

    def run(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Queue `work` on the thread, and return a future for its result."""
        return asyncio.wrap_future(self._thread.submit(copy_context().run, work))

    def close(self) -> None:
        """Let the thread end once its queued work is done, without waiting for it."""
        self._thread.shutdown(wait=False)


async def in_own_thread(work: Callable[[], T]) -> T:
    """Run `work` in a new thread, and return its result.

    Use this for work that may wait long for a lock, and so must not take a shared pool's thread.
    """
    thread = WorkerThread()
    try:
        return await thread.run(work)
    finally:
        thread.close()


async def awaited(awaitable: Awaitable[T]) -> T:
    """Wrap any awaitable in a coroutine, since asyncio's entry points take only those."""
    return await awaitable


def _outside_any_loop(work: Callable[[], T]) -> T:
    """Call `work` in this thread, or in a new one if this thread is running an event loop.

    A thread that is running one loop cannot run another.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1, "scenebook") as thread:
            return thread.submit(work).result()
    return work()
