"""What each known model accepts, and when it is shut down. This is data; `fitting` applies it.

A test compares these tables with pydantic-ai's model profiles and with the providers' SDKs.
"""

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import NamedTuple, TypeVar

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")  # from least to most


class OpenAIModel(NamedTuple):
    """The settings that one family of OpenAI's models accepts."""

    efforts: tuple[str, ...] = ()  # none at all for a model that does not reason
    reasons_by_default: bool = False
    # Whether the chat API takes function tools while the model reasons: at an effort that the
    # request sets, and at the model's default effort.
    tools_at_set_effort: bool = True
    tools_at_default_effort: bool = True
    takes_n: bool = True
    cache_breakpoints: bool = False


class ClaudeModel(NamedTuple):
    """The settings that one family of Claude models accepts."""

    efforts: tuple[str, ...] = ()
    thinking: tuple[str, ...] = ("enabled", "disabled")  # the types of `thinking` that it takes
    thinks_by_default: bool = False
    top_efforts_need_thinking: bool = False  # xhigh and max
    sampling: bool = True  # temperature, top_p and top_k
    temperature_with_top_p: bool = True
    forced_tool: bool = True
    prefill: bool = True  # a last turn that is the assistant's
    later_system_messages: bool = False
    most_output_tokens: int | None = None


_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_MAX = (*_LOW_TO_HIGH, "xhigh", "max")

_NO_REASONING = OpenAIModel()
_O_SERIES = OpenAIModel(_LOW_TO_HIGH, reasons_by_default=True)
_CHAT_LATEST = OpenAIModel(("medium",), reasons_by_default=True)
_PRO = OpenAIModel(("medium", "high", "xhigh"), reasons_by_default=True)
_GPT_5_2 = OpenAIModel(("none", *_LOW_TO_HIGH, "xhigh"))
_GPT_5_4 = _GPT_5_2._replace(tools_at_set_effort=False)
_GPT_5_6 = OpenAIModel(
    ("none", *_LOW_TO_MAX),
    reasons_by_default=True,
    tools_at_set_effort=False,
    tools_at_default_effort=False,
    takes_n=False,
    cache_breakpoints=True,
)
_GPT_6_ALWAYS_REASONING = _GPT_5_6._replace(efforts=_LOW_TO_MAX)

# A name also stands for its sizes and dated versions: gpt-5.4 for gpt-5.4-mini-2026-03-17.
OPENAI_MODELS = {
    **dict.fromkeys(("gpt-3.5", "gpt-4", "gpt-4o", "gpt-4.1", "gpt-5-chat"), _NO_REASONING),
    **dict.fromkeys(("o1", "o3", "o4", "gpt-5-codex", "gpt-5.1-codex"), _O_SERIES),
    **dict.fromkeys(("gpt-5.1-chat", "gpt-5.2-chat", "gpt-5.3-chat"), _CHAT_LATEST),
    **dict.fromkeys(("gpt-5.2-pro", "gpt-5.4-pro", "gpt-5.5-pro"), _PRO),
    "gpt-5": OpenAIModel(("minimal", *_LOW_TO_HIGH), reasons_by_default=True),
    "gpt-5-pro": OpenAIModel(("high",), reasons_by_default=True),
    "gpt-5.1": OpenAIModel(("none", *_LOW_TO_HIGH)),
    **dict.fromkeys(("gpt-5.2", "gpt-5.3"), _GPT_5_2),
    "gpt-5.4": _GPT_5_4,
    "gpt-5.5": _GPT_5_4._replace(reasons_by_default=True),
    **dict.fromkeys(("gpt-5.6", "gpt-6-luna", "gpt-6-sol", "gpt-6.1-terra"), _GPT_5_6),
    **dict.fromkeys(
        ("gpt-6-astra", "gpt-6.1-sol", "gpt-6.2-sol", "gpt-6.2-astra", "gpt-6.3-astra"),
        _GPT_6_ALWAYS_REASONING,
    ),
}

_CLAUDE_4_5 = ClaudeModel(temperature_with_top_p=False, most_output_tokens=64_000)
_CLAUDE_4_6 = ClaudeModel(
    (*_LOW_TO_HIGH, "max"),
    thinking=("enabled", "adaptive", "disabled"),
    temperature_with_top_p=False,
    prefill=False,
    most_output_tokens=128_000,
)
_CLAUDE_4_7 = _CLAUDE_4_6._replace(
    efforts=_LOW_TO_MAX, thinking=("adaptive", "disabled"), sampling=False
)
_CLAUDE_5 = _CLAUDE_4_7._replace(thinks_by_default=True)
_ALWAYS_THINKING = _CLAUDE_5._replace(thinking=("adaptive",), later_system_messages=True)

