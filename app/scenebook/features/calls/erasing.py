"""Erases calls: those that someone asks to have forgotten, and those that have expired."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from time import sleep

from sqlalchemy import Connection, delete, exists, select
from sqlalchemy.dialects import postgresql, sqlite

from scenebook.errors import ForbiddenError, ScenebookError, plural
from scenebook.features.calls.access import call_in_scope
from scenebook.features.calls.calls import (
    FEATURE,
    id_of,
    is_short_id,
    newest_rows,
    read_call,
    write_own_calls,
)
from scenebook.features.calls.tables import calls, forgotten
from scenebook.features.evaluation.stored_cases import erase_copies
from scenebook.features.evaluation.tables import call_cases, delete_run, run_cases
from scenebook.features.review.users import User
from scenebook.prompts.rendered import Rendered
from scenebook.runtime.buffer.calls import (
    FORGOTTEN_SECONDS,
    MOST_CALLS_A_SCENE,
    CallWriter,
    first_part,
)
from scenebook.runtime.buffer.keeping import hash_of_key
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.db.namespaces import own_sql
from scenebook.store.read.connection import ReaderConnection
from scenebook.store.read.lazy_database import LazyDatabase
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

_GAP_SECONDS = 0.01  # between transactions: SQLite has no queue, so other writers need one


@dataclass(frozen=True, slots=True)
class Forgotten:
    """The result of `Registry.forget`.

    Attributes:
        calls: How many calls were erased.
        cases: How many test cases, made from those calls, were erased.
    """

    calls: int
    cases: int


def forget(
    registry: Registry,
    call: Rendered | str | None = None,
    *,
    key: object = None,
    user: User | None = None,
    dry_run: bool = False,
) -> Forgotten:
    """Erase one call, or all those made with a rollout key, and all that was copied from them.

    Older calls that are still in some process's buffer are kept out too. A `dry_run` only counts.
    """
    if user is not None and not user.can_edit:
        raise ForbiddenError("Only an editor can have calls forgotten.")
    try:
        user_key = hash_of_key(key)
    except TypeError as error:
        raise ScenebookError(str(error)) from None
    if (call is None) == (user_key is None):
        raise ScenebookError("Name either one call, by its receipt or id, or one user's key.")
    if is_short_id(call):
        call = read_call(registry, str(call), user).id
    identifier = None if call is None else id_of(call)
    if not (subject := identifier or user_key):
        return Forgotten(0, 0)
    if identifier and user is not None and user.scopes:
        read_call(registry, identifier, user)  # which refuses one outside the scope
    write_own_calls(registry)
    database = database_of(registry, FEATURE)
    if dry_run:
        with write(database, dry_run=True) as connection:
            require_table(connection, calls, FEATURE)
            cases = erase_copies(connection, identifier, user_key, user)
        count = sum(1 for _ in _calls_to_forget(database, identifier, user_key, user))
        return Forgotten(count, cases)
    with erasing(database) as connection:
        require_table(connection, calls, FEATURE)
        if connection.dialect.name != "sqlite":  # waits for writes that have not seen the mark
            connection.execute(own_sql(connection, "LOCK TABLE prompt_calls IN SHARE MODE"))
        _mark_forgotten(connection, [subject])
    erased = 0
    chosen = _calls_to_forget(database, identifier, user_key, user)
    while ids := first_part(chosen, database.engine.name == "sqlite"):
        with erasing(database) as connection:
            _mark_forgotten(connection, ids)  # their replies may still arrive
            erased += connection.execute(delete(calls).where(calls.c.id.in_(ids))).rowcount
        sleep(_GAP_SECONDS)
    with erasing(database) as connection:
        cases = erase_copies(connection, identifier, user_key, user)
    _erase_tests_of_erased_calls(database)
    return Forgotten(erased, cases)


def _erase_tests_of_erased_calls(database: Database) -> None:
    """Delete each run of one input that was filled from a call which is now gone."""
    is_gone = (~exists().where(table.c.id == run_cases.c.case_id) for table in (call_cases, calls))
    with read(database) as stored:
        found = stored.rows(select(run_cases.c.run).where(run_cases.c.is_from_call, *is_gone))
    for (run_id,) in found:
        with erasing(database) as connection:
            lock_writers(connection)  # a reply that is being stored now goes too
            delete_run(connection, run_id)


def _calls_to_forget(
    database: Database, identifier: str | None, user_key: str | None, user: User | None
) -> Iterator[tuple[str, int]]:
    """Yield the id and size of the named call, or of a key's calls, within the user's scope.

    Expired calls count too.
    """
    is_chosen = calls.c.id == identifier if identifier else calls.c.user_key == user_key
    rows = newest_rows(database, [is_chosen], ("size", "parts", "where_keys"), hidden=True)
    return (
        (row.id, row.size)
        for row in rows
        if user is None or not user.scopes or call_in_scope(user, row)
    )


def _mark_forgotten(connection: Connection, subjects: Sequence[str]) -> None:
    """Record call ids or key hashes as forgotten, so that no buffer writes them again."""
    now = datetime.now(UTC)
    times = {"forgotten_at": now, "expires_at": now + timedelta(seconds=FORGOTTEN_SECONDS)}
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    marking = dialect.insert(forgotten).on_conflict_do_update(
        index_elements=["subject"], set_=times
    )
    connection.execute(marking, [{"subject": each, **times} for each in subjects])


@contextmanager
def erasing(database: Database) -> Iterator[Connection]:
    """Open a transaction whose deletions leave no trace in an SQLite file or its write-ahead log.

    The connection may be the application's own, which gets its setting back.
    """
    with write(database, overwrite=True) as connection:
        yield connection
    if database.path is None:
        return
    with _own_connection(database) as own:
        for _ in range(50):  # a reader can hold the log for a moment
            if not own.fetch("PRAGMA wal_checkpoint(TRUNCATE)", {})[0][0]:
                break
            sleep(_GAP_SECONDS)


def drop_old_calls(database: Database) -> Iterator[str]:
    """Maintenance: delete the calls that have expired or are over their scene's limit.

    Yields a sentence if any were deleted.
    """
    with _writer(database) as writer:
        if writer is None:
            return
        count = sum(writer.sweep())
    _erase_tests_of_erased_calls(database)
    if count:
        yield f"Dropped {plural(count, 'old call')}."


def old_calls_due(database: Database) -> Iterator[str]:
    """Yield a sentence for each kind of call that `drop_old_calls` would delete now."""
    with _writer(database) as writer:
        if writer is None:
            return
        if writer.has_expired():
            yield "Would drop the calls that have expired."
        for scene in filter(writer.newest_in_excess, writer.scenes()):
            yield f"Would drop all but the newest {MOST_CALLS_A_SCENE:,} calls of {scene}."


@contextmanager
def _writer(database: Database) -> Iterator[CallWriter | None]:
    """Yield a CallWriter on its own connection, or None if there is no table of calls."""
    with read(database) as stored:
        has_calls = has_table(stored.connection, calls)
    with _own_connection(database) as own:
        yield CallWriter(own, database.engine.name == "sqlite") if has_calls else None


def _own_connection(database: Database) -> closing[ReaderConnection]:
    """Open a connection that is outside SQLAlchemy's transactions."""
    return closing(ReaderConnection(LazyDatabase(database)))
