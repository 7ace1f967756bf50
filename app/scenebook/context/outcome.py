"""What one injection comes to."""

from dataclasses import dataclass, field

from scenebook.template.messages import Part


class RefusedError(Exception):
    """The render must fail. The message gives the cause and the way out; the caller, the place."""


@dataclass(slots=True)
class Outcome:
    """`notices` tell all that was left out. `faults` are those of them that nobody intended."""

    pieces: list[str | Part] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    failed: bool = False
    cache_hits: int = 0

    def fault(self, notice: str) -> None:
        self.notices.append(notice)
        self.faults.append(notice)
        self.failed = True
