"""Streams a reply piece by piece. The request is sent when iteration starts."""

from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Self

from scenebook.errors import ScenebookError
from scenebook.llm.call import ModelCall
from scenebook.llm.reply import Reply


class _Streamed:
    """The `reply` property that sync and async streams share."""

    _call: ModelCall

    @property
    def reply(self) -> Reply:
        """The whole reply. Raises ScenebookError until the last piece has been read."""
        if not self._call.done:
            raise ScenebookError("This stream has not ended. Read all of it before its reply.")
        return self._call.reply


class Stream(_Streamed):
    """An iterator over a reply's text. Use it in `with`, to hang up if you stop early."""

    def __init__(self, call: ModelCall, sdk: Callable[[], Any]) -> None:
        self._call = call
        self._pieces = _pieces(call, sdk)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pieces.close()


class AsyncStream(_Streamed):
    """An async iterator over a reply's text. Use it in `async with`, to hang up early."""

    def __init__(self, call: ModelCall, sdk: Callable[[], Any]) -> None:
        self._call = call
        self._pieces = _apieces(call, sdk)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await anext(self._pieces)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pieces.aclose()


def _pieces(call: ModelCall, sdk: Callable[[], Any]) -> Generator[str, None, None]:
    """Send the call through the SDK, and yield each piece of text as it arrives."""
    with call.running(streaming=True):
        create = sdk().chat.completions.create
        with call.exchanging(), call.traced():  # not while pieces are yielded to the caller
            opened = create(**call.arguments(streaming=True))
        with call.exchanging(), opened as chunks:
            for chunk in chunks:
                if text := call.take(chunk, streaming=True):
                    yield text
        call.conclude()


async def _apieces(call: ModelCall, sdk: Callable[[], Any]) -> AsyncGenerator[str, None]:
    """The async form of `_pieces`."""
    with call.running(streaming=True):
        create = sdk().chat.completions.create
        with call.exchanging():
            with call.traced():
                opened = await create(**call.arguments(streaming=True))
            async with opened as chunks:
                async for chunk in chunks:
                    if text := call.take(chunk, streaming=True):
                        yield text
        call.conclude()
