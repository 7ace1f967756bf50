"""Takes a team's own table of prompts into the registry, as one release."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlalchemy import Connection

from scenebook.errors import ConflictError, ScenebookError, StoreError, TemplateError, did_you_mean
from scenebook.features.adoption.legacy_table import LegacyRow, LegacyTable, read_table
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition, unknown_syntax
from scenebook.prompts.source import Entry
from scenebook.store.changes.operations import Operation, ReplaceWithAlias
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal, State, number_of
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.database import Database, Target
from scenebook.store.db.namespaces import table_exists
from scenebook.store.read.cause import Cause
from scenebook.store.read.seeds import purged_field, read_purges
from scenebook.store.schema import upgrades
from scenebook.store.schema.tables import templates
from scenebook.store.transaction import connect, connect_if_created
from scenebook.template.syntaxes import SYNTAXES

USUAL_NEW_NAME = f"{templates.name}_old"
NAME_IS_NEEDED = (
    f"The registry needs the name {templates.name}, and code that reads your table will notice."
)

_PLACEHOLDERS = {
    "angle": re.compile(r"<<(?!SYS>>)#?\w[^<>\n]{0,200}>>"),
    "braces": re.compile(r"\{\{[ \t]*+[\w.]++[ \t]*+\}\}"),
}
_FORMAT_FIELD = re.compile(r"(?<![{$])\{([^\W\d]\w*+)\}(?!\})")
_PLAIN_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


@dataclass(frozen=True, slots=True)
class Adopted:
    """The result of adopting one scene.

    `version` is the registry's number for the row that the table had active, and `original_version`
    the table's own name for it.
    """

    scene: str
    result: Literal["created", "unchanged", "held", "alias"]
    versions: int
    version: int | None
    original_version: str | None


@dataclass(frozen=True, slots=True)
class AdoptionRequest:
    """Which table to adopt, and how.

    `columns` maps a field to its column, and `aliases` a copy of a scene to that scene. A table
    that is called `prompt_templates` must be renamed: to `rename_to`, or else to the name that
    `ask_new_name` returns.
    """

    table: str
    columns: Mapping[str, str] = field(default_factory=dict)
    syntax: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    rename_to: str | None = None
    ask_new_name: Callable[[], str | None] = lambda: None


@dataclass(frozen=True, slots=True)
class Adoption:
    """The result of adopting a table.

    `columns` maps each field to the column that held it, and `left_out` names the other columns.
    """

    scenes: list[Adopted]
    warnings: tuple[str, ...]
    columns: dict[str, str]
    left_out: list[str]
    renamed_to: str | None


class _Copying:
    """Adds a table's rows to a proposal when it is made, and leaves the results in `scenes`."""

    def __init__(self, proposal: Proposal, table: LegacyTable, syntax: str | None) -> None:
        if syntax is not None and syntax not in SYNTAXES:
            raise ScenebookError(unknown_syntax(syntax))
        self.proposal = proposal
        self.warnings = proposal.warnings
        self._purges = read_purges(proposal.stored)
        self._syntax = syntax
        self._usual_syntax = _syntax_of(row for rows in table.scenes.values() for row in rows)
        self.proposal.stored.load(table.scenes)
        self.scenes = [self._adopt(scene, rows) for scene, rows in sorted(table.scenes.items())]

    def _adopt(self, scene: str, rows: list[LegacyRow]) -> Adopted:
        """Add one scene's rows as versions. A new scene serves its highest enabled row."""
        proposal = self.proposal
        entry = proposal.before.entry(scene)
        if entry and entry.target is not None:
            raise ConflictError(
                f"{scene!r} is an alias in the registry. Remove the alias first, or keep it with "
                f"--alias {scene}={entry.target}."
            )
        enabled = [row for row in rows if row.enabled is not False]
        winner = enabled[-1] if enabled else None
        written = [row.version for row in rows if row.version is not None]
        distinct = len(set(written)) == len(written)
        numbered = distinct and all(_PLAIN_NUMBER.fullmatch(row.version or "") for row in rows)
        if not distinct:
            self.warnings.append(f"{scene!r} repeats a version, so its rows are numbered anew.")
        if winner and winner.enabled and len(enabled) > 1:
            self.warnings.append(
                f"{scene!r} has {len(enabled)} enabled rows. The highest"
                f"{f', {winner.version},' if winner.version else ''} wins."
            )
        elif len(enabled) > 1 and not written:
            self.warnings.append(
                f"{scene!r} has {len(rows)} rows, with no version and none marked enabled. The "
                "last, by created_at or else by primary key, wins."
            )
        active = None
        for position, row in enumerate(rows, 1):
            content = self._content(scene, row, keep_version=not numbered, in_use=row is winner)
            if purged := purged_field(self._purges, content):
                self.warnings.append(
                    f"Row {row.version or position} of {scene!r} is left out: its {purged} is a "
                    "text that was purged."
                )
                continue
            if entry is None:
                number = int(row.version or 0) if numbered else position
                definition = proposal.put(Definition(scene, number, content), **row.authorship)
            else:
                definition = proposal.add_or_reuse(scene, content)
            if row is winner:
                active = definition
        result: Literal["created", "unchanged", "held"] = "unchanged"
        if entry is None or entry.deleted:
            result = "created"
            proposal.activate(scene, active)
            if active is None:
                self.warnings.append(f"{scene!r} has no enabled row, so it is disabled.")
        elif active and active.version != number_of(entry.active):
            result = "held"
            self.warnings.append(
                f"The registry already has {scene!r}, and keeps serving what it has. To take the "
                f"table's, run `scenebook activate {active.ref}`."
            )
        original_version = winner.version if winner else None
        return Adopted(scene, result, len(rows), number_of(active), original_version)

    def _content(self, scene: str, row: LegacyRow, *, keep_version: bool, in_use: bool) -> Content:
        """Return a row's content. With `keep_version`, the row's own version goes into `meta`.

        A row that is not `in_use` and does not parse is kept as literal text.
        """
        syntax = row.fields.get("syntax") or self._syntax or _syntax_of([row], self._usual_syntax)
        content = Content().replacing(**{**row.fields, "syntax": syntax})
        if keep_version and row.version is not None:
            meta = {**(content.value("meta") or {}), "original_version": row.version}
            content = content.replacing(meta=meta)
        definition = Definition(f"{scene} {row.version or ''}".strip(), None, content)
        try:
            definition.parsed()
        except TemplateError as error:
            if not in_use:  # an old mistake must not stop the move; the guard refuses a live one
                self.warnings.append(f"{error} It is not enabled, and is kept as literal text.")
                return content._replace(syntax="literal")
        else:
            if in_use and content.syntax != "format":
                self._warn_of_unfilled(definition)
        return content

    def _warn_of_unfilled(self, definition: Definition) -> None:
        """Warn if the text holds a `{name}` that its syntax leaves as it is."""
        if found := _FORMAT_FIELD.search(" ".join(definition.content.texts)):
            self.warnings.append(
                f"{definition.scene!r} holds {found[0]}, which stays as text. If your code fills "
                "it with str.format, adopt the table with --syntax format."
            )


