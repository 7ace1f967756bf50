"""Compares two arms with confidence sequences: intervals that hold however often one looks.

Both methods need only running sums. docs/statistics.md names their sources and assumptions.
"""

from collections.abc import Sequence
from math import exp, inf, lgamma, log, sqrt
from typing import Literal, NamedTuple

FEWEST_KEYS = 50  # in each arm, before a variance is trusted

_PRIOR_KEYS = 30  # makes the normal mixture tightest near 500 keys in each arm
_ROUNDING = 1e-9  # sums of one constant differ in their last digits
_BISECTIONS = 50
_UNEVEN_ALPHA = 0.001


class Arm(NamedTuple):
    """Sums over the keys of one arm, each of which counts as the mean of its own outcomes."""

    keys: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.keys

    @property
    def spread(self) -> float:
        """The sum of squared distances from the mean."""
        return max(self.squares - self.total * self.mean, 0.0)


class BetaMixture(NamedTuple):
    """The exact test, for values from 0 to 1: the product of each arm's Robbins mixture.

    A pair of true means stays plausible while its likelihood is above `alpha` times the likelihood
    averaged over all pairs.
    """

    active: Arm
    candidate: Arm
    alpha: float

    def means(self) -> tuple[float, float] | None:
        """Return the active and the candidate arm's means, or None if an arm is empty."""
        active, candidate = self.active, self.candidate
        return (active.mean, candidate.mean) if active.keys and candidate.keys else None

    def differs(self) -> bool:
        """Return whether `interval` leaves out zero, by testing the pooled mean in both arms."""
        active, candidate = self.active, self.candidate
        if not (active.keys and candidate.keys):
            return False
        pooled = (active.total + candidate.total) / (active.keys + candidate.keys)
        return not self._is_plausible(pooled, pooled)

    def interval(self) -> tuple[float, float] | None:
        """Return the bounds of the candidate's mean less the active one's, if both have keys."""
        if not (self.active.keys and self.candidate.keys):
            return None
        return self._farthest(-1), self._farthest(1)

    def _is_plausible(self, active: float, candidate: float) -> bool:
        """Return whether the outcomes so far leave this pair of true means possible."""
        evidence = _log_evidence(self.active, active) + _log_evidence(self.candidate, candidate)
        return evidence < -log(self.alpha)

    def _farthest(self, sign: int) -> float:
        """Return one end of the interval, where the arms' likelihoods fall equally steeply."""
        low, high = -20.0, 40.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            slope = sign * exp(middle)
            means = _mean_at(self.active, -slope), _mean_at(self.candidate, slope)
            low, high = (middle, high) if self._is_plausible(*means) else (low, middle)
        return means[1] - means[0]


def _log_evidence(arm: Arm, mean: float) -> float:
    """Return the log of how much better a mean drawn evenly from 0 to 1 fits than this one."""
    ones, zeros = arm.total, max(arm.keys - arm.total, 0.0)
    if (ones and mean <= 0) or (zeros and mean >= 1):
        return inf
    likelihood = (ones * log(mean) if ones else 0) + (zeros * log(1 - mean) if zeros else 0)
    return lgamma(ones + 1) + lgamma(zeros + 1) - lgamma(arm.keys + 2) - likelihood


def _mean_at(arm: Arm, slope: float) -> float:
    """Return the rate p at which an arm's log-likelihood falls with this slope.

    It solves keys * (p - mean) = slope * p * (1 - p), in a form that loses no digits.
    """
    if slope > 0:
        return 1 - _mean_at(Arm(arm.keys, arm.keys - arm.total), -slope)
    linear = arm.keys - slope
    return 2 * arm.total / (linear + sqrt(max(linear**2 + 4 * slope * arm.total, 0.0)))


class NormalMixture(NamedTuple):
    """The approximate test, for any numbers: the normal mixture, with the variance estimated.

    Each pair of arms, neither empty, is compared apart, and weighed as Mantel and Haenszel do.
    `unseen` is added to the spread, so that a boolean that was never true is not taken for certain.
    """

    pairs: Sequence[tuple[Arm, Arm]]
    alpha: float
    unseen: float = 0.0

    def means(self) -> tuple[float, float] | None:
        """Return the active and the candidate arm's weighted means, or None with no pairs."""
        size = active = candidate = 0.0
        for pair in self.pairs:
            weight = _size_of(*pair)
            size += weight
            active += weight * pair[0].mean
            candidate += weight * pair[1].mean
        return (active / size, candidate / size) if size else None

    def differs(self) -> bool:
        """Return whether `interval` leaves out zero."""
        interval = self.interval()
        return interval is not None and not interval[0] <= 0 <= interval[1]

    def interval(self) -> tuple[float, float] | None:
        """Return the bounds of the candidate's mean less the active one's, given enough keys."""
        pairs, means = self.pairs, self.means()
        freedom = [sum(pair[arm].keys - 1 for pair in pairs) for arm in (0, 1)]
        if not means or min(freedom) < FEWEST_KEYS - 1:
            return None
        size = sum(_size_of(*pair) for pair in pairs)
        apart = sum(
            (_size_of(*pair) / size) ** 2 * arm.spread / max(arm.keys - 1, 1) / arm.keys
            for pair in pairs
            for arm in pair
        )
        # A small arm that has not met a heavy tail yet looks steadier than it is.
        spread = self.unseen + sum(arm.spread for pair in pairs for arm in pair)
        pooled = spread / sum(freedom) / size
        growth = 1 + size / _PRIOR_KEYS
        reach = sqrt(max(apart, pooled) * growth / (growth - 1) * log(growth / self.alpha**2))
        reach += _ROUNDING * abs(means[0])
        difference = means[1] - means[0]
        return difference - reach, difference + reach


def _size_of(active: Arm, candidate: Arm) -> float:
    """Return the effective sample size of the difference between two arms."""
    return active.keys * candidate.keys / (active.keys + candidate.keys)


def excess_arm(counts: Sequence[tuple[float, int, int]]) -> Literal["active", "candidate"] | None:
    """Detect a sample-ratio mismatch, and return the arm that has more keys than chance explains.

    Each count is the candidate's share, the active arm's keys and the candidate's keys.
    """
    evidence = sum(_log_evidence(Arm(rest + keys, keys), share) for share, rest, keys in counts)
    if evidence < -log(_UNEVEN_ALPHA):
        return None
    excess = sum(keys - share * (rest + keys) for share, rest, keys in counts)
    return "candidate" if excess > 0 else "active"
