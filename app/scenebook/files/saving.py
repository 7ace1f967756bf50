"""Saves scene files: chooses their paths, encodes them, and never leaves one half written."""

import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from scenebook.errors import ScenebookError, TemplateError
from scenebook.files.matching import Matcher
from scenebook.files.rewrite import NO_FILE_HOLDS_IT, says_the_same
from scenebook.files.scene_file import SceneFile, format_scene_file, parse_scene_file
from scenebook.prompts.references import checked_name, folded_path, path_problem
from scenebook.template import limits

_WAY_OUT = "Give the scene another name."
_LINE_END = re.compile(r"(\r\n|\r|\n)")
_BOM = "\ufeff"


class FilePlaces:
    """Gives each scene a path in a folder that collides with no other, even ignoring case."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listed: set[str] = set()
        self._taken: dict[str, str] = {}

    def claim(self, scene: str) -> Path:
        """Reserve and return the path of a scene's file, or raise TemplateError with the reason."""
        try:
            if checked_name(scene) != scene:
                raise TemplateError(f"Its name is not in Unicode's NFC form. {_WAY_OUT}")
        except ScenebookError as error:  # SQL may have written any name
            raise TemplateError(str(error)) from None
        parts = f"{scene}.md".split("/")
        if problem := path_problem(scene):
            raise TemplateError(f"It cannot be a file, because {problem}. {_WAY_OUT}")
        self._take(parts)
        path = self._folder.joinpath(*parts)
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._folder)):
            raise TemplateError(f"A link leads {str(path)!r} out of the folder. Remove the link.")
        return path

    def _take(self, parts: Sequence[str]) -> None:
        """Reserve a path and its folders, or raise if one collides with another spelling."""
        parent = ""
        for number, part in enumerate(parts, 1):
            self._list(parent)
            is_folder = number < len(parts)
            path = parent + part + ("/" if is_folder else "")
            other = self._taken.setdefault(folded_path(path.removesuffix("/")), path)
            if other != path:
                raise TemplateError(
                    f"Its path {path!r} collides with {other!r}, at least on Windows and macOS. "
                    + _WAY_OUT
                )
            parent = path

    def _list(self, parent: str) -> None:
        """Reserve the names that already exist in a subfolder, the first time it is used."""
        if parent in self._listed:
            return
        self._listed.add(parent)
        try:
            entries = sorted((self._folder / parent).iterdir())
        except OSError:
            return  # not there yet; any other cause shows when writing
        for entry in entries:
            path = (
                parent + unicodedata.normalize("NFC", entry.name) + ("/" if entry.is_dir() else "")
            )
            self._taken.setdefault(folded_path(path.removesuffix("/")), path)


def new_file_bytes(file: SceneFile) -> bytes:
    """Return the bytes of a new scene file, or raise if they would not read back the same."""
    try:
        text = format_scene_file(file.content, file.aliases)
    except RecursionError:
        raise TemplateError("Its data nests too deep for a file. Flatten it.") from None
    data = _within_limit(text.encode())
    if not says_the_same(parse_scene_file("scene", text, "scene.md"), file):
        raise TemplateError(NO_FILE_HOLDS_IT)
    return data


def changed_file_bytes(path: Path, text: str) -> bytes:
    """Encode a file's new text, keeping its byte-order mark and each unchanged line's ending."""
    written = path.read_bytes().decode()
    pieces = _LINE_END.split(written.removeprefix(_BOM))
    old, old_ends, new = pieces[::2], pieces[1::2], text.split("\n")
    usual = Counter(old_ends or ["\n"]).most_common(1)[0][0]
    ends = [usual] * len(new)
    for run in Matcher().runs(old, new):
        if run.same:
            ends[run.new] = [*old_ends[run.old], usual][: len(new[run.new])]
    lines = (line + end for line, end in zip(new, [*ends[:-1], ""], strict=True))
    mark = _BOM if written.startswith(_BOM) else ""
    return _within_limit((mark + "".join(lines)).encode())


def _within_limit(data: bytes) -> bytes:
    if len(data) > limits.TEMPLATE_BYTES:
        raise TemplateError(
            f"Its file would be over the limit of {limits.TEMPLATE_BYTES // limits.MB} MB. "
            "Shorten it."
        )
    return data


def write_files(folder: Path, texts: dict[Path, bytes]) -> None:
    """Write the files through temporary ones, so that a full disk leaves the old files whole."""
    drafts: dict[Path, Path] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for named, text in texts.items():
            path = named.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{uuid4().hex}.tmp")
            if path.exists():  # a private file stays private, also while it is written
                drafts[path].touch(0o600)
            drafts[path].write_bytes(text)
            if path.exists():
                shutil.copymode(path, drafts[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise ScenebookError(
            f"Cannot write to {str(folder)!r}: {error.strerror}. Choose another folder."
        ) from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
