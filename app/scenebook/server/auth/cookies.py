"""The console's cookies, and the page to which a sign-in returns."""

import re

from starlette.requests import Request
from starlette.responses import Response

from scenebook.features.tokens.tokens import digest_of
from scenebook.server.paths import link


def cookie_name(request: Request) -> str:
    """Return the name of this console's sign-in cookie.

    A browser shares a host's cookies among its ports and paths, so each console has its own.
    """
    port = request.headers.get("host", "").rpartition("]")[2].partition(":")[2]
    return f"scenebook-{digest_of(port + request.scope.get('root_path', ''))[:8]}"


def cookie_in(request: Request) -> str:
    """Return the secret in a request's sign-in cookie, or ""."""
    return request.cookies.get(cookie_name(request), "")


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int, secure: bool = False
) -> None:
    """Set a cookie that scripts cannot read. With 0 `seconds`, remove it."""
    # Behind a proxy that ends TLS, only the browser's Origin may tell of it.
    origin = request.headers.get("origin", "")
    response.headers["Cache-Control"] = "no-store"
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=link(request, "") or "/",
        secure=secure or request.url.scheme == "https" or origin.startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def own_address(request: Request, wanted: str) -> str:
    """Return `wanted` if it is an address in this console, or else the console's first page."""
    home = link(request, "/")
    # Browsers read // and /\ as the start of another site's address.
    return wanted if wanted.startswith(home) and re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else home
