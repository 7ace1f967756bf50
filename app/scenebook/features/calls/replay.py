"""Renders recent calls as a change would serve them, and compares that with today."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import Row, select

from scenebook.errors import ForbiddenError, ScenebookError, quoted
from scenebook.features.calls.access import call_in_scope, may_see
from scenebook.features.calls.calls import (
    FEATURE,
    ShownInjections,
    choice_of_call,
    newest_rows,
    part_rendered_by,
    renderer_for,
    write_own_calls,
)
from scenebook.features.calls.tables import calls
from scenebook.features.candidates import (
    Candidate,
    OpenRequest,
    SceneFolder,
    Sides,
    StoredVersion,
    planning,
    sides_of,
)
from scenebook.features.changes import PlannedChange
from scenebook.features.review.users import User, can_write
from scenebook.files.folders import Location
from scenebook.prompts.kept_values import Reads, is_enough, is_whole, reads_of, with_types
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Combinations, Linker
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.read_scope import read_scope_of
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Source, follow_aliases
from scenebook.prompts.variants import Variants
from scenebook.runtime.buffer.keeping import Method, Passed
from scenebook.runtime.registry import Registry, database_of, poller_of
from scenebook.runtime.snapshot import source_of
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read
from scenebook.template.messages import heading_of, text_of
from scenebook.template.tokens import estimate_messages
from scenebook.template.values import to_json

Result = Literal["same", "differs", "fails", "unknown"]

CALLS_A_SCENE = 1000
MOST_CALLS = 10_000  # a change that reaches many scenes shares these among them

_FEWEST_CALLS_A_SCENE = 20
_EXAMPLES = 3  # of each result, less those that would read the same
_MOST_DIFF_LINES = 2000
_COLUMNS = ("asked", "parts", "reads", "where_keys", "names", "error", "kept_values")
_ANY_CALL = select(calls.c.id).limit(1)
_WITH_CALLS = """
    SELECT w.scene FROM wanted w
    WHERE (SELECT max(made_at) FROM prompt_calls WHERE scene = w.scene) IS NOT NULL
