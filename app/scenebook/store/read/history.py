"""Reads the record of changes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, case, func, select

from scenebook.errors import SceneNotFoundError
from scenebook.store.read.cause import Cause
from scenebook.store.read.names import bare_name, scene_of
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes

_ACTIONS = ("create", "delete", "activate", "alias", "label", "rollout")
_NO_END = 2**62
_NAMES_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Change:
    """One change in the history, such as a version being created or activated.

    Attributes:
        release: The number of the release, which is all the changes of one transaction.
        changed_at: When the change was made, in UTC.
        actor: Who made the change, if known.
        note: The note that was given with the release.
        cause: What the library was doing, such as `seed`, `rollback` or `undo 7`.
        scene: The name of the scene, or of the alias.
        action: `create`, `delete`, `activate`, `disable`, `alias`, `label` or `rollout`.
        label: The name of the label that was set or removed.
        version: The version that was created, deleted, activated, labelled or rolled out.
        previous_version: The version that was active, labelled or rolled out before.
        target: The name that the alias points at after the change.
        previous_target: The name that the alias pointed at before.
        percent: The rollout's percentage after the change.
        previous_percent: The rollout's percentage before.
        unreviewed: Whether the release reached a protected scene without an approval, a seed or a
            migration.
    """

    release: int
    changed_at: datetime
    actor: str | None
    note: str | None
    cause: str | None
    scene: str
    action: str
    label: str | None
    version: int | None
    previous_version: int | None
    target: str | None
    previous_target: str | None
    percent: float | None
    previous_percent: float | None
    unreviewed: bool = False

    @property
    def summary(self) -> str:
        """The change in a few words, such as `activated v3 (was v2)`."""
        was = f" (was v{self.previous_version})" if self.previous_version else ""
        match self.action:
            case "create":
                return f"created v{self.version}"
            case "delete":
                return f"{'purged' if self.cause == 'purge' else 'deleted'} v{self.version}"
            case "activate":
                verb = "rolled back to" if self.cause == "rollback" else "activated"
                return f"{verb} v{self.version}{was}"
            case "disable":
                return f"disabled{was}"
            case "alias":
                was = f" (was {self.previous_target})" if self.previous_target else ""
                return f"alias of {self.target}{was}" if self.target else f"alias removed{was}"
            case "label":
                where = f"on v{self.version}" if self.version else "removed"
                return f"label {self.label} {where}{was}"
        if self.previous_version:
            was = f" (was v{self.previous_version} to {self.previous_percent:g}%)"
        now = f"of v{self.version} to {self.percent:g}%" if self.version else "ended"
        return f"rollout {now}{was}"


_IS_DISABLING = (changes.c.action == "activate") & changes.c.version.is_(None)
_CHANGES = select(
    *(
        case((_IS_DISABLING, "disable"), else_=changes.c.action)
        if field.name == "action"
        else changes.c[field.name]
        for field in fields(Change)
        if field.name in changes.c
    ),
    changes.c.id,
)


@dataclass(frozen=True, slots=True)
class ChangeRange:
    """The changes to `names`, or to all, from the id `start` to just before `stop`.

    History only grows, so a range can be read a page at a time, in separate transactions.
    """

    names: frozenset[str] | None = None
    start: int = 0
    stop: int = _NO_END

    def where(self) -> list[ColumnElement[bool]]:
        """Return the SQL conditions that select the range."""
        return [changes.c.id >= self.start, changes.c.id < self.stop, *_of_names(self.names)]


@dataclass(frozen=True, slots=True)
class Totals:
    """How many changes a release made, and to how many scenes and aliases."""

    changes: int
    scenes: int
    aliases: int


def _of_names(names: frozenset[str] | None) -> list[ColumnElement[bool]]:
    """Return the SQL conditions that select the changes to these names. None selects all."""
    # Naming the actions lets the index serve.
    return [] if names is None else [changes.c.action.in_(_ACTIONS), changes.c.scene.in_(names)]


def _visible(
    stored: TransactionView, names: frozenset[str] | None, *among: ColumnElement[bool]
) -> frozenset[str] | None:
    """Return those of the names that the reader's scope does not hide.

    None stands for the names of all changes, or of those that meet the conditions `among`.
    """
    if stored.scope is None:
        return names
    if names is None:
        query = select(changes.c.scene).where(*among).distinct()
        names = frozenset(name for (name,) in stored.rows(query))
    return frozenset(filter(stored.sees, names))


def names_in_history(stored: TransactionView, scene: str | None) -> frozenset[str] | None:
    """Return the names whose changes make up a scene's history: an alias has its target's too."""
    if scene is None:
        return None
    is_storable = isinstance(scene, str) and not re.search("[\0\ud800-\udfff]", scene)
    if is_storable and (entry := stored.entry(scene)) and entry.target is None:
        return frozenset([scene])  # SQL may have spelt it as no reference can be
    names = frozenset([bare_name(scene)])
    try:
        return names | {scene_of(stored, scene)}
    except SceneNotFoundError:  # what was deleted still has a history
        if not last_releases(stored, names, 1, None):
            raise
        return names


def last_releases(
    stored: TransactionView, names: frozenset[str] | None, limit: int, before: int | None
) -> list[int]:
    """Return the last `limit` releases before `before` that changed these names, newest first."""
    earlier = changes.c.release < min(_NO_END if before is None else before, _NO_END)
    query = select(changes.c.release).where(earlier, *_of_names(_visible(stored, names))).distinct()
    query = query.order_by(changes.c.release.desc()).limit(min(max(limit, 0), 2**31 - 1))
    return [release for (release,) in stored.rows(query)]


def find_range(
    stored: TransactionView, names: frozenset[str] | None, limit: int | None, before: int | None
) -> ChangeRange:
    """Return the range of changes made by the last `limit` releases before release `before`."""
    names = _visible(stored, names)
    stop = _NO_END if before is None else _first_id(stored, before)
    if limit is None:
        return ChangeRange(names, 0, stop)
    releases = last_releases(stored, names, limit, before)
    if not releases:
        return ChangeRange(names, 0, 0)
    return ChangeRange(names, _first_id(stored, releases[-1]), _first_id(stored, releases[0] + 1))


def _first_id(stored: TransactionView, release: int) -> int:
    """Return the id of the first change in this release, or in the next release that exists."""
    query = select(changes.c.id).where(changes.c.release >= min(max(release, 0), _NO_END))
    found = stored.rows(query.order_by(changes.c.release, changes.c.id).limit(1))
    return int(found[0][0]) if found else _NO_END


def read_page(
    stored: TransactionView, wanted: ChangeRange, most: int | None = None
) -> tuple[list[Change], ChangeRange | None]:
    """Return the newest `most` changes of a range, and the rest of the range if any is left."""
    query = _CHANGES.where(*wanted.where()).order_by(changes.c.id.desc())
    rows = stored.rows(query.limit(most + 1) if most else query)
    rest = replace(wanted, stop=rows[most - 1][-1]) if most and len(rows) > most else None
    return _changes(rows[:most]), rest


def read_release(
    stored: TransactionView, names: frozenset[str] | None, release: int, most: int
) -> tuple[list[Change], Totals]:
    """Return a release's first `most` changes, oldest first, and the totals of all of them."""
    own = [changes.c.release == release]
    own += _of_names(_visible(stored, names, *own))
    is_alias = changes.c.action == "alias"
    totals = select(
        func.count(),
        func.count(case((~is_alias, changes.c.scene)).distinct()),
        func.count(case((is_alias, changes.c.scene)).distinct()),
    )
    rows = stored.rows(_CHANGES.where(*own).order_by(changes.c.id).limit(most))
    return _changes(rows), Totals(*stored.rows(totals.where(*own))[0])


