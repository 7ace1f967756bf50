"""Reports or prunes the scenes and aliases whose files are gone."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from sqlalchemy import select

from scenebook.errors import ScenebookError, some_of
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.definition import Definition
from scenebook.prompts.references import parse_reference
from scenebook.prompts.source import Entry
from scenebook.prompts.variants import Variants
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.seed_memory import SeedMemory
from scenebook.store.changes.seed_plan import AliasPlan, Result, ScenePlan
from scenebook.store.read.seeds import SeedRecord
from scenebook.store.schema.tables import migrations


def source_to_prune(prune: bool, source: str | None) -> str | None:
    """Return the source to prune, or None without `prune`. Raise if the source has no name."""
    if prune and not source:
        raise ScenebookError(
            "Pruning needs a name for these folders, because another service may have one that "
            "is called the same. Give `--source NAME`, or `source=` in Python."
        )
    return source if prune else None


class GoneFiles:
    """The scenes and aliases that these folders once seeded, that are served but have no file."""

    def __init__(self, proposal: Proposal, memory: SeedMemory, files: Sequence[SceneFile]) -> None:
        self._proposal, self._memory = proposal, memory
        names = {name for file in files for name in (file.scene, *file.aliases)}
        groups = {file.group for file in files if file.group and not file.lone_path}
        # A migration does not note its folder; it is this one if they have scenes in common.
        migrated = {name for (name,) in proposal.stored.rows(select(migrations.c.scene))}
        migrated = migrated if groups and migrated & names else set()
        own = {
            name: record
            for name, record in sorted(memory.records.items())
            if record.source in groups or (record.source is None and name in migrated)
        }
        self._gone: dict[str, tuple[SeedRecord, Entry]] = {}
        for name in (name for name in own if name not in names):
            entry = proposal.entry(name) or Entry()
            if entry.active or entry.target:
                self._gone[name] = own[name], entry
            elif own[name].target:  # gone from both sides, so a new one of that name is new
                memory.forget(name)
        self._doubted = [
            group
            for group in sorted(groups)
            if names - own.keys()
            and sum(record.source == group for record, _ in self._gone.values())
            > sum(record.source == group for name, record in own.items() if name in names)
        ]
        self.warnings = [
            f"Most of what was seeded from a folder called {group!r} is not in this one. "
            "If they are two folders, give each a name of its own with `--source NAME`."
            for group in self._doubted
        ]

    def of_source(self, source: str | None) -> set[str]:
        """Return the names, among those whose files are gone, that this source seeded."""
        gone = self._gone.items()
        return {name for name, (record, _) in gone if source and record.source == source}

    def settle(
        self, source: str | None, force: Collection[str], keep: Collection[str]
    ) -> Iterator[ScenePlan | AliasPlan]:
        """Prune the names that `source` seeded, and yield a result for each name that has no file.

        A name is held, and not pruned, if it was changed in the database or something still uses
        it.
        """
        wanted = self.of_source(source)
        going = {name for name in wanted if name not in keep}
        if source in self._doubted and len(unasked := going - set(force)) > 1:
            raise ScenebookError(
                f"Most of what was seeded as {source!r} is not in this folder, which has new "
                f"scenes instead, and pruning would take {some_of(sorted(unasked))} out of "
                "service. If it is the right folder, seed it once without `--prune`."
            )
        reasons = {
            name: why for name in going if name not in force and (why := self._why_edited(name))
        }
        going -= reasons.keys()
        users = self._users(going)
        while used := {
            name: why for name in going if (why := _why_still_used(name, users[name], going))
        }:
            reasons |= used
            going -= used.keys()
        for name, (record, entry) in self._gone.items():
            result: Result = "missing"
            if name in going:
                result = "pruned"
                self._prune(name, entry)
            elif name in reasons:
                result = "held"
            elif name in wanted:
                result = "kept"
                self._memory.forget(name)
            reason = reasons.get(name)
            if record.target:
                target = record.target if result == "missing" else None
                yield AliasPlan(name, result, target, entry.target, reason)
            else:
                version = None if result == "pruned" else record.version
                yield ScenePlan(name, result, version, number_of(entry.active), reason=reason)

    def _prune(self, name: str, entry: Entry) -> None:
        """Propose to remove an alias or to disable a scene, and update its seed record."""
        if entry.target:
            self._proposal.set_alias(name, None)
            self._memory.forget(name)
        else:
            self._proposal.activate(name, None)
            self._memory.remember_pruned(name)

    def _why_edited(self, name: str) -> str | None:
        """Return the reason to hold a name that was changed in the database, or None."""
        record, entry = self._gone[name]
        seeded = self._proposal.version(name, record.version) if record.version else None
        if entry.active:
            is_as_seeded = (
                seeded is not None
                and entry.active.content.same_as(seeded.content)
                and not entry.rollout
            )
        else:
            is_as_seeded = entry.target == record.target
        if is_as_seeded:
            return None
        return (
            f"{name!r} has no file, but was changed in the database, so it is not pruned. Bring "
            f"it back with `scenebook pull`, or prune it with `--force {name}`."
        )

    def _users(self, names: set[str]) -> dict[str, list[tuple[str, str]]]:
        """Return the users of each name, as (user, words such as "is included by")."""
        proposal = self._proposal
        users: dict[str, list[tuple[str, str]]] = {name: [] for name in names}
        if not names:
            return users
        for alias, target in proposal.aliases_of(names).items():
            users[target].append((alias, "has the alias"))
        for name in names:
            variants = Variants(proposal, proposal.variants_of).of(name)
            users[name] += ((variant, "is the base of") for variant in variants)
        for scene in sorted({*proposal.includers(names), *proposal.changed}):
            entry = proposal.entry(scene) or Entry()
            served = [(scene, each) for each in entry.live()]
            # A label is served even when its scene is disabled.
            served += ((f"{scene}@{label}", each) for label, each in entry.labels.items())
            for ref, definition in served:
                for name in _included(definition) & names:
                    users[name].append((ref, "is included by"))
        return users


def _why_still_used(name: str, users: list[tuple[str, str]], going: set[str]) -> str | None:
    """Return the reason to hold a name that has a user which is not `going` too, or None."""
    staying = [(user, how) for user, how in users if user not in going]
    if not staying:
        return None
    user, how = staying[0]
    return f"{name!r} has no file, but {how} {user!r}, so it is not pruned. Change that first."


def _included(definition: Definition) -> set[str]:
    """Return the names that a version includes directly."""
    with suppress(ScenebookError):  # what does not compile includes nothing
        if definition.may_include():
            return {parse_reference(node.ref).scene for node in definition.parsed().includes}
    return set()
