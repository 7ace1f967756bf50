"""Keeping a long history within a budget, beside LangChain's `trim_messages`."""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from langchain_core.messages import convert_to_messages, convert_to_openai_messages, trim_messages
from measure import Ratio, per_call

from scenebook import Prompt, Registry
from scenebook.template.tokens import estimate_text

Messages = list[dict[str, Any]]

BUDGET = 4000
SYSTEM = "You are a support agent. Keep the answer short, and cite what you used."
WORDS = (
    "the order was sent to an old address and we can still change it if you tell us before "
    "noon please check your box for a label then print that page or ask our shop to help"
)


def conversation(turns: int, chance: random.Random) -> Messages:
    """Turns of about 200 tokens: a question of 20 to 80 words, and an answer of 90 to 190."""
    return [
        {"role": role, "content": " ".join(chance.choices(WORDS.split(), k=chance.randint(*words)))}
        for _ in range(turns)
        for role, words in (("user", (20, 80)), ("assistant", (90, 190)))
    ]


def prompt_with_budget() -> Prompt:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chat.md").write_text(f"<<#messages history|last_tokens:{BUDGET}>>")
        return Registry.from_files(folder).get("chat")


def _count(messages: list[Any]) -> int:
    """scenebook's estimate, so that both sides have the same budget."""
    return sum(4 + estimate_text(message.content) for message in messages)


def _trim(history: list[Any]) -> list[Any]:
    return trim_messages(history, max_tokens=BUDGET, token_counter=_count, start_on="human")


def trim_with_langchain(history: Messages) -> Messages:
    return convert_to_openai_messages(_trim(history))


def budgets(_: Path) -> Iterator[Ratio]:
    dicts = conversation(500, random.Random(0))
    names = {"prompt": prompt_with_budget(), "trim": _trim}
    names |= {"dicts": dicts, "objects": convert_to_messages(dicts)}
    names |= {"to_dicts": convert_to_openai_messages}
    times = per_call(
        {
            "ours, dicts": "prompt.render(history=dicts).messages",
            "ours, objects": "prompt.render(history=objects).messages",
            "theirs, dicts": "trim(dicts)",
            "theirs, objects": "trim(objects)",
            "theirs, objects to dicts": "to_dicts(trim(objects))",
        },
        names,
    )
    title, peer = "trim 1,000 messages", "LangChain's trim_messages"
    yield Ratio(title, peer, times["ours, dicts"], times["theirs, dicts"], at_least=5)
    yield Ratio(
        f"{title}, each side given its own form",
        peer,
        times["ours, dicts"],
        times["theirs, objects"],
        at_least=5,
        headline=True,
    )
    yield Ratio(
        f"{title}, from LangChain's objects to dicts",
        peer,
        times["ours, objects"],
        times["theirs, objects to dicts"],
    )
