"""Turns renders into calls to keep: chooses them, copies their values, and redacts those."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from hashlib import sha256
from numbers import Real
from time import time
from typing import Any, NamedTuple, Never

import orjson

from scenebook.errors import ScenebookError, a_kind, values_by_position
from scenebook.prompts.kept_values import (
    MOST_BYTES,
    Reads,
    dump_within_limit,
    keep_values,
    reads_of,
)
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import checked_rollout_key
from scenebook.prompts.log_once import log_once
from scenebook.prompts.patterns import checked_pattern, covers
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.receipts import Receipt, call_id
from scenebook.prompts.references import split_variant
from scenebook.prompts.rendered import Rendered, RenderFunction
from scenebook.prompts.variants import Where, frozen
from scenebook.runtime.buffer.calls import DAY_SECONDS, NO_HASH, CallRow

_MOST_DAYS = 365
_MOST_NAMES = 200
_LONGEST_ERROR = 2000
_LONGEST_WHERE = 4096
_PATH = re.compile(r"[^\W\d]\w*(\.\w+)*")


@dataclass(slots=True)
class CallData:
    """What `redact` is given to change. It is a copy, so the application's values stay as they are.

    For a render, `reply` is None. For a reply, `values` and `where` are empty.
    """

    scene: str
    values: dict[str, Any]
    where: dict[str, Any]
    reply: str | None = None


@dataclass(frozen=True, slots=True)
class KeepCalls:
    """Which renders a Registry keeps in its database, and for how many `days`.

    `share` is the fraction of renders to keep, and `scenes` are patterns such as `support/*`.
    A call holds only the values that its text reads; `also` names more, such as `user.plan`.
    `redact` changes a `CallData` in place, or returns another. If it raises, nothing is kept.
    """

    days: float = 7
    share: float = 1.0
    scenes: Sequence[str] = ("*",)
    also: Sequence[str] = ()
    redact: Callable[[CallData], CallData | None] | None = None

    def __post_init__(self) -> None:
        for name, most in (("days", _MOST_DAYS), ("share", 1)):
            number = getattr(self, name)
            if not (isinstance(number, Real) and 0 < float(number) <= most):
                raise ScenebookError(
                    f"To keep calls, `{name}` must be above 0 and at most {most}, not {number!r}."
                )
        scenes, also = ([x] if isinstance(x, str) else x for x in (self.scenes, self.also))
        for path in also:
            if not (isinstance(path, str) and _PATH.fullmatch(path)):
                raise ScenebookError(
                    f"`also` names values such as 'plan' or 'user.plan', not {path!r}."
                )
        if not (self.redact is None or callable(self.redact)):
            raise ScenebookError(f"`redact` is a function, not {a_kind(self.redact)}.")
        object.__setattr__(self, "scenes", tuple(map(checked_pattern, scenes)))
        object.__setattr__(self, "also", tuple(also))


def hash_of_key(key: object) -> str | None:
    """Return the hash under which a user's rollout key is stored, or None if there is no key."""
    if checked_rollout_key(key) is None:
        return None
    return sha256(f"user\0{key}".encode(errors="surrogatepass")).hexdigest()[:32]


def hash_of_messages(rendered: Rendered) -> str:
    """Return the hash by which a later render is known to be the same."""
    try:
        return sha256(orjson.dumps(rendered.messages)).hexdigest()[:32]
    except TypeError:  # the kept values cannot hold what JSON cannot, so no later render matches
        return NO_HASH


class _Plan(NamedTuple):
    """What all the calls of one linked version share."""

    is_kept: bool
    reads: Reads
    columns: CallRow


