"""The result of a run of any agent, and its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from scenebook import ScenebookError
from scenebook.llm import Usage

Status: TypeAlias = Literal["done", "needs_user", "unfinished", "stuck", "step_limit"]


@dataclass(frozen=True, slots=True)
class Step:
    """One event of a run: a call to the model, a tool or browser action, or a safeguard acting.

    Attributes:
        kind: "model", "tool", or "guard" for a limit or a safety rule of the agent's own.
        name: The name of the scene, the tool or the rule.
        scene: The scene that was sent. For a tool or a rule, the scene whose reply led to the step.
        version: The version of that scene, or None if it did not come from the database.
        digest: The digest of that scene's prompt.
        input: The arguments of a tool.
        output: The model's reply, the tool's result or the rule's message.
        error: Why the step failed, or None if it succeeded.
        seconds: How long the step took.
        usage: The tokens that a call to the model used.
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
    """The result of giving an agent one task or question.

    Attributes:
        status: "done", "needs_user", "unfinished", "stuck" or "step_limit".
        answer: The text for the user, whatever the status.
        trace: Every step, in order.
        release: The release that all the run's prompts were read from.
    """

    status: Status
    answer: str
    trace: tuple[Step, ...]
    release: int | None

    @property
    def usage(self) -> Usage:
        """The total tokens of the model's usable replies."""
        return sum((step.usage for step in self.trace if step.usage), Usage())


class AgentError(ScenebookError):
    """A run broke off, because of the error in `__cause__`.

    Attributes:
        trace: The steps that the run had taken by then.
    """

    def __init__(self, message: str, *, trace: Sequence[Step] = ()) -> None:
        super().__init__(message)
        self.trace = tuple(trace)
