"""What a recorded change reached, whoever made it, and whether that went past review.

History does not record includes, so they are read from what is served now.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select

from scenebook.errors import TemplateError
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.patterns import covers
from scenebook.prompts.references import LATEST, narrowed, parse_reference, split_variant
from scenebook.prompts.source import Entry
from scenebook.prompts.variants import inheriting
from scenebook.store.changes.assessment import reach
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.served import ServedState
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import Change
from scenebook.store.read.protection import read_protections
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import requests

# A name, and the selector by which it is read; an alias is read whatever the selector.
_Pointer = tuple[str, int | str | None]
_ALIAS = "@"


class Reach:
    """For the changes that it was made with."""

    def __init__(self, stored: TransactionView, changes: Collection[Change]) -> None:
        self._stored = stored
        self._readers: dict[_Pointer, set[str]] = defaultdict(set)
        self._broken: set[str] = set()
        state = ServedState(stored)
        for name in reach(Proposal(stored), {change.scene for change in changes}):
            if (entry := stored.entry(name)) is None:
                continue
            if entry.target is not None:
                self._add(name, self._through_aliases(entry.target, None))
            elif any(definition.may_include() for definition in entry.live()):
                for resolved in state.served(name).values():
                    if resolved.linked is None:
                        self._broken.add(name)
                    else:
                        self._add(name, self._included(state, resolved.linked))

    def of(self, change: Change) -> set[str]:
        """The names that it made serve something else. A draft reaches only `@latest` includes."""
        name, (base, selector) = change.scene, split_variant(change.scene)
        match change.action:
            case "create" | "delete":
                return self._readers[name, LATEST] | self._readers[name, change.version]
            case "label":
                return {name} | self._readers[name, change.label]
            case "alias":
                return {name, change.previous_target or name} | self._readers[name, _ALIAS]
        reached = {name, *self._heirs(change)} | self._readers[name, None]
        if selector:
            reached |= {narrowed(each, selector) for each in self._readers[base, None]}
        return reached | self._broken if change.action == "disable" else reached

    def _heirs(self, change: Change) -> Iterator[str]:
        """The variants that stop with their base, or take a setting from it that has changed."""
        names = self._stored.variants_of(change.scene)
        actives = filter(None, ((self._stored.entry(name) or Entry()).active for name in names))
        if change.action == "disable":
            yield from (each.scene for each in actives)
        elif names and change.action == "activate" and change.previous_version and change.version:
            old = self._stored.version(change.scene, change.previous_version)
            new = self._stored.version(change.scene, change.version)
            with suppress(TemplateError):  # SQL wrote settings that are not JSON
                if old and new and _differ_for(Content(), old, new):
                    yield from (
                        each.scene for each in actives if _differ_for(each.content, old, new)
                    )

    def _add(self, reader: str, pointers: Iterator[_Pointer]) -> None:
        for pointer in pointers:
            self._readers[pointer].add(reader)

    def _included(self, state: ServedState, linked: LinkedVersion) -> Iterator[_Pointer]:
        parts = state.every_part(linked)
        for written in {ref for part in parts for ref in part.includes}:
            yield from self._through_aliases(*parse_reference(written))

    def _through_aliases(self, name: str, selector: int | str | None) -> Iterator[_Pointer]:
        seen = set()
        while name not in seen and (entry := self._stored.entry(name)) and entry.target:
            seen.add(name)
            yield name, _ALIAS
            name = entry.target
        yield name, selector


def _differ_for(variant: Content, old: Definition, new: Definition) -> bool:
    return inheriting(variant, old.content) != inheriting(variant, new.content)


def mark_unreviewed(stored: TransactionView, changes: Sequence[Change]) -> list[Change]:
    """Marks those that reached a scene protected at the time, and that nobody approved."""
    patterns = read_protections(stored.connection) if changes else {}
    if not patterns:
        return list(changes)
    numbers = [change.release for change in changes]
    within = requests.c.release.between(min(numbers), max(numbers))
    approved = {release for (release,) in stored.rows(select(requests.c.release).where(within))}
    doubtful = {
        change
        for change in changes
        if change.release > min(patterns.values())
        and not (change.release in approved or Cause.read(change.cause).was_agreed)
    }
    found = Reach(stored, doubtful)

    def is_unreviewed(change: Change) -> bool:
        in_force = [pattern for pattern, after in patterns.items() if change.release > after]
        return change in doubtful and any(covers(in_force, name) for name in found.of(change))

    return [replace(each, unreviewed=True) if is_unreviewed(each) else each for each in changes]
