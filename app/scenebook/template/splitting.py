"""Splits a template that is too long or too deep for one Python function into several.

The functions all write to one Output.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

from scenebook.template.codegen import FunctionSource
from scenebook.template.compiler import GLOBALS, Compiler, Scope
from scenebook.template.nodes import Branch, For, If, Include, Inject, Node, Text, Value
from scenebook.template.output import Output
from scenebook.template.tree import Template, extent
from scenebook.template.uses import Gaps, Use, holds, text
from scenebook.template.values import MISSING

# Each takes `values`, `gaps`, `steps` and `out`.
Writer: TypeAlias = Callable[..., Any]
_Used: TypeAlias = tuple[str, Any, Use]  # a variable's name and default, and what a tag reads of it

_DEEPEST = 16  # CPython refuses more than 20 nested blocks
_MOST_NODES = 200
# Writing and compiling code is slow. So the texts and values of a huge template get none, and the
# rest is cut so fine that its parts share a few shapes.
_HUGE, _MOST_NODES_IF_HUGE = 4000, 4


class Splitter:
    """Decides which nodes of one template need functions of their own, and builds those."""

    def __init__(self, template: Template) -> None:
        self._is_huge = template.node_count >= _HUGE
        self._most = _MOST_NODES_IF_HUGE if self._is_huge else _MOST_NODES
        self._all_fits = self._fits(template.node_count, template.block_depth)
        self._included: dict[object, tuple[Writer, Mapping[str, Any]]] = {}

    def split(self, nodes: Sequence[Node], scope: Scope) -> Writer | None:
        """Return a function that writes the nodes, or None if they fit in the current function."""
        if self._all_fits or self._fits(*extent(nodes, scope.template)):
            return None
        return self._sequence(nodes, scope._replace(bound=dict.fromkeys(scope.bound)))

    def _fits(self, count: int, depth: int) -> bool:
        return count <= self._most and depth <= _DEEPEST

    def _sequence(self, nodes: Sequence[Node], scope: Scope) -> Writer:
        """Return a function that writes any number of nodes in order."""
        parts = (self._fine_parts if self._is_huge else self._long_parts)(nodes, scope)
        return parts[0] if len(parts) == 1 else partial(_run_all, parts)

    def _fine_parts(self, nodes: Sequence[Node], scope: Scope) -> list[Writer]:
        """Return writers for a huge template: one for each block, and for each run of text."""
        parts: list[Writer] = []
        for is_plain, run in groupby(nodes, lambda node: isinstance(node, (Text, Value))):
            if is_plain:
                pieces = [_used(node, scope) if isinstance(node, Value) else node for node in run]
                parts.append(partial(_write_plain, pieces))
            else:
                parts += (self._block(node, scope) for node in run)
        return parts

    def _long_parts(self, nodes: Sequence[Node], scope: Scope) -> list[Writer]:
        """Return writers that each take as many consecutive nodes as fit in one function."""
        parts: list[Writer] = []
        run: list[Node] = []
        room = self._most
        for node in nodes:
            count, depth = extent([node], scope.template)
            fits = self._fits(count, depth)
            if run and (count > room or not fits):
                parts.append(self._function(Compiler.write, run, scope))
                run, room = [], self._most
            if fits:
                run.append(node)
                room -= count
            else:
                parts.append(self._block(node, scope))
        if run:
            parts.append(self._function(Compiler.write, run, scope))
        return parts

    def _block(self, node: Node, scope: Scope) -> Writer:
        """Return a writer for a single node, splitting its body if need be."""
        if isinstance(node, For):
            return self._function(Compiler.write_loop, node, scope)
        if isinstance(node, Inject):
            return self._function(Compiler.write_injection, node, scope)
        if isinstance(node, If):
            arms = [(_used(arm, scope), self._sequence(arm.body, scope)) for arm in node.branches]
            return partial(_run_first, arms, self._sequence(node.otherwise, scope))
        if not isinstance(node, Include):
            return self._function(Compiler.write, [node], scope)
        inner = scope.entering(node)
        # Includes may double at every level, so each is compiled once for the same surroundings.
        key = (inner.template, id(scope.defaults), frozenset(scope.bound))
        if key not in self._included:
            part = self._sequence(inner.template.as_included(), inner)
            self._included[key] = part, scope.defaults  # which keeps its id taken
        return self._included[key][0]

    def _function(self, write: Callable[..., None], what: object, scope: Scope) -> Writer:
        """Compile `what` into a function of its own, using the Compiler method `write`."""
        source = FunctionSource("values, gaps, steps, out")
        compiler = Compiler(source, self.split, has_output=True)
        write(compiler, what, scope)
        compiler.flush()
        source.line("return")
        return source.build(GLOBALS)


def _used(node: Value | Branch, scope: Scope) -> _Used:
    """Return the name, default and `Use` of the variable that a tag reads."""
    name = node.path[0]
    return name, scope.defaults.get(name, MISSING), Use(node, scope.is_optional(name))


def _write_plain(
    pieces: Sequence[Any], values: Mapping[str, Any], gaps: Gaps | None, _: object, out: Output
) -> None:
    """Write texts and values to the Output directly, with no generated code."""
    for piece in pieces:
        if isinstance(piece, Text):
            out.write_text(piece)
        else:
            name, default, use = piece
            out.write(text(values.get(name, default), use, gaps), True, 0)


def _run_all(parts: Sequence[Writer], *state: object) -> None:
    for part in parts:
        part(*state)


def _run_first(
    arms: Sequence[tuple[_Used, Writer]],
    otherwise: Writer,
    values: Mapping[str, Any],
    gaps: Gaps | None,
    *state: object,
) -> None:
    """Run the first arm of an `#if` whose test is met, or else `otherwise`."""
    for (name, default, use), body in arms:
        if holds(values.get(name, default), use, gaps) != use.node.negated:
            body(values, gaps, *state)
            return
    otherwise(values, gaps, *state)
