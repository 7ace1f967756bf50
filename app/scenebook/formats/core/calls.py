"""The call that replaces a prompt in code, with the expressions that a template cannot hold."""

import ast
import json
import keyword
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from scenebook.formats.core.source import ImportSource

_MOST_WORDS = 3
_LEFT_OUT_OF_NAMES = ("self", "cls", "str", "dumps", "get")
# Any other call, such as next(ids), may give another value each time that it is written.
_PURE = (
    *("upper", "lower", "title", "capitalize", "strip", "replace", "join", "get", "dumps"),
    *("len", "str", "repr", "int", "round", "sorted", "today", "strftime", "isoformat"),
)


class PythonFile(NamedTuple):
    """A parsed Python file. `language` is that of its constants, if the user has named it."""

    source: ImportSource
    tree: ast.Module
    resolved_path: Path
    language: str | None


class Default(NamedTuple):
    """The `DEFAULT` of `template = custom or DEFAULT`, and how many calls fill `template`."""

    node: ast.expr
    fills: int


class CodeSpan(NamedTuple):
    """The code that a call replaces.

    With `keeps_arguments`, `node` is a call whose arguments stay as they are written. For a text
    built in steps, `steps` are the statement of `node` and those after it, which are removed.
    `in_list` puts the new call in brackets, for a list that the code goes on to join. With a
    `default`, `node` stays for a custom template, and the new call serves where there is none.
    """

    module: PythonFile
    node: ast.expr
    steps: tuple[ast.stmt, ...] = ()
    keeps_arguments: bool = False
    in_list: bool = False
    default: Default | None = None


class Replacement(NamedTuple):
    """One use of a prompt, and the call that replaces it. `replaces` says what the old code wrote.

    `arguments` gives the Python expression of each variable, and `spread` those after `**`.
    `result` is `text` or `messages`, and empty for a prompt that has no scene. In Python code, a
    use has either the `span` that a patch replaces or the reason why it is `left`, and `runs` is
    `in a function`, `at import` or `never`.
    """

    scene: str
    file: str
    line: int | None
    column: int | None
    replaces: str
    arguments: Mapping[str, str]
    result: str = "text"
    spread: tuple[str, ...] = ()
    runs: str | None = None
    left: str | None = None
    span: CodeSpan | None = None
    items: tuple[str, ...] = ()  # the scenes of a list that the code reads whole

    @property
    def place(self) -> str:
        """The file and line, as `agent.py:7`."""
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def written_arguments(self) -> list[str]:
        """The source of each argument of `render`, starting with the scene's name."""
        written = [json.dumps(self.scene, ensure_ascii=False)]
        for name, expression in self.arguments.items():
            reserved = keyword.iskeyword(name)
            written.append(f'**{{"{name}": {expression}}}' if reserved else f"{name}={expression}")
        return [*written, *(f"**{each}" for each in self.spread)]

    def code(self, registry: str = "prompts") -> str:
        """Return the new call as Python source, or "" for a prompt that has no scene."""
        if self.items:
            calls = (self._replace(scene=each, items=()).code(registry) for each in self.items)
            return f"[{', '.join(calls)}]"
        written = ", ".join(self.written_arguments)
        return f"{registry}.render({written}).{self.result}" if self.result else ""

    def leave(self, reason: str) -> "Replacement":
        """Return a copy that a patch will not apply. An earlier reason is kept."""
        return self._replace(left=self.left or reason, span=None)


class Arguments:
    """Names a variable for each expression. `taken` are the names that the text itself uses."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.expressions: dict[str, str] = {}
        self._taken = set(taken)
        self._names: dict[str, str] = {}
        self._numbers: dict[str, int] = {}

    def reserve(self, names: Iterable[str]) -> None:
        """Keep these names from being given to an expression."""
        self._taken.update(names)

    def adopt(self, expressions: Mapping[str, str]) -> bool:
        """Add an included text's variables, or return False if a name means something else here."""
        for name, expression in expressions.items():
            if name in self._taken and self.expressions.get(name) != expression:
                return False
        self.expressions |= expressions
        self._taken.update(expressions)
        return True

    def name_for(self, expression: str, like: str | None = None) -> str:
        """Return a variable's name for an expression, such as `topic_upper` for `topic.upper()`.

        The name is made from the words of `like`, if that is given.
        """
        if expression in self._names:
            return self._names[expression]
        tree = ast.parse(f"({expression})", mode="eval")
        name = stem = _stem(ast.parse(f"({like})", mode="eval") if like else tree)
        while name in self._taken or keyword.iskeyword(name):
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            name = f"{stem}_{self._numbers[stem]}"
        self._taken.add(name)
        self.expressions[name] = expression
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        if all(last_name(function) in _PURE for function in calls):
            self._names[expression] = name
        return name


def last_name(node: ast.AST) -> str:
    """Return the last name of an expression: `dumps` for both `dumps` and `json.dumps`."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _stem(tree: ast.AST) -> str:
    """Return a variable's name made of the first few names in an expression."""
    placed = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute | ast.Constant):
            word = node.value if isinstance(node, ast.Constant) else last_name(node)
            if isinstance(word, str) and word.isidentifier() and len(word) < 40:
                placed.append((node.end_lineno, node.end_col_offset, word.strip("_").lower()))
    words = list(
        dict.fromkeys(word for *_, word in sorted(placed) if word not in _LEFT_OUT_OF_NAMES)
    )
    if words[:1] == ["json"]:
        words = [*words[1:_MOST_WORDS], "json"]
    stem = re.sub("^_+|_+$", "", "_".join(words[:_MOST_WORDS]))
    return stem if stem.isidentifier() else "value"
