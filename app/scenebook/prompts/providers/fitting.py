"""Fits a request's settings to the model that it names, by the rules in `models`.

Each `fit_` function changes the settings in place, and yields a sentence for each change that the
caller should know of. It raises UnfitRequestError where no change would keep the request's meaning.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from scenebook.prompts.providers.models import (
    EFFORTS,
    ClaudeModel,
    OpenAIModel,
    claude_model,
    openai_model,
)
from scenebook.prompts.providers.settings import LEAST_THINKING_BUDGET, Settings, thinking_budget

CLAUDE_SAMPLING = ("temperature", "top_p", "top_k")
_OPENAI_SAMPLING = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "logprobs", "top_logprobs"),
)
_TOP_EFFORTS = ("xhigh", "max")
_THINKING_OFF = ("disabled", "between_tools")

# Anthropic's API has no default length, and thinking counts towards the length.
_ANSWER_TOKENS = 4096
_TOP_EFFORT_TOKENS = 64_000
# The SDK allows an hour for 128,000 tokens, and past ten minutes wants a stream or a timeout.
_TOKENS_A_SECOND = 128_000 / 3600
_MOST_UNSTREAMED = int(600 * _TOKENS_A_SECOND)


class UnfitRequestError(Exception):
    """The model would refuse the request. The text gives the cause and the way out."""


def fit_openai(settings: Settings, *, chat: bool) -> Iterator[str]:
    """Fit settings in the chat API's form. With `chat` false, they go to the Responses API."""
    name = str(settings.get("model"))
    if claude := claude_model(name):  # behind a gateway
        yield from _fit_claude_sampling(settings, claude)
    if (model := openai_model(name)) is None:
        return
    refused = f"{name} refuses it"
    unlimited = [key for key in ("max_tokens", "max_completion_tokens") if settings.get(key) == -1]
    yield from _leave_out(settings, unlimited, "only local servers take -1 for no limit")
    efforts = [each for each in model.efforts if not (chat and each == "max")]
    yield from _fit_effort(settings, efforts)
    if not efforts:
        yield from _leave_out(settings, ["verbosity"], refused)
        return
    if chat:
        yield from _fit_chat_tools(settings, model)
    effort = settings.get("reasoning_effort")
    if effort != "none" and (effort or model.reasons_by_default):
        way_out = ". To send it, set reasoning_effort: none" if "none" in efforts else ""
        yield from _leave_out(settings, _OPENAI_SAMPLING, f"{refused} while it reasons{way_out}")
    yield from _leave_out(settings, ["stop"] if model.takes_n else ["stop", "n"], refused)
    if "max_tokens" in settings:
        settings.setdefault("max_completion_tokens", settings.pop("max_tokens"))


def _fit_chat_tools(settings: Settings, model: OpenAIModel) -> Iterator[str]:
    """Turn reasoning off, or raise, if the chat API refuses tools while this model reasons."""
    effort = settings.get("reasoning_effort")
    takes_tools = model.tools_at_set_effort if effort else model.tools_at_default_effort
    if takes_tools or effort == "none" or not settings.get("tools"):
        return
    cause = f"the chat API refuses tools while {settings['model']} reasons"
    if "none" not in model.efforts:
        raise UnfitRequestError(f"{cause}. Use to_openai_responses, or another model.")
    if effort:
        raise UnfitRequestError(f"{cause}. Use to_openai_responses, or set reasoning_effort: none.")
    settings["reasoning_effort"] = "none"
    yield f"reasoning_effort is sent as none, because {cause}. to_openai_responses allows both."


def fit_anthropic(settings: Settings) -> Iterator[str]:
    """Fit settings whose messages and tool choice are in Anthropic's form."""
    model = claude_model(str(settings.get("model")))
    if "max_completion_tokens" in settings:
        settings.setdefault("max_tokens", settings.pop("max_completion_tokens"))
    written_budget = thinking_budget(settings)
    if model:
        yield from _fit_thinking(settings, model)
        yield from _fit_thinking_budget(settings)
        yield from _fit_claude_effort(settings, model)
        _check_forced_tool(settings, model)
        _check_prefill(settings, model)
        yield from _fit_claude_sampling(settings, model)
        yield from _fit_stop_sequences(settings)
    else:
        yield from _fit_thinking_budget(settings)
        effort = settings.get("reasoning_effort")
        if effort in ("none", "minimal"):  # the API has neither
            settings["reasoning_effort"] = None if effort == "none" else "low"
    if _thinks(settings, model):
        yield from _leave_out(settings, CLAUDE_SAMPLING, "a model that thinks refuses it")
    if isinstance(settings.get("temperature"), int | float) and settings["temperature"] > 1:
        settings["temperature"] = 1
        yield "temperature is sent as 1, the most that Anthropic's API takes."
    yield from _fit_length(settings, model, written_budget or thinking_budget(settings))


