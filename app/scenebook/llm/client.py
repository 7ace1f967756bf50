"""A sync and async client for rendered prompts, over the official `openai` SDK."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self, get_args

from scenebook.errors import ScenebookError, a_kind, needs_extra, quoted
from scenebook.llm.call import ModelCall, check_settings, request_body
from scenebook.llm.endpoint import Endpoint
from scenebook.llm.presets import JsonMode
from scenebook.llm.reply import Reply, Usage
from scenebook.llm.streams import AsyncStream, Stream
from scenebook.llm.tracing import span
from scenebook.prompts.rendered import Rendered, receipt_of
from scenebook.runtime.registry import Registry, recorder_of
from scenebook.template.tokens import estimate_request

if TYPE_CHECKING:
    from scenebook.llm.transport import Transport
    from scenebook.runtime.buffer.recorder import Recorder


class Client:
    """Runs rendered prompts on one OpenAI-compatible endpoint. Threads and tasks may share it.

    With no arguments it reads OPENAI_BASE_URL and OPENAI_API_KEY.

    Args:
        model: The model to run on, whichever one a scene names. If neither names one,
            SCENEBOOK_MODEL is used.
        provider: `openai`, `dashscope`, `deepseek`, `ollama` or `llama.cpp`. It sets the URL and
            the key's environment variable.
        base_url: The endpoint's URL. OPENAI_API_KEY goes only to OpenAI and to OPENAI_BASE_URL.
        api_key: The key to send, in place of the one in the environment.
        timeout: The limit on each wait for the endpoint, in seconds.
        retries: How often to repeat a request after a 429, a 5xx or a lost connection.
        reasks: How often to send back a reply that does not fit the output schema.
        json_mode: How the output schema is sent: whole (`schema`), as a request for any JSON
            (`object`), or not at all (`off`). By default the provider decides.
        settings: Model settings, such as `temperature`, which win over each scene's own.
        record: A Registry with `usage`, which records each reply's `metrics`. With `keep_calls` it
            keeps the reply's text too.

    Raises:
        ScenebookError: An argument is invalid, a hosted provider has no key, or the `llm` extra is
            not installed.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        provider: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 120.0,
        retries: int = 2,
        reasks: int = 1,
        json_mode: JsonMode | None = None,
        settings: Mapping[str, Any] | None = None,
        record: Registry | None = None,
    ) -> None:
        with needs_extra("llm", "Calling a model"):
            import scenebook.llm.prices  # noqa: F401 (now, and not after a reply is paid for)
            from scenebook.llm.transport import Transport
        if not timeout > 0 or retries < 0 or reasks < 0:
            raise ScenebookError("The timeout must be above 0, and retries and reasks 0 or more.")
        if json_mode not in (None, *get_args(JsonMode)):
            raise ScenebookError(
                f"There is no JSON mode {json_mode!r}. Use one of {quoted(get_args(JsonMode))}."
            )
        self._endpoint = endpoint = Endpoint(provider, base_url, api_key)
        self._transport = Transport(endpoint, timeout, retries)
        self._json_mode = json_mode or endpoint.preset.json_mode
        self._settings = {**(settings or {}), **({"model": model} if model else {})}
        self._reasks = reasks
        if not isinstance(record, Registry | None):
            raise ScenebookError(f"`record` is a Registry(..., usage=True), not {a_kind(record)}.")
        self._recorder = recorder_of(record) if record else None

    def complete(
        self,
        rendered: Rendered,
        /,
        *,
        messages: Sequence[Any] = (),
        into: Any = None,
        repair: Callable[[str], str] | None = None,
        **settings: Any,
    ) -> Reply:
        """Send a rendered prompt to the model, and return the whole reply.

        Args:
            rendered: The result of `render`.
            messages: Chat messages to send after the prompt's own.
            into: A type to parse the reply into, as for `Rendered.parse`.
            repair: A function that rewrites the reply's text before it is parsed.
            **settings: Model settings, which win over the client's and the scene's. None removes
                one.

        Raises:
            ModelError: The endpoint gave no whole reply.
            ReplyError: No reply fitted the output schema, even after the re-asks.
        """
        call = self._call(
            rendered, messages, settings, into=into, reasks=self._reasks, repair=repair
        )
        return self._transport.send(call)

    async def acomplete(
        self,
        rendered: Rendered,
        /,
        *,
        messages: Sequence[Any] = (),
        into: Any = None,
        repair: Callable[[str], str] | None = None,
        **settings: Any,
    ) -> Reply:
        """The async form of `complete`."""
        call = self._call(
            rendered, messages, settings, into=into, reasks=self._reasks, repair=repair
        )
        return await self._transport.asend(call)

    def stream(
        self,
        rendered: Rendered,
        /,
        *,
        messages: Sequence[Any] = (),
        into: Any = None,
        **settings: Any,
    ) -> Stream:
        """Return a `Stream` that yields the reply's text as it arrives.

        The request is sent when iteration starts, and any error of `complete` is raised then. Text
        that has been yielded is never re-asked or retried.

        Args:
            rendered: The result of `render`.
            messages: Chat messages to send after the prompt's own.
            into: A type to parse the whole reply into, as for `Rendered.parse`.
            **settings: Model settings, as for `complete`.
        """
        return Stream(self._call(rendered, messages, settings, into=into), self._transport.sdk)

    def astream(
        self,
        rendered: Rendered,
        /,
        *,
        messages: Sequence[Any] = (),
        into: Any = None,
        **settings: Any,
    ) -> AsyncStream:
        """The async form of `stream`."""
        call = self._call(rendered, messages, settings, into=into)
        return AsyncStream(call, self._transport.async_sdk)

    def count_tokens(self, rendered: Rendered, /) -> Usage:
        """Estimate the tokens of the messages, tools and output schema, without sending them."""
        # With no model named, no model's rules can refuse the request.
        request = rendered.to_openai_chat(**self._settings | {"model": None})
        return Usage(estimate_request(request), estimated=True)

    def embed(
        self, texts: Sequence[str], /, *, model: str, batch_size: int | None = None
    ) -> list[list[float]]:
        """Return one embedding vector for each text, in order.

        Args:
            texts: The texts to embed.
            model: The embedding model's name.
            batch_size: How many texts go in one request. By default, as many as the provider
                accepts.

        Raises:
            ModelError: The endpoint refused the request, or could not be reached.
        """
        vectors: list[list[float]] = []
        for batch in self._batches(texts, model, batch_size):
            create = self._transport.sdk().embeddings.create
            with self._embedding(model):
                vectors += _vectors(create(**batch), batch)
        return vectors

    async def aembed(
        self, texts: Sequence[str], /, *, model: str, batch_size: int | None = None
    ) -> list[list[float]]:
        """The async form of `embed`."""
        vectors: list[list[float]] = []
        for batch in self._batches(texts, model, batch_size):
            create = self._transport.async_sdk().embeddings.create
            with self._embedding(model):
                vectors += _vectors(await create(**batch), batch)
        return vectors

    def close(self) -> None:
        """Release the connections of sync calls. A later call opens new ones."""
        self._transport.close()

    async def aclose(self) -> None:
        """Release this event loop's connections, and those of sync calls."""
        self.close()
        await self._transport.release_loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Client {self._endpoint.shown}>"

    def _call(
        self, rendered: Rendered, messages: Sequence[Any], settings: dict[str, Any], **options: Any
    ) -> ModelCall:
        """Build and check the request for a rendered prompt. `options` go to `ModelCall`."""
        if not isinstance(rendered, Rendered):
            raise ScenebookError(
                f"A client sends a rendered prompt, not {a_kind(rendered)}. "
                "Pass the result of render()."
            )
        settings = self._settings | settings
        check_settings(settings)
        body = request_body(self._endpoint, self._json_mode, rendered, messages, settings)
        if self._recorder and options.get("check", True):  # an evaluation records for itself
            options["record"] = partial(self._recorder.record, receipt := receipt_of(rendered))
            if keeper := self._recorder.keeper:
                options["record_reply"] = partial(keeper.keep_reply, receipt)
        return ModelCall(self._endpoint, rendered, body, **options)

    def _batches(
        self, texts: Sequence[str], model: str, size: int | None
    ) -> Iterator[dict[str, Any]]:
        """Yield the arguments of each request that is needed to embed the texts."""
        if size is not None and size < 1:
            raise ScenebookError("The batch size must be at least 1.")
        size = size or self._endpoint.preset.embedding_batch
        if not size:
            raise ScenebookError(f"{self._endpoint.provider} has no embeddings. Use another.")
        if isinstance(texts, str):
            raise ScenebookError("embed takes a list of texts. Put a single one in a list.")
        for start in range(0, len(texts), size):
            # The SDK would ask for base64, which not every provider has.
            batch = list(texts[start : start + size])
            yield {"model": model, "input": batch, "encoding_format": "float"}

    @contextmanager
    def _embedding(self, model: str) -> Iterator[None]:
        """Trace one embedding request, and turn the SDK's errors into ModelError."""
        endpoint, subject = self._endpoint, f"Embedding with {model!r}"
        attributes = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": model}
        with (
            span(f"embeddings {model}", attributes),
            endpoint.explaining(subject),
            endpoint.reading(subject),
        ):
            yield


def prepare_call(client: Client, rendered: Rendered, messages: Sequence[Any] = ()) -> ModelCall:
    """Return an unsent call, whose reply will not be parsed, re-asked or recorded."""
    return client._call(rendered, messages, {}, check=False)


def settings_of(client: Client) -> Mapping[str, Any]:
    """Return the settings, `model` among them, that the client lays over each scene's own."""
    return client._settings


def with_settings(client: Client, settings: Mapping[str, Any]) -> Client:
    """Return a client that has these settings instead, and shares the first one's connections."""
    other = copy(client)
    other._settings = dict(settings)
    return other


def recorder_in(client: Client) -> "Recorder | None":
    """Return the recorder of the client's `record` Registry, or None if it has none."""
    return client._recorder


def transport_of(client: Client) -> "Transport":
    """Return the transport that holds the client's connections."""
    return client._transport


def _vectors(response: Any, batch: dict[str, Any]) -> list[list[float]]:
    """Return a response's vectors in the order of the batch's texts."""
    by_index = {item.index: item.embedding for item in response.data}
    return [by_index[index] for index in range(len(batch["input"]))]
