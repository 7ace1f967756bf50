"""A Registry's report on itself."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Health:
    """A Registry's report on itself, for a health check or a dashboard.

    Attributes:
        revision: The id of the last change that was read, or None outside a database.
        release: The number of the release that is served, or None outside a database.
        age: The seconds since the last check that succeeded, or None before the first.
        last_error: Why checks are failing now, or None.
        broken: The error of each scene whose active version does not compile.
        counters: Totals since the Registry was made, such as `checks` and `outages`.
    """

    revision: int | None
    release: int | None
    age: float | None
    last_error: str | None
    broken: Mapping[str, str]
    counters: Mapping[str, float]

    @property
    def ok(self) -> bool:
        """Whether the prompts have loaded, checks are succeeding, and no scene is broken."""
        return self.age is not None and self.last_error is None and not self.broken
