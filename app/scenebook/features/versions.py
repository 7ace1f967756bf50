"""Lists the stored versions of every scene, without loading their texts."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from scenebook.prompts.source import Entry
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.schema.tables import templates
from scenebook.store.transaction import read


@dataclass(frozen=True, slots=True)
class VersionSummary:
    version: int
    created_at: datetime
    meta: Any


@dataclass(frozen=True, slots=True)
class SceneVersions:
    """A scene's versions, oldest first. `entry` says which are active or labelled."""

    name: str
    entry: Entry | None
    versions: list[VersionSummary]


def list_scene_versions(registry: Registry, scene: str | None = None) -> list[SceneVersions]:
    """Return every scene's versions, or those of one `scene`, sorted by name."""
    columns = templates.c
    query = select(columns.scene, columns.version, columns.created_at, columns.meta)
    versions = defaultdict(list)
    with read(database_of(registry, "Listing versions")) as stored:
        stored.load()
        for name, *summary in stored.rows(query.order_by(columns.version)):
            if scene in (None, name) and stored.sees(name):
                versions[name].append(VersionSummary(*summary))
        return [
            SceneVersions(name, stored.entry(name), versions[name]) for name in sorted(versions)
        ]
