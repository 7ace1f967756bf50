"""Builds a chat request and reads its reply, for the sync, async and streaming paths alike."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from scenebook.errors import ReplyError, ScenebookError
from scenebook.llm.completion import Completion
from scenebook.llm.endpoint import Endpoint
from scenebook.llm.presets import JsonMode
from scenebook.llm.reply import Reply, Usage, metrics_of, text_or_calls
from scenebook.llm.tracing import span
from scenebook.prompts.providers.openai_messages import chat_messages, for_chat_api
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.setting_names import model_name
from scenebook.prompts.tracing import prompt_attributes
from scenebook.template.history import as_messages
from scenebook.template.messages import text_of
from scenebook.template.tokens import estimate_request, estimate_text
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
    """Raise for a setting that would break the SDK before the request is sent.

    The endpoint checks all other settings itself.
    """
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
    """Return the chat request for a rendered prompt, with the settings that this endpoint takes.

    The messages are never reworded. Raises if there is no model, or if the request is not JSON.
    """
    named = settings.get("model", model_name(rendered.model))
    model = named or os.environ.get("SCENEBOOK_MODEL") or _UNNAMED
    body: dict[str, Any] = dict(rendered.to_openai_chat(**settings | {"model": model}))
    try:
        body["messages"] += for_chat_api(chat_messages(as_messages(messages)))
    except UnusableValueError as error:
        raise ScenebookError(f"Scene {rendered.ref!r}: `messages` {error}.") from None
    if body["model"] == _UNNAMED and endpoint.preset.needs_model:
        raise ScenebookError(f"Scene {rendered.ref!r} has no model to run on. {_NAME_A_MODEL}")
    body.pop("n", None)  # only one reply is read, so no more are paid for
    if lengths := [(name, body.pop(name)) for name in _LENGTHS if name in body]:
        name, length = lengths[-1]
        body[endpoint.preset.length_setting or name] = length
    if "stream_options" in settings:  # None too, which must outlast the default
        body["stream_options"] = settings["stream_options"]
    if json_mode != "schema" and "response_format" not in settings:
        wants_json = body.pop("response_format", None) not in (None, {"type": "text"})
        # These endpoints refuse JSON mode unless a message says "JSON".
        mentions_json = any("json" in text_of(message).lower() for message in body["messages"])
        if wants_json and mentions_json and json_mode == "object":
            body["response_format"] = {"type": "json_object"}
    try:
        json.dumps({**body, "timeout": None}, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ScenebookError(
            f"Scene {rendered.ref!r}: a message or setting cannot be sent as JSON ({error}). "
            "Convert that value."
        ) from None
    return body


class ModelCall:
    """The state of one call to a model, with its re-asks. It does no network work itself.

    Inside `running`, the sender passes `arguments()` to the SDK, gives the response to `take`, and
    calls `conclude`. It repeats that until `done`, and then reads `reply`.
    """

    reply: Reply
    completion: Completion  # of the latest attempt

    def __init__(
        self,
        endpoint: Endpoint,
        rendered: Rendered,
        body: dict[str, Any],
        *,
        into: Any = None,
        reasks: int = 0,
        repair: Callable[[str], str] | None = None,
        check: bool = True,
        record: Callable[[Mapping[str, float]], None] | None = None,
        record_reply: Callable[[str], None] | None = None,
    ) -> None:
        self.body = body
        self.done = False
        self._endpoint = endpoint
        self._rendered = rendered
        self.traced = rendered.trace  # a block around each request, for the SDK's own spans
        self._subject = f"Scene {rendered.ref!r}"
        self._into = into
        self._reasks = reasks
        self._repair = repair or str
        self._check = check and (into is not None or rendered.output_schema is not None)
        self._record = record or (lambda _: None)
        self._record_reply = record_reply or (lambda _: None)
        self._attempts = 0
        self.usage = Usage()

    @property
    def seconds(self) -> float:
        """The time since the call began."""
        return time.perf_counter() - self._started

    @contextmanager
    def running(self, *, streaming: bool = False) -> Iterator[None]:
        """Wrap the whole call: time it, open its span, and record its metrics and reply."""
        rendered, model = self._rendered, self.body["model"]
        wanted = self.body.get("response_format")
        is_json = isinstance(wanted, dict) and wanted.get("type") != "text"
        attributes = {
            **prompt_attributes(rendered),
            "gen_ai.output.type": "json" if is_json or rendered.output_schema else "text",
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._endpoint.provider,
            "gen_ai.request.model": model,
            "server.address": self._endpoint.host,
            "server.port": self._endpoint.port,
            "scenebook.scene": rendered.scene,
            "scenebook.version": rendered.version,
            "scenebook.digest": rendered.digest,
            "scenebook.source": rendered.source,
        }
        self._started = time.perf_counter()
        with ExitStack() as stack:
            with self.traced():
                opening = span(f"chat {model}", attributes, current=not streaming)
                self._annotate = stack.enter_context(opening)
            try:
                yield
            except ScenebookError as error:
                self._record({**getattr(error, "metrics", {}), "call_failures": 1})
                raise
        self._record({**self.reply.metrics, "call_failures": 0})
        self._record_reply(text_or_calls(self.reply))

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        """Wrap one use of the SDK, and turn its errors into ModelError."""
        hint = f"No model was named. {_NAME_A_MODEL}" if self.body["model"] == _UNNAMED else ""
        with self._endpoint.explaining(self._subject, hint), self._endpoint.reading(self._subject):
            yield

    def arguments(self, *, streaming: bool = False) -> dict[str, Any]:
        """Start an attempt, and return the keyword arguments for the SDK's `create`.

        Settings go in `extra_body`, so that one which the SDK does not know still arrives.
        """
        self._attempts += 1
        self.completion = Completion()
        rest = dict(self.body)
        named = ("model", "messages", "timeout", "extra_headers", "extra_query")
        arguments = {name: rest.pop(name) for name in named if name in rest}
        extra = rest.pop("extra_body", {})
        options = rest.pop("stream_options", {"include_usage": True})
        if streaming:
            arguments["stream"] = True
            if options:
                rest["stream_options"] = options
        return {**arguments, "extra_body": rest | extra}

    def take(self, response: Any, *, streaming: bool = False) -> str:
        """Read the SDK's response, or one chunk of a stream, and return its text."""
        return self.completion.add(response.to_dict(warnings=False), streaming)

    def conclude(self) -> None:
        """End an attempt: set `reply` and `done`, or add the messages for a re-ask.

        Raises ModelError if the reply is not whole, and ReplyError if it does not fit the output
        schema and no re-ask is left.
        """
        completion = self.completion
        if error := completion.error:  # inside a 200, as gateways send it
            code = error.get("code") if isinstance(error, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else None
            raise self._endpoint.refusal(self._subject, error, status)
        self.usage += self._usage_of(completion)
        self._report(completion)
        if problem := completion.problem():
            raise self._endpoint.error(self._subject, problem)
        text, tool_calls = completion.text, completion.tool_calls()
        try:
            checked = self._check and not tool_calls
            data = self._rendered.parse(self._repair(text), self._into) if checked else None
        except ReplyError as unfit:
            if self._attempts > self._reasks:
                self._record_reply(text)
                unfit.metrics = metrics_of(self.usage, self.seconds, self._attempts)
                raise _with_cause(unfit, completion.finish_reason) from None
            self.body["messages"] = [
                *self.body["messages"],
                {"role": "assistant", "content": text if text.strip() else "(no reply)"},
                {"role": "user", "content": unfit.feedback},
            ]
            return
        self.done = True
        self.reply = Reply(
            text=text,
            data=data,
            usage=self.usage,
            seconds=self.seconds,
            model=self.model,
            finish_reason=completion.finish_reason,
            attempts=self._attempts,
            tool_calls=tool_calls,
            scene=self._rendered.scene,
            version=self._rendered.version,
            digest=self._rendered.digest,
        )

    @property
    def model(self) -> str:
        """The model that answered, which may have a longer name than the one asked for."""
        return str(self.completion.model or self.body["model"])

    def _usage_of(self, completion: Completion) -> Usage:
        """Return an attempt's tokens and cost, or an estimate if the endpoint counted none."""
        from scenebook.llm.prices import cost_of

        if usage := completion.usage:
            return replace(usage, cost=cost_of(usage, self.model, self._endpoint))
        return Usage(estimate_request(self.body), estimate_text(completion.text), estimated=True)

    def _report(self, completion: Completion) -> None:
        """Add the model, the finish reason and the tokens so far to the call's span."""
        usage, counted = self.usage, not self.usage.estimated
        self._annotate(
            {
                "gen_ai.response.model": completion.model,
                "gen_ai.response.finish_reasons": [completion.finish_reason or "stop"],
                "gen_ai.usage.input_tokens": usage.input_tokens if counted else None,
                "gen_ai.usage.output_tokens": usage.output_tokens if counted else None,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens if counted else None,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
                "scenebook.attempts": self._attempts,
            }
        )


def _with_cause(error: ReplyError, finish_reason: str | None) -> ReplyError:
    """Return the error, with advice added if the reply was cut at the length limit."""
    if finish_reason == "length":
        error.args = (f"{error}\nThe model stopped at its length limit. Raise max_tokens.",)
    return error
