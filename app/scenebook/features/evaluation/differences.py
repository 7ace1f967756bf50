"""Finds the scenes that differ between two states of a registry, and whose text is the cause."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from scenebook.errors import ScenebookError, SceneNotFoundError, TemplateError
from scenebook.prompts.prompt import Prompt, files_read_by, linked_of
from scenebook.prompts.references import split_variant
from scenebook.prompts.variants import Where
from scenebook.runtime.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class SceneDifference:
    """A name that serves another prompt after a change.

    `old` and `new` are the prompts for a caller with no `where`. `causes` are the scenes whose own
    texts differ: this one, or any that it includes. `scene` is an alias if that name has moved from
    one scene to another.
    """

    scene: str
    kind: Literal["changed", "new", "removed"]
    causes: tuple[str, ...]
    old: Prompt | None
    new: Prompt | None

    @property
    def is_variant(self) -> bool:
        return bool(split_variant(self.scene)[1])


@dataclass(frozen=True, slots=True)
class States:
    """Two states of a registry. `name` is what the result calls the old one, such as `main`.

    `names` are the only scenes and aliases that can differ, if that is known. `labelled` are the
    references such as `greet@staging` that differ. With `has_own_files`, each state has its own
    workspace, so a scene may differ in what `#file` reads. `is_own` means that both come from one
    commit or folder.
    """

    old: Snapshot
    new: Snapshot
    name: str
    names: Collection[str] | None = None
    labelled: Collection[str] = ()
    has_own_files: bool = False
    is_own: bool = False

    def differences(self) -> list[SceneDifference]:
        """Return the names that differ. An old scene that does not compile counts as missing.

        A new scene that does not compile raises, unless `names` are known. Then the change has
        passed the guard, so the scene was already broken, and is skipped.
        """
        found, kept = [], set[str]()
        for info in self.new.scenes():
            names = (info.scene, *info.aliases)
            if not self._may_differ(*names) or not self._is_served(info.scene):
                continue
            kept.update(names)
            new = self.new.get(info.scene)
            # A renamed scene is still compared, if its old name is now its alias.
            old = next(filter(None, (served(self.old, name) for name in names)), None)
            if causes := self.causes(old, new, {}):
                found.append(
                    SceneDifference(info.scene, "changed" if old else "new", causes, old, new)
                )
            for alias in info.aliases:
                was = served(self.old, alias)
                if was and was.scene != (old or new).scene and was.digest != new.digest:
                    found.append(SceneDifference(alias, "changed", (alias,), was, new))
        for info in self.old.scenes():
            is_gone = info.scene not in kept and self._may_differ(info.scene)
            if is_gone and served(self.old, info.scene):
                found.append(SceneDifference(info.scene, "removed", (info.scene,), None, None))
        return found

    def causes(self, old: Prompt | None, new: Prompt, values: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the scenes whose own texts make the two prompts differ; none if they do not."""
        if old and old.digest == new.digest:
            return (new.scene,) if self._reads_other_files(old, new, values) else ()
        gone = (each for each in parts_of(old) if "[" in each and not served(self.new, each))
        return tuple(sorted({*self._rewritten(new), *gone})) or (new.scene,)

    def _rewritten(self, prompt: Prompt) -> Iterator[str]:
        """Yield the scenes in a new prompt whose own content differs from the old side's."""
        for definition in (part.own for part in linked_of(prompt).parts()):
            old = served(self.old, definition.scene)
            old_digest = linked_of(old).own.content.digest() if old else None
            if old_digest != definition.content.digest() and self._may_differ(definition.scene):
                yield definition.scene

    def _reads_other_files(self, old: Prompt, new: Prompt, values: Mapping[str, Any]) -> bool:
        """Return whether the two prompts' `#file` tags bring different text for these values."""
        if not (self.has_own_files and linked_of(new).template.injects):
            return False
        read: list[object] = []
        for prompt in (old, new):
            try:
                read.append(files_read_by(prompt, values))
            except ScenebookError:  # reported when the case is rendered
                read.append(None)
        return read[0] != read[1]

    def _may_differ(self, *names: str) -> bool:
        """Return False if it is already known that none of these names has changed."""
        return self.names is None or any(name in self.names for name in names)

    def _is_served(self, scene: str) -> bool:
        """Return whether to compare a scene of the new side.

        Every scene of a folder is compared. In a database, a disabled or broken one is not.
        """
        return self.names is None or served(self.new, scene) is not None


def served(snapshot: Snapshot, ref: str, where: Where | None = None) -> Prompt | None:
    """Return the prompt that a caller gets, or None if the caller gets an error."""
    try:
        return snapshot.get(ref, where=where or None)
    except (SceneNotFoundError, TemplateError):
        return None


def parts_of(prompt: Prompt | None) -> set[str]:
    """Return the scenes whose texts or settings a prompt uses."""
    return {part.own.scene for part in linked_of(prompt).parts()} if prompt else set()
