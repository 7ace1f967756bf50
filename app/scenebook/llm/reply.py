"""What a model sent back, and what it cost."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scenebook.template.messages import text_of

_TOKENS_A_MESSAGE = 4
_TOKENS_AN_IMAGE = 800


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens. `estimated` is true if any of them were counted by us and not by the endpoint."""

    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.estimated or other.estimated,
        )

    def __str__(self) -> str:
        about = "about " if self.estimated else ""
        return f"{about}{self.input_tokens:,} tokens in, {self.output_tokens:,} out"


@dataclass(frozen=True, slots=True)
class Reply:
    """`data` is the checked JSON, if the scene has an output schema or `into` was given.

    `usage` and `seconds` cover all `attempts`, which is 1 plus the number of re-asks.
    `tool_calls` holds the endpoint's own function calls, in OpenAI's form.
    """

    text: str
    data: Any
    usage: Usage
    seconds: float
    model: str
    finish_reason: str | None
    attempts: int
    tool_calls: tuple[dict[str, Any], ...]
    scene: str
    version: int | None
    digest: str


def estimate_text(text: str) -> int:
    """About four ASCII characters make a token, and about one of any other script."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 4) + len(text) - plain


def estimate_messages(messages: Iterable[Mapping[str, Any]]) -> int:
    total = 0
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else ()
        images = sum(isinstance(part, Mapping) and "image_url" in part for part in parts)
        total += _TOKENS_A_MESSAGE + estimate_text(text_of(dict(message)))
        total += images * _TOKENS_AN_IMAGE
    return total
