"""Finds the user that a request comes from."""

import asyncio
from base64 import b64decode
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from threading import Lock, Thread
from time import monotonic
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from scenebook.errors import StoreError, a_kind
from scenebook.features.review.users import User
from scenebook.features.tokens.tokens import TokenInfo, Tokens, digest_of, new_secret
from scenebook.runtime.worker import run_into
from scenebook.server.auth.cookies import cookie_in

if TYPE_CHECKING:
    from scenebook.server.auth.provider import Provider

_MOST_SECONDS = 1.0  # that a revoked token goes on reading
_READ_WAIT = 1.0
_OUTAGE_WAIT = 0.05
_PATIENT_WAIT = 10.0


SignIn = Callable[[Request], User | Awaitable[User | None] | None]


class Keyring:
    """The tokens in use, held in memory so that a read costs no query and outlives the database."""

    def __init__(self, tokens: Tokens, max_staleness: float) -> None:
        self._tokens = tokens
        self._seconds = min(max_staleness, _MOST_SECONDS)
        self._users: dict[str, tuple[User, TokenInfo]] = {}
        self._read_at = self._asked_at = float("-inf")
        self._retry_at: float | None = None  # set during an outage
        self._loading: Future[None] | None = None
        self._lock = Lock()

    async def find(self, digest: str, *, fresh: bool = False) -> User | None:
        """Return the user of the token with this digest, or None if it is not in use.

        An unknown token is always looked up in the database. A known one is taken from memory for
        up to a second, unless `fresh` is set, as it is for writes.
        """
        now, retry_at = monotonic(), self._retry_at
        if fresh or digest not in self._users:
            await self._catch_up(now, _PATIENT_WAIT)
        elif now > self._read_at + self._seconds and now > (retry_at or 0):
            try:
                await self._catch_up(now - self._seconds, _OUTAGE_WAIT if retry_at else _READ_WAIT)
            except StoreError:  # the tokens last read stand in, as the prompts do
                self._retry_at = monotonic() + _MOST_SECONDS
        found = self._users.get(digest)
        return found[0] if found and not found[1].has_expired else None

    async def _catch_up(self, since: float, seconds: float) -> None:
        """Wait until the tokens have been read later than `since`, or raise StoreError."""
        while self._read_at < since:
            loading = asyncio.wrap_future(self._shared_load())
            loading.add_done_callback(lambda done: done.exception())  # it may fail after we leave
            await asyncio.wait([loading], timeout=seconds)
            if not loading.done():
                raise StoreError(f"The tokens could not be read within {seconds:g} s.")
            loading.result()

    def _shared_load(self) -> Future[None]:
        """Return the running read of the tokens, starting one if there is none or it has hung.

        With one read at a time, a flood of wrong tokens holds only one connection.
        """
        with self._lock:
            hung = monotonic() > self._asked_at + _PATIENT_WAIT
            if self._loading is None or self._loading.done() or hung:
                self._loading, self._asked_at = Future(), monotonic()
                Thread(target=run_into, args=(self._loading, self._load), daemon=True).start()
            return self._loading

    def _load(self) -> None:
        """Read the tokens in use, and keep them unless a later read has finished first."""
        started = monotonic()
        in_use = self._tokens.in_use()
        users = {
            digest: (User(token.name, token.role, token.scopes), token)
            for digest, token in in_use.items()
        }
        with self._lock:
            if started >= self._read_at:
                self._users, self._read_at, self._retry_at = users, started, None


class Access:
    """Finds a request's user: by its token, the host's `sign_in`, or a `provider`'s session."""

    def __init__(
        self, keyring: Keyring, sign_in: SignIn | None, provider: "Provider | None" = None
    ) -> None:
        self._keyring = keyring
        self.provider = provider
        self._sign_in = sign_in
        self.by_host = sign_in is not None
        self._invited: dict[str, User] = {}
        self._guests: dict[str, User] = {}

    def invite(self, user: User) -> str:
        """Return a one-time code that signs a browser in, for as long as this process lives."""
        code = new_secret()
        self._invited[digest_of(code)] = user
        return code

    def accept(self, code: str) -> str | None:
        """Exchange a one-time code for a secret that works as a token; None for a wrong code."""
        if (user := self._invited.pop(digest_of(code), None)) is None:
            return None
        secret = new_secret()
        self._guests[digest_of(secret)] = user
        return secret

    def dismiss(self, secret: str) -> None:
        """End the access of an invited browser."""
        self._guests.pop(digest_of(secret), None)

    async def holder(self, secret: str, *, fresh: bool = False) -> User | None:
        """Return the user of a token or of an invitation's secret, or None."""
        if not secret.startswith("sbk_"):
            return None
        digest = digest_of(secret)
        return self._guests.get(digest) or await self._keyring.find(digest, fresh=fresh)

    async def visitor(self, request: Request, *, fresh: bool = False) -> User | None:
        """Return a browser's user: by the provider's session, the host's sign-in or a token."""
        if self.provider:
            return await self.provider.user_of(cookie_in(request))
        if self._sign_in is None:
            return await self.holder(cookie_in(request), fresh=fresh)
        in_thread = not iscoroutinefunction(self._sign_in)  # a plain function may block
        call = partial(self._sign_in, request)
        found = await run_in_threadpool(call) if in_thread else call()
        user = await found if isawaitable(found) else found
        if not isinstance(user, User | None):
            raise TypeError(f"sign_in must return a User or None, not {a_kind(user)}.")
        return user


def token_in(authorization: str) -> str | None:
    """Return the scenebook token in an Authorization header, or None.

    It is a bearer token, or the password of Basic, which is how Langfuse's clients send their key.
    Other credentials are left for the host's sign-in, or belong to a proxy.
    """
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            value = b64decode(value).decode().rpartition(":")[2]
        except ValueError:
            return None
    elif scheme.lower() != "bearer":
        return None
    return value.strip() if value.lstrip().startswith("sbk_") else None
