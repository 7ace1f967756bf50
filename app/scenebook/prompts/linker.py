"""Turns a reference into a Prompt: chooses its version in one source, and attaches its includes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral
from typing import NamedTuple
from uuid import UUID

from scenebook.errors import SceneNotFoundError, TemplateError, quoted
from scenebook.prompts.counting import UsageCounter, version_counter_of
from scenebook.prompts.definition import Definition, included_ref
from scenebook.prompts.injection import Injections
from scenebook.prompts.linked import NOTHING, LinkedVersion
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import Reference, parse_reference, split_variant
from scenebook.prompts.source import (
    Entry,
    Rollout,
    Source,
    base_of,
    follow_aliases,
    read_reference,
    resolve,
)
from scenebook.prompts.variants import Ranked, Variants, Where, inheriting, ranked
from scenebook.template import limits
from scenebook.template.nodes import Include

Chain = tuple[Definition, ...]
Combinations = dict[tuple[object, ...], LinkedVersion]

_MOST_COMBINATIONS = 10_000


class Choice(NamedTuple):
    """The facts about one caller that select variants and rollout candidates.

    Attributes:
        where: The caller's `where`, with each key's values ranked.
        takes: Tells whether the caller's key gets a rollout's candidate. None with no key.
        combinations: A cache that choices in one source may share, so that equal parts link once.
    """

    variants: Variants
    where: Ranked = NOTHING
    takes: Callable[[Rollout], bool] | None = None
    combinations: Combinations | None = None


class Ancestry(NamedTuple):
    """The chain of parents for a variant that extends.

    Attributes:
        label: Each parent is taken at this label, if it has it.
        variants: The variants that rank below this one, best first; the base follows them. With
            None, they are worked out from the linker's choice.
    """

    label: str | None = None
    variants: Sequence[str] | None = None


BY_CHOICE = Ancestry()


def choice_of(variants: Variants, where: Where | None, rollout_key: object) -> Choice | None:
    """Return the Choice for a caller's `where` and rollout key, or None if it gave neither."""
    key = checked_rollout_key(rollout_key)
    if key is None:
        return None if where is None else Choice(variants, ranked(where))
    return Choice(variants, ranked(where), lambda rollout: rollout.takes(key))


def checked_rollout_key(key: object) -> object:
    """Return the key, or None for an empty one. Raises TypeError if it has no stable text."""
    if key is None or isinstance(key, str):
        return key or None
    if not isinstance(key, int | UUID | Integral):  # other objects may print their address
        raise TypeError(f"A rollout_key is text, an integer or a UUID, not {type(key).__name__}.")
    return key


def is_chosen(reference: Reference, scene: str, includer: Definition | None) -> bool:
    """Return whether `where` may replace the scene in a reference with one of its variants.

    It may not for a version number, `@latest`, a variant's full name, or a variant's own base.
    """
    base, selector = split_variant(includer.scene) if includer else (scene, {})
    return not (reference.is_exact or split_variant(scene)[1] or (selector and base == scene))


