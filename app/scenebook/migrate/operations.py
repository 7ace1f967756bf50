"""Publishes prompts and moves aliases from a revision, and takes that back."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, select

from scenebook.errors import ConflictError, ScenebookError, TemplateError
from scenebook.migrate import statements
from scenebook.migrate.runner import Runner, log
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition, locate
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import checked_name, parse_reference, split_variant
from scenebook.prompts.schemas import check_schema
from scenebook.prompts.source import Entry
from scenebook.store.changes.guard import breaking_names
from scenebook.store.changes.planned import Consent, assess
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.includers import followed_as_latest
from scenebook.store.read.seeds import (
    DECLINED,
    holds,
    is_declined,
    lost_edit_warning,
    prune_key,
    purged_field,
    read_purges,
    read_records,
    records_of,
    would_end_rollout,
    would_lose_edit,
)
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import migrations
from scenebook.template.nodes import Include, Text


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
    force: bool = False,
) -> None:
    """Make this content the scene's active version.

    The content is complete: nothing carries over. An equal version is reused. The content is held
    (stored, but not activated, with a warning) if it would undo an edit made in the database, end a
    rollout, or need something else that is held.

    Args:
        scene: The scene's name.
        revision: The id of the calling Alembic revision.
        system_prompt, user_prompt_template, syntax: The texts, and their template syntax.
        description, variables, output_schema, model, meta: As on `PromptTemplate`.
        force: Replace an edit, and end a rollout.

    Raises:
        TemplateError: The content is invalid.
        ConflictError: The text was purged from this database, or would break a scene that includes
            it.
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
    key = {"scene": scene, "revision": revision}
    with runner.release(f"Publish the prompt {scene}", "upgrade", revision):
        if runner.connection is None:
            waits, is_edited = statements.NEEDS_WHAT_IS_HELD, statements.SCENE_IS_EDITED
            is_followed = statements.IS_FOLLOWED_AS_LATEST
            if split_variant(scene)[1] and _reads_values(scene, content):
                waits += f"\n    OR {statements.BASE_IS_HELD}"
        else:
            stored = TransactionView(runner.connection)
            if equal := stored.equal_version(scene, content):
                content = equal.content  # it may space its JSON differently
            elif field := purged_field(read_purges(stored), content):
                raise ConflictError(
                    f"Revision {revision} would bring back the {field} of {scene!r}, which was "
                    "purged from this database. Take the secret out of the revision."
                )

            def publish(proposal: Proposal) -> None:
                proposal.activate(scene, proposal.add_or_reuse(scene, content))

            warnings = _warnings_unless_blocked(stored, publish)
            loses_edit = _would_lose_edit(stored, scene, content)
            waits, is_edited = _sql(warnings is None), _sql(loses_edit)
            is_held = not force and (loses_edit or would_end_rollout(stored.entry(scene), content))
            if warnings is not None and not is_held:
                lost = lost_edit_warning(stored, records_of(stored, scene), scene, content)
                _log([lost, *warnings] if lost else warnings)
            may_hold = _sql(True) in (waits, is_edited) or (stored.entry(scene) or Entry()).rollout
            is_followed = _sql(bool(may_hold) and scene in followed_as_latest(stored))
        hold = waits if force else f"{waits}\n    OR {is_edited}\n    OR {statements.ENDS_ROLLOUT}"
        runner.run(statements.NOTE_BEFORE, **key)
        runner.run(
            statements.publish(runner.dialect, hold),
            **key,
            base=split_variant(scene)[0],
            needs=_needs(scene, content),
            **content._asdict(),
        )
        for statement in (*statements.RECORD_VERSION, statements.NOTE_HOLD, statements.NOTE_AFTER):
            runner.run(statement, removed=None, **key)
        runner.run(statements.keep_latest(is_followed), **key)
        runner.warn_if(
            statements.IS_HELD,
            f"Revision {revision} stored its text of {scene!r} as held, because activating it "
            "would undo an edit, end a rollout, or need something else that is held. "
            "`scenebook doctor` says how to settle that.",
            **key,
        )
        if force:
            runner.warn_if(
                statements.DISPLACED_AN_EDIT,
                f"Revision {revision} displaces an edit of {scene!r} made in the database. "
                "The edit is still stored, and a downgrade brings it back.",
                **key,
            )


