"""The library's face of protection and change requests."""

from collections.abc import Mapping, Sequence
from typing import Any

from scenebook.features.review import decisions, protection, queue
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.requests import ChangeRequest
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry, database_of


class Review:
    """Makes changes as a user, under the rules that the server applies to its own.

    What a user's role or scopes do not allow raises ForbiddenError.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        database_of(registry, "Review")  # refuses a Registry of files

    def protect(self, pattern: str) -> None:
        """From now on, a change that reaches a scene with such a name needs a second person."""
        protection.protect(self._registry, pattern)

    def unprotect(self, pattern: str) -> None:
        protection.unprotect(self._registry, pattern)

    def change(
        self,
        user: User,
        operations: Sequence[Mapping[str, Any]],
        *,
        note: str | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
        dry_run: bool = False,
        fingerprint: str | None = None,
    ) -> Outcome:
        """Apply operations such as `{"op": "activate", "ref": "greet@2"}`, or ask for them."""
        return make_change(
            self._registry,
            user,
            operations,
            note=note,
            allow_breaking=allow_breaking,
            trust_usage=trust_usage,
            dry_run=dry_run,
            fingerprint=fingerprint,
        )

    def requests(self, *, closed: bool = False) -> list[ChangeRequest]:
        """Those that wait, or with `closed` those that were decided. Newest first."""
        return queue.list_requests(self._registry, closed=closed)

    def approve(self, user: User, number: int, reason: str | None = None) -> ChangeRequest:
        """Raises ConflictError if the request is closed, or would now do something else."""
        return decisions.approve(self._registry, user, number, reason)

    def decline(self, user: User, number: int, reason: str) -> ChangeRequest:
        return decisions.decline(self._registry, user, number, reason)

    def withdraw(self, user: User, number: int, reason: str | None = None) -> ChangeRequest:
        return decisions.withdraw(self._registry, user, number, reason)
