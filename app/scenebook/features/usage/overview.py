"""Which scenes are used, and which are not."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, select

from scenebook.errors import ConflictError
from scenebook.prompts.references import split_variant
from scenebook.store.read.names import scene_of
from scenebook.store.read.usage import VersionUsage, former_names, read_last_used, read_usage
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import render_counts, templates
from scenebook.store.schema.upgrades import require_table


@dataclass(frozen=True, slots=True)
class UnusedScene:
    scene: str
    last_used: date | None


def usage_of(connection: Connection, name: str | None, since: date) -> list[VersionUsage]:
    """Of one scene with its variants and former names, or of all."""
    return read_usage(connection, since, _scenes(connection, name))


def unused_scenes(connection: Connection, name: str | None, since: date) -> list[UnusedScene]:
    """A base is in use while one of its variants is, since disabling it would disable them."""
    scenes, last_used = _scenes(connection, name), read_last_used(connection)
    used = {scene for scene, day in last_used.items() if day >= since}
    if not used:  # a script that disables what is listed would disable everything
        raise ConflictError(
            f"Nothing at all was counted since {since}, so there is no telling what is unused. "
            "Count with Registry(..., usage=True)."
        )
    used |= {split_variant(scene)[0] for scene in used}
    active = connection.scalars(select(templates.c.scene).where(templates.c.enabled))
    idle = (scene for scene in active if scene not in used and (not scenes or scene in scenes))
    return [UnusedScene(scene, last_used.get(scene)) for scene in sorted(idle)]


def _scenes(connection: Connection, name: str | None) -> list[str] | None:
    require_table(connection, render_counts, "Counting usage")
    if name is None:
        return None
    stored = TransactionView(connection)
    scene = scene_of(stored, name)
    scenes = [scene, *stored.variants_of(scene)]
    return [*scenes, *former_names(connection, scenes)]
