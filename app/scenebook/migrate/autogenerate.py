"""Keeps a host's autogenerate from proposing to drop, or otherwise change, our tables."""

from collections.abc import Mapping
from functools import cache, partial
from itertools import takewhile
from typing import Any

from alembic import context
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import UpgradeOps

from scenebook.migrate.runner import log
from scenebook.store.schema import upgrades
from scenebook.store.schema.repair import rules_of
from scenebook.store.schema.revised_metadata import load_feature_tables, revision_of
from scenebook.store.schema.revisions import MARKERS
from scenebook.store.schema.rules import FIRST_REVISION, REVISIONS
from scenebook.store.schema.tables import metadata, schema_version


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """Hide scenebook's tables from Alembic's autogenerate.

    Pass it in env.py, as `context.configure(include_name=include_name)`. Alembic gives the
    arguments.

    Returns:
        False for a table of scenebook's, and True for anything else.
    """
    load_feature_tables()
    table = metadata.tables.get(name or "") if type_ == "table" else None
    if table is None or revision_of(table) == FIRST_REVISION:
        return table is None
    try:
        connection = context.get_bind()
    except Exception:  # outside an env.py, Alembic's proxy raises errors of several kinds
        return False
    return not upgrades.has_table(connection, table)  # until the upgrade, the name is the host's


def leave_out_own_tables(comparison: AutogenContext, upgrade_ops: UpgradeOps) -> None:
    """Remove the operations on our tables, and on our triggers, functions, views and policies.

    They are ours in each schema that has our version table.
    """
    if comparison.migration_context.version_table == schema_version.name:
        return  # the registry's own history

    @cache
    def own_names(schema: str | None) -> set[tuple[str, str]]:
        has = partial(comparison.inspector.has_table, schema=schema)
        applied = list(takewhile(lambda each: has(MARKERS[each]), REVISIONS))
        names = {("TABLE", table.name) for table in metadata.tables_of(*applied)}
        return names | {(rule.kind, rule.name) for rule in rules_of("postgresql", applied)}

    def is_ours(operation: Any) -> bool:
        """Return whether an operation touches a table or other object of scenebook's."""
        if name := getattr(operation, "table_name", None):
            return ("TABLE", name) in own_names(getattr(operation, "schema", None))
        # alembic-utils drops every entity that the application has not declared.
        entity: Any = getattr(operation, "target", None)
        if type(operation).__name__ != "DropOp" or not hasattr(entity, "signature"):
            return False
        names = own_names(entity.schema)
        if entity.type_ == "grant_table":
            return ("TABLE", entity.table) in names or ("VIEW", entity.table) in names
        return (entity.type_.upper(), entity.signature.partition("(")[0]) in names

    if any(map(is_ours, upgrade_ops.ops)):
        upgrade_ops.ops = [operation for operation in upgrade_ops.ops if not is_ours(operation)]
        log.info("Whatever is scenebook's among the names above is left as it is")