def _thinking_type(settings: Settings) -> Any:
    thinking = settings.get("thinking")
    return thinking.get("type") if isinstance(thinking, dict) else None


def _thinks(settings: Settings, model: ClaudeModel | None) -> bool:
    """Return whether the model will think, by the request's setting or else by its default."""
    if kind := _thinking_type(settings):
        return kind not in _THINKING_OFF
    return bool(model and model.thinks_by_default)


def _fit_thinking(settings: Settings, model: ClaudeModel) -> Iterator[str]:
    """Change `thinking` to the nearest type that the model accepts."""
    name, kind = settings["model"], _thinking_type(settings)
    if settings.get("reasoning_effort") == "none":  # OpenAI's way to turn thinking off
        del settings["reasoning_effort"]
        if model.thinks_by_default and not kind:
            kind = "disabled"
            settings["thinking"] = {"type": kind}
    if kind in model.thinking:
        return
    if kind in _THINKING_OFF:
        if off := next((each for each in _THINKING_OFF if each in model.thinking), None):
            settings["thinking"] = {"type": off}
            yield f"thinking is sent as {off}, which is how {name} turns it off."
        else:
            del settings["thinking"]
            effort = settings.setdefault("reasoning_effort", "low")
            yield f"thinking stays on, at {effort} effort, because {name} cannot turn it off."
    elif kind == "enabled":
        kept = {key: item for key, item in settings["thinking"].items() if key != "budget_tokens"}
        settings["thinking"] = {**kept, "type": "adaptive"}
        yield f"thinking is sent as adaptive, because {name} takes no budget."
    elif kind == "adaptive":
        length = settings.get("max_tokens")
        budget = length // 2 if isinstance(length, int) else _ANSWER_TOKENS
        cause = f"{name} has no adaptive thinking"
        if budget < LEAST_THINKING_BUDGET:
            yield from _leave_out(settings, ["thinking"], f"{cause}, and max_tokens is too low")
        else:
            settings["thinking"] = {"type": "enabled", "budget_tokens": budget}
            yield f"thinking is sent with a budget of {budget:,} tokens, because {cause}."


