"""Compares the two arms of a running rollout, and gives a verdict.

An arm is the set of rollout keys that get one version: the active one, or the candidate. The guard
metrics are the metrics on which a worse candidate ends the rollout.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from math import floor, isclose, log10
from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection, func, select

from scenebook.errors import ConflictError, ScenebookError, did_you_mean
from scenebook.features.usage import slices
from scenebook.features.usage.sequential import Arm, BetaMixture, NormalMixture, excess_arm
from scenebook.prompts.metrics import FAILED_RENDERS, Direction, GuardMetrics
from scenebook.prompts.source import Entry, read_reference, resolve
from scenebook.store.db.database import Database
from scenebook.store.read.names import scene_of
from scenebook.store.read.usage import days_ago, read_failed_share, read_guard_metrics, read_start
from scenebook.store.schema.tables import changes, key_outcomes, rollouts
from scenebook.store.schema.upgrades import require_table

Verdict: TypeAlias = Literal["worse", "better", "higher", "lower", "too early to say"]

ALPHA = 0.05  # shared among the guard metrics

_ROWS = key_outcomes.c
_MOST_METRICS = 1000
_FEWEST_FAILED_KEYS = 20  # at 100%, so that a few busy keys end nothing
_ROUNDING = 1e-9
_CONSTANT = 1e-6  # an interval that is so small a part of the mean comes from rounding alone


@dataclass(frozen=True, slots=True)
class ArmResult:
    """One arm's keys that have an outcome, their outcomes, and the mean of the keys' means."""

    keys: int
    outcomes: int
    mean: float | None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The two arms on one metric.

    `difference` is the candidate's mean less the active one's, and lies from `low` to `high`.
    `better` is None for any but a guard metric, and its verdict is only higher or lower.
    """

    metric: str
    better: Direction | None
    active: ArmResult
    candidate: ArmResult
    difference: float | None
    low: float | None
    high: float | None
    exact: bool
    verdict: Verdict

    @property
    def evidence(self) -> str:
        """The two arms' means and their difference, in words."""
        active, candidate = self.active, self.candidate
        return (
            f"{self.metric} is {figure(candidate.mean)} over {candidate.keys:,} keys, against "
            f"{figure(active.mean)} over {active.keys:,}: a difference of {self.interval}"
        )

    @property
    def interval(self) -> str:
        """The difference, with its interval once there is one."""
        difference, low, high = (figure(n, "+") for n in (self.difference, self.low, self.high))
        return f"{difference} ({low} to {high})" if low else difference


@dataclass(frozen=True, slots=True)
class FailedRenders:
    """How many keys in each arm have had a render fail. Guard metrics always include it."""

    active_keys: int
    candidate_keys: int
    verdict: Verdict

    @property
    def evidence(self) -> str:
        """The two arms' counts, in words."""
        return (
            f"renders failed for {self.candidate_keys:,} of its keys, against {self.active_keys:,}"
        )


@dataclass(frozen=True, slots=True)
class Report:
    """What the outcomes of a rollout show so far. `release` is the one that started it.

    The means are adjusted if outcomes came at several percentages: both arms then give each of
    those periods the same weight.
    """

    scene: str
    active: int
    candidate: int
    percent: float
    release: int
    started_at: datetime
    confidence: float
    metrics: tuple[Comparison, ...]
    failed_renders: FailedRenders
    verdict: Verdict
    summary: str
    is_adjusted: bool = False

    @property
    def evidence(self) -> str:
        """The figures that show the candidate to be worse."""
        evidence = [each.evidence for each in self.metrics if each.verdict == "worse"]
        if evidence:
            evidence[-1] += f", at {self.confidence * 100:.3g}% confidence"
        if self.failed_renders.verdict == "worse":
            evidence.append(f"{self.failed_renders.evidence}, at a split of {self.percent:g}%")
        return "; ".join(evidence)

    @property
    def has_data(self) -> bool:
        """Whether there is a metric to show, or a failed render."""
        failed = self.failed_renders
        return bool(self.metrics or failed.active_keys or failed.candidate_keys)


class Sums(NamedTuple):
    """Totals over an arm's keys, where each key counts as the mean of its outcomes.

    `unbounded` is false if all values are 0 or 1.
    """

    keys: int = 0
    total: float = 0.0
    squares: float = 0.0
    outcomes: int = 0
    unbounded: bool = False

    def plus(self, other: "Sums") -> "Sums":
        return Sums(
            self.keys + other.keys,
            self.total + other.total,
            self.squares + other.squares,
            self.outcomes + other.outcomes,
            self.unbounded or other.unbounded,
        )


