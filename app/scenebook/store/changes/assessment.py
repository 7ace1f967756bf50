"""Works out how a proposal changes what callers get, and which of those changes break callers.

The work grows with the names that the change reaches, and not with the registry.
"""

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from operator import attrgetter

from sqlalchemy import func, select

from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import split_variant
from scenebook.prompts.requirements import describe_requirements
from scenebook.prompts.source import Entry, base_of, is_disabled_with_base
from scenebook.prompts.variants import fit_together
from scenebook.store.changes.alike import AlikeVariants
from scenebook.store.changes.dependents import (
    callers_concerned,
    dependents,
    shared_selector,
    with_variants,
)
from scenebook.store.changes.impact import Effect, Versions, same_effect_on
from scenebook.store.changes.model_fit import (
    VersionInState,
    any_refusal,
    new_refusal,
    uses_shared_settings,
)
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.served import IncludeChoice, Resolved, Served, ServedState
from scenebook.store.schema.tables import changes
from scenebook.template.requirements import Requirement

_Pair = tuple[Resolved | None, Resolved | None]  # what a reference serves before, and after


class Assessment:
    """Compares every reference that a proposal may affect, before and after the proposal.

    With `excuse_all`, as for an undo or a migration, nothing counts as breaking. With `only`, just
    those names and their variants are compared, so it must hold each name through which the
    proposal reaches them.

    Attributes:
        effects: One `Effect` for each reference whose resolved prompt changes.
        assessed: The same, with only the first of each group of variants that are alike.
        refused: The inputs that each name newly requires, where that breaks its callers.
        broken: The versions in use that would no longer compile.
        before, after: What is served on either side of the proposal.
    """

    def __init__(
        self, proposal: Proposal, *, excuse_all: bool = False, only: Collection[str] | None = None
    ) -> None:
        self.proposal = proposal
        self.refused: dict[str, set[Requirement]] = {}
        self.broken: list[Definition] = []
        self.stranded: list[str] = []  # aliases that move to a scene with no active version
        self.unsendable: dict[str, str] = {}  # why the model would refuse requests, by reference
        self._callers = callers = callers_concerned(proposal)
        if only is None:
            names = dependents(proposal, proposal.changed, callers)
        else:
            names = with_variants(proposal, only, callers)
        self._alike = AlikeVariants(proposal, names)
        skipped = set[str]().union(*self._alike.groups.values())
        self.before = ServedState(proposal.before, callers, self._alike)
        self.after = ServedState(proposal, callers, self._alike)
        # The guard may have to look at other tenants' variants. But this change's callers never get
        # those, so they bring no text and no required input into an effect.
        self._own_before, self._own_after = self.before, self.after
        if not callers and (shared := shared_selector(proposal)):
            self._own_before = ServedState(proposal.before, shared)
            self._own_after = ServedState(proposal, shared)
        self._excuse_all = excuse_all or proposal.cause.verb in ("undo", "undo-to")
        pairs = {name: self._pairs(name) for name in sorted(names - skipped)}
        self._selectors = _changed_alternatives(pairs)
        self._where: dict[frozenset[IncludeChoice], tuple[str, ...] | None] = {}
        self._new_alternatives: dict[object, tuple[frozenset[LinkedVersion], set[str]]] = {}
        self.assessed = [
            effect
            for name, own in pairs.items()
            for served, (old, new) in own.items()
            if (effect := self._effect(name, served, old, new))
        ]
        self.effects = self.assessed
        if skipped:
            others = (each for effect in self.assessed for each in self._on_alike(effect))
            self.effects = sorted([*self.assessed, *others], key=attrgetter("ref"))

    def with_alike(self, name: str) -> list[str]:
        """Return the name, and the variants that it was assessed for."""
        return [name, *self._alike.groups.get(name, ())]

    def _on_alike(self, effect: Effect) -> Iterator[Effect]:
        """Yield the same effect for each variant that is alike, and copy any refusal to them."""
        for name in self._alike.groups.get(effect.ref, ()):
            if effect.ref in self.refused:
                self.refused[name] = self.refused[effect.ref]
            if effect.ref in self.unsendable:
                self.unsendable[name] = self.unsendable[effect.ref]
            if variant := (self.proposal.entry(name) or Entry()).active:
                yield same_effect_on(variant, effect, partial(self._versions, variant))

    def _versions(self, unchanged: Definition) -> Versions:
        """Link a version that the proposal leaves as it is, before and after the proposal."""
        return self.before.link(unchanged), self.after.link(unchanged)

    @property
    def new_cycles(self) -> list[list[str]]:
        """The include cycles that the proposal creates, each as a list of scenes.

        A cycle that raw SQL made earlier is left out, or it would stop every change near it.
        """
        old = set[str]().union(*self.before.cycles)
        return [scenes for key, scenes in self.after.cycles.items() if not key <= old]

    def _pairs(self, name: str) -> dict[Served, _Pair]:
        """Return the before and after of each reference that is served under a name."""
        states = self.before, self.after
        # What changes under a disabled base is checked now, since enabling the base only warns.
        dormant = all(is_disabled_with_base(each.state, name) for each in states)
        before, after = (each.served(name, even_dormant=dormant) for each in states)
        return {key: (before.get(key), after.get(key)) for key in sorted({*before, *after})}

    def _effect(
        self, name: str, served: Served, old: Resolved | None, new: Resolved | None
    ) -> Effect | None:
        """Return the effect on one reference, or None if every caller gets the same as before.

        Any way in which the reference breaks is noted on this assessment.
        """
        is_same = _is_same(old, new)
        if is_same and not self._selectors:  # as for a draft, so its includes need no look
            return None
        choices = _include_choices(self._own_before, old) | _include_choices(self._own_after, new)
        if self._own_after is not self.after:
            self._look_for_cycles(old, new)
        where = self._where_it_differs(choices) if is_same else ()
        if where:  # one tenant's fragment does not reach another tenant's variant
            where = tuple(each for each in where if _share_callers(name, f"_[{each}]")) or None
        if where is None:
            return None
        if old and not new and old.kind == "alias" and not self._excuse_all:
            self._check_moved_alias(name)
        if old and old.linked and new and not new.linked:
            self.broken.append(new.definition)
        asked = self._newly_asked(name, served, old, new) if new else set()
        refused = self._not_excused(name, served, old, new, asked) if new and asked else set()
        if refused:
            self.refused.setdefault(name, set()).update(refused)
        brought_in = self._brought_in(name, old, new) if new else frozenset()
        breaks_requests = self._check_model(name, served, (old, new), brought_in)
        return Effect(
            served.ref,
            next(each.kind for each in (new, old) if each),
            old.definition.ref if old else None,
            new.definition.ref if new else None,
            old.percent if old else None,
            new.percent if new else None,
            newly_asks=describe_requirements(refused or asked),
            breaking=bool(refused) or breaks_requests or name in self.stranded,
            where=where,
            _linked=(old.linked if old else None, new.linked if new else None),
            _brought_in=brought_in,
        )

    def _look_for_cycles(self, old: Resolved | None, new: Resolved | None) -> None:
        """Follow a reference's includes through every tenant's variants, which notes any cycle."""
        for state, resolved in ((self.before, old), (self.after, new)):
            if resolved and resolved.linked:
                state.union(resolved.linked)

    def _brought_in(
        self, name: str, old: Resolved | None, new: Resolved
    ) -> frozenset[LinkedVersion]:
        """Return the versions that a reference did not use before, for any `where` and key."""
        if new.linked is None:
            return frozenset()
        # A new label or candidate is set beside the active version.
        earlier = old if old and old.linked else self.before.served(name).get(Served(name))
        was = earlier.linked if earlier else None
        had = self._own_before.alternatives(was) if was else frozenset()
        has = self._own_after.alternatives(new.linked)
        if (had, has) not in self._new_alternatives:  # all includers of a fragment share these
            known = {part.ref for part in had}
            added = frozenset(part for part in has if part.ref not in known)
            self._new_alternatives[had, has] = added, known
        parts, known = self._new_alternatives[had, has]
        if split_variant(name)[1]:
            parts = frozenset(part for part in parts if _share_callers(name, part.definition.scene))
        parts = parts.union(part for part in new.linked.parts() if part.ref not in known)
        scene = new.definition.scene
        if new.kind == "alias" and not (was and was.definition.scene == scene):
            for variant in self.after.variants.of(scene):
                meanings = (each.linked for each in self.after.served(variant).values())
                parts = parts.union(*(self.after.every_part(each) for each in meanings if each))
        usual = {part.ref for part in was.parts()} if was else set()
        return frozenset(part for part in parts if part.ref not in usual)

    def served_until_now(self, name: str, old: LinkedVersion | None) -> LinkedVersion | None:
        """Return the version that a name's callers got before the proposal.

        That is `old`, or else the last working version of the scene, or else of a variant's base.
        """
        if linked := old or self.before.last_working(name):
            return linked
        base, selector = split_variant(name)
        return self.before.last_working(base) if selector else None

    def _check_model(
        self, name: str, served: Served, pair: _Pair, brought_in: frozenset[LinkedVersion]
    ) -> bool:
        """Return whether a reference breaks because its model would newly refuse its requests.

        The model's reason goes into `unsendable` even where the change is allowed, for a warning.
        """
        old, new = pair
        if new is None or new.linked is None:
            return False
        alternatives: frozenset[LinkedVersion] = frozenset()
        is_same = old is not None and _is_same_version(old, new)
        if uses_shared_settings(new.linked):
            alternatives = brought_in if is_same else self.after.alternatives(new.linked)
        version = VersionInState(self.after, new.linked)
        if not (refusal := any_refusal(version, alternatives)):
            return False
        was = self.served_until_now(name, old.linked if old else None)
        earlier = [VersionInState(self.before, was)] if was else []
        if (reason := new_refusal(version, earlier, alternatives)) is None:
            if not earlier:  # allowed, but `run`, `eval` and the agents use the chat API
                self.unsendable[served.ref] = refusal
            return False
        self.unsendable[served.ref] = reason
        if self._excuse_all or (new.kind == "label" and not is_same):
            return False
        if (back := self._gone_back.served(name).get(served)) and back.linked:
            earlier.append(VersionInState(self._gone_back, back.linked))
        return new_refusal(version, earlier, alternatives) is not None

    def _check_moved_alias(self, name: str) -> None:
        """Note an alias that no longer serves anything as `stranded`, if the proposal moved it."""
        old, new = (each.entry(name) or Entry() for each in (self.proposal.before, self.proposal))
        if new.target not in (None, old.target):
            self.stranded.append(name)

    def _where_it_differs(self, choices: frozenset[IncludeChoice]) -> tuple[str, ...] | None:
        """Return the selectors of the callers for whom one of these includes changes.

        () means any caller, as when a rollout's candidate changes. None means no caller.
        """
        if choices not in self._where:
            found = {each for choice in choices for each in self._selectors.get(choice, ())}
            if not found:
                self._where[choices] = None
            elif "" in found:
                self._where[choices] = ()
            else:
                self._where[choices] = tuple(sorted(found))
        return self._where[choices]

    def _newly_asked(
        self, name: str, served: Served, old: Resolved | None, new: Resolved
    ) -> set[Requirement]:
        """Return the inputs that this reference newly requires.

        An input is not new if any version that the same callers already get requires it. Those are
        the scene's last working version, a running rollout's candidate, and a variant's base.
        """
        is_running_candidate = old and old.percent and _is_same_version(old, new)
        earlier: list[tuple[ServedState, LinkedVersion | None]] = []
        if old and (new.kind == "label" or is_running_candidate):
            earlier.append((self.before, old.linked))
        last = None
        if new.kind != "label":
            last = self.before.last_working(name) or self.proposal.withdrawn.get(name)
            earlier.append((self.before, last))
            if base_of(self.proposal, name):
                earlier.append((self.after, self.after.last_working(split_variant(name)[0])))
        elif base := self._base_at_label(name, served):
            earlier.append((self.after, base))
        beyond = [self._beyond(new.linked, state, each) for state, each in earlier if each]
        asked = set.intersection(*beyond) if beyond else set()
        if last and new.kind == "alias" and last.definition.scene != new.definition.scene:
            for stand_in in self.after.stand_ins(name):
                asked |= self._beyond(stand_in, self.before, last)
        return asked

    def _base_at_label(self, name: str, served: Served) -> LinkedVersion | None:
        """Return the version of a variant's base that has the same label as this reference."""
        return self.after.base_at(name, served.ref.partition("@")[2])

    def _not_excused(
        self,
        name: str,
        served: Served,
        old: Resolved | None,
        new: Resolved,
        asked: set[Requirement],
    ) -> set[Requirement]:
        """Return those of the newly required inputs for which the change is refused.

        Going back to a version that was served before only warns, and so does moving a scene's
        label. Moving a variant's label is refused, since the callers of its base's label get it
        unawares.
        """
        moves_label = new.kind == "label" and not (old and _is_same_version(old, new))
        if self._excuse_all or (moves_label and not self._base_at_label(name, served)):
            return set()
        before, back = self.before.served(name), self._gone_back.served(name)
        for key in {served, Served(served.ref)} & back.keys():
            linked = back[key].linked
            is_idle = key.is_candidate and _is_same(before.get(key), back[key])
            if linked and not is_idle:
                asked = asked & self._beyond_gone_back(name, new, linked)
        return asked

    def _beyond_gone_back(self, name: str, new: Resolved, back: LinkedVersion) -> set[Requirement]:
        """Return the inputs that `new` requires beyond `back`, which was served in the past."""
        is_moved = new.kind == "alias" and back.definition.scene != new.definition.scene
        versions = self.after.stand_ins(name) if is_moved else [new.linked]
        return set().union(*(self._beyond(each, self._gone_back, back) for each in versions))

    @cached_property
    def _gone_back(self) -> ServedState:
        """The registry with only the proposed changes that return to an earlier state."""
        proposal, back = self.proposal, Proposal(self.proposal.before)

        def was_served(definition: Definition) -> bool:
            return not proposal.is_new(definition) and (
                definition.ref in proposal.accepted
                or proposal.stored.activations(definition.scene).was_served(definition.version)
            )

        for name, entry in proposal.changed.items():
            if entry and entry.active and was_served(entry.active):
                back.activate(name, entry.active)
            if entry and entry.rollout and was_served(entry.rollout.candidate):
                back.set_rollout(name, entry.rollout)
            if entry and entry.target and _has_pointed_at(proposal, name, entry.target):
                back.set_alias(name, entry.target)
        return ServedState(back, self._callers, self._alike)

    def _beyond(
        self, new: LinkedVersion | None, state: ServedState, old: LinkedVersion
    ) -> set[Requirement]:
        """Return the inputs that `new` requires and that `old`, in its `state`, did not.

        They are compared twice: for a caller who gives no `where`, and over all variants of their
        includes. That one variant required an input says nothing of the other callers.
        """
        if new is None:
            return set()
        usual = self.after.requirements(new).beyond(state.requirements(old))
        if not new.includes:
            return usual
        return usual | self._own_after.union(new).requirements.beyond(state.union(old).requirements)


