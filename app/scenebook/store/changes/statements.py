"""Turns a proposal into SQL. Only `ReleaseWriter` calls this, with the lock held."""

from typing import Any

from sqlalchemy import Connection, Table, bindparam

from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.prompts.source import Entry, Rollout
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.db.compacting import note_purge
from scenebook.store.read.usage import read_guard_metrics, read_start
from scenebook.store.schema.columns import JsonText
from scenebook.store.schema.tables import (
    aliases,
    bases,
    deleted,
    guards,
    labels,
    requests,
    rollouts,
    seeds,
    templates,
)
from scenebook.store.schema.upgrades import has_table

_ONE_VERSION = templates.c.scene == bindparam("name"), templates.c.version == bindparam("number")
_ENABLE = templates.update().where(*_ONE_VERSION).values(enabled=True)
_DISABLE = templates.update().where(*_ONE_VERSION).values(enabled=False)
_DELETE = templates.delete().where(*_ONE_VERSION)
_BATCH = 500
_INSERT = templates.insert()
# RETURNING lets SQLAlchemy send many rows in one statement, which fires Postgres's triggers once.
_INSERT_MANY = templates.insert().returning(templates.c.version)


def write(proposal: Proposal, actor: str | None) -> None:
    """Write a proposal's changes, in an order that lets an alias become a scene, or back."""
    connection = proposal.stored.connection
    pairs = {
        name: (proposal.before.entry(name) or Entry(), after or Entry())
        for name, after in proposal.changed.items()
    }
    for name, (before, after) in pairs.items():
        if before.target is not None and after.target is None:
            _set_row(connection, aliases, {"alias": name}, True, None)
    _insert_versions(proposal, actor)
    for name, (before, after) in pairs.items():
        _write_scene(proposal, name, before, after)
    if proposal.purged and connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
        note_purge(connection)
    for scene, number in proposal.removed:
        connection.execute(_DELETE, {"name": scene, "number": number})
    for scene, number in proposal.purged:
        for table in (deleted, seeds):
            connection.execute(table.delete().filter_by(scene=scene, version=number))
    for number in sorted(proposal.purged_requests):
        connection.execute(requests.update().filter_by(number=number).values(operations=[]))
    moved = [name for name, (old, new) in pairs.items() if new.target not in (None, old.target)]
    for name in sorted(moved, key=lambda name: _distance_to_scene(proposal, name)):  # targets first
        before, after = pairs[name]
        _set_row(
            connection, aliases, {"alias": name}, bool(before.target), {"target": after.target}
        )
    _write_bases(proposal)
    _write_guard_metrics(proposal)
    _write_seed_records(proposal)


def _insert_versions(proposal: Proposal, actor: str | None) -> None:
    """Insert the proposal's new versions, each enabled if it is to be active."""
    connection = proposal.stored.connection
    rows = []
    for scene, definitions in proposal.added.items():
        active = number_of((proposal.changed[scene] or Entry()).active)
        for number, definition in definitions.items():
            row = {
                **_parameters(definition.content),
                "scene": scene,
                "version": number,
                "enabled": number == active,
                "created_by": actor,
            }
            if definition in proposal.authorship:
                connection.execute(_INSERT, row | proposal.authorship[definition])
            else:
                rows.append(row)
    if rows:
        many = len(rows) > 1 and connection.dialect.name == "postgresql"
        connection.execute(_INSERT_MANY if many else _INSERT, rows)


def _write_scene(proposal: Proposal, scene: str, before: Entry, after: Entry) -> None:
    """Write the difference in one scene's active version, labels and rollout."""
    connection = proposal.stored.connection
    rollout_before = before.rollout
    if number_of(before.active) != number_of(after.active):
        rollout_before = None  # the triggers end it
        if after.active is None:
            connection.execute(_DISABLE, {"name": scene, "number": number_of(before.active)})
        elif not proposal.is_new(after.active):
            connection.execute(_ENABLE, {"name": scene, "number": after.active.version})
    for label in {**before.labels, **after.labels}:
        old, new = (number_of(entry.labels.get(label)) for entry in (before, after))
        if old != new:
            key = {"scene": scene, "label": label}
            _set_row(connection, labels, key, bool(old), {"version": new} if new else None)
    if (values := _rollout_values(after.rollout)) != _rollout_values(rollout_before):
        _set_row(connection, rollouts, {"scene": scene}, bool(rollout_before), values)


def _write_bases(proposal: Proposal) -> None:
    """Store the version that each new text was written from, if the tables have room for it."""
    connection = proposal.stored.connection
    if proposal.bases and has_table(connection, bases):
        for definition, base in proposal.bases.items():
            key = {"scene": definition.scene, "version": definition.version}
            row = {**key, "base_scene": base.scene, "base_version": base.version or None}
            connection.execute(bases.delete().filter_by(**key))
            connection.execute(bases.insert(), row)


def _write_guard_metrics(proposal: Proposal) -> None:
    """Store the guard metrics of each rollout for which they differ from the stored ones."""
    connection = proposal.stored.connection
    for scene, guard in proposal.guard_metrics.items():
        start = (
            read_start(connection, scene) if (proposal.entry(scene) or Entry()).rollout else None
        )
        if start and guard != read_guard_metrics(connection, scene):
            connection.execute(guards.delete().filter_by(rollout=start.id))
            for metric, better in guard.items():
                row = {"rollout": start.id, "metric": metric, "better": better}
                connection.execute(guards.insert(), row)


def _write_seed_records(proposal: Proposal) -> None:
    """Replace the rows of prompt_seeds that the proposal sets, and delete those set to None."""
    connection, records = proposal.stored.connection, proposal.seed_records
    names = list(records)
    for start in range(0, len(names), _BATCH):
        connection.execute(seeds.delete().where(seeds.c.scene.in_(names[start : start + _BATCH])))
    if rows := [{"scene": name, **each._asdict()} for name, each in records.items() if each]:
        connection.execute(seeds.insert(), rows)


def _set_row(
    connection: Connection,
    table: Table,
    key: dict[str, str],
    exists: bool,
    values: dict[str, Any] | None,
) -> None:
    """Insert or update the row that has this key, or delete it if `values` is None."""
    if values is None:
        connection.execute(table.delete().filter_by(**key))
    elif exists:
        connection.execute(table.update().filter_by(**key).values(values))
    else:
        connection.execute(table.insert(), key | values)


def _distance_to_scene(proposal: Proposal, name: str) -> int:
    """Return how many aliases lie between a name and its scene, counting the name itself."""
    distance = 0
    while (entry := proposal.entry(name)) and entry.target is not None:
        name, distance = entry.target, distance + 1
    return distance


def _parameters(content: Content) -> dict[str, Any]:
    """Return a version's content as the values of its columns."""
    fields = content._asdict()
    return fields | {name: JsonText(fields[name]) for name in JSON_FIELDS if fields[name]}


def _rollout_values(rollout: Rollout | None) -> dict[str, Any] | None:
    return {"version": rollout.candidate.version, "percent": rollout.percent} if rollout else None
