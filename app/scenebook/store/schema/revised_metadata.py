"""A `MetaData` that knows which revision brought each part, and creates the rules as well."""

from collections.abc import Collection, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, MetaData, Table, event, text
from sqlalchemy.schema import SchemaItem

from scenebook.store.db.failures import foreign_table_error
from scenebook.store.db.namespaces import in_mapped_schema, refuse_later_schema, table_exists
from scenebook.store.schema import rules
from scenebook.store.schema.additions import finishing_statements
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.rules import FIRST_REVISION, REVISIONS, SCHEMA_REVISION


@cache
def load_feature_tables() -> None:
    """Import every `features/*/tables.py`, each of which adds its tables to the metadata."""
    for file in sorted(Path(__file__).parents[2].glob("features/*/tables.py")):
        import_module(f"scenebook.features.{file.parent.name}.tables")


class RevisedMetaData(MetaData):
    """The tables of every revision. `create_all` also makes their triggers and views."""

    def __init__(self) -> None:
        super().__init__()
        event.listen(self, "before_create", _refuse_foreign_tables)
        event.listen(self, "after_create", _create_rules)
        event.listen(self, "before_drop", _drop_rules)

    def add_table(
        self,
        revision: str,
        name: str,
        *parts: SchemaItem,
        rights_of: Table,
        dumped: bool,
        secret: bool = False,
        **options: Any,
    ) -> Table:
        """Declare a table that a revision after the first creates, as that revision spells it.

        On Postgres, whoever may read or write `rights_of` may do so here, except that only
        writers see the rows of a `secret` table. A dump holds the tables that are `dumped`.
        """
        info = {"revision": revision, "dumped": dumped, "secret": secret}
        return Table(name, self, *parts, info=info | {"rights_of": rights_of.name}, **options)

    def tables_of(self, *revisions: str) -> list[Table]:
        """Return the tables that these revisions add, each after those that it refers to."""
        load_feature_tables()
        return [table for table in self.sorted_tables if revision_of(table) in revisions]

    def names_of(self, dialect: str, *revisions: str) -> list[str]:
        """Return the names of the tables and views that these revisions add."""
        views = (name for each in revisions for name in rules.created_names(dialect, each, "VIEW"))
        return [*(table.name for table in self.tables_of(*revisions)), *views]

    def create_all(self, bind: Any, tables: Any = None, *args: Any, **options: Any) -> None:
        """Create the tables if there are none.

        Applications call this at every start, so it never upgrades tables that exist.
        """
        super().create_all(bind, self._within_revision(bind, tables), *args, **options)

    def drop_all(self, bind: Any, tables: Any = None, *args: Any, **options: Any) -> None:
        super().drop_all(bind, self._within_revision(bind, tables), *args, **options)

    def _within_revision(self, bind: Any, tables: Sequence[Table] | None) -> Sequence[Table]:
        """Return the tables, less those of revisions that an existing registry has not applied."""
        own = self.tables_of(*(_revisions_in(bind) or REVISIONS))
        return own if tables is None else [table for table in tables if table in own]


def _revisions_in(bind: Any) -> tuple[str, ...]:
    """Return the revisions that a database has applied, or () if it has no registry."""
    if isinstance(bind, Engine):
        with bind.connect() as connection:
            return _revisions_in(connection)
    if isinstance(bind, Connection) and table_exists(bind, "prompt_changes"):
        return applied_revisions(bind)
    return ()


def revision_of(table: Table) -> str:
    """Return the schema revision that creates the table."""
    return str(table.info.get("revision", FIRST_REVISION))


def _refuse_foreign_tables(
    metadata: RevisedMetaData, connection: Connection, tables: Collection[Table], **_: Any
) -> None:
    """Raise if a new registry would take over a table of the application's.

    `tables` are those about to be created, so any other of our names exists already.
    """
    if metadata.tables["prompt_changes"] in tables:
        for table in (metadata.tables["prompt_templates"], *metadata.tables_of(*REVISIONS[1:])):
            if table not in tables:
                raise foreign_table_error(table.name, connection.engine.url)


def _create_rules(
    metadata: RevisedMetaData, connection: Connection, tables: Collection[Table], **_: Any
) -> None:
    """Finish a new registry with its triggers, views, privileges and revision stamp."""
    if metadata.tables["prompt_templates"] in tables:
        for revision in REVISIONS:
            added = metadata.tables_of(revision)
            _run(connection, finishing_statements(connection.dialect.name, revision, added))
        stamping = metadata.tables["prompt_schema_version"].insert()
        connection.execute(stamping.values(version_num=SCHEMA_REVISION))


def _drop_rules(
    metadata: RevisedMetaData, connection: Connection, tables: Collection[Table], **_: Any
) -> None:
    """Drop the triggers and views, unless the tables are a later schema's and so may be shared."""
    refuse_later_schema(connection)
    if metadata.tables["prompt_templates"] in tables:
        for revision in sorted(set(map(revision_of, tables)), reverse=True):
            _run(connection, rules.drop_statements(connection.dialect.name, revision))


def _run(connection: Connection, statements: list[str]) -> None:
    with in_mapped_schema(connection):
        for statement in statements:
            connection.execute(text(statement))
