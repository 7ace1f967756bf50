"""Langfuse's prompt endpoints, for its own SDKs. `production` is the active version."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from math import ceil
from time import monotonic
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from scenebook.bridge import in_own_thread
from scenebook.errors import ForbiddenError, SceneNotFoundError, StoreError, TemplateError
from scenebook.features.browsing import VersionSummary, list_scene_versions
from scenebook.features.changes import MOST_OPERATIONS, Activate, PlannedChange, Publish, SetLabel
from scenebook.features.clients import record_client
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.operations import JsonOperation
from scenebook.features.review.users import User
from scenebook.prompts.linker import Linker
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.providers.langfuse import PRODUCTION, is_chat
from scenebook.prompts.references import LATEST, Reference
from scenebook.prompts.source import Entry
from scenebook.runtime.registry import Registry
from scenebook.runtime.snapshot import Snapshot, source_of
from scenebook.server.answers import EncodedBody, body_cache_of
from scenebook.server.bodies import Note
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.langfuse import form
from scenebook.server.problems import DOCUMENTED, Problem

_RECORD_SECONDS = 600

router = APIRouter(prefix="/api/public", tags=["langfuse"], responses=DOCUMENTED)


class ChatMessage(BaseModel):
    """One message of a chat prompt."""

    model_config = ConfigDict(extra="forbid")

    role: str
    content: str
    type: Literal["chatmessage", "message"] | None = None


class PlaceholderMessage(BaseModel):
    """A place in a chat prompt for a list of messages."""

    model_config = ConfigDict(extra="forbid")

    name: str
    type: Literal["placeholder"] | None = None


class CreatePrompt(BaseModel):
    """A new version of a prompt."""

    name: str
    prompt: str | Annotated[list[ChatMessage | PlaceholderMessage], Field(min_length=1)]
    type: Literal["text", "chat"] | None = None
    config: Any = None
    labels: list[str] | None = Field(None, max_length=MOST_OPERATIONS)
    tags: list[str] | None = None
    commit_message: Note | None = Field(None, alias="commitMessage")


class UpdateLabels(BaseModel):
    """The labels to move to a version."""

    new_labels: list[str] = Field(alias="newLabels")


class Filters(BaseModel):
    """The conditions that a listed version must meet."""

    name: str | None = None
    label: str | None = None
    tag: str | None = None
    version: int | None = None
    filter: str | None = Field(None, description="Refused, rather than ignored.")
    # Not by alias, which older FastAPIs ignore in a query.
    fromUpdatedAt: datetime | None = None
    toUpdatedAt: datetime | None = None


class PageQuery(Filters):
    """The filters, and a page by its number."""

    page: int = Field(1, ge=1)
    limit: int = Field(50, ge=1, le=100)


class CursorQuery(Filters):
    """The filters, and a page by its cursor."""

    cursor: str = Field("", pattern="^([0-9a-f]{2})*$", description="From the page before.")
    limit: int = Field(10, ge=1, le=100)


@router.get("/v2/prompts/{name:path}")
async def langfuse_get(
    request: Request,
    afterwards: BackgroundTasks,
    name: str,
    version: int | None = None,
    label: str | None = None,
    resolve: bool = True,
) -> Response:
    """Return a version with its includes expanded, and its placeholders as `{{name}}`."""
    if version is not None and label:
        raise Problem(400, "invalid_request", "Give a version or a label, not both.")
    state = request.app.state
    if monotonic() >= getattr(state, "record_langfuse_at", 0):  # again later, in case it fails
        state.record_langfuse_at = monotonic() + _RECORD_SECONDS
        afterwards.add_task(record_client, state.database, "langfuse")
    selector = version if version is not None else label or PRODUCTION
    snapshot = await request.app.state.registry.asnapshot()
    prompt = await snapshot.aget(name if selector == PRODUCTION else f"{name}@{selector}")
    if label and Reference(name, label).printed_version:  # `get` reads "v3" as version 3
        entry = source_of(snapshot).entry(prompt.scene) or Entry()
        if label not in entry.labels:
            raise SceneNotFoundError(f"Scene {prompt.scene!r} has no label {label!r}.")
    if linked_of(prompt).includes and not resolve:
        raise Problem(
            400, "not_expressible", f"Includes are always expanded; see /api/v1/prompts/{name}."
        )
    cache, key = body_cache_of(snapshot), ("langfuse", linked_of(prompt))
    if not (body := cache.get(key)):
        body, is_whole = await run_in_threadpool(_prompt_body, snapshot, prompt)
        if is_whole:
            cache.keep(key, body)
    return body.to(request)


@router.get("/v2/prompts")
def langfuse_list(prompts: Prompts, query: Annotated[PageQuery, Query()]) -> dict[str, Any]:
    """List each scene's matching versions, with their labels and tags, in numbered pages."""
    found = _find_scenes(prompts, query)
    start, snapshot, data = (query.page - 1) * query.limit, prompts.snapshot(), []
    for scene in found[start : start + query.limit]:
        numbers, last = [each.version for each in scene.matching], scene.matching[-1]
        kind, config = _type_and_config(snapshot, scene.name, last.version)
        data.append(
            {
                "name": scene.name,
                "type": kind,
                "versions": numbers,
                "labels": [label for label, number in scene.labels.items() if number in numbers],
                "tags": form.tags_in(last.meta),
                "lastUpdatedAt": last.created_at,
                "lastConfig": config,
            }
        )
    totals = {"totalItems": len(found), "totalPages": ceil(len(found) / query.limit)}
    return {"data": data, "meta": {"page": query.page, "limit": query.limit, **totals}}


