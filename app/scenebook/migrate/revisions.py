"""Writes the difference between scene files and a database as a revision of the host's."""

import configparser
import os
import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import Script, ScriptDirectory
from alembic.util import CommandError, rev_id
from sqlalchemy import Connection, inspect, select

from scenebook.errors import ConflictError, ScenebookError, quoted
from scenebook.files.folders import Loaded, load_sources
from scenebook.migrate.python_source import call, docstring_text
from scenebook.prompts.content import Content
from scenebook.prompts.references import LATEST, Reference, parse_reference, split_variant
from scenebook.prompts.source import Entry, resolve
from scenebook.store.changes import guard
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.operations import Seed
from scenebook.store.changes.planned import Consent, PlannedStep
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_plan import Plan, ScenePlan, with_impact
from scenebook.store.db.database import Database
from scenebook.store.db.failures import describe
from scenebook.store.read.seeds import SeedRecord, read_records, records_of, would_lose_edit
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.rules import SCHEMA_REVISION
from scenebook.store.schema.tables import migrations
from scenebook.store.transaction import connect, connect_if_created

_CREATES_TABLES = re.compile(
    r"""upgrade_prompt_schema\(\s*(revision=)?["'](\d{4}|head)["']"""
    r"|^from scenebook\.store import rules",  # as the registry's own history does
    re.MULTILINE,
)
_CHANGES_PROMPTS = re.compile(r"\b(publish_prompt|set_prompt_alias|remove_prompt_alias)\(")
_SHIPPED = ("created", "updated")
_FLASK_MIGRATE_INI = Path("migrations", "alembic.ini")


class Difference(NamedTuple):
    """What a revision must do to bring a database into line with the files.

    `steps` has each scene's content and each alias's target, after the names that it relies on.
    `warnings` say where a database will still differ from the files.
    """

    steps: dict[str, Content | str]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class WrittenRevision:
    """The result of writing a revision, or of finding that none is needed.

    `path` is None if nothing was written. `changes` are the names that it changes, `database` is
    the one compared, and `upgrade_command` is how this project applies it.
    """

    path: Path | None
    changes: list[str]
    warnings: list[str]
    database: str
    upgrade_command: str


def write_revision(
    url: str | None,
    sources: Sequence[str],
    message: str,
    *,
    config_file: Path | None = None,
    head: str | None = None,
    force: Collection[str] = (),
    syntax: str | None = None,
    allow_breaking: bool = False,
    trust_usage: bool = False,
    dry_run: bool = False,
) -> WrittenRevision:
    """Write a revision that publishes the files which differ from the database, if any do."""
    loaded = load_sources(sources, syntax)
    host = Host(config_file)
    with host.database(url) as database:
        host.check_applied(database)
        steps, warnings = find_difference(database, loaded, force, allow_breaking, trust_usage)
        path = None
        if steps and not dry_run:
            upgrades = host.creating_tables(database)
            upgrades += (_publishing(name, steps[name], name in force) for name in steps)
            downgrades = [call("rollback_prompt", name) for name in reversed(steps)]
            path = host.write(upgrades, downgrades, message, head)
    compared = describe(database.url)
    return WrittenRevision(path, list(steps), warnings, compared, host.upgrade_command)


def _publishing(name: str, wanted: Content | str, force: bool) -> str:
    """Return the source of the call that gives a scene this content, or an alias this target."""
    forced = {"force": True} if force else {}
    if isinstance(wanted, str):
        return call("set_prompt_alias", name, wanted, keywords=forced)
    fields = {
        field: wanted.value(field)
        for field, default in Content._field_defaults.items()
        if getattr(wanted, field) != default
    }
    return call("publish_prompt", name, keywords=fields | forced)


