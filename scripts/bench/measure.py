"""Timing, and the ratios that are reported."""

import threading
from collections.abc import Callable
from statistics import median
from time import perf_counter, thread_time
from timeit import Timer
from typing import Any, NamedTuple

TURNS, TURN_SECONDS = 31, 0.002


class Ratio(NamedTuple):
    """How many times faster than a peer; or, with `at_most`, how many times a floor.

    Every ratio is printed. The manual shows each `headline`, and any that misses its target.
    """

    work: str
    against: str
    ours: float
    theirs: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "s"
    headline: bool = False

    @property
    def value(self) -> float:
        return self.ours / self.theirs if self.at_most else self.theirs / self.ours

    @property
    def met(self) -> bool:
        return self.value <= self.at_most if self.at_most else self.value >= (self.at_least or 0)

    def row(self) -> str:
        if self.at_most:
            said, target = "as much", f"at most {self.at_most:g}x"
        else:
            said = "as fast" if self.unit == "s" else "less"
            target = f"{self.at_least:g}x" if self.at_least else ""
        figure = (
            f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.{1 + (self.value < 3)}f}"
        )
        verdict = target and f"{target}: {'met' if self.met else '**missed**'}"
        cells = (self.work, self._amount(self.ours), self.against, self._amount(self.theirs))
        return f"| {' | '.join(cells)} | {figure}x {said} | {verdict} |"

    def _amount(self, amount: float) -> str:
        if self.unit == "B":
            return f"{amount / 2**20:.1f} MB"
        scale, name = next(
            each for each in ((1, "s"), (1e-3, "ms"), (0, "µs")) if amount >= each[0]
        )
        return f"{amount / (scale or 1e-6):.3g} {name}"


def per_call(
    expressions: dict[str, str], names: dict[str, Any], clock: Callable[[], float] = thread_time
) -> dict[str, float]:
    """The median seconds of each expression. They take short turns, and meet the same noise.

    Processor time leaves out other programs. Work that waits needs `perf_counter` for a clock.
    """
    timers = {
        name: Timer(code, "import gc; gc.enable()", clock, globals=names)
        for name, code in expressions.items()
    }
    calls = {}
    for name, timer in timers.items():
        _settle()
        calls[name] = 1
        while min(timer.repeat(3, calls[name])) < TURN_SECONDS:
            calls[name] *= 2
    taken: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(TURNS):
        for name, timer in timers.items():
            _settle()
            timer.timeit(calls[name] // 4)  # the others have emptied the processor's caches
            taken[name].append(timer.timeit(calls[name]) / calls[name])
    return {name: median(times) for name, times in taken.items()}


def once(call: Callable[[], object]) -> float:
    _settle()
    began = perf_counter()
    call()
    return perf_counter() - began


def _settle() -> None:
    """MLflow's `load_prompt` leaves threads at work, which would slow whoever is timed next."""
    for thread in threading.enumerate():
        if thread.name.startswith("link_prompt"):
            thread.join()