class Linker:
    """Resolves references in one source, and attaches the versions that they include.

    The source must not change while a Linker uses it.
    """

    def __init__(
        self,
        source: Source,
        injections: Injections | None = None,
        choice: Choice | None = None,
        counter: UsageCounter | None = None,
    ) -> None:
        self.source = source
        self.choice = choice
        self.problems: dict[Reference, str] = {}  # why each broken version was passed over
        self._injections = injections
        self._counter = counter
        self._included: dict[tuple[str, str | None], LinkedVersion] = {}

    def get(self, ref: str) -> Prompt:
        """Return the prompt for a caller's reference, such as `greet` or `greet@staging`."""
        return self.prompt(self._chosen(self._read(ref), ()))

    def _read(self, ref: str) -> Reference:
        """Parse a caller's reference. `greet@v2` is version 2, unless `v2` is a label.

        It is a label if the scene has it, or if a variant that fits the caller has.
        """
        written = parse_reference(ref)
        if written.printed_version is None:
            return written
        if (choice := self.choice) and choice.where:
            scene, _ = follow_aliases(self.source, written.scene)
            if choice.variants.fitting(scene, choice.where, written.label):
                return written
        return read_reference(self.source, ref)

    def prompt(self, linked: LinkedVersion) -> Prompt:
        """Return the one shared Prompt of a linked version, set up to count if this linker does."""
        if self._counter and linked.version_counter is None:
            version_counter = version_counter_of(linked, self._counter)
            linked.is_counted = True
            linked.prompt = Prompt(linked, self._injections, version_counter=version_counter)
            linked.version_counter = version_counter
        prompt: Prompt = linked.prompt or Prompt(linked, self._injections)
        linked.prompt = prompt
        return prompt

    def serve(
        self,
        reference: Reference,
        definition: Definition,
        includers: Chain = (),
        ancestry: Ancestry = BY_CHOICE,
    ) -> LinkedVersion:
        """Return the linked version to serve for a reference that led to `definition`.

        A subclass may put a stand-in in place of a broken version.
        """
        return self.link(definition, includers, ancestry)

    def link(
        self, definition: Definition, includers: Chain = (), ancestry: Ancestry = BY_CHOICE
    ) -> LinkedVersion:
        """Return a version with its includes, parent and shared settings attached.

        The last result is reused while none of those changes. `includers` is the chain of versions
        that led here, outermost first.
        """
        definition = self._with_base(definition)
        chain, parsed = (*includers, definition), definition.parsed()
        links: dict[str, LinkedVersion] = {}
        for node in parsed.includes:
            if parsed.base is None or not self._names_base(node, parsed.base):
                links[node.ref] = self._include(node, chain)
            else:
                links[node.ref] = links.get(parsed.base) or self._parent(node, chain, ancestry)
        linked: LinkedVersion | None = definition.linked
        base = self._base_beyond(links[parsed.base], ancestry.label) if parsed.base else None
        if linked is not None and linked.links == links and linked.base is base:
            return linked
        known = self.choice.combinations if self.choice else None
        if not links or known is None:
            linked = definition.linked = LinkedVersion(definition, links, base=base)
            return linked
        key = (definition, base, *links.values())
        if (linked := known.get(key)) is None:
            if len(known) >= _MOST_COMBINATIONS:
                known.clear()
            linked = known[key] = LinkedVersion(definition, links, base=base)
        return linked

    def _base_beyond(self, parent: LinkedVersion, label: str | None) -> Definition | None:
        """Return the base's version at the label, if the parent is a variant and not the base."""
        if parent.own.extends:
            return parent.base or parent.links[parent.own.parsed().base or ""].own
        entry = base_of(self.source, parent.own.scene)
        return (entry.at(label) or entry.active) if entry else None

    def _with_base(self, definition: Definition) -> Definition:
        """Give a variant that does not extend the settings of its base's active version."""
        base = base_of(self.source, definition.scene)
        if base is None or base.active is None or definition.extends:
            return definition
        if definition.with_base is None or definition.with_base[0] != base.active.content:
            definition.parsed()  # its own errors first, in its own name
            try:
                content = inheriting(definition.content, base.active.content)
            except TemplateError as error:
                raise base.active.locate(error) from None
            whole = Definition(
                definition.scene, definition.version, content, definition.source, definition.origin
            )
            same = content == definition.content
            definition.with_base = base.active.content, None if same else whole
        return definition.with_base[1] or definition

    def _chosen(self, reference: Reference, chain: Chain) -> LinkedVersion:
        """Link the variant that fits best, or else the scene that the reference names."""
        # A variant that is included by its full name builds on the base, whatever the `where`.
        below: Sequence[str] | None = () if chain else None
        if (choice := self.choice) and choice.where:
            scene, _ = follow_aliases(self.source, reference.scene)
            includer = chain[-1] if chain else None
            if is_chosen(reference, scene, includer) and (
                fitting := choice.variants.fitting(scene, choice.where, reference.label)
            ):
                if reference.selector is None:
                    resolve(self.source, reference)  # a disabled base is reported by its own name
                reference, below = reference._replace(scene=fitting[0]), fitting[1:]
        return self._in_rollout(reference, chain, Ancestry(reference.label, below))

    def _in_rollout(self, reference: Reference, chain: Chain, ancestry: Ancestry) -> LinkedVersion:
        """Link the scene's candidate if its rollout takes the key, or else the version named."""
        definition = resolve(self.source, reference)
        if (choice := self.choice) and choice.takes and reference.selector is None:
            rollout = (self.source.entry(definition.scene) or Entry()).rollout
            if rollout and choice.takes(rollout):
                candidate = Reference(definition.scene, rollout.candidate.version)
                try:
                    return self._entered(candidate, rollout.candidate, chain, ancestry)
                except TemplateError as error:  # put there by raw SQL; the active one stands in
                    self.problems[candidate] = str(error)
        return self._entered(reference, definition, chain, ancestry)

    def _entered(
        self, reference: Reference, definition: Definition, chain: Chain, ancestry: Ancestry
    ) -> LinkedVersion:
        """Serve a definition, or raise if it is already in the chain of includers."""
        if any(definition.ref == includer.ref for includer in chain) and not (
            ancestry.variants == () and _is_included_by_its_parent(definition, chain)
        ):
            raise _CycleError(cycle_reason(each.scene for each in (*chain, definition)))
        return self.serve(reference, definition, chain, ancestry)

    def _include(self, node: Include, chain: Chain) -> LinkedVersion:
        """Link the version that an include names, once for each reference."""
        includer = chain[-1].scene
        key = node.ref, includer if self.choice and includer[-1:] == "]" else None
        if key not in self._included:
            with _placed_at(node, chain):
                self._included[key] = self._chosen(parse_reference(node.ref), chain)
        return self._included[key]

    def _names_base(self, node: Include, base: str) -> bool:
        """Return whether an include names the base, or its alias, with no version or label."""
        with suppress(SceneNotFoundError):  # reported when it is included
            return node.ref == base or follow_aliases(self.source, node.ref)[0] == base
        return False

    def _parent(self, node: Include, chain: Chain, ancestry: Ancestry) -> LinkedVersion:
        """Link the parent of the variant that ends the chain."""
        label, below = ancestry
        if below is None:
            below = self._ranked_below(chain[-1].scene, label)
        parent = below[0] if below else node.ref
        has_label = (self.source.entry(parent) or Entry()).at(label) is not None
        with _placed_at(node, chain):
            reference = Reference(parent, label if has_label else None)
            return self._in_rollout(reference, chain, Ancestry(label, below[1:]))

    def _ranked_below(self, variant: str, label: str | None) -> Sequence[str]:
        """Return the parents of a variant that was asked for by name, and so may not fit."""
        if not (self.choice and self.choice.where):
            return ()
        _, selector = split_variant(variant)
        where = {
            key: values
            for key, values in self.choice.where.items()
            if key not in selector or selector[key] in values
        }
        return self.choice.variants.below(variant, where, label)


