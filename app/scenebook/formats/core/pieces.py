"""What an importer translates a template to, and how that is written in `angle` syntax."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from scenebook.template.tags import AS_PYTHON, escape


@dataclass(frozen=True, slots=True)
class Value:
    """A variable to write, with its filters as they stand after the `|`."""

    path: str
    filter: str | None = None


@dataclass(frozen=True, slots=True)
class Inline:
    """An include, an image or an injection, as `word argument`."""

    tag: str


@dataclass(frozen=True, slots=True)
class Block:
    """`if`, `elif`, `else`, `for` or `end`. `path` is the value that it reads."""

    word: str
    argument: str = ""
    path: str = ""

    @property
    def depth(self) -> int:
        """The change in nesting: 1 for a tag that opens a block, and -1 for `end`."""
        return {"if": 1, "for": 1, "end": -1}.get(self.word, 0)


@dataclass(frozen=True, slots=True)
class Role:
    """The start of a message."""

    role: str


@dataclass(frozen=True, slots=True)
class Splice:
    """A list of messages."""

    path: str


# Text is literal and exact: no tag takes a line break or an indent with it.
Piece: TypeAlias = str | Value | Inline | Block | Role | Splice

END = Block("end")
_BLANK_LINE = re.compile(r"[ \t\r]*+(?:\n|\Z)")


def if_true(path: str, then: Sequence[Piece], otherwise: Sequence[Piece] = ()) -> list[Piece]:
    """Return a block that gives `then` if the value is true, and else `otherwise`."""
    return _condition(path, f"not {path}", path, then, otherwise)


def if_defined(path: str, then: Sequence[Piece], otherwise: Sequence[Piece] = ()) -> list[Piece]:
    """Return a block that gives `then` if the value was passed, and else `otherwise`."""
    return _condition(f"{path} is defined", f"{path} is not defined", path, then, otherwise)


def if_equal(
    path: str, constant: Any, then: Sequence[Piece], otherwise: Sequence[Piece] = ()
) -> list[Piece]:
    """Return a block that gives `then` if the value equals `constant`, and else `otherwise`."""
    written = json.dumps(constant, ensure_ascii=False)
    return _condition(f"{path} == {written}", f"{path} != {written}", path, then, otherwise)


def _condition(
    test: str, opposite: str, path: str, then: Sequence[Piece], otherwise: Sequence[Piece]
) -> list[Piece]:
    """Return an `if` block in its shortest form, with `elif` or the `opposite` test."""
    if otherwise and not then:
        return [Block("if", opposite, path), *otherwise, END]
    opening: list[Piece] = [Block("if", test, path), *then]
    if not otherwise:
        return [*opening, END]
    first = otherwise[0]
    if isinstance(first, Block) and first.word == "if" and len(_top_level(otherwise)) == 1:
        return [*opening, Block("elif", first.argument, first.path), *otherwise[1:]]
    return [*opening, Block("else"), *otherwise, END]


def for_each(
    item: str, path: str, body: Sequence[Piece], otherwise: Sequence[Piece] = ()
) -> list[Piece]:
    """Return a loop over the value at `path`, which gives `otherwise` if it is empty."""
    loop: list[Piece] = [Block("for", f"{item} in {path}", path), *body, END]
    return if_true(path.removesuffix(AS_PYTHON), loop, otherwise) if otherwise else loop


def injection(kind: str, argument: Sequence[str | Value]) -> Inline:
    """Return a `file` or `shell` tag, with its argument in quotes if it could be misread."""
    if not any(isinstance(each, str) and re.search(r"""["'<>\\\n]""", each) for each in argument):
        return Inline(f"{kind} {write(argument)}")
    quoted = [
        re.sub(r'["\\]', r"\\\g<0>", each) if isinstance(each, str) else each for each in argument
    ]
    return Inline(f'{kind} "{write(quoted)}"')


def merged(pieces: Iterable[Piece]) -> list[Piece]:
    """Return the pieces with neighbouring texts joined, and empty texts removed."""
    result: list[Piece] = []
    for is_text, run in groupby(filter(None, pieces), lambda piece: isinstance(piece, str)):
        group = list(run)
        result += ["".join(map(str, group))] if is_text else group
    return result


def trimmed(pieces: Iterable[Piece]) -> list[Piece]:
    """Return the pieces without the white space around each message."""
    result = merged(pieces)
    for at, piece in enumerate(result):
        if isinstance(piece, str):
            if at == 0 or isinstance(result[at - 1], Role | Splice):
                blanks = piece[: len(piece) - len(piece.lstrip())]
                piece = piece[blanks.rfind("\n") + 1 or len(blanks) :]
            if at == len(result) - 1 or isinstance(result[at + 1], Role | Splice):
                piece = piece.rstrip()
            result[at] = piece
    return merged(result)


