"""Who is making a change, and what they may do."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from scenebook.errors import ScenebookError
from scenebook.prompts.patterns import checked_pattern, covers
from scenebook.prompts.references import LOCALE, split_variant
from scenebook.prompts.variants import locales_in, ranked_values

Role = Literal["reader", "author", "editor"]


@dataclass(frozen=True, slots=True)
class User:
    """A person or program that makes changes, with a role and optional scopes.

    Attributes:
        name: The name under which the history credits their changes.
        role: A "reader" only reads. An "author" saves drafts and asks for changes. An "editor" also
            makes and approves them.
        scopes: Patterns such as `support/*`, which limit the scenes that they may change. A pattern
            with a selector, such as `*[tenant=b]`, also hides the variants of other tenants.

    Raises:
        ScenebookError: The role or a scope is invalid.
    """

    name: str
    role: Role
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise ScenebookError(f"A role is 'reader', 'author' or 'editor', not {self.role!r}.")
        given = [self.scopes] if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", tuple(dict.fromkeys(map(checked_pattern, given))))

    @property
    def can_edit(self) -> bool:
        """Whether the user is an editor."""
        return self.role == "editor"


def can_write(user: User) -> bool:
    """Return whether the user is an author or an editor."""
    return user.role != "reader"


def check_scopes(user: User) -> None:
    """Refuse a reader's scope that would limit nothing, since it looks as if it did."""
    if not can_write(user) and not all("[" in scope for scope in user.scopes):
        raise ScenebookError(
            "A scope such as 'support/*' limits only changes, and a reader changes nothing. Give "
            "the role author or editor, or a scope with a selector, such as '*[tenant=acme]'."
        )


def in_scope(user: User, scene: str) -> bool:
    """Return whether the user's scopes cover a scene. No scopes means every scene."""
    return not user.scopes or covers(user.scopes, scene)


def covers_call(user: User, served: str, where: Mapping[str, Any]) -> bool:
    """Return whether one of the user's scopes covers a call to the scene `served`.

    A scope's selector must fit the call: `*[tenant=b]` covers a call to any scene with
    `where={"tenant": "b"}`.
    """
    scene, own = split_variant(served)
    # Of a list of values, the first says whose call it is. The others are only fallbacks.
    first = {key: each[:1] if isinstance(each, list) else each for key, each in where.items()}
    if LOCALE in where:
        first[LOCALE] = next(locales_in(where[LOCALE]), None)
    first = {**own, **first}
    return not user.scopes or any(
        fnmatchcase(scene, pattern)
        and all(value in ranked_values(key, first.get(key)) for key, value in selector.items())
        for pattern, selector in map(split_variant, user.scopes)
    )


def same_person(name: str, other: str) -> bool:
    """Return whether two names are equal apart from case and spacing, as `Ann` and `ann` are."""
    first, second = (unicodedata.normalize("NFKC", each).casefold() for each in (name, other))
    return first.split() == second.split()


def strongest(users: Sequence[User]) -> User:
    """Return one person's rights as a single user: the highest role, with all of its scopes."""
    role = max((each.role for each in users), key=get_args(Role).index)
    scopes = [each.scopes for each in users if each.role == role]
    if not all(scopes):  # one of them has no limit
        return User(users[0].name, role)
    return User(users[0].name, role, [scope for own in scopes for scope in own])
