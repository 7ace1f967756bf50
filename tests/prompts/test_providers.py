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
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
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
        typed = {
            key: value for key, value in payload.items() if key not in ("extra_body", "timeout")
        }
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


USE = {"type": "tool_use", "id": "a", "name": "search", "input": {"q": "東京"}}


@pytest.mark.parametrize(
    "message",
    [
        ChatCompletionMessage(role="assistant", tool_calls=CALLS[:1]),
        anthropic.types.Message.model_construct(id="1", role="assistant", content=[USE]),
        {"role": "assistant", "content": [anthropic.types.ToolUseBlock(**USE)]},
        {
            "role": "assistant",
            "tool_calls": ChatCompletionMessage(role="assistant", tool_calls=CALLS).tool_calls[:1],
        },
    ],
)
def test_reply_objects_of_either_sdk_go_back_in_as_history(via_anthropic, message):
    history = [{"role": "developer", "content": "B"}, message]
    sent = via_anthropic(compile_scene("<<#messages h>>", "A").render(h=history), model="m")
    assert sent["messages"] == [{"role": "assistant", "content": [USE]}]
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


def test_the_server_refuses_what_the_api_would(loopback):
    messages = client(anthropic.Anthropic).with_options(base_url=loopback.url).messages
    with pytest.raises(anthropic.BadRequestError, match="at least one message"):
        messages.create(model="m", max_tokens=1, messages=[])


def test_a_system_text_alone_is_anthropics_first_turn(via_anthropic):
    sent = via_anthropic(compile_scene("", "Write a poem.").render(), model="m")
    assert sent["messages"] == [{"role": "user", "content": "Write a poem."}]
    assert "system" not in sent


def test_another_providers_history_replays_on_anthropic(via_anthropic):
    def called(arguments):
        function = {"name": "search", "arguments": arguments}
        return [
            {"role": "assistant", "tool_calls": [{"id": "functions.f:0", "function": function}]},
            {"role": "tool", "tool_call_id": "functions.f:0", "content": " "},
        ]

    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    said = {"type": "text", "text": "So: ", "annotations": []}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "\n"}, {**said, "text": "Hi"}]},
        {"role": "assistant", "content": "\n\n"},
        *called("{}"),
        *called('{"q": "cut o'),
        {"role": "assistant", "content": [thought, said]},
    ]
    sent = via_anthropic(compile_scene("<<#messages h>>").render(h=history), model="m")
    [hi], [first], [one], [second], [two], [last] = (t["content"] for t in sent["messages"])
    assert (hi, last) == ({"type": "text", "text": "Hi"}, {"type": "text", "text": "So:"})
    assert (one["tool_use_id"], two["tool_use_id"]) == (first["id"], second["id"])
    assert second["input"] == {"invalid_arguments": '{"q": "cut o'}


def test_anthropics_history_replays_on_openai(via_openai):
    history = [
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
    ]
    call, result = via_openai(compile_scene("<<#messages h>>").render(h=history), model="m")[
        "messages"
    ]
    assert (call["tool_calls"], call.get("content")) == (CALLS[:1], None)
    assert result == {"role": "tool", "tool_call_id": "a", "content": "ok"}


NULLABLE = {"type": ["string", "null"], "enum": ["stop", None]}


def test_a_nullable_enum_reaches_anthropic_in_a_schema_and_a_strict_tool(via_anthropic):
    schema = {**SCHEMA, "properties": {"action": NULLABLE}}
    tools = [{**SEARCH, "parameters": schema, "strict": True}]
    rendered = compile_scene("Hi", output_schema=schema, model={"tools": tools}).render()
    sent = via_anthropic(rendered, model="m")["output_config"]["format"]["schema"]
    assert sent["properties"]["action"] == {"enum": ["stop", None]}


