"""The JSON API's routes for kept calls, their replies, and replays."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from scenebook.features.calls import erasing
from scenebook.features.calls.calls import (
    MOST_IN_A_PAGE,
    SEARCH_SECONDS,
    CallDetails,
    CallFilter,
    CallRecord,
    details_of,
    find_calls,
    parse_metrics,
    read_call,
    record_of,
)
from scenebook.features.calls.replay import MOST_CALLS, Replay, replay
from scenebook.features.review.operations import JsonOperations
from scenebook.server.bodies import candidate_of
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import DOCUMENTED

router = APIRouter(prefix="/api/v1", tags=["calls"], responses=DOCUMENTED)


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ReplyRequest(_Body):
    receipt: str = Field(description="As a render gave it.")
    text: str


class ForgetRequest(_Body):
    receipt: str | None = Field(None, description="One call's receipt, or its id.")
    key: str | int | None = Field(None, description="Or the rollout key of a user's calls.")


class ReplayRequest(_Body):
    operations: JsonOperations | None = Field(None, description="As for `/changes`.")
    request: int | None = Field(None, description="Or the number of an open change request.")
    limit: int | None = Field(None, ge=1, le=MOST_CALLS, description="Calls of each scene.")


class CallList(BaseModel):
    calls: list[CallRecord]
    next: str | None = Field(description="Pass it as `before`. Null when there are no more.")


@router.post("/replies", status_code=204)
def record_reply(body: ReplyRequest, prompts: Prompts) -> None:
    """Keep a model's reply with its call. Any token may; it is written within a few seconds."""
    prompts.record_reply(body.receipt, body.text)


@router.get("/calls")
def list_calls(
    prompts: Prompts,
    user: Reader,
    scene: Annotated[str | None, Query(description="A scene, a variant, or `scene@3`.")] = None,
    since: datetime | None = None,
    metric: Annotated[list[str] | None, Query(description="`NAME=NUMBER`. Repeatable.")] = None,
    search: Annotated[str | None, Query(description="In the values, reply or error.")] = None,
    key: Annotated[str | None, Query(description="A user's rollout key.")] = None,
    failed: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=MOST_IN_A_PAGE)] = 50,
    before: str | None = None,
) -> CallList:
    """List kept calls, newest first. A long search may give a short page and a `next`.

    This takes an author or an editor.
    """
    wanted = CallFilter(scene, since, parse_metrics(metric or ()), search, key, failed)
    page = find_calls(prompts, wanted, user, limit=limit, before=before, seconds=SEARCH_SECONDS)
    return CallList(calls=[*map(record_of, page.calls)], next=page.next)


@router.get("/calls/{receipt}")
def get_call(receipt: str, prompts: Prompts, user: Reader) -> CallDetails:
    """Return one call, by its receipt or id, with the messages that the model was sent."""
    return details_of(read_call(prompts, receipt, user))


@router.post("/calls/forget")
def forget_calls(body: ForgetRequest, prompts: Prompts, user: Writer) -> erasing.Forgotten:
    """Erase a call, or a user's calls, and the cases made from them. This takes an editor."""
    return erasing.forget(prompts, body.receipt, key=body.key, user=user)


@router.post("/replay")
def replay_change(body: ReplayRequest, prompts: Prompts, user: Reader) -> Replay:
    """Try a change on recent calls. A reader may try only a request, and gets only the counts."""
    return replay(prompts, candidate_of(body.operations, body.request), user, limit=body.limit)
