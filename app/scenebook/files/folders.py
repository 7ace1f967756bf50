"""Finds and reads the scene files of folders and packs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from scenebook.errors import ScenebookError, TemplateError, did_you_mean
from scenebook.files.scene_file import SceneFile, parse_scene_file
from scenebook.files.text import read_text
from scenebook.prompts.source import Entry

Location: TypeAlias = str | os.PathLike[str]

PACKS = Path(__file__).parent.parent / "packs"


class Loaded(NamedTuple):
    """The scene files that could be read, and an error for each problem found."""

    files: list[SceneFile]
    problems: list[TemplateError]


def is_pack(source: object) -> bool:
    """Return whether a source names a built-in pack, as `pack:react` does."""
    return isinstance(source, str) and source.startswith("pack:")


def find_source(source: Location) -> Path:
    """Return the folder or single file that `pack:NAME` or a path names, or raise."""
    if isinstance(source, str) and is_pack(source):
        packs = sorted(f"pack:{pack.name}" for pack in PACKS.iterdir() if pack.is_dir())
        if source not in packs:
            raise ScenebookError(
                f"There is no {source!r}.{did_you_mean(source, packs)} "
                f"The packs are {', '.join(packs)}."
            )
        return PACKS / source.removeprefix("pack:")
    if not isinstance(source, str | os.PathLike):
        raise ScenebookError(f"A source is a path or pack:NAME, each given apart, not {source!r}.")
    path = Path(source)
    if not path.exists():
        raise ScenebookError(
            f"{str(path)!r} does not exist. Give a folder of scene files, one .md file, "
            "or pack:NAME."
        )
    return path


def scene_paths(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the scene name and path of each `.md` file in a folder, or of one file."""
    if not root.is_dir():
        yield root.stem, root
        return
    for path in visible_files(root):
        if path.name.lower().endswith(".md"):
            yield "/".join(path.parts[len(root.parts) :])[:-3], path


def visible_files(root: Path) -> Iterator[Path]:
    """Yield every file under a folder that is not hidden, in order. Links are followed once."""

    def refuse(error: OSError) -> None:
        raise TemplateError(f"Cannot read this folder: {error.strerror}.", file=error.filename)

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        parent = Path(folder)
        yield from filter(Path.is_file, (parent / name for name in sorted(names) if name[0] != "."))


def read_scene_file(
    scene: str, path: Path, syntax: str | None = None, group: str | None = None
) -> SceneFile:
    """Read and parse one scene file. `syntax` applies if its front matter names none."""
    text = read_text(path)
    if not text.strip():  # far likelier a failed save than a prompt
        raise TemplateError("This file is empty. Write a prompt in it.", file=str(path))
    return parse_scene_file(scene, text, str(path), syntax, group)


def load_sources(
    sources: Iterable[Location | SceneFile],
    syntax: str | None = None,
    *,
    may_be_empty: bool = False,
    skip_empty_files: bool = False,
    name: str | None = None,
) -> Loaded:
    """Read the scene files of all the sources, collecting errors instead of raising the first.

    `name` replaces the folders' own names as their `SceneFile.group`, by which a later seed
    recognises them.
    """
    files: list[SceneFile] = []
    problems: list[TemplateError] = []
    for source in sources:
        if isinstance(source, SceneFile):
            files.append(source)
            continue
        root = find_source(source)
        packed = root.parent == PACKS
        # Only the folder's own name, since its place changes from one deploy to the next.
        group = str(source) if packed else name or (folder_name(root) if root.is_dir() else None)
        paths = list(scene_paths(root))
        if not (paths or may_be_empty):
            problems.append(TemplateError("This folder has no .md files.", file=str(root)))
        for scene, path in paths:
            try:
                if not skip_empty_files or read_text(path).strip():
                    file = read_scene_file(scene, path, None if packed else syntax, group)
                    files.append(replace(file, lone_path=path) if path is root else file)
            except TemplateError as error:
                problems.append(error)
    return _without_clashes(files, problems)


def folder_name(folder: Path) -> str:
    """Return a folder's own name, also when it is given as `.` or through a link."""
    return Path(os.path.abspath(folder)).name  # noqa: PTH100  (resolving would follow links)


def clash_of(first: SceneFile, file: SceneFile) -> TemplateError | None:
    """Return an error if two files for one scene differ, or None if they agree."""
    if (first.content, first.aliases) == (file.content, file.aliases):
        return None
    other = first.origin.file if first.origin else "another source"
    return file.error(f"Scene {file.scene!r} is also in {other}. Keep one.")


def _without_clashes(files: list[SceneFile], problems: list[TemplateError]) -> Loaded:
    """Keep one file for each scene, and add a problem for each clash of scenes or aliases."""
    kept: dict[str, SceneFile] = {}
    for file in files:
        if clash := clash_of(kept.setdefault(file.scene, file), file):
            problems.append(clash)
    owners = {name: name for name in kept}
    for file in kept.values():
        for alias in file.aliases:
            if alias in owners:
                taken = "a scene" if alias in kept else f"an alias of {owners[alias]!r}"
                problems.append(file.error(f"{alias!r} is already {taken}. Rename it.", "aliases"))
            owners.setdefault(alias, file.scene)
    return Loaded(list(kept.values()), problems)


def entries_of(files: Iterable[SceneFile], source: str = "files") -> dict[str, Entry]:
    """Return an `Entry` for each scene and alias of these files, by name.

    As an `override` or a `fallback`, a file answers for every version and label of its scene.
    """
    stands_in = source != "files"
    entries = {}
    for file in files:
        entries[file.scene] = Entry(file.definition(source), stands_in=stands_in)
        for alias in file.aliases:
            entries.setdefault(alias, Entry(target=file.scene))
    return entries
