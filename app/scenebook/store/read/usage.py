"""Reads the usage that planning a change needs: guard metrics, and counted calls.

A rollout is known by the id of the change that started it, so its guard metrics and outcomes end
with it, whoever ends it. Tables that have not been upgraded have no guard metrics and no counts.
"""

import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select, text

from scenebook.errors import SceneNotFoundError
from scenebook.prompts.metrics import GuardMetrics
from scenebook.prompts.source import follow_aliases
from scenebook.store.read.catalog import STARTS_ROLLOUT
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import aliases, changes, guards, outcomes, render_counts
from scenebook.store.schema.upgrades import has_table

_COUNTS = render_counts.c


class Start(NamedTuple):
    """The change that started a rollout."""

    id: int
    release: int
    changed_at: datetime


class Calls(NamedTuple):
    """The number of calls that were counted, and how many of them passed each name."""

    total: int
    passed: Counter[str]


def days_ago(days: int) -> date:
    """Return the date so many days ago in UTC, the time zone of the counts."""
    return datetime.now(UTC).date() - timedelta(days)


def read_start(connection: Connection, scene: str, before: int | None = None) -> Start | None:
    """Return the start of the scene's last rollout, or of the last before that change."""
    query = select(*changes.c["id", "release", "changed_at"]).filter_by(scene=scene)
    if before is not None:
        query = query.where(changes.c.id < before)
    last = query.where(text(STARTS_ROLLOUT)).order_by(changes.c.id.desc()).limit(1)
    row = connection.execute(last).first()
    return Start(*row) if row else None


def read_guard_metrics(
    connection: Connection, scene: str, before: int | None = None
) -> GuardMetrics:
    """Return the guard metrics of the scene's last rollout, running or ended.

    With `before`, the id of a change, take the last rollout that started before that change.
    """
    start = read_start(connection, scene, before)
    if start is None or not has_table(connection, guards):
        return {}
    query = select(guards.c.metric, guards.c.better).filter_by(rollout=start.id)
    return {row.metric: row.better for row in connection.execute(query.order_by(guards.c.metric))}


def read_metric_names(connection: Connection, scenes: Collection[str]) -> set[str]:
    """Return the names of the metrics that have been recorded for these scenes."""
    if not has_table(connection, outcomes):
        return set()
    query = select(outcomes.c.metric).where(outcomes.c.scene.in_(scenes)).distinct()
    return set(connection.scalars(query))


def has_counts(connection: Connection) -> bool:
    """Return whether any render has been counted in this database."""
    first = select(_COUNTS.scene).limit(1)
    return has_table(connection, render_counts) and connection.scalar(first) is not None


def read_calls(connection: Connection, scenes: Collection[str], since: date) -> Calls:
    """Return the calls that used any version of these scenes, failed ones too."""
    scenes = [*scenes, *former_names(connection, scenes)]
    query = select(_COUNTS.names, func.sum(_COUNTS.renders + _COUNTS.errors))
    query = query.where(_COUNTS.scene.in_(scenes), _COUNTS.day >= since).group_by(_COUNTS.names)
    total, passed = 0, Counter[str]()
    for names, calls in connection.execute(query):
        total += int(calls)
        passed.update(dict.fromkeys(json.loads(names), int(calls)))
    return Calls(total, passed)


def read_failed_share(connection: Connection, scene: str, version: int, since: date) -> float:
    """Return the share of a version's counted renders that failed, or 0 if none was counted."""
    query = select(func.sum(_COUNTS.renders), func.sum(_COUNTS.errors))
    query = query.filter_by(scene=scene, version=version).where(_COUNTS.day >= since)
    renders, errors = connection.execute(query).one()
    return int(errors) / int(renders + errors) if errors else 0.0


def former_names(connection: Connection, scenes: Collection[str] | None = None) -> dict[str, str]:
    """Return each alias that was counted while it was a scene, with the scene that it leads to."""
    was_counted = select(_COUNTS.scene).where(_COUNTS.scene == aliases.c.alias).exists()
    stored, found = TransactionView(connection), {}
    for alias in connection.scalars(select(aliases.c.alias).where(was_counted)).all():
        with suppress(SceneNotFoundError):
            found[alias] = follow_aliases(stored, alias)[0]
    return {alias: scene for alias, scene in found.items() if scenes is None or scene in scenes}
