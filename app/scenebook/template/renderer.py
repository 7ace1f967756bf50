"""Walks a template's tree with a set of values. This walk defines what a template means."""

import enum
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from scenebook.errors import a_kind
from scenebook.template import limits
from scenebook.template.filters import FILTERS
from scenebook.template.messages import as_messages, image_part
from scenebook.template.nodes import (
    Branch,
    EndOfLines,
    For,
    If,
    Image,
    Include,
    Inject,
    Messages,
    Node,
    Role,
    Text,
    Value,
)
from scenebook.template.output import Filled, Output, Request, TooLargeError
from scenebook.template.tree import Template
from scenebook.template.values import (
    MISSING,
    UnusableValueError,
    as_sequence,
    read_step,
    to_bare_text,
    to_text,
)

_Reader = Value | Branch | For | Messages | Image
_FEW_NODES = 10_000  # fewer are as quick to run as to measure


class Renderer:
    """One render. Afterwards `output` holds the result, and `missing` the paths that led nowhere.

    With `keep_unfilled`, a placeholder that has no value is left as it was written.
    """

    def __init__(
        self,
        template: Template,
        values: Mapping[str, Any],
        optional: Collection[str],
        *,
        keep_unfilled: bool = False,
    ) -> None:
        self.output = Output()
        self.missing: dict[str, None] = {}
        self._scope = dict(values)
        self._optional = optional
        self._keep_unfilled = keep_unfilled
        self._loop_names: list[str] = []
        self._steps = 0
        self._floors: dict[tuple[int, frozenset[str]], tuple[int, int]] = {}
        if template.includes and template.node_count > _FEW_NODES:
            self._least_work([*template.system, *template.user], template, frozenset())
        for role, nodes in (("system", template.system), ("user", template.user)):
            self.output.start(role, by_tag=False)
            self._run(nodes, template)
        self.output.start("", by_tag=False)

    def _run(self, nodes: Sequence[Node], template: Template) -> None:
        output = self.output
        self._steps += len(nodes) + 1
        for node in nodes:
            if type(node) is Text:
                output.write_text(node)
            elif type(node) is Value:
                output.write_value(self._text(node))
            elif isinstance(node, If):
                self._run(self._chosen(node), template)
            elif isinstance(node, For):
                self._loop(node, template)
            elif isinstance(node, Include):
                included = template.includes[node.ref]
                self._run(included.as_included(), included)
            elif isinstance(node, EndOfLines):
                output.end_lines()
            elif isinstance(node, Role):
                output.start(node.role, by_tag=True)
            elif isinstance(node, Inject):
                output.write_value(Request(node, self._argument(node)))
            elif isinstance(node, Messages | Image):
                self._attach(node)

    def _find(self, node: _Reader) -> Any:
        value = self._scope.get(node.path[0], MISSING)
        try:
            for step in node.path[1:]:
                if value is None or value is MISSING:
                    return MISSING
                value = read_step(value, step)
        except UnusableValueError as error:
            raise _unusable(node, error) from None
        return value

    def _need(self, node: _Reader) -> Any:
        """The value, noting a gap unless the whole of an optional variable was left out."""
        value = self._find(node)
        if value is MISSING and not self._keep_unfilled:
            name = node.path[0]
            left_out = self._scope.get(name) is None and name not in self._loop_names
            if not (left_out and name in self._optional):
                self.missing[".".join(node.path)] = None
        return value

    def _argument(self, node: Inject) -> tuple[str | Filled, ...]:
        """An absent value is no argument at all, unless that would move a later value."""
        pieces: list[str | Filled] = []
        given = 0
        for piece in node.argument:
            if isinstance(piece, Text):
                pieces.append(piece.text)
                continue
            text, value = self._text(piece, to_bare_text), self._find(piece)
            pieces.append(Filled(text))
            if text or not (value is None or value is MISSING):
                given = len(pieces)
        return (*pieces[:given], *(each for each in pieces[given:] if isinstance(each, str)))

    def _text(self, node: Value, write: Callable[[object], str] = to_text) -> str:
        value = self._need(node)
        if value is MISSING:
            return node.written if self._keep_unfilled else ""
        try:
            for name, argument in node.filters:
                too_long = isinstance(value, str) and len(value) > limits.RENDERED_BYTES
                if too_long and name != "truncate":
                    raise TooLargeError
                value = FILTERS[name](value, argument)
            return write(value)
        except UnusableValueError as error:
            raise _unusable(node, error) from None

    def _chosen(self, node: If) -> list[Node]:
        branch = next(filter(self._holds, node.branches), None)
        return branch.body if branch else node.otherwise

    def _holds(self, branch: Branch) -> bool:
        self._steps += 1
        value = self._find(branch)
        value = None if value is MISSING else value
        try:
            if branch.equals is None:
                return bool(value) != branch.negated
            value = value.value if isinstance(value, enum.Enum) else value
            return bool(value == branch.equals[0]) != branch.negated
        except (TypeError, ValueError):  # an array or a data frame
            fault = f"is {a_kind(value)}, which is neither true nor false; pass a list"
            raise _unusable(branch, fault) from None

    def _attach(self, node: Messages | Image) -> None:
        value = self._need(node)
        absent = value is MISSING or value is None or (isinstance(value, str | bytes) and not value)
        try:
            if isinstance(node, Messages):
                self.output.splice([] if absent else as_messages(value))
            elif not absent:
                self.output.write_value(image_part(value))
        except UnusableValueError as error:
            raise _unusable(node, error) from None

    def _loop(self, node: For, template: Template) -> None:
        items = _items(node, self._need(node))
        if not self._loop_names:
            steps, size = self._least_work([node], template, frozenset())
            if self.output.size + size > limits.RENDERED_BYTES:
                raise TooLargeError
            if self._steps + steps > limits.LOOP_STEPS:
                raise _too_many_steps(node)
        scope = self._scope
        hidden = {name: scope.get(name, MISSING) for name in (node.item, "loop")}
        self._loop_names += hidden
        for index, item in enumerate(items, 1):
            if self._steps > limits.LOOP_STEPS:
                raise _too_many_steps(node)
            scope[node.item] = item
            scope["loop"] = {"index": index, "first": index == 1, "last": index == len(items)}
            self._run(node.body, template)
        del self._loop_names[-2:]
        for name, value in hidden.items():
            scope[name] = value
            if value is MISSING:
                del scope[name]

    def _least_work(
        self, nodes: Sequence[Node], template: Template, bound: frozenset[str]
    ) -> tuple[int, int]:
        """A floor on steps and characters, so that what multiplies is refused before it is run.

        `bound` holds the names of loop items, whose values are not known yet.
        """
        steps, size = len(nodes), 0
        for node in nodes:
            times, inner = 1, (0, 0)
            if isinstance(node, Text):
                size += len(node.text) - 2 * node.before_tag_line
            elif isinstance(node, Value) and node.path[0] not in bound:
                size += len(self._text(node))
            elif isinstance(node, If) and all(arm.path[0] not in bound for arm in node.branches):
                inner = self._least_work(self._chosen(node), template, bound)
            elif isinstance(node, For) and node.path[0] not in bound:
                items = self._find(node)
                if isinstance(items, list | tuple | range) and (times := len(items)):
                    steps += times
                    inner = self._least_work(node.body, template, bound | {node.item, "loop"})
            elif isinstance(node, Include):
                included = template.includes[node.ref]
                if (key := (id(included), bound)) not in self._floors:
                    self._floors[key] = self._least_work(included.as_included(), included, bound)
                inner = self._floors[key]
            steps, size = steps + times * inner[0], size + times * inner[1]
            if size > limits.RENDERED_BYTES:
                raise TooLargeError
        return steps, size


def _items(node: For, value: Any) -> Sequence[Any]:
    if value is None or value is MISSING:
        return ()
    if isinstance(value, Iterator):
        raise _unusable(node, "is an iterator, which can be read only once; pass a list")
    if (items := as_sequence(value)) is None:
        raise _unusable(node, f"must be a list to loop over, not {a_kind(value)}")
    return items


def _unusable(node: _Reader, fault: object) -> Exception:
    return node.error(f"The value of {'.'.join(node.path)!r} {fault}.")


def _too_many_steps(node: For) -> Exception:
    return node.error(
        f"Loops take more than {limits.LOOP_STEPS:,} steps. Nest them less, or pass fewer items."
    )
