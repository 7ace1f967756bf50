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
    """One line of an ignore file, as a pattern for each step of a path. None stands for `**`.

    A whole pathspec pattern also matches everything inside a folder that it matches, so `!docs`
    would bring back a `docs/.env` that an outer file ignores.
    """

    ignores: bool
    folders_only: bool
    steps: Sequence[Pattern | None]
    name: Pattern

    def matches(self, parts: Sequence[str], is_folder: bool) -> bool:
        if (self.folders_only and not is_folder) or not self.name.match_file(parts[-1]):
            return False
        last = len(parts) - 1
        reached = {0}
        for step in self.steps:
            if step is None:
                reached = set(range(min(reached, default=last + 1), last + 1))
            else:
                reached = {at + 1 for at in reached if at < last and step.match_file(parts[at])}
        return last in reached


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
                rule = next((each for each in rules if each.matches(below, is_folder)), None)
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
        path = glob.removesuffix("/")
        if line.startswith("#") or not path:
            continue
        steps = path.removeprefix("/").split("/") if "/" in path else ["**", path]
        if steps[-1] == "**":
            steps.append("*")
        patterns = {step: _pattern(step) for step in steps if step != "**"}
        if all(patterns.values()) and (name := patterns[steps[-1]]):
            above = [patterns.get(step) for step in steps[:-1]]
            rules.append(_Rule(glob == line, glob.endswith("/"), above, name))
    return rules


def _pattern(step: str) -> Pattern | None:
    try:
        patterns = GitIgnoreSpec.from_lines([f"/{step}"]).patterns
    except ValueError:  # Git, too, passes over a line that is no pattern
        return None
    return next((each for each in patterns if each.include), None)