class Host:
    """A project's Alembic history, found as the `alembic` command or Flask-Migrate finds it."""

    def __init__(self, config_file: Path | None = None) -> None:
        path = config_file or Path(os.environ.get("ALEMBIC_CONFIG") or "alembic.ini")
        if config_file is None and not path.is_file() and _FLASK_MIGRATE_INI.is_file():
            path = _FLASK_MIGRATE_INI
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
            self.upgrade_command = "alembic upgrade head"
            has_location = self._config.get_alembic_option("script_location")
            if not has_location and ini.with_name("env.py").is_file():
                # Flask-Migrate gives the location itself, and runs with this folder on the path.
                self.upgrade_command = "flask db upgrade"
                self._config.set_main_option("script_location", str(ini.parent).replace("%", "%%"))
                self._config.set_main_option("prepend_sys_path", ".")
                self._config.set_main_option("path_separator", "os")
            self._directory = ScriptDirectory.from_config(self._config)
            self._sources = {
                script.revision: _source(script) for script in self._directory.walk_revisions()
            }

    def database(self, url: str | None) -> Database:
        """Open the database that `url`, $SCENEBOOK_URL or alembic.ini names, in that order."""
        return Database(url if url is not None or "SCENEBOOK_URL" in os.environ else self._url())

    def _url(self) -> str | None:
        """Return the URL in alembic.ini, or None if that is still the stock placeholder."""
        try:
            url = self._config.file_config.get("alembic", "sqlalchemy.url", fallback="")
        except configparser.InterpolationError:  # its message can quote the password
            raise ScenebookError(
                "Alembic's sqlalchemy.url has a % that its .ini file does not fill in. Name the "
                "database with --db or $SCENEBOOK_URL."
            ) from None
        return url if url.startswith(("sqlite", "postgres")) else None

    def check_applied(self, database: Database) -> None:
        """Raise if the database lacks a revision that changes prompts.

        Compared with such a database, that revision's changes would be written a second time.
        """
        applied = set()
        if not database.lacks_file:
            with connect(database) as connection:
                applied = self._applied(connection)
        for revision, source in self._sources.items():
            if revision not in applied and _CHANGES_PROMPTS.search(source):
                raise ConflictError(
                    f"The database {describe(database.url)} is not up to date: it lacks revision "
                    f"{revision}, which changes prompts. Run `{self.upgrade_command}` first, or "
                    "name the right database with --db."
                )

    def creating_tables(self, database: Database) -> list[str]:
        """Return the step that creates our tables, unless the history has one.

        It names the database's own revision, so that applying it upgrades nothing unasked.
        """
        if any(map(_CREATES_TABLES.search, self._sources.values())):
            return []
        applied: Sequence[str] = ()
        if not database.lacks_file:
            # The application's own prompt_templates may still be there, so nothing is refused.
            with connect(database) as connection:
                applied = applied_revisions(connection)
        return [f'upgrade_prompt_schema("{applied[-1] if applied else SCHEMA_REVISION}")']

    def write(
        self, upgrades: list[str], downgrades: list[str], message: str, head: str | None
    ) -> Path:
        """Write a revision of these calls, each to a function of `scenebook.migrate`."""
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
        """Return the ids of the host's revisions that the database has applied.

        Alembic's version table may have another name, so the ids in prompt_migrations count too.
        """
        noted = inspect(connection).has_table(migrations.name)
        applied = set(connection.scalars(select(migrations.c.revision))) if noted else set()
        heads = MigrationContext.configure(connection).get_current_heads()
        with _explained():
            ancestors = self._directory.iterate_revisions(heads, "base") if heads else ()
            return applied | {script.revision for script in ancestors}


