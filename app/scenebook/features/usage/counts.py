"""How much each scene and version is used, what it costs, and which scenes are not."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, Table, func, select, union

from scenebook.errors import ConflictError
from scenebook.features.usage import slices
from scenebook.features.usage.tables import render_totals
from scenebook.prompts.read_scope import current_read_scope
from scenebook.prompts.references import split_variant
from scenebook.store.db.database import Database
from scenebook.store.read.names import scene_of
from scenebook.store.read.usage import days_ago, former_names
from scenebook.store.schema.tables import aliases, outcomes, render_counts, templates
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read

__all__ = [
    "Day",
    "MetricTotal",
    "SceneUse",
    "Spending",
    "Total",
    "UnusedScene",
    "VersionUsage",
    "costliest_first",
    "days_ago",
    "last_used",
    "last_used_with_variants",
    "scene_totals",
    "scene_use",
    "spending_of",
    "unused_scenes",
    "usage_of",
]

_COUNTS = render_counts.c
_SUMS = func.sum(_COUNTS.renders), func.sum(_COUNTS.errors)


@dataclass(frozen=True, slots=True)
class MetricTotal:
    """The number, sum and mean of one metric's outcomes."""

    outcomes: int
    total: float
    mean: float


@dataclass(frozen=True, slots=True)
class VersionUsage:
    """One version's renders and outcomes. `last_used` is None if it has only outcomes.

    `cached_share` is the part of its input tokens that providers read from their cache.
    """

    scene: str
    version: int
    renders: int
    errors: int
    last_used: date | None
    metrics: Mapping[str, MetricTotal]
    cached_share: float | None = None


@dataclass(frozen=True, slots=True)
class Spending:
    """Sums of the metrics that `Client` records. What was never recorded is None.

    `cost` is in US dollars, and `cached_share` the part of `input_tokens` read from a cache.
    """

    cost: float | None
    input_tokens: float | None
    output_tokens: float | None
    cached_share: float | None


@dataclass(frozen=True, slots=True)
class UnusedScene:
    """An active scene that nothing has rendered lately. `last_used` is None for never."""

    scene: str
    last_used: date | None


@dataclass(frozen=True, slots=True)
class Total:
    """A scene's renders and failed renders since counting began."""

    renders: int
    errors: int


@dataclass(frozen=True, slots=True)
class Day:
    """A scene's renders and failed renders on one day, in UTC."""

    day: date
    renders: int
    errors: int


@dataclass(frozen=True, slots=True)
class SceneUse:
    """One scene's use on each of the last days, which end with today, and by version.

    `variants` has the totals of each of its variants that was used in those days, most used first.
    """

    days: list[Day]
    versions: list[VersionUsage]
    last_used: date | None
    variants: dict[str, Total]

    @property
    def peak(self) -> int:
        """The most calls on one of the days."""
        return max(each.renders + each.errors for each in self.days)


def usage_of(database: Database, name: str | None, since: date) -> list[VersionUsage]:
    """Return each version's use, by scene and newest first.

    With a `name`, it covers that scene, its variants and their former names.
    """
    scope = current_read_scope()
    found = _version_usage(database, _scenes_named(database, name), since)
    return [each for each in found if scope is None or scope.sees(each.scene)]


def unused_scenes(database: Database, name: str | None, since: date) -> list[UnusedScene]:
    """Return the active scenes that nothing has used since that day.

    A base is in use while one of its variants is, since disabling it would disable them. Raises
    ConflictError if nothing at all was counted, because every scene would then look unused.
    """
    scenes = _scenes_named(database, name)
    counted = [each for part in slices.scene_slices(database, render_counts) for each in part]
    days = last_used(database, counted)
    used = {scene for scene, day in days.items() if day >= since}
    if not used:
        raise ConflictError(
            f"Nothing at all was counted since {since}, so there is no telling what is unused. "
            "Count with Registry(..., usage=True)."
        )
    used |= {split_variant(scene)[0] for scene in used}
    with read(database) as stored:
        active = {*stored.connection.scalars(select(templates.c.scene).where(templates.c.enabled))}
    idle = (active if scenes is None else active.intersection(scenes)) - used
    return [UnusedScene(scene, days.get(scene)) for scene in sorted(idle)]


