"""Rewrites a scene of any syntax in `angle`."""

from collections.abc import Iterator, Sequence

from scenebook.formats.core.calls import Arguments
from scenebook.formats.core.format_strings import format_pieces, read_format_string
from scenebook.formats.core.pieces import Piece, Value, if_true, injection, write
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.template import nodes


def in_angle(definition: Definition) -> Content:
    """Return content in the `angle` syntax that renders the same as this definition."""
    content, parsed = definition.content, definition.parsed()
    if content.syntax == "angle":
        return content
    if content.syntax == "format":
        pieces = [format_pieces(read_format_string(text, Arguments())) for text in content.texts]
    else:
        pieces = [list(_pieces(each)) for each in (parsed.system, parsed.user)]
    texts = dict(zip(TEXT_FIELDS, map(write, pieces), strict=True))
    return content.replacing(**texts, syntax="angle", variables=parsed.declarations)


def _pieces(body: Sequence[nodes.Node]) -> Iterator[Piece]:
    for node in body:
        if isinstance(node, nodes.Text | nodes.Value):
            yield _plain(node)
        elif isinstance(node, nodes.Inject):
            yield injection(node.kind, [*map(_plain, node.argument)])
        elif isinstance(node, nodes.If):  # a command's arguments, appended if there are any
            (branch,) = node.branches
            yield from if_true(".".join(branch.path), list(_pieces(branch.body)))


def _plain(node: nodes.Text | nodes.Value) -> str | Value:
    return node.text if isinstance(node, nodes.Text) else Value(".".join(node.path))