class Split(NamedTuple):
    """One metric's sums while the rollout stood at one percentage, which is `share` (0 to 1)."""

    share: float
    active: Sums
    candidate: Sums


class Judgement(NamedTuple):
    """The verdict on one metric, and the statistical test that gave it."""

    verdict: Verdict
    test: BetaMixture | NormalMixture


def rollout_report(
    database: slices.Readable, name: str, *, only_guard_metrics: bool = False
) -> Report:
    """Return the report on a scene's rollout, or raise ConflictError if it has none.

    With `only_guard_metrics`, only the guard metrics are read.
    """
    with slices.reading(database, consistent=True) as stored:
        connection, scene = stored.connection, scene_of(stored, name)
        entry, start = stored.entry(scene) or Entry(), read_start(connection, scene)
        if not (entry.active and entry.rollout and start):
            raise ConflictError(
                f"Scene {scene!r} has no rollout to report on. `scenebook usage {scene}` shows "
                "what each version has done."
            )
        require_table(connection, key_outcomes, "A rollout's report")
        guard, shares = (
            read_guard_metrics(connection, scene),
            _read_shares(connection, scene, start.id),
        )
        others = [] if only_guard_metrics else _recorded_metrics(connection, start.id)
    splits = {
        metric: found
        for metric in {*guard, *others, FAILED_RENDERS}
        if (found := _read_splits(database, start.id, metric, shares))
    }
    failures = splits.pop(FAILED_RENDERS, ())
    failed = judge_failures(failures)
    metrics = tuple(
        _comparison(metric, guard.get(metric), splits.get(metric, ()), judgement)
        for metric, judgement in judge(splits, guard).items()
    )
    active, candidate = entry.active.version or 0, entry.rollout.candidate.version or 0
    percent = entry.rollout.percent
    if percent == 100 and _fails_alone(database, scene, active, candidate, failures):
        failed = replace(failed, verdict="worse")
    verdict, summary = _conclusion(f"v{candidate}", metrics, failed)
    if not 0 < percent < 100 and verdict != "worse":
        blind = f"At {percent:g}% there is one arm, so nothing new is compared."
        summary = f"{summary} {blind}" if splits else blind
    if failed.verdict != "worse":
        summary += _imbalance(
            {name: splits.get(name, ()) for name in guard} or splits, active, candidate
        )
    return Report(
        scene,
        active,
        candidate,
        percent,
        start.release,
        start.changed_at,
        1 - ALPHA / (len(guard) or 1),
        metrics,
        failed,
        verdict,
        summary,
        any(len(each) > 1 for each in splits.values()),
    )


def running_report(database: Database, scene: str) -> Report | None:
    """Return the report on a scene's rollout, if it has one with anything to show."""
    try:
        report = rollout_report(database, scene)
    except ConflictError:
        return None
    return report if report.has_data else None


def worse_warnings(database: slices.Readable, refs: Iterable[str]) -> tuple[str, ...]:
    """Return a warning for each of these versions whose running rollout shows it to be worse.

    Call it before the change takes the writers' lock, so that no writer waits for a report.
    """
    candidates = []
    for ref in refs:
        with suppress(ScenebookError), slices.reading(database) as stored:  # planning will refuse
            named = resolve(stored, read_reference(stored, ref))
            rollout = (stored.entry(named.scene) or Entry()).rollout
            if rollout and rollout.candidate.ref == named.ref:
                candidates.append(named)
    warnings = []
    for candidate in candidates:
        with suppress(ConflictError):  # it has ended meanwhile, or the tables count nothing
            report = rollout_report(database, candidate.scene, only_guard_metrics=True)
            if report.verdict == "worse":
                warnings.append(
                    f"Its rollout shows that {candidate.ref!r} is worse than v{report.active}: "
                    f"{report.evidence}."
                )
    return tuple(warnings)


def guarded_scenes(connection: Connection) -> list[str]:
    """Return the scenes whose running rollout has guard metrics."""
    scenes = connection.scalars(select(rollouts.c.scene).order_by(rollouts.c.scene)).all()
    return [scene for scene in scenes if read_guard_metrics(connection, scene)]


def silent_guard_metrics(connection: Connection) -> Iterator[str]:
    """Yield a warning for each guard metric of a running rollout that has no outcome yet."""
    for scene in guarded_scenes(connection):
        start = read_start(connection, scene)
        recorded = _recorded_metrics(connection, start.id) if start else []
        for metric in (
            each for each in read_guard_metrics(connection, scene) if each not in recorded
        ):
            yield (
                f"The rollout of {scene!r} has the guard metric {metric!r}, which has never "
                "arrived."
                f"{did_you_mean(metric, recorded)} Record it for renders that have a rollout_key, "
                "or change the guard metrics."
            )