def needs_no_role_tag(roles: list[Any]) -> bool:
    """Return whether messages of these roles fit a scene's system and user texts as they are."""
    return roles in (["system"], ["user"], ["system", "user"])


def texts_of(pieces: Iterable[Piece]) -> dict[str, str]:
    """Return a scene's system and user texts. Pieces before the first role are the user's."""
    kept: list[Piece] = []
    for piece in reversed(merged(pieces)):
        if not isinstance(piece, Role) or (kept and not isinstance(kept[-1], Role | Splice)):
            kept.append(piece)  # a role with nothing after it would be an empty message
    system: list[Piece] = []
    user = kept[::-1]
    if user[:1] == [Role("system")]:
        end = _end_of_system(user)
        system, user = user[1:end], user[end:]
    user = user[1:] if user[:1] == [Role("user")] else user
    return {
        "system_prompt": write(system, ends_message=True),
        "user_prompt_template": write(user, ends_message=True),
    }


def _end_of_system(pieces: Sequence[Piece]) -> int:
    """Return the index of the first piece after the opening system message."""
    end = None
    for at in _top_level(pieces)[1:]:
        if isinstance(pieces[at], Role):
            return end or at
        # Text after a splice goes on in the role before it, so it stays with the system text.
        end = (end or at) if isinstance(pieces[at], Splice) else None
    return end or len(pieces)


def _top_level(pieces: Sequence[Piece]) -> list[int]:
    """Return the indexes of the pieces that are inside no block."""
    places, depth = [], 0
    for at, piece in enumerate(pieces):
        if depth == 0:
            places.append(at)
        depth += piece.depth if isinstance(piece, Block) else 0
    return places


def write(source: Iterable[Piece], *, ends_message: bool = False) -> str:
    """Return the `angle` template that renders these pieces, white space included.

    A tag alone on its line takes that line with it, so each such tag is given a line of its own.
    """
    pieces = merged(source)
    out: list[str] = []
    fresh = True  # nothing has been written since the start, or since a tag's own line
    tested: list[str] = []  # the path that each open block reads
    for at, piece in enumerate(pieces):
        previous = pieces[at - 1] if at else None
        before = previous if isinstance(previous, str) else ""
        following = pieces[at + 1 : at + 3]
        own_line = False
        if isinstance(piece, str):
            tag_next = following and not isinstance(following[0], Role | Splice)
            backslashes = len(piece) - len(piece.rstrip("\\")) if tag_next else 0
            indent = fresh and not piece.strip(" \t")
            out.append(escape(piece) + "\\" * backslashes)
            fresh = indent  # only an indent, which a block tag must still look past
            continue
        if isinstance(piece, Role | Splice):
            tag = piece.role if isinstance(piece, Role) else f"messages {piece.path}"
            # The tag takes one line break with it, and a text's last \r must not join that one.
            line_break = "\r\n" if before.endswith("\r") else "\n"
            out.append(f"<<#{tag}>>\n" if fresh and not before else f"{line_break}<<#{tag}>>\n")
            own_line = True
        elif isinstance(piece, Block):
            if piece.depth > 0:
                tested.append(piece.path)
            tag = f"<<#{piece.word} {piece.argument}>>" if piece.argument else f"<<#{piece.word}>>"
            if before.endswith("\n") or (fresh and not before):
                own_line = not _shares_line(following)
            elif (fresh or before.rstrip(" \t").endswith("\n")) and _ends_line(following):
                # The indent counts, and an empty test keeps the tag from being alone with it.
                tag = f"<<#if {tested[-1]}>><<#end>>{tag}"
            out.append(f"{tag}\n" if own_line else tag)
            if piece.depth < 0:
                tested.pop()
        elif isinstance(piece, Inline):
            out.append(f"<<#{piece.tag}>>")
        else:
            after = following[0] if following and isinstance(following[0], str) else ""
            bracketed = before.endswith("<") and after.startswith(">")
            name = piece.filter or ("text" if bracketed else None)
            out.append(f"<<{piece.path}|{name}>>" if name else f"<<{piece.path}>>")
        fresh = own_line
    if ends_message and pieces and not isinstance(pieces[-1], str):
        out[-1] = out[-1].removesuffix("\n")
    return "".join(out)


def _ends_line(following: Sequence[Piece]) -> bool:
    """Return whether these pieces add only white space to the current line."""
    if not following or isinstance(following[0], Role | Splice):
        return True
    return isinstance(following[0], str) and bool(_BLANK_LINE.match(following[0]))


def _shares_line(following: Sequence[Piece]) -> bool:
    """Return whether a few words and a block tag come next, which read better on one line."""
    match following:
        case [str(text), Block()]:
            return "\n" not in text and bool(text.strip())
        case [Value(), Block()]:
            return True
    return False
