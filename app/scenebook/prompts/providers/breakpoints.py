"""Turns the places that `<<#cache>>` marked into each API's own cache breakpoints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from scenebook.template.messages import BREAKPOINT, CacheMark, Message, Part

_ANTHROPIC_MOST = 4
# In either API's form, since a history may come from the other.
_PART_TYPES = ("text", "image_url", "file", "image", "document", "tool_result")


class _Form(NamedTuple):
    """The keys that make a part a breakpoint in one API, and the parts that can carry them."""

    added: Part
    part_types: tuple[str, ...] = _PART_TYPES
    on_assistant: bool = True


def for_openai(messages: list[Message], marks: Sequence[CacheMark], *, chat: bool) -> list[Message]:
    """Return the messages with a breakpoint at each mark. `chat` is false for the Responses API."""
    return _marked(messages, marks, _Form({BREAKPOINT: {"mode": "explicit"}}, on_assistant=chat))


def for_anthropic(
    messages: list[Message], marks: Sequence[CacheMark], settings: dict[str, Any]
) -> list[Message]:
    """Return the messages with `cache_control` at as many marks as the API has room for.

    It refuses a fifth breakpoint, and those already in the history and settings come first.
    """
    if not marks:
        return messages
    parts = [part for message in messages for part in _parts(message)]
    holders = [settings, *parts, *(settings.get("tools") or ())]
    taken = [each["cache_control"] for each in holders if _has(each, "cache_control")]
    # It also refuses a longer lifetime after a shorter one.
    control = taken[0] if taken else {"type": "ephemeral"}
    kinds = (*_PART_TYPES, "tool_use")
    room = max(_ANTHROPIC_MOST - len(taken), 0)
    return _marked(messages, marks[:room], _Form({"cache_control": control}, kinds))


def _has(holder: Any, key: str) -> bool:
    return isinstance(holder, dict) and bool(holder.get(key))


def _marked(messages: list[Message], marks: Sequence[CacheMark], form: _Form) -> list[Message]:
    """Return a copy of the messages, with the form's keys on the last part before each mark."""
    messages = [*messages]
    for mark in marks:
        # A mark whose own part cannot carry it moves back to the nearest part that can.
        for position in range(mark.message, -1, -1):
            message = messages[position]
            parts = _parts(message)
            count = _split(parts, mark.offset) if position == mark.message else len(parts)
            fit = [n for n in range(count) if _can_carry(parts[n], form)]
            if fit and (form.on_assistant or message["role"] != "assistant"):
                parts[fit[-1]] = {**form.added, **parts[fit[-1]]}
                messages[position] = {**message, "content": parts}
                break
    return messages


def _parts(message: Message) -> list[Any]:
    """Return a message's content as a new list of parts."""
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [*content] if isinstance(content, list) else []


def _can_carry(part: Any, form: _Form) -> bool:
    """Return whether the API allows a breakpoint on this part."""
    if not isinstance(part, dict) or part.get("type") not in form.part_types:
        return False
    return part["type"] != "text" or bool(str(part.get("text") or "").strip())


def _split(parts: list[Part], offset: int | None) -> int:
    """Split the text that `offset` falls in, and return the number of parts before the offset."""
    if offset is None:
        return len(parts)
    for number, part in enumerate(parts, 1):
        text = part["text"] if part.get("type") == "text" else "."
        if offset <= len(text):
            before, after = text[:offset], text[offset:]
            if not before.strip():  # the APIs refuse a blank part
                return number - 1
            if after.strip():
                parts[number - 1 : number] = [
                    {"type": "text", "text": before},
                    part | {"text": after},
                ]
            return number
        offset -= len(text)
    return len(parts)
