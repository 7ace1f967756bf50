"""Finds the parts of its values that a prompt's text reads, and copies only those, as JSON.

`Reads` is a tree of plain dicts, so that it can be stored with a call. For the text
`<<user.name>><<#for doc in docs>><<doc.title>><<#end>>` it is:

    {"user": {".name": {"=": "json"}}, "docs": {"[]": {".title": {"=": "json"}}}}

A node's keys are `.field` or `[key` for a step into the value, and the constants below.

JSON has only a string for a date, a decimal or a UUID, but a text writes those differently from a
string. So a call also notes where each of them is, as `Types`, and `with_types` brings them back.
"""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import orjson

from scenebook.errors import ScenebookError
from scenebook.prompts.linked import LinkedVersion
from scenebook.template.arrays import to_python
from scenebook.template.history import as_messages, as_transcript_messages
from scenebook.template.messages import image_part
from scenebook.template.nodes import (
    For,
    If,
    Image,
    Include,
    Inject,
    Key,
    Messages,
    Node,
    Path,
    Value,
)
from scenebook.template.paths import read_step
from scenebook.template.tree import Template
from scenebook.template.values import MISSING, as_mapping, as_sequence, is_absent, to_json

Reads: TypeAlias = dict[str, Any]
Types: TypeAlias = list[list[Any]]  # each a type's name and a path: ["date", "orders", 0, "day"]

MOST_BYTES = 256 * 1024  # of one call's values
LEFT_OUT = "…"  # stands for contents that the text only tests or counts

_WRITTEN = "="  # the text writes the whole value, in the form that this key gives
_TESTED = "?"
_COUNTED = "#"
_ITEMS = "[]"  # what a loop reads of each item
_ENTRIES = "{}"  # what a loop over a mapping reads of each value
_MARKS = frozenset({_WRITTEN, _TESTED, _COUNTED, _ITEMS, _ENTRIES})

_MOST_TYPES = 5000
_LONGEST_STEP = 100
_BYTES_A_TYPE = 150  # in memory
_SPARE_BYTES = 1024  # that orjson may leave unused after what it writes
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PYTHON_TEXT_FILTERS = ("str", "repr", "ascii", "upper", "lower", "capitalize", "trim", "indent")
_ONLY_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_TYPE_NAMES = {kind: kind.__name__ for kind in (date, datetime, time, Decimal, UUID)}
_QUOTED = "quoted"  # any other object that is a string in JSON, such as an enum's member
_PARSERS: dict[str, Callable[[str], object]] = {
    **{kind.__name__: kind.fromisoformat for kind in (date, datetime, time)},
    "Decimal": Decimal,
    "UUID": UUID,
    _QUOTED: lambda text: orjson.Fragment(orjson.dumps(text)),
}


class KeptValues(NamedTuple):
    """The copied values, ready for `dump_within_limit`, and about how many bytes they hold.

    `converted` names the values in which a stand-in took an object's place.
    """

    values: dict[str, Any]
    converted: list[str]
    types: Types
    size: int


def reads_of(linked: LinkedVersion, also: Iterable[str] = ()) -> Reads:
    """Return the `Reads` tree of a version and its includes. `also` adds paths like `user.plan`."""
    reads: Reads = {}
    template = linked.template
    _add_reads([*template.system, *template.user], template, reads, {})
    for name, declared in linked.declared.items():
        if name in reads and declared.get("items"):  # each item is checked
            reads[name].setdefault(_ITEMS, {})[_TESTED] = True
    for path in also:
        _mark_written(_node_at(tuple(path.split(".")), reads, {}), "json")
    return reads


def _add_reads(nodes: Sequence[Node], template: Template, reads: Reads, bound: Reads) -> None:
    """Add the nodes' paths to `reads`. `bound` has the subtree for each name that a loop binds."""
    for node in nodes:
        if isinstance(node, Value):
            found = _node_at(node.path, reads, bound)
            if node.filters and node.filters[0][0] == "length":
                found[_COUNTED] = True
            else:
                _mark_written(found, _form_written_by(node))
        elif isinstance(node, Messages | Image):
            form = "image" if isinstance(node, Image) else "messages"
            _mark_written(_node_at(node.path, reads, bound), form)
        elif isinstance(node, If):
            for branch in node.branches:
                _node_at(branch.path, reads, bound)[_TESTED] = True
                _add_reads(branch.body, template, reads, bound)
            _add_reads(node.otherwise, template, reads, bound)
        elif isinstance(node, For):
            each = _node_at(node.path, reads, bound).setdefault(
                _ENTRIES if node.key else _ITEMS, {}
            )
            inner: Reads = bound | {name: {} for name in node.names} | {node.item: each}
            _add_reads(node.body, template, reads, inner)
        elif isinstance(node, Inject):
            _add_reads(node.argument, template, reads, bound)
        elif isinstance(node, Include):
            included = template.includes[node.ref]
            _add_reads(included.as_included(), included, reads, bound)


