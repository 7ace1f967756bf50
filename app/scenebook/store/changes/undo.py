"""Proposes the reverse of one release, or of all releases since one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from sqlalchemy import Row, select

from scenebook.errors import ConflictError, ScenebookError, TemplateError
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Linker
from scenebook.prompts.references import LATEST, parse_reference
from scenebook.prompts.source import Entry, Rollout
from scenebook.store.changes.dependents import dependents
from scenebook.store.changes.proposal import Proposal
from scenebook.store.read import catalog
from scenebook.store.read.history import undone_by
from scenebook.store.read.includers import followed_as_latest
from scenebook.store.read.usage import read_guard_metrics
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes, deleted

_DELETED = f"SELECT {catalog.content_sql('d')} FROM prompt_deleted d WHERE change_id = :change"
_ORDER = ("delete", "activate", "label", "rollout", "alias")


def find_release(stored: TransactionView, release: int | None, lowest: int = 1) -> int:
    """Return the number of an existing release, or of the last for None. Raise otherwise."""
    last = stored.last_release()
    if release is None and last:
        return last
    if not (type(release) is int and lowest <= release <= last):
        wanted = "release to undo" if release is None else f"release {release!r}"
        raise ScenebookError(f"There is no {wanted}. `scenebook history` lists them.")
    return release


def propose_undo(proposal: Proposal, release: int) -> None:
    """Propose the reverse of one release, unless a later one changed the same things."""
    rows = _changes_from(proposal.stored, release)
    own = [row for row in rows if row.release == release]
    _refuse_if_overtaken(release, own, [row for row in rows if row.release > release])
    _Reversal(proposal, own, f"Release {release} cannot be undone", whole=True)
    if not proposal.changed and all(row.action == "create" for row in own):
        raise ConflictError(
            f"Release {release} only stored versions that are not in use, so there is nothing "
            "to undo. To erase one, use `scenebook purge`."
        )


def propose_undo_to(proposal: Proposal, release: int) -> None:
    """Propose the reverse of every release after this one."""
    rows = _changes_from(proposal.stored, release + 1)
    _Reversal(proposal, rows, f"There is no way back to release {release}", whole=False)


def stands_whole(stored: TransactionView, release: int) -> bool:
    """Return whether a release did more than store drafts, and none of its names moved since."""
    moves = select(changes.c.scene).where(changes.c.action != "create")
    own = moves.filter_by(release=release)
    later = moves.where(changes.c.release > release, changes.c.scene.in_(own))
    return bool(stored.rows(own.limit(1))) and not stored.rows(later.limit(1))


def undoable(stored: TransactionView, releases: Collection[int]) -> dict[int, set[str]]:
    """Return those of the releases that the history allows to be undone, with the names in each.

    It is quick enough for a list. Planning the undo can still find that it would break something.
    """
    if not releases:
        return {}
    touched = select(changes.c.scene).where(changes.c.release.in_(releases))
    query = select(*changes.c["release", "cause", "scene", "action", "label", "version"]).where(
        changes.c.release >= min(releases),
        changes.c.scene.in_(touched) | changes.c.cause.startswith("undo"),
    )
    rows, found = stored.rows(query.order_by(changes.c.id)), {}
    followed = cache(lambda: followed_as_latest(stored))
    for release in releases:
        own = [row for row in rows if row.release == release]
        is_served = (row.action != "create" or row.scene in followed() for row in own)
        if any(is_served) and not any(row.cause == "purge" for row in own):
            with suppress(ConflictError):
                _refuse_if_overtaken(release, own, [row for row in rows if row.release > release])
                found[release] = {row.scene for row in own}
    return found


class _Reversal:
    """Proposes to put everything that some changes touched back as it was before the first.

    Versions that were created stay stored, unless that alone would keep them served. With `whole`,
    a purged version is a refusal even where nothing would use it. `refusal` begins each error.
    """

    def __init__(
        self, proposal: Proposal, rows: Sequence[Row[Any]], refusal: str, *, whole: bool
    ) -> None:
        self._proposal, self._refusal, self._whole = proposal, refusal, whole
        first: dict[tuple[Any, ...], Row[Any]] = {}
        for row in rows:
            action = "version" if row.action in ("create", "delete") else row.action
            first.setdefault((action, *_subject(row)), row)
        self._created = {(r.scene, r.version) for r in first.values() if r.action == "create"}
        reversible = (row for row in first.values() if row.action != "create")
        for row in sorted(reversible, key=lambda row: _ORDER.index(row.action)):
            self._reverse(row)
        while served := list(self._served_as_latest()):
            for definition in served:
                proposal.remove(definition)

    def _reverse(self, row: Row[Any]) -> None:
        """Propose the reverse of one row of the history."""
        proposal = self._proposal
        if row.action == "delete":
            self._restore(row)
        elif row.action == "activate":
            proposal.activate(row.scene, self._previous_version(row))
        elif row.action == "label":
            proposal.set_label(row.scene, row.label, self._previous_version(row))
        elif row.action == "rollout":
            candidate = self._previous_version(row)
            rollout = Rollout(candidate, row.previous_percent) if candidate else None
            proposal.set_rollout(row.scene, rollout)
            if rollout and (
                guard := read_guard_metrics(proposal.stored.connection, row.scene, row.id)
            ):
                proposal.set_guard_metrics(row.scene, guard)
        elif row.previous_target is not None:
            for definition in proposal.stored.versions(row.scene):  # the alias became a scene
                if (row.scene, definition.version) in self._created:
                    proposal.remove(definition)
            proposal.set_alias(row.scene, row.previous_target)
        elif (entry := proposal.entry(row.scene)) and entry.target is not None:
            is_a_scene_again = row.scene in proposal.added
            proposal.changed[row.scene] = entry._replace(target=None) if is_a_scene_again else None

    def _previous_version(self, row: Row[Any]) -> Definition | None:
        """Return the version that a change replaced, or raise if that has been deleted."""
        number = row.previous_version or _disabled_in_passing(self._proposal.stored, row)
        found = self._proposal.version(row.scene, number) if number else None
        if number and not found:
            raise ConflictError(
                f"{self._refusal}: it would bring back '{row.scene}@{number}', which has been "
                "deleted. Use another version."
            )
        return found

    def _restore(self, row: Row[Any]) -> None:
        """Propose to bring back a deleted version, under its old number."""
        stored, ref = self._proposal.stored, f"{row.scene}@{row.version}"
        found = stored.rows(_DELETED, {"change": row.id})
        if not found:
            if self._whole:
                raise ConflictError(
                    f"{self._refusal}: {ref!r} was purged, and its text is gone. Publish it again."
                )
            return
        definition = catalog.definition_of(row.scene, row.version, found[0])
        if there := self._proposal.version(row.scene, row.version):
            if there.content.same_as(definition.content):
                return
            raise ConflictError(
                f"{self._refusal}: {ref!r} now has other content. Publish the old text as a new "
                "version."
            )
        authorship = select(deleted.c.created_by, deleted.c.created_at).filter_by(change_id=row.id)
        self._proposal.put_copy(definition, **stored.rows(authorship)[0]._asdict())

    def _served_as_latest(self) -> Iterator[Definition]:
        """Yield the created versions that something served includes as `@latest`."""
        proposal = self._proposal
        names = dependents(proposal, {scene for scene, _ in self._created})
        linker, seen = Linker(proposal), set[LinkedVersion]()
        waiting = []
        for entry in (proposal.entry(name) or Entry() for name in names):
            for definition in filter(Definition.may_include, entry.live()):
                with suppress(TemplateError):
                    waiting.append(linker.link(definition))
        while waiting:
            if (linked := waiting.pop()) not in seen:
                seen.add(linked)
                for written, included in linked.includes.items():
                    waiting.append(included)
                    definition = included.definition
                    is_created = (definition.scene, definition.version) in self._created
                    if is_created and parse_reference(written).selector == LATEST:
                        yield definition


def _changes_from(stored: TransactionView, release: int) -> Sequence[Row[Any]]:
    return stored.rows(select(changes).where(changes.c.release >= release).order_by(changes.c.id))


def _disabled_in_passing(stored: TransactionView, row: Row[Any]) -> int | None:
    """Return the version that the same SQL statement disabled just before this activation.

    On SQLite, `SET enabled = (version = 2)` can be two releases: a disabling, then the activation.
    They share their time, since SQLite's clock stands still during a statement.
    """
    if row.action != "activate" or row.cause:
        return None
    earlier = select(changes).filter_by(action="activate", scene=row.scene, cause=None)
    found = stored.rows(earlier.where(changes.c.id < row.id).order_by(changes.c.id.desc()).limit(1))
    return found[0].previous_version if found and found[0].changed_at == row.changed_at else None


def _subject(row: Row[Any]) -> tuple[Any, ...]:
    """Return a key for the thing that a change touched.

    An activation and a rollout of one scene have the same key, as both decide what is served.
    """
    if row.action in ("create", "delete"):
        return "version", row.scene, row.version
    return "served" if row.action in ("activate", "rollout") else row.action, row.scene, row.label


def _refuse_if_overtaken(release: int, own: list[Row[Any]], later: list[Row[Any]]) -> None:
    """Raise if a later release changed something that this one changed.

    A later release that has been undone does not count, and nor does its undo.
    """
    undone = undone_by((row.release, row.cause) for row in later)
    undoings = {by for number, by in undone.items() if number > release}
    undoings -= {by for number, by in undone.items() if number <= release}
    subjects = {_subject(row) for row in own if row.action != "create"}
    for row in reversed(later):
        counts = row.release not in undone and row.release not in undoings
        if counts and _subject(row) in subjects:
            raise ConflictError(
                f"Release {release} cannot be undone: release {row.release} has changed "
                f"{row.scene!r} since. Undo that one first, or activate the version you want."
            )
