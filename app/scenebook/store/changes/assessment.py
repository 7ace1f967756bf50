"""Works out a proposal's impact. The work follows what the change reaches, not the registry."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from operator import attrgetter

from sqlalchemy import func, select

from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import split_variant
from scenebook.prompts.requirements import describe_requirements
from scenebook.prompts.source import Entry, base_of, is_disabled_with_base
from scenebook.prompts.variant_index import Selector, sharing_callers
from scenebook.prompts.variants import fit_together
from scenebook.store.changes.alike import AlikeVariants
from scenebook.store.changes.impact import Effect, Versions, same_effect_on
from scenebook.store.changes.model_fit import (
    Version,
    any_refusal,
    new_refusal,
    uses_shared_settings,
)
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.served import IncludeChoice, Resolved, Served, ServedState
from scenebook.store.schema.tables import changes
from scenebook.template.requirements import Requirement

_Pair = tuple[Resolved | None, Resolved | None]


class Assessment:
    """What a proposal does to each served reference.

    `effects` are those of the impact, and `refused` is what each breaking name would ask. Of a
    group of variants that are alike, only the first is among the `assessed` effects.
    """

    def __init__(self, proposal: Proposal, *, excuse_all: bool = False) -> None:
        self.proposal = proposal
        self.refused: dict[str, set[Requirement]] = {}
        self.broken: list[Definition] = []
        self.stranded: list[str] = []  # aliases that move to a scene with no active version
        self.unsendable: dict[str, str] = {}  # why the model would refuse requests, by reference
        self._callers = callers = _callers_concerned(proposal)
        names = dependents(proposal, proposal.changed, callers)
        self._alike = AlikeVariants(proposal, names)
        skipped = set[str]().union(*self._alike.groups.values())
        self.before = ServedState(proposal.before, callers, self._alike)
        self.after = ServedState(proposal, callers, self._alike)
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
        """Yield the effects on the variants that this one stands for, and note their refusals."""
        for name in self._alike.groups.get(effect.ref, ()):
            if effect.ref in self.refused:
                self.refused[name] = self.refused[effect.ref]
            if effect.ref in self.unsendable:
                self.unsendable[name] = self.unsendable[effect.ref]
            if variant := (self.proposal.entry(name) or Entry()).active:
                yield same_effect_on(variant, effect, partial(self._versions, variant))

    def _versions(self, unchanged: Definition) -> Versions:
        return self.before.link(unchanged), self.after.link(unchanged)

    @property
    def new_cycles(self) -> list[list[str]]:
        """Those that were there already, by raw SQL, must not stop every change nearby."""
        old = set[str]().union(*self.before.cycles)
        return [scenes for key, scenes in self.after.cycles.items() if not key <= old]

    def _pairs(self, name: str) -> dict[Served, _Pair]:
        states = self.before, self.after
        # What changes under a disabled base is checked now, since enabling the base only warns.
        dormant = all(is_disabled_with_base(each.state, name) for each in states)
        before, after = (each.served(name, even_dormant=dormant) for each in states)
        return {key: (before.get(key), after.get(key)) for key in sorted({*before, *after})}

    def _effect(
        self, name: str, served: Served, old: Resolved | None, new: Resolved | None
    ) -> Effect | None:
        is_same = _is_same(old, new)
        if is_same and not self._selectors:  # as for a draft, so its includes need no look
            return None
        choices = _include_choices(self.before, old) | _include_choices(self.after, new)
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
        breaks_requests = bool(new) and self._check_model(name, served, (old, new), brought_in)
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

    def _brought_in(
        self, name: str, old: Resolved | None, new: Resolved
    ) -> frozenset[LinkedVersion]:
        """Return the versions that a reference did not use before, for any `where` and key."""
        if new.linked is None:
            return frozenset()
        # A new label or candidate is set beside the active version.
        earlier = old if old and old.linked else self.before.served(name).get(Served(name))
        was = earlier.linked if earlier else None
        had = self.before.alternatives(was) if was else frozenset()
        has = self.after.alternatives(new.linked)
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
        """Return what a reference's callers got: its own version, its scene's or its base's."""
        if linked := old or self.before.last_working(name):
            return linked
        base, selector = split_variant(name)
        return self.before.last_working(base) if selector else None

    def _check_model(
        self, name: str, served: Served, pair: _Pair, brought_in: frozenset[LinkedVersion]
    ) -> bool:
        """Note it if the model would newly refuse requests. Return whether that is refused too."""
        old, new = pair
        if new is None or new.linked is None:
            return False
        alternatives: frozenset[LinkedVersion] = frozenset()
        is_same = old is not None and _is_same_version(old, new)
        if uses_shared_settings(new.linked):
            alternatives = brought_in if is_same else self.after.alternatives(new.linked)
        version = Version(self.after, new.linked)
        if not (refusal := any_refusal(version, alternatives)):
            return False
        was = self.served_until_now(name, old.linked if old else None)
        earlier = [Version(self.before, was)] if was else []
        if (reason := new_refusal(version, earlier, alternatives)) is None:
            if not earlier:  # allowed, but `run`, `eval` and the agents use the chat API
                self.unsendable[served.ref] = refusal
            return False
        self.unsendable[served.ref] = reason
        if self._excuse_all or (new.kind == "label" and not is_same):
            return False
        if (back := self._gone_back.served(name).get(served)) and back.linked:
            earlier.append(Version(self._gone_back, back.linked))
        return new_refusal(version, earlier, alternatives) is not None

    def _check_moved_alias(self, name: str) -> None:
        old, new = (each.entry(name) or Entry() for each in (self.proposal.before, self.proposal))
        if new.target not in (None, old.target):
            self.stranded.append(name)

    def _where_it_differs(self, choices: frozenset[IncludeChoice]) -> tuple[str, ...] | None:
        """The selectors of the changed variants among its includes; () for any caller."""
        if choices not in self._where:
            found = {each for choice in choices for each in self._selectors.get(choice, ())}
            self._where[choices] = None if not found else () if "" in found else (*sorted(found),)
        return self._where[choices]

    def _newly_asked(
        self, name: str, served: Served, old: Resolved | None, new: Resolved
    ) -> set[Requirement]:
        """What it asks beyond everything that the same calls were already served with."""
        earlier = [(self.before, old.linked if old else None)]
        last = None
        if new.kind != "label":
            last = self.before.last_working(name) or self.proposal.withdrawn.get(name)
            is_running = old and old.percent and _is_same_version(old, new)
            earlier = [*earlier[: bool(is_running)], (self.before, last)]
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
        return self.after.base_at(name, served.ref.partition("@")[2])

    def _not_excused(
        self,
        name: str,
        served: Served,
        old: Resolved | None,
        new: Resolved,
        asked: set[Requirement],
    ) -> set[Requirement]:
        """Return what is refused. Going back only warns, and so does moving a scene's label.

        A variant's label is refused, since the callers of its base's label get it unawares.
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
        is_moved = new.kind == "alias" and back.definition.scene != new.definition.scene
        versions = self.after.stand_ins(name) if is_moved else [new.linked]
        return set().union(*(self._beyond(each, self._gone_back, back) for each in versions))

    @cached_property
    def _gone_back(self) -> ServedState:
        """The registry with only those changes that return to what was served before."""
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
        """What one variant asks assures nothing of other callers, so both views are compared."""
        if new is None:
            return set()
        usual = self.after.requirements(new).beyond(state.requirements(old))
        if not new.includes:
            return usual
        return usual | self.after.union(new).requirements.beyond(state.union(old).requirements)


def _callers_concerned(proposal: Proposal) -> Selector:
    """Return the selector of the only callers who can notice the change, or () for any caller.

    A change to one tenant's variants is assessed without reading the other tenants'. That is not
    enough for a variant that gains an include, which could close a cycle with one of theirs, or
    that asks something new of an optional value, which only one of theirs may show to be in use.
    """
    selectors = {tuple(split_variant(name)[1].items()) for name in proposal.changed}
    if len(selectors) != 1 or not (selector := selectors.pop()):
        return ()
    before, after = ServedState(proposal.before, selector), ServedState(proposal, selector)
    for name in proposal.changed:
        base, earlier = split_variant(name)[0], before.served(name, even_dormant=True)
        for served, now in after.served(name, even_dormant=True).items():
            was = earlier[served].linked if served in earlier else None
            if now.linked is None or now.linked.links.keys() - {base, *(was.links if was else ())}:
                return ()
            known = {
                d
                for each in (was, after.last_working(base))
                if each
                for d in after.requirements(each)
            }
            if any(each.only_with and each not in known for each in after.requirements(now.linked)):
                return ()
    return selector


def dependents(proposal: Proposal, changed: Iterable[str], callers: Selector = ()) -> set[str]:
    """Return the changed names, their variants, and each alias or includer that leads to one.

    With a selector as `callers`, variants that none of its callers can get are left out.
    """
    found = set(changed)
    proposal.stored.load(found)
    found.update(*_variants_of(proposal, found, callers).values())
    names: set[str] = set()
    while found:
        includable: set[str] = set()
        while found:  # aliases first, so that one search of the texts serves them all
            names |= found
            found |= {split_variant(name)[0] for name in found}
            includable |= found
            found = proposal.aliases_of(found).keys() - names
        found = {*sharing_callers([*proposal.includers(includable) - names], callers)}
        proposal.stored.load(found)
        found |= _heirs(proposal, found, callers) - names
    proposal.stored.load(names)
    return names


def _variants_of(
    proposal: Proposal, names: Iterable[str], callers: Selector
) -> dict[str, Sequence[str]]:
    bases = [name for name in names if not split_variant(name)[1]]
    proposal.stored.load_variants(bases, callers)
    return {base: proposal.variants_of(base, callers) for base in bases}


def _heirs(proposal: Proposal, names: Iterable[str], callers: Selector) -> set[str]:
    """Return the variants that may get an include or shared settings through one of the names."""
    heirs: set[str] = set()
    for base, variants in _variants_of(proposal, names, callers).items():
        active = (proposal.entry(base) or Entry()).active
        shares_settings = active and active.content.settings_scene() is not None
        for name in variants:
            live = (proposal.entry(name) or Entry()).live()
            if shares_settings or any(each.may_include() for each in live):
                heirs.add(name)
    return heirs


def _changed_alternatives(pairs: dict[str, dict[Served, _Pair]]) -> dict[IncludeChoice, list[str]]:
    """The selectors under which an include now gets another variant or candidate."""
    selectors: dict[IncludeChoice, list[str]] = {}
    for name, own in pairs.items():
        base, selector = split_variant(name)
        written = name.removeprefix(base).strip("[]")
        for served, (old, new) in own.items():
            label = served.ref.partition("@")[2] or None
            if (selector or served.is_candidate) and not _is_same(old, new):
                for choice in (IncludeChoice(base, True, label), IncludeChoice(name, False, label)):
                    selectors.setdefault(choice, []).append(written * (choice.scene == base))
    return selectors


def _include_choices(state: ServedState, resolved: Resolved | None) -> frozenset[IncludeChoice]:
    if resolved is None or resolved.linked is None or not resolved.linked.includes:
        return frozenset()
    return state.union(resolved.linked).choices


def _share_callers(name: str, other: str) -> bool:
    return fit_together(split_variant(name)[1], split_variant(other)[1])


def _is_same(old: Resolved | None, new: Resolved | None) -> bool:
    """For a caller who gives no `where` and no key."""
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
    return {("", linked.definition.scene)} | {
        (written, included.definition.scene)
        for part in (linked.parts() if linked.includes else ())
        for written, included in part.includes.items()
    }


def _is_same_version(old: Resolved, new: Resolved) -> bool:
    return old.definition.ref == new.definition.ref


def _has_pointed_at(proposal: Proposal, alias: str, target: str) -> bool:
    """Whether it did at the end of some release."""
    last = select(func.max(changes.c.id)).filter_by(action="alias", scene=alias)
    ends = changes.c.id.in_(last.group_by(changes.c.release))
    return bool(proposal.stored.rows(select(changes.c.id).where(ends).filter_by(target=target)))