CLAUDE_MODELS = {
    **dict.fromkeys(("claude-3", "claude-3-5", "claude-3-7"), ClaudeModel()),
    **dict.fromkeys(("claude-sonnet-4", "claude-sonnet-4-0"), ClaudeModel()),
    **dict.fromkeys(("claude-opus-4", "claude-opus-4-0"), ClaudeModel()),
    "claude-opus-4-1": ClaudeModel(temperature_with_top_p=False),
    **dict.fromkeys(("claude-haiku-4-5", "claude-sonnet-4-5"), _CLAUDE_4_5),
    "claude-opus-4-5": _CLAUDE_4_5._replace(efforts=_LOW_TO_HIGH),
    **dict.fromkeys(("claude-sonnet-4-6", "claude-opus-4-6"), _CLAUDE_4_6),
    "claude-opus-4-7": _CLAUDE_4_7,
    "claude-opus-4-8": _CLAUDE_4_7._replace(later_system_messages=True),
    "claude-sonnet-5": _CLAUDE_5,
    "claude-opus-5": _CLAUDE_5._replace(top_efforts_need_thinking=True, later_system_messages=True),
    "claude-haiku-5-5": _CLAUDE_5._replace(top_efforts_need_thinking=True),
    "claude-sonnet-5-5": _CLAUDE_5._replace(
        thinking=("adaptive", "between_tools"), top_efforts_need_thinking=True, forced_tool=False
    ),
    "claude-mythos-preview": _ALWAYS_THINKING._replace(later_system_messages=False),
    **dict.fromkeys(("claude-fable-5", "claude-mythos-5"), _ALWAYS_THINKING),
    **dict.fromkeys(
        (
            *("claude-fable-5-1", "claude-fable-5-2", "claude-mythos-5-1", "claude-mythos-5-2"),
            *("claude-opus-5-5", "claude-opus-5-6", "claude-sonnet-5-6"),
        ),
        _ALWAYS_THINKING._replace(forced_tool=False),
    ),
}

# As the providers announced them for their own APIs. A name stands for its dated versions too.
_RETIRED_ON = {
    "2024-09-13": "gpt-3.5-turbo-16k gpt-3.5-turbo-0301 gpt-3.5-turbo-0613 gpt-3.5-turbo-16k-0613",
    "2024-12-06": "gpt-4-vision-preview",
    "2025-06-06": "gpt-4-32k gpt-4-32k-0314 gpt-4-32k-0613",
    "2025-07-28": "o1-preview",
    "2025-10-10": "gpt-4o-audio-preview-2024-10-01",
    "2025-10-27": "o1-mini",
    "2026-02-12": "codex-mini-latest",
    "2026-02-17": "chatgpt-4o-latest",
    "2026-03-26": "gpt-4-0125-preview gpt-4-turbo-preview gpt-4-0314",
    "2026-05-07": "gpt-4o-audio-preview gpt-4o-mini-audio-preview",
    "2026-07-23": "gpt-5-codex gpt-5.1-codex gpt-5.1-codex-mini gpt-5.1-codex-max gpt-5.2-codex "
    "gpt-5-chat-latest gpt-5.1-chat-latest gpt-4o-search-preview gpt-4o-mini-search-preview",
    "2026-08-10": "gpt-5.2-chat-latest gpt-5.3-chat-latest",
    "2026-09-28": "gpt-3.5-turbo-1106",
    "2026-10-23": "gpt-3.5-turbo gpt-3.5-turbo-0125 gpt-4 gpt-4-0613 gpt-4-1106-preview "
    "gpt-4-turbo gpt-4o-2024-05-13 gpt-4.1-nano o1 o1-pro o3-mini o4-mini",
    "2026-11-30": "claude-sonnet-4-5",
    "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano gpt-5-pro o3 o3-pro",
    "2027-01-14": "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini",
    "2027-01-20": "gpt-audio gpt-audio-mini",
    "2027-01-22": "claude-opus-4-5",
    "2027-04-01": "gpt-5.1 gpt-5.3-codex gpt-5.4-nano",
}
_RETIREMENTS = {name: day for day, names in _RETIRED_ON.items() for name in names.split()}

_Model = TypeVar("_Model")
_DATED = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8})$")
_MINOR_VERSION = re.compile(r"-\d(?!\d)")


@lru_cache(maxsize=256)
def openai_model(name: str) -> OpenAIModel | None:
    """Return the rules of an OpenAI model, or None for a name that is not known."""
    return _look_up(OPENAI_MODELS, _plain_name(name))


@lru_cache(maxsize=256)
def claude_model(name: str) -> ClaudeModel | None:
    """Return the rules of a Claude model, or None for a name that is not known."""
    return _look_up(CLAUDE_MODELS, _plain_name(name))


def retirement_date(name: str) -> date | None:
    """Return the day on which the model's provider shuts it down, if one is announced."""
    name = _plain_name(name)
    day = _RETIREMENTS.get(name) or _RETIREMENTS.get(_DATED.sub("", name))
    return date.fromisoformat(day) if day else None


def _plain_name(name: str) -> str:
    """Return the provider's own name, given that of a gateway, a cloud or a fine-tuned model."""
    name = name.lower().rpartition("/")[2]
    if found := re.search(r"claude[-_][\w.-]+", name):  # us.anthropic.claude-opus-4.8-v1:0
        return re.sub(r"-v\d$", "", re.sub("[._]", "-", found[0]))
    return re.sub(r"^(?:ft:|openai[:.])", "", name).partition(":")[0]


def _look_up(models: Mapping[str, _Model], name: str) -> _Model | None:
    """Return the rules under the longest known start of a model's name, or None.

    A later minor version is another model: `claude-opus-4-9` does not match `claude-opus-4`.
    """
    known = name
    while known and known not in models:
        known = known.rpartition("-")[0]
    return None if _MINOR_VERSION.match(name, len(known)) else models.get(known)
