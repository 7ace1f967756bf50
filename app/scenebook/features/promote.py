"""Carries versions, with all that they include, from one database to another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from shlex import quote

from sqlalchemy import select

from scenebook.errors import ConflictError, ScenebookError, did_you_mean, some_of
from scenebook.files.merge import describe_lost, lost_changes
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker, is_chosen
from scenebook.prompts.references import LATEST, Reference, parse_reference, split_variant
from scenebook.prompts.source import Entry, base_of, read_reference, resolve
from scenebook.prompts.variants import Ranked, Variants, ranked
from scenebook.store.changes.guard import check_bases
from scenebook.store.changes.operations import Operation
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_plan import AliasPlan, Plan, Result, ScenePlan, with_impact
from scenebook.store.db.database import Database, Target
from scenebook.store.db.namespaces import refuse_later_schema
from scenebook.store.read.cause import Cause
from scenebook.store.read.seeds import purged_field, read_purges
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes
from scenebook.store.transaction import read, write


class TestedVersions:
    """The versions to promote and everything that they include, read from the source.

    Attributes:
        versions: The version that each reference must mean at the destination.
        aliases: The aliases that those references go through, with their targets.
        digests: The digest of each scene that was asked for, which the destination must reproduce.
        variants_left: The content of those scenes' variants that are not being promoted.
    """

    def __init__(self, stored: TransactionView, refs: Sequence[str]) -> None:
        self.versions: dict[Reference, Definition] = {}
        self.aliases: dict[str, str] = {}
        self.digests: dict[str, str] = {}
        self._stored = stored
        self._variants = variants = Variants(stored, stored.variants_of)
        self._followed: set[object] = set()
        linker = Linker(stored)
        for reference in (read_reference(stored, ref) for ref in refs):
            definition = resolve(stored, reference)
            self.digests[definition.scene] = linker.link(definition).digest
            where = ranked(split_variant(definition.scene)[1])
            self._take(reference._replace(selector=None), definition, where)
        scenes = {reference.scene for reference in self.versions}
        self._numbers = {
            (scene, each.content.digest()): each.version or 0
            for scene in scenes
            for each in _served_ever(stored, scene)
        }
        others = (name for scene in scenes for name in variants.of(scene) if name not in scenes)
        self.variants_left = {name: resolve(stored, Reference(name)).content for name in others}

    def number_of(self, scene: str, content: Content) -> int:
        """Return the newest version with this content that the source ever served, or 0."""
        return self._numbers.get((scene, content.digest()), 0)

    def _take(self, reference: Reference, definition: Definition, where: Ranked) -> None:
        """Add a version, and all that it includes for the callers who give this `where`."""
        name = reference.scene
        while target := (self._stored.entry(name) or Entry()).target:
            self.aliases[name], name = target, target
        reference = reference._replace(scene=name)
        taken = self.versions.setdefault(reference, definition)
        if taken.version != definition.version:
            raise ConflictError(
                f"Both {taken.ref!r} and {definition.ref!r} would have to become active, "
                "counting what is included. Promote versions that were tested together."
            )
        if (key := (reference, *where.items())) in self._followed:
            return
        self._followed.add(key)
        for include in definition.parsed().includes:
            included = parse_reference(include.ref)
            usual = resolve(self._stored, included)
            self._take(included, usual, where)
            for variant in self._stand_ins(included, usual.scene, definition, where):
                chosen = included._replace(scene=variant)
                self._take(chosen, resolve(self._stored, chosen), where)

    def _stand_ins(
        self, included: Reference, scene: str, includer: Definition, where: Ranked
    ) -> list[str]:
        """Return a list of the one variant that is served for an include, or an empty list.

        For a variant's include of its own base, that is its parent: the next less specific variant.
        """
        if is_chosen(included, scene, includer):
            return self._variants.fitting(scene, where, included.label)[:1]
        if scene == includer.parsed().base and included.selector is None:
            return self._variants.below(includer.scene, where)[:1]
        return []


@dataclass(frozen=True)
class Promote(Operation):
    """Make tested versions active, under the destination's own numbers."""

    tested: TestedVersions
    force: Collection[str]

    def propose(self, proposal: Proposal) -> Plan:
        proposal.cause = Cause("promote")
        return _Promotion(proposal, self.tested, self.force).plan


def promote(
    source: Target,
    destination: Target,
    refs: Sequence[str],
    *,
    force: Collection[str] = (),
    allow_breaking: bool = False,
    trust_usage: bool = False,
    dry_run: bool = False,
    actor: str | None = None,
    note: str | None = None,
) -> Plan:
    """Make the source's versions active at the destination, as one release."""
    with Database(source) as database, read(database, consistent=True) as stored:
        tested = TestedVersions(stored, refs)
    names = {*(reference.scene for reference in tested.versions), *tested.aliases}
    if unknown := {*force} - names:
        name = min(unknown)
        raise ScenebookError(
            f"Cannot force {name!r}: it is not among what is promoted.{did_you_mean(name, names)}"
        )
    writer = ReleaseWriter(actor, note, dry_run=dry_run)
    with Database(destination) as database, write(database) as connection:
        refuse_later_schema(connection)
        planned = writer.plan(connection, [Promote(tested, force)])
        impact = writer.apply(planned, Consent(allow_breaking, trust_usage))
    return with_impact(planned.results[0], impact)


