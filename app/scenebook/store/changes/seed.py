"""Three-way seeding: compares each file with what was last seeded and with what is active."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from shlex import quote

from sqlalchemy import select

from scenebook.errors import ScenebookError, TemplateError, did_you_mean, raise_problems
from scenebook.files.folders import Loaded, is_pack
from scenebook.files.lint import check_syntax_is_kept
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.definition import Definition
from scenebook.prompts.references import checked_label, checked_name
from scenebook.prompts.source import Entry
from scenebook.store.changes import guard
from scenebook.store.changes.lone_file import place_file
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.prune import GoneFiles
from scenebook.store.changes.rename import alias_into_scene, scene_into_alias
from scenebook.store.changes.seed_memory import SeedMemory
from scenebook.store.changes.seed_plan import AliasPlan, Plan, Result, ScenePlan
from scenebook.store.read.includers import followed_as_latest
from scenebook.store.read.seeds import (
    DECLINED,
    SeedRecord,
    contains_change,
    is_declined,
    last_seeded,
    lost_edit_warning,
    purged_field,
    read_purges,
    would_end_rollout,
    would_lose_edit,
)
from scenebook.store.schema.tables import changes


def propose_seed(
    proposal: Proposal,
    loaded: Loaded,
    force: Collection[str] = (),
    keep: Collection[str] = (),
    prune: str | None = None,
) -> Plan:
    """Propose the changes that bring the files into the registry, and return their plan.

    `force` names the scenes whose file must win, and `keep` those whose edit must. `prune` is the
    source whose scenes are disabled once their files are gone.

    A file that would break callers only because another file is held is held too, so the seed is
    planned again until no more such files are found.
    """
    forced, kept = _names(force), _names(keep)
    waiting: set[str] = set()
    while True:
        plan = _Seeding(proposal, loaded, forced, kept, waiting).plan(prune)
        held = {each.scene for each in plan if each.result == "held" and each.version}
        changed = {*plan.changed} - forced - waiting if held else set()
        failing = changed & guard.breaking_names(proposal) if changed else set()
        if not failing:
            return plan
        as_written = Proposal(proposal.before)
        _Seeding(as_written, loaded, forced | held, kept - held, set()).plan(prune)
        failing -= guard.breaking_names(as_written)
        if not failing:
            return plan
        waiting |= failing
        proposal.clear()


class _Seeding:
    """One pass over the files. `waiting` are the scenes whose file needs one that is held."""

    def __init__(
        self, proposal: Proposal, loaded: Loaded, force: set[str], keep: set[str], waiting: set[str]
    ) -> None:
        self._proposal, self._force, self._keep, self._waiting = proposal, force, keep, waiting
        self._problems = list(loaded.problems)
        self._doubts: dict[str, str] = {}
        self._memory = SeedMemory(proposal)
        self._records = self._memory.records
        self._purges = read_purges(proposal.stored)
        self._files = sorted(map(self._placed, loaded.files), key=lambda file: file.scene)

    def plan(self, prune: str | None) -> Plan:
        """Propose each file's scene and aliases, settle those whose files are gone, and report."""
        proposal, files, force, keep = self._proposal, self._files, self._force, self._keep
        names = {name for file in files for name in (file.scene, *file.aliases)}
        proposal.stored.load(names)
        self._memory.remember_folders(files)
        scenes = [plan for file in files if (plan := self._plan_scene(file))]
        aliases = [
            alias
            for file in files
            for name in file.aliases
            if (alias := self._plan_alias(name, file))
        ]
        if self._problems:
            raise_problems(self._problems + guard.compile_problems(proposal))
        if both := force & keep:
            raise ScenebookError(f"{min(both)!r} cannot be both forced and kept. Choose one.")
        gone = GoneFiles(proposal, self._memory, files)
        if unknown := (force | keep) - names - gone.of_source(prune):
            name = min(unknown)
            raise ScenebookError(
                f"Cannot {'force' if name in force else 'keep'} {name!r}: no file of this seed "
                f"has that name.{did_you_mean(name, names)}"
            )
        for each in gone.settle(prune, force, keep):
            if isinstance(each, AliasPlan):
                aliases.append(each)
            else:
                scenes.append(each)
        # To prune, these folders were given a name of their own already.
        return Plan(tuple(scenes), tuple(aliases), () if prune else tuple(gone.warnings))

    def _placed(self, file: SceneFile) -> SceneFile:
        """Return the file with its scene and source filled in, if it was named without a folder."""
        if file.lone_path is None:
            return file
        scene, source, doubt = place_file(self._proposal, self._records, file.lone_path)
        if doubt and not file.group:
            self._doubts[scene] = doubt
        return replace(file, scene=checked_name(scene), group=file.group or source)

    def _plan_scene(self, file: SceneFile) -> ScenePlan | None:
        """Propose what one file does to its scene, and return the result, such as held."""
        proposal, name = self._proposal, file.scene
        record, old_name = self._records.get(name), name
        if (target := (proposal.entry(name) or Entry()).target) is not None:
            rival = self._rival(file, record)
            if name not in self._force and (rival or not (record and record.target == target)):
                whose = f"that {rival}" if rival else "in the database"
                reason = (
                    f"{name!r} is an alias of {target!r} {whose}, so its file is held back. Rename "
                    f"the file, or let it replace the alias with `--force {quote(name)}`."
                )
                return ScenePlan(name, "held", None, None, reason=reason)
            old_name, record = self._replace_alias(file)
        entry = proposal.entry(name)
        active = entry.active if entry else None
        last = proposal.version(name, record.version) if record and record.version else None
        self._import_versions(file)
        returned = active is None and self._memory.was_pruned(name)
        wanted = returned or (name in self._force and not _has(active, file))
        if (
            record
            and last
            and _has(last, file)
            and not wanted
            and not self._memory.is_held(name, record)
        ):
            # A declined version stays on record as held, for the day that choice is undone.
            held = record.held and is_declined(entry, record)
            self._memory.remember(
                name, SeedRecord(last.version, None, held, file.group or record.source)
            )
            if target is not None and last.version == number_of(active):
                return ScenePlan(name, "created", last.version, None)  # renamed, and no more
            return ScenePlan(name, "unchanged", last.version, number_of(active))
        if name not in self._force and (field := self._purged_field(file)):
            reason = (
                f"The {field} of {name!r} holds text that was purged, so its file is held back and "
                "not stored. Take the secret out; or, if none is there, use "
                f"`--force {quote(name)}`."
            )
            return ScenePlan(name, "held", None, number_of(active), reason=reason)
        if name in self._waiting:
            reason = (
                f"{name!r} builds on a file that is held, and would fail without that file's "
                "change. So it is held back too. Settle the other hold, and seed again."
            )
            before = active.content if active else None
            return ScenePlan(name, "held", None, number_of(active), before, file.content, reason)

        try:
            check_syntax_is_kept(file, None if _has(active, file) else last or active)
        except TemplateError as error:
            self._problems.append(error)
        definition = proposal.add_or_reuse(name, file.content, file.origin)
        rival = self._rival(file, record)
        result: Result
        why = None
        # A downgrade that disables a scene's first version leaves a blank record.
        taken_back = active is None and record is not None and record.is_blank
        if entry is None or entry.deleted or taken_back:
            result = "created"
        elif name in self._force or returned or _has(active, file):
            result = "updated"
        elif name in self._keep:
            result = "kept"
        elif why := self._why_held(file, rival, old_name):
            result = "kept" if not rival and self._is_merged(file) else "held"
        else:
            result = "updated"
        if result == "updated" and name in self._force:
            lost = lost_edit_warning(proposal.stored, self._records, name, file.content)
            if lost:
                proposal.warnings.append(lost)
        if result in ("created", "updated"):
            proposal.activate(name, definition)
        if result in ("created", "updated") or not rival:  # else it stays its own source's
            declines = result == "kept" and name in self._keep
            if declines or (record and is_declined(entry, record)):
                proposal.set_label(name, DECLINED, definition if declines else None)
            source = file.group or (record.source if record else None)
            self._memory.remember(
                name, SeedRecord(definition.version, None, declines or result == "held", source)
            )
        self._keep_latest_right(name)
        return ScenePlan(
            name,
            result,
            definition.version,
            number_of(active),
            active.content if active else None,
            file.content,
            why if result == "held" else None,
        )

    def _keep_latest_right(self, scene: str) -> None:
        """Make sure that includes of `scene@latest` get the text that this seed means to serve.

        `@latest` is the highest version, active or not. So a held file, stored as v5, would go live
        through them, and a file that returns to v2 would not. Where that would happen, a copy of
        the intended text is added as the next version.
        """
        if scene not in self._followed:
            return
        proposal = self._proposal
        before, now = (each.entry(scene) or Entry() for each in (proposal.before, proposal))
        is_unmoved = number_of(before.active) == number_of(now.active)
        wanted = proposal.before.version(scene, None) if is_unmoved else now.active
        if wanted and not _has(proposal.version(scene, None), wanted):
            proposal.put_copy(Definition(scene, proposal.last_number(scene) + 1, wanted.content))

    @cached_property
    def _followed(self) -> set[str]:
        """The scenes that some version includes as `@latest`."""
        return followed_as_latest(self._proposal.stored)

    def _replace_alias(self, file: SceneFile) -> tuple[str, SeedRecord | None]:
        """Rename a scene to its alias, and return its old name and its record."""
        old_name = alias_into_scene(self._proposal, file.scene)
        record = self._records.get(old_name)
        if old_name in file.aliases:
            scene_into_alias(self._proposal, old_name, file.scene)
        if record:
            record = record._replace(held=self._memory.is_held(old_name, record))
        return old_name, record

    def _why_held(self, file: SceneFile, rival: str | None, stored_name: str) -> str | None:
        """Return the reason to hold a changed file back, or None if it can be activated."""
        name, stored = file.scene, self._proposal.stored
        entry = stored.entry(stored_name) or Entry()
        if rival or would_lose_edit(stored, self._records, stored_name, file.content):
            return _hold_reason(name, rival, can_merge=bool(entry.active))
        if would_end_rollout(entry, file.content):
            return (
                f"{name!r} has a rollout, which its file would end, so the file is held back. "
                f"Seed again when the rollout is over, or end it now with `--force {quote(name)}`."
            )
        return None

    def _is_merged(self, file: SceneFile) -> bool:
        """Return whether the active version already has the file's change, along with its own."""
        stored = self._proposal.stored
        active = (stored.entry(file.scene) or Entry()).active
        return contains_change(active, last_seeded(stored, self._records, file.scene), file.content)

    def _purged_field(self, file: SceneFile) -> str | None:
        """Return the file's field that holds purged text, unless an equal version is stored."""
        field = purged_field(self._purges, file.content)
        return None if field and self._proposal.equal_version(file.scene, file.content) else field

    def _rival(self, file: SceneFile, record: SeedRecord | None) -> str | None:
        """Return why the stored scene of this name may be another folder's, or None.

        A scene that came from a pack has no such claim, so any file may replace it.
        """
        owner = record.source if record else None
        without_folder = re.sub(":.*/", ":", file.group or "")  # as 0.2 stored a lone file's
        if owner and owner not in (file.group, without_folder) and not is_pack(owner):
            return f"was seeded from {owner!r}, and this file is from {file.group or 'elsewhere'!r}"
        return self._doubts.get(file.scene)

    def _import_versions(self, file: SceneFile) -> None:
        """Store the earlier versions that an imported file brings, with their labels.

        A label that the scene has had before moves only to a version that is new.
        """
        proposal = self._proposal
        for content, labels in file.versions:
            if self._purged_field(replace(file, content=content)):
                continue
            definition = proposal.add_or_reuse(file.scene, content, file.origin)
            for label in map(checked_label, labels):
                had = select(changes.c.id).filter_by(action="label", scene=file.scene, label=label)
                if proposal.is_new(definition) or not proposal.stored.rows(had.limit(1)):
                    proposal.set_label(file.scene, label, definition)

    def _plan_alias(self, name: str, file: SceneFile) -> AliasPlan | None:
        """Decide what becomes of one alias that a file names, and propose it."""
        scene = self._proposal.entry(file.scene)
        if scene is None or scene.deleted or scene.target is not None:
            return None  # its file was held back, and not stored
        entry = self._proposal.entry(name) or Entry(deleted=True)
        if entry.target is None and not entry.deleted:
            reason = (
                f"{name!r} is a scene in the database, so it cannot be an alias. To rename that "
                f"scene, seed it with the alias {file.scene!r} first. If it is a copy, run "
                f"`scenebook alias {name} {file.scene} --replace`. Or choose another name."
            )
            self._problems.append(file.error(reason, "aliases"))
            return None
        record = self._records.get(name)
        last, current = record.target if record else None, entry.target
        forced = current != file.scene and not self._force.isdisjoint((name, file.scene))
        result: Result
        if record and last == file.scene and not forced and not self._memory.is_held(name, record):
            result = "unchanged"
        elif current is None and (last is None or forced):
            result = "created"
        elif forced or current == file.scene:
            result = "updated"
        elif name in self._keep:
            result = "kept"
        else:
            result = "updated" if current == last and not self._rival(file, record) else "held"
        if result in ("created", "updated") and current != file.scene:
            self._proposal.set_alias(name, file.scene)
        rival = self._rival(file, record) if result in ("held", "kept") else None
        if not rival:
            self._memory.remember(name, SeedRecord(None, file.scene, result == "held", file.group))
        was = (self._proposal.before.entry(name) or Entry()).target
        why = _hold_reason(name, rival) if result == "held" else None
        return AliasPlan(name, result, file.scene, was, why)


def _names(given: Collection[str]) -> set[str]:
    """Return the names as a set. A single string is one name."""
    return {given} if isinstance(given, str) else set(given)


def _has(version: Definition | None, other: SceneFile | Definition) -> bool:
    """Return whether the version exists and has the same content as `other`."""
    return version is not None and version.content.same_as(other.content)


def _hold_reason(name: str, rival: str | None, *, can_merge: bool = False) -> str:
    """Return the message for a held file, with the ways to settle the hold."""
    if rival:
        return (
            f"{name!r} {rival}, so the file is held back. Rename it if it is another scene, or "
            f"let it take over with `--force {quote(name)}`."
        )
    take = "Merge the two with `scenebook pull`, take" if can_merge else "Take"
    return (
        f"{name!r} was changed in the database, so its file is held back. {take} the file with "
        f"`--force {quote(name)}`, or keep the change with `--keep {quote(name)}`."
    )
