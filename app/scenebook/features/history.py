"""Reads the history: change by change for programs, and release by release for people."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from sqlalchemy import select

from scenebook.prompts.read_scope import current_read_scope
from scenebook.prompts.references import split_variant
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.impact import versions_of
from scenebook.store.changes.planned import PlannedChange
from scenebook.store.changes.unreviewed import keep_marks, mark_unreviewed, unmarked_releases
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import (
    Change,
    ChangeRange,
    Totals,
    find_range,
    names_in_history,
    read_page,
    read_release,
    undone_by,
)
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes as history
from scenebook.store.transaction import read, write

_MOST_CHANGES = 200  # shown of one release
_MOST_NAMES = 5000  # in one query
_MOST_TOLD = 3
_MARKS_AT_ONCE = 20  # so that the job holds the writers' lock only briefly


class HistoryPage(NamedTuple):
    """Changes, newest first. `cursor` says where the next page begins, if there is one."""

    changes: list[Change]
    cursor: int | None


def history_page(
    registry: Registry,
    scene: str | None = None,
    *,
    limit: int | None = None,
    before: int | None = None,
    page_size: int | None = None,
    cursor: int | None = None,
) -> HistoryPage:
    """Read the changes of the last `limit` releases before release `before`.

    For a later page, give the earlier page's `cursor`. Give a `before` too, so that releases made
    meanwhile do not move what `limit` covers.
    """
    with read(database_of(registry, "History")) as stored:
        wanted = find_range(stored, names_in_history(stored, scene), limit, before)
        wanted = replace(wanted, stop=min(wanted.stop, cursor or wanted.stop))
        changes, rest = read_page(stored, wanted, page_size)
        return HistoryPage(mark_unreviewed(stored, changes), rest.stop if rest else None)


class Release(NamedTuple):
    """One release, as a page of history shows it.

    `head` is a change that carries the release's actor, note and time. `scenes` groups its first
    changes by scene, in the order made, and `totals` counts all of them. `undone_by` is the release
    that undid it, if any.
    """

    head: Change
    scenes: dict[str, list[Change]]
    totals: Totals
    undone_by: int | None

    @property
    def number(self) -> int:
        return self.head.release

    @property
    def is_cut(self) -> bool:
        """Whether the release has more changes than `scenes` holds."""
        return self.totals.changes > _MOST_CHANGES

    @property
    def is_unreviewed(self) -> bool:
        """Whether it changed a protected scene without a second person's approval."""
        return self.head.unreviewed

    @property
    def is_from_sql(self) -> bool:
        """Whether nothing says who made it or why, as when SQL writes to an SQLite file."""
        return not (self.head.actor or self.head.cause or self.head.note)

    @property
    def undoes(self) -> int | None:
        """The number of the release that this one undid, if it undid exactly one."""
        undone = Cause.read(self.head.cause).undone(self.number)
        return undone[0] if len(undone) == 1 else None


def read_releases(
    stored: TransactionView, names: frozenset[str] | None, numbers: Iterable[int]
) -> list[Release]:
    """Return the releases with these numbers that changed any of `names` (None for all)."""
    found = [read_release(stored, names, number, _MOST_CHANGES) for number in numbers]
    undone = undone_by((each.release, each.cause) for changes, _ in found for each in changes)
    marked = iter(mark_unreviewed(stored, [each for changes, _ in found for each in changes]))
    releases = []
    for changes, totals in found:
        own = list(islice(marked, len(changes)))
        scenes: dict[str, list[Change]] = {}
        for change in own:
            scenes.setdefault(change.scene, []).append(change)
        if own:
            releases.append(Release(own[-1], scenes, totals, undone.get(own[-1].release)))
    return releases


def statement_of(stored: TransactionView, release: Release) -> range:
    """Return the numbers of all the releases made by the same SQL statement as this one.

    SQLite makes a release for each row, and its clock stands still during a statement.
    """
    if not release.is_from_sql:
        return range(release.number, release.number + 1)
    own = select(history.c.changed_at).filter_by(release=release.number).limit(1)
    other = (history.c.changed_at != own.scalar_subquery()) | history.c.actor.is_not(None)
    others = select(history.c.release).where(other).limit(1)
    earlier = others.where(history.c.release < release.number).order_by(history.c.release.desc())
    later = others.where(history.c.release > release.number).order_by(history.c.release)
    before, after = (stored.connection.scalar(each) for each in (earlier, later))
    return range((before or 0) + 1, after or stored.last_release() + 1)


def what_changed(planned: PlannedChange, since: datetime, scenes: Iterable[str] = ()) -> str:
    """Return sentences on who has changed, since a time, the scenes that a plan depends on.

    Each sentence has a space before it, for appending to a message. `scenes` are more names to look
    at.
    """
    sides = (side for effect in planned.impact.effects for side in versions_of(effect) if side)
    names = {*scenes, *planned.reach.scenes}
    names |= {part.definition.scene for side in sides for part in side.parts()}
    names |= {split_variant(name)[0] for name in names}
    scope = current_read_scope()  # a writing transaction hides nothing by itself
    names = {name for name in names if scope is None or scope.sees(name)}
    found, _ = read_page(planned.stored, ChangeRange(frozenset(sorted(names)[:_MOST_NAMES])), 50)
    news = [each for each in found if each.changed_at >= since and each.action != "create"]
    said = (
        f" In release {each.release}, {each.actor or 'SQL or a script'} changed {each.scene}: "
        f"{each.summary}."
        for each in reversed(news[:_MOST_TOLD])
    )
    return "".join(said) + (" The history has more." if len(news) > _MOST_TOLD else "")


def store_marks(database: Database) -> Iterator[str]:
    """Maintenance: record which releases were unreviewed, so that reads need not work it out."""
    while _has_unmarked_releases(database):
        with write(database) as connection:
            lock_writers(connection)
            keep_marks(TransactionView(connection), _MARKS_AT_ONCE)
    return iter(())  # bookkeeping, which is not worth a line


def _has_unmarked_releases(database: Database) -> bool:
    with read(database) as stored:
        return bool(unmarked_releases(stored, 1))
