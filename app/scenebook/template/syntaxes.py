"""The six syntaxes, each a function that parses text into the same kinds of node."""

import re
from collections.abc import Callable

from scenebook.template.angle import parse_angle
from scenebook.template.format_syntax import parse_format
from scenebook.template.nodes import Branch, If, Inject, Node, Site, Text, Value
from scenebook.template.tags import read_path

_BRACES = re.compile(r"\{\{[ \t]*+([^\s{}]++)[ \t]*+\}\}")
_DOLLAR = re.compile(r"\$(?:\$|([A-Za-z_][A-Za-z0-9_]*+)|\{([^\s${}.]++)\})")
_ARGS = re.compile(r"\{\{(args)\}\}")
_INJECTION = re.compile(r"[@!]\{")
_BRACE = re.compile(r"[{}]")


def _substitutions(
    site: Site, pattern: re.Pattern[str], start: int = 0, end: int | None = None
) -> list[Text | Value]:
    """Split a stretch of text into texts and placeholders, such as `{{name}}` or `$name`.

    The pattern's last matched group is the variable.
    """
    text = site.text
    end = len(text) if end is None else end
    nodes: list[Text | Value] = []
    for found in pattern.finditer(text, start, end):
        if found.lastindex is None:  # "$$" gives its first "$"
            nodes.append(Text(text[start : found.start() + 1]))
        elif path := read_path(found[found.lastindex]):
            if start < found.start():
                nodes.append(Text(text[start : found.start()]))
            nodes.append(Value(site, found.start(), found.end(), path))
        else:
            continue
        start = found.end()
    if start < end:
        nodes.append(Text(text[start:end]))
    return nodes


def _parse_command(site: Site) -> list[Node]:
    """Parse the `command` syntax: `{{args}}`, `@{file}` and `!{shell command}`."""
    text = site.text
    nodes: list[Node] = []
    position = 0
    while opening := _INJECTION.search(text, position):
        nodes += _substitutions(site, _ARGS, position, opening.start())
        close = _closing_brace(site, opening)
        written = text[opening.end() : close]
        first = opening.end() + len(written) - len(written.lstrip())
        if argument := _substitutions(site, _ARGS, first, first + len(written.strip())):
            kind = "file" if opening[0] == "@{" else "shell"
            nodes.append(Inject(site, opening.start(), close + 1, kind, argument))
        else:
            nodes.append(Text(text[opening.start() : close + 1]))
        position = close + 1
    return [*nodes, *_substitutions(site, _ARGS, position)]


def _closing_brace(site: Site, opening: re.Match[str]) -> int:
    """Return the offset of the `}` that balances an opening `@{` or `!{`."""
    depth = 1
    for brace in _BRACE.finditer(site.text, opening.end()):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise site.error(
        opening.start(), f"{opening[0]} is never closed. Add a }}, and balance the braces inside."
    )


SYNTAXES: dict[str, Callable[[Site], list[Node]]] = {
    "angle": parse_angle,
    "braces": lambda site: [*_substitutions(site, _BRACES)],
    "dollar": lambda site: [*_substitutions(site, _DOLLAR)],
    "format": parse_format,
    "command": _parse_command,
    "literal": lambda site: [Text(site.text)] if site.text else [],
}


def parse(syntax: str, system: Site, user: Site) -> tuple[list[Node], list[Node]]:
    """Return the trees of a version's system text and user text.

    A `command` that never uses `{{args}}` gets its arguments appended, if any are given.
    """
    system_nodes, user_nodes = SYNTAXES[syntax](system), SYNTAXES[syntax](user)
    if syntax == "command" and not (_ARGS.search(system.text) or _ARGS.search(user.text)):
        end = len(user.text)
        appended: list[Node] = [Text("\n\n")] if user.text else []
        appended.append(Value(user, end, end, ("args",)))
        user_nodes.append(If([Branch(user, end, end, ("args",), False, None, appended)], []))
    return system_nodes, user_nodes
