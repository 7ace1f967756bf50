"""What a model sent back, and what it cost."""

import json
import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens. `estimated` is true if any of them were counted by us and not by the endpoint.

    `cached_tokens` are those of `input_tokens` that the endpoint read from its cache, and
    `cache_write_tokens` those that it wrote there. `cost` is in US dollars at list prices, and None
    unless every token has a known price.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    cached_tokens: int = 0
    cost: float | None = None
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [each.cost for each in (self, other) if each.total_tokens]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.estimated or other.estimated,
            self.cached_tokens + other.cached_tokens,
            sum(filter(None, costs), 0.0) if costs and None not in costs else None,
            self.cache_write_tokens + other.cache_write_tokens,
        )

    def __str__(self) -> str:
        about = "about " if self.estimated else ""
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        cost = "" if self.cost is None else f", {dollars(self.cost)}"
        return f"{about}{self.input_tokens:,} tokens in{cached}, {self.output_tokens:,} out{cost}"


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

    @property
    def metrics(self) -> dict[str, float]:
        """Seconds, tokens, cost and schema failures by name. What is not known is left out."""
        return metrics_of(self.usage, self.seconds, schema_failures=self.attempts - 1)


def text_or_calls(reply: Reply) -> str:
    """The reply's text; or, where it only calls functions, those calls as JSON."""
    if reply.text or not reply.tool_calls:
        return reply.text
    calls = [call["function"] for call in reply.tool_calls]
    return json.dumps({"tool_calls": calls}, ensure_ascii=False)


def metrics_of(usage: Usage, seconds: float, schema_failures: int) -> dict[str, float]:
    metrics = {"seconds": seconds, "schema_failures": schema_failures}
    if not usage.estimated:
        metrics["input_tokens"] = usage.input_tokens
        metrics["cached_tokens"] = usage.cached_tokens
        metrics["output_tokens"] = usage.output_tokens
    if usage.cost is not None:
        metrics["cost"] = usage.cost
    return metrics


def dollars(cost: float) -> str:
    """To the cent, or to two significant digits, since one call may cost far less."""
    places = max(2, 1 - math.floor(math.log10(cost))) if cost > 0 else 2
    return f"${cost:,.{places}f}"
