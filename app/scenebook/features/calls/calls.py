"""Finds kept calls, and renders one again as it was served."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, fields
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta
from functools import cached_property, partial
from time import monotonic
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Row, func, literal, select, tuple_

from scenebook.errors import (
    CallNotFoundError,
    MissingVariableError,
    ScenebookError,
    SceneNotFoundError,
    a_kind,
)
from scenebook.features.browsing import reading
from scenebook.features.calls.access import may_see, require_access
from scenebook.features.calls.tables import calls
from scenebook.features.review.users import User
from scenebook.prompts.injection import Fetched, Injections
from scenebook.prompts.kept_values import with_typed_texts, with_types
from scenebook.prompts.linked import ALL_SECTIONS, LinkedVersion
from scenebook.prompts.linker import Choice, Linker
from scenebook.prompts.prompt import Prompt, linked_of, render_function, render_keeping_gaps
from scenebook.prompts.receipts import call_id, read_receipt
from scenebook.prompts.references import parse_reference, split_variant, stored_spelling
from scenebook.prompts.rendered import Rendered, RenderFunction, receipt_of
from scenebook.prompts.source import Source, follow_aliases
from scenebook.prompts.variants import Ranked, Variants, ranked
from scenebook.runtime.buffer.keeping import Method, Passed, hash_of_key, hash_of_messages
from scenebook.runtime.registry import Registry, database_of, poller_of
from scenebook.runtime.snapshot import source_of
from scenebook.store.db.database import Database
from scenebook.store.read.past import PastView
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.upgrades import require_table
from scenebook.store.transaction import read
from scenebook.template.output import Filled, InjectionRequest
from scenebook.template.values import to_text

FEATURE = "Keeping calls"
MOST_IN_A_PAGE = 1000
SHORT_ID = 12  # so many characters of an id are enough to name its call
SEARCH_SECONDS = 2.0  # after which the server answers with what it has found, and where to go on
NOT_EXACT = (
    "These may not be the exact messages that the model was sent: a value was redacted, too large "
    "or not JSON, or the text has a file, a command, an override or a purged version."
)

_ID = re.compile(r"[0-9a-f]{32}")
_START_OF_ID = re.compile(rf"[0-9a-f]{{{SHORT_ID},31}}")
_START_OF_RECEIPT = re.compile(r"r1Wy[\w-]{16}")
_SHORTEST_SOUGHT_ID = 8  # as in a case's name; a shorter text is in some id by chance
_CURSOR = re.compile(r"(\d{1,17})-([0-9a-f]{8})")
_CLIENT_METRIC = re.compile(r"seconds|cost|\w+_(tokens|failures)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ROWS_AT_A_TIME = 200  # on SQLite, writers wait while they are read
_MOST_INCLUDERS = 10
_NOT_SHOWN = ("id", "made_at", "padding", "reads", "size")  # the first two are in every row
_COLUMNS = [column.name for column in calls.c if column.name not in _NOT_SHOWN]


@dataclass(frozen=True)
class CallRecord:
    """One kept render, as it is stored. `Call` describes the fields."""

    id: str
    made_at: datetime
    expires_at: datetime
    scene: str
    asked: str
    ref: str
    parts: tuple[str, ...]
    release: int | None
    where: dict[str, Any]
    values: dict[str, Any]
    not_kept: tuple[str, ...]
    error: str | None
    reply: str | None
    outcomes: dict[str, float]
    trace_id: str | None


@dataclass(frozen=True)
class Call(CallRecord):
    """One kept render, which can be rendered again whatever has changed since.

    Attributes:
        id: The call's id.
        made_at: When the render was made.
        expires_at: When the call will be deleted.
        scene: The scene's name.
        asked: The reference that the caller gave.
        ref: The version that was served, as in `greet@3`.
        parts: The version of every text that the render used, includes too.
        release: The release that was being served.
        where: The values that chose the variants.
        values: The variables that those texts read.
        not_kept: The names of the other variables that were passed.
        error: The error's message, if the render failed.
        reply: The model's reply, if one was recorded.
        outcomes: The metrics that were recorded for the call.
        trace_id: The id of the trace that the render was made in, if any.
    """

    _database: Database = field(repr=False, compare=False)
    _injections: Injections | None = field(repr=False, compare=False)
    _passed: Passed = field(repr=False, compare=False)
    _hash: str = field(repr=False, compare=False)
    _user_key: str | None = field(repr=False, compare=False)

    def render(self) -> Rendered:
        """Render the call's values with the versions that it was served. See also `exact`.

        Raises:
            SceneNotFoundError: One of the versions was purged.
            ScenebookError: The render fails, as it does again if the original one failed.
        """
        return self._render(self._passed.method, self._injections)

    @cached_property
    def exact(self) -> bool:
        """Whether `render` gives the very messages that the call gave.

        It does not after `redact`, a purge, a changed `#file`, or a value that could not be kept.
        """
        with suppress(ScenebookError):
            return bool(self._hash) and self._is_same(self.render())
        return False

    def _render(self, method: Method, injections: Injections | None) -> Rendered:
        """Render the kept values, treating a missing one as the Prompt's `method` does."""
        values, types = self.values, self._passed.types
        render = renderer_for(method, Prompt(self._linked, injections))
        return render(with_types(deepcopy(values), types) if types else {**values})

    def _is_same(self, rendered: Rendered) -> bool:
        """Return whether a render has the same messages as the original, by their hash."""
        sent = rendered.system if self._passed.method == "render_system" else rendered
        return bool(self._hash) and hash_of_messages(sent) == self._hash

    @cached_property
    def _linked(self) -> LinkedVersion:
        """The version that the call was served, with its includes as they were then."""
        with read(self._database) as stored:
            past = PastView(stored, self.release or 0)
            # The second is for a call whose token's scope hid a variant that fits its `where`.
            for variants in (Variants(past), _ServedVariants(past, self.parts)):
                choice = choice_of_call(variants, self.where, self.parts)
                linked = linked_of(Linker(past, None, choice).get(self.asked))
                linked = part_rendered_by(self._passed.method, linked)
                if linked.part_refs == self.parts:
                    break
        return linked