def rollback_prompt(scene: str, *, revision: str) -> None:
    """Take back what a revision did to a scene or an alias, in that revision's downgrade.

    A first version is left stored and disabled. If the name has been changed since, it is left
    alone, with a warning.

    Args:
        scene: The name of the scene or the alias.
        revision: The id of the calling Alembic revision.
    """
    scene = checked_name(scene)
    _check_revision(revision)
    runner = Runner()
    key = {"scene": scene, "revision": revision}
    with runner.release(f"Take back the change to {scene}", "downgrade", revision):
        warning = f"The downgrade of revision {revision} leaves {scene!r} alone."
        if runner.connection is not None and (
            problem := _why_not_reversible(runner.connection, scene, revision)
        ):
            log.warning("%s %s", warning, problem)
        else:
            refused = f"NOT {statements.REVERSIBLE}"
            reason = "It was held, has been changed since, or what that revision replaced is gone."
            runner.warn_if(refused, f"{warning} {reason}", **key)
            runner.run(f"{statements.LEAVE_ALONE} AND {refused}", **key)
            for statement in statements.TAKE_BACK:
                runner.run(statement, **key)
        runner.run(statements.FORGET, **key)


def set_prompt_alias(
    alias: str, target: str, *, revision: str | None = None, force: bool = False
) -> None:
    """Point an alias at a scene.

    The change is held, with a warning, if the alias was moved in the database, or if another hold
    makes the change impossible.

    Args:
        alias: The alias's name.
        target: The scene that it will stand for.
        revision: The id of the calling Alembic revision, so that `rollback_prompt` can take this
            back.
        force: Move the alias even if it was moved in the database.

    Raises:
        ConflictError: `alias` is a scene.
    """
    _point_alias(alias, checked_name(target), revision, force)


def remove_prompt_alias(alias: str, *, revision: str | None = None, force: bool = False) -> None:
    """Remove an alias, if it is there.

    The removal is held, with a warning, if the alias was moved in the database, or if an edit made
    in the database still includes the alias.

    Args:
        alias: The alias's name.
        revision: The id of the calling Alembic revision, so that `rollback_prompt` can take this
            back.
        force: Remove the alias even if it was moved in the database.

    Raises:
        ConflictError: `alias` is a scene.
    """
    _point_alias(alias, None, revision, force)


def _point_alias(alias: str, target: str | None, revision: str | None, force: bool) -> None:
    """Point an alias at `target`, or remove it for None, unless the change is held."""
    alias = checked_name(alias, "name for an alias")
    if revision is not None:
        _check_revision(revision)
    runner = Runner()
    title = f"Point the alias {alias} at {target}" if target else f"Remove the alias {alias}"
    with runner.release(title, "upgrade", revision):
        if runner.connection is None:
            waits = statements.NEEDS_WHAT_IS_HELD if target else statements.AN_EDIT_USES_THE_ALIAS
        else:
            stored = TransactionView(runner.connection)
            entry = stored.entry(alias)
            if entry and entry.target is None and not entry.deleted:
                raise ConflictError(f"{alias!r} is a scene, not an alias. Check the name.")
            warnings = _warnings_unless_blocked(stored, lambda each: each.set_alias(alias, target))
            waits = _sql(warnings is None)
            _log(warnings or ())
        steps = [
            statements.record_alias(waits if force else f"{waits} OR {statements.ALIAS_IS_EDITED}"),
            statements.NOTE_HOLD,
            statements.SET_ALIAS if target else statements.REMOVE_ALIAS,
        ]
        values = {"target": target, "needs": f"@{target}@", "removed": None if target else alias}
        if revision:
            steps = [statements.NOTE_BEFORE, *steps, statements.NOTE_AFTER]
        for step in steps:
            runner.run(step, scene=alias, revision=revision, **values)
        runner.warn_if(
            statements.IS_HELD,
            f"The change to the alias {alias!r} is held, because of an edit made in the database. "
            "`scenebook doctor` says how to settle that.",
            scene=alias,
        )


