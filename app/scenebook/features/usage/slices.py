"""Cuts work on a large table into short transactions.

On SQLite, even a read keeps the application from writing until it ends. Postgres has no such
trouble, so there a table is one slice.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Table, and_, func, select, true, tuple_

from scenebook.store.db.database import Database
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read

ROWS_A_SLICE = 10_000
SCENES_A_SLICE = 200

# A database, or the caller's own connection. That is free between slices too, unless the caller
# has written or sent BEGIN.
Readable: TypeAlias = Database | TransactionView


def reading(
    source: Readable, *, consistent: bool = False
) -> AbstractContextManager[TransactionView]:
    """Open a short transaction on a database, or go on with the open transaction."""
    if isinstance(source, TransactionView):
        return nullcontext(source)
    return read(source, consistent=consistent)


def row_slices(database: Readable, table: Table, **fixed: Any) -> Iterator[ColumnElement[bool]]:
    """Yield conditions that each select one slice, and together every row that matches `fixed`.

    `fixed` gives values for the first columns of the primary key.
    """
    within = and_(true(), *(table.c[name] == value for name, value in fixed.items()))
    columns = [column for column in table.primary_key if column.name not in fixed]
    key, rest = tuple_(*columns), within
    engine = database.engine if isinstance(database, Database) else database.connection.engine
    while engine.dialect.name == "sqlite":
        query = select(*columns).where(rest).order_by(*columns).offset(ROWS_A_SLICE - 1).limit(1)
        with reading(database) as stored:
            last = stored.connection.execute(query).first()
        if last is None:
            break
        yield and_(rest, key <= tuple(last))
        rest = and_(within, key > tuple(last))
    yield rest


def scene_slices(database: Database, table: Table) -> Iterator[list[str]]:
    """Yield the names of the scenes that have rows in the table, a few at a time."""
    after = ""
    while True:
        with read(database) as stored:
            scenes = next_values(stored.connection, table.c.scene, after, SCENES_A_SLICE)
        if not scenes:
            return
        yield scenes
        after = scenes[-1]


def next_values(
    connection: Connection, column: Any, after: str, most: int, *where: ColumnElement[bool]
) -> list[str]:
    """Return the next distinct values of an indexed column, with one search for each.

    SELECT DISTINCT would read every row of every value.
    """

    def following(value: Any) -> Any:
        return select(func.min(column)).where(column > value, *where).scalar_subquery()

    found = select(following(after).label("value")).cte(recursive=True)
    found = found.union_all(select(following(found.c.value)).where(found.c.value.is_not(None)))
    return [*filter(None, connection.scalars(select(found.c.value).limit(most)))]
