"""Reads scenes, versions and releases for someone who is looking through the registry."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from scenebook.errors import ScenebookError, SceneNotFoundError, TemplateError
from scenebook.features.history import Release, read_releases
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.explain import Part, explain
from scenebook.prompts.linker import Linker, choice_of
from scenebook.prompts.metrics import GuardMetrics
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.references import Reference, checked_name
from scenebook.prompts.source import (
    Entry,
    SceneInfo,
    Source,
    follow_aliases,
    read_reference,
    resolve,
)
from scenebook.prompts.variants import Variants, Where
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.proposal import number_of, rollback_target
from scenebook.store.read.ended_rollouts import EndedRollout, ended_rollouts
from scenebook.store.read.history import Change, last_activation, last_releases, names_in_history
from scenebook.store.read.listing import (
    VersionInfo,
    count_newer,
    read_numbers,
    read_scenes,
    read_versions,
)
from scenebook.store.read.names import scene_of
from scenebook.store.read.protection import read_protections
from scenebook.store.read.seeds import DECLINED as DECLINED
from scenebook.store.read.seeds import SeedRecord, holds
from scenebook.store.read.usage import read_guard_metrics
from scenebook.store.read.view import TransactionView
from scenebook.store.repository import row_of
from scenebook.store.schema.models import PromptTemplate
from scenebook.store.schema.tables import changes, templates
from scenebook.store.transaction import read

_NEARBY = 50  # versions offered to choose from, on each side of the one in view


class VersionPage(NamedTuple):
    """Versions, newest first, with a version on each of the two pages beside this one."""

    versions: list[VersionInfo]
    newer: int | None
    older: int | None


class ShownVersion(NamedTuple):
    """The version that a caller gets, with `parts` that explain how each piece was chosen.

    If it does not compile, `prompt` is None and `error` says why.
    """

    row: PromptTemplate
    content: Content
    prompt: Prompt | None
    parts: list[Part]
    has_variants: bool
    error: TemplateError | None = None


class HeldAlias(NamedTuple):
    """A change to an alias that a deploy held back, because the alias was edited in the database.

    The deploy would point it at `wanted`, or remove it if that is None. It now points at `current`.
    `scenes` are the scenes that those two lead to.
    """

    name: str
    wanted: str | None
    current: str | None
    scenes: set[str]


class Records:
    """The queries of pages and commands, over one transaction. Open it with `reading`."""

    def __init__(self, stored: TransactionView) -> None:
        self.stored = stored

    def scene_of(self, name: str) -> str:
        """Return the scene that a name or an alias leads to.

        A stored name is accepted even if it is invalid, since SQL can write one.
        """
        is_stored = "\0" not in name and self.stored.entry(name)
        return follow_aliases(self.stored, name if is_stored else checked_name(name))[0]

    def is_deleted(self, name: str) -> bool:
        """Return whether a name has a history, but no versions and no alias any more."""
        if "\0" in name or ((entry := self.stored.entry(name)) and not entry.deleted):
            return False
        return bool(last_releases(self.stored, frozenset([name]), 1, None))

    def is_deleted_version(self, scene: str, number: int) -> bool:
        """Return whether the scene once had a version of this number, and no longer does."""
        return not self.stored.version(scene, number) and number <= self.stored.last_number(scene)

    def active(self, scene: str) -> int:
        """Return the number of the scene's active version, or 0 if it has none."""
        entry = self.stored.entry(scene)
        return (number_of(entry.active) if entry else None) or 0

    def is_or_became_active(self, scene: str, number: int, since: datetime) -> bool:
        """Return whether a version is active, or has been activated since a moment."""
        query = select(changes.c.id).filter_by(action="activate", scene=scene, version=number)
        lately = query.where(changes.c.changed_at >= since).limit(1)
        return self.active(scene) == number or bool(self.stored.rows(lately))

    def version(self, ref: str) -> Definition:
        """Return the version that a reference such as `greet@staging` names."""
        return resolve(self.stored, read_reference(self.stored, ref))

    def content(self, scene: str, number: int) -> Content:
        return resolve(self.stored, Reference(scene, number)).content

    def prompt(self, scene: str, number: int) -> Prompt:
        """Return a version with its includes, ready to render."""
        return Prompt(Linker(self.stored).link(resolve(self.stored, Reference(scene, number))))

    def compile_problem(self, scene: str, number: int) -> str | None:
        """Return why a version does not compile, or None if it does.

        Raw SQL can store such a version, and an included scene can go away.
        """
        try:
            self.prompt(scene, number)
        except TemplateError as error:
            return str(error)
        return None

    def rows(self, name: str) -> list[PromptTemplate]:
        """Return every version of the scene that a name leads to, oldest first."""
        query = select(PromptTemplate).filter_by(scene=scene_of(self.stored, name))
        with Session(self.stored.connection) as session:
            return list(session.scalars(query.order_by(PromptTemplate.version)))

    def newest(self, scene: str) -> int:
        """Return the scene's highest version number."""
        return read_numbers(self.stored, scene, 0, 1)[0]

    def numbers_near(self, scene: str, number: int, *others: int | None) -> list[int]:
        """Return version numbers for a menu, newest first.

        They are the neighbours of `number`, the newest and the active version, and `others`.
        """
        skip = max(count_newer(self.stored, scene, number) - _NEARBY, 0)
        nearby = read_numbers(self.stored, scene, skip, 2 * _NEARBY + 1)
        chosen = {*nearby, self.newest(scene), self.active(scene), *others}
        return sorted(filter(None, chosen), reverse=True)

    def scenes(self, names: Collection[str], live: Source) -> list[SceneInfo]:
        """Describe these scenes. `live` is the registry in memory, which spares reading texts."""
        return read_scenes(self.stored, names, live) if names else []

    def version_page(self, scene: str, number: int, size: int) -> VersionPage:
        """Return the page of `size` versions that holds version `number`."""
        position = count_newer(self.stored, scene, number)
        start = position - position % size
        listed = read_numbers(self.stored, scene, max(start - 1, 0), size + 2)
        newer = listed.pop(0) if start else None
        older = listed[size] if len(listed) > size else None
        return VersionPage(read_versions(self.stored, scene, listed[:size]), newer, older)

    def draft_note(self, scene: str, number: int) -> str | None:
        """Return the note with which a version was stored, if it has never been served."""
        found = read_versions(self.stored, scene, [number])
        return next((each.note for each in found if each.draft), None)

    def show(
        self, ref: str, where: Where | None = None, rollout_key: object = None
    ) -> ShownVersion:
        """Return the version that a reference means for a caller, even if it does not compile."""
        variants = Variants(self.stored, self.stored.variants_of)
        linker = Linker(self.stored, choice=choice_of(variants, where, rollout_key))
        prompt, error = None, None
        try:
            prompt = linker.get(ref)
        except TemplateError as raised:
            error = raised
        definition = self.version(prompt.ref if prompt else ref)
        parts = explain(ref, linked_of(prompt), self.stored, variants) if prompt else []
        row = row_of(definition, self.stored, None)
        has_variants = bool(variants.of(definition.scene))
        return ShownVersion(row, definition.content, prompt, parts, has_variants, error)

    def protected_patterns(self) -> list[str]:
        return list(read_protections(self.stored.connection))

    def holds(self) -> dict[str, SeedRecord]:
        """Return the changes that deploys have held back, by the name of the scene or alias."""
        return holds(self.stored)

    def held_aliases(self) -> list[HeldAlias]:
        """Return the changes to aliases that deploys have held back."""
        found = []
        for name, held in self.holds().items():
            if held.version:  # a scene, not an alias
                continue
            current, scenes = (self.stored.entry(name) or Entry()).target, set()
            for target in filter(None, (held.target, current)):
                with suppress(SceneNotFoundError):
                    scenes.add(follow_aliases(self.stored, target)[0])
            found.append(HeldAlias(name, held.target, current, scenes))
        return found

    def ended_rollouts(self) -> dict[str, dict[int, EndedRollout]]:
        """Return the rollouts that were ended for their guard metrics, by scene and version."""
        return ended_rollouts(self.stored)

    def guard_metrics(self, scene: str) -> GuardMetrics:
        """Return the guard metrics of the scene's last rollout, which the next one keeps."""
        return read_guard_metrics(self.stored.connection, scene)

    def last_activation(self, scene: str) -> Change | None:
        """Return the change that last made a version of the scene active."""
        return last_activation(self.stored, scene)

    def releases(self, scene: str | None, most: int, before: int | None) -> list[Release]:
        """Return up to `most` releases that changed a scene, or any scene, newest first."""
        names = names_in_history(self.stored, scene)
        return read_releases(self.stored, names, last_releases(self.stored, names, most, before))

    def rollback_target(self, scene: str) -> int | None:
        """Return the number of the version that a rollback would activate, if any."""
        return number_of(rollback_target(self.stored, scene))

    def latest_release(self, number: int | None, scene: str | None) -> Release | None:
        """Return release `number`, or None if a later release has changed the scene.

        With no `scene`, any later release counts.
        """
        names = frozenset([scene]) if scene else None
        if not number or last_releases(self.stored, names, 1, None) > [number]:
            return None
        return next(iter(read_releases(self.stored, None, [number])), None)


