"""Follows a folder of scene files."""

import time
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from scenebook.errors import StoreError, TemplateError
from scenebook.files.folders import (
    PACKS,
    Location,
    clash_of,
    find_source,
    read_scene_file,
    scene_paths,
)
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition, Parsed
from scenebook.prompts.references import stored_spelling
from scenebook.prompts.source import Entries, Entry
from scenebook.runtime.upstream import State, Upstream

# A file system's clock is coarse, so a file this young may change again under the same stamp.
_SETTLED_NS = 2_000_000_000


class FileDefinition(Definition):
    """The version that a file holds; or, with an `error`, a stand-in for an unreadable file."""

    __slots__ = ("error", "front_matter")
    error: TemplateError | None
    front_matter: Any

    def parsed(self) -> Parsed:
        if self.error:
            raise self.error.with_traceback(None)
        return super().parsed()


class _File(NamedTuple):
    """A file as it was last read. It is read again when its `stamp` differs, or is None."""

    stamp: tuple[int, ...] | None
    definition: FileDefinition
    aliases: tuple[str, ...]


class FolderUpstream(Upstream):
    """The upstream of a Registry on a folder.

    With `stands_in`, each file answers for every version number and label of its scene.
    """

    def __init__(
        self, folder: Location, syntax: str | None, *, reload: bool, stands_in: bool = False
    ) -> None:
        self._stands_in = stands_in
        self._root = find_source(folder).absolute()
        self._syntax = None if self._root.parent == PACKS else syntax
        self._files: dict[str, _File] = {}
        self._reading: Path | None = None
        self.name = f"the folder {folder}"
        self.inline = not reload

    def read(self, known: State | None) -> State | None:
        self._reading = self._root
        if not self._root.exists():
            raise StoreError(f"The folder {self._root} is gone. Put it back.")
        files = {scene: self._file(scene, *paths) for scene, paths in self._paths().items()}
        self._reading = None
        earlier, self._files = self._files, files
        changed = [
            scene
            for scene in earlier.keys() | files.keys()
            if scene not in earlier
            or scene not in files
            or earlier[scene].definition is not files[scene].definition
        ]
        if known and not changed:
            return None
        entries = {
            scene: Entry(file.definition, stands_in=self._stands_in)
            for scene, file in files.items()
        }
        for scene, file in files.items():
            for alias in file.aliases:
                entries.setdefault(alias, Entry(target=scene))
        return State(Entries(entries), changed if known else ())

    def pending(self) -> object:
        return self._reading

    def _paths(self) -> dict[str, list[Path]]:
        """Return the files of each scene.

        There may be several, as `[locale=pt_BR]` and `[locale=pt-BR]` spell the same name.
        """
        paths: dict[str, list[Path]] = {}
        for scene, path in scene_paths(self._root):
            paths.setdefault(stored_spelling(normalize("NFC", scene)), []).append(path)
        return paths

    def _file(self, scene: str, path: Path, *others: Path) -> _File:
        """Read a scene's file, or reuse the last reading if the file is unchanged."""
        self._reading = path
        earlier = self._files.get(scene)
        stamp = None if others else _stamp(path)
        if earlier and stamp and earlier.stamp == stamp:
            return earlier
        try:
            file = read_scene_file(scene, path, self._syntax)
            for other in others:
                if clash := clash_of(file, read_scene_file(scene, other, self._syntax)):
                    raise clash
        except TemplateError as error:
            definition = FileDefinition(scene, None, Content(), "files")
            definition.error, definition.front_matter = error, {}
            aliases = earlier.aliases if earlier else ()
        else:
            definition = FileDefinition(scene, None, file.content, "files", file.origin)
            definition.error, definition.front_matter = None, file.front_matter
            aliases = file.aliases
        if earlier and _compared_fields(earlier.definition) == _compared_fields(definition):
            definition = earlier.definition
        return _File(stamp, definition, aliases)


def _compared_fields(definition: FileDefinition) -> tuple[object, ...]:
    return definition.content, definition.front_matter, str(definition.error)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Return figures that change with the file, or None if it is missing or too new to tell."""
    try:
        stat = path.stat()
    except OSError:
        return None
    settled = time.time_ns() - stat.st_ctime_ns > _SETTLED_NS
    return (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if settled else None
