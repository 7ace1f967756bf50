"""A Jinja test as nested conditions, each of which asks about one value."""

from collections.abc import Sequence
from typing import Any

from scenebook.errors import needs_extra
from scenebook.formats.core.jinja.expressions import called_on
from scenebook.formats.core.jinja.scope import JinjaScope
from scenebook.formats.core.pieces import Piece, if_defined, if_equal, if_true

with needs_extra("formats", "Reading Jinja templates"):
    from jinja2 import nodes

# `and` and `or` repeat a branch, which nested tests could do without end.
_MOST_PIECES = 200_000


def choose(
    scope: JinjaScope,
    node: nodes.Node,
    then: Sequence[Piece],
    otherwise: Sequence[Piece],
    *,
    has_items: bool = False,
) -> list[Piece]:
    """Return the pieces that give `then` if a Jinja test holds, and else `otherwise`.

    With `has_items`, the test is that the value is not empty.
    """
    if len(then) + len(otherwise) > _MOST_PIECES:
        raise scope.refusal(node, "A condition this large")
    match node:
        case nodes.Not(node=inner):
            return choose(scope, inner, otherwise, then)
        case nodes.And(left=left, right=right):
            with scope.when(left, True):
                inner_test = choose(scope, right, then, otherwise)
            # Such as `tools and tools.values()|list`, which asks one thing twice.
            if isinstance(left, nodes.Name) and inner_test == choose(
                scope, left, then, otherwise, has_items=True
            ):
                return inner_test
            return choose(scope, left, inner_test, otherwise)
        case nodes.Or(left=left, right=right):
            with scope.when(left, False):
                otherwise = choose(scope, right, then, otherwise)
            return choose(scope, left, then, otherwise)
        case nodes.Const(value=value):
            return list(then if value else otherwise)
        case nodes.Test(name="none", node=inner):
            return _equality(scope, inner, None, then, otherwise)
        case nodes.Test(name="defined", node=inner):
            return if_defined(scope.tested_path(inner), then, otherwise)
        case nodes.Test(name="undefined", node=inner):
            return if_defined(scope.tested_path(inner), otherwise, then)
        case nodes.Filter(name="length" | "count" | "list", node=nodes.Node() as inner):
            return choose(scope, inner, then, otherwise, has_items=True)
        case nodes.Call() if mapping := called_on(node, "values", "keys", "items"):
            return choose(scope, mapping, then, otherwise, has_items=True)
        case nodes.Compare(expr=left, ops=[nodes.Operand(op=operator, expr=right)]):
            arms = (otherwise, then) if operator in ("ne", "notin") else (then, otherwise)
            if (pieces := _comparison(scope, left, operator, right, *arms)) is not None:
                return pieces
    path = scope.tested_path(node)
    return if_true(path if has_items else scope.as_python(path), then, otherwise)


def _comparison(
    scope: JinjaScope,
    left: nodes.Node,
    operator: str,
    right: nodes.Node,
    then: Sequence[Piece],
    otherwise: Sequence[Piece],
) -> list[Piece] | None:
    """Return the pieces for a comparison with a constant, or None for any other comparison."""
    match left, operator, right:
        case nodes.Filter(name="length" | "count"), "gt", nodes.Const(value=0):
            return choose(scope, left, then, otherwise)
        case nodes.Filter(name="length" | "count"), "eq" | "ne", nodes.Const(value=0):
            return choose(scope, left, otherwise, then)
        case _, "eq" | "ne", nodes.Const(value=value):
            return _equality(scope, left, value, then, otherwise)
        case nodes.Const(value=value), "eq" | "ne", _:
            return _equality(scope, right, value, then, otherwise)
        case _, "in" | "notin", nodes.List(items=items) | nodes.Tuple(items=items):
            values = [item.value for item in items if isinstance(item, nodes.Const)]
            if len(values) == len(items) and len(then) * len(items) <= _MOST_PIECES:
                for value in reversed(values):
                    otherwise = _equality(scope, left, value, then, otherwise)
                return list(otherwise)
    return None


def _equality(
    scope: JinjaScope,
    node: nodes.Node,
    value: Any,
    then: Sequence[Piece],
    otherwise: Sequence[Piece],
) -> list[Piece]:
    """Return the pieces that give `then` if an expression equals `value`."""
    path = scope.tested_path(node)
    pieces = if_equal(scope.as_python(path), value, then, otherwise)
    # To a scene, what is left out equals null. To Jinja it does not.
    return if_defined(path, pieces, otherwise) if value is None else pieces
