"""`<<#cache>>` becomes each API's own breakpoint, and changes no message."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenebook import Registry, Workspace
from scenebook.template.messages import text_of
from tests.prompts.apis import anthropic_faults
from tests.support import write_files
from tests.template.scenes import compile_scene

OPENAI = {"prompt_cache_breakpoint": {"mode": "explicit"}}
CLAUDE = {"cache_control": {"type": "ephemeral"}}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def text(words, **more):
    return {"type": "text", "text": words, **more}


def test_each_api_gets_its_own_breakpoint_where_the_model_takes_one():
    result = compile_scene("<<q>>", "Rules.\n<<#cache>>\nFor <<name>>.").render(q="?", name="Ann")
    result = pickle.loads(pickle.dumps(result))
    assert result.system == "Rules.\nFor Ann."
    assert result.to_anthropic()["system"] == [text("Rules.\n", **CLAUDE), text("For Ann.")]
    chat = result.to_openai_chat(model="gpt-6-luna")["messages"]
    assert chat[0]["content"] == [text("Rules.\n", **OPENAI), text("For Ann.")]
    items = result.to_openai_responses(model="gpt-6-luna")["input"]
    assert items[0]["content"][0] == text("Rules.\n", **OPENAI) | {"type": "input_text"}
    for model in ("gpt-5.4", "qwen3"):
        assert result.to_openai_chat(model=model)["messages"] == result.messages


def test_a_mark_after_a_history_goes_on_the_last_part_that_can_carry_it():
    prompt = compile_scene("<<#messages h>>\n<<#cache>>\nNext?")
    result = prompt.render(h=HISTORY)
    assert result.to_anthropic()["messages"][1]["content"] == [text("Hello", **CLAUDE)]
    first, second, _ = result.to_openai_responses(model="gpt-6-luna")["input"]
    assert (first["content"][0].keys() & OPENAI, second) == (OPENAI.keys(), HISTORY[1])
    tools = [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": "sunny"},
    ]
    assert prompt.render(h=[HISTORY[0], *tools]).to_anthropic()["messages"][2]["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("sunny")], **CLAUDE}
    ]


def test_a_mark_keeps_its_place_after_a_file_and_an_image(tmp_path):
    scene = "<<#file notes.txt>><<#image photo>>Look.<<#cache>><<q>>"
    write_files(tmp_path, {"prompts/ask.md": scene, "notes.txt": "Some notes."})
    registry = Registry.from_files(tmp_path / "prompts", workspace=Workspace(tmp_path))
    result = registry.render("ask", photo="https://a.test/a.png", q="Why?")
    notes, image, *rest = result.to_anthropic()["messages"][0]["content"]
    assert ("Some notes." in notes["text"], image["type"]) == (True, "image")
    assert rest == [text("Look.", **CLAUDE), text("Why?")]


def test_a_mark_that_ends_a_fragment_leaves_the_next_value_outside():
    prompt = compile_scene("<<#include rules>><<q>>", scenes={"rules": "Rules.\n<<#cache>>"})
    sent = prompt.render(q="Why?").to_anthropic()["messages"][0]["content"]
    assert sent == [text("Rules.", **CLAUDE), text("Why?")]


@pytest.mark.parametrize(
    ("stored", "marked"), [({}, "aefg"), ({"cache_control": {"type": "ephemeral"}}, "aef")]
)
def test_anthropic_never_gets_a_fifth_breakpoint(stored, marked):
    prompt = compile_scene("<<#for x in xs>><<x>><<#cache>><<#end>>", model=stored)
    blocks = prompt.render(xs=[*"abcdefg"]).to_anthropic()["messages"][0]["content"]
    assert "".join(block["text"][-1] for block in blocks if "cache_control" in block) == marked


def test_the_responses_apis_own_items_keep_their_phase_and_breakpoint_out_of_the_messages():
    history = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi", **OPENAI}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]},
    ]
    history[1]["phase"] = "final_answer"
    result = compile_scene("<<#messages h>>").render(h=history)
    assert result.messages == HISTORY
    sent = result.to_openai_responses(model="gpt-6-luna")["input"]
    assert sent == [history[0], HISTORY[1] | {"phase": "final_answer"}]


LINES = [
    *("Text.", "", " ", "<<a>>", "<<blank>>", "x <<a>> y", "<<#image photo>>", "<<#include part>>"),
    *("<<#user>>", "<<#assistant>>", "<<#messages h>>", "<<#messages h|last_tokens:99>>"),
    "<<#if a>>\nYes\n<<#cache>>\n<<#end>>",
    "<<#for x in xs>>\n<<x>><<#cache>>,\n<<#end>>",
    *("<<#cache>>", "<<#cache>>", "one<<#cache>> two", "<<a>><<#cache>> "),
]
templates = st.lists(st.sampled_from(LINES), max_size=7).map("\n".join)


def unmarked(template):
    lines = [line for line in template.split("\n") if line != "<<#cache>>"]
    return "\n".join(lines).replace("<<#cache>>", "")


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(templates, templates, templates.filter(lambda part: "#include" not in part))
def test_a_mark_changes_no_message_and_no_text_that_is_sent(system, user, part):
    def render(change):
        prompt = compile_scene(change(user), change(system), {"part": change(part)})
        values = {
            "a": "A",
            "blank": "",
            "photo": "https://a.test/a.png",
            "h": HISTORY,
            "xs": [1, 2],
        }
        return prompt.render(**{name: values[name] for name in prompt.variables})

    result = render(str)
    assert result.messages == render(unmarked).messages
    sent = result.to_openai_chat(model="gpt-6-luna")["messages"]
    assert [*map(text_of, sent)] == [*map(text_of, result.messages)]
    request = result.to_anthropic(model="m")
    assert repr(request).count("cache_control") <= 4
    assert [*anthropic_faults(request)] == [
        *anthropic_faults(render(unmarked).to_anthropic(model="m"))
    ]


def test_a_mark_after_a_history_in_claudes_form_stays_in_place_for_openai():
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Rain"}
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    prompt = compile_scene("<<#messages h>><<#cache>>")
    start = [HISTORY[0], {"role": "assistant", "content": [use]}]
    for last in ([result], [result, image]):
        rendered = prompt.render(h=[*start, {"role": "user", "content": last}])
        messages = rendered.to_openai_chat(model="gpt-6-luna")["messages"]
        assert messages[0] == HISTORY[0]
        assert messages[-1]["content"][-1].items() >= OPENAI.items()
