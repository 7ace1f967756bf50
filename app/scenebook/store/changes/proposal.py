"""A set of changes that can be read like the registry, before anything is written."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition, Origin
from scenebook.prompts.include_search import including, searched_text
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.metrics import GuardMetrics
from scenebook.prompts.source import Entry, Rollout
from scenebook.prompts.variant_index import Selector, VariantIndex
from scenebook.store.read.activations import Activations
from scenebook.store.read.bases import Base
from scenebook.store.read.cause import Cause
from scenebook.store.read.includers import includers
from scenebook.store.read.seeds import SeedRecord
from scenebook.store.read.usage import read_guard_metrics
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import guards
from scenebook.store.schema.upgrades import require_table


class Proposal:
    """A `Source` that shows the registry as it would be, and collects the changes to write.

    `before` is the stored registry, or the proposal of an earlier step that is not written yet. The
    reading methods answer as those of `TransactionView` do.
    """

    def __init__(self, before: "TransactionView | Proposal") -> None:
        self.before = before
        self.stored: TransactionView = before.stored if isinstance(before, Proposal) else before
        self.cause = Cause("")
        self.withdrawn: Mapping[str, LinkedVersion] = {}  # served until earlier in this transaction
        self.accepted: Collection[str] = ()  # versions made active earlier in this transaction
        self.clear()

    def clear(self) -> None:
        """Take back everything that has been proposed."""
        self.changed: dict[str, Entry | None] = {}
        self.added: dict[str, dict[int, Definition]] = {}
        self.removed: dict[tuple[str, int], Definition] = {}
        self.authorship: dict[Definition, dict[str, Any]] = {}
        self.bases: dict[Definition, Base] = {}  # of the new versions whose writer named one
        self.copied: set[Definition] = set()
        self.purged: list[tuple[str, int]] = []
        self.purged_requests: set[int] = set()  # closed ones, whose operations hold purged text
        self.purged_traces: list[str] = []  # texts, keys and digests, for `erase_from_features`
        self.seed_records: dict[str, SeedRecord | None] = {}
        self.guard_metrics: dict[str, GuardMetrics] = {}  # of these scenes' rollouts afterwards
        self.warnings: list[str] = []
        self._by_digest: dict[str, dict[str, Definition]] = {}
        self._undigested: dict[str, list[Definition]] = {}  # until an equal version is sought
        self._last_numbers: dict[str, int] = {}
        self._variants = VariantIndex()

    def entry(self, name: str) -> Entry | None:
        return self.changed[name] if name in self.changed else self.before.entry(name)

    def version(self, scene: str, number: int | None) -> Definition | None:
        if number is None:
            return self.highest(scene, self.last_number(scene))
        if (scene, number) in self.removed:
            return None
        return self.added.get(scene, {}).get(number) or self.before.version(scene, number)

    def highest(self, scene: str, at_most: int) -> Definition | None:
        found = self.before.highest(scene, at_most) if self.before.entry(scene) else None
        while found and (scene, number_of(found)) in self.removed:
            found = self.before.highest(scene, (found.version or 0) - 1)
        added = self.added.get(scene, {})
        number = max((each for each in added if each <= at_most), default=0)
        return added[number] if number > (number_of(found) or 0) else found

    def names(self) -> Iterable[str]:
        removed = {name for name, entry in self.changed.items() if entry is None}
        return list({*self.before.names(), *self.changed} - removed)

    def equal_version(self, scene: str, content: Content) -> Definition | None:
        proposed = self._by_digest.setdefault(scene, {})
        for each in self._undigested.pop(scene, ()):
            proposed.setdefault(each.content.digest(), each)
        found = proposed.get(content.digest()) if proposed else None
        found = found or self.before.equal_version(scene, content)
        return None if (scene, number_of(found)) in self.removed else found

    def last_number(self, scene: str) -> int:
        if scene not in self._last_numbers:
            self._last_numbers[scene] = self.before.last_number(scene)
        return self._last_numbers[scene]

    def activations(self, scene: str) -> Activations:
        """Return the scene's activations, with this proposal's as the last if it has one."""
        earlier = self.before.activations(scene)
        old, new = ((each.entry(scene) or Entry()).active for each in (self.before, self))
        if number_of(old) == number_of(new):
            return earlier
        release = self.stored.last_release() + 1
        return Activations([*earlier.steps, (release, number_of(new), str(self.cause))])

    def aliases_of(self, names: Collection[str]) -> dict[str, str]:
        proposed = {name: entry.target if entry else None for name, entry in self.changed.items()}
        targets = {**self.before.aliases_of(names), **proposed}
        return {alias: target for alias, target in targets.items() if target and target in names}

    def variants_of(self, base: str, selector: Selector = ()) -> Sequence[str]:
        stored = self.before.variants_of(base, selector)
        added = self._variants.variants_of(base, selector)
        return [*dict.fromkeys([*stored, *added])] if added else stored

    def includers(self, names: Collection[str]) -> set[str]:
        """Return the scenes that may include one of the names, among versions from before.

        The scenes of this proposal's own versions are in `changed`.
        """
        if not isinstance(self.before, Proposal):
            return includers(self.before, names)
        added = (each for versions in self.before.added.values() for each in versions.values())
        texts = ((each.scene, searched_text(each.content)) for each in added)
        return self.before.includers(names) | including(texts, names)

    def is_new(self, definition: Definition) -> bool:
        """Return whether this proposal adds the version."""
        return definition.version in self.added.get(definition.scene, ())

    def put_to_use(self) -> Iterator[Definition]:
        """Yield the versions that become active, or a rollout's candidate."""
        for scene, changed in self.changed.items():
            old, new = self.before.entry(scene) or Entry(), changed or Entry()
            if new.active and number_of(new.active) != number_of(old.active):
                yield new.active
            if new.rollout and not (
                old.rollout and old.rollout.candidate.ref == new.rollout.candidate.ref
            ):
                yield new.rollout.candidate

    def add(self, scene: str, content: Content, origin: Origin | None = None) -> Definition:
        """Add the content as the scene's next version, not yet active, and return that version."""
        return self.put(Definition(scene, self.last_number(scene) + 1, content, origin=origin))

    def add_or_reuse(
        self, scene: str, content: Content, origin: Origin | None = None
    ) -> Definition:
        """Return the scene's version that has this content, adding one if there is none."""
        found = self.equal_version(scene, content)
        if found is None:
            return self.add(scene, content, origin)
        if origin and not found.origin:  # so that errors point into the file
            return Definition(scene, found.version, found.content, origin=origin)
        return found

    def put(self, definition: Definition, **authorship: Any) -> Definition:
        """Add a version under the number that it has, and return it.

        `authorship` is `created_by` and `created_at`, for a version that keeps its original ones.
        """
        scene, number = definition.scene, definition.version or 0
        self._last_numbers[scene] = max(self.last_number(scene), number)
        self.added.setdefault(scene, {})[number] = definition
        self._undigested.setdefault(scene, []).append(definition)
        if authorship:
            self.authorship[definition] = authorship
        self._variants.add(scene)
        self._change(scene, deleted=False)
        return definition

    def put_copy(self, definition: Definition, **authorship: Any) -> Definition:
        """Add a version whose content was stored before, and so skips the checks for new text."""
        self.copied.add(definition)
        return self.put(definition, **authorship)

    def remove(self, definition: Definition) -> None:
        """Delete a version. The history keeps its content, unless it is also purged."""
        self.removed[definition.scene, definition.version or 0] = definition
        self._change(definition.scene)

    def activate(self, scene: str, definition: Definition | None) -> None:
        """Make a version the active one, or disable the scene with None.

        Any rollout ends, unless the active version stays the same.
        """
        if number_of((self.entry(scene) or Entry()).active) != number_of(definition):
            self._change(scene, active=definition, rollout=None)

    def set_alias(self, name: str, target: str | None) -> None:
        """Point an alias at a name, or remove the alias with None."""
        self.changed[name] = None if target is None else Entry(target=target)

    def set_label(self, scene: str, label: str, definition: Definition | None) -> None:
        """Put a label on a version, or remove the label with None."""
        proposed = {**(self.entry(scene) or Entry()).labels, label: definition}
        self._change(scene, labels={name: each for name, each in proposed.items() if each})

    def set_rollout(self, scene: str, rollout: Rollout | None) -> None:
        """Start or change a scene's rollout, or end it with None."""
        self._change(scene, rollout=rollout)

    def last_guard_metrics(self, scene: str) -> GuardMetrics:
        """Return the guard metrics of the scene's last rollout, running or ended."""
        if scene in self.guard_metrics:
            return self.guard_metrics[scene]
        if isinstance(self.before, Proposal):
            return self.before.last_guard_metrics(scene)
        return read_guard_metrics(self.stored.connection, scene)

    def set_guard_metrics(self, scene: str, guard: GuardMetrics) -> None:
        """Set the guard metrics of the rollout that was just proposed."""
        if guard:
            require_table(self.stored.connection, guards, "Guarding a rollout")
        self.guard_metrics[scene] = guard

    def _change(self, scene: str, **fields: Any) -> None:
        """Replace fields of a scene's entry."""
        self.changed[scene] = (self.entry(scene) or Entry())._replace(**fields)


State = TransactionView | Proposal


def rollback_target(state: State, scene: str) -> Definition | None:
    """Return the version that rolling the scene back would activate."""
    active = number_of((state.entry(scene) or Entry()).active)
    numbers = (each for each in state.activations(scene).rollback_order() if each != active)
    return next(filter(None, (state.version(scene, number) for number in numbers)), None)


def is_active(state: State, definition: Definition) -> bool:
    return number_of((state.entry(definition.scene) or Entry()).active) == definition.version


def number_of(definition: Definition | None) -> int | None:
    """Return a version's number, or None for no version."""
    return definition.version if definition else None
