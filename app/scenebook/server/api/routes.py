"""The JSON API's reading routes. A name comes last in each path, because it may hold slashes."""

from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route

from scenebook.errors import SceneNotFoundError, TemplateError
from scenebook.features.browsing import reading
from scenebook.features.history import history_page
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.providers.payloads import as_body
from scenebook.prompts.rendered import to_ai_sdk
from scenebook.prompts.variants import parse_where
from scenebook.runtime.registry import poller_of
from scenebook.runtime.snapshot import Snapshot
from scenebook.server import bodies
from scenebook.server.answers import EncodedBody, body_cache_of, encode
from scenebook.server.dependencies import Prompts
from scenebook.server.problems import DOCUMENTED

_REF = "`scene`, `scene@3`, `scene@label` or `scene@latest`."
_WHERE = "`KEY=VALUE`, to choose variants. Repeatable."
_UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "If-None-Match still holds."}}

Ref = Annotated[str, Path(description=_REF)]

router = APIRouter(prefix="/api/v1", tags=["prompts"], responses=DOCUMENTED)


@router.get(
    "/prompts/{ref:path}",
    response_model=bodies.Template,
    responses=_UNCHANGED,
    openapi_extra={
        "parameters": [
            {
                "name": "ref",
                "in": "path",
                "required": True,
                "description": _REF,
                "schema": {"type": "string"},
            },
            {"name": "rollout_key", "in": "query", "schema": {"type": "string"}},
            {
                "name": "where",
                "in": "query",
                "description": _WHERE,
                "schema": {"type": "array", "items": {"type": "string"}},
            },
        ]
    },
)
async def get_prompt(request: Request) -> Response:
    """Return one version as it was written, with its variables."""
    request.scope["route"] = quick_fetch  # for the metrics; FastAPI notes only its own routes
    snapshot = await request.app.state.registry.asnapshot()
    where = key = None
    if request.scope["query_string"]:
        query = request.query_params
        where, key = parse_where(query.getlist("where")), query.get("rollout_key")
    prompt = await snapshot.aget(request.path_params["ref"], where=where, rollout_key=key)
    cache, linked = body_cache_of(snapshot), linked_of(prompt)  # which all keys share
    if not (body := cache.get(linked)):
        body = cache.keep(linked, EncodedBody(bodies.Template.of(prompt).model_dump()))
    return body.to(request)


# FastAPI's handling of a route takes several times as long as the fetch itself. This plain route
# goes ahead of the one above, which is left to describe it.
quick_fetch = Route(f"{router.prefix}/prompts/{{ref:path}}", get_prompt)


@router.get("/prompts")
def list_prompts(prompts: Prompts) -> list[bodies.Scene]:
    """List every scene by name, disabled ones too."""
    return [bodies.Scene.model_validate(info) for info in prompts.snapshot().scenes()]


@router.post("/render/{ref:path}", response_model=bodies.Rendering)
def render(
    ref: Ref,
    prompts: Prompts,
    body: bodies.RenderRequest | None = None,
    where: Annotated[list[str] | None, Query(description=_WHERE)] = None,
    rollout_key: str | None = None,
) -> Response:
    """Return the messages for a model, exactly as the Python library gives them.

    The query's `where` and `rollout_key` are a snapshot's, and the body's are the call's.
    """
    body = body or bodies.RenderRequest.model_validate({})
    snapshot = prompts.snapshot(where=parse_where(where or ()), rollout_key=rollout_key)
    prompt = snapshot.get(ref, where=body.where, rollout_key=body.rollout_key)
    rendered = prompt.render(**body.variables)
    names = (name for name in bodies.Rendering.model_fields if name not in ("request", "receipt"))
    fields = {name: getattr(rendered, name) for name in names}
    if poller_of(prompts).upstream.recorder:
        fields["receipt"] = rendered.receipt
    named = {"model": body.model} if body.model else {}
    if body.format == "ai_sdk":
        fields["request"] = to_ai_sdk(rendered, **named)
    elif body.format:
        fields["request"] = as_body(getattr(rendered, f"to_{body.format}")(**named))
    return Response(encode(fields), media_type="application/json")


@router.get("/versions/{scene:path}")
def list_versions(scene: str, prompts: Prompts) -> list[bodies.Version]:
    """List a scene's versions, oldest first."""
    with reading(prompts) as records:
        return [bodies.Version.model_validate(row) for row in records.rows(scene)]


@router.get("/history")
def history(
    request: Request,
    response: Response,
    prompts: Prompts,
    scene: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="How many releases.")] = 50,
    before: Annotated[int | None, Query(ge=1, description="The last release seen.")] = None,
    page_size: Annotated[
        int | None,
        Query(ge=1, le=10_000, description="How many changes. The Link header names the rest."),
    ] = None,
    cursor: Annotated[int | None, Query(ge=1, le=2**62, description="Set in that link.")] = None,
) -> list[bodies.Change]:
    """List the changes, newest first. Without `page_size`, each release comes whole."""
    changes, rest = history_page(
        prompts, scene, limit=limit, before=before, page_size=page_size, cursor=cursor
    )
    if rest:
        # Releases made meanwhile must not move what `limit` covers.
        same = before if cursor else changes[0].release + 1
        query = {"scene": scene, "limit": limit, "before": same, "page_size": page_size}
        given = {name: value for name, value in query.items() if value is not None}
        link = f"{quote(request.url.path)}?{urlencode({**given, 'cursor': rest})}"
        response.headers["Link"] = f'<{link}>; rel="next"'
    return [bodies.Change.model_validate(change) for change in changes]


@router.get("/snapshot", response_model=bodies.WholeSnapshot, responses=_UNCHANGED)
async def get_snapshot(request: Request, prompts: Prompts) -> Response:
    """Return all that is live, from one release. Poll it with If-None-Match."""
    snapshot = await prompts.asnapshot()
    cache = body_cache_of(snapshot)
    if not (body := cache.get("whole")):
        body = cache.keep("whole", await run_in_threadpool(_encode_snapshot, snapshot))
    return body.to(request)


def _encode_snapshot(snapshot: Snapshot) -> EncodedBody:
    """Encode every version that is active, labelled or rolled out, with all that it includes."""
    scenes = [bodies.Scene.model_validate(info) for info in snapshot.scenes()]
    whole = bodies.WholeSnapshot(release=snapshot.release, scenes=scenes, prompts={}, broken={})

    def add(prompt: Prompt) -> None:
        """Add a version, and each version that it includes."""
        if prompt.ref not in whole.prompts:
            whole.prompts[prompt.ref] = bodies.Template.of(prompt)
            for included in linked_of(prompt).includes.values():
                add(Prompt(included))

    for scene in scenes:
        numbers = (scene.version, scene.rollout_version, *scene.labels.values())
        for ref in (f"{scene.scene}@{number}" for number in numbers if number):
            try:
                add(snapshot.get(ref))
            except (TemplateError, SceneNotFoundError) as error:
                whole.broken[ref] = str(error)
    return EncodedBody(whole.model_dump())