def judge(splits: Mapping[str, Sequence[Split]], guard: GuardMetrics) -> dict[str, Judgement]:
    """Return the verdict on each metric. Guard metrics come first, with or without outcomes."""
    judged = {}
    for metric in (*guard, *sorted(splits.keys() - guard.keys())):
        test = _test_of(splits.get(metric, ()), ALPHA / (len(guard) or 1))
        verdict: Verdict = "too early to say"
        if test.differs() and (means := test.means()):
            verdict = "higher" if means[1] > means[0] else "lower"
            if metric in guard:
                verdict = "better" if verdict == guard[metric] else "worse"
        judged[metric] = Judgement(verdict, test)
    return judged


def judge_failures(splits: Sequence[Split]) -> FailedRenders:
    """Return whether one arm has more than its share of the keys whose renders failed.

    If the versions fail alike, such a key is in the candidate's arm as often as any key is. So the
    renders that succeed need not be stored by key.
    """
    verdicts: dict[str | None, Verdict] = {"candidate": "worse", "active": "better"}
    compared = [each for each in splits if each.share < 1]
    return FailedRenders(
        sum(each.active.keys for each in splits),
        sum(each.candidate.keys for each in splits),
        verdicts.get(_excess_arm(compared), "too early to say"),
    )


def _fails_alone(
    database: slices.Readable, scene: str, active: int, candidate: int, failures: Sequence[Split]
) -> bool:
    """Return whether most of a candidate's renders fail at 100%, where there is no other arm.

    The active version's last week stands in for its arm.
    """
    if sum(each.candidate.keys for each in failures if each.share == 1) < _FEWEST_FAILED_KEYS:
        return False
    with slices.reading(database) as stored:
        now = read_failed_share(stored.connection, scene, candidate, days_ago(1))
        before = read_failed_share(stored.connection, scene, active, days_ago(7))
    return now > 0.5 and now > 2 * before


def figure(number: float | None, sign: str = "") -> str:
    """Write a number to three significant digits, with an exponent only if it is extreme."""
    if not number:
        return "" if number is None else "0"
    if not 1e-7 <= abs(number) < 1e15:
        return f"{number:{sign}.3g}"
    places = max(2 - floor(log10(abs(number))), 0)
    written = f"{number:{sign},.{places}f}"
    return written.rstrip("0").rstrip(".") if places else written


def _read_shares(connection: Connection, scene: str, start_id: int) -> dict[int, float]:
    """Return each share of keys that the candidate has had, by the id of the change that set it.

    `start_id` is the id of the change that started the rollout.
    """
    query = select(changes.c.id, changes.c.percent).filter_by(scene=scene, action="rollout")
    query = query.where(changes.c.id >= start_id, changes.c.percent.is_not(None))
    return {change: percent / 100 for change, percent in connection.execute(query)}


def _recorded_metrics(connection: Connection, start_id: int) -> list[str]:
    """Return the metrics with outcomes in the rollout that the change `start_id` started."""
    return slices.next_values(
        connection, _ROWS.metric, "", _MOST_METRICS, _ROWS.rollout == start_id
    )


def _read_splits(
    database: slices.Readable, start_id: int, metric: str, shares: Mapping[int, float]
) -> list[Split]:
    """Return one metric's sums at each percentage of the rollout that change `start_id` started.

    `shares` maps the id of each change of percentage to its share. Each key counts at one
    percentage alone.
    """
    mean = _ROWS.total / _ROWS.outcomes
    sums = (
        *(func.count(), func.sum(mean), func.sum(mean * mean)),
        *(func.sum(_ROWS.outcomes), func.max(_ROWS.unbounded)),
    )
    columns = [each.filter(_ROWS.is_candidate == arm) for arm in (0, 1) for each in sums]
    query = select(func.max(_ROWS.split), *columns).where(_ROWS.split.in_(shares))
    if len(shares) > 1:  # grouping makes SQLite sort every row
        query = query.group_by(_ROWS.split)
    arms: dict[int, list[Sums]] = {}
    for part in slices.row_slices(database, key_outcomes, rollout=start_id, metric=metric):
        with slices.reading(database) as stored:
            rows = stored.connection.execute(query.where(part)).all()
        for split, *row in (row for row in rows if row[0] is not None):
            pair = arms.setdefault(split, [Sums(), Sums()])
            for arm, (keys, total, squares, outcomes, unbounded) in enumerate((row[:5], row[5:])):
                if keys:
                    more = Sums(keys, total, squares, int(outcomes), bool(unbounded))
                    pair[arm] = pair[arm].plus(more)
    return [Split(shares[split], *arms[split]) for split in sorted(arms)]


