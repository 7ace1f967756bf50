"""Requests fit the model that they name, and our rules agree with those that others keep."""

import inspect
import json
import re
from datetime import date, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model
from pydantic_ai.models import known_model_names
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from scenebook import Registry, ScenebookError
from scenebook.prompts.providers import models
from tests.support import write_files
from tests.template.scenes import compile_scene

TOOLS = [{"name": "search", "parameters": {"type": "object", "properties": {}}}]


def current(provider):
    names = (name.partition(":") for name in known_model_names())
    return {name for prefix, _, name in names if prefix == provider}


def rendered(text="Hi", **settings):
    return compile_scene(text, model=settings).render()


def settings_of(request):
    request = {**request, **request.get("extra_body", {})}
    others = ("model", "messages", "input", "tools", "extra_body")
    return {key: value for key, value in request.items() if key not in others}


def test_the_openai_rules_agree_with_pydantic_ai():
    listed = {name for name in get_args(chat_model.ChatModel) if re.match(r"gpt-\d|o\d", name)}
    for name in sorted(listed | current("openai") | {*models.OPENAI_MODELS}):
        ours, theirs = models.openai_model(name), OpenAIProvider.model_profile(name)
        assert ours, name
        assert bool(ours.efforts) == theirs["openai_supports_reasoning"], name
        assert ours.reasons_by_default == theirs["thinking_enabled_by_default"], name
        assert ours.cache_breakpoints == theirs["openai_supports_prompt_cache_breakpoints"], name
        assert ("none" in ours.efforts) == theirs["openai_supports_reasoning_effort_none"], name
        assert {*ours.efforts} == theirs.get("openai_reasoning_efforts", {*ours.efforts}), name
        takes_max = theirs.get("openai_responses_supports_max_reasoning_effort", False)
        assert ("max" in ours.efforts) == takes_max, name
        # Their one flag cannot say that gpt-5.5 refuses tools only at an effort that is set.
        if ours != models.OPENAI_MODELS["gpt-5.5"]:
            refuses = theirs["openai_chat_function_tools_require_reasoning_off"]
            assert ours.tools_at_set_effort != refuses, name


def test_the_claude_rules_agree_with_pydantic_ai():
    for name in sorted({*get_args(get_args(Model)[0])} | current("anthropic")):
        ours, profile = models.claude_model(name), AnthropicProvider.model_profile(name)
        theirs = {key.removeprefix("anthropic_"): value for key, value in profile.items()}
        assert ours, name
        said = {
            "supports_effort": bool(ours.efforts),
            "supports_xhigh_effort": "xhigh" in ours.efforts,
            "supports_max_effort": "max" in ours.efforts or not ours.efforts,
            "supports_adaptive_thinking": "adaptive" in ours.thinking,
            "disallows_budget_thinking": "enabled" not in ours.thinking,
            "disables_thinking_with_between_tools": "between_tools" in ours.thinking,
            "thinking_always_enabled": ours.thinking == ("adaptive",),
            "thinking_enabled_by_default": ours.thinks_by_default,
            "disallows_top_effort_when_thinking_disabled": ours.top_efforts_need_thinking,
            "disallows_sampling_settings": not ours.sampling,
            "disallows_temperature_with_top_p": ours.sampling and not ours.temperature_with_top_p,
            "supports_forced_tool_choice": ours.forced_tool,
            "supports_inline_system_prompts": ours.later_system_messages,
            "max_output_tokens": ours.most_output_tokens,
        }
        assert said == {key: theirs.get(key, False) for key in said}, name


def test_the_rule_on_a_last_assistant_turn_agrees_with_litellm():
    path = Path(find_spec("litellm").origin).with_name(
        "model_prices_and_context_window_backup.json"
    )
    theirs = {
        name: entry["supports_assistant_prefill"]
        for name, entry in json.loads(path.read_text()).items()
        if entry.get("litellm_provider") == "anthropic" and "supports_assistant_prefill" in entry
    }
    assert theirs and theirs == {name: models.claude_model(name).prefill for name in theirs}


def test_retirement_dates_agree_with_the_sdks():
    announced = {
        name: datetime.strptime(re.sub(r"(?<=\d)[a-z]{2}", "", day), "%B %d, %Y").date()
        for name, day in DEPRECATED_MODELS.items()
    }
    for entry in inspect.getsource(chat_model).split("\n- ")[1:]:
        if day := re.search(r"shutdown\s+date:\s+([\d-]+)", entry):
            announced |= dict.fromkeys(
                re.findall(r'"([\w.-]+)"', entry), date.fromisoformat(day[1])
            )
    assert announced["gpt-4.1-mini"] == date(2027, 1, 14)
    assert {name: models.retirement_date(name) for name in announced} == announced
    assert not any(map(models.retirement_date, current("openai") | current("anthropic")))


