"""Adds a scene's last activation and its includers to its `SceneInfo`, without SQLAlchemy."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from scenebook.prompts.include_search import included_names
from scenebook.prompts.source import SceneInfo
from scenebook.store.read.catalog import Fetch, Row

# Rows of (scene, time, actor), for the scenes that pass the condition in the braces.
LAST_ACTIVATIONS = """SELECT scene, changed_at, actor FROM prompt_changes WHERE id IN
  (SELECT max(id) FROM prompt_changes WHERE action = 'activate' AND {} GROUP BY scene)"""
_ANY_HELD = "SELECT 1 FROM prompt_seeds WHERE held LIMIT 1"


def with_facts(
    infos: Iterable[SceneInfo], activations: Iterable[Row], texts: Iterable[tuple[str, str]]
) -> list[SceneInfo]:
    """Return the infos with `activated_at`, `activated_by` and `included_by` filled in.

    `activations` are rows of `LAST_ACTIVATIONS`, and `texts` are (scene, active text) pairs.
    """
    since = {scene: (_in_utc(at), actor) for scene, at, actor in activations}
    includers = defaultdict(set)
    for scene, text in texts:
        for name in included_names(text):
            includers[name].add(scene)
    described = []
    for info in infos:
        at, by = since.get(info.scene, (None, None)) if info.enabled else (None, None)
        own = {each for name in (info.scene, *info.aliases) for each in includers.get(name, ())}
        described.append(
            replace(info, activated_at=at, activated_by=by, included_by=tuple(sorted(own)))
        )
    return described


def may_have_pending(fetch: Fetch, infos: Iterable[SceneInfo]) -> bool:
    """Return whether any scene may have a held change, or be a variant behind its base."""
    return any(info.base for info in infos) or bool(fetch(_ANY_HELD, {}))


def _in_utc(moment: datetime | str) -> datetime:
    """Return a time from the database in UTC. SQLite gives it as text, with no zone."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
