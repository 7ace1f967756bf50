"""Turns renders into calls to keep: chooses them, copies their values, and redacts those."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from numbers import Real
from time import time
from typing import Any, Literal, NamedTuple, Never, TypeAlias

import orjson

from scenebook.errors import ScenebookError, a_kind, values_by_position
from scenebook.prompts.kept_values import (
    MOST_BYTES,
    KeptValues,
    Reads,
    Types,
    dump_within_limit,
    keep_values,
    reads_of,
    types_within,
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
from scenebook.runtime.buffer.calls import DAY_SECONDS, NO_HASH, CallRow, MakeRow

_MOST_DAYS = 365
_MOST_NAMES = 200
_LONGEST_ERROR = 2000
_LONGEST_WHERE = 4096
_PATH = re.compile(r"[^\W\d]\w*(\.\w+)*")


@dataclass(slots=True)
class CallData:
    """A call or a reply that is about to be kept, for `redact` to change.

    It is a copy, so the application's own values stay as they are.

    Attributes:
        scene: The scene's name.
        values: The values of the render. Empty for a reply.
        where: The keys that chose its variants. Empty for a reply.
        reply: The model's reply. None for a render.
    """

    scene: str
    values: dict[str, Any]
    where: dict[str, Any]
    reply: str | None = None


@dataclass(frozen=True, slots=True)
class KeepCalls:
    """Which renders a Registry keeps in its database, and for how long.

    Attributes:
        days: How long a call is kept, up to 365.
        share: The fraction of renders to keep, above 0 and up to 1.
        scenes: Patterns of the scenes to keep, such as `support/*`.
        also: Values to keep besides those that the text reads, such as `user.plan`.
        redact: A function that changes a `CallData` in place, or returns another. If it raises, the
            call is not kept.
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
        scenes = [self.scenes] if isinstance(self.scenes, str) else self.scenes
        also = [self.also] if isinstance(self.also, str) else self.also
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


def hash_of_messages(rendered: Rendered | str) -> str:
    """Return the hash by which a later render, or its system text, is known to be the same."""
    try:
        sent = rendered if isinstance(rendered, str) else rendered.messages
        return sha256(orjson.dumps(sent)).hexdigest()[:32]
    except TypeError:  # the kept values cannot hold what JSON cannot, so no later render matches
        return NO_HASH


Method: TypeAlias = Literal["render", "render_system", "render_safe"]


class Passed(NamedTuple):
    """How a call's values were passed. It is stored as a JSON list, in the column `names`."""

    names: list[str]
    converted: list[str]  # the names of the values that hold a stand-in for an object
    types: Types
    method: Method


# The reference, `where` and rollout key that a caller gave, and the release that answered.
_Lookup: TypeAlias = tuple[str, Where | None, object, int | None]


class _KeepingPlan(NamedTuple):
    """Whether a linked version's calls are kept, the values it reads, and its fixed columns."""

    is_kept: bool
    reads: Reads
    columns: CallRow


class Keeper:
    """Copies one Registry's calls, and gives `add` a function that makes each row, and its size."""

    def __init__(
        self, settings: KeepCalls, add: Callable[[MakeRow, int], None], drop: Callable[[], None]
    ) -> None:
        self.settings = settings
        self._seconds = float(settings.days) * DAY_SECONDS
        self._drawn_below = settings.share * 2**32
        self._add, self._drop = add, drop

    def keeping(
        self, prompt: Prompt, ref: str, where: Where | None, key: object, release: int | None
    ) -> Prompt:
        """Return the prompt that one caller asked for, such that its renders are kept."""
        if not (prompt._linked.keeping or self._plan_of(prompt._linked)).is_kept:
            return prompt
        return _KeptPrompt(prompt, self, (ref, where and _copy_of(where), key, release))

    def keep(
        self,
        prompt: "_KeptPrompt",
        values: Mapping[str, Any],
        result: object,
        method: Method = "render",
    ) -> int:
        """Keep a render or its error. Return the call's number, or 0 if it is not kept.

        Only what could change later is done now. The buffer's thread makes the row.
        """
        random = int.from_bytes(os.urandom(20))
        if random & 0xFFFFFFFF >= self._drawn_below:
            return 0
        number, plan, asked = random >> 34, prompt._linked.keeping, prompt._asked
        try:
            if method == "render_system":
                system_only = prompt._linked.system_only()
                plan = system_only.keeping or self._plan_of(system_only)
            kept, is_redacted = keep_values(plan.reads, values), False
            if self.settings.redact:
                kept, asked, is_redacted = self._redact_call(plan, kept, asked)
            size = kept.size
            if type(result) is Rendered and not is_redacted:
                size += len(result._system) + len(result._user)
            else:  # it may be large, so it is not held
                result = _result_columns(result, is_redacted=is_redacted)
            names, now, trace = (*values,), time(), _current_trace()
            details = number, now, plan, asked, kept, names, method, result, trace
            self._add(partial(self._row, *details), size + 100 * len(names))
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
            self._add(row.copy, 4 * len(row["reply"] or ""))

    def _plan_of(self, linked: LinkedVersion) -> _KeepingPlan:
        """Work out what all calls of a linked version share, and cache that on the version."""
        variant, reads = linked.definition.scene, reads_of(linked, self.settings.also)
        columns = {
            "scene": split_variant(variant)[0],
            "variant": variant,
            "version": linked.definition.version,
            "parts": orjson.dumps(linked.part_refs).decode(),
            "reads": orjson.dumps(reads).decode(),
        }
        plan = linked.keeping = _KeepingPlan(covers(self.settings.scenes, variant), reads, columns)
        return plan

    def _row(
        self,
        number: int,
        made_at: float,
        plan: _KeepingPlan,
        asked: _Lookup,
        kept: KeptValues,
        names: Sequence[str],
        method: Method,
        result: Any,
        trace: int,
    ) -> CallRow:
        """Return a call's row. This runs later, on the buffer's thread."""
        ref, where, key, release = asked
        if len(where_keys := orjson.dumps(where or {})) > _LONGEST_WHERE:
            raise OverflowError
        passed = Passed(_names_among(names, plan.reads), kept.converted, kept.types, method)
        return {
            **plan.columns,
            **(result if isinstance(result, dict) else _result_columns(result)),
            "id": call_id(number),
            "made_at": made_at,
            "expires_at": made_at + self._seconds,
            "asked": ref,
            "release": release,
            "user_key": hash_of_key(key),
            "trace_id": f"{trace:032x}" if trace else None,
            "where_keys": where_keys.decode(),
            "kept_values": dump_within_limit(kept.values).decode(),
            "names": orjson.dumps([*passed]).decode(),
        }

    def _redact_call(
        self, plan: _KeepingPlan, kept: KeptValues, asked: _Lookup
    ) -> tuple[KeptValues, _Lookup, bool]:
        """Return the values and `where` as `redact` leaves them, and whether it changed them."""
        ref, where, key, release = asked
        before = b"[%b,%b]" % (dump_within_limit(kept.values), orjson.dumps(where or {}))
        values, where = orjson.loads(before)
        before = orjson.dumps([values, where])
        data = self._redacted(CallData(plan.columns["scene"], values, where))
        if (after := orjson.dumps([{**data.values}, {**data.where}])) == before:
            return kept, asked, False
        values, where = orjson.loads(after)  # a copy, which the application cannot reach
        types = types_within(values, kept.types)  # a path may hold a key that was redacted
        size = kept.size + len(after)
        return KeptValues(values, kept.converted, types, size), (ref, where, key, release), True

    def _redacted(self, data: CallData) -> CallData:
        """Return the data as the user's `redact` leaves it."""
        returned = self.settings.redact(data) if self.settings.redact else None
        if not isinstance(returned, CallData | None):  # it may hold what was meant to be kept
            raise TypeError
        return returned or data

    def _report(self, scene: str, error: Exception) -> None:
        """Count a call that is not kept. The error may quote a value, so is not logged."""
        self._drop()
        log_once(
            f"A call of {scene!r} was not kept, because of a {type(error).__name__}. Check that "
            "`redact` works on renders and on replies, and returns None or a CallData."
        )


