"""Langfuse's prompt endpoints, for its own SDKs. `production` is the active version."""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, select
from starlette.concurrency import run_in_threadpool

from scenebook.bridge import in_own_thread
from scenebook.errors import ForbiddenError, SceneNotFoundError, StoreError, TemplateError
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.operations import (
    MOST_OPERATIONS,
    Activate,
    Operation,
    Publish,
    SetLabel,
)
from scenebook.features.review.users import User
from scenebook.prompts.linker import Linker
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.providers.langfuse import PRODUCTION, is_chat
from scenebook.prompts.references import LATEST
from scenebook.prompts.source import Entry
from scenebook.runtime.registry import Registry
from scenebook.runtime.snapshot import Snapshot, source_of
from scenebook.server.answers import Answer, answers_of
from scenebook.server.bodies import Note
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.langfuse import form
from scenebook.server.problems import DOCUMENTED, Problem
from scenebook.store.read.view import TransactionView
from scenebook.store.repository import PromptRepository
from scenebook.store.schema.tables import templates

router = APIRouter(prefix="/api/public/v2/prompts", tags=["langfuse"], responses=DOCUMENTED)


class ChatMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: str
    content: str
    type: Literal["chatmessage", "message"] | None = None


class PlaceholderMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    type: Literal["placeholder"] | None = None


class CreatePrompt(BaseModel):
    name: str
    prompt: str | Annotated[list[ChatMessage | PlaceholderMessage], Field(min_length=1)]
    type: Literal["text", "chat"] | None = None
    config: Any = None
    labels: list[str] | None = Field(None, max_length=MOST_OPERATIONS)
    tags: list[str] | None = None
    commit_message: Note | None = Field(None, alias="commitMessage")


class UpdateLabels(BaseModel):
    new_labels: list[str] = Field(alias="newLabels")


class Filters(BaseModel):
    name: str | None = None
    label: str | None = None
    tag: str | None = None
    version: int | None = None
    filter: str | None = Field(None, description="Refused, rather than ignored.")
    # Not by alias, which older FastAPIs ignore in a query.
    fromUpdatedAt: datetime | None = None
    toUpdatedAt: datetime | None = None
    page: int = Field(1, ge=1)
    limit: int = Field(50, ge=1, le=100)


@router.get("/{name:path}")
async def langfuse_get(
    request: Request,
    name: str,
    version: int | None = None,
    label: str | None = None,
    resolve: bool = True,
) -> Response:
    """A version with its includes expanded, and its placeholders as `{{name}}`."""
    if version is not None and label:
        raise Problem(400, "invalid_request", "Give a version or a label, not both.")
    selector = version if version is not None else label or PRODUCTION
    snapshot = await request.app.state.registry.asnapshot()
    prompt = await snapshot.aget(name if selector == PRODUCTION else f"{name}@{selector}")
    if linked_of(prompt).includes and not resolve:
        raise Problem(
            400, "not_expressible", f"Includes are always expanded; see /api/v1/prompts/{name}."
        )
    answers, key = answers_of(snapshot), ("langfuse", prompt)
    if key not in answers:
        answers[key] = await run_in_threadpool(_answer, snapshot, prompt)
    return answers[key].to(request)


@router.get("")
def langfuse_list(request: Request, filters: Annotated[Filters, Query()]) -> dict[str, Any]:
    """Each scene's versions, labels and tags, by name."""
    if filters.filter:
        raise Problem(
            400,
            "invalid_request",
            "`filter` is not supported. Use name, version, label, tag, fromUpdatedAt and "
            "toUpdatedAt.",
        )
    listing: dict[str, Any] = request.app.state.database.transact(
        lambda connection: _listing(connection, filters)
    )
    return listing


@router.post("")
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