"""


@dataclass(frozen=True, slots=True)
class ReplayExample:
    """One replayed call, to illustrate a result.

    Attributes:
        call: The call's id.
        result: "same", "differs", "fails" or "unknown".
        detail: The diff of its prompt, its error, or which values were not kept.
    """

    call: str
    result: Result
    detail: str


@dataclass(slots=True)
class SceneReplay:
    """The effect of a change on one scene's recent calls.

    Attributes:
        scene: The scene's name.
        calls: How many calls were replayed.
        same: How many would get the same prompt.
        differs: How many would get another prompt.
        fails: How many would newly fail to render.
        unknown: How many cannot be judged, because a value that the text reads was not kept.
        tokens_before: The estimated total tokens today, of the calls that render on both sides.
        tokens_after: The same total after the change.
        examples: A few calls of each result, failures first.
    """

    scene: str
    calls: int = 0
    same: int = 0
    differs: int = 0
    fails: int = 0
    unknown: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    examples: list[ReplayExample] = field(default_factory=list)

    @property
    def token_change(self) -> str:
        """The change in tokens, as `+4.2%`; empty if there is none."""
        before, after = self.tokens_before, self.tokens_after
        return f"{(after - before) / before:+.1%}" if before and after != before else ""


@dataclass(frozen=True, slots=True)
class Replay:
    """The effect of a change on the recent calls of the scenes that it reaches.

    Attributes:
        scenes: The result for each scene that has kept calls.
        without_calls: The names of the reached scenes that have none.
    """

    scenes: list[SceneReplay]
    without_calls: list[str]

    @property
    def fails(self) -> int:
        """How many calls would newly fail."""
        return sum(each.fails for each in self.scenes)


def replay(
    registry: Registry, change: Candidate, user: User | None = None, *, limit: int | None = None
) -> Replay:
    """Replay the newest calls of each scene that a change reaches, up to `limit` for each.

    A user gets examples only of the calls that they may see. Of other calls they get counts, and
    only for an open request: the counts for a text of their own would tell what the values are.
    """
    if limit is not None and not 0 < limit <= MOST_CALLS:
        raise ScenebookError(f"The limit is from 1 to {MOST_CALLS:,} calls, not {limit}.")
    is_request = isinstance(change, OpenRequest)
    if user is not None and not (is_request or can_write(user)):
        raise ForbiddenError("A reader can replay only an open request.")
    write_own_calls(registry)
    with planning(registry, change) as planned:
        require_table(planned.stored.connection, calls, FEATURE)
        sides = sides_of(registry, planned)
    return _replay(registry, sides, user, is_request, limit)


def _replay(
    registry: Registry, sides: Sides, user: User | None, is_request: bool, limit: int | None
) -> Replay:
    """Replay a change that is planned already, for a user who may do so."""
    # A scope with a selector hides other tenants' calls altogether.
    within = None if user and is_request and not read_scope_of(tuple(user.scopes)) else user
    scenes = _scenes_reached(sides)
    shared = max(MOST_CALLS // max(len(scenes), 1), _FEWEST_CALLS_A_SCENE)
    limit = limit or min(shared, CALLS_A_SCENE)
    with read(database_of(registry, FEATURE)) as stored:
        called = {name for (name,) in stored.rows_for(_WITH_CALLS, scenes)}
    replayer = _Replayer(sides, user)
    replays = [
        replayer.scene(name, _recent(registry, name, within, limit) if name in called else ())
        for name in scenes
    ]
    return Replay(
        [each for each in replays if each.calls], [each.scene for each in replays if not each.calls]
    )


def change_named(
    change: Location | None, request: int | None, syntax: str | None = None
) -> Candidate:
    """Return the change that a version such as `greet@3`, a folder or a request's number names."""
    if request is not None and change is None:
        return OpenRequest(request)
    if change is not None and request is None:
        if not isinstance(change, str) or Path(change).is_dir() or change.startswith("pack:"):
            return SceneFolder(change, syntax)
        if "@" in change:
            return StoredVersion(change)
        raise ScenebookError(
            f"There is no folder {change!r}. To replay a version, name it: {change}@latest."
        )
    raise ScenebookError("Name one change to replay: a version, a folder or a request.")


def sides_to_replay(registry: Registry, planned: PlannedChange) -> Sides | None:
    """Return a plan's sides for `replay_if_calls`, or None if there can be no calls to replay."""
    if not has_table(planned.stored.connection, calls):
        return None
    recorder = poller_of(registry).upstream.recorder
    may_have_calls = (recorder and recorder.keeper) or planned.stored.rows(_ANY_CALL)
    return sides_of(registry, planned) if may_have_calls else None


def replay_if_calls(
    registry: Registry, sides: Sides | None, user: User, *, is_request: bool = False
) -> Replay | None:
    """Replay a change for a page. Return None if no call is kept, or if the replay fails.

    Call it after the plan's transaction, which may hold the writers' lock.
    """
    if sides is None:
        return None
    write_own_calls(registry)
    if next(newest_rows(database_of(registry, FEATURE), [], (), first=1), None) is not None:
        with suppress(ScenebookError):  # the page says what is wrong with the change
            return _replay(registry, sides, user, is_request, None)
    return None


def _scenes_reached(sides: Sides) -> list[str]:
    """Return the scenes whose calls a change may affect, by the names they are stored under."""
    before, scenes = source_of(sides.before), set()
    for name in sides.names:
        with suppress(ScenebookError):  # a new scene has no calls
            scenes.add(follow_aliases(before, split_variant(name)[0])[0])
    return sorted({split_variant(scene)[0] for scene in scenes})


def _recent(registry: Registry, scene: str, user: User | None, limit: int) -> Iterator[Row[Any]]:
    """Yield the rows of a scene's newest calls that are within the user's scope."""
    database = database_of(registry, FEATURE)
    rows = newest_rows(database, [calls.c.scene == scene], _COLUMNS, first=limit)
    if user is not None and user.scopes:
        rows = (row for row in islice(rows, MOST_CALLS) if call_in_scope(user, row))
    return islice(rows, limit)


