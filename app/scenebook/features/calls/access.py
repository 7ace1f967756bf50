"""Who may see a call. Calls are customers' data, so readers see none."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from scenebook.errors import ForbiddenError
from scenebook.features.review.users import User, can_write
from scenebook.prompts.references import split_variant
from scenebook.prompts.variants import ranked_values


def require_access(user: User | None) -> None:
    """Refuse a reader. With no user, the caller has the database's own credentials."""
    if user is not None and not can_write(user):
        raise ForbiddenError("Calls hold customers' data, so only authors and editors see them.")


def may_see(user: User | None, variant: str, where: Mapping[str, Any]) -> bool:
    """Return whether the user may see a call that was served this scene or variant."""
    return user is None or (can_write(user) and is_in_scope(user, variant, where))


def is_in_scope(user: User, variant: str, where: Mapping[str, Any]) -> bool:
    """Return whether a scope covers the call's scene, and its selector fits the call's `where`."""
    scene, served = split_variant(variant)
    # Of a list of values, the first says whose call it is. The others are only fallbacks.
    own = {key: each[:1] if isinstance(each, list) else each for key, each in where.items()}
    own = {**served, **own}
    return not user.scopes or any(
        fnmatchcase(scene, pattern)
        and all(
            value in ranked_values(key, own.get(key))
            and (key not in served or served[key] in ranked_values(key, own[key]))
            for key, value in selector.items()
        )
        for pattern, selector in map(split_variant, user.scopes)
    )
