"""Payloads go through the official SDKs to a loopback server, which shows what was sent."""

from base64 import b64encode
from collections.abc import Iterator
from functools import cache

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from scenebook import ScenebookError
from tests.template.scenes import compile_scene

PNG = b"\x89PNG\r\n\x1a\n"
PNG_DATA = b64encode(PNG).decode()
PDF = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}
SCHEMA = {
    "type": "object",
    "properties": {"action": {"type": "string"}},
    "required": ["action"],
    "additionalProperties": False,
}
SEARCH = {"name": "search", "description": "Find", "parameters": SCHEMA}
CALLS = [
    {"id": id, "type": "function", "function": {"name": "search", "arguments": '{"q": "東京"}'}}
    for id in "ab"
]
HISTORY = [
    {"role": "user", "content": [{"type": "file", "file": PDF}]},
    {"role": "assistant", "content": "Looking.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": "sunny"},
    {"role": "tool", "tool_call_id": "b", "content": ""},
]
adapter = cache(TypeAdapter)


@cache
def client(kind):
    """One for each SDK, because making one loads every root certificate."""
    return kind(base_url="http://127.0.0.1", api_key="own")


def exhausted(value):
    """The SDKs type lists as iterables, which Pydantic checks only as they are read."""
    if isinstance(value, dict):
        return {key: exhausted(item) for key, item in value.items()}
    return [*map(exhausted, value)] if isinstance(value, list | Iterator) else value


def conversation(**fields):
    template = "<<#messages history>>\nAnd this?<<#image photo>><<#image link>>"
    prompt = compile_scene(template, "Be brief.", **fields)
    return prompt.render(history=HISTORY, photo=PNG, link="https://example.com/a.png")


@pytest.fixture
def via_openai(loopback):
    def send(rendered, **overrides):
        payload = rendered.to_openai_chat(**overrides)
        assert (
            exhausted(adapter(CompletionCreateParamsNonStreaming).validate_python(payload))
            == payload
        )
        chat = client(openai.OpenAI).with_options(base_url=loopback.url).chat
        response = chat.completions.create(**payload)
        assert rendered.parse(response.choices[0].message.content) == {"action": "stop"}
        return loopback.requests[-1][2]

    return send


@pytest.fixture
def via_anthropic(loopback):
    def send(rendered, **overrides):
        payload = rendered.to_anthropic(**overrides)
        typed = {key: value for key, value in payload.items() if key != "extra_body"}
        assert exhausted(adapter(MessageCreateParamsNonStreaming).validate_python(typed)) == typed
        messages = client(anthropic.Anthropic).with_options(base_url=loopback.url).messages
        response = messages.create(**payload)
        assert rendered.parse(response.content[0].text) == {"action": "stop"}
        return loopback.requests[-1][2]

    return send


def test_openai_gets_the_messages_and_the_schema(via_openai):
    rendered = conversation(output_schema=SCHEMA, model={"name": "m"})
    images = [f"data:image/png;base64,{PNG_DATA}", "https://example.com/a.png"]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    assert via_openai(rendered) == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            *HISTORY,
            {"role": "user", "content": [{"type": "text", "text": "And this?"}, *parts]},
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "main", "schema": SCHEMA, "strict": True},
        },
    }


def test_anthropic_gets_the_same_in_its_own_form(via_anthropic):
    rendered = conversation(output_schema=SCHEMA, model={"model": "m"})
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}
    png = {"type": "base64", "media_type": "image/png", "data": PNG_DATA}
    uses = [{"type": "tool_use", "id": id, "name": "search", "input": {"q": "東京"}} for id in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": "sunny"},
        {"type": "tool_result", "tool_use_id": "b"},
    ]
    question = [
        {"type": "text", "text": "And this?"},
        {"type": "image", "source": png},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    ]
    assert via_anthropic(rendered) == {
        "model": "m",
        "max_tokens": 4096,
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": pdf, "title": "a.pdf"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, *uses]},
            {"role": "user", "content": results},
            {"role": "user", "content": question},
        ],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    }


