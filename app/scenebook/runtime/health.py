"""A Registry's report on itself."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Health:
    """`age` is the seconds since the last check that succeeded, and None before the first.

    `last_error` is why checks are failing now. `broken` maps each scene whose active version does
    not compile to the reason. `revision` and `release` are None outside a database.
    """

    revision: int | None
    release: int | None
    age: float | None
    last_error: str | None
    broken: Mapping[str, str]
    counters: Mapping[str, float]

    @property
    def ok(self) -> bool:
        return self.age is not None and self.last_error is None and not self.broken
