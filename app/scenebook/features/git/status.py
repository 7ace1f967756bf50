"""Compares a folder of scene files with the database, each against what they last shared."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from scenebook.errors import ScenebookError, SceneNotFoundError, raise_problems
from scenebook.files.folders import folder_name, is_pack, load_sources
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.store.db.database import Database, Target
from scenebook.store.read.history import Change, ChangeRange, read_activations, read_page
from scenebook.store.read.seeds import (
    SeedRecord,
    describe_hold,
    holds,
    is_held,
    last_seeded,
    load_seeded,
    merge_base,
    prune_key,
    read_records,
)
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read

State = Literal["same", "file ahead", "database ahead", "both", "file only", "database only"]

_STATES: dict[tuple[bool, bool], State] = {
    (False, False): "same",
    (True, False): "file ahead",
    (False, True): "database ahead",
    (True, True): "both",
}


@dataclass(frozen=True, slots=True)
class SceneStatus:
    """How one scene's file compares with its active version.

    `base` is the version that both last shared. `edits` are the database's changes that the file
    lacks, oldest first. `aliases` are the aliases that the file should list. `obstacle` says why
    something cannot be pulled.
    """

    scene: str
    state: State
    file: SceneFile | None = None
    active: Definition | None = None
    base: Definition | None = None
    aliases: tuple[str, ...] = ()
    edits: tuple[Change, ...] = ()
    obstacle: str | None = None

    @property
    def file_was_deleted(self) -> bool:
        """Whether the file is gone, while the database still has the content last seeded."""
        base, active = self.base, self.active
        return not self.file and bool(base and active and base.content.same_as(active.content))


class FolderStatus(NamedTuple):
    """How a folder and the database compare.

    `elsewhere` counts the scenes that are left out, by the other source that seeded them. `holds`
    explains each scene or alias whose change a deploy held back.
    """

    scenes: list[SceneStatus]
    elsewhere: Counter[str]
    holds: dict[str, str]


def compare_folder(
    url: Target, folder: Path, *, source: str | None = None, syntax: str | None = None
) -> FolderStatus:
    """Compare every scene of a folder with the database.

    `source` is the name under which the folder is seeded. By default it is worked out.
    """
    if not folder.is_dir():
        raise ScenebookError(f"{str(folder)!r} is not a folder. Give the one that you seed.")
    files, problems = load_sources([folder], syntax, may_be_empty=True)
    raise_problems(problems)
    with Database(url) as database, read(database, consistent=True) as stored:
        stored.load()
        records = read_records(stored)
        load_seeded(stored, records)
        name = source or _source_of(files, records) or folder_name(folder)
        return _Comparing(stored, records, files, name).status()


def _source_of(files: list[SceneFile], records: dict[str, SeedRecord]) -> str | None:
    """Return the source name under which most of these files were seeded, or None."""
    sources = Counter(records.get(file.scene, SeedRecord()).source for file in files)
    del sources[None]
    if not sources:
        return None
    source, count = sources.most_common(1)[0]
    if source and not is_pack(source) and count > len(files) / 2:
        return source
    return None


@dataclass
class _AliasChanges:
    """The differences in one scene's aliases.

    `merged` are the aliases that its file should list. `in_file` says whether the file changed any,
    and `in_database` names those that the database changed.
    """

    merged: list[str] = field(default_factory=list)
    in_file: bool = False
    in_database: list[str] = field(default_factory=list)
    obstacle: str | None = None


class _Comparing:
    """Compares the files of one source with the database. `status` gives the result."""

    def __init__(
        self,
        stored: TransactionView,
        records: dict[str, SeedRecord],
        files: list[SceneFile],
        source: str,
    ) -> None:
        self._stored, self._records, self._source = stored, records, source
        self._files = {file.scene: file for file in files}
        self._listed = {alias: file.scene for file in files for alias in file.aliases}
        self._entries = {name: stored.entry(name) or Entry() for name in stored.names()}
        self._activations = read_activations(stored, filter(self._differs, self._entries))
        self._aliases: dict[str | None, _AliasChanges] = defaultdict(_AliasChanges)
        seeded = (name for name, record in records.items() if record.target)
        targets = (name for name, entry in self._entries.items() if entry.target)
        for alias in sorted({*self._listed, *seeded, *targets} - self._files.keys()):
            self._compare_alias(alias)

    def status(self) -> FolderStatus:
        scenes = [self._with_file(file) for file in self._files.values()]
        elsewhere: Counter[str] = Counter()
        for name, entry in self._entries.items():
            if entry.active and name not in self._files:
                if other := self._other_source(name):
                    elsewhere[other] += 1
                else:
                    scenes.append(self._without_file(name, entry.active))
        held = {
            name: describe_hold(self._stored, name, record)
            for name, record in holds(self._stored).items()
            if not self._other_source(name)
        }
        return FolderStatus(sorted(scenes, key=lambda each: each.scene), elsewhere, held)

    def _differs(self, name: str) -> bool:
        """Return whether a scene's file and its active version differ, or only one is there."""
        file, active = self._files.get(name), self._entries[name].active
        if file is None:
            return active is not None and not self._other_source(name)
        return not (active and active.content.same_as(file.content))

    def _with_file(self, file: SceneFile) -> SceneStatus:
        """Compare a scene that has a file."""
        name, aliases = file.scene, self._aliases[file.scene]
        entry = self._entries.get(name)
        active = entry.active if entry else None
        if not entry or entry.target or (not active and prune_key(name) in self._records):
            return SceneStatus(name, "file only", file)
        obstacle = aliases.obstacle
        base = active
        if not (active and active.content.same_as(file.content)):
            base = merge_base(self._stored, self._records, name, file.content)
            other = self._other_source(name)
            if other and not is_pack(other):
                why = f"It was seeded from {other!r}. If that is this folder, say so with --source."
                return SceneStatus(name, "both", file, active, obstacle=why)
        if not active and is_held(self._stored, self._records, name):
            obstacle = "It is held, and no version of it is active."
        elif not active:
            obstacle = "It is disabled. Activate it again, or delete its file."
        in_file = not (base and base.content.same_as(file.content))
        in_database = not (base and active and base.content.same_as(active.content))
        state = _STATES[in_file or aliases.in_file, in_database or bool(aliases.in_database)]
        edits = (*(self._edits(name, base) if in_database else ()), *self._alias_edits(aliases))
        return SceneStatus(name, state, file, active, base, tuple(aliases.merged), edits, obstacle)

    def _without_file(self, name: str, active: Definition) -> SceneStatus:
        """Describe an active scene that has no file."""
        is_ours = self._records.get(name, SeedRecord()).source == self._source
        base = last_seeded(self._stored, self._records, name) if is_ours else None
        aliases = self._stored.aliases_of([name]).keys() - {*self._listed, *self._files}
        owner = self._listed.get(name)
        obstacle = f"The file of {owner!r} has that name as an alias." if owner else None
        edits = self._edits(name, base)
        return SceneStatus(
            name, "database only", None, active, base, tuple(sorted(aliases)), edits, obstacle
        )

    def _compare_alias(self, alias: str) -> None:
        """Compare an alias's target in the files, in the database and as last seeded."""
        file, database = self._listed.get(alias), self._entries.get(alias, Entry()).target
        seeded = self._records.get(alias, SeedRecord()).target
        with suppress(SceneNotFoundError):  # a file lists an alias of an alias as its own
            if file and database and follow_aliases(self._stored, alias)[0] == file:
                database = file
        merged = file
        is_disputed = file is not None and (
            is_held(self._stored, self._records, alias) or seeded not in (file, database)
        )
        if file != database and (file or not self._other_source(alias)):
            for changes in (self._aliases[scene] for scene in {file, database}):
                if is_disputed or database == seeded:
                    changes.in_file = True
                if is_disputed or database != seeded:
                    changes.in_database.append(alias)
                if is_disputed:
                    changes.obstacle = (
                        f"The alias {alias!r} was changed on both sides. Change it in the file, "
                        f"or seed with `--force {alias}`."
                    )
            merged = file if is_disputed or database == seeded else database
        self._aliases[merged].merged.append(alias)

    def _other_source(self, name: str) -> str | None:
        """Return the source that seeded a name, or None if that is this folder or nothing."""
        source = self._records.get(name, SeedRecord()).source
        return source if source != self._source else None

    def _edits(self, scene: str, base: Definition | None) -> tuple[Change, ...]:
        """Return the scene's activations and disablings since `base`, oldest first."""
        edits = []
        for change in self._activations.get(scene, ()):
            if change.action == "activate" and base and change.version == base.version:
                break
            edits.append(change)
        return tuple(reversed(edits))

    def _alias_edits(self, aliases: _AliasChanges) -> Iterator[Change]:
        """Yield the last change to each alias that was changed in the database."""
        for alias in aliases.in_database:
            yield from read_page(self._stored, ChangeRange(frozenset([alias])), 1)[0]
