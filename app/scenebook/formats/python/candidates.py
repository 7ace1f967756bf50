"""Finds the texts in a module, and names them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from scenebook.formats.core.calls import last_name
from scenebook.formats.python import langchain
from scenebook.formats.python.building import Builder, Built, step_of
from scenebook.formats.python.likeness import PROMPT_NAME, PROSE_WORDS, count_words
from scenebook.formats.python.program import Program, Ref
from scenebook.formats.python.texts import (
    DEDENTS,
    STRIPS,
    Named,
    Text,
    Texts,
    constant_of,
    joined,
    parts_of,
    prose_of,
)

_REPORTING = re.compile(
    r"print|debug|info|warn(?:ing)?|error|exception|critical|log|echo|add_argument|compile"
    r"|execute|Field|Option|Argument|ArgumentParser|\w*(?:Error|Exception|Warning)"
)
_TAKE_A_TEXT = (*DEDENTS, "Template", "from_string")


class Candidate(NamedTuple):
    """A text, or with no `text` a LangChain template. `path` is the name that its scene would get.

    Texts with one `family` are items of a list or arms of an `if`, and are taken together.
    """

    path: tuple[str, ...]
    node: ast.expr
    family: object = None
    text: Text | None = None
    is_listed: bool = False  # a step of its path is its place in a list
    built: Built | None = None
    is_scattered: bool = False  # it is built in steps that cannot be taken as one text

    def at(self, node: ast.expr, *steps: str) -> "Candidate":
        """Return a candidate for a part of this one's expression."""
        return Candidate((*self.path, *map(_snake_case, steps)), node, is_listed=self.is_listed)


