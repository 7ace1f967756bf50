"""Count the prompt tokens that llama.cpp's server processes over a long conversation.

    llama-server -m MODEL.gguf -np 1 -c 8192 --cache-ram 0 --port 8080 &
    python scripts/bench/prefix_cache.py http://127.0.0.1:8080

The history is cut by `last_tokens`, and by LangChain's `trim_messages` with the same budget and the
same counter. Both sides of the conversation are scripted, so the model's weights do not matter. The
counts are the server's own. It needs langchain-core and httpx, and is no part of `run.py`.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import cache
from statistics import mean
from typing import Any

import httpx
from budgets import BUDGET, SYSTEM, conversation, prompt_with_budget, trim_with_langchain

from scenebook.template.tokens import estimate_messages

Messages = list[dict[str, Any]]

TURNS, WINDOW_TURNS = 100, 50


@cache  # a window that holds more than the budget gives the very same prompts again
def play(url: str, prompts: tuple[str, ...]) -> list[tuple[int, int]]:
    """Send each prompt, and return its length and the number of tokens that were not cached."""
    counts = []
    with httpx.Client(base_url=url, timeout=3600, trust_env=False) as server:
        for number, prompt in enumerate(prompts):
            request = {"messages": json.loads(prompt), "max_tokens": 1, "cache_prompt": number > 0}
            reply = server.post("/v1/chat/completions", json=request).raise_for_status().json()
            counts.append((reply["usage"]["prompt_tokens"], reply["timings"]["prompt_n"]))
    return counts


def prompts_of(
    history: Messages, window: int, cut: Callable[[Messages], Messages]
) -> Iterator[Messages]:
    for asked in range(0, len(history), 2):
        yield [
            {"role": "system", "content": SYSTEM},
            *cut(history[:asked][-2 * window :]),
            history[asked],
        ]


def main(url: str) -> None:
    history, prompt = conversation(TURNS, random.Random(0)), prompt_with_budget()
    full = next(n for n in range(TURNS) if estimate_messages(history[: 2 * n]) > BUDGET)
    cuts = {
        "last_tokens": lambda given: prompt.render(history=given).messages,
        "trim_messages": trim_with_langchain,
    }
    print(f"Turns {full + 1} to {TURNS}, when the budget of {BUDGET:,} tokens is full.\n")
    print("| history passed | cut by | mean prompt | tokens processed | times fewer |")
    print("|---" * 5 + "|")
    for title, window in (("whole", TURNS), (f"last {WINDOW_TURNS} turns", WINDOW_TURNS)):
        played = {
            name: play(url, tuple(map(json.dumps, prompts_of(history, window, cut))))[full:]
            for name, cut in cuts.items()
        }
        work = {name: sum(done for _, done in counts) for name, counts in played.items()}
        for name, counts in played.items():
            length = mean(length for length, _ in counts)
            fewer = work["trim_messages"] / work[name]
            print(f"| {title} | {name} | {length:,.0f} | {work[name]:,} | {fewer:.2f} |")
    print(
        f"\nThe {2 * len(cuts)} rows come from {play.cache_info().misses} different conversations."
    )


if __name__ == "__main__":
    main(sys.argv[1])
