"""Converts messages for OpenAI's two APIs. A message with no such form raises ValueError."""

import json
from collections.abc import Iterator
from typing import Any

from scenebook.template.messages import BREAKPOINT, Message, Part, breakpoint_of, text_of

_THOUGHTS = ("thinking", "redacted_thinking")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "document", *_THOUGHTS)


def chat_messages(messages: list[Message]) -> list[Message]:
    """Return the messages, with any that are in Anthropic's form rewritten for the chat API."""
    return [each for message in messages for each in _chat_turns(message)]


def for_chat_api(messages: list[Message]) -> list[Message]:
    """Return the messages without `phase`, which only the Responses API has."""
    return [_without("phase", message) for message in messages]


def without_breakpoints(messages: list[Message]) -> list[Message]:
    """Return the messages for a model that takes no cache breakpoints."""
    return [
        {**message, "content": [_without(BREAKPOINT, part) for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def _without(key: str, mapping: Any) -> Any:
    if isinstance(mapping, dict) and key in mapping:
        return {name: value for name, value in mapping.items() if name != key}
    return mapping


def _chat_turns(message: Message) -> Iterator[Message]:
    """Yield the chat messages for one message. Each Anthropic tool result becomes its own."""
    blocks = message.get("content")
    if not (
        isinstance(blocks, list)
        and all(isinstance(block, dict) for block in blocks)
        and any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
    ):
        yield message
        return
    parts, calls = [], list(message.get("tool_calls") or ())
    for block in blocks:
        match block:
            case {"type": "tool_use", "id": key, "name": name}:
                arguments = json.dumps(block.get("input") or {}, ensure_ascii=False)
                function = {"name": name, "arguments": arguments}
                if all(call.get("id") != key for call in calls):
                    calls.append({"id": key, "type": "function", "function": function})
            case {"type": "tool_result", "tool_use_id": key}:
                text, mark = text_of(block), breakpoint_of(block)
                content = [{"type": "text", "text": text, **mark}] if mark and text else text
                yield {"role": "tool", "tool_call_id": key, "content": content}
                # A tool message holds only text, so its images follow as the user's.
                inner = block["content"] if isinstance(block.get("content"), list) else ()
                parts += [_chat_part(each) for each in inner if each.get("type") != "text"]
            case _ if block.get("type") not in _THOUGHTS:
                parts.append(_chat_part(block) | breakpoint_of(block))
    if parts or calls:
        turn = {"role": message["role"], "content": parts or None}
        yield turn | ({"tool_calls": calls} if calls else {})


def _chat_part(block: Part) -> Part:
    """Convert Anthropic's image or document block to a chat part. Any other is unchanged."""
    match block:
        case {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "document", "source": {"type": "text", "data": text}}:
            return {"type": "text", "text": text}
        case {"type": kind, "source": {"type": "base64", "media_type": media, "data": data}}:
            url = f"data:{media};base64,{data}"
            if kind == "image":
                return {"type": "image_url", "image_url": {"url": url}}
            name = block.get("title") or "document.pdf"
            return {"type": "file", "file": {"filename": name, "file_data": url}}
    return block


def response_items(messages: list[Message]) -> list[dict[str, Any]]:
    """Convert chat messages to the `input` of the Responses API."""
    return [item for message in messages for item in _items(message)]


def _items(message: Message) -> Iterator[dict[str, Any]]:
    """Yield the Responses items for one chat message: its content, and then its tool calls."""
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        if role == "assistant":
            content = text_of(message)
        else:
            content = [_input_part(part) | breakpoint_of(part) for part in content]
    if role == "tool":
        if not (key := message.get("tool_call_id")):
            raise ValueError("a tool message has no tool_call_id")
        yield {"type": "function_call_output", "call_id": key, "output": content or ""}
    elif role not in ("system", "developer", "user", "assistant"):
        raise ValueError(f"the role {role!r} is not system, user, assistant or tool")
    elif content := content or message.get("refusal"):
        phase = {"phase": message["phase"]} if message.get("phase") else {}
        yield {"role": role, "content": content, **phase}
    for call in message.get("tool_calls") or ():
        match call:
            case {"id": key, "function": {"name": name} as function}:
                given = function.get("arguments") or "{}"
                text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
                yield {"type": "function_call", "call_id": key, "name": name, "arguments": text}
            case _:
                raise ValueError("a tool call lacks an id or a function name")


def _input_part(part: Any) -> Part:
    """Convert a chat message's part to the Responses API's form, or raise ValueError."""
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "image_url", "image_url": str(url)}:
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
        case {"type": "input_text" | "input_image" | "input_file"}:
            return dict(part)
    raise ValueError("a message holds a part that is not text, an image or a file")
