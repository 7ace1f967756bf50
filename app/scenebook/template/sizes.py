"""Measures how large a value would be as text, without writing it out.

A value can be small in memory and huge as text, when its lists share their items. Neither orjson
nor `str` can be stopped part way, but a pickler can, and nothing else visits a value as quickly.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, MappingView, Set
from functools import cache
from typing import Any

_LISTS: Any = (list, tuple, deque, range, Set, MappingView)
# Making a pickler costs more than measuring a short value. One that is at rest holds no value.
_idle: list[tuple[Any, "_ByteCounter"]] = []


class _PastLimitError(Exception):
    pass


class _ByteCounter:
    """A file for the pickler that keeps nothing, and raises once `room` bytes are used up."""

    __slots__ = ("room",)
    room: int

    def write(self, data: bytes) -> None:
        self.room -= len(data)
        if self.room < 0:
            raise _PastLimitError


def is_within(value: object, size: int) -> bool:
    """Return whether a value pickles to at most `size` bytes, with every repeat written out."""
    try:
        pickler, counter = _idle.pop()
    except IndexError:
        pickler = _pickler()(counter := _ByteCounter(), 4)
        pickler.fast = True  # no memo, so what is shared is written each time
    counter.room = size
    try:
        pickler.dump(value)
    except _PastLimitError:
        return False
    _idle.append((pickler, counter))
    return True


@cache
def _pickler() -> Any:
    """Return the pickler's class. It is made on first use, to keep `pickle` out of the import."""
    from pickle import Pickler

    class ContentsPickler(Pickler):
        """Writes any other object as a list of what it holds, so its own pickling never runs."""

        def reducer_override(self, value: Any) -> Any:
            return NotImplemented if value is list else (list, (), None, iter(_contents(value)))

    return ContentsPickler


def _contents(value: Any) -> Iterable[Any]:
    """Return the values that an object holds, or none if its type is not a known container."""
    if isinstance(value, type) or hasattr(type(value), "__array__"):
        return ()
    if isinstance(value, str):
        return (str.__str__(value),)
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(type(value), "__pydantic_serializer__"):
        return [
            *getattr(value, "__dict__", {}).values(),
            getattr(value, "__pydantic_extra__", None),
        ]
    if isinstance(value, BaseException):
        return value.args
    return value if isinstance(value, _LISTS) else ()
