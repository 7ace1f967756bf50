"""Turns Python values into text and JSON."""

import dataclasses
import enum
import os
import sys
from collections import UserString
from collections.abc import Collection, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, Final, cast

import orjson

from scenebook.template import limits
from scenebook.template.arrays import is_series, to_python
from scenebook.template.fields import public_fields
from scenebook.template.sizes import is_within


class _Missing:
    """The type of MISSING, which stands for a value that was not given. None is a value."""

    def __bool__(self) -> bool:
        return False


MISSING: Final[Any] = _Missing()

# orjson cannot be stopped part way. It also reserves up to 16 times a text's length, and ends the
# process if that is denied. So a larger value than this is measured and handed over in pieces.
_SMALL = 2 * limits.MB
_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS  # a Pydantic one may exclude fields
_PRESENT = frozenset({str, int, bool, list, dict, tuple})


class UnusableValueError(Exception):
    """A value cannot be used as a tag asks.

    The message completes "The value of x ...". The renderer adds the name and the place.
    """


class WrittenNumber(float):
    """A number from a file of values, which the model gets as it was written: `1.10`, not `1.1`."""

    __slots__ = ("_text",)
    _text: str

    def __repr__(self) -> str:
        return self._text


def number_as_written(text: str) -> float:
    """Parse a decimal number, and keep its spelling if Python would write it otherwise."""
    if repr(number := float(text)) == text:
        return number
    written = WrittenNumber(number)
    written._text = text
    return written


def is_absent(value: Any) -> bool:
    """Return whether a value is MISSING, None, or a table's empty cell: NaN, NA or NaT."""
    if value is None or value is MISSING:
        return True
    if type(value) in _PRESENT or (hasattr(type(value), "ndim") and value.ndim):
        return False
    value = to_python(value)
    if (decimal := sys.modules.get("decimal")) and isinstance(value, decimal.Decimal):
        return bool(value.is_nan())
    return value is None or (isinstance(value, float) and value != value)


def to_text(value: object) -> str:
    """Return the text for a placeholder: a string itself, "" for None, and otherwise JSON."""
    if type(value) is list or type(value) is dict:
        return to_json(value)
    if type(value) is int and -(2**63) < value < 2**63:
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)  # the characters, even of an enum member
    if value is None or value is MISSING:
        return ""
    plain = to_python(value)
    return to_text(plain) if plain is None or isinstance(plain, str) else to_json(plain)


def to_bare_text(value: object) -> str:
    """Return the text that `to_text` does, but with no quotes around a path, a date or the like."""
    text = to_text(value)
    return text if isinstance(value, str) else _unquoted(text)


def _unquoted(written: str) -> str:
    """Return the content of a JSON string, and any other JSON unchanged."""
    return str(orjson.loads(written)) if written.startswith('"') else written


def to_json(value: object, option: int = orjson.OPT_INDENT_2) -> str:
    """Return a value as JSON, indented by two spaces, or on one line if `option` is 0.

    Raises UnusableValueError if the value has no JSON form, and TooLargeError past the limit.
    """
    try:
        if _is_small(value):
            try:
                return orjson.dumps(value, _convert_small, option | _OPTIONS).decode()
            except TypeError:
                pass
        loosened = _Loosener(indent=2 if option else 0).loosen(value, 0)
        return orjson.dumps(loosened, None, option).decode()
    except RecursionError:
        raise UnusableValueError("contains itself, so it cannot be written as JSON") from None
    except (TypeError, ValueError) as error:
        raise UnusableValueError(f"cannot be written as JSON ({error})") from None


def _is_small(value: object) -> bool:
    """Return whether a value is small enough to hand to orjson whole."""
    if isinstance(value, str):
        return len(value) < _SMALL
    try:
        return isinstance(value, (int, float)) or is_within(value, _SMALL)
    except ValueError:  # it contains itself
        return False


def _convert_small(value: Any) -> Any:
    """Convert a value for orjson, but raise TypeError for a large array, to stop the quick way."""
    converted = _convert(value)
    if hasattr(type(value), "__array__") and not _is_small(converted):  # not measured so far
        raise TypeError
    return converted


