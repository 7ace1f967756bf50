"""Which paths the file tools may use: those under the root that a template could read too."""

import os
from collections.abc import Iterator
from pathlib import Path

from scenebook.agents.tools import ToolError
from scenebook.context.disk import Disk
from scenebook.context.ignore import IGNORE_FILES, Hidden, Ignores


class Paths:
    """Resolves the paths of one run, and raises ToolError for one outside the root or hidden.

    `folder` is the current folder. `protected` is the audit log, which may be read and never
    changed.
    """

    def __init__(self, root: Path, protected: Path | None) -> None:
        self.folder = self.root = root
        self._protected = protected

    def entry(self, path: str) -> Path:
        """Resolve a path that need not exist. A link at its end is not followed."""
        written = self.folder / path
        if written.name == "..":
            return self._resolve(path)
        return self._allowed(written.parent.resolve() / written.name, path)

    def existing_file(self, path: str) -> Path:
        if not (file := self._resolve(path)).is_file():
            raise ToolError(f"{path!r} {'is not a file' if file.exists() else 'does not exist'}.")
        return file

    def existing_folder(self, path: str) -> Path:
        if not (folder := self._resolve(path)).is_dir():
            why = "is not a folder" if folder.exists() else "does not exist"
            raise ToolError(f"{path!r} {why}.")
        return folder

    def changeable(self, path: Path) -> Path:
        """Return `path`, or raise ToolError if it is the audit log or a folder above that."""
        if self._protected and path.exists():
            # By identity, since a file system may ignore letter case.
            places = (self._protected, *self._protected.parents)
            if any(place.exists() and place.samefile(path) for place in places):
                raise ToolError("The audit log cannot be changed or deleted.")
        return path

    def hides_others(self, file: Path) -> bool:
        """Return whether a file is an ignore file, such as .gitignore."""
        return file.name.casefold() in IGNORE_FILES

    def ignores(self) -> Ignores:
        """Return the ignore rules as they are on disk now."""
        return Ignores(Disk(self.root))

    def visible(self, folder: Path, ignores: Ignores) -> list[Path]:
        return [entry for entry in sorted(folder.iterdir()) if not self._hiding(entry, ignores)]

    def hidden_under(self, folder: Path) -> Iterator[tuple[Path, Hidden]]:
        """Yield each hidden file or folder under `folder`, with the reason."""
        ignores = self.ignores()
        for parent, folders, files in os.walk(folder):
            for entry in (Path(parent, name) for name in sorted([*folders, *files])):
                if hidden := self._hiding(entry, ignores):
                    yield entry, hidden

    def shown(self, path: Path) -> str:
        """Return a path as messages give it: quoted, and relative to the root."""
        return repr(path.relative_to(self.root).as_posix())

    def _hiding(self, entry: Path, ignores: Ignores) -> Hidden | None:
        return ignores.hiding_entry(entry.relative_to(self.root).parts, entry.is_dir())

    def _resolve(self, path: str) -> Path:
        """Return an allowed path with every link followed, so that none leads out of the root."""
        return self._allowed((self.folder / path).resolve(), path)

    def _allowed(self, found: Path, path: str) -> Path:
        """Return `found`, the resolved form of `path`, unless it is outside the root or hidden."""
        if not found.is_relative_to(self.root):
            raise ToolError(f"{path!r} is outside the root folder, which the tools cannot leave.")
        if hidden := self.ignores().hiding(self.folder / path):
            raise ToolError(f"{path!r} is hidden from the tools: {hidden.reason}.")
        return found
