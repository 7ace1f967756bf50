"""Describes a change that has not been made, and gives the registry before and after it.

Previews, replays and evaluations all render from these two sides, so they show what callers will
get. Nothing here writes, or takes the writers' lock.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import Connection

from scenebook.errors import ConflictError, ScenebookError
from scenebook.features.review.operations import read_operations, stored_form
from scenebook.features.review.requests import read_payload, read_request
from scenebook.files.folders import Location, is_pack
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entries, Entry, Source, Version
from scenebook.runtime.layers import Layers
from scenebook.runtime.registry import Registry, database_of, poller_of
from scenebook.runtime.served import ServedPrompts
from scenebook.runtime.snapshot import Snapshot
from scenebook.store.changes.impact import Impact, name_of
from scenebook.store.changes.operations import Activate, Operation, Publish, Seed
from scenebook.store.changes.planned import PlannedChange
from scenebook.store.changes.reach import Pointers
from scenebook.store.read import catalog
from scenebook.store.transaction import read


@dataclass(frozen=True, slots=True)
class StoredVersion:
    """A draft or a numbered version, such as `greet@3` or `greet@latest`, as if activated."""

    ref: str


@dataclass(frozen=True, slots=True)
class SceneFolder:
    """A folder of scene files, as if seeded. A file that a seed would hold changes nothing."""

    path: Location
    syntax: str | None = None


@dataclass(frozen=True, slots=True)
class OpenRequest:
    """A change request, as if approved."""

    number: int


@dataclass(frozen=True, slots=True)
class UnsavedText:
    """The whole content of a new version, as if published."""

    scene: str
    content: Content


Candidate: TypeAlias = StoredVersion | SceneFolder | OpenRequest | UnsavedText | Sequence[Operation]


@dataclass(frozen=True, slots=True)
class Sides:
    """The registry before and after a change. Both snapshots outlive the transaction.

    Their renders are not counted or kept. A rollout that the change starts or widens is shown as
    its keys will see it: `after` serves the candidate to every caller. `names` are the scenes,
    variants and aliases that serve something else afterwards, and `moved` those of them that the
    change itself acts on. `title` says what it does, as in "Activate greet@3".
    """

    before: Snapshot
    after: Snapshot
    impact: Impact
    names: tuple[str, ...]
    moved: tuple[str, ...]
    title: str


def load_sides(registry: Registry, candidate: Candidate) -> Sides:
    """Plan a change, and return its two sides. Raises if the change could never be applied."""
    with planning(registry, candidate) as planned:
        return sides_of(registry, planned)


@contextmanager
def planning(registry: Registry, candidate: Candidate) -> Iterator[PlannedChange]:
    """Plan a change in a reading transaction, which lasts as long as the block.

    A change that would break callers is planned too, since trying it shows how.
    """
    if isinstance(candidate, SceneFolder):  # read first: on SQLite, writers wait for the block
        candidate = [
            Seed.of(
                [candidate.path],
                force=(),
                keep=(),
                syntax=candidate.syntax,
                source=None,
                prune=False,
            )
        ]
    with read(database_of(registry, "Trying a change"), consistent=True) as stored:
        planned = PlannedChange(stored, _operations_of(candidate, stored.connection))
        planned.check_valid()
        yield planned


def _operations_of(
    candidate: StoredVersion | OpenRequest | UnsavedText | Sequence[Operation],
    connection: Connection,
) -> Sequence[Operation]:
    """Return the operations that a candidate would apply. Raises for a closed request."""
    if not isinstance(candidate, OpenRequest):
        return _own_operations(candidate)
    request = read_request(connection, candidate.number)
    if not request.is_open:
        raise ConflictError(
            f"Request {request.number} was already {request.state}, so there is nothing to try."
        )
    return read_operations(read_payload(connection, request.number).operations)


def _own_operations(
    candidate: StoredVersion | UnsavedText | Sequence[Operation],
) -> Sequence[Operation]:
    """Return the operations of a candidate that needs no database to tell them."""
    match candidate:
        case StoredVersion(ref):
            return [Activate(ref=ref)]
        case UnsavedText(scene, content):
            return [Publish(scene=scene, content=content.values())]
    return candidate


def read_candidate(text: str, syntax: str | None = None) -> StoredVersion | SceneFolder:
    """Return the change that a command's argument names: a folder or a pack, or else a version."""
    is_folder = is_pack(text) or (text != "" and Path(text).is_dir())
    return SceneFolder(text, syntax) if is_folder else StoredVersion(text)


