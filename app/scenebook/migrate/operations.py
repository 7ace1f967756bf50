"""Publishes prompts and moves aliases from a revision, and takes that back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, select

from scenebook.errors import ConflictError, ScenebookError, TemplateError
from scenebook.migrate import statements
from scenebook.migrate.runner import Runner, log
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition, locate
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import checked_name
from scenebook.prompts.schemas import check_schema
from scenebook.prompts.source import Entry
from scenebook.store.changes.planned import Consent, assess
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.seeds import purged_field, read_purges
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import migrations


def publish_prompt(
    scene: str,
    *,
    revision: str,
    system_prompt: str = "",
    user_prompt_template: str = "",
    syntax: str = "angle",
    description: str | None = None,
    variables: dict[str, Any] | None = None,
    output_schema: dict[str, Any] | None = None,
    model: dict[str, Any] | None = None,
    meta: dict[str, Any] | None = None,
) -> None:
    """Make this content the scene's active version. `revision` is the calling revision's id.

    The content is complete: nothing carries over. An equal version is reused. An edit made in
    the database is displaced, with a warning, and stays stored.
    """
    scene = checked_name(scene)
    _check_revision(revision)
    content = _compiled(
        scene,
        system_prompt=system_prompt,
        user_prompt_template=user_prompt_template,
        syntax=syntax,
        description=description,
        variables=variables,
        output_schema=output_schema,
        model=model,
        meta=meta,
    )
    runner = Runner()
    with runner.release(f"Publish the prompt {scene}", "upgrade", revision):
        if runner.connection is not None:
            proposal = Proposal(TransactionView(runner.connection))
            definition = proposal.add_or_reuse(scene, content)
            proposal.activate(scene, definition)
            field = purged_field(read_purges(proposal.stored), content)
            if field and proposal.is_new(definition):
                raise ConflictError(
                    f"Revision {revision} would bring back the {field} of {scene!r}, which was "
                    "purged from this database. Take the secret out of the revision."
                )
            _review(proposal)
            content = definition.content  # an equal version may space its JSON differently
        with _noted(runner, scene, revision):
            runner.run(statements.publish(runner.dialect), scene=scene, **content._asdict())
        runner.warn_if(
            statements.DISPLACED_AN_EDIT,
            f"Revision {revision} displaces an edit of {scene!r} made in the database. "
            "The edit is still stored, and a downgrade brings it back.",
            scene=scene,
            revision=revision,
        )


def rollback_prompt(scene: str, *, revision: str) -> None:
    """Take back what this revision did to a scene or an alias.

    A first version is left stored and disabled. If the name has been changed since, it is left
    alone, with a warning.
    """
    scene = checked_name(scene)
    _check_revision(revision)
    runner = Runner()
    key = {"scene": scene, "revision": revision}
    with runner.release(f"Take back the change to {scene}", "downgrade", revision):
        warning = f"The downgrade of revision {revision} leaves {scene!r} alone."
        if runner.connection is not None and (
            fault := _why_not_reversible(runner.connection, scene, revision)
        ):
            log.warning("%s %s", warning, fault)
        else:
            refused = f"NOT {statements.REVERSIBLE}"
            reason = "It has been changed since, or what that revision replaced is gone."
            runner.warn_if(refused, f"{warning} {reason}", **key)
            runner.run(f"{statements.LEAVE_ALONE} AND {refused}", **key)
            for statement in statements.TAKE_BACK:
                runner.run(statement, **key)
        runner.run(statements.FORGET, **key)


def set_prompt_alias(alias: str, target: str, *, revision: str | None = None) -> None:
    """Point an alias at a scene. Given `revision`, `rollback_prompt` can take this back."""
    _point_alias(alias, checked_name(target), revision)


def remove_prompt_alias(alias: str, *, revision: str | None = None) -> None:
    """Remove an alias, if it is there. Given `revision`, `rollback_prompt` can take this back."""
    _point_alias(alias, None, revision)


def _point_alias(alias: str, target: str | None, revision: str | None) -> None:
    alias = checked_name(alias, "name for an alias")
    if revision is not None:
        _check_revision(revision)
    runner = Runner()
    title = f"Point the alias {alias} at {target}" if target else f"Remove the alias {alias}"
    with runner.release(title, "upgrade", revision):
        if runner.connection is not None:
            proposal = Proposal(TransactionView(runner.connection))
            entry = proposal.entry(alias)
            if entry and entry.target is None and not entry.deleted:
                raise ConflictError(f"{alias!r} is a scene, not an alias. Check the name.")
            proposal.set_alias(alias, target)
            _review(proposal)
        with _noted(runner, alias, revision):
            statement = statements.SET_ALIAS if target else statements.REMOVE_ALIAS
            runner.run(statement, scene=alias, target=target)


def _review(proposal: Proposal) -> None:
    for warning in assess(proposal, replaying=True).check(Consent()).warnings:
        log.warning("%s", warning)


@contextmanager
def _noted(runner: Runner, name: str, revision: str | None) -> Iterator[None]:
    """The change inside counts as a seed and, given a revision, can be taken back."""
    if revision:
        runner.run(statements.NOTE_BEFORE, scene=name, revision=revision)
    yield
    if revision:
        runner.run(statements.NOTE_AFTER, scene=name, revision=revision)
    runner.run(statements.COUNT_AS_SEEDED, scene=name)


def _check_revision(revision: object) -> None:
    if not (isinstance(revision, str) and revision and revision.isprintable()):
        raise ScenebookError(
            f"Pass the Alembic revision's own id, as revision=revision, not {revision!r}."
        )


def _compiled(scene: str, **fields: Any) -> Content:
    """Checks all that can be checked without a database, which leaves out includes."""
    try:
        content = Content().replacing(**fields)
        definition = Definition(scene, None, content)
        if not definition.parsed().includes:
            LinkedVersion(definition, {})
        if content.output_schema is not None:
            check_schema(content.output_schema)
    except TemplateError as error:
        raise locate(error, scene, None) from None
    return content


def _why_not_reversible(connection: Connection, name: str, revision: str) -> str | None:
    """Why going back would break a prompt in use, such as a later edit that includes this one."""
    noted = connection.execute(select(migrations).filter_by(revision=revision, scene=name)).first()
    proposal = Proposal(TransactionView(connection))
    entry = proposal.entry(name) or Entry()
    if noted is None or (noted.version, noted.target) != (number_of(entry.active), entry.target):
        return None
    if noted.version is None:
        proposal.set_alias(name, noted.previous_target)
    elif noted.previous_version is None:
        proposal.activate(name, None)
    elif previous := proposal.version(name, noted.previous_version):
        proposal.activate(name, previous)
    try:
        _review(proposal)
    except ScenebookError as error:
        return str(error)
    return None
