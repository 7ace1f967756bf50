"""Creates the tables, and moves them between revisions, through the package's own migrations."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Table, func, select

from scenebook.errors import ConflictError, ScenebookError, StoreError, quoted
from scenebook.store.db.failures import describe, missing_part_error
from scenebook.store.db.lock import lock_for_ddl, remembered
from scenebook.store.db.lock import lock_schema as lock_schema
from scenebook.store.db.namespaces import mapped_schema, refuse_later_schema, table_exists
from scenebook.store.schema import repair, revisions
from scenebook.store.schema.revised_metadata import revision_of
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.revisions import current_revision as current_revision
from scenebook.store.schema.rules import FIRST_REVISION, REVISIONS, SCHEMA_REVISION, up_to
from scenebook.store.schema.tables import (
    BOOKKEEPING,
    changes,
    compatibility,
    metadata,
    schema_version,
    writer,
)

if TYPE_CHECKING:
    from alembic.script import ScriptDirectory

_alembic_in_use = threading.Lock()  # Alembic keeps the running migration in globals


def upgrade(connection: Connection) -> bool:
    """Create the tables if there are none, and say whether it did. Others stay as they are.

    A process of an earlier release may still have to seed them, so only `move_to` upgrades.
    """
    refuse_later_schema(connection)
    if current_revision(connection) is None:
        lock_schema(connection)
        if current_revision(connection) is None:  # unless another process was first
            _run_alembic(connection, "upgrade", "heads")
            return True
    check_ownership(connection)
    return False


def plan_move(connection: Connection, revision: str | None) -> tuple[str | None, str]:
    """Return the revision that the tables are at, and the one that `move_to` would reach.

    Raises if the move is not possible, as when a table is missing or a new name is taken.
    """
    refuse_later_schema(connection)
    check_ownership(connection)
    current = current_revision(connection)
    if current is not None:
        check_complete(connection)
        if revision is None and current not in REVISIONS:
            return current, current
        require_known_revision(connection)
    wanted = revision or SCHEMA_REVISION
    applied = up_to(current) if current else ()
    for each in up_to(wanted):
        if each not in applied:
            check_names_free(connection, each)
    return current, wanted


def move_to(connection: Connection, revision: str | None, *, drop_data: bool = False) -> None:
    """Create, repair, upgrade or downgrade the tables. No revision means the latest."""
    lock_schema(connection)
    current, wanted = plan_move(connection, revision)
    repair.restore_rules(connection)
    if current and current != wanted:
        lock_for_ddl(connection)  # which says whom it waits for, as DDL would not
    if current and wanted < current:
        if not drop_data:
            refuse_loss(stored_rows(connection, undone(current, wanted)), "Add --drop-data")
        # Only the branch that the schema is on, where a clone's history has another.
        _run_alembic(connection, "downgrade", f"{current}@{wanted}")
    elif wanted in REVISIONS:
        _run_alembic(connection, "upgrade", revision or "heads")


def checked_revision(revision: str) -> str:
    """Return the revision, or raise if scenebook's tables have none of that name."""
    if revision not in REVISIONS:
        raise ScenebookError(
            f"scenebook's tables have no revision {revision!r}. Name one of {quoted(REVISIONS)}."
        )
    return revision


def undone(current: str, wanted: str) -> tuple[str, ...]:
    """Return the revisions that a downgrade from `current` to `wanted` takes back."""
    return tuple(each for each in up_to(current) if each > wanted)


def stored_rows(connection: Connection, undoing: Iterable[str]) -> dict[str, int]:
    """Return the number of rows in each table that taking back these revisions would drop.

    Empty tables, and those that hold nothing of the user's, are left out.
    """
    counts = {
        table.name: connection.execute(select(func.count()).select_from(table)).scalar_one()
        for table in metadata.tables_of(*undoing)
        if not (table in BOOKKEEPING or table.info.get("derived"))
        and table_exists(connection, table.name)
    }
    return {name: count for name, count in counts.items() if count}


def describe_rows(rows: dict[str, int]) -> str:
    """Return row counts as text, such as `prompt_labels (2 rows)`."""
    return ", ".join(
        f"{name} ({count} {'row' if count == 1 else 'rows'})" for name, count in rows.items()
    )