def _test_of(splits: Sequence[Split], alpha: float) -> BetaMixture | NormalMixture:
    """Return the statistical test that suits a metric: exact for 0 or 1, and else normal.

    Keys are compared only with those that met the same percentage.
    """
    both = [each for each in splits if each.active.keys and each.candidate.keys]
    pairs = [(Arm(*each.active[:3]), Arm(*each.candidate[:3])) for each in both]
    arms = [arm for each in splits for arm in (each.active, each.candidate)]
    if any(arm.unbounded for arm in arms):
        return NormalMixture(pairs, alpha)
    exact = BetaMixture(*(pairs[0] if pairs else (Arm(), Arm())), alpha)
    if not pairs:
        return exact
    # As if one outcome in each arm had gone the other way.
    step = sum(arm.keys for arm in arms) / sum(arm.outcomes for arm in arms)
    normal = NormalMixture(pairs, alpha, unseen=2 * step**2)
    # The exact test takes each key for one toss of a coin. A key's rate over many calls varies far
    # less, and only the normal test sees that.
    has_rates = any(arm.squares < arm.total * (1 - _ROUNDING) for arm in arms)
    return normal if len(pairs) > 1 or (has_rates and normal.interval()) else exact


def _comparison(
    metric: str, better: Direction | None, splits: Sequence[Split], judgement: Judgement
) -> Comparison:
    """Return the figures of one metric for a report."""
    verdict, test = judgement
    means = test.means()
    active = _result([each.active for each in splits], means[0] if means else None)
    candidate = _result([each.candidate for each in splits], means[1] if means else None)
    low, high = test.interval() or (None, None)
    difference = means[1] - means[0] if means else None
    if means and isclose(*means, rel_tol=_ROUNDING) and verdict == "too early to say":
        difference = 0.0  # sums of one constant differ in their last digits
        if low and high and high - low < _CONSTANT * abs(means[0]):
            low = high = 0.0
    exact = isinstance(test, BetaMixture)
    return Comparison(metric, better, active, candidate, difference, low, high, exact, verdict)


def _result(arm: Sequence[Sums], weighted_mean: float | None) -> ArmResult:
    """Return one arm's totals over all percentages, with the test's mean if it has one."""
    keys, mean = sum(each.keys for each in arm), weighted_mean
    if mean is None and keys:
        mean = sum(each.total for each in arm) / keys
    return ArmResult(keys, sum(each.outcomes for each in arm), mean)


def _excess_arm(splits: Iterable[Split]) -> str | None:
    """Return the arm that has more keys than chance explains, or None."""
    return excess_arm([(each.share, each.active.keys, each.candidate.keys) for each in splits])


def _imbalance(metrics: Mapping[str, Sequence[Split]], active: int, candidate: int) -> str:
    """Return a sentence if an arm has too few outcomes, as when its calls fail before any."""
    for metric, splits in metrics.items():
        if excess := _excess_arm(splits):
            return (
                f" Too few of v{candidate if excess == 'active' else active}'s keys have an "
                f"outcome for {metric}: check whether its renders or calls fail."
            )
    return ""


def _conclusion(
    candidate: str, metrics: tuple[Comparison, ...], failed: FailedRenders
) -> tuple[Verdict, str]:
    """Return the verdict on the whole rollout, and the sentences that explain it."""

    def named(verdict: Verdict) -> list[str]:
        return [each.metric for each in metrics if each.verdict == verdict]

    guarded = [each for each in metrics if each.better]
    unguarded = "There are no guard metrics, so nothing will end this rollout."
    silent = [each.metric for each in guarded if not (each.active.keys or each.candidate.keys)]
    unheard = f" The guard metrics have had no outcome for {' or '.join(silent)}." if silent else ""
    worse = named("worse")
    if failed.verdict == "worse":
        worse.append("failed renders")
    if worse:
        ending = "End the rollout, or maintenance will." if guarded else unguarded
        return "worse", f"{candidate} is worse on {' and '.join(worse)}. {ending}"
    if len(silent) == len(metrics):
        said = "Too early to say: no outcome has come with a rollout key yet."
        return "too early to say", said + unheard
    if better := " and ".join(named("better")):
        rest = ", and not known to be worse on the rest" if named("too early to say") else ""
        return "better", f"{candidate} is better on {better}{rest}.{unheard}"
    if guarded:
        return "too early to say", f"Too early to say whether {candidate} is better.{unheard}"
    found = [f"{way} on {' and '.join(named(way))}" for way in ("higher", "lower") if named(way)]
    said = f"{candidate} is {', and '.join(found)}." if found else "Too early to say."
    return "too early to say", f"{said} {unguarded}"
