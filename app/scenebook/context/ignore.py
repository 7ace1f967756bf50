"""Applies the ignore files of a workspace, as Git would."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec, Pattern

from scenebook.context.disk import Disk, UnreadableError
from scenebook.template import limits

IGNORE_FILES = (".gitignore", ".scenebookignore", ".qwenignore", ".geminiignore")


class _Rule(NamedTuple):
    """One line of an ignore file.

    A pathspec pattern also matches everything inside a folder that it matches, so `!docs` would
    bring back an ignored `docs/.env`. `name` and `depth` hold it to the entry itself.
    """

    ignores: bool
    name: Pattern
    path: Pattern | None
    depth: int | None

    def matches(self, parts: Sequence[str], slash: str) -> bool:
        return (
            self.depth in (None, len(parts))
            and bool(self.name.match_file(parts[-1] + slash))
            and (self.path is None or bool(self.path.match_file("/".join(parts) + slash)))
        )


class _IgnoreFile(NamedTuple):
    rules: Sequence[_Rule]
    folds_case: bool


class Ignores:
    """Reads each ignore file once, so one instance serves one injection."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._files: dict[tuple[str, ...], _IgnoreFile] = {}

    def hiding(self, parts: tuple[str, ...], is_folder: bool) -> str | None:
        """What hides the path, or a folder above it."""
        for end in range(1, len(parts) + 1):
            if source := self.hiding_entry(parts[:end], is_folder or end < len(parts)):
                return source
        return None

    def hiding_entry(self, parts: tuple[str, ...], is_folder: bool) -> str | None:
        """The kinds of ignore file are independent: none can bring back what another hides."""
        if parts[-1].casefold() == ".git":
            return "default"
        for name in IGNORE_FILES:
            for depth in reversed(range(len(parts))):
                source = (*parts[:depth], name)
                rules, folds_case = self._file(source)
                below = [part.lower() for part in parts[depth:]] if folds_case else parts[depth:]
                rule = next((each for each in rules if each.matches(below, "/" * is_folder)), None)
                if rule and rule.ignores:
                    return "/".join(source)
                if rule:
                    break
        return None

    def _file(self, parts: tuple[str, ...]) -> _IgnoreFile:
        if parts not in self._files:
            self._files[parts] = self._read(parts)
        return self._files[parts]

    def _read(self, parts: tuple[str, ...]) -> _IgnoreFile:
        path = self._disk.root.joinpath(*parts)
        if not path.exists() or path.is_dir():
            return _IgnoreFile((), False)
        # Without its rules, nothing can tell which of the files beside it are secret.
        unusable = UnreadableError(f"{'/'.join(parts)} is not a UTF-8 file inside the workspace")
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._disk.root):
            raise unusable
        try:
            text = self._disk.read(real, limits.MB).decode("utf-8-sig", "surrogateescape")
        except UnreadableError:
            raise unusable from None
        if "\0" in text:
            raise unusable
        # Where this finds the file, `.ENV` opens `.env` too.
        folds_case = path.with_name(path.name.upper()).exists()
        return _IgnoreFile(_rules(text.lower() if folds_case else text), folds_case)


@lru_cache(maxsize=256)
def _rules(text: str) -> Sequence[_Rule]:
    """The last line first, because it wins."""
    rules = []
    for line in reversed(text.splitlines()):
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        glob = line.removeprefix("!")
        steps = glob.removesuffix("/").split("/")
        if line.startswith("#") or not steps[-1]:
            continue
        last = "*" if steps[-1] == "**" else steps[-1]
        name = _pattern(f"/{last}{'/' * glob.endswith('/')}")
        path = _pattern(f"/{glob.removeprefix('/')}") if len(steps) > 1 else None
        depth = len(steps) - (not steps[0]) if path and "**" not in steps else None
        if name and (path or len(steps) == 1):
            rules.append(_Rule(glob == line, name, path, depth))
    return rules


def _pattern(glob: str) -> Pattern | None:
    try:
        patterns = GitIgnoreSpec.from_lines([glob]).patterns
    except ValueError:  # Git, too, passes over a line that is no pattern
        return None
    return next((each for each in patterns if each.include), None)