def refuse_loss(rows: dict[str, int] | None, consent: str) -> None:
    """Raise if a downgrade would drop rows. `consent` tells the user how to allow it.

    `rows` is None for printed SQL, which cannot look first and so is always refused.
    """
    if rows is None:
        raise ConflictError(
            "This SQL would drop scenebook's tables with whatever they hold. "
            f"{consent} if you mean that."
        )
    if rows:
        raise ConflictError(
            f"Going back would drop {describe_rows(rows)}, so nothing was dropped. "
            f"{consent} if you mean that, after a backup."
        )


def check_ownership(connection: Connection, script: "ScriptDirectory | None" = None) -> None:
    """Refuse tables that are someone else's, or that a later scenebook has put beyond this one."""
    if current_revision(connection, script) is None:
        if table_exists(connection, writer.name) and table_exists(connection, changes.name):
            raise missing_part_error(connection.engine.url, f"{schema_version.name} is lost")
        check_names_free(connection, FIRST_REVISION)
    else:
        check_compatible(connection, script)


def check_compatible(connection: Connection, script: "ScriptDirectory | None" = None) -> None:
    """Raise if a later release has upgraded the tables so far that this code cannot use them."""
    revision = current_revision(connection, script)
    if revision and revision not in REVISIONS and _oldest_compatible(connection) not in REVISIONS:
        raise _later_revision_error(connection, revision)


def require_known_revision(connection: Connection) -> None:
    """Raise if the tables are at a later release's revision, even a compatible one.

    This is for work that must know every table, such as a dump.
    """
    if (revision := current_revision(connection)) and revision not in REVISIONS:
        raise _later_revision_error(connection, revision)


def check_names_free(connection: Connection, revision: str) -> None:
    """Refuse to apply a revision where the host has a table or a view of one of its names."""
    revisions.check_names_free(connection, metadata.names_of(connection.dialect.name, revision))


def check_complete(connection: Connection) -> None:
    """Raise if a table of an applied revision is missing."""
    if missing := [
        table.name for table in own_tables(connection) if not table_exists(connection, table.name)
    ]:
        raise missing_part_error(connection.engine.url, f"missing: {quoted(missing)}")


def own_tables(connection: Connection) -> list[Table]:
    """Return the tables of the revisions that this database has applied.

    A table that has the name of a later revision's may be the application's own.
    """
    return metadata.tables_of(*applied_revisions(connection))


def has_table(connection: Connection, table: Table) -> bool:
    """Return whether the database has been upgraded as far as this table's revision.

    The database is asked once in a transaction.
    """
    known, key = remembered(connection), f"revisions in {mapped_schema(connection)}"
    if not known.get(key):
        known[key] = applied_revisions(connection)
    return revision_of(table) in known[key]


def require_table(connection: Connection, table: Table, feature: str) -> None:
    """Raise the error that names `scenebook init`, if the database is older than this table.

    `feature` begins the error's sentence, as in "Counting usage".
    """
    if not has_table(connection, table):
        raise ConflictError(
            f"{feature} needs revision {revision_of(table)} of scenebook's tables. "
            "Run `scenebook init` to upgrade them."
        )


def _oldest_compatible(connection: Connection) -> str | None:
    """Return the oldest revision whose code can work on these tables, as they record it."""
    if not table_exists(connection, compatibility.name):
        return None
    oldest: str | None = connection.scalar(select(compatibility.c.oldest_revision))
    return oldest


def _later_revision_error(connection: Connection, revision: str) -> StoreError:
    return StoreError(
        f"The tables in {describe(connection.engine.url)} are at revision {revision!r}, which "
        "this scenebook does not know. Upgrade scenebook."
    )


def _run_alembic(connection: Connection, direction: str, revision: str) -> None:
    """Run Alembic's `upgrade` or `downgrade` with the package's own migrations."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "drop_data": True})
    config.set_main_option("script_location", str(revisions.MIGRATIONS).replace("%", "%%"))
    with _alembic_in_use:
        getattr(command, direction)(config, revision)