OLD_STYLE = {"temperature": 0, "max_tokens": 9, "stop": "x", "n": 1}
LENGTH = {"max_completion_tokens": 9}


@pytest.mark.parametrize(
    ("model", "stored", "sent"),
    [
        ("gpt-4.1-mini", OLD_STYLE | {"reasoning_effort": "low", "verbosity": "low"}, OLD_STYLE),
        ("gpt-5.4-mini", OLD_STYLE, LENGTH | {"temperature": 0, "n": 1}),
        ("gpt-5.5", OLD_STYLE, LENGTH | {"n": 1}),
        ("gpt-6-luna", OLD_STYLE, LENGTH),
        ("azure/GPT-6-luna", OLD_STYLE, LENGTH),
        ("ft:gpt-5.6-luna:acme::1", OLD_STYLE, LENGTH),
        (
            "gpt-6-luna",
            OLD_STYLE | {"reasoning_effort": "none"},
            LENGTH | {"temperature": 0, "reasoning_effort": "none"},
        ),
        ("gpt-6-astra", {"reasoning_effort": "none", "top_p": 1}, {"reasoning_effort": "low"}),
        ("gpt-6-astra", {"reasoning_effort": "max"}, {"reasoning_effort": "xhigh"}),
        ("gpt-6-luna", {"tools": TOOLS, "top_p": 1}, {"reasoning_effort": "none", "top_p": 1}),
        ("gpt-5.5", {"tools": TOOLS}, {}),
        ("gpt-5.5", {"max_tokens": -1}, {}),
        ("gpt-6-luna", {"prompt_cache_key": "faq"}, {"prompt_cache_key": "faq"}),
        ("anthropic/claude-opus-4.8", {"temperature": 0, "max_tokens": 9}, {"max_tokens": 9}),
        *((name, OLD_STYLE, OLD_STYLE) for name in ("qwen3", "gpt-oss-20b", "gpt-5.9", "o1x")),
    ],
)
def test_the_chat_api_gets_what_the_model_takes(model, stored, sent):
    assert settings_of(rendered(name=model, **stored).to_openai_chat()) == sent
    assert settings_of(rendered(**stored).to_openai_chat(model=model)) == sent


def test_the_responses_api_takes_tools_while_reasoning_and_the_top_effort():
    result = rendered(name="gpt-6-luna", tools=TOOLS, reasoning_effort="max", **OLD_STYLE)
    sent = {"reasoning": {"effort": "max"}, "max_output_tokens": 9}
    assert settings_of(result.to_openai_responses()) == sent
    off = {"effort": "none", "summary": "auto"}
    sent |= {"reasoning": off, "temperature": 0}
    assert settings_of(result.to_openai_responses(reasoning=off)) == sent


OFF, ADAPTIVE = {"thinking": {"type": "disabled"}}, {"thinking": {"type": "adaptive"}}


def effort(level):
    return {"output_config": {"effort": level}}


@pytest.mark.parametrize(
    ("model", "stored", "sent"),
    [
        ("claude-haiku-4-5", {"reasoning_effort": "high"}, {}),
        (
            "claude-haiku-4-5",
            ADAPTIVE | {"temperature": 0},
            {"thinking": {"type": "enabled", "budget_tokens": 4096}, "max_tokens": 8192},
        ),
        ("claude-haiku-4-5", ADAPTIVE | {"max_tokens": 500}, {"max_tokens": 500}),
        ("claude-haiku-4-5", {"max_tokens": 99_000}, {"max_tokens": 64_000, "timeout": 1800}),
        ("claude-opus-4-5@20251101", {"reasoning_effort": "max"}, effort("high")),
        ("claude-opus-5", OFF | {"reasoning_effort": "max"}, OFF | effort("high")),
        ("claude-opus-5", {"reasoning_effort": "none"}, OFF),
        ("claude-sonnet-5-5", OFF, {"thinking": {"type": "between_tools"}}),
        ("claude-opus-5-6", OFF, effort("low") | {"max_tokens": 21_333}),
        (
            "claude-opus-5-6",
            {"reasoning_effort": "max"},
            effort("max") | {"max_tokens": 64_000, "timeout": 1800},
        ),
        (
            "claude-opus-4-8",
            ADAPTIVE | {"max_tokens": 32_000},
            ADAPTIVE | {"max_tokens": 32_000, "timeout": 900},
        ),
        ("claude-opus-5-9", OFF | {"temperature": 0}, OFF | {"temperature": 0}),
    ],
)
def test_anthropic_gets_what_the_model_takes(model, stored, sent):
    request = rendered(name=model, **stored).to_anthropic()
    assert settings_of(request) == {"max_tokens": 4096} | sent


FORCED = {"tools": TOOLS, "tool_choice": "required"}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 2000}}


