"""Sends a browser to the OpenID Connect provider, and starts a session when it comes back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from scenebook.errors import ForbiddenError
from scenebook.features.review.users import User
from scenebook.features.tokens.sessions import Sessions
from scenebook.features.tokens.tokens import digest_of
from scenebook.server.auth.cookies import cookie_in, cookie_name, own_address, set_cookie
from scenebook.server.auth.openid import OpenID, identify, rights_of
from scenebook.server.paths import is_loopback, link
from scenebook.server.problems import Problem

logger = logging.getLogger("scenebook")

_ATTEMPT_SECONDS = 15 * 60
_PROVIDER_TIMEOUT = 10

router = APIRouter(include_in_schema=False)


class Provider:
    """One provider, with the sessions of the people who signed in through it."""

    def __init__(self, settings: OpenID, sessions: Sessions) -> None:
        self.settings = settings
        self.sessions = sessions
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": _PROVIDER_TIMEOUT},
        )

    async def user_of(self, secret: str) -> User | None:
        """Return the user of a session, with the rights that their groups have now."""
        session = await run_in_threadpool(self.sessions.find, secret) if secret else None
        return rights_of(self.settings, session.name, session.groups) if session else None

    async def begin(self, callback: str) -> dict[str, str]:
        """Return the provider's `url`, with a new `state`, `nonce` and `code_verifier`."""
        with self._explained():
            offered = (await self._client.load_server_metadata()).get("scopes_supported", ())
            # Some providers give groups only when asked, and others refuse an unknown scope.
            scopes = ["openid", "email", "profile", *{"groups"}.intersection(offered)]
            attempt: dict[str, str] = await self._client.create_authorization_url(
                callback, scope=" ".join(scopes)
            )
        return attempt

    async def claims(self, callback: str, code: str, attempt: dict[str, str]) -> dict[str, Any]:
        """Exchange a code for the person's claims, once their signature and audience check out."""
        with self._explained():
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=attempt["code_verifier"]
            )
            token["userinfo"] = await self._client.parse_id_token(token, attempt["nonce"])
            if not (claims := token["userinfo"]):
                raise ValueError("The answer has no ID token.")
            wanted = {self.settings.name_claim, self.settings.groups_claim}
            if "email" in wanted:
                wanted.add("email_verified")
            if wanted - claims.keys() and "userinfo_endpoint" in self._client.server_metadata:
                more = await self._client.userinfo(token=token)
                if "email" in more:  # the two claims count only as a pair
                    claims = {**claims, "email_verified": None}
                claims = {**claims, **more}
        return dict(claims)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn a failure into a sentence for the visitor, and log its cause for the operator."""
        try:
            yield
        except (httpx2.HTTPError, AuthlibBaseError, ValueError) as error:
            logger.warning(
                "Sign-in with %s failed: %s", self.settings.issuer, str(error) or repr(error)
            )
            if isinstance(error, AuthlibBaseError):
                raise _refused(
                    "The sign-in service’s answer could not be accepted. Try again. If it "
                    "happens again, tell whoever runs this server: its log says why."
                ) from error
            detail = "The sign-in service is not answering. Try again in a moment."
            raise Problem(502, "sign_in_failed", detail) from error


@router.get("/sign-in/start")
async def start_sign_in(request: Request, next: str = "") -> Response:
    """Send the browser to the provider. It comes back to the page `next` afterwards."""
    provider: Provider = request.app.state.access.provider
    await run_in_threadpool(provider.sessions.check_tables)
    attempt = await provider.begin(_callback(request))
    response = RedirectResponse(attempt.pop("url"), 303)
    # The browser carries the attempt, so any server can finish it, and no other browser can.
    kept = urlencode({**attempt, "next": next if len(next) < 1000 else ""})
    name = _attempt_cookie(request, attempt["state"])
    set_cookie(request, response, name, kept, _ATTEMPT_SECONDS, secure=_is_https(request))
    return response


@router.get("/sign-in/callback")
async def finish_sign_in(
    request: Request, state: str = "", code: str = "", error: str = "", error_description: str = ""
) -> Response:
    """Check the provider's answer, and start a session for a person who has access."""
    provider: Provider = request.app.state.access.provider
    attempt = dict(parse_qsl(request.cookies.get(_attempt_cookie(request, state), "")))
    if attempt.get("state") != state or not {"nonce", "code_verifier"} <= attempt.keys():
        if await provider.user_of(cookie_in(request)):  # the Back button leads here
            return RedirectResponse(link(request, "/"), 303)
        if error:  # without our state, the words may be a stranger's
            raise _refused("The sign-in service did not let you in.")
        raise _refused("This sign-in took too long, or was begun in another browser. Try again.")
    if error or not code:
        reason = (error_description or error or "it gave no code")[:300]
        raise _refused(f"The sign-in service did not let you in: {reason}")
    claims = await provider.claims(_callback(request), code, attempt)
    try:
        name, groups = identify(provider.settings, claims)
    except ForbiddenError as refusal:
        logger.warning("%s The provider sent the claims %s.", refusal, ", ".join(sorted(claims)))
        raise _refused(str(refusal)) from None
    lifetime = timedelta(hours=provider.settings.session_hours)
    secret = await run_in_threadpool(provider.sessions.start, name, groups, lifetime)
    response = RedirectResponse(own_address(request, attempt.get("next", "")), 303)
    seconds = round(lifetime.total_seconds())
    set_cookie(request, response, cookie_name(request), secret, seconds, secure=_is_https(request))
    set_cookie(request, response, _attempt_cookie(request, state), "", 0)
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    """End the browser's session, and remove its cookie."""
    request.app.state.access.provider.sessions.end(cookie_in(request))
    response = RedirectResponse(link(request, "/sign-in"), 303)
    set_cookie(request, response, cookie_name(request), "", 0)
    return response


def _is_https(request: Request) -> bool:
    """Return whether the browser reached this server over HTTPS.

    A proxy that ends TLS may not say so, but providers accept plain HTTP only on loopback.
    """
    return request.url.scheme == "https" or not is_loopback(request.url.hostname or "")


def _callback(request: Request) -> str:
    """Return the address to which the provider sends the browser back."""
    scheme = "https" if _is_https(request) else "http"
    return f"{scheme}://{request.url.netloc}{link(request, '/sign-in/callback')}"


def _attempt_cookie(request: Request, state: str) -> str:
    """Return the cookie name of one sign-in attempt, so that two tabs can sign in at once."""
    return f"{cookie_name(request)}-{digest_of(state)[:8]}"


def _refused(detail: str) -> Problem:
    """Return the refusal of a sign-in, with this explanation."""
    return Problem(403, "sign_in_failed", detail)
