"""The checks that every request passes before it meets a route, so that none can forget one."""

from collections.abc import Collection
from functools import lru_cache
from ipaddress import ip_address
from time import perf_counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scenebook.errors import ScenebookError
from scenebook.prompts.read_scope import read_scope_of, reading_as
from scenebook.server.auth.access import Access, token_in
from scenebook.server.monitoring import Metrics
from scenebook.server.paths import is_loopback, own_path
from scenebook.server.problems import Problem, answer
from scenebook.template.limits import MB

USER = "scenebook.user"
BODY_BYTES = 16 * MB  # two templates at their limit, percent-encoded by a form

_OPEN_PATHS = {
    *("/healthz", "/api/v1/openapi.json", "/sign-out"),
    *("/sign-in", "/sign-in/link", "/sign-in/start", "/sign-in/callback"),
}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_DATA_HEADERS = [(b"x-content-type-options", b"nosniff")]
_PAGE_HEADERS = [
    *_DATA_HEADERS,
    (b"content-security-policy", _POLICY),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
]


class Gate:
    """Middleware that admits or refuses each request, adds security headers and times it.

    It is plain ASGI in a single layer, because it is on the path of every fetch.
    """

    def __init__(
        self, app: ASGIApp, access: Access, hosts: Collection[str], metrics: Metrics
    ) -> None:
        self._app = app
        self._access = access
        self._hosts = frozenset(map(_without_port, hosts))
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, path = perf_counter(), 500, own_path(scope)
        scope["route"] = None  # a host's own mount is not a route of ours

        async def send_guarded(message: Message) -> None:
            """Send a message, adding the security headers and noting the status."""
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = _DATA_HEADERS if path.startswith("/api/") else _PAGE_HEADERS
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            try:
                await self._admit(scope, path)
            except (HTTPException, ScenebookError) as refusal:
                respond: ASGIApp = await answer(Request(scope), refusal)
            else:
                respond = self._app
            user = scope.get(USER)
            with reading_as(read_scope_of(user.scopes) if user else None):
                await respond(scope, _with_body_limit(receive), send_guarded)
        finally:
            self._metrics.record(scope, status, perf_counter() - started)

    async def _admit(self, scope: Scope, path: str) -> None:
        """Put the request's user in `scope`, or raise a Problem.

        It checks the host name, the body's size, that a browser's write comes from our own pages,
        and then the token or session. An open path, such as /healthz, needs no user.
        """
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        arrived_at = (scope.get("server") or ("",))[0]
        if not _is_our_host(headers.get(b"host", ""), arrived_at, self._hosts):
            raise Problem(
                400,
                "unknown_host",
                f"This server does not answer to {headers.get(b'host', '')[:200]!r}. Allow the "
                "name with `scenebook serve --allow-host NAME`, or create_app(hosts=[...]).",
            )
        length = headers.get(b"content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > BODY_BYTES):
            raise _too_large()
        unsafe = scope["method"] not in ("GET", "HEAD", "OPTIONS")
        authorization = headers.get(b"authorization", "")
        token = token_in(authorization)
        same_origin = _is_same_origin(headers) if unsafe else True
        # A browser may remember Basic credentials and attach them, but never a bearer token.
        if same_origin is False and not (token and authorization.lower().startswith("bearer")):
            raise _cross_site()
        if path in _OPEN_PATHS or path.startswith("/static/"):
            return
        fresh = unsafe and not path.startswith(("/api/v1/render/", "/api/v1/outcomes"))
        if token and self._access.provider and not path.startswith(("/api/", "/metrics")):
            detail = "On this server a token opens only the API. Sign in to use the pages."
            raise Problem(401, "unauthorized", detail)
        if token:
            user = await self._access.holder(token, fresh=fresh)
        else:
            user = await self._access.visitor(Request(scope), fresh=fresh)
        if user is None:
            reason = (
                "This token is unknown, expired or revoked." if token else "You are not signed in."
            )
            raise Problem(
                401,
                "unauthorized",
                f"{reason} Sign in, or send a token from `scenebook token create` in the header "
                "Authorization: Bearer TOKEN.",
                {"WWW-Authenticate": "Bearer"},
            )
        # With neither header, only an Authorization shows that a program, not a page, is calling.
        if same_origin is None and not (token or authorization.lower().startswith("bearer ")):
            raise _cross_site()
        scope[USER] = user


async def answer_crash(request: Request, error: Exception) -> Response:
    """Answer an unexpected error, adding the headers that the gate would have added.

    Starlette sends this answer from outside the gate.
    """
    response = await answer(request, error)
    response.raw_headers += _PAGE_HEADERS
    return response


def _without_port(host: str) -> str:
    """Return the name in a Host header, in lower case and without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().rstrip(".")


@lru_cache(maxsize=64)
def _is_our_host(host: str, arrived_at: str, hosts: frozenset[str]) -> bool:
    """Return whether this server answers to a Host header.

    This stops DNS rebinding, in which a stranger's name is pointed at this machine. `localhost`, IP
    addresses and the allowed `hosts` pass. Any other name passes only if no hosts are given and the
    request `arrived_at` an address other than loopback.
    """
    name = _without_port(host)
    if name == "localhost" or name in hosts or "*" in hosts:
        return True
    try:
        ip_address(name)
    except ValueError:
        return not hosts and not is_loopback(arrived_at)
    return True


def _is_same_origin(headers: dict[bytes, str]) -> bool | None:
    """Return whether a request came from our own pages, or None if no header tells.

    Only a browser can set these headers, and a page cannot.
    """
    if site := headers.get(b"sec-fetch-site"):
        return site in ("same-origin", "none")
    if origin := headers.get(b"origin"):
        return origin.partition("://")[2].lower() == headers.get(b"host", "").lower()
    return None


def _cross_site() -> Problem:
    """Return the refusal of a write that another site's page may have sent."""
    detail = (
        "This request did not come from this server's own pages, so it was refused. "
        "A program sends the header Authorization: Bearer TOKEN."
    )
    return Problem(403, "cross_site", detail)


def _too_large() -> Problem:
    """Return the refusal of a body that is over the limit."""
    detail = f"The request is over the limit of {BODY_BYTES // MB} MB. Send less."
    return Problem(413, "too_large", detail)


def _with_body_limit(receive: Receive) -> Receive:
    """Wrap `receive` so that it refuses an oversized body that did not state its length."""
    left = BODY_BYTES

    async def receive_limited() -> Message:
        """Receive the next chunk, or raise once the body is over the limit."""
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        if left < 0:
            raise _too_large()
        return message

    return receive_limited
