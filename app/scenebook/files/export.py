"""Writes scenes as a folder of scene files that seeds back to the same content."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scenebook.errors import TemplateError
from scenebook.files.folders import read_scene_file, scene_paths
from scenebook.files.rewrite import rewrite_scene_file, says_the_same
from scenebook.files.saving import FilePlaces, changed_file_bytes, new_file_bytes, write_files
from scenebook.files.scene_file import SceneFile
from scenebook.files.text import read_text
from scenebook.prompts.references import LATEST, stored_spelling


@dataclass(frozen=True, slots=True)
class Exported:
    """What an export did with one scene.

    `result` is `created`, `updated`, `unchanged`, `held` or `skipped`. `reason` explains a skip.
    """

    scene: str
    path: Path | None
    result: str
    reason: str = ""


def export_scenes(
    files: Sequence[SceneFile],
    folder: Path,
    may_replace: Callable[[str, SceneFile | None], bool],
    *,
    dry_run: bool = False,
) -> list[Exported]:
    """Write each scene to its file in a folder, and return what was done with each.

    An existing file with other content is held, unless `may_replace(scene, file)` is true; `file`
    is None if it cannot be read. A replaced file keeps its comments and layout. Other files in the
    folder are left alone.
    """
    texts: dict[Path, bytes] = {}
    results = {}
    places = FilePlaces(folder)
    # A variant's file may spell its selector in another order or case.
    named = scene_paths(folder) if folder.is_dir() else ()
    respelt = {stored_spelling(name): path for name, path in named if stored_spelling(name) != name}
    # Of two names that differ only in case, the one in lower case gets the file.
    for file in sorted(files, key=lambda file: file.scene.swapcase()):
        try:
            path = respelt.get(file.scene) or places.claim(file.scene)
            result, text = _exported(file, path, may_replace)
        except TemplateError as error:
            results[file.scene] = Exported(file.scene, None, "skipped", error.reason)
            continue
        results[file.scene] = Exported(file.scene, path, result)
        if text:
            texts[path] = text
    if not dry_run:
        write_files(folder, texts)
    return [results[file.scene] for file in files]


def unmet_includes(files: Sequence[SceneFile], *, partial: bool) -> Iterator[tuple[str, str]]:
    """Yield (scene, reference) for each include that the exported files cannot satisfy.

    Such an include names a version, a label, or a scene that is not among the files. A `partial`
    export goes beside other files, so a missing scene does not count then.
    """
    names = {name for file in files for name in (file.scene, *file.aliases)}
    for file in files:
        try:
            includes = file.definition().parsed().includes
        except TemplateError:
            continue  # written by SQL; the file is how it gets mended
        for ref in dict.fromkeys(node.ref for node in includes):
            scene, _, selector = ref.partition("@")
            if selector not in ("", LATEST) or not (partial or scene in names):
                yield file.scene, ref


def _exported(
    file: SceneFile, path: Path, may_replace: Callable[[str, SceneFile | None], bool]
) -> tuple[str, bytes | None]:
    """Return the `Exported.result` for one scene, and the bytes to write, if any."""
    if not os.path.lexists(path):
        return "created", new_file_bytes(file)
    try:
        present = read_scene_file(file.scene, path)
    except TemplateError:
        present = None
    if present and says_the_same(present, file):
        return "unchanged", None
    if not may_replace(file.scene, present):
        return "held", None
    if present is None:
        return "updated", new_file_bytes(file)
    return "updated", changed_file_bytes(path, rewrite_scene_file(read_text(path), file))
