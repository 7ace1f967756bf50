"""The settings for sign-in with OpenID Connect, and the rights that they give to a person."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, cast, get_args
from urllib.parse import urlsplit

from scenebook.errors import ForbiddenError, ScenebookError
from scenebook.features.review.users import Role, User, check_scopes, strongest
from scenebook.server.paths import is_loopback

_LONGEST_SESSION_HOURS = 30 * 24


@dataclass(frozen=True)
class OpenID:
    """Signs people in to the console with an OpenID Connect provider.

    Attributes:
        issuer: The provider's address.
        client_id: The id that the provider gave this application.
        client_secret: The secret that came with the id, if any.
        groups: Maps a group's name to a role, as in "editor", or to a role with a scope, as in
            "author:support/*", or to a list of those.
        groups_claim: The claim that lists a person's groups.
        name_claim: The claim that names a person in the history.
        session_hours: How long a session lasts.

    Raises:
        ScenebookError: For a setting that cannot work.
    """

    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    _: KW_ONLY
    groups: Mapping[str, str | Sequence[str]]
    groups_claim: str = "groups"
    name_claim: str = "email"
    session_hours: float = 8

    def __post_init__(self) -> None:
        address = urlsplit(self.issuer)
        is_local = address.scheme == "http" and is_loopback(address.hostname or "")
        if not (address.hostname and (address.scheme == "https" or is_local)):
            raise ScenebookError(
                f"The issuer must be an https:// address, not {self.issuer!r}. Plain http:// is "
                "accepted only on this machine."
            )
        if not self.client_id:
            raise ScenebookError("Give the client id that the provider made for scenebook.")
        if not 0 < self.session_hours <= _LONGEST_SESSION_HOURS:
            raise ScenebookError(
                f"A session lasts more than 0 and at most {_LONGEST_SESSION_HOURS} hours, "
                f"not {self.session_hours!r}."
            )
        if not rights_of(self, "anyone", self.groups):
            raise ScenebookError("Nobody could sign in. Give at least one group a role.")


def identify(settings: OpenID, claims: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return a person's name, and those of their groups that the settings know.

    Raises ForbiddenError if the provider's claims do not let the person in.
    """
    name = claims.get(settings.name_claim)
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ForbiddenError(
            f"The sign-in service did not give your {settings.name_claim!r}, so your changes "
            "would have no name. Tell whoever runs this server."
        )
    # At many providers, anyone can type a colleague's address into their own profile.
    uses_email = "email" in (settings.name_claim, settings.groups_claim)
    if uses_email and claims.get("email_verified") not in (True, "true"):
        raise ForbiddenError(
            f"The sign-in service has not verified the address {claims.get('email')}. "
            "Verify it there, then sign in again."
        )
    claimed = claims.get(settings.groups_claim)
    groups = [
        group
        for group in settings.groups
        if group in (claimed if isinstance(claimed, list) else [claimed])
    ]
    if not groups:
        raise ForbiddenError(
            f"{name} is in no group that has access here. Ask whoever runs this server to add you."
        )
    return name, groups


def rights_of(settings: OpenID, name: str, groups: Iterable[str]) -> User | None:
    """Return a user with the role and scopes of these groups, or None if none has a role."""
    granted = []
    for group in groups:
        rights = settings.groups.get(group, ())
        for right in [rights] if isinstance(rights, str) else rights:
            role, has_scope, scope = right.partition(":")
            if role not in get_args(Role):
                raise ScenebookError(
                    f"The group {group!r} is given {right!r}. Write reader, author or editor, "
                    "or add a scope, as in 'author:support/*'."
                )
            granted.append(User(name, cast(Role, role), [scope] if has_scope else []))
            check_scopes(granted[-1])
    return strongest(granted) if granted else None
