"""How a Python value becomes text, and how a dot reads into one."""

import dataclasses
import enum
import os
import sys
import types
from collections import UserString
from collections.abc import Collection, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, Final, cast

import orjson

from scenebook.template import limits

MISSING: Final[Any] = object()

_CODE = (
    *(type, types.ModuleType, types.FrameType, types.CodeType, types.TracebackType),
    *(types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType),
)
_SLICE = 64
_STORED_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def _memory_is_capped() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(cap != resource.RLIM_INFINITY for cap in caps)


# orjson reserves up to 16 times a text's length, and ends the process if that is denied. The room
# is never touched, so only a ulimit denies it; a container's memory limit does not.
_CAPPED: Final = _memory_is_capped()


class UnusableValueError(Exception):
    """Completes the sentence "The value of x ..."; the renderer adds the name and the place."""


def to_text(value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # the characters, even of an enum member
    return "" if value is None or value is MISSING else to_json(value)


def to_bare_text(value: object) -> str:
    """As `to_text`, but what is a string in JSON, such as a path or a date, has no quotes."""
    text = to_text(value)
    return text if isinstance(value, str) else _unquoted(text)


def _unquoted(written: str) -> str:
    return str(orjson.loads(written)) if written.startswith('"') else written


def to_json(value: object, option: int = orjson.OPT_INDENT_2) -> str:
    if type(value) is list and len(value) > _SLICE:
        return _sliced_json(value, option)
    if not _CAPPED:
        try:
            return orjson.dumps(value, _convert, option).decode()
        except TypeError:
            pass
    try:
        return orjson.dumps(_Loosener().loosen(value), None, option).decode()
    except RecursionError:
        raise UnusableValueError("contains itself, so it cannot be written as JSON") from None
    except (TypeError, ValueError) as error:
        raise UnusableValueError(f"cannot be written as JSON ({error})") from None


def _sliced_json(items: list[Any], option: int) -> str:
    """A long list a slice at a time, so that one past the limit is never written out whole."""
    closing = "\n]" if option else "]"
    slices, size = [], 0
    for start in range(0, len(items), _SLICE):
        slices.append(to_json(items[start : start + _SLICE], option)[1 : -len(closing)])
        if (size := size + len(slices[-1])) > limits.RENDERED_BYTES:
            raise limits.TooLargeError
    return f"[{','.join(slices)}{closing}"


def _convert(value: Any) -> Any:
    """One step toward JSON for a type that orjson does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if (items := as_sequence(value)) is not None:
        return list(items)
    if _is_array(value):  # of no dimensions: one number
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float):
        return float(value)
    if hasattr(type(value), "__pydantic_serializer__") and hasattr(value, "model_dump"):
        return _with_sorted_sets(value.model_dump(), value.model_dump(mode="json"))
    if not isinstance(value, Iterator):
        import pydantic_core

        try:
            return pydantic_core.to_jsonable_python(value)
        except (pydantic_core.PydanticSerializationError, UnicodeError):
            pass
    raise UnusableValueError(
        f"holds a value of type {type(value).__name__}, which cannot be written as JSON; "
        "pass text, a list, a dict, a dataclass or a Pydantic model"
    )


def as_sequence(value: Any) -> Sequence[Any] | None:
    """The items of a list-like value. Being iterable is not enough: a table yields its headings."""
    if isinstance(value, Sequence):
        return None if isinstance(value, str | bytes | bytearray | UserString) else value
    if isinstance(value, MappingView):  # some are sets in name, but keep the order of their dict
        return list(cast(Collection[Any], value))
    if isinstance(value, Set):
        return sort_set(value)
    items = value.tolist() if _is_array(value) else None
    return items if isinstance(items, list) else None


def _is_array(value: object) -> bool:
    if not (hasattr(type(value), "__array__") and hasattr(type(value), "tolist")):
        return False
    # NumPy lists a time as a bare count of nanoseconds.
    return getattr(getattr(value, "dtype", None), "kind", None) not in ("M", "m")


def sort_set(items: Collection[Any]) -> list[Any]:
    if all(isinstance(item, int | float) for item in items):
        return sorted(items)
    return sorted(items, key=to_text)


def _with_sorted_sets(original: Any, dumped: Any) -> Any:
    """Pydantic writes a set in hash order, which differs from one process to the next."""
    if isinstance(original, Set) and isinstance(dumped, list):
        return sort_set(dumped)
    if isinstance(original, dict) and isinstance(dumped, dict) and len(original) == len(dumped):
        values = map(_with_sorted_sets, original.values(), dumped.values())
        return dict(zip(dumped, values, strict=True))
    listed = isinstance(original, list | tuple) and isinstance(dumped, list)
    if listed and len(original) == len(dumped):
        return list(map(_with_sorted_sets, original, dumped))
    return dumped


class _Loosener:
    """Rewrites what orjson cannot take: keys that are not text, huge integers and long texts."""

    def __init__(self) -> None:
        self._size = 0

    def loosen(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self.loosen(value.value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._counted(value) if len(value) < limits.MB else self._long_text(value)
        if isinstance(value, int):
            return orjson.Fragment(int.__repr__(value))
        if isinstance(value, dict):
            loosened = {self._key(key): self.loosen(item) for key, item in value.items()}
            if len(loosened) < len(value):
                raise UnusableValueError("has two keys that read the same in JSON; rename one")
            return loosened
        if isinstance(value, list | tuple):
            return [self.loosen(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value))
            return {name: self.loosen(getattr(value, name)) for name in names if name[0] != "_"}
        try:
            return orjson.Fragment(orjson.dumps(value))
        except TypeError:
            return self.loosen(_convert(value))

    def _key(self, key: object) -> str:
        return self._counted(key if type(key) is str else _unquoted(to_json(key, 0)))

    def _long_text(self, text: str) -> orjson.Fragment:
        pieces = []
        for start in range(0, len(text), limits.MB):
            pieces.append(orjson.dumps(text[start : start + limits.MB])[1:-1])
            self._grow(len(pieces[-1]))
        return orjson.Fragment(b"".join([b'"', *pieces, b'"']))

    def _counted(self, text: str) -> str:
        self._grow(len(text) if text.isascii() else len(text.encode(errors="replace")))
        return text

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size >= limits.RENDERED_BYTES:  # its quotes are still to come
            raise limits.TooLargeError


def read_step(value: Any, step: str) -> Any:
    """What `.step` gives: a key, an index or a stored attribute. No code of the value runs."""
    if isinstance(value, Mapping):
        if step in value:
            return value[step]
        return value[int(step)] if _is_index(step) and int(step) in value else MISSING
    if _is_index(step):
        listed = isinstance(value, Sequence) and not isinstance(value, str)
        return value[int(step)] if listed and int(step) < len(value) else MISSING
    if step[0] == "_":
        raise UnusableValueError("is a private attribute, which a template cannot read")
    found = _attribute(value, step)
    if isinstance(value, _CODE) or isinstance(found, _CODE) or callable(found):
        raise UnusableValueError("is code, not data; a template calls nothing, so pass the result")
    return found


def _is_index(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 19


def _attribute(value: Any, name: str) -> Any:
    from inspect import getattr_static

    found = getattr_static(value, name, MISSING)
    if found is MISSING:
        extras = getattr_static(value, "__pydantic_extra__", None)
        stored = extras.__get__(value) if isinstance(extras, _STORED_FIELDS) else None
        return (stored or {}).get(name, MISSING)
    if (
        isinstance(found, _STORED_FIELDS)
        or (isinstance(value, tuple) and name in getattr(type(value), "_fields", ()))
        or (isinstance(value, enum.Enum) and name in ("name", "value"))
    ):
        return getattr(value, name, MISSING)
    if hasattr(type(found), "__get__") and not callable(found):
        # An ORM row keeps its loaded columns in __dict__, behind descriptors that could query.
        stored = getattr(value, "__dict__", {})
        if name in stored:
            return stored[name]
        raise UnusableValueError("is a property; a template calls nothing, so pass the result")
    return found
