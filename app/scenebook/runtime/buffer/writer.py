"""Adds counts and outcomes to the tables: each once, and without the writers' lock.

Rows travel as one JSON text a table. A statement a row would cost a round trip on Postgres, and on
SQLite a wait for the GIL while the file is locked.
"""

import json
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from scenebook.errors import StoreError
from scenebook.prompts.receipts import change_of, origin_of
from scenebook.runtime.buffer.batch import Part
from scenebook.store.db.failures import NoTablesError, describe
from scenebook.store.read.connection import ReaderConnection
from scenebook.store.read.lazy_database import LazyDatabase

_MOST_ROWS_ON_SQLITE = 2000  # the whole file is locked while they are written
_MOST_ROWS_ON_POSTGRES = 20_000
_BUSY_SECONDS = 0.03  # enough for a reader's poll to end, and too little to hold readers up


class _Target(NamedTuple):
    """A table's columns with their types, and for each outside the key, how to merge values."""

    key: dict[str, str]
    merged: dict[str, tuple[str, str]]


def _at_last_split(merge: str) -> str:
    """Return SQL that merges two rows of one percentage, and otherwise keeps the later one's."""
    return f"""CASE WHEN excluded.split = t.split THEN {merge}
      WHEN excluded.split > t.split THEN {{new}} ELSE {{old}} END"""


_SUM = "{old} + {new}"
_TARGETS = {
    "prompt_render_counts": _Target(
        {"scene": "text", "day": "date", "version": "integer", "names": "text"},
        {"renders": ("bigint", _SUM), "errors": ("bigint", _SUM)},
    ),
    "prompt_outcomes": _Target(
        {"scene": "text", "day": "date", "version": "integer", "metric": "text"},
        {"outcomes": ("bigint", _SUM), "total": ("float8", _SUM)},
    ),
    "prompt_key_outcomes": _Target(
        {"rollout": "bigint", "metric": "text", "pseudonym": "bigint"},
        {
            "split": ("bigint", _at_last_split("{old}")),
            "is_candidate": ("integer", _at_last_split("{old}")),
            "outcomes": ("bigint", _at_last_split(_SUM)),
            "total": ("float8", _at_last_split(_SUM)),
            "unbounded": ("integer", _at_last_split("{old} | {new}")),
            "day": ("date", "{new}"),
        },
    ),
}
_MARK = """INSERT INTO prompt_flushes AS t (writer, number, day)
  VALUES (:writer, :number, current_date)
  ON CONFLICT (writer) DO UPDATE SET number = excluded.number, day = excluded.day
  WHERE t.number < excluded.number"""
_UNMARKED = "NOT EXISTS (SELECT 1 FROM prompt_flushes WHERE writer = :writer AND number >= :number)"


class BatchWriter:
    """Writes the parts of batches, of up to `most_rows` each, on a connection of its own."""

    def __init__(self, database: LazyDatabase) -> None:
        self.connection = ReaderConnection(database, _BUSY_SECONDS)
        self.most_rows = _MOST_ROWS_ON_SQLITE if database.is_sqlite else _MOST_ROWS_ON_POSTGRES
        self.where = describe(database.where)
        self._is_sqlite = database.is_sqlite

    def write(self, writer: str, number: int, part: Part) -> None:
        """Add a part's rows, unless this writer's part of that number has already arrived."""
        tables = {name: json.dumps(rows, ensure_ascii=False) for name, rows in part.items()}
        parameters = {**tables, "writer": writer, "number": number}
        try:
            if self._is_sqlite:
                self.connection.run_together(_sqlite_statements(), parameters)
            else:
                self.connection.fetch(_postgres_statement(), parameters)
        except NoTablesError:
            raise StoreError(
                f"Counting needs revision 0002 of scenebook's tables in {self.where}. "
                "Run `scenebook init`."
            ) from None

    def own_origins(self, origins: Iterable[int]) -> set[int]:
        """Return the origins that this database's history has under the same ids as these.

        An origin is a change's id and token. A receipt from another database has another token.
        """
        ids = ", ".join(str(change) for change in {*map(change_of, origins)})
        found = self.connection.fetch(
            f"SELECT id, token FROM prompt_changes WHERE id IN ({ids})", {}
        )
        return {origin_of(change, token) for change, token in found}


def _upsert(name: str, reading: str, source: str, condition: str) -> str:
    """Return the SQL that adds rows to one table, in its key's order to avoid deadlocks."""
    key, merged = _TARGETS[name]
    types = key | {column: kind for column, (kind, _) in merged.items()}
    read = (reading.format(place=place, type=kind) for place, kind in enumerate(types.values()))
    merges = (
        f"{column} = {merge.format(old=f't.{column}', new=f'excluded.{column}')}"
        for column, (_, merge) in merged.items()
    )
    order = ", ".join(str(place + 1) for place in range(len(key)))
    return f"""INSERT INTO {name} AS t ({", ".join(types)})
      SELECT {", ".join(read)} FROM {source.format(name)} WHERE {condition} ORDER BY {order}
      ON CONFLICT ({", ".join(key)}) DO UPDATE SET {", ".join(merges)}"""


@cache
def _sqlite_statements() -> list[str]:
    reading = "json_extract(value, '$[{place}]')"
    upserts = (_upsert(name, reading, "json_each(:{})", _UNMARKED) for name in _TARGETS)
    # IMMEDIATE would begin beside a transaction of the application's that has read, and SQLite
    # would then fail that one's write at once. EXCLUSIVE begins only when nobody is reading.
    return ["BEGIN EXCLUSIVE", *upserts, _MARK, "COMMIT"]


@cache
def _postgres_statement() -> str:
    """Return one statement, so that no row stays locked while the process is busy or gone."""
    reading = "CAST(value ->> {place} AS {type})"
    source = "jsonb_array_elements(CAST(CAST(:{} AS text) AS jsonb))"
    upserts = (
        f"into_{name} AS ({_upsert(name, reading, source, 'EXISTS (SELECT FROM marked)')})"
        for name in _TARGETS
    )
    return f"WITH marked AS ({_MARK} RETURNING 1), {', '.join(upserts)} SELECT 1"
