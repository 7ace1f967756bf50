"""Writes calls as Python source that reads well and evaluates to exactly the values given."""

import re
from collections.abc import Mapping
from typing import Any

_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_WIDTH = 88
_STEP = "    "


def call(function: str, *arguments: str, keywords: Mapping[str, Any] | None = None) -> str:
    """Return the source of a call in upgrade() or downgrade(), less its first line's indent."""
    parts = [*map(string, arguments), "revision=revision"]
    if not keywords:
        return f"{function}({', '.join(parts)})"
    parts += (f"{name}={_value(value, _STEP * 2)}" for name, value in keywords.items())
    return _block(f"{function}(", [f"{part}," for part in parts], ")", _STEP)


def docstring_text(message: str) -> str:
    """Return a message, escaped so that it can stand between triple quotes."""
    return "".join(
        '\\"' if char == '"' else char if char in "\n'" else repr(char)[1:-1] for char in message
    )


def _value(value: Any, indent: str) -> str:
    """Return the source of a JSON value, on several lines if it is long."""
    if isinstance(value, str):
        # A literal for each line, as editors and formatters alter the inside of triple quotes.
        lines = [string(line) for line in _LINES.findall(value)]
        return _block("(", lines, ")", indent) if len(lines) > 1 else string(value)
    inner = indent + _STEP
    if isinstance(value, dict):
        opening, closing = "{}"
        items = [f"{string(key)}: {_value(each, inner)}" for key, each in value.items()]
    elif isinstance(value, list):
        opening, closing = "[]"
        items = [_value(each, inner) for each in value]
    else:
        return repr(value)
    flat = f"{opening}{', '.join(items)}{closing}"
    if "\n" not in flat and len(indent) + len(flat) <= _WIDTH - 20:
        return flat
    return _block(opening, [f"{item}," for item in items], closing, indent)


def _block(opening: str, lines: list[str], closing: str, indent: str) -> str:
    return "\n".join([opening, *(indent + _STEP + line for line in lines), indent + closing])


def string(text: str) -> str:
    """Return a literal for the text, in double quotes unless the text has one."""
    written = repr(text)
    return written if '"' in text else f'"{written[1:-1]}"'
