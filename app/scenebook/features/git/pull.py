"""Brings the database's edits into a folder of scene files. It never writes to the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scenebook.errors import TemplateError
from scenebook.features.git.status import SceneStatus
from scenebook.files.merge import mark_conflicts, merge_contents
from scenebook.files.rewrite import rewrite_scene_file
from scenebook.files.saving import FilePlaces, changed_file_bytes, new_file_bytes, write_files
from scenebook.files.scene_file import SceneFile
from scenebook.files.text import read_text, unify_line_ends
from scenebook.prompts.content import Content
from scenebook.store.read.history import Change

Result = Literal["created", "updated", "merged", "conflict", "skipped"]


@dataclass(frozen=True, slots=True)
class Pulled:
    """The result of pulling one scene into its file.

    `before` and `after` are the file's text, and `edits` the database's changes. `reason` says what
    is left for the user to do.
    """

    scene: str
    result: Result
    path: Path | None
    edits: tuple[Change, ...]
    before: str = ""
    after: str = ""
    reason: str | None = None


def pull_scenes(
    scenes: Sequence[SceneStatus], folder: Path, *, syntax: str | None = None, dry_run: bool = False
) -> list[Pulled]:
    """Write the database's edits into the files, and return a result for each such scene."""
    places = FilePlaces(folder)
    texts: dict[Path, bytes] = {}
    results = []
    for each in scenes:
        if each.state in ("same", "file ahead", "file only") or each.file_was_deleted:
            continue
        try:
            if each.active is None or (each.obstacle and not (each.file and each.base)):
                raise TemplateError(str(each.obstacle))
            if each.file and each.file.origin:
                path = Path(each.file.origin.file)
                before = read_text(path)
                result, after = _merge(each, each.file.content, each.active.content, before, syntax)
                data = changed_file_bytes(path, after)
            else:
                result, before, path = "created", "", places.claim(each.scene)
                data = _new_file(each, each.active.content, syntax)
        except TemplateError as error:
            results.append(Pulled(each.scene, "skipped", None, each.edits, reason=error.reason))
            continue
        after = unify_line_ends(data.decode().removeprefix("\ufeff"))
        if after == before:
            result = "skipped"
        else:
            texts[path] = data
        results.append(Pulled(each.scene, result, path, each.edits, before, after, each.obstacle))
    if texts and not dry_run:
        write_files(folder, texts)
    return results


def _merge(
    scene: SceneStatus, file: Content, active: Content, text: str, syntax: str | None
) -> tuple[Result, str]:
    """Merge the active version into a file's `text`. Return the result and the new text."""
    merged = merge_contents(scene.base.content if scene.base else None, file, active)

    def rewritten(content: Content) -> str:
        return rewrite_scene_file(text, SceneFile(scene.scene, content, scene.aliases), syntax)

    if not merged.is_clean:
        return "conflict", mark_conflicts(rewritten(merged.ours), rewritten(merged.theirs))
    return "merged" if scene.state == "both" else "updated", rewritten(merged.ours)


def _new_file(scene: SceneStatus, content: Content, syntax: str | None) -> bytes:
    """Return the bytes of a file for a scene that only the database has."""
    file = SceneFile(scene.scene, content, scene.aliases)
    data = new_file_bytes(file)
    # A new file leaves out the default syntax, which `syntax` would then replace.
    return rewrite_scene_file(data.decode(), file, syntax).encode() if syntax else data
