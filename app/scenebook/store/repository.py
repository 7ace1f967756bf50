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
from scenebook.prompts.metrics import checked_guard_metrics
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
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_plan import Plan, with_impact
from scenebook.store.changes.unreviewed import mark_unreviewed
from scenebook.store.db.failures import explained
from scenebook.store.db.lock import has_begun_on_sqlite, lock_writers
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
    """Reads and changes prompts inside your own SQLAlchemy session.

    It never commits. All the changes of the session's transaction are one release, and a method
    that raises has changed nothing. Any scene name may be an alias.

    Every method raises `SceneNotFoundError` for an unknown name, and `StoreError` if the database
    cannot be used.

    Args:
        session: The session whose transaction to join.
        actor: Who to credit in the history.
        note: A note for the history.
        dry_run: Check changes and count them in `impact`, but lock and write nothing. `get` and
            `get_active` still show them.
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
        """Return the row of a scene's active version.

        Args:
            scene: The scene's name. `scene@3` or `scene@label` gives the row of that version.

        Raises:
            SceneDisabledError: The scene has no active version.
        """
        with self._connected() as connection:
            reference = parse_reference(scene)
            is_plain = reference.selector is None and "[" not in reference.scene
            if is_plain and not self._writer.dry_run:
                rows = self._session.scalars(_ACTIVE, {"scene": reference.scene}).all()
                if rows:
                    return rows[0]
            state = self._writer.state(connection)
            return self._row(resolve(state, read_reference(state, scene)))

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """Return a compiled prompt, which holds its includes and no longer needs the session.

        Args:
            ref: `scene`, `scene@3`, `scene@label` or `scene@latest`.
            where: The keys that choose among variants, such as `{"tenant": "acme"}`.
            rollout_key: A user's id or the like, which decides whether a rollout's candidate is
                served.

        Raises:
            SceneDisabledError: The scene has no active version.
            TemplateError: The version, or one that it includes, does not compile.
        """
        with self._connected() as connection:
            state = self._writer.state(connection)
            choice = choice_of(Variants(state, state.variants_of), where, rollout_key)
            if isinstance(state, TransactionView):
                state.load_prompt(ref, choice.where if choice else {})
            return Linker(state, choice=choice).get(ref)

    def versions(self, scene: str) -> list[PromptTemplate]:
        """Return the rows of all of a scene's versions, oldest first."""
        with self._connected() as connection:
            stored = TransactionView(connection)
            ordered = _OF_SCENE.order_by(PromptTemplate.version)
            return list(self._session.scalars(ordered, {"scene": scene_of(stored, scene)}))

    def scenes(self) -> list[SceneInfo]:
        """Return a description of every scene, disabled ones too, in order of name."""
        with self._connected() as connection:
            return read_scenes(TransactionView(connection))

    def history(
        self, scene: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> list[Change]:
        """Return the recorded changes, newest first.

        Args:
            scene: Only the changes to this scene.
            limit: Only the changes of the last so many releases.
            before: Only the releases before this one.
        """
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
        """Store a new version of a scene, unless it equals the active one.

        Args:
            scene: The scene's name. A new name creates the scene.
            activate: False stores a draft, which is not served.
            expect: The version that you believe is active, or 0 for none.
            base: The version that the text was written from, as `greet@3`. `impact.warnings` then
                shows any later change that the text lacks.
            allow_breaking: Go on even if running code could fail, as when a variable is newly
                required.
            trust_usage: Go on if counted calls show that callers already pass each new variable.
            **fields: `system_prompt`, `user_prompt_template`, `syntax`, `description`, `variables`,
                `output_schema`, `model` and `meta`. One that is left out carries over, and None
                clears it.

        Returns:
            The row of the new version, or of the active one if nothing differs.

        Raises:
            TemplateError: The content is invalid.
            BreakingChangeError: Running code could fail after the change.
            ConflictError: Another version than `expect` is active, or a scene that includes this
                one would no longer compile.
        """
        if unknown := fields.keys() - Content._fields:
            raise TypeError(f"publish() got an unexpected keyword argument {min(unknown)!r}")
        operation = Publish(
            scene=scene, content=dict(fields), activate=activate, expect=expect, base=base
        )
        return self._row(self._make(operation, allow_breaking, trust_usage))

    def activate(
        self, ref: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """Make a stored version the active one, and return its row. Any rollout ends.

        Args:
            ref: The version, as `scene@3`, `scene@label` or `scene@latest`.
            allow_breaking, trust_usage: As for `publish`.

        Raises:
            BreakingChangeError: Running code could fail after the change.
        """
        return self._row(self._make(Activate(ref=ref), allow_breaking, trust_usage))

    def rollback(
        self, scene: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """Activate the version that was active before, and return its row.

        Calling again goes further back.

        Args:
            scene: The scene's name.
            allow_breaking, trust_usage: As for `publish`.

        Raises:
            ConflictError: No other version has been active.
        """
        return self._row(self._make(Rollback(scene=scene), allow_breaking, trust_usage))

    def disable(self, scene: str) -> None:
        """Leave a scene with no active version. Its versions are kept.

        Raises:
            ConflictError: A version in use includes the scene.
        """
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
        """Give a scene a second name, or point that name at another scene.

        Args:
            alias: The second name.
            target: The scene that it will stand for.
            replace: Allow `alias` to be the name of a scene. That scene's versions then move into
                the history, from where `undo` brings them back.
            allow_breaking, trust_usage: As for `publish`.

        Raises:
            ConflictError: `alias` is a scene, or the aliases would form a loop.
            BreakingChangeError: The alias's callers could fail with the new target.
        """
        operation = ReplaceWithAlias if replace else SetAlias
        self._make(operation(alias=alias, target=target), allow_breaking, trust_usage)

    def remove_alias(self, alias: str) -> None:
        """Remove an alias. Its scene stays as it is.

        Raises:
            ConflictError: Another alias points at this one, or a version in use includes it.
        """
        self._make(RemoveAlias(alias=alias))

    def set_label(
        self, ref: str, label: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        """Put a label on a version, so that `scene@label` names it.

        Args:
            ref: The version. A bare scene name means the version that is active now.
            label: The label, which is moved if the scene has it already.
            allow_breaking, trust_usage: As for `publish`.

        Raises:
            BreakingChangeError: Callers that get the label through an include or a variant could
                fail.
        """
        self._make(SetLabel(ref=ref, label=label), allow_breaking, trust_usage)

    def remove_label(self, scene: str, label: str) -> None:
        """Take a label off a scene.

        Raises:
            ConflictError: A version in use includes the scene by this label.
        """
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
        """Serve a version to a percentage of the rollout keys, in place of the active one.

        Args:
            ref: The candidate version, as `scene@3`.
            percent: The share of keys that get the candidate, from 0 to 100.
            guard: The guard metrics, each with "higher" or "lower" for the better way. `maintain`
                ends the rollout if one is worse. Left out, the scene's last ones are kept; {}
                removes them.
            allow_breaking, trust_usage: As for `publish`.

        Raises:
            ConflictError: The version is the active one.
            BreakingChangeError: Running code could fail with the candidate.
        """
        metrics = None if guard is None else checked_guard_metrics(guard)
        self._make(SetRollout(ref=ref, percent=percent, guard=metrics), allow_breaking, trust_usage)

    def remove_rollout(self, scene: str) -> None:
        """End a scene's rollout, so that every key gets the active version."""
        self._make(RemoveRollout(scene=scene))

    def undo(self, release: int | None = None) -> list[Change]:
        """Reverse one release, as a new release.

        Args:
            release: The release's number. The default is the last, so a second `undo` redoes.

        Returns:
            The changes that reversed the release. A dry run returns none.

        Raises:
            ConflictError: A later release changed the same things, or there is nothing to undo.
        """
        operation = UndoLast() if release is None else Undo(release=release)
        return self._changes_for(self._make(operation))

    def undo_to(self, release: int) -> list[Change]:
        """Make everything as it was at the end of a release, as a new release.

        Args:
            release: The number of the release to go back to.

        Returns:
            The changes that were made. A dry run returns none.

        Raises:
            ConflictError: A version that was then in use has been purged.
        """
        return self._changes_for(self._make(UndoTo(release=release)))

    def purge(self, ref: str) -> None:
        """Erase a version's text for good, as when a secret was pasted into it.

        `impact.warnings` then names the other versions that hold the same text.

        Args:
            ref: The version, by number, as `scene@3`.

        Raises:
            ConflictError: The version is in use, or an open request holds the same text.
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
        """Bring scene files into the registry, and hold back each that would undo an edit.

        This is `init_database` inside your own transaction, for tables that exist.

        Args:
            *sources: Folders of scene files, single files, or `pack:NAME`.
            force: The scenes whose file must replace a change made in the database.
            keep: The scenes whose change in the database must stay, in place of the file.
            allow_breaking, trust_usage: As for `publish`.
            dry_run: Only plan, and write nothing.
            syntax: The template syntax of files that name none.
            source: A name for these folders, to tell them from others that are called the same.
            prune: Disable the scenes of this `source` whose files are gone.

        Returns:
            The result for each scene and alias.

        Raises:
            TemplateError: A file is invalid.
            BreakingChangeError: Running code could fail after the seed.
        """
        seed = Seed.of(sources, force, keep, syntax, source, prune)
        return self._seed(seed, Consent(allow_breaking, trust_usage), dry_run)

    def _make(
        self, operation: Operation, allow_breaking: bool = False, trust_usage: bool = False
    ) -> Any:
        """Plan and apply one operation, and return its result."""
        return self._apply(self._writer, operation, Consent(allow_breaking, trust_usage))[0]

    def _seed(self, seed: Seed, consent: Consent, dry_run: bool) -> Plan:
        """Apply a seed, or only plan it in a dry run, and return its plan with the impact."""
        writer = ReleaseWriter(dry_run=True) if dry_run else self._writer
        with self._connected() as connection:
            refuse_later_schema(connection)
        return with_impact(*self._apply(writer, seed, consent))

    def _apply(
        self, writer: ReleaseWriter, operation: Operation, consent: Consent
    ) -> tuple[Any, Impact]:
        """Apply an operation, refresh the session's rows, and return the result and the impact."""
        session = self._session
        with self._connected() as connection:
            warnings = _rollout_warnings(connection, operation, writer.dry_run)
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
        """Flush the session and yield its connection. Database errors become `StoreError`."""
        session = self._session
        with explained(url_of(session)):
            if session.autoflush or has_unflushed_rows(session):
                session.flush()
            connection = session.connection(bind_arguments={"mapper": PromptTemplate})
            check_one_schema(session, connection)
            yield connection

    def _row(self, definition: Definition) -> PromptTemplate:
        """Return a version's row: the session's own, or in a dry run one that is in no session."""
        with self._connected() as connection:
            if self._writer.dry_run:
                return row_of(definition, self._writer.state(connection), self._writer.actor)
            key = {"scene": definition.scene, "number": definition.version}
            return self._session.scalars(_ROW, key).one()

    def _changes_for(self, cause: Cause) -> list[Change]:
        """Return the changes of the last release that have this cause."""
        made = [] if self._writer.dry_run else self.history(limit=1)
        return [change for change in made if change.cause == str(cause)]


class RunsSync(Protocol):
    """The part of `AsyncSession` that is needed."""

    async def run_sync(self, fn: Callable[[Session], T], /) -> T: ...


class AsyncPromptRepository:
    """`PromptRepository` for async code, with the same methods, to be awaited.

    Args:
        session: The `AsyncSession` whose transaction to join.
        actor, note, dry_run: As for `PromptRepository`.
    """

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
        """What this repository's changes so far do to running code."""
        return self._writer.impact

    async def get_active(self, scene: str) -> PromptTemplate:
        """The async form of `PromptRepository.get_active`."""
        return await self._run(lambda repo: repo.get_active(scene))

    async def get(
        self, ref: str, *, where: Where | None = None, rollout_key: object = None
    ) -> Prompt:
        """The async form of `PromptRepository.get`."""
        return await self._run(lambda repo: repo.get(ref, where=where, rollout_key=rollout_key))

    async def versions(self, scene: str) -> list[PromptTemplate]:
        """The async form of `PromptRepository.versions`."""
        return await self._run(lambda repo: repo.versions(scene))

    async def scenes(self) -> list[SceneInfo]:
        """The async form of `PromptRepository.scenes`."""
        return await self._run(lambda repo: repo.scenes())

    async def history(
        self, scene: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> list[Change]:
        """The async form of `PromptRepository.history`."""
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
        """The async form of `PromptRepository.publish`."""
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
        """The async form of `PromptRepository.activate`."""
        return await self._run(
            lambda repo: repo.activate(ref, allow_breaking=allow_breaking, trust_usage=trust_usage)
        )

    async def rollback(
        self, scene: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """The async form of `PromptRepository.rollback`."""
        return await self._run(
            lambda repo: repo.rollback(
                scene, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def disable(self, scene: str) -> None:
        """The async form of `PromptRepository.disable`."""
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
        """The async form of `PromptRepository.set_alias`."""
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
        """The async form of `PromptRepository.remove_alias`."""
        await self._run(lambda repo: repo.remove_alias(alias))

    async def set_label(
        self, ref: str, label: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        """The async form of `PromptRepository.set_label`."""
        await self._run(
            lambda repo: repo.set_label(
                ref, label, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def remove_label(self, scene: str, label: str) -> None:
        """The async form of `PromptRepository.remove_label`."""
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
        """The async form of `PromptRepository.set_rollout`."""
        await self._run(
            lambda repo: repo.set_rollout(
                ref, percent, guard=guard, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
        )

    async def remove_rollout(self, scene: str) -> None:
        """The async form of `PromptRepository.remove_rollout`."""
        await self._run(lambda repo: repo.remove_rollout(scene))

    async def undo(self, release: int | None = None) -> list[Change]:
        """The async form of `PromptRepository.undo`."""
        return await self._run(lambda repo: repo.undo(release))

    async def undo_to(self, release: int) -> list[Change]:
        """The async form of `PromptRepository.undo_to`."""
        return await self._run(lambda repo: repo.undo_to(release))

    async def purge(self, ref: str) -> None:
        """The async form of `PromptRepository.purge`."""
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
        """The async form of `PromptRepository.seed`."""
        from asyncio import to_thread

        seed = await to_thread(Seed.of, sources, force, keep, syntax, source, prune)
        consent = Consent(allow_breaking, trust_usage)
        return await self._run(lambda repo: repo._seed(seed, consent, dry_run))

    async def _run(self, call: Callable[[PromptRepository], T]) -> T:
        """Make a call on a sync repository that shares this one's session and release."""

        def run(session: Session) -> T:
            repository = PromptRepository(session)
            repository._writer = self._writer
            return call(repository)

        given = self._session
        session: RunsSync = given if hasattr(given, "run_sync") else given()  # a scoped one
        return await session.run_sync(run)


def _rollout_warnings(
    connection: Connection, operation: Operation, dry_run: bool
) -> tuple[str, ...]:
    """Return a warning if the operation serves a version whose running rollout is worse."""
    if not isinstance(operation, Activate | SetRollout):
        return ()
    from scenebook.features.usage.rollouts import worse_warnings

    if connection.dialect.name == "sqlite" and has_begun_on_sqlite(connection) and not dry_run:
        lock_writers(connection)  # a transaction that has read cannot wait to write
    return worse_warnings(TransactionView(connection), [operation.ref])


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
