"""Resolves what one state of the registry serves, under any `where` and any rollout key."""

from contextlib import suppress
from typing import NamedTuple

from scenebook.errors import SceneNotFoundError, TemplateError
from scenebook.prompts.definition import Definition, included_ref
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Ancestry, Linker, is_chosen
from scenebook.prompts.references import parse_reference
from scenebook.prompts.requirements import Requirements, any_of, requirements_of
from scenebook.prompts.source import Entry, base_of, follow_aliases, is_disabled_with_base
from scenebook.prompts.variant_index import Selector
from scenebook.prompts.variants import Variants
from scenebook.store.changes.alike import AlikeVariants
from scenebook.store.changes.impact import Kind
from scenebook.store.changes.proposal import Proposal, State
from scenebook.store.read.past import PastView
from scenebook.template import limits
from scenebook.template.requirements import TextRequirements


class Served(NamedTuple):
    """A reference that callers use.

    `is_candidate` means the rollout keys that get the candidate.
    """

    ref: str
    is_candidate: bool = False


class Resolved(NamedTuple):
    """The version that a served reference stands for. `linked` is None if it does not compile."""

    kind: Kind
    definition: Definition
    percent: float | None
    linked: LinkedVersion | None


class IncludeChoice(NamedTuple):
    """The set of versions that an include of a scene may get, depending on the caller.

    With `by_variant`, the scene's variants are among them. With a `label`, each is the version that
    has the label, and otherwise the active version or the rollout's candidate.
    """

    scene: str
    by_variant: bool
    label: str | None = None


class Union(NamedTuple):
    """What a version requires over every variant and candidate of its includes, at any depth.

    `choices` are the includes that can differ between callers.
    """

    requirements: Requirements
    choices: frozenset[IncludeChoice]