class _NotKeptError(Exception):
    """The text reads values that the call did not keep."""


class _Served:
    """Renders calls with the version that one side of a change serves them.

    It is shared by the calls that chose the same version and `kept` the same parts of their values.
    `linked` is an error if that side serves them nothing.
    """

    def __init__(self, linked: LinkedVersion | ScenebookError, kept: Reads, method: Method) -> None:
        self.settings: dict[str, Any] = {}
        self._linked, self._kept = linked, kept
        if isinstance(linked, LinkedVersion):
            linked = part_rendered_by(method, linked)
            prompt = Prompt(linked, ShownInjections())
            self.settings = {"model": prompt.model, "output_schema": prompt.output_schema}
            self._render = renderer_for(method, prompt)
            self._needed = reads_of(linked)
            checked = {} if method == "render_safe" else linked.variables
            self._required = {name for name, each in checked.items() if each.required}
            # The variables of which this version may read more than the calls kept.
            self._partly_kept = {
                name
                for name, needed in self._needed.items()
                if not (kept.get(name) == needed or is_whole(kept.get(name, {})))
            }

    def messages(self, values: dict[str, Any], passed: list[str], converted: list[str]) -> Any:
        """Return a call's messages, or the error that rendering it gives.

        `passed` names all the variables that the caller gave, and `converted` those that were
        changed to be stored.
        """
        if isinstance(self._linked, ScenebookError):
            return self._linked
        if self._partly_kept or converted or len(passed) > len(values):
            lacking = [name for name in passed if self._lacks(name, values, converted)]
            if lacking and (absent := sorted(self._required.difference(passed))):
                return ScenebookError(f"Scene {self._linked.ref!r} is missing {quoted(absent)}.")
            if lacking:
                return _NotKeptError(f"It reads more of {quoted(lacking)} than this call kept.")
        try:
            return self._render(values).messages
        except ScenebookError as error:
            return error

    def _lacks(self, name: str, values: dict[str, Any], converted: list[str]) -> bool:
        """Return whether the text reads more of a variable than the call kept."""
        return name in self._needed and not (
            name in values
            and is_enough(
                values[name],
                self._kept.get(name, {}),
                self._needed[name],
                converted=name in converted,
            )
        )


class _Pair(NamedTuple):
    """A call's renderers before and after the change, and whether their model settings agree."""

    before: _Served
    after: _Served
    has_same_settings: bool


class _Side(NamedTuple):
    """The registry on one side of a change."""

    source: Source
    variants: Variants
    combinations: Combinations

    def link(
        self, asked: str, where: Mapping[str, Any], parts: list[str]
    ) -> LinkedVersion | ScenebookError:
        """Return the version that this side would serve a call, or the error that it would give."""
        choice = choice_of_call(self.variants, where, parts)
        linker = Linker(self.source, None, choice._replace(combinations=self.combinations))
        try:
            return linked_of(linker.get(asked))
        except ScenebookError as error:
            return error