def names_changed_after(stored: TransactionView, release: int, most: int) -> list[str]:
    """Return up to `most` of the names that later releases changed."""
    query = select(changes.c.scene).where(changes.c.release > release).distinct()
    return [name for (name,) in stored.rows(query.limit(most))]


def last_activation(stored: TransactionView, scene: str) -> Change | None:
    """Return the change that last activated a version of the scene, or disabled the scene."""
    query = _CHANGES.where(changes.c.action == "activate", changes.c.scene == scene)
    return next(iter(_changes(stored.rows(query.order_by(changes.c.id.desc()).limit(1)))), None)


def read_activations(stored: TransactionView, scenes: Iterable[str]) -> dict[str, list[Change]]:
    """Return each scene's activations and disablings, newest first."""
    found: dict[str, list[Change]] = {}
    query = _CHANGES.where(changes.c.action == "activate").order_by(changes.c.id.desc())
    waiting = iter(scenes)
    while batch := list(islice(waiting, _NAMES_AT_ONCE)):
        for change in _changes(stored.rows(query.where(changes.c.scene.in_(batch)))):
            found.setdefault(change.scene, []).append(change)
    return found


def undone_by(causes: Iterable[tuple[int, str | None]]) -> dict[int, int]:
    """Map each undone release to the release that undid it, given changes as (release, cause).

    An undo counts only if its release did nothing else, and has not been undone in turn.
    """
    by_release: dict[int, set[str | None]] = {}
    for release, cause in causes:
        by_release.setdefault(release, set()).add(cause)
    undone: dict[int, int] = {}
    for release in sorted(by_release, reverse=True):
        cause, *others = by_release[release]
        if not others and release not in undone:
            for number in Cause.read(cause).undone(release):
                undone.setdefault(number, release)
    return undone


def _changes(rows: Sequence[Any]) -> list[Change]:
    return [Change(*row[:-1]) for row in rows]
