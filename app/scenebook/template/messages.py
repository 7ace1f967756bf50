"""Chat messages and their parts, in the form of OpenAI's chat API."""

from base64 import b64encode
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import orjson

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
        raise UnusableValueError(f"must be a list of messages, not a {type(value).__name__}")
    messages = []
    for number, item in enumerate(value):
        if hasattr(item, "model_dump"):  # a reply object of a model SDK
            item = item.model_dump(mode="json", exclude_none=True)
        elif not isinstance(item, Mapping):
            item = orjson.loads(to_json(item, 0))
        if not (isinstance(item, Mapping) and isinstance(item.get("role"), str)):
            raise UnusableValueError(
                f'has no "role" in item {number}; pass messages as {{"role": ..., "content": ...}}'
            )
        messages.append(_copied(item))
    return messages


def _copied(message: Mapping[str, Any]) -> Message:
    """A history that goes on changing must not change what was rendered."""
    try:
        return {k: v if isinstance(v, str) else deepcopy(v) for k, v in message.items()}
    except TypeError as error:
        raise UnusableValueError(f"holds a message that is not plain data ({error})") from None


def text_of(message: Message) -> str:
    """A message's text, without its images and files."""
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return "".join(to_text(part.get("text")) for part in content)
    return to_text(content)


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