class ServedState:
    """Answers what callers get from one state of the registry, and caches the answers.

    Each variant or candidate of an include is looked at once, however many combinations they make.
    With a selector as `callers`, variants that none of its callers can get are left out. So are
    those for which an `alike` variant stands.
    """

    def __init__(
        self, state: State, callers: Selector = (), alike: AlikeVariants | None = None
    ) -> None:
        def names_of(base: str) -> list[str]:
            skipped = alike.skipped(base) if alike else ()
            return [name for name in state.variants_of(base, callers) if name not in skipped]

        self.state = state
        self.variants = Variants(state, names_of)
        self.cycles: dict[frozenset[str], list[str]] = {}
        self._linker = Linker(state)
        self._linked: dict[tuple[Definition, str | None], LinkedVersion | None] = {}
        self._requirements: dict[LinkedVersion, Requirements] = {}
        self._unions: dict[LinkedVersion, Union] = {}
        self._parts: dict[frozenset[IncludeChoice], frozenset[LinkedVersion]] = {}
        self._included: dict[object, tuple[TextRequirements, frozenset[IncludeChoice]]] = {}

    def served(self, name: str, *, even_dormant: bool = False) -> dict[Served, Resolved]:
        """Return what is served under a name: its labels, active version and rollout candidate.

        A variant is dormant while its base is disabled, and then only its labels are served.
        """
        own = self.state.entry(name) or Entry(deleted=True)
        entry = own if own.target is None else self._scene(name)[1]
        found: dict[Served, tuple[Kind, Definition, float | None]] = {
            Served(f"{name}@{label}"): ("label", each, None) for label, each in own.labels.items()
        }
        if entry.active and (even_dormant or not is_disabled_with_base(self.state, name)):
            kind: Kind = "variant" if base_of(self.state, name) else "scene"
            found[Served(name)] = (kind if entry is own else "alias", entry.active, None)
            if entry.rollout:
                found[Served(name, True)] = ("rollout", *entry.rollout[:2])
        return {
            key: Resolved(*each, self.link(each[1], key.ref.partition("@")[2] or None))
            for key, each in found.items()
        }

    def last_working(self, name: str) -> LinkedVersion | None:
        """Return the version that callers last got, even if the scene is now disabled or broken."""
        scene, entry = self._scene(name)
        if entry.active and (linked := self.link(entry.active)):
            return linked
        numbers = self.state.activations(scene).newest_first() if not entry.deleted else ()
        earlier = filter(None, (self.state.version(scene, number) for number in numbers))
        link = self.link if entry.active else self._link_as_disabled
        return next(filter(None, map(link, earlier)), None)

    def _link_as_disabled(self, definition: Definition) -> LinkedVersion | None:
        """Link a disabled scene's version with its includes as they were when it was disabled.

        They may have changed since without passing the guard, as nothing was being served.
        """
        if not definition.may_include():
            return self.link(definition)
        stored = self.state.stored if isinstance(self.state, Proposal) else self.state
        steps = stored.activations(definition.scene).steps
        if steps and steps[-1][1] is None:
            with suppress(TemplateError):
                return Linker(PastView(stored, steps[-1][0] - 1)).link(definition)
        return self.link(definition)

    def stand_ins(self, name: str) -> list[LinkedVersion]:
        """Return every version that a call for this name may get: active, candidate or variant."""
        return self._alternatives(IncludeChoice(self._scene(name)[0], by_variant=True))

    def base_at(self, variant: str, label: str) -> LinkedVersion | None:
        """Return the version of a variant's base that has the label, if there is one."""
        labelled = (base_of(self.state, variant) or Entry()).labels.get(label)
        return self.link(labelled) if labelled else None

    def link(self, definition: Definition, label: str | None = None) -> LinkedVersion | None:
        """Return a version with its includes resolved, or None if it does not compile.

        A variant that extends its base gets the base's version at `label`.
        """
        if (key := (definition, label)) not in self._linked:
            try:
                self._linked[key] = self._linker.link(definition, ancestry=Ancestry(label))
            except TemplateError:
                self._linked[key] = None
        return self._linked[key]

    def requirements(self, linked: LinkedVersion) -> Requirements:
        """Return the inputs required of a caller who gives no `where` and no rollout key."""
        return requirements_of(linked, self._requirements)

    def union(self, linked: LinkedVersion, includers: tuple[LinkedVersion, ...] = ()) -> Union:
        """Return what a version requires of any caller, and note any include cycle in `cycles`.

        `includers` is the chain of versions through which this one was reached.
        """
        if not linked.includes:
            return Union(self.requirements(linked), frozenset())
        if linked in includers or len(includers) > limits.DEPTH:
            cycle = includers[includers.index(linked) :] if linked in includers else includers
            scenes = [each.definition.scene for each in (*cycle, linked)]
            self.cycles[frozenset(scenes)] = scenes
            return Union(self.requirements(linked), frozenset())
        if linked not in self._unions:
            found = {ref: self._include(ref, (*includers, linked)) for ref in linked.links}
            # A parent is taken as it is linked: each other parent is checked against the base too.
            asked = {
                key: any_of([self.union(included, (*includers, linked)).requirements])
                if linked.is_parent(included_ref(key))
                else found[included_ref(key)][0]
                for key, included in linked.inlined.items()
            }
            requirements = Requirements(linked, asked)
            self._unions[linked] = Union(
                requirements, _joined([each[1] for each in found.values()])
            )
        return self._unions[linked]

    def alternatives(self, linked: LinkedVersion) -> frozenset[LinkedVersion]:
        """Return each version that some `where` or rollout key makes a part of this one."""
        choices = self.union(linked).choices if linked.includes else frozenset()
        if choices not in self._parts:
            versions = (each for choice in choices for each in self._alternatives(choice))
            self._parts[choices] = frozenset(part for each in versions for part in each.parts())
        return self._parts[choices]

    def every_part(self, linked: LinkedVersion) -> frozenset[LinkedVersion]:
        """Return the version's usual parts together with their alternatives."""
        return self.alternatives(linked).union(linked.parts())

    def _include(
        self, ref: str, includers: tuple[LinkedVersion, ...]
    ) -> tuple[TextRequirements, frozenset[IncludeChoice]]:
        """Return the requirements and choices of one include in the last of the `includers`."""
        usual, reference = includers[-1].links[ref], parse_reference(ref)
        scene = usual.definition.scene
        by_variant = is_chosen(reference, scene, includers[-1].definition)
        choice = IncludeChoice(scene, by_variant, reference.label)
        key = choice if reference.selector is None or by_variant else usual
        if key not in self._included:
            versions = [usual] if key is usual else self._alternatives(choice)
            unions = [self.union(each, includers) for each in versions]
            own = frozenset([] if key is usual else [choice])
            choices = _joined([own, *(each.choices for each in unions)])
            self._included[key] = any_of(each.requirements for each in unions), choices
        return self._included[key]

    def _alternatives(self, choice: IncludeChoice) -> list[LinkedVersion]:
        """Return the versions that an include may get, less any that do not compile."""
        scene, by_variant, label = choice
        names = [scene, *(self.variants.of(scene, label) if by_variant else ())]
        entries = [self.state.entry(name) or Entry() for name in names]
        versions = [entry.at(label) for entry in entries]
        versions += [entry.rollout.candidate for entry in entries if entry.rollout and not label]
        return list(filter(None, (self.link(each, label) for each in versions if each)))

    def _scene(self, name: str) -> tuple[str, Entry]:
        """Return the scene that a name leads to, and its entry: `deleted` if there is none."""
        if self.state.entry(name):
            with suppress(SceneNotFoundError):
                return follow_aliases(self.state, name)
        return name, Entry(deleted=True)


def _joined(sets: list[frozenset[IncludeChoice]]) -> frozenset[IncludeChoice]:
    """Return the union of the sets, reusing a single one so that its hash stays cached."""
    return sets[0] if len(sets) == 1 else frozenset().union(*sets)
