"""Runs the registry's migrations, for the `alembic` command and for `init_database`."""

from logging.config import fileConfig
from typing import Any

from alembic import context
from alembic.runtime.migration import MigrationContext, MigrationInfo
from alembic.util import CommandError
from sqlalchemy import Connection

from scenebook import ScenebookError, metadata
from scenebook.migrate.schema import CONSENT, has_consent
from scenebook.store.db.database import Database
from scenebook.store.db.namespaces import refuse_later_schema
from scenebook.store.db.urls import read_url
from scenebook.store.schema import upgrades
from scenebook.store.schema.rules import REVISIONS, up_to
from scenebook.store.schema.tables import schema_version
from scenebook.store.transaction import connect


def is_ours(name: str | None, type_: str, parent_names: object) -> bool:
    """Keeps autogenerate away from the tables of the host, whose database this is."""
    return type_ != "table" or name in metadata.tables


def run_migrations(stored: dict[str, dict[str, int]] | None, **where: Any) -> None:
    """`stored` has the rows of each revision's tables; for `--sql` they are not known."""

    def refuse_loss(ctx: MigrationContext, step: MigrationInfo, **_: Any) -> None:
        """Alembic tells of a step only afterwards, but before the one transaction commits."""
        undoes = step.is_migration and not step.is_upgrade and step.up_revision_id in REVISIONS
        if undoes and not (config.attributes.get("drop_data") or has_consent(ctx)):
            upgrades.refuse_loss(None if stored is None else stored[step.up_revision_id], CONSENT)

    context.configure(
        target_metadata=metadata,
        version_table=schema_version.name,
        include_name=is_ours,
        transactional_ddl=True,
        on_version_apply=refuse_loss,
        **where,
    )
    with context.begin_transaction():
        context.run_migrations()


def run_online(connection: Connection) -> None:
    refuse_later_schema(connection)
    upgrades.lock_schema(connection)
    upgrades.check_ownership(connection, context.script)
    current = upgrades.current_revision(connection, context.script)
    applied = up_to(current) if current else ()
    stored = {each: upgrades.stored_rows(connection, [each]) for each in applied}
    run_migrations(stored, connection=connection)


config = context.config
if "connection" in config.attributes:
    run_online(config.attributes["connection"])
else:
    if config.config_file_name:
        fileConfig(config.config_file_name, disable_existing_loggers=False)
    url = config.get_main_option("sqlalchemy.url")
    try:
        if context.is_offline_mode():
            run_migrations(None, url=read_url(url), literal_binds=True)
        else:
            with Database(url) as database, connect(database) as connection:
                run_online(connection)
    except ScenebookError as error:
        raise CommandError(str(error)) from None
