"""Holds the result of an evaluation: how each version did, and how sure one can be of that."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from scenebook.errors import quoted, some_of
from scenebook.features.evaluation.cases import Case
from scenebook.features.evaluation.differences import SceneDifference
from scenebook.llm.reply import Usage
from scenebook.prompts.prompt import Prompt

_Z_95 = statistics.NormalDist().inv_cdf(0.975)
SIGNIFICANT = 0.05

# With no checks, a case gives a `pair`, or a `reply` if only one side can run it.
# A `broken` case rendered on the old side, and does not on the new.
Verdict = Literal["broken", "regressed", "no reply", "fixed", "failed", "pair", "reply", "passed"]
Winner = Literal["old", "new", "tie"]


def sign_test(wins: int, losses: int) -> float:
    """Return how often a split at least this one-sided arises from a fair coin."""
    tosses = wins + losses
    ways = tail = 1
    for count in range(min(wins, losses)):
        ways = ways * (tosses - count) // (count + 1)
        tail += ways
    return min(1.0, 2 * tail / (1 << tosses))


@dataclass(frozen=True, slots=True)
class CaseOutcome:
    """The result of one case on one version. With `error`, a reply or a verdict is missing.

    A case that was asked several times has each result in `repeats`, and their sums here.
    """

    case: str
    reply: str | None
    failures: tuple[str, ...] = ()
    error: str | None = None
    model: str | None = None
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    seconds: float = 0.0
    schema_failures: int = 0
    repeats: tuple["CaseOutcome", ...] = ()

    @property
    def passed(self) -> bool:
        """Whether there is a reply, and it met every check."""
        return not self.failures and self.error is None


def majority(repeats: list[CaseOutcome]) -> CaseOutcome:
    """Return one outcome for a case's repeats, which passes if more than half of them do.

    Repeats are not independent, so they count as one case.
    """
    if len(repeats) == 1:
        return repeats[0]
    passed = 2 * sum(each.passed for each in repeats) > len(repeats)
    typical = next(each for each in repeats if each.passed == passed)
    return replace(
        next((each for each in repeats if each.error), typical),
        usage=sum((each.usage for each in repeats), Usage()),
        seconds=sum(each.seconds for each in repeats),
        schema_failures=sum(each.schema_failures for each in repeats),
        repeats=tuple(repeats),
    )


@dataclass(frozen=True, slots=True)
class Score:
    """How one version did on the cases that have checks.

    Attributes:
        ref: The version's name in the result, such as `triage@3`.
        digest: The digest of its prompt.
        outcomes: Each case's `reply`, `failures` and `error`, and whether it `passed`.
        baseline: The first version before this one that ran any of the same cases, or None.
        regressions: The names of the cases that the baseline passes and this version fails.
        fixes: The names of the cases that the baseline fails and this version passes.
        candidate: False for a version that is there only to be compared with.
    """

    ref: str
    digest: str
    outcomes: tuple[CaseOutcome, ...]
    baseline: str | None = None
    regressions: tuple[str, ...] = ()
    fixes: tuple[str, ...] = ()
    candidate: bool = True

    @property
    def passed(self) -> int:
        """The number of cases that passed."""
        return sum(outcome.passed for outcome in self.outcomes)

    @property
    def errors(self) -> int:
        """The number of cases that got no reply, or no verdict from the judge."""
        return sum(outcome.error is not None for outcome in self.outcomes)

    @property
    def schema_failures(self) -> int:
        """The number of replies that did not fit the output schema."""
        return sum(outcome.schema_failures for outcome in self.outcomes)

    @property
    def total(self) -> int:
        """The number of cases."""
        return len(self.outcomes)

    @property
    def pass_rate(self) -> float:
        """The share of the cases that passed, from 0 to 1."""
        return self.passed / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The pass rate's 95% Wilson interval, which holds with few cases and at 0 or 100%."""
        square = _Z_95**2
        middle = self.passed + square / 2
        spread = _Z_95 * math.sqrt(self.passed * (1 - self.pass_rate) + square / 4)
        low, high = ((middle + side * spread) / (self.total + square) for side in (-1, 1))
        return (low if self.passed else 0.0, high if self.passed < self.total else 1.0)

    @property
    def p_value(self) -> float | None:
        """How often flips this one-sided arise by chance (McNemar), or None with no baseline."""
        return None if self.baseline is None else sign_test(len(self.fixes), len(self.regressions))

    @property
    def usage(self) -> Usage:
        """The tokens and the cost of all the replies."""
        return sum((outcome.usage for outcome in self.outcomes), Usage())

    def latency(self, percentile: float = 50) -> float | None:
        """Return the seconds within which `percentile` percent of the replies came, if any did."""
        replies = (each for outcome in self.outcomes for each in outcome.repeats or [outcome])
        seconds = sorted(each.seconds for each in replies if each.reply is not None)
        return seconds[max(math.ceil(len(seconds) * percentile / 100) - 1, 0)] if seconds else None


@dataclass(frozen=True, slots=True)
class CaseResult:
    """One case on the version `ref`, beside its `baseline` if that ran the case.

    A `pair` has a `winner` once the better reply is picked. `picked_by` is then `judge`, or None
    where no pick was needed: the replies are equal, or only one is whole and fits the schema.
    """

    case: Case
    ref: str
    baseline: str | None
    verdict: Verdict
    old: CaseOutcome | None
    new: CaseOutcome
    winner: Winner | None = None
    picked_by: str | None = None


