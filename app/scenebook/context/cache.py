"""State that renders in different threads share: bounded caches, and counters."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# Held only for a few dictionary operations, and across a fork, so no child inherits it locked.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

_ENTRY_SIZE = 1024


class SizedCache(Generic[T]):
    """A cache that drops its least recently used entries once their sizes pass `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        with _lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        """Store a value whose size in bytes is `size`, and drop old entries to make room."""
        with _lock:
            if key in self._entries:
                self._room += self._entries.pop(key)[1]
            self._entries[key] = (value, size + _ENTRY_SIZE)
            self._room -= size + _ENTRY_SIZE
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]


class Counters:
    """Named totals that any thread may add to."""

    def __init__(self, *names: str) -> None:
        self._counts: dict[str, float] = dict.fromkeys(names, 0)

    def add(self, **amounts: float) -> None:
        with _lock:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def read(self) -> dict[str, float]:
        with _lock:
            return dict(self._counts)
