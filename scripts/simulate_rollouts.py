"""Run simulated rollouts through the guard's decision: python scripts/simulate_rollouts.py [RUNS]

Each run looks after every 20 keys, and stops at the first verdict of "worse".
"""

import sys
from collections.abc import Callable
from random import Random
from statistics import median
from typing import NamedTuple

from scenebook.features.usage.rollouts import Split, Sums, judge, judge_failures

KEYS_A_LOOK = 20
BUSY_KEYS, OUTCOMES_A_LOOK = 10, 10


class Metric(NamedTuple):
    """`draw` gives one key's value, from whether the key has the candidate."""

    draw: Callable[[Random, bool], float]
    better: str = "higher"
    unbounded: bool = False
    calls: int = 1  # the outcomes that a key's value is the mean of

    def sums(self, arm: list[float]) -> Sums:
        return Sums(*arm, arm[0] * self.calls, self.unbounded)


class Scenario(NamedTuple):
    """With `busy`, the first keys each have a rate of their own, and send outcomes all along.

    The keys are spread evenly over the `shares`. At each step, every value grows by `drift`.
    `failing_renders` is the share of each arm's keys that have a render fail.
    """

    metrics: tuple[Metric, ...]
    shares: tuple[float, ...] = (0.5,)
    keys: int = 5000
    busy: bool = False
    drift: float = 0.0
    failing_renders: tuple[float, float] | None = None


THUMBS = Metric(lambda random, _: random.random() < 0.7)
FALLING = Metric(lambda random, is_candidate: random.random() < (0.55 if is_candidate else 0.7))
SECONDS = Metric(lambda random, _: random.lognormvariate(0, 2), "lower", True)
SPENT = Metric(lambda random, _: random.paretovariate(1.5), "higher", True)
TOKENS = Metric(lambda random, _: random.expovariate(1 / 300), "lower", True)


def failing(active: float, candidate: float, calls: int = 100) -> Metric:
    """A boolean that each key sends `calls` times, true at its arm's rate."""

    def draw(random: Random, is_candidate: bool) -> float:
        rate = candidate if is_candidate else active
        return sum(random.random() < rate for _ in range(calls)) / calls

    return Metric(draw, "lower", calls=calls)


# One key in fifty fails on most of its calls, and the others on none.
CLUSTERED = Metric(lambda random, _: (random.random() < 0.02) * 0.9, "lower", calls=100)

EQUAL_ARMS = {
    "a boolean": Scenario((THUMBS,)),
    "ten keys send 83% of the outcomes": Scenario((THUMBS,), busy=True),
    "1% of each key's 100 calls fail": Scenario((failing(0.01, 0.01),), keys=2000),
    "0.1% of 10 calls fail, at a 10% split": Scenario((failing(0.001, 0.001, 10),), (0.1,)),
    "a few keys have all the failures, at a 10% split": Scenario((CLUSTERED,), (0.1,)),
    "renders fail for 5% of keys, at 5%, 25% and 50%": Scenario(
        (THUMBS,), (0.05, 0.25, 0.5), failing_renders=(0.05, 0.05)
    ),
    "log-normal, sigma 2": Scenario((SECONDS,)),
    "Pareto with no variance, at a 10% split": Scenario((SPENT,), shares=(0.1,)),
    "three guard metrics": Scenario((THUMBS, SECONDS, TOKENS)),
    "drifting, at 5%, 25% and 50%": Scenario((TOKENS,), shares=(0.05, 0.25, 0.5), drift=100),
}
WORSE_CANDIDATES = {
    "0.70 against 0.55": Scenario((FALLING,), keys=2000),
    "1% against 5% of each key's 100 calls fail": Scenario((failing(0.01, 0.05),), keys=600),
    "renders fail for 1% against 10% of keys": Scenario(
        (THUMBS,), keys=2000, failing_renders=(0.01, 0.1)
    ),
}


def stopped_after(scenario: Scenario, seed: int) -> int | None:
    """The number of keys, or None if the rollout ran to its end."""
    random, names = Random(seed), [f"m{n}" for n in range(len(scenario.metrics))]
    guard = {name: metric.better for name, metric in zip(names, scenario.metrics, strict=True)}
    steps = [[([0, 0.0, 0.0], [0, 0.0, 0.0]) for _ in names] for _ in scenario.shares]
    failed = [[0, 0] for _ in scenario.shares]
    busy = [
        [random.random() < scenario.shares[0], random.betavariate(1.4, 0.6), 0, 0]
        for _ in range(BUSY_KEYS * scenario.busy)
    ]
    for keys in range(KEYS_A_LOOK, scenario.keys + 1, KEYS_A_LOOK):
        step = (keys - 1) * len(steps) // scenario.keys
        arms = steps[step]
        for _ in range(KEYS_A_LOOK - len(busy) * (keys == KEYS_A_LOOK)):
            is_candidate = random.random() < scenario.shares[step]
            if rates := scenario.failing_renders:
                failed[step][is_candidate] += random.random() < rates[is_candidate]
            for metric, pair in zip(scenario.metrics, arms, strict=True):
                _add(pair[is_candidate], metric.draw(random, is_candidate) + step * scenario.drift)
        for key in busy:
            is_candidate, rate, outcomes, ones = key
            if outcomes:
                _add(arms[0][is_candidate], ones / outcomes, -1)
            ones += sum(random.random() < rate for _ in range(OUTCOMES_A_LOOK))
            key[2:] = outcomes + OUTCOMES_A_LOOK, ones
            _add(arms[0][is_candidate], ones / key[2])
        splits = {
            name: [
                Split(
                    share,
                    *(metric.sums(arm) for arm in each[place]),
                )
                for share, each in zip(scenario.shares, steps, strict=True)
            ]
            for place, (name, metric) in enumerate(zip(names, scenario.metrics, strict=True))
        }
        failures = [
            Split(share, *map(Sums, each))
            for share, each in zip(scenario.shares, failed, strict=True)
        ]
        results = [*judge(splits, guard).values(), judge_failures(failures)]
        if any(each.verdict == "worse" for each in results):
            return keys
    return None


def _add(arm: list[float], value: float, sign: int = 1) -> None:
    arm[0] += sign
    arm[1] += sign * value
    arm[2] += sign * value * value


def stops(scenario: Scenario, runs: int) -> list[int]:
    return [keys for seed in range(runs) if (keys := stopped_after(scenario, seed))]


if __name__ == "__main__":
    runs, missed = int(sys.argv[1]) if sys.argv[1:] else 1000, False
    for title, scenario in EQUAL_ARMS.items():
        share = len(stops(scenario, runs)) / runs
        missed |= share > 0.05
        print(f"Equal arms, {title}: {share:.1%} stopped (at most 5%)", flush=True)
    for title, scenario in WORSE_CANDIDATES.items():
        found = stops(scenario, runs)
        missed |= len(found) < 0.9 * runs
        print(
            f"Worse, {title}: {len(found) / runs:.1%} stopped within {scenario.keys:,} keys "
            f"(at least 90%), half of them within {median(found or [0]):,.0f}",
            flush=True,
        )
    sys.exit(missed)
