"""The one way to open a transaction on a registry: `read` or `write`.

A database error in the block becomes a StoreError that names the way out.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from weakref import WeakSet

from sqlalchemy import Connection

from scenebook.prompts.read_scope import current_read_scope
from scenebook.store.db.compacting import compact, has_purged
from scenebook.store.db.database import Database
from scenebook.store.db.failures import explained, no_tables_error
from scenebook.store.db.namespaces import enter_mapped_schema
from scenebook.store.read.view import TransactionView
from scenebook.store.schema import upgrades

logger = logging.getLogger("scenebook.database")

_found_compatible: WeakSet[Database] = WeakSet()


@contextmanager
def read(database: Database, *, consistent: bool = False) -> Iterator[TransactionView]:
    """Open a transaction for reading, which hides the variants that the current user may not read.

    With `consistent`, every query sees the same moment. On SQLite, writers then wait for the block.
    """
    check_usable(database)
    with connect(database) as connection:
        if consistent:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # the driver begins none for reads
            else:
                connection.exec_driver_sql(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                )
            if upgrades.current_revision(connection) is None:
                upgrades.check_ownership(connection)
                raise no_tables_error(database.url)
        yield TransactionView(connection.execution_options(read_scope=current_read_scope()))


@contextmanager
def without_scope(stored: TransactionView) -> Iterator[TransactionView]:
    """Yield a view of the same reading transaction that hides nothing. Show no user its texts."""
    try:
        yield TransactionView(stored.connection.execution_options(read_scope=None))
    finally:
        stored.connection.execution_options(read_scope=stored.scope)


@contextmanager
def write(
    database: Database, *, dry_run: bool = False, overwrite: bool = False
) -> Iterator[Connection]:
    """Open a transaction that commits unless the block raises, or is a `dry_run`.

    With `overwrite`, what it deletes or replaces is zeroed in an SQLite file.
    """
    check_usable(database)
    scope = current_read_scope()
    with (
        scope.concealing_errors() if scope else nullcontext(),
        connect(database, commit=not dry_run) as connection,
        _overwriting(connection) if overwrite and database.path else nullcontext(),
    ):
        yield connection
    if has_purged(connection) and not dry_run:
        compact(database)


@contextmanager
def _overwriting(connection: Connection) -> Iterator[None]:
    """Have SQLite zero deleted content during the block, and then restore its setting.

    The connection may be the application's own.
    """
    before = connection.exec_driver_sql("PRAGMA secure_delete").scalar_one()
    connection.exec_driver_sql("PRAGMA secure_delete = ON")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA secure_delete = {'FAST' if before == 2 else before}")


@contextmanager
def connect(database: Database, *, commit: bool = True) -> Iterator[Connection]:
    """Open a transaction on a database that may have no registry, to create or examine its tables.

    An SQLite file is created if it is missing, and removed again if it is left empty.
    """
    is_new_file = database.lacks_file
    with (
        database.removed_if_left_empty() if is_new_file else nullcontext(),
        explained(database.url),
        database.engine.connect() as connection,
    ):
        if database.engine.get_execution_options().get("isolation_level") == "AUTOCOMMIT":
            connection.execution_options(isolation_level=connection.default_isolation_level)
        with connection.begin() as transaction:
            enter_mapped_schema(connection)
            yield connection
            if not commit:
                transaction.rollback()
    if is_new_file and not database.lacks_file:
        logger.info("Created the database %s", database.path)


@contextmanager
def connect_if_created(database: Database) -> Iterator[Connection | None]:
    """Open a transaction, or yield None if there are no tables yet. This creates nothing."""
    if database.lacks_file:
        yield None
        return
    with connect(database) as connection:
        upgrades.check_ownership(connection)
        yield connection if upgrades.current_revision(connection) else None


def check_usable(database: Database) -> None:
    """Refuse a missing SQLite file, and tables that only a later scenebook can work on.

    The check has a transaction of its own: on SQLite, one that has read cannot wait to write.
    """
    database.require_file()
    if database not in _found_compatible and not database.in_memory:
        with connect(database) as connection:
            upgrades.check_compatible(connection)
        _found_compatible.add(database)
