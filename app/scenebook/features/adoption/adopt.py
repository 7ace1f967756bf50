"""Takes a team's own table of prompts into the registry, as one release."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, inspect

from scenebook.errors import ConflictError, ScenebookError, StoreError, TemplateError
from scenebook.features.adoption.legacy_table import LegacyRow, LegacyTable, read_table
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition, unknown_syntax
from scenebook.store.changes.operations import Operation
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.database import Database
from scenebook.store.read.cause import Cause
from scenebook.store.read.seeds import purged_field, read_purges
from scenebook.store.schema import upgrades
from scenebook.store.schema.tables import templates
from scenebook.store.transaction import connect, connect_if_created
from scenebook.template.syntaxes import SYNTAXES

_PLACEHOLDERS = {
    "angle": re.compile(r"<<(?!SYS>>)#?\w[^<>\n]{0,200}>>"),
    "braces": re.compile(r"\{\{[ \t]*+[\w.]++[ \t]*+\}\}"),
}
_FORMAT_FIELD = re.compile(r"(?<![{$])\{([^\W\d]\w*+)\}(?!\})")
_PLAIN_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


@dataclass(frozen=True, slots=True)
class Adopted:
    """`version` is what the table had active, and `original_version` what it called that."""

    scene: str
    result: Literal["created", "unchanged", "held"]
    versions: int
    version: int | None
    original_version: str | None


class _Adoption:
    """Fills in the proposal. `scenes` says what becomes of each."""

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
        proposal = self.proposal
        entry = proposal.before.entry(scene)
        if entry and entry.target is not None:
            raise ConflictError(f"{scene!r} is an alias in the registry. Remove the alias first.")
        enabled = [row for row in rows if row.enabled is not False]
        winner = enabled[-1] if enabled else None
        written = [row.version for row in rows if row.version is not None]
        distinct = len(set(written)) == len(written)
        numbered = distinct and all(_PLAIN_NUMBER.fullmatch(row.version or "") for row in rows)
        if not distinct:
            self.warnings.append(f"{scene!r} repeats a version, so its rows are numbered anew.")
        if winner and winner.enabled and enabled[1:]:
            self.warnings.append(
                f"{scene!r} has {len(enabled)} enabled rows. The highest"
                f"{f', {winner.version},' if winner.version else ''} wins."
            )
        elif enabled[1:] and not written:
            self.warnings.append(
                f"{scene!r} has {len(rows)} rows, with no version and none marked enabled. The "
                "last, by created_at or else by primary key, wins."
            )
        active = None
        for position, row in enumerate(rows, 1):
            content = self._content(scene, row, keep_version=not numbered, in_use=row is winner)
            if field := purged_field(self._purges, content):
                self.warnings.append(
                    f"Row {row.version or position} of {scene!r} is left out: its {field} is a "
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
        return Adopted(scene, result, len(rows), number_of(active), winner and winner.version)

    def _content(self, scene: str, row: LegacyRow, *, keep_version: bool, in_use: bool) -> Content:
        syntax = row.fields.get("syntax") or self._syntax or _syntax_of([row], self._usual_syntax)
        content = Content().replacing(**{**row.fields, "syntax": syntax})
        if keep_version and row.version is not None:
            meta = {**(content.value("meta") or {}), "original_version": row.version}
            content = content.replacing(meta=meta)
        definition = Definition(f"{scene} {row.version or ''}".strip(), None, content)
        try:
            definition.parsed()
        except TemplateError as error:
            if not in_use:  # an old slip should not stop the move; the guard refuses a live one
                self.warnings.append(f"{error} It is not enabled, and is kept as literal text.")
                return content._replace(syntax="literal")
        else:
            if in_use:
                self._warn_of_unfilled(definition)
        return content

    def _warn_of_unfilled(self, definition: Definition) -> None:
        if found := _FORMAT_FIELD.search(" ".join(definition.content.texts)):
            self.warnings.append(
                f"{definition.scene!r} holds {found[0]}, which stays as text. If that is a "
                "placeholder, publish a version that spells it as <<name>> or, in braces, {{name}}."
            )


@dataclass(frozen=True)
class Adopt(Operation):
    """Copy in the prompts of a team's own table."""

    table: LegacyTable
    syntax: str | None

    def propose(self, proposal: Proposal) -> list[Adopted]:
        proposal.cause = Cause("adopt")
        return _Adoption(proposal, self.table, self.syntax).scenes


def read(source: Database, table: str, columns: Mapping[str, str]) -> LegacyTable:
    if source.lacks_file:
        raise StoreError(f"{source.path} does not exist. Name the table's database with --from.")
    with connect(source) as connection:
        if table.lower() == templates.name and upgrades.current_revision(connection):
            raise ConflictError(
                f"That {templates.name} is a registry's already. Name your own table, or move "
                "prompts between registries with `scenebook promote` or `scenebook dump`."
            )
        return read_table(connection, table, columns)


def is_in_the_way(database: Database) -> bool:
    """Whether the database has a prompt_templates that is not the registry's."""
    if database.lacks_file:
        return False
    with connect(database) as connection:
        has_table = inspect(connection).has_table(templates.name)
        return has_table and upgrades.current_revision(connection) is None


def adopt(
    database: Database,
    table: LegacyTable,
    writer: ReleaseWriter,
    *,
    syntax: str | None,
    rename_to: str | None,
) -> list[Adopted]:
    """The renaming, the new tables and the prompts all arrive in one transaction."""

    def take_in(connection: Connection | None) -> list[Adopted]:
        planned = writer.plan(connection, [Adopt(table, syntax)])
        writer.apply(planned, Consent())
        return list(planned.results[0])

    if writer.dry_run and is_in_the_way(database):
        return take_in(None)
    if writer.dry_run:
        with connect_if_created(database) as created:
            return take_in(created)
    with connect(database) as connection:
        upgrades.lock_schema(connection)
        if rename_to:
            if inspect(connection).has_table(rename_to):
                raise ConflictError(f"There is a table {rename_to!r}. Give --rename-to a new name.")
            name = connection.dialect.identifier_preparer.quote(rename_to)
            connection.exec_driver_sql(f"ALTER TABLE {templates.name} RENAME TO {name}")
        upgrades.upgrade(connection)
        return take_in(connection)


def _syntax_of(rows: Iterable[LegacyRow], otherwise: str = "angle") -> str:
    """The spelling of placeholders that more of these rows use."""
    texts = [" ".join(row.fields.get(field) or "" for field in TEXT_FIELDS) for row in rows]
    angle, braces = (sum(map(bool, map(each.search, texts))) for each in _PLACEHOLDERS.values())
    return otherwise if angle == braces else "angle" if angle > braces else "braces"
