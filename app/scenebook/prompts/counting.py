"""Counts the renders of one linked version, by the names that its callers pass."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.receipts import Assignment


class UsageCounter(Protocol):
    """The buffer of a Registry that counts usage. `origin` identifies its database in receipts."""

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
    """Counts the renders of one linked version, by the set of names passed.

    A render only advances the iterator that `ticks` has for its names, which takes no lock. The
    `counter` empties `ticks` when it collects, so the next render reports that more is pending.
    Each count is credited to all the `versions`: this one, and those it includes.
    """

    counter: UsageCounter
    versions: tuple[tuple[str, int], ...]
    required: frozenset[str]
    ticks: dict[object, Iterator[int]]

    def add(self, key: object, values: Mapping[str, Any]) -> None:
        """Count a render for which `ticks` has no iterator under `key` yet."""
        self.counter.count(self, key, values, False)

    def fail(self, values: Mapping[str, Any]) -> None:
        """Count a render that raised."""
        self.counter.count(self, (None, *values), values, True)


def version_counter_of(linked: LinkedVersion, counter: UsageCounter) -> VersionCounter:
    """Return a new VersionCounter for a version and the stored versions that it includes."""
    stored = ((part.definition.scene, part.definition.version) for part in linked.parts())
    versions = {(scene, number) for scene, number in stored if number is not None}
    required = frozenset(name for name, each in linked.variables.items() if each.required)
    return VersionCounter(counter, tuple(versions), required, {})


@contextmanager
def counting(version_counter: VersionCounter | None, values: Mapping[str, Any]) -> Iterator[None]:
    """Count the block as one render, and as a failed one if it raises. None counts nothing."""
    try:
        yield
    except Exception:
        if version_counter:
            version_counter.fail(values)
        raise
    if version_counter:
        version_counter.add((*values,), values)
