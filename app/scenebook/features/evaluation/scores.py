"""The result of an evaluation: how each version did, and how sure one can be of it."""

import math
import statistics
from dataclasses import dataclass, replace

from scenebook.errors import quoted
from scenebook.features.evaluation.changes import Change
from scenebook.llm.reply import Usage
from scenebook.prompts.prompt import Prompt

_Z_95 = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, slots=True)
class Outcome:
    """One case on one version. With `error` a reply or a verdict is missing: it has not passed.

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
    repeats: tuple["Outcome", ...] = ()

    @property
    def passed(self) -> bool:
        return not self.failures and self.error is None


def majority(repeats: list[Outcome]) -> Outcome:
    """Passes if more than half do. Repeats are not independent, so they stay one case."""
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
    """One version. `baseline` is the first version before it that ran any of the same cases.

    `regressions` and `fixes` name the cases that flipped against that baseline. `candidate` is
    false for a version that is there to be compared with.
    """

    ref: str
    digest: str
    outcomes: tuple[Outcome, ...]
    baseline: str | None = None
    regressions: tuple[str, ...] = ()
    fixes: tuple[str, ...] = ()
    candidate: bool = True

    @property
    def passed(self) -> int:
        return sum(outcome.passed for outcome in self.outcomes)

    @property
    def errors(self) -> int:
        return sum(outcome.error is not None for outcome in self.outcomes)

    @property
    def schema_failures(self) -> int:
        return sum(outcome.schema_failures for outcome in self.outcomes)

    @property
    def total(self) -> int:
        return len(self.outcomes)

    @property
    def pass_rate(self) -> float:
        return self.passed / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest with few cases and at 0 or 100%."""
        square = _Z_95**2
        middle = self.passed + square / 2
        spread = _Z_95 * math.sqrt(self.passed * (1 - self.pass_rate) + square / 4)
        low, high = ((middle + side * spread) / (self.total + square) for side in (-1, 1))
        return (low if self.passed else 0.0, high if self.passed < self.total else 1.0)

    @property
    def p_value(self) -> float | None:
        """How often flips this one-sided would arise by chance: McNemar's exact test."""
        if self.baseline is None:
            return None
        flips = len(self.fixes) + len(self.regressions)
        ways = tail = 1
        for count in range(min(len(self.fixes), len(self.regressions))):
            ways = ways * (flips - count) // (count + 1)
            tail += ways
        return min(1.0, 2 * tail / (1 << flips))

    @property
    def usage(self) -> Usage:
        return sum((outcome.usage for outcome in self.outcomes), Usage())

    def latency(self, percentile: float = 50) -> float | None:
        """The seconds within which that share of the replies came."""
        replies = (each for outcome in self.outcomes for each in outcome.repeats or [outcome])
        seconds = sorted(each.seconds for each in replies if each.reply is not None)
        return seconds[max(math.ceil(len(seconds) * percentile / 100) - 1, 0)] if seconds else None


@dataclass(frozen=True, slots=True)
class Evaluation:
    """A score for each prompt, in order. `resumed` counts replies that the journal already had."""

    scores: tuple[Score, ...]
    resumed: int = 0
    notices: tuple[str, ...] = ()
    judge: Prompt | None = None
    judge_usage: Usage = Usage()  # noqa: RUF009 (it is frozen)

    @property
    def complete(self) -> bool:
        return not any(score.errors for score in self.scores)

    def shortfalls(
        self, *, min_pass: float | None = None, no_regressions: bool = False
    ) -> list[str]:
        """Why a gate should stay shut; empty if it may open. A case with no reply shuts it."""
        found = []
        changes = self.changes if isinstance(self, FolderEvaluation) else ()
        removed = [each.scene for each in changes if each.kind == "removed"]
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
        return found


@dataclass(frozen=True, slots=True)
class FolderEvaluation(Evaluation):
    """`changes` holds the scenes that differ, and `untested` those of them that no case reaches."""

    changes: tuple[Change, ...] = ()
    untested: tuple[str, ...] = ()
