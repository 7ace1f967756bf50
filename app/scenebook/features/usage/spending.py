"""What versions cost: sums of the metrics that `Client` records, or your code under those names."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from scenebook.store.read.usage import VersionUsage, cached_share


@dataclass(frozen=True, slots=True)
class Spending:
    """`cost` is in US dollars, and `cached_share` the part of `input_tokens` read from a cache.

    What was never recorded is None.
    """

    cost: float | None
    input_tokens: float | None
    output_tokens: float | None
    cached_share: float | None


def spending_of(*versions: VersionUsage) -> Spending:
    """Return the totals of one version, or of several."""
    totals = Counter[str]()
    for version in versions:
        totals.update({name: metric.total for name, metric in version.metrics.items()})
    tokens = totals.get("input_tokens"), totals.get("output_tokens")
    return Spending(totals.get("cost"), *tokens, cached_share(totals))


def costliest_first(versions: Iterable[VersionUsage]) -> list[VersionUsage]:
    """Sort by total cost. Versions with no known price follow, by their input tokens."""

    def size(version: VersionUsage) -> tuple[float, float]:
        spent = spending_of(version)
        return spent.cost or 0, spent.input_tokens or 0

    return sorted(versions, key=size, reverse=True)
