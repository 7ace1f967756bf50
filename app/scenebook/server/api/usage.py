"""The JSON API's routes for outcomes, usage and a rollout's report."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from scenebook.features.usage.overview import usage_of
from scenebook.features.usage.report import Report, read_report
from scenebook.server.dependencies import Prompts
from scenebook.server.problems import DOCUMENTED
from scenebook.store.read.transactions import read_consistently
from scenebook.store.read.usage import VersionUsage, days_ago

router = APIRouter(prefix="/api/v1", tags=["usage"], responses=DOCUMENTED)


class OutcomeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    receipt: str = Field(description="As a render gave it.")
    metrics: dict[str, bool | float | None] = Field(max_length=100)


@router.post("/outcomes", status_code=204)
async def record_outcome(body: OutcomeRequest, prompts: Prompts) -> None:
    """Note what came of a render. Any token may; it is written within a few seconds."""
    prompts.record(body.receipt, **body.metrics)


@router.get("/usage")
def get_usage(
    request: Request,
    scene: Annotated[str | None, Query(description="Only this one, with its variants.")] = None,
    days: Annotated[int, Query(ge=0, le=9999, description="Before today, in UTC.")] = 7,
) -> list[VersionUsage]:
    """How often each version was rendered, and the totals of its outcomes."""
    database = request.app.state.database
    return read_consistently(database, lambda each: usage_of(each, scene, days_ago(days)))


@router.get("/rollouts/{scene:path}")
def get_rollout(request: Request, scene: str) -> Report:
    """The two arms of the scene's rollout, compared on each metric."""
    return read_consistently(request.app.state.database, lambda each: read_report(each, scene))
