"""`Registry`, the object from which agent code gets its prompts."""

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
    and once loaded it serves on through an outage. Without `usage` or `keep_calls`, reading never
    writes.

    Args:
        url: A database URL, an Engine or an AsyncEngine. The default is $SCENEBOOK_URL, or else
            ./scenebook.db.
        where: Keys that choose variants in every read, such as `{"env": "staging"}`.
        max_staleness: How many seconds may pass before a change is served.
        overrides: Scenes that replace the database's, as a mapping of name to text or a folder.
        fallback: Scenes for names that the database lacks, or for when it cannot be reached at the
            start, in the same form.
        syntax: The template syntax of overrides and fallbacks that name none.
        workspace: The files and commands that prompts may inject. Without one, they may inject
            none.
        usage: Count renders in the database, and allow `record`.
        keep_calls: Keep the values of renders too. This implies `usage`.

    Raises:
        TemplateError: An override or a fallback is invalid.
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
        """Return a Registry that serves scene files, with no database.

        Args:
            folder: A folder of scene files, or `pack:NAME`.
            reload: Follow changes to the files.
            syntax: The template syntax of files that name none.
            where, max_staleness, overrides, fallback, workspace: As for `Registry`.
        """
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
        """Fill a prompt with values, and return its messages.

        Args:
            ref: `scene`, `scene@3`, `scene@label` or `scene@latest`.
            **variables: The value of each variable. `where` and `rollout_key` choose as in `get`,
                unless the scene has a variable of that name.

        Raises:
            SceneNotFoundError: There is no such scene, version or label, or the scene is disabled.
            MissingVariableError: A required variable has no value.
            TemplateError: The prompt does not compile, or a value does not fit its use.
            StoreError: The database cannot be read, and the prompt is not in memory.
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
        """The async form of `render`."""
        if misplaced:
            raise values_by_position(misplaced)
        served = await self._poller.acurrent()
        await served.fetch(ref)
        return await served.get(ref, *served.take_options(ref, variables)).arender(**variables)

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """Return a compiled prompt, to inspect or to render later.

        Args:
            ref: `scene`, `scene@3`, `scene@label` or `scene@latest`.
            where: The keys that choose among variants, such as `{"tenant": "acme"}`, in includes
                too.
            rollout_key: A user's id or the like, which decides whether a rollout's candidate is
                served, in includes too.

        Raises:
            SceneNotFoundError: There is no such scene, version or label, or the scene is disabled.
            TemplateError: The prompt does not compile.
            StoreError: The database cannot be read, and the prompt is not in memory.
        """
        return self._poller.current().get(ref, rollout_key, where)

    async def aget(
        self, ref: str, *, where: Where | None = None, rollout_key: object = None
    ) -> Prompt:
        """The async form of `get`."""
        return await (await self._poller.acurrent()).aget(ref, rollout_key, where)

    def snapshot(
        self,
        at: datetime | int | None = None,
        *,
        where: Where | None = None,
        rollout_key: object = None,
    ) -> Snapshot:
        """Return a frozen view of the registry, so that a whole agent run sees one release.

        Args:
            at: A past time or a release's number; by default, now. A time with no zone is local.
            where, rollout_key: As for `get`. They hold for each of the snapshot's reads.

        Raises:
            ScenebookError: There is no such release, or `at` is given to a Registry of files.
            StoreError: The database cannot be read.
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
        """The async form of `snapshot`."""
        if at is None:
            return _snapshot_of(await self._poller.acurrent(), where, rollout_key)
        from asyncio import to_thread

        return await to_thread(self.snapshot, at, where=where, rollout_key=rollout_key)

    def refresh(self) -> None:
        """Check for changes now, and wait until they are served.

        Raises:
            StoreError: The check failed. The prompts read before are still served.
        """
        self._poller.refresh()

    async def arefresh(self) -> None:
        """The async form of `refresh`."""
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
        """Open a transaction whose changes are one release, served here as soon as it commits.

        The transaction commits at the end of the block, unless the block raises.

        Args:
            actor: Who to credit in the history.
            note: A note for the history.
            dry_run: Write nothing, and leave what would happen in the repository's `impact`.
            fingerprint: The `impact.fingerprint` of an earlier dry run, to commit only that change.

        Yields:
            The `PromptRepository` to make the changes with.

        Raises:
            ConflictError: The changes no longer have that fingerprint.
            StoreError: The database cannot be written.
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
        """The async form of `edit`."""
        async with _database_upstream(self._poller, "aedit()").aedit(
            actor=actor, note=note, dry_run=dry_run, fingerprint=fingerprint
        ) as repository:
            yield repository
        if self._has_read():
            with suppress(StoreError):
                await self.arefresh()

    def health(self) -> Health:
        """Return a report on this Registry, after checking for changes if that is due.

        It never raises. The first call compiles every scene.
        """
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
        """Record the outcome of a render, such as a user's rating. It never blocks.

        Args:
            rendered: The render, or its receipt.
            **metrics: Numbers or booleans, under any names. One that is None is left out.

        Raises:
            ConflictError: The Registry was made without `usage`.
        """
        recorder_of(self).record(_receipt_in(rendered, "record"), metrics)

    def record_reply(self, rendered: Rendered | str, text: str | None, /) -> None:
        """Keep a model's reply with the call that it answers. It never blocks.

        Args:
            rendered: The render, or its receipt.
            text: The reply. None, as for a tool call, is left out.

        Raises:
            ConflictError: The Registry was made without `keep_calls`.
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
        """Read one kept call from the database, whichever process made it.

        Args:
            receipt: The render, its receipt or the call's id.

        Raises:
            CallNotFoundError: The call was not kept, or no longer is.
        """
        from scenebook.features.calls.calls import read_call

        return read_call(self, receipt)

    async def acall(self, receipt: Rendered | str, /) -> "Call":
        """The async form of `call`. The result's `render` and `exact` then need no database."""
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
        """Read the kept calls that fit every filter given, newest first.

        Args:
            scene: A scene, one of its variants or one of its versions.
            since: The earliest time.
            metrics: Outcomes that were recorded, such as `{"thumbs": 0}`.
            search: A text in the values or the reply.
            key: A user's rollout key.
            limit: The most calls to return.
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
        """The async form of `calls`. To render one of the calls, get it with `acall`."""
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
        """Render recent kept calls as a change would serve them, and compare that with today.

        Args:
            change: A version to activate, such as `greet@3`, or a folder to seed.
            request: The number of an open change request, in place of `change`.
            limit: How many calls of each scene to take.

        Returns:
            How the calls of each scene would differ. Nothing is written.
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
        """The async form of `replay`."""
        from scenebook.bridge import in_own_thread

        return await in_own_thread(lambda: self.replay(change, request=request, limit=limit))

    def forget(
        self, receipt: Rendered | str | None = None, /, *, key: object = None
    ) -> "Forgotten":
        """Erase one kept call, or all of one user's, and the cases made from them.

        Args:
            receipt: The render, its receipt or the call's id.
            key: The rollout key whose calls to erase, in place of `receipt`.

        Returns:
            The numbers of `calls` and `cases` that were erased.
        """
        from scenebook.features.calls.erasing import forget

        return forget(self, receipt, key=key)

    async def aforget(
        self, receipt: Rendered | str | None = None, /, *, key: object = None
    ) -> "Forgotten":
        """The async form of `forget`. Once begun, it finishes even if the task is cancelled."""
        from scenebook.bridge import in_own_thread

        return await in_own_thread(lambda: self.forget(receipt, key=key))

    def flush(self) -> bool:
        """Write the pending counts, outcomes and calls now.

        This also happens every few seconds, on `close` and at exit.

        Returns:
            Whether all were written, and none was dropped since the last flush. Any that could not
            be written wait for the next try.
        """
        recorder = self._poller.upstream.recorder
        return recorder is None or recorder.flush()

    def maintain(self) -> "Maintenance":
        """Do the work that is due, once, such as ending a rollout whose guard metrics are worse.

        Any process may call this.

        Returns:
            What was done, and what failed. A later call tries the failures again.
        """
        from scenebook.features.maintenance import all_jobs, run_jobs

        result = run_jobs(database_of(self, "maintain()"), all_jobs())
        if result.done:
            refresh_after_write(self)
        return result

    def close(self) -> None:
        """Write any pending usage, and release the connections.

        An engine that you passed in stays yours to dispose of.
        """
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
    """Return a Registry's poller, for use inside this package."""
    return registry._poller


def refresh_after_write(registry: Registry) -> None:
    """Have a Registry that is in use serve what has just been committed."""
    if registry._has_read():
        with suppress(StoreError):  # the commit stands, and the outage is logged
            registry.refresh()


def recorder_of(registry: Registry) -> "Recorder":
    """Return a Registry's recorder, or raise if it does not count usage."""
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
    """Return a Registry's database. If it reads files, raise that `feature` needs one."""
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
    """Return the poller's database upstream. If it reads files, raise that `feature` needs one."""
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
    """Return a Registry for trying files out, where each answers for any version or label."""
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
