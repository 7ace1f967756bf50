"""Lists scenes and versions, reading only those that are asked for."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import func, select

from scenebook.prompts.content import TEXT_FIELDS
from scenebook.prompts.source import Entries, Entry, SceneInfo, Source, base_of, list_scenes
from scenebook.store.read.bases import base_of_version
from scenebook.store.read.includers import active_includers, including
from scenebook.store.read.seeds import holds
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes, templates


@dataclass(frozen=True, slots=True)
class VersionInfo:
    """`note` is that of the release which stored it. A `draft` has never been served."""

    number: int
    author: str | None
    created_at: datetime
    note: str | None
    draft: bool


def read_scenes(
    stored: TransactionView, names: Collection[str] | None = None, loaded: Source | None = None
) -> list[SceneInfo]:
    """These scenes, or all, by name. A registry `loaded` in memory spares reading includers."""
    last = select(func.max(changes.c.id)).filter_by(action="activate").group_by(changes.c.scene)
    source: Source = stored
    if names is None:
        stored.load()
    else:
        source = _with_aliases(stored, names)
        last = last.where(changes.c.scene.in_(names))
    activations = select(changes.c.scene, changes.c.changed_at, changes.c.actor)
    since = {row[0]: row[1:] for row in stored.rows(activations.where(changes.c.id.in_(last)))}
    held = {name: record.version for name, record in holds(stored).items()}
    infos = list_scenes(source, loaded or stored)
    included = [name for info in infos for name in (info.scene, *info.aliases)]
    includers = active_includers(stored, included, loaded)
    listed = []
    for info in infos:
        at, by = since[info.scene] if info.enabled and info.scene in since else (None, None)
        own = {each for name in (info.scene, *info.aliases) for each in includers.get(name, ())}
        listed.append(
            replace(
                info,
                held_version=held.get(info.scene),
                activated_at=at,
                activated_by=by,
                included_by=tuple(sorted(own)),
                base_changed_from=_base_changed_from(stored, info),
            )
        )
    return listed


def _base_changed_from(stored: TransactionView, info: SceneInfo) -> int | None:
    """A variant is behind only in a text that it neither includes nor inherits from its base."""
    base, variant = base_of(stored, info.scene), (stored.entry(info.scene) or Entry()).active
    if not (base and base.active and variant):
        return None
    scene, steps = base.active.scene, stored.activations(base.active.scene).steps
    if len(steps) < 2 or including([(info.scene, "\n".join(variant.content.texts))], [scene]):
        return None
    created = select(func.max(changes.c.release)).filter_by(action="create", scene=info.scene)
    written_in = stored.rows(created.filter_by(version=variant.version))[0][0] or 0
    then = next((n for release, n, _ in reversed(steps) if n and release <= written_in), None)
    written_from = base_of_version(stored, info.scene, variant.version or 0)
    if written_from and written_from.scene == scene:  # it may have waited for its approval
        then = written_from.version
    old = stored.version(scene, then) if then else None
    replaced = [f for f in TEXT_FIELDS if variant.content.value(f) or not variant.extends]
    now = base.active.content
    return then if old and any(old.content.value(f) != now.value(f) for f in replaced) else None


def _with_aliases(stored: TransactionView, names: Collection[str]) -> Source:
    entries = {name: stored.entry(name) for name in names}
    while names:
        found = stored.aliases_of(names)
        names = found.keys() - entries.keys()
        entries |= {alias: Entry(target=found[alias]) for alias in names}
    return Entries(entries)


def count_newer(stored: TransactionView, scene: str, number: int) -> int:
    query = select(func.count()).where(templates.c.scene == scene, templates.c.version > number)
    return int(stored.rows(query)[0][0])


def read_numbers(stored: TransactionView, scene: str, skip: int, most: int) -> list[int]:
    """A page of the scene's version numbers, newest first."""
    query = select(templates.c.version).filter_by(scene=scene).order_by(templates.c.version.desc())
    return [number for (number,) in stored.rows(query.offset(skip).limit(most))]


def read_versions(
    stored: TransactionView, scene: str, numbers: Collection[int]
) -> list[VersionInfo]:
    """Newest first."""
    events = changes.c.scene == scene, changes.c.version.in_(numbers)
    created = select(changes.c.version, changes.c.note).where(changes.c.action == "create", *events)
    notes = {row.version: row.note for row in stored.rows(created.order_by(changes.c.id))}
    used = select(changes.c.version).where(changes.c.action.in_(("activate", "rollout")), *events)
    served = {number for (number,) in stored.rows(used.distinct())}
    rows = stored.rows(
        select(templates.c.version, templates.c.created_by, templates.c.created_at)
        .where(templates.c.scene == scene, templates.c.version.in_(numbers))
        .order_by(templates.c.version.desc())
    )
    return [
        VersionInfo(number, author, created_at, notes.get(number), draft=number not in served)
        for number, author, created_at in rows
    ]
