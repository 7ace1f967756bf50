"""Estimates of tokens. They need no tokenizer, so every process counts a text alike."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

_TOKENS_A_MESSAGE = 4
_TOKENS_AN_ATTACHMENT = 800
_ATTACHMENTS = ("image_url", "image", "file", "document", "input_audio")


def estimate_text(text: str) -> int:
    """Estimate a text's tokens: one for four ASCII characters, and one for each other one."""
    plain = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def estimate_content(content: Any) -> int:
    """Estimate a message's content: a text, or a list of parts in the form of either API."""
    if isinstance(content, str):
        return estimate_text(content)
    if isinstance(content, list):
        return sum(map(_estimate_part, content))
    return _estimate_json(content)


def estimate_message(message: Mapping[str, Any]) -> int:
    """Estimate a message's tokens: its content, its tool calls and a small overhead."""
    content = message.get("content")
    tokens = estimate_text(content) if type(content) is str else estimate_content(content)
    if "tool_calls" in message:
        tokens += _estimate_json(message["tool_calls"])
    return _TOKENS_A_MESSAGE + tokens


def estimate_messages(messages: Iterable[Mapping[str, Any]]) -> int:
    return sum(map(estimate_message, messages))


def estimate_request(request: Mapping[str, Any]) -> int:
    """Estimate the input tokens of a chat request: its messages, tools and response format."""
    described = (request.get("tools"), request.get("response_format"))
    return estimate_messages(request["messages"]) + sum(map(_estimate_json, described))


def _estimate_part(part: Any) -> int:
    match part:
        case {"text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return estimate_text(text)
        case {"type": "tool_result"}:
            return _TOKENS_A_MESSAGE + estimate_content(part.get("content"))
        case {"type": kind} if kind in _ATTACHMENTS:
            return _TOKENS_AN_ATTACHMENT
    return _estimate_json(part)


def _estimate_json(value: Any) -> int:
    if not value:
        return 0
    written = json.dumps(
        value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True
    )
    return estimate_text(written)
