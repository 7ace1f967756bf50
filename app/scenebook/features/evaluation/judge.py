"""Asks a model whether a reply meets a criterion, or which of two replies is better."""

import json
from typing import Any, NamedTuple

from scenebook.errors import ReplyError, ScenebookError, quoted
from scenebook.llm.call import ModelCall
from scenebook.llm.client import Client, prepare_call
from scenebook.prompts.prompt import Prompt, uncounted
from scenebook.prompts.replies.text import answer_of, unfenced
from scenebook.prompts.schemas import brief
from scenebook.runtime.registry import Registry
from scenebook.template.messages import Message

JUDGE_SCENE = "judge/criterion"
PAIR_JUDGE_SCENE = "judge/pair"


class JudgeAnswer(NamedTuple):
    """A judge's answer on whether a reply meets one criterion."""

    passed: bool
    reason: str


def built_in_judge(scene: str) -> Prompt:
    """Return a scene of `pack:judge`, for a registry that has none of its own."""
    with Registry.from_files("pack:judge") as registry:
        return registry.get(scene)


async def judging_call(
    judge: Prompt, client: Client, conversation: list[Message], **evidence: str
) -> ModelCall:
    """Return the call that shows the judge a conversation and the `evidence` variables.

    Raises if the judge's prompt does not use one of those variables.
    """
    if unread := [name for name in evidence if name not in judge.variables]:
        raise ScenebookError(f"The judge {judge.ref!r} must use {quoted(unread, ' and ')}.")
    rendered = await uncounted(judge).arender(conversation=conversation, **evidence)
    return prepare_call(client, rendered)


def read_verdict(text: str) -> JudgeAnswer:
    """Parse a judge's reply on a criterion. Raises ReplyError unless it has exactly one `pass`."""
    match _values_and_reason(text, "pass"):
        case [bool(passed)], reason:
            return JudgeAnswer(passed, reason)
    raise _no_verdict(text, '{"pass": true}')


def read_preference(text: str) -> str:
    """Return which reply the judge prefers: `first`, `second` or `neither`."""
    match _values_and_reason(text, "better"):
        case [("first" | "second" | "neither") as better], _:
            return str(better)
    raise _no_verdict(text, '{"better": "first"}')


def _values_and_reason(text: str, name: str) -> tuple[list[Any], str]:
    """Return every value of a key of the judge's JSON, and its reason.

    This is stricter than `parse`: JSON among prose may be a quotation from the reply on trial.
    """
    try:
        verdict = json.loads(unfenced(answer_of(text) or ""), strict=False, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        verdict = None
    pairs = verdict if isinstance(verdict, tuple) else ()
    return [value for key, value in pairs if key == name], str(dict(pairs).get("reason", ""))


def _no_verdict(text: str, example: str) -> ReplyError:
    """Return the error for a judge's reply that is not JSON like the example."""
    return ReplyError(
        f"The judge gave no verdict such as {example}, but {brief(text, 120)}. "
        "Raise max_tokens, or choose another model to judge."
    )
