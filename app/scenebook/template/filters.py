"""The filters of `<<value|filter>>`."""

import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import orjson

from scenebook.template import limits
from scenebook.template.messages import as_messages, text_of
from scenebook.template.values import to_json, to_text


def _json(value: object, option: int) -> str:
    # orjson reserves many times a text's length, and dies when it cannot have that.
    if isinstance(value, str) and len(value) > limits.MB:
        return json.dumps(value, ensure_ascii=False)
    return to_json(value, option)


def _transcript(value: object, _: object) -> str:
    if value is None or isinstance(value, str):
        return to_text(value)
    return "\n".join(f"{message['role']}: {text_of(message)}" for message in as_messages(value))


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
    "json": lambda value, _: _json(value, orjson.OPT_INDENT_2),
    "compact": lambda value, _: _json(value, 0),
    "text": lambda value, _: to_text(value),
    "transcript": _transcript,
    "truncate": _truncate,
    "untrusted": _untrusted,
}
