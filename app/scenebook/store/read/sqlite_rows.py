"""Fetches a statement's rows from SQLite, quickly even in a process whose threads are all busy.

sqlite3 gives up the GIL for each row, and gets it back only after the other threads' turns: a
thousand rows can take a minute. Once that shows, all the rows are asked for as one, in JSON. That
is not the usual way, because it takes three times the memory.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from time import monotonic, thread_time
from typing import Any

import orjson

from scenebook.store.read.catalog import Row

_BATCH = 4
_MOST_SECONDS_WAITED = 0.02


def fetch_rows(connection: Any, cursor: Any, statement: str, arguments: Any) -> Sequence[Row]:
    """Return all rows of a statement that the cursor has begun.

    The columns must be texts and whole numbers, which survive JSON.
    """
    rows: list[Row] = []
    began = monotonic() - thread_time()
    while len(batch := cursor.fetchmany(_BATCH)) == _BATCH:
        rows += batch
        if monotonic() - thread_time() - began > _MOST_SECONDS_WAITED:
            with suppress(sqlite3.Error):  # one value holds at most a gigabyte
                return _as_one_row(connection, statement, arguments, len(batch[0]))
            return [*rows, *cursor.fetchall()]
    rows += batch
    return rows


def _as_one_row(connection: Any, statement: str, arguments: Any, width: int) -> list[Row]:
    """Run the statement again with all its rows in one JSON value, and return the rows."""
    columns = ", ".join(f"c{number}" for number in range(width))
    gathered = f"SELECT json_group_array(json_array({columns})) FROM found"
    with closing(connection.cursor()) as cursor:
        cursor.execute(f"WITH found({columns}) AS ({statement}) {gathered}", arguments)
        rows: list[Row] = orjson.loads(cursor.fetchone()[0])
    return rows
