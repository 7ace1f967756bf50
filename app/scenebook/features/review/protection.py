"""Protects scenes, so that the server's users change them only in pairs."""

from sqlalchemy import Connection

from scenebook.errors import ScenebookError, did_you_mean
from scenebook.prompts.patterns import checked_pattern, covers
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.protection import read_protections
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import protections
from scenebook.store.schema.upgrades import require_table


def protect(database: Database, pattern: str, *, dry_run: bool = False) -> list[str]:
    """Returns the names that the pattern covers today. It covers those to come as well."""
    pattern = checked_pattern(pattern)

    def add(connection: Connection) -> list[str]:
        lock_writers(connection)
        require_table(connection, protections, "Protecting scenes")
        stored = TransactionView(connection)
        if pattern not in read_protections(connection):
            row = {"pattern": pattern, "after_release": stored.last_release()}
            connection.execute(protections.insert(), row)
        return sorted(name for name in stored.names() if covers([pattern], name))

    return database.transact_existing(add, commit=not dry_run)


def unprotect(database: Database, pattern: str, *, dry_run: bool = False) -> None:
    pattern = checked_pattern(pattern)

    def remove(connection: Connection) -> None:
        lock_writers(connection)
        if pattern not in (known := read_protections(connection)):
            raise ScenebookError(
                f"{pattern!r} is not among the protected patterns.{did_you_mean(pattern, known)} "
                "`scenebook protect` shows them."
            )
        connection.execute(protections.delete().filter_by(pattern=pattern))

    database.transact_existing(remove, commit=not dry_run)


def protected_names(database: Database) -> dict[str, list[str]]:
    """Each pattern, with the names that it covers."""

    def read(connection: Connection) -> dict[str, list[str]]:
        names = sorted(TransactionView(connection).names())
        return {
            pattern: [name for name in names if covers([pattern], name)]
            for pattern in read_protections(connection)
        }

    return database.transact_existing(read)