def _changed_alternatives(pairs: dict[str, dict[Served, _Pair]]) -> dict[IncludeChoice, list[str]]:
    """Map each kind of include to the selectors for which it gets something else.

    The selector "" stands for every caller of that include.
    """
    selectors: dict[IncludeChoice, list[str]] = {}
    for name, own in pairs.items():
        base, selector = split_variant(name)
        written = name.removeprefix(base).strip("[]")
        for served, (old, new) in own.items():
            label = served.ref.partition("@")[2] or None
            if (selector or served.is_candidate) and not _is_same(old, new):
                # An include of the base changes for the variant's callers alone, and an include
                # of this very name changes for everyone.
                selectors.setdefault(IncludeChoice(base, True, label), []).append(written)
                selectors.setdefault(IncludeChoice(name, False, label), []).append("")
    return selectors


def _include_choices(state: ServedState, resolved: Resolved | None) -> frozenset[IncludeChoice]:
    """Return the includes of a reference, at any depth, that can differ between callers."""
    if resolved is None or resolved.linked is None or not resolved.linked.includes:
        return frozenset()
    return state.union(resolved.linked).choices


def _share_callers(name: str, other: str) -> bool:
    """Return whether one caller can match the selectors of both names."""
    return fit_together(split_variant(name)[1], split_variant(other)[1])


