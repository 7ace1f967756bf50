"""`PromptRepository` for async code. Each method is its namesake, run through `run_sync`."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol, TypeVar, Unpack

from sqlalchemy.orm import Session

from scenebook.files.folders import Location, load_sources
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.content import Fields
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.source import SceneInfo
from scenebook.prompts.variants import Where
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.pipeline import Pipeline
from scenebook.store.changes.plan import Plan
from scenebook.store.changes.prune import source_to_prune
from scenebook.store.read.history import Change
from scenebook.store.repository import PromptRepository, repository_on, seed_loaded
from scenebook.store.schema.models import PromptTemplate

T = TypeVar("T")


class RunsSync(Protocol):
    """The part of `AsyncSession` that is needed."""

    async def run_sync(self, fn: Callable[[Session], T], /) -> T: ...


class AsyncPromptRepository:
    """Joins the transaction of an `AsyncSession`, and never commits."""

    def __init__(
        self,
        session: RunsSync,
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
    ) -> None:
        self._session = session
        self._pipeline = Pipeline(actor, note, dry_run=dry_run)

    @property
    def impact(self) -> Impact:
        return self._pipeline.impact

    async def get_active(self, scene: str) -> PromptTemplate:
        return await self._run(lambda repo: repo.get_active(scene))

    async def get(
        self, ref: str, *, where: Where | None = None, rollout_key: object = None
    ) -> Prompt:
        return await self._run(lambda repo: repo.get(ref, where=where, rollout_key=rollout_key))

    async def versions(self, scene: str) -> list[PromptTemplate]:
        return await self._run(lambda repo: repo.versions(scene))

    async def scenes(self) -> list[SceneInfo]:
        return await self._run(lambda repo: repo.scenes())

    async def history(
        self, scene: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> list[Change]:
        return await self._run(lambda repo: repo.history(scene, limit=limit, before=before))

    async def publish(
        self,
        scene: str,
        *,
        activate: bool = True,
        expect: int | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
        **fields: Unpack[Fields],
    ) -> PromptTemplate:
        return await self._run(
            lambda repo: repo.publish(
                scene,
                activate=activate,
                expect=expect,
                allow_breaking=allow_breaking,
                trust_usage=trust_usage,
                **fields,
            )
        )

    async def activate(
        self, ref: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        return await self._run(
            lambda repo: repo.activate(ref, allow_breaking=allow_breaking, trust_usage=trust_usage)
        )

    async def rollback(
        self, scene: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        return await self._run(
            lambda repo: repo.rollback(
                scene, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def disable(self, scene: str) -> None:
        await self._run(lambda repo: repo.disable(scene))

    async def set_alias(
        self, alias: str, target: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        await self._run(
            lambda repo: repo.set_alias(
                alias, target, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def remove_alias(self, alias: str) -> None:
        await self._run(lambda repo: repo.remove_alias(alias))

    async def set_label(
        self, ref: str, label: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        await self._run(
            lambda repo: repo.set_label(
                ref, label, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def remove_label(self, scene: str, label: str) -> None:
        await self._run(lambda repo: repo.remove_label(scene, label))

    async def set_rollout(
        self,
        ref: str,
        percent: float,
        *,
        guard: Mapping[str, str] | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
    ) -> None:
        await self._run(
            lambda repo: repo.set_rollout(
                ref, percent, guard=guard, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def remove_rollout(self, scene: str) -> None:
        await self._run(lambda repo: repo.remove_rollout(scene))

    async def undo(self, release: int | None = None) -> list[Change]:
        return await self._run(lambda repo: repo.undo(release))

    async def undo_to(self, release: int) -> list[Change]:
        return await self._run(lambda repo: repo.undo_to(release))

    async def purge(self, ref: str) -> None:
        await self._run(lambda repo: repo.purge(ref))

    async def seed(
        self,
        *sources: Location | SceneFile,
        force: Collection[str] = (),
        keep: Collection[str] = (),
        allow_breaking: bool = False,
        trust_usage: bool = False,
        dry_run: bool = False,
        syntax: str | None = None,
        source: str | None = None,
        prune: bool = False,
    ) -> Plan:
        from asyncio import to_thread

        pruned = source_to_prune(prune, source)
        loaded = await to_thread(load_sources, sources, syntax, name=source)
        return await self._run(
            lambda repo: seed_loaded(
                repo, loaded, force, keep, pruned, allow_breaking, trust_usage, dry_run
            )
        )

    async def _run(self, call: Callable[[PromptRepository], T]) -> T:
        return await self._session.run_sync(
            lambda session: call(repository_on(session, self._pipeline))
        )