def last_used(database: Database, scenes: Collection[str]) -> dict[str, date]:
    """Return the last day on which each of the scenes was rendered, under any name it has had."""
    with read(database) as stored:
        if not has_table(stored.connection, render_counts):
            return {}
        former = former_names(stored.connection)
    wanted = {former.get(scene, scene) for scene in scenes}
    found: dict[str, date] = {}
    for part in _in_slices([*wanted, *(alias for alias in former if former[alias] in wanted)]):
        names = union(
            select(templates.c.scene).where(templates.c.scene.in_(part)),
            select(aliases.c.alias).where(aliases.c.alias.in_(part)),
        ).subquery()
        last = select(func.max(_COUNTS.day)).where(_COUNTS.scene == names.c.scene)
        with read(database) as stored:
            rows = stored.connection.execute(select(names.c.scene, last.scalar_subquery())).all()
        for name, day in rows:
            scene = former.get(name, name)
            if day and day > found.get(scene, date.min):
                found[scene] = day
    return found


def last_used_with_variants(
    database: Database, variants: Mapping[str, Collection[str]]
) -> dict[str, date]:
    """Return the last day on which each scene, or one of the variants listed for it, was used."""
    days = last_used(database, {*variants, *(name for each in variants.values() for name in each)})
    families = {scene: days.keys() & {scene, *names} for scene, names in variants.items()}
    return {scene: max(days[name] for name in used) for scene, used in families.items() if used}


def scene_use(database: Database, scene: str, days: int) -> SceneUse | None:
    """Return a scene's use over that many days, or None if it was never counted."""
    since = days_ago(days - 1)
    query = select(_COUNTS.day, *_SUMS).where(_COUNTS.scene == scene, _COUNTS.day >= since)
    with read(database) as stored:
        if not has_table(stored.connection, render_counts):
            return None
        rows = stored.connection.execute(query.group_by(_COUNTS.day)).all()
        names = list(stored.variants_of(scene))
    variants: list[tuple[str, Total]] = []
    totals = select(_COUNTS.scene, *_SUMS).where(_COUNTS.day >= since).group_by(_COUNTS.scene)
    for part in _in_slices(names):
        with read(database) as stored:
            found = stored.rows(totals.where(_COUNTS.scene.in_(part)))
        variants += ((name, Total(int(renders), int(errors))) for name, renders, errors in found)
    variants.sort(key=lambda each: (-each[1].renders, each[0]))
    counted = {day: Day(day, int(renders), int(errors)) for day, renders, errors in rows}
    every = [counted.get(day, Day(day, 0, 0)) for day in map(days_ago, reversed(range(days)))]
    versions = _version_usage(database, [scene], since)
    last = last_used_with_variants(database, {scene: names}).get(scene)
    return SceneUse(every, versions, last, dict(variants)) if last or versions else None


def scene_totals(database: Database) -> dict[str, Total]:
    """Return each scene's total. Before revision 0003, that means adding up all its days."""
    with read(database) as stored:
        if has_table(stored.connection, render_totals):
            table = render_totals
        elif has_table(stored.connection, render_counts):
            table = render_counts
        else:
            return {}
    totals: dict[str, Total] = {}
    sums = select(table.c.scene, func.sum(table.c.renders), func.sum(table.c.errors))
    for part in slices.row_slices(database, table):
        with read(database) as stored:
            rows = stored.connection.execute(sums.where(part).group_by(table.c.scene)).all()
        for scene, renders, errors in rows:
            earlier = totals.get(scene, Total(0, 0))
            totals[scene] = Total(earlier.renders + int(renders), earlier.errors + int(errors))
    return totals


