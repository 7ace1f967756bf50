"""The parts that all pages share: templates, static files, forms, sign-in and errors."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from scenebook.errors import StoreError
from scenebook.features.approvals import queue
from scenebook.features.review.users import can_write
from scenebook.features.usage.rollouts import figure
from scenebook.prompts.variables import TYPES
from scenebook.server.auth.gate import BODY_BYTES
from scenebook.server.console.editor_fields import TITLES
from scenebook.server.console.marks import marked
from scenebook.server.console.model_failures import plain_failure
from scenebook.server.console.preview import SAMPLE
from scenebook.server.console.settings_fields import WAS
from scenebook.server.console.usage import ago, interval_positions, versions_to_list
from scenebook.server.dependencies import user_of
from scenebook.server.paths import here, link
from scenebook.server.problems import Problem

router = APIRouter()

_MEDIA_TYPES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "editor.js": "text/javascript",
    "samples.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_STATIC = {name: files(__package__).joinpath("static", name).read_bytes() for name in _MEDIA_TYPES}
_EDITION = sha256(b"".join(_STATIC.values())).hexdigest()[:10]
_CODE = re.compile(r"(?<!\S)`([^`\n]+)`")


def _in_utc(moment: datetime) -> datetime:
    """Return a time in UTC. One with no zone is in UTC already."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"marked": marked, "utc": _in_utc, "around_code": _CODE.split}
_templates.filters |= {"figure": figure, "interval_positions": interval_positions, "ago": ago}
_templates.filters |= {"versions_to_list": versions_to_list, "plain_failure": plain_failure}
_templates.globals |= {
    "TITLES": TITLES,
    "SAMPLE": SAMPLE,
    "WAS": WAS,
    "TYPES": TYPES,
    "EDITION": _EDITION,
}


def html(request: Request, template: str, /, **context: Any) -> str:
    """Render a template with this context, and with what the page's header needs."""
    user = user_of(request)
    return _templates.get_template(f"{template}.html").render(
        link=partial(link, request),
        user=user,
        can_write=bool(user and can_write(user)),
        waiting=getattr(request.state, "waiting", 0),
        by_host=request.app.state.access.by_host,
        has_model=request.app.state.model_client is not None,
        **context,
    )


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    """Return a template as a page that no cache keeps."""
    body = html(request, template, **context).encode(errors="replace")
    return HTMLResponse(body, status, {"Cache-Control": "no-store"})


def count_waiting(request: Request) -> None:
    """Count the waiting requests, for the header of a page.

    It runs before the page's route, so that no page holds two connections at once.
    """
    if "text/html" in request.headers.get("accept", ""):
        with suppress(StoreError):  # the route says what is wrong
            request.state.waiting = queue.count_waiting(request.app.state.registry)


def see_other(request: Request, path: str, /, **query: object) -> Response:
    """Return a redirect to one of the console's pages."""
    return RedirectResponse(link(request, path, **query), 303)


def error_page(request: Request, problem: Problem) -> Response:
    """Return the page that explains a problem."""
    context = {"problem": problem, "method": request.method, "here": here(request)}
    return page(request, "error", problem.status_code, **context)


class Posted(dict[str, str]):
    """A form's text fields. One that was not sent is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str) -> int:
        """Return a field as a whole number, which is 0 if the field is empty."""
        text = self[name] or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise Problem(400, "invalid_request", f"The form's {name!r} must be a whole number.")
        return int(text)

    @property
    def note(self) -> str | None:
        """The note for the history, or None if it was left empty."""
        return self["note"].strip() or None


async def _posted(request: Request) -> Posted:
    """Read the text fields of a posted form."""
    async with request.form(max_files=0, max_part_size=BODY_BYTES) as form:
        return Posted({name: value for name, value in form.items() if isinstance(value, str)})


Form = Annotated[Posted, Depends(_posted)]
Number = Annotated[int | None, Query(ge=0, lt=2**31)]
RequestNumber = Annotated[int, Query(ge=1, lt=2**31)]


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    """Return a script, the style sheet or the icon."""
    if name not in _STATIC:
        raise Problem(404, "not_found", "There is no such file.")
    # Pages ask with a hash of the files in the query, so an upgrade is seen at once.
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(_STATIC[name], headers=headers, media_type=_MEDIA_TYPES[name])


@router.get("/sign-in")
def sign_in(request: Request, next: str = "", failed: str = "") -> Response:
    """Show the sign-in page, unless the host application signs people in."""
    if request.app.state.access.by_host:
        return see_other(request, "/")
    has_provider = request.app.state.access.provider is not None
    return page(request, "sign_in", next=next, failed=failed, has_provider=has_provider)