class Finder:
    """Finds the texts that may be prompts."""

    def __init__(self, program: Program, texts: Texts) -> None:
        self._program = program
        self._texts = texts
        self._builder = Builder(program, texts)
        self._handed_on: dict[Ref, set[type]] = {}
        self._pieces: dict[Ref, list[Candidate]] = defaultdict(list)

    def candidates(self, module: ast.Module) -> list[Candidate]:
        """Return the texts of a module, in the order of their lines."""
        self._pieces.clear()
        found = list(self._in_block(module.body, ()))
        found += map(self._from_pieces, self._pieces.values())
        return sorted(found, key=lambda each: each.node.lineno)

    def _in_block(self, block: list[ast.stmt], path: tuple[str, ...]) -> Iterator[Candidate]:
        """Yield the texts in these statements. `path` names the classes and functions around."""
        built_to = 0
        for at, node in enumerate(block):
            if at < built_to:
                continue
            match node:
                case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                    inner = (*path, _snake_case(node.name))
                    yield from self._in_defaults(node, inner)
                    yield from self._in_block(node.body, inner)
                case ast.Assign([target, *_], value) | ast.AnnAssign(
                    target, _, ast.expr() as value
                ):
                    ref = self._program.resolve(target)
                    if (holder := self._assigned(target, value, path)) is None:
                        continue
                    if ref is None or not self._builder.is_built(ref):
                        yield from self._in_expression(holder)
                        continue
                    following = (block[each] for each in range(at + 1, len(block)))
                    built = self._builder.whole(ref, node, value, following)
                    if built and _own_words(built.text):
                        built_to = at + len(built.statements)
                        yield holder._replace(text=built.text, built=built)
                    else:
                        yield from self._set_pieces_aside(ref, holder)
                case _ if step := step_of(node):
                    yield from self._in_step(node, *step, path)
                case ast.Return(value=ast.expr() as value):
                    family = self._program.scope[node]
                    yield from self._in_expression(Candidate(path, value, family))
                case ast.Expr(value=ast.Call() | ast.Await() | ast.Yield() as value):
                    yield from self._in_expression(Candidate(path or ("text",), value))
                case _:
                    for inner_block in _blocks_in(node):
                        yield from self._in_block(inner_block, path)

    def _in_defaults(self, node: ast.stmt, path: tuple[str, ...]) -> Iterator[Candidate]:
        """Yield the default values of parameters that are named as prompts."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            given = node.args
            pairs = [
                *zip(
                    reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False
                ),
                *zip(given.kwonlyargs, given.kw_defaults, strict=True),
            ]
            for parameter, default in pairs:
                if default and PROMPT_NAME.search(parameter.arg):
                    yield from self._in_expression(
                        Candidate(path, default).at(default, parameter.arg)
                    )

    def _in_step(
        self, statement: ast.stmt, target: ast.expr, value: ast.expr, path: tuple[str, ...]
    ) -> Iterator[Candidate]:
        """Yield the texts in a `+=` or `append` that is not part of a text taken whole."""
        ref = self._program.resolve(target)
        if isinstance(statement, ast.Expr) and not (ref and self._builder.is_built(ref)):
            yield from self._in_expression(Candidate(path or ("text",), statement.value))
        elif holder := self._assigned(target, value, path):
            if isinstance(value, ast.List) and not (ref and self._builder.is_built(ref)):
                yield from self._in_expression(holder)
            else:
                yield from self._set_pieces_aside(ref or Ref(statement), holder)

    def _set_pieces_aside(self, ref: Ref, holder: Candidate) -> Iterator[Candidate]:
        """Keep the texts that go into a built variable. Yield those that only go to a function."""
        for each in self._in_expression(holder):
            node: ast.AST = each.node
            is_argument = False
            while node is not holder.node and isinstance(
                outer := self._program.parent[node], ast.expr | ast.keyword
            ):
                is_call = isinstance(outer, ast.Call) and last_name(outer.func) not in DEDENTS
                is_argument |= is_call and node is not getattr(outer, "func", None)
                node = outer
            if is_argument or each.text is None:
                yield each
            else:
                self._pieces[ref].append(each)

    def _from_pieces(self, pieces: list[Candidate]) -> Candidate:
        """Return one candidate for the texts that go into a variable at several places."""
        first = pieces[0]
        statement = next(s for s in self._program.ancestors(first.node) if isinstance(s, ast.stmt))
        if len(pieces) == 1 and step_of(statement):  # all that this code adds to another's text
            return first._replace(path=(*first.path, "addition"), family=None)
        text = joined([*(each.text or ()), "\n"] for each in pieces)
        path = first.path[:-1] if first.is_listed else first.path
        return Candidate(path, first.node, text=text, is_scattered=True)

    def _assigned(
        self, target: ast.expr, value: ast.expr, path: tuple[str, ...]
    ) -> Candidate | None:
        """Return the candidate for an assignment, or None for a private name or an error's text."""
        names = _names_in(target) or ("text",)
        ref = self._program.resolve(target)
        is_local = ref and isinstance(target, ast.Name) and self._program.function_of(target)
        ends = self._ends_of(ref) if ref and is_local else set()
        if names[0].startswith("__") or ast.Raise in ends:
            return None
        steps = () if ast.Return in ends else names
        arm = self._program.parent[self._program.parent[target]]
        family = ref if isinstance(arm, ast.If | ast.match_case) else None
        return Candidate((*path, *map(_snake_case, steps)), value, family)

    def _ends_of(self, ref: Ref) -> set[type]:
        """Return `Return` if the variable is returned, and `Raise` if it is only reported."""
        if ref not in self._handed_on:
            program = self._program
            ends = self._handed_on[ref] = set()
            loads = program.loads.get(ref, [])
            for load in loads:
                parent = program.parent[load]
                is_join = isinstance(parent, ast.Call) and last_name(parent.func) == "join"
                outer = program.parent[parent] if is_join and ref in self._builder.steps else parent
                if isinstance(outer, ast.Return):
                    ends.add(ast.Return)
            if loads and all(any(map(_is_reporting, program.ancestors(each))) for each in loads):
                ends.add(ast.Raise)
        return self._handed_on[ref]

    def _in_expression(self, holder: Candidate) -> Iterator[Candidate]:
        """Yield the expression if it is a text or a template, or else the texts inside it."""
        node = holder.node
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or self._trims_a_name(node):
            return
        if isinstance(node, ast.Call) and langchain.is_langchain(node):
            # A template that is not written here is at most a use of another text.
            given = langchain.first_argument(node, "template")
            is_here = given and not self._program.resolve(given) and self._texts.constant(given)
            if (is_here or langchain.is_chat(node)) and self._has_wording(node):
                yield holder
        elif (text := self._texts.text(node)) and not _only_joins(node, text):
            if constant_of(text) != "":
                yield holder._replace(text=text)
        else:
            for inner in self._parts(holder):
                yield from self._in_expression(inner)

    def _has_wording(self, template: ast.Call) -> bool:
        """Return whether a LangChain template holds more than roles, names and placeholders."""
        parts = (each for each in ast.walk(template) if isinstance(each, ast.expr))
        texts = filter(None, map(self._texts.constant, parts))
        return any(
            count_words(each) and not re.fullmatch(r"[\w-]+", each, re.ASCII) for each in texts
        )

    def _trims_a_name(self, node: ast.expr) -> bool:
        """Return whether a function only trims a named text, as in `dedent(RULES).strip()`."""
        inner = node
        while isinstance(inner, ast.Call):
            if isinstance(inner.func, ast.Attribute) and inner.func.attr in STRIPS:
                inner = inner.func.value
            elif last_name(inner.func) in DEDENTS and inner.args:
                inner = inner.args[0]
            else:
                break
        return bool(self._program.resolve(inner) and self._program.function_of(node))

    def _parts(self, holder: Candidate) -> Iterator[Candidate]:
        """Yield the parts of an expression that may hold a text, such as entries and arguments."""
        match node := holder.node:
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                entries = [(_key_name(key), value) for key, value in pairs if key]
                if (named := dict(entries)).keys() >= {"role", "content"}:
                    role = self._texts.constant(named["role"])
                    yield holder.at(named["content"], role or "content")
                else:
                    yield from (holder.at(value, key) for key, value in entries)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                family = node if isinstance(node, ast.List) else None
                for at, item in enumerate(items):
                    listed = holder.at(item, str(at))._replace(is_listed=True, family=family)
                    yield holder.at(item) if isinstance(item, ast.Dict | ast.Call) else listed
            case ast.IfExp(body=then, orelse=otherwise):
                for arm in (then, otherwise):
                    yield holder._replace(node=arm, family=holder.family or node)
            case ast.Call(func=function) if not _REPORTING.fullmatch(name := last_name(function)):
                if isinstance(function, ast.Attribute) and name != "join":
                    yield holder._replace(node=function.value)
                takes_a_text = name in _TAKE_A_TEXT or name.endswith("Message")
                for each in node.args:
                    if takes_a_text or self._is_worth_a_look(each):
                        yield holder.at(each)
                for keyword in node.keywords:
                    is_named = PROMPT_NAME.search(keyword.arg or "") or keyword.arg == "content"
                    if keyword.arg and (is_named or self._is_worth_a_look(keyword.value)):
                        yield holder.at(keyword.value, keyword.arg)
            case ast.Await() | ast.Yield() | ast.BinOp() | ast.BoolOp() | ast.Lambda():
                children = ast.iter_child_nodes(node)
                yield from (holder.at(child) for child in children if isinstance(child, ast.expr))
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
                yield holder.at(item, "item")

    def _is_worth_a_look(self, argument: ast.expr) -> bool:
        """Return False for a short text passed to a function, which is usually a key."""
        text = self._texts.text(argument)
        return text is None or count_words(prose_of(text)) >= PROSE_WORDS


