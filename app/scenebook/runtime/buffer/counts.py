"""Adds a batch of counts to the tables: whole, once, and without the writers' lock.

Rows travel as one JSON text a table. A statement a row would cost a round trip on Postgres, and on
SQLite a wait for the GIL while the file is locked.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from scenebook.errors import StoreError
from scenebook.store.db.failures import NoTablesError
from scenebook.store.read.connection import ReaderConnection
from scenebook.store.read.lazy_database import LazyDatabase

Rows = Mapping[tuple[Any, ...], Sequence[Any]]

_BUSY_SECONDS = 0.03  # enough for a reader's poll to end, and too little to hold readers up


class _Target(NamedTuple):
    """The type of each column, and for those outside the key, how old and new are merged."""

    key: dict[str, str]
    merged: dict[str, tuple[str, str]]


def _at_last_split(merge: str) -> str:
    """A key keeps only what came at the last percentage that it met."""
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


class CountsWriter:
    """Each writer numbers its batches, so one sent again after a lost answer adds nothing."""

    def __init__(self, database: LazyDatabase) -> None:
        self.connection = ReaderConnection(database, _BUSY_SECONDS)
        self._database = database

    def write(self, writer: str, number: int, renders: Rows, outcomes: Rows, keys: Rows) -> None:
        tables = zip(_TARGETS, (renders, outcomes, keys), strict=True)
        parameters = {name: _as_json(rows.items()) for name, rows in tables}
        named = {**parameters, "writer": writer, "number": number}
        try:
            if self._database.is_sqlite:
                self.connection.run_together(_sqlite_statements(), named)
            else:
                self.connection.fetch(_postgres_statement(), named)
        except NoTablesError:
            raise StoreError(
                f"Counting needs revision 0002 of scenebook's tables in {self._database.where}. "
                "Run `scenebook init`."
            ) from None


def _as_json(rows: Iterable[tuple[tuple[Any, ...], Sequence[Any]]]) -> str:
    return json.dumps([(*key, *values) for key, values in rows], ensure_ascii=False)


def _upsert(name: str, reading: str, source: str, condition: str) -> str:
    """In the key's order, so that two processes never wait for each other's rows in a circle."""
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
    # Pages that spill into the file would shut readers out until the commit.
    return ["PRAGMA cache_spill = 65535", "BEGIN IMMEDIATE", *upserts, _MARK, "COMMIT"]


@cache
def _postgres_statement() -> str:
    """One statement, so that no row stays locked while the process is busy or gone."""
    reading = "CAST(value ->> {place} AS {type})"
    source = "jsonb_array_elements(CAST(CAST(:{} AS text) AS jsonb))"
    upserts = (
        f"into_{name} AS ({_upsert(name, reading, source, 'EXISTS (SELECT FROM marked)')})"
        for name in _TARGETS
    )
    return f"WITH marked AS ({_MARK} RETURNING 1), {', '.join(upserts)} SELECT 1"
