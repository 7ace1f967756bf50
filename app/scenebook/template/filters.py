"""The filters of `<<value|filter>>`."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from scenebook.template.messages import Message, as_messages, text_of
from scenebook.template.values import to_bare_text, to_json, to_text


def _transcript(value: object, _: object) -> str:
    if value is None or isinstance(value, str):
        return to_text(value)
    return "\n".join(map(_line, as_messages(value)))


def _line(message: Message) -> str:
    """A message's text, and then its use of tools, in the form of either API."""
    content, calls = message.get("content"), message.get("tool_calls")
    uses = [*calls] if isinstance(calls, list) else []
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and part.get("type") in ("tool_use", "tool_result"):
            uses.append(part)
    said = filter(None, [text_of(message), *(to_json(use, 0) for use in uses)])
    return f"{message['role']}: {' '.join(said)}"


def _truncate(value: object, length: int) -> str:
    text = to_text(value)
    if len(text) <= length:
        return text
    return f"{text[:length]}… [truncated: {len(text) - length} more characters]"


def _untrusted(value: object, _: object) -> str:
    # To close the wrapper, a text would have to contain its own hash.
    text = to_text(value)
    tag = f"untrusted_content_{sha256(text.encode(errors='surrogatepass')).hexdigest()[:24]}"
    return f"<{tag}>\n{text}\n</{tag}>"


FILTERS: dict[str, Callable[[Any, Any], str]] = {
    "json": lambda value, _: to_json(value),
    "compact": lambda value, _: to_json(value, 0),
    "text": lambda value, _: to_bare_text(value),
    "transcript": _transcript,
    "truncate": _truncate,
    "untrusted": _untrusted,
}
