"""Tokens for the server. Only a hash of each is stored."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256

from sqlalchemy import Connection, select

from scenebook.errors import ConflictError, ScenebookError, did_you_mean
from scenebook.features.review.users import Role, User, can_write, check_scopes
from scenebook.features.tokens.tables import sessions, token_limits, token_rights, tokens
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

_NAME_LENGTH = 100


@dataclass(frozen=True, slots=True)
class TokenInfo:
    """A token's name and rights, without its secret."""

    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None
    scopes: tuple[str, ...] = ()
    expires_at: datetime | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


def new_secret() -> str:
    """Return a random token. Its prefix lets people and secret scanners recognise it."""
    return f"sbk_{secrets.token_hex(24)}"


def digest_of(secret: str) -> str:
    """Return the hash under which a token is stored."""
    # 192 random bits cannot be guessed, so a fast hash with no salt is enough.
    return sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """Creates, lists and revokes one database's tokens."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self,
        name: str,
        role: Role,
        scopes: Sequence[str] = (),
        *,
        expires_at: datetime | None = None,
        dry_run: bool = False,
    ) -> str:
        """Create a token and return its secret, which cannot be read again.

        An expired token of the same name is revoked.
        """
        if not (0 < len(name) <= _NAME_LENGTH and name.isprintable() and name == name.strip()):
            raise ScenebookError(
                f"{name[:_NAME_LENGTH]!r} cannot name a token. Use 1 to {_NAME_LENGTH} printable "
                "characters, with no space at either end."
            )
        user, secret = User(name, role, scopes), new_secret()
        check_scopes(user)
        if expires_at and expires_at <= datetime.now(UTC):
            raise ScenebookError("That token would have expired already. Give a later time.")
        with write(self._database, dry_run=dry_run) as connection:
            lock_writers(connection)
            if any(each.name == name for each in _in_use(read_tokens(connection)).values()):
                raise ConflictError(
                    f"There is already a token named {name!r}. Revoke it, or choose another name."
                )
            _revoke(connection, name)
            row = {"digest": digest_of(secret), "name": name, "role": role}
            reader_scopes = [] if can_write(user) else list(user.scopes)
            if expires_at or reader_scopes:
                require_table(connection, token_limits, "An expiry, or a reader's scope,")
                limits = {"expires_at": expires_at, "reader_scopes": reader_scopes}
                connection.execute(token_limits.insert().values(digest=row["digest"], **limits))
            if role == "author" or (user.scopes and can_write(user)):
                require_table(connection, token_rights, "An author's token, or one with a scope,")
                rights = {"digest": row["digest"], "role": role, "scopes": list(user.scopes)}
                connection.execute(token_rights.insert(), rights)
                row["role"] = "reader"
            connection.execute(tokens.insert().values(**row, created_at=datetime.now(UTC)))
        return secret

    def revoke(self, name: str, *, dry_run: bool = False) -> None:
        """End the token and the sessions with this name. Raise ScenebookError if there are none."""
        with write(self._database, dry_run=dry_run) as connection:
            revoked = _revoke(connection, name)
            if has_table(connection, sessions):
                revoked += connection.execute(sessions.delete().filter_by(name=name)).rowcount
        if not revoked:
            hint = did_you_mean(name, (token.name for token in self.in_use().values()))
            raise ScenebookError(
                f"No token named {name!r} is in use.{hint} `scenebook token list` shows them."
            )

    def all(self) -> list[TokenInfo]:
        """Return every token, oldest first, revoked ones too."""
        return list(self._by_digest().values())

    def in_use(self) -> dict[str, TokenInfo]:
        """Return the tokens that are neither revoked nor expired, by their digests."""
        return _in_use(self._by_digest())

    def _by_digest(self) -> dict[str, TokenInfo]:
        with read(self._database) as stored:
            return read_tokens(stored.connection)


def _in_use(found: dict[str, TokenInfo]) -> dict[str, TokenInfo]:
    """Return the tokens that are neither revoked nor expired."""
    return {key: each for key, each in found.items() if not (each.revoked_at or each.has_expired)}


def _revoke(connection: Connection, name: str) -> int:
    """Revoke the tokens with this name, and return how many there were."""
    revoking = tokens.update().where(tokens.c.revoked_at.is_(None), tokens.c.name == name)
    return connection.execute(revoking.values(revoked_at=datetime.now(UTC))).rowcount


def read_tokens(connection: Connection) -> dict[str, TokenInfo]:
    """Return every token by its digest, oldest first."""
    rows = connection.execute(select(tokens).order_by(tokens.c.created_at)).all()
    found = {
        row.digest: TokenInfo(row.name, row.role, row.created_at, row.revoked_at) for row in rows
    }
    if has_table(connection, token_rights):
        for digest, role, scopes in connection.execute(select(token_rights)).all():
            if digest in found:
                found[digest] = replace(found[digest], role=role, scopes=tuple(scopes))
    if has_table(connection, token_limits):
        for digest, expires_at, scopes in connection.execute(select(token_limits)).all():
            if digest in found:
                own = found[digest].scopes or tuple(scopes)
                found[digest] = replace(found[digest], expires_at=expires_at, scopes=own)
    return found
