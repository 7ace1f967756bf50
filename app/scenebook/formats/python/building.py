"""Prompts that the code builds in steps, with `+=` or with `append` and `join`."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scenebook.formats.core.calls import last_name
from scenebook.formats.python.program import Program, Ref
from scenebook.formats.python.texts import ConditionalText, Text, Texts, joined


class Built(NamedTuple):
    """The whole text that a variable has after its `statements`: an assignment and its steps."""

    text: Text
    statements: tuple[ast.stmt, ...]
    is_list: bool


def step_of(statement: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """Return the `x` and the `y` of `x += y`, `x.append(y)` or `x.extend(y)`."""
    match statement:
        case ast.AugAssign(target=target, op=ast.Add(), value=value):
            return target, value
        case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend"), [value])):
            return target, value
    return None


class Builder:
    """Finds the steps that add to each variable, and joins them into one text."""

    def __init__(self, program: Program, texts: Texts) -> None:
        self._program = program
        self._texts = texts
        self.steps: dict[Ref, list[ast.AST]] = {}
        self._joins: dict[Ref, list[ast.expr]] = {}
        for node in program.scope:
            if (step := step_of(node)) and (ref := program.resolve(step[0])):
                self.steps.setdefault(ref, []).append(node)
            match node:
                case ast.Call(ast.Attribute(separator, "join"), [parts]) if ref := program.resolve(
                    parts
                ):
                    self._joins.setdefault(ref, []).append(separator)

    def is_built(self, ref: Ref) -> bool:
        """Return whether steps add to this text, or to this list that is joined into a text."""
        if ref not in self.steps:
            return False
        first = self.steps[ref][0]
        is_list = not isinstance(first, ast.AugAssign) or isinstance(first.value, ast.List)
        return not is_list or ref in self._joins

    def whole(
        self, ref: Ref, assignment: ast.stmt, start: ast.expr, following: Iterable[ast.stmt]
    ) -> Built | None:
        """Return the text, if the statements that follow its `start` are all of its steps."""
        steps = self.steps.get(ref, [])
        run = []
        for statement in following:
            if not self._only_adds(statement, ref):
                break
            run.append(statement)
        nodes = [node for statement in run for node in ast.walk(statement)]
        mentions = sum(self._program.resolve(node) == ref for node in nodes)
        if not run or not mentions == len(steps) == sum(bool(step_of(node)) for node in nodes):
            return None
        if not isinstance(start, ast.List):
            first = self._texts.text(start)
            if first is None:
                return None
            return Built(
                joined([first, *self._added(run, None)]), (assignment, *run), is_list=False
            )
        # A list counts only if the code does nothing with it but join it.
        joins = self._joins.get(ref, [])
        appends = sum(isinstance(each, ast.Expr) for each in steps)
        separator = self._texts.constant(joins[0]) if len(joins) == 1 else None
        if separator is None or len(self._program.loads[ref]) != appends + 1:
            return None
        if not start.elts and isinstance(run[0], ast.If):
            return None  # whether a separator comes first would depend on the condition
        try:
            pieces = [*self._items(start, separator), *self._added(run, separator)]
        except _ComputedListError:
            return None
        return Built(joined(pieces[1:]), (assignment, *run), is_list=True)

    def _only_adds(self, statement: ast.stmt, ref: Ref) -> bool:
        """Return whether a statement only adds to the variable, perhaps under an `if`."""
        if isinstance(statement, ast.If):
            # The new call repeats the test for each value under it, so the test must run no code.
            effects = ast.Call | ast.Await | ast.NamedExpr | ast.Yield | ast.YieldFrom
            is_plain = not any(isinstance(each, effects) for each in ast.walk(statement.test))
            arms = statement.body + statement.orelse
            return is_plain and all(self._only_adds(each, ref) for each in arms)
        step = step_of(statement)
        return step is not None and self._program.resolve(step[0]) == ref

    def _added(self, statements: list[ast.stmt], separator: str | None) -> Iterator[Text]:
        """Yield the texts that these steps add, each after a list's `separator`."""
        for statement in statements:
            if isinstance(statement, ast.If):
                arms = (statement.body, statement.orelse)
                yield [
                    ConditionalText(
                        statement.test, *(joined(self._added(a, separator)) for a in arms)
                    )
                ]
            elif step := step_of(statement):
                if separator is None:
                    yield self._text(step[1])
                elif isinstance(statement, ast.Expr) and _method(statement) == "append":
                    yield [separator]
                    yield self._text(step[1])
                else:
                    yield from self._items(step[1], separator)

    def _items(self, node: ast.expr, separator: str) -> Iterator[Text]:
        if not isinstance(node, ast.List) or any(isinstance(e, ast.Starred) for e in node.elts):
            raise _ComputedListError
        for item in node.elts:
            yield [separator]
            yield self._text(item)

    def _text(self, node: ast.expr) -> Text:
        text = self._texts.text(node)
        return self._texts.added_value(node) if text is None else text


def _method(statement: ast.Expr) -> str:
    return last_name(statement.value.func) if isinstance(statement.value, ast.Call) else ""


class _ComputedListError(Exception):
    """A step adds a number of items that the source does not tell."""