@dataclass(frozen=True)
class Adopt(Operation):
    """Copy in the prompts of a team's own table."""

    table: LegacyTable
    syntax: str | None
    aliases: Mapping[str, str]

    def propose(self, proposal: Proposal) -> list[Adopted]:
        proposal.cause = Cause("adopt")
        scenes = _Copying(proposal, self.table, self.syntax).scenes
        proposal.warnings += _about_copies(proposal, self.table.scenes, self.aliases)
        return scenes


def adopt_table(
    url: Target,
    request: AdoptionRequest,
    *,
    source_url: Target = None,
    actor: str | None = None,
    note: str | None = None,
    dry_run: bool = False,
) -> Adoption:
    """Rename the table if need be, create our tables and copy the prompts, in one transaction.

    `source_url` is the table's database, if that is another.
    """
    with Database(url) as database, Database(source_url or url) as source:
        legacy = _read(source, request.table, request)
        in_the_way = _is_in_the_way(database, request.table)
        if request.rename_to and not in_the_way:
            raise _nothing_to_rename()
        if dry_run:
            return _dry_run(database, legacy, request, request.rename_to, in_the_way)
        if in_the_way:
            _refuse_rename_outside_history(database)
        new_name = _new_name(database, request) if in_the_way else None
        writer = ReleaseWriter(actor, note)
        with connect(database) as connection:
            upgrades.lock_schema(connection)
            if new_name:
                name = connection.dialect.identifier_preparer.quote(new_name)
                connection.exec_driver_sql(f"ALTER TABLE {templates.name} RENAME TO {name}")
            upgrades.upgrade(connection)
            scenes = take_in(connection, writer, legacy, request.syntax, request.aliases)
    return Adoption(scenes, writer.impact.warnings, legacy.columns, legacy.left_out, new_name)


def preview(database: Database, request: AdoptionRequest) -> Adoption:
    """Return the result that an adopting Alembic revision would have, without writing.

    The table may have been renamed already.
    """
    in_the_way = _is_in_the_way(database, request.table)
    if request.rename_to and not _has_our_name(request.table):
        raise _nothing_to_rename()
    table = request.table if in_the_way else request.rename_to or request.table
    legacy = _read(database, table, request)
    new_name = _new_name(database, request) if in_the_way else request.rename_to
    return _dry_run(database, legacy, request, new_name, in_the_way)


def take_in(
    connection: Connection | None,
    writer: ReleaseWriter,
    table: LegacyTable,
    syntax: str | None,
    aliases: Mapping[str, str],
) -> list[Adopted]:
    """Copy in the table's prompts, and then make an alias of each named copy that still is one."""
    state = writer.state(connection)
    done = {name for name, to in aliases.items() if (state.entry(name) or Entry()).target == to}
    scenes = {name: rows for name, rows in table.scenes.items() if name not in done}
    wanted = {name: to for name, to in aliases.items() if name in scenes}
    planned = writer.plan(connection, [Adopt(table._replace(scenes=scenes), syntax, wanted)])
    copies = {name: to for name, to in wanted.items() if _is_copy(planned.after, name, to)}
    writer.apply(planned, Consent())
    if copies:
        replacing = [ReplaceWithAlias(alias=name, target=to) for name, to in copies.items()]
        writer.apply(writer.plan(connection, replacing), Consent())
    return [
        replace(each, result="alias") if each.scene in copies else each
        for each in planned.results[0]
    ]


