"""Works out the text of an expression, as far as the source alone tells it."""

import ast
import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeAlias

from scenebook.formats.core.calls import last_name
from scenebook.prompts.credentials import holds_credential
from scenebook.template import limits

# Literal text, and the places where a value goes in.
Text: TypeAlias = list[str | ast.FormattedValue]

DEDENTS: dict[str, Callable[[str], str]] = {"dedent": textwrap.dedent, "cleandoc": inspect.cleandoc}
_STRIPS = ("strip", "lstrip", "rstrip")


def constant_of(text: Text | None) -> str | None:
    """The string, if no value goes into it."""
    if text is None or not all(isinstance(part, str) for part in text):
        return None
    return "".join(map(str, text))


class Texts:
    """Knows the constants of a module: names that it binds once, outside any function.

    A credential does not count as one. It stays in the code, and reaches a prompt as a variable.
    """

    def __init__(self, module: ast.Module) -> None:
        bindings = Counter(filter(None, map(_bound_name, ast.walk(module))))
        self._constants: dict[str, str] = {}
        classes = (each.body for each in module.body if isinstance(each, ast.ClassDef))
        for statement in (*module.body, *(each for body in classes for each in body)):
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ) if bindings[name] == 1 and (constant := self.constant(value)) is not None:
                    if not holds_credential(name, constant):
                        self._constants[name] = constant

    def constant(self, node: ast.expr) -> str | None:
        return constant_of(self.text(node))

    def text(self, node: ast.expr) -> Text | None:
        match node:
            case ast.Constant(value=str(text)):
                return [text]
            case ast.Name(id=name) if name in self._constants:
                return [self._constants[name]]
            case ast.JoinedStr(values=values):
                return _joined(map(self._in_f_string, values))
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
        constant = self.constant(node.value) if is_plain else None
        return [node if constant is None else constant]

    def _concatenated(self, operands: list[ast.expr], separator: str) -> Text | None:
        texts = [self.text(each) for each in operands]
        if all(each is None for each in texts) or any(isinstance(n, ast.Starred) for n in operands):
            return None
        parts: list[Text] = []
        for operand, text in zip(operands, texts, strict=True):
            parts += [separator], [ast.FormattedValue(operand, -1)] if text is None else text
        return _joined(parts[1:])

    def _result(self, function: ast.expr, given: list[ast.expr]) -> Text | None:
        name = last_name(function)
        match function, given:
            case _, [argument] if name in DEDENTS:
                # Where a value goes in, the margin depends on that value's own lines.
                constant = self.constant(argument)
                return None if constant is None else [DEDENTS[name](constant)]
            case ast.Attribute(value=owner, attr="join"), [ast.List(items) | ast.Tuple(items)]:
                separator = self.constant(owner)
                return None if separator is None else self._concatenated(items, separator)
            case ast.Attribute(value=owner), [] | [ast.Constant(value=str())] if name in _STRIPS:
                return _stripped(self.text(owner), name, self.constant(given[0]) if given else None)
        return None


def _stripped(text: Text | None, method: str, characters: str | None) -> Text | None:
    """None if it could reach into a value."""
    if not text or constant_of(text) is not None:
        return text and [getattr(constant_of(text), method)(characters)]
    text = list(text)
    for side, at in (("lstrip", 0), ("rstrip", -1)):
        if method in ("strip", side):
            edge = text[at]
            if not isinstance(edge, str) or not (kept := getattr(edge, side)(characters)):
                return None
            text[at] = kept
    return text


def _joined(texts: Iterable[Text]) -> Text:
    parts = [part for text in texts for part in text if part != ""]
    if sum(len(part) for part in parts if isinstance(part, str)) > limits.TEMPLATE_BYTES:
        raise limits.TooLargeError  # constants that double each other grow fast
    joined: Text = []
    for is_literal, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += ["".join(map(str, run))] if is_literal else run
    return joined


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name
    name_given = getattr(node, "name", None)  # a function, a class, or a caught exception
    return name_given if isinstance(name_given, str) else None
