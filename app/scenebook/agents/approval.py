"""Asks the user before a step that cannot be undone."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from scenebook.agents.tools import ToolError

Confirm: TypeAlias = Callable[[str], bool | Awaitable[bool]]


class Approvals:
    """Asks the user for consent during one run, and never repeats a declined question."""

    def __init__(self, confirm: Confirm | None) -> None:
        self._confirm = confirm
        self._declined: set[str] = set()

    @property
    def can_ask(self) -> bool:
        return self._confirm is not None

    async def require(self, question: str) -> None:
        """Ask the user a question, and raise ToolError unless the answer is True."""
        if self._confirm is None:
            raise ToolError("Not done: this needs confirmation, and there is nobody to ask.")
        if question not in self._declined:
            answer = self._confirm(question)
            if inspect.isawaitable(answer):
                answer = await answer
            # Not merely truthy: the "n" that input() returns must not count as consent.
            if answer is True:
                return
        self._declined.add(question)
        raise ToolError("Not done: the user declined.")
