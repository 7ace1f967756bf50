"""Reads a chat completion as servers really send it, whole or in chunks."""

import json
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from scenebook.llm.reply import Usage
from scenebook.template.messages import text_of

_SPELLINGS = {"max_tokens": "length", "model_length": "length"}
_FINISHED = (None, "stop", "tool_calls", "function_call", "eos", "end_turn", "stop_sequence")
_FILTERED = ("content_filter", "safety", "recitation", "prohibited_content", "sensitive", "refusal")
_BROKEN_OFF = ("error", "abort", "cancelled", "network_error", "insufficient_system_resource")


@dataclass
class _PartialToolCall:
    """One function call by the model, as far as it has arrived."""

    index: Any
    id: Any
    name: str = ""
    arguments: str = ""
    extras: dict[str, Any] = field(default_factory=dict)


class Completion:
    """Gathers a reply's text, tool calls and usage. A whole response counts as one chunk."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.error: Any = None
        self.ended = False
        self._pieces: list[str] = []
        self._half_pair = ""
        self._calls: list[_PartialToolCall] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, response: dict[str, Any], streaming: bool) -> str:
        """Read one chunk, or a whole response, and return the text that it adds."""
        self.model = response.get("model") or self.model
        self.usage = _usage(response.get("usage")) or self.usage
        self.error = self.error or response.get("error")
        if self.error or (streaming and not response.get("choices")):
            return ""
        choice = response["choices"][0]
        self.error = choice.get("error")
        if reason := str(choice.get("finish_reason") or "").lower():
            self.finish_reason = _SPELLINGS.get(reason, reason)
        self.ended = not streaming or self.finish_reason is not None
        message = choice.get("delta" if streaming else "message") or {}
        for part in message.get("tool_calls") or ():
            self._add_to_call(part, streaming)
        text = self._half_pair + (text_of(message) or message.get("refusal") or "")
        # A chunk may end between the two halves of an emoji.
        ends_in_half = "\ud800" <= text[-1:] < "\udc00"
        self._half_pair = text[-1] if ends_in_half and not self.ended else ""
        self._pieces.append(_encodable(text.removesuffix(self._half_pair)))
        return self._pieces[-1]

    def tool_calls(self) -> tuple[dict[str, Any], ...]:
        """Return the tool calls in a form that can be sent back: with unique ids and arguments."""
        calls: dict[str, dict[str, Any]] = {}
        for call in self._calls:
            key = str(call.id) if call.id and str(call.id) not in calls else f"call_{token_hex(12)}"
            arguments = _encodable(call.arguments) if call.arguments.strip() else "{}"
            function = {"name": _encodable(call.name), "arguments": arguments}
            calls[key] = {"id": key, "type": "function", "function": function, **call.extras}
        return tuple(calls.values())

    @property
    def is_withheld(self) -> bool:
        """Whether the reply was filtered, or reached the length limit before any answer.

        The model did run, so the same request would probably end the same way again.
        """
        filtered = (self.finish_reason or "").startswith(_FILTERED)
        return filtered or (self.finish_reason == "length" and self._is_empty())

    def problem(self) -> str | None:
        """Return why the reply is not whole, in words that follow the endpoint's URL, or None."""
        reason = self.finish_reason
        if not self.ended:
            return "stopped before the reply was complete. Try again."
        if self.is_withheld and reason == "length":
            return "reached the length limit before any answer. Raise max_tokens."
        if self.is_withheld:
            return f"filtered the reply ({reason}). Change the prompt or its values."
        if reason in _BROKEN_OFF or (reason not in _FINISHED and self._is_empty()):
            return f"broke the reply off, giving the reason {reason!r}. Try again."
        return None

    def _is_empty(self) -> bool:
        return not (self._calls or self.text.strip())

    def _add_to_call(self, part: dict[str, Any], streaming: bool) -> None:
        """Add a piece of a tool call to the call that it continues, or start a new call."""
        function = part.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        call = self._continued(part.get("index"), part.get("id"), name) if streaming else None
        if call is None:
            call = _PartialToolCall(part.get("index"), part.get("id"))
            self._calls.append(call)
        call.id = call.id or part.get("id")
        if name != call.name:  # some servers repeat it in every chunk
            call.name += name
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        if part.get("extra_content"):  # Gemini's signature, which it wants back
            call.extras["extra_content"] = part["extra_content"]

    def _continued(self, index: Any, key: Any, name: str) -> _PartialToolCall | None:
        """Return the tool call that a streamed piece continues, or None if it starts another.

        Some servers give no index, or 0 for every call. So a piece that names a function starts
        another call if it has a new id, or if the last call's arguments are complete.
        """
        calls = [call for call in reversed(self._calls) if index in (None, call.index)]
        same = next((call for call in calls if key and call.id == key), None)
        call = same or next(iter(calls), None)
        if call is None or not (name and call.name):
            return call
        if same:
            return call if name == call.name or not call.arguments else None
        has_other_id = bool(key and call.id)
        return None if has_other_id or _is_json(call.arguments) else call


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _encodable(text: str) -> str:
    """Return the text with surrogate pairs joined, and any lone half replaced.

    No later request could carry a lone half.
    """
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _usage(counts: Any) -> Usage | None:
    """Return the token counts in a response's `usage`, or None if they are missing or malformed."""
    try:
        details = counts.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0
        given = int(counts["prompt_tokens"])
        written = int(counts.get("completion_tokens") or 0)
        # Gemini and xAI count reasoning, which is billed as output, in the total alone.
        written = max(written, int(counts.get("total_tokens") or 0) - given)
        stored = int(details.get("cache_write_tokens") or 0)
        usage = Usage(given, written, cached_tokens=int(cached), cache_write_tokens=stored)
        return usage if given else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # the reply is still good, and its tokens are estimated