def _copy_of(where: Where) -> Where | None:
    """Return a copy of `where` that the caller cannot change afterwards."""
    for value in where.values():
        if type(value) is not str:
            return frozen(where)
    return {**where}


def _result_columns(result: object, *, is_redacted: bool = False) -> CallRow:
    """Return the hash of a render's messages, or its error."""
    if isinstance(result, Rendered | str):
        return {"messages_hash": NO_HASH if is_redacted else hash_of_messages(result)}
    # Only our own errors are known to quote no more than the values that are kept.
    is_quotable = isinstance(result, ScenebookError) and not is_redacted
    error = str(result) if is_quotable else type(result).__name__
    return {"messages_hash": NO_HASH, "error": _storable(error, _LONGEST_ERROR)}


def _names_among(keys: Sequence[str], reads: Reads) -> list[str]:
    """Return the names that were passed. A key that could not name a variable may be data."""
    names = [name for name in keys if name in reads or (name.isidentifier() and len(name) < 100)]
    if len(names) > _MOST_NAMES:
        return sorted(names, key=lambda name: name not in reads)[: max(_MOST_NAMES, len(reads))]
    return names


def _storable(text: str, most_bytes: int) -> str:
    """Cut a text to length, and replace the characters that a database cannot hold."""
    cut = text[:most_bytes].encode(errors="replace")[:most_bytes]
    return cut.decode(errors="ignore").replace("\0", "\ufffd")


def _current_trace() -> int:
    """Return the id of the current trace, or 0. A process with spans has imported the module."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return current_span().get_span_context().trace_id if current_span else 0


class _KeptPrompt(Prompt):
    """A prompt as one caller asked for it. Each of its renders is kept as a call."""

    __slots__ = ("_asked", "_keeper", "_plain")

    def __init__(self, plain: Prompt, keeper: Keeper, asked: _Lookup) -> None:
        self._linked, self._injections = plain._linked, plain._injections
        self._bound, self._version_counter, self._function = (
            plain._bound,
            plain._version_counter,
            None,
        )
        self._plain, self._keeper, self._asked = plain, keeper, asked

    def partial(self, /, **values: Any) -> Prompt:
        return _KeptPrompt(self._plain.partial(**values), self._keeper, self._asked)

    def render_system(self, /, *misplaced: Never, **variables: Any) -> str:
        if misplaced:
            raise values_by_position(misplaced)
        values = {**self._bound, **variables}
        try:
            text = self._plain.render_system(**variables)
        except Exception as error:
            self._keeper.keep(self, values, error, "render_system")
            raise
        self._keeper.keep(self, values, text, "render_system")
        return text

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

    def _render_keeping_gaps(self, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables}
        try:
            rendered = self._plain._render_keeping_gaps(variables)
        except Exception as error:
            self._keeper.keep(self, values, error, "render_safe")
            raise
        self._keeper.keep(self, values, rendered, "render_safe")
        return rendered

    def _kept(self, rendered: Rendered, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables} if self._bound else variables
        if not self._linked.variables:  # every caller is given the same object
            rendered = copy(rendered)
        rendered._call = self._keeper.keep(self, values, rendered)
        return rendered
