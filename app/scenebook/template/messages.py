"""Chat messages and their parts, in the form of OpenAI's chat API."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from scenebook.template.values import UnusableValueError, to_text

Message: TypeAlias = dict[str, Any]
Part: TypeAlias = dict[str, Any]

BREAKPOINT = "prompt_cache_breakpoint"  # the key of OpenAI's, in a part

_IMAGE_SIGNATURES = (
    (0, b"\x89PNG\r\n\x1a\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBP", "image/webp"),
)


class NestedMessage(dict[str, Any]):
    """A message that may hold lists or dicts, so that `copy` has to copy those too."""

    __slots__ = ()

    def copy(self) -> Message:
        return {key: _copied(item) for key, item in self.items()}


class AnnotatedMessage(NestedMessage):
    """A message with `request_fields`, which go into requests but not into `Rendered.messages`."""

    __slots__ = ("request_fields",)
    request_fields: Message


def copy_for_request(message: Message) -> Message:
    """Return a copy of a message for an API request, with its `request_fields` if it has any."""
    copy = message.copy()
    return copy | _copied(message.request_fields) if isinstance(message, AnnotatedMessage) else copy


class CacheMark(NamedTuple):
    """Where a `<<#cache>>` stood: in which message, and how far into it.

    The offset counts characters, and 1 for each image or file. None stands for the end.
    """

    message: int
    offset: int | None


def _copied(value: Any) -> Any:
    """Return a deep copy of plain dicts and lists. Other values are shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [*map(_copied, value)] if type(value) is list else value


def text_of(message: Message) -> str:
    """Return a message's text, without its images and files."""
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return "".join(to_text(part.get("text")) for part in content)
    return to_text(content)


def heading_of(message: Message) -> str:
    """Return a line with a message's role and its attachments, as `--- user + image_url ---`."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    kinds = (str(part.get("type")) for part in parts if isinstance(part, Mapping))
    return f"--- {' + '.join([message['role'], *(each for each in kinds if each != 'text')])} ---"


def breakpoint_of(part: Part) -> Part:
    """Return a dict with only the part's OpenAI cache breakpoint, or an empty one."""
    return {BREAKPOINT: part[BREAKPOINT]} if part.get(BREAKPOINT) else {}


def size_of(piece: object) -> int:
    """Return the number of characters in a text or a content part."""
    if isinstance(piece, dict):
        return sum(map(size_of, piece.values()))
    return len(piece) if isinstance(piece, str) else 0


def image_type(data: bytes) -> str | None:
    """Return the media type of a PNG, JPEG, GIF or WebP file's bytes, or else None."""
    for offset, signature, media_type in _IMAGE_SIGNATURES:
        if data.startswith(signature, offset):
            return media_type
    return None


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def image_part(value: object) -> Part:
    """Return the content part for an image given as a URL or as bytes.

    A path is refused, since a value must never make a template read a file.
    """
    if isinstance(value, bytes) and (media_type := image_type(value)):
        value = data_url(media_type, value)
    if not (isinstance(value, str) and value.startswith(("https://", "http://", "data:image/"))):
        raise UnusableValueError(
            "is not an image; pass an http(s) or data: URL, or the bytes of a PNG, JPEG, GIF "
            "or WebP file"
        )
    return {"type": "image_url", "image_url": {"url": value}}
