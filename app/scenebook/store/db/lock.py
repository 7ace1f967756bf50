"""Takes the writers' lock, and tells the triggers who is writing and why.

The *credit* of a release is its actor, note and cause, which the triggers copy into the history.
"""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any, NamedTuple, cast
from weakref import ref

from sqlalchemy import Connection, event, text
from sqlalchemy.exc import DBAPIError

from scenebook.errors import ScenebookError, StoreError
from scenebook.store.db.failures import describe, sqlstate
from scenebook.store.db.namespaces import (
    FIRST_SCHEMA_IS_BARE,
    autocommits,
    in_mapped_schema,
    later_schema_warning,
    own_sql,
)

WAIT_SECONDS = 30
OLDEST_SQLITE = (3, 35)  # for RETURNING
_SILENT_SECONDS = 2
_RETRY_SECONDS = 0.05

logger = logging.getLogger("scenebook.database")

# The lock has a statement of its own: one that waited for it would not see rows added meanwhile.
_POSTGRES_OPEN = """SELECT prompt_lock(), set_config('scenebook.actor', :actor, true),
  set_config('scenebook.note', :note, true), set_config('scenebook.cause', :cause, true)"""
_IF_FREE = " FROM (SELECT FROM prompt_writer FOR NO KEY UPDATE SKIP LOCKED) AS free"
_POSTGRES_NO_CAUSE = text("SELECT set_config('scenebook.cause', '', true)")
_LOCK_VERSIONS = "LOCK TABLE prompt_templates IN SHARE MODE NOWAIT"
_SCHEMA_LOCK = 0x7363656E65  # any number that all scenebook processes share
_LOCK_NOT_AVAILABLE = "55P03"
_HOLDER = text(f"""
    SELECT l.pid, a.usename, a.application_name, a.state,
      CAST(extract(epoch FROM clock_timestamp() - a.xact_start) AS integer)
    FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE l.granted AND l.pid <> pg_backend_pid()
      AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (l.relation = to_regclass('prompt_writer') AND l.mode !~ 'ShareLock$|^ShareUpdate'
        OR l.locktype = 'advisory'
          AND l.classid = {_SCHEMA_LOCK >> 32} AND l.objid = {_SCHEMA_LOCK & 0xFFFFFFFF})
    ORDER BY cardinality(pg_blocking_pids(l.pid)), a.xact_start LIMIT 1
""")


def _sqlite_open(now: str, same_release: str) -> str:
    """Return the UPDATE that takes SQLite's lock and sets the release's number and credit.

    `same_release` is a condition on the last change. If it holds, that change's release goes on.
    """
    return f"""UPDATE prompt_writer SET changed_at = {now}, actor = nullif(:actor, ''),
  note = nullif(:note, ''), cause = nullif(:cause, ''),
  release = coalesce((SELECT release + (NOT ({same_release}))
    FROM prompt_changes ORDER BY id DESC LIMIT 1), 1)"""


_SQLITE_OPEN = _sqlite_open(":now", "release IS :release") + " RETURNING release"

# For a migration, whose SQL may be printed and so can remember nothing between statements.
# The operations of one revision share a cause, and so a release.
OPEN_IN_SCRIPT = {
    "postgresql": _POSTGRES_OPEN,
    "sqlite": _sqlite_open("NULL", "cause IS :cause AND cause <> 'migration'"),
}
CLOSE = {
    "postgresql": """SELECT set_config('scenebook.actor', '', true),
  set_config('scenebook.note', '', true), set_config('scenebook.cause', '', true)""",
    "sqlite": "UPDATE prompt_writer"
    " SET release = NULL, changed_at = NULL, actor = NULL, note = NULL, cause = NULL",
}
_OPENED = "scenebook_release"
_PREPARED = "scenebook_prepared"
_REMEMBERED = "scenebook_remembered"
_WARNED = "scenebook_warned"


class Holder(NamedTuple):
    """The Postgres session that writers wait for. Another role's shows no state and no time."""

    pid: int
    user: str | None
    application: str | None
    state: str | None
    seconds: int | None

    def __str__(self) -> str:
        facts = []
        if self.user:
            facts.append(f"user {self.user!r}")
        if self.application:
            facts.append(f"application {self.application!r}")
        if self.state:
            facts.append(self.state)
        if self.seconds is not None:
            facts.append(f"begun {self.seconds} s ago")
        return f"process {self.pid} ({', '.join(facts) or 'no details'})"

    @property
    def advice(self) -> str:
        return f"End its transaction, or run: SELECT pg_terminate_backend({self.pid})"


class _Opened(NamedTuple):
    """The release that a transaction has open on SQLite, whose triggers cannot see transactions."""

    transaction: Callable[[], object] = lambda: None
    release: int | None = None
    actor: str | None = None
    note: str | None = None


