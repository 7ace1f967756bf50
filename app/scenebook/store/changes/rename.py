"""Proposes that an alias become a scene, carrying on from the scene that it led to."""

from sqlalchemy import select

from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.usage_rollouts import read_guard
from scenebook.store.schema.tables import templates


def alias_into_scene(proposal: Proposal, alias: str) -> str:
    """The versions keep their numbers and labels, so `alias@2` still means what it did.

    Returns the scene that they were copied from.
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
        proposal.set_guard(alias, read_guard(proposal.stored.connection, scene))
    return scene


def scene_into_alias(proposal: Proposal, scene: str, target: str) -> None:
    """For a scene whose versions have been copied to the target."""
    for definition in proposal.stored.versions(scene):
        proposal.remove(definition)
    proposal.set_alias(scene, target)
