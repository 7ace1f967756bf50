"""The functions that generated code calls to use a value. A render's errors are worded here.

Most take a variable's value, the `Use` that says which tag reads which path from it, and the `Gaps`
in which to note a missing value.
"""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from scenebook.errors import TemplateError, a_kind
from scenebook.template import limits
from scenebook.template.arrays import to_python
from scenebook.template.budgets import first_tokens, last_tokens
from scenebook.template.filters import chained
from scenebook.template.history import as_messages
from scenebook.template.messages import Message, NestedMessage, Part, image_part, text_of
from scenebook.template.nodes import Branch, For, Image, Inject, Messages, Text, Value
from scenebook.template.output import Filled, InjectionRequest, Output
from scenebook.template.paths import PLAIN_TYPES, read_step
from scenebook.template.values import (
    MISSING,
    UnusableValueError,
    as_mapping,
    as_sequence,
    is_absent,
    to_bare_text,
    to_text,
)

_MOST_NOTICES = 100
_STEPS_TO_MEASURE = 20  # the time that counting one item's tokens takes, in loop steps


class Use:
    """One tag's use of a variable.

    With `optional`, it is no error to leave the variable out. With `bare`, a value such as a date
    is written without JSON's quotes.
    """

    __slots__ = ("node", "optional", "steps", "write")

    def __init__(
        self, node: Value | Branch | For | Messages | Image, optional: bool, *, bare: bool = False
    ) -> None:
        self.node: Any = node
        self.optional = optional
        self.steps = node.path[1:]
        self.write: Callable[[Any], str] = to_bare_text if bare else to_text
        if isinstance(node, Value) and node.filters:
            self.write = chained(node.filters)

    def unusable(self, reason: object) -> Exception:
        """Return the error "The value of 'x' <reason>.", placed at the tag."""
        error: Exception = self.node.error(f"The value of {'.'.join(self.node.path)!r} {reason}.")
        return error


class GapError(Exception):
    """A value is missing or unreadable, in a render that has no `Gaps` to note that in."""


class Gaps:
    """Collects the paths that had no value in a render, and why some tests could not be made.

    With `keep`, a placeholder that has no value is left in the text as it was written.
    """

    def __init__(self, *, keep: bool) -> None:
        self.keep = keep
        self.paths: dict[str, None] = {}
        self.unreadable_tests: dict[str, None] = {}


def _find(value: Any, use: Use) -> Any:
    """Return the value at the tag's path inside a variable, or MISSING."""
    try:
        for step in use.steps:
            if value is None or value is MISSING:
                return MISSING
            value = read_step(value, step)
    except UnusableValueError as error:
        # A test asks nothing of callers, so `#if doc.title` must not trip over `str.title`.
        node = use.node
        is_plain_test = isinstance(node, Branch) and not (node.as_python or node.defined)
        if is_plain_test and type(value) in PLAIN_TYPES:
            return MISSING
        raise use.unusable(error) from None
    return value


def _need(variable: Any, use: Use, gaps: Gaps | None) -> Any:
    """Return the value at the tag's path, and note a gap if there is none.

    An optional variable that is left out altogether is no gap.
    """
    value = _find(variable, use)
    if value is MISSING and not (use.optional and is_absent(variable)):
        if gaps is None:
            raise GapError
        gaps.paths[".".join(use.node.path)] = None
    return value


def text(variable: Any, use: Use, gaps: Gaps | None) -> str:
    """Return the text for a placeholder, with its filters applied."""
    value = _need(variable, use, gaps) if use.steps or variable is MISSING else variable
    if value is MISSING:
        return use.node.written if gaps and gaps.keep else ""
    try:
        return use.write(value)
    except UnusableValueError as error:
        raise use.unusable(error) from None


def required_text(variable: Any, use: Use, gaps: Gaps | None) -> str:
    """Return the text for a placeholder whose variable must not be None or NaN."""
    if is_absent(variable) and not gaps:
        raise GapError
    return text(variable, use, gaps)


