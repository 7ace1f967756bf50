"""Finds the placeholders and tags of a text, with the parser that renders it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from scenebook.errors import TemplateError
from scenebook.template.nodes import Site, Tag, Value
from scenebook.template.syntaxes import SYNTAXES
from scenebook.template.tags import scan

_MOST_TAGS = 5_000


def marked(text: str, syntax: str) -> list[tuple[str, str]]:
    """Split a text into (kind, text) pieces. The kind is `value`, `tag`, or "" for plain text."""
    pieces = []
    taken = 0
    for tag in islice(_tags(Site(text), syntax), _MOST_TAGS):
        kind = "value" if isinstance(tag, Value) else "tag"
        pieces += [("", text[taken : tag.start]), (kind, tag.written)]
        taken = tag.end
    return [piece for piece in (*pieces, ("", text[taken:])) if piece[1]]


def spans(text: str, syntax: str) -> list[tuple[int, int, str]]:
    """Return the start, end and kind of each placeholder and tag, in JavaScript's UTF-16 units."""
    found = []
    start = 0
    for kind, piece in marked(text, syntax):
        end = start + len(piece.encode("utf-16-le", "surrogatepass")) // 2
        if kind:
            found.append((start, end, kind))
        start = end
    return found


def _tags(site: Site, syntax: str) -> Iterator[Tag]:
    """Yield a text's tags, up to the first that is malformed. A block may be left open."""
    read = scan if syntax == "angle" else SYNTAXES.get(syntax, SYNTAXES["literal"])
    with suppress(TemplateError):
        yield from (token for token in read(site) if isinstance(token, Tag))
