"""Finds the lines or words that two sequences share, in time proportional to their length.

An exact longest common subsequence takes quadratic time, which a 2 MB text cannot afford.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

# Thai, Japanese and Chinese put no spaces between words, so each character stands for one.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_BUDGET = 2_000_000  # steps of difflib, which matches best but is cubic at worst
_ROUNDS = 4


class DiffRun(NamedTuple):
    """A stretch of the old sequence and the matching stretch of the new, and if they are equal."""

    same: bool
    old: slice
    new: slice


class Matcher:
    """Compares sequences. Its comparisons share one budget, so make one for each pair of texts."""

    def __init__(self) -> None:
        self._budget = _BUDGET

    def runs(self, old: Sequence[str], new: Sequence[str]) -> list[DiffRun]:
        """Split both sequences, whole and in order, into alternating equal and unequal runs."""
        runs: list[DiffRun] = []
        i = j = 0
        for a, b in self._pairs(old, new, 0, 0, _ROUNDS):
            if (a, b) != (i, j):
                runs.append(DiffRun(False, slice(i, a), slice(j, b)))
                i, j = a, b
            elif runs:
                last = runs.pop()
                i, j = last.old.start, last.new.start
            runs.append(DiffRun(True, slice(i, a + 1), slice(j, b + 1)))
            i, j = a + 1, b + 1
        if (i, j) != (len(old), len(new)):
            runs.append(DiffRun(False, slice(i, len(old)), slice(j, len(new))))
        return runs

    def _pairs(
        self, old: Sequence[str], new: Sequence[str], i: int, j: int, rounds: int
    ) -> Iterator[tuple[int, int]]:
        """Yield the (old, new) positions of matched items, in order.

        `old` and `new` are slices that start at `i` and `j`. `rounds` limits further splitting.
        """
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        yield from ((i + n, j + n) for n in range(head))
        a, b = old[head : len(old) - tail], new[head : len(new) - tail]
        i, j = i + head, j + head
        if a and b:
            yield from self._middle(a, b, i, j, rounds)
        yield from ((i + len(a) + n, j + len(b) + n) for n in range(tail))

    def _middle(
        self, old: Sequence[str], new: Sequence[str], i: int, j: int, rounds: int
    ) -> Iterator[tuple[int, int]]:
        """Yield matched positions, as `_pairs` does, for slices with no common start or end.

        Uses difflib while the budget lasts, and after that splits the slices at anchors.
        """
        counts = Counter(new)
        if not (equal := sum(counts[item] for item in old)):
            return
        cost = (equal + len(old)) * min(len(old), len(new)) // 3
        if cost <= self._budget:
            self._budget -= cost
            for a, b, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
                yield from ((i + a + n, j + b + n) for n in range(size))
        elif rounds:
            x = y = 0
            for a, b in _anchors(old, new):
                yield from self._pairs(old[x:a], new[y:b], i + x, j + y, rounds - 1)
                yield i + a, j + b
                x, y = a + 1, b + 1
            yield from self._pairs(old[x:], new[y:], i + x, j + y, rounds - 1)


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """Return the length of two sequences' common start."""
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return (old, new) positions at which to split two sequences, as a patience diff does.

    They are the longest series of items that occur once in each, in the same order. If no item
    occurs once in each, an item's first occurrences are paired, then its second, and so on.
    """
    places: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((old, new)):
        for index, item in enumerate(items):
            places[item][side].append(index)
    chosen = [(a, b) for a, b in places.values() if len(a) == len(b) == 1] or places.values()
    pairs = sorted(pair for a, b in chosen for pair in zip(a, b, strict=False))
    ends: list[int] = []  # for each length of a rising run of pairs, the best one's last pair
    before: list[int | None] = []
    for index, (_, b) in enumerate(pairs):
        length = bisect(ends, b, key=lambda end: pairs[end][1])
        before.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [index]
    longest = []
    last = ends[-1] if ends else None
    while last is not None:
        longest.append(pairs[last])
        last = before[last]
    return longest[::-1]
