"""Imported scenes as a folder of files can hold them: one version each, and no labels."""

import re
from dataclasses import replace

from scenebook.files.scene_file import SceneFile
from scenebook.formats.core.fields import plain_key
from scenebook.formats.core.history import with_include_replaced
from scenebook.prompts.content import Content

# These describe one version, and would be wrong after the file's first edit.
_STALE = ("version", "createdat", "updatedat")
_STALE_IN_REGISTRIES = (
    *(*_STALE, "created", "createdby", "user", "commitmessage"),
    *("id", "projectid", "resolutiongraph"),
)
_PINNED = re.compile(r"(?<!\\)<<#include ([^@>\n]++)@([^>\n]++)>>")


def as_plain_files(files: list[SceneFile], notes: list[str]) -> list[SceneFile]:
    """Return the scenes without history. A version included by label becomes `scene.label`."""
    labelled = {
        (file.scene, label): replace(file, scene=f"{file.scene}.{label}", content=each.content)
        for file in files
        for each in file.versions
        for label in each.labels
    }
    if with_history := sum(len(file.versions) > 1 for file in files):
        notes.append(
            f"A file holds only the live version, and {with_history} of these prompts had others. "
            "To keep those and the labels, import into a database."
        )
    waiting = list(files)
    added = {file.scene for file in files}
    plain = []
    for file in waiting:
        content = _tidy(file)
        for scene, label in dict.fromkeys(_PINNED.findall("\n".join(content.texts))):
            if (pinned := labelled.get((scene, label))) is None:
                continue
            if pinned.scene not in added:
                added.add(pinned.scene)
                waiting.append(pinned)
            content = with_include_replaced(content, f"{scene}@{label}", pinned.scene)
        plain.append(replace(file, content=content, versions=()))
    return plain


def _tidy(file: SceneFile) -> Content:
    """Return a scene's content without the metadata that describes only one version."""
    stale = _STALE_IN_REGISTRIES if file.versions else _STALE
    meta = file.content.value("meta") or {}
    kept = {key: value for key, value in meta.items() if plain_key(key) not in stale}
    return file.content.replacing(meta=kept)