class _Promotion:
    """Fills in the proposal for a promotion, and leaves a report of it in `plan`.

    Like a seed, it compares three things: the tested version, the last deployed one and the one
    that is served.
    """

    def __init__(self, proposal: Proposal, tested: TestedVersions, force: Collection[str]) -> None:
        self._proposal, self._tested, self._force = proposal, tested, force
        self._kept: list[str] = []
        in_turn = sorted(tested.versions, key=_promotion_order)
        scenes = [self._plan_version(each, tested.versions[each]) for each in in_turn]
        aliases = [self._plan_alias(*each) for each in sorted(tested.aliases.items())]
        self._refuse_purged()
        check_bases(proposal)  # or a missing base would be taken for a differing include
        if not self._kept:
            self._check_digests()
        warnings = tuple(
            f"{name!r} was changed at the destination, and that edit stays, so what includes it "
            f"is not quite as tested. Replace it with `--force {quote(name.partition('@')[0])}`."
            for name in self._kept
        )
        if left := [name for name in sorted(tested.variants_left) if self._differs(name)]:
            advice = "To promote a variant, name it."
            warnings += (f"{some_of(left)}: the variant differs at the destination. {advice}",)
        self.plan = Plan(tuple(sorted(scenes, key=lambda each: each.scene)), (*aliases,), warnings)

    def _check_digests(self) -> None:
        """Raise ConflictError unless each scene asked for would render exactly as tested."""
        linker = Linker(self._proposal)
        for scene, digest in self._tested.digests.items():
            if linker.get(scene).digest != digest:
                advice = "Include by label, not by number or @latest."
                if base_of(self._proposal, scene):
                    advice = f"If it inherits from a base that differs, promote that too. {advice}"
                raise ConflictError(
                    f"{scene!r} would not render as it was tested: a part of it means another "
                    f"version at the destination. {advice}"
                )

    def _differs(self, variant: str) -> bool:
        """Return whether a variant that is not promoted has other content at the destination."""
        there = (self._proposal.entry(variant) or Entry()).active
        return not (there and there.content.same_as(self._tested.variants_left[variant]))

    def _plan_version(self, reference: Reference, tested: Definition) -> ScenePlan:
        """Make a reference mean the tested content, unless an edit there stays. Say which."""
        proposal, (scene, selector) = self._proposal, reference
        entry = proposal.before.entry(scene) or Entry(deleted=True)
        if entry.target is not None:
            raise ConflictError(
                f"{scene!r} is an alias of {entry.target!r} at the destination. Remove it there."
            )
        if isinstance(selector, int):
            before, after = proposal.before.version(scene, selector), _pin(proposal, tested)
        else:
            before = entry.labels.get(selector) if selector else entry.active
            before = proposal.before.version(scene, None) if selector == LATEST else before
            if not entry.deleted and self._edit_stays(reference, before, tested):
                return ScenePlan(str(reference), "kept", number_of(before), number_of(before))
            after = self._point(reference, tested.content)
        result = _result(number_of(before), after.version)
        contents = (before.content if before else None, after.content)
        shown = (None, None) if result == "unchanged" else contents
        return ScenePlan(str(reference), result, after.version, number_of(before), *shown)

    def _point(self, reference: Reference, content: Content) -> Definition:
        """Point a scene, a label or `@latest` at this content, adding a version if needed."""
        proposal, (scene, selector) = self._proposal, reference
        if selector == LATEST:
            highest = proposal.version(scene, None)
            if highest and highest.content.same_as(content):
                return highest
            return proposal.add(scene, content)
        definition = proposal.add_or_reuse(scene, content)
        if selector is None:
            proposal.activate(scene, definition)
        else:
            proposal.set_label(scene, str(selector), definition)
        return definition

    def _edit_stays(self, reference: Reference, now: Definition | None, tested: Definition) -> bool:
        """Return whether an edit at the destination stays. A forced scene's is only warned of.

        Raises ConflictError if both sides have changed, or if the edited scene was asked for.
        """
        scene, known = reference.scene, self._tested.number_of
        if now and now.content.same_as(tested.content):
            return False
        steps = [
            (self._proposal.before.version(scene, number) if number else None, Cause.read(cause))
            for number, _, cause in self._history(reference.scene, reference.selector)
        ]
        # A seed there is an edit too, unless what it brought has been served here.
        deployed = [
            each
            for each, cause in steps
            if each
            and (cause.verb == "promote" or (cause.is_deploy and known(scene, each.content)))
        ]
        if not steps or (deployed and number_of(deployed[0]) == number_of(now)):
            return False
        # With no deploy to go by, the last version that both sides have served.
        shared = [each for each, _ in steps if each and known(scene, each.content)]
        base = next(iter(deployed or shared), None)
        if base and now and known(scene, now.content) >= max(known(scene, base.content), 1):
            base = now  # no edit, or one that was carried back and built upon
        started_from = base.content if base else None
        lost = lost_changes(tested.content, started_from, now.content) if now else []
        if now and not lost:
            return False
        if scene in self._force:
            if now:
                said = f"The promoted text of {str(reference)!r} lacks what {now.ref!r} changed."
                self._proposal.warnings.append(f"{said}\n{describe_lost(lost)}")
            return False
        is_named = reference.selector is None and scene in self._tested.digests
        is_unchanged_here = bool(base and base.content.same_as(tested.content))
        return self._keep(str(reference), is_unchanged_here, is_named, describe_lost(lost))

    def _plan_alias(self, alias: str, target: str) -> AliasPlan:
        """Point an alias at its tested target, unless an edit there stays. Say which."""
        now = (self._proposal.before.entry(alias) or Entry()).target
        steps = self._history(alias, None, "alias")
        deployed = (each for _, each, cause in steps if Cause.read(cause).is_deploy)
        base = next(deployed, steps[-1][1] if steps else None)
        is_edited = now not in (target, base) and alias not in self._force
        if is_edited and self._keep(alias, base == target, is_named=False):
            return AliasPlan(alias, "kept", now, now)
        if now != target:
            self._proposal.set_alias(alias, target)
        return AliasPlan(alias, _result(now, target), target, now)

    def _keep(self, ref: str, is_unchanged_here: bool, is_named: bool, lost: str = "") -> bool:
        """Record that an edit at the destination stays, and return True.

        Raises ConflictError instead if the source has changed too, or if the user asked for this
        very scene. `lost` describes the edit.
        """
        if is_named or not is_unchanged_here:
            raise ConflictError(
                f"{ref!r} was changed at the destination, and this would replace that edit. "
                "Nothing was promoted. Bring the edit into the version that you test, or replace "
                f"it with `--force {quote(ref.partition('@')[0])}`.\n{lost}".rstrip()
            )
        self._kept.append(ref)
        return True

    def _history(
        self, name: str, selector: int | str | None, action: str = "activate"
    ) -> list[tuple[int | None, str | None, str | None]]:
        """Return the version, target and cause of each move of a reference, newest first."""
        if selector == LATEST:
            action = "create"
        elif selector:
            action = "label"
        label = selector if action == "label" else None
        query = select(changes.c.version, changes.c.target, changes.c.cause)
        query = query.filter_by(action=action, scene=name, label=label)
        return [row[:] for row in self._proposal.stored.rows(query.order_by(changes.c.id.desc()))]

    def _refuse_purged(self) -> None:
        """Raise ConflictError if a new version would bring back text that was purged."""
        purges = read_purges(self._proposal.stored)
        for scene, added in self._proposal.added.items():
            if scene in self._force:
                continue
            for definition in added.values():
                if field := purged_field(purges, definition.content):
                    raise ConflictError(
                        f"The {field} of {scene!r} holds text that was purged at the destination. "
                        f"Take the secret out; or, if none is there, use `--force {quote(scene)}`."
                    )


