"""What a scene's page shows of its use, and of its rollout's two arms."""

from datetime import date
from typing import Any, NamedTuple

from scenebook.features.usage.report import Comparison, Report, read_report
from scenebook.prompts.source import SceneInfo
from scenebook.store.read.usage import VersionUsage, days_ago, read_days, read_last_used, read_usage
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import key_outcomes
from scenebook.store.schema.upgrades import has_table

_DAYS = 30


class Day(NamedTuple):
    day: date
    renders: int
    errors: int


class Use(NamedTuple):
    """`days` end with today, and `peak` is the most calls on one of them."""

    days: list[Day]
    peak: int
    versions: list[VersionUsage]
    last_used: date | None


class Drawn(NamedTuple):
    """Places on a line from 0 to 100, with no difference in its middle."""

    low: float
    difference: float
    high: float


def usage_context(stored: TransactionView, info: SceneInfo) -> dict[str, Any]:
    """A scene that was never counted shows nothing of it."""
    connection, since = stored.connection, days_ago(_DAYS - 1)
    if not has_table(connection, key_outcomes):
        return {"use": None, "report": None}
    counts = read_days(connection, info.scene, since)
    days = [Day(day, *counts.get(day, (0, 0))) for day in map(days_ago, range(_DAYS - 1, -1, -1))]
    versions = read_usage(connection, since, [info.scene])
    last_used = read_last_used(connection, [info.scene]).get(info.scene)
    use = Use(days, max(each.renders + each.errors for each in days), versions, last_used)
    return {"use": use if last_used or versions else None, "report": _report(stored, info)}


def drawn(comparison: Comparison) -> Drawn | None:
    low, difference, high = comparison.low, comparison.difference, comparison.high
    if low is None or difference is None or high is None:
        return None
    scale = 46 / (max(-low, high) or 1)
    return Drawn(*(round(50 + each * scale, 2) for each in (low, difference, high)))


def ago(day: date) -> str:
    days = (days_ago(0) - day).days
    return "today" if days <= 0 else "yesterday" if days == 1 else f"{days:,} days ago"


def _report(stored: TransactionView, info: SceneInfo) -> Report | None:
    entry = stored.entry(info.scene)
    report = read_report(stored.connection, info.scene) if entry and entry.rollout else None
    return report if report and report.metrics else None
