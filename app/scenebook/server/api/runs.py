"""The JSON API's routes for testing a change on the stored cases."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from scenebook.features.evaluation import runs
from scenebook.features.evaluation.plan import EvaluationPlan
from scenebook.features.evaluation.workflow import (
    Estimate,
    EvaluationJob,
    estimate_evaluation,
    start_evaluation,
)
from scenebook.features.review.operations import JsonOperations
from scenebook.server.bodies import candidate_of
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import DOCUMENTED, Problem

router = APIRouter(prefix="/api/v1", tags=["runs"], responses=DOCUMENTED)


class RunRequest(BaseModel):
    """The change to test: either `operations`, or the number of an open `request`."""

    model_config = ConfigDict(extra="forbid")

    operations: JsonOperations | None = None
    request: int | None = Field(default=None, ge=1, strict=True)
    judge_pairs: bool = Field(default=False, description="Have the model pick between pairs.")

    def job(self) -> EvaluationJob:
        """Return the evaluation that this body asks for."""
        change = candidate_of(self.operations, self.request)
        return EvaluationJob(change=change, judges_pairs=self.judge_pairs)


def evaluation_plan_of(request: Request) -> EvaluationPlan:
    """Return the model client and limits for running cases. With no model, raise a 404 Problem."""
    if (client := request.app.state.model_client) is None:
        raise Problem(404, "no_model", "Start the server with a model to run cases here.")
    return EvaluationPlan(client)


@router.post("/runs/estimate")
def estimate_run(request: Request, prompts: Prompts, user: Writer, body: RunRequest) -> Estimate:
    """Count the model calls that a run would make, and make none."""
    return estimate_evaluation(prompts, body.job(), evaluation_plan_of(request), user)


@router.post("/runs", status_code=202)
def start_run(
    request: Request, prompts: Prompts, user: Writer, body: RunRequest
) -> runs.RunSummary:
    """Start running the stored cases on today's registry and on a change."""
    run_id = start_evaluation(prompts, body.job(), evaluation_plan_of(request), user)
    return runs.read_run(prompts, run_id, user).run


@router.get("/runs/{id}")
def get_run(prompts: Prompts, user: Reader, id: str) -> runs.RunDetails:
    """Return a run's progress and, once it is done, the cases that you may see."""
    return runs.read_run(prompts, id, user)


@router.post("/runs/{id}/cancel")
def cancel_run(prompts: Prompts, user: Writer, id: str) -> runs.RunSummary:
    """Stop a run. Starting the same one again resumes it."""
    runs.cancel_run(prompts, id, user)
    return runs.read_run(prompts, id, user).run
