"""Answers every failure with problem details (RFC 9457), or with a page for a browser."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from scenebook import errors
from scenebook.features.changes import impact_data
from scenebook.server.answers import encode
from scenebook.server.bodies import ProblemDetails
from scenebook.server.paths import here, link, own_path

logger = logging.getLogger("scenebook")

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "The request was refused, or failed.",
        "content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
    }
}

# The first match wins. Each names the error's attributes that a program may want.
_KINDS: tuple[tuple[type[errors.ScenebookError], int, str, tuple[str, ...]], ...] = (
    (errors.SceneDisabledError, 404, "scene_disabled", ()),
    (errors.SceneNotFoundError, 404, "scene_not_found", ("near",)),
    (errors.RequestNotFoundError, 404, "request_not_found", ()),
    (errors.CallNotFoundError, 404, "call_not_found", ()),
    (errors.CaseNotFoundError, 404, "case_not_found", ()),
    (errors.RunNotFoundError, 404, "run_not_found", ()),
    (errors.ForbiddenError, 403, "forbidden", ()),
    (errors.MissingVariableError, 422, "missing_variable", ("names",)),
    (errors.TemplateError, 422, "template_error", ("field", "line", "column")),
    (errors.BreakingChangeError, 409, "breaking_change", ("names",)),
    (errors.ConflictError, 409, "conflict", ()),
    (errors.ScenebookError, 400, "refused", ()),
)


class Problem(HTTPException):
    """An HTTP error. Its `code` is for programs and never changes; `detail` is for people."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        **more: Any,
    ) -> None:
        super().__init__(status, detail, headers)
        self.code = code
        self.title = HTTPStatus(status).phrase
        self.more = more


def problem_of(error: Exception) -> Problem:
    """Return the status, code and message with which an error is answered."""
    match error:
        case Problem():
            return error
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Problem(error.status_code, code, str(error.detail), error.headers)
        case RequestValidationError():
            reasons = [_describe_invalid(each) for each in error.errors()[:20]]
            return Problem(422, "invalid_request", " ".join(reasons))
        case errors.StoreError() if isinstance(error, errors.ConflictError):  # a host's trigger
            return Problem(409, "conflict", str(error))
        case errors.StoreError():  # its message names the database, which is not for every caller
            logger.warning("%s", error)
            detail = "The database cannot be used just now. Try again; the server's log says why."
            return Problem(503, "database_unavailable", detail, {"Retry-After": "1"})
        case errors.InjectionError():
            detail = (
                "This template asks for a file or a command, and the server never reads or runs "
                "one. Render it in Python, with a Workspace."
            )
            return Problem(422, "injection_refused", detail)
    for kind, status, code, attributes in _KINDS:
        if isinstance(error, kind):
            more = {name: getattr(error, name) for name in attributes}
            if isinstance(error, errors.BreakingChangeError) and error.impact:
                more["impact"] = impact_data(error.impact)
            return Problem(status, code, str(error), **more)
    return Problem(500, "internal_error", "The server failed. Its log has the cause.")


def _describe_invalid(error: Mapping[str, Any]) -> str:
    """Describe one of Pydantic's validation errors in a sentence."""
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']} at character {error['loc'][1]}."
    if isinstance(error.get("input"), bytes):
        return "Send the body as JSON, with the header Content-Type: application/json."
    return f"{'.'.join(map(str, error['loc']))[:200]}: {error['msg'].rstrip('.')}."


async def answer(request: Request, error: Exception) -> Response:
    """Return the response to an error: JSON for a program, and a page for a browser.

    A browser that is not signed in is sent to the sign-in page.
    """
    problem, path, state = problem_of(error), own_path(request.scope), request.app.state
    if problem.status_code < 400:  # a host's sign-in sends the visitor to its own page
        return Response(status_code=problem.status_code, headers=problem.headers)
    if "text/html" in request.headers.get("accept", "") and not path.startswith("/api/"):
        if problem.status_code == 401 and request.method == "GET" and not state.access.by_host:
            return RedirectResponse(link(request, "/sign-in", next=here(request)), 303)
        page: Response = state.error_page(request, problem)
        page.headers.update(problem.headers or {})
        return page
    body = {
        "type": "about:blank",
        "title": problem.title,
        "status": problem.status_code,
        "detail": problem.detail,
        "code": problem.code,
        **problem.more,
    }
    if path.startswith("/api/public/"):  # where Langfuse's clients look
        body["message"] = problem.detail
    return Response(encode(body), problem.status_code, problem.headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    """Have an application answer every expected error with `answer`."""
    for kind in (HTTPException, RequestValidationError, errors.ScenebookError):
        app.add_exception_handler(kind, answer)
