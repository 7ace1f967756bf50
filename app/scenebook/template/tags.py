"""Finds and reads the tags of the `angle` syntax."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from scenebook.errors import did_you_mean
from scenebook.template import limits
from scenebook.template.filters import FILTERS
from scenebook.template.nodes import (
    Branch,
    Cache,
    For,
    Image,
    Include,
    Inject,
    Messages,
    Path,
    Role,
    Site,
    Tag,
    Text,
    Value,
)

ROLES = ("system", "user", "assistant")
AS_PYTHON = "|python"  # after the path in a test or a loop
_WORDS = (
    *("if", "elif", "else", "for", "end", "include", "messages", "image"),
    *("file", "shell", "inject", "cache", *ROLES),
)
_BUDGETS = {
    "last_tokens": "<<#messages history|last_tokens:4000>>",
    "first_tokens": "<<#for doc in documents|first_tokens:3000>>",
}

_FILTER_TEXT = r'"(?:[^"\\\n]|\\.){0,200}+"'
# Only a filter's short quoted argument can run past the next "<", which keeps scanning linear.
_OPENING = re.compile(
    r"<<(?:#(?P<word>[^\W\d_]\w*+)|"
    rf'(?P<value>(?:[^\s<>#"]++|(?<=:){_FILTER_TEXT}(?=\||>>)|")++)>>)'
)
_VALUE_PART = re.compile(rf"\|((?:(?<=:){_FILTER_TEXT}(?=\||\Z)|[^|])*+)")
_QUOTED_ONLY = re.compile(r"[\s<>#]")
_STRING = r""" "(?:[^"\\\n]|\\.)*+" | '[^'\n]*+' """
_ARGUMENT = re.compile(rf"((?: {_STRING} | [^>\n\"'] | >(?!>) )*+)>>", re.VERBOSE)
_QUOTED_ARGUMENT = re.compile(r'[ \t]*+"((?:[^"\\]|\\.)*+)"[ \t]*+>>', re.DOTALL)
_ARGUMENT_MARK = re.compile(r"""<<|>>|(?:\\[^<\n'])++|\\'|["'\n]""")
_TEST = re.compile(r"(not\s++)?([^\s=!]++)(?:\s*+(==|!=)\s*+(.+))?")
_DEFINED = re.compile(r"(\S++)\s++is\s++(not\s++)?defined")
_LOOP = re.compile(r"(?:([^\s,]++)\s*+,\s*+)?(\S++)\s++in\s++(\S++)")
_FILTER = re.compile(r"([A-Za-z_]+)(?::(.*))?")
_KIND = re.compile(r"[ \t]+([A-Za-z_][\w-]*)")


@dataclass(slots=True)
class Elif(Tag):
    """`<<#elif test>>`. Like `Else` and `End`, it shapes the tree and does not stay in it."""

    branch: Branch


@dataclass(slots=True)
class Else(Tag):
    """`<<#else>>`."""


@dataclass(slots=True)
class End(Tag):
    """`<<#end>>`."""


