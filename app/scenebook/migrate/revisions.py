"""Writes the difference between scene files and a database as a revision of the host's."""

import configparser
import os
import re
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import Script, ScriptDirectory
from alembic.util import CommandError, rev_id
from sqlalchemy import Connection, inspect, select

from scenebook.errors import ConflictError, ScenebookError
from scenebook.files.folders import Loaded
from scenebook.migrate.python_source import call, docstring_text
from scenebook.prompts.content import Content
from scenebook.prompts.references import parse_reference
from scenebook.prompts.source import Entry
from scenebook.store.database import Database
from scenebook.store.failures import describe
from scenebook.store.plan import Plan
from scenebook.store.proposal import Proposal
from scenebook.store.rehearsal import rehearse
from scenebook.store.seeding import Seeding
from scenebook.store.stored import Stored
from scenebook.store.tables import SCHEMA_REVISION, migrations

_CREATES_TABLES = re.compile(
    rf"""upgrade_prompt_schema\(\s*(revision=)?["']({SCHEMA_REVISION}|head)["']"""
    r"|^from scenebook\.store import rules",  # as the registry's own history does
    re.MULTILINE,
)
_CHANGES_PROMPTS = re.compile(r"\b(publish_prompt|set_prompt_alias|remove_prompt_alias)\(")


class Difference(NamedTuple):
    """`steps` gives each name what it should be, after everything that it relies on.

    `displaced` names the edits, made in the database, that the steps would replace.
    """

    plan: Plan
    steps: dict[str, Content | str]
    displaced: tuple[str, ...]


class Host:
    """A project's Alembic history, found as the `alembic` command finds it."""

    def __init__(self, config_file: Path | None = None) -> None:
        path = config_file or Path(os.environ.get("ALEMBIC_CONFIG") or "alembic.ini")
        is_toml = path.suffix == ".toml"
        ini = path.with_name("alembic.ini") if is_toml else path
        toml = path if is_toml else path.with_name("pyproject.toml")
        if not (path.is_file() or (config_file is None and toml.is_file())):
            raise ScenebookError(
                f"There is no {str(path)!r}. Run this where you run `alembic`, name the file with "
                "--config, or start a history with `alembic init`."
            )
        with _explained():
            self._config = Config(ini, toml, cmd_opts=Namespace(quiet=True))
            self._directory = ScriptDirectory.from_config(self._config)
            self._sources = {
                script.revision: _source(script) for script in self._directory.walk_revisions()
            }

    @property
    def url(self) -> str | None:
        """The database that alembic.ini names, unless that is still the stock placeholder."""
        with _explained():
            url = self._config.file_config.get("alembic", "sqlalchemy.url", fallback="")
        return url if url.startswith(("sqlite", "postgres")) else None

    def check_applied(self, database: Database) -> None:
        """Against a database that is behind, a pending revision would be written a second time."""
        exists = database.path is None or database.path.exists()
        applied = database.transact(self._applied) if exists else set()
        for revision, source in self._sources.items():
            if revision not in applied and _CHANGES_PROMPTS.search(source):
                raise ConflictError(
                    f"The database {describe(database.url)} is not up to date: it lacks revision "
                    f"{revision}, which changes prompts. Run `alembic upgrade head` first, or "
                    "name the right database with --db."
                )

    def write(self, steps: dict[str, Content | str], message: str, head: str | None) -> Path:
        upgrades: list[str] = []
        downgrades: list[str] = []
        if not any(map(_CREATES_TABLES.search, self._sources.values())):
            upgrades.append(f'upgrade_prompt_schema("{SCHEMA_REVISION}")')
        for name, wanted in steps.items():
            if isinstance(wanted, str):
                upgrades.append(call("set_prompt_alias", name, wanted))
            else:
                fields = {
                    field: wanted.value(field)
                    for field, default in Content._field_defaults.items()
                    if getattr(wanted, field) != default
                }
                upgrades.append(call("publish_prompt", name, keywords=fields))
            downgrades.insert(0, call("rollback_prompt", name))
        functions = sorted({each.partition("(")[0] for each in upgrades + downgrades})
        parts = {
            "imports": f"from scenebook.migrate import {', '.join(functions)}\n",
            "upgrades": "\n    ".join(upgrades),
            "downgrades": "\n    ".join(downgrades),
        }
        with _explained():
            script = self._directory.generate_revision(
                rev_id(),
                docstring_text(message),
                head=head,
                **parts,  # type: ignore[arg-type]
            )
        assert script is not None
        source = _source(script)
        if not all(hasattr(script.module, name) and f"{name}(" in source for name in functions):
            Path(script.path).unlink()
            raise ScenebookError(
                f"{Path(self._directory.dir, 'script.py.mako')} must print ${{imports}}, "
                "${upgrades} and ${downgrades}, as Alembic's own template does. Add what it lacks."
            )
        return Path(script.path)

    def _applied(self, connection: Connection) -> set[str]:
        """A version table under another name cannot be found, so our own notes count too."""
        noted = inspect(connection).has_table(migrations.name)
        applied = set(connection.scalars(select(migrations.c.revision))) if noted else set()
        heads = MigrationContext.configure(connection).get_current_heads()
        with _explained():
            ancestors = self._directory.iterate_revisions(heads, "base") if heads else ()
            return applied | {script.revision for script in ancestors}


def find_difference(
    database: Database, loaded: Loaded, force: Collection[str], allow_breaking: bool
) -> Difference:
    """What a seed would do, except that a changed file wins over an edit."""

    def compare(connection: Connection) -> Difference:
        seeding = Seeding(Stored(connection), loaded, force, allow_breaking)
        if held := seeding.plan.held:
            seeding = Seeding(Stored(connection), loaded, {*force, *held}, allow_breaking)
        steps: dict[str, Content | str] = {}
        for name in _in_order(seeding.proposal, seeding.plan.changed):
            entry = seeding.proposal.entry(name) or Entry()
            steps[name] = entry.active.content if entry.active else str(entry.target)
        return Difference(seeding.plan, steps, held)

    return rehearse(database, compare)


def _in_order(proposal: Proposal, names: Sequence[str]) -> list[str]:
    needs: dict[str, list[str]] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop(0)) not in needs:
            entry = proposal.entry(name) or Entry()
            includes = entry.active.parsed().includes if entry.active else ()
            references = (parse_reference(include.ref) for include in includes)
            needs[name] = [each.scene for each in references if each.selector is None]
            needs[name] += [entry.target] if entry.target else []
            waiting += needs[name]
    changed = set(names)
    return [name for name in TopologicalSorter(needs).static_order() if name in changed]


def _source(script: Script) -> str:
    return Path(script.path).read_text("utf-8", errors="replace")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except configparser.Error:  # its message can quote the database URL
        raise ScenebookError(
            "Alembic's .ini file cannot be read. `alembic history` shows the fault."
        ) from None
    except (CommandError, ImportError, SyntaxError, OSError) as error:
        advice = " Choose one with --head." if "Multiple heads" in str(error) else ""
        raise ScenebookError(f"Alembic: {str(error).rstrip('.')}.{advice}") from None
