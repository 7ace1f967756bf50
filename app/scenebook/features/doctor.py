"""The checks of `scenebook doctor`, which look for problems in a database and only read it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Literal

from sqlalchemy import Connection, MetaData, inspect, select, text

from scenebook.errors import SceneNotFoundError, StoreError, TemplateError, quoted, some_of
from scenebook.features.backup.dump import scenes_enabled_twice
from scenebook.features.usage.rollouts import silent_guard_metrics
from scenebook.files.lint import foreign_placeholders, malformed_tags, meant_for_another_syntax
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker
from scenebook.prompts.providers.models import retirement_date
from scenebook.prompts.setting_names import model_name
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.prompts.variant_checks import check_extends_is_stated
from scenebook.prompts.variants import never_chosen
from scenebook.store.db.database import Database, Target
from scenebook.store.db.failures import describe, no_tables_error
from scenebook.store.db.lock import CLOSE, WAIT_SECONDS, check_sqlite_version, lock_holder
from scenebook.store.db.namespaces import later_schema_warning
from scenebook.store.read.listing import read_scenes
from scenebook.store.read.seeds import describe_hold, holds
from scenebook.store.read.view import TransactionView
from scenebook.store.schema import privileges, repair, rules, upgrades
from scenebook.store.schema.revisions import applied_revisions
from scenebook.store.schema.tables import metadata, writer
from scenebook.store.transaction import connect, read

Status = Literal["ok", "warning", "failed"]

_POSTGRES_FACTS = text(
    "SELECT current_setting('server_version'), current_schema(), NOT pg_is_in_recovery()"
    " AND current_setting('transaction_read_only') = 'off'"
    " AND coalesce(has_table_privilege(to_regclass('prompt_templates'), 'INSERT'), true)"
)
_UNRECORDED = text("""
    WITH recorded AS (
      SELECT scene, version FROM prompt_changes WHERE version IS NOT NULL AND id IN (
        SELECT max(id) FROM prompt_changes WHERE action = 'activate' GROUP BY scene)),
    live AS (SELECT scene, version FROM prompt_templates WHERE enabled = true)
    SELECT scene FROM (SELECT * FROM live EXCEPT SELECT * FROM recorded) AS a
    UNION SELECT scene FROM (SELECT * FROM recorded EXCEPT SELECT * FROM live) AS b
""")
_ANY_USE = "'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'"
_EXPOSED = text(f"""
    SELECT rolname AS role, name, has_table_privilege('public', c.oid, {_ANY_USE}) AS is_public
    FROM ({privileges.WEB_ROLES}) AS web, unnest(CAST(:names AS text[])) AS name
    JOIN pg_class c ON c.oid = to_regclass(name)
    WHERE has_schema_privilege(rolname, c.relnamespace, 'USAGE')
      AND has_table_privilege(rolname, c.oid, {_ANY_USE})
""")


@dataclass(frozen=True, slots=True)
class Finding:
    """One result of the check named `check`. `detail` gives the problem and the way out, if any."""

    check: str
    status: Status
    detail: str


def examine(url: Target) -> list[Finding]:
    """Run every check. A failure to connect, or to find the tables, ends the examination."""
    with Database(url) as database:
        return _examine(database)


def _examine(database: Database) -> list[Finding]:
    findings: list[Finding] = []
    check = "connection"
    try:
        database.require_file()
        with connect(database) as connection:
            findings.append(_connection(connection, database))
            check = "schema"
            findings.append(_schema(connection))
        check = "rows"
        with read(database, consistent=True) as stored:
            findings += list(_contents(stored.connection))
    except StoreError as error:
        findings.append(Finding(check, "failed", str(error)))
    return findings


def _connection(connection: Connection, database: Database) -> Finding:
    """Describe the database's engine, and say if this user may only read it."""
    if connection.dialect.name == "sqlite":
        check_sqlite_version(connection)
        query = text("SELECT sqlite_version(), count(*) FROM sqlite_master")
        engine = f"SQLite {connection.scalar(query)}"
        writable = database.path is None or os.access(database.path, os.W_OK)
    else:
        version, namespace, writable = connection.execute(_POSTGRES_FACTS).one()
        engine = f"Postgres {version.split()[0]}, schema {namespace}"
    access = "" if writable else ", may only read"
    return Finding("connection", "ok", f"{describe(database.url)} ({engine}{access})")


