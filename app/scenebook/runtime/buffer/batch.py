"""Counts and outcomes, summed in memory as the tables will hold them."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from time import gmtime, strftime, time
from typing import Any

from scenebook.prompts.counting import Tally
from scenebook.prompts.receipts import Receipt

_NAME_BYTES = 1500  # they are part of an index, whose rows Postgres limits
_DAY_SECONDS = 86_400

_Rows = dict[tuple[Any, ...], list[Any]]


class Batch:
    """`events` is the number of renders and outcomes that it holds."""

    def __init__(self) -> None:
        self.renders: _Rows = {}
        self.outcomes: _Rows = {}
        self.keys: _Rows = {}
        self.events = 0

    def __len__(self) -> int:
        return len(self.renders) + len(self.outcomes) + len(self.keys)

    def add_renders(self, tally: Tally, names: Iterable[str], failed: bool, count: int) -> None:
        day, written = _today(), _written_names(names, tally.required)
        for scene, version in tally.versions:
            self.renders.setdefault((scene, day, version, written), [0, 0])[failed] += count
        self.events += count

    def add_outcome(self, receipt: Receipt, metrics: Sequence[tuple[str, float]]) -> None:
        day, (scene, version, assignments) = _today(), receipt
        for metric, value in metrics:
            if version is not None:
                row = self.outcomes.setdefault((scene, day, version, metric), [0, 0.0])
                row[0] += 1
                row[1] += value
            for rollout, split, is_candidate, pseudonym in assignments:
                row = self.keys.get(key := (rollout, metric, pseudonym), [])
                if not row or row[0] < split:
                    row = self.keys[key] = [split, 1 if is_candidate else 0, 0, 0.0, 0, day]
                if row[0] == split:
                    row[2] += 1
                    row[3] += value
                    row[4] |= value not in (0, 1)
        self.events += 1


def _today() -> str:
    return _date_of(int(time() // _DAY_SECONDS))


@lru_cache(maxsize=1)
def _date_of(day: int) -> str:
    return strftime("%Y-%m-%d", gmtime(day * _DAY_SECONDS))


def _written_names(names: Iterable[str], required: frozenset[str]) -> str:
    """A key that could not name a variable may be data, and is left out.

    Of too many names, those that the version requires go first: no change can newly require them.
    """
    kept, room = [], _NAME_BYTES
    plain = (name for name in names if isinstance(name, str) and _could_be_a_variable(name))
    for name in sorted(plain, key=lambda name: (name in required, name)):
        if (room := room - len(name.encode()) - 3) >= 0:
            kept.append(name)
    return json.dumps(sorted(kept), ensure_ascii=False, separators=(",", ":"))


def _could_be_a_variable(name: str) -> bool:
    return len(name) <= 100 and f"_{name}".isidentifier()
