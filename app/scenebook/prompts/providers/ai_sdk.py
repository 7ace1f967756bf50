"""A rendered prompt as the options of the Vercel AI SDK's `generateText` and `streamText`.

The SDK fits these to each model itself, so the settings are only renamed.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from scenebook.errors import ScenebookError, quoted
from scenebook.prompts.definition import Definition
from scenebook.prompts.providers import breakpoints
from scenebook.prompts.providers.models import openai_model
from scenebook.prompts.providers.openai_messages import chat_messages, without_breakpoints
from scenebook.prompts.providers.settings import (
    ANTHROPIC_ONLY,
    OPENAI_ONLY,
    Settings,
    stored_settings,
    warn_once,
    without_none,
)
from scenebook.template.messages import CacheMark, Message, Part, breakpoint_of, text_of

_OPTION_NAMES = {
    "model": "model",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "stop": "stopSequences",
    "seed": "seed",
    "reasoning_effort": "reasoning",
    "tools": "tools",
    "tool_choice": "toolChoice",
}


def ai_sdk(
    definition: Definition, messages: list[Message], marks: Sequence[CacheMark], overrides: Settings
) -> Settings:
    """Return the options as JSON data. Raise ScenebookError for a message with no such form."""
    options = _options(definition, overrides)
    if caching := _cache_options(str(options.get("model"))):
        messages = breakpoints.for_openai(messages, marks, chat=True)
    else:
        messages = without_breakpoints(messages)
    try:
        converted = list(_model_messages(chat_messages(messages), caching))
    except ValueError as error:
        raise ScenebookError(
            f"Scene {definition.ref!r} cannot be put in the AI SDK's form: {error}. "
            "Change that message before you pass it."
        ) from None
    system = list(takewhile(lambda message: message["role"] == "system", converted))
    if len(system) == len(converted):  # the SDK refuses an empty list of messages
        system = []
    rest = converted[len(system) :]
    return without_none(
        {
            # Not `instructions`, which versions before 7 would ignore without a word.
            "system": _system(system),
            "messages": rest,
            "allowSystemInMessages": any(message["role"] == "system" for message in rest) or None,
            **options,
        }
    )


def _system(messages: list[Message]) -> str | list[Message] | None:
    """Return the `system` option: one text, or the messages if any has a cache breakpoint."""
    if any("providerOptions" in message for message in messages):
        return messages
    return "\n\n".join(message["content"] for message in messages) or None


def _cache_options(name: str) -> Settings:
    """Return the options that make a part a cache breakpoint, or {} if the model takes none."""
    if "claude" in name.lower():
        return {"providerOptions": {"anthropic": {"cacheControl": {"type": "ephemeral"}}}}
    if (model := openai_model(name)) and model.cache_breakpoints:
        return {"providerOptions": {"openai": {"promptCacheBreakpoint": {"mode": "explicit"}}}}
    return {}


def _options(definition: Definition, overrides: Settings) -> Settings:
    """Return the scene's settings and the overrides, under the AI SDK's names."""
    stored = stored_settings(definition, (*OPENAI_ONLY, *ANTHROPIC_ONLY), overrides)
    settings = without_none({**stored, **overrides})
    cache_key = settings.pop("prompt_cache_key", None)
    if unsent := [name for name in settings if name not in _OPTION_NAMES]:
        warn_once(definition, f"the AI SDK has no option for {quoted(unsent)}, so it is not sent.")
    options = {_OPTION_NAMES[name]: settings[name] for name in settings if name in _OPTION_NAMES}
    if cache_key:
        options["providerOptions"] = {"openai": {"promptCacheKey": cache_key}}
    if options.get("maxOutputTokens") == -1:  # a local server's "no limit", which the SDK refuses
        del options["maxOutputTokens"]
    if isinstance(stop := options.get("stopSequences"), str):
        options["stopSequences"] = [stop]
    if "tools" in options:
        options["tools"] = {tool["name"]: _tool(tool) for tool in options["tools"]}
    match options.get("toolChoice"):
        case {"function": {"name": name}} | {"type": "tool", "name": name}:
            options["toolChoice"] = {"type": "tool", "toolName": name}
        case "any" | {"type": "any"}:
            options["toolChoice"] = "required"
        case {"type": kind}:
            options["toolChoice"] = kind
    return options


def _tool(function: Settings) -> Settings:
    """Convert a function definition to the AI SDK's form of a tool."""
    return without_none(
        {
            "description": function.get("description"),
            "inputSchema": function.get("parameters", {"type": "object", "properties": {}}),
            "strict": function.get("strict"),
        }
    )


