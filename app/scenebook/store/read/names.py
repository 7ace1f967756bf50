"""Finds the scene that a name stands for, where a version or a label would make no sense."""

from scenebook.errors import ScenebookError
from scenebook.prompts.references import parse_reference
from scenebook.prompts.source import Source, follow_aliases


def bare_name(written: str) -> str:
    """Return the name in its stored spelling, and refuse one that has `@` and a version."""
    reference = parse_reference(written)
    if reference.selector is not None:
        raise ScenebookError(f"Name the scene alone here, as {reference.scene!r}, not {written!r}.")
    return reference.scene


def scene_of(source: Source, name: str) -> str:
    """Return the scene that a name or an alias leads to."""
    return follow_aliases(source, bare_name(name))[0]
