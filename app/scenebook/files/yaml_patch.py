"""Changes the data of a YAML text, and leaves its other lines and all its comments as they are."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from scenebook.errors import TemplateError
from scenebook.files.matching import Matcher
from scenebook.files.yaml_data import dump_yaml, dump_yaml_inline, load_yaml

_COMMENT = re.compile(r"(?<!\S)#.*")


class _Node(NamedTuple):
    """Where a value is written. A mapping's `children` are its keys and values in turn."""

    start: int
    end: int
    event: Any
    children: list["_Node"]


class _WrittenEntry(NamedTuple):
    """Where a key with its value, or a list's item, is written.

    Its lines run from `start` to `end`, and the comments before it from `above` to `start`.
    """

    above: int
    start: int
    end: int
    value: _Node


def patch_yaml(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Yield YAML texts that should hold the mapping `new`, the most like `text` first.

    `old` is the data in `text`. The caller takes the first text that reads back right. A patch may
    need a second one, since changing an anchor's value also changes its aliases.
    """
    comments: list[str] = []
    if _same(old, new):
        yield text
    with suppress(yaml.YAMLError, TemplateError):
        comments = _Patcher(text).comments(0, len(text))
        patched = _Patcher(text).patched(old, new)
        yield patched
        yield _Patcher(patched).patched(load_yaml(patched, "").value or {}, new)
    yield "".join(f"{comment}\n" for comment in comments) + (dump_yaml(new) if new else "")


class _Patcher:
    """Edits one YAML text in place, knowing where each of its values is written."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._uncommented = list(text)
        events = iter(yaml.parse(text, yaml.SafeLoader))  # its marks count characters
        roots = [self._node(each, events) for each in events if isinstance(each, yaml.NodeEvent)]
        self._root = roots[0] if roots else None
        self._outside_scalars = "".join(self._uncommented)

    def patched(self, old: dict[str, Any], new: dict[str, Any]) -> str:
        """Return the text with its data changed from `old` to `new`."""
        text, root = self._text, self._root
        if root is None or not root.children:
            return text + (dump_yaml(new) if new else "")
        if root.event.flow_style:
            written = self._keeping_comments(self._inline(root, old, new), 0, root.end, "")
            return written + text[root.end :]
        return self._block(root, old, new, 0, len(text))

    def comments(self, start: int, end: int) -> list[str]:
        """Return the comments in a stretch of the text. A `#` inside a value is no comment."""
        return _COMMENT.findall(self._outside_scalars, start, end)

    def _node(self, event: Any, events: Iterator[Any]) -> _Node:
        """Return where the value that starts with `event` is written, consuming its events.

        Each scalar is also overwritten with x's in a copy of the text, so that a `#` inside one is
        never taken for a comment.
        """
        start, end = event.start_mark.index, event.end_mark.index
        children = []
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                children.append(self._node(inner, events))
            closing: Any = inner.end_mark
            end = closing.index if event.flow_style else children[-1].end
        else:
            is_block = getattr(event, "style", None) in ("|", ">")
            first = self._line_end(start) if is_block else start
            self._uncommented[first:end] = re.sub(r"[^\n]", "x", self._text[first:end])
            # Blank lines after a block scalar are no part of it, unless its header is `|+` or `>+`.
            if is_block and "+" not in self._text[start:first].partition("#")[0]:
                end = start + len(self._text[start:end].rstrip())
        return _Node(start, end, event, children)

    def _block(self, node: _Node, old: Any, new: Any, start: int, end: int) -> str:
        """Return the patched lines from `start` to `end`, which hold a block mapping or list."""
        text, entries = self._text, self._entries(node)
        first_line = text[entries[0].start : entries[0].end]
        indent = first_line[: len(first_line) - len(first_line.lstrip(" "))]
        sources = _sources(node, old, new)
        dropped = sorted(set(range(len(entries))) - {index for index, _, _ in sources})
        parts = [text[start : entries[0].above]]
        for index, key, value in sources:
            while dropped and index is not None and dropped[0] < index:
                parts.append(self._only_comments(entries[dropped.pop(0)], indent))
            if index is None:
                parts.append(_lines(key, value, indent))
                continue
            entry, was = entries[index], old[index if key is None else key]
            parts.append(text[entry.above : entry.start])
            parts.append(self._entry(entry, key, was, value, indent))
        parts += (self._only_comments(entries[index], indent) for index in dropped)
        return "".join(parts) + text[entries[-1].end : end]

    def _entries(self, node: _Node) -> list[_WrittenEntry]:
        """Return where each entry of a block mapping or list is written."""
        is_mapping = isinstance(node.event, yaml.MappingStartEvent)
        values = node.children[1::2] if is_mapping else node.children
        entries: list[_WrittenEntry] = []
        firsts = node.children[::2] if is_mapping else node.children
        for first, value in zip(firsts, values, strict=True):
            start = self._line_start(first.start)
            while start and not is_mapping and not self._text[start:].lstrip(" ").startswith("-"):
                start = self._line_start(start - 1)
            above = entries[-1].end if entries else start
            entries.append(_WrittenEntry(above, start, self._line_end(value.end - 1), value))
        return entries

    def _entry(self, entry: _WrittenEntry, key: str | None, old: Any, new: Any, indent: str) -> str:
        """Return the lines of one entry, with its value changed from `old` to `new`."""
        text, (_, start, end, node) = self._text, entry
        if _same(old, new):
            return text[start:end]
        is_block = bool(node.children) and not node.event.flow_style
        if is_block and key is not None and new and type(old) is type(new):
            return self._block(node, old, new, start, end)
        is_lines = isinstance(new, str) and "\n" in new
        is_grown = isinstance(new, dict | list) and not isinstance(old, dict | list)
        if is_block or is_lines or is_grown or node.start == node.end:
            written = _lines(key, new, indent)
        else:
            written = text[start : node.start] + self._inline(node, old, new) + text[node.end : end]
        return self._keeping_comments(written, start, end, indent)

    def _inline(self, node: _Node, old: Any, new: Any) -> str:
        """Return a patched value in flow style, keeping brackets, separators and equal parts."""
        text = self._text
        if _same(old, new):
            return text[node.start : node.end]
        if not (node.children and new and type(old) is type(new)):
            is_quoted = isinstance(new, str) and text[node.start : node.start + 1] == '"'
            return dump_yaml_inline(new, quoted=is_quoted)
        step = 2 if isinstance(old, dict) else 1
        firsts, values = node.children[::step], node.children[step - 1 :: step]
        opening, closing = text[node.start : firsts[0].start], text[values[-1].end : node.end]
        line_break = opening[opening.rfind("\n") :] if "\n" in opening else " "
        gaps = [text[a.end : b.start] for a, b in zip(values, firsts[1:], strict=False)]
        usual = gaps[0] if gaps and "#" not in gaps[0] else f",{line_break}"
        parts = []
        for index, key, value in _sources(node, old, new):
            if index is None:
                written = dump_yaml_inline([value] if key is None else {key: value})[1:-1]
            else:
                was, at = old[index if key is None else key], values[index]
                written = text[firsts[index].start : at.start] + self._inline(at, was, value)
            parts += [written, gaps[index] if index is not None and index < len(gaps) else usual]
        return opening + "".join(parts[:-1]) + closing

    def _only_comments(self, entry: _WrittenEntry, indent: str) -> str:
        """Return the comments of an entry that is being removed."""
        above = self._text[entry.above : entry.start]
        return above + self._keeping_comments("", entry.start, entry.end, indent)

    def _keeping_comments(self, written: str, start: int, end: int, indent: str) -> str:
        """Return `written`, after any comments from `start` to `end` that it lacks."""
        lost = (comment for comment in self.comments(start, end) if comment not in written)
        return "".join(f"{indent}{comment}\n" for comment in lost) + written

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        return self._text.find("\n", index) + 1 or len(self._text)


def _sources(node: _Node, old: Any, new: Any) -> list[tuple[int | None, str | None, Any]]:
    """Return (index of the written entry that it replaces, key, value) for each new entry.

    The index is None for an added entry, and the key is None in a list.
    """
    if isinstance(new, dict):
        keys = [getattr(key.event, "value", None) for key in node.children[::2]]
        places = {key: index for index, key in enumerate(keys) if key in old}
        return [(places.get(key), key, value) for key, value in new.items()]
    sources: list[tuple[int | None, str | None, Any]] = []
    for run in Matcher().runs([*map(json.dumps, old)], [*map(json.dumps, new)]):
        indexes = iter(range(run.old.start, run.old.stop))
        sources += ((next(indexes, None), None, value) for value in new[run.new])
    return sources


def _lines(key: str | None, value: Any, indent: str) -> str:
    """Return a new entry as indented YAML lines: `key: value`, or `- value` with no key."""
    written = dump_yaml([value] if key is None else {key: value}).removesuffix("...\n")
    return re.sub(r"(?m)^(?=.)", indent, written)


def _same(one: Any, other: Any) -> bool:
    """Return whether two values are equal, where 1 is not true and key order counts."""
    return json.dumps(one) == json.dumps(other)