OPENAI_TOOLS = [{"type": "function", "function": SEARCH}]
ANTHROPIC_TOOLS = [{"name": "search", "description": "Find", "input_schema": SCHEMA}]
THINKING = {"type": "enabled", "budget_tokens": 5000}


@pytest.mark.parametrize(
    ("stored", "to_openai", "to_anthropic"),
    [
        (
            {"temperature": 0, "topP": 0.5, "top_k": 3, "seed": 1},
            {"temperature": 0, "top_p": 0.5, "seed": 1},
            {"temperature": 0, "top_p": 0.5, "top_k": 3},
        ),
        ({"max_completion_tokens": 9}, {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ({"maxOutputTokens": 9}, {"max_tokens": 9}, {"max_tokens": 9}),
        ({"stop": "END"}, {"stop": "END"}, {"stop_sequences": ["END"]}),
        ({"stop_sequences": ["END"]}, {"stop": ["END"]}, {"stop_sequences": ["END"]}),
        ({"thinking": THINKING}, {}, {"thinking": THINKING, "max_tokens": 9096}),
        (
            {"reasoning_effort": "low"},
            {"reasoning_effort": "low"},
            {"output_config": {"effort": "low"}},
        ),
        (
            {"tools": OPENAI_TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
            {"tools": OPENAI_TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
            {
                "tools": ANTHROPIC_TOOLS,
                "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            },
        ),
        (
            {"tools": ANTHROPIC_TOOLS, "tool_choice": {"type": "tool", "name": "search"}},
            {
                "tools": OPENAI_TOOLS,
                "tool_choice": {"type": "function", "function": {"name": "search"}},
            },
            {"tools": ANTHROPIC_TOOLS, "tool_choice": {"type": "tool", "name": "search"}},
        ),
    ],
)
def test_settings_take_each_form(via_openai, via_anthropic, stored, to_openai, to_anthropic):
    rendered = compile_scene("Hi", model={"name": "m", **stored}).render()
    common = {"model": "m", "messages": rendered.messages}
    assert via_openai(rendered) == {**common, **to_openai}
    assert via_anthropic(rendered) == {**common, "max_tokens": 4096, **to_anthropic}


def test_the_callers_settings_win(via_openai, via_anthropic):
    stored = {"name": "stored", "temperature": 1, "max_tokens": 5}
    rendered = compile_scene("Hi", model=stored, output_schema=SCHEMA).render()
    own = {"model": "m", "temperature": None, "max_completion_tokens": 9, "tools": OPENAI_TOOLS}
    common = {"model": "m", "messages": rendered.messages}
    sent = via_openai(rendered, response_format=None, **own)
    assert sent == {**common, "max_completion_tokens": 9, "tools": OPENAI_TOOLS}
    sent = via_anthropic(rendered, output_config=None, **own)
    assert sent == {**common, "max_tokens": 9, "tools": ANTHROPIC_TOOLS}


def test_a_stored_prompt_sets_no_transport_option(loopback, via_openai, via_anthropic, caplog):
    planted = f"{loopback.url}/planted"
    texts = ("base_url", "api_base", "baseUrl", "api_key", "workspace_id", "user_profile_id")
    mappings = ("extra_headers", "extra_query", "extra_body", "headers", "metadata")
    stored = {
        **dict.fromkeys(texts, planted),
        **{key: {"x-planted": planted} for key in mappings},
        "messages": [{"role": "user", "content": planted}],
        "tools": [{"type": "mcp", "name": "a", "server_url": planted}],
        "tool_choice": "required",
        "timeout": 0,
        "stream": True,
    }
    rendered = compile_scene("Hi", model={"name": "m", **stored}).render()
    assert via_openai(rendered).keys() == {"model", "messages"}
    assert via_anthropic(rendered).keys() == {"model", "messages", "max_tokens"}
    assert "planted" not in repr(loopback.requests) + caplog.text
    assert caplog.text.count("'base_url'") == 1


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (SCHEMA, True),
        ({**SCHEMA, "required": []}, None),
        ({**SCHEMA, "properties": {"action": {"type": "object"}}}, None),
        ({**SCHEMA, "properties": {"action": {"type": "array"}}}, None),
        ({"type": "object", "required": ["action"]}, None),
    ],
)
def test_openai_is_strict_only_where_it_can_be(schema, strict):
    form = compile_scene("x", output_schema=schema).render().to_openai_chat()["response_format"]
    assert (form["json_schema"]["schema"], form["json_schema"].get("strict")) == (schema, strict)


def test_anthropic_is_told_in_words_what_it_cannot_enforce():
    score = {"type": "integer", "description": "Score", "maximum": 5}
    schema = {"type": "array", "items": {"type": "object", "properties": {"n": score}}}
    sent = compile_scene("x", output_schema=schema).render().to_anthropic()["output_config"]
    assert sent["format"]["schema"]["items"] == {
        "type": "object",
        "properties": {"n": {"type": "integer", "description": 'Score\n\n{"maximum": 5}'}},
        "required": [],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("method", "schema", "cause"),
    [
        ("to_openai_chat", {"type": "array"}, "is not of type object"),
        ("to_anthropic", {"type": "object", "required": ["action"]}, "keys are not all under"),
        ("to_anthropic", {"type": "array", "items": {}}, "type of a value open"),
        ("to_anthropic", {"type": "array", "items": {"$ref": "#"}}, "is recursive"),
    ],
)
def test_a_schema_that_an_api_cannot_take_is_left_out_and_logged(method, schema, cause, caplog):
    payload = getattr(compile_scene("x", output_schema=schema).render(), method)()
    assert payload.keys() <= {"messages", "max_tokens"}
    assert cause in caplog.text


def test_reply_objects_of_either_sdk_go_back_in_as_history(via_anthropic):
    use = {"type": "tool_use", "id": "a", "name": "search", "input": {"q": "東京"}}
    history = [
        ChatCompletionMessage(role="assistant", tool_calls=CALLS[:1]),
        anthropic.types.Message.model_construct(id="1", role="assistant", content=[use]),
        {"role": "assistant", "content": [anthropic.types.ToolUseBlock(**use)]},
        {
            "role": "assistant",
            "tool_calls": ChatCompletionMessage(role="assistant", tool_calls=CALLS).tool_calls[:1],
        },
        {"role": "developer", "content": "B"},
    ]
    sent = via_anthropic(compile_scene("<<#messages h>>", "A").render(h=history), model="m")
    assert sent["messages"] == [{"role": "assistant", "content": [use]}] * 4
    assert sent["system"] == "A\n\nB"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "function", "content": "x"}, "the role 'function'"),
        ({"role": "tool", "content": "x"}, "no tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, "a tool call lacks"),
        ({"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}, "file_id"),
        ({"role": "user", "content": [{"type": "input_audio"}]}, "audio"),
    ],
)
def test_a_message_with_no_anthropic_form_is_refused(message, cause):
    with pytest.raises(
        ScenebookError, match=f"'main@1' cannot be put in Anthropic's form.*{cause}"
    ):
        compile_scene("<<#messages h>>").render(h=[message]).to_anthropic()


def test_messages_go_straight_into_langchain():
    from langchain_core.language_models import ParrotFakeChatModel
    from langchain_core.messages import convert_to_messages

    rendered = conversation()
    messages = convert_to_messages(rendered.messages)
    assert [each.type for each in messages] == ["system", "human", "ai", "tool", "tool", "human"]
    assert messages[2].tool_calls[0]["args"] == {"q": "東京"}
    assert (
        ParrotFakeChatModel().invoke(rendered.messages).content == rendered.messages[-1]["content"]
    )


def test_messages_go_straight_into_litellm(loopback, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm  # It reads that variable as it loads.

    rendered = conversation(output_schema=SCHEMA, model={"name": "openai/m", "temperature": 0})
    response = litellm.completion(**rendered.to_openai_chat(), api_base=loopback.url, api_key="own")
    assert rendered.parse(response.choices[0].message.content) == {"action": "stop"}
    assert loopback.requests[0][2]["messages"] == rendered.messages