def _node_at(path: Path, reads: Reads, bound: Reads) -> Reads:
    """Return the subtree of `reads` for a path, creating it if need be."""
    node: Reads = bound[path[0]] if path[0] in bound else reads.setdefault(path[0], {})
    for step in path[1:]:
        node = node.setdefault(f"[{step}" if isinstance(step, Key) else f".{step}", {})
    return node


def _form_written_by(node: Value) -> str:
    """Return the form in which a placeholder writes its value: `json`, `text` or `transcript`."""
    name, argument = node.filters[0] if node.filters else ("json", None)
    if name in _PYTHON_TEXT_FILTERS or (name == "format" and not argument):
        return "text"
    return "transcript" if name == "transcript" else "json"


def _mark_written(node: Reads, form: str) -> None:
    """Note that a value is written whole. If it is written in two forms, it is kept as JSON."""
    node[_WRITTEN] = form if node.get(_WRITTEN, form) == form else "json"


def keep_values(reads: Reads, values: Mapping[str, Any]) -> KeptValues:
    """Copy the parts of the values that `reads` names, leaving out any that JSON cannot carry.

    A text cannot change, so it is shared and not copied.
    """
    kept: dict[str, Any] = {}
    converted: list[str] = []
    types: Types = []
    size = 0
    for name, node in reads.items():
        value = values.get(name, MISSING)
        if type(value) is str and _WRITTEN in node:
            if len(value) <= MOST_BYTES:
                kept[name] = value
                size += len(value) if value.isascii() else 4 * len(value)
        elif value is not MISSING:
            copier = _Copier()
            try:
                copied = copier.copy(value, node)
                written = orjson.dumps(copied, _json_of, orjson.OPT_PASSTHROUGH_DATACLASS)
            except Exception:  # the application's own objects may raise anything
                continue
            if len(written) <= MOST_BYTES:
                kept[name] = orjson.Fragment(written)
                size += len(written) + _SPARE_BYTES
                if copier.has_converted:
                    converted.append(name)
                if copier.has_types:
                    found = list(_types_in(copied, name))
                    types += found
                    size += _BYTES_A_TYPE * len(found)
    return KeptValues(kept, converted, types[:_MOST_TYPES], size)


def with_types(values: dict[str, Any], types: Types) -> dict[str, Any]:
    """Put the dates, decimals and the like back into values that were just parsed from JSON."""
    for name, *path in types_within(values, types):
        holder = _item_at(values, path[:-1])
        if isinstance(text := holder[path[-1]], str):  # a path may be noted twice
            with suppress(ValueError, ArithmeticError):  # `redact` may have put another text there
                holder[path[-1]] = _PARSERS[name](str(text))
    return values


class TypedText(str):
    """The text of a date, a decimal or the like, in a case. `kind` is its name in `Types`."""

    kind: str


def with_typed_texts(values: dict[str, Any], types: Types) -> dict[str, Any]:
    """Make a `TypedText` of each text that `types` names. Raises for a malformed list."""
    for each in types:
        if not (isinstance(each, list) and each[1:] and str(each[0]) in _PARSERS):
            raise ScenebookError(
                "Each of `types` is a type and then a path, such as [date, order, day]. The types "
                f"are {', '.join(_PARSERS)}."
            )
    for name, *path in types_within(values, types):
        holder = _item_at(values, path[:-1])
        text = holder[path[-1]] = TypedText(holder[path[-1]])
        text.kind = name
    return values


def types_of_texts(value: Any, *path: str | int) -> Iterator[list[Any]]:
    """Yield `[type name, *path]` for each `TypedText` inside a value."""
    if isinstance(value, TypedText):
        yield [value.kind, *path]
    elif type(value) in (dict, list):
        for step, each in value.items() if type(value) is dict else enumerate(value):
            yield from types_of_texts(each, *path, step)


def types_within(values: dict[str, Any], types: Types) -> Types:
    """Return the types whose paths still lead to a text, as after `redact`."""
    return [each for each in types if isinstance(_item_at(values, each[1:]), str)]


def _item_at(value: Any, path: Sequence[Any]) -> Any:
    """Return the item at a path in JSON data, or None if there is none."""
    for step in path:
        try:
            value = value[step] if isinstance(value, dict | list) else None
        except (LookupError, TypeError):
            return None
    return value


@dataclass(slots=True)
class _Typed:
    """A whole value's JSON, with its type's name, or else with `parts` that may have types."""

    json: orjson.Fragment
    name: str | None = None
    parts: tuple[Any, ...] = ()


def _is_plain_json(value: Any) -> bool:
    try:
        orjson.dumps(value, None, _ONLY_PLAIN_TYPES)
    except TypeError:
        return False
    return True


