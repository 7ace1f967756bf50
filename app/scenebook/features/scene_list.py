"""Lists and searches scenes, without importing SQLAlchemy unless one may be held or behind."""

import re
import unicodedata

from scenebook.prompts.include_search import active_texts
from scenebook.prompts.source import SceneInfo, Source, list_scenes
from scenebook.runtime.registry import Registry, database_of, fetch_of
from scenebook.store.read.catalog import Catalog
from scenebook.store.read.scene_facts import LAST_ACTIVATIONS, may_have_pending, with_facts

# A phrase between quotation marks, whose end may not have been typed yet, or else a word.
_TERM = re.compile(
    r"""["“”„«「]([^"“”„»」]*)["“”»」]?|(?<!\S)['‘]([^'’]+)['’](?!\w)|([^\s,;、"“”]+)"""
)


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


def search_scenes(live: Source, infos: list[SceneInfo], query: str) -> list[tuple[str, bool]]:
    """Return each scene that has all the query's terms, and whether its text was needed for that.

    Scenes that match by name, alias, label or description come first.
    """
    terms = ("".join(groups).strip() for groups in _TERM.findall(_folded(query)))
    if not (words := list(filter(None, terms))[:20]):
        return [(info.scene, False) for info in infos]
    found = []
    for info in infos:
        about = _folded(" ".join([info.scene, *info.aliases, *info.labels, info.description or ""]))
        left = [word for word in words if word not in about]
        entry = live.entry(info.scene) if left else None
        text = _folded(" ".join(entry.active.content.texts)) if entry and entry.active else ""
        if all(word in text for word in left):
            found.append((info.scene, bool(left)))
    return sorted(found, key=lambda match: match[1])


def _folded(text: str) -> str:
    """Return a text for comparing, without letter case, character width or extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
