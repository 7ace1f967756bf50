"""Decides which Postgres schema holds the registry, and keeps a deploy out of the wrong one.

It is the one that `schema_translate_map` gives for None, or else the one that the search path leads
to. SQLAlchemy follows that map only in the statements that it builds, so SQL that is written out
must go through `own_sql`, or run inside `in_mapped_schema`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from sqlalchemy import Connection, Engine, TextClause, inspect, text
from sqlalchemy.exc import SQLAlchemyError

from scenebook.errors import ConflictError, StoreError
from scenebook.store.db.failures import AccessDeniedError, describe

_OUR_NAME = re.compile(r"(?<!['.:\w])(?=prompt_[a-z])")
_SET_PATH = text("SELECT set_config('search_path', :path, :for_transaction)")

# Where a table's name leads, if that is another registry than the one in the first schema.
_IN_LATER_REGISTRY = """SELECT current_schema(), n.nspname FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname <> current_schema()
  JOIN pg_class w ON w.relnamespace = n.oid AND w.relname = 'prompt_writer'
  WHERE c.oid = to_regclass({})"""
_FURTHER_ALONG = _IN_LATER_REGISTRY.format("'prompt_changes'")
_IN_ANOTHER_REGISTRY = text(_IN_LATER_REGISTRY.format(":name"))

_IN_USE = """SELECT (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid = to_regclass('prompt_changes'))"""

# The events of an engine in which applications set the search path, beside those of its pool.
PATH_EVENTS = ("engine_connect", "begin")

# A cheap first look, for a statement that is sent anyway.
FIRST_SCHEMA_IS_BARE = "to_regclass(quote_ident(current_schema()) || '.prompt_writer') IS NULL"

# For printed SQL, which cannot look first.
REFUSE_LATER_SCHEMA = f"""DO $$ BEGIN IF EXISTS ({_FURTHER_ALONG}) THEN
  RAISE 'scenebook''s tables are not in the first schema of the search_path, but in a later one'
  USING HINT = 'SET search_path to the one schema that is meant.';
END IF; END $$"""


def mapped_schema(bind: Engine | Connection) -> str | None:
    """Return the schema in which `schema_translate_map` puts tables that name none."""
    schemas = bind.get_execution_options().get("schema_translate_map")
    schema: str | None = schemas.get(None) if schemas else None
    if schema and bind.dialect.name == "sqlite":
        if schema != "main":
            raise StoreError(
                f"schema_translate_map leads to {schema!r}, and on SQLite a registry cannot be in "
                "an attached database. Give scenebook an engine for that file itself."
            )
        return None
    return schema


def quoted_schema(schema: str) -> str:
    return '"' + schema.replace('"', '""') + '"'


def with_schema(sql: str, schema: str | None) -> str:
    """Put the schema before each `prompt_*` table and function of SQL that has no values in it."""
    if schema is None:
        return sql
    return _OUR_NAME.sub(lambda _: f"{quoted_schema(schema)}.", sql)


def own_sql(connection: Connection, sql: str) -> TextClause:
    """Return SQL about our tables as a statement that follows the connection's map."""
    return statement_in(sql, mapped_schema(connection))


@lru_cache(maxsize=256)
def statement_in(sql: str, schema: str | None) -> TextClause:
    """Return SQL about our tables as a statement on the tables of this schema."""
    return text(with_schema(sql, schema and schema.replace(":", r"\:")))


def table_exists(connection: Connection, name: str) -> bool:
    """Return whether there is a table or a view of this name where the registry's would be."""
    return inspect(connection).has_table(name, mapped_schema(connection))


def enter_mapped_schema(connection: Connection) -> None:
    """Make the mapped schema the whole search path, until the transaction ends."""
    if schema := mapped_schema(connection):
        name = quoted_schema(schema).replace(":", r"\:")
        connection.execute(text(f"SET LOCAL search_path = {name}"))


@contextmanager
def in_mapped_schema(connection: Connection | None) -> Iterator[None]:
    """Make the mapped schema the whole search path for a block, and then put the path back."""
    if connection is None or (schema := mapped_schema(connection)) is None:
        yield
        return
    before = connection.scalar(text("SELECT current_setting('search_path')"))
    scope = {"for_transaction": not autocommits(connection)}
    connection.execute(_SET_PATH, {"path": quoted_schema(schema), **scope})
    try:
        yield
    finally:
        with suppress(SQLAlchemyError):  # the transaction has failed, and its rollback does this
            connection.execute(_SET_PATH, {"path": before, **scope})


def autocommits(connection: Connection) -> bool:
    """Return whether the driver commits each statement by itself."""
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


def refuse_later_schema(connection: Connection) -> None:
    """Refuse to deploy or drop if the search path's first schema has no registry and a later has.

    Prompts would go live in the later one, and new tables would hide it from running processes.
    """
    if refusal := _about_later_schema(connection, "Nothing was changed."):
        raise ConflictError(refusal)


def later_schema_warning(connection: Connection) -> str | None:
    """Return a warning if the registry in use is not in the search path's first schema.

    An edit is not refused: it changes the registry that its connection reads, and an application
    may keep shared tables in a later schema on purpose.
    """
    return _about_later_schema(connection, "Changes go to that one, for everyone who reads it.")


def _about_later_schema(connection: Connection, result: str) -> str | None:
    """Return the two schemas, the `result` and the way out, or None if there is no doubt."""
    if connection.dialect.name == "sqlite" or mapped_schema(connection):
        return None
    if (schemas := connection.execute(text(_FURTHER_ALONG)).first()) is None:
        return None
    first, later = schemas
    return (
        f"The search_path in {describe(connection.engine.url)} begins with the schema {first!r}, "
        f"which has no registry, and goes on to {later!r}, which has one. {result} Name one schema "
        f"alone: end the URL with ?options=-csearch_path={later} to use that registry, or with "
        f"?options=-csearch_path={first} to start another. An engine or an env.py can say it "
        "with schema_translate_map={None: SCHEMA}."
    )


def refuse_listeners_schema(engine: Engine) -> None:
    """Refuse an engine whose listeners lead to another registry than its bare connections do.

    A reader has a bare connection. It cannot follow the listeners, which may choose by request.
    """
    if engine.dialect.name == "sqlite" or mapped_schema(engine):
        return
    if not any(getattr(engine.dispatch, name) for name in PATH_EVENTS):
        return
    pooled = engine.pool.recreate().connect()
    try:
        (cursor := pooled.cursor()).execute(_IN_USE)
        bare = chosen = cursor.fetchall()[0][0]
        pooled.rollback()
        with suppress(Exception):  # a listener may need a request, and there is none here
            chosen = Connection(engine, pooled).scalar(text(_IN_USE))
    finally:
        pooled.invalidate()
    if chosen and chosen != bare:
        raise AccessDeniedError(
            f"A listener of this engine leads to the registry in the schema {chosen!r}, but a "
            "Registry reads without such listeners. Give it "
            f"engine.execution_options(schema_translate_map={{None: {chosen!r}}})."
        )


def is_in_another_registry(connection: Connection, name: str) -> bool:
    """Return whether this table's name leads to a registry further along the search path."""
    return connection.dialect.name != "sqlite" and bool(
        connection.scalar(_IN_ANOTHER_REGISTRY, {"name": name})
    )
