"""Operates a browser with the scenes of pack:navigator."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ValidationError

from scenebook import Prompt, ReplyError, ScenebookError
from scenebook.agents.approval import Approvals, Confirm
from scenebook.agents.navigator import actions
from scenebook.agents.navigator.origins import Origins
from scenebook.agents.progress import STUCK, Progress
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
from scenebook.agents.tools import ToolError
from scenebook.errors import needs_extra
from scenebook.llm import Client

if TYPE_CHECKING:
    from scenebook.agents.navigator.browser import Browser

_SCENE = "navigator/step"
_PROBE = "page-text-probe"
_UNTRUSTED = re.compile(r"<(untrusted_content_\w+)>.*?</\1>", re.DOTALL)
_MOVES = (actions.GoToUrl, actions.GoBack, actions.Scroll, actions.SwitchTab)


@dataclass
class _Report:
    """The feedback that the model gets on its last step.

    `results` may quote a page, and `warnings` hold only the agent's own words.
    """

    results: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Navigator:
    """An agent that carries out a task in Chromium.

    Within `async with`, the browser and its tabs last from one run to the next. Otherwise each run
    has its own.

    Args:
        prompts: A Registry or Snapshot that holds the scenes of `pack:navigator`.
        client: The model client.
        allowed_origins: The only origins that the browser can reach, each as `https://example.com`,
            `https://*.example.com`, or `*` for any.
        confirm: Asked before a step that pays, orders or deletes, and must return True. Without it
            the run ends there, with `needs_user`.
        max_steps: The most replies from the model in a run.
        max_actions: The most actions that are carried out from one reply.
        screenshots: Also send a picture of the page, for a model that reads images.
        launch: Options for Playwright's `launch_persistent_context`, such as `headless`.

    Raises:
        ScenebookError: An origin or a limit is invalid.
        MissingExtraError: The `browser` extra is not installed.
    """

    def __init__(
        self,
        prompts: Prompts,
        client: Client,
        allowed_origins: Iterable[str],
        *,
        confirm: Confirm | None = None,
        max_steps: int = 20,
        max_actions: int = 10,
        screenshots: bool = False,
        launch: Mapping[str, Any] | None = None,
    ) -> None:
        with needs_extra("browser", "The Navigator"):
            from scenebook.agents.navigator.chromium import open_browser
        require_at_least(1, max_steps=max_steps, max_actions=max_actions)
        self._origins = Origins(allowed_origins)
        self._open_browser = partial(open_browser, self._origins, launch or {})
        self._prompts = prompts
        self._client = client
        self._confirm = confirm
        self._max_steps = max_steps
        self._max_actions = max_actions
        self._screenshots = screenshots
        self._browser: Browser | None = None
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._browser:
            raise ScenebookError("This Navigator is open already. Make another one.")
        self._browser = await self._resources.enter_async_context(self._open_browser())
        self._one_at_a_time = asyncio.Lock()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._browser = None
        await self._resources.aclose()

    async def run(
        self,
        task: str,
        /,
        *,
        plan: str | None = None,
        history: History = (),
        where: Mapping[str, object] | None = None,
        rollout_key: object = None,
        on_step: OnStep | None = None,
    ) -> Run:
        """Carry out a task in the browser.

        The run ends with `needs_user` at a password or card field. Run again to go on from there.

        Args:
            task: The user's request.
            plan: Steps for the model to follow.
            history: Earlier messages, each with a `role` and a `content`.
            where: The values that choose the scene's variant.
            rollout_key: The key that chooses a side of a rollout, such as a user's id.
            on_step: Called with each Step as it is recorded.

        Returns:
            The answer, with its status and trace.

        Raises:
            AgentError: A render, a call to the model or the browser failed.
            ScenebookError: An argument is invalid, or the scene is missing.
        """
        require_text(task, "task")
        turns = recent(history)
        # Earlier answers may quote a page, so only the user's own words count as the request.
        answers = transcript(turn for turn in turns if turn[0] != "user")
        if asked := transcript(turn for turn in turns if turn[0] == "user"):
            task = f"Earlier requests:\n{asked}\n\nNow:\n{task}"
        given = {"task": task, "plan": plan, "max_actions": self._max_actions}
        async with (
            open_session(
                self._prompts, self._client, [_SCENE], where, rollout_key, on_step
            ) as session,
            AsyncExitStack() as stack,
        ):
            await _require_untrusted(session.prompts[_SCENE], given)
            if browser := self._browser:
                await stack.enter_async_context(self._one_at_a_time)
            else:
                browser = await stack.enter_async_context(self._open_browser())
            stack.enter_context(browser.driving())
            return await self._loop(session, browser, given, answers)

    async def _loop(
        self, session: Session, browser: "Browser", given: dict[str, Any], answers: str
    ) -> Run:
        """Show the page to the model and carry out its actions, until the run ends.

        `given` holds the variables that every step shares, and `answers` the agent's earlier
        answers.
        """
        prompt, approvals = session.prompts[_SCENE], Approvals(self._confirm)
        progress, memory, last = Progress(session), "", _Report()
        # Memory quotes pages, so where the scene would show it bare it goes in with the state.
        bare = await _shows_bare(prompt, given | {"state": "-", "memory": _PROBE})
        for number in range(1, self._max_steps + 1):
            tabs, view = await browser.look()
            for note in browser.take_notes():
                session.record("guard", "browser", output=note)
                last.results.append(note)
            ours = [
                f"Step {number} of {self._max_steps}",
                f"Allowed origins: {self._origins}",
                *last.warnings,
            ]
            state = [
                *tabs,
                *([] if "progress" in prompt.variables else ours),
                *(["Your earlier answers:", answers] if answers else []),
                *([f"Your memory from the last step: {memory}"] if memory and bare else []),
                *(["Results of your last actions:"] if last.results else []),
                *(f"- {result}" for result in last.results),
                "In view:",
                *(view or ["(nothing)"]),
            ]
            variables = given | {
                "state": "\n".join(state).encode(errors="replace").decode(),
                "progress": "\n".join(ours),
                "memory": "" if bare else memory,
                "screenshot": await browser.screenshot() if self._screenshots else None,
            }
            last = _Report()
            try:
                # Actions enter the trace as they run, which keeps a refused password out of it.
                decision = await session.ask(
                    _SCENE, variables, actions.Decision, traced={"current_state"}
                )
            except ReplyError as error:
                last.results.append(error.feedback)
                warning = progress.note()
            else:
                memory = decision.current_state.memory
                wanted = [next(iter(action.items())) for action in decision.action]
                if run := await self._carry_out(session, browser, approvals, wanted, last):
                    return run
                warning = progress.note(tabs, view, last.results, last.warnings)
            if progress.stuck:
                return session.stop("stuck", STUCK)
            if warning:
                last.warnings.append(warning)
        return session.stop("step_limit", f"I stopped at my limit of {self._max_steps} steps.")

    async def _carry_out(
        self,
        session: Session,
        browser: "Browser",
        approvals: Approvals,
        wanted: list[tuple[str, dict[str, Any]]],
        report: _Report,
    ) -> Run | None:
        """Perform one reply's actions, adding to `report`. Return the Run if they end it."""

        def drop(rule: str, first: int, why: str) -> None:
            warning = f"Dropped the last {len(wanted) - first} of your actions: {why}."
            report.warnings.append(warning)
            session.record("guard", rule, output=warning)

        results = report.results
        moved = False
        for place, (name, arguments) in enumerate(wanted):
            if place == self._max_actions:
                drop("max_actions", place, f"a reply may hold only {self._max_actions}")
                break
            if place and (moved or await browser.has_changed()):
                drop("page_changed", place, "the page changed")
                break
            if place and name == "done":
                drop("early_done", place, "check the result before you finish")
                break
            started = perf_counter()
            try:
                action = _read(name, arguments)
                if isinstance(action, actions.Done):
                    session.record("tool", name, input=arguments)
                    return session.end("done" if action.success else "unfinished", action.text)
                results.append(await _act(browser, approvals, action))
            except actions.HandBack as request:
                return session.stop("needs_user", str(request))
            except ToolError as error:
                results.append(f"{name} failed: {error}")
                # The text was not typed, and may have been meant for a password field.
                shown = {key: value for key, value in arguments.items() if key != "text"}
                seconds = perf_counter() - started
                session.record("tool", name, input=shown, error=str(error), seconds=seconds)
                if place + 1 < len(wanted):
                    drop("action_failed", place + 1, "the one before failed")
                break
            seconds = perf_counter() - started
            session.record("tool", name, input=arguments, output=results[-1], seconds=seconds)
            moved = isinstance(action, _MOVES)
        return None


