"""Limits a reader's wait by how long the upstream is silent, and not by the wall clock."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic, process_time
from typing import Any

_STEP_SECONDS = 0.01
_BUSY_STEP_SECONDS = 0.015  # a step, and one turn of another thread at the GIL


class Wait:
    """A wait that ends when a future is done, or once the upstream has been silent for `seconds`.

    `pending` returns a token for the upstream's running query, or None while our own code is at
    work. In a busy process an answer can lie unread because its thread waits for the GIL, so time
    that this thread also spent waiting for the GIL is not counted. The wait always ends after
    `longest` seconds.
    """

    def __init__(self, seconds: float, pending: Callable[[], object], longest: float) -> None:
        self._longest = longest
        self._seconds = seconds
        self._pending = pending
        self._request: object = None
        self._silence = 0.0
        self._began = self._at = monotonic()
        self._cpu = process_time()

    def block(self, future: Future[Any]) -> None:
        """Wait on this thread."""
        while True:
            with suppress(TimeoutError):
                future.exception(_STEP_SECONDS)
            if future.done() or not self._goes_on():
                return

    async def suspend(self, future: Future[Any]) -> None:
        """Wait without blocking the event loop."""
        import asyncio

        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop closed while the check was hung
                loop.call_soon_threadsafe(done.set)

        future.add_done_callback(wake)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STEP_SECONDS):
                    await done.wait()
            if future.done() or not self._goes_on():
                return

    def _goes_on(self) -> bool:
        """Add the last step to the silence, and return whether to keep waiting."""
        now, cpu, request = monotonic(), process_time(), self._pending()
        step, busy = now - self._at, cpu - self._cpu > _STEP_SECONDS / 2
        if not busy:
            self._silence += 0 if request is None else step
        elif request is not None and request is self._request:
            self._silence += min(step, _BUSY_STEP_SECONDS)
        else:
            self._silence = 0
        self._at, self._cpu, self._request = now, cpu, request
        return self._silence < self._seconds and now - self._began < self._longest