def _typed_parts(value: Any, parsed: Any) -> Any:
    """Return the shape of a value's JSON, with a `_Typed` where a date or the like was written."""
    if isinstance(parsed, str):
        # A model may write a field in its own way, which the type alone would not give back.
        if (name := _TYPE_NAMES.get(type(value))) and to_json(value, 0) == f'"{parsed}"':
            return _Typed(orjson.Fragment(orjson.dumps(parsed)), name)
    elif isinstance(parsed, list) and isinstance(value, list | tuple):
        return list(map(_typed_parts, value, parsed))
    elif isinstance(parsed, dict):
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return {key: _typed_parts(fields.get(key), each) for key, each in parsed.items()}
    return None


def _json_of(typed: _Typed) -> orjson.Fragment:
    return typed.json


def _types_in(copied: Any, *path: str | int) -> Iterator[list[Any]]:
    """Yield `[type name, *path]` for each `_Typed` value inside a copy."""
    if type(copied) is _Typed:
        if copied.name:
            yield [copied.name, *path]
        for part in copied.parts:
            yield from _types_in(part, *path)
    elif type(copied) in (dict, list):
        for step, each in copied.items() if type(copied) is dict else enumerate(copied):
            if len(str(step)) <= _LONGEST_STEP:  # each path below it would repeat it
                yield from _types_in(each, *path, step)


def dump_within_limit(values: dict[str, Any]) -> bytes:
    """Return the values as JSON, less those that cannot be written and the largest if need be."""
    try:
        if len(written := orjson.dumps(values)) <= MOST_BYTES:
            return written
    except TypeError:
        pass
    pieces = {}
    for name, value in values.items():
        with suppress(TypeError):
            pieces[name] = orjson.dumps({name: value})[1:-1]
    room, fitting = MOST_BYTES - 1, set()
    for name in sorted(pieces, key=lambda name: len(pieces[name])):
        if (room := room - len(pieces[name]) - 1) >= 0:
            fitting.add(name)
    return b"{%b}" % b",".join(pieces[name] for name in pieces if name in fitting)