async def _act(browser: "Browser", approvals: Approvals, action: BaseModel) -> str:
    """Perform an action, asking the user first if it may pay, order or delete something.

    Raises HandBack if there is nobody to ask, and ToolError if the action fails or is declined.
    """
    try:
        return await browser.act(action)
    except actions.NeedsApproval as need:
        step = str(need)
    if not approvals.can_ask:
        raise actions.HandBack(
            f"I stopped, because my next step was to {step}, which may pay, order or delete "
            "something. If you want that, please do it yourself, then tell me to go on."
        )
    await approvals.require(f"May I {step}? It may pay, order or delete something.")
    try:
        return await browser.act(action, approved=step)
    except actions.NeedsApproval:
        raise ToolError("Not done: the page changed while the user was asked.") from None


def _read(name: str, arguments: dict[str, Any]) -> BaseModel:
    """Return the action with this name and arguments, or raise ToolError.

    The scene's schema checks this too, but a scene can be edited.
    """
    if name not in actions.ACTIONS:
        raise ToolError(f"There is no such action. The actions are: {', '.join(actions.ACTIONS)}.")
    try:
        return actions.ACTIONS[name].model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        raise ToolError(f"{problems}.") from None


async def _shows_bare(prompt: Prompt, variables: dict[str, Any]) -> bool:
    """Return whether the probe text in these variables is rendered outside `|untrusted`."""
    messages = (await prompt.arender(**variables)).messages
    return any(_PROBE in _UNTRUSTED.sub("", str(each["content"])) for each in messages)


async def _require_untrusted(prompt: Prompt, given: dict[str, Any]) -> None:
    """Raise ScenebookError unless the scene marks the page's text as untrusted."""
    for memory in ("", "notes"):  # the first step, and the later ones
        if await _shows_bare(prompt, given | {"state": _PROBE, "memory": memory}):
            raise ScenebookError(
                f"Scene {prompt.ref!r} shows the model a page's text as if it could be trusted. "
                "Write it as <<state|untrusted>>."
            )