def _would_lose_edit(stored: TransactionView, scene: str, content: Content) -> bool:
    """Return whether activating this content would undo a change made in the database."""
    entry, records = stored.entry(scene), records_of(stored, scene)
    if entry is None or entry.deleted:
        return False
    # A downgrade of a first version leaves a blank record, and a pruning seed leaves a note.
    was_taken_back = scene in records and records[scene].is_blank
    if entry.active is None and (was_taken_back or prune_key(scene) in records):
        return False
    return would_lose_edit(stored, records, scene, content)


def _warnings_unless_blocked(
    stored: TransactionView, step: Callable[[Proposal], None]
) -> Sequence[str] | None:
    """Return a step's warnings, or None if an edit or a hold blocks it.

    It is blocked if it is refused here, but would pass if every deploy so far were in effect.
    Raises the refusal of a step that would fail on such a database too.
    """
    if _breaks_only_for_a_hold(stored, step):
        return None
    proposal = Proposal(stored)
    step(proposal)
    try:
        return _review(proposal)
    except ScenebookError as refusal:
        proposal = Proposal(_as_deployed(stored))
        step(proposal)
        try:
            _review(proposal)
        except ScenebookError:
            raise refusal from None
        return None


def _breaks_only_for_a_hold(stored: TransactionView, step: Callable[[Proposal], None]) -> bool:
    """Return whether a step breaks callers here, but would not if held texts were active."""
    if not (held := holds(stored)):
        return False
    here, settled = Proposal(stored), Proposal(stored)
    step(here)
    for name, record in held.items():
        if record.version and name not in here.changed:
            settled.activate(name, stored.version(name, record.version))
    failing = breaking_names(here) if settled.changed else set()
    if not failing:
        return False
    after_settling = Proposal(settled)
    step(after_settling)
    return bool(failing - breaking_names(after_settling))


def _as_deployed(stored: TransactionView) -> Proposal:
    """Return the registry as seeds and migrations alone would have left it."""
    deployed, records = Proposal(stored), read_records(stored)
    for name, record in records.items():
        entry = stored.entry(name)
        if name.startswith("@") or prune_key(name) in records:
            continue
        if record.version and (version := stored.version(name, record.version)):
            deployed.activate(name, version)
            deployed.set_rollout(name, None)
            if is_declined(entry, record):
                deployed.set_label(name, DECLINED, None)
        elif (record.target or record.held) and (entry is None or entry.target):
            deployed.set_alias(name, record.target)
    return deployed


def _needs(scene: str, content: Content) -> str:
    """Return the names that this content needs to be served, each between two @, for SQL."""
    base, selector = split_variant(scene)
    includes = Definition(scene, None, content).parsed().includes
    names = [parse_reference(each.ref).scene for each in includes]
    if selector:
        names.append(base)
    return f"@{'@'.join(names)}@"


def _reads_values(scene: str, content: Content) -> bool:
    """Return whether the content has any tag other than an include."""
    parsed = Definition(scene, None, content).parsed()
    return not all(isinstance(node, Text | Include) for node in (*parsed.system, *parsed.user))


def _sql(condition: bool) -> str:
    return "true" if condition else "false"


def _review(proposal: Proposal) -> Sequence[str]:
    """Return the guard's warnings, or raise its refusal."""
    return assess(proposal, replaying=True).check(Consent()).warnings


def _log(warnings: Sequence[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)


def _check_revision(revision: object) -> None:
    if not (isinstance(revision, str) and revision and revision.isprintable()):
        raise ScenebookError(
            f"Pass the Alembic revision's own id, as revision=revision, not {revision!r}."
        )


def _compiled(scene: str, **fields: Any) -> Content:
    """Return the fields as content, after every check that needs no database."""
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
    """Return why taking back a revision's change would break a prompt in use, or None.

    One such prompt is a later edit that includes this scene.
    """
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
        _log(_review(proposal))
    except ScenebookError as error:
        return str(error)
    return None
