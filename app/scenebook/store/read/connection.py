"""A reader's one connection, apart from the host's pool, which can be cut when it hangs."""

import os
import select
import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from scenebook.errors import StoreError
from scenebook.store.db.failures import NoTablesError, explain, no_tables_error
from scenebook.store.read.catalog import POLL, Row
from scenebook.store.read.lazy_database import LazyDatabase
from scenebook.store.read.quick_poll import QuickPoll
from scenebook.store.read.sqlite_rows import fetch_rows

if TYPE_CHECKING:
    from sqlalchemy import Dialect, Pool

_BUSY_SECONDS = 30
_POLL_SECONDS = 5
_LOAD_SECONDS = 30

# What a child process inherited. Collecting it would close the parent's connections.
_inherited: list[object] = []


class ReaderConnection:
    """Runs single statements outside any transaction, so it never holds up a writer."""

    def __init__(self, database: LazyDatabase, busy_seconds: float | None = None) -> None:
        self._database = database
        self._busy_seconds = busy_seconds
        self._dialect = None if database.is_plain_file else database.get().engine.dialect
        self._schema = None if database.is_plain_file else database.get().schema
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._connection: Any = None  # a DBAPI connection, or a pool's proxy of one
        self._driver: Any = None  # the driver's own connection beneath it
        self._quick: QuickPoll | None = None
        self._inode = 0
        self._overdue_at: float | None = None
        self._paused = False
        self._request: object = None

    def fetch(self, sql: str, parameters: Mapping[str, Any]) -> Sequence[Row]:
        """Run a query and return its rows, reconnecting once if the old connection fails.

        This blocks for as long as the database takes. Another thread can end that with
        `cut_if_hung`.
        """
        with self._lock:
            # The server may have closed a connection that lay idle, which is no outage.
            retry = self._connection is not None
            while True:
                self._request = None if self._database.path else object()
                try:
                    return self._execute(sql, parameters)
                except Exception as error:
                    self._overdue_at = None
                    self._disconnect()
                    failure = error
                    if not isinstance(error, StoreError):
                        failure = explain(error, self._database.where)
                    if not retry or isinstance(failure, NoTablesError):
                        raise failure from None
                    retry = False
                finally:
                    self._request = self._overdue_at = None

    def run_together(self, statements: Sequence[str], parameters: Mapping[str, Any]) -> None:
        """Run statements that make up one SQLite transaction, and roll back if one fails."""
        with self._lock:
            try:
                for sql in statements:
                    self._execute(sql, parameters)
            except Exception as error:
                if self._driver is not None:
                    with suppress(sqlite3.Error):
                        self._connection.rollback()
                self._disconnect()
                if isinstance(error, StoreError):
                    raise
                raise explain(error, self._database.where) from None
            finally:
                self._request = self._overdue_at = None

    def pending(self) -> object:
        """Return a token for the query that awaits the database's answer, or None.

        A query of an SQLite file counts only while the file is locked.
        """
        request, driver = self._request, self._driver
        if request is not None and hasattr(driver, "fileno"):
            with suppress(Exception):  # the connection may have closed meanwhile
                if select.select([driver.fileno()], [], [], 0)[0]:
                    return None  # the answer is here, and its thread waits for the GIL
        return request

    def poll_at_once(self) -> Sequence[Row] | None:
        """Poll the last change on the caller's thread, or return None if that would wait."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            if (path := self._database.path) is None:
                return self._quick.ask() if self._quick else None
            if self._driver is None or os.stat(path).st_ino != self._inode:  # noqa: PTH116
                return None
            rows: Sequence[Row] = self._driver.execute(POLL).fetchall()
            return rows
        except Exception:  # the check that follows says what is wrong
            return None
        finally:
            self._lock.release()

    def shares_open_transaction(self) -> bool:
        """Return whether a query now would see the application's uncommitted work.

        That happens only with an in-memory database, whose one connection is shared.
        """
        return self._database.in_memory and bool(self._driver and self._driver.in_transaction)

    def cut_if_hung(self) -> None:
        """Break the connection if its query has run past the time limit. Any thread may call."""
        if (overdue_at := self._overdue_at) is not None and time.monotonic() > overdue_at:
            self._cut()

    def close(self) -> None:
        """Disconnect, first cutting off any query that is running."""
        if self._overdue_at is not None:
            self._cut()
        if self._lock.acquire(timeout=1):
            try:
                self._disconnect()
            finally:
                self._lock.release()

    def before_fork(self) -> None:
        """Close an SQLite file, whose record of locks must not be copied into a child process."""
        self._paused = self._database.path is not None and self._lock.acquire(timeout=1)
        if self._paused:
            self._disconnect()

    def after_fork(self, *, in_child: bool) -> None:
        """Resume in the parent. In the child, drop the parent's connection without closing it."""
        if in_child:
            self._lock = threading.Lock()
            if not self._database.in_memory:
                _inherited.append((self._pool, self._connection))
                self._pool = self._connection = self._driver = self._quick = None
                self._overdue_at = self._request = None
        elif self._paused:
            self._lock.release()

    def _execute(self, sql: str, parameters: Mapping[str, Any]) -> Sequence[Row]:
        """Run one statement and return its rows, trying again while SQLite is locked."""
        statement, order = (
            _compile(sql, self._dialect, self._schema) if self._dialect else (sql, None)
        )
        arguments = parameters if order is None else [parameters[name] for name in order]
        give_up, request = time.monotonic() + (self._busy_seconds or _BUSY_SECONDS), object()
        while True:
            try:
                cursor = self._connect().cursor()
                seconds = _POLL_SECONDS if sql is POLL else _LOAD_SECONDS
                self._overdue_at = time.monotonic() + seconds
                if self._quick:
                    self._quick.drain()
                began = time.monotonic()
                cursor.execute(statement, arguments)
                if self._quick and sql is POLL:
                    self._quick.note_round_trip(time.monotonic() - began)
                self._request = None
                rows: Sequence[Row] = (
                    fetch_rows(self._connection, cursor, statement, arguments)
                    if self._database.path
                    else cursor.fetchall()
                )
                cursor.close()
                return rows
            except sqlite3.OperationalError as error:
                # SQLite's own waiting sleeps up to 100 ms at a time, and misses short gaps.
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                self._request = request
                time.sleep(0.001)

    def _connect(self) -> Any:
        """Return the open connection, or a new one if there is none or the file was replaced."""
        path = self._database.path
        if path:
            if not path.exists():  # connecting would create it
                raise no_tables_error(self._database.where, "does not exist")
            inode = path.stat().st_ino
            if inode != self._inode:  # another file was moved into its place
                self._disconnect()
            self._inode = inode
        if self._connection is None:
            if path and self._database.is_plain_file:
                self._connection = self._driver = sqlite3.connect(path, check_same_thread=False)
            else:
                self._connect_through_engine()
            if path:
                self._driver.execute("PRAGMA busy_timeout = 0")
        return self._connection

    def _connect_through_engine(self) -> None:
        """Connect as the engine would, but outside its pool and in autocommit mode.

        A database in memory has only the pool's one connection, which is shared.
        """
        from scenebook.store.db.namespaces import refuse_listeners_schema  # imports SQLAlchemy

        engine = self._database.get().engine
        refuse_listeners_schema(engine)
        if self._database.in_memory:
            self._connection = engine.pool.connect()
        else:
            # A copy of the pool keeps the host's connect arguments and listeners.
            self._pool = engine.pool.recreate()
            self._connection = self._pool.connect()
            engine.dialect.set_isolation_level(self._connection.dbapi_connection, "AUTOCOMMIT")
        self._driver = self._connection.driver_connection
        if not engine.dialect.is_async:
            self._quick = QuickPoll.on(self._driver, self._schema)

    def _cut(self) -> None:
        """Make the running query fail, by shutting its socket from another thread."""
        import socket

        driver, connection = self._driver, self._connection
        with suppress(Exception):  # the statement may have ended meanwhile
            if self._dialect and self._dialect.is_async and connection.cut():
                return
            if hasattr(driver, "fileno"):
                with socket.socket(fileno=socket.dup(driver.fileno())) as duplicate:
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _disconnect(self) -> None:
        """Close the connection, if there is one. The next query opens another."""
        connection, pool = self._connection, self._pool
        self._connection = self._pool = self._driver = self._quick = None
        if connection is None:
            return
        if pool is None:
            connection.close()
        else:
            connection.invalidate()


@lru_cache(maxsize=256)
def _compile(sql: str, dialect: "Dialect", schema: str | None) -> tuple[str, Sequence[str] | None]:
    """Return the SQL in the driver's parameter style, and the parameters' order if positional."""
    from scenebook.store.db.namespaces import statement_in  # which imports SQLAlchemy

    compiled = statement_in(sql, schema).compile(dialect=dialect)
    return compiled.string, compiled.positiontup