@dataclass(frozen=True, slots=True)
class Preference:
    """How often the new reply of a pair was picked as better, as worse, or as equal."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    unpicked: int = 0

    @classmethod
    def of(cls, winners: Iterable[str | None]) -> "Preference":
        """Count the winners of some pairs: `new`, `old`, `tie`, or None if not picked."""
        counts = Counter(winners)
        return cls(counts["new"], counts["old"], counts["tie"], counts[None])

    @property
    def total(self) -> int:
        return self.wins + self.losses + self.ties + self.unpicked

    @property
    def p_value(self) -> float:
        """How often picks this one-sided would arise by chance: the sign test, without the ties."""
        return sign_test(self.wins, self.losses)

    def __str__(self) -> str:
        if self.unpicked == self.total:
            return f"{self.total} {'pair' if self.total == 1 else 'pairs'} of replies to pick from"
        text = f"{self.wins} better, {self.losses} worse, {self.ties} the same"
        if self.unpicked:
            text += f", {self.unpicked} not picked yet"
        return text + (chance(self.p_value) if self.wins or self.losses else "")


def chance(p_value: float) -> str:
    """Return a p-value in brackets, to follow a count."""
    return f" (p = {p_value:.2g}{', which may be chance' if p_value > SIGNIFICANT else ''})"


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        scores: A score for each prompt, in order. Scores count only the cases that have checks.
        resumed: The number of replies that the journal already had.
        notices: Warnings, as about a variable that no version uses.
        judge: The prompt that judged the replies, if one was needed.
        judge_usage: The tokens and the cost of the judge's calls.
        results: Every case of every candidate, with its verdict and both sides' outcomes.
    """

    scores: tuple[Score, ...]
    resumed: int = 0
    notices: tuple[str, ...] = ()
    judge: Prompt | None = None
    judge_usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    results: tuple[CaseResult, ...] = ()

    @property
    def complete(self) -> bool:
        """Whether every case got its replies and its verdicts."""
        has_gap = any(each.verdict == "no reply" for each in self.results)
        return not (has_gap or any(score.errors for score in self.scores))

    def shortfalls(
        self,
        *,
        min_pass: float | None = None,
        no_regressions: bool = False,
        require_cases: bool = False,
    ) -> list[str]:
        """Return the reasons to reject the candidates, or an empty list if there are none.

        A case with no reply is always a reason.

        Args:
            min_pass: The lowest pass rate that a candidate may have, from 0 to 1.
            no_regressions: Whether to reject a candidate that fails a case which its baseline
                passes, or that has no baseline.
            require_cases: Whether to reject a change that reaches a scene with no cases.
        """
        found = []
        changes = self.changes if isinstance(self, ChangeEvaluation) else ()
        removed = [each.scene for each in changes if each.kind == "removed" and not each.is_variant]
        for score in self.scores:
            if score.errors:
                found.append(f"{score.ref} got no reply in {score.errors} of {score.total} cases.")
            if score.candidate and min_pass is not None and not score.pass_rate >= min_pass:
                found.append(
                    f"{score.ref} passed {score.passed} of {score.total}, "
                    f"below the required {min_pass * 100:g}%."
                )
            if no_regressions and score.candidate and not (score.baseline or changes):
                found.append(f"{score.ref} was compared with nothing. Name its baseline first.")
            is_new = score.candidate and not score.baseline
            if no_regressions and is_new and removed and score.passed < score.total:
                found.append(
                    f"{score.ref} fails {score.total - score.passed}, and may be "
                    f"{quoted(removed[:3])} renamed. Make it pass or, to compare the two, list "
                    "the old name under its `aliases`."
                )
            if no_regressions and score.regressions:
                found.append(
                    f"{score.ref} fails {len(score.regressions)} that {score.baseline} passes."
                )
        found += self._shortfalls_without_checks(min_pass, no_regressions)
        if require_cases and isinstance(self, ChangeEvaluation) and self.untested:
            found.append(f"No case tests {some_of(self.untested)}. Add some.")
        return found

    def _shortfalls_without_checks(self, min_pass: float | None, no_regressions: bool) -> list[str]:
        """Return the reasons to reject a candidate that come from its cases with no checks."""
        found = []
        scored = {(score.ref, each.case) for score in self.scores for each in score.outcomes}
        others = [each for each in self.results if (each.ref, each.case.name) not in scored]
        for (ref, verdict), count in Counter((each.ref, each.verdict) for each in others).items():
            if verdict == "no reply":
                found.append(f"{ref} got no reply or no verdict in {count} cases without checks.")
            elif verdict == "broken":
                found.append(f"{ref} cannot render {count} cases that its baseline renders.")
        if min_pass is not None:
            unscored = {each.ref for each in others} - {score.ref for score in self.scores}
            found += (
                f"No case of {ref} has a check, so none can pass." for ref in sorted(unscored)
            )
        for ref, picks in preferences(self).items():
            if no_regressions and picks.losses > picks.wins and picks.p_value <= SIGNIFICANT:
                found.append(f"The replies of {ref} are worse than its baseline's: {picks}.")
        return found


def preferences(evaluation: Evaluation) -> dict[str, Preference]:
    """Return the picks among the pairs of each candidate that has any."""
    winners: dict[str, list[Winner | None]] = {}
    for each in evaluation.results:
        if each.verdict == "pair":
            winners.setdefault(each.ref, []).append(each.winner)
    return {ref: Preference.of(each) for ref, each in winners.items()}


@dataclass(frozen=True, slots=True)
class ChangeEvaluation(Evaluation):
    """The result of evaluating a change.

    `changes` holds the scenes that differ, and `untested` those of them that no case reaches.
    """

    changes: tuple[SceneDifference, ...] = ()
    untested: tuple[str, ...] = ()
