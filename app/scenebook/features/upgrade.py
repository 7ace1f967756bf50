"""Creates the registry's tables, moves them to another revision, and repairs them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from scenebook.errors import TemplateError, quoted
from scenebook.features.tokens.tokens import read_tokens
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry
from scenebook.store.db.database import Database, Target
from scenebook.store.db.failures import describe
from scenebook.store.read.view import TransactionView
from scenebook.store.schema import repair, upgrades
from scenebook.store.schema.rules import SCHEMA_REVISION
from scenebook.store.transaction import connect

_NEW_IN_TEXTS = {
    "<<#cache>>": re.compile(r"#cache\s*>>"),
    "last_tokens or first_tokens": re.compile(r"\|\s*(last|first)_tokens\b"),
}


@dataclass(frozen=True, slots=True)
class SchemaMove:
    """The result of `move_schema`, or in a dry run the result that it would have.

    `previous` is None for new tables. `lost_rows` counts the rows of each dropped table, and
    `restored` names the triggers, functions, views and policies that were put back. `to_undo` has a
    warning for each thing in use that an earlier scenebook would get wrong.
    """

    database: str
    schema_revision: str
    previous: str | None = None
    lost_rows: dict[str, int] = field(default_factory=dict)
    restored: list[str] = field(default_factory=list)
    to_undo: list[str] = field(default_factory=list)


def move_schema(
    url: Target, to: str | None = None, *, drop_data: bool = False, dry_run: bool = False
) -> SchemaMove:
    """Bring the tables to the revision `to`, by default the latest, in one transaction.

    Raises ConflictError if going back would lose rows, unless `drop_data` allows that.
    """
    revision = None if to is None else upgrades.checked_revision(to)
    with Database(url) as database:
        name = describe(database.url)
        move = SchemaMove(name, revision or SCHEMA_REVISION)
        if not database.lacks_file:
            with connect(database) as connection:
                move = _plan(connection, name, revision)
        if not dry_run:
            with connect(database) as connection:
                upgrades.move_to(connection, revision, drop_data=drop_data)
    return move


def _plan(connection: Connection, name: str, revision: str | None) -> SchemaMove:
    """Work out a move to `revision` without making it. `name` describes the database."""
    current, wanted = upgrades.plan_move(connection, revision)
    if current is None:
        return SchemaMove(name, wanted)
    goes_back = revision not in (None, SCHEMA_REVISION) and wanted <= current
    return SchemaMove(
        name,
        wanted,
        current,
        upgrades.stored_rows(connection, upgrades.undone(current, wanted)),
        [rule.name for rule in repair.missing_rules(connection)],
        [*_unreadable_versions(connection), *_widened_tokens(connection)] if goes_back else [],
    )


def _unreadable_versions(connection: Connection) -> Iterator[str]:
    """Yield a warning for each version in use that needs a feature that 0.2 lacks."""
    stored = TransactionView(connection)
    stored.load()
    for name in sorted(stored.names()):
        live = {each.ref: each for each in (stored.entry(name) or Entry()).live()}
        for ref, definition in live.items():
            if used := list(_new_in(definition)):
                yield (
                    f"{ref!r} uses {' and '.join(used)}, which scenebook 0.2 does not know. "
                    "Put a version without that in its place before you deploy 0.2."
                )


def _new_in(definition: Definition) -> Iterator[str]:
    """Yield the name of each feature that this version uses and that came after 0.2."""
    content = definition.content
    with suppress(TemplateError):  # JSON that raw SQL wrote badly, which `doctor` reports
        if (content.value("meta") or {}).get("extends") is True:
            yield "extends: true"
        if "use" in (content.value("model") or {}):
            yield "the model setting `use`"
    if content.syntax != "literal":
        text = "\n".join(content.texts)
        yield from (name for name, pattern in _NEW_IN_TEXTS.items() if pattern.search(text))


def _widened_tokens(connection: Connection) -> Iterator[str]:
    """Yield warnings about the tokens whose expiry or scopes 0.2 would not enforce."""
    found = [each for each in read_tokens(connection).values() if not each.revoked_at]
    if names := sorted(each.name for each in found if each.expires_at):
        yield (
            f"scenebook 0.2 lets a token work after its expiry. Revoke {quoted(names)} before you "
            "deploy it."
        )
    if names := sorted(each.name for each in found if "[" in "".join(each.scopes)):
        yield (
            f"scenebook 0.2 lets every token read every variant. Revoke {quoted(names)} before "
            "you deploy it, if their scopes must limit what they read."
        )