@dataclass(frozen=True)
class CallDetails(CallRecord):
    """A call with its messages. They are None, and `problem` says why, if they cannot be made."""

    exact: bool
    messages: list[dict[str, Any]] | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class CallFilter:
    """Which calls to find. `scene` may name a variant, a version (`greet@3`), or both.

    `key` is a rollout key, and `metrics` are outcomes that a call must have, with those values.

    `search` is a text in the values, `where`, reply or error, in any letter case. A receipt, or
    the id of a call or of a trace, finds its call.
    """

    scene: str | None = None
    since: datetime | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    search: str | None = None
    key: object = None
    failed: bool | None = None  # True for only the renders that failed, and False for the others
    only_base: bool = False  # leaves out the calls that a variant served


@dataclass(frozen=True, slots=True)
class CallPage:
    """Some calls, newest first. If there may be more, `next` is the `before` that finds them."""

    calls: list[Call]
    next: str | None


def choice_of_call(variants: Variants, where: Mapping[str, Any], parts: Sequence[str]) -> Choice:
    """Return the variants and rollout arms that a call was served.

    Its rollout key is not stored, so its `parts` tell the arms.
    """
    return Choice(variants, ranked(where), lambda rollout: rollout.candidate.ref in parts)


def part_rendered_by(method: Method, linked: LinkedVersion) -> LinkedVersion:
    """Return the version, or for a call to `render_system` only its system prompt."""
    return linked.system_only() if method == "render_system" else linked


def renderer_for(method: Method, prompt: Prompt) -> RenderFunction:
    """Return the function that treats a missing value as this method does."""
    is_lenient = method == "render_safe"
    return partial(render_keeping_gaps, prompt) if is_lenient else render_function(prompt)


def id_of(call: Rendered | str) -> str | None:
    """Return the id that a render, a receipt or an id names, or None if the render was not kept."""
    if isinstance(call, Rendered):
        number = receipt_of(call).call
    elif not isinstance(call, str):
        raise ScenebookError(f"Name a call by its render, receipt or id, not by {a_kind(call)}.")
    elif _ID.fullmatch(call.strip()):
        return call.strip()
    else:
        number = read_receipt(call.strip()).call
    return call_id(number) if number else None


def is_short_id(call: object) -> bool:
    """Return whether `call` is the start of an id, as lists show it and `read_call` takes it."""
    return isinstance(call, str) and bool(_START_OF_ID.fullmatch(call))


def is_receipt(text: str) -> bool:
    """Return whether a text that was typed into a search is a receipt, whole or cut short."""
    return bool(_START_OF_RECEIPT.match(text.strip()))


def write_own_calls(registry: Registry) -> None:
    """Write the calls that wait in this Registry's buffer, so that they can be found at once."""
    if recorder := poller_of(registry).upstream.recorder:
        recorder.write_calls_now()


