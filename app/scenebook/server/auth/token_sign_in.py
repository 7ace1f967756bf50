"""Signs a browser in and out with a token. The cookie holds it, so the server keeps no session."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from scenebook.server.auth.cookies import cookie_in, cookie_name, own_address, set_cookie
from scenebook.server.paths import link

_COOKIE_SECONDS = 30 * 24 * 3600

router = APIRouter(include_in_schema=False)


@router.post("/sign-in")
async def sign_in(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = ""
) -> Response:
    """Put a pasted token in the cookie, and go on to the page `next`."""
    if await request.app.state.access.holder(token.strip(), fresh=True) is None:
        return RedirectResponse(link(request, "/sign-in", failed="token", next=next or None), 303)
    return _with_cookie(request, own_address(request, next), token.strip())


@router.get("/sign-in/link")
async def sign_in_by_link(request: Request, code: str = "") -> Response:
    """Sign a browser in with the one-time link that `scenebook serve` prints."""
    if secret := request.app.state.access.accept(code):
        return _with_cookie(request, link(request, "/"), secret)
    if await request.app.state.access.visitor(request):
        return RedirectResponse(link(request, "/"), 303)
    return RedirectResponse(link(request, "/sign-in", failed="link"), 303)


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """Remove the cookie, and end the browser's invitation if it had one."""
    request.app.state.access.dismiss(cookie_in(request))
    return _with_cookie(request, link(request, "/sign-in"), "")


def _with_cookie(request: Request, address: str, secret: str) -> Response:
    """Return a redirect that stores the secret in the cookie. An empty secret removes it."""
    response = RedirectResponse(address, 303)
    set_cookie(request, response, cookie_name(request), secret, _COOKIE_SECONDS if secret else 0)
    return response
