"""Holds a process's calls until they are written, writes them, and deletes those that are too old.

A reply or an outcome can arrive before its call, from another process. It is then stored as a row
with no scene, which no read shows, and which the call completes or which expires within the hour.

On SQLite, `secure_delete` zeroes a deleted row, but not the copies that were left behind when the
row moved between pages. Only the start of a long row ever moves. So each row begins with a page of
padding, and the user's text comes after it.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from time import monotonic, sleep, time
from typing import Any, TypeAlias

import orjson

from scenebook.store.read.connection import ReaderConnection

CallRow: TypeAlias = dict[str, Any]  # by column; times are seconds, and `outcomes` is a dict
MakeRow: TypeAlias = Callable[[], CallRow]
Part: TypeAlias = list[tuple[MakeRow, int]]  # one transaction's rows, each with its bytes in memory

DAY_SECONDS = 86_400
MOST_CALLS_A_SCENE = 100_000
MOST_BYTES_PENDING = 64 * 2**20
FORGOTTEN_SECONDS = 7 * DAY_SECONDS  # no call waits in a buffer for longer than this
NO_HASH = ""  # in place of the hash of a call that was redacted or failed

_ORPHAN_SECONDS = 3600
_ROW_BYTES = 1000  # about what a row takes in memory, beside its long texts
_PART_BYTES_ON_SQLITE = 2**18  # the whole file is locked while they are written or deleted
_PART_BYTES_ON_POSTGRES = 2**21
_LONG_TEXTS = ("kept_values", "reply", "error", "names", "where_keys")
_TYPES = {
    **dict.fromkeys(("id", "scene", "variant", "asked", "parts", "reads", "user_key"), "text"),
    **dict.fromkeys(("trace_id", "messages_hash", "outcomes", *_LONG_TEXTS), "text"),
    **{"version": "integer", "release": "bigint", "size": "integer"},
    **dict.fromkeys(("made_at", "expires_at"), "timestamptz"),
}

logger = logging.getLogger("scenebook.usage")


def part_bytes(is_sqlite: bool) -> int:
    """Return how many bytes of calls one transaction writes or deletes."""
    return _PART_BYTES_ON_SQLITE if is_sqlite else _PART_BYTES_ON_POSTGRES


def first_part(sized_ids: Iterable[Sequence[Any]], is_sqlite: bool) -> list[str]:
    """Return the first ids of some (id, size) rows: as many as one transaction should delete."""
    ids, room = [], part_bytes(is_sqlite)
    for identifier, size in sized_ids:
        ids.append(identifier)
        if (room := room - size) <= 0:
            break
    return ids


class PendingCalls:
    """The calls, replies and outcomes that wait, in parts. The Recorder's lock guards it."""

    def __init__(self, is_sqlite: bool) -> None:
        self.parts: deque[Part] = deque()
        self.written = self.dropped = 0
        self._part_bytes = part_bytes(is_sqlite)
        self._filling: Part = []
        self._bytes = self._bytes_in_parts = 0

    def __len__(self) -> int:
        return len(self._filling) + sum(map(len, self.parts))

    def add(self, make_row: MakeRow, size: int) -> bool:
        """Add a row, or drop it if memory is full. Return whether a part is now ready to write."""
        size += _ROW_BYTES
        if self._bytes + size > MOST_BYTES_PENDING:
            self.drop(1, "more are waiting than memory should hold.")
            return False
        self._filling.append((make_row, size))
        self._bytes += size
        return self._bytes - self._bytes_in_parts >= self._part_bytes and self.end_part()

    def end_part(self) -> bool:
        """Make the rows added so far ready to write, and return whether there were any."""
        if not self._filling:
            return False
        self.parts.append(self._filling)
        self._filling, self._bytes_in_parts = [], self._bytes
        return True

    def remove(self, part: Part, *, written: int = 0, because: str = "") -> None:
        """Take the oldest part out, and count its unwritten rows as dropped."""
        if self.parts and self.parts[0] is part:  # unless closing has dropped it meanwhile
            freed = sum(size for _, size in self.parts.popleft())
            self._bytes -= freed
            self._bytes_in_parts -= freed
            self.written += written
            self.drop(len(part) - written, because)

    def drop_all(self, because: str) -> None:
        self.end_part()
        while self.parts:
            self.remove(self.parts[0], because=because)

    def drop(self, count: int, because: str = "") -> None:
        """Count rows as dropped, and log the reason the first time."""
        if count and because and not self.dropped:
            logger.warning("Calls are being dropped: %s", because)
        self.dropped += count


