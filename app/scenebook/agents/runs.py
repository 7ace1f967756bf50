"""What a run of any agent gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from scenebook import ScenebookError
from scenebook.llm import Usage

Status: TypeAlias = Literal["done", "needs_user", "unfinished", "stuck", "step_limit"]


@dataclass(frozen=True, slots=True)
class Step:
    """A call to the model, a tool or browser action, or a guard stepping in.

    `scene`, `version` and `digest` name the prompt that was sent; for a tool or a guard, the prompt
    whose reply led to it. `error` is None if the step succeeded.
    """

    kind: Literal["model", "tool", "guard"]
    name: str
    scene: str
    version: int | None
    digest: str
    input: Any = None
    output: Any = None
    error: str | None = None
    seconds: float = 0.0
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """`answer` is for the user, whatever the status. `release` is the one that every step read."""

    status: Status
    answer: str
    trace: tuple[Step, ...]
    release: int | None

    @property
    def usage(self) -> Usage:
        """Of the replies that could be used."""
        return sum((step.usage for step in self.trace if step.usage), Usage())


class AgentError(ScenebookError):
    """A run broke off. `trace` holds what it had done by then, and `__cause__` the reason."""

    def __init__(self, message: str, *, trace: Sequence[Step] = ()) -> None:
        super().__init__(message)
        self.trace = tuple(trace)