class Keeper:
    """Makes the rows of one Registry's calls, on the caller's thread, and hands them to `add`."""

    def __init__(
        self, settings: KeepCalls, add: Callable[[CallRow], None], drop: Callable[[], None]
    ) -> None:
        self.settings = settings
        self._seconds = float(settings.days) * DAY_SECONDS
        self._add, self._drop = add, drop

    def keeping(
        self, prompt: Prompt, ref: str, where: Where | None, key: object, release: int | None
    ) -> Prompt:
        """Return the prompt that one caller asked for, such that its renders are kept."""
        if not self._plan_of(prompt._linked).is_kept:
            return prompt
        return _KeptPrompt(prompt, self, _Asked(ref, frozen(where), key, release))

    def keep(self, prompt: "_KeptPrompt", values: Mapping[str, Any], result: object) -> int:
        """Keep a render or its error. Return the call's number, or 0 if it is not kept."""
        random = int.from_bytes(os.urandom(20))
        if random & 0xFFFFFFFF >= self.settings.share * 2**32:
            return 0
        number = random >> 34
        try:
            self._add(self._row(number, prompt, values, result))
        except Exception as error:  # keeping must never fail a render
            self._report(prompt.scene, error)
            return 0
        return number

    def keep_reply(self, receipt: Receipt, text: str) -> None:
        """Add a reply to its call, if that was kept."""
        if not receipt.call:
            return
        row: CallRow = {"id": call_id(receipt.call)}
        try:
            data = self._redacted(CallData(split_variant(receipt.scene)[0], {}, {}, text))
            if data.reply != text:
                row["messages_hash"] = NO_HASH
            row["reply"] = None if data.reply is None else _storable(data.reply, MOST_BYTES)
        except Exception as error:
            self._report(receipt.scene, error)
        else:
            self._add(row)

    def _plan_of(self, linked: LinkedVersion) -> _Plan:
        if linked.keeping is None:
            variant, reads = linked.definition.scene, reads_of(linked, self.settings.also)
            columns = {
                "scene": split_variant(variant)[0],
                "variant": variant,
                "version": linked.definition.version,
                "parts": orjson.dumps(linked.part_refs).decode(),
                "reads": orjson.dumps(reads).decode(),
            }
            linked.keeping = _Plan(covers(self.settings.scenes, variant), reads, columns)
        plan: _Plan = linked.keeping
        return plan

    def _row(
        self, number: int, prompt: "_KeptPrompt", values: Mapping[str, Any], result: object
    ) -> CallRow:
        plan, asked, now = self._plan_of(prompt._linked), prompt._asked, time()
        kept, converted = keep_values(plan.reads, values)
        where, is_redacted = orjson.dumps(asked.where or {}), False
        if self.settings.redact:
            given = CallData(plan.columns["scene"], orjson.loads(kept), orjson.loads(where))
            before = orjson.dumps([given.values, given.where])
            data = self._redacted(given)
            if is_redacted := orjson.dumps([data.values, data.where]) != before:
                kept, where = dump_within_limit({**data.values}), orjson.dumps({**data.where})
        if len(where) > _LONGEST_WHERE:
            raise OverflowError
        row = {
            **plan.columns,
            "id": call_id(number),
            "made_at": now,
            "expires_at": now + self._seconds,
            "asked": asked.ref,
            "release": asked.release,
            "user_key": hash_of_key(asked.key),
            "trace_id": _current_trace_id(),
            "where_keys": where.decode(),
            "kept_values": kept.decode(),
            "names": orjson.dumps([_names_in(values, plan.reads), converted]).decode(),
            "messages_hash": NO_HASH,
        }
        if not isinstance(result, Rendered):
            # Only our own errors are known to quote no more than the values that are kept.
            is_quotable = isinstance(result, ScenebookError) and not is_redacted
            error = str(result) if is_quotable else type(result).__name__
            row["error"] = _storable(error, _LONGEST_ERROR)
        elif not is_redacted:
            row["messages_hash"] = hash_of_messages(result)
        return row

    def _redacted(self, data: CallData) -> CallData:
        returned = self.settings.redact(data) if self.settings.redact else None
        if not isinstance(returned, CallData | None):  # it may hold what was meant to be kept
            raise TypeError
        return returned or data

    def _report(self, scene: str, error: Exception) -> None:
        """Count a call that is not kept. The error may quote a value, so is not logged."""
        self._drop()
        log_once(
            f"A call of {scene!r} was not kept, because of a {type(error).__name__}. Check that "
            "`redact` works on renders and on replies, and returns None or a CallData, and that "
            f"`where` is under {_LONGEST_WHERE // 1024} KB."
        )


def _names_in(values: Mapping[str, Any], reads: Reads) -> list[str]:
    """Return the names that were passed. A key that could not name a variable may be data."""
    names = [name for name in values if name in reads or (name.isidentifier() and len(name) < 100)]
    if len(names) > _MOST_NAMES:
        return sorted(names, key=lambda name: name not in reads)[: max(_MOST_NAMES, len(reads))]
    return names


def _storable(text: str, most_bytes: int) -> str:
    """Cut a text to length, and replace the characters that a database cannot hold."""
    cut = text[:most_bytes].encode(errors="replace")[:most_bytes]
    return cut.decode(errors="ignore").replace("\0", "\ufffd")


def _current_trace_id() -> str | None:
    # OpenTelemetry is not imported here: a process that has spans has imported it.
    if current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
        number = current_span().get_span_context().trace_id
        return f"{number:032x}" if number else None
    return None


class _Asked(NamedTuple):
    """What a caller asked for, and the release that answered."""

    ref: str
    where: Where | None
    key: object
    release: int | None


class _KeptPrompt(Prompt):
    """A prompt as one caller asked for it. Each of its renders is kept as a call."""

    __slots__ = ("_asked", "_keeper", "_plain")

    def __init__(self, plain: Prompt, keeper: Keeper, asked: _Asked) -> None:
        super().__init__(plain._linked, plain._injections, plain._bound, plain._tally)
        self._plain, self._keeper, self._asked = plain, keeper, asked

    def partial(self, /, **values: Any) -> Prompt:
        return _KeptPrompt(self._plain.partial(**values), self._keeper, self._asked)

    def render_system(self, /, *misplaced: Never, **variables: Any) -> str:
        return self._plain.render_system(*misplaced, **variables)

    async def arender(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        if misplaced:
            raise values_by_position(misplaced)
        if not self._linked.template.injects:
            return self._render_and_keep(variables)
        try:
            rendered = await self._plain.arender(**variables)
        except Exception as error:
            self._keeper.keep(self, {**self._bound, **variables}, error)
            raise
        return self._kept(rendered, variables)

    def _render_function(self) -> RenderFunction:
        return self._render_and_keep

    def _render_and_keep(self, variables: dict[str, Any]) -> Rendered:
        try:
            rendered = self._plain.render(**variables)
        except Exception as error:
            self._keeper.keep(self, {**self._bound, **variables}, error)
            raise
        return self._kept(rendered, variables)

    def _kept(self, rendered: Rendered, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables} if self._bound else variables
        if not self._linked.variables:  # every caller is given the same object
            rendered = copy(rendered)
        rendered._call = self._keeper.keep(self, values, rendered)
        return rendered