class CallWriter:
    """Writes and deletes calls, on the buffer's own connection and without the writers' lock."""

    def __init__(self, connection: ReaderConnection, is_sqlite: bool) -> None:
        self._connection = connection
        self._is_sqlite = is_sqlite
        self.scenes_written: set[str] = set()

    def write(self, part: Part) -> int:
        """Store a part, and return how many of its rows were stored. It is safe to repeat."""
        now, written = time(), 0
        by_id: dict[str, CallRow] = {}
        for make_row, _ in part:
            with suppress(Exception):  # as for too long a `where`; the other rows must go on
                if (row := make_row()).get("made_at", now) > now - FORGOTTEN_SECONDS:
                    by_id[row["id"]] = _completed(by_id.get(row["id"]), row)
                    written += 1
        # In the key's order, so that two writers cannot deadlock.
        rows = [self._as_stored(by_id[identifier], now) for identifier in sorted(by_id)]
        self.scenes_written.update(row["scene"] for row in rows if "scene" in row)
        keyed = [(r["id"], r["user_key"], r["made_at"]) for r in rows if r.get("user_key")]
        parameters = {"rows": orjson.dumps(rows).decode(), "keyed": orjson.dumps(keyed).decode()}
        if self._is_sqlite:
            self._connection.run_together(_sqlite_statements(), parameters)
        else:
            self._connection.fetch(_postgres_statement(), parameters)
        return written

    def sweep(self, scenes: Iterable[str] | None = None) -> Iterator[int]:
        """Delete expired calls, and the oldest of these scenes (by default all) that have too many.

        Yields the number deleted by each short transaction, so that the caller can stop between.
        """
        moment = {"moment": self._written_time(time())}
        expired = f"expires_at <= {self._time('moment')}"
        yield from self._delete(f"{expired} ORDER BY expires_at", moment)
        for scene in self.scenes() if scenes is None else scenes:
            if (newest := self.newest_in_excess(scene)) is not None:
                excess = f"scene = :scene AND made_at <= {self._time('moment')} ORDER BY made_at"
                yield from self._delete(excess, {"scene": scene, "moment": newest})
        if self._fetch(f"SELECT 1 FROM prompt_forgotten WHERE {expired} LIMIT 1", moment):
            oldest = f"SELECT subject FROM prompt_forgotten WHERE {expired} LIMIT 5000"
            self._run(f"DELETE FROM prompt_forgotten WHERE subject IN ({oldest})", moment)

    def has_expired(self) -> bool:
        """Return whether any stored call is past its expiry."""
        query = f"SELECT 1 FROM prompt_calls WHERE expires_at <= {self._time('moment')} LIMIT 1"
        return bool(self._fetch(query, {"moment": self._written_time(time())}))

    def scenes(self) -> Iterator[str]:
        """Yield the scenes that have calls, each found by one step along the index."""
        query, scene = "SELECT min(scene) FROM prompt_calls WHERE scene > :scene", ""
        while scene := self._fetch(query, {"scene": scene})[0][0]:
            yield scene

    def newest_in_excess(self, scene: str) -> str | None:
        """Return the time of the scene's newest call that is over its limit, if there is one."""
        beyond = f"""SELECT made_at FROM prompt_calls WHERE scene = :scene
          ORDER BY made_at DESC LIMIT 1 OFFSET {MOST_CALLS_A_SCENE}"""
        found = self._fetch(f"SELECT CAST(made_at AS text) FROM ({beyond}) c", {"scene": scene})
        return str(found[0][0]) if found else None

    def _delete(self, condition: str, parameters: dict[str, Any]) -> Iterator[int]:
        """Delete the calls that meet an SQL condition, and yield the number in each transaction."""
        query = f"SELECT id, size FROM prompt_calls WHERE {condition} LIMIT 500"
        listed = "json_each(:ids)" if self._is_sqlite else _elements("ids", "_text")
        while ids := first_part(self._fetch(query, parameters), self._is_sqlite):
            began = monotonic()
            self._run(
                f"DELETE FROM prompt_calls WHERE id IN (SELECT value FROM {listed})",
                {"ids": orjson.dumps(ids).decode()},
            )
            if self._is_sqlite:
                self._fetch("PRAGMA wal_checkpoint(TRUNCATE)", {})  # a log holds old pages
                sleep(min(monotonic() - began, 0.05))  # SQLite has no queue, so others need a gap
            yield len(ids)

    def _as_stored(self, row: CallRow, now: float) -> CallRow:
        """Return a row with its size, and with its times and outcomes as text."""
        stored = row | {
            "size": _ROW_BYTES + sum(len(row.get(column) or "") for column in _LONG_TEXTS),
            "made_at": self._written_time(row.get("made_at", now)),
            "expires_at": self._written_time(row.get("expires_at", now + _ORPHAN_SECONDS)),
        }
        if "outcomes" in row:
            stored["outcomes"] = orjson.dumps(row["outcomes"]).decode()
        return stored

    def _written_time(self, seconds: float) -> str:
        written = datetime.fromtimestamp(seconds, UTC).isoformat(" ", "microseconds")
        return written.removesuffix("+00:00") if self._is_sqlite else written

    def _time(self, name: str) -> str:
        """Return the SQL for a parameter that `_written_time` wrote."""
        return f":{name}" if self._is_sqlite else f"CAST(CAST(:{name} AS text) AS timestamptz)"

    def _fetch(self, sql: str, parameters: dict[str, Any]) -> Sequence[Any]:
        return self._connection.fetch(sql, parameters)

    def _run(self, sql: str, parameters: dict[str, Any]) -> None:
        """Run one writing statement, in a transaction of its own."""
        if self._is_sqlite:
            self._connection.run_together(_in_sqlite_transaction(sql), parameters)
        else:
            self._fetch(f"WITH done AS ({sql}) SELECT 1", parameters)


