"""The object that agent code holds."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Never, Self, SupportsFloat

from scenebook.errors import ConflictError, ScenebookError, StoreError, a_kind, values_by_position
from scenebook.prompts.injection import Injections
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.receipts import Receipt, read_receipt
from scenebook.prompts.rendered import Rendered, receipt_of
from scenebook.prompts.variants import Where
from scenebook.runtime.health import Health
from scenebook.runtime.layers import Layers, Local, read_layer
from scenebook.runtime.poller import Poller
from scenebook.runtime.served import ServedPrompts
from scenebook.runtime.snapshot import Snapshot

if TYPE_CHECKING:
    from scenebook.context.workspace import Workspace
    from scenebook.features.calls.calls import Call
    from scenebook.features.calls.erasing import Forgotten
    from scenebook.features.calls.replay import Replay
    from scenebook.features.maintenance import Maintenance
    from scenebook.files.folders import Location
    from scenebook.runtime.buffer.keeping import KeepCalls
    from scenebook.runtime.buffer.recorder import Recorder
    from scenebook.runtime.database import DatabaseUpstream
    from scenebook.store.db.database import Database, Target
    from scenebook.store.read.catalog import Fetch
    from scenebook.store.repository import AsyncPromptRepository, PromptRepository


class Registry:
    """Serves prompts from memory, at most `max_staleness` seconds behind the database.

    Make one for the process and share it; threads and `fork` are safe. It connects on first use,
    and once loaded it serves on through an outage. `url` is a URL, an Engine or an AsyncEngine,
    by default $SCENEBOOK_URL or else ./scenebook.db. `overrides` and `fallback` are each a mapping
    of scene to text or a folder of scene files, in `syntax` unless they name their own. With
    `usage`, it counts renders in the database and can `record` outcomes. `keep_calls` implies
    that, and also keeps the values of renders. With neither, reading never writes. `where` gives
    keys that choose variants in every read, such as `{"env": "staging"}`.
    """

    def __init__(
        self,
        url: "Target" = None,
        *,
        where: Where | None = None,
        max_staleness: float = 1.0,
        overrides: Local | None = None,
        fallback: Local | None = None,
        syntax: str | None = None,
        workspace: "Workspace | None" = None,
        usage: bool = False,
        keep_calls: "KeepCalls | None" = None,
    ) -> None:
        from scenebook.runtime.database import DatabaseUpstream

        layers = read_layer(overrides, "override", syntax), read_layer(fallback, "fallback", syntax)
        database = DatabaseUpstream(url, usage=usage, keep_calls=keep_calls)
        self._poller = Poller(database, max_staleness, _injections(workspace), *layers, where)
        database.fetch_for_reader = self._poller.fetch

    @classmethod
    def from_files(
        cls,
        folder: "Location",
        reload: bool = False,
        *,
        where: Where | None = None,
        max_staleness: float = 1.0,
        overrides: Local | None = None,
        fallback: Local | None = None,
        syntax: str | None = None,
        workspace: "Workspace | None" = None,
    ) -> Self:
        """Serve a folder of scene files, or `pack:NAME`. With `reload`, follow changes to it."""
        from scenebook.runtime.folder import FolderUpstream

        registry: Self = cls.__new__(cls)
        registry._poller = Poller(
            FolderUpstream(folder, syntax, reload=reload),
            max_staleness if reload else float("inf"),
            _injections(workspace),
            read_layer(overrides, "override", syntax),
            read_layer(fallback, "fallback", syntax),
            where,
        )
        registry.refresh()
        return registry

    def render(self, ref: str, /, *misplaced: Never, **variables: Any) -> Rendered:
        """Fill the prompt that `ref` names: `scene`, `scene@3`, `scene@label` or `scene@latest`.

        `where=` and `rollout_key=` choose as in `get`, unless the scene has a variable so named.
        """
        if misplaced:
            raise values_by_position(misplaced)
        # Written out rather than delegated: each call would add a tenth to a warm render.
        poller = self._poller
        if monotonic() >= poller.fresh_until:
            poller.catch_up()
        if "where" in variables or "rollout_key" in variables:
            served = poller.served
            return served.get(ref, *served.take_options(ref, variables)).render(**variables)
        try:
            render = poller.served.renderers[ref]
        except KeyError:
            pass  # looked up below, so that its own error is not chained to this one
        else:
            return render(variables)
        return poller.served.renderer(ref)(variables)

    async def arender(self, ref: str, /, *misplaced: Never, **variables: Any) -> Rendered:
        if misplaced:
            raise values_by_position(misplaced)
        served = await self._poller.acurrent()
        await served.fetch(ref)
        return await served.get(ref, *served.take_options(ref, variables)).arender(**variables)

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """`where` chooses among variants, and `rollout_key` whether a candidate is served.

        Both reach the includes too.
        """
        return self._poller.current().get(ref, rollout_key, where)

    async def aget(
        self, ref: str, *, where: Where | None = None, rollout_key: object = None
    ) -> Prompt:
        return await (await self._poller.acurrent()).aget(ref, rollout_key, where)

    def snapshot(
        self,
        at: datetime | int | None = None,
        *,
        where: Where | None = None,
        rollout_key: object = None,
    ) -> Snapshot:
        """A frozen view of now, or of what was live at a time or release. Naive times are local.

        `where` and `rollout_key` hold for each of its reads, as for a whole agent run.
        """
        if at is None:
            return _snapshot_of(self._poller.current(), where, rollout_key)
        poller = self._poller
        state = _database_upstream(poller, "snapshot(at=...)").past(at)
        layers = Layers({}, state.source, {}, poller.unavailable_error)
        return Snapshot(poller.serving(layers, state.release), where, rollout_key)

    async def asnapshot(
        self,
        at: datetime | int | None = None,
        *,
        where: Where | None = None,
        rollout_key: object = None,
    ) -> Snapshot:
        if at is None:
            return _snapshot_of(await self._poller.acurrent(), where, rollout_key)
        from asyncio import to_thread

        return await to_thread(self.snapshot, at, where=where, rollout_key=rollout_key)

    def refresh(self) -> None:
        """Check now, however long it takes. Raises StoreError if that fails; serving goes on."""
        self._poller.refresh()

    async def arefresh(self) -> None:
        await self._poller.arefresh()

    @contextmanager
    def edit(
        self,
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
        fingerprint: str | None = None,
    ) -> Iterator["PromptRepository"]:
        """One transaction and one release, which this Registry serves as soon as it commits.

        A `dry_run` writes nothing, and leaves what would happen in the repository's `impact`. Given
        that impact's `fingerprint`, the block raises ConflictError if it would now do otherwise.
        """
        with _database_upstream(self._poller, "edit()").edit(
            actor=actor, note=note, dry_run=dry_run, fingerprint=fingerprint
        ) as repository:
            yield repository
        refresh_after_write(self)

    @asynccontextmanager
    async def aedit(
        self,
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
        fingerprint: str | None = None,
    ) -> AsyncIterator["AsyncPromptRepository"]:
        async with _database_upstream(self._poller, "aedit()").aedit(
            actor=actor, note=note, dry_run=dry_run, fingerprint=fingerprint
        ) as repository:
            yield repository
        if self._has_read():
            with suppress(StoreError):
                await self.arefresh()

    def health(self) -> Health:
        """Checks first if that is due, and never raises. The first call compiles every scene."""
        poller = self._poller
        if monotonic() >= poller.fresh_until:
            poller.catch_up(patient=False)
        state, recorder = poller.state, poller.upstream.recorder
        usage = recorder.totals() if recorder else {}
        injections = poller.injections.totals() if poller.injections else {}
        return Health(
            revision=state.revision if state else None,
            release=state.release if state else None,
            age=None if poller.checked_at is None else monotonic() - poller.checked_at,
            last_error=str(poller.unavailable_error()) if poller.failure else None,
            broken=MappingProxyType(poller.served.broken()),
            counters=MappingProxyType({**poller.counters, **injections, **usage}),
        )

    def record(self, rendered: Rendered | str, /, **metrics: SupportsFloat | None) -> None:
        """Note what came of a render, or of its receipt: numbers or booleans, by any names.

        It never blocks. A metric that is None is left out.
        """
        recorder_of(self).record(_receipt_in(rendered, "record"), metrics)

    def record_reply(self, rendered: Rendered | str, text: str | None, /) -> None:
        """Keep a model's reply with the call of a render, or of its receipt. It never blocks.

        None, as for a tool call, is left out. Raises ConflictError without `keep_calls`.
        """
        recorder = self._poller.upstream.recorder
        if recorder is None or recorder.keeper is None:
            raise ConflictError(
                "Recording a reply needs calls to be kept, so that `redact` applies to it: "
                "Registry(url, keep_calls=KeepCalls()), or `scenebook serve --keep-calls DAYS`."
            )
        receipt = _receipt_in(rendered, "record_reply")
        if not isinstance(text, str | None):
            raise ScenebookError(f"record_reply() takes the reply's text, not {a_kind(text)}.")
        if text is not None:
            recorder.keeper.keep_reply(receipt, text)

    def call(self, receipt: Rendered | str, /) -> "Call":
        """Return the kept call that a render, its receipt or its id names, in any process.

        It blocks. Raises CallNotFoundError if the call was not kept, or no longer is.
        """
        from scenebook.features.calls.calls import read_call

        return read_call(self, receipt)

    async def acall(self, receipt: Rendered | str, /) -> "Call":
        """`call` for async code. Its `render` and `exact` then need no database."""
        from scenebook.bridge import in_own_thread
        from scenebook.features.calls.calls import with_texts

        return await in_own_thread(lambda: with_texts(self.call(receipt)))

    def calls(
        self,
        scene: str | None = None,
        *,
        since: datetime | None = None,
        metrics: Mapping[str, float] | None = None,
        search: str | None = None,
        key: object = None,
        limit: int = 50,
    ) -> list["Call"]:
        """Return the newest kept calls that fit all that is given. It blocks.

        `scene` may name a variant or a version. `metrics` are outcomes, such as `{"thumbs": 0}`.
        `search` is a text in the values or the reply, and `key` a user's rollout key.
        """
        from scenebook.features.calls.calls import CallFilter, find_calls

        wanted = CallFilter(scene, since, metrics or {}, search, key)
        return find_calls(self, wanted, limit=limit).calls

    async def acalls(
        self,
        scene: str | None = None,
        *,
        since: datetime | None = None,
        metrics: Mapping[str, float] | None = None,
        search: str | None = None,
        key: object = None,
        limit: int = 50,
    ) -> list["Call"]:
        """`calls` for async code. To render one of them, get it with `acall`."""
        from scenebook.bridge import in_own_thread

        return await in_own_thread(
            lambda: self.calls(
                scene, since=since, metrics=metrics, search=search, key=key, limit=limit
            )
        )

    def replay(
        self,
        change: "Location | None" = None,
        *,
        request: int | None = None,
        limit: int | None = None,
    ) -> "Replay":
        """Render recent calls as a change would serve them, and compare that with today. It blocks.

        `change` is a version to activate, such as `greet@3`, or a folder to seed. Or give the
        number of an open `request`. `limit` is how many calls of each scene to take.
        """
        from scenebook.features.calls.replay import change_named, replay

        return replay(self, change_named(change, request), limit=limit)

    async def areplay(
        self,
        change: "Location | None" = None,
        *,
        request: int | None = None,
        limit: int | None = None,
    ) -> "Replay":
        """`replay` for async code."""
        from scenebook.bridge import in_own_thread

        return await in_own_thread(lambda: self.replay(change, request=request, limit=limit))

    def forget(
        self, receipt: Rendered | str | None = None, /, *, key: object = None
    ) -> "Forgotten":
        """Erase one kept call, or all made with a rollout `key`, and the cases made from them.

        It blocks, and returns the numbers of `calls` and `cases` that were erased.
        """
        from scenebook.features.calls.erasing import forget

        return forget(self, receipt, key=key)

    async def aforget(
        self, receipt: Rendered | str | None = None, /, *, key: object = None
    ) -> "Forgotten":
        """`forget` for async code. Once begun, it finishes even if the task is cancelled."""
        from scenebook.bridge import in_own_thread

        return await in_own_thread(lambda: self.forget(receipt, key=key))

    def flush(self) -> bool:
        """Write the counts, outcomes and calls now, and say whether that worked. If not, they wait.

        This also happens every few seconds, on `close` and at exit.
        """
        recorder = self._poller.upstream.recorder
        return recorder is None or recorder.flush()

    def maintain(self) -> "Maintenance":
        """Do the work that is due, once, such as ending a worse rollout. Any process may.

        It blocks, and what fails is in the result and is tried again by a later call.
        """
        from scenebook.features.maintenance import all_jobs, run_jobs

        result = run_jobs(database_of(self, "maintain()"), all_jobs())
        if result.done:
            refresh_after_write(self)
        return result

    def close(self) -> None:
        """Release the connections. An engine that you passed in stays yours to dispose of."""
        self._poller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        from asyncio import to_thread

        await to_thread(self.close)

    def __repr__(self) -> str:
        return f"<Registry of {self._poller.upstream.name}>"

    def _has_read(self) -> bool:
        return self._poller.counters["checks"] > 0


def poller_of(registry: Registry) -> Poller:
    """The package's own way into a Registry, whose attributes are a promise to users."""
    return registry._poller