@pytest.mark.parametrize(("kind", "most"), [("string", 24), (["string", "null"], 16)])
def test_a_schema_past_anthropics_limits_is_left_to_parse(via_anthropic, kind, most):
    for count in (most, most + 1):
        more = {f"key{number}": {"type": kind} for number in range(count)}
        schema = {**SCHEMA, "properties": SCHEMA["properties"] | more}
        sent = via_anthropic(compile_scene("Hi", output_schema=schema).render(), model="m")
        assert ("output_config" in sent) == (count == most)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-3-5-haiku-20241022", {"temperature": 1, "top_p": 0.5, "top_k": 3}),
        (
            "us.anthropic.claude-sonnet-4-20250514-v1:0",
            {"temperature": 1, "top_p": 0.5, "top_k": 3},
        ),
        ("claude-haiku-4-5-20251001", {"temperature": 1, "top_k": 3}),
        ("claude-opus-4-7", {}),
        ("anthropic/claude-opus-4.8", {}),
        ("claude-sonnet-5", {}),
        ("claude-fable-5-1", {}),
    ],
)
def test_each_claude_gets_the_sampling_that_it_takes(via_anthropic, model, expected):
    stored = {"temperature": 1.5, "top_p": 0.5, "top_k": 3}
    sent = via_anthropic(compile_scene("Hi", model=stored).render(), model=model)
    assert {name: sent[name] for name in stored if name in sent} == expected


@pytest.mark.parametrize("budget", [20_000, 32_000])
@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-4-7"])
def test_a_large_thinking_budget_needs_no_stream(via_anthropic, budget, model):
    stored = {"thinking": {"type": "enabled", "budget_tokens": budget}, "temperature": 0}
    sent = via_anthropic(compile_scene("Hi", model=stored).render(), model=model)
    assert sent["max_tokens"] > budget + 1000


@pytest.fixture
def via_responses(loopback):
    def send(rendered, **overrides):
        payload = rendered.to_openai_responses(**overrides)
        typed = adapter(ResponseCreateParamsNonStreaming).validate_python(payload)
        assert exhausted(typed) == payload
        responses = client(openai.OpenAI).with_options(base_url=loopback.url).responses
        assert rendered.parse(responses.create(**payload).output_text) == {"action": "stop"}
        return loopback.requests[-1][2]

    return send


def test_the_responses_api_gets_the_same_in_its_own_form(via_responses, caplog):
    stored = {"name": "m", "max_tokens": 99, "reasoning_effort": "low", "verbosity": "low"}
    stored |= {"tools": ANTHROPIC_TOOLS, "tool_choice": {"type": "tool", "name": "search"}}
    sent = via_responses(conversation(output_schema=SCHEMA, model={**stored, "seed": 1}))
    urls = [f"data:image/png;base64,{PNG_DATA}", "https://example.com/a.png"]
    images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
    assert sent == {
        "model": "m",
        "input": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "input_file", **PDF}]},
            {"role": "assistant", "content": "Looking."},
            *({"type": "function_call", "call_id": c["id"], **c["function"]} for c in CALLS),
            {"type": "function_call_output", "call_id": "a", "output": "sunny"},
            {"type": "function_call_output", "call_id": "b", "output": ""},
            {"role": "user", "content": [{"type": "input_text", "text": "And this?"}, *images]},
        ],
        "max_output_tokens": 99,
        "reasoning": {"effort": "low"},
        "tools": [{"type": "function", "strict": False, **SEARCH}],
        "tool_choice": {"type": "function", "name": "search"},
        "text": {
            "format": {"type": "json_schema", "name": "main", "schema": SCHEMA, "strict": True},
            "verbosity": "low",
        },
    }
    assert "has no 'seed'" in caplog.text


def test_the_callers_settings_win_in_the_responses_api(via_responses):
    stored = {"name": "m", "max_tokens": 99, "reasoning_effort": "low"}
    rendered = compile_scene("Hi", model=stored, output_schema=SCHEMA).render()
    sent = via_responses(rendered, max_output_tokens=20, text=None, reasoning={"summary": "auto"})
    assert (sent["max_output_tokens"], "text" in sent) == (20, False)
    assert sent["reasoning"] == {"effort": "low", "summary": "auto"}