def _served_ever(stored: TransactionView, scene: str) -> list[Definition]:
    """Return the scene's versions that have ever been active or labelled."""
    used = select(changes.c.version).where(changes.c.action.in_(("activate", "label")))
    numbers = {number for (number,) in stored.rows(used.filter_by(scene=scene))}
    return [each for each in stored.versions(scene) if each.version in numbers]


def _promotion_order(reference: Reference) -> tuple[int, int]:
    """Return a sort key: fixed numbers first, while they are free, and `@latest` last."""
    if isinstance(reference.selector, int):
        return 0, reference.selector
    return 1, reference.selector == LATEST


def _pin(proposal: Proposal, tested: Definition) -> Definition:
    """Store a version under its own number, because an include names it by that number."""
    scene, number = tested.scene, tested.version or 0
    there = proposal.version(scene, number)
    if there and there.content.same_as(tested.content):
        return there
    if number <= proposal.before.last_number(scene):
        raise ConflictError(
            f"An include names {tested.ref!r}, and at the destination that number stands for "
            "other content. Each database numbers its own versions, so include by label instead."
        )
    return proposal.put(Definition(scene, number, tested.content))


def _result(before: object, after: object) -> Result:
    """Return "created", "unchanged" or "updated" for a pointer's old and new values."""
    if before is None:
        return "created"
    return "unchanged" if before == after else "updated"