def holds(variable: Any, use: Use, gaps: Gaps | None) -> bool:
    """Return whether a test is met, before any `not`.

    A test of a value that cannot be read is false. The guard lets anyone add a test, so a test
    must never make a render fail.
    """
    try:
        return _is_met(_find(variable, use), use)
    except TemplateError as error:
        if gaps is None:
            raise GapError from None
        gaps.unreadable_tests[f"A test was taken as false. {error}"] = None
        return False


def _is_met(found: Any, use: Use) -> bool:
    """Return whether a value meets a test. Raise for one that has no truth, such as a DataFrame."""
    if use.node.defined:
        return found is not MISSING
    try:
        if use.node.as_python and found is not MISSING:
            return bool(found == use.node.equals[0] if use.node.equals else found)
        value = None if is_absent(found) else to_python(found)
        if use.node.equals is None:
            return bool(value)
        return bool((value.value if isinstance(value, enum.Enum) else value) == use.node.equals[0])
    except Exception:  # the application's own `__bool__` or `__eq__` may raise anything
        reason = f"is {a_kind(found)}, which is neither true nor false; pass a list"
        raise use.unusable(reason) from None


def items(variable: Any, use: Use, gaps: Gaps | None) -> Sequence[Any]:
    """Return the items that a loop runs over: a list's items, or a mapping's pairs."""
    value = _need(variable, use, gaps)
    if is_absent(value):
        return ()
    if use.node.key:
        if (mapping := as_mapping(value)) is None:
            raise use.unusable(
                f"must be a mapping to loop over with two names, not {a_kind(value)}"
            )
        return list(mapping.items())
    if isinstance(value, Iterator):
        raise use.unusable("is an iterator, which can be read only once; pass a list")
    if use.node.as_python and isinstance(value, Mapping | str):
        return list(value)
    if (found := as_sequence(value)) is None:
        hint = "; write <<#for key, value in ...>>" if isinstance(value, Mapping) else ""
        raise use.unusable(f"must be a list to loop over, not {a_kind(value)}{hint}")
    if isinstance(found, range) and found[limits.LOOP_STEPS :]:  # len() may overflow
        raise too_many_steps(use)
    return list(value) if use.node.as_python and found is not value else found


def too_many_steps(use: Use) -> Exception:
    """Return the error for loops that pass the limit on steps."""
    error: Exception = use.node.error(
        f"Loops take more than {limits.LOOP_STEPS:,} steps. Nest them less, or pass fewer items."
    )
    return error


def refuse_product(values: Mapping[str, Any], use: Use) -> None:
    """Raise before nested loops run, if their lengths multiply to more than a limit allows."""
    steps, size = _least_work(use.node, values, frozenset())
    if size > limits.RENDERED_BYTES:
        raise limits.TooLargeError
    if steps > limits.LOOP_STEPS:
        raise too_many_steps(use)


def _least_work(loop: For, values: Mapping[str, Any], bound: frozenset[str]) -> tuple[int, int]:
    """Return the fewest steps and characters that a loop and the loops inside it will take."""
    name, *path = loop.path
    found = None if path or name in bound else values.get(name)
    steps, size = 1, 0
    for node in loop.body:
        if isinstance(node, Text):
            size += len(node.text) - node.line_break
        elif isinstance(node, For):
            inner = _least_work(node, values, bound.union(loop.names))
            steps, size = steps + inner[0], size + inner[1]
    times = len(found) if isinstance(found, list | tuple) and loop.budget is None else 0
    return times * steps, times * size