def find_difference(
    database: Database,
    loaded: Loaded,
    force: Collection[str],
    allow_breaking: bool,
    trust_usage: bool,
) -> Difference:
    """Return the steps that bring the changed files, and the forced ones, to any database."""

    def seeded(connection: Connection | None, forced: Collection[str]) -> tuple[Proposal, Plan]:
        """Plan a seed of the files without writing, and return its proposal and its plan."""
        planned = ReleaseWriter(dry_run=True).plan(connection, [Seed(loaded, forced)])
        impact = planned.check(Consent(allow_breaking, trust_usage))
        return planned.steps[0].proposal, with_impact(planned.results[0], impact)

    def compare(connection: Connection | None) -> Difference:
        """Plan a seed of the files, and turn its results into the steps of a revision.

        A file that this database would hold back must still reach other databases, so the seed is
        planned again with such files forced. A held file that an earlier revision `shipped` is left
        out.
        """
        proposal, plan = seeded(connection, force)
        unstored = [each for each in plan if each.version is None and each.reason]
        # A file is left unstored if it holds purged text, and then has no diff; or if it waits.
        if purged := [each for each in unstored if not each.diff]:
            raise ConflictError(str(purged[0].reason))
        waiting = [each.scene for each in unstored]  # for another file, which is held
        shipped = _shipped_already(proposal.stored, plan)
        held = [name for name in plan.held if name not in (*shipped, *waiting)]
        warnings = [*plan.warnings]  # from the first plan, which is the true one here
        warnings += (_held_there(proposal, name) for name in (*held, *shipped))
        if held or waiting:
            proposal, plan = seeded(connection, {*force, *held, *(shipped if waiting else ())})
        # Not plan.changed: a file that was tried out here is still new to other databases.
        scenes = [each for each in plan if each.result in _SHIPPED or each.scene in force]
        if not allow_breaking:
            _check_elsewhere(proposal, scenes, trust_usage)
        names = [each.scene for each in scenes]
        names += (
            each.alias for each in plan.aliases if each.result in _SHIPPED or each.alias in force
        )
        names = [name for name in names if name not in shipped]
        steps: dict[str, Content | str] = {}
        for name in _in_order(proposal, names):
            entry = proposal.entry(name) or Entry()
            steps[name] = entry.active.content if entry.active else str(entry.target)
        warnings += _unportable(proposal, steps)
        return Difference(steps, [*warnings, *_left_alone(proposal.stored, plan)])

    with connect_if_created(database) as connection:
        return compare(connection)


def _held_there(seed: Proposal, name: str) -> str:
    """Return why a seed holds this name in the database that was compared, and the way out."""
    stored, force = seed.stored, f"`--force {quote(name)}`"
    records = records_of(stored, name)
    record = seed.seed_records.get(name) or records.get(name, SeedRecord())
    file = seed.version(name, record.version)
    has_rollout = (stored.entry(name) or Entry()).rollout
    if has_rollout and file and not would_lose_edit(stored, records, name, file.content):
        return f"{name!r} has a rollout, so its file is held back there. End it with {force}."
    return (
        f"{name!r} was changed in the database, so its file is held back there. Merge the edit in "
        f"with `scenebook pull` first, or replace it with {force}."
    )


def _shipped_already(stored: TransactionView, plan: Plan) -> list[str]:
    """Return the held names whose file is what the last revision brought."""
    records = read_records(stored)
    brought = select(migrations.c.scene, migrations.c.version, migrations.c.target)
    last = {
        name: (version and stored.version(name, version), target)
        for name, version, target in stored.rows(brought)
        if name in plan.held and records.get(name, SeedRecord())[:2] == (version, target)
    }
    names = [each.alias for each in plan.aliases if last.get(each.alias) == (None, each.target)]
    for each in (each for each in plan if each.scene in last):
        held, file = last[each.scene][0], stored.version(each.scene, each.version or 0)
        if held and file and held.content.same_as(file.content):
            names.append(each.scene)
    return names