def name_problem(scene: str) -> str | None:
    """Return why a version cannot be stored under this name, or None if it can."""
    try:
        usual = checked_name(scene)
    except ScenebookError as error:
        return str(error)
    return None if usual == scene else f"The library spells it {usual!r}."


@contextmanager
def reading(prompts: Registry) -> Iterator[Records]:
    """Open a read transaction on the Registry's database, and yield its Records."""
    with read(database_of(prompts, "Browsing")) as stored:
        yield Records(stored)


@dataclass(frozen=True, slots=True)
class VersionSummary:
    version: int
    created_at: datetime
    meta: Any


@dataclass(frozen=True, slots=True)
class SceneVersions:
    """A scene's versions, oldest first. `entry` says which are active or labelled."""

    name: str
    entry: Entry | None
    versions: list[VersionSummary]


def list_scene_versions(registry: Registry, scene: str | None = None) -> list[SceneVersions]:
    """Return every scene's versions, or those of one `scene`, by name and without their texts."""
    columns = templates.c
    query = select(columns.scene, columns.version, columns.created_at, columns.meta)
    versions = defaultdict(list)
    with read(database_of(registry, "Listing versions")) as stored:
        stored.load()
        for name, *summary in stored.rows(query.order_by(columns.version)):
            if scene in (None, name) and stored.sees(name):
                versions[name].append(VersionSummary(*summary))
        return [
            SceneVersions(name, stored.entry(name), versions[name]) for name in sorted(versions)
        ]
