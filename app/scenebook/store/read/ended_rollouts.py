"""Reads from the history which rollouts were ended by their guard metrics."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, select

from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes


class EndedRollout(NamedTuple):
    """A rollout that was ended because its guard metrics showed `version` to be worse.

    `note` gives the evidence. `is_latest` is true until someone activates a version of the scene or
    starts another rollout.
    """

    scene: str
    version: int
    release: int
    ended_at: datetime
    note: str | None
    is_latest: bool

    @property
    def evidence(self) -> str:
        """The figures of the note, without the words that lead up to them."""
        return (self.note or "").rpartition(f"{self.scene}@{self.version}, ")[2]


_LATER = changes.alias()
_SINCE = _LATER.c.scene == changes.c.scene, _LATER.c.id > changes.c.id
_ENDED = (
    select(
        *changes.c["scene", "previous_version", "release", "changed_at", "note"],
        ~exists().where(*_SINCE, _LATER.c.action.in_(("activate", "rollout"))),
    )
    .where(changes.c.action == "rollout", changes.c.cause == "guard")
    .where(
        ~exists().where(
            *_SINCE, _LATER.c.action == "activate", _LATER.c.version == changes.c.previous_version
        )
    )
    .order_by(changes.c.id)
)


def ended_rollouts(stored: TransactionView) -> dict[str, dict[int, EndedRollout]]:
    """Return the ended rollouts by scene and version, less versions activated since."""
    found: dict[str, dict[int, EndedRollout]] = {}
    for ended in map(EndedRollout._make, stored.rows(_ENDED)):
        found.setdefault(ended.scene, {})[ended.version] = ended
    return found
