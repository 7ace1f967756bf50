from math import comb, log, sqrt
from random import Random

import pytest

from scenebook.features.usage.sequential import Arm, BetaMixture, NormalMixture
from scripts.simulate_rollouts import EQUAL_ARMS, WORSE_CANDIDATES, stops


def normal(active, candidate, alpha):
    return NormalMixture([(active, candidate)], alpha)


def test_the_normal_mixture_is_howards_two_sided_boundary():
    """The root of (v + rho) log((v + rho) / (alpha² rho)), for a variance of 1."""
    v, rho = 600 * 200 / 800, 30
    reach = sqrt((v + rho) * log((v + rho) / (0.05**2 * rho))) / v
    interval = normal(Arm(600, 0, 599), Arm(200, 200, 200 + 199), 0.05).interval()
    assert interval == pytest.approx((1 - reach, 1 + reach))


def test_the_beta_mixture_is_robbinss():
    """Means stand while the product of each arm's (n + 1) b(n, p, x) is above alpha."""

    def weights(keys, ones):
        grid = (n / 400 for n in range(401))
        return [
            (p, (keys + 1) * comb(keys, ones) * p**ones * (1 - p) ** (keys - ones)) for p in grid
        ]

    second = weights(40, 15)
    standing = [q - p for p, a in weights(100, 70) for q, b in second if a * b > 0.05]
    interval = BetaMixture(Arm(100, 70), Arm(40, 15), 0.05).interval()
    assert interval == pytest.approx((min(standing), max(standing)), abs=0.003)


@pytest.mark.parametrize("title", EQUAL_ARMS)
def test_equal_arms_are_seldom_stopped(title):
    assert len(stops(EQUAL_ARMS[title]._replace(keys=1500), 40)) <= 2


@pytest.mark.parametrize("title", WORSE_CANDIDATES)
def test_a_worse_candidate_is_stopped(title):
    assert len(stops(WORSE_CANDIDATES[title], 40)) >= 36


def test_the_verdict_is_whether_the_interval_leaves_out_zero():
    random = Random(1)
    for _ in range(300):
        sizes = [random.choice([1, 3, 40, 900, 10**6]) for _ in range(2)]
        arms = [Arm(n, random.choice([0, n, random.randint(0, n), n // 2])) for n in sizes]
        test = BetaMixture(*arms, 0.05)
        low, high = test.interval()
        assert -1 <= low <= arms[1].mean - arms[0].mean <= high <= 1
        assert test.differs() == (not low <= 0 <= high), test


@pytest.mark.parametrize("method", [BetaMixture, normal])
def test_intervals_hold_the_true_difference_at_every_look(method):
    escapes = 0
    for seed in range(40):
        random, ones = Random(seed), [0, 0]
        for keys in range(50, 1000, 50):
            for arm, rate in enumerate((0.7, 0.55)):
                ones[arm] += sum(random.random() < rate for _ in range(50))
            low, high = method(*(Arm(keys, n, n) for n in ones), 0.05).interval()
            if not low <= -0.15 <= high:
                escapes += 1
                break
        else:
            assert high - low < 0.2
    assert escapes <= 2


def test_a_constant_differs_from_itself_by_no_rounding_error():
    def arm(keys, value):
        total = squares = 0.0
        for _ in range(keys):
            total, squares = total + value, squares + value * value
        return Arm(keys, total, squares)

    assert not any(normal(arm(n, 0.1), arm(77, 0.1), 0.05).differs() for n in range(50, 400))
    assert normal(arm(60, 0.1), arm(60, 0.2), 0.05).differs()
    assert normal(arm(60, 0.1), arm(5, 9.0), 0.05).interval() is None
