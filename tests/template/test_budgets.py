"""`last_tokens` and `first_tokens` keep a list within a number of tokens."""

import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from scenebook import TemplateError
from scenebook.template.tokens import estimate_messages, estimate_text
from tests.template.scenes import compile_scene

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
texts = st.builds(str.__mul__, st.sampled_from(["a ", "word ", "北"]), st.integers(1, 60))


def said(role, content):
    return {"role": role, "content": content}


@st.composite
def histories(draw):
    """Turns with tools in either API's form. A user may speak between a call and its result."""
    history = []
    for turn in range(draw(st.integers(1, 25))):
        history.append(said("user", draw(texts)))
        form, key = draw(st.sampled_from(["", "openai", "interrupted", "anthropic"])), f"c{turn}"
        if form == "anthropic":
            use = {"type": "tool_use", "id": key, "name": "f", "input": {"q": draw(texts)}}
            result = {"type": "tool_result", "tool_use_id": key, "content": draw(texts)}
            history += [said("assistant", [use]), said("user", [result])]
        elif form:
            call = {"id": key, "function": {"name": "f", "arguments": draw(texts)}}
            history.append(said("assistant", None) | {"tool_calls": [call]})
            history += [said("user", "Hurry.")] if form == "interrupted" else []
            history.append(said("tool", draw(texts)) | {"tool_call_id": key})
        history.append(said("assistant", draw(texts)))
    return history


def trim(history, budget):
    return compile_scene(f"<<#messages h|last_tokens:{budget}>>").render(h=history)


def is_question(message):
    content = message["content"]
    return message["role"] == "user" and isinstance(content, str) and content != "Hurry."


@seeded
@given(histories(), st.integers(1, 3000), st.integers(0, 3))
def test_the_budget_holds_and_no_result_loses_its_call(whole, budget, cut_by_the_application):
    newest = max(n for n, message in enumerate(whole) if is_question(message))
    history = whole[min(cut_by_the_application, newest) :]
    result = trim(history, budget)
    kept = result.messages
    assert kept == history[-len(kept) :] and len(kept) >= len(whole) - newest
    assert is_question(kept[0])  # so each result still has its call
    assert estimate_messages(kept) <= budget or kept == whole[newest:]
    if estimate_messages(whole) <= budget and history == whole:
        assert (kept, result.notices) == (whole, ())
    elif len(kept) < len(history):
        assert f"left out the oldest {len(history) - len(kept)} of" in result.notices[0]


def conversation(turns):
    chance = random.Random(1)
    return [
        said(role, f"{turn} " + "word " * chance.randint(40, 115))
        for turn in range(turns)
        for role in ("user", "assistant")
    ]


def test_the_cut_seldom_moves_even_if_the_application_passes_only_its_last_messages():
    prompt, history = compile_scene("<<#messages h|last_tokens:4000>>"), conversation(200)
    kept = [prompt.render(h=history[:end]).messages for end in range(60, 401, 2)]
    assert kept == [prompt.render(h=history[:end][-50:]).messages for end in range(60, 401, 2)]
    assert sum(before[0] != after[0] for before, after in pairwise(kept)) < len(kept) / 3
    assert min(map(estimate_messages, kept)) > 4000 * 0.6


def test_a_frameworks_history_is_cut_alike():
    history = conversation(100)
    assert trim(convert_to_messages(history), 9000) == trim(history, 9000)


def test_langchains_plain_messages_are_read_as_its_own_converter_reads_them():
    plain = [HumanMessage("a", id="1"), AIMessage("", id="2"), AIMessage("b")]
    for history in (plain, [HumanMessage("a", name="ann"), *plain]):
        assert trim(history, 99).messages == convert_to_openai_messages(history)


def test_a_turn_over_the_budget_is_kept_and_reported():
    result = trim([said("user", "a"), said("assistant", "b"), said("user", "c" * 400)], 50)
    assert result.messages == [said("user", "c" * 400)]
    assert result.notices == (
        "<<#messages h|last_tokens:50>> left out the oldest 2 of its messages.",
        "<<#messages h|last_tokens:50>> kept the newest turn, though that has about 104 tokens.",
    )


def test_a_history_with_no_user_is_one_turn():
    stray = said("tool", "x") | {"tool_call_id": "gone"}
    assert trim([stray, said("assistant", "Hello")], 99).messages == [said("assistant", "Hello")]
    assert trim([], 99).messages == []


def test_a_bad_message_is_named_by_its_place_in_the_whole_history():
    with pytest.raises(TemplateError, match="in item 200"):
        trim([*conversation(100), 7], 100)


BODIES = [
    "<<doc.text>>",
    "\n<<loop.index>>. <<doc.text>><<#if not loop.last>>,<<#end>>\n",
    "\n<<#user>>\n<<doc.text>>\n<<#assistant>>\nNoted.\n",
    "<<#include item>>",
]


@seeded
@given(st.lists(texts, max_size=12), st.integers(1, 400), st.sampled_from(BODIES))
def test_a_loop_gives_what_it_would_for_the_items_that_fit(written, budget, body):
    def render(docs, suffix=""):
        text = f"Read:\n<<#for doc in docs{suffix}>>{body}<<#end>>"
        return compile_scene(text, scenes={"item": "[<<doc.text>>]"}).render(docs=docs)

    docs = [{"text": text, "unread": object()} for text in written]
    result = render(docs, f"|first_tokens:{budget}")
    assert len(docs) == len(written)
    count = next(n for n in range(len(docs) + 1) if render(docs[:n]) == result)
    assert sum(map(estimate_text, written[:count])) <= budget
    assert estimate_messages(result.messages) <= budget + estimate_messages(render([]).messages) + 9
    if count < len(docs):
        assert estimate_messages(render(docs[: count + 1]).messages) + count + 1 > budget
        left_out = f"left out the last {len(docs) - count} of {len(docs)} items."
        assert result.notices[0].endswith(left_out)
    else:
        assert result.notices == ()


def test_budgets_nest_and_work_in_a_template_too_long_for_one_function():
    inner = "<<#for word in words|first_tokens:2>><<word>><<#end>>"
    text = (
        f"<<#for key, words in rows|first_tokens:7>><<key>>={inner};" + "<<e>>" * 300 + "<<#end>>"
    )
    rows = dict.fromkeys("abc", ("1111", "2222", "3333"))
    result = compile_scene(text).render(rows=rows, e="")
    assert (result.text, len(result.notices)) == ("a=11112222;b=11112222;", 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<#messages h|last_tokens>>", "number above 0"),
        ("<<#messages h|last_tokens:0>>", "number above 0"),
        ("<<#messages h|first_tokens:9>>", "one filter is last_tokens"),
        ("<<#for a in b|last_tokens:9>><<#end>>", "one filter is first_tokens"),
        ("<<h|last_tokens:9>>", "as in <<#messages history"),
        ("<<#for a in b|first_tokens:9>><<#file <<a>>>><<#end>>", "cannot measure"),
    ],
)
def test_a_misplaced_budget_is_refused_with_the_way_out(text, words):
    with pytest.raises(TemplateError, match=words):
        compile_scene(text)