def refresh_after_write(registry: Registry) -> None:
    """Have a Registry that is in use serve what has just been committed."""
    if registry._has_read():
        with suppress(StoreError):  # the commit stands, and the outage is logged
            registry.refresh()


def recorder_of(registry: Registry) -> "Recorder":
    recorder = poller_of(registry).upstream.recorder
    if recorder is None:
        raise ConflictError(
            "Recording an outcome needs usage to be on: Registry(url, usage=True), "
            "or `scenebook serve --usage`."
        )
    return recorder


def _receipt_in(rendered: Rendered | str, method: str) -> Receipt:
    if isinstance(rendered, Rendered):
        return receipt_of(rendered)
    if isinstance(rendered, str):
        return read_receipt(rendered)
    raise ScenebookError(f"{method}() takes a render or its receipt, not {a_kind(rendered)}.")


def database_of(registry: Registry, feature: str) -> "Database":
    """The database that it reads. If it reads files, the error says that `feature` needs one."""
    return _database_upstream(poller_of(registry), feature).database.get()


def fetch_of(registry: Registry, feature: str) -> "Fetch":
    """Return the function by which the Registry runs SQL on its own connection."""
    return _database_upstream(poller_of(registry), feature).fetch


def database_alone(registry: Registry) -> Registry:
    """Return a Registry on the same database, with no workspace, overrides or fallback."""
    poller = poller_of(registry)
    if poller.injections is None and not (poller.overrides or poller.fallback):
        return registry
    database, recorder = database_of(registry, "A server"), poller.upstream.recorder
    return Registry(
        database.async_engine or database.engine,
        where=poller.where,
        max_staleness=poller.max_staleness,
        usage=recorder is not None,
        keep_calls=recorder.keeper.settings if recorder and recorder.keeper else None,
    )


def _database_upstream(poller: Poller, feature: str) -> "DatabaseUpstream":
    from scenebook.runtime.database import DatabaseUpstream

    if not isinstance(poller.upstream, DatabaseUpstream):
        raise ScenebookError(
            f"{feature} needs a database, and this Registry reads files. Edit the files, "
            "or seed them into a database."
        )
    return poller.upstream


def _snapshot_of(served: ServedPrompts, where: Where | None, rollout_key: object) -> Snapshot:
    served.source.require_scenes()
    return Snapshot(served, where, rollout_key)


def unversioned_files(
    folder: "Location", syntax: str | None, workspace: "Workspace | None"
) -> Registry:
    """For trying files out: each stands in for any version or label of its scene."""
    from scenebook.runtime.folder import FolderUpstream

    registry = Registry.__new__(Registry)
    upstream = FolderUpstream(folder, syntax, reload=False, stands_in=True)
    registry._poller = Poller(upstream, float("inf"), _injections(workspace), {}, {})
    registry.refresh()
    return registry


def _injections(workspace: "Workspace | None") -> Injections | None:
    if workspace is None:
        return None
    from scenebook.context.workspace import fetcher_of

    return fetcher_of(workspace)