@pytest.mark.parametrize(
    ("model", "text", "stored", "way_out"),
    [
        ("gpt-5.4", "Hi", {"tools": TOOLS, "reasoning_effort": "low"}, "reasoning_effort: none"),
        ("gpt-6-astra", "Hi", {"tools": TOOLS}, "Use to_openai_responses, or another model"),
        ("claude-sonnet-5-6", "Hi", FORCED, "tool_choice: auto"),
        ("claude-haiku-4-5", "Hi", FORCED | BUDGET, "remove thinking"),
        ("claude-sonnet-4-6", "Hi<<#assistant>>{", {}, "End with a user's turn"),
        ("claude-haiku-4-5", "Hi<<#assistant>>{", BUDGET, "while it thinks"),
    ],
)
def test_what_cannot_be_mended_raises_with_the_way_out(model, text, stored, way_out):
    result = rendered(text, name=model, **stored)
    with pytest.raises(ScenebookError, match=f"cannot be sent: .*{way_out}"):
        result.to_anthropic() if "claude" in model else result.to_openai_chat()


def test_each_change_is_logged_once(caplog):
    result = rendered(name="gpt-5.6-terra", presence_penalty=1)
    assert result.to_openai_chat() == result.to_openai_chat()
    assert caplog.text.count("presence_penalty is not sent, because gpt-5.6-terra refuses") == 1


@pytest.mark.parametrize(
    ("model", "last_turns"),
    [
        ("claude-opus-5-6", [("user", "Why?"), ("system", "It is late.")]),
        ("claude-haiku-4-5", [("user", "<system>It is late.</system>"), ("user", "Why?")]),
    ],
)
def test_a_later_system_message_leaves_the_start_of_the_prompt_alone(model, last_turns):
    text = "Hi<<#assistant>>Go to bed.<<#system>>It is late.<<#user>>Why?"
    request = compile_scene(text, "Be brief.").render().to_anthropic(model=model)
    turns = [(turn["role"], turn["content"]) for turn in request["messages"]]
    turns = [(role, said if isinstance(said, str) else said[0]["text"]) for role, said in turns]
    assert request["system"] == "Be brief."
    assert turns == [("user", "Hi"), ("assistant", "Go to bed."), *last_turns]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"type": "integer", "minimum": 0}, None),
        ({"type": "string", "format": "date", "pattern": "^2"}, None),
        ({"enum": ["a", None]}, {"enum": ["a", None], "type": ["string", "null"]}),
        (
            {"type": "string", "format": "uri"},
            {"type": "string", "description": '{"format": "uri"}'},
        ),
        (
            {"type": "string", "pattern": "(?!a)", "maxLength": 9},
            {"type": "string", "description": '{"pattern": "(?!a)", "maxLength": 9}'},
        ),
    ],
)
def test_a_closed_schema_stays_strict_with_constraints(written, sent):
    closed = {"type": "object", "required": ["a"], "additionalProperties": False}
    scene = compile_scene("Hi", output_schema=closed | {"properties": {"a": written}})
    form = scene.render().to_openai_chat()["response_format"]["json_schema"]
    assert (form["strict"], form["schema"]) == (
        True,
        closed | {"properties": {"a": sent or written}},
    )


def test_a_historys_breakpoint_and_phase_reach_the_apis_that_have_them():
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Hi", **mark}]},
        {"role": "assistant", "content": "Looking.", "phase": "commentary"},
    ]
    result = compile_scene("<<#messages history>>").render(history=history)
    assert result.to_openai_responses(model="gpt-6-luna")["input"] == [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi", **mark}]},
        history[1],
    ]
    assert result.to_openai_chat(model="gpt-5.4")["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": "Looking."},
    ]


@pytest.mark.parametrize(("length", "budget"), [(200, None), (3000, 1500), (8000, 4000)])
def test_a_shared_thinking_budget_is_kept_below_the_scenes_own_length(tmp_path, length, budget):
    shared = "name: claude-haiku-4-5, thinking: {type: enabled, budget_tokens: 4000}"
    files = {
        "deep.md": f"---\nmodel: {{{shared}}}\n---\n",
        "ask.md": f"---\nmodel: {{use: deep, max_tokens: {length}}}\n---\nHi",
    }
    sent = Registry.from_files(write_files(tmp_path, files)).render("ask").to_anthropic()
    assert (sent["max_tokens"], sent.get("thinking", {}).get("budget_tokens")) == (length, budget)


def test_claude_gets_no_stop_of_only_white_space():
    to_anthropic = compile_scene("Hi").render().to_anthropic
    assert "stop_sequences" not in to_anthropic(model="claude-haiku-4-5", stop="\n")
    assert to_anthropic(model="claude-haiku-4-5", stop=["\n\n", "END"])["stop_sequences"] == ["END"]
