"""Parses Handlebars with Dotprompt's own parser, and adds the line numbers that it omits."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from scenebook.errors import needs_extra
from scenebook.formats.core.source import ImportSource, Lines

with needs_extra("formats", "Importing Dotprompt files"):
    import dotpromptz_handlebars as hbs

    # The node classes are public, but not the function that makes them; the extra pins it.
    from dotpromptz_handlebars._render import compile_template

_TAG = re.compile(
    r"\{\{\{\{raw\}\}\}\}.*?(?:\{\{\{\{/raw\}\}\}\}|\Z)|\{\{~?!--.*?(?:--~?\}\}|\Z)"
    r"|(?<!\\)\\\{\{|\{\{[~{]*+\s*+(?P<body>.*?)(?:[~}]?~?\}\}|(?P<open>\Z))",
    re.DOTALL,
)
_MOST_TAGS = 2000  # the parser may read the rest of the text for each
_NAME = re.compile(r"""(?:else\s+|[#^>&*]*\s*)["']?([^\s"']*)""")


class HandlebarsTag(NamedTuple):
    """The text between a tag's braces, and its line."""

    body: str
    line: int

    @property
    def name(self) -> str:
        """The helper, variable or partial that the tag names."""
        found = _NAME.match(self.body)
        return found[1] if found else ""

    def __str__(self) -> str:
        return "{{" + " ".join(self.body.split())[:80] + "}}"


class Tree:
    """A parsed template, whose text starts at `line`. Raises TemplateError if it is invalid."""

    def __init__(self, source: ImportSource, text: str, line: int = 1) -> None:
        self.source = source
        self.words = set(re.findall(r"\w+", text))
        self._line = line
        self._tags = list(islice(self._scan(text), _MOST_TAGS + 1))
        if len(self._tags) > _MOST_TAGS:
            raise source.error(f"This has more than {_MOST_TAGS:,} tags. Split it.")
        try:
            self.nodes = compile_template(text)
        except (ValueError, IndexError) as error:
            tag = self._invalid_tag()
            raise source.error(
                f"This is not valid Handlebars: {error}{f', at {tag}' if tag else ''}. Correct it.",
                tag.line if tag else line,
            ) from None
        self._written: dict[int, HandlebarsTag] = {}
        self._place(self.nodes, 0)

    def tag(self, node: "hbs.Node") -> HandlebarsTag:
        """Return the tag that a node was written as."""
        return self._written[id(node)]

    def _scan(self, text: str) -> Iterator[HandlebarsTag]:
        """Yield the tags of a text, except comments and raw blocks."""
        lines = Lines(text, self._line)
        for found in _TAG.finditer(text):
            line = lines.at(found.start())
            if found["open"] is not None:
                raise self.source.error("This {{ is never closed. Add }}, or write \\{{.", line)
            if found["body"] is not None and not found["body"].startswith("!"):
                yield HandlebarsTag(found["body"].strip(), line)

    def _invalid_tag(self) -> HandlebarsTag | None:
        """Return the tag that the parser most likely failed on, or None."""
        opened: list[HandlebarsTag] = []
        for tag in self._tags:
            if tag.body.startswith("/"):
                if not opened or opened.pop().name != tag.body[1:].strip():
                    return tag
            elif tag.body.partition(" ")[0] == "else":
                if not opened:
                    return tag
            else:
                if tag.body.startswith(("#", "^")):
                    opened.append(tag)
                try:
                    compile_template("{{" + tag.body.lstrip("#^>*") + "}}")
                except (ValueError, IndexError):
                    return tag
        return opened[-1] if opened else None

    def _place(self, nodes: "list[hbs.Node]", start: int) -> int:
        """Pair each node with the next tag of its name, since both are in written order."""
        for node in nodes:
            if isinstance(node, hbs.Text):
                continue
            if isinstance(node, hbs.ElseNode):  # the parser leaves one only where it is misplaced
                name = "else"
            elif isinstance(node, hbs.Mustache | hbs.Block):
                name = node.call["name"]
            else:
                name = "inline" if isinstance(node, hbs.InlinePartial) else node.name
            later = range(start, len(self._tags))
            at = next((at for at in later if self._tags[at].name == name), None)
            self._written[id(node)] = (
                HandlebarsTag(name, self._line) if at is None else self._tags[at]
            )
            start = start if at is None else at + 1
            branches = [getattr(node, "body", []), getattr(node, "inverse", [])]
            if self.tag(node).body.startswith("^"):
                branches.reverse()
            for branch in branches:
                start = self._place(branch, start)
        return start

    def chained_tags(self) -> Iterator[HandlebarsTag]:
        """Yield tags such as `else each`, which the parser silently reads as a plain `else`."""
        for tag in self._tags:
            if re.match(r"else\s++(?!(?:if|unless) )", tag.body):
                yield tag
