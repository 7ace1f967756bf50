"""The result of one injection, and the error that refuses one."""

from dataclasses import dataclass, field

from scenebook.template.messages import Part


class RefusedError(Exception):
    """An injection is refused, so the render fails.

    The message gives the cause and the way out. The fetcher adds the scene and the tag.
    """


@dataclass(slots=True)
class InjectionResult:
    """The content that one injection adds to a prompt.

    `notices` report everything that was left out. `problems` are the notices of unintended losses,
    such as a timeout, which a strict Workspace raises.
    """

    pieces: list[str | Part] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    failed: bool = False
    cache_hits: int = 0

    def add_problem(self, notice: str) -> None:
        self.notices.append(notice)
        self.problems.append(notice)
        self.failed = True
