"""The maintenance that usage needs: ending worse rollouts, and dropping old outcomes."""

from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, sleep

from sqlalchemy import ColumnElement, Connection, Table, select

from scenebook.errors import ConflictError
from scenebook.features.usage import slices
from scenebook.features.usage.rollouts import Report, guarded_scenes, rollout_report
from scenebook.store.changes.operations import RemoveRollout
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.cause import Cause
from scenebook.store.read.usage import days_ago, read_guard_metrics, read_start
from scenebook.store.schema.tables import flushes, key_outcomes, outcomes
from scenebook.store.schema.upgrades import has_table
from scenebook.store.transaction import read, write

KEPT_DAYS = 90

_ACTOR = "rollout guard"
_LONGEST_PAUSE_SECONDS = 0.1


class _EndWorseRollout(RemoveRollout):
    """Removes a rollout, and records in the history that its guard metrics were the cause."""

    def propose(self, proposal: Proposal) -> str:
        proposal.cause = Cause("guard")
        return super().propose(proposal)


def end_worse_rollouts(database: Database) -> Iterator[str]:
    """End each rollout that is worse on its guard metrics, and yield the release's note.

    Outcomes are read before the lock is taken, so that no writer waits for a report.
    """
    for report in _worse_rollouts(database):
        note = f"Ended {_with_evidence(report)}"
        writer = ReleaseWriter(_ACTOR, note)
        with write(database) as connection:
            lock_writers(connection)
            if not _still_holds(connection, report):
                continue
            writer.apply(writer.plan(connection, [_EndWorseRollout(scene=report.scene)]), Consent())
        yield note


def rollouts_due(database: Database) -> Iterator[str]:
    """Yield a sentence for each rollout that `end_worse_rollouts` would end now."""
    return (f"Would end {_with_evidence(report)}" for report in _worse_rollouts(database))


def drop_old_outcomes(database: Database) -> Iterator[str]:
    """Maintenance: delete outcomes, and records of flushed buffers, that are over 90 days old.

    Yields a sentence if any outcomes were deleted.
    """
    has_dropped = False
    for table, old in _old_rows(database, outcomes, key_outcomes, flushes):
        began = monotonic()
        with write(database) as connection:
            deleted = connection.execute(table.delete().where(old)).rowcount
        has_dropped |= deleted > 0 and table is not flushes
        if database.path:  # SQLite has no queue, so other writers need a gap
            sleep(min(monotonic() - began, _LONGEST_PAUSE_SECONDS))
    if has_dropped:
        yield f"Dropped the outcomes from before {days_ago(KEPT_DAYS)}."


def outcomes_due(database: Database) -> Iterator[str]:
    """Yield a sentence if `drop_old_outcomes` would delete anything now."""
    if next(_old_rows(database, outcomes, key_outcomes), None):
        yield f"Would drop the outcomes from before {days_ago(KEPT_DAYS)}."


def _old_rows(database: Database, *tables: Table) -> Iterator[tuple[Table, ColumnElement[bool]]]:
    """Yield a condition for the expired rows of each slice that has any."""
    with read(database, consistent=True) as stored:
        present = [table for table in tables if has_table(stored.connection, table)]
    for table in present:
        for part in slices.row_slices(database, table):
            old = part & (table.c.day < days_ago(KEPT_DAYS))
            with read(database) as stored:
                found = stored.connection.scalar(select(table.c.day).where(old).limit(1))
            if found:
                yield table, old


def _worse_rollouts(database: Database) -> Iterator[Report]:
    """Yield the report of each rollout that has guard metrics and is judged worse."""
    with read(database, consistent=True) as stored:
        scenes = guarded_scenes(stored.connection)
    for scene in scenes:
        with suppress(ConflictError):  # it has ended meanwhile
            report = rollout_report(database, scene, only_guard_metrics=True)
            if report.metrics and report.verdict == "worse":
                yield report


def _still_holds(connection: Connection, report: Report) -> bool:
    """Return whether the rollout is still running as judged: same start, same guard metrics."""
    start = read_start(connection, report.scene)
    judged = {each.metric: each.better for each in report.metrics}
    return (
        report.scene in guarded_scenes(connection)
        and start is not None
        and start.release == report.release
        and read_guard_metrics(connection, report.scene) == judged
    )


def _with_evidence(report: Report) -> str:
    """Return the words that name a worse rollout and give its figures."""
    return (
        f"the rollout of {report.scene}@{report.candidate}, which is worse than "
        f"v{report.active}: {report.evidence}."
    )
