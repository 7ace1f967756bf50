"""The words of a shell command: what each says once its quotes are gone, and where values stand."""

import re
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple


class Quoting(Enum):
    """The quotes around a piece of a word, by the text that opens them."""

    NONE = ""
    DOUBLE = '"'
    SINGLE = "'"
    ANSI = "$'"

    def reference(self, variable: str) -> str:
        """Return shell text that expands to exactly a variable's value inside these quotes."""
        if self is Quoting.DOUBLE:
            return f"${{{variable}}}"
        return f'{self.value[-1:]}"${{{variable}}}"{self.value}'

    def literal(self, value: str) -> str:
        """Return shell text that spells a value inside these quotes.

        It is for people to read, and is never run.
        """
        if self is Quoting.NONE:
            return shlex.quote(value)
        if self is Quoting.SINGLE:
            return value.replace("'", "'\\''")
        return re.sub(r'[\\"$`]' if self is Quoting.DOUBLE else r"[\\']", r"\\\g<0>", value)


class Piece(NamedTuple):
    """Part of a word as written, less its quotes. An expansion has no `quoting`."""

    written: str
    quoting: Quoting | None


class Word(NamedTuple):
    """One argument of a command, without its quotes.

    Attributes:
        text: The argument, with the placeholders' values filled in.
        known: False if Bash will expand it, as with `*.py` or `$(date)`.
        values: The placeholders' values in it.
        value_is_option: Whether a value turns it into an option, as `--force` would.
        has_variable: Whether it reads a shell variable.
    """

    text: str
    known: bool = True
    values: tuple[str, ...] = ()
    value_is_option: bool = False
    has_variable: bool = False

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")


UNKNOWN = Word("...", known=False)

_ESCAPES = {
    Quoting.NONE: re.compile(r"\\(?:\n|(.))"),
    Quoting.DOUBLE: re.compile(r'\\(?:\n|([\\"$`]))'),
}
_EXPANDS = re.compile(r"[*?]|^[^\[]*+\[.*\]|^[^{]*+\{(?>.*?(?:,|\.\.)).*\}", re.DOTALL)
_VARIABLE = re.compile(r"\$[^(]")


def join_pieces(pieces: Sequence[Piece], values: Mapping[str, str]) -> Word:
    """Return the word that the pieces make. `values` holds the text behind each marker."""
    text = "".join(map(_unescaped, pieces))
    unquoted = "".join(
        re.sub(r"(?s)\\.", lambda found: "" if found[0] == "\\\n" else "_", piece.written)
        if piece.quoting is Quoting.NONE
        else "_"
        for piece in pieces
    )
    known = not _EXPANDS.search(unquoted) and not any(
        piece.quoting is None or (piece.quoting is Quoting.ANSI and "\\" in piece.written)
        for piece in pieces
    )
    has_variable = any(not piece.quoting and _VARIABLE.match(piece.written) for piece in pieces)
    parts = re.split(f"({'|'.join(values)})", text) if values else [text]
    filled = "".join(values.get(part, part) for part in parts)
    own = tuple(values[marker] for marker in parts[1::2])
    chosen = bool(own) and not parts[0].strip("-") and re.match(r"-(?![0-9]*\Z)", filled)
    return Word(filled, known, own, bool(chosen), has_variable)


def _unescaped(piece: Piece) -> str:
    escape = _ESCAPES.get(piece.quoting) if piece.quoting else None
    return escape.sub(r"\1", piece.written) if escape else piece.written