class _Replayer:
    """Renders calls on both sides of a change, and links each distinct choice only once."""

    def __init__(self, sides: Sides, user: User | None) -> None:
        self._user = user
        combinations: Combinations = {}  # shared, so what the change leaves alone compiles once
        self._sources = [
            _Side(each, Variants(each), combinations)
            for each in map(source_of, (sides.before, sides.after))
        ]
        self._keys = {key for side in self._sources for key in side.variants.values}
        self._pairs: dict[tuple[str, ...], _Pair] = {}
        self._served: dict[tuple[object, ...], _Served] = {}

    def scene(self, name: str, rows: Iterable[Any]) -> SceneReplay:
        """Replay one scene's rows, and return the counts with a few examples."""
        counted = SceneReplay(name)
        results: dict[Result, int] = {"same": 0, "differs": 0, "fails": 0, "unknown": 0}
        shown = dict(results)
        for row in rows:
            identifier, _, asked, parts, reads, keys, names, error, kept = row
            where, values = orjson.loads(keys), orjson.loads(kept)
            passed = Passed(*orjson.loads(names))
            pair = self._pair(asked, where, parts, reads, passed.method)
            values = with_types(values, passed.types) if passed.types else values
            before = after = pair.before.messages(values, passed.names, passed.converted)
            if pair.after is not pair.before:
                after = pair.after.messages(values, passed.names, passed.converted)
            result = _compare(before, after, pair, had_failed=error is not None)
            results[result] += 1
            if type(before) is list and type(after) is list:
                tokens = estimate_messages(before)
                counted.tokens_before += tokens
                counted.tokens_after += tokens if result == "same" else estimate_messages(after)
            if shown[result] < _EXAMPLES and may_see(self._user, row):
                shown[result] += 1
                detail = "" if result == "same" else _detail(before, after, pair)
                if all(each.detail != detail for each in counted.examples):
                    counted.examples.append(ReplayExample(identifier, result, detail))
        counted.calls = sum(results.values())
        counted.same, counted.differs, counted.fails, counted.unknown = results.values()
        order = ("fails", "differs", "unknown", "same")
        counted.examples.sort(key=lambda example: order.index(example.result))
        return counted

    def _pair(
        self, asked: str, where: Mapping[str, Any], parts: str, reads: str, method: Method
    ) -> _Pair:
        """Return the two renderers for a call, from the cache if an alike call has had them."""
        # A key that no variant has, such as a user's id, would make every call link afresh.
        where = {key: value for key, value in where.items() if key in self._keys}
        key = (asked, repr(where), parts, reads, method)
        pair = self._pairs.get(key)
        if pair is None:
            before, after = (
                self._renderer(side.link(asked, where, orjson.loads(parts)), reads, method)
                for side in self._sources
            )
            pair = self._pairs[key] = _Pair(before, after, before.settings == after.settings)
        return pair

    def _renderer(
        self, linked: LinkedVersion | ScenebookError, reads: str, method: Method
    ) -> _Served:
        """Return the one renderer of a version, for calls that kept the same parts of values."""
        if (key := (linked, reads, method)) not in self._served:
            self._served[key] = _Served(linked, orjson.loads(reads), method)
        return self._served[key]


def _compare(before: Any, after: Any, pair: _Pair, *, had_failed: bool) -> Result:
    """Judge a call by its two sides, each of which is its messages or an error."""
    if isinstance(after, _NotKeptError):
        return "unknown"
    if isinstance(after, Exception):
        if isinstance(before, list) or (isinstance(before, _NotKeptError) and not had_failed):
            return "fails"
        # One that rendered when it was made may lack something now, as after `redact`.
        return "same" if had_failed else "unknown"
    if isinstance(before, _NotKeptError):
        return "unknown"
    return "same" if before == after and pair.has_same_settings else "differs"


def _detail(before: Any, after: Any, pair: _Pair) -> str:
    """Return an example's text: the error of either side, or else a diff of the two prompts."""
    if isinstance(after, Exception):
        return str(after)
    if isinstance(before, _NotKeptError):
        return str(before)
    if isinstance(before, Exception):
        return f"It fails today, and would render. {before}"
    old, new = _lines(before, pair.before), _lines(after, pair.after)
    if len(old) + len(new) > _MOST_DIFF_LINES:  # comparing takes the square of their number
        pairs = enumerate(zip(old, new, strict=False))
        start = next((number for number, (was, now) in pairs if was != now), 0)
        old, new = (each[max(start - 1, 0) :][: _MOST_DIFF_LINES // 2] for each in (old, new))
    lines = islice(unified_diff(old, new, n=1, lineterm=""), 3, None)
    return "\n".join(" …" if line.startswith("@@") else line for line in lines)


def _lines(messages: list[dict[str, Any]], side: _Served) -> list[str]:
    """Return a prompt's settings and messages as lines, for a diff."""
    lines = [f"{name}: {to_json(each, 0)}" for name, each in side.settings.items() if each]
    for message in messages:
        lines += [heading_of(message), *text_of(message).split("\n")]
    return lines
