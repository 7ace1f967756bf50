"""The result of a render: messages, and the version that they came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from scenebook.errors import ScenebookError, TemplateError
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.receipts import Arms, Receipt, assignments_of
from scenebook.prompts.tracing import traced
from scenebook.template.messages import CacheMark, Message, copy_for_request, text_of
from scenebook.template.output import Injected, Output

if TYPE_CHECKING:
    from scenebook.prompts.providers.types import (
        AnthropicRequest,
        OpenAIChatRequest,
        OpenAIResponsesRequest,
    )

_T = TypeVar("_T")


class Rendered:
    """A prompt with its values filled in, as `render` returns it. It is read-only.

    `str(rendered)` is its `text`. Two are equal if they have the same `ref` and `messages`.
    """

    # There is no __init__, whose call would be a fifth of a warm render.
    __slots__ = ("_assigned", "_call", "_linked", "_notices", "_system", "_user")
    _assigned: tuple[Arms, object]  # set only for a key that met a rollout
    _call: int  # set only by a Registry that keeps calls
    _linked: LinkedVersion
    _notices: tuple[str, ...]  # set only if there are any
    _system: str
    _user: str

    @property
    def scene(self) -> str:
        """The name of the scene or variant that was rendered."""
        return self._linked.definition.scene

    @property
    def version(self) -> int | None:
        """The version's number, or None if it did not come from a database."""
        return self._linked.definition.version

    @property
    def ref(self) -> str:
        """The version's reference, such as `greet@2`."""
        return self._linked.ref

    @property
    def digest(self) -> str:
        """A SHA-256 of the version's content and of everything it includes, not of the values."""
        return self._linked.digest

    @property
    def parts(self) -> tuple[str, ...]:
        """The reference of this version, and then of each version that it includes."""
        return self._linked.part_refs

    @property
    def source(self) -> str:
        """Where the text came from: `database`, `files`, `override` or `fallback`."""
        return self._linked.source

    @property
    def receipt(self) -> str:
        """A short string that identifies this render to `Registry.record` and `Registry.call`.

        It holds none of the values, and works in any process. Reading it raises `ScenebookError`
        unless the Registry has `usage=True`.
        """
        return str(receipt_of(self))

    @property
    def system(self) -> str:
        """The text of the system message. Several are joined by blank lines."""
        return self._system

    @property
    def user(self) -> str:
        """The text of the last user message."""
        return self._user

    @property
    def messages(self) -> list[Any]:
        """The messages, in the form of OpenAI's chat API. Each read gives a new list."""
        system, user = self._system, self._user
        if system and user:
            return [{"role": "system", "content": system}, {"role": "user", "content": user}]
        if system or user:
            return [{"role": "system" if system else "user", "content": system or user}]
        return []

    @property
    def text(self) -> str:
        """The text of a prompt that is one text message, or "" if it has no message.

        For any other prompt, reading it raises `TemplateError`.
        """
        messages = self.messages
        if not messages:
            return ""
        if len(messages) == 1 and isinstance(text := messages[0].get("content"), str):
            return text
        what = "a message that is not only text"
        if len(messages) > 1:
            what = f"{len(messages)} messages"
        raise TemplateError(
            f"This renders to {what}, so it has no one text. Use .messages, or .system and .user.",
            scene=self.ref,
        )

    @property
    def notices(self) -> tuple[str, ...]:
        """A sentence for each thing left out, and for each test whose value was unreadable."""
        return getattr(self, "_notices", ())

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """A copy of the JSON Schema that `parse` checks a reply against, or None."""
        schema: dict[str, Any] | None = self._linked.definition.content.value("output_schema")
        return schema

    @property
    def model(self) -> dict[str, Any]:
        """A copy of the scene's model settings, as they are stored."""
        return self._linked.definition.content.value("model") or {}

    @overload
    def parse(self, reply: str | None, into: None = None) -> Any: ...

    @overload
    def parse(self, reply: str | None, into: type[_T]) -> _T: ...

    def parse(self, reply: str | None, into: Any = None) -> Any:
        """Return the JSON in a model's reply, checked against the scene's output schema.

        Args:
            reply: The reply's text. It may have prose, a code fence or reasoning around the JSON.
            into: A Pydantic model, or any other type that Pydantic can validate, to convert to.

        Returns:
            Plain data, or an instance of `into`.

        Raises:
            ReplyError: The reply holds no JSON that fits. Its `feedback` asks the model again.
            TemplateError: The scene's output schema is invalid.
        """
        from scenebook.prompts.replies.parser import parse_reply

        return parse_reply(self._linked.definition, reply, into)

    @overload
    def to_openai_chat(self, *, stream: Literal[True], **overrides: Any) -> Any: ...

    @overload
    def to_openai_chat(self, **overrides: Any) -> "OpenAIChatRequest": ...

    def to_openai_chat(self, **overrides: Any) -> Any:
        """Return the keyword arguments for OpenAI's `chat.completions.create`.

        They hold the messages, the scene's model settings and its output schema.

        Args:
            **overrides: Arguments that replace or add to the scene's. None removes one.

        Raises:
            ScenebookError: The model would refuse the request.
        """
        from scenebook.prompts.providers.payloads import openai_chat

        return openai_chat(self._linked.definition, *self._for_request(), overrides)

    @overload
    def to_openai_responses(self, *, stream: Literal[True], **overrides: Any) -> Any: ...

    @overload
    def to_openai_responses(self, **overrides: Any) -> "OpenAIResponsesRequest": ...

    def to_openai_responses(self, **overrides: Any) -> Any:
        """Return the keyword arguments for OpenAI's `responses.create`.

        They hold the messages, the scene's model settings and its output schema.

        Args:
            **overrides: Arguments that replace or add to the scene's. None removes one.

        Raises:
            ScenebookError: A message has no form in this API.
        """
        from scenebook.prompts.providers.payloads import openai_responses

        return openai_responses(self._linked.definition, *self._for_request(), overrides)

    @overload
    def to_anthropic(self, *, stream: Literal[True], **overrides: Any) -> Any: ...

    @overload
    def to_anthropic(self, **overrides: Any) -> "AnthropicRequest": ...

    def to_anthropic(self, **overrides: Any) -> Any:
        """Return the keyword arguments for Anthropic's `messages.create`.

        They hold the messages, the scene's model settings and its output schema.

        Args:
            **overrides: Arguments that replace or add to the scene's. None removes one.

        Raises:
            ScenebookError: A message has no form in this API, or the model would refuse the
                request.
        """
        from scenebook.prompts.providers.payloads import anthropic

        return anthropic(self._linked.definition, *self._for_request(), overrides)

    @contextmanager
    def trace(self) -> Iterator[None]:
        """Label the OpenTelemetry spans that start in a `with` block with this prompt.

        The tracer provider needs a `scenebook.otel.PromptSpanProcessor`.
        """
        token = traced.set(self)
        try:
            yield
        finally:
            traced.reset(token)

    def _for_request(self) -> tuple[list[Any], tuple[CacheMark, ...]]:
        """Return the messages to send to an API, and the positions of the cache marks."""
        return self.messages, ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rendered):
            return NotImplemented
        return (self.ref, self.messages) == (other.ref, other.messages)

    def __hash__(self) -> int:
        return hash((self.ref, self.system, self.user))

    def __str__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        return format(self.text, spec)

    def __repr__(self) -> str:
        return f"<Rendered {self.ref!r}: {', '.join(each['role'] for each in self.messages)}>"