def open_release(
    connection: Connection,
    actor: str | None = None,
    note: str | None = None,
    cause: str | None = None,
) -> None:
    """Take the writers' lock, and make all changes from here to the commit one release.

    Calling again in the same transaction changes only the actor, note and cause.
    """
    check_plain_text(actor, note)
    if not _try_open(connection, actor, note, cause):
        raise StoreError(
            "This connection is in autocommit mode, so a failed change could be left half made. "
            "Use a session with a transaction."
        )


def check_plain_text(*texts: str | None) -> None:
    """Raise unless each actor or note is None, or a string that the database can store."""
    for said in texts:
        if said is not None and not (isinstance(said, str) and _storable(said)):
            raise ScenebookError(f"An actor or a note is plain text, which {said!r} is not.")


def join_release(connection: Connection) -> None:
    """Make an ORM flush part of its transaction's release, with the same actor and note.

    Only SQLite needs this, as the triggers on Postgres can see the transaction.
    """
    if connection.dialect.name == "sqlite":
        opened = _opened(connection)
        _try_open(connection, opened.actor, opened.note, None)


def clear_cause(connection: Connection) -> None:
    """Record no cause for the rest of the transaction's changes."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("UPDATE prompt_writer SET cause = NULL")
    else:
        connection.execute(_POSTGRES_NO_CAUSE)


def lock_writers(connection: Connection) -> None:
    """Take the writers' lock until the transaction ends, and leave the credit as it is."""
    if connection.dialect.name == "sqlite":
        _prepare_sqlite(connection)
        connection.exec_driver_sql("UPDATE prompt_writer SET id = 1")
    else:
        _lock_postgres(connection, "SELECT prompt_lock()", {})


def lock_for_ddl(connection: Connection) -> None:
    """Take the writers' lock, and on Postgres the lock that indexing the versions needs.

    The library takes the writers' lock before it writes that table, and raw SQL the other way
    round. Waiting for either lock while holding the other could deadlock, so this lets go and
    tries again.
    """
    if connection.dialect.name == "sqlite" or autocommits(connection):
        lock_writers(connection)
        return
    deadline = monotonic() + WAIT_SECONDS
    while True:
        try:
            with connection.begin_nested():
                lock_writers(connection)
                connection.execute(own_sql(connection, _LOCK_VERSIONS))
        except DBAPIError as error:
            if sqlstate(error) != _LOCK_NOT_AVAILABLE:
                raise
        else:
            return
        if monotonic() > deadline:
            raise StoreError(
                f"Gave up after {WAIT_SECONDS:g} s waiting for another session, which is using "
                f"prompt_templates in {describe(connection.engine.url)}. Try again."
            )
        sleep(_RETRY_SECONDS)


def lock_schema(connection: Connection) -> None:
    """Let one process at a time change the tables, and make its changes all or nothing."""
    remembered(connection).clear()
    if connection.dialect.name == "sqlite":
        _prepare_sqlite(connection)
        if not has_begun_on_sqlite(connection):
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver begins none for DDL
    elif not connection.scalar(text(f"SELECT pg_try_advisory_xact_lock({_SCHEMA_LOCK})")):
        _wait(connection, f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})", {})


def has_begun_on_sqlite(connection: Connection) -> bool:
    """Return whether SQLite itself has a transaction open. Its driver begins none for a read."""
    return getattr(connection.connection.driver_connection, "in_transaction", True)


def remembered(connection: Connection) -> dict[str, Any]:
    """Return a place for facts about the tables, until the transaction ends or `lock_schema`."""
    transaction = connection.get_transaction()
    if transaction is None:
        return {}
    began_in, facts = connection.info.get(_REMEMBERED, (lambda: None, {}))
    if began_in() is not transaction:
        connection.info[_REMEMBERED] = ref(transaction), (facts := {})
    return cast("dict[str, Any]", facts)


def lock_holder(connection: Connection) -> Holder | None:
    """Return the other Postgres session that holds the writers' or the schema lock, if any."""
    with in_mapped_schema(connection):
        row = connection.execute(_HOLDER).first()
    return Holder(*row) if row else None


def check_sqlite_version(connection: Connection) -> None:
    """Raise if this Python's SQLite is too old."""
    version = connection.dialect.server_version_info or OLDEST_SQLITE
    if version < OLDEST_SQLITE:
        found, needed = (".".join(map(str, each)) for each in (version, OLDEST_SQLITE))
        raise StoreError(
            f"scenebook needs SQLite {needed} or later, and this Python has {found}. "
            "Use a Python that is built with a newer one, or use Postgres."
        )


