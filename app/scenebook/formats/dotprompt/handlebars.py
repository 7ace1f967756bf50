"""Translates Handlebars, with the helpers that Dotprompt adds to it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from scenebook.errors import needs_extra
from scenebook.formats.core.chat import image, role_named, variable_named
from scenebook.formats.core.pieces import (
    Inline,
    Piece,
    Role,
    Splice,
    Value,
    for_each,
    if_equal,
    if_true,
    merged,
)
from scenebook.formats.core.source import WORK_IT_OUT
from scenebook.formats.dotprompt.handlebars_tree import Tree
from scenebook.template import limits

with needs_extra("formats", "Importing Dotprompt files"):
    import dotpromptz_handlebars as hbs

_WORDS = {"true": True, "false": False, "null": None, "undefined": None}
_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]{1,15})?")
_STEP = re.compile(r"\[[^\]]*\]|\.\.|[^./]+")
# A partial that is written out in place may call others, each several times.
_MOST_NODES = 20_000


class Constant(NamedTuple):
    """A literal in a tag, such as `"text"`, `3` or `true`."""

    value: Any


# A variable's path, a constant, or "" for the whole of the input.
Operand: TypeAlias = str | Constant


class Partial(NamedTuple):
    """A parsed partial. `include` imports it as a scene, and returns that scene's name."""

    tree: Tree
    include: Callable[[], str]


class _Context(NamedTuple):
    """The value of `this`, and the values that a partial's caller has laid over it."""

    base: Operand = ""
    given: Mapping[str, Operand] = {}


@dataclass(frozen=True, slots=True)
class _Scope:
    """The contexts, block parameters, loop items and partials in force at one place."""

    tree: Tree
    contexts: tuple[_Context, ...] = (_Context(),)
    parameters: Mapping[str, Operand | None] = field(default_factory=dict)
    items: tuple[str, ...] = ()
    inline: Mapping[str, tuple[Tree, list[hbs.Node]]] = field(default_factory=dict)
    calls: tuple[str, ...] = ()

    def within(self, base: Operand, names: Sequence[str]) -> "_Scope":
        """Return the scope inside an `#each` or `#with` block, where `this` is `base`."""
        # A second block parameter is the index or key, which we do not have.
        parameters = {**self.parameters, **dict(zip(names, (base, None), strict=False))}
        return replace(self, contexts=(*self.contexts, _Context(base)), parameters=parameters)


class _InexpressibleError(Exception):
    """Holds the advice; the caller knows the tag and its line."""


