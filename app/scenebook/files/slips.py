"""Spots text that compiles, yet is probably not what its author meant."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from scenebook.template.tags import read_path

# An offset in the text, and what to say about what is written there.
Slip: TypeAlias = tuple[int, str]

_SPELLINGS = {"angle": "<<{}>>", "braces": "{{{{{}}}}}", "dollar": "${{{}}}"}
_PLACEHOLDERS = {
    "angle": re.compile(r"(?<![<\\])<<([\w.]++)>>"),
    "braces": re.compile(r"(?<!\$)\{\{[ \t]*+([\w.]++)[ \t]*+\}\}"),
    "dollar": re.compile(r"(?<!\$)\$\{(\w++)\}"),
}
_FORMAT_FIELD = re.compile(r"(?<![{$@!\\/\w])\{(\w++)\}(?!\})")
_BARE_DOLLAR = re.compile(r"(?<![$\w])\$(\w++)")
_FOREIGN_LOGIC = re.compile(
    r"\{%-?\s*+(?:if|for|include|set)\b|\{\{\s*+(?:#(?:if|each|unless)\b|[\w.]++\s*+\|\s*+\w++)"
)

_FILTERS = r"(?:[ \t]*+\|[ \t]*+\w++(?:[ \t]*+:[ \t]*+\d++)?)*+"
_SHIFT = r" (?:\w{1,2} >> [\w(]|[\w.]++ >> \d)"  # as in a << b >> c
_BLOCK_WORDS = "if|elif|for|include|messages|image|file|shell"
# Each is a pattern for what the parser takes as text, and the way to make it a tag.
_NEAR_TAGS = (
    (rf"<<(?!{_SHIFT})[ \t]++[^\W\d][\w.]*+{_FILTERS}[ \t]*+>>", "Remove the spaces."),
    (rf"<<(?!EOF|END)(?=[^<>\n]*?[ \t])[^\W\d][\w.]*+{_FILTERS}[ \t]*+>>", "Remove the spaces."),
    (r"<<(?:[ \t]++#[ \t]*+|#[ \t]++)[a-z]++[^<>\n]*+>>", "Remove the spaces around the #."),
    (rf"<<(?:{_BLOCK_WORDS}) [^<>\n]++>>", "Put a # before the first word."),
    (r"<</#?(?:if|for|end)>>", "Close a block with <<#end>>."),
    (r"<<[^\W\d]\w*+(?:-\w++)++>>", "A name has no hyphen; use _ instead."),
    (r"<<[^\W\d][\w.]*+(?<=\.)-\d[\w.]*+>>", "An index counts from the start; pass that item."),
    (r"<<[^\W\d][\w.]*+\[[^<>\n]*+>>", "Read a key or an index with a dot, as in <<items.0>>."),
    (r"<<[^\W\d][\w.]*+\|\w++\([^<>\n]*+>>", "Give a filter its argument as in |truncate:200."),
    (r"<<[^\W\d][\w.]*+>(?!>)", "Close it with >>."),
)
_NEAR_TAG = re.compile("(?<![<\\\\])(?:" + "|".join(f"({near})" for near, _ in _NEAR_TAGS) + ")")
# The lone backslash ends a drive or a folder, where a deliberate one follows a blank or a quote.
_PATH_ESCAPE = re.compile(
    r"(?:(?<=\b[A-Za-z]:)|(?<=[A-Za-z0-9_%~.])|(?<=>>))\\(?P<tag><<[^\W\d][\w.|:]*+>>)"
)


def foreign_placeholders(text: str, syntax: str, declared: dict[str, Any]) -> Iterator[Slip]:
    """{name} and $name are common in prose and code, so they count only for a declared name."""
    spellings: list[tuple[re.Pattern[str], str | None]] = [
        *((pattern, other) for other, pattern in _PLACEHOLDERS.items()),
        *(((_BARE_DOLLAR, "dollar"), (_FORMAT_FIELD, None)) if declared else ()),
    ]
    for pattern, other in spellings:
        if other == syntax or (syntax == "command" and other in ("dollar", None)):
            continue
        for found in pattern.finditer(text):
            name = found[1]
            # ${HOME} belongs to a shell, and <<SYS>> to a chat format.
            telling = pattern in _PLACEHOLDERS.values() and (
                other == "braces" or not name.isupper()
            )
            own = syntax == "command" and found[0] == "{{args}}"
            if (telling or name in declared) and read_path(name) and not own:
                ways = [f"write {_SPELLINGS[syntax].format(name)}"] if syntax in _SPELLINGS else []
                fitting = "command" if found[0] == "{{args}}" else other
                if syntax == "command" and name == "args":
                    ways, fitting = ["write {{args}}"], None
                ways += [f"set `syntax: {fitting}`"] if fitting else []
                reason = f"{found[0]} is plain text in the {syntax} syntax."
                yield found.start(), f"{reason} To fill it, {' or '.join(ways)}."
    for found in _FOREIGN_LOGIC.finditer(text):
        yield (
            found.start(),
            f"{found[0]!r} starts a tag of Jinja or Handlebars, which is plain text here. "
            "Write it in the angle syntax, or convert the file with `scenebook import`.",
        )


def near_tags(text: str) -> Iterator[Slip]:
    for found in _NEAR_TAG.finditer(text):
        advice = _NEAR_TAGS[(found.lastindex or 1) - 1][1]
        yield found.start(), f"{found[0][:80]} is plain text, not a tag. {advice}"


def path_escapes(text: str) -> Iterator[Slip]:
    for found in _PATH_ESCAPE.finditer(text):
        tag = found["tag"][:80]
        yield (
            found.start(),
            f"The backslash makes {tag} plain text. To fill it, write \\\\{tag}.",
        )


def chat_markers(text: str) -> Iterator[Slip]:
    if "<</SYS>>" in text and (found := re.search(r"(?<![<\\])<<SYS>>", text)):
        yield found.start(), "<<SYS>> is a variable here. To keep it as text, write \\<<SYS>>."
