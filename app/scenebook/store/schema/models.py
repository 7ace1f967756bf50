"""`PromptTemplate`, the ORM's view of one version."""

from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, Never

from sqlalchemy import Connection, Result, event, inspect, select, tuple_
from sqlalchemy.exc import MissingGreenlet, SQLAlchemyError
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    ORMExecuteState,
    Session,
    object_session,
    validates,
)
from sqlalchemy.orm.attributes import set_committed_value
from sqlalchemy.orm.exc import DetachedInstanceError

from scenebook.errors import ScenebookError, TemplateError, values_by_position
from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import checked_name, split_variant
from scenebook.prompts.rendered import Rendered
from scenebook.store.db.lock import join_release
from scenebook.store.schema import tables
from scenebook.store.schema.columns import as_json_text
from scenebook.store.schema.revised_metadata import load_feature_tables

_FLUSHED = "scenebook_flushed"
_CONTENT = "_scenebook_content"
_BATCH = 400


load_feature_tables()
metadata = tables.metadata  # complete from here on, so applications are given this one


class _Base(DeclarativeBase):
    metadata = metadata


class PromptTemplate(_Base):
    """One version of a scene, as a SQLAlchemy model. Once stored, only `enabled` can change.

    Attributes:
        scene: The scene's name.
        version: The version's number, from 1.
        system_prompt: The template of the system message.
        user_prompt_template: The template of the user message.
        enabled: Whether this is the active version. Enabling one disables the scene's others.
        syntax: The name of the template syntax that the texts are written in.
        description: What the prompt is for.
        variables: The declared variables, by name.
        output_schema: The JSON Schema that a model's reply must fit.
        model: The model's name and settings.
        meta: Any other data of your own.
        created_by: Who stored the version.
        created_at: When the version was stored, in UTC.
    """

    __table__ = tables.templates
    # SQLite fills in inherited columns after the INSERT, too late for RETURNING.
    __mapper_args__: ClassVar[dict[str, Any]] = {"eager_defaults": False}  # type: ignore[misc]

    scene: Mapped[str]
    version: Mapped[int]
    system_prompt: Mapped[str]
    user_prompt_template: Mapped[str]
    enabled: Mapped[bool]
    syntax: Mapped[str]
    description: Mapped[str | None]
    variables: Mapped[dict[str, Any] | None]
    output_schema: Mapped[dict[str, Any] | None]
    model: Mapped[dict[str, Any] | None]
    meta: Mapped[dict[str, Any] | None]
    created_by: Mapped[str | None]
    created_at: Mapped[datetime]

    @property
    def ref(self) -> str:
        """The reference that names this version, such as `greet@3`."""
        return "{}@{}".format(*self._key())

    def render(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        """Fill in this row's texts, without reading any other row.

        Args:
            **variables: The value of each variable, by name.

        Returns:
            The rendered messages.

        Raises:
            MissingVariableError: A required variable has no value.
            TemplateError: The text is invalid, includes another scene, or is a variant's. For the
                last two, use `PromptRepository.get`.
        """
        if misplaced:
            raise values_by_position(misplaced)
        return _prompt(*self._key(), content_of(self)).render(**variables)

    def _key(self) -> tuple[str, int]:
        """Return the scene and version, with no query even after a commit has expired the row."""
        scene, version = inspect(self).identity or (self.scene, self.version)
        return scene, version

    @validates(*Content._fields)
    def _clear_for_none(self, name: str, value: Any) -> Any:
        """Turn None into the field's empty value, as `publish` does.

        SQLAlchemy would take None for "left out", which inherits an earlier version's value.
        """
        return Content._field_defaults[name] if value is None else value

    @validates("scene")
    def _check_scene(self, _: str, scene: str) -> str:
        return checked_name(scene)

    def __repr__(self) -> str:
        state = " enabled" if self.__dict__.get("enabled") else ""  # a repr must not query
        return f"<PromptTemplate {self.ref}{state}>"


@event.listens_for(PromptTemplate, "load")
@event.listens_for(PromptTemplate, "refresh")
def _keep_content(row: PromptTemplate, *_: object) -> None:
    """Keep a copy of a loaded row's content, for use after a commit has expired the row.

    A version never changes, so the copy stays right.
    """
    loaded = row.__dict__
    loaded[_CONTENT] = loaded.get(_CONTENT, {}) | {
        n: loaded[n] for n in Content._fields if n in loaded
    }


def content_of(row: PromptTemplate) -> Content:
    """Return the row's content unchecked, so that one which raw SQL wrote badly can be shown."""
    known = row.__dict__.get(_CONTENT, {}) | row.__dict__
    try:
        values = {n: known[n] if n in known else getattr(row, n) for n in Content._fields}
    except SQLAlchemyError as error:
        if not isinstance(getattr(error, "orig", error), MissingGreenlet | DetachedInstanceError):
            raise
        raise ScenebookError(
            f"The query for {row.ref!r} left out some columns, and the row cannot load them here. "
            f"Select the whole row, or use repo.get({row.ref!r})."
        ) from None
    fields = {name: value for name, value in values.items() if value is not None}
    for name in fields.keys() & JSON_FIELDS:
        fields[name] = as_json_text(fields[name])
    return Content(**fields)


@lru_cache(maxsize=256)
def _prompt(scene: str, version: int, content: Content) -> Prompt:
    """Compile one row as a `Prompt`, or raise if it needs other rows."""
    definition = Definition(scene, version, content)
    if split_variant(scene)[1]:
        raise TemplateError(
            "A variant's row alone lacks what it takes from its base. "
            f"Use repo.get({definition.ref!r}).render(...), or a Registry.",
            scene=definition.ref,
        )
    if include := next(iter(definition.parsed().includes), None):
        raise include.error(
            f"A row alone cannot include {include.ref!r}. "
            f"Use repo.get({definition.ref!r}).render(...), or a Registry."
        )
    return Prompt(LinkedVersion(definition, {}))


def has_unflushed_rows(session: Session) -> bool:
    """Return whether the session has changes to `PromptTemplate` rows that it has not sent."""
    waiting = (*session.new, *session.dirty, *session.deleted)
    return any(isinstance(row, PromptTemplate) for row in waiting)


def show_true_enabled(session: Session, scenes: set[str] | None = None) -> None:
    """Refresh `enabled` on the session's rows, which triggers change behind its back.

    The flags are read now rather than expired, because async code cannot load on access.
    """
    rows = [
        (key, row)
        for row in session.identity_map.values()
        if isinstance(row, PromptTemplate) and (key := inspect(row).identity)
        if scenes is None or key[0] in scenes
    ]
    columns = tables.templates.c
    connection = session.connection(bind_arguments={"mapper": PromptTemplate})
    names = iter({scene for (scene, _), _ in rows})
    active: dict[str, int] = {}
    while batch := list(islice(names, _BATCH)):
        query = select(columns.scene, columns.version).where(
            columns.enabled, columns.scene.in_(batch)
        )
        active |= {scene: version for scene, version in connection.execute(query)}  # noqa: C416
    for (scene, version), row in rows:
        set_committed_value(row, "enabled", active.get(scene) == version)


@event.listens_for(PromptTemplate, "before_insert")
@event.listens_for(PromptTemplate, "before_update")
@event.listens_for(PromptTemplate, "before_delete")
def _before_write(_: object, connection: Connection, row: PromptTemplate) -> None:
    """Make a flushed row part of its transaction's release, and note it for `_after_flush`."""
    session = object_session(row)
    assert session is not None
    join_release(connection)
    session.info.setdefault(_FLUSHED, set()).add((row.scene, row.version))
    if _after_flush not in session.dispatch.after_flush_postexec:
        event.listen(session, "after_flush_postexec", _after_flush)


def _after_flush(session: Session, _: object) -> None:
    """Read back the columns that triggers set on the flushed rows and their siblings."""
    flushed = session.info.pop(_FLUSHED, None)
    if not flushed:
        return
    keys = iter(flushed)
    while batch := list(islice(keys, _BATCH)):  # brings in the inherited columns
        key = tuple_(PromptTemplate.scene, PromptTemplate.version)
        scenes = PromptTemplate.scene.in_({scene for scene, _ in batch})
        session.scalars(select(PromptTemplate).where(scenes, key.in_(batch))).all()
    show_true_enabled(session, {scene for scene, _ in flushed})


@event.listens_for(Session, "do_orm_execute")
def _around_bulk_write(state: ORMExecuteState) -> Result[Any] | None:
    """Make a statement such as `update(PromptTemplate)` part of its transaction's release.

    Such a statement fires none of the mapper's events.
    """
    if state.is_select or state.bind_mapper is not PromptTemplate.__mapper__:
        return None
    session = state.session
    join_release(session.connection(bind_arguments={"mapper": PromptTemplate}))
    result = state.invoke_statement()
    show_true_enabled(session)
    return result