class Translator:
    """Translates Handlebars to pieces. `optional` collects the variables that may be left out.

    `partial` finds a partial by name. `types` gives the declared type of each input, which decides
    what `{{#name}}` means.
    """

    def __init__(
        self, partial: Callable[[str], Partial | None], types: Mapping[str, Any] | None = None
    ) -> None:
        self.optional: list[str] = []
        self._partial = partial
        self._types = types or {}
        self._spellings: dict[str, str] = {}
        self._count = 0

    def translate(self, tree: Tree) -> list[Piece]:
        """Return a template's pieces, or raise TemplateError for a tag with no equivalent."""
        if tag := next(tree.chained_tags(), None):
            raise tree.source.inexpressible(str(tag), "Nest a block inside {{else}}.", tag.line)
        return merged(self._all(tree.nodes, _Scope(tree)))

    def _all(self, nodes: list[hbs.Node], scope: _Scope) -> list[Piece]:
        defined = [node for node in nodes if isinstance(node, hbs.InlinePartial)]
        inline = {node.name: (scope.tree, node.body) for node in defined}
        scope = replace(scope, inline={**scope.inline, **inline}) if inline else scope
        self._count += len(nodes)
        pieces: list[Piece] = []
        for node in nodes:
            try:
                pieces += self._node(node, scope)
            except _InexpressibleError as error:
                tag = scope.tree.tag(node)
                raise scope.tree.source.inexpressible(str(tag), str(error), tag.line) from None
        return pieces

    def _node(self, node: hbs.Node, scope: _Scope) -> list[Piece]:
        match node:
            case hbs.Text():
                return [node.value]
            case hbs.InlinePartial():
                return []
            case hbs.Mustache():
                return self._mustache(node, scope)
            case hbs.Block():
                return self._block(node, scope)
            case hbs.Partial():
                return self._call(node, scope)
        raise _InexpressibleError("Write its text out in place.")

    def _mustache(self, node: hbs.Mustache, scope: _Scope) -> list[Piece]:
        """Return the pieces of a `{{...}}` tag: a value, or one of Dotprompt's helpers."""
        source, line = scope.tree.source, scope.tree.tag(node).line
        name, named = node.call["name"], node.call["hash"]
        if name in ("role", "json") and node.call["args"]:
            operand = self._operand(node.call["args"][0], scope)
            if name == "json":
                return [self._json(operand, named.get("indent", "0").strip("\"'"))]
            if isinstance(operand, Constant):
                return [role_named(source, operand.value, line)]
            pieces: list[Piece] = [Role("user")]
            for role, ours in (("model", "assistant"), ("system", "system")):
                pieces = if_equal(self._variable(operand), role, [Role(ours)], pieces)
            return pieces
        if name == "history":
            self.optional.append(self._root("history", "{{history}}", scope))
            return [Splice("history"), Role("assistant")]
        if name == "media" and "url" in named:
            if not re.match("[\"']image/", named.get("contentType", '"image/')):
                raise _InexpressibleError(
                    "Its contentType need not be an image, and other media come in a "
                    "<<#messages>> list. If it always is one, remove contentType."
                )
            return [image(source, [self._output(self._operand(named["url"], scope))], line)]
        if name == "section":
            raise _InexpressibleError("Replace it with a variable for what is inserted there.")
        if node.call["args"] or named:
            raise _InexpressibleError(f"The helper {name!r} is code. {WORK_IT_OUT}")
        return [self._output(self._operand(name, scope))]

    def _output(self, operand: Operand) -> str | Value:
        """Return the piece that writes a variable or a constant."""
        if not isinstance(operand, Constant):
            return Value(self._variable(operand))
        value = "" if operand.value is None else operand.value
        return value if isinstance(value, str) else json.dumps(value)

    def _json(self, operand: Operand, indent: str) -> Piece:
        if isinstance(operand, Constant):
            return json.dumps(operand.value, ensure_ascii=False)
        if indent not in ("0", "2"):
            raise _InexpressibleError("Use indent=2, or no indent.")
        return Value(self._variable(operand), "json" if indent == "2" else "compact")

    def _block(self, node: hbs.Block, scope: _Scope) -> list[Piece]:
        """Return the pieces of a block such as `#if`, `#each`, `#with` or `#ifEquals`."""
        name, written = node.call["name"], node.call["args"]
        if not written:  # a bare section, whose meaning depends on its value
            kinds = {"array": "each", "boolean": "if", "object": "with"}
            declared = self._types.get(name) if len(scope.contexts) == 1 else None
            name, written = kinds.get(str(declared), ""), [name]
            if not name:
                raise _InexpressibleError("Write it as #if, #unless, #each or #with.")
        if name not in ("if", "unless", "each", "with", "ifEquals", "unlessEquals"):
            raise _InexpressibleError(f"The helper {name!r} is code. {WORK_IT_OUT}")
        if node.call["hash"] or len(written) != (2 if name.endswith("Equals") else 1):
            raise _InexpressibleError(f"Give #{name} only its usual arguments. {WORK_IT_OUT}")
        operands = [self._operand(each, scope) for each in written]
        otherwise = self._all(node.inverse, scope)
        if name == "each":
            path = self._variable(operands[0])
            if self._types.get(path) == "object":
                raise _InexpressibleError("A loop takes a list, so pass the object's entries.")
            taken = scope.tree.words.union(scope.items)
            item = next(each for at in count() if (each := "item" + "_" * at) not in taken)
            inner = replace(scope, items=(*scope.items, item)).within(item, node.call["params"])
            return for_each(item, path, self._all(node.body, inner), otherwise)
        inner = scope.within(operands[0], node.call["params"]) if name == "with" else scope
        then = self._all(node.body, inner)
        if name.startswith("unless"):
            then, otherwise = otherwise, then
        match operands:
            case [""]:
                return then
            case [Constant(value)]:
                return then if value else otherwise
            case [Constant(left), Constant(right)]:
                return then if left == right else otherwise
            case [str(path), Constant(value)] | [Constant(value), str(path)]:
                return if_equal(self._variable(path), value, then, otherwise)
            case [str(path)]:
                return if_true(path.removesuffix(".length"), then, otherwise)
        raise _InexpressibleError(f"A test compares a variable with a constant. {WORK_IT_OUT}")

    def _call(self, node: hbs.Partial, scope: _Scope) -> list[Piece]:
        """Return a partial as an include if that reads the same, and otherwise written out."""
        if node.name in scope.calls or len(scope.calls) > limits.DEPTH or self._count > _MOST_NODES:
            raise _InexpressibleError("The partials call themselves, or too many others.")
        context = scope.contexts[-1]
        if node.context_path:
            context = _Context(self._operand(node.context_path, scope))
        given = {name: self._operand(token, scope) for name, token in node.hash.items()}
        context = _Context(context.base, {**context.given, **given})
        found = None if node.name in scope.inline else self._partial(node.name)
        if found is None and node.name not in scope.inline:
            tag = scope.tree.tag(node)
            advice = f"Put it beside this file as _{node.name.rpartition('/')[2]}.prompt."
            raise scope.tree.source.error(f"The partial of {tag} is missing. {advice}", tag.line)
        tree, nodes = (found.tree, found.tree.nodes) if found else scope.inline[node.name]
        calls = (*scope.calls, node.name)
        inner = replace(scope, tree=tree, contexts=(context,), parameters={}, calls=calls)
        pieces = merged(self._all(nodes, inner))
        if node.indent:
            return _indented(pieces, node.indent)
        same = context.base == "" and all(name == each for name, each in context.given.items())
        if found and same and not scope.items and not scope.inline:
            return [Inline(f"include {found.include()}")]
        return pieces

    def _operand(self, token: str, scope: _Scope) -> Operand:
        """Return the constant or the variable's path that a tag's token stands for."""
        if token[:1] in ("'", '"'):
            return Constant(token[1:-1].replace(f"\\{token[0]}", token[0]))
        if token in _WORDS:
            return Constant(_WORDS[token])
        if _NUMBER.fullmatch(token):
            return Constant(float(token) if "." in token else int(token))
        if token.startswith("("):
            raise _InexpressibleError(f"The subexpression {token} is code. {WORK_IT_OUT}")
        steps = _STEP.findall(token.removeprefix("@"))
        if token.startswith("@"):
            if steps in (["first"], ["last"]) and scope.items:
                return f"loop.{steps[0]}"
            if not steps or steps[0] in ("first", "last", "index", "key", ".."):
                raise _InexpressibleError("Our loops give only first, last and an index from 1.")
            if steps[0] == "root":
                return self._follow(_Context(), steps[1:], scope)
            return self._follow(
                _Context(self._root(steps[0], f"@{steps[0]}", scope)), steps[1:], scope
            )
        up = steps.count("..")
        if up >= len(scope.contexts):
            raise _InexpressibleError("It climbs above the input. Remove a ../ from it.")
        if steps and steps[0] in scope.parameters and not token.startswith("."):
            if (base := scope.parameters[steps[0]]) is None:
                raise _InexpressibleError("Our loops give only first, last and an index from 1.")
            return self._follow(_Context(base), steps[1:], scope)
        steps = [step for step in steps if step not in ("..", "this")]
        return self._follow(scope.contexts[-1 - up], steps, scope)

    def _follow(self, context: _Context, steps: list[str], scope: _Scope) -> Operand:
        """Return the operand that these keys lead to from a context."""
        steps = [step.strip("[]") for step in steps]
        base = context.base
        if steps and steps[0] in context.given:
            base, steps = context.given[steps[0]], steps[1:]
        if not steps:
            return base
        if isinstance(base, Constant):
            return Constant(None)
        if not base:
            base, steps = self._root(steps[0], steps[0], scope), steps[1:]
        if not all(f"_{step}".isidentifier() and step for step in steps):
            raise _InexpressibleError("A key that a template reads has letters, digits and _ only.")
        return ".".join([base, *steps])

    def _root(self, name: str, written: str, scope: _Scope) -> str:
        """Return the variable for an input, an @context value or the history. No two may share."""
        ours = variable_named(scope.tree.source, name)
        hidden = ours in scope.items or (ours == "loop" and scope.items)
        if ours is None or hidden or self._spellings.setdefault(ours, written) != written:
            raise _InexpressibleError(f"The name {name!r} is taken or unusable. Rename it.")
        return ours

    def _variable(self, operand: Operand) -> str:
        """Return an operand's path. A constant, the whole input and a length are refused."""
        if isinstance(operand, Constant) or not operand:
            raise _InexpressibleError("Pass that data as one named variable, and use its name.")
        owner, _, last = operand.rpartition(".")
        if last == "length" and owner and self._types.get(owner) != "object":
            raise _InexpressibleError(f"A list's length is not read. {WORK_IT_OUT}")
        return operand


def _indented(pieces: list[Piece], indent: str) -> list[Piece]:
    """Return a partial's pieces with each line indented, as Handlebars does."""
    if not all(isinstance(piece, str | Value) for piece in pieces):
        raise _InexpressibleError("Move it to the start of its line, since its partial has blocks.")
    lines = merged(
        piece.replace("\n", f"\n{indent}") if isinstance(piece, str) else piece for piece in pieces
    )
    if lines and isinstance(lines[-1], str) and lines[-1].endswith(f"\n{indent}"):
        lines[-1] = lines[-1].removesuffix(indent)
    return [indent, *lines] if lines else []
