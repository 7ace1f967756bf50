"""Tokens for the server. Only a hash of each is stored."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256

from sqlalchemy import Connection, select

from scenebook.errors import ConflictError, ScenebookError, did_you_mean
from scenebook.features.review.users import Role, User, can_write
from scenebook.features.tokens.tables import token_rights, tokens
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

_NAME_LENGTH = 100
_IN_USE = tokens.c.revoked_at.is_(None)


@dataclass(frozen=True, slots=True)
class TokenInfo:
    """A token's name and rights, without its secret."""

    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None
    scopes: tuple[str, ...] = ()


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
        self, name: str, role: Role, scopes: Sequence[str] = (), *, dry_run: bool = False
    ) -> str:
        """Create a token and return its secret, which cannot be read again."""
        if not (0 < len(name) <= _NAME_LENGTH and name.isprintable() and name == name.strip()):
            raise ScenebookError(
                f"{name[:_NAME_LENGTH]!r} cannot name a token. Use 1 to {_NAME_LENGTH} printable "
                "characters, with no space at either end."
            )
        user, secret = User(name, role, scopes), new_secret()
        if user.scopes and not can_write(user):
            raise ScenebookError(
                "A scope limits what a token may change, and a reader changes nothing and reads "
                "everything. Add --role author or --role editor, or leave out the scope."
            )
        with write(self._database, dry_run=dry_run) as connection:
            lock_writers(connection)
            if connection.execute(select(tokens).where(_IN_USE).filter_by(name=name)).first():
                raise ConflictError(
                    f"There is already a token named {name!r}. Revoke it, or choose another name."
                )
            row = {"digest": digest_of(secret), "name": name, "role": role}
            if role == "author" or user.scopes:
                require_table(connection, token_rights, "An author's token, or one with a scope,")
                rights = {"digest": row["digest"], "role": role, "scopes": list(user.scopes)}
                connection.execute(token_rights.insert(), rights)
                row["role"] = "reader"
            connection.execute(tokens.insert().values(**row, created_at=datetime.now(UTC)))
        return secret

    def revoke(self, name: str, *, dry_run: bool = False) -> None:
        """End the token with this name. Raise ScenebookError if none is in use."""
        revoking = tokens.update().where(_IN_USE, tokens.c.name == name)
        revoking = revoking.values(revoked_at=datetime.now(UTC))
        with write(self._database, dry_run=dry_run) as connection:
            revoked = connection.execute(revoking).rowcount
        if not revoked:
            hint = did_you_mean(name, (token.name for token in self.in_use().values()))
            raise ScenebookError(
                f"No token named {name!r} is in use.{hint} `scenebook token list` shows them."
            )

    def all(self) -> list[TokenInfo]:
        """Return every token, oldest first, revoked ones too."""
        return list(self._by_digest().values())

    def in_use(self) -> dict[str, TokenInfo]:
        """Return the tokens that are not revoked, by their digests."""
        return {
            digest: token for digest, token in self._by_digest().items() if not token.revoked_at
        }

    def _by_digest(self) -> dict[str, TokenInfo]:
        with read(self._database) as stored:
            return _read_tokens(stored.connection)


def _read_tokens(connection: Connection) -> dict[str, TokenInfo]:
    rows = connection.execute(select(tokens).order_by(tokens.c.created_at)).all()
    found = {
        row.digest: TokenInfo(row.name, row.role, row.created_at, row.revoked_at) for row in rows
    }
    if has_table(connection, token_rights):
        for digest, role, scopes in connection.execute(select(token_rights)).all():
            if digest in found:
                found[digest] = replace(found[digest], role=role, scopes=tuple(scopes))
    return found