def read_call(registry: Registry, call: Rendered | str, user: User | None = None) -> Call:
    """Return one call. Raises CallNotFoundError if there is none that the user may see."""
    require_access(user)
    if (identifier := str(call) if is_short_id(call) else id_of(call)) is None:
        raise CallNotFoundError(
            "That render was not kept. Keep calls with Registry(url, keep_calls=KeepCalls()), or "
            "`scenebook serve --keep-calls DAYS`, and check its `share` and `scenes`."
        )
    write_own_calls(registry)
    has_id = calls.c.id.between(identifier.ljust(32, "0"), identifier.ljust(32, "f"))
    with read(database_of(registry, FEATURE)) as stored:
        require_table(stored.connection, calls, FEATURE)
        query = select(calls.c.id, calls.c.made_at, *(calls.c[name] for name in _COLUMNS))
        rows = stored.connection.execute(query.where(has_id, *_is_shown()).limit(2)).all()
    if not (len(rows) == 1 and may_see(user, rows[0])):
        raise CallNotFoundError(
            f"There is no call {identifier} here. It has expired, was forgotten or dropped, is in "
            "another database or scope, or will be written in a few seconds."
        )
    return _call_of(rows[0], registry)


def values_for_case(call: Call) -> dict[str, Any]:
    """Return a copy of a call's values, in which each date or decimal is a `TypedText`."""
    return with_typed_texts(deepcopy(call.values), call._passed.types)


def lacking_for_user_text(call: Call) -> list[str]:
    """Return the required variables that a call lacks because it rendered only the system text."""
    if call._passed.method == "render_system":
        with suppress(SceneNotFoundError):  # purged since
            variables = call._linked.only(ALL_SECTIONS).variables.values()
            return [
                each.name for each in variables if each.required and each.name not in call.values
            ]
    return []


def with_texts(call: Call) -> Call:
    """Load the versions that a call was served and return it, so that `render` cannot block."""
    with suppress(ScenebookError):  # `render` raises it again
        _ = call._linked
    return call


def find_calls(
    registry: Registry,
    wanted: CallFilter,
    user: User | None = None,
    *,
    limit: int = 50,
    before: str | None = None,
    seconds: float = float("inf"),
) -> CallPage:
    """Return the newest calls that fit. After `seconds`, return those found so far."""
    require_access(user)
    if not 0 < limit <= MOST_IN_A_PAGE:
        raise ScenebookError(f"The limit is from 1 to {MOST_IN_A_PAGE:,} calls, not {limit}.")
    write_own_calls(registry)
    database, deadline = database_of(registry, FEATURE), monotonic() + seconds
    with read(database) as stored:
        require_table(stored.connection, calls, FEATURE)
        search = _Search(wanted, stored)
    found: list[Call] = []
    rows = newest_rows(database, search.conditions, _COLUMNS, first=limit + 1, before=before)
    for row in rows:
        if search.fits(row) and may_see(user, row):
            if len(found) == limit:
                return CallPage(found, before)
            found.append(_call_of(row, registry))
        before = _cursor_at(row)
        if monotonic() > deadline:
            return CallPage(found, before)
    return CallPage(found, None)


def sample_calls(registry: Registry, name: str, user: User | None, limit: int) -> list[Call]:
    """Return recent calls whose values suit a scene or variant.

    They are its own calls, or else its base's, or else those of a scene that includes it.
    """
    base, _ = split_variant(name)
    live = source_of(registry.snapshot())
    with reading(registry) as records:
        (info,) = records.scenes([records.scene_of(base)], live)
    includers = (split_variant(each)[0] for each in info.included_by[:_MOST_INCLUDERS])
    for scene in dict.fromkeys([name, base, *includers]):
        page = find_calls(
            registry, CallFilter(scene, failed=False), user, limit=limit, seconds=SEARCH_SECONDS / 8
        )
        if page.calls:
            return page.calls
    return []


def newest_rows(
    database: Database,
    conditions: Sequence[ColumnElement[bool]],
    columns: Sequence[str],
    *,
    first: int = _ROWS_AT_A_TIME,
    before: str | None = None,
    hidden: bool = False,
) -> Iterator[Row[Any]]:
    """Yield the id, time and these columns of each call that has not expired, newest first.

    Rows are read in small batches, each in its own transaction. `first` is the first batch's size.
    `hidden` adds the expired calls, and the replies whose call has not arrived. The caller has
    checked that the table is there.
    """
    query = (
        select(calls.c.id, calls.c.made_at, *(calls.c[name] for name in columns))
        .where(*conditions, *(() if hidden else _is_shown()))
        .order_by(calls.c.made_at.desc(), calls.c.id.desc())
    )
    size = min(first, _ROWS_AT_A_TIME)
    while True:
        with read(database) as stored:
            rows = stored.connection.execute(query.where(*_older_than(before)).limit(size)).all()
        yield from rows
        if len(rows) < size:
            return
        size, before = _ROWS_AT_A_TIME, _cursor_at(rows[-1])


