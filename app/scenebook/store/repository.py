"""Reads and changes prompts inside the caller's own transaction."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Session

from scenebook.errors import SceneNotFoundError
from scenebook.files.folders import Loaded, Location, load_sources, read_scene_file
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.content import Content, Fields
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker, choice_of
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import checked_name, parse_reference
from scenebook.prompts.source import Entry, SceneInfo, resolve
from scenebook.prompts.variants import Variants, Where
from scenebook.store.changes import pointers
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.lone_file import scene_of_file
from scenebook.store.changes.pipeline import Pipeline
from scenebook.store.changes.plan import Plan, with_impact
from scenebook.store.changes.proposal import Proposal, State, number_of
from scenebook.store.changes.prune import source_to_prune
from scenebook.store.changes.publish import propose_file, propose_publish
from scenebook.store.changes.purge import propose_purge
from scenebook.store.changes.seed import propose_seed
from scenebook.store.changes.undo import find_release, propose_undo, propose_undo_to
from scenebook.store.db.failures import explained
from scenebook.store.reach import mark_unreviewed
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import Change, find_range, last_releases, read_page
from scenebook.store.read.listing import read_scenes
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.models import PromptTemplate, has_unflushed_rows, show_true_enabled

_OF_SCENE = (
    select(PromptTemplate)
    .where(PromptTemplate.scene == bindparam("scene"))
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
        session: Session,
        *,
        actor: str | None = None,
        note: str | None = None,
        dry_run: bool = False,
    ) -> None:
        if not hasattr(session, "autoflush") or hasattr(session, "run_sync"):
            raise TypeError(
                f"PromptRepository takes a Session, not {type(session).__name__}. "
                "For an AsyncSession, use AsyncPromptRepository."
            )
        self._session = session
        self._pipeline = Pipeline(actor, note, dry_run=dry_run)

    @property
    def impact(self) -> Impact:
        """What this repository's changes so far do to running code."""
        return self._pipeline.impact

    def get_active(self, scene: str) -> PromptTemplate:
        """The active row; or, for `scene@3` or `scene@label`, the row named."""
        with self._connected() as connection:
            return self._row(resolve(self._pipeline.state(connection), parse_reference(scene)))

    def get(self, ref: str, *, where: Where | None = None, rollout_key: object = None) -> Prompt:
        """A compiled prompt that holds its includes, and needs the session no more."""
        with self._connected() as connection:
            state = self._pipeline.state(connection)
            choice = choice_of(Variants(state, state.variants_of), where, rollout_key)
            return Linker(state, choice=choice).get(ref)

    def versions(self, scene: str) -> list[PromptTemplate]:
        """Oldest first."""
        with stored_view(self) as stored:
            ordered = _OF_SCENE.order_by(PromptTemplate.version)
            return list(self._session.scalars(ordered, {"scene": pointers.scene_of(stored, scene)}))

    def scenes(self) -> list[SceneInfo]:
        """Every scene, disabled ones too, by name."""
        with stored_view(self) as stored:
            return read_scenes(stored)

    def history(
        self, scene: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> list[Change]:
        """Newest first: the changes of the last `limit` releases before release `before`."""
        with stored_view(self) as stored:
            names = names_in_history(stored, scene)
            found, _ = read_page(stored, find_range(stored, names, limit, before))
            return mark_unreviewed(stored, found)

    def publish(
        self,
        scene: str,
        *,
        activate: bool = True,
        expect: int | None = None,
        allow_breaking: bool = False,
        trust_usage: bool = False,
        **fields: Unpack[Fields],
    ) -> PromptTemplate:
        """Store a new version, unless it equals the active one, and return its row.

        `expect` is the version that the caller believes active, or 0 for none.
        """
        for unknown in fields.keys() - Content._fields:
            raise TypeError(f"publish() got an unexpected keyword argument {unknown!r}")
        name = checked_name(scene)
        with proposing(self, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
            definition = propose_publish(proposal, name, fields, activate, expect)
        return self._row(definition)

    def activate(
        self, ref: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        with proposing(self, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
            definition = pointers.activate(proposal, ref)
        return self._row(definition)

    def rollback(
        self, scene: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> PromptTemplate:
        """Return to the version that was active before. Calling again goes further back."""
        with proposing(
            self, Cause("rollback"), allow_breaking=allow_breaking, trust_usage=trust_usage
        ) as proposal:
            definition = pointers.rollback(proposal, scene)
        return self._row(definition)

    def disable(self, scene: str) -> None:
        with proposing(self) as proposal:
            pointers.disable(proposal, scene)

    def set_alias(
        self, alias: str, target: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        with proposing(self, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
            pointers.set_alias(proposal, alias, target)

    def remove_alias(self, alias: str) -> None:
        with proposing(self) as proposal:
            pointers.remove_alias(proposal, alias)

    def set_label(
        self, ref: str, label: str, *, allow_breaking: bool = False, trust_usage: bool = False
    ) -> None:
        """Make `scene@label` mean the version that `ref` means now."""
        with proposing(self, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
            pointers.set_label(proposal, ref, label)

    def remove_label(self, scene: str, label: str) -> None:
        with proposing(self) as proposal:
            pointers.remove_label(proposal, scene, label)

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
        with proposing(self, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
            pointers.set_rollout(proposal, ref, percent, guard)

    def remove_rollout(self, scene: str) -> None:
        with proposing(self) as proposal:
            pointers.remove_rollout(proposal, scene)

    def undo(self, release: int | None = None) -> list[Change]:
        """Reverse a release, by default the last, and return the changes that did it."""
        with stored_view(self, lock=True) as stored:
            number = find_release(stored, release)
        with proposing(self, cause := Cause("undo", str(number))) as proposal:
            propose_undo(proposal, number)
        return self._changes_for(cause)

    def undo_to(self, release: int) -> list[Change]:
        """Make everything as it was after that release, and return the changes that did it."""
        with proposing(self, cause := Cause("undo-to", str(release))) as proposal:
            propose_undo_to(proposal, find_release(proposal.stored, release, lowest=0))
        return self._changes_for(cause)

    def purge(self, ref: str) -> None:
        """Erase a version's text for good, as for a pasted secret. It must not be in use.

        `impact.warnings` names the other versions that hold the same text.
        """
        with proposing(self, Cause("purge")) as proposal:
            propose_purge(proposal, parse_reference(ref))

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
        pruned = source_to_prune(prune, source)
        loaded = load_sources(sources, syntax, name=source)
        return seed_loaded(self, loaded, force, keep, pruned, allow_breaking, trust_usage, dry_run)

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        session = self._session
        with explained(session.get_bind(PromptTemplate).engine.url):
            if session.autoflush or has_unflushed_rows(session):
                session.flush()
            yield session.connection(bind_arguments={"mapper": PromptTemplate})

    def _row(self, definition: Definition) -> PromptTemplate:
        with self._connected() as connection:
            if self._pipeline.dry_run:
                entry = self._pipeline.state(connection).entry(definition.scene) or Entry()
                return PromptTemplate(
                    scene=definition.scene,
                    version=definition.version,
                    enabled=number_of(entry.active) == definition.version,
                    created_by=self._pipeline.actor,
                    created_at=datetime.now(UTC),
                    **definition.content.values(),
                )
            key = {"scene": definition.scene, "number": definition.version}
            return self._session.scalars(_ROW, key).one()

    def _changes_for(self, cause: Cause) -> list[Change]:
        made = [] if self._pipeline.dry_run else self.history(limit=1)
        return [change for change in made if change.cause == str(cause)]


# The package's own ways into a repository, whose attributes are a promise to users.


def repository_on(session: Session, pipeline: Pipeline) -> PromptRepository:
    repository = PromptRepository(session)
    repository._pipeline = pipeline
    return repository


def pending_state(repository: PromptRepository) -> State:
    """The registry with this repository's changes so far, those of a dry run too."""
    with repository._connected() as connection:
        return repository._pipeline.state(connection)


@contextmanager
def stored_view(repository: PromptRepository, *, lock: bool = False) -> Iterator[TransactionView]:
    """With `lock`, what is read stays true until the transaction ends."""
    with repository._connected() as connection:
        if lock:
            repository._pipeline.lock(connection)
        yield TransactionView(connection)


def names_in_history(stored: TransactionView, scene: str | None) -> frozenset[str] | None:
    """The names whose changes make up a scene's history: an alias has its target's too."""
    if scene is None:
        return None
    is_storable = isinstance(scene, str) and not re.search("[\0\ud800-\udfff]", scene)
    if is_storable and (entry := stored.entry(scene)) and entry.target is None:
        return frozenset([scene])  # SQL may have spelt it as no reference can be
    names = frozenset([pointers.bare_name(scene)])
    try:
        return names | {pointers.scene_of(stored, scene)}
    except SceneNotFoundError:  # what was deleted still has a history
        if not last_releases(stored, names, 1, None):
            raise
        return names


@contextmanager
def proposing(
    repository: PromptRepository,
    cause: Cause | None = None,
    *,
    allow_breaking: bool = False,
    trust_usage: bool = False,
) -> Iterator[Proposal]:
    """One change through the pipeline, after which the session's rows are true again."""
    session, pipeline = repository._session, repository._pipeline
    with repository._connected() as connection:
        with pipeline.change(
            connection, cause, allow_breaking=allow_breaking, trust_usage=trust_usage
        ) as proposal:
            yield proposal
        if not pipeline.dry_run:
            for key in (*proposal.removed, *proposal.purged):
                if row := session.identity_map.get(session.identity_key(PromptTemplate, key)):
                    session.expunge(row)
            show_true_enabled(session, set(proposal.changed))


def publish_file(
    repository: PromptRepository,
    path: Path,
    scene: str | None,
    *,
    syntax: str | None = None,
    activate: bool,
    expect: int | None = None,
    allow_breaking: bool,
    trust_usage: bool,
) -> PromptTemplate:
    """With no `scene`, the file's place under a seeded folder tells which it is."""
    with stored_view(repository) as stored:
        file = read_scene_file(scene or scene_of_file(stored, path), path, syntax)
    with proposing(repository, allow_breaking=allow_breaking, trust_usage=trust_usage) as proposal:
        definition = propose_file(proposal, file, activate, expect)
    return repository._row(definition)


def seed_loaded(
    repository: PromptRepository,
    loaded: Loaded,
    force: Collection[str],
    keep: Collection[str],
    pruned: str | None,
    allow_breaking: bool,
    trust_usage: bool,
    dry_run: bool,
) -> Plan:
    if dry_run:
        repository = repository_on(repository._session, Pipeline(dry_run=True))
    with proposing(
        repository, Cause("seed"), allow_breaking=allow_breaking, trust_usage=trust_usage
    ) as proposal:
        plan = propose_seed(proposal, loaded, force, keep, pruned)
    return with_impact(plan, repository._pipeline.impacts[-1])
