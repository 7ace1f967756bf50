"""Proposes a new version."""

from collections.abc import Mapping
from typing import Any

from scenebook.errors import ConflictError, ScenebookError, TemplateError
from scenebook.files.lint import malformed_tags, meant_for_another_syntax
from scenebook.prompts import credentials
from scenebook.prompts.content import IGNORE_KEY, TEXT_FIELDS, Content, ignored_rules
from scenebook.prompts.definition import Definition, Origin, locate
from scenebook.prompts.linker import Linker
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.store.changes.proposal import Proposal, State, number_of
from scenebook.store.read.seeds import purged_field, read_purges


def propose_publish(
    proposal: Proposal,
    scene: str,
    fields: Mapping[str, Any],
    activate: bool,
    expect: int | None,
    origin: Origin | None = None,
) -> Definition:
    """Add a version made of these fields, and return it. Fields left out carry over.

    If the content equals the active version's, nothing is added, and that version is returned.
    """
    entry = proposal.entry(scene)
    if entry and entry.target is not None:
        scene, entry = follow_aliases(proposal, scene)
    check_expected(proposal, scene, expect)
    active = (entry or Entry()).active
    base = active or (_inherited_from(proposal, scene) if entry else None)
    try:
        content = (base.content if base else Content()).replacing(**fields)
        if not (base or fields.keys() & TEXT_FIELDS or _needs_no_text(scene, content)):
            raise TemplateError("A new scene needs a system_prompt or a user_prompt_template.")
    except TemplateError as error:
        raise locate(error, scene, None) from None
    wording = content.texts, content.syntax
    rewritten = base is not None and wording != (base.content.texts, base.content.syntax)
    # A draft in the default syntax gets only the warning that a new scene would.
    is_plain_draft = not activate and content.syntax == "angle"
    if base and rewritten and "syntax" not in fields and not is_plain_draft:
        _check_inherited_syntax(Definition(scene, None, content), base)
    definition = Definition(scene, proposal.last_number(scene) + 1, content, origin=origin)
    if rewritten and content.variables and "variables" not in fields:
        definition = _without_unused_declarations(proposal, definition)
        content = definition.content
    if active and active.content.same_as(content):
        return active
    _refuse_empty(proposal, scene, content)
    _refuse_purged(proposal, scene, content, active)
    proposal.put(definition)
    if activate:
        proposal.activate(scene, definition)
    return definition


def check_expected(state: State, scene: str, expect: int | None) -> None:
    """Raise unless version `expect` is active. 0 expects none, and None checks nothing."""
    active = number_of((state.entry(scene) or Entry()).active)
    if expect is not None and expect != (active or 0):
        now = f"version {active} is active" if active else "no version is active"
        raise ConflictError(
            f"Scene {scene!r} has changed: you expected {f'version {expect}' if expect else 'none'}"
            f", and {now}. Look at the change, then try again."
        )


def _needs_no_text(scene: str, content: Content) -> bool:
    """Return whether a version holds model settings, or takes its text from a parent."""
    return bool(content.model) or Definition(scene, None, content).extends


def _refuse_empty(proposal: Proposal, scene: str, content: Content) -> None:
    """Refuse a version with no text, unless it holds model settings or is only a fragment."""
    if _needs_no_text(scene, content) or any(text.strip() for text in content.texts):
        return
    is_meant = "empty-scene" in ignored_rules(content.value("meta") or {})
    if not (is_meant or proposal.includers({split_variant(scene)[0]})):
        raise ScenebookError(
            f"Both messages are empty. Write at least one of them. If {scene!r} is meant to be "
            f"empty, put `{IGNORE_KEY}: [empty-scene]` in its `meta`."
        )


def _refuse_purged(
    proposal: Proposal, scene: str, content: Content, active: Definition | None
) -> None:
    """Refuse to bring purged text back, unless it is already served or is said to be no secret."""
    purges = read_purges(proposal.stored, content)
    if purges and active:
        purges -= read_purges(proposal.stored, active.content)
    if field := purged_field(purges, content):
        said = f"The {field} of {scene!r} holds text that was purged before."
        if credentials.RULE not in ignored_rules(content.value("meta") or {}):
            raise ConflictError(
                f"{said} Take the secret out. If this text holds none, put `{IGNORE_KEY}: "
                f"[{credentials.RULE}]` in the scene's `meta`."
            )
        proposal.warnings.append(said)


def _check_inherited_syntax(definition: Definition, base: Definition) -> None:
    """Raise if a new text has placeholders that the syntax inherited from `base` would not fill."""
    if found := meant_for_another_syntax(definition, base):
        syntax = base.content.syntax
        raise TemplateError(
            f"{found.written} would go out unfilled, because {base.ref!r} has the {syntax} syntax "
            f"and this version inherits it. Say which is meant: syntax={found.syntax!r} to fill "
            f"it, or syntax={syntax!r} to keep it as text.",
            scene=definition.scene,
        )


def _inherited_from(proposal: Proposal, scene: str) -> Definition | None:
    """Return the version from which a scene with no active one inherits fields.

    That is the version last active, as for an INSERT, or else the newest draft.
    """
    numbers = (*proposal.activations(scene).newest_first(), None)
    return next(filter(None, (proposal.version(scene, number) for number in numbers)), None)


def _without_unused_declarations(proposal: Proposal, definition: Definition) -> Definition:
    """Return the version without the inherited declarations of variables that it no longer uses."""
    if malformed_tags(definition):  # one of them may be the use, and be mended in the next version
        return definition
    used = Linker(proposal).link(definition).variables
    declared = definition.content.value("variables") or {}
    if declared.keys() <= used.keys():
        return definition  # which is parsed already
    kept = {name: declared[name] for name in declared if name in used}
    content = definition.content.replacing(variables=kept)
    return Definition(definition.scene, definition.version, content, origin=definition.origin)