def _completed(earlier: CallRow | None, later: CallRow) -> CallRow:
    """Merge two rows of one call, such as the call and its reply."""
    if earlier and "outcomes" in earlier and "outcomes" in later:
        return earlier | {"outcomes": earlier["outcomes"] | later["outcomes"]}
    return earlier | later if earlier else later


def _in_sqlite_transaction(*statements: str) -> list[str]:
    return ["PRAGMA secure_delete = ON", "BEGIN EXCLUSIVE", *statements, "COMMIT"]


def _elements(parameter: str, suffix: str = "") -> str:
    """Return the Postgres SQL that lists the elements of a parameter's JSON array."""
    return f"jsonb_array_elements{suffix}(CAST(CAST(:{parameter} AS text) AS jsonb))"


def _merges(merged_outcomes: str) -> str:
    """Return the SQL that completes a stored row with one that arrives, in either order."""
    merges = {column: f"coalesce(excluded.{column}, t.{column})" for column in _TYPES}
    for column in ("made_at", "expires_at"):
        merges[column] = (
            f"CASE WHEN excluded.scene IS NULL THEN t.{column} ELSE excluded.{column} END"
        )
    merges["messages_hash"] = (
        f"CASE WHEN t.messages_hash = '' THEN '' ELSE {merges['messages_hash']} END"
    )
    merges["outcomes"] = f"coalesce({merged_outcomes}, excluded.outcomes, t.outcomes)"
    merges["size"] = "t.size + excluded.size"
    del merges["id"]
    settings = ", ".join(f"{column} = {merge}" for column, merge in merges.items())
    return f"ON CONFLICT (id) DO UPDATE SET {settings}"


# A call whose user was forgotten while it waited is forgotten by its id too. That keeps its reply
# out, which another process may hold and which does not say whose it is.
_BAR = """INSERT INTO prompt_forgotten (subject, forgotten_at, expires_at)
  SELECT {id}, f.forgotten_at, f.expires_at FROM {keyed} CROSS JOIN prompt_forgotten f
  WHERE f.subject = {key} AND f.forgotten_at >= {made_at} ON CONFLICT DO NOTHING"""


@cache
def _sqlite_statements() -> list[str]:
    """Return the transaction that stores calls, less those of users who were forgotten."""
    identifier, key, made_at = (f"json_extract(value, '$[{place}]')" for place in range(3))
    columns = ", ".join(f"json_extract(value, '$.{column}')" for column in _TYPES)
    return _in_sqlite_transaction(
        _BAR.format(id=identifier, key=key, made_at=made_at, keyed="json_each(:keyed)"),
        f"""DELETE FROM prompt_calls WHERE id IN (SELECT subject FROM json_each(:keyed)
          CROSS JOIN prompt_forgotten WHERE subject = {identifier})""",
        f"""INSERT INTO prompt_calls AS t (padding, {", ".join(_TYPES)})
          SELECT zeroblob((SELECT page_size FROM pragma_page_size)), {columns} FROM json_each(:rows)
          WHERE json_extract(value, '$.id') NOT IN (SELECT subject FROM prompt_forgotten)
          {_merges("json_patch(t.outcomes, excluded.outcomes)")}""",
    )


@cache
def _postgres_statement() -> str:
    """Return the SQL that stores calls, less those of users who were forgotten.

    It is one statement, so that no row stays locked while the process is busy or gone.
    """
    bar = _BAR.format(
        id="value ->> 0",
        key="value ->> 1",
        made_at="CAST(value ->> 2 AS timestamptz)",
        keyed=_elements("keyed"),
    )
    columns = ", ".join(f"CAST(value ->> '{name}' AS {kind})" for name, kind in _TYPES.items())
    outcomes = "CAST(CAST(t.outcomes AS jsonb) || CAST(excluded.outcomes AS jsonb) AS text)"
    return f"""WITH barred AS ({bar} RETURNING subject),
      erased AS (DELETE FROM prompt_calls WHERE id IN (SELECT subject FROM barred)),
      written AS (INSERT INTO prompt_calls AS t ({", ".join(_TYPES)})
        SELECT {columns} FROM {_elements("rows")}
        WHERE value ->> 'id' NOT IN (SELECT subject FROM barred)
          AND NOT EXISTS (SELECT FROM prompt_forgotten WHERE subject = value ->> 'id')
        {_merges(outcomes)})
      SELECT 1"""
