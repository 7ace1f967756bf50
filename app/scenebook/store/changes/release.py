"""Applies planned changes. This is the one way in which the library writes to a registry."""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import Connection

from scenebook.store.changes import statements
from scenebook.store.changes.impact import Impact, combined
from scenebook.store.changes.operations import Operation
from scenebook.store.changes.planned import Consent, EarlierSteps, PlannedChange
from scenebook.store.changes.proposal import Proposal, State
from scenebook.store.changes.purge import erase_from_features
from scenebook.store.changes.unreviewed import keep_marks
from scenebook.store.db.lock import clear_cause, open_release
from scenebook.store.read.view import EmptyView, TransactionView


class ReleaseWriter:
    """Plans and applies the changes of one transaction, which make one release.

    A dry run takes no lock and writes nothing, and each of its changes sees those before it.
    """

    def __init__(
        self, actor: str | None = None, note: str | None = None, *, dry_run: bool = False
    ) -> None:
        self.actor, self.note, self.dry_run = actor, note, dry_run
        self._impacts: list[Impact] = []
        self._earlier = EarlierSteps()
        self._unwritten: State | None = None

    @property
    def impact(self) -> Impact:
        """The impact of all that has been applied so far."""
        return combined(self._impacts)

    def state(self, connection: Connection | None) -> State:
        """Return the registry with the changes so far. No connection means no tables yet."""
        return self._unwritten or (TransactionView(connection) if connection else EmptyView())

    def plan(self, connection: Connection | None, operations: Iterable[Operation]) -> PlannedChange:
        """Take the writers' lock, so that the plan stays true, and plan the operations."""
        if connection and not self.dry_run:
            open_release(connection, self.actor, self.note)
        return PlannedChange(self.state(connection), operations, self._earlier)

    def apply(
        self, planned: PlannedChange, consent: Consent, warnings: tuple[str, ...] = ()
    ) -> Impact:
        """Write exactly what was planned, and return its impact, with these `warnings` added.

        A refusal writes nothing.
        """
        impact = planned.check(consent)
        if warnings:
            impact = replace(impact, warnings=(*warnings, *impact.warnings))
        for step in planned.steps:
            if not self.dry_run:
                self._write(step.proposal)
            self._earlier.add(step.impact)
        if self.dry_run:
            self._unwritten = planned.after
        self._impacts.append(impact)
        return impact

    def _write(self, proposal: Proposal) -> None:
        """Write one proposal, with its cause recorded in the history."""
        connection = proposal.stored.connection
        if proposal.purged:  # the marks are worked out from the text that is about to go
            keep_marks(TransactionView(connection))
        if proposal.cause.verb:
            open_release(connection, self.actor, self.note, str(proposal.cause))
        statements.write(proposal, self.actor)
        if proposal.purged:
            erase_from_features(proposal)
        if proposal.cause.verb:
            clear_cause(connection)
