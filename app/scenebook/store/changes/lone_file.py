"""Finds the scene that a file is, when it is named without its folder."""

import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from scenebook.errors import ConflictError
from scenebook.files.folders import folder_name, is_pack
from scenebook.prompts.content import Content
from scenebook.prompts.source import Entry
from scenebook.store.changes.proposal import State
from scenebook.store.read.seeds import SeedRecord, folder_key, merge_base, read_records
from scenebook.store.read.view import TransactionView


class Placed(NamedTuple):
    """The scene and the source that a file is taken to belong to.

    `doubt` says why the stored scene of that name may have nothing to do with the file.
    """

    scene: str
    source: str
    doubt: str | None = None


def place_file(state: State, records: dict[str, SeedRecord], path: Path) -> Placed:
    """Work out a file's scene and source from its path and the folders seeded before.

    prompts/sales/refund.md is `sales/refund` if a folder called `prompts` has been seeded. Failing
    that, it is the longest such name that exists, or else `refund`.
    """
    whole = Path(os.path.abspath(path))  # noqa: PTH100  (resolving would follow links)
    readings = [
        Placed(_name(whole.relative_to(folder)), folder_name(folder)) for folder in whole.parents
    ]
    sources = {record.source for record in records.values()}
    folders = {
        source: records.get(folder_key(source), SeedRecord(target=source)).target
        for source in sorted(filter(None, sources))
    }
    seeded = [
        each._replace(source=source)
        for each in readings
        for source, folder in folders.items()
        if folder == each.source
    ]
    its_own = [
        each for each in seeded if records.get(each.scene, SeedRecord()).source == each.source
    ]
    existing = [each for each in reversed(readings[1:]) if _exists(state, each.scene)]
    if found := its_own or seeded or existing:
        return found[0]
    bare = readings[0]
    if not _exists(state, bare.scene) or len(path.parts) == 1:
        return bare
    owner = records.get(bare.scene, SeedRecord()).source
    if owner and not is_pack(owner):
        return bare._replace(doubt=f"was seeded from {owner!r}, and {path} is not in that folder")
    is_nested = not path.is_absolute() and len([part for part in path.parts if part != ".."]) > 2
    if is_nested or any((folder / path.name).is_file() for folder in whole.parents[1:3]):
        return bare._replace(doubt=f"exists, and {path} may as well be {readings[1].scene!r}")
    return bare


def scene_of_file(stored: TransactionView, path: Path) -> str:
    """Return the scene that a file is, or raise if that is in doubt."""
    scene, _, doubt = place_file(stored, read_records(stored), path)
    if doubt:
        raise ConflictError(
            f"Which scene is this file? {scene!r} {doubt}. Say so with `--scene NAME`."
        )
    return scene


def seeded_base(stored: TransactionView, path: Path, scene: str, content: Content) -> str | None:
    """Return the version that a scene's own file was written from, or None for any other file."""
    records = read_records(stored)
    if (record := records.get(scene)) is None:
        return None
    placed = place_file(stored, records, path)
    if placed.scene != scene or record.source not in (None, placed.source):
        return None
    base = merge_base(stored, records, scene, content)
    return base.ref if base else None


def _name(relative: Path) -> str:
    return unicodedata.normalize("NFC", relative.with_suffix("").as_posix())


def _exists(state: State, name: str) -> bool:
    return not (state.entry(name) or Entry(deleted=True)).deleted
