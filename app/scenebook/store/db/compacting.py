"""Rebuilds an SQLite file after a purge, so that the erased text is in none of its bytes.

`secure_delete` zeroes a deleted row, but not the copies that were left behind when the row moved
between pages, nor those in the write-ahead log.
"""

import logging
import sqlite3
from contextlib import closing
from weakref import WeakSet

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from scenebook.store.db.database import Database

# VACUUM gives new rowids to the rows of a table that has neither a primary key nor an index.
_TABLES_WITHOUT_KEYS = """SELECT name FROM sqlite_master t
  WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*'
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name))
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)"""

logger = logging.getLogger("scenebook.database")

_purging: WeakSet[Connection] = WeakSet()


def note_purge(connection: Connection) -> None:
    """Ask whoever commits this transaction to call `compact` afterwards."""
    if connection.dialect.name == "sqlite":
        _purging.add(connection)


def has_purged(connection: Connection) -> bool:
    """Return whether `note_purge` was called for this connection."""
    return connection in _purging


def compact(database: Database) -> None:
    """Rebuild the file and empty its log. The purge has committed, so a failure is only logged."""
    try:
        problem = _rebuild(database) if database.path else None
    except (sqlite3.Error, SQLAlchemyError) as error:
        problem = str(error)
    if problem:
        logger.warning(
            "The purged text is in no table, but may be left in the bytes of %s: %s. To remove "
            "it, run `VACUUM; PRAGMA wal_checkpoint(TRUNCATE);` on that file.",
            database.path,
            problem,
        )


def _rebuild(database: Database) -> str | None:
    """Vacuum the file and empty its log. Return the reason if that could not be done."""
    # The driver's own connection, since VACUUM cannot run in a transaction.
    with closing(database.engine.raw_connection()) as raw, closing(raw.cursor()) as cursor:
        cursor.execute(_TABLES_WITHOUT_KEYS)
        if keyless := cursor.fetchall():
            name = keyless[0][0]
            return f"rebuilding the file would renumber the rows of {name}, which has no key"
        cursor.execute("VACUUM")
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return "another connection is reading its log" if cursor.fetchall()[0][0] else None
