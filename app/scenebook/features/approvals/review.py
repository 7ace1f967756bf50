"""The public class for protecting scenes and working with change requests."""

from collections.abc import Mapping, Sequence
from typing import Any

from scenebook.features.approvals import decisions, queue
from scenebook.features.review import protection
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.requests import ChangeRequest
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry, database_of


class Review:
    """Makes changes as a user, under the same rules of roles and review as the server.

    Args:
        registry: A Registry with a database.

    Raises:
        ScenebookError: The Registry has only files.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        database_of(registry, "Review")  # refuses a Registry of files

    def protect(self, pattern: str) -> None:
        """Require a second person's approval for changes that reach the matching scenes.

        Args:
            pattern: A scene's name, or a pattern such as `support/*`. It covers future scenes too.

        Raises:
            ScenebookError: The pattern is invalid.
        """
        protection.protect(self._registry, pattern)

    def unprotect(self, pattern: str) -> None:
        """Remove a protection.

        Args:
            pattern: The pattern as it was given to `protect`.

        Raises:
            ScenebookError: That pattern is not protected.
        """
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
        """Apply operations as one release, or store them as a request if they need review.

        Args:
            user: Who makes the change.
            operations: Mappings such as `{"op": "activate", "ref": "greet@2"}`.
            note: The reason for the change, for the history.
            allow_breaking: Accept a change that may break running callers.
            trust_usage: Accept such a change only if recorded usage shows that no caller breaks.
            dry_run: Return the outcome and write nothing.
            fingerprint: The `impact.fingerprint` of a dry run, to apply only that very change.

        Returns:
            The change's impact, with the release or the request that it made.

        Raises:
            ForbiddenError: The user's role or scopes do not allow the change.
            BreakingChangeError: The change may break running callers.
            ConflictError: The registry's state does not allow the change, or has moved since the
                dry run.
        """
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
        """Return change requests, newest first.

        Args:
            closed: Return the decided requests instead of the open ones.
        """
        return queue.list_requests(self._registry, closed=closed)

    def approve(self, user: User, number: int, reason: str | None = None) -> ChangeRequest:
        """Apply a request as one release, credited to both people.

        Args:
            user: An editor other than the person who asked.
            number: The request's number.
            reason: A comment to keep with the decision.

        Returns:
            The closed request, with its `release`.

        Raises:
            RequestNotFoundError: There is no such request.
            ForbiddenError: The user may not review this request.
            ConflictError: The request is closed, or would now do something else than was asked.
        """
        return decisions.approve(self._registry, user, number, reason)

    def decline(self, user: User, number: int, reason: str) -> ChangeRequest:
        """Close a request without applying it.

        Args:
            user: An editor other than the person who asked.
            number: The request's number.
            reason: Why, for the person who asked. It must not be empty.

        Returns:
            The closed request.

        Raises:
            RequestNotFoundError: There is no such request.
            ForbiddenError: The user may not review this request.
            ConflictError: The request is closed already.
        """
        return decisions.decline(self._registry, user, number, reason)

    def withdraw(self, user: User, number: int, reason: str | None = None) -> ChangeRequest:
        """Close one's own request without applying it.

        Args:
            user: The person who asked.
            number: The request's number.
            reason: A comment to keep with the request.

        Returns:
            The closed request.

        Raises:
            RequestNotFoundError: There is no such request.
            ForbiddenError: The request is someone else's.
            ConflictError: The request is closed already.
        """
        return decisions.withdraw(self._registry, user, number, reason)