def spending_of(*versions: VersionUsage) -> Spending:
    """Return the totals of one version, or of several."""
    totals = Counter[str]()
    for version in versions:
        totals.update({name: metric.total for name, metric in version.metrics.items()})
    tokens = totals.get("input_tokens"), totals.get("output_tokens")
    return Spending(totals.get("cost"), *tokens, _cached_share(totals))


def costliest_first(versions: Iterable[VersionUsage]) -> list[VersionUsage]:
    """Sort by total cost. Versions with no known price follow, by their input tokens."""

    def size(version: VersionUsage) -> tuple[float, float]:
        spent = spending_of(version)
        return spent.cost or 0, spent.input_tokens or 0

    return sorted(versions, key=size, reverse=True)


def _cached_share(totals: Mapping[str, float]) -> float | None:
    """Return the share of input tokens that were read from a provider's cache, if known."""
    cached, sent = totals.get("cached_tokens"), totals.get("input_tokens")
    return cached / sent if sent and cached is not None else None


def _scenes_named(database: Database, name: str | None) -> list[str] | None:
    """Return a scene with its variants and their former names, or None for every scene."""
    with read(database, consistent=True) as stored:
        require_table(stored.connection, render_counts, "Counting usage")
        if name is None:
            return None
        scene = scene_of(stored, name)
        scenes = [scene, *stored.variants_of(scene)]
        return [*scenes, *former_names(stored.connection, scenes)]


def _in_slices(scenes: list[str]) -> Iterator[list[str]]:
    """Yield the names in groups that are small enough for one short query."""
    size = slices.SCENES_A_SLICE
    return (scenes[start : start + size] for start in range(0, len(scenes), size))


def _version_usage(database: Database, scenes: list[str] | None, since: date) -> list[VersionUsage]:
    """Return each version's use since a day, for these scenes or, with None, for all."""

    # Each query names its scenes, so that the index skips the days before `since`.
    def in_table(table: Table) -> set[str]:
        return {each for part in slices.scene_slices(database, table) for each in part}

    names = in_table(render_counts) | in_table(outcomes) if scenes is None else {*scenes}
    found: list[VersionUsage] = []
    for part in _in_slices(sorted(names)):
        with read(database) as stored:
            found += _read_versions(stored.connection, part, since)
    return found


def _read_versions(connection: Connection, scenes: list[str], since: date) -> list[VersionUsage]:
    """Read the renders and outcomes of each version of a few scenes, since a day."""
    counts = select(_COUNTS.scene, _COUNTS.version, *_SUMS, func.max(_COUNTS.day))
    counts = counts.where(_COUNTS.scene.in_(scenes), _COUNTS.day >= since)
    rows = connection.execute(counts.group_by(_COUNTS.scene, _COUNTS.version))
    used = {(row[0], row[1]): row[2:] for row in rows}

    key = outcomes.c["scene", "version", "metric"]
    totals = select(*key, func.sum(outcomes.c.outcomes), func.sum(outcomes.c.total))
    totals = totals.where(outcomes.c.scene.in_(scenes), outcomes.c.day >= since)
    rows = connection.execute(totals.group_by(*key).order_by(outcomes.c.metric))
    metrics: dict[tuple[str, int], dict[str, MetricTotal]] = defaultdict(dict)
    for scene, version, metric, number, total in map(tuple, rows):
        metrics[scene, version][metric] = MetricTotal(int(number), total, total / int(number))

    found = []
    for scene, version in sorted({*used, *metrics}, key=lambda each: (each[0], -each[1])):
        renders, errors, day = used.get((scene, version), (0, 0, None))
        own = metrics[scene, version]
        share = _cached_share({name: metric.total for name, metric in own.items()})
        found.append(VersionUsage(scene, version, int(renders), int(errors), day, own, share))
    return found
