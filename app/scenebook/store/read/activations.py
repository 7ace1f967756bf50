"""A scene's active versions over time: where `rollback` goes, and what has been served."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from scenebook.store.read.cause import Cause


class _Trail(NamedTuple):
    """A linked list of versions, in the order that rollbacks would visit them."""

    version: int
    earlier: "_Trail | None"


class LastActive(NamedTuple):
    """A version that used to be active, and the last release at whose end it still was."""

    version: int
    until: int


class Activations:
    """The history of a scene's active version.

    `steps` are (release, version, cause), oldest first. A version of None is a disabling.
    """

    def __init__(self, steps: Iterable[tuple[int, int | None, str | None]]) -> None:
        self.steps = list(steps)
        self._releases: list[int] = []
        self._trails: list[_Trail | None] = [None]
        for release, version, cause in self.steps:
            self._trails.append(self._after(release, version, Cause.read(cause)))
            self._releases.append(release)
        self._ends = {release: version for release, version, _ in self.steps}
        self._served = set(self._ends.values())

    def rollback_order(self) -> Iterator[int]:
        """Yield the versions that were active, newest first, less any rolled back from or undone.

        After activating 1, 2 and 3, rolling back to 2 and activating 4, the order is 4, 2, 1.
        """
        trail = self._trails[-1]
        while trail:
            yield trail.version
            trail = trail.earlier

    def newest_first(self) -> Iterator[int]:
        """Yield the version of every activation, newest first."""
        return (version for _, version, _ in reversed(self.steps) if version)

    def last_active(self) -> LastActive | None:
        """Return the version that was served before the present one, or before a disabling."""
        ends = list(self._ends.items())
        for (_, version), (replaced_in, _) in reversed(list(pairwise(ends))):
            if version not in (None, ends[-1][1]):
                return LastActive(version or 0, replaced_in - 1)
        return None

    def was_served(self, version: int | None) -> bool:
        """Return whether the version was active at the end of some release."""
        return version is not None and version in self._served

    def _after(self, release: int, version: int | None, cause: Cause) -> _Trail | None:
        """Return the trail as it is after one more step. An undo or a rollback shortens it."""
        trail = self._trails[-1]
        if undone := cause.undone(release):
            trail = self._trails[bisect_left(self._releases, undone.start)]
        elif cause.verb in ("rollback", "downgrade"):
            earlier = trail
            while earlier and earlier.version != version:
                earlier = earlier.earlier
            trail = earlier or trail
        is_there = version is None or (trail is not None and trail.version == version)
        return trail if is_there else _Trail(version or 0, trail)
