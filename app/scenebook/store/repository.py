"""The two repositories, which read and change prompts inside the caller's own transaction."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, cast

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.orm.attributes import set_committed_value

from scenebook.files.folders import Location
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.content import Content, Fields
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker, choice_of
from scenebook.prompts.metrics import checked_guard
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import parse_reference
from scenebook.prompts.source import SceneInfo, read_reference, resolve
from scenebook.prompts.variants import Variants, Where
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.operations import (
    Activate,
    Disable,
    Operation,
    Publish,
    Purge,
    RemoveAlias,
    RemoveLabel,
    RemoveRollout,
    ReplaceWithAlias,
    Rollback,
    Seed,
    SetAlias,
    SetLabel,
    SetRollout,
    Undo,
    UndoLast,
    UndoTo,
)
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.proposal import Proposal, State, is_active
from scenebook.store.changes.release import ReleaseWriter, WarningFinder
from scenebook.store.changes.seed_plan import Plan, with_impact
from scenebook.store.changes.unreviewed import mark_unreviewed
from scenebook.store.db.failures import explained
from scenebook.store.db.namespaces import refuse_later_schema
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import Change, find_range, names_in_history, read_page
from scenebook.store.read.listing import read_scenes
from scenebook.store.read.names import scene_of
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.models import PromptTemplate, has_unflushed_rows, show_true_enabled
from scenebook.store.schema.tables import aliases
from scenebook.store.sessions import check_one_schema, check_session, url_of

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import async_scoped_session

T = TypeVar("T")

_OF_SCENE = (
    select(PromptTemplate)
    .where(PromptTemplate.scene == bindparam("scene"))
    .execution_options(populate_existing=True)
)
_TARGET = select(aliases.c.target).where(aliases.c.alias == bindparam("scene")).scalar_subquery()
# The usual lookup, of a scene or of an alias for one, in one statement.
_ACTIVE = (
    select(PromptTemplate)
    .where(PromptTemplate.scene == func.coalesce(_TARGET, bindparam("scene")))
    .filter_by(enabled=True)
    .execution_options(populate_existing=True)
)
_ROW = _OF_SCENE.where(PromptTemplate.version == bindparam("number"))


class PromptRepository:
    """Never commits: the session's transaction is one release, credited to `actor` with `note`.

    A method that refuses has changed nothing. Any scene name may be an alias. With `dry_run`,
    changes are checked and counted in `impact`, and `get` and `get_active` show them, but nothing
    is locked or written.
    """

    def __init__(
        self,
        session: Session | scoped_session[Any],
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
    ) -> None:
        check_session(session, is_async=False)
        self._session = cast(Session, session)  # a scoped one passes each call on
        self._writer = ReleaseWriter(actor, note, dry_run=dry_run)

    @property
    def impact(self) -> Impact:
        """What this repository's changes so far do to running code."""
        return self._writer.impact

    def get_active(self, scene: str) -> PromptTemplate:
        """The active row; or, for `scene@3` or `scene@label`, the row named."""
        with self._connected() as connection:
            reference = parse_reference(scene)
            is_plain = reference.selector is None and "[" not in reference.scene
            if is_plain and not self._writer.dry_run:
                for row in self._session.scalars(_ACTIVE, {"scene": reference.scene}).all():
                    return row
            state = self._writer.state(connection)
            return self._row(resolve(state, read_reference(state, scene)))

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """A compiled prompt that holds its includes, and needs the session no more."""
        with self._connected() as connection:
            state = self._writer.state(connection)
            choice = choice_of(Variants(state, state.variants_of), where, rollout_key)
            if isinstance(state, TransactionView):
                state.load_prompt(ref, choice.where if choice else {})
            return Linker(state, choice=choice).get(ref)

    def versions(self, scene: str) -> list[PromptTemplate]:
        """Oldest first."""
        with self._connected() as connection:
            stored = TransactionView(connection)
            ordered = _OF_SCENE.order_by(PromptTemplate.version)
            return list(self._session.scalars(ordered, {"scene": scene_of(stored, scene)}))

    def scenes(self) -> list[SceneInfo]:
        """Every scene, disabled ones too, by name."""
        with self._connected() as connection:
            return read_scenes(TransactionView(connection))

    def history(
        self, scene: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> list[Change]:
        """Newest first: the changes of the last `limit` releases before release `before`."""
        with self._connected() as connection:
            stored = TransactionView(connection)
            names = names_in_history(stored, scene)
            found, _ = read_page(stored, find_range(stored, names, limit, before))
            return mark_unreviewed(stored, found)

    def publish(
        self,
        scene: str,
        *,
        activate: bool = True,
        expect: int | None = None,
        base: str | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
        **fields: Unpack[Fields],
    ) -> PromptTemplate:
        """Store a new version, unless it equals the active one, and return its row.

        `expect` is the version that the caller believes active, or 0 for none. `base` is the
        version that the text was written from, as `greet@3`: `impact.warnings` then shows any
        later change that the text lacks.
        """
        for unknown in fields.keys() - Content._fields:
            raise TypeError(f"publish() got an unexpected keyword argument {unknown!r}")
        operation = Publish(
            scene=scene, content=dict(fields), activate=activate, expect=expect, base=base
        )
        return self._row(self._make(operation, allow_breaking, trust_usage))

    def activate(
        self, ref: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """Make the version that `ref` names the active one, and return its row."""
        return self._row(self._make(Activate(ref=ref), allow_breaking, trust_usage))

    def rollback(
        self, scene: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """Return to the version that was active before. Calling again goes further back."""
        return self._row(self._make(Rollback(scene=scene), allow_breaking, trust_usage))

    def disable(self, scene: str) -> None:
        """Leave a scene with no active version. Its versions are kept."""
        self._make(Disable(scene=scene))

    def set_alias(
        self,
        alias: str,
        target: str,
        *,
        replace: bool = False,
        allow_breaking: bool = False,
        trust_usage: bool = False,
    ) -> None:
        """Give the scene `target` a second name, or point that name elsewhere.

        With `replace`, the name may be a scene's. Its versions then move into history, from where
        `undo` brings them back.
        """
        operation = ReplaceWithAlias if replace else SetAlias
        self._make(operation(alias=alias, target=target), allow_breaking, trust_usage)

    def remove_alias(self, alias: str) -> None:
        self._make(RemoveAlias(alias=alias))

    def set_label(
        self, ref: str, label: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        """Make `scene@label` mean the version that `ref` means now."""
        self._make(SetLabel(ref=ref, label=label), allow_breaking, trust_usage)

    def remove_label(self, scene: str, label: str) -> None:
        self._make(RemoveLabel(scene=scene, label=label))

    def set_rollout(
        self,
        ref: str,
        percent: float,
        *,
        guard: Mapping[str, str] | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
    ) -> None:
        """Serve this version to a percentage of the keys given to `Registry.get`.

        `guard` says of each metric whether "higher" or "lower" is better, and `maintain` ends the
        rollout if one is worse. Left out, a running rollout keeps its guard; {} removes it.
        """
        metrics = None if guard is None else checked_guard(guard)
        self._make(SetRollout(ref=ref, percent=percent, guard=metrics), allow_breaking, trust_usage)

    def remove_rollout(self, scene: str) -> None:
        self._make(RemoveRollout(scene=scene))

    def undo(self, release: int | None = None) -> list[Change]:
        """Reverse a release, by default the last, and return the changes that did it."""
        operation = UndoLast() if release is None else Undo(release=release)
        return self._changes_for(self._make(operation))

    def undo_to(self, release: int) -> list[Change]:
        """Make everything as it was after that release, and return the changes that did it."""
        return self._changes_for(self._make(UndoTo(release=release)))

    def purge(self, ref: str) -> None:
        """Erase a version's text for good, as for a pasted secret. It must not be in use.

        `impact.warnings` names the other versions that hold the same text.
        """
        self._make(Purge(ref=ref))

    def seed(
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
        """Seed folders of scene files or `pack:NAME`.

        `force` names scenes whose file must win, and `keep` those whose edit must. `source` names
        the folders, for two that are called the same.
        With `prune`, the scenes of that source whose files are gone are disabled.
        """
        seed = Seed.of(sources, force, keep, syntax, source, prune)
        return self._seed(seed, Consent(allow_breaking, trust_usage), dry_run)

    def _make(
        self, operation: Operation, allow_breaking: bool = False, trust_usage: bool = False
    ) -> Any:
        """Plan and apply one operation, and return its result."""
        return self._apply(self._writer, operation, Consent(allow_breaking, trust_usage))[0]

    def _seed(self, seed: Seed, consent: Consent, dry_run: bool) -> Plan:
        writer = ReleaseWriter(dry_run=True) if dry_run else self._writer
        with self._connected() as connection:
            refuse_later_schema(connection)
        return with_impact(*self._apply(writer, seed, consent))

    def _apply(
        self, writer: ReleaseWriter, operation: Operation, consent: Consent
    ) -> tuple[Any, Impact]:
        """Apply an operation, and make the rows that the session holds true again."""
        session = self._session
        with self._connected() as connection:
            warnings = writer.find_warnings(connection, [operation])
            planned = writer.plan(connection, [operation])
            impact = writer.apply(planned, consent, warnings)
            if not writer.dry_run:
                proposal = planned.steps[0].proposal
                for key in (*proposal.removed, *proposal.purged):
                    if row := session.identity_map.get(session.identity_key(PromptTemplate, key)):
                        session.expunge(row)
                show_true_enabled(session, set(proposal.changed))
        return planned.results[0], impact

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        session = self._session
        with explained(url_of(session)):
            if session.autoflush or has_unflushed_rows(session):
                session.flush()
            connection = session.connection(bind_arguments={"mapper": PromptTemplate})
            check_one_schema(session, connection)
            yield connection

    def _row(self, definition: Definition) -> PromptTemplate:
        with self._connected() as connection:
            if self._writer.dry_run:
                return row_of(definition, self._writer.state(connection), self._writer.actor)
            key = {"scene": definition.scene, "number": definition.version}
            return self._session.scalars(_ROW, key).one()

    def _changes_for(self, cause: Cause) -> list[Change]:
        made = [] if self._writer.dry_run else self.history(limit=1)
        return [change for change in made if change.cause == str(cause)]


class RunsSync(Protocol):
    """The part of `AsyncSession` that is needed."""

    async def run_sync(self, fn: Callable[[Session], T], /) -> T: ...


class AsyncPromptRepository:
    """`PromptRepository` for async code. It joins the transaction of an `AsyncSession`."""

    def __init__(
        self,
        session: "RunsSync | async_scoped_session[Any]",
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
    ) -> None:
        check_session(session, is_async=True)
        self._session = session
        self._writer = ReleaseWriter(actor, note, dry_run=dry_run)

    @property
    def impact(self) -> Impact:
        return self._writer.impact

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
        base: str | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
        **fields: Unpack[Fields],
    ) -> PromptTemplate:
        return await self._run(
            lambda repo: repo.publish(
                scene,
                activate=activate,
                expect=expect,
                base=base,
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
        self,
        alias: str,
        target: str,
        *,
        replace: bool = False,
        allow_breaking: bool = False,
        trust_usage: bool = False,
    ) -> None:
        await self._run(
            lambda repo: repo.set_alias(
                alias,
                target,
                replace=replace,
                allow_breaking=allow_breaking,
                trust_usage=trust_usage,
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

        seed = await to_thread(Seed.of, sources, force, keep, syntax, source, prune)
        consent = Consent(allow_breaking, trust_usage)
        return await self._run(lambda repo: repo._seed(seed, consent, dry_run))

    async def _run(self, call: Callable[[PromptRepository], T]) -> T:
        def run(session: Session) -> T:
            repository = PromptRepository(session)
            repository._writer = self._writer
            return call(repository)

        given = self._session
        session: RunsSync = given if hasattr(given, "run_sync") else given()  # a scoped one
        return await session.run_sync(run)


def warn_with(repository: PromptRepository | AsyncPromptRepository, find: WarningFinder) -> None:
    """Have a repository add the warnings that `find` returns to the impact of each change."""
    repository._writer.find_warnings = find


def row_of(definition: Definition, state: State, actor: str | None) -> PromptTemplate:
    """Return a version as a row that belongs to no session. It need not be stored yet."""
    stored = state.stored if isinstance(state, Proposal) else state
    enabled = is_active(state, definition)
    with Session(stored.connection) as session:
        if row := session.get(PromptTemplate, (definition.scene, definition.version)):
            set_committed_value(row, "enabled", enabled)
            return row
    return PromptTemplate(
        scene=definition.scene,
        version=definition.version,
        enabled=enabled,
        created_by=actor,
        created_at=datetime.now(UTC),
        **definition.content.values(),
    )