class _Copier:
    """Copies the part of one value that a node of the tree names."""

    has_converted = has_types = False

    def copy(self, value: Any, node: Reads) -> Any:
        """Return the parts of a value that `node` names, as data for orjson."""
        if _WRITTEN in node:
            return value if type(value) in _SCALARS else self._written(value, node)
        if type(value) is dict and (fields := self._plain_fields(value, node)):
            return fields
        if not node or is_absent(value):
            return None
        steps = [key for key in node if key not in _MARKS]
        if isinstance(value, enum.Enum) and not steps:
            value, self.has_converted = value.value, True
        if isinstance(plain := to_python(value), str | int | float) and not (
            steps and isinstance(value, enum.Enum)
        ):
            if _TESTED in node or any(step[1:].isdecimal() for step in steps):
                return plain
            return "." * len(plain) if _COUNTED in node and isinstance(plain, str) else ""
        is_read_by_name = any(not step[1:].isdecimal() for step in steps)
        if (_ITEMS in node or not is_read_by_name) and (items := as_sequence(value)) is not None:
            return self._list(items, node, steps)
        return self._fields(value, node, steps)

    def _plain_fields(self, value: dict[Any, Any], node: Reads) -> dict[str, Any] | None:
        """Copy a dict quickly if it has every field that is read, or else return None."""
        kept = {}
        for step, each in node.items():
            if step[0] != "." or (name := step[1:]) not in value or f"[{name}" in node:
                return None
            kept[name] = self.copy(value[name], each)
        return kept

    def _written(self, value: Any, node: Reads) -> Any:
        """Copy a value that the text writes whole, and may also read into."""
        if (name := _TYPE_NAMES.get(type(value))) and not is_absent(value):
            self.has_types = True
            return _Typed(orjson.Fragment(to_json(value, 0)), name)
        whole = self._whole(value, node[_WRITTEN])
        if type(whole) is orjson.Fragment:
            whole = _Typed(whole)
        if type(whole) is _Typed and node.keys() - {_WRITTEN, _TESTED, _COUNTED}:
            whole.parts += (self.copy(value, {key: node[key] for key in node if key != _WRITTEN}),)
        return whole

    def _whole(self, value: Any, form: str) -> Any:
        """Return a whole value as JSON, in the form in which the text writes it."""
        if is_absent(value):
            return None
        if form == "image":
            return image_part(value)["image_url"]["url"] if value else ""
        if form in ("messages", "transcript") and isinstance(value, list | tuple):
            self.has_converted |= not all(type(each) is dict for each in value)
            value = as_messages(value) if form == "messages" else as_transcript_messages(value)
        written = to_json(value, 0) if form != "text" else self._as_python_text(value)
        if written.startswith('"'):
            self.has_converted = True
            if form != "text" and not isinstance(to_python(value), str):
                self.has_types = True
                return _Typed(orjson.Fragment(written), _QUOTED)
        elif form == "json" and len(written) <= MOST_BYTES and not _is_plain_json(value):
            self.has_types = True  # another text may read into it
            return _Typed(
                orjson.Fragment(written), None, (_typed_parts(value, orjson.loads(written)),)
            )
        return orjson.Fragment(written)

    def _as_python_text(self, value: Any) -> str:
        """Return a value's `str()` as JSON, or a plain list or dict as itself.

        An object's own `__str__` may show less than its fields, so only that text is kept.
        """
        if type(value) in (list, dict):
            with suppress(TypeError):
                return orjson.dumps(value, None, _ONLY_PLAIN_TYPES).decode()
        return orjson.dumps(str(value)).decode()

    def _list(self, items: Sequence[Any], node: Reads, steps: list[str]) -> list[Any]:
        """Copy the items of a list that are looped over, counted or read by index."""
        if _ITEMS in node or _COUNTED in node:
            if len(items) > MOST_BYTES:
                raise OverflowError
        elif steps:
            items = items[: max(int(step[1:]) for step in steps) + 1]
        else:
            return [LEFT_OUT] if len(items) else []
        each = node.get(_ITEMS, {})
        if not steps:
            return [self.copy(item, each) for item in items]
        return [self.copy(item, _with_step(each, node, at)) for at, item in enumerate(items)]

    def _fields(self, value: Any, node: Reads, steps: list[str]) -> dict[str, Any]:
        """Copy the fields of an object or mapping that the text reads.

        If the text only counts or tests the value, stand-ins keep its length or its truth.
        """
        kept: dict[str, Any] = {}
        mapping = as_mapping(value)
        if _ENTRIES in node and mapping is not None:
            for key, item in mapping.items():
                name = key if type(key) is str else to_json(key, 0).strip('"')
                kept[name] = self.copy(item, _with_step(node[_ENTRIES], node, key))
            return kept
        for step in steps:
            name = step[1:]
            with suppress(Exception):  # a step that cannot be read has nothing to keep
                found = read_step(value, Key(name) if step[0] == "[" else name)
                if found is not MISSING:
                    kept[name] = self.copy(found, _with_step({}, node, name))
        if _COUNTED in node and mapping is not None:
            kept |= {f"{LEFT_OUT}{n}": LEFT_OUT for n in range(len(mapping) - len(kept))}
        elif _TESTED in node and not kept and value:
            kept[LEFT_OUT] = LEFT_OUT
        return kept


def _with_step(each: Reads, node: Reads, step: object) -> Reads:
    """Return the reads of one item: those of the loop, `each`, and those by its index or key."""
    return _merged(_merged(each, node.get(f".{step}", {})), node.get(f"[{step}", {}))


def _merged(first: Reads, second: Reads) -> Reads:
    """Return a tree with the reads of both trees."""
    if not (first and second):
        return first or second
    merged = first | second
    for key in first.keys() & second.keys():
        if key == _WRITTEN:
            _mark_written(merged, first[key])
        elif isinstance(first[key], dict):
            merged[key] = _merged(first[key], second[key])
    return merged


def is_whole(kept: Reads) -> bool:
    """Return whether a value that is read in this way is kept whole."""
    return _WRITTEN in kept


def is_enough(value: Any, kept: Reads, needed: Reads, *, converted: bool = False) -> bool:
    """Return whether a value that was kept for one text has all that another text reads of it."""
    if kept == needed or not needed:
        return True
    if converted:
        return all(
            key == _TESTED
            or each == kept.get(key)
            or (isinstance(each, dict) and is_enough(None, kept.get(key, {}), each, converted=True))
            for key, each in needed.items()
        ) and bool(kept)
    if _WRITTEN in kept or (kept and value is None):
        return True
    if type(value) in _SCALARS:
        return _TESTED in kept
    return all(_has_part(value, kept, key, each) for key, each in needed.items())


def _has_part(value: Any, kept: Reads, key: str, needed: Any) -> bool:
    """Return whether a kept value can answer one key of another text's `Reads`."""
    is_looped_over = _ITEMS in kept or _ENTRIES in kept
    if key == _TESTED:
        return key in kept or is_looped_over or bool(value)
    if key == _COUNTED:
        return key in kept or is_looped_over
    if key not in kept or key == _WRITTEN:
        return False
    if key in (_ITEMS, _ENTRIES):
        parts = value.values() if isinstance(value, dict) else value
    else:
        parts = [read_step(value, Key(key[1:]))]
    return all(each is MISSING or is_enough(each, kept[key], needed) for each in parts)
