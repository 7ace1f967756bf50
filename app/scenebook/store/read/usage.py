"""Reads what was counted. Tables that have not been upgraded have counted nothing."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from scenebook.errors import SceneNotFoundError
from scenebook.prompts.source import follow_aliases
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import aliases, outcomes, render_counts
from scenebook.store.schema.upgrades import has_table

_COUNTS = render_counts.c
_SUMS = func.sum(_COUNTS.renders), func.sum(_COUNTS.errors)


@dataclass(frozen=True, slots=True)
class MetricTotal:
    outcomes: int
    total: float
    mean: float


@dataclass(frozen=True, slots=True)
class VersionUsage:
    """`last_used` is None for a version that has only outcomes.

    `cached_share` is the part of its input tokens that providers read from their cache.
    """

    scene: str
    version: int
    renders: int
    errors: int
    last_used: date | None
    metrics: Mapping[str, MetricTotal]
    cached_share: float | None = None


def cached_share(totals: Mapping[str, float]) -> float | None:
    cached, sent = totals.get("cached_tokens"), totals.get("input_tokens")
    return cached / sent if sent and cached is not None else None


class Count(NamedTuple):
    renders: int = 0
    errors: int = 0


class Calls(NamedTuple):
    """`passed` gives the number of them that passed each name."""

    total: int
    passed: Counter[str]


def days_ago(days: int) -> date:
    """Counts are kept by the day, in UTC."""
    return datetime.now(UTC).date() - timedelta(days)


def read_usage(
    connection: Connection, since: date, scenes: Collection[str] | None = None
) -> list[VersionUsage]:
    """By scene, and newest version first."""
    if not has_table(connection, render_counts):
        return []
    counts = select(_COUNTS.scene, _COUNTS.version, *_SUMS, func.max(_COUNTS.day))
    counts = counts.where(_COUNTS.day >= since).group_by(_COUNTS.scene, _COUNTS.version)
    key = outcomes.c["scene", "version", "metric"]
    totals = select(*key, func.sum(outcomes.c.outcomes), func.sum(outcomes.c.total))
    totals = totals.where(outcomes.c.day >= since).group_by(*key).order_by(outcomes.c.metric)
    if scenes is not None:
        counts = counts.where(_COUNTS.scene.in_(scenes))
        totals = totals.where(outcomes.c.scene.in_(scenes))
    used = {(row[0], row[1]): row[2:] for row in connection.execute(counts)}
    metrics: dict[tuple[str, int], dict[str, MetricTotal]] = defaultdict(dict)
    for scene, version, metric, number, total in map(tuple, connection.execute(totals)):
        metrics[scene, version][metric] = MetricTotal(int(number), total, total / int(number))
    found = []
    for scene, version in sorted({*used, *metrics}, key=lambda each: (each[0], -each[1])):
        renders, errors, day = used.get((scene, version), (0, 0, None))
        own = metrics[scene, version]
        share = cached_share({name: metric.total for name, metric in own.items()})
        found.append(VersionUsage(scene, version, int(renders), int(errors), day, own, share))
    return found


def former_names(connection: Connection, scenes: Collection[str] | None = None) -> dict[str, str]:
    """Each alias that was counted while it was a scene, with the scene that now has its callers."""
    was_counted = select(_COUNTS.scene).where(_COUNTS.scene == aliases.c.alias).exists()
    stored, found = TransactionView(connection), {}
    for alias in connection.scalars(select(aliases.c.alias).where(was_counted)).all():
        with suppress(SceneNotFoundError):
            found[alias] = follow_aliases(stored, alias)[0]
    return {alias: scene for alias, scene in found.items() if scenes is None or scene in scenes}


def read_last_used(
    connection: Connection, scenes: Collection[str] | None = None
) -> dict[str, date]:
    if not has_table(connection, render_counts):
        return {}
    query = select(_COUNTS.scene, func.max(_COUNTS.day)).group_by(_COUNTS.scene)
    former = former_names(connection, scenes)
    if scenes is not None:
        query = query.where(_COUNTS.scene.in_([*scenes, *former]))
    oldest_first = sorted(connection.execute(query), key=lambda row: row[1])
    return {former.get(scene, scene): day for scene, day in oldest_first}


def read_days(connection: Connection, scene: str, since: date) -> dict[date, Count]:
    if not has_table(connection, render_counts):
        return {}
    query = select(_COUNTS.day, *_SUMS).where(_COUNTS.scene == scene, _COUNTS.day >= since)
    rows = connection.execute(query.group_by(_COUNTS.day))
    return {day: Count(int(renders), int(errors)) for day, renders, errors in rows}


def read_totals(connection: Connection) -> dict[str, Count]:
    """Of each scene, since counting began."""
    if not has_table(connection, render_counts):
        return {}
    rows = connection.execute(select(_COUNTS.scene, *_SUMS).group_by(_COUNTS.scene))
    return {scene: Count(int(renders), int(errors)) for scene, renders, errors in rows}


def has_counts(connection: Connection) -> bool:
    first = select(_COUNTS.scene).limit(1)
    return has_table(connection, render_counts) and connection.scalar(first) is not None


def read_calls(connection: Connection, scenes: Collection[str], since: date) -> Calls:
    """The calls that used any version of these scenes, failed ones too."""
    scenes = [*scenes, *former_names(connection, scenes)]
    query = select(_COUNTS.names, func.sum(_COUNTS.renders + _COUNTS.errors))
    query = query.where(_COUNTS.scene.in_(scenes), _COUNTS.day >= since).group_by(_COUNTS.names)
    total, passed = 0, Counter[str]()
    for names, calls in connection.execute(query):
        total += int(calls)
        passed.update(dict.fromkeys(json.loads(names), int(calls)))
    return Calls(total, passed)
