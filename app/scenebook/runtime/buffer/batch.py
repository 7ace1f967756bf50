"""Counts and outcomes, summed in memory as the tables will hold them."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from time import gmtime, strftime, time
from typing import Any, TypeAlias

from scenebook.prompts.counting import VersionCounter
from scenebook.prompts.receipts import Assignment, Receipt

_NAME_BYTES = 1500  # they are part of an index, whose rows Postgres limits
_DAY_SECONDS = 86_400

Metrics: TypeAlias = Sequence[tuple[str, float]]
Part: TypeAlias = dict[str, list[tuple[Any, ...]]]  # the rows of one transaction, by table

_Rows: TypeAlias = dict[tuple[Any, ...], list[Any]]  # the other columns, by primary key


class Batch:
    """The rows that a process has yet to add to the usage tables. Its length is their number.

    `events` is the number of renders and outcomes that it stands for. `held` are the outcomes whose
    receipts may come from another database.
    """

    def __init__(self) -> None:
        self.renders: _Rows = {}
        self.outcomes: _Rows = {}
        self.keys: _Rows = {}
        self.held: list[tuple[Receipt, Metrics]] = []
        self.events = 0
        self._held_rows = 0

    def __len__(self) -> int:
        return len(self.renders) + len(self.outcomes) + len(self.keys) + self._held_rows

    def add_renders(
        self, version_counter: VersionCounter, names: Iterable[str], failed: bool, count: int
    ) -> None:
        """Add `count` renders that passed these names, to a version and each that it includes."""
        day, written = _today(), _written_names(names, version_counter.required)
        for scene, version in version_counter.versions:
            self.renders.setdefault((scene, day, version, written), [0, 0])[failed] += count
        self.events += count

    def add_outcome(self, receipt: Receipt, metrics: Metrics) -> None:
        """Credit an outcome to its version, and to its key's arm in each rollout."""
        if receipt.version is not None:
            day = _today()
            for metric, value in metrics:
                key = receipt.scene, day, receipt.version, metric
                row = self.outcomes.setdefault(key, [0, 0.0])
                row[0] += 1
                row[1] += value
        self.add_to_arms(receipt.assignments, metrics)
        self.events += 1

    def add_to_arms(self, assignments: Iterable[Assignment], metrics: Metrics) -> None:
        """Add metrics to a rollout key's sums, in each rollout where the key has an arm.

        A key keeps only the outcomes from the last percentage that it met.
        """
        day = _today()
        for rollout, split, is_candidate, pseudonym in assignments:
            for metric, value in metrics:
                row = self.keys.get(key := (rollout, metric, pseudonym), [])
                if not row or row[0] < split:
                    row = self.keys[key] = [split, 1 if is_candidate else 0, 0, 0.0, 0, day]
                if row[0] == split:
                    row[2] += 1
                    row[3] += value
                    row[4] |= value not in (0, 1)

    def hold(self, receipt: Receipt, metrics: Metrics) -> None:
        """Keep an outcome apart until the database has been asked about its receipt."""
        self.held.append((receipt, metrics))
        self._held_rows += len(metrics) * max(len(receipt.assignments), 1)
        self.events += 1

    def settle(self, origins: Collection[int]) -> int:
        """Add the held outcomes that have these origins. Return how many others were left out."""
        own = [each for each in self.held if each[0].origin in origins]
        left_out = len(self.held) - len(own)
        self.events -= len(self.held)
        for receipt, metrics in own:
            self.add_outcome(receipt, metrics)
        self.held, self._held_rows = [], 0
        return left_out

    def parts(self, most_rows: int) -> Iterator[Part]:
        """Yield the rows in parts of up to `most_rows`, sorted so that each touches few pages."""
        tables = {
            "prompt_render_counts": self.renders,
            "prompt_outcomes": self.outcomes,
            "prompt_key_outcomes": self.keys,
        }
        every = (
            (name, (*key, *rows[key])) for name, rows in tables.items() for key in sorted(rows)
        )
        while taken := [*islice(every, most_rows)]:
            part: Part = {name: [] for name in tables}
            for name, row in taken:
                part[name].append(row)
            yield part


def _today() -> str:
    return _date_of(int(time() // _DAY_SECONDS))


@lru_cache(maxsize=1)
def _date_of(day: int) -> str:
    return strftime("%Y-%m-%d", gmtime(day * _DAY_SECONDS))


def _written_names(names: Iterable[str], required: frozenset[str]) -> str:
    """Return the names that a render was passed, as a sorted JSON list.

    A key that could not name a variable may be data, and is left out. If there are too many names,
    those that the version requires are left out first: no change can newly require them.
    """
    kept, room = [], _NAME_BYTES
    plain = (name for name in names if isinstance(name, str) and _could_be_a_variable(name))
    for name in sorted(plain, key=lambda name: (name in required, name)):
        if (room := room - len(name.encode()) - 3) >= 0:
            kept.append(name)
    return json.dumps(sorted(kept), ensure_ascii=False, separators=(",", ":"))


def _could_be_a_variable(name: str) -> bool:
    return len(name) <= 100 and f"_{name}".isidentifier()
