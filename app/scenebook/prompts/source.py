"""Sources of scenes, such as a database at one revision or a folder, and lookups in them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeAlias

from scenebook.errors import (
    ScenebookError,
    SceneDisabledError,
    SceneNotFoundError,
    near_names,
    quoted,
    unknown_scene_error,
)
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.references import (
    LATEST,
    Reference,
    parse_reference,
    split_variant,
    stored_spelling,
)
from scenebook.prompts.setting_names import model_name
from scenebook.template import limits

Version: TypeAlias = tuple[str, int | None]  # a scene, and a number as `Source.version` takes it

# Stands for the content of a version that a past snapshot names and that was purged since.
PURGED = Content(syntax="purged")


class RolloutStart(NamedTuple):
    """Identifies a running rollout in receipts.

    Attributes:
        id: The change that started the rollout.
        salt: That change's random token, which is hashed with each key.
        split: The change that set the current percentage.
        serves_all: The rollout is at 100%, where only failed renders are counted by key.
    """

    id: int
    salt: str
    split: int
    serves_all: bool = False


class Rollout(NamedTuple):
    """A candidate version served to a percentage of keys. `start` is None if it is only planned."""

    candidate: Definition
    percent: float
    start: RolloutStart | None = None

    def takes(self, key: object) -> bool:
        """Return whether this key gets the candidate. A higher percentage only adds keys."""
        digest = sha256(f"{self.candidate.ref}\0{key}".encode(errors="surrogatepass")).digest()
        return int.from_bytes(digest[:6]) < self.percent / 100 * 2**48


class Entry(NamedTuple):
    """The state of one name in a source: an alias of `target`, or a scene.

    `deleted` marks a scene that has no versions left. With `stands_in`, `active` answers for every
    version and label, as an override or a fallback must.
    """

    active: Definition | None = None
    labels: Mapping[str, Definition] = MappingProxyType({})
    rollout: Rollout | None = None
    target: str | None = None
    deleted: bool = False
    stands_in: bool = False

    def at(self, label: str | None) -> Definition | None:
        """Return the version that has the label or, for None, the active one."""
        return self.active if label is None or self.stands_in else self.labels.get(label)

    def live(self) -> list[Definition]:
        """Return the active version, the rollout's candidate and the labelled versions."""
        candidate = self.rollout.candidate if self.rollout else None
        return [each for each in (self.active, candidate, *self.labels.values()) if each]


class Source(Protocol):
    """A read-only view of scenes and aliases, which does not change while it is used."""

    def entry(self, name: str) -> Entry | None:
        """Return the state of a scene or an alias, or None if the name is unknown."""

    def version(self, scene: str, number: int | None) -> Definition | None:
        """Return a scene's version by number, or its highest for None; None if there is none."""

    def names(self) -> Iterable[str]:
        """Return the names of the scenes and aliases. An error may read them much later."""


class Names:
    """Names that are listed only when read, so that a missed lookup costs nothing."""

    def __init__(self, find: Callable[[], Iterable[str]]) -> None:
        self._find = find

    def __iter__(self) -> Iterator[str]:
        return iter(self._find())


class Entries:
    """A source held in memory, laid over another if one is given. None hides a name beneath."""

    def __init__(self, entries: Mapping[str, Entry | None], beneath: Source | None = None) -> None:
        self._entries = entries
        self._beneath = beneath

    def entry(self, name: str) -> Entry | None:
        if name in self._entries or self._beneath is None:
            return self._entries.get(name)
        return self._beneath.entry(name)

    def version(self, scene: str, number: int | None) -> Definition | None:
        entry = self._entries.get(scene)
        if number is None and entry and entry.active and entry.active.version is None:
            return entry.active
        return self._beneath.version(scene, number) if self._beneath else None

    def names(self) -> Iterable[str]:
        own, beneath = self._entries, self._beneath.names() if self._beneath else ()
        return Names(lambda: [name for name in {*own, *beneath} if own.get(name, True)])


def follow_aliases(source: Source, name: str) -> tuple[str, Entry]:
    """Return the name and entry of the scene that a name leads to, or raise SceneNotFoundError."""
    path = [stored_spelling(name) if name[-1:] == "]" and not source.entry(name) else name]
    while (entry := source.entry(path[-1])) and entry.target is not None:
        if entry.target in path:
            raise SceneNotFoundError(
                f"The aliases {quoted([*path, entry.target], ' -> ')} form a cycle. "
                "Point one of them at a scene."
            )
        path.append(entry.target)
    if entry and not entry.deleted:
        return path[-1], entry
    if len(path) > 1:
        raise SceneNotFoundError(
            f"The alias {quoted(path, ' -> ')} leads to no scene. Point it at one, or remove it."
        )
    raise unknown_scene_error(name, source.names())


def read_reference(source: Source, ref: str) -> Reference:
    """Parse a caller's reference. `greet@v2` is version 2, unless the scene has that label.

    An include is not read so, since setting the label would change a stored text's meaning.
    """
    reference = parse_reference(ref)
    if (number := reference.printed_version) is not None:
        _, entry = follow_aliases(source, reference.scene)
        if reference.selector not in entry.labels:
            return reference._replace(selector=number)
    return reference


def resolve(source: Source, reference: Reference) -> Definition:
    """Return the version that a reference names, or raise SceneNotFoundError.

    This follows aliases, but chooses no variant and no rollout's candidate.
    """
    definition = _select(source, reference)
    if definition.content is PURGED:
        raise SceneNotFoundError(f"{definition.ref!r} has been purged. Use another version.")
    return definition


