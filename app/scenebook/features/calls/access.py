"""Who may see a call. Calls are customers' data, so readers see none."""

from typing import Any

import orjson

from scenebook.errors import ForbiddenError
from scenebook.features.review.users import User, can_write, covers_call
from scenebook.prompts.read_scope import read_scope_of


def require_access(user: User | None) -> None:
    """Refuse a reader. With no user, the caller has the database's own credentials."""
    if user is not None and not can_write(user):
        raise ForbiddenError("Calls hold customers' data, so only authors and editors see them.")


def may_see(user: User | None, call: Any) -> bool:
    """Return whether the user may see a stored call, given a row with `parts` and `where_keys`."""
    return user is None or (can_write(user) and call_in_scope(user, call))


def call_in_scope(user: User, call: Any) -> bool:
    """Return whether a scope covers the call's scene, and its selector fits the call's `where`."""
    if not user.scopes:
        return True
    names = [_without_version(ref) for ref in orjson.loads(call.parts)]
    if (scope := read_scope_of(tuple(user.scopes))) and not all(map(scope.sees, names)):
        return False
    return covers_call(user, names[0], orjson.loads(call.where_keys))


def _without_version(ref: str) -> str:
    """Return `greet` for `greet@3`, and any other text as it is."""
    name, _, version = ref.rpartition("@")
    return name if name and version.isdecimal() else ref
