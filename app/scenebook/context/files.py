"""Gives the content of a file or a folder of the workspace."""

import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from scenebook.context.disk import Disk, NotContentError, UnreadableError, printable
from scenebook.context.ignore import Ignores
from scenebook.context.outcome import Outcome, RefusedError

FOLDER_ENTRIES = 10_000
PATH_LENGTH = 4096


def locate(root: Path, written: str) -> Path:
    """The path with `..` and links resolved. Raises RefusedError if it is not under `root`."""
    if len(written) > PATH_LENGTH:
        raise RefusedError(f"The path is over the limit of {PATH_LENGTH} characters.")
    try:
        # realpath gives up at a loop of links, and may leave others unresolved behind it.
        path = Path(os.path.realpath(os.path.realpath(root / written)))
    except ValueError:
        raise RefusedError(f"{written[:200]!r} holds a character that no path can.") from None
    if not path.is_relative_to(root):
        raise RefusedError(
            f"{written[:200]!r} leads outside the workspace {str(root)!r}. Move the file into "
            "it, or choose a wider root."
        )
    return path


def read_path(disk: Disk, written: str, placeholder: str, cap: int) -> Outcome:
    """`cap` bounds the bytes of a file, and of a folder's files together."""
    return _Reading(disk, cap).read(written, placeholder)


class _Reading:
    def __init__(self, disk: Disk, cap: int) -> None:
        self._disk = disk
        self._root = disk.root
        self._cap = self._room = cap
        self._ignores = Ignores(disk)
        self._outcome = Outcome()

    def read(self, written: str, placeholder: str) -> Outcome:
        path = locate(self._root, written)
        try:
            if not written:
                raise UnreadableError("the path is empty")
            if os.path.realpath(path, strict=True) != str(path):
                raise UnreadableError("its links cannot be resolved")
            # A link is hidden by its own name as well as by its target's.
            named = Path(os.path.normpath(self._root / written))
            if not any(self._is_hidden(written, each, path.is_dir()) for each in (named, path)):
                if path.is_dir():
                    self._folder(path)
                else:
                    self._file(path)
        except (OSError, UnreadableError) as error:
            self._leave_out(written, error)
            self._outcome.pieces = [placeholder]
        return self._outcome

    def _is_hidden(self, name: str, path: Path, is_folder: bool) -> bool:
        if not path.is_relative_to(self._root):
            return False
        source = self._ignores.hiding(path.relative_to(self._root).parts, is_folder)
        if source:
            self._note(name, f"it is ignored by {source}")
        return source is not None

    def _note(self, name: str, reason: str) -> None:
        self._outcome.notices.append(f"{name!r} was left out: {reason}.")

    def _leave_out(self, name: str, error: Exception) -> None:
        reason = str(error)
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            reason = "there is no such file in the workspace"
        elif isinstance(error, OSError):
            reason = f"it cannot be read ({error.strerror})"
        self._outcome.fault(f"{name[:300]!r} was left out: {reason}.")

    def _file(self, path: Path, heading: str | None = None) -> None:
        content, size, hit = self._disk.content(path, self._cap)
        if size > self._room:
            raise UnreadableError(
                f"it would take the folder over the limit of {self._cap:,} bytes (max_file_bytes)"
            )
        self._room -= size
        self._outcome.cache_hits += hit
        pieces = self._outcome.pieces
        if heading is not None:
            if pieces:
                ends_line = isinstance(pieces[-1], str) and pieces[-1].endswith("\n")
                pieces.append("\n" if ends_line else "\n\n")
            pieces.append(f"--- {printable(heading)} ---\n")
        if content:
            pieces.append(deepcopy(content))

    def _folder(self, folder: Path) -> None:
        """Depth first and by name, with a stack of its own because folders nest without limit."""
        pending = [_entries(folder)]
        for _ in range(FOLDER_ENTRIES + 1):
            path = None
            while pending and (path := next(pending[-1], None)) is None:
                pending.pop()
            if path is None:
                return
            name = path.relative_to(self._root).as_posix()
            try:
                pending += self._entry(name, path)
            except NotContentError as error:  # any folder may hold these, so they are no fault
                self._note(name, str(error))
            except (OSError, UnreadableError) as error:
                self._leave_out(name, error)
        raise UnreadableError(
            f"it holds more than {FOLDER_ENTRIES:,} entries; name a smaller folder, or ignore some"
        )

    def _entry(self, name: str, path: Path) -> list[Iterator[Path]]:
        """Add a file, or return what a folder holds."""
        is_link, is_folder = path.is_symlink(), path.is_dir()
        if source := self._ignores.hiding_entry(tuple(name.split("/")), is_folder):
            self._note(name, f"it is ignored by {source}")
        elif is_link and is_folder:
            self._note(name, "links to folders are not followed")
        elif is_folder:
            return [_entries(path)]
        elif not is_link:
            self._file(path, name)
        elif not (target := Path(os.path.realpath(path, strict=True))).is_relative_to(self._root):
            raise UnreadableError("it is a link that leads outside the workspace")
        elif not self._is_hidden(name, target, is_folder=False):
            self._file(target, name)
        return []


def _entries(folder: Path) -> Iterator[Path]:
    return iter(sorted(folder.iterdir(), key=lambda path: path.name))