def _is_reporting(node: ast.AST) -> bool:
    """Return whether a node raises, logs or prints, or otherwise takes text that is no prompt."""
    name = last_name(node.func) if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Raise) or bool(_REPORTING.fullmatch(name))


def _own_words(text: Text) -> int:
    """Return the number of words in a text, not counting those of constants that it names."""
    return count_words(" ".join(part for part in parts_of(text) if isinstance(part, str)))


def _only_joins(node: ast.expr, text: Text) -> bool:
    """Return whether an expression, such as `RULES + question`, is only a use of other texts."""
    if isinstance(node, ast.JoinedStr) or _own_words(text):
        return False
    return constant_of(text) is None or (len(text) == 1 and isinstance(text[0], Named))


def _blocks_in(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yield the bodies of a statement such as `if`, `try` or `match`."""
    for _, value in ast.iter_fields(statement):
        for child in value if isinstance(value, list) else ():
            if isinstance(child, ast.stmt):
                yield value
                break
            if isinstance(child, ast.excepthandler | ast.match_case):
                yield from _blocks_in(child)


def _names_in(target: ast.expr) -> tuple[str, ...]:
    """Return `PROMPTS["a"]` or `self.PROMPTS["a"]` as its name and its fixed keys."""
    if isinstance(target, ast.Subscript):
        outer = _names_in(target.value)
        is_fixed = outer and isinstance(target.slice, ast.Constant)
        return (*outer, ast.unparse(target.slice)) if is_fixed else outer
    return (name,) if (name := last_name(target)) else ()


def _key_name(key: ast.expr) -> str:
    return str(key.value) if isinstance(key, ast.Constant) else last_name(key)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_'") or "text"
