"""Copies a whole registry, history included, out of one database and into another."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO, Any, BinaryIO

from sqlalchemy import Column, Connection, Table, Text, cast, func, select, text
from sqlalchemy.exc import DataError, IntegrityError

from scenebook.errors import ConflictError, ScenebookError, StoreError
from scenebook.features.backup.dump_format import (
    FIRST_COLUMNS,
    FORMAT,
    DumpReader,
    DumpWriter,
    Line,
)
from scenebook.prompts.content import Content
from scenebook.store.db.database import Database, Target
from scenebook.store.db.failures import describe
from scenebook.store.db.lock import open_release
from scenebook.store.schema import upgrades
from scenebook.store.schema.columns import JsonText, ReadableJson, UtcTime
from scenebook.store.schema.revised_metadata import load_feature_tables
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.tables import BOOKKEEPING, changes, deleted, metadata, templates
from scenebook.store.transaction import connect, read

_BATCH_ROWS = 500
_BATCH_CHARACTERS = 4_000_000
_SQLITE_TRIGGERS = text("SELECT name, sql, tbl_name FROM sqlite_master WHERE type = 'trigger'")


@dataclass(frozen=True, slots=True)
class Dumped:
    """The number of rows that a dump holds of each table, and of those that it leaves out."""

    rows: dict[str, int]
    left_out: dict[str, int]


def dump(url: Target, to: Path | IO[bytes], *, force: bool = False) -> Dumped:
    """Write one moment of the registry to a file or a stream.

    With `force`, the file may be a dump that holds history which this registry lacks.
    """
    with Database(url) as database:
        return _to_file(database, to, force) if isinstance(to, Path) else _to_stream(database, to)


def _to_stream(database: Database, stream: IO[bytes]) -> Dumped:
    """Write the dump from one consistent transaction."""
    if not stream.seekable():
        # A pipe may be read slowly, and on SQLite an open read holds up everyone behind a writer.
        with TemporaryFile() as spool:
            dumped = _to_stream(database, spool)
            spool.seek(0)
            shutil.copyfileobj(spool, stream)
        return dumped

    with read(database, consistent=True) as view:
        connection = view.connection
        upgrades.require_known_revision(connection)
        tables = [
            table
            for table in _dumped_tables(connection)
            if table.name in FIRST_COLUMNS or _has_rows(connection, table)
        ]
        writer = DumpWriter(stream, {table.name: table.c.keys() for table in tables})
        for table in tables:
            # JSON travels as the text that was stored, spacing and all.
            columns = (
                cast(each, Text).label(each.name) if _is_json(each) else each for each in table.c
            )
            query = select(*columns).order_by(*table.primary_key)
            try:
                for row in connection.execute(query.execution_options(yield_per=50)).mappings():
                    writer.add(table.name, row)
            except (ValueError, TypeError) as error:
                raise StoreError(
                    f"A row of {table.name} holds a value of the wrong type ({error}). Correct it."
                ) from None
        writer.finish()
        stored = upgrades.stored_rows(connection, applied_revisions(connection))
        left_out = {name: rows for name, rows in stored.items() if name not in writer.counts}
        return Dumped(writer.counts, left_out)


def _to_file(database: Database, file: Path, force: bool) -> Dumped:
    """Write the dump to a file atomically.

    An existing file is replaced only if it is a dump and, without `force`, holds no history that
    the registry lacks.
    """
    file = file.resolve() if file.is_symlink() else file
    if file.exists() and not file.is_file():
        raise ScenebookError(f"{file} is not a plain file. Name one, or write to stdout with -.")
    if file.exists() and file.stat().st_size:
        with file.open("rb") as existing:
            if FORMAT.encode() not in existing.read(40):
                raise ScenebookError(f"{file} exists and is not a dump. Choose another name.")
            existing.seek(0)
            if not (force or _supersedes(database, DumpReader(existing, str(file)))):
                raise ScenebookError(
                    f"{file} holds history that {describe(database.url)} lacks, so it is kept. "
                    "Check the database, choose another name, or replace it with --force."
                )
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as stream:
        try:
            dumped = _to_stream(database, stream)
            stream.flush()
            os.fsync(stream.fileno())  # before the earlier dump is gone
            stream.close()
            Path(stream.name).replace(file)
        finally:
            Path(stream.name).unlink(missing_ok=True)
    return dumped


def _supersedes(database: Database, earlier: DumpReader) -> bool:
    """Return whether the registry has all the history in an earlier dump, even a cut one."""
    last = None
    with suppress(ScenebookError):
        for line in earlier:
            last = line.row if line.table == changes.name else last
    if last is None:
        return not earlier.counts.get(templates.name)
    same = select(changes.c.id).filter_by(id=last.get("id"), token=last.get("token"))
    with read(database, consistent=True) as stored:
        return bool(stored.rows(same))


def restore(url: Target, stream: BinaryIO, name: str, *, dry_run: bool = False) -> dict[str, int]:
    """Fill an empty registry, creating its tables if need be, all in one transaction.

    `name` is what errors call the dump. Returns the number of rows in each table.
    """
    with Database(url) as database:
        return _restore(database, DumpReader(stream, name), dry_run)


def _restore(database: Database, reader: DumpReader, dry_run: bool) -> dict[str, int]:
    """Check that the dump fits and the registry is empty, then copy in its rows."""
    load_feature_tables()
    for name, columns in reader.columns.items():
        known = metadata.tables.get(name)
        if known is None or not _is_dumped(known) or not columns <= {*known.c.keys()}:
            reason = f"This scenebook does not know the dump's table {name!r}, or all its columns."
            raise reader.error(None, reason, "Upgrade scenebook.")

    with connect(database, commit=not dry_run) as connection:
        upgrades.lock_schema(connection)
        is_new = upgrades.upgrade(connection)
        for name in reader.columns:
            upgrades.require_table(connection, metadata.tables[name], "Restoring this dump")
        open_release(connection)
        tables = _dumped_tables(connection)
        with _without_triggers(connection, [table.name for table in tables]):
            for table in tables:
                if is_new:  # the package's own migrations may have published prompts
                    connection.execute(table.delete())
                elif _has_rows(connection, table):
                    raise ConflictError(
                        f"The registry in {describe(database.url)} is not empty ({table.name} has "
                        "rows), and two histories cannot be merged. Restore into a new database "
                        "or schema, or carry prompts over with `scenebook promote`."
                    )
            for _, lines in groupby(reader, key=lambda line: line.table):
                for batch in _batches(lines):
                    _insert(connection, reader, batch)
        if scenes := scenes_enabled_twice(connection):
            reason = f"Scene {scenes[0]!r} has several enabled versions."
            raise reader.error(None, reason, "Keep one.")
        if connection.dialect.name != "sqlite" and not dry_run:  # a sequence is never rolled back
            for table in tables:
                _continue_numbering(connection, table)
        return reader.counts


def _is_dumped(table: Table) -> bool:
    return bool(table.info.get("dumped", table not in BOOKKEEPING))


def _dumped_tables(connection: Connection) -> list[Table]:
    """Return the tables that a dump holds: the first revision's in their order, then the rest."""
    own = {table.name: table for table in upgrades.own_tables(connection) if _is_dumped(table)}
    return [own[name] for name in {**FIRST_COLUMNS, **own}]