def _is_shown() -> tuple[ColumnElement[bool], ...]:
    """Return the SQL conditions for a call that has arrived and has not expired."""
    # Written so that SQLite does not choose the expiry's index over the one that gives the order.
    return (calls.c.expires_at > datetime.now(UTC)).is_(True), calls.c.variant.is_not(None)


def parse_metrics(pairs: Iterable[str]) -> dict[str, float]:
    """Read `NAME=NUMBER` texts. `true` and `false` are 1 and 0, as when they are recorded."""
    metrics = {}
    for pair in filter(str.strip, pairs):
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            metrics[name] = float({"true": "1", "false": "0"}.get(number.lower(), number))
        except ValueError:
            name = ""
        if not name or name[-1] in "<>!=":  # only equality is offered
            raise ScenebookError(f"Write an outcome as NAME=NUMBER, not {pair[:100]!r}.")
    return metrics


def summary_of(call: CallRecord) -> str:
    """Return one line for a list: the error, or the start of each value, texts first."""
    if call.error:
        return f"Failed: {call.error}"[:300]
    names = sorted(call.values, key=lambda name: not isinstance(call.values[name], str))
    written = " · ".join(f"{name}: {to_text(call.values[name])[:120]}" for name in names)
    return " ".join(written.split())[:300]


def main_outcomes(call: CallRecord) -> dict[str, float]:
    """Return two outcomes for a list: the application's own before those that `Client` records."""
    names = sorted(call.outcomes, key=lambda name: (bool(_CLIENT_METRIC.fullmatch(name)), name))
    return {name: call.outcomes[name] for name in names[:2]}


def details_of(call: Call, *, inject: bool = False) -> CallDetails:
    """Render a call for showing. Unless `inject`, each `#file` or `#shell` is shown, not run.

    A value that was not kept, such as a large image, is shown as its placeholder.
    """
    messages, problem, exact = None, None, False
    try:
        injections = (call._injections if inject else None) or ShownInjections()
        try:
            rendered = call._render(call._passed.method, injections)
        except MissingVariableError:
            if call.error:
                raise
            rendered = call._render("render_safe", injections)  # a value was too large, or redacted
        messages, exact = rendered.messages, call._is_same(rendered)
    except ScenebookError as error:
        problem = str(error)
    return CallDetails(**vars(record_of(call)), exact=exact, messages=messages, problem=problem)


def record_of(call: CallRecord) -> CallRecord:
    """Return a call's stored fields alone, for JSON."""
    return CallRecord(**{each.name: getattr(call, each.name) for each in fields(CallRecord)})


def user_key_of(call: Call) -> str | None:
    """Return the hash of the call's rollout key.

    A case made from the call stores it, so that `forget` finds the case too.
    """
    return call._user_key


