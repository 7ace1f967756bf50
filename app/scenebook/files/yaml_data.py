"""Reads and writes YAML as plain JSON data.

`no` and dates stay text, a repeated key is an error, and aliases cannot expand without limit.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import yaml

from scenebook.errors import TemplateError
from scenebook.prompts.text_values import SwitchWord, is_yaml_switch
from scenebook.template import limits
from scenebook.template.nodes import Site
from scenebook.template.values import number_as_written

_DEEPEST = 64  # a JSON Schema spends two levels on each of its own
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
# Pasted from a page, or typed with an input method, in place of an indent or of ": ".
_LOOKALIKE = re.compile("[\u00a0\u3000\uff1a]")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,300})")
_FLOAT = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]{0,200})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
)
_TAGGED_FLOAT = re.compile(r"[-+]?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")


class Document(NamedTuple):
    """A parsed YAML text, with the line and column of each top-level key."""

    value: Any
    key_positions: dict[str, tuple[int, int]]


def load_yaml(
    text: str,
    file: str,
    first_line: int = 1,
    limit: int = limits.TEMPLATE_BYTES,
    text_keys: Collection[str] = (),
    *,
    as_written: bool = False,
) -> Document:
    """Parse one YAML document, or raise TemplateError with the file, line and column.

    Args:
        first_line: The line of the file on which `text` starts.
        limit: The largest size of the data, with its aliases written out.
        text_keys: Top-level keys whose value stays text, even if it looks like a number.
        as_written: For a prompt's values. `1.10` and `+49` keep their spelling, and an unquoted
            `no` is a `SwitchWord`.
    """
    builder = _DataBuilder(
        yaml.parse(text, _LOADER), file, first_line, limit, text_keys, as_written
    )
    try:
        return Document(builder.document(), builder.key_positions)
    except yaml.MarkedYAMLError as error:
        advice = "Check the indentation, and put text that holds any of : # [ { in quotes."
        if odd := _LOOKALIKE.search(text):
            line = first_line + text.count("\n", 0, odd.start())
            advice += f" Line {line} has {_named(odd[0])}, which YAML takes for a letter."
        reason = f"This is not valid YAML: {error.problem}. {advice}"
        raise builder.error(error.problem_mark, reason) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        reason = "This YAML holds a control character. Remove it, or save the file as UTF-8."
        raise Site(text, file=file, line=first_line).error(
            found.start() if found else 0, reason
        ) from None


def _named(character: str) -> str:
    """Return a character's code and Unicode name, such as `U+00A0 NO-BREAK SPACE`."""
    return f"U+{ord(character):04X} {unicodedata.name(character)}"


class _Dumper(yaml.SafeDumper):
    """Writes a repeated value out in full, never as an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Write a string in a style that reads back as the same string."""
    style: str | None
    # YAML reads these three as line breaks unless they are escaped.
    if re.search("[\x85\u2028\u2029]", text) or _plain(text) != text or text == "<<":
        style = '"'
    elif "\n" in text:
        style = "|"
    else:
        style = "'" if _LOOKALIKE.search(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_float(dumper: _Dumper, number: float) -> yaml.ScalarNode:
    """Write a float, with its tag if it would otherwise read back as text."""
    style = None if _FLOAT.fullmatch(repr(number)) else "'"  # quotes make the tag show
    return dumper.represent_scalar("tag:yaml.org,2002:float", repr(number), style)


def _represent_switch(dumper: _Dumper, word: SwitchWord) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:bool", str(word))  # so, without quotes


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(SwitchWord, _represent_switch)
_Dumper.add_representer(float, _represent_float)
_Dumper.add_multi_representer(float, _represent_float)


def dump_yaml(value: Any) -> str:
    """Return YAML that `load_yaml` reads back to the same data."""
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)


def dump_yaml_inline(value: Any, *, quoted: bool = False) -> str:
    """Return a value as YAML on one line, in double quotes if `quoted`."""
    written: str = yaml.dump(
        [value],
        Dumper=_Dumper,
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
        default_flow_style=True,
    )
    if quoted and not written.startswith('["'):
        return json.dumps(value, ensure_ascii=False)
    return written[1:-2]


def _plain(text: str) -> Any:
    """Return the value of an unquoted scalar: true, false, null, a number, or else the text."""
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _plain_as_written(text: str) -> Any:
    """Return the value of an unquoted scalar, keeping any spelling that a model should see."""
    value = _plain(text)
    if type(value) is float:
        return number_as_written(text)
    if type(value) is int and str(value) != text:  # as a telephone number
        return text
    return SwitchWord(text) if is_yaml_switch(value) else value