RenderFunction = Callable[[dict[str, Any]], Rendered]


def to_ai_sdk(rendered: Rendered, **overrides: Any) -> dict[str, Any]:
    """Return the options of the Vercel AI SDK's `generateText`, which only HTTP clients need."""
    from scenebook.prompts.providers.ai_sdk import ai_sdk

    return ai_sdk(rendered._linked.definition, *rendered._for_request(), overrides)


def assign(rendered: Rendered, assigned: tuple[Arms, object]) -> Rendered:
    """Return the render, marked with its rollout arms and key for its receipt."""
    if not rendered._linked.variables:  # every caller is given the same object
        rendered = copy(rendered)
    rendered._assigned = assigned
    return rendered


def receipt_of(rendered: Rendered) -> Receipt:
    """Return a render's Receipt, or raise ScenebookError if its Registry does not count usage."""
    if not rendered._linked.is_counted:  # its key is not known, so a report would miss it
        raise ScenebookError(
            f"This render of {rendered.ref!r} has no receipt, so no outcome can be recorded for "
            "it. Render it with a Registry(..., usage=True)."
        )
    assignments = assignments_of(*getattr(rendered, "_assigned", ((), None)))
    call = getattr(rendered, "_call", 0)
    return Receipt(rendered.scene, rendered.version, assignments, rendered._linked.origin, call)


def note_trace(rendered: Rendered, trace: int) -> None:
    """Add a trace's id to the render's call, if it was kept by this process."""
    call, version_counter = getattr(rendered, "_call", 0), rendered._linked.version_counter
    if call and version_counter:
        version_counter.counter.note_trace(call, trace)


class Conversation(Rendered):
    """A render that is more than one system and one user text: any roles, images and files."""

    __slots__ = ("_cache_marks", "_messages")
    _cache_marks: tuple[CacheMark, ...]  # set only by a template that can make any
    _messages: list[Message]

    @property
    def system(self) -> str:
        return "\n\n".join(text_of(each) for each in self._messages if each["role"] == "system")

    @property
    def user(self) -> str:
        users = (each for each in reversed(self._messages) if each["role"] == "user")
        return text_of(next(users, {}))

    @property
    def messages(self) -> list[Any]:
        copies = []
        for message in self._messages:  # a comprehension is a call, before Python 3.12
            copies.append(message.copy())
        return copies

    def _for_request(self) -> tuple[list[Any], tuple[CacheMark, ...]]:
        return [*map(copy_for_request, self._messages)], getattr(self, "_cache_marks", ())


def conversation(
    linked: LinkedVersion,
    output: Output,
    injected: Sequence[Injected] = (),
    notices: Sequence[str] = (),
) -> Rendered:
    """Return the finished render of an Output, given its injections' content and notices."""
    result = Conversation()
    result._linked, result._messages = linked, output.messages(injected)
    result._notices = (*output.notices, *notices)
    if linked.template.annotates:
        result._cache_marks = output.cache_marks(injected)
    return result
