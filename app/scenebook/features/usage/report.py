"""Compares the arms of a running rollout, and says what that shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import floor, log10
from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection

from scenebook.errors import ConflictError
from scenebook.features.usage.sequential import Arm, BetaMixture, NormalMixture, is_uneven
from scenebook.prompts.metrics import Direction, Guard
from scenebook.prompts.source import Entry
from scenebook.store.read import usage_rollouts
from scenebook.store.read.names import scene_of
from scenebook.store.read.usage_rollouts import Split, Sums
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import key_outcomes
from scenebook.store.schema.upgrades import require_table

Verdict: TypeAlias = Literal["worse", "better", "higher", "lower", "too early to say"]

ALPHA = 0.05  # shared among a guard's metrics


class Judgement(NamedTuple):
    verdict: Verdict
    test: BetaMixture | NormalMixture


@dataclass(frozen=True, slots=True)
class ArmResult:
    keys: int
    outcomes: int
    mean: float | None


@dataclass(frozen=True, slots=True)
class Comparison:
    """`difference` is the candidate's mean less the active one's, from `low` to `high`.

    `better` is None for a metric outside the guard, whose verdict is only higher or lower.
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
class Report:
    """`release` started the rollout."""

    scene: str
    active: int
    candidate: int
    percent: float
    release: int
    started_at: datetime
    confidence: float
    metrics: tuple[Comparison, ...]
    verdict: Verdict
    summary: str


def judge(splits: Mapping[str, Sequence[Split]], guard: Guard) -> dict[str, Judgement]:
    """The decision, from sums alone. The guard's metrics come first, with or without outcomes."""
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


def read_report(connection: Connection, name: str, *, guard_only: bool = False) -> Report:
    stored = TransactionView(connection)
    scene = scene_of(stored, name)
    entry, start = stored.entry(scene) or Entry(), usage_rollouts.read_start(connection, scene)
    if not (entry.active and entry.rollout and start):
        raise ConflictError(
            f"Scene {scene!r} has no rollout to report on. `scenebook usage {scene}` shows what "
            "each version has done."
        )
    require_table(connection, key_outcomes, "A rollout's report")
    guard = usage_rollouts.read_guard(connection, scene)
    splits = usage_rollouts.read_splits(
        connection, scene, start.id, [*guard] if guard_only else None
    )
    metrics = tuple(
        _comparison(metric, guard.get(metric), splits.get(metric, ()), judgement)
        for metric, judgement in judge(splits, guard).items()
    )
    active, candidate = entry.active.version or 0, entry.rollout.candidate.version or 0
    percent = entry.rollout.percent
    verdict, summary = _conclusion(f"v{candidate}", metrics)
    if not 0 < percent < 100 and verdict != "worse":
        blind = f"At {percent:g}% there is one arm, so nothing new is compared."
        summary = f"{summary} {blind}" if splits else blind
    return Report(
        scene,
        active,
        candidate,
        percent,
        start.release,
        start.changed_at,
        1 - ALPHA / (len(guard) or 1),
        metrics,
        verdict,
        summary + _imbalance({m: splits.get(m, ()) for m in guard} or splits, active, candidate),
    )


def figure(number: float | None, sign: str = "") -> str:
    """To three significant digits, with an exponent only where digits would be hard to count."""
    if not number:
        return "" if number is None else "0"
    if not 1e-7 <= abs(number) < 1e15:
        return f"{number:{sign}.3g}"
    places = max(2 - floor(log10(abs(number))), 0)
    written = f"{number:{sign},.{places}f}"
    return written.rstrip("0").rstrip(".") if places else written


def _test_of(splits: Sequence[Split], alpha: float) -> BetaMixture | NormalMixture:
    """Keys are compared only with those that met the same percentage, and so the same hours."""
    both = [each for each in splits if each.active.keys and each.candidate.keys]
    pairs = [(Arm(*each.active[:3]), Arm(*each.candidate[:3])) for each in both]
    if any(each.active.unbounded or each.candidate.unbounded for each in splits):
        return NormalMixture(pairs, alpha)
    if len(pairs) > 1:
        return NormalMixture(pairs, alpha, unseen=2)  # as if each arm had one key that differs
    return BetaMixture(*(pairs[0] if pairs else (Arm(), Arm())), alpha)


def _comparison(
    metric: str, better: Direction | None, splits: Sequence[Split], judgement: Judgement
) -> Comparison:
    verdict, test = judgement
    means = test.means()
    active = _result([each.active for each in splits], means[0] if means else None)
    candidate = _result([each.candidate for each in splits], means[1] if means else None)
    low, high = test.interval() or (None, None)
    difference = means[1] - means[0] if means else None
    exact = isinstance(test, BetaMixture)
    return Comparison(metric, better, active, candidate, difference, low, high, exact, verdict)


def _result(arm: Sequence[Sums], weighted_mean: float | None) -> ArmResult:
    keys, mean = sum(each.keys for each in arm), weighted_mean
    if mean is None and keys:
        mean = sum(each.total for each in arm) / keys
    return ArmResult(keys, sum(each.outcomes for each in arm), mean)


def _imbalance(metrics: Mapping[str, Sequence[Split]], active: int, candidate: int) -> str:
    """A version whose calls fail has no bad outcomes to show for it, only too few."""
    for metric, splits in metrics.items():
        counts = [(each.share, each.active.keys, each.candidate.keys) for each in splits]
        if is_uneven(counts):
            is_short = sum(keys - share * (rest + keys) for share, rest, keys in counts) < 0
            return (
                f" Too few of v{candidate if is_short else active}'s keys have an outcome for "
                f"{metric}: check whether its renders or calls fail."
            )
    return ""


def _conclusion(candidate: str, metrics: tuple[Comparison, ...]) -> tuple[Verdict, str]:
    def named(verdict: Verdict) -> str:
        return " and ".join(each.metric for each in metrics if each.verdict == verdict)

    guarded = [each for each in metrics if each.better]
    if worse := named("worse"):
        return "worse", f"{candidate} is worse on {worse}. End the rollout, or maintenance will."
    silent = [each.metric for each in guarded if not (each.active.keys or each.candidate.keys)]
    if len(silent) == len(metrics):
        return "too early to say", "Too early to say: no outcome has come with a rollout key yet."
    unheard = f" The guard has had no outcome for {' or '.join(silent)}." if silent else ""
    if better := named("better"):
        rest = ", and not known to be worse on the rest" * bool(named("too early to say"))
        return "better", f"{candidate} is better on {better}{rest}.{unheard}"
    if guarded:
        return "too early to say", f"Too early to say whether {candidate} is better.{unheard}"
    found = [f"{way} on {named(way)}" for way in ("higher", "lower") if named(way)]
    said = f"{candidate} is {', and '.join(found)}." if found else "Too early to say."
    return "too early to say", f"{said} There is no guard, so nothing will end this rollout."
