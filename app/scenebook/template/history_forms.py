"""Converts the messages of the Responses API, pydantic-ai and the AI SDK to chat messages.

What only its own provider can read back, such as reasoning or a hosted tool's work, is left out.
Anything else that has no place in a chat message raises NoChatFormError, which names it.
"""

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from scenebook.template.messages import (
    BREAKPOINT,
    AnnotatedMessage,
    Message,
    Part,
    breakpoint_of,
    data_url,
)

ToolCall: TypeAlias = dict[str, Any]

_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")
_PROVIDERS_OWN_ITEMS = (
    *("reasoning", "web_search_call", "file_search_call", "code_interpreter_call"),
    *("mcp_list_tools", "mcp_call"),
)
_PROVIDERS_OWN_PARTS = ("thinking", "builtin-tool-call", "builtin-tool-return")
# The prefixes of the AI SDK's parts that only a page or the provider reads.
_AI_SDK_UNSENT_PARTS = ("reasoning", "source-", "data-", "custom")


class NoChatFormError(Exception):
    """A history holds something that a chat message cannot. The argument names it."""


def langchain_invalid_calls(message: Any) -> list[ToolCall]:
    """Return the calls whose arguments LangChain could not parse, which its converter drops."""
    return [
        # Empty arguments, since Anthropic's API and many local servers refuse broken JSON.
        _call(call["id"], call.get("name") or "unknown", "{}")
        for call in getattr(message, "invalid_tool_calls", ())
        if call.get("id")
    ]


def is_responses_item(item: dict[str, Any]) -> bool:
    """Return whether a dict is an item of OpenAI's Responses API, and not a chat message."""
    if "role" not in item:
        return item.get("type") == "reasoning" or ("type" in item and "content" not in item)
    content = item.get("content")
    parts = [each for each in content if isinstance(each, dict)] if type(content) is list else []
    if any(part.get("type") in _RESPONSES_PARTS for part in parts):
        return True
    # Anthropic's replies are of type "message" too, and their parts are of other types.
    return item.get("type") == "message" and all(part.get("type") == "refusal" for part in parts)


def from_responses(item: dict[str, Any], earlier: list[Message]) -> Iterator[Message]:
    """Yield the chat message for one item of the Responses API, if it needs one.

    A function call that follows an assistant's message in `earlier` is added to that message.
    """
    kind = item.get("type")
    if "role" in item:
        yield _annotated({"role": item["role"]}, item["content"], item.get("phase"))
    elif kind == "function_call":
        call = _call(item["call_id"], item["name"], item["arguments"])
        if earlier and earlier[-1]["role"] == "assistant":
            earlier[-1]["tool_calls"] = [*(earlier[-1].get("tool_calls") or ()), call]
        else:
            yield {"role": "assistant", "content": None, "tool_calls": [call]}
    elif kind == "function_call_output":
        yield _annotated(_result(item["call_id"], ""), item["output"], None)
    elif kind not in _PROVIDERS_OWN_ITEMS:
        raise NoChatFormError(f"an item of type {kind!r}")


def _annotated(fields: Message, content: Any, phase: str | None) -> Message:
    """Build a message, keeping aside the phase and the cache breakpoints for its next request."""
    message = AnnotatedMessage(fields, content=_responses_content(content))
    message.request_fields = {"phase": phase} if phase else {}
    if isinstance(content, list) and any(part.get(BREAKPOINT) for part in content):
        message.request_fields["content"] = [
            _responses_part(part) | breakpoint_of(part) for part in content
        ]
    return message


def _responses_content(content: Any) -> str | list[Part]:
    return content if isinstance(content, str) else _content([*map(_responses_part, content)])


def _responses_part(part: dict[str, Any]) -> Part:
    """Convert a content part of the Responses API to a chat message's part."""
    match part["type"]:
        case "input_text" | "output_text" | "text":
            return _text(part["text"])
        case "refusal":
            return _text(part["refusal"])
        case "input_image" if part.get("image_url"):
            detail = {"detail": part["detail"]} if part.get("detail") else {}
            return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
        case "input_file" if not part.get("file_url"):
            keys = ("file_id", "file_data", "filename")
            return {"type": "file", "file": {key: part[key] for key in keys if part.get(key)}}
    raise NoChatFormError(f"a part of type {part['type']!r} in this form")


def from_pydantic_ai(message: Any) -> Iterator[Message]:
    """Yield the chat messages for one pydantic-ai message.

    Its `instructions` are left out, since pydantic-ai too sends them only once.
    """
    if message.kind == "response":
        yield from _response(message.parts)
        return
    files: list[Part] = []
    for part in message.parts:
        match part.part_kind:
            case "system-prompt":
                yield {"role": "system", "content": part.content}
            case "user-prompt":
                items = [part.content] if isinstance(part.content, str) else part.content
                yield {"role": "user", "content": _content([*_user_parts(items)])}
            case "tool-return":
                yield _result(part.tool_call_id, part.model_response_str())
                files += _user_parts(getattr(part, "files", ()))
            case "retry-prompt" if part.tool_name:
                yield _result(part.tool_call_id, part.model_response())
            case "retry-prompt" | "retry-feedback" if hasattr(part, "model_response"):
                yield {"role": "user", "content": part.model_response()}
            case kind if not kind.endswith(("-delta", "-baseline", "-digest")):  # its bookkeeping
                raise NoChatFormError(f"a part of kind {kind!r}")
    if files:  # a tool's message holds only text
        yield {"role": "user", "content": files}


