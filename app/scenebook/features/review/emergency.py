"""What an editor may do alone to a protected scene: end a rollout, or go back one version."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

from scenebook.features.review.dry_run import DryRun, pointers_of
from scenebook.prompts.variants import variants_by_base
from scenebook.store.changes.impact import name_of, names_of
from scenebook.store.changes.proposal import State
from scenebook.store.changes.served import ServedState
from scenebook.store.read.catalog import Catalog, read_past
from scenebook.store.read.view import TransactionView


def is_way_back(run: DryRun, protected: set[str]) -> bool:
    """Whether the change only returns the `protected` names to what they have served."""
    if any(proposal.added or proposal.removed for proposal in run.proposals()):
        return False
    releases = set()
    for name in run.moved:
        before, after = pointers_of(run.before.entry(name)), pointers_of(run.after.entry(name))
        if after == {**before, "rollout": None}:
            continue
        last = run.before.activations(name).last_active()
        if last is None or after != {**before, "rollout": None, "active": last.version}:
            return False
        releases.add(last.until)
    # The old version may include a fragment that has been changed since, with nobody looking.
    guarded = [e for e in run.impact.effects if {name_of(e), *names_of(e)} & protected]
    unseen = {part.ref for effect in guarded for part in run.brought_in(effect)}
    for past in (_served_at(run.before, release) for release in releases if unseen):
        meanings = (each for name in map(name_of, guarded) for each in past.served(name).values())
        for linked in filter(None, (each.linked for each in meanings)):
            unseen -= {part.ref for part in past.every_part(linked)}
    return not unseen


class _Past(Catalog):
    @cached_property
    def _variants(self) -> dict[str, list[str]]:
        return variants_by_base(self.names())

    def variants_of(self, base: str) -> Sequence[str]:
        return self._variants.get(base, ())


def _served_at(stored: TransactionView, release: int) -> ServedState:
    sqlite = stored.connection.dialect.name == "sqlite"
    past = _Past(stored.rows, *read_past(stored.rows, release, sqlite=sqlite))
    return ServedState(cast(State, past))  # it has all that telling what is served needs
