"""A scene's model settings: which are known, what each may hold, and which are sent.

A stored prompt is data that others can edit, so only the settings listed here are taken from it.
Nothing that says where a request goes, or as whom, is among them.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from scenebook.errors import TemplateError, quoted
from scenebook.prompts.definition import Definition
from scenebook.prompts.log_once import log_once
from scenebook.prompts.schemas import brief
from scenebook.prompts.setting_names import SPELLINGS, setting_name

Settings = dict[str, Any]

SHARED = (
    *("model", "temperature", "top_p", "max_tokens", "max_completion_tokens", "stop"),
    *("tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"),
)
OPENAI_ONLY = (
    *("frequency_penalty", "presence_penalty", "seed", "n", "logit_bias", "logprobs"),
    *("top_logprobs", "verbosity", "response_format", "prompt_cache_key"),
)
ANTHROPIC_ONLY = ("top_k", "thinking", "cache_control")
SETTINGS = (*SHARED, *OPENAI_ONLY, *ANTHROPIC_ONLY, *SPELLINGS)

LEAST_THINKING_BUDGET = 1024


class _SettingRule(NamedTuple):
    """A test of one setting's value, and the words for the values that pass it."""

    wanted: str
    holds: Callable[[Any], bool]


def _number(low: float, high: float) -> _SettingRule:
    """Return the rule for a number in a range."""
    wanted = f"a number from {low} to {high}, written like 0.7"
    return _SettingRule(wanted, lambda value: type(value) in (int, float) and low <= value <= high)


def _whole(wanted: str, low: float = -math.inf, high: float = math.inf) -> _SettingRule:
    """Return the rule for a whole number in a range."""
    return _SettingRule(
        wanted, lambda value: type(value) in (int, float) and _is_whole(value, low, high)
    )


def _is_whole(value: float, low: float, high: float) -> bool:
    return low <= value <= high and value % 1 == 0


def _is_texts(value: Any) -> bool:
    return all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))


_TEXT = _SettingRule("text", lambda value: isinstance(value, str) and bool(value.strip()))
_SWITCH = _SettingRule("true or false", lambda value: isinstance(value, bool))
_MAPPING = _SettingRule("a mapping", lambda value: isinstance(value, dict))
_COUNT = _whole("a whole number above 0, written like 1000", 1)
# Local servers take -1 for "no limit".
_LENGTH = _SettingRule(_COUNT.wanted, lambda value: value == -1 or _COUNT.holds(value))
_RULES = {
    **dict.fromkeys(("model", "reasoning_effort", "verbosity", "prompt_cache_key"), _TEXT),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), _LENGTH),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), _number(-2, 2)),
    **dict.fromkeys(("parallel_tool_calls", "logprobs"), _SWITCH),
    **dict.fromkeys(("logit_bias", "response_format", "thinking", "cache_control"), _MAPPING),
    "temperature": _number(0, 2),
    "top_p": _number(0, 1),
    "top_k": _whole("a whole number, such as 40", -1),
    "top_logprobs": _whole("a whole number from 0 to 20", 0, 20),
    "n": _COUNT,
    "seed": _whole("a whole number"),
    "stop": _SettingRule("text, or a list of texts", _is_texts),
    "tool_choice": _SettingRule("text or a mapping", lambda value: isinstance(value, str | dict)),
}


def check_model_settings(model: Mapping[str, Any]) -> None:
    """Raise TemplateError for a known setting with a value that no API would take."""
    if problems := list(_problems(model)):
        raise TemplateError(" ".join(problems), field="model")


def _problems(model: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each setting whose value no API would take."""
    previous = None
    for key, value in model.items():
        rule = _RULES.get(setting_name(key))
        if previous and value is None and key.isdecimal():  # YAML's reading of {top_p: 0,7}
            yield f"The number after {previous} holds a comma. Write it like 0.7 or 1000."
        elif rule and value is not None and not rule.holds(value):
            yield f"The setting {key} must be {rule.wanted}, not {brief(value)}."
        previous = key
    settings = {setting_name(key): value for key, value in model.items()}
    thinking = settings.get("thinking")
    if isinstance(thinking, dict) and "budget_tokens" in thinking:
        length = settings.get("max_tokens") or settings.get("max_completion_tokens")
        most = length - 1 if isinstance(length, int) and length > 0 else math.inf
        if not LEAST_THINKING_BUDGET <= thinking_budget(settings) <= most:
            yield (
                f"The thinking budget_tokens must be a whole number, at least "
                f"{LEAST_THINKING_BUDGET} and less than max_tokens."
            )


def thinking_budget(settings: Settings) -> int:
    """Return the `budget_tokens` under `thinking`, or 0 if there is none."""
    thinking = settings.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    return budget if isinstance(budget, int) else 0


def unsent_settings(model: Mapping[str, Any]) -> list[str]:
    """Return the keys of a `model` mapping that are sent to no API."""
    return [
        key
        for key, value in model.items()
        if setting_name(key) not in SETTINGS or (key == "tools" and _functions(value) is None)
    ]


def stored_settings(definition: Definition, own: tuple[str, ...], overrides: Settings) -> Settings:
    """Return the scene's settings for one API, less those that the caller overrides.

    `own` names the settings that this API takes besides the `SHARED` ones.
    """
    model = definition.content.value("model") or {}
    if unsent := unsent_settings(model):
        warn_once(definition, f"the model settings {quoted(unsent)} are not sent.")
    settings = sendable_settings(model)
    replaced = set(map(setting_name, overrides))
    lengths = {"max_tokens", "max_completion_tokens"}
    if replaced & lengths:
        replaced |= lengths
    if not overrides.get("tools", settings["tools"]):
        replaced |= {"tool_choice", "parallel_tool_calls"}
    return {key: settings[key] for key in (*SHARED, *own) if key in settings.keys() - replaced}


def sendable_settings(model: Mapping[str, Any]) -> Settings:
    """Return stored settings under their one name each, with tools as bare functions."""
    settings = {setting_name(key): value for key, value in model.items()}
    return settings | {"tools": _functions(settings.get("tools")) or None}


def _functions(tools: Any) -> list[Settings] | None:
    """Return tools as bare function definitions, or None if any is not a plain function.

    A tool that the provider itself would run, such as web search, is never taken from a scene.
    """
    functions = []
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict) or tool.get("type", "function") not in ("function", "custom"):
            return None
        function = tool.get("function", tool)
        if not isinstance(function, dict) or "name" not in function:
            return None
        function = {"parameters": function.get("input_schema"), **function}
        keys = ("name", "description", "parameters", "strict")
        functions.append(without_none({key: function.get(key) for key in keys}))
    return functions


def warn_once(definition: Definition, message: str) -> None:
    """Log a warning about a version, once."""
    log_once(f"Scene {definition.ref!r}: {message}")


def without_none(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if value is not None}
