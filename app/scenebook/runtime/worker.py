"""Runs blocking calls where a reader can stop waiting for them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_LINGER_SECONDS = 0.02  # long enough to serve a busy loop, so that it starts no thread per call


class Worker:
    """At most one thread, which runs calls in order and ends when it has none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def is_current_thread(self) -> bool:
        return self._thread is threading.current_thread()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Queue a call and return its future, which holds the error if no thread can start."""
        future: Future[T] = Future()
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="scenebook", daemon=True)
                self._thread = thread
                try:
                    thread.start()
                except RuntimeError as error:  # out of threads, or the interpreter is exiting
                    self._thread = None
                    future.set_exception(error)
                    return future
            self._calls.put((future, call))
        return future

    def join(self, seconds: float) -> None:
        """Wait up to so many seconds for the thread to end."""
        if (thread := self._thread) and not self.is_current_thread():
            thread.join(seconds)

    def _work(self) -> None:
        """Run the queued calls, and end the thread once none has come for a moment."""
        while True:
            try:
                run_into(*self._calls.get(timeout=_LINGER_SECONDS))
            except Empty:
                with self._lock:
                    if self._calls.empty():
                        self._thread = None
                        return


def run_into(future: Future[T], call: Callable[[], T]) -> Future[T]:
    """Run a call now, put its result or its error in the future, and return the future."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
    return future
