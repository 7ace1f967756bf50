"""Changes as the commands and the server make them: the operations, and making one directly.

A direct change is made by someone who has the database's own credentials, so nobody reviews it. The
server's users go through `features.review` instead.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from scenebook.features.usage.rollouts import worse_warnings
from scenebook.runtime.registry import Registry, database_of, refresh_after_write
from scenebook.store.changes.impact import Impact, Kind, impact_data, versions_of
from scenebook.store.changes.operations import (
    MOST_OPERATIONS,
    Activate,
    Disable,
    Operation,
    Publish,
    PublishFile,
    Purge,
    RemoveAlias,
    RemoveLabel,
    RemoveRollout,
    ReplaceWithAlias,
    Rollback,
    SetAlias,
    SetGuardMetrics,
    SetLabel,
    SetRollout,
    Undo,
    UndoLast,
    UndoTo,
)
from scenebook.store.changes.planned import Consent, PlannedChange
from scenebook.store.changes.proposal import is_active
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_plan import differing, unsettled
from scenebook.store.changes.unreviewed import protected_names
from scenebook.store.transaction import write

__all__ = [
    "MOST_OPERATIONS",
    "Activate",
    "Consent",
    "DirectChange",
    "Disable",
    "Kind",
    "Operation",
    "PlannedChange",
    "Publish",
    "PublishFile",
    "Purge",
    "RemoveAlias",
    "RemoveLabel",
    "RemoveRollout",
    "ReplaceWithAlias",
    "Rollback",
    "SetAlias",
    "SetGuardMetrics",
    "SetLabel",
    "SetRollout",
    "Undo",
    "UndoLast",
    "UndoTo",
    "apply_planned",
    "changing",
    "differing",
    "impact_data",
    "make_direct_change",
    "unsettled",
    "versions_of",
]


@dataclass(frozen=True, slots=True)
class DirectChange:
    """The result of a direct change, or in a dry run the result that it would have.

    `result` is the operation's own return value. `is_active` tells whether the version that it
    stored or activated is now active. `protected` are the protected names that it reached.
    `release` is None if nothing was written.
    """

    result: Any
    is_active: bool
    impact: Impact
    protected: tuple[str, ...]
    release: int | None


def make_direct_change(
    registry: Registry,
    operation: Operation,
    consent: Consent,
    *,
    actor: str | None = None,
    note: str | None = None,
    dry_run: bool = False,
) -> DirectChange:
    """Apply one operation as a release of its own."""
    writer = ReleaseWriter(actor, note, dry_run=dry_run)
    warnings_of_rollouts = rollout_warnings(registry, [operation])
    with changing(registry) as connection:
        planned = writer.plan(connection, [operation])
        planned.check_valid()
        protected = protected_names(planned)
        impact, release = apply_planned(writer, planned, consent)
    active = planned.version is not None and is_active(planned.after, planned.version)
    return DirectChange(
        planned.results[0], active, with_warnings(impact, warnings_of_rollouts), protected, release
    )


def rollout_warnings(registry: Registry, operations: Iterable[Operation]) -> tuple[str, ...]:
    """Return a warning for each version to be served whose rollout shows it to be worse.

    A plan cannot say so itself, since reading the outcomes must not hold the writers' lock.
    """
    refs = (each.ref for each in operations if isinstance(each, Activate | SetRollout))
    return worse_warnings(database_of(registry, "A change"), refs)


def with_warnings(impact: Impact, warnings: tuple[str, ...]) -> Impact:
    """Return the impact with these warnings put before its own."""
    return replace(impact, warnings=(*warnings, *impact.warnings))


@contextmanager
def changing(registry: Registry, *, dry_run: bool = False) -> Iterator[Connection]:
    """Open a transaction on the Registry's database. The Registry serves its result at once."""
    with write(database_of(registry, "A change"), dry_run=dry_run) as connection:
        yield connection
    refresh_after_write(registry)


def apply_planned(
    writer: ReleaseWriter, planned: PlannedChange, consent: Consent
) -> tuple[Impact, int | None]:
    """Apply a transaction's only change. Return its impact, and its release if it made one."""
    before = planned.stored.last_release()
    impact = writer.apply(planned, consent)
    after = planned.stored.last_release()
    return impact, after if after != before else None
