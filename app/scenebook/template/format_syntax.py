"""The `format` syntax, which is that of Python's `str.format`."""

import re
from typing import Any

from scenebook.template.nodes import Key, Node, Path, Site, Text, Value
from scenebook.template.tags import check_width, read_path

_MARK = re.compile(r"\{\{|\}\}|[{}]")
_FIELD = re.compile(
    r"\{(?P<name>[^{}.\[!:]*+)(?P<steps>(?:\.[^{}.\[!:]++|\[[^\]]++\])*+)"
    r"(?:!(?P<conversion>[^{}:]))?(?::(?P<spec>[^{}]*+))?(?P<end>[{}])"
)
_STEP = re.compile(r"\.([^.\[]++)|\[([^\]]++)\]")
CONVERSIONS = {"s": "str", "r": "repr", "a": "ascii"}
_TO_KEEP = "To keep a brace as text, double it: {{ and }}."


def parse_format(site: Site) -> list[Node]:
    """Return the nodes of a text with placeholders such as `{name}` and `{price:.2f}`."""
    text = site.text
    nodes: list[Node] = []
    literal: list[str] = []
    position = 0
    while mark := _MARK.search(text, position):
        literal.append(text[position : mark.end() - 1])
        position = mark.end()
        if mark[0] == "}":
            raise site.error(mark.start(), f"This }} closes nothing. {_TO_KEEP}")
        if mark[0] == "{":
            value = _field(site, mark.start())
            if before := "".join(literal):
                nodes.append(Text(before))
            nodes.append(value)
            literal, position = [], value.end
    rest = "".join(literal) + text[position:]
    return [*nodes, Text(rest)] if rest else nodes


def _field(site: Site, start: int) -> Value:
    """Parse the placeholder whose `{` is at `start`. Its conversion and format become filters."""
    found = _FIELD.match(site.text, start)
    if found and (not found["name"] or found["name"].isdecimal()) and found["end"] == "}":
        raise site.error(start, f"{found[0][:40]} has no name. Write {{name}}. {_TO_KEEP}")
    path = _path(found) if found else None
    if not found or not path or (found["end"] == "{" and found["spec"] is None):
        raise site.error(start, f"This {{ starts no placeholder such as {{name}}. {_TO_KEEP}")
    if found["end"] == "{":
        raise site.error(
            start, "A format cannot hold another placeholder. Format the value in Python."
        )
    conversion, spec = found["conversion"], found["spec"] or ""
    if conversion and conversion not in CONVERSIONS:
        raise site.error(start, f"Unknown conversion !{conversion}. Use !r, !s or !a.")
    check_width(site, start, spec)
    filters: list[tuple[str, Any]] = [(CONVERSIONS[conversion], None)] if conversion else []
    if spec or not conversion:
        filters.append(("format", spec))
    return Value(site, start, found.end(), path, tuple(filters))


def _path(found: re.Match[str]) -> Path | None:
    """Return the steps of a placeholder such as `{user.tags[0]}`, or None if a name is invalid."""
    steps = _STEP.findall(found["steps"])
    dotted = read_path(".".join([found["name"], *(name for name, _ in steps if name)]))
    if not dotted:
        return None
    return (dotted[0], *(name or Key(key) for name, key in steps))
