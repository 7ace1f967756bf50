"""A rendered prompt as the keyword arguments of the OpenAI and Anthropic SDKs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from scenebook.errors import ScenebookError, TemplateError, quoted
from scenebook.prompts.definition import Definition
from scenebook.prompts.providers import breakpoints
from scenebook.prompts.providers.anthropic_messages import convert_messages
from scenebook.prompts.providers.fitting import (
    CLAUDE_SAMPLING,
    UnfitRequestError,
    fit_anthropic,
    fit_openai,
)
from scenebook.prompts.providers.models import claude_model, openai_model
from scenebook.prompts.providers.openai_messages import (
    chat_messages,
    for_chat_api,
    response_items,
    without_breakpoints,
)
from scenebook.prompts.providers.schemas import InexpressibleError, anthropic_format, openai_format
from scenebook.prompts.providers.settings import (
    ANTHROPIC_ONLY,
    OPENAI_ONLY,
    Settings,
    stored_settings,
    warn_once,
    without_none,
)
from scenebook.prompts.schemas import check_schema
from scenebook.template.messages import CacheMark

Marks: TypeAlias = Sequence[CacheMark]

_ANTHROPIC_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_CHAT_ONLY = (
    *("stop", "frequency_penalty", "presence_penalty", "seed", "n", "logit_bias", "logprobs"),
)


def openai_chat(
    definition: Definition, messages: list[Any], marks: Marks, overrides: Settings
) -> Settings:
    """Return the arguments for `chat.completions.create`, fitted to the model."""
    stored = _openai_settings(definition, overrides, "response_format" not in overrides)
    settings = without_none({**stored, **overrides})
    _fit(definition, fit_openai(settings, chat=True))
    messages = for_chat_api(_openai_messages(messages, marks, settings, chat=True))
    return without_none({"messages": overrides.get("messages", messages), **settings})


def openai_responses(
    definition: Definition, messages: list[Any], marks: Marks, overrides: Settings
) -> Settings:
    """Return the arguments for `responses.create`, fitted to the model."""
    text = overrides.get("text", {})
    wants_format = text is not None and "format" not in text and "response_format" not in overrides
    stored = _openai_settings(definition, overrides, wants_format)
    if unsent := [name for name in _CHAT_ONLY if stored.pop(name, None) is not None]:
        warn_once(definition, f"the Responses API has no {quoted(unsent)}, so that is not sent.")
    settings = {**stored, **overrides}
    if (reasoning := settings.pop("reasoning", {})) is None or "effort" in reasoning:
        settings["reasoning_effort"] = (reasoning or {}).get("effort")
    settings = without_none(settings)
    _fit(definition, fit_openai(settings, chat=False))
    effort = settings.pop("reasoning_effort", None)
    settings["reasoning"] = without_none({**(reasoning or {}), "effort": effort}) or None
    for name in ("max_completion_tokens", "max_tokens"):
        if name in settings:
            settings["max_output_tokens"] = settings.pop(name)
    if tools := settings.get("tools"):
        settings["tools"] = [_responses_tool(tool) for tool in tools]
    settings["tool_choice"] = _flattened(settings.get("tool_choice"), "function")
    form = _flattened(settings.pop("response_format", None), "json_schema")
    stored_text = {"format": form, "verbosity": settings.pop("verbosity", None)}
    if text is not None:
        settings["text"] = without_none({**stored_text, **text}) or None
    with _converting(definition, "the Responses API's"):
        items = response_items(_openai_messages(messages, marks, settings, chat=False))
    return without_none({"input": overrides.get("input", items), **settings})


def anthropic(
    definition: Definition, messages: list[Any], marks: Marks, overrides: Settings
) -> Settings:
    """Return the arguments for Anthropic's `messages.create`, fitted to the model."""
    settings = {**stored_settings(definition, ANTHROPIC_ONLY, overrides), **overrides}
    model = claude_model(str(settings.get("model")))
    messages = breakpoints.for_anthropic(messages, marks, settings)
    with _converting(definition, "Anthropic's"):
        system, messages = convert_messages(
            messages, system_turns=bool(model and model.later_system_messages)
        )
    if "output_config" in settings:  # the caller's replaces the scene's effort and schema
        config = settings["output_config"] or {}
        settings["reasoning_effort"] = config.get("effort")
    else:
        config = {"format": _schema(definition, "Anthropic", anthropic_format)}
    settings = without_none({"system": system or None, "messages": messages, **settings})
    if not settings["messages"] and "system" in settings:  # the API wants at least one turn
        settings["messages"] = [{"role": "user", "content": settings.pop("system")}]
    if stop := settings.pop("stop", None):
        settings["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    convert_tools_for_anthropic(settings)
    _fit(definition, fit_anthropic(settings))
    effort = settings.pop("reasoning_effort", None)
    settings["output_config"] = without_none({**config, "effort": effort}) or None
    # The SDK has had no keywords for these since 1.0, though older models still read them.
    sampling = {key: settings.pop(key) for key in CLAUDE_SAMPLING if key in settings}
    settings["extra_body"] = {**sampling, **settings.get("extra_body", {})} or None
    return without_none(settings)


def as_body(arguments: Settings) -> Settings:
    """Return the JSON that an SDK would post for these keyword arguments."""
    body = {key: value for key, value in arguments.items() if key not in ("extra_body", "timeout")}
    return {**body, **arguments.get("extra_body", {})}


def _fit(definition: Definition, changes: Iterator[str]) -> None:
    """Run a `fit_` function, and log each change that it makes."""
    try:
        for change in list(changes):
            warn_once(definition, change)
    except UnfitRequestError as error:
        raise ScenebookError(f"Scene {definition.ref!r} cannot be sent: {error}") from None


def _openai_messages(
    messages: list[Any], marks: Marks, settings: Settings, *, chat: bool
) -> list[Any]:
    """Return chat messages, with cache breakpoints added or removed to suit a known model."""
    model = openai_model(str(settings.get("model")))
    if model and model.cache_breakpoints:
        messages = breakpoints.for_openai(messages, marks, chat=chat)
    elif model:
        messages = without_breakpoints(messages)
    return chat_messages(messages)


@contextmanager
def _converting(definition: Definition, whose: str) -> Iterator[None]:
    """Turn a ValueError from converting messages into an error that names the scene and API."""
    try:
        yield
    except ValueError as error:
        raise ScenebookError(
            f"Scene {definition.ref!r} cannot be put in {whose} form: {error}. "
            "Change that message before you pass it."
        ) from None


def _openai_settings(definition: Definition, overrides: Settings, with_schema: bool) -> Settings:
    """Return the scene's settings, and its schema if asked, in the form of the chat API."""
    settings = stored_settings(definition, OPENAI_ONLY, overrides)
    if tools := settings.get("tools"):
        settings["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if isinstance(choice := settings.get("tool_choice"), dict):
        settings["tool_choice"] = _openai_choice(choice)
    if with_schema and (
        form := _schema(definition, "OpenAI", partial(openai_format, definition.scene))
    ):
        settings["response_format"] = form
    return settings


def _flattened(value: Any, key: str) -> Any:
    """Lift the mapping under `key` up beside `type`, where the Responses API expects it."""
    if isinstance(value, dict) and isinstance(value.get(key), dict):
        return {"type": key, **value[key]}
    return value


def _responses_tool(tool: Any) -> Any:
    """Convert a tool from the chat API's form to the Responses API's."""
    flat = _flattened(tool, "function")
    # Unless told, this API would make the function strict, and so every argument required.
    return tool if flat is tool else {"parameters": None, "strict": False, **flat}


def _openai_choice(choice: Settings) -> Any:
    """Convert a `tool_choice` in Anthropic's form to OpenAI's. Any other is unchanged."""
    if choice.get("type") == "tool":
        return {"type": "function", "function": {"name": choice.get("name")}}
    words = (word for word, kind in _ANTHROPIC_CHOICES.items() if kind == choice.get("type"))
    return next(words, choice)


def convert_tools_for_anthropic(settings: Settings) -> None:
    """Rewrite `tools`, `tool_choice` and `parallel_tool_calls` in place, in Anthropic's form."""
    if settings.get("tools"):
        settings["tools"] = [_anthropic_tool(tool) for tool in settings["tools"]]
    choice = settings.get("tool_choice")
    if isinstance(choice, str):
        choice = {"type": _ANTHROPIC_CHOICES.get(choice, choice)}
    elif isinstance(choice, dict) and isinstance(choice.get("function"), dict):
        choice = {"type": "tool", "name": choice["function"].get("name")}
    if settings.pop("parallel_tool_calls", None) is False and choice != {"type": "none"}:
        named = choice if isinstance(choice, dict) else {"type": "auto"}
        choice = {**named, "disable_parallel_tool_use": True}
    settings["tool_choice"] = choice


def _anthropic_tool(tool: Any) -> Any:
    """Convert a function tool to Anthropic's form. Any other tool is unchanged."""
    if not isinstance(tool, dict) or "input_schema" in tool:
        return tool
    if tool.get("type", "function") != "function":
        return tool  # only the caller's overrides can hold one
    function = {key: value for key, value in tool.get("function", tool).items() if key != "type"}
    schema = function.pop("parameters", {"type": "object", "properties": {}})
    if function.get("strict"):  # which holds it to the same rules as an output schema
        try:
            schema = anthropic_format(schema)["schema"]
        except InexpressibleError:
            del function["strict"]
    return {**function, "input_schema": schema}


def _schema(definition: Definition, api: str, convert: Callable[[Settings], Settings]) -> Any:
    """Return the output schema in an API's form, or None if there is none or the API refuses it."""
    schema = definition.content.value("output_schema")
    if schema is None:
        return None
    try:
        check_schema(definition.content.output_schema or "")
        return convert(schema)
    except TemplateError as error:
        raise definition.locate(error) from None
    except InexpressibleError as error:
        warn_once(
            definition,
            f"the output schema is not sent, because {api}'s API takes none that {error}. "
            "parse still checks the reply.",
        )
        return None
