"""Claude Code's commands and skills: Markdown with `$ARGUMENTS`, `$1`, !`command` and @file."""

import re
from collections.abc import Iterator
from typing import Any

from scenebook.errors import quoted
from scenebook.formats.core.fields import load_leniently, read_front_matter
from scenebook.formats.core.history import Found
from scenebook.formats.core.pieces import Piece, Value, if_true, injection, merged, texts_of
from scenebook.formats.core.source import ImportSource, Lines

SKILL_FILE = "skill.md"

_SESSION_VALUE = re.compile(r"\$\{CLAUDE_\w+\}")
_ARGUMENT = re.compile(
    r"(?P<program>\b(?:g?awk|perl|sed)\b[^'\n]{0,80}+'[^'\n]*+')"
    r"|\$ARGUMENTS\[(?P<index>[0-9]{1,3})\]|\$(?P<digit>[0-9])(?!\w|[.,][0-9])"
    r"|\$(?P<name>[A-Za-z_][A-Za-z0-9_]*+)"
)
_FILE_ENDINGS = "md|mdx|txt|json|ya?ml|toml|xml|html|css|sql|sh|py|[jt]sx?|go|rs|rb|java|csv|ini"
_INJECTION = re.compile(
    r"^[ \t]*+```![ \t]*+\n(?P<script>(?:(?![ \t]*+```).*+\n)*+)[ \t]*+```"
    r"|(?<!\S)!`(?P<command>[^`]++)`"
    r"|(?P<fence>^[ \t]*+```)|`[^`\n]*+`"
    rf"|(?<!\S)@(?P<file>[\w./$-]{{1,300}}\.(?:{_FILE_ENDINGS})|\$(?:ARGUMENTS|[0-9]))(?![\w/(])",
    re.MULTILINE,
)


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one command or skill."""
    fields, body, line = read_front_matter(source, load_leniently).stripped()
    names = fields.take_any("arguments")
    fields.keep("arguments", names)
    arguments = _Arguments(body, names.split() if isinstance(names, str) else names)
    pieces = _translate(source, body, line, arguments)
    if not arguments.used:
        pieces += if_true("args", ["\n\nARGUMENTS: ", Value("args")])
    if not arguments.used or "args" in arguments.used:
        hint = fields.rest.get("argument-hint")
        described = {"description": hint} if isinstance(hint, str) else {}
        arguments.used["args"] = {"required": False, **described}
    model = fields.take("model", str)
    if model == "inherit":
        fields.keep("model", model)
    if positions := [name for name in arguments.used if re.fullmatch(r"arg\d+", name)]:
        source.note(f"Pass {quoted(positions)} apart: they are not split from 'args'.")
    for written in dict.fromkeys(_SESSION_VALUE.findall(body)):
        source.note(f"{written} stays as text, since only Claude Code knows its value.")
    yield source.scene(
        _name(source),
        **texts_of(pieces),
        description=fields.take("description", str),
        variables=arguments.used,
        model={"name": model} if model and model != "inherit" else None,
        meta=fields.rest,
    )


def _name(source: ImportSource) -> str:
    """Return the name that follows the slash. A skill has its folder's name."""
    if source.path.name.lower() != SKILL_FILE:
        return source.name
    return source.name.rpartition("/")[0] or source.path.absolute().parent.name


class _Arguments:
    """Tells a command's arguments from the prices and shell variables that look like them."""

    def __init__(self, body: str, names: Any) -> None:
        self.used: dict[str, dict[str, Any]] = {}
        self._names = names if isinstance(names, list) else []
        digits = {int(found["digit"]) for found in _ARGUMENT.finditer(body) if found["digit"]}
        # Positions count up from $0 or $1, so a lone $5 is a price.
        self._last = next(number for number in range(1, 11) if number not in digits) - 1

    def split(self, text: str, *, in_program: bool = False) -> list[str | Value]:
        """Return a text as literal parts and variables. In an awk program, `$1` stays text."""
        pieces: list[str | Value] = []
        taken = 0
        for found in _ARGUMENT.finditer(text):
            if found["program"] and "$" in found[0]:
                parts = re.split(r"(?=\$)", found[0])
                inner = [each for part in parts for each in self.split(part, in_program=True)]
            elif name := self._name(found, in_program):
                inner = [Value(name)]
            else:
                continue
            pieces += text[taken : found.start()], *inner
            taken = found.end()
        return [*pieces, text[taken:]]

    def _name(self, found: re.Match[str], in_program: bool) -> str | None:
        """Return the variable for a `$` word and record it in `used`, or None if it is text."""
        digit, name = found["digit"], found["name"]
        if found["index"] or (digit and int(digit) <= self._last and not in_program):
            name = f"arg{int(found['index'] or digit)}"
            # Claude Code leaves a position that was not given as it is written.
            self.used.setdefault(name, {"default": found[0]})
        elif name == "ARGUMENTS" or (name and name in self._names):
            name = "args" if name == "ARGUMENTS" else name
            self.used.setdefault(name, {"required": False})
        else:
            return None
        return name


def _translate(source: ImportSource, body: str, line: int, arguments: _Arguments) -> list[Piece]:
    """Return a body as pieces, with an injection for each shell command and `@file`."""
    pieces: list[Piece] = []
    lines = Lines(body, line)
    taken = 0
    fenced = False
    for found in _INJECTION.finditer(body):
        if found["fence"]:
            fenced = not fenced
        command = (found["script"] or found["command"] or "").strip()
        if not command and (fenced or not found["file"]):
            continue
        if "<<#" in command:
            advice = "Put a space after the <<."
            raise source.inexpressible("<<# in a command", advice, lines.at(found.start()))
        pieces += arguments.split(body[taken : found.start()])
        argument = arguments.split(command or found["file"])
        pieces.append(injection("shell" if command else "file", argument))
        taken = found.end()
    return merged([*pieces, *arguments.split(body[taken:])])
