"""Turns a history, as a model SDK or an agent framework keeps it, into chat messages."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from scenebook.errors import a_kind
from scenebook.template import limits
from scenebook.template.history_forms import (
    NoChatFormError,
    ToolCall,
    from_ai_sdk,
    from_pydantic_ai,
    from_responses,
    is_ai_sdk_message,
    is_responses_item,
    langchain_invalid_calls,
)
from scenebook.template.messages import Message
from scenebook.template.sizes import is_within
from scenebook.template.values import UnusableValueError, to_json

_CONTAINS_ITSELF = "holds a message that contains itself"


@dataclass(slots=True)
class _History:
    """The messages read so far, and the facts needed to pair tool results with their calls."""

    messages: list[Message] = field(default_factory=list)
    converted: set[int] = field(default_factory=set)  # positions of those in a framework's form
    invalid_calls: dict[int, list[ToolCall]] = field(default_factory=dict)  # by position


def as_messages(value: object) -> list[Message]:
    """Return a copy of a history as chat messages that a model's API will accept.

    A framework's tool result comes right after its call, and is left out if the history lacks
    that call. Messages that are chat messages already stay as they are.
    """
    if type(value) is list:
        copies = _plain_copies(value) or _from_plain_langchain(value)
        if copies:
            return copies
    history = _read(value)
    return _pair_results(history) if history.converted else history.messages


def _plain_copies(history: list[Any]) -> list[Message] | None:
    """Return copies of a history's dicts if each is just a role and a text, or else None."""
    try:
        copies = [*map(dict.copy, history)]
        for each in copies:
            if type(each["content"]) is not str or type(each["role"]) is not str or len(each) != 2:
                return None
    except (TypeError, KeyError):
        return None
    return copies


def _from_plain_langchain(history: list[Any]) -> list[Message] | None:
    """Convert a history quickly if each item is a plain LangChain text, or else return None."""
    roles = {
        _class("langchain_core.messages.human", "HumanMessage"): "user",
        _class("langchain_core.messages.ai", "AIMessage"): "assistant",
    }
    messages = []
    for item in history:
        if (role := roles.get(type(item))) is None:
            return None
        fields = item.__dict__
        if (
            type(text := fields["content"]) is not str
            or fields["name"]
            or fields["additional_kwargs"]
        ):
            return None
        if role == "assistant" and (fields["tool_calls"] or fields["invalid_tool_calls"]):
            return None
        messages.append({"role": role, "content": text})
    return messages


def as_transcript_messages(value: object) -> list[Message]:
    """Return a history as chat messages to quote as text, where a result needs no call."""
    return _read(value).messages


def _read(value: object) -> _History:
    """Convert each item of a history, or raise UnusableValueError with the bad item's number."""
    if not isinstance(value, list | tuple):
        raise UnusableValueError(f"must be a list of messages, not {a_kind(value)}")
    try:
        fits = is_within(value, 2 * limits.RENDERED_BYTES)
    except (ValueError, RecursionError):  # found again below, unless it is in a part that is unread
        fits = True
    if not fits:
        raise limits.TooLargeError
    history = _History()
    for number, item in enumerate(value):
        try:
            _add(history, item)
        except RecursionError:
            raise UnusableValueError(f"{_CONTAINS_ITSELF}, in item {number}") from None
        except NoChatFormError as error:
            raise UnusableValueError(
                f"has {error} in item {number}, which a chat message cannot hold; leave it out"
            ) from None
        except (KeyError, TypeError, ValueError):
            raise UnusableValueError(
                f'has no "role" in item {number}, and it is no message of another kind that is '
                'known; pass messages as {"role": ..., "content": ...}'
            ) from None
    return history


def _add(history: _History, item: Any) -> None:
    """Add the messages that one item stands for. Raise TypeError if it is of no known kind."""
    messages, start = history.messages, len(history.messages)
    # Neither framework is imported here: whoever holds such a message has imported it.
    if isinstance(item, _class("langchain_core.messages.base", "BaseMessage")):
        convert = sys.modules["langchain_core.messages"].convert_to_openai_messages
        messages += _plain(convert([item]))
        history.invalid_calls[start] = langchain_invalid_calls(item)
    elif isinstance(item, _class("pydantic_ai.messages", "ModelMessage")):
        messages += from_pydantic_ai(item)
    elif not isinstance(message := _plain(item), dict):
        raise TypeError
    elif is_responses_item(message):
        messages += from_responses(message, messages)
    elif not isinstance(message["role"], str):
        raise TypeError
    elif is_ai_sdk_message(message):
        messages += from_ai_sdk(message)
    else:
        messages.append(message)
        return
    history.converted.update(range(start, len(messages)))


def _pair_results(history: _History) -> list[Message]:
    """Return the messages with each tool result moved to just after its call.

    A result whose call is missing is dropped if it was converted from a framework's form.
    """
    groups: list[list[Message]] = []  # each is one message, and then the results of its calls
    group_of_call: dict[str, list[Message]] = {}
    unanswered_invalid: dict[str, ToolCall] = {}
    for position, message in enumerate(history.messages):
        if message["role"] != "tool":
            groups.append([message])
            for call_id in call_ids(message):
                group_of_call[call_id] = groups[-1]
                unanswered_invalid.pop(call_id, None)
            for call in history.invalid_calls.get(position, ()):
                group_of_call[call["id"]], unanswered_invalid[call["id"]] = groups[-1], call
            continue
        call_id = str(message.get("tool_call_id"))
        if call_id in group_of_call:
            group = group_of_call[call_id]
            # An API also refuses a call with no result, so an invalid one is added only now.
            if call_id in unanswered_invalid:
                calls = group[0].get("tool_calls") or ()
                group[0]["tool_calls"] = [*calls, unanswered_invalid.pop(call_id)]
            group.append(message)
        elif position not in history.converted:
            groups.append([message])
    return [message for group in groups for message in group]


def call_ids(message: Message) -> Iterator[str]:
    """Yield the ids of a message's tool calls, in OpenAI's form or in Anthropic's."""
    for key in ("tool_calls", "content"):
        if not isinstance(message.get(key), list):
            continue
        for each in message[key]:
            if isinstance(each, dict) and (key == "tool_calls" or each.get("type") == "tool_use"):
                yield str(each.get("id"))


def result_ids(message: Message) -> list[str]:
    """Return the ids of the calls that a message answers, in OpenAI's form or in Anthropic's."""
    if message["role"] == "tool":
        return [str(message.get("tool_call_id"))]
    if not isinstance(parts := message.get("content"), list):
        return []
    results = (each for each in parts if isinstance(each, dict) and "tool_use_id" in each)
    return [str(each["tool_use_id"]) for each in results if each.get("type") == "tool_result"]


def _class(module: str, name: str) -> Any:
    """Return a class for `isinstance`, or `()`, which matches nothing, if it is not imported."""
    found: Any = getattr(sys.modules.get(module), name, ())
    while hasattr(found, "__metadata__"):  # an Annotated union
        found = found.__origin__
    return found


def _plain(value: Any) -> Any:
    """Return a deep copy of a value, made of dicts, lists and scalars."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "model_dump"):  # a model SDK's message, content block or tool call
        return value.model_dump(mode="json", exclude_none=True)
    return orjson.loads(to_json(value, 0))
