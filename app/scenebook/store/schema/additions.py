"""Creates and drops the tables and indexes of each schema revision after the first.

A revision declares its tables here, apart from `scenebook.metadata`, so that a change to today's
tables cannot change what a released revision creates.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Column, Index, MetaData, Table, Text
from sqlalchemy.schema import CreateIndex, CreateTable, DropIndex, DropTable, SchemaItem

from scenebook.store.db.lock import remembered
from scenebook.store.schema import privileges, revisions, rules

if TYPE_CHECKING:
    from alembic.runtime.migration import MigrationContext


def key(name: str, type_: Any = Text) -> Column[Any]:
    """Return a column of the primary key, which the database does not number."""
    return Column(name, type_, primary_key=True, autoincrement=False)


def required(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_, nullable=False)


def optional(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_)


class Additions:
    """The tables and indexes that one revision adds.

    Its views and triggers are in `sql/REVISION_*.sql`. On Postgres the new tables are closed to
    the web's roles, and so are the older ones in `also_close`.
    """

    def __init__(self, revision: str, *, also_close: Iterable[str] = ()) -> None:
        self._revision = revision
        self._also_close = also_close
        self._metadata = MetaData()
        self._indexes: list[Index] = []

    def table(
        self, name: str, *parts: SchemaItem, rights_of: str, secret: bool = False, **options: Any
    ) -> None:
        """Declare a table. `rights_of` and `secret` are as in `RevisedMetaData.add_table`."""
        info = {"rights_of": rights_of, "secret": secret}
        self._indexes += Table(name, self._metadata, *parts, info=info, **options).indexes

    def index(self, name: str, table: str, *columns: str, **options: Any) -> None:
        """Declare an index on a table of an earlier revision."""
        earlier = Table(table, MetaData(), *map(Column, columns))
        self._indexes.append(Index(name, *earlier.c, **options))

    def create(self, context: "MigrationContext") -> None:
        """Create everything that the revision adds. This is the revision's `upgrade`."""
        dialect, tables = context.dialect.name, self._metadata.sorted_tables
        if context.bind is not None and not context.as_sql:
            remembered(context.bind).clear()
            views = rules.created_names(dialect, self._revision, "VIEW")
            revisions.check_names_free(context.bind, [*(table.name for table in tables), *views])
        for table in tables:
            context.execute(CreateTable(table))
        for index in self._sorted_indexes():
            context.execute(CreateIndex(index))
        for statement in finishing_statements(dialect, self._revision, tables, self._also_close):
            context.execute(statement)

    def drop(self, context: "MigrationContext") -> None:
        """Drop everything that the revision added. This is the revision's `downgrade`."""
        if context.bind is not None and not context.as_sql:
            remembered(context.bind).clear()
        for statement in rules.drop_statements(context.dialect.name, self._revision):
            context.execute(statement)
        for index in self._sorted_indexes():
            context.execute(DropIndex(index, if_exists=True))
        for table in reversed(self._metadata.sorted_tables):
            context.execute(DropTable(table, if_exists=True))

    def _sorted_indexes(self) -> list[Index]:
        return sorted(self._indexes, key=lambda index: str(index.name))


def finishing_statements(
    dialect: str, revision: str, tables: Sequence[Table], also_close: Iterable[str] = ()
) -> list[str]:
    """Return the SQL that follows a revision's new tables: its views, triggers and privileges."""
    statements = rules.create_statements(dialect, revision)
    if dialect == "sqlite" or revision == rules.FIRST_REVISION:
        return statements
    for table in tables:
        counted = table.autoincrement_column
        serial = None if counted is None else counted.name
        statements.append(
            privileges.copy_rights(table.name, table.info["rights_of"], serial=serial)
        )
        if table.info["secret"]:
            statements += privileges.hide_from_readers(table.name)
    for view in rules.created_names(dialect, revision, "VIEW"):
        statements.append(privileges.copy_rights(view, "prompt_templates", is_view=True))

    def all_so_far(kind: str) -> list[str]:
        return [
            n for each in rules.up_to(revision) for n in rules.created_names(dialect, each, kind)
        ]

    relations = [*sorted([*also_close, *(table.name for table in tables)]), *all_so_far("VIEW")]
    return [*statements, privileges.close_to_web_roles(relations, all_so_far("FUNCTION"))]