def _check_elsewhere(proposal: Proposal, scenes: Sequence[ScenePlan], trust_usage: bool) -> None:
    """Raise if the revision would break callers in a database that serves what was last seeded.

    This database may pass only because the new text was already tried out in it.
    """
    stored, records = proposal.stored, read_records(proposal.stored)
    shipped = {row[:] for row in stored.rows(select(migrations.c.scene, migrations.c.version))}
    elsewhere = Proposal(stored)
    for scene in (each.scene for each in scenes if (each.scene, each.version) not in shipped):
        if last := stored.version(scene, records.get(scene, SeedRecord()).version or 0):
            elsewhere.activate(scene, last)
    upgraded = Proposal(elsewhere)
    for name, entry in proposal.changed.items():
        if entry and entry.target:
            upgraded.set_alias(name, entry.target)
    for scene in (each.scene for each in scenes):
        if active := (proposal.entry(scene) or Entry()).active:
            is_back = (scene, active.version) in shipped
            upgraded.activate(scene, active if is_back else upgraded.add(scene, active.content))
    assessment = Assessment(upgraded)
    impact = Impact(tuple(assessment.effects))
    step = PlannedStep(upgraded, impact, guard.broken_callers(assessment, impact))
    step.check(Consent(trust_usage=trust_usage))


def _left_alone(stored: TransactionView, plan: Plan) -> Iterator[str]:
    """Warn of edits whose file is unchanged, and of names in use that have no file."""
    states = [(s.scene, s.result, s.version != s.previous_version) for s in plan]
    states += [(a.alias, a.result, a.target != a.previous_target) for a in plan.aliases]
    for name, result, edited in states:
        if result == "unchanged" and edited:
            yield (
                f"{name!r} was changed in the database and its file was not, so the edit stays. "
                f"Replace it with `--force {quote(name)}`."
            )
    # A seed notes which folder a name came from; a migration notes only the name.
    known = {each[0] for each in (*stored.rows(select(migrations.c.scene)), *states)}
    known -= {name for name, result, _ in states if result != "missing"}
    entries = {name: stored.entry(name) or Entry() for name in sorted(known)}
    if gone := [name for name, entry in entries.items() if entry.active or entry.target]:
        yield f"In use but not in these files, and so left alone: {quoted(gone)}."


def _unportable(proposal: Proposal, names: Iterable[str]) -> Iterator[str]:
    """Warn of each include by number or label, which may differ between databases."""
    for name in names:
        for reference in _includes(proposal, name):
            if reference.selector not in (None, LATEST):
                yield (
                    f"{name!r} includes {str(reference)!r}. A revision carries neither labels nor "
                    "version numbers, so check that every database has that, with the same text."
                )


def _includes(proposal: Proposal, name: str) -> list[Reference]:
    """Return the references that a scene's active version includes."""
    active = (proposal.entry(name) or Entry()).active
    return [parse_reference(each.ref) for each in active.parsed().includes] if active else []


def _in_order(proposal: Proposal, names: Sequence[str]) -> list[str]:
    """Return the names so that each comes after its includes, its base and its target."""

    def waits(reference: Reference) -> bool:
        """Return whether an include needs its scene's step to come first.

        An include by number or label does so only if it names the version that will be active.
        """
        if reference.selector is None:
            return True
        pinned = resolve(proposal, reference)
        return pinned.version == number_of((proposal.entry(pinned.scene) or Entry()).active)

    needs: dict[str, list[str]] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop(0)) not in needs:
            target = (proposal.entry(name) or Entry()).target
            needs[name] = [each.scene for each in _includes(proposal, name) if waits(each)]
            base, selector = split_variant(name)
            if target:
                needs[name].append(target)
            elif selector:
                needs[name].append(base)
            waiting += needs[name]
    changed = set(names)
    return [name for name in TopologicalSorter(needs).static_order() if name in changed]


def _source(script: Script) -> str:
    return Path(script.path).read_text("utf-8", errors="replace")


@contextmanager
def _explained() -> Iterator[None]:
    """Turn Alembic's errors in the block into `ScenebookError`."""
    try:
        yield
    except configparser.Error:  # its message can quote the database URL
        raise ScenebookError(
            "Alembic's .ini file cannot be read. `alembic history` shows the error."
        ) from None
    except (CommandError, ImportError, SyntaxError, OSError) as error:
        advice = " Choose one with --head." if "Multiple heads" in str(error) else ""
        raise ScenebookError(f"Alembic: {str(error).rstrip('.')}.{advice}") from None
