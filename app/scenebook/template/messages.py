"""Chat messages and their parts, in the form of OpenAI's chat API."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any, TypeAlias

import orjson

from scenebook.errors import a_kind
from scenebook.template.values import UnusableValueError, to_json, to_text

Message: TypeAlias = dict[str, Any]
Part: TypeAlias = dict[str, Any]

_IMAGE_SIGNATURES = (
    (0, b"\x89PNG\r\n\x1a\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBP", "image/webp"),
)


def as_messages(value: object) -> list[Message]:
    if not isinstance(value, list | tuple):
        raise UnusableValueError(f"must be a list of messages, not {a_kind(value)}")
    messages = []
    for number, item in enumerate(value):
        try:
            message = _plain(item)
        except RecursionError:
            raise UnusableValueError(
                f"holds a message that contains itself, in item {number}"
            ) from None
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise UnusableValueError(
                f'has no "role" in item {number}; pass messages as {{"role": ..., "content": ...}}'
            )
        messages.append(message)
    return messages


def _plain(value: Any) -> Any:
    """A copy as plain data, so that a history that goes on changing does not change the result."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "model_dump"):  # a model SDK's message, content block or tool call
        return value.model_dump(mode="json", exclude_none=True)
    return orjson.loads(to_json(value, 0))


def text_of(message: Message) -> str:
    """A message's text, without its images and files."""
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return "".join(to_text(part.get("text")) for part in content)
    return to_text(content)


def size_of(piece: object) -> int:
    """The characters in a text or a content part."""
    if isinstance(piece, dict):
        return sum(map(size_of, piece.values()))
    return len(piece) if isinstance(piece, str) else 0


def image_type(data: bytes) -> str | None:
    for offset, signature, media_type in _IMAGE_SIGNATURES:
        if data.startswith(signature, offset):
            return media_type
    return None


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def image_part(value: object) -> Part:
    """An image from a URL or from bytes. Never from a path: a value must not read files."""
    if isinstance(value, bytes) and (media_type := image_type(value)):
        value = data_url(media_type, value)
    if not (isinstance(value, str) and value.startswith(("https://", "http://", "data:image/"))):
        raise UnusableValueError(
            "is not an image; pass an http(s) or data: URL, or the bytes of a PNG, JPEG, GIF "
            "or WebP file"
        )
    return {"type": "image_url", "image_url": {"url": value}}
