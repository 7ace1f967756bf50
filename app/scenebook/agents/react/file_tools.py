"""The nine file tools. Their docstrings are what the model reads."""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic.json_schema import SkipJsonSchema

from scenebook.agents.approval import Approvals
from scenebook.agents.react import editing
from scenebook.agents.react.paths import Paths
from scenebook.agents.tools import MOST_CHARACTERS, AlreadyCut, ToolError
from scenebook.context.ignore import Ignores

_MOST_ENTRIES = 500


class FileTools:
    """The file tools of one run. `protected` is a file that may be read and never changed."""

    def __init__(self, root: Path, approvals: Approvals, protected: Path | None) -> None:
        self.paths = Paths(root, protected)
        self.changes = 0
        self._approvals = approvals
        # Each edited file as the user last knew it, so that many small cuts count as one.
        self._originals: dict[Path, str] = {}

    def all(self) -> list[Callable[..., Any]]:
        return [
            self.list_file,
            self.tree_file,
            self.read_file,
            self.create_file,
            self.search_replace,
            self.delete_file,
            self.delete_dir,
            self.get_absolute_cur_path,
            self.change_dir,
        ]

    def list_file(self, params: str = "") -> str:
        """List the current folder. params may hold -l, for type, size and time, then a folder."""
        path, long = params.strip(), False
        while path.startswith("-"):
            option, _, path = path.partition(" ")
            if not set(option[1:]) <= set("lah"):
                raise ToolError(f"There is no option {option!r}. Use -l, or none.")
            path, long = path.strip(), long or "l" in option
        entries = self.paths.visible(self.paths.existing_folder(path), self.paths.ignores())
        return _listing(map(_details if long else _name, entries))

    def tree_file(self, path: str = ".", prefix: str = "") -> str:
        """Show everything under a folder, as a tree. prefix is put before each line."""
        folder = self.paths.existing_folder(path)
        return _listing(self._tree(folder, prefix, self.paths.ignores()))

    def read_file(self, path: str, offset: int = 0) -> str:
        """Read a UTF-8 text file, after skipping offset characters."""
        if offset < 0:
            raise ToolError("offset is a number of characters, from 0.")
        text = editing.read(self.paths.existing_file(path), path, offset, MOST_CHARACTERS + 1)
        if len(text) <= MOST_CHARACTERS:
            return text
        return AlreadyCut(
            f"{text[:-1]}… [cut after {MOST_CHARACTERS:,} characters] "
            f"[read on with offset {offset + MOST_CHARACTERS}]"
        )

    async def create_file(self, path: str, file_name: str, content: str = "") -> str:
        """Create file_name in the folder path, making folders as needed. It never overwrites."""
        if not file_name.strip():
            raise ToolError("file_name is empty.")
        file = self.paths.entry(str(Path(path, file_name)))
        shown, data = self.paths.shown(file), content.encode()
        if os.path.lexists(file):
            raise ToolError(f"{shown} exists already. Change it with search_replace.")
        if self.paths.hides_others(file):
            await self._approvals.require(f"Create {shown}, which decides what the agent can see?")
        await asyncio.to_thread(_create, file, data)
        return self._changed(f"Created {shown}.")

    async def search_replace(
        self,
        path: str,
        *,
        match: str | None = None,
        replace: str | None = None,
        edits: list[editing.Edit] | None = None,
        replace_with: SkipJsonSchema[str] | None = None,
        type: editing.EditType = "replace",
    ) -> str:
        """Replace every exact match in a file. Give match and replace, or several as edits. With
        no match, replace the whole file, which the user is asked to confirm."""
        if replace is None:
            replace = replace_with
        elif replace_with is not None:
            raise ToolError("Give replace, and leave out replace_with.")
        if replace is not None and not edits:
            edits = [editing.Edit(match=match, replace=replace)]
        elif not edits or match or replace:
            raise ToolError("Give either match and replace, or edits.")
        file = self.paths.changeable(self.paths.existing_file(path))
        if file.stat().st_size > editing.MOST_BYTES:
            limit = f"{editing.MOST_BYTES:,} bytes"
            raise ToolError(f"{path!r} is too large to edit: the limit is {limit}.")
        old = await asyncio.to_thread(editing.read, file, path)
        new, count = await asyncio.to_thread(editing.apply, edits, old, path)
        shown, original = self.paths.shown(file), self._originals.setdefault(file, old)
        question = None
        if count is None:
            question = f"Replace all of {shown}?"
        elif await asyncio.to_thread(editing.loses_most, original, new):
            question = f"Remove or replace most of {shown}?"
        elif self.paths.hides_others(file):
            question = f"Edit {shown}, which decides what the agent can see?"
        if question:
            await self._approvals.require(question)
            if await asyncio.to_thread(editing.read, self.paths.existing_file(path), path) != old:
                raise ToolError(f"{path!r} changed while the user was asked. Read it again.")
            del self._originals[file]
        await asyncio.to_thread(editing.rewrite, file, new)
        matches = "match" if count == 1 else "matches"
        what = "all of" if count is None else f"{count} {matches} in"
        return self._changed(f"Replaced {what} {shown}.")

    async def delete_file(self, filename: str) -> str:
        """Delete one file. The user is asked to confirm."""
        file = self.paths.changeable(self.paths.entry(filename))
        if not file.is_symlink():
            self.paths.existing_file(filename)
        await self._approvals.require(f"Delete the file {self.paths.shown(file)}?")
        self.paths.entry(str(file)).unlink()
        return self._changed(f"Deleted {self.paths.shown(file)}.")

    async def delete_dir(self, directory: str) -> str:
        """Delete a folder and everything in it. The user is asked to confirm."""
        paths = self.paths
        folder = paths.existing_folder(directory)
        if folder == paths.root:
            raise ToolError("The root folder cannot be deleted.")
        if (paths.folder / directory).is_symlink():
            raise ToolError(f"{directory!r} is a link. Remove it with delete_file.")
        paths.changeable(folder)
        hidden = await asyncio.to_thread(list, paths.hidden_under(folder))
        if any(why.sensitive for _, why in hidden):
            raise ToolError(f"{directory!r} holds a secret file or a repository, so it must stay.")
        also = f", ignored files such as {paths.shown(hidden[0][0])} too" if hidden else ""
        shown = paths.shown(folder)
        await self._approvals.require(f"Delete the folder {shown} and everything in it{also}?")
        await asyncio.to_thread(shutil.rmtree, paths.entry(str(folder)))
        if paths.folder.is_relative_to(folder):
            paths.folder = folder.parent
        return self._changed(f"Deleted {shown}.")

    def get_absolute_cur_path(self) -> str:
        """The current folder's absolute path."""
        return str(self.paths.folder)

    def change_dir(self, path: str) -> str:
        """Change the current folder, from which relative paths start."""
        self.paths.folder = self.paths.existing_folder(path)
        return f"The current folder is {self.paths.shown(self.paths.folder)}."

    def _changed(self, report: str) -> str:
        """Count a change to the files, and return `report`."""
        self.changes += 1
        return report

    def _tree(self, folder: Path, indent: str, ignores: Ignores) -> Iterator[str]:
        """Yield an indented line for each visible entry under a folder. Dot folders stay shut."""
        try:
            entries = self.paths.visible(folder, ignores)
        except PermissionError:
            yield f"{indent}(cannot be read)"
            return
        for entry in entries:
            yield indent + (name := _name(entry))
            if name.endswith("/") and name.startswith("."):
                yield f"{indent}  (not opened)"
            elif name.endswith("/"):
                yield from self._tree(entry, indent + "  ", ignores)


def _create(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as stream:
        stream.write(data)


def _name(entry: Path) -> str:
    """Return an entry's name, with `@` after a link and `/` after a folder."""
    return entry.name + ("@" if entry.is_symlink() else "/" if entry.is_dir() else "")


def _details(entry: Path) -> str:
    """Return an entry's kind, size, time and name, for `list_file -l`."""
    facts = entry.lstat()
    kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
    kind, time = kinds.get(stat.S_IFMT(facts.st_mode), "other"), facts.st_mtime
    return f"{kind} {facts.st_size} {datetime.fromtimestamp(time):%Y-%m-%d %H:%M} {entry.name}"


def _listing(lines: Iterator[str]) -> str:
    """Join the lines of a listing, and cut it at the limit."""
    shown = list(islice(lines, _MOST_ENTRIES))
    if next(lines, None):
        shown.append(f"[cut after {_MOST_ENTRIES} entries]")
    return "\n".join(shown) or "(empty)"
