"""The triggers and views through which the database keeps the rules for every writer."""

import re
from pathlib import Path

from scenebook.store.schema.privileges import close_to_web_roles

FIRST_REVISION = "0001"
REVISIONS = (FIRST_REVISION, "0002", "0003")
SCHEMA_REVISION = REVISIONS[-1]

CREATES = re.compile(r"^CREATE (?P<kind>FUNCTION|VIEW|TRIGGER) (?P<name>\w+)", re.MULTILINE)

_SQL = Path(__file__).parent / "sql"
FIRST_TABLES = (
    "prompt_templates",
    "prompt_aliases",
    "prompt_labels",
    "prompt_rollouts",
    "prompt_changes",
    "prompt_deleted",
    "prompt_seeds",
    "prompt_migrations",
    "prompt_writer",
    "prompt_tokens",
    "prompt_schema_version",
)


def create_statements(dialect: str, revision: str) -> list[str]:
    """Return the statements that create one revision's triggers, functions and views."""
    statements = _read(dialect, revision)
    if dialect != "sqlite" and revision == FIRST_REVISION:
        # Here, as the released migration takes its statements from here and is never edited.
        relations = [*FIRST_TABLES, *created_names(dialect, revision, "VIEW")]
        functions = created_names(dialect, revision, "FUNCTION")
        statements.append(close_to_web_roles(relations, functions))
    return statements


def created_names(dialect: str, revision: str, kind: str) -> list[str]:
    """Return the name of each VIEW, TRIGGER or FUNCTION that the revision creates."""
    script = "\n".join(_read(dialect, revision))
    return [each["name"] for each in CREATES.finditer(script) if each["kind"] == kind]


def drop_statements(dialect: str, revision: str) -> list[str]:
    """Return the statements that drop one revision's triggers, functions and views."""
    if dialect == "sqlite":
        kinds, ending = ("TRIGGER", "VIEW"), ""
    else:  # a function takes its triggers with it
        kinds, ending = ("FUNCTION", "VIEW"), " CASCADE"
    return [
        f"DROP {kind} IF EXISTS {name}{ending if kind == 'FUNCTION' else ''}"
        for kind in kinds
        for name in created_names(dialect, revision, kind)
    ]


def up_to(revision: str) -> tuple[str, ...]:
    """Return the revisions up to and including this one; or all, if this code does not know it."""
    return REVISIONS[: REVISIONS.index(revision) + 1] if revision in REVISIONS else REVISIONS


def _read(dialect: str, revision: str) -> list[str]:
    """Return the statements in a revision's SQL files, where blank lines separate them."""
    files = (_SQL / f"{revision}_{part}.sql" for part in (dialect, "both"))
    scripts = (file.read_text("utf-8") for file in files if file.exists())
    return [each.strip().removesuffix(";") for script in scripts for each in script.split("\n\n")]
