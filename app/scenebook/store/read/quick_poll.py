"""Asks Postgres for the revision on the reader's own thread, which waits 10 ms at most.

On a nearby server, handing the question to another thread takes longer than the answer does.
"""

import select
from time import monotonic
from typing import Any

from scenebook.store.read.catalog import POLL, Row

_WAIT_SECONDS = 0.01


class QuickPoll:
    """Polls the last change through psycopg's libpq connection, whose calls never block."""

    def __init__(self, connection: Any, schema: str | None) -> None:
        from scenebook.store.db.namespaces import with_schema  # which imports SQLAlchemy

        self._connection = connection
        self._poll = with_schema(POLL, schema).encode()
        self._unanswered = False
        self._near = True

    @classmethod
    def on(cls, driver: Any, schema: str | None) -> "QuickPoll | None":
        """Return a `QuickPoll` over a driver's connection, or None if the driver has no libpq."""
        usable = hasattr(driver, "pgconn") and hasattr(select, "poll")
        return cls(driver.pgconn, schema) if usable else None

    def ask(self) -> list[Row] | None:
        """Return the rows of the poll, or None if the answer is late or is an error.

        Call `drain` before any other use of the connection.
        """
        if self._unanswered or not self._near:
            return None
        self._unanswered = True
        self._connection.send_query(self._poll)
        result = self._answer(monotonic() + _WAIT_SECONDS)
        if result is None or result.nfields != 2:
            return None
        if not result.ntuples:
            return []
        return [(int(result.get_value(0, 0)), result.get_value(0, 1).decode())]

    def drain(self) -> None:
        """Wait out an answer that `ask` gave up on."""
        if self._unanswered:
            self._answer(None)

    def note_round_trip(self, seconds: float) -> None:
        """Record how long a poll took, and stop asking a server that is too slow to answer."""
        self._near = seconds < _WAIT_SECONDS / 2

    def _answer(self, deadline: float | None) -> Any:
        """Return the result of the query that was sent, or None if the deadline passes first."""
        connection, readable, result = self._connection, select.poll(), None
        readable.register(connection.socket, select.POLLIN)
        while True:
            while connection.is_busy():
                milliseconds = None if deadline is None else max(0, deadline - monotonic()) * 1000
                if not readable.poll(milliseconds):
                    return None
                connection.consume_input()
            if (found := connection.get_result()) is None:
                self._unanswered = False
                return result
            result = found