@router.get("/v3/prompts")
def langfuse_list_v3(prompts: Prompts, query: Annotated[CursorQuery, Query()]) -> dict[str, Any]:
    """List the latest and the active version of each scene that has a matching version."""
    # A cursor is the last name given, so scenes made meanwhile do not shift the pages.
    after = bytes.fromhex(query.cursor)
    found = [scene for scene in _find_scenes(prompts, query) if scene.name.encode() > after]
    page, snapshot, data = found[: query.limit], prompts.snapshot(), []
    for scene in page:
        latest, active = scene.versions[-1], scene.labels[PRODUCTION]
        created = {each.version: each.created_at for each in scene.versions}
        data.append(
            {
                "name": scene.name,
                "type": _type_and_config(snapshot, scene.name, latest.version)[0],
                "tags": form.tags_in(latest.meta),
                "latestVersion": latest.version,
                "latestVersionCreatedAt": latest.created_at,
                "productionVersion": active,
                "productionVersionCreatedAt": created.get(active) if active else None,
            }
        )
    more = {"cursor": page[-1].name.encode().hex()} if len(found) > query.limit else {}
    return {"data": data, "meta": {"limit": query.limit, **more}}


@router.post("/v2/prompts")
async def langfuse_create(
    request: Request, body: CreatePrompt, prompts: Prompts, user: Writer
) -> Response:
    """Store a version, which is active only if it is labelled `production`."""
    if isinstance(body.prompt, str) == (body.type == "chat"):
        raise Problem(
            400, "invalid_request", "Send a text, or else a list of messages with the type 'chat'."
        )
    sent = body.prompt if isinstance(body.prompt, str) else [m.model_dump() for m in body.prompt]
    tags, labels = body.tags, body.labels or []
    if tags is None:
        with suppress(SceneNotFoundError):
            async with prompts.aedit() as repo:
                tags = form.tags_in((await repo.get_active(f"{body.name}@{LATEST}")).meta)
    publish = Publish(
        scene=body.name,
        content=dict(form.from_langfuse(sent, body.config, tags or [], body.commit_message)),
        activate=PRODUCTION in labels,
        labels=[each for each in labels if each not in (PRODUCTION, LATEST)],
    )
    write = partial(_write, prompts, user, [publish], note=body.commit_message)
    return (await in_own_thread(write)).to(request)


