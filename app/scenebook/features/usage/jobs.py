"""The maintenance that usage needs."""

from collections.abc import Iterable, Iterator
from functools import partial

from sqlalchemy import Connection, Table, select

from scenebook.features.usage.report import Report, read_report
from scenebook.store.changes.operations import RemoveRollout
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.cause import Cause
from scenebook.store.read.transactions import read_consistently
from scenebook.store.read.usage import days_ago
from scenebook.store.read.usage_rollouts import read_guard, read_start, scenes_rolling_out
from scenebook.store.schema.tables import flushes, key_outcomes, outcomes
from scenebook.store.schema.upgrades import has_table
from scenebook.store.transaction import write

KEPT_DAYS = 90
_ACTOR = "rollout guard"
_AGEING = (flushes, outcomes, key_outcomes)  # the first is only bookkeeping


class _EndWorseRollout(RemoveRollout):
    def propose(self, proposal: Proposal) -> str:
        proposal.cause = Cause("guard")
        return super().propose(proposal)


def end_worse_rollouts(database: Database) -> Iterator[str]:
    """Outcomes are read before the lock is taken, so that no writer waits for a report."""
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
    return (f"Would end {_with_evidence(report)}" for report in _worse_rollouts(database))


def drop_old_outcomes(database: Database) -> Iterator[str]:
    oldest = days_ago(KEPT_DAYS)

    def drop(connection: Connection) -> int:
        deletes = (table.delete().where(table.c.day < oldest) for table in _AGEING)
        return sum([connection.execute(each).rowcount for each in deletes][1:])

    if read_consistently(database, partial(_has_old, _AGEING)) and database.transact(drop):
        yield f"Dropped the outcomes from before {oldest}."


def outcomes_due(database: Database) -> Iterator[str]:
    if read_consistently(database, partial(_has_old, _AGEING[1:])):
        yield f"Would drop the outcomes from before {days_ago(KEPT_DAYS)}."


def _has_old(tables: Iterable[Table], connection: Connection) -> bool:
    oldest = days_ago(KEPT_DAYS)
    queries = (select(table.c.day).where(table.c.day < oldest).limit(1) for table in tables)
    return has_table(connection, outcomes) and any(map(connection.scalar, queries))


def _worse_rollouts(database: Database) -> Iterator[Report]:
    for scene in read_consistently(database, scenes_rolling_out):
        report = read_consistently(database, partial(_guarded_report, scene))
        if report and report.verdict == "worse":
            yield report


def _guarded_report(scene: str, connection: Connection) -> Report | None:
    if scene in scenes_rolling_out(connection) and read_guard(connection, scene):
        return read_report(connection, scene, guard_only=True)
    return None


def _still_holds(connection: Connection, report: Report) -> bool:
    """Someone may have ended the rollout meanwhile, started another or changed its guard."""
    start = read_start(connection, report.scene)
    judged = {each.metric: each.better for each in report.metrics}
    return (
        report.scene in scenes_rolling_out(connection)
        and start is not None
        and start.release == report.release
        and read_guard(connection, report.scene) == judged
    )


def _with_evidence(report: Report) -> str:
    evidence = "; ".join(each.evidence for each in report.metrics if each.verdict == "worse")
    return (
        f"the rollout of {report.scene}@{report.candidate}, which is worse than "
        f"v{report.active}: {evidence}, at {report.confidence * 100:.3g}% confidence."
    )
