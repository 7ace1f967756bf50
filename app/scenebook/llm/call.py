"""One call to a model, less the waiting: the sync, async and streaming paths all share it."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from scenebook.errors import ReplyError, ScenebookError
from scenebook.llm.endpoint import Endpoint
from scenebook.llm.presets import JsonMode
from scenebook.llm.reply import Reply, Usage, estimate_messages, estimate_text
from scenebook.llm.tracing import span
from scenebook.prompts.rendered import Rendered
from scenebook.template.messages import as_messages, text_of
from scenebook.template.values import UnusableValueError

_UNNAMED = "default"
_NAME_A_MODEL = "Name one with --model or Client(model), in the scene, or in SCENEBOOK_MODEL."
_LENGTHS = ("max_tokens", "max_completion_tokens")
_MAPPINGS = ("extra_body", "extra_headers", "extra_query")
_NOT_SETTINGS = {
    "stream": "Call stream() or astream() instead.",
    "messages": "Give them to the call, or use --message.",
    "self": "Remove it.",
}


def check_settings(settings: dict[str, Any]) -> None:
    """The endpoint judges most settings. These never reach it, so it must not get the blame."""
    for name, value in settings.items():
        if name in _NOT_SETTINGS:
            raise ScenebookError(f"`{name}` is not a setting. {_NOT_SETTINGS[name]}")
        if name in _MAPPINGS and not isinstance(value, dict | None):
            raise ScenebookError(f'`{name}` must be a mapping, such as {{"name": "value"}}.')
        if name == "timeout" and isinstance(value, str | list | dict):
            raise ScenebookError("`timeout` must be a number of seconds.")


def request_body(
    endpoint: Endpoint,
    json_mode: JsonMode,
    rendered: Rendered,
    messages: Sequence[Any],
    settings: dict[str, Any],
) -> dict[str, Any]:
    """The scene's request in this endpoint's dialect. The messages are never reworded."""
    body = rendered.to_openai_chat(**settings)
    try:
        body["messages"] += as_messages(messages)
    except UnusableValueError as error:
        raise ScenebookError(f"Scene {rendered.ref!r}: `messages` {error}.") from None
    body.setdefault("model", os.environ.get("SCENEBOOK_MODEL") or _UNNAMED)
    if body["model"] == _UNNAMED and endpoint.preset.needs_model:
        raise ScenebookError(f"Scene {rendered.ref!r} has no model to run on. {_NAME_A_MODEL}")
    body.pop("n", None)  # only one reply is read, so no more are paid for
    if lengths := [body.pop(name) for name in _LENGTHS if name in body]:
        body[endpoint.preset.length_setting] = lengths[-1]
    if json_mode != "schema" and "response_format" not in settings:
        wanted = body.pop("response_format", None) not in (None, {"type": "text"})
        # These endpoints refuse JSON mode unless a message says "JSON".
        said = any("json" in text_of(message).lower() for message in body["messages"])
        if wanted and said and json_mode == "object":
            body["response_format"] = {"type": "json_object"}
    try:
        json.dumps({**body, "timeout": None}, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ScenebookError(
            f"Scene {rendered.ref!r}: a message or setting cannot be sent as JSON ({error}). "
            "Convert that value."
        ) from None
    return body


class Call:
    """Send `arguments()`, give what comes back to `take`, then `conclude`; repeat until `done`."""

    reply: Reply

    def __init__(
        self,
        endpoint: Endpoint,
        rendered: Rendered,
        body: dict[str, Any],
        *,
        into: Any = None,
        reasks: int = 0,
        check: bool = True,
    ) -> None:
        self.body = body
        self.done = False
        self._endpoint = endpoint
        self._rendered = rendered
        self._subject = f"Scene {rendered.ref!r}"
        self._into = into
        self._reasks = reasks
        self._check = check and (into is not None or rendered.output_schema is not None)
        self._attempts = 0
        self._usage = Usage()

    @contextmanager
    def running(self, *, streaming: bool = False) -> Iterator[None]:
        rendered, model = self._rendered, self.body["model"]
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._endpoint.provider,
            "gen_ai.request.model": model,
            "server.address": self._endpoint.host,
            "scenebook.scene": rendered.scene,
            "scenebook.version": rendered.version,
            "scenebook.digest": rendered.digest,
            "scenebook.source": rendered.source,
        }
        self._started = time.perf_counter()
        with span(f"chat {model}", attributes, current=not streaming) as self._annotate:
            yield

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        """Around each use of the SDK."""
        hint = f"No model was named. {_NAME_A_MODEL}" if self.body["model"] == _UNNAMED else ""
        with self._endpoint.explaining(self._subject, hint), self._endpoint.reading(self._subject):
            yield

    def arguments(self, *, streaming: bool = False) -> dict[str, Any]:
        """Starts an attempt. Settings go in extra_body, so that one the SDK lacks still arrives."""
        self._attempts += 1
        self._answer = _Answer()
        rest = dict(self.body)
        named = ("model", "messages", "timeout", "extra_headers", "extra_query")
        arguments = {name: rest.pop(name) for name in named if name in rest}
        extra = rest.pop("extra_body", {})
        if streaming:
            arguments["stream"] = True
            rest.setdefault("stream_options", {"include_usage": True})
        return {**arguments, "extra_body": rest | extra}

    def take(self, response: Any, *, streaming: bool = False) -> str:
        """Reads a completion, or a chunk of one, and gives its text."""
        return self._answer.add(response.to_dict(warnings=False), streaming)

    def conclude(self) -> None:
        answer = self._answer
        if not answer.ended:
            reason = "stopped before the reply was complete. Try again."
            raise self._endpoint.error(self._subject, reason)
        text = "".join(answer.pieces)
        self._usage += answer.usage or Usage(
            estimate_messages(self.body["messages"]), estimate_text(text), estimated=True
        )
        self._report(answer)
        try:
            checked = self._check and not answer.tool_calls
            data = self._rendered.parse(text, self._into) if checked else None
        except ReplyError as error:
            if self._attempts > self._reasks:
                raise _with_cause(error, answer.finish_reason) from None
            self.body["messages"] = [
                *self.body["messages"],
                {"role": "assistant", "content": text or "(no reply)"},
                {"role": "user", "content": error.feedback},
            ]
            return
        self.done = True
        self.reply = Reply(
            text=text,
            data=data,
            usage=self._usage,
            seconds=time.perf_counter() - self._started,
            model=answer.model or self.body["model"],
            finish_reason=answer.finish_reason,
            attempts=self._attempts,
            tool_calls=tuple(answer.tool_calls.values()),
            scene=self._rendered.scene,
            version=self._rendered.version,
            digest=self._rendered.digest,
        )

    def _report(self, answer: "_Answer") -> None:
        counted = not self._usage.estimated
        self._annotate(
            {
                "gen_ai.response.model": answer.model,
                "gen_ai.response.finish_reasons": [answer.finish_reason or "stop"],
                "gen_ai.usage.input_tokens": self._usage.input_tokens if counted else None,
                "gen_ai.usage.output_tokens": self._usage.output_tokens if counted else None,
                "scenebook.attempts": self._attempts,
            }
        )


class _Answer:
    """A reply as it arrives. A whole completion is read as a stream of one chunk."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.tool_calls: dict[int, dict[str, Any]] = {}
        self.usage: Usage | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.ended = False

    def add(self, response: dict[str, Any], streaming: bool) -> str:
        self.model = response.get("model") or self.model
        if (usage := response.get("usage")) and usage.get("prompt_tokens"):
            self.usage = Usage(
                int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
            )
        if streaming and not response.get("choices"):
            return ""
        choice = response["choices"][0]
        message = (choice.get("delta") or {}) if streaming else choice["message"]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self.ended = not streaming or self.finish_reason is not None
        for number, part in enumerate(message.get("tool_calls") or ()):
            empty = {"id": part.get("id"), "type": "function", "function": {}}
            function = self.tool_calls.setdefault(part.get("index", number), empty)["function"]
            for key in ("name", "arguments"):
                function[key] = function.get(key, "") + (part.get("function", {}).get(key) or "")
        self.pieces.append(text_of(message) or message.get("refusal") or "")
        return self.pieces[-1]


def _with_cause(error: ReplyError, finish_reason: str | None) -> ReplyError:
    if finish_reason == "length":
        error.args = (f"{error}\nThe model stopped at its length limit. Raise max_tokens.",)
    return error


def spoken(reply: Reply) -> str:
    """The reply's text; or, where it only calls functions, those calls as JSON."""
    if reply.text or not reply.tool_calls:
        return reply.text
    calls = [call["function"] for call in reply.tool_calls]
    return json.dumps({"tool_calls": calls}, ensure_ascii=False)
