"""`init_database`, the one call that a deploy makes."""

import logging
from collections.abc import Collection

from scenebook.files.folders import Location
from scenebook.files.scene_file import SceneFile
from scenebook.store.changes.operations import Seed
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_plan import Plan, unsettled, with_impact
from scenebook.store.db.database import Database, Target
from scenebook.store.db.namespaces import refuse_later_schema
from scenebook.store.schema import upgrades
from scenebook.store.transaction import connect, connect_if_created

logger = logging.getLogger("scenebook.seed")


def init_database(
    url: Target = None,
    *sources: Location | SceneFile,
    force: Collection[str] = (),
    keep: Collection[str] = (),
    allow_breaking: bool = False,
    trust_usage: bool = False,
    dry_run: bool = False,
    syntax: str | None = None,
    source: str | None = None,
    prune: bool = False,
    actor: str | None = None,
    note: str | None = None,
) -> Plan:
    """Create the tables if they are missing, then seed the sources, all in one transaction.

    Any number of processes may call this at once. Each warning and each held file is logged to
    `scenebook.seed`, and is in the result too.

    Args:
        url: A database URL or an engine. The default is $SCENEBOOK_URL, or else ./scenebook.db.
        *sources: Folders of scene files, single files, or `pack:NAME`.
        force: The scenes whose file must replace a change made in the database.
        keep: The scenes whose change in the database must stay, in place of the file.
        allow_breaking: Go on even if running code could fail, as when a variable is newly required.
        trust_usage: Go on if counted calls show that callers already pass each new variable.
        dry_run: Only plan. Nothing is written or created.
        syntax: The template syntax of files that name none.
        source: A name for these folders, to tell them from others that are called the same.
        prune: Disable the scenes of this `source` whose files are gone.
        actor: Who to credit in the history.
        note: A note for the history.

    Returns:
        The result for each scene and alias.

    Raises:
        TemplateError: A file is invalid.
        BreakingChangeError: Running code could fail after the seed.
        StoreError: The database cannot be used.
    """
    seed = Seed.of(sources, force, keep, syntax, source, prune)
    writer = ReleaseWriter(actor, note, dry_run=dry_run)
    with (
        Database(url) as database,
        connect_if_created(database) if dry_run else connect(database) as connection,
    ):
        if connection and not dry_run:
            upgrades.upgrade(connection)
        elif connection:
            refuse_later_schema(connection)
        if not sources:
            return Plan()
        planned = writer.plan(connection, [seed])
        impact = writer.apply(planned, Consent(allow_breaking, trust_usage))
    plan = with_impact(planned.results[0], impact)
    for warning in (*plan.warnings, *unsettled(plan)):
        logger.warning("%s", warning)
    return plan
