"""Writes the diff that replaces the uses of prompts with calls to a registry."""

import ast
import keyword
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from scenebook.errors import ScenebookError
from scenebook.formats.core.calls import CodeSpan, PythonFile, Replacement
from scenebook.formats.python.program import Program, bound_name

_CONTEXT_LINES = 3
_LINE_WIDTH = 88
_PYTHON_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_GIT_LINE = re.compile(r"[^\n]*+\n|[^\n]++")
_LINE_START = re.compile(r"(?:\r\n?|\n)[ \t]*+")
_OPENING_BRACKET = re.compile(r"(?:#[^\r\n]*+|[^(])*+\(")


class RegistryName(NamedTuple):
    """Where the application keeps its `Registry`: `from module import name`."""

    module: str
    name: str

    @classmethod
    def parse(cls, written: str) -> "RegistryName":
        """Read `MODULE:NAME`, or raise ScenebookError."""
        module, _, name = written.partition(":")
        words = [*module.split("."), name]
        if not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
            raise ScenebookError(
                f"{written!r} does not name a registry. Write MODULE:NAME, such as "
                "app.registry:prompts for `from app.registry import prompts`."
            )
        return cls(module, name)


class _Edit(NamedTuple):
    """Replaces the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def check_patch_path(path: Path) -> None:
    """Raise ScenebookError unless `path` is free for a patch, or holds an earlier one."""
    if not path.parent.is_dir() or path.is_dir():
        raise ScenebookError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    if path.is_file():
        with path.open("rb") as stream:
            if stream.read(4) not in (b"", b"--- "):
                raise ScenebookError(f"{str(path)!r} exists, and is no patch. Choose another name.")


def make_patch(
    calls: Sequence[Replacement], program: Program, registry: RegistryName
) -> tuple[bytes, list[Replacement]]:
    """Return the diff, and the calls with those in a file that cannot be patched marked left.

    Paths in the diff start from the current folder. Raises ScenebookError for a file outside it.
    """
    by_file: dict[str, list[Replacement]] = defaultdict(list)
    for call in calls:
        if call.span:
            by_file[call.file].append(call)
    diffs, refused = [], {}
    imported_by: dict[ast.AST, set[ast.AST]] = {}
    for file, uses in by_file.items():
        assert uses[0].span
        module = uses[0].span.module
        home = program.module_named(tuple(registry.module.split(".")), module.tree).scope
        if home and home not in imported_by:
            imported_by[home] = program.imported_by(home)
        try:
            if home and home is not module.tree and module.tree in imported_by[home]:
                raise _UnpatchableError(
                    f"{registry.module} imports this module, which so cannot import it. "
                    "Give the registry a module of its own."
                )
            diffs.append(_ModuleText(module, registry, has_registry=home is module.tree).diff(uses))
        except _UnpatchableError as error:
            refused[file] = str(error)
    checked = [c.leave(refused[c.file]) if c.span and c.file in refused else c for c in calls]
    return b"".join(diffs), checked


class _UnpatchableError(Exception):
    """Holds the reason why every use in a file is left."""


class _ModuleText:
    """A module's text with its own line ends and byte-order mark."""

    def __init__(self, module: PythonFile, registry: RegistryName, *, has_registry: bool) -> None:
        self._has_registry = has_registry
        self._module = module
        self._registry = registry
        self._encoding = module.source.options.encoding.lower().removesuffix("-sig")
        if not module.resolved_path.is_relative_to(Path.cwd()):
            raise ScenebookError(
                f"A patch cannot reach {module.source.place!r}, which is outside this folder. "
                "Run the command in your project's folder."
            )
        data = module.resolved_path.read_bytes()
        self._text = data.decode(self._encoding)
        if b"\0" in data or self._text.encode(self._encoding) != data:
            raise _UnpatchableError("A patch cannot keep this file's encoding. Save it as UTF-8.")
        code = self._text.removeprefix("\ufeff")
        self._lines = _PYTHON_LINE.findall(code)
        self._starts = list(accumulate(map(len, self._lines), initial=len(self._text) - len(code)))
        self._newline = self._lines[0][len(self._lines[0].rstrip("\r\n")) :] or "\n"

    def diff(self, calls: list[Replacement]) -> bytes:
        """Return this file's part of the patch, in the file's own encoding."""
        name, edits = self._registry_import()
        edits += (
            edit for call in calls if call.span for edit in self._edits(call, call.span, name)
        )
        edits = sorted(set(edits))  # the calls that fill one default each replace it
        try:
            ast.parse(_applied(self._text, edits, 0, len(self._text)).removeprefix("\ufeff"))
        except SyntaxError as error:
            raise _UnpatchableError(f"The patched file would not compile: {error.msg}.") from None
        path = os.fsencode(self._module.resolved_path.relative_to(Path.cwd()).as_posix())
        path += b"\t" if b" " in path else b""
        # What the encoding lacks can only be in a string, where an escape means the same.
        hunks = "".join(_hunks(self._text, edits)).encode(self._encoding, "backslashreplace")
        return b"--- a/%b\n+++ b/%b\n%b" % (path, path, hunks)

    def _registry_import(self) -> tuple[str, list[_Edit]]:
        """Return the registry's name in this file, and the edit that imports it if one must."""
        module, name = self._registry
        tree = self._module.tree
        bindings = [node for node in ast.walk(tree) if bound_name(node) == name]
        if self._has_registry:
            if len(bindings) > 1:
                raise _UnpatchableError(f"This file gives the name {name!r} several meanings.")
            return name, []
        imports = [n for n in tree.body if isinstance(n, ast.ImportFrom) and n.module == module]
        present = [a for each in imports if not each.level for a in each.names if a.name == name]
        words = set(re.findall(r"\w+", self._text))
        if present and (present[0].asname or len(bindings) == 1):
            return present[0].asname or name, []
        is_read = any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))
        alias = name
        if bindings or is_read:
            alias = f"{name}_registry"
            while alias in words:
                alias += "_"
        statement = f"from {module} import {name}" + (f" as {alias}" if alias != name else "")
        header = 1 if ast.get_docstring(tree) is not None else 0
        while isinstance(tree.body[header], ast.Import | ast.ImportFrom):
            header += 1
        following = tree.body[header]
        line = min(each.lineno for each in [following, *getattr(following, "decorator_list", ())])
        if header and (line := tree.body[header - 1].end_lineno or 0) == following.lineno:
            start = self._offset(following.lineno, following.col_offset)
            return alias, [_Edit(start, start, f"{statement}; ")]
        start = self._starts[line if header else line - 1]
        return alias, [_Edit(start, start, statement + self._newline)]

    def _offset(self, line: int | None, column: int | None) -> int:
        """Return the place in the text of an `ast` position, whose columns count UTF-8 bytes."""
        assert line is not None
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

    def _extent(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        """Return the offsets in the text at which a node starts and ends."""
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def _edits(self, call: Replacement, span: CodeSpan, registry: str) -> Iterator[_Edit]:
        """Yield the edits that replace one use."""
        node = span.node
        start, end = self._extent(node)
        space = " " if self._text[start - 1 : start].isalnum() else ""  # as in `return"..."`
        if span.default and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            otherwise = f" if {ast.unparse(node.func.value)} else "
            yield _Edit(*self._extent(span.default.node), "None")
            yield _Edit(start, start, "(")
            yield _Edit(end, end, f"{otherwise}{self._laid_out(call, node, registry)})")
        elif span.keeps_arguments and isinstance(node, ast.Call) and node.keywords:
            bracket = _OPENING_BRACKET.match(self._text, self._extent(node.func)[1])
            assert bracket
            layout = _LINE_START.match(self._text, bracket.end())
            scene = call.written_arguments[0]
            scene = f"{layout[0]}{scene}," if layout else f"{scene}, "
            yield _Edit(start, bracket.end(), f"{space}{registry}.render({scene}")
            yield _Edit(end - 1, end, f").{call.result}")
        else:
            code = self._laid_out(call, node, registry)
            yield _Edit(start, end, f"[{code}]" if span.in_list else space + code)
        if span.steps:
            yield _Edit(self._extent(span.steps[0])[1], self._extent(span.steps[-1])[1], "")

    def _laid_out(self, call: Replacement, node: ast.expr, registry: str) -> str:
        """Return the call, with a line for each argument if it is too long for one."""
        code, written = call.code(registry), call.written_arguments
        if len(written) == 1 or node.col_offset + len(code) <= _LINE_WIDTH:
            return code
        line = self._lines[node.lineno - 1]
        margin = self._newline + line[: len(line) - len(line.lstrip(" \t"))]
        indent = margin + ("\t" if "\t" in margin else "    ")
        arguments = "".join(f"{indent}{each}," for each in written)
        return f"{registry}.render({arguments}{margin}).{call.result}"


def _applied(text: str, edits: Sequence[_Edit], start: int, end: int) -> str:
    """Return the text from `start` to `end`, with these edits made in it."""
    parts: list[str] = []
    for edit in edits:
        parts += text[start : edit.start], edit.text
        start = edit.end
    return "".join([*parts, text[start:end]])


def _hunks(text: str, edits: list[_Edit]) -> Iterator[str]:
    """Yield a unified diff's hunks. The edits tell what changed, so nothing is searched for."""
    lines = _GIT_LINE.findall(text)
    starts = list(accumulate(map(len, lines), initial=0))
    changes: list[tuple[int, int, list[_Edit]]] = []
    for edit in edits:
        first = bisect_right(starts, edit.start) - 1
        is_new_line = edit.end == starts[first] and edit.text.endswith("\n")
        end = first if is_new_line else max(bisect_right(starts, edit.end - 1), first + 1)
        if changes and first < changes[-1][1]:
            changes[-1][2].append(edit)
            changes[-1] = (changes[-1][0], max(end, changes[-1][1]), changes[-1][2])
        else:
            changes.append((first, end, [edit]))
    body: list[str] = []
    shift = top = done = 0
    for at, (first, end, group) in enumerate(changes):
        if not body:
            top = done = max(first - _CONTEXT_LINES, 0)
        new = _GIT_LINE.findall(_applied(text, group, starts[first], starts[end]))
        body += _marked(" ", lines[done:first]) + _marked("-", lines[first:end]) + _marked("+", new)
        done = end
        if at + 1 == len(changes) or changes[at + 1][0] - end > 2 * _CONTEXT_LINES:
            body += _marked(" ", lines[end : end + _CONTEXT_LINES])
            old_count = sum(not line.startswith("+") for line in body)
            new_count = sum(not line.startswith("-") for line in body)
            yield f"@@ -{top + 1},{old_count} +{top + 1 + shift},{new_count} @@\n" + "".join(body)
            shift += new_count - old_count
            body = []


def _marked(mark: str, lines: list[str]) -> list[str]:
    """Return lines as a diff shows them, each after a space, `+` or `-`."""
    return [
        mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
        for line in lines
    ]