def splice(messages: list[Message], variable: Any, use: Use, gaps: Gaps | None) -> int:
    """Add copies of a history's messages to `messages`, and return their size in characters."""
    if type(variable) is list and not use.steps:
        size = 0
        try:
            copies = [*map(dict.copy, variable)]
            for message in copies:
                content = message["content"]
                if type(content) is not str or type(message["role"]) is not str:
                    break
                if len(message) != 2:
                    break
                size += len(content)
            else:
                messages += copies
                return size + len(copies)
        except (TypeError, KeyError):
            pass
    value = _need(variable, use, gaps)
    try:
        copies = [] if _is_nothing(value) else as_messages(value)
    except UnusableValueError as error:
        raise use.unusable(error) from None
    return _extend(messages, copies)


def _extend(messages: list[Any], copies: list[Message]) -> int:
    """Append the copies to `messages`, marking the nested ones, and return their size."""
    size = len(copies)
    for message in copies:
        if type(message) is dict and len(message) == 2 and type(message.get("content")) is str:
            size += len(message["content"])
        else:
            message = message if isinstance(message, NestedMessage) else NestedMessage(message)
            size += len(text_of(message))
        messages.append(message)
    return size


def splice_last_tokens(out: Output, variable: Any, use: Use, gaps: Gaps | None) -> int:
    """Add the newest turns of a history that fit the tag's budget, and return their size."""
    value, budget = _need(variable, use, gaps), use.node.budget
    try:
        kept, left_out, tokens = last_tokens([] if _is_nothing(value) else value, budget)
    except UnusableValueError as error:
        raise use.unusable(error) from None
    if left_out:
        _add_notice(out, use, f"left out the oldest {left_out:,} of its messages")
    if tokens > budget:
        _add_notice(out, use, f"kept the newest turn, though that has about {tokens:,} tokens")
    return _extend(out.turns, kept)


def loop_first_tokens(
    items: list[Any], use: Use, out: Output, steps: list[int], steps_a_turn: int
) -> Iterator[tuple[int, Any]]:
    """Yield the numbered items of a loop that has a budget. `items` is cut in place."""
    given = len(items)
    for numbered in first_tokens(items, use.node.budget, out):
        steps[0] -= steps_a_turn + _STEPS_TO_MEASURE  # again, since the loop may start over
        if steps[0] < 0:
            raise too_many_steps(use)
        yield numbered
    if len(items) < given:
        _add_notice(out, use, f"left out the last {given - len(items):,} of {given:,} items")


def _add_notice(out: Output, use: Use, what: str) -> None:
    """Add a notice to the render: the tag as written, followed by `what`."""
    if len(out.notices) < _MOST_NOTICES:  # the tag may stand in a long loop
        out.notices += (f"{use.node.written} {what}.",)


def image(variable: Any, use: Use, gaps: Gaps | None) -> Part | str:
    """Return the content part for `<<#image>>`, or "" if the value is absent or empty."""
    value = _need(variable, use, gaps)
    try:
        return "" if _is_nothing(value) else image_part(value)
    except UnusableValueError as error:
        raise use.unusable(error) from None


def _is_nothing(value: object) -> bool:
    """Return whether a value is absent, an empty string or empty bytes."""
    return not value if isinstance(value, str | bytes) else is_absent(value)


def request(
    node: Inject, variables: Sequence[Any], uses: Sequence[Use], gaps: Gaps | None
) -> InjectionRequest:
    """Return an injection's request, with the placeholders in its argument filled.

    Absent values at the end are dropped, so that a command gets no empty argument for them. One
    before a given value stays, so that the later value keeps its position.
    """
    pieces: list[str | Filled] = []
    given = size = 0
    filling = zip(variables, uses, strict=True)
    for piece in node.argument:
        if isinstance(piece, Text):
            pieces.append(piece.text)
            continue
        variable, use = next(filling)
        pieces.append(Filled(written := text(variable, use, gaps)))
        if (size := size + len(written)) > limits.RENDERED_BYTES:
            raise limits.TooLargeError
        if written or not is_absent(_find(variable, use)):
            given = len(pieces)
    later = (each for each in pieces[given:] if isinstance(each, str))
    return InjectionRequest(node, (*pieces[:given], *later))