class _DataBuilder:
    """Builds values from parser events, so that depth and size are checked as they grow."""

    def __init__(
        self,
        events: Iterator[Any],
        file: str,
        first_line: int,
        limit: int,
        text_keys: Collection[str],
        as_written: bool,
    ) -> None:
        self._read_plain = _plain_as_written if as_written else _plain
        self._text_keys = text_keys
        self.key_positions: dict[str, tuple[int, int]] = {}
        self._events = events
        self._file = file
        self._first_line = first_line
        self._limit = limit
        self._size = 0
        self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size and height

    def error(self, mark: Any, reason: str) -> TemplateError:
        line, column = self._position(mark)
        return TemplateError(reason, file=self._file, line=line, column=column)

    def _position(self, mark: Any) -> tuple[int, int]:
        return (self._first_line + mark.line, mark.column + 1) if mark else (self._first_line, 1)

    def document(self) -> Any:
        """Return the text's one document that is not empty, or None."""
        values = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                values.append(self._value(event, 0))
                if values[0] is None or values[-1] is None:
                    values = [value for value in values if value is not None]
                if len(values) > 1:
                    raise self.error(
                        event.start_mark, "A second YAML document starts here. Keep one."
                    )
        return values[0] if values else None

    def _value(self, event: Any, depth: int) -> Any:
        """Build the value that starts with `event`, consuming the events inside it."""
        size_before = self._size
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                reason = (
                    f"No anchor is named {event.anchor!r}. Put text that starts with * in quotes."
                )
                raise self.error(event.start_mark, reason)
            value, size, height = self._anchors[event.anchor]
            self._grow(event, size)
            self._reach(event, depth + height)
            return value
        deepest_before, self._deepest = self._deepest, 0
        self._reach(event, depth)
        if isinstance(event, yaml.ScalarEvent):
            self._grow(event, len(event.value) + 1)
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            self._grow(event, 2)
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            self._grow(event, 2)
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _scalar(self, event: Any) -> Any:
        """Return a scalar's value. A quoted one is text, and an unknown tag is an error."""
        kind = (event.tag or "").removeprefix("tag:yaml.org,2002:")
        if kind == "float" and _TAGGED_FLOAT.fullmatch(event.value):
            return float(event.value)
        if kind not in ("", "!", "str", "int", "bool", "null"):
            reason = (
                f"The YAML tag {event.tag!r} is not read. Put text that starts with ! in quotes."
            )
            raise self.error(event.start_mark, reason)
        return event.value if event.style or kind == "str" else self._read_plain(event.value)

    def _children(self) -> Iterator[Any]:
        """Yield the first event of each child, until the current list or mapping ends."""
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        """Build a mapping, applying `<<` merges and refusing a repeated key."""
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                reason = "A key must be plain text. Put text that starts with { or [ in quotes."
                raise self.error(key.start_mark, reason)
            if not key.style and (odd := _LOOKALIKE.search(key.value)):
                reason = (
                    f"This key holds {_named(odd[0])}. Type a plain space or colon, or quote it."
                )
                raise self.error(key.start_mark, reason)
            if key.value in mapping:
                raise self.error(key.start_mark, f"The key {key.value!r} is repeated. Keep one.")
            self._grow(key, len(key.value) + 1)
            value = self._value(event := next(self._events), depth + 1)
            as_text = depth == 0 and key.value.lower() in self._text_keys
            if as_text and isinstance(event, yaml.ScalarEvent) and value is not None:
                value = event.value
            sources = value if isinstance(value, list) else [value]
            if key.value == "<<" and not key.style and all(isinstance(s, dict) for s in sources):
                for source in sources:
                    merged = {**source, **merged}
                continue
            mapping[key.value] = value
            if depth == 0:
                self.key_positions[key.value] = self._position(key.start_mark)
        return {**merged, **mapping}

    def _reach(self, event: Any, depth: int) -> None:
        """Note that the data nests this deep, and raise past the limit."""
        if depth > _DEEPEST:
            raise self.error(event.start_mark, f"This nests more than {_DEEPEST} deep. Flatten it.")
        self._deepest = max(self._deepest, depth)

    def _grow(self, event: Any, size: int) -> None:
        """Add to the data's size, and raise past the limit."""
        self._size += size
        if self._size > self._limit:
            reason = f"With its aliases written out, this is over {self._limit // limits.MB} MB."
            raise self.error(event.start_mark, f"{reason} Repeat less.")
