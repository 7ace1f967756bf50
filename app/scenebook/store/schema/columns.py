"""Column types that behave alike on SQLite and Postgres."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    DateTime,
    Dialect,
    TypeDecorator,
    false,
    func,
    or_,
)

from scenebook.prompts.content import dump_json


class JsonText(str):
    """JSON that is already written out, to be stored as it is."""

    __slots__ = ()


def as_json_text(value: Any) -> str:
    """Return a value as the JSON text to store."""
    return str(value) if isinstance(value, JsonText) else dump_json(value)


class ReadableJson(TypeDecorator[Any]):
    """A JSON column that keeps the order of keys, and leaves non-ASCII text readable.

    On Postgres it is `json` and never `jsonb`, as key order changes what a model writes.
    """

    impl = JSON
    cache_ok = True
    should_evaluate_none = True  # None clears a column; only leaving it out inherits

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], str | None]:
        return lambda value: None if value is None else as_json_text(value)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any] | None:
        if dialect.name != "sqlite":
            return super().result_processor(dialect, coltype)

        def read(stored: Any) -> Any:
            # SQLite takes any text, and one malformed row must not stop its siblings loading.
            try:
                return json.loads(stored) if isinstance(stored, str) else stored
            except ValueError:
                return JsonText(stored)

        return read


class UtcTime(TypeDecorator[datetime]):
    """A time column that stores UTC, and always returns a time with its zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def holds_any(
    connection: Connection, columns: Iterable[ColumnElement[Any]], texts: Sequence[str]
) -> ColumnElement[bool]:
    """Return the SQL condition that one of the columns contains one of the texts.

    LIKE would not do: on SQLite it ignores letter case, and refuses a pattern of over 50 KB.
    """
    position = func.instr if connection.dialect.name == "sqlite" else func.strpos
    return or_(false(), *(position(column, text) > 0 for column in columns for text in texts))