def _response(parts: list[Any]) -> Iterator[Message]:
    """Yield the assistant's message for the parts of a pydantic-ai response, if any is sent."""
    texts, calls = [], []
    for part in parts:
        if part.part_kind == "text":
            texts.append(part.content)
        elif part.part_kind == "tool-call":
            calls.append(_call(part.tool_call_id, part.tool_name, part.args_as_json_str()))
        elif part.part_kind not in _PROVIDERS_OWN_PARTS:
            raise NoChatFormError(f"a part of kind {part.part_kind!r}")
    if texts or calls:
        message = {"role": "assistant", "content": "\n\n".join(texts) if texts else None}
        yield {**message, "tool_calls": calls} if calls else message


def _user_parts(items: Any) -> Iterator[Part]:
    """Yield a chat message's parts for the content of a pydantic-ai user prompt."""
    for item in items:
        if isinstance(item, str):
            yield _text(item)
        elif item.kind == "text-content":
            yield _text(item.content)
        elif item.kind == "image-url":
            yield {"type": "image_url", "image_url": {"url": item.url}}
        elif item.kind == "binary" and item.is_image:
            yield {"type": "image_url", "image_url": {"url": data_url(item.media_type, item.data)}}
        elif item.kind == "binary" and item.media_type == "application/pdf":
            data = data_url(item.media_type, item.data)
            yield {"type": "file", "file": {"filename": "document.pdf", "file_data": data}}
        elif item.kind != "cache-point":
            raise NoChatFormError(f"content of kind {item.kind!r}")


def is_ai_sdk_message(message: dict[str, Any]) -> bool:
    """Tell whether this is a `UIMessage` of the Vercel AI SDK, as `useChat` posts them."""
    parts = message.get("parts")
    if "content" in message or not isinstance(parts, list):
        return False
    return all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in parts)


def from_ai_sdk(message: dict[str, Any]) -> Iterator[Message]:
    """Convert a `UIMessage`. An assistant's holds a whole run, so each step becomes a message."""
    step: list[Part] = []
    for part in message["parts"]:
        if part["type"] in ("step-start", "steering-message"):
            yield from _ai_sdk_step(message["role"], step)
            yield from _ai_sdk_step("user", part.get("parts", []))  # said between two steps
            step = []
        else:
            step.append(part)
    yield from _ai_sdk_step(message["role"], step)


def _ai_sdk_step(role: str, parts: list[Part]) -> Iterator[Message]:
    """Yield the message for one step of a `UIMessage`, and then its tool results."""
    content, calls, results = [], [], []
    for part in parts:
        kind = str(part["type"])
        if kind == "text":
            if part["text"]:
                content.append(_text(part["text"]))
        elif kind == "file" and role == "user":
            content.append(_ai_sdk_file(part))
        elif role == "assistant" and (kind == "dynamic-tool" or kind.startswith("tool-")):
            if (output := _ai_sdk_output(part)) is not None:
                name = part["toolName"] if kind == "dynamic-tool" else kind.removeprefix("tool-")
                calls.append(_call(part["toolCallId"], name, _json(part.get("input") or {})))
                results.append(_result(part["toolCallId"], output))
        elif not kind.startswith(_AI_SDK_UNSENT_PARTS):
            raise NoChatFormError(f"a part of type {kind!r} from the role {role!r}")
    if content or calls:
        message = {"role": role, "content": _content(content) if content else None}
        yield {**message, "tool_calls": calls} if calls else message
        yield from results


def _ai_sdk_output(part: Part) -> str | None:
    """Return a tool's result as text, or None for a call that is unfinished or a hosted tool's."""
    if part.get("providerExecuted") or part.get("preliminary"):
        return None
    match part:
        case {"state": "output-available"}:
            output = part.get("output")
            return output if isinstance(output, str) else _json(output)
        case {"state": "output-error"}:
            return str(part["errorText"])
        case {"approval": {"approved": False} as approval}:
            return str(approval.get("reason") or "The user did not allow this call.")
        case {"state": "approval-responded"}:  # leaving it out would lose the user's approval
            raise NoChatFormError("an approved tool call that has not run yet")
    return None


def _ai_sdk_file(part: Part) -> Part:
    """Convert a file part of the AI SDK to a chat message's image or file part."""
    url, media_type = str(part["url"]), str(part["mediaType"])
    if media_type.partition("/")[0] == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if not url.startswith("data:"):
        raise NoChatFormError(f"a link to a file of type {media_type!r}")
    return {"type": "file", "file": {"filename": part.get("filename") or "file", "file_data": url}}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _content(parts: list[Part]) -> str | list[Part]:
    """Return the parts as a message's content: a plain string if the only part is text."""
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def _text(text: str) -> Part:
    return {"type": "text", "text": text}


def _call(identifier: str, name: str, arguments: str) -> ToolCall:
    """Return a tool call in the form of OpenAI's chat API."""
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def _result(identifier: str, content: str | list[Part]) -> Message:
    """Return the message that answers the tool call with this id."""
    return {"role": "tool", "tool_call_id": identifier, "content": content}
