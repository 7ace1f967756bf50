"""What the model says in a turn, and what it is told back."""

import json
import re
from typing import Any, Literal

from pydantic import BaseModel

from scenebook.agents.runs import Status

FINISH = "Finish"

_LIKE_FINISH = re.compile(r"\W*finish\W*", re.IGNORECASE)  # such as "Finish." and "finish()"
_LONGEST_REMINDER = 1000


class Turn(BaseModel):
    observation: str = ""
    think: str = ""
    response: str = ""
    action: str
    action_input: dict[str, Any] | str
    status: Literal["done", "needs_user", "failed"] | None = None

    def as_message(self) -> str:
        """Return the turn as JSON, spaced like the prompt's examples, since a model copies it."""
        return json.dumps(self.model_dump(exclude={"status"}), ensure_ascii=False, default=str)

    def ending(self) -> tuple[Status, str]:
        """Return the status and the answer of a final turn.

        If the model gave no status, an answer that ends in a question mark is `needs_user`.
        """
        answer = str(self.action_input)
        if self.status is None:
            return "needs_user" if answer.rstrip().endswith(("?", "？")) else "done", answer
        return "unfinished" if self.status == "failed" else self.status, answer


def repair(reply: dict[str, Any]) -> dict[str, Any]:
    """Correct a reply's unambiguous mistakes, so that they cost no second request."""
    action, given = reply.get("action"), reply.get("action_input")
    if isinstance(action, str) and _LIKE_FINISH.fullmatch(action):
        answer = _as_answer(given) or reply.get("response")
        return reply | {"action": FINISH, "action_input": answer}
    call = {key: value for key, value in reply.items() if key != "status"}
    return call | {"action_input": _as_arguments(given)}


def _as_answer(given: object) -> str:
    """Return the final answer as text. Models often wrap it in an object of one field."""
    if given in (None, {}):
        return ""
    only = next(iter(given.values())) if isinstance(given, dict) and len(given) == 1 else given
    return only if isinstance(only, str) else json.dumps(given, ensure_ascii=False, default=str)


def _as_arguments(given: object) -> object:
    """Return a tool's arguments as an object. Models often send them as JSON text."""
    if given in (None, ""):
        return {}
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given


def result_message(report: dict[str, Any], task: str) -> str:
    """Return the message that reports a tool's result to the model, and repeats the task.

    The report is one line of JSON, so that a file's content cannot pass for anything else. The task
    is repeated because a small model that has just read a file forgets why it did.
    """
    task = task if len(task) <= _LONGEST_REMINDER else f"{task[:_LONGEST_REMINDER]}…"
    return (
        f"{json.dumps(report, ensure_ascii=False)}\n\n"
        f"That was the outcome of your last turn. Say what it shows. The task is still: {task}\n"
        'If you now know the answer, or the task is over, the action is "Finish", and '
        '"action_input" is your answer as a full sentence. If not, take a new step with a tool.'
    )
