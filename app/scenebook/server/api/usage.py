"""The JSON API's routes for outcomes, usage and a rollout's report."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from scenebook.features.usage.counts import VersionUsage, days_ago, usage_of
from scenebook.features.usage.rollouts import Report, rollout_report
from scenebook.server.dependencies import Prompts
from scenebook.server.problems import DOCUMENTED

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
    """List how often each version was rendered, and the totals of its outcomes."""
    return usage_of(request.app.state.database, scene, days_ago(days))


@router.get("/rollouts/{scene:path}")
def get_rollout(request: Request, scene: str) -> Report:
    """Compare the two arms of a scene's rollout on each metric."""
    return rollout_report(request.app.state.database, scene)
