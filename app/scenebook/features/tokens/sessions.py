"""The sessions of people who signed in through a provider. Only a hash of each secret is stored."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from scenebook.features.tokens.tables import sessions
from scenebook.features.tokens.tokens import digest_of
from scenebook.store.db.database import Database
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

_FEATURE = "Sign-in with OpenID Connect"


class SignedIn(NamedTuple):
    """A signed-in person's name and groups.

    It holds groups and not rights, so that a change to a group's rights applies at once.
    """

    name: str
    groups: list[str]


class Sessions:
    """Starts, finds and ends sessions. They count only on servers with this issuer and client."""

    def __init__(self, database: Database, issuer: str, client_id: str) -> None:
        self._database = database
        self._client = f"{issuer.rstrip('/')} {client_id}"

    def check_tables(self) -> None:
        """Raise the error that names `scenebook init`, if the database cannot hold sessions."""
        with read(self._database) as stored:
            require_table(stored.connection, sessions, _FEATURE)

    def start(self, name: str, groups: Sequence[str], lifetime: timedelta) -> str:
        """Store a session and return its secret. Sessions that have expired are deleted."""
        secret, now = secrets.token_urlsafe(32), datetime.now(UTC)
        row = {"digest": digest_of(secret), "client": self._client, "name": name}
        with write(self._database) as connection:
            connection.execute(
                sessions.insert().values(**row, member_of=list(groups), expires_at=now + lifetime)
            )
            connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
        return secret

    def find(self, secret: str) -> SignedIn | None:
        """Return the session that has this secret, unless it has ended or expired."""
        query = select(sessions.c.name, sessions.c.member_of)
        query = query.filter_by(digest=digest_of(secret), client=self._client)
        query = query.where(sessions.c.expires_at > datetime.now(UTC))
        with read(self._database) as stored:
            rows = stored.rows(query) if has_table(stored.connection, sessions) else ()
        return SignedIn(*rows[0]) if rows else None

    def end(self, secret: str) -> None:
        if self.find(secret):
            with write(self._database) as connection:
                connection.execute(sessions.delete().filter_by(digest=digest_of(secret)))