def _served(state: State, scene: str) -> Content | None:
    """Return a scene's active content without its description and meta, or None."""
    active = (state.entry(scene) or Entry()).active
    return active.content._replace(description=None, meta=None) if active else None


def _is_copy(state: State, scene: str, of: str) -> bool:
    """Return whether `scene` serves the same content as the other scene, `of`."""
    served = _served(state, scene)
    return served is not None and scene != of and served == _served(state, of)


def _about_copies(state: State, scenes: Iterable[str], aliases: Mapping[str, str]) -> Iterator[str]:
    """Yield warnings that offer an alias for each copy, or say why one cannot be made."""
    first: dict[Content | None, str] = {}
    for scene in sorted(scenes, reverse=True):
        if scene in aliases:
            if not _is_copy(state, scene, target := aliases[scene]):
                yield (
                    f"{scene!r} differs from {target!r} here, so it stays a scene. To drop its "
                    f"text, run `scenebook alias {scene} {target} --replace`."
                )
            continue
        served = _served(state, scene)
        if served is None:
            continue
        same = first.setdefault(served, scene)
        if same != scene:
            yield (
                f"{scene!r} has the same text as {same!r}. To keep one text under both names, add "
                f"--alias {scene}={same}, or later run `scenebook alias {scene} {same} --replace`."
            )


def _read(source: Database, table: str, request: AdoptionRequest) -> LegacyTable:
    """Read the table to adopt, and check that it has every scene that `--alias` names."""
    if source.lacks_file:
        raise StoreError(
            f"{source.path} does not exist. Name your application's database with --db or, if the "
            "registry is in another, with --from."
        )
    with connect(source) as connection:
        if table.lower() == templates.name and upgrades.current_revision(connection):
            raise ConflictError(
                f"That {templates.name} is a registry's already. Name your own table, or move "
                "prompts between registries with `scenebook promote` or `scenebook dump`."
            )
        legacy = read_table(connection, table, request.columns)
    if unknown := {*request.aliases, *request.aliases.values()} - legacy.scenes.keys():
        name = min(unknown)
        hint = did_you_mean(name, legacy.scenes)
        raise ScenebookError(f"--alias names {name!r}, which is not in {table}.{hint}")
    return legacy


def _dry_run(
    database: Database,
    legacy: LegacyTable,
    request: AdoptionRequest,
    new_name: str | None,
    in_the_way: bool,
) -> Adoption:
    """Return the result of adopting the table in a dry run."""
    writer = ReleaseWriter(dry_run=True)
    with nullcontext() if in_the_way else connect_if_created(database) as connection:
        scenes = take_in(connection, writer, legacy, request.syntax, request.aliases)
    return Adoption(scenes, writer.impact.warnings, legacy.columns, legacy.left_out, new_name)


def _has_our_name(table: str) -> bool:
    return table.rpartition(".")[2].lower() == templates.name


def _is_in_the_way(database: Database, table: str) -> bool:
    """Return whether the table is this database's prompt_templates, and not the registry's."""
    if database.lacks_file or not _has_our_name(table):
        return False
    with connect(database) as connection:
        is_there = table_exists(connection, templates.name)
        return is_there and upgrades.current_revision(connection) is None


def _nothing_to_rename() -> ConflictError:
    return ConflictError("No table is in the way, so none is renamed. Drop --rename-to.")


def _refuse_rename_outside_history(database: Database) -> None:
    """Raise ConflictError if Alembic keeps the database, so a rename needs a revision."""
    with connect(database) as connection:
        if table_exists(connection, "alembic_version"):
            raise ConflictError(
                f"Your {templates.name} must be renamed, and Alembic keeps this database. With the "
                "rename in no revision, that history would fail on an empty one. Add --migration "
                "to write the revision."
            )


def _new_name(database: Database, request: AdoptionRequest) -> str:
    """Return the free name that the user chose for their table, or raise ConflictError."""
    name = request.rename_to or request.ask_new_name()
    if not name:
        raise ConflictError(
            f"{NAME_IS_NEEDED} Nothing was changed. Agree with `--rename-to {USUAL_NEW_NAME}`, or "
            "adopt it into another database with --from and --db."
        )
    with connect(database) as connection:
        if table_exists(connection, name):
            raise ConflictError(f"There is a table {name!r}. Give --rename-to a new name.")
    return name


def _syntax_of(rows: Iterable[LegacyRow], otherwise: str = "angle") -> str:
    """Return "angle" or "braces", whichever more of the rows use, or `otherwise` on a tie."""
    texts = [" ".join(row.fields.get(name) or "" for name in TEXT_FIELDS) for row in rows]
    angle, braces = (sum(map(bool, map(each.search, texts))) for each in _PLACEHOLDERS.values())
    if angle == braces:
        return otherwise
    return "angle" if angle > braces else "braces"
