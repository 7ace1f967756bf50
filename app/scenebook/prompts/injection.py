"""The seam between a render and whatever fetches outside content for it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from scenebook.template.output import Injected, Request


class Fetched(NamedTuple):
    """What each request brought, in the order asked, and what was left out."""

    results: Sequence[Injected]
    notices: Sequence[str] = ()


class Injections(Protocol):
    """Answers all the requests of one render at once, so that none runs before all are cleared."""

    def fetch(self, requests: Sequence[Request]) -> Fetched: ...

    async def afetch(self, requests: Sequence[Request]) -> Fetched: ...
