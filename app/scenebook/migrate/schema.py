"""Creates and drops the registry's tables from inside a host's revision.

The registry's own revisions are called directly, on the host's `op`. A second Alembic environment
would remove the host's proxies when it ended.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import StringIO

from alembic import op
from alembic.runtime.migration import MigrationContext
from sqlalchemy.schema import CreateTable, DropTable

from scenebook.errors import ScenebookError, quoted
from scenebook.migrate.runner import Runner, log
from scenebook.store.db.lock import lock_for_ddl
from scenebook.store.schema import upgrades
from scenebook.store.schema.revisions import applied_revisions, script_directory
from scenebook.store.schema.rules import FIRST_REVISION, REVISIONS, up_to
from scenebook.store.schema.tables import metadata, schema_version

CONSENT = "Run `alembic -x drop_data=yes downgrade ...`"

_CREATE = re.compile(r"^CREATE (TABLE|(?:UNIQUE )?INDEX|VIEW|TRIGGER) (?!IF )", re.MULTILINE)
_INSERT = re.compile(r"^INSERT INTO", re.MULTILINE)


def upgrade_prompt_schema(revision: str) -> None:
    """Create scenebook's tables, or upgrade them to one of their own revisions.

    Tables that are there already, as after `scenebook init`, are left as they are.

    Args:
        revision: A revision of scenebook's tables, such as "0003", and not one of your own.

    Raises:
        StoreError: A table of yours has the name of one of scenebook's.
    """
    runner = Runner()
    wanted = _applied_at(revision)
    if runner.context.version_table == schema_version.name:
        return  # the registry's own history, whose earlier revisions have done this
    if runner.connection is None:
        runner.print("-- Create or upgrade scenebook's tables, unless that has been done")
        with runner.whole():
            for each in wanted:
                _print_guarded(runner, each, partial(_upgrade, runner, each), _before(each))
        return
    applied = _lock_and_read(runner)
    with runner.whole():
        for each in wanted[len(applied) :]:
            if applied:
                lock_for_ddl(runner.connection)  # which says whom it waits for, as DDL would not
            _upgrade(runner, each)


def downgrade_prompt_schema(revision: str, *, drop_data: bool = False) -> None:
    """Take scenebook's tables down to one of their own revisions.

    Args:
        revision: The revision to keep, such as "0002". "base" drops the tables.
        drop_data: Allow rows to be lost. `-x drop_data=yes` on Alembic's command line does the
            same.

    Raises:
        ConflictError: Rows would be lost, and that was not allowed.
    """
    runner = Runner()
    kept = _applied_at(revision)
    if runner.context.version_table == schema_version.name:
        return
    connection = runner.connection
    applied = REVISIONS if connection is None else _lock_and_read(runner)
    undone = applied[len(kept) :]
    if not undone:
        if applied:
            log.warning("The prompt tables are not past revision %s, so they stay.", revision)
        return
    if connection is not None:
        upgrades.require_known_revision(connection)
    if not (drop_data or has_consent(runner.context)):
        rows = None if connection is None else upgrades.stored_rows(connection, undone)
        upgrades.refuse_loss(rows, f"{CONSENT}, or pass drop_data=True,")
    with runner.whole():
        for each in reversed(undone):
            if connection is None and each != FIRST_REVISION:
                _print_guarded(runner, each, partial(_downgrade, runner, each), each)
            else:
                _downgrade(runner, each)


def has_consent(context: MigrationContext) -> bool:
    """Return whether Alembic's command line says that rows may be lost."""
    environment = context.environment_context
    arguments = environment.get_x_argument(as_dictionary=True) if environment else {}
    return arguments.get("drop_data", "").lower() in ("yes", "true")


def _applied_at(revision: str) -> tuple[str, ...]:
    """Return the revisions that tables at this revision have applied. "base" has none."""
    if revision not in ("base", *REVISIONS, "head"):
        raise ScenebookError(
            f"scenebook's tables have no revision {revision!r}. Name one of "
            f"{quoted(['base', *REVISIONS])}, not a revision of your own."
        )
    return () if revision == "base" else up_to(revision)


def _before(revision: str) -> str | None:
    """Return the revision before this one, or None for the first."""
    return None if revision == FIRST_REVISION else up_to(revision)[-2]


