"""The `judge` check: a model says whether a reply meets a criterion."""

import json
from typing import NamedTuple

from scenebook.errors import ReplyError, ScenebookError, quoted
from scenebook.llm.call import Call
from scenebook.llm.client import Client, prepare_call
from scenebook.prompts.prompt import Prompt, uncounted
from scenebook.prompts.replies.text import answer_of, unfenced
from scenebook.prompts.schemas import brief
from scenebook.runtime.registry import Registry
from scenebook.template.messages import Message

JUDGE_SCENE = "judge/criterion"


class Verdict(NamedTuple):
    passed: bool
    reason: str


def built_in_judge() -> Prompt:
    with Registry.from_files("pack:judge") as registry:
        return registry.get(JUDGE_SCENE)


async def judging_call(
    judge: Prompt, client: Client, criterion: str, conversation: list[Message], reply: str
) -> Call:
    if unread := [name for name in ("criterion", "reply") if name not in judge.variables]:
        raise ScenebookError(f"The judge {judge.ref!r} must use {quoted(unread, ' and ')}.")
    rendered = await uncounted(judge).arender(
        criterion=criterion, conversation=conversation, reply=reply
    )
    return prepare_call(client, rendered)


def read_verdict(text: str) -> Verdict:
    """Stricter than `parse`: JSON among prose may be a quotation from the reply on trial."""
    try:
        verdict = json.loads(unfenced(answer_of(text) or ""), strict=False, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        verdict = None
    pairs = verdict if isinstance(verdict, tuple) else ()
    match [value for key, value in pairs if key == "pass"]:
        case [bool(passed)]:
            return Verdict(passed, str(dict(pairs).get("reason", "")))
    raise ReplyError(
        f'The judge gave no verdict such as {{"pass": true}}, but {brief(text, 120)}. '
        "Raise max_tokens, or choose another model to judge."
    )
