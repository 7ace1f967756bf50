"""The one way in which the library changes a registry: lock, propose, assess, check, write."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from scenebook.errors import ScenebookError, raise_problems
from scenebook.prompts.linked import LinkedVersion
from scenebook.store.changes import guard, statements
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.impact import Impact, combined, versions_of
from scenebook.store.changes.proposal import Proposal, State
from scenebook.store.changes.warnings import warnings_of
from scenebook.store.db.lock import clear_cause, open_release
from scenebook.store.read.cause import Cause
from scenebook.store.read.view import EmptyView, TransactionView


class Pipeline:
    """The changes of one transaction, which make one release.

    A dry run takes no lock and writes nothing, and each of its steps sees those before it.
    `trust_usage` holds for every step, as if each were given it.
    """

    def __init__(
        self,
        actor: str | None = None,
        note: str | None = None,
        *,
        dry_run: bool = False,
        trust_usage: bool = False,
    ) -> None:
        self._trust_usage = trust_usage
        self.dry_run = dry_run
        self.impacts: list[Impact] = []
        self.actor = actor
        self._note = note
        self._unwritten: Proposal | None = None
        self._accepted: set[str] = set()
        self._withdrawn: dict[str, LinkedVersion] = {}

    @property
    def impact(self) -> Impact:
        return self.impacts[0] if len(self.impacts) == 1 else combined(self.impacts)

    def state(self, connection: Connection | None) -> State:
        """With no connection, that of a database which has no tables yet."""
        return self._unwritten or (TransactionView(connection) if connection else EmptyView())

    def lock(self, connection: Connection) -> None:
        """For a caller that decides what to change from what it reads."""
        if not self.dry_run:
            open_release(connection, self.actor, self._note)

    @contextmanager
    def change(
        self,
        connection: Connection | None,
        cause: Cause | None = None,
        *,
        allow_breaking: bool = False,
        trust_usage: bool = False,
    ) -> Iterator[Proposal]:
        """The block fills in the proposal. A refusal leaves the transaction as it was."""
        with self._locked(connection, cause):
            proposal = Proposal(self.state(connection), cause)
            proposal.accepted, proposal.withdrawn = self._accepted, self._withdrawn
            yield proposal
            trusts = trust_usage or self._trust_usage
            impact = review(proposal, allow_breaking=allow_breaking, trust_usage=trusts)
            if self.dry_run:
                self._unwritten = proposal
            else:
                statements.write(proposal, self.actor)
        self.impacts.append(impact)
        for effect in (each for each in impact.effects if each.kind == "alias" and not each.after):
            if served := versions_of(effect)[0]:
                self._withdrawn[effect.ref] = served
        self._accepted |= {
            e.after for e in impact.effects if e.after and e.kind in ("scene", "variant")
        }

    @contextmanager
    def _locked(self, connection: Connection | None, cause: Cause | None) -> Iterator[None]:
        if self.dry_run:
            yield
            return
        assert connection is not None
        open_release(connection, self.actor, self._note, cause and str(cause))
        try:
            yield
        except ScenebookError:
            if cause:
                clear_cause(connection)
            raise
        if cause:
            clear_cause(connection)


def review(
    proposal: Proposal,
    *,
    allow_breaking: bool = False,
    trust_usage: bool = False,
    replaying: bool = False,
) -> Impact:
    """The proposal's impact, if it passes the guard.

    A migration is `replaying`: a host's history must always run, so what can be served only warns.
    """
    problems = guard.compile_problems(proposal)
    if not problems and replaying:
        proposal.warnings += map(str, guard.content_problems(proposal))
    elif not problems:
        problems += guard.content_problems(proposal)
    raise_problems(problems)
    guard.check_aliases(proposal)
    guard.check_bases(proposal)
    guard.check_removed(proposal)
    assessment = Assessment(proposal, excuse_all=replaying)
    guard.check_no_new_cycle(assessment.new_cycles)
    guard.check_still_compiling(proposal, assessment.broken)
    impact = Impact(tuple(assessment.effects), tuple(warnings_of(assessment)))
    return guard.check_callers(
        assessment, impact, allow_breaking=allow_breaking, trust_usage=trust_usage
    )