def _convert(value: Any) -> Any:
    """Return a value of a type that orjson does not know as a simpler one, such as a dict."""
    if hasattr(type(value), "__pydantic_serializer__") and not isinstance(value, type):
        return _dumped(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = public_fields(type(value))
        return {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        return dict(value)
    if (plain := to_python(value)) is not value:
        return plain
    if (items := as_sequence(value)) is not None:
        if isinstance(items, range) and items[limits.RENDERED_BYTES // 8 :]:
            raise limits.TooLargeError
        return list(items)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float):
        return orjson.Fragment(repr(value)) if type(value) is WrittenNumber else float(value)
    if not isinstance(value, Iterator):
        import pydantic_core

        try:
            return pydantic_core.to_jsonable_python(value)
        except (pydantic_core.PydanticSerializationError, UnicodeError):
            pass
    advice = "text, a list, a dict, a dataclass or a Pydantic model"
    if hasattr(type(value), "columns"):
        advice = 'its rows, as from to_dict("records"), or its text, as from to_csv()'
    raise UnusableValueError(
        f"holds a value of type {type(value).__name__}, which cannot be written as JSON; "
        f"pass {advice}"
    )


def _dumped(model: Any) -> Any:
    """Return a Pydantic model as JSON data, with its sets sorted."""
    if not _is_small(model) and not is_within(model, 2 * limits.RENDERED_BYTES):
        raise limits.TooLargeError
    if hasattr(model, "model_dump"):
        return _with_sorted_sets(model.model_dump(), model.model_dump(mode="json"))
    dump = model.__pydantic_serializer__.to_python
    return _with_sorted_sets(dump(model), dump(model, mode="json"))


def as_sequence(value: Any) -> Sequence[Any] | None:
    """Return the items of a list-like value, or None for any other value.

    Being iterable is not enough: a string yields its letters, and a table its headings.
    """
    if isinstance(value, Sequence):
        return None if isinstance(value, str | bytes | bytearray | UserString) else value
    if isinstance(value, MappingView):  # some are sets in name, but keep the order of their dict
        return list(cast(Collection[Any], value))
    if isinstance(value, Set):
        return sort_set(value)
    items = to_python(value)
    if is_series(value) and isinstance(items, dict):
        return list(items.values())
    return items if isinstance(items, list) else None


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return a mapping itself, a Series as a dict by its labels, and None for any other value."""
    plain = value if isinstance(value, Mapping) else to_python(value)
    if is_series(value) and isinstance(plain, list) and value.index.is_unique:
        return dict(zip(value.index, plain, strict=True))
    return plain if isinstance(plain, Mapping) else None


def sort_set(items: Collection[Any]) -> list[Any]:
    """Return a set's items in a stable order: numbers by size, and anything else by its text."""
    if all(isinstance(item, int | float) for item in items):
        return sorted(items)
    return sorted(items, key=to_text)


def _with_sorted_sets(original: Any, dumped: Any) -> Any:
    """Return `dumped` with each list sorted that is a set in `original`.

    Pydantic writes a set in hash order, which differs from one process to the next.
    """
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
    """Rewrites the values that orjson cannot take: non-text keys, huge integers and long texts.

    It raises TooLargeError as soon as the JSON is sure to pass the limit, and visits a shared value
    only once.
    """

    def __init__(self, indent: int) -> None:
        self._indent = indent
        self._size = 0
        self._seen: dict[tuple[int, int], tuple[Any, int, object]] = {}

    def loosen(self, value: Any, depth: int) -> Any:
        """Return a copy of a value that orjson can write. `depth` is how deeply it is nested."""
        if isinstance(value, enum.Enum):
            return self.loosen(value.value, depth)
        if value is None or isinstance(value, bool) or type(value) is float:
            return value
        if isinstance(value, str):
            return self._counted(value) if len(value) < limits.MB else self._long_text(value)
        if isinstance(value, int):
            if -(2**63) <= value < 2**63:
                return value
            return orjson.Fragment(self._counted(int.__repr__(value)))
        if seen := self._seen.get((id(value), depth)):
            self._grow(seen[1])
            return seen[0]
        before = self._size
        loosened = self._contents(value, depth)
        self._seen[id(value), depth] = loosened, self._size - before, value
        return loosened

    def _contents(self, value: Any, depth: int) -> Any:
        """Return the loosened form of a container, or of any other object that is no scalar."""
        if not isinstance(value, dict | list | tuple):
            try:
                return orjson.Fragment(orjson.dumps(value, None, _OPTIONS))
            except TypeError:
                return self.loosen(_convert(value), depth)
        depth += 1
        self._grow(len(value) * (2 + self._indent * depth))
        if not isinstance(value, dict):
            return [self.loosen(item, depth) for item in value]
        loosened = {self._key(key): self.loosen(item, depth) for key, item in value.items()}
        if len(loosened) < len(value):
            raise UnusableValueError("has two keys that read the same in JSON; rename one")
        return loosened

    def _key(self, key: object) -> str:
        """Return a dict's key as the text that JSON needs, and count its size."""
        return self._counted(key if type(key) is str else _unquoted(to_json(key, 0)))

    def _long_text(self, text: str) -> orjson.Fragment:
        """Return a long text as ready-made JSON, encoded a megabyte at a time."""
        pieces = []
        for start in range(0, len(text), limits.MB):
            pieces.append(orjson.dumps(text[start : start + limits.MB])[1:-1])
            self._grow(len(pieces[-1]))
        return orjson.Fragment(b"".join([b'"', *pieces, b'"']))

    def _counted(self, text: str) -> str:
        """Add a text's bytes to the size, and return the text."""
        self._grow(len(text) if text.isascii() else len(text.encode(errors="replace")))
        return text

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size >= limits.RENDERED_BYTES:  # its quotes are still to come
            raise limits.TooLargeError
