"""The filters `last_tokens` and `first_tokens`, which keep a list within a number of tokens."""

from collections.abc import Collection, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from scenebook.template.history import as_messages, call_ids, result_ids
from scenebook.template.messages import Message
from scenebook.template.output import Output
from scenebook.template.tokens import estimate_message
from scenebook.template.values import UnusableValueError

_FIRST_READ = 48  # items, from the end of a history
# The share of a budget that `last_tokens` keeps in use. At two thirds, the cut moved so often that
# one simulated conversation in seven saved less than three times the work.
_LEAST_USED = 0.6


class Trimmed(NamedTuple):
    """The messages that `last_tokens` kept, how many it left out, and the tokens it kept."""

    messages: list[Message]
    left_out: int
    tokens: int


class _TurnStart(NamedTuple):
    """The position of a turn's first message, where a history can safely be cut."""

    position: int
    tokens: int  # from here to the end of the history


def last_tokens(history: Any, budget: int) -> Trimmed:
    """Return the newest whole turns that fit the budget, and at least the newest one.

    A turn runs from one user message to the next, except that no turn starts between a tool call
    and its result. Only as much of the history is read as the budget needs.
    """
    length = len(history) if isinstance(history, list | tuple) else 0
    count = _FIRST_READ
    while True:
        unread = max(length - count, 0)
        messages = _read_from(history, unread)
        starts, tokens = _turn_starts(messages, budget)
        if not unread or (starts and tokens > budget):
            break
        count *= 4
    if not starts:  # perhaps because of a result whose call the application has cut off
        called = {each for message in messages for each in call_ids(message)}
        lost = {each for message in messages for each in result_ids(message)} - called
        starts, tokens = _turn_starts(messages, budget, lost)
    if not starts:  # no user has spoken, so all after any stray results is one turn
        first = next((n for n, each in enumerate(messages) if not result_ids(each)), len(messages))
        starts = [_TurnStart(first, sum(map(estimate_message, messages[first:])))]
    cut = starts[-1] if tokens <= budget else _steady_cut(messages, starts, budget)
    return Trimmed(messages[cut.position :], unread + cut.position, cut.tokens)


def _read_from(history: Any, start: int) -> list[Message]:
    """Return the items of a history from `start` on, as chat messages."""
    if start:
        try:
            return as_messages(history[start:])
        except UnusableValueError:
            pass  # raised again below, with the item's number in the whole history
    return as_messages(history)[start:]


def _turn_starts(
    messages: list[Message], budget: int, ignored_results: Collection[str] = ()
) -> tuple[list[_TurnStart], int]:
    """Return the starts of turns, newest first, until the budget is passed; and the tokens seen."""
    starts: list[_TurnStart] = []
    lacking_call: set[str] = set()
    tokens = 0
    for position in reversed(range(len(messages))):
        message = messages[position]
        tokens += estimate_message(message)
        if starts and tokens > budget:
            break
        if lacking_call:
            lacking_call.difference_update(call_ids(message))
        if results := result_ids(message):
            lacking_call.update(each for each in results if each not in ignored_results)
        elif message["role"] == "user" and not lacking_call:
            starts.append(_TurnStart(position, tokens))
    return starts, tokens


def _steady_cut(messages: list[Message], starts: list[_TurnStart], budget: int) -> _TurnStart:
    """Return where to cut a history: the turn with the lowest hash in the budget's oldest part.

    The choice depends on no state and on no position. So it stays the same from one render to the
    next, until that turn leaves the budget or a lower hash enters that part. Meanwhile each prompt
    begins as the last one did, and the provider's cache keeps working.
    """
    ends = [len(messages), *(start.position for start in starts)]
    hashed = [
        (_hash(messages[start.position : end]), start)
        for start, end in zip(starts, ends, strict=False)
        if start.tokens > _LEAST_USED * budget
    ]
    return min(hashed)[1] if hashed else starts[-1]


def _hash(turn: list[Message]) -> bytes:
    said = "".join(str(message.get("content")) for message in turn)
    return sha256(said.encode(errors="replace")).digest()


def first_tokens(items: list[Any], budget: int, out: Output) -> Iterator[tuple[int, Any]]:
    """Yield numbered items to a loop that writes to `out`, and drop those past the budget.

    The loop's output is measured, not the items, since it may be far less or far more. Once the
    output passes the budget, it is rolled back, `items` is shortened in place, and the loop starts
    again on the items that fitted, so that `loop.last` is right.
    """
    start = out.checkpoint()
    while True:
        tokens = 0
        for number, item in enumerate(items, 1):
            before = out.checkpoint()
            yield number, item
            if (tokens := tokens + out.tokens_since(before)) > budget:
                del items[number - 1 :]
                out.roll_back(start)
                break
        else:
            return
