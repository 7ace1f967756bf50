"""Answers questions with the scenes of pack:conversation."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from scenebook import ReplyError, ScenebookError
from scenebook.agents.conversation.cleaning import QuestionCleaner, switches_in
from scenebook.agents.conversation.switches import Mode, Switches
from scenebook.agents.progress import fingerprint
from scenebook.agents.runs import Run
from scenebook.agents.session import (
    RECENT_MESSAGES,
    History,
    OnStep,
    OnText,
    Prompts,
    Session,
    open_session,
    recent,
    require_at_least,
    require_text,
    transcript,
)
from scenebook.agents.tools import Toolbox, ToolResult
from scenebook.llm import Client

_SCENES = {
    "normal": ("normal_tool_select", "normal"),
    "agent": (
        "agent_tool_select",
        "agent_answer",
        "agent_self_check",
        "agent_tool_retry",
        "agent_final",
    ),
}
_HISTORY = {"normal": RECENT_MESSAGES, "agent": 3 * RECENT_MESSAGES}
_MOST_CALLS = 10
_USUAL_CLEANER = QuestionCleaner()

Events = list[dict[str, Any]]


class _ToolCall(BaseModel):
    name: str
    payload: dict[str, Any] = {}


class _Selection(BaseModel):
    action: Literal["ok", "clarify"] = "ok"
    clarify_questions: list[str] = []
    tool_calls: list[_ToolCall] = []


class _SelfCheck(BaseModel):
    relevant: bool
    grounded: bool
    retry: bool
    critique: str = ""


class _Draft(NamedTuple):
    """A draft answer, the tool results behind it, and the model's own check of it."""

    text: str
    events: Events
    check: _SelfCheck | None

    def merit(self) -> tuple[float, bool]:
        """Return a sort key, by which an unchecked draft is between a sound and a failed one."""
        if self.check is None:
            return 1.5, False
        return self.check.grounded + self.check.relevant, self.check.grounded


class ConversationFlow:
    """An agent that chooses tools for a question, runs them together and answers.

    In agent mode it also checks its own draft, and may use more tools.

    Args:
        prompts: A Registry or Snapshot that holds the scenes of `pack:conversation`.
        client: The model client.
        tools: Typed functions, sync or async, which their docstrings describe to the model.
        max_retries: How many more rounds of tools the check of a draft may ask for.
        tool_timeout: The seconds that a call to a tool may take.
        clean: A function that cleans each question, or None. A QuestionCleaner also reads the
            switches that it removes, such as `web_search=false`.

    Raises:
        ScenebookError: A limit is out of range, or a tool cannot be described as JSON Schema.
    """

    def __init__(
        self,
        prompts: Prompts,
        client: Client,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        max_retries: int = 2,
        tool_timeout: float = 30.0,
        clean: Callable[[str], str] | None = _USUAL_CLEANER,
    ) -> None:
        require_at_least(0, max_retries=max_retries)
        if not tool_timeout > 0:
            raise ScenebookError(f"tool_timeout is seconds above 0, not {tool_timeout!r}.")
        self._prompts = prompts
        self._client = client
        self._toolbox = Toolbox(tools, tool_timeout)
        self._max_retries = max_retries
        self._clean = clean or str

    async def run(
        self,
        question: str,
        /,
        *,
        mode: Mode | None = None,
        history: History = (),
        context: str | None = None,
        tools: Iterable[Callable[..., Any] | str] | None = None,
        where: Mapping[str, object] | None = None,
        rollout_key: object = None,
        on_step: OnStep | None = None,
        on_text: OnText | None = None,
    ) -> Run:
        """Answer a question, or ask one back with the status `needs_user`.

        Args:
            question: The user's message.
            mode: "normal" or "agent". By default the question's switches choose.
            history: Earlier messages, each with a `role` and a `content`.
            context: Facts or rules for the model, for this run.
            tools: This run's only tools: functions, or names of the flow's own.
            where: The values that choose the scenes' variants.
            rollout_key: The key that chooses a side of a rollout, such as a user's id.
            on_step: Called with each Step as it is recorded.
            on_text: Called with each piece of the answer, or of the question back, as it comes.

        Returns:
            The answer, with its status and trace.

        Raises:
            AgentError: A render or a call to the model failed.
            ScenebookError: An argument is invalid, or a scene is missing.
        """
        require_text(question, "question")
        if not isinstance(context, str | None):
            raise ScenebookError("`context` is text. Earlier messages go in `history`.")
        clean = self._clean
        switches = Switches(
            switches_in(clean, question) if isinstance(clean, QuestionCleaner) else {}
        )
        mode = switches.mode if mode is None else mode
        if mode not in _SCENES:
            raise ScenebookError(f"There is no mode {mode!r}. Use 'normal' or 'agent'.")
        question = self._clean(question)
        require_text(question, "question, once cleaned,")
        offered = self._toolbox if tools is None else self._toolbox.select(tools)
        toolbox = offered.select(switches.allowed(offered.names))
        turns = [
            (role, self._clean(text) if role == "user" else text)
            for role, text in recent(history, _HISTORY[mode])
        ]
        turns += [("system", note) for note in (context, *switches.notes(offered.names)) if note]
        given = {"question": question, "context": transcript(turns), "tools": toolbox.listing}
        async with open_session(
            self._prompts, self._client, _SCENES[mode], where, rollout_key, on_step
        ) as session:
            selection = await _select(session, f"{mode}_tool_select", given)
            asked = "\n".join(filter(str.strip, selection.clarify_questions))
            if selection.action == "clarify" and asked:
                if on_text:
                    on_text(asked)
                return session.end("needs_user", asked)
            events = await _call_tools(session, toolbox, selection.tool_calls)
            if mode == "normal":
                return await session.answer("normal", given | {"tool_events": events}, on_text)
            best = await self._best_draft(session, toolbox, given, events)
            evidence = [event for event in best.events if event["ok"]]
            final = given | {"best_answer": best.text, "evidence": evidence, "constraints": context}
            return await session.answer("agent_final", final, on_text)

    async def _best_draft(
        self, session: Session, toolbox: Toolbox, given: dict[str, Any], events: Events
    ) -> _Draft:
        """Draft an answer, redraft with more tools while its check asks, and return the best."""
        drafts = [await _draft(session, given, events)]
        while (check := drafts[-1].check) and check.retry:
            if len(drafts) > self._max_retries:
                session.record("guard", "retry_limit", output="Going on with the best draft.")
                break
            retry = await _select(session, "agent_tool_retry", given | {"self_check": check})
            answered = {fingerprint(each["name"], each["payload"]) for each in events if each["ok"]}
            calls = [
                call
                for call in retry.tool_calls
                if fingerprint(call.name, call.payload) not in answered
            ]
            if not calls:
                session.record("guard", "no_progress", output="There is nothing new to look up.")
                break
            events = [*events, *await _call_tools(session, toolbox, calls)]
            drafts.append(await _draft(session, given, events))
        # Of equals the later wins, since it saw more evidence.
        return max(reversed(drafts), key=_Draft.merit)


