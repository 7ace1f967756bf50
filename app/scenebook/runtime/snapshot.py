"""A frozen view of the registry."""

from typing import Any, Never

from scenebook.errors import ScenebookError, values_by_position
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import checked_rollout_key
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.read_scope import current_read_scope
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.source import Entries, Entry, SceneInfo, Source, list_scenes
from scenebook.prompts.variants import Where, entries_of, frozen
from scenebook.runtime.layers import Layers
from scenebook.runtime.served import ServedPrompts


class Snapshot:
    """A frozen view of the registry, from `Registry.snapshot`.

    Every read sees the same release, however long the snapshot is kept.
    """

    def __init__(
        self, served: ServedPrompts, where: Where | None = None, rollout_key: object = None
    ) -> None:
        scope = current_read_scope()
        self._state = served
        self._served = served if scope is None else served.within(scope)
        self._where = frozen(where)
        self._rollout_key = checked_rollout_key(rollout_key)

    @property
    def release(self) -> int | None:
        """The number of the release that the snapshot shows, or None outside a database."""
        return self._served.release

    def render(self, ref: str, /, *misplaced: Never, **variables: Any) -> Rendered:
        """Fill a prompt as `Registry.render` does, with the snapshot's own options."""
        if misplaced:
            raise values_by_position(misplaced)
        served = self._served
        if "where" in variables or "rollout_key" in variables:
            options = self._options(*served.take_options(ref, variables))
            return served.get(ref, *options).render(**variables)
        if self._where is None and self._rollout_key is None:
            return (served.renderers.get(ref) or served.renderer(ref))(variables)
        return served.get(ref, self._rollout_key, self._where).render(**variables)

    async def arender(self, ref: str, /, *misplaced: Never, **variables: Any) -> Rendered:
        """The async form of `render`."""
        if misplaced:
            raise values_by_position(misplaced)
        await self._served.fetch(ref)
        options = self._options(*self._served.take_options(ref, variables))
        return await self._served.get(ref, *options).arender(**variables)

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """Return a prompt as `Registry.get` does.

        Args:
            ref: `scene`, `scene@3`, `scene@label` or `scene@latest`.
            where: Keys to add to the snapshot's own.
            rollout_key: A key in place of the snapshot's own.
        """
        return self._served.get(ref, *self._options(rollout_key, where))

    async def aget(
        self, ref: str, *, where: Where | None = None, rollout_key: object = None
    ) -> Prompt:
        """The async form of `get`."""
        return await self._served.aget(ref, *self._options(rollout_key, where))

    def scenes(self) -> list[SceneInfo]:
        """Return a description of every scene, disabled ones too, in order of name."""
        return list_scenes(self._served.source)

    def __repr__(self) -> str:
        return f"<Snapshot of release {self.release}>"

    def _options(self, rollout_key: object, where: Where | None) -> tuple[object, Where | None]:
        """Add the snapshot's options to a call's. Its keys rank first; the call's values win."""
        if checked_rollout_key(rollout_key) is None:
            rollout_key = self._rollout_key
        if self._where and where is not None:
            where = {**self._where, **dict(entries_of(where))}
        return rollout_key, self._where if where is None else where


def with_active(snapshot: Snapshot, version: Definition) -> Snapshot:
    """Return the snapshot as it would be with that version active."""
    served = snapshot._served
    entry = (served.source.entry(version.scene) or Entry())._replace(active=version, rollout=None)
    layers = Layers({}, Entries({version.scene: entry}, served.source), {}, ScenebookError)
    return Snapshot(served.with_source(layers), snapshot._where, snapshot._rollout_key)


def state_of(snapshot: Snapshot) -> object:
    """Return an object that all snapshots of one state of a Registry share, in any read scope."""
    return snapshot._state


def source_of(snapshot: Snapshot) -> Source:
    """Return the `Source` behind a snapshot, for use inside this package."""
    return snapshot._served.source
