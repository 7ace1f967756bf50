"""Finds which schema revision a database is at."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from scenebook.store.db.failures import foreign_table_error
from scenebook.store.db.namespaces import is_in_another_registry, own_sql, table_exists
from scenebook.store.schema.rules import REVISIONS, up_to

if TYPE_CHECKING:
    from alembic.script import ScriptDirectory

VERSION_TABLE = "prompt_schema_version"
# A table that each revision creates, for a database whose stamp does not tell.
MARKERS = {
    "0001": VERSION_TABLE,
    "0002": "prompt_schema_compatibility",
    "0003": "prompt_release_marks",
}

_PACKAGE = Path(__file__).parents[2]
# In the wheel; or, for an editable install, at the top of the checkout.
MIGRATIONS = _PACKAGE / "migrations"
if not MIGRATIONS.is_dir():
    MIGRATIONS = _PACKAGE.parent.parent / "migrations"

_STAMPS = f"SELECT version_num FROM {VERSION_TABLE}"


@cache
def script_directory() -> "ScriptDirectory":
    from alembic.script import ScriptDirectory  # slow to import, and seldom needed

    return ScriptDirectory(str(MIGRATIONS))


def current_revision(connection: Connection, script: "ScriptDirectory | None" = None) -> str | None:
    """Return the revision of the tables, which may be one that this code does not know."""
    if not table_exists(connection, VERSION_TABLE):
        return None
    heads: set[str] = set(connection.scalars(own_sql(connection, _STAMPS)))
    if not heads <= {*REVISIONS}:  # a clone's own history can hold revisions that publish prompts
        script = script or script_directory()
        if unknown := heads - {each.revision for each in script.walk_revisions()}:
            return max(unknown)
        applied = script.iterate_revisions(tuple(heads), "base")
        heads = {each.revision for each in applied if each.revision in REVISIONS}
    return max(heads, default=None)


def applied_revisions(connection: Connection) -> tuple[str, ...]:
    """Return the revisions, of those that this code knows, whose tables the database has."""
    revision = current_revision(connection)
    if revision is None:
        return ()
    if revision in REVISIONS:
        return up_to(revision)
    # A later release's stamp, or that of a prompt revision which only a clone has.
    return tuple(each for each in REVISIONS if table_exists(connection, MARKERS[each]))


def check_names_free(connection: Connection, names: Iterable[str]) -> None:
    """Refuse to create tables or views where the application has one of the same name."""
    for name in names:
        is_taken = name != VERSION_TABLE and table_exists(connection, name)
        if is_taken and not is_in_another_registry(connection, name):
            raise foreign_table_error(name, connection.engine.url)
