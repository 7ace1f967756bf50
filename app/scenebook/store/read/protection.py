"""Reads which scenes are protected."""

from sqlalchemy import Connection, select

from scenebook.store.read.view import scope_of
from scenebook.store.schema.tables import protections
from scenebook.store.schema.upgrades import has_table


def read_protections(connection: Connection) -> dict[str, int]:
    """Return each protected pattern, with the last release made before it was protected."""
    if not has_table(connection, protections):
        return {}
    query = select(protections).order_by(protections.c.pattern)
    rows, scope = connection.execute(query), scope_of(connection)
    return {row.pattern: row.after_release for row in rows if not scope or scope.sees(row.pattern)}