def as_json(candidate: Candidate) -> dict[str, Any] | None:
    """Return a candidate as JSON data for `from_json`, or None for a folder."""
    if isinstance(candidate, OpenRequest):
        return {"request": candidate.number}
    if isinstance(candidate, SceneFolder):
        return None
    operations = read_operations(list(_own_operations(candidate)))
    return {"operations": [stored_form(each) for each in operations]}


def from_json(data: Any) -> Candidate:
    """Return the change that `{"request": 4}` or `{"operations": [...]}` stands for."""
    match data:
        case {"request": int(number)}:
            return OpenRequest(number)
        case {"operations": operations}:
            return read_operations(operations)
    raise ScenebookError("Name a change by its `operations`, or by the number of its `request`.")


def sides_of(registry: Registry | None, planned: PlannedChange) -> Sides:
    """Return the sides of a planned change. Call it in that transaction, before the change is made.

    Both have the Registry's own `where` and workspace. With no Registry they have neither, and
    last only as long as the transaction.
    """
    poller = poller_of(registry) if registry else None

    def fetch(sql: str, parameters: Mapping[str, Any]) -> Sequence[Any]:
        if registry is None:
            return planned.stored.rows(sql, parameters)
        with read(database_of(registry, "Trying a change")) as stored:
            return stored.rows(sql, parameters)

    def snapshot(source: Source, release: int | None) -> Snapshot:
        layers = Layers({}, source, {}, ScenebookError)
        injections, where = (poller.injections, poller.where) if poller else (None, None)
        return Snapshot(ServedPrompts(layers, injections, release, where=where))

    summary = "; ".join(getattr(each, "summary", "seed a folder") for each in planned.operations)
    rows = planned.stored.rows(catalog.EVERYTHING)
    revision = catalog.revision_of(rows)
    before = catalog.Catalog(fetch, revision, catalog.read_entries(rows))
    return Sides(
        snapshot(before, revision.release),
        snapshot(_Changed(planned, before), None),
        planned.impact,
        tuple(sorted({name_of(effect) for effect in planned.impact.effects})),
        tuple(sorted(planned.reach.moved)),
        summary[:1].upper() + summary[1:],
    )


class _Changed:
    """A `Source` that shows the registry as a planned change would leave it.

    It copies the altered entries and versions out of the transaction, and reads the rest from
    `before`. A widened rollout's candidate is shown as the active version.
    """

    def __init__(self, planned: PlannedChange, before: Source) -> None:
        entries: dict[str, Entry | None] = {}
        self._versions: dict[Version, Definition | None] = {}
        for proposal in (step.proposal for step in planned.steps):
            entries |= proposal.changed
            self._versions |= dict.fromkeys(proposal.removed)
            for scene, added in proposal.added.items():
                self._versions |= {(scene, number): each for number, each in added.items()}
        for scene in {scene for scene, _ in self._versions}:
            self._versions[scene, None] = planned.after.version(scene, None)
        for name, entry in entries.items():
            if entry and entry.rollout and _is_widened(before.entry(name), entry):
                entries[name] = entry._replace(active=entry.rollout.candidate, rollout=None)
        self._entries = Entries(entries, before)
        self._before = before

    def entry(self, name: str) -> Entry | None:
        """Return what a name points to after the change, or None if there is no such name."""
        return self._entries.entry(name)

    def version(self, scene: str, number: int | None) -> Definition | None:
        """Return a scene's numbered version after the change, or its newest if `number` is None."""
        if (scene, number) in self._versions:
            return self._versions[scene, number]
        return self._before.version(scene, number)

    def names(self) -> Iterable[str]:
        return self._entries.names()


def _is_widened(before: Entry | None, after: Entry) -> bool:
    """Return whether a rollout gives its candidate to keys that did not get it before."""
    old_version, old_percent = Pointers.of(before).rollout or (None, 0)
    version, percent = Pointers.of(after).rollout or (None, 0)
    return percent > (old_percent if version == old_version else 0)
