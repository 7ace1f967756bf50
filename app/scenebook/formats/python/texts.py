"""Works out the text of an expression, as far as the source alone tells it."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, TypeAlias

from scenebook.formats.core.calls import last_name
from scenebook.formats.python.program import Program, Ref
from scenebook.prompts.credentials import holds_credential
from scenebook.template import limits


class Named(NamedTuple):
    """The text of a constant. `load` is where another text names it, and `value` defines it."""

    text: str
    load: ast.expr
    value: ast.expr


class ConditionalText(NamedTuple):
    """Text that an `if` statement adds."""

    test: ast.expr
    then: "Text"
    otherwise: "Text"


# A FormattedValue is a place where a value goes in.
Text: TypeAlias = list[str | Named | ConditionalText | ast.FormattedValue]

DEDENTS: dict[str, Callable[[str], str]] = {"dedent": textwrap.dedent, "cleandoc": inspect.cleandoc}
_STANDARD_DEDENTS = (Ref(None, ("textwrap", "dedent")), Ref(None, ("inspect", "cleandoc")))
STRIPS = ("strip", "lstrip", "rstrip")


def constant_of(text: Text | None) -> str | None:
    """Return the string, if no value goes into it."""
    if text is None or not all(isinstance(part, str | Named) for part in text):
        return None
    return prose_of(text)


def parts_of(text: Text) -> Iterator[str | Named | ast.FormattedValue]:
    """Yield every part of a text, from both arms of each choice."""
    for part in text:
        yield from (
            parts_of(part.then + part.otherwise) if isinstance(part, ConditionalText) else [part]
        )


def prose_of(text: Text, hole: str = " ") -> str:
    """Return all the wording of a text, with `hole` where a value goes in."""
    return "".join(
        part if isinstance(part, str) else part.text if isinstance(part, Named) else hole
        for part in parts_of(text)
    )


class Texts:
    """Works out texts from literals and constants, which are assigned once, outside any function.

    A credential is no constant here. It stays in the code, and reaches a prompt as a variable.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants: dict[ast.expr, str | None] = {}

    def _named(self, node: ast.expr) -> Text | None:
        """Return the text of the constant that an expression names, or None."""
        program = self._program
        ref = program.resolve(node)
        value = program.value_of(ref)
        if not (ref and value) or program.function_of(value) or program.may_differ(node):
            return None
        if value not in self._constants:
            self._constants[value] = None  # two modules may define it by each other
            text = self.constant(value)
            is_secret = text is not None and holds_credential(ref.steps[-1].strip("'"), text)
            self._constants[value] = None if is_secret else text
        text = self._constants[value]
        return None if text is None else [Named(text, node, value)]

    def constant(self, node: ast.expr) -> str | None:
        """Return an expression's string, or None if the source alone does not tell it."""
        return constant_of(self.text(node))

    def text(self, node: ast.expr) -> Text | None:
        """Return an expression's wording and the places of its values, or None if it is no text."""
        match node:
            case ast.Constant(value=str(text)):
                return [text]
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._named(node)
            case ast.JoinedStr(values=values):
                return joined(map(self._in_f_string, values))
            case ast.BinOp(op=ast.Add()):
                operands = []
                while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
                    operands.append(node.right)
                    node = node.left
                return self._concatenated([node, *reversed(operands)], "")
            case ast.BinOp(op=ast.Mult(), left=left, right=ast.Constant(value=int(times))):
                unit = self.constant(left)
                return [unit * times] if unit and len(unit) * times < limits.MB else None
            case ast.Call(func=function, args=given, keywords=[]):
                return self._result(function, given)
        return None

    def _in_f_string(self, node: ast.expr) -> Text:
        if not isinstance(node, ast.FormattedValue):
            return self.text(node) or []
        is_plain = node.conversion < 0 and node.format_spec is None
        text = self.text(node.value) if is_plain else None
        return [node] if text is None or constant_of(text) is None else text

    def _concatenated(self, operands: list[ast.expr], separator: str) -> Text | None:
        """Return the operands joined by `separator`, or None if none of them is a text."""
        texts = [self.text(each) for each in operands]
        if all(each is None for each in texts) or any(isinstance(n, ast.Starred) for n in operands):
            return None
        parts: list[Text] = []
        for operand, text in zip(operands, texts, strict=True):
            parts.append([separator])
            parts.append(self.added_value(operand) if text is None else text)
        return joined(parts[1:])

    def added_value(self, node: ast.expr) -> Text:
        """Return the place of a string that `+` or `join` adds to a text."""
        if self._program.may_be_enum_member(node):  # adding gives its value, and a field its name
            node = ast.BinOp(ast.Constant(""), ast.Add(), node)
        return [ast.FormattedValue(node, -1)]

    def _result(self, function: ast.expr, given: list[ast.expr]) -> Text | None:
        """Return the text that a call of `dedent`, `join` or `strip` gives, or else None."""
        name = last_name(function)
        match function, given:
            case _, [argument] if name in DEDENTS:
                if self._program.resolve(function) not in _STANDARD_DEDENTS:
                    return None
                # Where a value goes in, the margin depends on that value's own lines.
                constant = self.constant(argument)
                return None if constant is None else [DEDENTS[name](constant)]
            case ast.Attribute(value=owner, attr="join"), [ast.List(items) | ast.Tuple(items)]:
                separator = self.constant(owner)
                return None if separator is None else self._concatenated(items, separator)
            case ast.Attribute(value=owner), [] | [ast.Constant(value=str())] if name in STRIPS:
                return _stripped(self.text(owner), name, self.constant(given[0]) if given else None)
        return None


def _stripped(text: Text | None, method: str, characters: str | None) -> Text | None:
    """Return the text without its edges, or None if stripping could reach into a value."""
    if (constant := constant_of(text)) is not None:
        kept = getattr(constant, method)(characters)
        return text if kept == constant else [kept]
    if not text:
        return None
    text = list(text)
    for side, at in (("lstrip", 0), ("rstrip", -1)):
        if method in ("strip", side):
            edge = constant_of([text[at]])
            if not edge or not (kept := getattr(edge, side)(characters)):
                return None
            text[at] = text[at] if kept == edge else kept
    return text


def joined(texts: Iterable[Text]) -> Text:
    """Return several texts as one. Raises TooLargeError if it is too long for a template."""
    parts = [part for text in texts for part in text if part != ""]
    if sum(len(constant_of([part]) or "") for part in parts) > limits.TEMPLATE_BYTES:
        raise limits.TooLargeError  # constants that double each other grow fast
    whole: Text = []
    for is_literal, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        whole += ["".join(map(str, run))] if is_literal else run
    return whole