@router.patch("/v2/prompts/{name:path}/versions/{version}")
async def langfuse_update_labels(
    request: Request, name: str, version: int, body: UpdateLabels, prompts: Prompts, user: Writer
) -> Response:
    """Move these labels to a version. It keeps those that it has."""
    ref = f"{name}@{version}"
    moves: list[JsonOperation] = [
        Activate(ref=ref) if label == PRODUCTION else SetLabel(ref=ref, label=label)
        for label in body.new_labels
    ]
    return (await in_own_thread(partial(_write, prompts, user, moves, ref=ref))).to(request)


def _write(
    prompts: Registry,
    user: User,
    steps: list[JsonOperation],
    *,
    ref: str = "",
    note: str | None = None,
) -> EncodedBody:
    """Make a change, and return the version that it stored, or else the one that `ref` names."""

    def proceed(outcome: Outcome, planned: PlannedChange) -> bool:
        """Refuse a change that needs review, or whose version Langfuse's form cannot carry."""
        nonlocal ref
        if outcome.needs_review:  # the SDKs would take 202 for success
            raise ForbiddenError(
                "This change needs a second person's approval, which Langfuse's API cannot ask "
                "for, so nothing was changed. Store the version with no labels, and ask in the "
                "console or with POST /api/v1/changes."
            )
        ref = outcome.version.ref if outcome.version else ref
        form.to_langfuse(Linker(planned.after).get(ref))  # refuse now, while nothing is written
        return True

    if steps:
        make_change(prompts, user, steps, note=note, proceed=proceed)
    snapshot = prompts.snapshot()
    return _prompt_body(snapshot, snapshot.get(ref))[0]


def _prompt_body(snapshot: Snapshot, prompt: Prompt) -> tuple[EncodedBody, bool]:
    """Return a prompt in Langfuse's form, and whether all of its labels could be read."""
    source, highest = source_of(snapshot), None
    with suppress(StoreError):  # in an outage, serve the prompt without the label `latest`
        highest = source.version(prompt.scene, None)
    labels = _labels(source.entry(prompt.scene), highest.version if highest else None)
    own = [label for label, number in labels.items() if number == prompt.version]
    body = EncodedBody({"name": prompt.scene, **form.to_langfuse(prompt), "labels": own})
    return body, highest is not None


def _labels(entry: Entry | None, highest: int | None) -> dict[str, int | None]:
    """Return the version of each of a scene's labels, with `production` and `latest`."""
    entry = entry or Entry()
    stored = {label: held.version for label, held in entry.labels.items() if label != PRODUCTION}
    return {PRODUCTION: entry.active.version if entry.active else None, **stored, LATEST: highest}


class _FoundScene(NamedTuple):
    """A scene in a listing, with all its `versions` and those `matching` the filters."""

    name: str
    labels: dict[str, int | None]
    versions: list[VersionSummary]
    matching: list[VersionSummary]


def _find_scenes(prompts: Registry, filters: Filters) -> list[_FoundScene]:
    """Return the scenes of which some version passes the filters, sorted by name."""
    if filters.filter:
        raise Problem(
            400,
            "invalid_request",
            "`filter` is not supported. Use name, version, label, tag, fromUpdatedAt and "
            "toUpdatedAt.",
        )
    since = _with_time_zone(filters.fromUpdatedAt or datetime.min)
    until = _with_time_zone(filters.toUpdatedAt or datetime.max)
    found = []
    for scene in list_scene_versions(prompts, filters.name):
        labels = _labels(scene.entry, scene.versions[-1].version)
        if matching := [
            each
            for each in scene.versions
            if since <= each.created_at < until
            and filters.version in (None, each.version)
            and (filters.label is None or labels.get(filters.label) == each.version)
            and (filters.tag is None or filters.tag in form.tags_in(each.meta))
        ]:
            found.append(_FoundScene(scene.name, labels, scene.versions, matching))
    return found


def _type_and_config(snapshot: Snapshot, scene: str, version: int) -> tuple[str, Any]:
    """Return a version's type and config. One that does not compile is listed as plain text."""
    try:
        prompt = snapshot.get(f"{scene}@{version}")
    except (TemplateError, SceneNotFoundError):
        return "text", {}
    return "chat" if is_chat(linked_of(prompt)) else "text", form.config_of(prompt)


def _with_time_zone(moment: datetime) -> datetime:
    """Return a time with its zone, which is UTC if it has none."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
