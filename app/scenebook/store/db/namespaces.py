"""Decides which Postgres schema holds the registry, and keeps a deploy out of the wrong one."""

from sqlalchemy import Connection, text

from scenebook.errors import ConflictError
from scenebook.store.db.failures import describe

# Where a table's name leads, if that is another registry than the one in the first schema.
_IN_LATER_REGISTRY = """SELECT current_schema(), n.nspname FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname <> current_schema()
  JOIN pg_class w ON w.relnamespace = n.oid AND w.relname = 'prompt_writer'
  WHERE c.oid = to_regclass({})"""
_FURTHER_ALONG = _IN_LATER_REGISTRY.format("'prompt_changes'")
_IN_ANOTHER_REGISTRY = text(_IN_LATER_REGISTRY.format(":name"))

# For printed SQL, which cannot look first.
REFUSE_LATER_SCHEMA = f"""DO $$ BEGIN IF EXISTS ({_FURTHER_ALONG}) THEN
  RAISE 'scenebook''s tables are not in the first schema of the search_path, but in a later one'
  USING HINT = 'SET search_path to the one schema that is meant.';
END IF; END $$"""


def refuse_later_schema(connection: Connection) -> None:
    """Refuse to deploy if the search path's first schema has no registry and a later one has.

    Prompts would go live in the later one, and new tables would hide it from running processes.
    """
    if connection.dialect.name == "sqlite":
        return
    for first, later in connection.execute(text(_FURTHER_ALONG)).all():
        raise ConflictError(
            f"The search_path in {describe(connection.engine.url)} begins with the schema "
            f"{first!r}, which has no registry, and goes on to {later!r}, which has one. Nothing "
            "was changed. Name one schema alone: end the URL with "
            f"?options=-csearch_path={later} to use that registry, or with "
            f"?options=-csearch_path={first} to start another. An engine or an env.py can say it "
            "with schema_translate_map={None: SCHEMA}."
        )


def is_in_another_registry(connection: Connection, name: str) -> bool:
    """Return whether this table's name leads to a registry further along the search path."""
    return connection.dialect.name != "sqlite" and bool(
        connection.scalar(_IN_ANOTHER_REGISTRY, {"name": name})
    )
