"""One run in progress: its snapshot, its calls to the model and its trace."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel

from scenebook import Prompt, Registry, Rendered, ScenebookError, Snapshot
from scenebook.agents.runs import AgentError, Run, Status, Step
from scenebook.llm import Client, Reply

Shape = TypeVar("Shape", bound=BaseModel)
Prompts: TypeAlias = Registry | Snapshot
History: TypeAlias = Sequence[Mapping[str, str]]
OnStep: TypeAlias = Callable[[Step], object]
OnText: TypeAlias = Callable[[str], object]
Repair: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]

RECENT_MESSAGES = 20


class Session:
    """Sends one run's prompts to the model, and records each step in the run's trace."""

    def __init__(
        self,
        prompts: Mapping[str, Prompt],
        release: int | None,
        client: Client,
        listeners: Sequence[OnStep],
    ) -> None:
        self.prompts = prompts
        self.trace: list[Step] = []
        self._release = release
        self._client = client
        self._listeners = listeners
        self._cause = next(iter(prompts.values()))

    async def ask(
        self,
        scene: str,
        variables: Mapping[str, Any],
        into: type[Shape],
        *,
        messages: Sequence[Any] = (),
        traced: set[str] | None = None,
        repair: Repair = dict,
    ) -> Shape:
        """Send a scene to the model, and return its JSON reply as an `into`.

        Checking against `into` ensures the fields that the agent needs, even if the scene was
        edited. `repair` may correct the reply's object first. `traced` limits the fields that enter
        the trace.
        """
        async with self._calling(scene, variables) as rendered:
            reply = await self._client.acomplete(
                rendered, messages=messages, into=into, repair=partial(_repaired, repair)
            )
        data: Shape = reply.data
        self._replied(reply, data.model_dump(include=traced))
        return data

    async def write(
        self, scene: str, variables: Mapping[str, Any], on_text: OnText | None = None
    ) -> str:
        """Send a scene to the model and return its reply as text, streamed to any `on_text`."""
        async with self._calling(scene, variables) as rendered:
            if on_text is None:
                reply = await self._client.acomplete(rendered)
            else:
                async with self._client.astream(rendered) as stream:
                    async for piece in stream:
                        on_text(piece)
                reply = stream.reply
            if not reply.text.strip():
                raise ScenebookError(
                    f"Scene {rendered.ref!r}: the model's reply was empty. Try again, "
                    "or raise max_tokens."
                )
        self._replied(reply, reply.text)
        if reply.finish_reason == "length":
            self.record("guard", "length", output="The reply was cut at its length limit.")
        return reply.text

    async def answer(self, scene: str, variables: Mapping[str, Any], on_text: OnText | None) -> Run:
        """End the run with the model's reply to a scene: "done", or "unfinished" if cut short."""
        text = await self.write(scene, variables, on_text)
        return self.end("unfinished" if self.trace[-1].kind == "guard" else "done", text)

    def record(self, kind: Literal["model", "tool", "guard"], name: str, **details: Any) -> None:
        """Add a step to the trace, under the prompt last sent, and tell the listeners."""
        cause = self._cause
        step = Step(kind, name, cause.scene, cause.version, cause.digest, **details)
        self.trace.append(step)
        for listener in self._listeners:
            listener(step)

    def end(self, status: Status, answer: str) -> Run:
        return Run(status, answer, tuple(self.trace), self._release)

    def stop(self, status: Status, answer: str) -> Run:
        """End the run because of one of the agent's own rules, and record that in the trace."""
        self.record("guard", status, output=answer)
        return self.end(status, answer)

    @asynccontextmanager
    async def _calling(self, scene: str, variables: Mapping[str, Any]) -> AsyncIterator[Rendered]:
        """Yield a rendered scene, and record a failure of the block as a failed model step."""
        self._cause, started = self.prompts[scene], perf_counter()
        try:
            rendered = await self._cause.arender(**variables)
            for notice in rendered.notices:
                self.record("guard", "injection", output=notice)
            yield rendered
        except ScenebookError as error:
            seconds = perf_counter() - started
            self.record("model", self._cause.scene, error=str(error), seconds=seconds)
            raise

    def _replied(self, reply: Reply, output: Any) -> None:
        self.record("model", reply.scene, output=output, seconds=reply.seconds, usage=reply.usage)


@asynccontextmanager
async def open_session(
    prompts: Prompts,
    client: Client,
    scenes: Iterable[str],
    where: Mapping[str, object] | None,
    rollout_key: object,
    *listeners: OnStep | None,
) -> AsyncIterator[Session]:
    """Yield a Session over one snapshot, and turn an error in the block into an AgentError.

    Every scene is fetched first, so that a missing one is found before anything is paid for.
    """
    snapshot = prompts if isinstance(prompts, Snapshot) else await prompts.asnapshot()
    found = {
        scene: await snapshot.aget(scene, where=where, rollout_key=rollout_key) for scene in scenes
    }
    session = Session(found, snapshot.release, client, [each for each in listeners if each])
    try:
        yield session
    except ScenebookError as error:
        raise AgentError(str(error), trace=session.trace) from error


def _repaired(repair: Repair, text: str) -> str:
    """Return a reply with `repair` applied to its JSON object.

    The text around the object stays, for the scene's parser to judge.
    """
    start, end = text.find("{"), text.rfind("}") + 1
    try:
        given = json.loads(text[start:end], strict=False)
    except (ValueError, RecursionError):
        return text
    mended = repair(given)
    return text if mended == given else text[:start] + json.dumps(mended) + text[end:]


def recent(history: History, most: int = RECENT_MESSAGES) -> list[tuple[str, str]]:
    """Return the role and text of the last `most` messages."""
    turns = []
    for message in history[-most:]:
        fields = message if isinstance(message, Mapping) else {}
        role, content = fields.get("role"), fields.get("content")
        if not (isinstance(role, str) and isinstance(content, str)):
            raise ScenebookError('`history` is a list such as [{"role": "user", "content": "Hi"}].')
        turns.append((role, content))
    return turns


def transcript(turns: Iterable[tuple[str, str]]) -> str:
    """Return messages as lines of `role: text`.

    Later lines of a message are indented, so that none can pose as another speaker.
    """
    return "\n".join(f"{role}: " + "\n  ".join(text.splitlines()) for role, text in turns)


def require_text(text: object, name: str) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise ScenebookError(f"The {name} is empty, or is not text. Say what you want done.")


def require_at_least(least: int, **numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int) or number < least:
            raise ScenebookError(f"{name} must be a whole number from {least}, not {number!r}.")
