"""Runs SQL in the migration that Alembic has under way, or prints it for `--sql`."""

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from alembic import op
from alembic.util import CommandError
from sqlalchemy import Connection, CursorResult, text

from scenebook.errors import ScenebookError, StoreError
from scenebook.migrate.literals import literal
from scenebook.store.db import lock, namespaces
from scenebook.store.schema.rules import SCHEMA_REVISION
from scenebook.store.schema.tables import writer

# The stock env.py switches off every logger that is not beneath one named in alembic.ini.
log = logging.getLogger("alembic.scenebook")

_PARAMETER = re.compile(r":([a-z_]+)")


class Runner:
    """Runs statements in the current migration.

    Under `--sql`, `connection` is None and it prints.
    """

    def __init__(self) -> None:
        try:
            self.context = op.get_context()
        except (AttributeError, NameError):
            raise ScenebookError(
                "The functions of scenebook.migrate work only in the upgrade() or downgrade() of "
                "an Alembic revision. Elsewhere, use Registry.edit() or init_database()."
            ) from None
        self.dialect = self.context.dialect.name
        if self.dialect not in ("sqlite", "postgresql"):
            raise StoreError(f"scenebook runs on SQLite and Postgres, not on {self.dialect!r}.")
        self.connection: Connection | None = None if self.context.as_sql else self.context.bind
        encoding = self.context.opts.get("output_encoding") or getattr(
            self.context.output_buffer, "encoding", None
        )
        self._ascii_only = codecs.lookup(encoding or "utf-8").name != "utf-8"
        if self.connection is not None:
            namespaces.refuse_later_schema(self.connection)
        elif self.dialect == "postgresql":
            self.print(f"{namespaces.REFUSE_LATER_SCHEMA};")

    def run(self, sql: str, **values: str | None) -> CursorResult[tuple[str]] | None:
        """Run a statement and return its result, or print it with the values filled in."""
        if self.connection is not None:
            return self.connection.execute(text(_PARAMETER.sub(r"CAST(:\1 AS text)", sql)), values)
        self.print(_PARAMETER.sub(lambda found: self._literal(values[found[1]]), sql) + ";")
        return None

    def warn_if(self, condition: str, warning: str, **values: str | None) -> None:
        """Log a warning if an SQL condition holds.

        Under `--sql` the warning is a row, which psql or sqlite3 prints.
        """
        found = self.run(f"SELECT :warning AS warning WHERE {condition}", warning=warning, **values)
        if found is not None and found.all():
            log.warning("%s", warning)

    def print(self, sql: str) -> None:
        self.context.impl.static_output(sql)

    @contextmanager
    def release(self, title: str, verb: str, revision: str | None) -> Iterator[None]:
        """Take the writers' lock, and credit the block's changes to the revision."""
        if self.connection is None:
            self.print(
                f"-- {title.encode('ascii', 'replace').decode() if self._ascii_only else title}"
            )
        elif not namespaces.table_exists(self.connection, writer.name):
            raise StoreError(
                "This database has no scenebook tables. Call "
                f'upgrade_prompt_schema("{SCHEMA_REVISION}") first, here or in an earlier revision.'
            )
        else:
            lock.lock_writers(self.connection)
        cause = f"{verb} {revision}" if revision else "migration"
        with self.whole():
            if self.connection is None and self.dialect == "postgresql":
                self.run("SET LOCAL client_encoding = 'UTF8'")
            credit = {"actor": "alembic", "note": self.message(revision), "cause": cause}
            self.run(lock.OPEN_IN_SCRIPT[self.dialect], **credit)
            try:
                yield
            except ScenebookError:  # a refusal, which leaves the transaction usable
                self.run(lock.CLOSE[self.dialect])
                raise
            self.run(lock.CLOSE[self.dialect])

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Make the block one step: all or nothing in printed SQL, and in the mapped schema online.

        Alembic prints no BEGIN for SQLite unless asked to, and a savepoint works either way.
        """
        saved = self.connection is None and self.dialect == "sqlite"
        if saved:
            self.run("SAVEPOINT scenebook")
        with namespaces.in_mapped_schema(self.connection):
            yield
        if saved:
            self.run("RELEASE scenebook")

    def _literal(self, value: str | None) -> str:
        return literal(value, self.dialect, ascii_only=self._ascii_only)

    def message(self, revision: str | None) -> str:
        """Return the title of one of the host's revisions, or ""."""
        with suppress(CommandError):
            if revision and self.context.script:
                return self.context.script.get_revision(revision).doc
        return ""