def _storable(said: str) -> bool:
    """Return whether the text has no NUL and no lone surrogate."""
    return "\0" not in said and said.encode(errors="ignore").decode() == said


def _try_open(
    connection: Connection, actor: str | None, note: str | None, cause: str | None
) -> bool:
    """Take the writers' lock and set the credit. Return False in autocommit mode."""
    credit = {"actor": actor or "", "note": note or "", "cause": cause or ""}
    if connection.dialect.name != "sqlite":
        if autocommits(connection):
            return False
        _lock_postgres(connection, _POSTGRES_OPEN, credit)
        return True
    _prepare_sqlite(connection)
    now = datetime.now(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
    parameters = {**credit, "now": now, "release": _opened(connection).release}
    release = connection.exec_driver_sql(_SQLITE_OPEN, parameters).scalar_one()
    if not has_begun_on_sqlite(connection):
        connection.exec_driver_sql(CLOSE["sqlite"])
        return False
    connection.info[_OPENED] = _Opened(ref(connection.get_transaction()), release, actor, note)
    if _close_release not in connection.dispatch.commit:
        event.listen(connection, "commit", _close_release)
        event.listen(connection, "release_savepoint", _stay_in_transaction)
    return True


def _lock_postgres(connection: Connection, locking: str, parameters: Mapping[str, str]) -> None:
    """Take the writers' lock, and warn once a connection if it is that of a later schema."""
    at_once = own_sql(connection, f"{locking}, {FIRST_SCHEMA_IS_BARE}{_IF_FREE}")
    if (taken := connection.execute(at_once, parameters).first()) is None:
        _wait(connection, locking, parameters)
    if (taken is None or taken[-1]) and (warning := later_schema_warning(connection)):
        if connection.info.get(_WARNED) != warning:
            logger.warning("%s", warning)
        connection.info[_WARNED] = warning


def _wait(connection: Connection, locking: str, parameters: Mapping[str, str]) -> None:
    """Wait for a Postgres lock: briefly in silence, then saying for whom, and then no more.

    A `lock_timeout` of the session's own replaces ours. Giving up leaves the transaction usable.
    """
    if autocommits(connection):  # the lock would end with the statement
        return
    setting = text("SELECT CAST(setting AS integer) FROM pg_settings WHERE name = 'lock_timeout'")
    own = connection.execute(setting).scalar_one()
    limit = own or int(WAIT_SECONDS * 1000)
    silent = min(int(_SILENT_SECONDS * 1000), limit)

    def acquired(milliseconds: int) -> bool:
        """Wait so long for the lock, and return whether it was taken."""
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {milliseconds}")
                connection.execute(own_sql(connection, locking), parameters)
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {own}")
        except DBAPIError as error:
            if sqlstate(error) != _LOCK_NOT_AVAILABLE:
                raise
            return False
        return True

    if acquired(silent):
        return
    name = describe(connection.engine.url)
    if limit > silent:
        logger.warning(
            "Waiting up to %g s for %s, which holds the writers' lock in %s.",
            limit / 1000,
            lock_holder(connection) or "another session",
            name,
        )
        if acquired(limit - silent):
            return
    holder = lock_holder(connection)
    raise StoreError(
        f"Gave up after {limit / 1000:g} s waiting for {holder or 'another session'}, which holds "
        f"the writers' lock in {name}. {holder.advice if holder else 'Try again.'}"
    )


def _prepare_sqlite(connection: Connection) -> None:
    """Check SQLite's version and set its options, once for each connection."""
    if _PREPARED not in connection.info:
        check_sqlite_version(connection)
        # Changed pages that spill into the file shut readers out until the commit. Keep up to
        # 256 MB of them in memory. Unlike OFF, a number takes effect inside a transaction too.
        connection.exec_driver_sql("PRAGMA cache_spill = 65535")
        connection.info[_PREPARED] = True


def _opened(connection: Connection) -> _Opened:
    """Return the release that this transaction opened on SQLite, or an empty one."""
    opened: _Opened = connection.info.get(_OPENED, _Opened())
    current = connection.get_transaction()
    return opened if current is not None and opened.transaction() is current else _Opened()


def _stay_in_transaction(connection: Connection, name: str, _: object) -> None:
    """Keep the release of a savepoint from committing the transaction on SQLite.

    Python's driver sends no BEGIN before a savepoint, so releasing the first one would commit. A
    second savepoint of the same name is released in its place.
    """
    if _opened(connection).release is not None:
        connection.exec_driver_sql(f"SAVEPOINT {name}")


def _close_release(connection: Connection) -> None:
    """Clear the writer's row before a commit, or later raw SQL would join this release."""
    if _opened(connection).release is not None:
        connection.exec_driver_sql(CLOSE["sqlite"])
