"""Gives the content of a file or a folder of the workspace."""

import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from scenebook.context.disk import Disk, NotContentError, UnreadableError, printable
from scenebook.context.ignore import Ignores
from scenebook.context.result import InjectionResult, RefusedError

FOLDER_ENTRIES = 10_000
PATH_LENGTH = 4096
_NAMES_IN_A_MARK = 20


def locate(root: Path, written: str) -> Path:
    """Return a path with `..` and links resolved, or raise RefusedError if it leaves `root`."""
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


def read_path(disk: Disk, written: str, cap: int, placeholder: str | None) -> InjectionResult:
    """Return the content of the file or folder that a template names.

    `cap` bounds the bytes of a file, and of a folder's files together. A path that cannot be read
    gives `placeholder`, or with none raises RefusedError.
    """
    return _PathReader(disk, cap).read(written, placeholder)


class _PathReader:
    """Collects the content of one file or folder, and notes the files that are left out."""

    def __init__(self, disk: Disk, cap: int) -> None:
        self._disk = disk
        self._root = disk.root
        self._cap = self._room = cap
        self._ignores = Ignores(disk)
        self._result = InjectionResult()
        self._lost: list[str] = []

    def read(self, written: str, placeholder: str | None) -> InjectionResult:
        """Return the content at a path. An unreadable one gives `placeholder`, or else raises."""
        path = locate(self._root, written)
        try:
            if not written:
                raise UnreadableError("the path is empty")
            if os.path.realpath(path, strict=True) != str(path):
                raise UnreadableError("its links cannot be resolved")
            if hidden := self._ignores.hiding(self._root / written):
                self._note(written, hidden.reason)
                if not placeholder:
                    self._lost.append(written)
            elif path.is_dir():
                self._folder(path)
            else:
                self._file(path)
        except (OSError, UnreadableError) as error:
            if placeholder is None:
                raise RefusedError(
                    f"Cannot use {written[:300]!r}: {_reason(error)}. Correct the path or the file."
                ) from None
            self._add_problem(written, error)
            self._result.pieces = [placeholder]
        else:
            self._mark_the_gaps()
        return self._result

    def _note(self, name: str, reason: str) -> None:
        self._result.notices.append(f"{name!r} was left out: {reason}.")

    def _add_problem(self, name: str, error: Exception) -> None:
        self._result.add_problem(f"{name[:300]!r} was left out: {_reason(error)}.")

    def _mark_the_gaps(self) -> None:
        """List the missing files in the text, so that a model does not take a part for all."""
        if self._lost:
            names = ", ".join(map(printable, self._lost[:_NAMES_IN_A_MARK]))
            more = len(self._lost) - _NAMES_IN_A_MARK
            if more > 0:
                names += f", and {more:,} more"
            self._start_paragraph(f"[left out: {names}]")

    def _start_paragraph(self, text: str) -> None:
        if pieces := self._result.pieces:
            ends_line = isinstance(pieces[-1], str) and pieces[-1].endswith("\n")
            pieces.append("\n" if ends_line else "\n\n")
        pieces.append(text)

    def _file(self, path: Path, heading: str | None = None) -> None:
        """Add a file's content, under `heading` if it is one of a folder's files."""
        content, size, hit = self._disk.content(path, self._cap)
        if size > self._room:
            raise UnreadableError(
                f"it would take the folder over the limit of {self._cap:,} bytes (max_file_bytes)"
            )
        self._room -= size
        self._result.cache_hits += hit
        if heading is not None:
            self._start_paragraph(f"--- {printable(heading)} ---\n")
        if content:
            self._result.pieces.append(deepcopy(content))

    def _folder(self, folder: Path) -> None:
        """Add a folder's files, depth first and by name.

        There is no recursion, because folders nest without limit.
        """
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
            except NotContentError as error:  # any folder may hold these, even with `strict`
                self._note(name, str(error))
                self._lost.append(name)
            except (OSError, UnreadableError) as error:
                self._add_problem(name, error)
                self._lost.append(name)
        raise UnreadableError(
            f"it holds more than {FOLDER_ENTRIES:,} entries; name a smaller folder, or ignore some"
        )

    def _entry(self, name: str, path: Path) -> list[Iterator[Path]]:
        """Add a file unless it is hidden. For a folder, return its entries to visit."""
        is_link, is_folder = path.is_symlink(), path.is_dir()
        if hidden := self._ignores.hiding_entry(tuple(name.split("/")), is_folder):
            self._note(name, hidden.reason)
        elif is_link and is_folder:
            raise NotContentError("links to folders are not followed")
        elif is_folder:
            return [_entries(path)]
        elif not is_link:
            self._file(path, name)
        elif not (target := Path(os.path.realpath(path, strict=True))).is_relative_to(self._root):
            raise UnreadableError("it is a link that leads outside the workspace")
        elif hidden := self._ignores.hiding(target):
            self._note(name, hidden.reason)
        else:
            self._file(target, name)
        return []


def _reason(error: Exception) -> str:
    """Return the words that complete "The file was left out: ..." for an error."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "there is no such file in the workspace"
    return f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)


def _entries(folder: Path) -> Iterator[Path]:
    return iter(sorted(folder.iterdir(), key=lambda path: path.name))
