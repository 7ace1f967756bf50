"""Spots text that compiles, yet is probably not what its author meant."""

import re
from bisect import bisect
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from scenebook.template.tags import read_path

# An offset in the text, and what to say about what is written there.
LintWarning: TypeAlias = tuple[int, str]

_SPELLINGS = {"angle": "<<{}>>", "braces": "{{{{{}}}}}", "dollar": "${{{}}}", "format": "{{{}}}"}
# Whether this is a variable's name is settled later: \w leaves out marks, as in Hindi.
_NAME = r"(?P<name>(?:[\w.]|[^\x00-\x7f\s]){1,100}+)"
_FORMAT_FIELD = rf"{_NAME}(?:\[\w++\])?(?:![rsa])?(?::[<>^]?[+,\d.]++[a-z%]?)?\}}"
_CODE = re.compile(r"^[ \t]*+```.*?(?:^[ \t]*+```|\Z)|`[^`\n]++`", re.MULTILINE | re.DOTALL)
_FOREIGN_LOGIC = re.compile(
    r"\{%-?\s*+(?:if|for|include|set)\b|\{\{\s*+(?:#(?:if|each|unless)\b|[\w.]++\s*+\|\s*+\w++)"
)

_FILTERS = r"(?:[ \t]*+\|[ \t]*+\w++(?:[ \t]*+:[ \t]*+\d++)?)*+"
_SHIFT = r" (?:\w{1,2} >> [\w(]|[\w.]++ >> \d)"  # as in a << b >> c
_BLOCK_WORDS = "if|elif|for|include|messages|image|file|shell"
_BLOCK_TAG = re.compile(rf"<<#(?:{_BLOCK_WORDS}) [^<>\n]{{1,200}}+>>")
_WORD = r"[^\W\d][\w.]{0,100}+"
_NOT_A_MARKER = r"(?![A-Z_\d]++\b|(?i:eof|eot|end|endl)\b)"  # of a here-document or a chat format
_NOT_AN_OPERATOR = r"(?<![A-Za-z0-9_)\]\"'])(?<!cout )"
_LEFT_OPEN = r"(?![|:;(<>])(?![^<>\n]{0,200}+>>)"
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
    (rf"<<{_NOT_A_MARKER}{_WORD}(?: \w++){{1,3}}>>", "A name has no space; use _ instead."),
    (
        rf"(?:[《＜〈]{{2}}|<[《＜]|[《＜]<) ?{_WORD} ?[>》＞〉]{{2}}"
        rf"|<<{_WORD}(?:[》＞〉]{{2}}|>[》＞])",
        "Type its brackets as << and >>, with the input method switched off.",
    ),
    (rf"{_NOT_AN_OPERATOR}<<{_NOT_A_MARKER}{_WORD}{_FILTERS}{_LEFT_OPEN}", "Close it with >>."),
    (rf"(?<![\w>])<{_NOT_A_MARKER}{_WORD}>>", "Open it with <<."),
)
# The look ahead only saves time: it passes quickly over all that is no bracket.
_NEAR_TAG = re.compile(
    r"(?=[<《＜〈])(?<![<\\])(?:" + "|".join(f"({near})" for near, _ in _NEAR_TAGS) + ")"
)
# The lone backslash ends a drive or a folder, where a deliberate one follows a blank or a quote.
_PATH_ESCAPE = re.compile(
    r"(?:(?<=\b[A-Za-z]:)|(?<=[A-Za-z0-9_%~.])|(?<=>>))\\(?P<tag><<[^\W\d][\w.|:]*+>>)"
)


class Placeholder(NamedTuple):
    """Text that is a placeholder in some syntax. `syntax` is None for Python's `%(name)s`."""

    offset: int
    written: str
    name: str
    syntax: str | None


# Each starts with its mark and only then looks behind, which lets `re` skip over plain text.
_PLACEHOLDERS = (
    ("angle", re.compile(rf"<<(?<![<\\]<<){_NAME}(?:\|\w++(?::[^\s<>]*+)?)*+>>")),
    ("braces", re.compile(rf"\{{\{{(?<!\$..)[ \t]*+{_NAME}[ \t]*+\}}\}}")),
    ("dollar", re.compile(rf"\$(?<!\$.)\{{{_NAME}\}}")),
    ("dollar", re.compile(r"\$(?<![$\w\"'].)(?P<name>[A-Za-z_][A-Za-z0-9_]++)(?!\$)")),
    ("format", re.compile(rf"\{{(?<![{{}}$@!\\/^_a-zA-Z0-9].){_FORMAT_FIELD}")),
    (None, re.compile(r"%\((?P<name>\w++)\)[sd]")),
)


def placeholders(text: str) -> Iterator[Placeholder]:
    """Yield everything in a text that would be a placeholder in any syntax."""
    for syntax, pattern in _PLACEHOLDERS:
        mark = pattern.pattern.lstrip("\\")[0]  # which `in` finds far sooner than `re` does
        if mark not in text:
            continue
        for found in pattern.finditer(text):
            if read_path(found["name"]):
                yield Placeholder(found.start(), found[0], found["name"], syntax)