def base_of(source: Source, scene: str) -> Entry | None:
    """Return the entry of a variant's base, or None if it is no variant or its base no scene."""
    base, selector = split_variant(scene) if scene[-1:] == "]" else (scene, None)
    entry = source.entry(base) if selector else None
    return entry if entry and entry.target is None and not entry.deleted else None


def is_disabled_with_base(source: Source, scene: str) -> bool:
    """Return whether a scene is a variant whose base has no active version."""
    base = base_of(source, scene)
    return base is not None and base.active is None


def version_with(source: Source, scene: str, content: Content) -> Definition | None:
    """Return the newest of a scene's versions that has this content, or None."""
    newest = source.version(scene, None)
    highest = newest.version if newest else None
    numbers = range(highest or 0, 0, -1)
    stored = (source.version(scene, number) for number in numbers)
    return next((each for each in stored if each and each.content.same_as(content)), None)


def _select(source: Source, reference: Reference) -> Definition:
    """Return the version that a reference names, even a purged one, or raise."""
    scene, entry = follow_aliases(source, reference.scene)
    selector = reference.selector
    if selector is None or entry.stands_in:
        if entry.active is None:
            raise SceneDisabledError(
                f"Scene {scene!r} is disabled: none of its versions is active. "
                f"Activate one, as in `scenebook activate {scene}@latest`."
            )
        if is_disabled_with_base(source, scene):
            base, _ = split_variant(scene)
            raise SceneDisabledError(
                f"Scene {scene!r} is disabled with its base. Activate a version of {base!r}."
            )
        return entry.active
    if isinstance(selector, str) and selector != LATEST:
        if selector not in entry.labels:
            known = f"Its labels are {quoted(sorted(entry.labels))}." if entry.labels else ""
            if (number := reference.printed_version) is not None:
                known = f"For that version, write {scene}@{number} here."
            raise SceneNotFoundError(
                f"Scene {scene!r} has no label {selector!r}. "
                + (known or "Set it with `scenebook label`."),
                near=near_names(selector, entry.labels),
            )
        return entry.labels[selector]
    for held in entry.live():
        if held.version == selector:
            return held
    if found := source.version(scene, selector if isinstance(selector, int) else None):
        return found
    raise SceneNotFoundError(
        f"Scene {scene!r} has no version {selector}. `scenebook history {scene}` lists them."
    )


@dataclass(frozen=True, slots=True)
class SceneInfo:
    """A summary of one scene, as a listing returns it.

    Only a repository fills in `held_version`, `activated_at`, `activated_by`, `included_by` and
    `base_changed_from`.

    Attributes:
        scene: The scene's name.
        enabled: Whether a version is active.
        version: The active version's number, or None.
        description: The active version's description.
        aliases: The other names that lead to this scene.
        labels: The version that each label points at.
        rollout_version, rollout_percent: The candidate and percentage of a running rollout.
        held_version: The version that a seed stored but did not activate, if one is waiting.
        activated_at, activated_by: When the active version was activated, and by whom.
        included_by: The scenes that include this one.
        base_changed_from: For a variant whose base's text has changed since it was written, the
            version that the base had then.
        model: The name of the active version's model, for a caller who gives no `where`.
    """

    scene: str
    enabled: bool
    version: int | None
    description: str | None
    aliases: tuple[str, ...] = ()
    labels: Mapping[str, int] = field(default_factory=dict)
    rollout_version: int | None = None
    rollout_percent: float | None = None
    held_version: int | None = None
    activated_at: datetime | None = None
    activated_by: str | None = None
    included_by: tuple[str, ...] = ()
    base_changed_from: int | None = None
    model: str | None = None

    @property
    def base(self) -> str | None:
        """The name of the scene that this is a variant of, or None if it is no variant."""
        base, selector = split_variant(self.scene)
        return base if selector else None


def list_scenes(source: Source, whole: Source | None = None) -> list[SceneInfo]:
    """List the scenes by name, with each base's variants right after it.

    If `source` holds only some scenes, `whole` has the others, from which they may take a model.
    """
    names = sorted(source.names(), key=lambda name: name.partition("["))
    entries = {name: entry for name in names if (entry := source.entry(name))}
    aliases: dict[str, list[str]] = defaultdict(list)
    for name, entry in entries.items():
        path = [name]
        while entry.target in entries and entry.target not in path:
            path.append(entry.target)
            entry = entries[entry.target]
        if len(path) > 1:
            aliases[path[-1]].append(name)
    return [
        SceneInfo(
            name,
            enabled=entry.active is not None,
            version=entry.active.version if entry.active else None,
            description=entry.active.content.description if entry.active else None,
            aliases=tuple(aliases[name]),
            labels={label: held.version or 0 for label, held in sorted(entry.labels.items())},
            rollout_version=entry.rollout.candidate.version if entry.rollout else None,
            rollout_percent=entry.rollout.percent if entry.rollout else None,
            model=_model_of(whole or source, entry.active),
        )
        for name, entry in entries.items()
        if entry.target is None and not entry.deleted
    ]


def _model_of(source: Source, definition: Definition | None) -> str | None:
    """Return the name of a version's model. It parses no text, which would slow a listing."""
    with suppress(ScenebookError):  # `doctor` reports a broken row
        for _ in range(limits.DEPTH):
            if definition is None:
                break
            settings = definition.content.value("model")
            if name := model_name(settings or {}):
                return name
            if shared := definition.content.settings_scene():
                definition = resolve(source, parse_reference(shared))
            elif settings is None or definition.extends:
                definition = (base_of(source, definition.scene) or Entry()).active
            else:
                break
    return None
