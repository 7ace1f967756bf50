"""Proposes that an alias become a scene, or a scene an alias."""

from sqlalchemy import select

from scenebook.errors import ConflictError, quoted
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.usage import read_guard_metrics
from scenebook.store.schema.tables import templates


def alias_into_scene(proposal: Proposal, alias: str) -> str:
    """Turn an alias into a copy of the scene that it leads to, and return that scene's name.

    The versions keep their numbers and labels, so `alias@2` still means what it did.
    """
    scene, entry = follow_aliases(proposal, alias)
    made = select(templates.c.version, templates.c.created_by, templates.c.created_at)
    authorship = {
        number: {"created_by": author, "created_at": time}
        for number, author, time in proposal.stored.rows(made.filter_by(scene=scene))
    }
    proposal.changed[alias] = Entry()
    copies = {
        each.version: proposal.put_copy(
            Definition(alias, each.version, each.content), **authorship[each.version]
        )
        for each in proposal.stored.versions(scene)
    }
    proposal.activate(alias, copies.get(number_of(entry.active)))
    for label, definition in entry.labels.items():
        proposal.set_label(alias, label, copies[definition.version])
    if entry.rollout:
        candidate = copies[entry.rollout.candidate.version]
        proposal.set_rollout(alias, entry.rollout._replace(candidate=candidate))
        proposal.set_guard_metrics(alias, read_guard_metrics(proposal.stored.connection, scene))
    return scene


def replace_with_alias(proposal: Proposal, scene: str, target: str) -> None:
    """Delete the scene's versions, which history keeps, and make its name an alias."""
    entry = proposal.entry(scene) or Entry()
    if entry.labels or entry.rollout:
        what = f"the labels {quoted(entry.labels)}" if entry.labels else "a rollout"
        raise ConflictError(
            f"{scene!r} has {what}, which an alias cannot keep. Remove that first, so that no "
            "caller gets another text unawares."
        )
    if entry.target is None and proposal.version(scene, None):
        proposal.warnings.append(
            f"The versions of {scene!r} are now only in its history. A number, as in "
            f"'{scene}@1', means that version of {target!r}."
        )
    scene_into_alias(proposal, scene, target)


def scene_into_alias(proposal: Proposal, scene: str, target: str) -> None:
    """Remove all of a scene's versions, even unwritten ones, and point its name at `target`."""
    definition = proposal.version(scene, None)
    while definition:
        proposal.remove(definition)
        definition = proposal.highest(scene, (definition.version or 0) - 1)
    proposal.set_alias(scene, target)
