"""A history from any of the frameworks gives the same chat messages."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from openai.types import responses
from pydantic_ai import Agent, ModelRetry
from pydantic_ai import messages as ai
from pydantic_ai.models.test import TestModel as ScriptedModel

from scenebook import TemplateError
from tests.template.scenes import compile_scene

URL = "https://example.com/a.png"
ARGUMENTS = '{"city": "Oslo"}'
CALLS = [
    {"id": each, "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    for each in "ab"
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Here?"},
            {"type": "image_url", "image_url": {"url": URL}},
        ],
    },
    {"role": "assistant", "content": "Looking.", "tool_calls": CALLS},
    *({"role": "tool", "tool_call_id": each, "content": "rain"} for each in "ab"),
    {"role": "assistant", "content": "Rain."},
]


def said(text):
    part = responses.ResponseOutputText(type="output_text", text=text, annotations=[])
    return responses.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=[part]
    )


LANGCHAIN = [
    SystemMessage("Be brief."),
    HumanMessage([{"type": "text", "text": "Here?"}, {"type": "image", "url": URL}]),
    AIMessage(
        "Looking.",
        tool_calls=[{"id": n, "name": "weather", "args": {"city": "Oslo"}} for n in "ab"],
    ),
    *(ToolMessage("rain", tool_call_id=each) for each in "ab"),
    AIMessage("Rain."),
]
PYDANTIC_AI = [
    ai.ModelRequest(
        [ai.SystemPromptPart("Be brief."), ai.UserPromptPart(["Here?", ai.ImageUrl(URL)])]
    ),
    ai.ModelResponse(
        [
            *(ai.ThinkingPart("Hmm."), ai.TextPart("Looking.")),
            *(ai.ToolCallPart("weather", ARGUMENTS, each) for each in "ab"),
        ]
    ),
    ai.ModelRequest([ai.ToolReturnPart("weather", "rain", each) for each in "ab"]),
    ai.ModelResponse([ai.TextPart("Rain.")]),
]
RESPONSES = [
    {"type": "message", "role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "Here?"},
            {"type": "input_image", "image_url": URL},
        ],
    },
    responses.ResponseReasoningItem(id="r", type="reasoning", summary=[]),
    said("Looking."),
    *(
        responses.ResponseFunctionToolCall(
            type="function_call", call_id=each, name="weather", arguments=ARGUMENTS
        )
        for each in "ab"
    ),
    *({"type": "function_call_output", "call_id": each, "output": "rain"} for each in "ab"),
    said("Rain."),
]
WEATHER = {"type": "tool-weather", "input": {"city": "Oslo"}}
AI_SDK = [
    {"id": "1", "role": "system", "parts": [{"type": "text", "text": "Be brief."}]},
    {
        "role": "user",
        "parts": [
            {"type": "text", "text": "Here?"},
            {"type": "file", "mediaType": "image/png", "url": URL},
        ],
    },
    {
        "role": "assistant",
        "parts": [
            {"type": "step-start"},
            {"type": "reasoning", "text": "Hmm."},
            {"type": "text", "text": "Looking."},
            *(
                {**WEATHER, "toolCallId": each, "state": "output-available", "output": "rain"}
                for each in "ab"
            ),
            {**WEATHER, "toolCallId": "stopped", "state": "input-available"},
            {"type": "step-start"},
            {"type": "data-map", "data": {}},
            {"type": "text", "text": "Rain."},
        ],
    },
]


def spliced(history):
    return compile_scene("<<#messages h>>").render(h=history).messages


@pytest.mark.parametrize("history", [LANGCHAIN, PYDANTIC_AI, RESPONSES, AI_SDK])
def test_a_history_becomes_chat_messages(history):
    messages = spliced(history)
    for call in messages[2]["tool_calls"]:  # each framework spaces its JSON in its own way
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]))
    assert messages == CHAT
    lines = compile_scene("<<h|transcript>>").render(h=history).text.splitlines()
    calling = lines.pop(2)
    assert calling.startswith("assistant: Looking. {") and calling.count("Oslo") == 2
    assert lines == ["system: Be brief.", "user: Here?", *["tool: rain"] * 2, "assistant: Rain."]


def test_the_history_of_a_pydantic_ai_run_with_a_retry():
    attempts = []

    def weather(city: str) -> dict:
        attempts.append(city)
        if len(attempts) == 1:
            raise ModelRetry("Spell it out.")
        return {"sky": "rain"}

    run = Agent(ScriptedModel(), instructions="Be brief.", tools=[weather]).run_sync("Here?")
    messages = spliced(run.all_messages())
    assert [each["role"] for each in messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert "Spell it out." in messages[2]["content"]
    assert messages[4]["tool_call_id"] == messages[3]["tool_calls"][0]["id"]
    assert messages[4]["content"] == '{"sky":"rain"}'


def outline(history):
    """Each message as its role, with the ids of the calls that it makes or answers."""
    return [
        (each["role"], *(call["id"] for call in each.get("tool_calls", ())))
        + ((each["tool_call_id"],) if "tool_call_id" in each else ())
        for each in spliced(history)
    ]


@pytest.mark.parametrize("history", [LANGCHAIN, PYDANTIC_AI, RESPONSES, AI_SDK])
def test_wherever_a_history_is_cut_each_result_follows_its_call(history):
    for start in range(len(history)):
        open_calls = []
        for role, *ids in outline(history[start:]):
            if role == "tool":
                assert ids[0] in open_calls, start
            else:
                open_calls = ids


def test_langchains_invalid_call_is_kept_if_it_was_answered():
    broken = [{"id": each, "name": "weather", "args": '{"city', "error": None} for each in "ab"]
    history = [AIMessage("", invalid_tool_calls=broken), ToolMessage("Bad JSON", tool_call_id="b")]
    assert outline(history) == [("assistant", "b"), ("tool", "b")]


def test_nothing_comes_between_a_call_and_its_result():
    request = ai.ModelRequest([ai.UserPromptPart("Hurry"), *PYDANTIC_AI[2].parts])
    calls = [("assistant", "a", "b"), ("tool", "a"), ("tool", "b")]
    assert outline([PYDANTIC_AI[1], request]) == [*calls, ("user",)]
    assert outline([*RESPONSES[4:6], said("Wait."), *RESPONSES[6:8]]) == [*calls, ("assistant",)]


def test_a_result_without_its_call_stays_in_chat_messages_and_in_a_transcript():
    assert spliced([CHAT[3], LANGCHAIN[5]]) == [CHAT[3], CHAT[5]]
    assert compile_scene("<<h|transcript>>").render(h=LANGCHAIN[3:4]).text == "tool: rain"


def test_the_ai_sdks_failed_denied_and_hosted_calls():
    def result(**part):
        parts = [{"type": "dynamic-tool", "toolName": "t", "toolCallId": "a", **part}]
        return [each["content"] for each in spliced([{"role": "assistant", "parts": parts}])[1:]]

    assert result(state="output-error", errorText="Down") == ["Down"]
    assert result(state="output-denied", approval={"approved": False, "reason": "No"}) == ["No"]
    assert result(state="output-available", output={"a": "雨"}) == ['{"a":"雨"}']
    assert result(state="output-available", output="x", providerExecuted=True) == []
    with pytest.raises(TemplateError, match="an approved tool call that has not run yet"):
        result(state="approval-responded", approval={"approved": True})


def test_anthropics_reply_is_not_taken_for_a_responses_item():
    reply = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "."}],
    }
    assert spliced([reply]) == [reply]


@pytest.mark.parametrize(
    ("item", "fault"),
    [
        ({"type": "item_reference", "id": "a"}, "an item of type 'item_reference' in item 1"),
        (ai.ModelRequest([ai.UserPromptPart([ai.VideoUrl(URL)])]), "kind 'video-url' in item 1"),
        ({"type": "human", "content": "a"}, 'no "role" in item 1'),
        ("a", 'no "role" in item 1'),
    ],
)
def test_what_a_chat_message_cannot_hold_is_named(item, fault):
    with pytest.raises(TemplateError, match=fault):
        spliced([CHAT[0], item])
