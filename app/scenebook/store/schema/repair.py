"""Finds and puts back triggers, functions, views and policies that another tool has dropped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, text

from scenebook.store.schema import privileges, rules
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.tables import metadata, templates

_SCHEMA = "(SELECT relnamespace FROM pg_class WHERE oid = to_regclass('prompt_templates'))"
_PRESENT = {
    "sqlite": "SELECT upper(type), name FROM sqlite_master",
    "postgresql": f"""
        SELECT 'FUNCTION', proname FROM pg_proc WHERE pronamespace = {_SCHEMA}
        UNION ALL SELECT 'VIEW', relname FROM pg_class WHERE relnamespace = {_SCHEMA}
        UNION ALL SELECT 'TRIGGER', tgname FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
          WHERE tgenabled IN ('O', 'A') AND relnamespace = {_SCHEMA}
        UNION ALL SELECT 'POLICY', polname FROM pg_policy JOIN pg_class c ON c.oid = polrelid
          WHERE relnamespace = {_SCHEMA}""",
}


class Rule(NamedTuple):
    """A FUNCTION, VIEW, TRIGGER or POLICY of ours, with the statements that create it."""

    kind: str
    name: str
    statements: list[str]


def rules_of(dialect: str, revisions: Iterable[str]) -> Iterator[Rule]:
    """Yield everything but tables and indexes that these revisions create, in their order."""
    for revision in revisions:
        for statement in rules.create_statements(dialect, revision):
            if created := rules.CREATES.search(statement):
                yield Rule(created["kind"], created["name"], [statement])
        if dialect == "sqlite":
            continue
        for table in metadata.tables_of(revision):
            if table.info.get("secret"):
                policy = privileges.policy_name(table.name)
                yield Rule("POLICY", policy, privileges.hide_from_readers(table.name))


def missing_rules(connection: Connection) -> list[Rule]:
    """Return the rules that this database should have and lacks, or has switched off."""
    dialect = connection.dialect.name
    present = {tuple(row) for row in connection.execute(text(_PRESENT[dialect]))}
    expected = rules_of(dialect, applied_revisions(connection))
    return [rule for rule in expected if (rule.kind, rule.name) not in present]


def restore_rules(connection: Connection) -> None:
    """Create the missing rules again, with the owner and the privileges that they should have."""
    if missing := missing_rules(connection):
        restoring = _on_sqlite if connection.dialect.name == "sqlite" else _on_postgres
        for statement in restoring(missing, applied_revisions(connection)):
            connection.execute(text(statement))


def _on_sqlite(missing: list[Rule], revisions: tuple[str, ...]) -> Iterator[str]:
    """Yield the SQL that restores the missing rules on SQLite.

    Every trigger is made anew, since SQLite fires them in an order set by their creation.
    """
    for rule in rules_of("sqlite", revisions):
        if rule.kind == "TRIGGER":
            yield f"DROP TRIGGER IF EXISTS {rule.name}"
        if rule.kind == "TRIGGER" or rule in missing:
            yield from rule.statements


def _on_postgres(missing: list[Rule], revisions: tuple[str, ...]) -> Iterator[str]:
    """Yield the SQL that restores the missing rules on Postgres, with their privileges."""
    names = defaultdict(list)
    for kind, name, statements in missing:
        names[kind].append(name)
        if kind == "TRIGGER":  # it may only be switched off
            table = statements[0].partition(" ON ")[2].split()[0]
            yield f"DROP TRIGGER IF EXISTS {name} ON {table}"
        yield from statements
        if kind == "VIEW":
            yield privileges.copy_rights(name, templates.name, is_view=True)
        elif kind == "FUNCTION":
            yield privileges.give_function_to_owner(name)
    if names["FUNCTION"]:
        for revision in revisions:
            script = rules.create_statements("postgresql", revision)
            yield from (statement for statement in script if "ALTER FUNCTION" in statement)
    functions = [rule.name for rule in rules_of("postgresql", revisions) if rule.kind == "FUNCTION"]
    yield privileges.close_to_web_roles(metadata.names_of("postgresql", *revisions), functions)
