"""A model's reply, and the tokens and money that it cost."""

import json
import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens and the cost of one or more calls. Add two with `+`.

    Attributes:
        input_tokens: The tokens that were sent.
        output_tokens: The tokens that the model wrote, with any reasoning.
        estimated: Whether scenebook counted any of the tokens, because the endpoint did not.
        cached_tokens: Those of `input_tokens` that the endpoint read from its cache.
        cost: US dollars at list prices, or None unless every token has a known price.
        cache_write_tokens: Those of `input_tokens` that the endpoint wrote to its cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    cached_tokens: int = 0
    cost: float | None = None
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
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
    """A model's whole reply to a rendered prompt.

    Attributes:
        text: The text that the model wrote.
        data: The checked JSON, if the scene has an output schema or `into` was given; else None.
        usage: The tokens and the cost of all attempts.
        seconds: The time that all attempts took.
        model: The model that answered, as the endpoint names it.
        finish_reason: Why the model stopped, such as `stop` or `length`.
        attempts: 1 plus the number of re-asks.
        tool_calls: The functions that the model called, in OpenAI's form.
        scene: The scene that was rendered.
        version: That scene's version number, if it has one.
        digest: The digest of the prompt that was rendered.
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
        """The seconds, tokens, cost and schema failures, by name. Unknown ones are left out."""
        return metrics_of(self.usage, self.seconds, schema_failures=self.attempts - 1)


def text_or_calls(reply: Reply) -> str:
    """Return the reply's text or, if it only calls functions, those calls as JSON."""
    if reply.text or not reply.tool_calls:
        return reply.text
    calls = [call["function"] for call in reply.tool_calls]
    return json.dumps({"tool_calls": calls}, ensure_ascii=False)


def metrics_of(usage: Usage, seconds: float, schema_failures: int) -> dict[str, float]:
    """Return the metrics to record for a call, without estimated tokens or an unknown cost."""
    metrics = {"seconds": seconds, "schema_failures": schema_failures}
    if not usage.estimated:
        metrics["input_tokens"] = usage.input_tokens
        metrics["cached_tokens"] = usage.cached_tokens
        metrics["output_tokens"] = usage.output_tokens
    if usage.cost is not None:
        metrics["cost"] = usage.cost
    return metrics


def dollars(cost: float) -> str:
    """Format a cost to the cent, or to two significant digits if it is small: $1.25, $0.0031."""
    places = max(2, 1 - math.floor(math.log10(cost))) if cost > 0 else 2
    return f"${cost:,.{places}f}"
