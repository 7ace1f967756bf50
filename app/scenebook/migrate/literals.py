"""Writes text as an SQL literal that a reviewer can read, and that arrives exactly.

Alembic's own literals turn tabs into spaces and double percent signs, and `sqlite3` drops a
carriage return that ends a line.
"""

import re

_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_ESCAPES = {"\\": "\\\\", "'": "''", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_MOST_REPLACEMENTS = 12  # SQLite's parser overflows on deeply nested calls


def literal(text: str | None, dialect: str, *, ascii_only: bool = False) -> str:
    """Return the SQL literal for a text, or NULL. With `ascii_only`, escape all other letters."""
    if text is None:
        return "NULL"
    awkward = sorted(
        char for char in set(text) if not char.isprintable() or (ascii_only and not char.isascii())
    )
    return _sqlite(text, awkward) if dialect == "sqlite" else _postgres(text, awkward)


def _postgres(text: str, awkward: list[str]) -> str:
    """Return a Postgres literal, with the `awkward` characters escaped and a line for each line."""
    if not awkward and "\\" not in text:
        return _quoted(text)
    escapes = str.maketrans({char: f"\\U{ord(char):08x}" for char in awkward} | _ESCAPES)
    # Constants that only a line break parts are one constant.
    return "E" + "\n      ".join(f"'{line.translate(escapes)}'" for line in _LINES.findall(text))


def _sqlite(text: str, awkward: list[str]) -> str:
    """Return an SQLite expression for a text that has `awkward` characters.

    SQLite has no escapes, so each is written as a marker such as [U+0009], which `replace` turns
    back.
    """
    markers = {char: f"[U+{ord(char):04X}]" for char in awkward if char != "\n"}
    if len(markers) > _MOST_REPLACEMENTS or any(marker in text for marker in markers.values()):
        return f"CAST(x'{text.encode().hex()}' AS text)"
    written = _quoted(text.translate(str.maketrans(markers)))
    for char, marker in markers.items():
        written = f"replace({written}, '{marker}', char({ord(char)}))"
    return written


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
