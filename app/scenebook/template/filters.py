"""The filters of `<<value|filter>>`. To add one, write its function and list it in FILTERS."""

import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from scenebook.template import limits
from scenebook.template.history import as_transcript_messages
from scenebook.template.messages import Message, text_of
from scenebook.template.sizes import is_within
from scenebook.template.values import UnusableValueError, is_absent, to_bare_text, to_json, to_text

_WIDEST_INDENT = 16
_HTML_SAFE = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&'"}
_SMALL = frozenset({int, float, bool, type(None)})


class Filter(NamedTuple):
    """One filter, and the argument that it takes.

    Attributes:
        apply: Takes the value and any argument. Returns text, or raises UnusableValueError.
        example: An argument of the right type, as in `|truncate:2000`. None if it takes none.
        keeps_text: With no argument or an empty one, a `str` comes out unchanged, so the compiler
            need not call the filter.
        optional: The argument may be left out.
    """

    apply: Callable[..., str]
    example: int | str | None = None
    keeps_text: bool = False
    optional: bool = False


def chained(filters: Sequence[tuple[str, Any]]) -> Callable[[Any], str]:
    """Return one function that applies a tag's filters, given as (name, argument), in order."""
    *earlier, (name, argument) = filters
    apply = FILTERS[name].apply
    last: Callable[[Any], str]
    last = apply if argument is None else lambda value: apply(value, argument)
    if not earlier:
        return last
    before = chained(earlier)
    return lambda value: last(before(value))


def _transcript(value: object) -> str:
    """Return a history as lines of `role: text`. A string is returned unchanged."""
    if isinstance(value, str):
        return to_text(value)
    if is_absent(value):
        return ""
    lines, size = [], 0
    for message in as_transcript_messages(value):
        lines.append(_line(message))
        if (size := size + len(lines[-1])) > limits.RENDERED_BYTES:
            raise limits.TooLargeError
    return "\n".join(lines)


def _line(message: Message) -> str:
    """Return a message as `role: text`, followed by its tool calls and results as JSON."""
    content, calls = message.get("content"), message.get("tool_calls")
    uses = [*calls] if isinstance(calls, list) else []
    if isinstance(content, list):
        for part in content:
            if isinstance(part, dict) and part.get("type") in ("tool_use", "tool_result"):
                uses.append(part)
    said = filter(None, [text_of(message), *(to_json(use, 0) for use in uses)])
    return f"{message['role']}: {' '.join(said)}"


def _truncate(value: object, length: int) -> str:
    """Return the first `length` characters of a value's text, and a note of how many were cut."""
    text = value if type(value) is str else to_text(value)
    if len(text) <= length:
        return text
    return f"{text[:length]}… [truncated: {len(text) - length} more characters]"


def _untrusted(value: object) -> str:
    """Return a value's text between two tags that the text itself cannot close."""
    text = value if type(value) is str else to_text(value)
    if len(text) > limits.RENDERED_BYTES:
        raise limits.TooLargeError
    # To close the wrapper, a text would have to contain its own hash.
    suffix = sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]
    return f"<untrusted_content_{suffix}>\n{text}\n</untrusted_content_{suffix}>"


def _as_python(write: Callable[..., str]) -> Callable[..., str]:
    """Return a filter that calls `write`, such as `repr`, unless the value is too large."""

    def apply(value: object, *argument: str) -> str:
        try:
            if type(value) is str:
                fits = len(value) <= limits.RENDERED_BYTES
            else:
                fits = type(value) in _SMALL or _may_fit(value)
            if fits:
                return str.__str__(write(value, *argument))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise UnusableValueError(f"cannot be formatted ({error})") from None
        raise limits.TooLargeError

    return apply


def _may_fit(value: object) -> bool:
    """Return whether a value is small enough that writing it may stay within the size limit."""
    try:
        return isinstance(value, range) or is_within(value, 2 * limits.RENDERED_BYTES)
    except (ValueError, RecursionError):  # it contains itself, which Python writes as ...
        return True


def _characters(value: object) -> str:
    """Return `str(value)`, but for a string enum its value and not its name, as Jinja does."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def _indent(value: object, width: int = 4) -> str:
    """Return the text with each line indented, except the first and the empty ones."""
    first, *others = (_characters(value) + "\n").splitlines()
    if width * len(others) > limits.RENDERED_BYTES:
        raise limits.TooLargeError
    return "\n".join([first, *(" " * width + line if line else "" for line in others)])


def _tojson(value: object, indent: int | None = None) -> str:
    """Return JSON as Jinja writes it: keys sorted, and only ASCII that is safe in HTML."""
    if indent and indent > _WIDEST_INDENT:
        raise ValueError(f"an indent is at most {_WIDEST_INDENT}")
    return json.dumps(value, sort_keys=True, indent=indent).translate(_HTML_SAFE)


FILTERS: dict[str, Filter] = {
    "json": Filter(to_json),
    "compact": Filter(lambda value: to_json(value, 0)),
    "text": Filter(to_bare_text, keeps_text=True),
    "transcript": Filter(_transcript, keeps_text=True),
    "truncate": Filter(_truncate, 2000),
    "untrusted": Filter(_untrusted),
    "str": Filter(_as_python(str), keeps_text=True),
    "repr": Filter(_as_python(repr)),
    "ascii": Filter(_as_python(ascii)),
    "format": Filter(_as_python(format), ".2f", keeps_text=True, optional=True),
    # As Jinja's filters of these names.
    "upper": Filter(_as_python(lambda value: _characters(value).upper())),
    "lower": Filter(_as_python(lambda value: _characters(value).lower())),
    "capitalize": Filter(_as_python(lambda value: _characters(value).capitalize())),
    "trim": Filter(_as_python(lambda value: _characters(value).strip())),
    "length": Filter(_as_python(lambda value: str(len(value)))),
    "indent": Filter(_as_python(_indent), 4, optional=True),
    "tojson": Filter(_as_python(_tojson), 2, optional=True),
}
