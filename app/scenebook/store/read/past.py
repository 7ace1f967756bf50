"""The registry as it stood at the end of a release, read a name at a time."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import select

from scenebook.prompts.definition import Definition
from scenebook.prompts.source import PURGED, Entry
from scenebook.store.read import catalog
from scenebook.store.read.activations import Activations
from scenebook.store.read.view import FEW_NAMES, TransactionView
from scenebook.store.schema.tables import changes

_LAST_CHANGE = select(changes.c.id).order_by(changes.c.release.desc(), changes.c.id.desc()).limit(1)
_ALIASES_EVER = select(changes.c.scene).filter_by(action="alias").distinct()


class PastView(TransactionView):
    """A `TransactionView` of the registry as it stood at the end of an earlier release.

    A version that has since been purged is there, with no text.
    """

    def __init__(self, stored: TransactionView, release: int) -> None:
        super().__init__(stored.connection)
        self._release = release
        last = self.rows(_LAST_CHANGE.where(changes.c.release <= release))
        revision = catalog.Revision(last[0][0] if last else 0)
        self._at = {"revision": revision.id}
        self._versions_then = catalog.Catalog(self.rows, revision, {})

    def _entry_rows(self, names: Collection[str] | None) -> Sequence[Any]:
        if names is None:
            return self.rows(catalog.PAST, self._at)
        return self.rows_for(catalog.PAST_OF_WANTED, names, **self._at)

    def version(self, scene: str, number: int | None) -> Definition | None:
        entry = self.entry(scene)
        if entry and entry.active and entry.active.version == number:
            return entry.active
        return self._versions_then.version(scene, number) if entry else None

    def highest(self, scene: str, at_most: int) -> Definition | None:
        found = self.version(scene, None)
        below = range(min(at_most, found.version or 0) if found else 0, 0, -1)
        versions = (self.version(scene, number) for number in below)
        return next((each for each in versions if each and each.content is not PURGED), None)

    def last_number(self, scene: str) -> int:
        found = self.version(scene, None)
        return (found.version or 0) if found else 0

    def names(self) -> Iterable[str]:
        self.load()
        return super().names()

    def activations(self, scene: str) -> Activations:
        steps = super().activations(scene).steps
        return Activations(step for step in steps if step[0] <= self._release)

    def aliases_of(self, names: Collection[str]) -> dict[str, str]:
        few = len(names) <= FEW_NAMES
        query = _ALIASES_EVER.where(changes.c.target.in_(names)) if few else _ALIASES_EVER
        self.load(aliases := [alias for (alias,) in self.rows(query)])
        targets = {alias: (self.entry(alias) or Entry()).target for alias in aliases}
        return {alias: target for alias, target in targets.items() if target and target in names}
