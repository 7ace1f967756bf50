"""Lists scenes and versions, reading only those that are asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import func, select

from scenebook.prompts.content import TEXT_FIELDS
from scenebook.prompts.include_search import active_texts, including
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Entries, Entry, SceneInfo, Source, base_of, list_scenes
from scenebook.store.read.includers import active_texts_mentioning
from scenebook.store.read.scene_facts import LAST_ACTIVATIONS, with_facts
from scenebook.store.read.seeds import holds
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import bases, changes, templates
from scenebook.store.schema.upgrades import has_table

_ACTIVATIONS_OF_WANTED = LAST_ACTIVATIONS.format("scene IN (SELECT scene FROM wanted)")
_OF_ACTIVE_VERSION = """wanted w CROSS JOIN prompt_templates t CROSS JOIN {} x
  WHERE t.scene = w.scene AND t.enabled AND x.scene = t.scene AND x.version = t.version"""
_CREATED_IN = f"""SELECT x.scene, max(x.release) FROM {_OF_ACTIVE_VERSION.format("prompt_changes")}
  AND x.action = 'create' GROUP BY x.scene"""
_RECORDED_BASES = (
    f"SELECT x.scene, x.base_scene, x.base_version FROM {_OF_ACTIVE_VERSION.format('prompt_bases')}"
)


@dataclass(frozen=True, slots=True)
class VersionInfo:
    """One line in a scene's list of versions.

    `note` is the note of the release that stored the version. A `draft` has never been served.
    """

    number: int
    author: str | None
    created_at: datetime
    note: str | None
    draft: bool


def read_scenes(
    stored: TransactionView, names: Collection[str] | None = None, loaded: Source | None = None
) -> list[SceneInfo]:
    """Return a `SceneInfo` for each of these scenes, or for all.

    `loaded` is the registry in memory, if the caller has it, which saves a search for includers.
    """
    if names is None:
        stored.load()
        infos, loaded = list_scenes(stored), stored
        activations = stored.rows(LAST_ACTIVATIONS.format("true"))
    else:
        stored.load(names)
        infos = list_scenes(_with_aliases(stored, names), loaded or stored)
        activations = stored.rows_for(_ACTIVATIONS_OF_WANTED, names)
    included = [name for info in infos for name in (info.scene, *info.aliases)]
    texts = active_texts(loaded) if loaded else active_texts_mentioning(stored, included)
    return with_pending(stored, with_facts(infos, activations, texts))


def with_pending(stored: TransactionView, infos: Sequence[SceneInfo]) -> list[SceneInfo]:
    """Return the infos with `held_version` and `base_changed_from` filled in."""
    stored.load([info.scene for info in infos])
    held, behind = holds(stored), _behind_their_bases(stored, infos)
    return [
        replace(
            info,
            held_version=held[info.scene].version if info.scene in held else None,
            base_changed_from=behind.get(info.scene),
        )
        if info.scene in held or info.scene in behind
        else info
        for info in infos
    ]


def _behind_their_bases(stored: TransactionView, infos: Sequence[SceneInfo]) -> dict[str, int]:
    """Return the variants whose base has changed, each with the base's version that it knew.

    A variant is behind only in a text that it neither includes nor inherits from its base.
    """
    bases_of_variants = {base for base, own in (split_variant(i.scene) for i in infos) if own}
    stored.load(bases_of_variants)
    stored.load_activations(bases_of_variants)
    pairs = {}
    for info in infos:
        base, variant = base_of(stored, info.scene), (stored.entry(info.scene) or Entry()).active
        if not (base and base.active and variant):
            continue
        base_has_changed = len(stored.activations(base.active.scene).steps) > 1
        text = "\n".join(variant.content.texts)
        if base_has_changed and not including([(info.scene, text)], [base.active.scene]):
            pairs[info.scene] = variant, base.active
    behind, numbers = {}, _base_versions_known(stored, pairs)
    stored.load_versions((pairs[name][1].scene, known) for name, known in numbers.items())
    for name, known in numbers.items():
        variant, now = pairs[name]
        own = [
            field for field in TEXT_FIELDS if variant.content.value(field) or not variant.extends
        ]
        old = stored.version(now.scene, known)
        if old and any(old.content.value(field) != now.content.value(field) for field in own):
            behind[name] = known
    return behind


def _base_versions_known(stored: TransactionView, variants: Collection[str]) -> dict[str, int]:
    """Return the version of its base from which each variant's active version was written."""
    known = {}
    for name, release in stored.rows_for(_CREATED_IN, variants):
        steps = reversed(stored.activations(split_variant(name)[0]).steps)
        known[name] = next((number for at, number, _ in steps if number and at <= release), 0)
    if variants and has_table(stored.connection, bases):  # it may have waited for its approval
        for name, scene, number in stored.rows_for(_RECORDED_BASES, variants):
            if scene == split_variant(name)[0]:
                known[name] = number
    return {name: number for name, number in known.items() if number}


def _with_aliases(stored: TransactionView, names: Collection[str]) -> Source:
    """Return a source of only these names, and of every alias that leads to one of them."""
    entries = {name: stored.entry(name) for name in names}
    while names:
        found = stored.aliases_of(names)
        names = found.keys() - entries.keys()
        entries |= {alias: Entry(target=found[alias]) for alias in names}
    return Entries(entries)


def count_newer(stored: TransactionView, scene: str, number: int) -> int:
    """Return how many of the scene's versions have a higher number."""
    query = select(func.count()).where(templates.c.scene == scene, templates.c.version > number)
    return int(stored.rows(query)[0][0])


def read_numbers(stored: TransactionView, scene: str, skip: int, most: int) -> list[int]:
    """Return a page of the scene's version numbers, newest first."""
    query = select(templates.c.version).filter_by(scene=scene).order_by(templates.c.version.desc())
    return [number for (number,) in stored.rows(query.offset(skip).limit(most))]


def read_versions(
    stored: TransactionView, scene: str, numbers: Collection[int]
) -> list[VersionInfo]:
    """Return a `VersionInfo` for each of these versions of a scene, newest first."""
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
