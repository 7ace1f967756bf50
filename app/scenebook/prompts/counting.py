"""Counts the renders of one linked version, by the names that its callers pass."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.receipts import Assignment


class Counter(Protocol):
    """The buffer of a Registry that counts. `origin` is what its receipts carry."""

    origin: int

    def count_failure(self, assignments: tuple[Assignment, ...]) -> None:
        """Count a failed render against its key's arm in each rollout."""

    def note_trace(self, call: int, trace: int) -> None:
        """Add a trace's id to a kept call."""

    def count(
        self,
        version_counter: "VersionCounter",
        key: object,
        values: Mapping[str, Any],
        failed: bool,
    ) -> None:
        """Count one render, and keep its entry in `ticks` open for the next ones like it."""


class VersionCounter(NamedTuple):
    """The counts of one linked version, which are credited to all its `versions`.

    A render advances the iterator that `ticks` has for its names, which takes no lock. The
    counter empties `ticks` when it collects, so the next render reports that more is pending.
    """

    counter: Counter
    versions: tuple[tuple[str, int], ...]
    required: frozenset[str]
    ticks: dict[object, Iterator[int]]

    def add(self, key: object, values: Mapping[str, Any]) -> None:
        self.counter.count(self, key, values, False)

    def fail(self, values: Mapping[str, Any]) -> None:
        self.counter.count(self, (None, *values), values, True)


def version_counter_of(linked: LinkedVersion, counter: Counter) -> VersionCounter:
    stored = ((part.definition.scene, part.definition.version) for part in linked.parts())
    versions = {(scene, number) for scene, number in stored if number is not None}
    required = frozenset(name for name, each in linked.variables.items() if each.required)
    return VersionCounter(counter, tuple(versions), required, {})


@contextmanager
def counting(version_counter: VersionCounter | None, values: Mapping[str, Any]) -> Iterator[None]:
    """Count the block as one render, where that is more than a call of the compiled function."""
    try:
        yield
    except Exception:
        if version_counter:
            version_counter.fail(values)
        raise
    if version_counter:
        version_counter.add((*values,), values)
