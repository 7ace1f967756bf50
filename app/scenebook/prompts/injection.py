"""The interfaces between a render and the code that fetches outside content for it."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from scenebook.template.output import Injected, InjectionRequest


class Injector(Protocol):
    """A function, sync or async, that answers your own kind of `<<#inject KIND ARGUMENT>>`.

    It may be called from several threads at once.

    Args:
        argument: The tag's argument, with its placeholders filled.

    Returns:
        The content to insert: a text, or a list of texts and content parts.
    """

    def __call__(
        self, argument: str, /
    ) -> str | Sequence[str | dict[str, Any]] | Awaitable[str | Sequence[str | dict[str, Any]]]: ...


class Fetched(NamedTuple):
    """The content for each request, in the order asked, and notices about anything left out."""

    results: Sequence[Injected]
    notices: Sequence[str] = ()


class Injections(Protocol):
    """Fetches the content for all of one render's requests.

    They come together, so that none runs before all are known to be allowed.
    """

    def answer(self, requests: Sequence[InjectionRequest]) -> Fetched:
        """Return the content for the requests, or raise InjectionError if one is refused."""

    async def answer_async(self, requests: Sequence[InjectionRequest]) -> Fetched:
        """The async form of `answer`."""

    def totals(self) -> Mapping[str, float]:
        """Return the running counts of the work done, by name."""
