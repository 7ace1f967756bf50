"""Translates the statements of a template, and the values that it writes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, TypeAlias

from scenebook.errors import TemplateError, needs_extra, raise_problems
from scenebook.formats.core.calls import Arguments
from scenebook.formats.core.jinja.conditions import choose
from scenebook.formats.core.jinja.expressions import NoPythonError, called_on, names_in
from scenebook.formats.core.jinja.scope import JinjaScope, Loop, NeedsRowsError
from scenebook.formats.core.pieces import (
    Inline,
    Piece,
    Value,
    for_each,
    if_defined,
    if_true,
    merged,
)
from scenebook.formats.core.source import ImportSource
from scenebook.template.filters import chained
from scenebook.template.tags import read_path

with needs_extra("formats", "Reading Jinja templates"):
    from jinja2 import Environment, TemplateSyntaxError, nodes

# Gives the scene of an included file, and the expressions that its variables stand for.
Includer: TypeAlias = Callable[[str], tuple[str, Mapping[str, str]]]
_Filters: TypeAlias = tuple[tuple[str, int | None], ...]

_SAME_FILTERS = ("upper", "lower", "capitalize", "trim", "length")
_MOST_BRANCHES = 250


def translate(source: ImportSource, text: str, line: int = 1, *, exact: bool = True) -> list[Piece]:
    """Return a Jinja template as pieces, or raise TemplateError for what a scene cannot hold.

    `line` is where the text starts in its file. Unless `exact`, values are written as JSON.
    """
    return _Translator(source, line, None, None, exact).run(_parse(source, text, line, {}))


def translate_with_arguments(
    source: ImportSource, text: str, arguments: Arguments, include: Includer | None
) -> list[Piece]:
    """Return a Jinja template as pieces, and add its expressions to `arguments`."""
    options = dict.fromkeys(source.options.jinja_options, True)
    tree = _parse(source, text, 1, options)
    if not options and tree != _parse(source, text, 1, {"trim_blocks": True}):
        source.notes.append(
            "Jinja was read with its defaults. If your Environment sets trim_blocks, lstrip_blocks "
            "or keep_trailing_newline, name each with --jinja-option."
        )
    arguments.reserve(names_in(tree))
    return _Translator(source, 1, arguments, include, exact=True).run(tree)


def _parse(
    source: ImportSource, text: str, line: int, options: Mapping[str, Any]
) -> nodes.Template:
    try:
        return Environment(**options).parse(text)
    except TemplateSyntaxError as error:
        reason = f"This is not valid Jinja: {error.message}"
        raise source.error(reason, line + error.lineno - 1) from None


class _Translator:
    def __init__(
        self,
        source: ImportSource,
        line: int,
        arguments: Arguments | None,
        include: Includer | None,
        exact: bool,
    ) -> None:
        self._source = source
        self._line = line - 1
        self._arguments = arguments
        self._includer = include
        self._exact = exact
        self._scope = JinjaScope(source, line, arguments, exact)
        self._refusals: list[TemplateError] = []
        self._names: set[str] = set()

    def run(self, tree: nodes.Template) -> list[Piece]:
        """Return a template's pieces, or raise all of its refusals together."""
        self._names = names_in(tree)
        pieces = merged(self._all(tree.body))
        raise_problems(sorted(self._refusals, key=lambda each: each.line or 0))
        return pieces

    def _all(self, body: Iterable[nodes.Node]) -> list[Piece]:
        """Return the pieces of these nodes, and record the refusals among them."""
        pieces: list[Piece] = []
        for node in body:
            try:
                pieces += self._statement(node)
            except TemplateError as error:
                self._refusals += error.problems or [error]
        return pieces

    def _statement(self, node: nodes.Node) -> list[Piece]:
        match node:
            case nodes.Output(nodes=parts):
                return self._all(parts)
            case nodes.If():
                return self._condition(node)
            case nodes.For():
                return self._loop(node)
            case nodes.Include(template=nodes.Const(value=str(name)), with_context=True):
                return self._include(node, name)
            case nodes.Stmt():
                raise self._scope.refusal(node)
        return self._written(node, ())

    def _condition(self, node: nodes.If) -> list[Piece]:
        """Return the pieces of an `{% if %}`, with its `elif` and `else` branches."""
        if len(node.elif_) > _MOST_BRANCHES:
            raise self._scope.refusal(node, "A condition this large")
        branches = [node, *node.elif_]
        bodies = []
        outcomes = [ExitStack() for _ in branches]
        with ExitStack() as passed:
            for branch, outcome in zip(branches, outcomes, strict=True):
                with self._scope.when(branch.test, True):
                    bodies.append(self._all(branch.body))
                passed.enter_context(outcome).enter_context(self._scope.when(branch.test, False))
            pieces = self._all(node.else_)
            for branch, body, outcome in reversed([*zip(branches, bodies, outcomes, strict=True)]):
                outcome.close()
                pieces = choose(self._scope, branch.test, body, pieces)
        return pieces

    def _written(self, node: nodes.Node, filters: _Filters) -> list[Piece]:
        """Return the pieces that write an expression's value, with these filters applied."""
        match node:
            case nodes.TemplateData(data=value) | nodes.Const(value=value) if (
                isinstance(value, str) or not filters
            ):
                return [chained(filters)(value) if filters else str(value)]
            case nodes.Concat(nodes=parts) if not filters:
                return self._all(parts)
            case nodes.CondExpr(test=test, expr1=then, expr2=otherwise):
                return self._choice(test, then, otherwise or nodes.Const(""), filters)
            case nodes.Or(left=left, right=right):
                return self._choice(left, left, right, filters)
            case nodes.And(left=left, right=right):
                return self._choice(left, right, left, filters)
            case nodes.Filter(node=nodes.Node() as inner, dyn_args=None, dyn_kwargs=None):
                if (pieces := self._filtered(node, inner, filters)) is not None:
                    return pieces
        return [self._value(self._scope.path(node), filters)]

    def _value(self, path: str, filters: _Filters) -> Value:
        written = [name if argument is None else f"{name}:{argument}" for name, argument in filters]
        plain = not self._exact or path == "loop.index"
        return Value(path, "|".join(written) or (None if plain else "str"))

    def _choice(
        self, test: nodes.Node, then: nodes.Node, otherwise: nodes.Node, filters: _Filters
    ) -> list[Piece]:
        """Return the pieces that write one of two expressions, as `a if test else b` does."""
        arms = []
        for arm, outcome in ((then, True), (otherwise, False)):
            with self._scope.when(test, outcome):
                arms.append(self._written(arm, filters))
        return choose(self._scope, test, *map(merged, arms))

    def _filtered(
        self, node: nodes.Filter, inner: nodes.Node, filters: _Filters
    ) -> list[Piece] | None:
        """Return the pieces for a Jinja filter, or None if we have no equivalent."""
        name = {"count": "length", "d": "default"}.get(node.name, node.name)
        keys = [each.key for each in node.kwargs]
        match name, [*node.args, *(each.value for each in node.kwargs)]:
            case "string", [] if filters and filters[0][0] not in ("length", "tojson"):
                return self._written(inner, filters)  # those make a text of it themselves
            case "safe" | "string", []:
                return self._written(inner, (("str", None), *filters) if filters else ())
            case _, [] if name in _SAME_FILTERS and not (name == "length" and filters):
                return self._written(inner, ((name, None), *filters))
            case "indent", [] | [nodes.Const(value=int())] if keys in ([], ["width"]):
                return self._written(inner, ((name, _number(node)), *filters))
            case "tojson", given if not self._exact:
                style = "json" if given else "compact"
                remark = f"|tojson becomes |{style}: the same data, in our spacing and unsorted."
                self._source.note(remark, self._line + node.lineno)
                return self._written(inner, ((style, None), *filters))
            case "tojson", [] | [nodes.Const(value=int())]:
                return self._written(inner, ((name, _number(node)), *filters))
            case "default", [] | [_] as given if keys in ([], ["default_value"]):
                fallback = self._written(given[0] if given else nodes.Const(""), filters)
                path = self._scope.tested_path(inner)
                return if_defined(path, [self._value(path, filters)], merged(fallback))
            case "default", [fallback_node, nodes.Const(value=True)] if keys in ([], ["boolean"]):
                return self._choice(inner, inner, fallback_node, filters)
            case "join", [] | [nodes.Const()] if not (filters or keys):
                return self._joined(inner, self._all(node.args))
        return None

    def _joined(self, items: nodes.Node, separator: list[Piece]) -> list[Piece]:
        """Return a loop that writes the items with a separator, as the `join` filter does."""
        step = ""
        if (
            isinstance(items, nodes.Filter)
            and items.name == "map"
            and items.node
            and not items.args
        ):
            match [(each.key, getattr(each.value, "value", None)) for each in items.kwargs]:
                case [("attribute", str() as attribute)] if read_path(attribute):
                    items, step = items.node, f".{attribute}"
        names, path = self._iteration(items, ["each"])
        after = if_true("loop.last", [], separator) if separator else []
        return for_each(names, self._walked(names, path), [self._value(f"each{step}", ()), *after])

    def _iteration(self, items: nodes.Node, names: list[str]) -> tuple[str, str]:
        """Return the names that a `#for` tag binds, and the path that it loops over."""
        match items, names:
            case nodes.Filter(name="list", node=nodes.Node() as inner), _:
                return self._iteration(inner, names)
            case _, [name] if mapping := called_on(items, "values"):
                return f"{self._unused('key')}, {name}", self._scope.path(mapping)
            case _, [name] if mapping := called_on(items, "keys"):
                return f"{name}, {self._unused('value')}", self._scope.path(mapping)
            case _, [key, value] if mapping := called_on(items, "items"):
                return f"{key}, {value}", self._scope.path(mapping)
            case _, [name]:
                return name, self._scope.path(items)
        return self._unused("_".join(names)), self._scope.path(items)

    def _unused(self, name: str) -> str:
        """Return a name that hides none in this template, nor a likely one in an included file."""
        name = f"_{name}"
        while name in self._names:
            name += "_"
        return name

    def _loop(self, node: nodes.For) -> list[Piece]:
        """Return the pieces of a `{% for %}`. If its body needs code, the caller passes rows."""
        targets = node.target.items if isinstance(node.target, nodes.Tuple) else [node.target]
        names = [each.name for each in targets if isinstance(each, nodes.Name)]
        is_nested = len(names) < len(targets)  # for (a, b), c in ...
        is_lone = isinstance(node.target, nodes.Tuple) and len(targets) == 1  # for (a,) in ...
        if node.recursive or is_nested or is_lone:
            raise self._scope.refusal(node, "A loop that is recursive, or unpacks in this way,")
        counts = any("loop" in names_in(each) for each in node.body)
        if node.test and (counts or node.else_):
            raise self._scope.refusal(node, "A loop with `if`, and with `else` or a use of `loop`,")
        otherwise = self._all(node.else_)
        bound, path = self._iteration(node.iter, names)
        paths = {name: name for name in names}
        if len(names) > 1 and "," not in bound:
            paths = {name: f"{bound}.{at}" for at, name in enumerate(names)}
        try:
            with self._scope.inside(Loop(paths)), ExitStack() as filtered:
                if node.test:
                    filtered.enter_context(self._scope.when(node.test, True))
                body = self._all(node.body)
                filtered.close()
                body = choose(self._scope, node.test, body, []) if node.test else body
        except NeedsRowsError:
            if self._scope.loops:
                raise
            bound = f"{names[-1]}_row"
            bound = self._unused(bound) if bound in self._names else bound
            loop = Loop(paths, bound, Arguments())
            with self._scope.inside(loop):
                body = self._all(node.body)
            try:
                path = self._scope.rows_for(node, loop)
            except NoPythonError as error:
                raise self._scope.refusal(error.node) from None
            return for_each(bound, path, body, otherwise)
        return for_each(bound, self._walked(bound, path), body, otherwise)

    def _walked(self, names: str, path: str) -> str:
        """Return a loop's path, with `|python` unless it is a mapping, which keeps its order."""
        return path if "," in names else self._scope.as_python(path)

    def _include(self, node: nodes.Include, name: str) -> list[Piece]:
        """Return the tag for an `{% include %}`, whose file becomes a scene of its own."""
        if self._includer is None or self._arguments is None:
            raise self._scope.refusal(node)
        try:
            scene, expressions = self._includer(name)
        except FileNotFoundError:
            if node.ignore_missing:
                return []
            reason = f"There is no {name!r} to include. Import the folder that its loader reads."
            raise self._source.error(reason, self._line + node.lineno) from None
        bound = [name for loop in self._scope.loops for name in loop.paths]
        if (bound and expressions) or any(self._scope.path_of(name) != name for name in bound):
            raise self._scope.refusal(node, "An include in a loop, where either has an expression,")
        if not self._arguments.adopt(expressions):
            raise self._scope.refusal(node, "An include whose expressions get this file's names")
        return [Inline(f"include {scene}")]


def _number(node: nodes.Filter) -> int | None:
    """Return a filter's whole-number argument, or None."""
    given = [*node.args, *(each.value for each in node.kwargs)]
    return int(given[0].value) if given and isinstance(given[0], nodes.Const) else None