def _model_messages(messages: list[Message], caching: Settings) -> Iterator[Message]:
    """Convert chat messages, and add `caching` to whatever ends at a breakpoint."""
    tool_names: dict[str, str] = {}  # by call id, since each result must repeat its tool's name
    for message in messages:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer"):  # the SDK's have no parts, so a breakpoint ends one
            for text, options in _texts(message, caching):
                yield {"role": "system", "content": text, **options}
        elif role == "user" and isinstance(content, list):
            parts = [
                _user_part(each) | (caching if breakpoint_of(each) else {}) for each in content
            ]
            yield {"role": role, "content": parts}
        elif role == "user":
            yield {"role": role, "content": text_of(message)}
        elif role == "assistant":
            said = _texts(message, caching) or [(message.get("refusal") or "", {})]
            calls = [_tool_call(call) for call in message.get("tool_calls") or ()]
            tool_names |= {call["toolCallId"]: call["toolName"] for call in calls}
            texts = [{"type": "text", "text": text, **options} for text, options in said if text]
            if texts or calls:
                yield {"role": role, "content": [*texts, *calls]}
        elif role == "tool":
            is_marked = any(options for _, options in _texts(message, caching))
            result = _tool_result(message, tool_names) | (caching if is_marked else {})
            yield {"role": role, "content": [result]}
        else:
            raise ValueError(f"the role {role!r} is not system, user, assistant or tool")


def _texts(message: Message, caching: Settings) -> list[tuple[str, Settings]]:
    """Split a message's text after each breakpoint. The pieces that end at one get `caching`."""
    content, start = message.get("content"), 0
    texts: list[tuple[str, Settings]] = []
    for end, part in enumerate(content if isinstance(content, list) else (), 1):
        if isinstance(part, dict) and breakpoint_of(part):
            texts.append((text_of({"content": message["content"][start:end]}), caching))
            start = end
    rest = text_of({"content": message["content"][start:]} if start else message)
    return [*texts, (rest, {})] if rest else texts


def _user_part(part: Any) -> Part:
    """Convert a part of a user's message, or raise ValueError."""
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return {"type": "file", "mediaType": _media_type(url, "image/*"), "data": url}
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            media_type, name = _media_type(data, "application/pdf"), file.get("filename")
            return without_none(
                {"type": "file", "mediaType": media_type, "data": data, "filename": name}
            )
    raise ValueError("a message holds a part that is not text, an image or a file's data")


def _media_type(url: str, default: str) -> str:
    """Return the media type of a `data:` URL, or `default` for any other URL."""
    if not url.startswith("data:"):
        return default
    return url.removeprefix("data:").partition(",")[0].partition(";")[0] or default


def _tool_call(call: Any) -> Part:
    """Convert a chat message's tool call to a `tool-call` part, or raise ValueError."""
    match call:
        case {"id": str(call_id), "function": {"name": str(name)} as function}:
            arguments = function.get("arguments") or {}
            try:
                parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
            except (ValueError, RecursionError):
                raise ValueError(f"the arguments of the call {call_id!r} are not JSON") from None
            return {"type": "tool-call", "toolCallId": call_id, "toolName": name, "input": parsed}
    raise ValueError("a tool call lacks an id or a function name")


def _tool_result(message: Message, tool_names: dict[str, str]) -> Part:
    """Convert a tool message to a `tool-result` part. `tool_names` is by call id."""
    call_id = str(message.get("tool_call_id"))
    if call_id not in tool_names:
        raise ValueError("a tool message has no tool_call_id of an earlier call")
    return {
        "type": "tool-result",
        "toolCallId": call_id,
        "toolName": tool_names[call_id],
        "output": {"type": "text", "value": text_of(message)},
    }
