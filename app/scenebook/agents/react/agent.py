"""Observes, thinks and acts on the files of one folder, with the scene of pack:react."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from scenebook import ReplyError, ScenebookError
from scenebook.agents.approval import Approvals, Confirm
from scenebook.agents.progress import STUCK, Progress, fingerprint
from scenebook.agents.react.audit import AuditLog
from scenebook.agents.react.turns import FINISH, Turn, repair, result_message
from scenebook.agents.runs import Run
from scenebook.agents.session import (
    History,
    OnStep,
    Prompts,
    Session,
    open_session,
    recent,
    require_at_least,
    require_text,
    transcript,
)
from scenebook.agents.tools import Toolbox
from scenebook.errors import needs_extra
from scenebook.llm import Client

_SCENE = "react/agent"
_MOST_REPEATS = 2


class ReactAgent:
    """An agent that works on the files of one folder, with one tool call a turn.

    Secret and ignored files are hidden from it.

    Args:
        prompts: A Registry or Snapshot that holds the scene of `pack:react`.
        client: The model client.
        root: The folder, which the agent cannot leave.
        confirm: Asked before a deletion, or an edit that loses most of a file, and must return
            True. Without it those are refused.
        max_steps: The most turns in a run.
        audit_log: A file to append every step to, as JSON Lines.
        variables: More values for the scene, such as DOMAIN_SCOPE.

    Raises:
        ScenebookError: `root` is not a folder, or `max_steps` is below 1.
        MissingExtraError: The `llm` extra is not installed.
    """

    def __init__(
        self,
        prompts: Prompts,
        client: Client,
        root: str | os.PathLike[str],
        *,
        confirm: Confirm | None = None,
        max_steps: int = 20,
        audit_log: str | os.PathLike[str] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        with needs_extra("llm", "The ReactAgent"):
            from scenebook.agents.react.file_tools import FileTools
        require_at_least(1, max_steps=max_steps)
        self._root = Path(root).expanduser().resolve()
        if not self._root.is_dir():
            raise ScenebookError(f"The root {str(root)!r} is not a folder. Create it first.")
        self._prompts = prompts
        self._client = client
        self._confirm = confirm
        self._max_steps = max_steps
        self._audit_log = None if audit_log is None else Path(audit_log).expanduser().resolve()
        self._open_files = partial(FileTools, self._root, protected=self._audit_log)
        self._variables = dict(variables or {})

    async def run(
        self,
        task: str,
        /,
        *,
        history: History = (),
        where: Mapping[str, object] | None = None,
        rollout_key: object = None,
        on_step: OnStep | None = None,
    ) -> Run:
        """Carry out a task. Each run starts in the root, and has a current folder of its own.

        Args:
            task: The user's request.
            history: Earlier messages, each with a `role` and a `content`.
            where: The values that choose the scene's variant.
            rollout_key: The key that chooses a side of a rollout, such as a user's id.
            on_step: Called with each Step as it is recorded.

        Returns:
            The answer, with its status and trace.

        Raises:
            AgentError: A render or a call to the model failed, or the audit log cannot be written.
            ScenebookError: An argument is invalid, or the scene is missing.
        """
        require_text(task, "task")
        earlier = transcript(recent(history))
        whole = f"Earlier in this conversation:\n{earlier}\n\nNow:\n{task}" if earlier else task
        audit = AuditLog(self._audit_log) if self._audit_log else None
        async with open_session(
            self._prompts,
            self._client,
            [_SCENE],
            where,
            rollout_key,
            audit.step if audit else None,
            on_step,
        ) as session:
            if audit:
                audit.write(kind="start", task=whole, root=str(self._root))
            run = await self._loop(session, whole, task)
            if audit:
                audit.write(kind="end", status=run.status, answer=run.answer)
            return run

    async def _loop(self, session: Session, whole: str, task: str) -> Run:
        """Take turns until the run ends. `whole` is the task with the conversation before it."""
        files = self._open_files(Approvals(self._confirm))
        toolbox = Toolbox(files.all(), timeout=None)  # the user may be slow to confirm
        variables = self._variables | {"USER_TASK": whole, "tools": toolbox.listing}
        progress, failures = Progress(session), Counter[bytes]()
        messages: list[dict[str, str]] = []
        for turns_left in reversed(range(self._max_steps)):
            report: dict[str, Any]
            try:
                turn = await session.ask(_SCENE, variables, Turn, messages=messages, repair=repair)
            except ReplyError as error:
                said, report = error.reply or "(no reply)", {"error": error.feedback}
                warning = progress.note()
            else:
                if turn.action == FINISH:
                    return session.end(*turn.ending())
                attempt = (turn.action, turn.action_input, str(files.paths.folder))
                # Once a file has changed, what failed before may work.
                key = fingerprint(attempt, files.changes)
                report = await _act(session, toolbox, turn, failures[key])
                if "error" in report:
                    failures[key] += 1
                said = turn.as_message()
                warning = progress.note(attempt, report)
            if progress.stuck:
                return session.stop("stuck", STUCK)
            if turns_left == 1:
                warning = "The next turn is your last. Finish with what you have."
            if warning:
                report["warning"] = warning
            messages += [
                {"role": "assistant", "content": said},
                {"role": "user", "content": result_message(report, task)},
            ]
        return session.stop("step_limit", f"I stopped at my limit of {self._max_steps} steps.")


async def _act(session: Session, toolbox: Toolbox, turn: Turn, failures: int) -> dict[str, Any]:
    """Call a turn's tool, unless the same call has failed too often. Return the model's report."""
    name, arguments = turn.action, turn.action_input
    if failures > _MOST_REPEATS:
        refusal = f"Not run: this very call keeps failing. Try something other than {name}."
        session.record("guard", "repeat", input=arguments, output=refusal)
        return {"tool": name, "error": refusal}
    outcome = await toolbox.call(name, arguments)
    session.record("tool", name, input=arguments, **outcome._asdict())
    if outcome.error is None:
        return {"tool": name, "result": outcome.output}
    usage = toolbox.usage(name)
    return {"tool": name, "error": outcome.error} | ({"usage": usage} if usage else {})
