"""Tells what a past release reached, whoever made it, and whether it went past review.

Both are worked out from the registry as it stood at that release, so later changes cannot alter
them. A mark is stored before anything that it rests on is erased: a protection, or a purged text.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import select

from scenebook.prompts.patterns import covers, covers_some
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.planned import PlannedChange
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.reach import Reach
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import Change
from scenebook.store.read.past import PastView
from scenebook.store.read.protection import read_protections
from scenebook.store.read.use_graph import UseGraph
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes, release_marks, requests
from scenebook.store.schema.upgrades import has_table

_RELEASES_AT_ONCE = 500

_Written = set[tuple[str, str]]  # the name and action of each change in a release


def protected_names(planned: PlannedChange) -> tuple[str, ...]:
    """Return the protected names that a planned change reaches."""
    patterns = read_protections(planned.stored.connection)
    reached = planned.reach.served if patterns else ()
    return tuple(sorted(name for name in reached if covers(patterns, name)))


def reach_of_release(
    stored: TransactionView, release: int, only: Collection[str] | None = None
) -> Reach:
    """Plan the release again on the registry as it was then, and return its reach.

    `only` limits the names that are assessed, as in `Assessment`.
    """
    before, after = PastView(stored, release - 1), PastView(stored, release)
    proposal = Proposal(before)
    own = select(changes.c.scene, changes.c.action, changes.c.version).filter_by(release=release)
    rows = stored.rows(own)
    for view in (before, after):
        view.load({scene for scene, _, _ in rows})
    for scene, action, number in rows:
        if action == "create" and (created := after.version(scene, number)):
            proposal.put_copy(created)
        elif action == "delete" and (deleted := before.version(scene, number)):
            proposal.remove(deleted)
        proposal.changed[scene] = after.entry(scene)
    return Reach([proposal], Assessment(proposal, excuse_all=True, only=only).effects)


def mark_unreviewed(stored: TransactionView, found: Sequence[Change]) -> list[Change]:
    """Mark the changes of each release that reached a protected scene with nobody's approval."""
    releases = {change.release for change in found}
    marks = _stored_marks(stored, releases)
    marks |= _judge(stored, releases - marks.keys())
    return [replace(each, unreviewed=True) if marks.get(each.release) else each for each in found]


def keep_marks(stored: TransactionView, most: int | None = None) -> None:
    """Store the mark of each release that has none yet, or of the newest `most`.

    The caller holds the writers' lock. Tables before revision 0003 cannot keep marks.
    """
    if marks := _judge(stored, unmarked_releases(stored, most)):
        rows = [{"release": release, "unreviewed": mark} for release, mark in marks.items()]
        stored.connection.execute(release_marks.insert(), rows)


def unmarked_releases(stored: TransactionView, most: int | None = None) -> list[int]:
    """Return the releases made under some protection whose mark is not stored, newest first."""
    patterns = read_protections(stored.connection)
    if not (patterns and has_table(stored.connection, release_marks)):
        return []
    query = select(changes.c.release).distinct().order_by(changes.c.release.desc())
    query = query.where(
        changes.c.release > min(patterns.values()),
        changes.c.release.not_in(select(release_marks.c.release)),
    )
    return [release for (release,) in stored.rows(query.limit(most))]


def _stored_marks(stored: TransactionView, releases: Collection[int]) -> dict[int, bool]:
    """Return the stored marks in the span of these releases. True means unreviewed."""
    if not (releases and has_table(stored.connection, release_marks)):
        return {}
    within = release_marks.c.release.between(min(releases), max(releases))
    return dict(stored.rows(select(*release_marks.c["release", "unreviewed"]).where(within)))


def _judge(stored: TransactionView, releases: Collection[int]) -> dict[int, bool]:
    """Return whether each of the releases is unreviewed."""
    patterns = read_protections(stored.connection) if releases else {}
    if not patterns:
        return {}
    first = min(patterns.values())
    doubtful = _without_agreement(stored, sorted(each for each in releases if each > first))
    marks = dict.fromkeys(releases, False)
    if doubtful:
        written = (name for own in doubtful.values() for name, _ in own)
        graph = UseGraph(stored, written, min(doubtful))
        for release, own in doubtful.items():
            in_force = [pattern for pattern, after in patterns.items() if release > after]
            marks[release] = any(
                covers(in_force, name)
                for only in _ways_to_protection(graph, own, in_force)
                for name in reach_of_release(stored, release, only).served
            )
    return marks


def _without_agreement(stored: TransactionView, releases: Sequence[int]) -> dict[int, _Written]:
    """Return what each release wrote, for those that no approval, seed or migration covers."""
    found: dict[int, _Written] = defaultdict(set)
    for start in range(0, len(releases), _RELEASES_AT_ONCE):
        batch = releases[start : start + _RELEASES_AT_ONCE]
        approvals = select(requests.c.release).where(requests.c.release.in_(batch))
        causes = select(changes.c.release, changes.c.cause).where(changes.c.release.in_(batch))
        not_agreed = {
            release
            for release, cause in stored.rows(causes.distinct())
            if not Cause.read(cause).was_agreed
        } - {release for (release,) in stored.rows(approvals)}
        own = select(*changes.c["release", "scene", "action"]).distinct()
        for release, scene, action in stored.rows(own.where(changes.c.release.in_(not_agreed))):
            found[release].add((scene, action))
    return found


def _ways_to_protection(
    graph: UseGraph, written: _Written, patterns: Collection[str]
) -> Iterator[set[str]]:
    """Yield the names between a release and one protected scene near it, and then all such scenes.

    One nearly always settles it, however many scenes include what the release changed.
    """
    names = {name for name, _ in written}
    users = graph.users_of(names)
    # Moving an alias also counts as a change to the scene that it leaves.
    near = users | graph.used_by(name for name, action in written if action == "alias")
    protected = sorted(
        (base for base in near if covers_some(patterns, base)),
        key=lambda base: (base not in names, base),
    )
    for count in sorted({1, len(protected)} if protected else ()):
        between = users & graph.used_by(protected[:count])
        yield graph.names_under(between) | {n for n in names if n.partition("[")[0] in between}
