"""The JSON API's writing routes. Each says what to do, and `make_change` decides."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import JSONResponse

from scenebook.bridge import in_own_thread
from scenebook.features.changes import Activate, Publish, Rollback
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.operations import JsonOperation
from scenebook.features.review.users import User
from scenebook.prompts.content import Content
from scenebook.server import bodies
from scenebook.server.api.routes import Ref
from scenebook.server.dependencies import Writer
from scenebook.server.paths import link
from scenebook.server.problems import DOCUMENTED

_REQUESTED: dict[int | str, dict[str, Any]] = {
    202: {"model": bodies.Outcome, "description": "It needs review, and is not applied yet."}
}

router = APIRouter(prefix="/api/v1", tags=["prompts"], responses=DOCUMENTED | _REQUESTED)


@router.post("/changes", response_model=bodies.Outcome)
async def change(request: Request, body: bodies.ChangesRequest, user: Writer) -> Response:
    """Apply any operations, in order, as one release."""
    return _outcome_response(request, await _make_change(request, user, body, *body.operations))


@router.post("/prompts/{ref:path}", response_model=bodies.Written)
async def publish(
    request: Request,
    scene: Annotated[str, Path(alias="ref", description="A scene's name, new or not.")],
    body: bodies.PublishRequest,
    user: Writer,
) -> Response:
    """Store a new version, unless it equals the active one."""
    content = {name: getattr(body, name) for name in body.model_fields_set & {*Content._fields}}
    operation = Publish(scene=scene, content=content, activate=body.activate, expect=body.expect)
    return _version_response(request, await _make_change(request, user, body, operation))


@router.post("/activate/{ref:path}", response_model=bodies.Written)
async def activate(
    request: Request, ref: Ref, user: Writer, body: bodies.WriteRequest | None = None
) -> Response:
    """Make a version the active one."""
    return _version_response(request, await _make_change(request, user, body, Activate(ref=ref)))


@router.post("/rollback/{scene:path}", response_model=bodies.Written)
async def rollback(
    request: Request, scene: str, user: Writer, body: bodies.WriteRequest | None = None
) -> Response:
    """Return to the version that was active before. Calling again goes further back."""
    return _version_response(
        request, await _make_change(request, user, body, Rollback(scene=scene))
    )


async def _make_change(
    request: Request, user: User, body: bodies.WriteRequest | None, *steps: JsonOperation
) -> Outcome:
    """Make a change with the body's options, on a thread that may wait for the writers' lock."""
    options = body.model_dump(include=set(bodies.WriteRequest.model_fields)) if body else {}
    registry = request.app.state.registry
    return await in_own_thread(lambda: make_change(registry, user, steps, **options))


def _outcome_response(request: Request, outcome: Outcome) -> Response:
    """Return an outcome as JSON: 200, or 202 and the change request's URL if it needs review."""
    body = bodies.Outcome.of(outcome).model_dump(mode="json")
    headers = {}
    if outcome.request:
        headers["Location"] = link(request, f"/api/v1/requests/{outcome.request.number}")
    return JSONResponse(body, 202 if outcome.needs_review else 200, headers)


def _version_response(request: Request, outcome: Outcome) -> Response:
    """Return the version that was written, or the whole outcome if it needs review."""
    if outcome.needs_review:
        return _outcome_response(request, outcome)
    return JSONResponse(bodies.Written.of(outcome.version, outcome.impact).model_dump(mode="json"))
