"""The JSON API's routes for change requests."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from scenebook.bridge import in_own_thread
from scenebook.features.approvals import decisions, queue
from scenebook.features.review.protection import protected_patterns
from scenebook.features.review.requests import ChangeRequest
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry
from scenebook.server import bodies
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import DOCUMENTED

router = APIRouter(prefix="/api/v1", tags=["review"], responses=DOCUMENTED)


@router.get("/protections")
def list_protections(prompts: Prompts) -> list[str]:
    """List the patterns of the protected scenes. Only `scenebook protect` changes them."""
    return protected_patterns(prompts)


@router.get("/requests")
def list_requests(
    prompts: Prompts,
    closed: Annotated[bool, Query(description="Those decided, not those that wait.")] = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int | None, Query(ge=1, description="The last number seen.")] = None,
) -> list[ChangeRequest]:
    """List change requests, newest first."""
    return queue.list_requests(prompts, closed=closed, limit=limit, before=before)


@router.get("/requests/{number}")
def get_request(prompts: Prompts, user: Reader, number: int) -> bodies.WholeRequest:
    """Return a request, with its operations and the impact that they had when it was made."""
    verdicts = decisions.rollout_verdicts(prompts, number)
    with decisions.examining(prompts, number) as examined:
        found, asked, _, out_of_date, *_ = examined
        return bodies.WholeRequest(
            **asdict(found),
            operations=asked.operations,
            impact=bodies.Impact.model_validate(asked.impact),
            out_of_date=out_of_date,
            evidence=examined.evidence_line(user),
            warnings=list(verdicts),
        )


@router.post("/requests/{number}/approve")
async def approve(
    number: int, prompts: Prompts, user: Writer, body: bodies.Decision | None = None
) -> ChangeRequest:
    """Apply a request as one release. This takes an editor other than the one who asked."""
    return await _decide(decisions.approve, prompts, user, number, body)


@router.post("/requests/{number}/decline")
async def decline(
    number: int, prompts: Prompts, user: Writer, body: bodies.Decision | None = None
) -> ChangeRequest:
    """Close someone else's request, with a reason."""
    return await _decide(decisions.decline, prompts, user, number, body)


@router.post("/requests/{number}/withdraw")
async def withdraw(
    number: int, prompts: Prompts, user: Writer, body: bodies.Decision | None = None
) -> ChangeRequest:
    """Close your own request."""
    return await _decide(decisions.withdraw, prompts, user, number, body)


async def _decide(
    decide: Callable[[Registry, User, int, Any], ChangeRequest],
    prompts: Registry,
    user: User,
    number: int,
    body: bodies.Decision | None,
) -> ChangeRequest:
    """Close a request with `decide`, on a thread that may wait for the writers' lock."""
    reason = body.reason if body else None
    return await in_own_thread(lambda: decide(prompts, user, number, reason))
