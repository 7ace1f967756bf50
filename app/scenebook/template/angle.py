"""Builds the tree of an `angle` template from its tags."""

import re

from scenebook.template import limits
from scenebook.template.nodes import (
    Branch,
    Cache,
    EndOfLines,
    For,
    If,
    Image,
    Include,
    Inject,
    Messages,
    Node,
    Role,
    Site,
    Tag,
    Text,
    Value,
)
from scenebook.template.tags import Elif, Else, End, scan
from scenebook.template.tree import is_only_marks

_REST_OF_LINE = re.compile(r"[ \t]*+(\r?\n|\Z)")
_INLINE = (Value, Include, Image, Inject)
_WITHOUT_BODY = (*_INLINE, Role, Messages, Cache)


def parse_angle(site: Site) -> list[Node]:
    """Return the nodes of an `angle` text. A block tag alone on its line leaves no blank line."""
    builder = _TreeBuilder()
    tokens = scan(site)
    skipped = 0
    for literal in tokens:
        assert isinstance(literal, str)
        literal, skipped = literal[skipped:], 0
        tag = next(tokens, None)
        if not isinstance(tag, Tag):
            builder.add_text(literal)
        elif rest := _rest_of_lone_line(tag, literal):
            literal, skipped = literal.rstrip(" \t"), len(rest[0])
            builder.add_text(literal, before_tag_line=True)
            if isinstance(tag, Role | Messages):
                builder.body.append(EndOfLines())
            builder.add_tag(tag)
            # A fragment that is only a cache mark must leave its includer's lines alone.
            if not rest[1] and not (isinstance(tag, Cache) and is_only_marks(builder.nodes)):
                builder.body.append(EndOfLines())
        else:
            builder.add_text(literal)
            builder.add_tag(tag)
    return builder.finish()


def _rest_of_lone_line(tag: Tag, before: str) -> re.Match[str] | None:
    """Match the blanks and line break after a block or message tag that is alone on its line.

    Returns None for any other tag. `before` is the literal text that precedes the tag.
    """
    if isinstance(tag, _INLINE):
        return None
    text, start = tag.site.text, tag.start - len(before) + len(before.rstrip(" \t"))
    starts_line = start == 0 or text[start - 1] == "\n"
    return _REST_OF_LINE.match(text, tag.end) if starts_line else None


class _TreeBuilder:
    """Nests a flat stream of texts and tags into a tree. New nodes go into `body`."""

    def __init__(self) -> None:
        self.body: list[Node] = []
        self.nodes = self.body  # the outermost
        self._open: list[tuple[Tag, If | For, list[Node]]] = []

    def add_text(self, text: str, before_tag_line: bool = False) -> None:
        if text:
            self.body.append(Text(text, before_tag_line))

    def add_tag(self, tag: Tag) -> None:
        """Add a tag to the current block, or open, continue or close a block with it."""
        if isinstance(tag, _WITHOUT_BODY):
            self.body.append(tag)
        elif isinstance(tag, Branch | For):
            if len(self._open) == limits.DEPTH:
                raise tag.error(f"Blocks nest more than {limits.DEPTH} deep. Flatten them.")
            block = If([tag], []) if isinstance(tag, Branch) else tag
            self.body.append(block)
            self._open.append((tag, block, self.body))
            self.body = tag.body
        elif isinstance(tag, Elif):
            self._open_condition(tag).branches.append(tag.branch)
            self.body = tag.branch.body
        elif isinstance(tag, Else):
            self.body = self._open_condition(tag).otherwise
        else:
            assert isinstance(tag, End)
            if not self._open:
                raise tag.error("<<#end>> closes nothing. Remove it, or open an #if or a #for.")
            self.body = self._open.pop()[2]

    def _open_condition(self, tag: Tag) -> If:
        """Return the open `#if` that an `#elif` or `#else` continues, or raise if there is none."""
        block = self._open[-1][1] if self._open else None
        if not isinstance(block, If):
            raise tag.error(f"{tag.written} is not directly inside an #if. Move or remove it.")
        if self.body is block.otherwise:
            raise tag.error(f"{tag.written} comes after <<#else>>, which must be the last branch.")
        return block

    def finish(self) -> list[Node]:
        """Return the tree, or raise if a block is still open."""
        if self._open:
            tag = self._open[-1][0]
            raise tag.error(f"{tag.written} is never closed. Add <<#end>> to the same text.")
        return self.body
