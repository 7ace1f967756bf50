"""Takes the writers' lock, and tells the triggers who is writing and why."""

from datetime import UTC, datetime
from typing import Any
from weakref import ref

from sqlalchemy import Connection, event, text

from scenebook.errors import ScenebookError, StoreError

# The lock has a statement of its own: one that waited for it would not see rows added meanwhile.
_POSTGRES_OPEN = text(
    "SELECT prompt_lock(), set_config('scenebook.actor', :actor, true),"
    " set_config('scenebook.note', :note, true), set_config('scenebook.cause', :cause, true)"
)
_POSTGRES_NO_CAUSE = text("SELECT set_config('scenebook.cause', '', true)")
_NEXT_RELEASE = "coalesce((SELECT release FROM prompt_changes ORDER BY id DESC LIMIT 1), 0) + 1"
_SQLITE_OPEN = (
    f"UPDATE prompt_writer SET release = coalesce(iif(?, release, NULL), {_NEXT_RELEASE}),"
    " changed_at = ?, actor = ?, note = ?, cause = ?"
)
_SQLITE_CLOSE = (
    "UPDATE prompt_writer"
    " SET release = NULL, changed_at = NULL, actor = NULL, note = NULL, cause = NULL"
)
_OPENED = "scenebook_release"


def open_release(
    connection: Connection,
    actor: str | None = None,
    note: str | None = None,
    cause: str | None = None,
) -> None:
    """Changes from here to the commit are one release. Calling again changes only the credit."""
    for said in (actor, note):
        if said is not None and not (isinstance(said, str) and _storable(said)):
            raise ScenebookError(f"An actor or a note is plain text, which {said!r} is not.")
    if not _try_open(connection, actor, note, cause):
        raise StoreError(
            "This connection is in autocommit mode, so a failed change could be left half made. "
            "Use a session with a transaction."
        )


def join_release(connection: Connection) -> None:
    """For an ORM flush, which keeps the credit that its transaction already has."""
    if connection.dialect.name == "sqlite":
        _, actor, note = _opened(connection) or (None, None, None)
        _try_open(connection, actor, note, None)


def clear_cause(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("UPDATE prompt_writer SET cause = NULL")
    else:
        connection.execute(_POSTGRES_NO_CAUSE)


def _storable(said: str) -> bool:
    return "\0" not in said and said.encode(errors="ignore").decode() == said


def _try_open(
    connection: Connection, actor: str | None, note: str | None, cause: str | None
) -> bool:
    if connection.dialect.name != "sqlite":
        credit = {"actor": actor or "", "note": note or "", "cause": cause or ""}
        connection.execute(_POSTGRES_OPEN, credit)
        return not getattr(connection.connection.dbapi_connection, "autocommit", False)
    now = datetime.now(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
    again = _opened(connection) is not None
    connection.exec_driver_sql(_SQLITE_OPEN, (again, now, actor or None, note or None, cause))
    if not getattr(connection.connection.driver_connection, "in_transaction", True):
        connection.exec_driver_sql(_SQLITE_CLOSE)
        return False
    connection.info[_OPENED] = (ref(connection.get_transaction()), actor, note)
    if _close_release not in connection.dispatch.commit:
        event.listen(connection, "commit", _close_release)
    return True


def _opened(connection: Connection) -> Any:
    opened = connection.info.get(_OPENED)
    current = connection.get_transaction()
    return opened if opened and current is not None and opened[0]() is current else None


def _close_release(connection: Connection) -> None:
    """Left set, the row would claim later raw SQL for this release."""
    if _opened(connection):
        del connection.info[_OPENED]
        connection.exec_driver_sql(_SQLITE_CLOSE)
