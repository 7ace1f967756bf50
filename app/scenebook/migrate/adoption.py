"""Moves an application's own table of prompts into the registry, as a step of its history."""

from collections.abc import Mapping
from pathlib import Path

from alembic import op
from sqlalchemy import Connection, inspect

from scenebook.errors import ConflictError, ScenebookError
from scenebook.features.adoption import adopt
from scenebook.features.adoption.legacy_table import read_table
from scenebook.migrate.python_source import call, string
from scenebook.migrate.revisions import Host, WrittenRevision
from scenebook.migrate.runner import Runner, log
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.failures import describe
from scenebook.store.db.lock import lock_schema
from scenebook.store.db.namespaces import table_exists
from scenebook.store.schema.revisions import current_revision
from scenebook.store.schema.tables import templates


def rename_prompt_table(old: str, new: str) -> None:
    """Rename a table of yours, and the indexes that SQLAlchemy named after it.

    On SQLite too, a later failure in the revision takes this back. A `prompt_templates` that
    `scenebook adopt` has renamed already is left as it is.

    Args:
        old: The table's name.
        new: Its new name.

    Raises:
        ConflictError: `old` is scenebook's own table.
        ScenebookError: Alembic runs with `--sql`.
    """
    runner = Runner()
    connection = _online(runner)
    lock_schema(connection)
    with runner.whole():
        is_registry = old == templates.name and current_revision(connection) is not None
        if is_registry and not table_exists(connection, new):
            raise ConflictError(f"This {old} is scenebook's own, so it was not renamed.")
        if not is_registry:
            op.rename_table(old, new)
        # Or autogenerate would propose this, once the model has the new name.
        for index in inspect(connection).get_indexes(new):
            name, columns = str(index["name"]), [each for each in index["column_names"] if each]
            options = index.get("dialect_options", {})
            # One with a WHERE or an order is named by hand, and would lose that if made anew.
            is_plain = columns == index["column_names"] and not (
                index.get("column_sorting") or any(each != [] for each in options.values())
            )
            if is_plain and name == f"ix_{old}_{columns[0]}":
                op.drop_index(op.f(name), new)
                op.create_index(
                    op.f(f"ix_{new}_{columns[0]}"), new, columns, unique=index["unique"]
                )


def adopt_prompts(
    table: str,
    *,
    revision: str,
    columns: Mapping[str, str] | None = None,
    syntax: str | None = None,
    aliases: Mapping[str, str] | None = None,
) -> None:
    """Copy the prompts from a table of yours into the registry, as `scenebook adopt` does.

    An empty table adopts nothing.

    Args:
        table: The name of your table, in the same database.
        revision: The id of the calling Alembic revision.
        columns: The column for each field whose column is not found by its name.
        syntax: The template syntax of the texts.
        aliases: Each scene that is a copy of another, mapped to that other scene.

    Raises:
        ScenebookError: Alembic runs with `--sql`, which cannot read the rows.
    """
    runner = Runner()
    connection = _online(runner)
    with runner.release(f"Adopt {table}", "upgrade", revision):
        writer = ReleaseWriter("alembic", runner.message(revision))
        legacy = read_table(connection, table, columns or {})
        adopt.take_in(connection, writer, legacy, syntax, aliases or {})
    for warning in writer.impact.warnings:
        log.warning("%s", warning)


def write_adoption(
    url: str | None,
    request: adopt.AdoptionRequest,
    *,
    message: str | None = None,
    config_file: Path | None = None,
    head: str | None = None,
    dry_run: bool = False,
) -> tuple[adopt.Adoption, WrittenRevision]:
    """Write a revision that renames the table if need be, creates our tables and adopts.

    The database is only read. Returns what the revision would do to it, and the revision.
    """
    host = Host(config_file)
    with host.database(url) as database:
        adoption = adopt.preview(database, request)
        new_name = adoption.renamed_to
        options = {
            "columns": {**request.columns, **adoption.columns},
            "syntax": request.syntax,
            "aliases": dict(request.aliases),
        }
        given = {name: value for name, value in options.items() if value}
        upgrades = host.creating_tables(database)
        upgrades.append(call("adopt_prompts", new_name or request.table, keywords=given))
        downgrades = []
        if new_name:
            old, new = string(templates.name), string(new_name)
            upgrades.insert(0, f"rename_prompt_table({old}, {new})")
            downgrades = ['downgrade_prompt_schema("base")', f"rename_prompt_table({new}, {old})"]
    title = message or f"Adopt {request.table}"
    path = None if dry_run else host.write(upgrades, downgrades, title, head)
    scenes = [each.scene for each in adoption.scenes]
    return adoption, WrittenRevision(path, scenes, [], describe(database.url), host.upgrade_command)


def _online(runner: Runner) -> Connection:
    """Return the migration's connection, or raise under `--sql`."""
    if runner.connection is None:
        raise ScenebookError(
            "Adopting a table means reading its rows, which --sql cannot do. Apply this one "
            "revision with `alembic upgrade`, and print the others."
        )
    return runner.connection