def _schema(connection: Connection) -> Finding:
    """Report the tables' revision, or raise StoreError if they are missing or incomplete."""
    upgrades.check_ownership(connection)
    revision = upgrades.current_revision(connection)
    if revision is None:
        raise no_tables_error(connection.engine.url)
    upgrades.check_complete(connection)
    if revision in rules.REVISIONS[:-1]:
        revision += f"; `scenebook init` upgrades it to {rules.SCHEMA_REVISION}"
    if warning := later_schema_warning(connection):
        return Finding("schema", "warning", f"revision {revision}. {warning}")
    return Finding("schema", "ok", f"revision {revision}")


def _contents(connection: Connection) -> Iterator[Finding]:
    """Yield the findings of every check after the schema's: its problems, or one "ok"."""
    stored = TransactionView(connection)
    stored.load()
    entries = {name: stored.entry(name) or Entry() for name in sorted(stored.names())}
    in_use = len({each.ref for each in _versions_in_use(entries)})
    checks: list[tuple[str, Status, Iterator[str], str]] = [
        ("triggers", "failed", _missing_rules(connection), "all present"),
        ("history", "failed", _unrecorded(connection), "agrees with what is active"),
        ("rows", "failed", _broken(stored, entries), f"versions in use: {in_use}, all compile"),
        ("syntax", "warning", _unfilled(stored, entries), "fits each text in use"),
        ("aliases", "failed", _dangling(stored, entries), "none dangling"),
        ("variants", "warning", _unreachable(stored, entries), "all can be chosen"),
        (
            "extends",
            "warning",
            _lossy_variants(stored, entries),
            "no variant loses its base's text",
        ),
        ("rollouts", "warning", _included_rollouts(stored, entries), "none in an included scene"),
        (
            "guards",
            "warning",
            silent_guard_metrics(connection),
            "each of their metrics has arrived",
        ),
        ("models", "warning", _retiring(stored, entries), "none with a known retirement date"),
        ("seeds", "warning", _held(stored), "none held"),
    ]
    for check, status, problems, healthy in checks:
        found = [Finding(check, status, problem) for problem in dict.fromkeys(problems)]
        yield from found or [Finding(check, "ok", healthy)]
    if connection.dialect.name != "sqlite":
        yield _access(connection)
        yield _lock(connection)
    if inspect(connection).has_table("alembic_version"):
        yield _autogenerate(connection)


def _versions_in_use(entries: dict[str, Entry]) -> list[Definition]:
    """Return the versions that are active, labelled or in a rollout."""
    return [each for entry in entries.values() for each in entry.live()]


def _created(connection: Connection, kind: str) -> list[str]:
    """Return the names of the objects of one kind, such as FUNCTION, that the revisions made."""
    dialect, revisions = connection.dialect.name, applied_revisions(connection)
    return [name for each in revisions for name in rules.created_names(dialect, each, kind)]


def _access(connection: Connection) -> Finding:
    """Check that Supabase's web roles have no rights on the tables."""
    relations = metadata.names_of(connection.dialect.name, *applied_revisions(connection))
    exposed = connection.execute(_EXPOSED, {"names": relations}).all()
    if not exposed:
        return Finding("access", "ok", "closed to the roles anon and authenticated")
    roles = ", ".join(sorted({row.role for row in exposed}))
    names = ", ".join(sorted({row.name for row in exposed}))
    public = ", PUBLIC" if any(row.is_public for row in exposed) else ""
    return Finding(
        "access",
        "failed",
        f"The tables are open to {roles}, which on Supabase is anyone on the web. Look over "
        "`scenebook history` and `scenebook token list`. To close them, as their owner run: "
        f"REVOKE ALL ON {names} FROM {roles}{public}; "
        f"REVOKE ALL ON FUNCTION {', '.join(_created(connection, 'FUNCTION'))} FROM {roles};",
    )


def _autogenerate(connection: Connection) -> Finding:
    """Check that Alembic's autogenerate would not drop the tables.

    It runs Alembic's own comparison, for an application with no models and the fewest plugins.
    """
    from alembic.autogenerate import compare_metadata  # slow to import
    from alembic.runtime.migration import MigrationContext

    options = {
        "autogenerate_plugins": ["alembic.autogenerate.schemas", "alembic.autogenerate.tables"],
        "include_name": lambda name, kind, _: kind != "table" or name == writer.name,
    }
    if not compare_metadata(MigrationContext.configure(connection, opts=options), MetaData()):
        return Finding("alembic", "ok", "autogenerate, as installed here, keeps these tables")
    return Finding(
        "alembic",
        "warning",
        "Alembic's autogenerate would drop these tables, as scenebook's plugin is not at work. "
        "Install scenebook again, or pass include_name=scenebook.migrate.include_name in env.py.",
    )


