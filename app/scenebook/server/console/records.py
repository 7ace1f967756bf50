"""The console's way to the repository."""

from collections.abc import Iterator
from contextlib import contextmanager

from scenebook.errors import ScenebookError, TemplateError
from scenebook.features.history import Release, read_releases
from scenebook.prompts.content import Content
from scenebook.prompts.linker import Linker
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import Reference, checked_name
from scenebook.prompts.source import follow_aliases, resolve
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.proposal import number_of, rollback_target
from scenebook.store.read.history import last_releases
from scenebook.store.read.listing import count_newer, read_numbers
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read

_NEARBY = 50  # versions offered to choose from, on each side of the one in view


class Records:
    """One transaction, for reading."""

    def __init__(self, stored: TransactionView) -> None:
        self.stored = stored

    def scene_of(self, name: str) -> str:
        """The scene that a name or an alias leads to. SQL can make names that we would refuse."""
        is_stored = "\0" not in name and self.stored.entry(name)
        return follow_aliases(self.stored, name if is_stored else checked_name(name))[0]

    def is_deleted(self, name: str) -> bool:
        """Whether only its history is left."""
        if "\0" in name or ((entry := self.stored.entry(name)) and not entry.deleted):
            return False
        return bool(last_releases(self.stored, frozenset([name]), 1, None))

    def is_deleted_version(self, scene: str, number: int) -> bool:
        return not self.stored.version(scene, number) and number <= self.stored.last_number(scene)

    def active(self, scene: str) -> int:
        """0 when no version is active."""
        entry = self.stored.entry(scene)
        return (number_of(entry.active) if entry else None) or 0

    def content(self, scene: str, number: int) -> Content:
        return resolve(self.stored, Reference(scene, number)).content

    def prompt(self, scene: str, number: int) -> Prompt:
        return Prompt(Linker(self.stored).link(resolve(self.stored, Reference(scene, number))))

    def fault(self, scene: str, number: int) -> str | None:
        """Why a version does not compile: SQL wrote it, or what it includes has gone."""
        try:
            self.prompt(scene, number)
        except TemplateError as error:
            return str(error)
        return None

    def newest(self, scene: str) -> int:
        return read_numbers(self.stored, scene, 0, 1)[0]

    def numbers_near(self, scene: str, number: int, *others: int | None) -> list[int]:
        """Versions to choose from, newest first: this one's neighbours, the newest, and others."""
        skip = max(count_newer(self.stored, scene, number) - _NEARBY, 0)
        nearby = read_numbers(self.stored, scene, skip, 2 * _NEARBY + 1)
        chosen = {*nearby, self.newest(scene), self.active(scene), *others}
        return sorted(filter(None, chosen), reverse=True)

    def rollback_target(self, scene: str) -> int | None:
        return number_of(rollback_target(self.stored, scene))

    def latest_release(self, number: int | None, scene: str | None) -> Release | None:
        """That release, unless a later one has changed the scene; or, with None, anything."""
        names = frozenset([scene]) if scene else None
        if not number or last_releases(self.stored, names, 1, None) > [number]:
            return None
        return next(iter(read_releases(self.stored, None, [number])), None)


def name_fault(scene: str) -> str | None:
    """Why the library would not store a version under this name."""
    try:
        usual = checked_name(scene)
    except ScenebookError as error:
        return str(error)
    return None if usual == scene else f"The library spells it {usual!r}."


@contextmanager
def reading(prompts: Registry) -> Iterator[Records]:
    with read(database_of(prompts, "The console")) as stored:
        yield Records(stored)
