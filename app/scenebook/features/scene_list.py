"""Lists every scene. Unless one may be held or behind its base, SQLAlchemy is not imported."""

from scenebook.prompts.include_search import active_texts
from scenebook.prompts.source import SceneInfo, list_scenes
from scenebook.runtime.registry import Registry, database_of, fetch_of
from scenebook.store.read.catalog import Catalog
from scenebook.store.read.scene_facts import LAST_ACTIVATIONS, may_have_pending, with_facts


def all_scenes(registry: Registry) -> list[SceneInfo]:
    """Return what `PromptRepository.scenes` does."""
    fetch = fetch_of(registry, "Listing scenes")
    live = Catalog.load(fetch)
    activations = fetch(LAST_ACTIVATIONS.format("true"), {})
    infos = with_facts(list_scenes(live), activations, active_texts(live))
    if not may_have_pending(fetch, infos):
        return infos

    from scenebook.store.read.listing import with_pending
    from scenebook.store.transaction import read

    with read(database_of(registry, "Listing scenes")) as stored:
        return with_pending(stored, infos)