def _has_rows(connection: Connection, table: Table) -> bool:
    return connection.execute(select(1).select_from(table).limit(1)).first() is not None


def _continue_numbering(connection: Connection, table: Table) -> None:
    """Move a Postgres table's sequence past the highest restored id."""
    if (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.max(column))))


def scenes_enabled_twice(connection: Connection) -> list[str]:
    """Return the scenes that have more than one enabled version."""
    enabled = select(templates.c.scene).where(templates.c.enabled).group_by(templates.c.scene)
    return list(connection.scalars(enabled.having(func.count() > 1)))


@contextmanager
def _without_triggers(connection: Connection, names: Collection[str]) -> Iterator[None]:
    """Turn off these tables' triggers during the block, or they would write a new history.

    After an error, the rollback brings them back.
    """
    if connection.dialect.name == "sqlite":
        found = [row for row in connection.execute(_SQLITE_TRIGGERS) if row.tbl_name in names]
        quote = connection.dialect.identifier_preparer.quote
        off, on = [f"DROP TRIGGER {quote(row.name)}" for row in found], [row.sql for row in found]
    else:
        off = [f"ALTER TABLE {name} DISABLE TRIGGER USER" for name in names]
        on = [f"ALTER TABLE {name} ENABLE TRIGGER USER" for name in names]
    for statement in off:
        connection.exec_driver_sql(statement)
    yield
    for statement in on:
        connection.exec_driver_sql(statement)


def _batches(lines: Iterator[Line]) -> Iterator[list[Line]]:
    """Group lines into lists that are limited in both rows and characters."""
    batch: list[Line] = []
    size = 0
    for line in lines:
        batch.append(line)
        size += sum(len(value) for value in line.row.values() if isinstance(value, str))
        if len(batch) == _BATCH_ROWS or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _insert(connection: Connection, reader: DumpReader, batch: list[Line]) -> None:
    """Insert a batch of one table's rows, or raise an error that names the dump's line."""
    table = metadata.tables[batch[0].table]
    strict = connection.dialect.name != "sqlite"
    rows: list[dict[str, Any]] = []
    for number, _, row in batch:
        # A content field that came after the dump was made is empty, not inherited.
        rows.append(dict(Content._field_defaults) if table in (templates, deleted) else {})
        for name, value in row.items():
            try:
                rows[-1][name] = _parameter(table.c[name], value, strict)
            except (ValueError, TypeError, RecursionError) as error:
                reason = f"This database cannot store the row's {name}: {error}."
                raise reader.error(number, reason, "Correct that line.") from None
    try:
        connection.execute(table.insert(), rows)
    except (IntegrityError, DataError, OverflowError) as error:
        said = str(getattr(error, "orig", error)).partition("\n")[0]
        reason = f"A row from here to line {batch[-1].number} is refused: {said}."
        raise reader.error(batch[0].number, reason, "Correct that row.") from None


def _parameter(column: Column[Any], value: Any, strict: bool) -> Any:
    """Convert a dumped value for its column, or raise ValueError or TypeError.

    SQLite takes NUL characters and malformed JSON, which a `strict` database does not.
    """
    if value is None:
        return None
    if isinstance(column.type, UtcTime):
        return datetime.fromisoformat(value)
    kind = str if _is_json(column) else column.type.python_type
    if not isinstance(value, (int, float) if kind is float else kind):
        raise TypeError(f"it is not of type {kind.__name__}")
    if isinstance(value, str) and b"\0" in value.encode() and strict:
        raise ValueError("it holds a NUL character")
    if _is_json(column) and isinstance(value, str):
        if strict:
            json.loads(value)
        return JsonText(value)
    return value


def _is_json(column: Column[Any]) -> bool:
    return isinstance(column.type, ReadableJson)
