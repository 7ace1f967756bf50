"""Exports active versions, and overwrites only what the database could bring back."""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import select

from scenebook.files.export import Exported, export_scenes, unmet_includes
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.references import Reference
from scenebook.prompts.source import list_scenes, resolve
from scenebook.store.db.database import Database, Target
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes
from scenebook.store.transaction import read


def export_database(
    url: Target, folder: Path, names: Collection[str], *, force: bool, dry_run: bool
) -> tuple[list[Exported], list[str]]:
    """Write the active version of the named scenes, or of all, as files in `folder`.

    Returns a result for each scene, and warnings. Without `force`, a file is overwritten only if
    the database has a version with its content.
    """
    with Database(url) as database, read(database, consistent=True) as stored:
        stored.load()
        wanted = {resolve(stored, Reference(name)).scene for name in names}
        scenes = [each for each in list_scenes(stored) if not names or each.scene in wanted]
        files = [
            SceneFile(each.scene, resolve(stored, Reference(each.scene)).content, each.aliases)
            for each in scenes
            if each.enabled
        ]
        results = export_scenes(
            files, folder, lambda _, present: force or _has_had(stored, present), dry_run=dry_run
        )
        disabled = (each.scene for each in scenes if not each.enabled)
        warnings = [f"{scene!r} is disabled, and so is not exported." for scene in disabled]
        exported = [file for file, result in zip(files, results, strict=True) if result.path]
        warnings += (
            f"{scene!r} includes {ref!r}, which no file holds, so the folder seeds only a database "
            "that has it. `scenebook dump` keeps versions and labels."
            for scene, ref in unmet_includes(exported, partial=bool(names))
        )
        return results, warnings


def _has_had(stored: TransactionView, file: SceneFile | None) -> bool:
    """Return whether the database has stored a file's content and each of its aliases."""
    if file is None or not stored.equal_version(file.scene, file.content):
        return False
    aliases = select(changes.c.id).filter_by(action="alias").limit(1)
    return all(stored.rows(aliases.filter_by(scene=alias)) for alias in file.aliases)