class ShownInjections:
    """Answers each injection with its own tag, so that looking at a call runs nothing."""

    def answer(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return Fetched([[self._shown(request)] for request in requests])

    async def answer_async(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return self.answer(requests)

    def totals(self) -> Mapping[str, float]:
        return {}

    def _shown(self, request: InjectionRequest) -> str:
        pieces = (each.text if isinstance(each, Filled) else each for each in request.argument)
        return f"[#{request.tag.kind} {''.join(pieces)}]"


class _ServedVariants(Variants):
    """Offers only the variants that are among a call's parts."""

    def __init__(self, source: Source, parts: Sequence[str]) -> None:
        super().__init__(source)
        self._served = {ref.rpartition("@")[0] for ref in parts}

    def fitting(self, base: str, where: Ranked, label: str | None = None) -> list[str]:
        return [name for name in super().fitting(base, where, label) if name in self._served]


class _Search:
    """A filter in two halves: the `conditions` that an index serves, and `fits` for the rest.

    A query that held the rest might read a whole table, and on SQLite writers would wait for it.
    """

    def __init__(self, wanted: CallFilter, stored: TransactionView) -> None:
        self.conditions: list[ColumnElement[bool]] = []
        self._wanted, self._text = wanted, (wanted.search or "").strip().casefold()
        self._variant: str | None = None
        self._version: int | None = None
        self._scene: str | None = None
        if is_receipt(search := wanted.search or ""):
            self.conditions.append(calls.c.id == (id_of(search) or ""))
            self._text = ""
        if wanted.scene:
            self._name_scene(wanted.scene, stored)
        if wanted.key is not None:
            self.conditions.append(calls.c.user_key == (hash_of_key(wanted.key) or ""))
        elif self._scene:
            self.conditions.append(calls.c.scene == self._scene)
            if wanted.metrics:
                self.conditions.append(calls.c.outcomes.is_not(None))
        if wanted.since:
            if not MINYEAR < wanted.since.year < MAXYEAR:  # in UTC, it may be no date at all
                raise ScenebookError(f"`since` is out of range: {wanted.since}. Give a recent one.")
            self.conditions.append(calls.c.made_at >= wanted.since)

    def _name_scene(self, ref: str, stored: TransactionView) -> None:
        """Limit the search to the scene, variant or version that `ref` names."""
        reference = parse_reference(ref)
        name = stored_spelling(reference.scene)
        self._scene, selector = split_variant(name)
        self._variant = name if selector or self._wanted.only_base else None
        if isinstance(reference.selector, int) or reference.printed_version:
            self._version = reference.printed_version or int(str(reference.selector))
        elif reference.selector is not None:
            raise ScenebookError(f"Calls are found by a version's number, as in {name}@3.")
        has_calls = select(func.min(calls.c.made_at)).where(calls.c.scene == self._scene)
        if stored.connection.scalar(has_calls) is None:
            self._scene, _ = follow_aliases(stored, self._scene)  # raises for an unknown name

    def fits(self, row: Row[Any]) -> bool:
        """Return whether a row passes the parts of the filter that `conditions` leave out."""
        wanted = self._wanted
        if (
            self._scene not in (None, row.scene)
            or self._variant not in (None, row.variant)
            or self._version not in (None, row.version)
            or wanted.failed not in (None, row.error is not None)
        ):
            return False
        if wanted.metrics and not wanted.metrics.items() <= _outcomes_in(row).items():
            return False
        sought = self._text
        if len(sought) >= _SHORTEST_SOUGHT_ID and any(
            each and each.startswith(sought) for each in (row.id, row.trace_id)
        ):
            return True
        return not sought or any(sought in text.casefold() for text in _texts_in(row))


def _texts_in(row: Row[Any]) -> Iterator[str]:
    """Yield the texts of a call that a search looks in: reply, error, values and `where`."""
    yield from filter(None, (row.reply, row.error))
    waiting = [orjson.loads(row.kept_values), orjson.loads(row.where_keys)]
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield str(value)


def _cursor_at(row: Row[Any]) -> str:
    """Return the `before` that continues after this row.

    It holds only the start of the id, since the row may be outside the user's scope.
    """
    return f"{(row.made_at - _EPOCH) // timedelta(microseconds=1)}-{row.id[:8]}"


def _older_than(cursor: str | None) -> list[ColumnElement[bool]]:
    """Return the SQL conditions for the calls after a cursor: none, if there is no cursor."""
    if cursor is None:
        return []
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise ScenebookError("`before` must be the `next` of an earlier page of calls.")
    moment = literal(_EPOCH + timedelta(microseconds=int(parts[1])), calls.c.made_at.type)
    return [tuple_(calls.c.made_at, calls.c.id) < tuple_(moment, literal(parts[2]))]


def _outcomes_in(row: Row[Any]) -> dict[str, float]:
    return {name: float(each) for name, each in orjson.loads(row.outcomes or "{}").items()}


def _call_of(row: Row[Any], registry: Registry) -> Call:
    """Return the Call that a stored row holds."""
    values, parts = orjson.loads(row.kept_values), tuple(orjson.loads(row.parts))
    passed = Passed(*orjson.loads(row.names))
    return Call(
        id=row.id,
        made_at=row.made_at,
        expires_at=row.expires_at,
        scene=row.scene,
        asked=row.asked,
        ref=parts[0],
        parts=parts,
        release=row.release,
        where=orjson.loads(row.where_keys),
        values=values,
        not_kept=tuple(name for name in passed.names if name not in values),
        error=row.error,
        reply=row.reply,
        outcomes=_outcomes_in(row),
        trace_id=row.trace_id,
        _database=database_of(registry, FEATURE),
        _injections=poller_of(registry).injections,
        _passed=passed,
        _hash=row.messages_hash,
        _user_key=row.user_key,
    )
