"""Lists every scene for `scenebook list`, which starts fast because SQLAlchemy is not imported.

It is imported only if a scene may have a held change, or be a variant that is behind its base.
"""

from scenebook.prompts.include_search import active_texts
from scenebook.prompts.source import SceneInfo, list_scenes
from scenebook.runtime.registry import Registry, database_of, fetch_of
from scenebook.store.read.catalog import Catalog
from scenebook.store.read.scene_facts import LAST_ACTIVATIONS, may_have_pending, with_facts


def all_scenes(registry: Registry) -> list[SceneInfo]:
    """Return a summary of every scene, the same as `PromptRepository.scenes` gives."""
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
