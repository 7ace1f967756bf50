"""Prepares a scene's usage counts and its rollout's report for the scene's page."""

from datetime import date
from typing import Any, NamedTuple

from scenebook.features.usage.counts import VersionUsage, days_ago, scene_use
from scenebook.features.usage.rollouts import Comparison, running_report
from scenebook.prompts.source import SceneInfo
from scenebook.runtime.registry import Registry, database_of

_DAYS = 30
_MOST_VERSIONS = 12


class IntervalPositions(NamedTuple):
    """An interval's positions on an axis from 0 to 100, where 50 means a difference of zero."""

    low: float
    difference: float
    high: float


def usage_context(prompts: Registry, info: SceneInfo) -> dict[str, Any]:
    """Return the page's `use`, `report` and `metrics`. Call it outside any transaction."""
    database = database_of(prompts, "The console")
    report = running_report(database, info.scene) if info.rollout_version else None
    use = scene_use(database, info.scene, _DAYS)
    metrics = sorted({name for each in use.versions for name in each.metrics}) if use else []
    return {"use": use, "report": report, "metrics": metrics}


def versions_to_list(versions: list[VersionUsage], info: SceneInfo) -> list[VersionUsage]:
    """Return the newest versions, and any older one that is being served."""
    served = {info.version, info.rollout_version, *info.labels.values()}
    return [
        each for at, each in enumerate(versions) if at < _MOST_VERSIONS or each.version in served
    ]


def interval_positions(comparison: Comparison) -> IntervalPositions | None:
    """Return where to draw a metric's interval, or None if it has none yet."""
    low, difference, high = comparison.low, comparison.difference, comparison.high
    if low is None or difference is None or high is None:
        return None
    scale = 46 / (max(-low, high) or 1)
    return IntervalPositions(*(round(50 + each * scale, 2) for each in (low, difference, high)))


def ago(day: date) -> str:
    """Return a day as "today", "yesterday" or "3 days ago"."""
    days = (days_ago(0) - day).days
    if days <= 0:
        return "today"
    return "yesterday" if days == 1 else f"{days:,} days ago"
