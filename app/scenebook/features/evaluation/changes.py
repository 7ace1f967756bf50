"""Which scenes differ between two sets of scene files, and whose text is the cause."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scenebook.errors import SceneNotFoundError, TemplateError
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.variants import Where
from scenebook.runtime.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Change:
    """`causes` are the scenes whose own files differ: this one, or any that it includes.

    `scene` is an alias where that name has moved from one scene to another.
    """

    scene: str
    kind: Literal["changed", "new", "removed"]
    causes: tuple[str, ...]
    old: Prompt | None
    new: Prompt | None


def find_changes(base: Snapshot, head: Snapshot) -> list[Change]:
    """Raises if a scene of `head` does not compile. One that does not in `base` counts as new."""
    changes, kept = [], set()
    for info in head.scenes():
        new = head.get(info.scene)
        # A renamed scene is still compared, if its old name is now its alias.
        old = next(filter(None, (_get(base, name) for name in (info.scene, *info.aliases))), None)
        kept |= {info.scene, *info.aliases}
        if old is None or old.digest != new.digest:
            causes = tuple(sorted(_causes(base, linked_of(new)))) or (info.scene,)
            changes.append(Change(info.scene, "changed" if old else "new", causes, old, new))
        for alias in info.aliases:
            was = _get(base, alias)
            if was and old and was.scene != old.scene and was.digest != new.digest:
                changes.append(Change(alias, "changed", (alias,), was, new))
    gone = (info.scene for info in base.scenes() if info.scene not in kept)
    return changes + [Change(scene, "removed", (scene,), None, None) for scene in gone]


def causes_under(base: Snapshot, head: Snapshot, scene: str, where: Where) -> tuple[str, ...]:
    """The scenes whose files make this one differ for that `where`, if it does."""
    old, new = _get(base, scene, where), head.get(scene, where=where)
    if old and old.digest == new.digest:
        return ()
    return tuple(sorted(_causes(base, linked_of(new)))) or (scene,)


def _get(snapshot: Snapshot, scene: str, where: Where | None = None) -> Prompt | None:
    try:
        return snapshot.get(scene, where=where)
    except (SceneNotFoundError, TemplateError):
        return None


def _causes(base: Snapshot, linked: LinkedVersion) -> Iterator[str]:
    for definition in (part.own for part in linked.parts()):
        old = _get(base, definition.scene)
        if old is None or linked_of(old).own.content.digest() != definition.content.digest():
            yield definition.scene