def _lock(connection: Connection) -> Finding:
    """Check whether a session is holding the writers' lock."""
    if (holder := lock_holder(connection)) is None:
        return Finding("lock", "ok", "no writer has to wait")
    status: Status = "failed" if (holder.seconds or 0) > WAIT_SECONDS else "warning"
    return Finding("lock", status, f"Writers must wait for {holder}. {holder.advice}")


def _missing_rules(connection: Connection) -> Iterator[str]:
    """Yield a problem if any trigger, function, view or policy is missing or disabled."""
    if missing := [rule.name for rule in repair.missing_rules(connection)]:
        yield (
            f"Triggers, functions, views or policies are missing or switched off: {quoted(missing)}"
            ". Run `scenebook init` to put them back."
        )


def _unrecorded(connection: Connection) -> Iterator[str]:
    """Yield a problem for each scene whose history disagrees with its active version.

    A release that an interrupted script left open is a problem too.
    """
    for scene in sorted({*connection.scalars(_UNRECORDED), *scenes_enabled_twice(connection)}):
        yield (
            f"Scene {scene!r} was switched while the triggers were off, so running processes may "
            "serve another version. Activate another version of it, then the one you want."
        )
    if connection.scalar(select(writer.c.release)) is not None:
        yield f"An interrupted script left its name on later changes. Run: {CLOSE['sqlite']}"


def _broken(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield the error of each version in use that does not compile."""
    linker = Linker(stored)
    for definition in _versions_in_use(entries):
        try:
            definition.content.values()
            linker.link(definition)
        except TemplateError as error:
            yield str(definition.locate(error))


def _unfilled(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield a warning for each placeholder in use that reaches the model unfilled.

    A seed only warns of them, and an INSERT, which inherits the syntax, is not checked at all.
    """
    later = (each for each in _versions_in_use(entries) if (each.version or 0) > 1)
    stored.load_versions((each.scene, (each.version or 0) - 1) for each in later)
    for definition in _versions_in_use(entries):
        number = definition.version or 0
        earlier = stored.version(definition.scene, number - 1) if number > 1 else None
        if found := meant_for_another_syntax(definition, earlier):
            yield (
                f"{found.written} in {definition.ref!r} goes out unfilled, because that version "
                f"has the {definition.content.syntax} syntax. To fill it, publish the text with "
                f"the syntax {found.syntax}."
            )
        else:
            yield from map(str, (*foreign_placeholders(definition), *malformed_tags(definition)))


def _retiring(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield a warning for each model in use, shared or not, that has a retirement date."""
    linker, users = Linker(stored), defaultdict(list)
    for definition in _versions_in_use(entries):
        with suppress(TemplateError):  # `rows` reports it
            name = model_name(linker.link(definition).definition.content.value("model") or {})
            if name and (day := retirement_date(name)):
                users[day, name].append(definition.ref)
    for (day, name), refs in sorted(users.items()):
        verb = "will be" if day > date.today() else "was"
        yield f"{name} {verb} shut down on {day}. Name another model for {some_of(refs, 20)}."


def _dangling(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield the error of each alias that leads to no scene."""
    for name in (name for name, entry in entries.items() if entry.target is not None):
        try:
            follow_aliases(stored, name)
        except SceneNotFoundError as error:
            yield str(error)


def _unreachable(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield a warning for each active variant that no `where` can choose."""
    for name in (name for name, entry in entries.items() if entry.active):
        if reason := never_chosen(stored, name):
            yield f"Scene {name!r}: {reason}"


def _lossy_variants(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield a warning for each variant that drops part of its base and lacks `extends`."""
    linker = Linker(stored)
    for definition in _versions_in_use(entries):
        try:
            check_extends_is_stated(linker, definition)
        except TemplateError as error:
            if error.field is None:  # any other is a mistake in its text, which `rows` reports
                yield str(error)


def _included_rollouts(stored: TransactionView, entries: dict[str, Entry]) -> Iterator[str]:
    """Yield a warning for each rollout of a scene that other scenes include.

    In scenebook 0.1 such a rollout served no includer, so it may have been forgotten.
    """
    for info in read_scenes(stored, [name for name, entry in entries.items() if entry.rollout]):
        if info.included_by:
            yield (
                f"{info.scene}@{info.rollout_version} goes to {info.rollout_percent:g}% of keys in "
                f"what includes it too: {quoted(info.included_by[:5])}. If that is not meant, run "
                f"`scenebook rollout {info.scene} --remove`."
            )


def _held(stored: TransactionView) -> Iterator[str]:
    """Yield a warning for each change that a deploy has held back."""
    return (describe_hold(stored, *each) for each in holds(stored).items())
