"""The one call that a deploy makes."""

from collections.abc import Collection

from sqlalchemy import Connection

from scenebook.files.folders import Location, load_sources
from scenebook.files.scene_file import SceneFile
from scenebook.store.changes.pipeline import Pipeline
from scenebook.store.changes.plan import Plan, with_impact
from scenebook.store.changes.prune import source_to_prune
from scenebook.store.changes.seed import propose_seed
from scenebook.store.db.database import Database, Target
from scenebook.store.read.cause import Cause
from scenebook.store.read.transactions import read_for_dry_run
from scenebook.store.schema import upgrades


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

    Any number of processes may call this at once. A dry run writes nothing, and creates nothing.
    """
    pruned = source_to_prune(prune, source)
    loaded = load_sources(sources, syntax, name=source)
    pipeline = Pipeline(actor, note, dry_run=dry_run)

    def seed(connection: Connection | None) -> Plan:
        with pipeline.change(
            connection, Cause("seed"), allow_breaking=allow_breaking, trust_usage=trust_usage
        ) as proposal:
            plan = propose_seed(proposal, loaded, force, keep, pruned)
        return with_impact(plan, pipeline.impact)

    def run(connection: Connection) -> Plan:
        upgrades.upgrade(connection)
        return seed(connection) if sources else Plan()

    with Database(url) as database:
        if dry_run:
            return read_for_dry_run(database, seed)
        with database.removed_if_left_empty():
            return database.transact(run)