def _fit_thinking_budget(settings: Settings) -> Iterator[str]:
    """Keep the budget below max_tokens, which may come from another scene or from the caller."""
    length = settings.get("max_tokens")
    if not (isinstance(length, int) and 0 < length <= thinking_budget(settings)):
        return
    cause = "the thinking budget must be less than max_tokens"
    if (budget := length // 2) < LEAST_THINKING_BUDGET:
        yield from _leave_out(settings, ["thinking"], f"{cause}, which is too low for any")
    else:
        settings["thinking"] = {**settings["thinking"], "budget_tokens": budget}
        yield f"thinking is sent with a budget of {budget:,} tokens, because {cause}."


def _fit_stop_sequences(settings: Settings) -> Iterator[str]:
    """Drop the stop sequences that are only white space, which Claude refuses."""
    written = settings.get("stop_sequences") or ()
    if blank := [each for each in written if not str(each).strip()]:
        settings["stop_sequences"] = [each for each in written if each not in blank] or None
        yield f"the stop {blank[0]!r} is not sent, because Claude refuses one of only white space."


def _fit_claude_effort(settings: Settings, model: ClaudeModel) -> Iterator[str]:
    """Change `reasoning_effort` to one that the model accepts with this thinking setting."""
    capped = model.top_efforts_need_thinking and not _thinks(settings, model)
    efforts = [each for each in model.efforts if not (capped and each in _TOP_EFFORTS)]
    yield from _fit_effort(settings, efforts)


def _check_forced_tool(settings: Settings, model: ClaudeModel) -> None:
    """Raise if the request forces a tool call and the model would refuse that.

    The tool is never made optional instead, since the caller counts on a call in the reply.
    """
    choice, name = settings.get("tool_choice"), settings["model"]
    if not (isinstance(choice, dict) and choice.get("type") in ("any", "tool")):
        return
    if not model.forced_tool:
        raise UnfitRequestError(
            f"{name} refuses a forced tool. Set tool_choice: auto and ask for the tool in the "
            "text, or use an output schema."
        )
    if _thinking_type(settings) == "enabled":
        raise UnfitRequestError(
            f"{name} refuses a forced tool beside a thinking budget. Set tool_choice: auto, or "
            "remove thinking."
        )


def _check_prefill(settings: Settings, model: ClaudeModel) -> None:
    """Raise if the last turn is the assistant's text and the model would refuse that."""
    match settings.get("messages"):
        # A paused turn of the provider's own tools ends in other blocks, and may be sent back.
        case [*_, {"role": "assistant", "content": str() | [*_, {"type": "text"}]}]:
            if not model.prefill or _thinking_type(settings) == "enabled":
                when = " while it thinks" if model.prefill else ""
                raise UnfitRequestError(
                    f"{settings['model']} refuses a last turn that is the assistant's{when}. End "
                    "with a user's turn, and ask for the reply's form there or by an output schema."
                )


def _fit_claude_sampling(settings: Settings, model: ClaudeModel) -> Iterator[str]:
    """Drop the `temperature`, `top_p` and `top_k` that the model would refuse."""
    refused = f"{settings['model']} refuses it"
    if not model.sampling:
        yield from _leave_out(settings, CLAUDE_SAMPLING, refused)
    elif not model.temperature_with_top_p and "temperature" in settings:
        yield from _leave_out(settings, ["top_p"], f"{refused} beside temperature")


def _fit_length(settings: Settings, model: ClaudeModel | None, budget: int) -> Iterator[str]:
    """Set `max_tokens` within the model's limit, and a timeout if the reply may be long."""
    most = model.most_output_tokens if model else None
    if "max_tokens" not in settings:
        default = _default_length(settings, model, budget)
        settings["max_tokens"] = min(default, most or default)
    if not isinstance(length := settings["max_tokens"], int):
        return
    if most and not 0 < length <= most:
        settings["max_tokens"] = length = most
        yield f"max_tokens is sent as {most:,}, the most that {settings['model']} writes."
    if most and thinking_budget(settings) >= length == most:
        settings["thinking"] = {**settings["thinking"], "budget_tokens": most - _ANSWER_TOKENS}
        yield f"the thinking budget is sent as {most - _ANSWER_TOKENS:,}, to leave room to answer."
    if length > _MOST_UNSTREAMED:
        settings.setdefault("timeout", round(length / _TOKENS_A_SECOND))


def _default_length(settings: Settings, model: ClaudeModel | None, budget: int) -> int:
    """Return a `max_tokens` that leaves room to answer after thinking for `budget` tokens."""
    if budget:
        if budget + LEAST_THINKING_BUDGET <= _MOST_UNSTREAMED:
            return min(budget + _ANSWER_TOKENS, _MOST_UNSTREAMED)
        return budget + _ANSWER_TOKENS
    if settings.get("reasoning_effort") in _TOP_EFFORTS:
        return _TOP_EFFORT_TOKENS
    return _MOST_UNSTREAMED if _thinks(settings, model) else _ANSWER_TOKENS


def _fit_effort(settings: Settings, accepted: list[str]) -> Iterator[str]:
    """Send the least accepted effort that is not below the one asked for, or else the most."""
    effort, name = settings.get("reasoning_effort"), settings["model"]
    if not accepted:
        yield from _leave_out(settings, ["reasoning_effort"], f"{name} refuses it")
    elif effort in EFFORTS and effort not in accepted:
        higher = (each for each in EFFORTS[EFFORTS.index(effort) :] if each in accepted)
        settings["reasoning_effort"] = sent = next(higher, accepted[-1])
        yield f"reasoning_effort is sent as {sent}, because {name} refuses {effort} here."


def _leave_out(settings: Settings, names: Iterable[str], reason: str) -> Iterator[str]:
    """Remove the named settings, and yield a sentence for each that was set."""
    for name in names:
        if settings.pop(name, None) is not None:
            yield f"{name} is not sent, because {reason}."