def _lock_and_read(runner: Runner) -> tuple[str, ...]:
    """Take the schema lock, and return the revisions that the tables have applied."""
    assert runner.connection is not None
    upgrades.lock_schema(runner.connection)
    upgrades.check_ownership(runner.connection)
    return applied_revisions(runner.connection)


def _upgrade(runner: Runner, revision: str) -> None:
    """Apply one of the registry's own revisions, and stamp the version table."""
    with _own_names(runner):
        if revision == FIRST_REVISION:
            op.execute(CreateTable(schema_version, if_not_exists=True))
        script_directory().get_revision(revision).module.upgrade()
    if before := _before(revision):
        _stamp(runner, before, revision)
    else:
        runner.run(
            "INSERT INTO prompt_schema_version (version_num) SELECT :revision\n"
            "WHERE NOT EXISTS (SELECT 1 FROM prompt_schema_version)",
            revision=revision,
        )


def _downgrade(runner: Runner, revision: str) -> None:
    """Take back one of the registry's own revisions, and stamp the version table."""
    with _own_names(runner):
        script_directory().get_revision(revision).module.downgrade()
    if before := _before(revision):
        _stamp(runner, revision, before)
    else:
        op.execute(DropTable(schema_version))


def _stamp(runner: Runner, old: str, new: str) -> None:
    """Move the version table from one revision to another."""
    stamping = "UPDATE prompt_schema_version SET version_num = :new WHERE version_num = :old"
    stamped = runner.run(stamping, old=old, new=new)
    if stamped is not None and not stamped.rowcount:
        raise ScenebookError(
            "scenebook's own Alembic history has revisions of yours in this database. Move its "
            "tables with `scenebook init` instead."
        )


def _print_guarded(
    runner: Runner, revision: str, step: Callable[[], None], due_at: str | None
) -> None:
    """Print a step's SQL so that it does nothing unless the tables are at revision `due_at`.

    None stands for no tables. Printed SQL cannot look first, so it must carry this condition.
    """
    with _printed(runner) as buffer:
        step()
    sql = buffer.getvalue().strip()
    if runner.dialect == "sqlite":  # which has no IF, so each statement must bear repeating
        _refuse_foreign_names(runner, revision)
        sql = _INSERT.sub("INSERT OR IGNORE INTO", sql)
        runner.print(_CREATE.sub(r"CREATE \1 IF NOT EXISTS ", sql))
        return
    due = _is_at(due_at) if due_at else "to_regclass('prompt_schema_version') IS NULL"
    runner.print(f"DO $scenebook$ BEGIN IF {due} THEN\n\n{sql}\n\nEND IF; END $scenebook$;")


def _refuse_foreign_names(runner: Runner, revision: str) -> None:
    """Print SQL that stops an SQLite script if a name of this revision is already taken."""
    before = _before(revision)
    is_before = (
        _is_at(before)
        if before
        else "NOT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'prompt_schema_version')"
    )
    names = quoted(metadata.names_of("sqlite", revision))
    runner.run(
        "CREATE TEMP TABLE scenebook_check (taken CONSTRAINT\n"
        f"""  "a table with a name of revision {revision} is not scenebook's; """
        'scenebook init --dry-run says which" CHECK (NOT taken))'
    )
    runner.run(
        f"INSERT INTO scenebook_check SELECT {is_before}\n"
        f"  AND EXISTS (SELECT 1 FROM sqlite_master WHERE lower(name) IN ({names}))"
    )
    runner.run("DROP TABLE scenebook_check")


def _is_at(revision: str) -> str:
    return f"EXISTS (SELECT 1 FROM prompt_schema_version WHERE version_num = '{revision}')"


@contextmanager
def _printed(runner: Runner) -> Iterator[StringIO]:
    """Capture the SQL that the block would print."""
    impl = runner.context.impl
    original, impl.output_buffer = impl.output_buffer, (buffer := StringIO())
    try:
        yield buffer
    finally:
        impl.output_buffer = original


@contextmanager
def _own_names(runner: Runner) -> Iterator[None]:
    """Keep `op` from renaming our constraints by the host's naming convention, for a block."""
    options = runner.context.opts
    hosts, options["target_metadata"] = options.get("target_metadata"), None
    try:
        yield
    finally:
        options["target_metadata"] = hosts