async def _call_tools(session: Session, toolbox: Toolbox, calls: list[_ToolCall]) -> Events:
    """Run the distinct calls together, and return an event for each, as the scenes read it."""
    calls = list({fingerprint(call.name, call.payload): call for call in calls}.values())
    outcomes = await asyncio.gather(
        *(toolbox.call(call.name, call.payload) for call in calls[:_MOST_CALLS])
    )
    refused = ToolResult(error=f"Not run: a round has at most {_MOST_CALLS} calls.")
    outcomes += [refused] * len(calls[_MOST_CALLS:])
    events = []
    for call, outcome in zip(calls, outcomes, strict=True):
        session.record("tool", call.name, input=call.payload, **outcome._asdict())
        events.append(
            {
                "name": call.name,
                "payload": call.payload,
                "ok": outcome.error is None,
                "tool_out": {"error": outcome.error} if outcome.error else outcome.output,
                "elapsed_ms": round(outcome.seconds * 1000),
            }
        )
    return events


async def _select(session: Session, scene: str, variables: dict[str, Any]) -> _Selection:
    """Ask the model which tools to call. An unusable reply selects none."""
    if not variables["tools"]:
        return _Selection()
    repair = dict if scene == "agent_tool_retry" else _fill_in
    try:
        return await session.ask(scene, variables, _Selection, repair=repair)
    except ReplyError:  # it is in the trace, and an answer without tools beats none
        return _Selection()


def _fill_in(reply: dict[str, Any]) -> dict[str, Any]:
    """Add to a tool selection the empty fields that models leave out."""
    given = {key: value for key, value in reply.items() if value is not None}
    if not given.keys() & {"action", "tool_calls"}:
        return reply
    asks = given.get("clarify_questions") and not given.get("tool_calls")
    return {
        "action": "clarify" if asks else "ok",
        "clarify_questions": [],
        "tool_calls": [],
    } | given


async def _draft(session: Session, given: dict[str, Any], events: Events) -> _Draft:
    """Have the model write an answer, and then check it."""
    given = given | {"tool_events": events}
    text, check = await session.write("agent_answer", given), None
    with suppress(ReplyError):
        check = await session.ask("agent_self_check", given | {"draft_answer": text}, _SelfCheck)
    return _Draft(text, events, check)