def _is_included_by_its_parent(variant: Definition, chain: Chain) -> bool:
    """Return whether a variant is met again only because its own parent includes it by name.

    That is no cycle, since a variant included by its full name builds on the base alone.
    """
    places = [at for at, each in enumerate(chain) if each.ref == variant.ref]
    if not variant.extends or len(places) > 1 or places[0] + 1 == len(chain):
        return False
    parent = chain[places[0] + 1].scene
    base, selector = split_variant(parent)
    named = (parse_reference(included_ref(each.ref)).scene for each in variant.parsed().includes)
    return bool(selector) and base == variant.parsed().base and parent not in named


@contextmanager
def _placed_at(node: Include, chain: Chain) -> Iterator[None]:
    """Report a missing scene, a cycle or too deep a nesting at the node that led to it."""
    if len(chain) > limits.DEPTH:
        raise node.error(f"Includes nest more than {limits.DEPTH} deep. Flatten them.")
    try:
        yield
    except SceneNotFoundError as error:
        verb = {"meta": "extend", "model": "use"}.get(node.site.field or "", "include")
        raise node.error(f"Cannot {verb} {node.ref!r}. {error}") from None
    except _CycleError as cycle:
        raise node.error(cycle.reason) from None


class _CycleError(TemplateError):
    """A cycle of includes. It has no place until the include that closes the cycle gives one."""


def cycle_reason(scenes: Iterable[str]) -> str:
    """Return the message for scenes that include each other in a cycle."""
    return f"The includes {quoted(scenes, ' -> ')} form a cycle. Remove one of them."