def _is_same(old: Resolved | None, new: Resolved | None) -> bool:
    """Return whether a caller who gives no `where` and no rollout key gets the same prompt."""
    if old is None or new is None or old.percent != new.percent:
        return False
    if old.linked is None or new.linked is None:
        return old.linked is new.linked and old.definition.content == new.definition.content
    if not old.linked.definition.content.same_as(new.linked.definition.content):
        return False
    if old.linked.includes and old.linked.digest != new.linked.digest:
        return False
    # An alias that moves to a scene of equal text still brings that scene's variants and rollout.
    return _scenes_in(old.linked) == _scenes_in(new.linked)


def _scenes_in(linked: LinkedVersion) -> set[tuple[str, str]]:
    """Return (reference as written, scene) for each include, and ("", scene) for the version."""
    return {("", linked.definition.scene)} | {
        (written, included.definition.scene)
        for part in (linked.parts() if linked.includes else ())
        for written, included in part.includes.items()
    }


def _is_same_version(old: Resolved, new: Resolved) -> bool:
    return old.definition.ref == new.definition.ref


def _has_pointed_at(proposal: Proposal, alias: str, target: str) -> bool:
    """Return whether the alias pointed at the target at the end of some release."""
    last = select(func.max(changes.c.id)).filter_by(action="alias", scene=alias)
    ends = changes.c.id.in_(last.group_by(changes.c.release))
    return bool(proposal.stored.rows(select(changes.c.id).where(ends).filter_by(target=target)))