def foreign_placeholders(
    text: str, syntax: str, declared: Collection[str], *, has_variables: bool
) -> Iterator[LintWarning]:
    """Yield a warning for each placeholder or tag that the scene's syntax leaves unfilled.

    `has_variables` says whether the scene has a placeholder in its own syntax.
    """
    code = (
        [offset for found in _CODE.finditer(text) for offset in found.span()] if "`" in text else []
    )
    settled = {"{{args}}"} if syntax == "command" else set()
    for each in placeholders(text):
        if each.syntax == syntax or each.written in settled:
            continue
        in_code = bool(bisect(code, each.offset) % 2)
        if each.name in declared or _is_likely_mistake(each, syntax, has_variables, in_code):
            settled.add(each.written)
            yield each.offset, _unfilled(each, syntax)
    if "{" not in text:
        return
    for found in _FOREIGN_LOGIC.finditer(text):
        yield (
            found.start(),
            f"{found[0]!r} starts a tag of Jinja or Handlebars, which is plain text here. "
            "Write it in the angle syntax, or convert the file with `scenebook import`.",
        )


def meant_for_another_syntax(text: str, syntax: str, earlier: str | None) -> Placeholder | None:
    """Return a placeholder which shows that an edit's writer mistook the syntax, if any.

    For example, the edit turned `{{name}}` into `<<name>>` in a `braces` scene. `earlier` is the
    text before the edit, in the same syntax.
    """
    before, now = list(placeholders(earlier or "")), list(placeholders(text))
    dropped = {each.name for each in before if each.syntax == syntax}
    dropped -= {each.name for each in now if each.syntax == syntax}
    known = {*(each.written for each in before), *_BLOCK_TAG.findall(earlier or "")}
    tags = (Placeholder(each.start(), each[0], "", "angle") for each in _BLOCK_TAG.finditer(text))
    for each in sorted([*now, *tags], key=attrgetter("offset")):
        if each.syntax in (syntax, None) or each.written in known:
            continue
        is_plain = each.written.endswith((">>", "}")) and not each.name.isupper()
        if syntax == "literal":  # it may be literal just because its text looks like a template
            if is_plain and earlier is not None and not before:
                return each
        elif each.name in dropped or (is_plain and each.syntax == "angle"):
            return each
    return None


def _is_likely_mistake(found: Placeholder, syntax: str, has_variables: bool, in_code: bool) -> bool:
    """Return whether a foreign placeholder is likelier a mistake than prose or sample code."""
    if found.syntax == "braces":
        return syntax != "format" or not has_variables
    if found.name.isupper() and found.syntax != "format":
        return False  # ${HOME} belongs to a shell, and <<SYS>> to a chat format
    if syntax == "command":
        return found.syntax == "angle"
    if found.syntax == "format":
        return not (in_code and has_variables)
    if found.syntax == "dollar" and syntax == "format" and found.written.endswith("}"):
        return False  # a price
    return found.written.endswith((">>", "}")) or not (in_code or has_variables)


def _unfilled(found: Placeholder, syntax: str) -> str:
    """Return the warning for a foreign placeholder, with the ways to have it filled."""
    ways = [f"write {_SPELLINGS[syntax].format(found.name)}"] if syntax in _SPELLINGS else []
    fitting = "command" if found.written == "{{args}}" else found.syntax
    if syntax == "command" and found.name == "args":
        ways, fitting = ["write {{args}}"], None
    if fitting:
        ways.append(f"set `syntax: {fitting}`")
    advice = " or ".join(ways) or "write the scene in another syntax"
    return f"{found.written} is plain text in the {syntax} syntax. To fill it, {advice}."


def near_tags(text: str) -> Iterator[LintWarning]:
    """Yield a warning for each near miss of a tag, such as `<< name >>` or `<<if x>>`."""
    for found in _NEAR_TAG.finditer(text):
        advice = _NEAR_TAGS[(found.lastindex or 1) - 1][1]
        yield found.start(), f"{found[0][:80].rstrip('.')} is plain text, not a tag. {advice}"


def path_escapes(text: str) -> Iterator[LintWarning]:
    """Yield a warning where a Windows path escapes a tag by accident, as in `C:\\<<name>>`."""
    for found in _PATH_ESCAPE.finditer(text):
        tag = found["tag"][:80]
        yield (
            found.start(),
            f"The backslash makes {tag} plain text. To fill it, write \\\\{tag}.",
        )


def chat_markers(text: str) -> Iterator[LintWarning]:
    """Yield a warning if Llama's `<<SYS>>` marker would be taken for a variable."""
    if "<</SYS>>" in text and (found := re.search(r"(?<![<\\])<<SYS>>", text)):
        yield found.start(), "<<SYS>> is a variable here. To keep it as text, write \\<<SYS>>."
