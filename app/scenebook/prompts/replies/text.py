"""Finds the spans of a model's reply that are meant as JSON, in one pass."""

import re
from typing import NamedTuple

_TAGS = "think|thinking|reasoning|thought"
# What opens the reasoning, and what closes it. Mistral's models and gpt-oss have their own marks.
_REASONING_MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in _TAGS.split("|")},
    "[think]": "[/think]",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_REASONING = re.compile(rf"\s*+((?a:{'|'.join(map(re.escape, _REASONING_MARKS))}))", re.IGNORECASE)
# Some servers put the opening tag in the prompt, so the reply holds only the closing one.
_END_OF_REASONING = re.compile(rf"^</(?:{_TAGS})>", re.IGNORECASE | re.MULTILINE)
_FENCED = re.compile(r"(`{3,8}+|~{3,8}+)(?:[a-z]*+[ \t\r]*+\n|json)?(.*)\1", re.I | re.DOTALL)

# A bracket in prose, as in "{name}", "[see above]" or "[0, 1)", starts nothing.
_START = re.compile(
    r"""\{(?=\s*+(?:["'}{“]|/[/*]|\w++\s*+:|\Z))"""
    r"|\[(?!-?[\d.]++, ?[\w.+∞-]++\))"
    r"""(?=\s*+(?:["'\[\]{]|/[/*]|(?:-?\d[\d.eE+-]*+|true|false|null)\s*+(?:[,\]]|\Z)|\Z))"""
    rf"|^[ \t]*+<(?P<opens>{_TAGS})>|(?P<closes></(?:{_TAGS})>)",
    re.IGNORECASE | re.MULTILINE,
)
_STRING = r""""(?:[^"\\]|\\.)*+"?|(?<=[{\[,: ])'[^'\n]*+'"""
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}]|```|</(?:{_TAGS})>", re.DOTALL)
_ENDS_LINE = re.compile(r"[ \t\r]*+(?:\n|```|\Z)")
_STARTS_LINE = re.compile(r"(?:\n|```(?:json)?)[ \t]*+\Z", re.IGNORECASE)
# What follows a bracket that closed too early, as in {"a": {"b": 1}}, "c": {}}
_GOES_ON = re.compile(r'\s*+,\s*+(?="(?:[^"\\\n]|\\.)*+"\s*+:)')


class Span(NamedTuple):
    """A stretch of a reply that looks like a JSON object or array.

    `alone` means fenced, or on lines of its own. `cut_off` means the reply ends inside it.
    """

    text: str
    alone: bool = False
    cut_off: bool = False


def answer_of(reply: str) -> str | None:
    """Return a reply without any reasoning at its start, or None if the reasoning never ends."""
    reply, start = reply.removeprefix("\ufeff"), 0
    while opening := _REASONING.match(reply, start):
        if not (closing := _closing(_REASONING_MARKS[opening[1].lower()], reply, opening.end())):
            return None
        start = closing.end()
    if not start and (closing := _END_OF_REASONING.search(reply)):
        before = reply[: closing.start()]
        start = 0 if re.search(rf"<(?:{_TAGS})>", before, re.IGNORECASE) else closing.end()
    return reply[start:].strip()


def unfenced(answer: str) -> str:
    """Return an answer without the code fence around it, if the whole of it is fenced."""
    fenced = _FENCED.fullmatch(answer)
    return fenced[2] if fenced else answer


def find_spans(answer: str) -> list[Span]:
    """Return the outermost JSON-like spans of an answer, leaving out those in its reasoning.

    A part of a broken value is never offered in its place.
    """
    spans: list[Span] = []
    position = 0
    while found := _START.search(answer, position):
        start, position = found.span()
        if found["closes"]:
            spans.clear()
        elif found["opens"]:
            if not (closing := _closing(f"</{found['opens']}>", answer, position)):
                return [Span(answer[start:], alone=True, cut_off=True)]
            position = closing.end()
        else:
            end = _end_of_value(answer, start)
            position = end or len(answer)
            before = ("\n" if start < 80 else "") + answer[max(start - 80, 0) : start]
            alone = bool(_STARTS_LINE.search(before) and _ENDS_LINE.match(answer, position))
            spans.append(Span(answer[start:position], alone, cut_off=end is None))
    return spans


def _closing(mark: str, text: str, start: int) -> re.Match[str] | None:
    """Find a closing mark, such as `</think>`, in any letter case."""
    return re.compile(re.escape(mark), re.IGNORECASE).search(text, start)


def _end_of_value(text: str, start: int) -> int | None:
    """Return the offset at which the object or array at `start` ends, or None if it never does."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        first = text[token.start()]
        if first in "`<":
            return token.start()
        if first in "[{":
            depth += 1
        elif first in "]}":
            depth -= 1
        if depth == 0:
            if not _GOES_ON.match(text, token.end()):
                return token.end()
            depth = 1
    return None
