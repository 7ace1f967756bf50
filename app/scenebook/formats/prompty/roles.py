"""Finds the role lines, threads and images in a translated Prompty template."""

import re
from collections.abc import Iterable, Iterator, Mapping

from scenebook.formats.core.chat import image, role_named
from scenebook.formats.core.pieces import (
    END,
    Block,
    Inline,
    Piece,
    Role,
    Splice,
    Value,
    if_equal,
    merged,
)
from scenebook.formats.core.source import ImportSource
from scenebook.template.tags import ROLES

_ROLE_LINE = re.compile(
    r"^[ \t]*+#?[ \t]*+(system|user|assistant|developer|function)(\[.*\])?[ \t]*+:[ \t]*+$",
    re.IGNORECASE | re.MULTILINE,
)
_AFTER_ROLE = re.compile(r"[ \t]*+:[ \t]*+\n")
_IMAGE_OPENING = re.compile(r"!\[[^\[\]\n]*+\]\(")


class Body:
    """Splits a body into messages. `kinds` gives each input's kind, such as `thread`.

    `text` and `line` are the original body and its start, for the line numbers of errors.
    """

    def __init__(
        self, source: ImportSource, text: str, line: int, kinds: Mapping[str, str]
    ) -> None:
        self._source = source
        self._text = text
        self._line = line
        self._kinds = kinds

    def messages(self, pieces: list[Piece], *, markdown_images: bool) -> list[Piece]:
        """Return the pieces with roles, lists of messages and images in place of their markup."""
        pieces = merged([Role("system"), *self._role_lines(pieces)])
        pieces = _variable_roles(_history_loops(pieces))
        if markdown_images:
            pieces = self._markdown_images(pieces)
        return merged(self._rich_inputs(pieces))

    def _line_of(self, pattern: str) -> int:
        found = re.search(pattern, self._text)
        return self._line + self._text.count("\n", 0, found.start() if found else 0)

    def _role_lines(self, pieces: list[Piece]) -> Iterator[Piece]:
        """Yield the pieces with a role in place of each line such as `user:`."""
        for at, piece in enumerate(pieces):
            if not isinstance(piece, str):
                yield piece
                continue
            taken = 0
            for found in _ROLE_LINE.finditer(piece):
                if (not found.start() and not _line_edge(pieces, at, -1)) or (
                    found.end() == len(piece) and not _line_edge(pieces, at, 1)
                ):
                    continue
                role = found[1].lower()
                refused = found[2] or role == "function"
                line = self._line_of(re.escape(found[0])) if refused else None
                if found[2]:
                    advice = "Remove what is in the brackets."
                    raise self._source.inexpressible(found[0].strip(), advice, line)
                yield from (piece[taken : found.start()], role_named(self._source, role, line))
                taken = found.end()
            yield piece[taken:]

    def _markdown_images(self, pieces: list[Piece]) -> list[Piece]:
        """Return the pieces with an image in place of each `![alt]({{url}})`."""
        pieces = [*pieces, "", ""]
        for at, piece in enumerate(pieces):
            if isinstance(piece, str) and (found := _IMAGE_OPENING.search(piece)):
                after = pieces[at + 2]
                whole = found.end() == len(piece) and str(after).startswith(")")
                line = None if whole else self._line_of(re.escape(found[0]))
                part = image(self._source, [pieces[at + 1]] if whole else [], line)
                pieces[at : at + 3] = piece[: found.start()], part, str(after)[1:]
        return merged(pieces)

    def _rich_inputs(self, pieces: list[Piece]) -> Iterator[Piece]:
        """Yield the pieces with threads and images as such. An unused thread goes last."""
        role = Role("system")
        unplaced = [name for name, kind in self._kinds.items() if kind == "thread"]
        for piece in pieces:
            role = piece if isinstance(piece, Role) else role
            kind = self._kinds.get(piece.path) if isinstance(piece, Value) else None
            if not isinstance(piece, Value) or kind not in ("thread", "image", "audio", "file"):
                unplaced = [] if isinstance(piece, Splice) else unplaced
                yield piece
            elif kind == "thread":
                unplaced = []
                yield from (Splice(piece.path), role)
            elif kind == "image":
                # Only a user's message may hold an image.
                part = Inline(f"image {piece.path}")
                yield from (part,) if role.role == "user" else (Role("user"), part, role)
            else:
                raise self._source.inexpressible(
                    f"The {kind} input {piece.path!r}",
                    "Make it a thread, and pass a message that holds that part.",
                    self._line_of(rf"\{{\{{\W*{re.escape(piece.path)}\b"),
                )
        yield from map(Splice, unplaced)


def _line_edge(pieces: list[Piece], at: int, step: int) -> bool:
    """Return whether a line starts before this piece (step -1), or ends after it (step 1)."""
    at += step
    while 0 <= at < len(pieces) and isinstance(pieces[at], Block):
        at += step
    if not 0 <= at < len(pieces) or isinstance(pieces[at], Role):
        return True
    piece = pieces[at]
    if not isinstance(piece, str):
        return False
    text = piece.strip(" \t")
    return not text or (text.startswith("\n") if step > 0 else text.endswith("\n"))


def _history_loops(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces with a list of messages for each loop that only writes messages out."""
    result: list[Piece] = []
    at = 0
    while at < len(pieces):
        piece = pieces[at]
        at += 1
        if isinstance(piece, Block) and piece.word == "for":
            item = piece.argument.partition(" ")[0]
            ahead = _words(pieces, at)
            wanted = [Value(f"{item}.role"), ":", Value(f"{item}.content"), END]
            shape = [each for _, each in ahead]
            if shape[:4] == wanted and all(isinstance(each, Role) for each in shape[4:5]):
                piece, at = Splice(piece.path), ahead[3][0] + 1
        result.append(piece)
    return result


def _words(pieces: list[Piece], start: int) -> list[tuple[int, Piece]]:
    """Return the next few pieces that are more than layout, with their indexes."""
    stripped: Iterable[Piece] = (
        each.strip().strip("#") if isinstance(each, str) else each
        for each in pieces[start : start + 10]
    )
    return [(at, each) for at, each in enumerate(stripped, start) if each]


def _variable_roles(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces with a choice of roles for each `{{item.role}}:` alone on a line."""
    result: list[Piece] = []
    pieces = [*pieces, ""]
    for at, piece in enumerate(pieces):
        colon = None
        if isinstance(piece, Value) and piece.path.lower().endswith("role"):
            colon = _AFTER_ROLE.match(after) if isinstance(after := pieces[at + 1], str) else None
        before = pieces[at - 1] if isinstance(pieces[at - 1], str) else ""
        above, newline, mark = str(before).rpartition("\n")
        starts_line = newline or _line_edge(pieces, at - 1 if before else at, -1)
        if not (isinstance(piece, Value) and colon and starts_line and mark.strip() in ("", "#")):
            result.append(piece)
            continue
        if before:
            result[-1] = above + newline
        choice: list[Piece] = [mark, piece, colon[0]]
        for role in reversed(ROLES):
            choice = if_equal(piece.path, role, [Role(role)], choice)
        result += choice
        pieces[at + 1] = colon.string[colon.end() :]
    return merged(result)
