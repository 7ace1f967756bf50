"""Finds the callers whose requests a scene's model would refuse after a change, and not before."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from scenebook.errors import TemplateError
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Choice, Linker
from scenebook.prompts.providers.refusals import ModelRefusal, model_refusal
from scenebook.prompts.references import split_variant
from scenebook.prompts.variants import ranked
from scenebook.store.changes.served import ServedState


class VersionInState(NamedTuple):
    """A version, in the state of the registry that gives it its shared settings."""

    state: ServedState
    linked: LinkedVersion


def uses_shared_settings(linked: LinkedVersion) -> bool:
    """Return whether a version, or any part of it, takes model settings from another scene."""
    return bool(linked.links) and any(part.own.parsed().settings for part in linked.parts())


def any_refusal(version: VersionInState, alternatives: Iterable[LinkedVersion]) -> str | None:
    """Return why some caller's request would raise, in at least one API."""
    for part in _choices(alternatives):
        if refusal := _refusal(version, part):
            return _reason(refusal, part)
    return None


def new_refusal(
    new: VersionInState, earlier: list[VersionInState], alternatives: Iterable[LinkedVersion]
) -> str | None:
    """Return why some caller's request would raise, if it did not with any `earlier` version.

    `alternatives` are the variants and rollout candidates that some callers get as a part.
    """
    for part in _choices(alternatives):
        if refusal := _refusal(new, part):
            had = [_refusal(version, part) for version in earlier]
            if any(each and each.in_every_api == refusal.in_every_api for each in had):
                continue
            # The callers of a new scene can still choose the Responses API.
            if earlier or refusal.in_every_api:
                return _reason(refusal, part)
    return None


def _reason(refusal: ModelRefusal, part: LinkedVersion | None) -> str:
    return f"with {part.ref!r}, {refusal.reason}" if part else refusal.reason


def _choices(alternatives: Iterable[LinkedVersion]) -> list[LinkedVersion | None]:
    """Return None for the usual caller, and one alternative for each different set of settings."""
    with_settings = (part for part in alternatives if part.definition.content.model)
    ordered = sorted(with_settings, key=lambda part: part.ref)
    return [None, *{part.definition.content.model: part for part in ordered}.values()]


def _refusal(version: VersionInState, part: LinkedVersion | None) -> ModelRefusal | None:
    """Return why the model would refuse the version, as served to the callers who get `part`."""
    state, linked = version
    if part is not None:
        where = ranked(split_variant(part.definition.scene)[1])
        choice = Choice(state.variants, where, lambda each: each.candidate.ref == part.ref, {})
        with suppress(TemplateError):  # the guard's other checks report it
            linked = Linker(state.state, choice=choice).link(linked.own)
    return model_refusal(linked)
