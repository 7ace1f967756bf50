"""Proposes which stored version is served: the active one, an alias, a label or a rollout."""

from scenebook.errors import ConflictError, ScenebookError, SceneNotFoundError
from scenebook.prompts.definition import Definition
from scenebook.prompts.metrics import checked_guard
from scenebook.prompts.references import checked_label, checked_name, parse_reference
from scenebook.prompts.source import Entry, Rollout, follow_aliases, resolve
from scenebook.store.changes.proposal import Proposal, State, number_of


def activate(proposal: Proposal, ref: str) -> Definition:
    definition = _version(proposal, ref)
    proposal.activate(definition.scene, definition)
    return definition


def rollback(proposal: Proposal, name: str) -> Definition:
    scene = scene_of(proposal, name)
    earlier = rollback_target(proposal, scene)
    if earlier is None:
        raise ConflictError(
            f"Scene {scene!r} has no earlier active version to roll back to. "
            f"Activate one by number, as in '{scene}@1', or disable the scene."
        )
    proposal.activate(scene, earlier)
    return earlier


def rollback_target(state: State, scene: str) -> Definition | None:
    active = number_of((state.entry(scene) or Entry()).active)
    numbers = (each for each in state.activations(scene).rollback_order() if each != active)
    return next(filter(None, (state.version(scene, number) for number in numbers)), None)


def disable(proposal: Proposal, name: str) -> None:
    proposal.activate(scene_of(proposal, name), None)


def set_alias(proposal: Proposal, alias: str, target: str) -> None:
    proposal.set_alias(checked_name(alias, "name for an alias"), bare_name(target))


def remove_alias(proposal: Proposal, alias: str) -> None:
    if (proposal.entry(bare_name(alias)) or Entry()).target is None:
        raise SceneNotFoundError(f"{alias!r} is not an alias. `scenebook list` shows them.")
    proposal.set_alias(bare_name(alias), None)


def set_label(proposal: Proposal, ref: str, label: str) -> None:
    name = checked_label(label)
    definition = resolve(proposal, parse_reference(ref))
    proposal.set_label(definition.scene, name, definition)


def remove_label(proposal: Proposal, scene: str, label: str) -> None:
    name = checked_label(label)
    definition = resolve(proposal, parse_reference(scene)._replace(selector=name))
    proposal.set_label(definition.scene, name, None)


def set_rollout(proposal: Proposal, ref: str, percent: float, guard: object = None) -> None:
    if isinstance(percent, bool) or not (isinstance(percent, int | float) and 0 <= percent <= 100):
        raise ScenebookError(f"A rollout's percentage is from 0 to 100, not {percent!r}.")
    candidate = _version(proposal, ref)
    if resolve(proposal, parse_reference(candidate.scene)).version == candidate.version:
        raise ConflictError(f"{candidate.ref!r} is already active. Roll out another version.")
    proposal.set_rollout(candidate.scene, Rollout(candidate, float(percent)))
    if guard is not None:
        proposal.set_guard(candidate.scene, checked_guard(guard))


def remove_rollout(proposal: Proposal, name: str) -> None:
    proposal.set_rollout(scene_of(proposal, name), None)


def bare_name(written: str) -> str:
    reference = parse_reference(written)
    if reference.selector is not None:
        raise ScenebookError(f"Name the scene alone here, as {reference.scene!r}, not {written!r}.")
    return reference.scene


def scene_of(state: State, name: str) -> str:
    return follow_aliases(state, bare_name(name))[0]


def _version(state: State, ref: str) -> Definition:
    reference = parse_reference(ref)
    if reference.selector is None:
        follow_aliases(state, reference.scene)
        raise ScenebookError(f"Name a version, as in '{ref}@2' or '{ref}@latest'.")
    return resolve(state, reference)
