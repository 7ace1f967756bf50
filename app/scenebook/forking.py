"""Tells objects that hold a lock, a thread or a connection when the process forks."""

import os
import sys
import threading
from functools import partial
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    """An object that pauses before a fork, and resumes or resets itself afterwards."""

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...


_registered: WeakSet[ForkAware] = WeakSet()
_paused: list[ForkAware] = []
_lock = threading.Lock()  # two threads may fork at once
_first_pid = os.getpid()


def tell_of_forks(listener: ForkAware) -> None:
    """Call the listener's methods around every fork, until it is garbage-collected."""
    _registered.add(listener)


def is_child_process() -> bool:
    """Return whether this process was forked, or started by `multiprocessing`."""
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _first_pid or bool(multiprocessing and multiprocessing.parent_process())


def _pause() -> None:
    """Call each listener's `before_fork`, and hold the lock until `_resume`."""
    _lock.acquire()
    _paused[:] = _registered
    for listener in _paused:
        listener.before_fork()


def _resume(in_child: bool) -> None:
    """Call each paused listener's `after_fork`, and release the lock."""
    try:
        while _paused:
            _paused.pop().after_fork(in_child=in_child)
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause,
        after_in_parent=partial(_resume, False),
        after_in_child=partial(_resume, True),
    )