@router.patch("/{name:path}/versions/{version}")
async def langfuse_update_labels(
    request: Request, name: str, version: int, body: UpdateLabels, prompts: Prompts, user: Writer
) -> Response:
    """Move these labels to a version. It keeps those that it has."""
    ref = f"{name}@{version}"
    moves: list[Operation] = [
        Activate(ref=ref) if label == PRODUCTION else SetLabel(ref=ref, label=label)
        for label in body.new_labels
    ]
    return (await in_own_thread(partial(_write, prompts, user, moves, ref=ref))).to(request)


def _write(
    prompts: Registry, user: User, steps: list[Operation], *, ref: str = "", note: str | None = None
) -> Answer:
    """Answers with the version that `ref` names, or else with the one that was stored."""

    def check(outcome: Outcome, repo: PromptRepository) -> None:
        nonlocal ref
        if outcome.needs_review:  # the SDKs would take 202 for success
            raise ForbiddenError(
                "This change needs a second person's approval, which Langfuse's API cannot ask "
                "for, so nothing was changed. Store the version with no labels, and ask in the "
                "console or with POST /api/v1/changes."
            )
        ref = outcome.version.ref if outcome.version else ref
        form.to_langfuse(repo.get(ref))  # refuse now, while nothing is committed

    if steps:
        make_change(prompts, user, steps, note=note, check=check)
    snapshot = prompts.snapshot()
    return _answer(snapshot, snapshot.get(ref))


def _answer(snapshot: Snapshot, prompt: Prompt) -> Answer:
    source, highest = source_of(snapshot), None
    with suppress(StoreError):  # in an outage the prompt matters more than its `latest`
        highest = source.version(prompt.scene, None)
    labels = _labels(source.entry(prompt.scene), highest.version if highest else None)
    own = [label for label, number in labels.items() if number == prompt.version]
    return Answer({"name": prompt.scene, **form.to_langfuse(prompt), "labels": own})


def _labels(entry: Entry | None, highest: int | None) -> dict[str, int | None]:
    entry = entry or Entry()
    stored = {label: held.version for label, held in entry.labels.items() if label != PRODUCTION}
    return {PRODUCTION: entry.active.version if entry.active else None, **stored, LATEST: highest}


def _listing(connection: Connection, filters: Filters) -> dict[str, Any]:
    stored, columns = TransactionView(connection), templates.c
    stored.load()
    versions = defaultdict(list)
    query = select(columns.scene, columns.version, columns.created_at, columns.meta)
    for row in connection.execute(query.order_by(columns.version)):
        versions[row.scene].append(row)
    since, until = (
        _aware(filters.fromUpdatedAt or datetime.min),
        _aware(filters.toUpdatedAt or datetime.max),
    )
    found = []
    for scene in sorted(scene for scene in versions if filters.name in (None, scene)):
        labels = _labels(stored.entry(scene), versions[scene][-1].version)
        if matching := [
            row
            for row in versions[scene]
            if since <= row.created_at < until
            and filters.version in (None, row.version)
            and (filters.label is None or labels.get(filters.label) == row.version)
            and (filters.tag is None or filters.tag in form.tags_in(row.meta))
        ]:
            found.append((scene, labels, matching))
    start, linker, data = (filters.page - 1) * filters.limit, Linker(stored), []
    for scene, labels, matching in found[start : start + filters.limit]:
        numbers, chat, config = [row.version for row in matching], False, {}
        with suppress(TemplateError):
            last = linker.get(f"{scene}@{numbers[-1]}")
            chat, config = is_chat(linked_of(last)), form.config_of(last)
        data.append(
            {
                "name": scene,
                "type": "chat" if chat else "text",
                "versions": numbers,
                "labels": [label for label, number in labels.items() if number in numbers],
                "tags": form.tags_in(matching[-1].meta),
                "lastUpdatedAt": matching[-1].created_at,
                "lastConfig": config,
            }
        )
    pages = -(-len(found) // filters.limit)
    meta = {"page": filters.page, "limit": filters.limit}
    return {"data": data, "meta": {**meta, "totalItems": len(found), "totalPages": pages}}


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
