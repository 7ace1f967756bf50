"""The version that a file and the database last had in common, which merging starts from."""

from collections.abc import Sequence
from contextlib import suppress

from scenebook.errors import TemplateError
from scenebook.files.merge import lost_changes
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.store.read.cause import Cause
from scenebook.store.read.seeds import SeedRecord, base_key, is_held
from scenebook.store.read.view import TransactionView


def last_seeded(view: TransactionView, records: dict[str, SeedRecord], scene: str) -> int | None:
    """The last version that a seed brought and that was not held back."""
    record = records.get(scene, SeedRecord())
    if not is_held(view, records, scene):
        return record.version
    if base_key(scene) in records:
        return records[base_key(scene)].version
    steps = reversed(view.activations(scene).steps)  # a hold without a note: ask the history
    seeds = (number for _, number, cause in steps if Cause.read(cause).verb in ("seed", "upgrade"))
    return next(seeds, None)


def merge_base(
    view: TransactionView, records: dict[str, SeedRecord], scene: str, file: Content
) -> Definition | None:
    """What was last seeded, or a later edit that the file has already, as after a pull."""
    number = last_seeded(view, records, scene)
    base = view.version(scene, number) if number else None
    if base and base.content.same_as(file):
        return base
    active = _activated_since(view.activations(scene).steps, number if base else None)
    for edit in filter(None, (view.version(scene, each) for each in active if each)):
        with suppress(TemplateError):  # JSON that SQL wrote may be broken
            if not lost_changes(file, base.content if base else None, edit.content):
                base = edit
    return base


def _activated_since(
    steps: Sequence[tuple[int, int | None, str | None]], seeded: int | None
) -> list[int | None]:
    """The versions that became active after this one was seeded, a rollback to it included."""
    versions = [version for _, version, _ in steps]
    if seeded is None:
        return versions
    places = [at for at, version in enumerate(versions) if version == seeded]
    if not places:
        return []
    deploys = (at for at, (_, _, cause) in enumerate(steps) if Cause.read(cause).is_from_git)
    deployed = max(deploys, default=0)
    first, last = next((at for at in places if at >= deployed), places[-1]), places[-1]
    # A seed that finds its version active leaves no step, so it came at one of these places.
    # Only a newer version is surely an edit made since.
    undone = [each for each in versions[first:last] if each and each >= seeded]
    return [*undone, *versions[last:]][1:]
