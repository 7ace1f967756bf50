"""What the names of a Jinja template stand for, and the variables that its expressions become."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from scenebook.errors import TemplateError, needs_extra
from scenebook.formats.core.calls import Arguments
from scenebook.formats.core.jinja.expressions import NoPythonError, names_in, python_of
from scenebook.formats.core.source import WORK_IT_OUT, ImportSource
from scenebook.template.tags import AS_PYTHON

with needs_extra("formats", "Reading Jinja templates"):
    from jinja2 import nodes

_LOOP_FIELDS = ("index", "first", "last")
_DICT_METHODS = frozenset(name for name in dir(dict) if not name.startswith("_"))
_NAMES = {
    **dict.fromkeys(("Assign", "AssignBlock"), "{% set %}"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "FloorDiv", "Mod", "Pow", "Neg"), "Arithmetic"),
    **{"Call": "A function or method call", "Compare": "This comparison", "Getitem": "This index"},
    **{"FilterBlock": "{% filter %}", "CallBlock": "{% call %}", "FromImport": "{% import %}"},
}


class NeedsRowsError(Exception):
    """An expression reads the outermost loop's item, so its caller must work it out for each."""


@dataclass(slots=True)
class Loop:
    """A loop being translated. `paths` gives the path at which each of its names is read.

    With `columns`, the caller passes a `row` of worked-out values in place of each item.
    """

    paths: dict[str, str]
    row: str = ""
    columns: Arguments | None = None
    # The conditions around the current place, within this loop: each a test and its outcome.
    conditions: list[tuple[nodes.Node, bool]] = field(default_factory=list)


class JinjaScope:
    """The loops and conditions around the place being translated.

    An expression becomes one of the `arguments`, or is refused if there are none.
    """

    def __init__(
        self, source: ImportSource, line: int, arguments: Arguments | None, exact: bool
    ) -> None:
        self._exact = exact
        self._source = source
        self._line = line - 1
        self.loops: list[Loop] = []
        self._top = Loop({}, columns=arguments)

    def as_python(self, path: str) -> str:
        """Return the path with `|python` if NaN, enums and sets must be judged as Jinja does."""
        return path + AS_PYTHON if self._exact and not path.startswith("loop.") else path

    def tested_path(self, node: nodes.Node) -> str:
        """Return the path for a test. `x[0]` becomes a variable, since `x` may be a text."""
        if isinstance(node, nodes.Getitem) and isinstance(getattr(node.arg, "value", None), int):
            with suppress(NoPythonError):
                return self.variable_for(node)
        return self.path(node)

    def path(self, node: nodes.Node) -> str:
        """Return the path at which the template reads an expression's value."""
        steps: list[str] = []
        root = node
        while isinstance(root, nodes.Getattr | nodes.Getitem):
            step = root.attr if isinstance(root, nodes.Getattr) else getattr(root.arg, "value", "")
            is_step = type(step) is int or (isinstance(step, str) and step.isidentifier())
            if not is_step:
                break
            if isinstance(root, nodes.Getattr) and root.attr in _DICT_METHODS:
                self._source.note(
                    f"Of a dict, .{step} now reads the key {step!r}, where Jinja found the method.",
                    self._line + root.lineno,
                )
            steps, root = [str(step), *steps], root.node
        if isinstance(root, nodes.Name):
            if root.name == "loop" and not (self.loops and steps[:1] and steps[0] in _LOOP_FIELDS):
                raise self.refusal(node, ".".join(["loop", *steps]))
            return ".".join([self.path_of(root.name), *steps])
        try:
            return self.variable_for(node)
        except NoPythonError as error:
            raise self.refusal(error.node) from None

    def refusal(self, node: nodes.Node, construct: str | None = None) -> TemplateError:
        """Return the error for a node that a scene cannot hold. `construct` describes it."""
        kind = type(node).__name__
        if isinstance(node, nodes.Filter | nodes.Test):
            described = f"The {kind.lower()} {node.name!r}"
        elif isinstance(node, nodes.Stmt):
            described = f"{{% {kind.lower()} %}}"
        else:
            described = "This expression"
        construct = construct or _NAMES.get(kind, described)
        return self._source.inexpressible(construct, WORK_IT_OUT, self._line + (node.lineno or 1))

    def path_of(self, name: str) -> str:
        """Return the path of a name, which a surrounding loop may bind."""
        loop = next((loop for loop in reversed(self.loops) if name in loop.paths), None)
        if loop and loop.columns:
            return f"{loop.row}.{loop.columns.name_for(name)}"
        return loop.paths[name] if loop else name

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[None]:
        """Translate the block's nodes as the body of this loop."""
        self.loops.append(loop)
        try:
            yield
        finally:
            self.loops.pop()

    @contextmanager
    def when(self, test: nodes.Node, outcome: bool) -> Iterator[None]:
        """Translate the block's nodes as reached only when `test` has this outcome."""
        conditions = (self.loops[-1] if self.loops else self._top).conditions
        conditions.append((test, outcome))
        try:
            yield
        finally:
            conditions.pop()

    def variable_for(self, node: nodes.Node) -> str:
        """Add an expression to the call's arguments, and return the path of its value."""
        names = names_in(node)
        inner = {"loop", *(name for loop in self.loops[1:] for name in loop.paths)}
        if self._top.columns is None or not names.isdisjoint(inner):
            raise NoPythonError(node)
        expression = python_of(node)
        if not self.loops or names.isdisjoint(self.loops[0].paths):
            return self._named(self._top, node, expression, expression)
        if self.loops[0].columns is None:
            raise NeedsRowsError
        return f"{self.loops[0].row}.{self._named(self.loops[0], node, expression, expression)}"

    def rows_for(self, node: nodes.For, loop: Loop) -> str:
        """Add an argument with a row for each item of a loop, and return its name."""
        assert loop.columns is not None
        cells = ", ".join(f"{name!r}: {code}" for name, code in loop.columns.expressions.items())
        test = f" if {python_of(node.test)}" if node.test else ""
        rows = f"[{{{cells}}} for {python_of(node.target)} in {python_of(node.iter)}{test}]"
        return self._named(self._top, node, rows, f"{loop.row}s")

    def _named(self, loop: Loop, node: nodes.Node, expression: str, like: str) -> str:
        """Add an argument that is worked out only under the current conditions; return its name."""
        assert loop.columns is not None
        tests = []
        for test, outcome in loop.conditions:
            with suppress(NoPythonError):
                if "loop" not in names_in(test):
                    tests.append(python_of(test) if outcome else f"not {python_of(test)}")
        guarded = f"{expression} if {' and '.join(tests)} else None" if tests else expression
        try:
            return loop.columns.name_for(ast.unparse(ast.parse(guarded)), like)
        except SyntaxError:  # a name that Python reserves
            raise NoPythonError(node) from None
