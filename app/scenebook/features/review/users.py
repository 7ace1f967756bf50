"""Who is making a change, and what they may do."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from scenebook.errors import ScenebookError
from scenebook.prompts.patterns import checked_pattern, covers

Role = Literal["reader", "author", "editor"]


@dataclass(frozen=True, slots=True)
class User:
    """History credits their changes to `name`.

    An author saves drafts and asks for changes; an editor also makes and approves them. `scopes`
    are patterns such as `support/*`, which limit the scenes that they may change. A pattern
    with a selector, such as `*[tenant=b]`, also hides the variants of other tenants.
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
        return self.role == "editor"


def can_write(user: User) -> bool:
    return user.role != "reader"


def check_scopes(user: User) -> None:
    """Refuse a reader's scope that would limit nothing, since it looks as if it did."""
    if not can_write(user) and not all("[" in scope for scope in user.scopes):
        raise ScenebookError(
            "A scope such as 'support/*' limits only changes, and a reader changes nothing. Give "
            "the role author or editor, or a scope with a selector, such as '*[tenant=acme]'."
        )


def in_scope(user: User, scene: str) -> bool:
    return not user.scopes or covers(user.scopes, scene)


def same_person(name: str, other: str) -> bool:
    """`Ann` cannot approve what `ann` asked for."""
    first, second = (unicodedata.normalize("NFKC", each).casefold() for each in (name, other))
    return first.split() == second.split()


def strongest(users: Sequence[User]) -> User:
    """Return one person's rights as a single user: the highest role, with all of its scopes."""
    role = max((each.role for each in users), key=get_args(Role).index)
    scopes = [each.scopes for each in users if each.role == role]
    return User(users[0].name, role, [s for own in scopes for s in own] if all(scopes) else ())