def scan(site: Site) -> Iterator[str | Tag]:
    """Yield literal text, with its escapes resolved, and tags. Text precedes every tag."""
    text = site.text
    literal: list[str] = []
    taken = searched = 0
    while found := _OPENING.search(text, searched):
        searched = found.end()
        if not _is_tag(found):
            continue
        before = text[taken : found.start()]
        backslashes = len(before) - len(before.rstrip("\\"))
        literal.append(before[: len(before) - (backslashes + 1) // 2])
        taken = found.start()
        if backslashes % 2:
            continue
        tag = _value(site, found) if found["value"] else _directive(site, found)
        yield "".join(literal)
        yield tag
        literal = []
        taken = searched = tag.end
    yield "".join(literal) + text[taken:]


def escape(text: str) -> str:
    """Return the `angle` template that renders to exactly `text`."""
    pieces = []
    taken = 0
    for found in _OPENING.finditer(text):
        if _is_tag(found):
            before = text[taken : found.start()]
            pieces.append(before + "\\" * (len(before) - len(before.rstrip("\\")) + 1))
            taken = found.start()
    return "".join(pieces) + text[taken:]


def read_path(written: str) -> Path | None:
    """Return the steps of a path such as `user.tags.0`, or None if it is not a valid path."""
    if written.isidentifier():
        return (sys.intern(written),)  # as keywords are, so a lookup compares no text
    root, *steps = written.split(".")
    if root.isidentifier() and all(step and f"_{step}".isidentifier() for step in steps):
        return (sys.intern(root), *steps)
    return None


def _is_tag(found: re.Match[str]) -> bool:
    """Return whether a `<<...` is a tag, and not plain text such as `<<1>>` or `<<<name>>>`."""
    if found["word"]:
        return True
    name, filters = _name_and_filters(found["value"])
    if not read_path(name):
        return False
    if filters:
        return all(map(_reads_as_filter, filters))
    text, (start, end) = found.string, found.span()
    tripled = text[start - 1 : start] == "<" and text[end : end + 1] == ">"
    return not tripled


def _reads_as_filter(written: str) -> bool:
    """Return whether the text after a `|` has the form of a filter, known or not."""
    if not _FILTER.fullmatch(written):
        return False
    return not _QUOTED_ONLY.search(written) or _takes_text(written)


def _name_and_filters(written: str) -> tuple[str, list[str]]:
    """Split `name|a|b:1` into `name` and `["a", "b:1"]`."""
    name, bar, _ = written.partition("|")
    return name, _VALUE_PART.findall(written, len(name)) if bar else []


def _takes_text(written: str) -> bool:
    """Return whether this is a known filter whose argument is a quoted text."""
    known = FILTERS.get(written.partition(":")[0])
    return known is not None and isinstance(known.example, str)


def _value(site: Site, found: re.Match[str]) -> Value:
    """Parse a placeholder with its filters."""
    name, written = _name_and_filters(found["value"])
    start = found.start()
    if len(written) > limits.FILTERS:
        raise site.error(start, f"A value takes at most {limits.FILTERS} filters. Remove some.")
    filters: list[tuple[str, int | str | None]] = []
    for each in written:
        word, argument = _filter(site, start, each)
        if word in ("truncate", "format") and ("untrusted", None) in filters:
            raise site.error(
                start, f"{word} would cut off the closing tag of untrusted. Put {word} first."
            )
        filters.append((word, argument))
    return Value(site, start, found.end(), (*map(sys.intern, name.split(".")),), tuple(filters))


def _filter(site: Site, start: int, written: str) -> tuple[str, int | str | None]:
    """Return the name and argument of a filter such as `truncate:200`, or raise if it is wrong."""
    word, colon, argument = written.partition(":")
    if word in _BUDGETS:
        raise site.error(start, f"{word} keeps part of a list. Write it as in {_BUDGETS[word]}.")
    if word not in FILTERS:
        raise site.error(
            start,
            f"Unknown filter {word[:40]!r}.{did_you_mean(word, FILTERS)} The filters are "
            f"{', '.join(FILTERS)}; to keep this as text, put a backslash before it.",
        )
    example = FILTERS[word].example
    if example is None or (FILTERS[word].optional and not colon):
        if colon:
            raise site.error(start, f"The filter {word!r} takes no argument. Remove the colon.")
        return word, None
    if isinstance(example, int):
        if not re.fullmatch("[0-9]{1,9}", argument):
            raise site.error(start, f"{word} needs a length, as in <<text|{word}:{example}>>.")
        return word, int(argument)
    try:
        text = json.loads(argument) if argument.startswith('"') else None
    except ValueError:
        text = None
    if not isinstance(text, str):
        usage = f"<<value|{word}:{json.dumps(example)}>>"
        raise site.error(start, f"{word} needs a text in double quotes, as in {usage}.")
    if word == "format":
        check_width(site, start, text)
    return word, text


def check_width(site: Site, start: int, spec: str) -> None:
    """Raise if a format's width or precision is huge, since Python would build all that text."""
    if re.search(r"\d{8}", spec):
        raise site.error(start, "This format's width or precision is over 9,999,999. Lower it.")


def _directive(site: Site, found: re.Match[str]) -> Tag:
    """Parse a tag that starts with `<<#`."""
    word, start = found["word"], found.start()
    if word not in _WORDS:
        meant = "end" if word.startswith("end") else {"each": "for"}.get(word, word)
        hint = did_you_mean(meant, _WORDS)
        raise site.error(
            start, f"Unknown tag <<#{word[:40]}>>.{hint} To keep it as text, write \\<<#."
        )
    if word in ("file", "shell", "inject"):
        return _injection(site, found)
    rest = _ARGUMENT.match(site.text, found.end())
    if rest is None:
        raise site.error(
            start, f"<<#{word} is not closed. Close any quote, and end it with >> on the same line."
        )
    argument, end = rest[1].strip(), rest.end()

    if word in ("if", "elif"):
        branch = _branch(Tag(site, start, end), word, argument)
        return branch if word == "if" else Elif(site, start, end, branch)
    if word == "for":
        argument, budget = _budget(site, start, argument, "first_tokens")
        loop = _LOOP.fullmatch(argument)
        path = read_path(loop[3].removesuffix(AS_PYTHON)) if loop else None
        names = [name for name in loop.group(1, 2) if name] if loop else []
        distinct = len({*names, "loop"}) > len(names)
        if not (loop and path and distinct and all(map(str.isidentifier, names))):
            raise site.error(
                start,
                "Write a loop as <<#for item in items>>, or <<#for key, value in mapping>>.",
            )
        as_python = loop[3].endswith(AS_PYTHON)
        return For(site, start, end, loop[2], path, [], loop[1], as_python, budget)
    if word == "include":
        if not argument:
            raise site.error(start, "Name the scene to include, as in <<#include shared/rules>>.")
        return Include(site, start, end, argument.strip("\"'"))
    if word in ("messages", "image"):
        budget = None
        if word == "messages":
            argument, budget = _budget(site, start, argument, "last_tokens")
        if not (path := read_path(argument)):
            raise site.error(start, f"Name one variable, as in <<#{word} name>>.")
        if word == "image":
            return Image(site, start, end, path)
        return Messages(site, start, end, path, budget)
    if word == "else" and argument.startswith("if"):
        raise site.error(start, "Write a further test as <<#elif x>>.")
    if argument:
        raise site.error(start, f"This tag takes no argument. Write <<#{word}>>.")
    if word in ROLES:
        return Role(site, start, end, word)
    return {"else": Else, "end": End, "cache": Cache}[word](site, start, end)


def _budget(site: Site, start: int, argument: str, name: str) -> tuple[str, int | None]:
    """Split `history|last_tokens:4000` into `history` and 4000. With no filter, give None.

    `name` is the one budget filter that this tag allows.
    """
    rest, bar, written = argument.rpartition("|")
    word, _, number = written.strip().partition(":")
    if not bar or f"|{word}" == AS_PYTHON:
        return argument, None
    if word != name or not re.fullmatch("[1-9][0-9]{0,8}", number.strip()):
        raise site.error(
            start, f"This tag's one filter is {name}, with a number above 0: {_BUDGETS[name]}."
        )
    return rest.rstrip(), int(number)


def _branch(tag: Tag, word: str, argument: str) -> Branch:
    """Parse the test of an `#if` or `#elif`, such as `not x`, `x == 1` or `x is defined`."""
    usage = f'Write a test as <<#{word} x>>, <<#{word} not x>> or <<#{word} x == "text">>.'
    given = _DEFINED.fullmatch(argument)
    if given and (named := read_path(given[1])):
        return Branch(tag.site, tag.start, tag.end, named, bool(given[2]), None, [], defined=True)
    test = _TEST.fullmatch(argument)
    path = read_path(test[2].removesuffix(AS_PYTHON)) if test else None
    if not (test and path) or argument == "not":
        raise tag.error(usage)
    equals = None
    if literal := test[4]:
        if literal[0] in "[{":
            raise tag.error(usage)
        try:
            equals = (literal[1:-1] if re.fullmatch("'[^']*'", literal) else json.loads(literal),)
        except ValueError:
            raise tag.error(usage) from None
    negated = bool(test[1]) != (test[3] == "!=")
    as_python = test[2].endswith(AS_PYTHON)
    return Branch(tag.site, tag.start, tag.end, path, negated, equals, [], as_python=as_python)


def _injection(site: Site, found: re.Match[str]) -> Inject:
    """Parse a `#file`, `#shell` or `#inject` tag, whose argument may hold placeholders."""
    kind, start, position = found["word"], found.start(), found.end()
    if kind == "inject":
        if not (named := _KIND.match(site.text, position)):
            raise site.error(start, "Name the kind to inject, as in <<#inject search <<query>>>>.")
        kind, position = named[1], named.end()
    if whole := _QUOTED_ARGUMENT.match(site.text, position):
        argument, end = _placeholders(site, whole.start(1), whole.end(1)), whole.end()
        for piece in argument:
            if isinstance(piece, Text):
                piece.text = re.sub(r'\\(["\\])', r"\1", piece.text)
    else:
        close = _argument_end(site, found, position)
        written = site.text[position:close]
        _, bar, last = written.rpartition("|")
        if (
            kind == "file"
            and bar
            and last.strip().partition(":")[0] in FILTERS
            and ">>" not in last
        ):
            raise site.error(
                start, "<<#file>> takes no filter. Remove it, or pass the file's text as a value."
            )
        first = position + len(written) - len(written.lstrip())
        argument, end = _placeholders(site, first, position + len(written.rstrip())), close + 2
    if not argument and found["word"] != "inject":
        raise site.error(start, f"<<#{kind}>> needs a {'path' if kind == 'file' else 'command'}.")
    return Inject(site, start, end, kind, argument)


def _argument_end(site: Site, opening: re.Match[str], position: int) -> int:
    """Return the offset of the `>>` that ends an injection tag.

    That is the first one that neither closes a placeholder nor stands in a command's quotes.
    """
    quote = ""
    while mark := _ARGUMENT_MARK.search(site.text, position):
        position = mark.end()
        if mark[0] == "<<":
            inner = _OPENING.match(site.text, position - 2)
            if inner and inner["word"] in _WORDS and not quote:
                raise site.error(
                    inner.start(),
                    f"<<#{opening['word']} can hold values, but not <<#{inner['word']}. Close it "
                    "with >> first, and put any block around the whole tag.",
                )
            position = inner.end() if inner and inner["value"] else position - 1
        elif quote:
            closes = mark[0] == quote or (quote == "'" and mark[0] == "\\'")
            quote = "" if closes else quote
        elif mark[0] == ">>":
            return mark.start()
        elif mark[0] == "\n":
            break
        elif mark[0] in "\"'" and opening["word"] == "shell":
            quote = mark[0]
    cause = f"a {quote} inside it is left open" if quote else "end it with >> on the same line"
    raise site.error(opening.start(), f"<<#{opening['word']} is not closed: {cause}.")


def _placeholders(site: Site, start: int, end: int) -> list[Text | Value]:
    """Split an injection's argument into texts and placeholders."""
    pieces: list[Text | Value] = []
    for found in _OPENING.finditer(site.text, start, end):
        if found["value"] and _is_tag(found):
            before = site.text[start : found.start()]
            backslashes = len(before) - len(before.rstrip("\\"))
            pieces.append(Text(before[: len(before) - (backslashes + 1) // 2]))
            pieces.append(Text(found[0]) if backslashes % 2 else _value(site, found))
            start = found.end()
    pieces.append(Text(site.text[start:end]))
    return [piece for piece in pieces if not isinstance(piece, Text) or piece.text]
