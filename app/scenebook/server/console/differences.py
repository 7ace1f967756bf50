"""Compares two versions word by word, for a page."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from scenebook.files.matching import UNSPACED, Matcher
from scenebook.files.text import unify_line_ends
from scenebook.prompts.content import Content
from scenebook.server.console.editor_fields import TITLES, field_texts

_PLACEHOLDER = r"<<[^<>\n]{1,60}>>|\{\{[^{}\n]{1,60}\}\}"  # one word, so never cut in two
_DECIMAL = r"[0-9]+\.[0-9]+"  # or 0.2 becoming 0.5 would read as 0.25
_WORD = re.compile(rf"({_PLACEHOLDER}|{_DECIMAL}|[^\W{UNSPACED}]+|[^ ]|^(?= ))( *)")
_CONTEXT = 2


class DiffPiece(NamedTuple):
    """A stretch of text that is the `same` in both, deleted (`del`) or inserted (`ins`)."""

    kind: str  # same, del or ins
    text: str


class DiffBlock(NamedTuple):
    """Whole lines: `changed`, `same`, or the same and `folded` away."""

    kind: str
    pieces: list[DiffPiece]
    lines: int = 0


class FieldDiff(NamedTuple):
    """How one of the editor's fields differs. If only its line ends do, it has no blocks."""

    title: str
    blocks: list[DiffBlock]
    line_ends_only: bool = False


def differences(before: Content, after: Content) -> list[FieldDiff]:
    """Return the difference in each of the editor's fields that differs."""
    old, new = field_texts(before), field_texts(after)
    found = []
    for field, title in TITLES.items():
        if old[field] != new[field]:
            found.append(FieldDiff(title, diff_text(old[field], new[field])))
        elif getattr(before, field, None) != getattr(after, field, None):
            found.append(FieldDiff(title, [], line_ends_only=True))
    return found


def diff_text(before: str, after: str) -> list[DiffBlock]:
    """Compare two texts line by line, and then word by word within the changed lines."""
    matcher = Matcher()
    old, new = (unify_line_ends(text).split("\n") if text else [] for text in (before, after))
    runs = matcher.runs(old, new)
    blocks = []
    for index, (same, left, right) in enumerate(runs):
        if same:
            blocks += _unchanged(old[left], first=index == 0, last=index == len(runs) - 1)
        elif old[left] and new[right]:
            pieces = _words(matcher, "\n".join(old[left]), "\n".join(new[right]))
            blocks.append(DiffBlock("changed", _join_pieces(pieces)))
        else:
            kind, lines = ("del", old[left]) if old[left] else ("ins", new[right])
            blocks.append(DiffBlock("changed", [DiffPiece(kind, "\n".join(lines))]))
    return blocks


def _words(matcher: Matcher, before: str, after: str) -> Iterator[DiffPiece]:
    """Yield the pieces of a word-by-word comparison. Changed spacing is marked on its own."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    for same, left, right in matcher.runs([word for word, _ in old], [word for word, _ in new]):
        if not same:
            removed, added = ("".join(map("".join, words)) for words in (old[left], new[right]))
            gap = " " if removed.endswith(" ") and added.endswith(" ") else ""
            yield DiffPiece("del", removed.removesuffix(gap))
            yield DiffPiece("ins", added.removesuffix(gap))
            yield DiffPiece("same", gap)
            continue
        for (word, had), (_, has) in zip(old[left], new[right], strict=True):
            kept = min(had, has)
            yield DiffPiece("same", word + kept)
            yield DiffPiece("del", had[len(kept) :])
            yield DiffPiece("ins", has[len(kept) :])


def _join_pieces(pieces: Iterator[DiffPiece]) -> list[DiffPiece]:
    """Merge neighbouring pieces, so that each rewritten phrase is one deletion and one insertion.

    A single character that happens to match inside the phrase is taken into it.
    """
    runs = [
        DiffPiece(kind, "".join(piece.text for piece in run))
        for kind, run in groupby((each for each in pieces if each.text), lambda each: each.kind)
    ]
    joined: list[DiffPiece] = []
    pending: dict[str, list[str]] = {"del": [], "ins": []}
    for index, (kind, text) in enumerate([*runs, DiffPiece("same", "")]):
        stray = 0 < index < len(runs) - 1 and len(text.strip(" ")) <= 1 and "\n" not in text
        if kind == "same" and not stray:
            joined += (DiffPiece(side, "".join(texts)) for side, texts in pending.items())
            joined.append(DiffPiece(kind, text))
            pending = {"del": [], "ins": []}
        else:
            for side in pending if kind == "same" else [kind]:
                pending[side].append(text)
    return [piece for piece in joined if piece.text]


def _unchanged(lines: list[str], *, first: bool, last: bool) -> list[DiffBlock]:
    """Return unchanged lines as blocks, folding away all but those next to a change."""
    start, end = 0 if first else _CONTEXT, len(lines) - (0 if last else _CONTEXT)
    parts = [("same", lines)]
    if end - start > _CONTEXT + 1:
        parts = [("same", lines[:start]), ("folded", lines[start:end]), ("same", lines[end:])]
    return [
        DiffBlock(kind, [DiffPiece("same", "\n".join(part))], len(part))
        for kind, part in parts
        if part
    ]
