"""Finds the names that a change reaches, for a planned change and for a past release alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from scenebook.errors import SceneNotFoundError
from scenebook.prompts.references import narrowed, split_variant
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.prompts.variant_index import Selector
from scenebook.prompts.variants import may_be_parent, may_displace
from scenebook.store.changes.impact import Effect, name_of, names_of
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.usage import read_guard_metrics


class Pointers(NamedTuple):
    """The target of an alias, or a scene's active, labelled and candidate version numbers."""

    target: str | None
    active: int | None
    labels: dict[str, int | None]
    rollout: tuple[int | None, float] | None

    @classmethod
    def of(cls, entry: Entry | None) -> "Pointers":
        entry = entry or Entry()
        labels = {label: each.version for label, each in entry.labels.items()}
        running = entry.rollout
        rollout = (running.candidate.version, running.percent) if running else None
        return cls(entry.target, number_of(entry.active), labels, rollout)


class Reach:
    """The names that a chain of proposals with these effects touches.

    A scene that changes only for some callers is named by their selector, as `greet[tenant=acme]`,
    whether or not it has such a variant.
    """

    def __init__(self, proposals: Sequence[Proposal], effects: Sequence[Effect]) -> None:
        self._proposals, self._effects = proposals, effects
        self._before, self._after = proposals[0].before, proposals[-1]

    @cached_property
    def written(self) -> set[str]:
        """The names that are acted on, if only to store a draft."""
        names = {name for proposal in self._proposals for name in proposal.changed}
        self._after.stored.load(names)
        return names

    @cached_property
    def moved(self) -> set[str]:
        """The names that lead to another version afterwards, or whose guard metrics change.

        A move to equal content has no effect, and yet it can open the way for one.
        """
        connection = self._after.stored.connection
        repointed = {
            name
            for name in self.written
            if Pointers.of(self._before.entry(name)) != Pointers.of(self._after.entry(name))
        }
        return repointed | {
            scene
            for proposal in self._proposals
            for scene, guard in proposal.guard_metrics.items()
            if guard != read_guard_metrics(connection, scene)
        }

    @cached_property
    def served(self) -> set[str]:
        """The names whose resolved prompt changes for some caller. Protection looks at these."""
        displaced = {*self._displaced_variants(), *self._extending_variants()}
        names = self._changed | displaced | set(map(name_of, self._effects))
        variants = [each for each in map(split_variant, self.moved | displaced) if each[1]]
        aliases: dict[str, list[str]] = {}  # by their target
        level = {base for base, _ in variants}
        while level:
            aliases |= {name: [] for name in level}
            found = self._before.aliases_of(level)
            for alias, target in found.items():
                aliases[target].append(alias)
            level = found.keys() - aliases.keys()
        for base, selector in variants:
            leading = {base}
            while more := {alias for name in leading for alias in aliases[name]} - leading:
                leading |= more
                names |= {narrowed(alias, selector) for alias in more}
        return names

    @cached_property
    def scenes(self) -> list[str]:
        """The names that a user's scopes must cover, less aliases that only follow their scene."""
        bases = {name: split_variant(name)[0] for name in self._changed}
        self._after.stored.load(set(bases.values()))
        own = (name for name in bases if not (self._before.entry(bases[name]) or Entry()).target)
        return sorted({*self.written, *own})

    @cached_property
    def _changed(self) -> set[str]:
        """The names that move or have an effect, and the scene that a moved alias leaves."""
        names = self.moved | {name for each in self._effects for name in names_of(each)}
        for name in self.moved:
            with suppress(SceneNotFoundError):
                if self._before.entry(name):
                    names.add(follow_aliases(self._before, name)[0])
        return names

    def _extending_variants(self) -> Iterator[str]:
        """Yield the variants that extend, and that may have a changed variant as their parent."""
        for selector, name in self._siblings(self._changed):
            live = (self._after.entry(name) or Entry()).live()
            if may_be_parent(selector, split_variant(name)[1]) and any(v.extends for v in live):
                yield name

    def _displaced_variants(self) -> Iterator[str]:
        """Yield the variants from which a new variant of the same base may take callers."""
        arriving = [e.ref for e in self._effects if e.kind == "variant" and e.before is None]
        for selector, name in self._siblings(arriving):
            was_served = (self._before.entry(name) or Entry()).active is not None
            if was_served and may_displace(selector, split_variant(name)[1]):
                yield name

    def _siblings(self, names: Iterable[str]) -> Iterator[tuple[Mapping[str, str], str]]:
        """Yield each name's selector with each variant of its base that can share its callers."""
        bases: dict[Selector, list[str]] = {}
        for base, selector in map(split_variant, names):
            if selector:
                bases.setdefault(tuple(selector.items()), []).append(base)
        for items, own in bases.items():
            self._after.stored.load_variants(own, items)
            for base in own:
                yield from ((dict(items), name) for name in self._after.variants_of(base, items))
