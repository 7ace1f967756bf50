"""Finds the names that texts include, by searching them. Nothing is parsed, so it is quick."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from scenebook.prompts.content import Content
from scenebook.prompts.references import stored_spelling
from scenebook.prompts.source import Source

_NAME = re.compile(r"""[^@>"'\n]*+""")
_INCLUDE = re.compile(rf"""<<#include[\s"']*+({_NAME.pattern})""")


def including(texts: Iterable[Iterable[str]], names: Collection[str]) -> set[str]:
    """Return the scenes, from pairs of a scene and a text, that may include one of the names."""
    wanted = {_NAME.findall(name)[0].strip() for name in names}
    return {scene for scene, text in texts if not wanted.isdisjoint(included_names(text))}


def searched_text(content: Content) -> str:
    """Return a version's texts, with its scene of model settings written as one more include."""
    settings = content.settings_scene()
    return "\n".join([*content.texts, f"<<#include {settings}>>" if settings else ""])


def active_texts(source: Source) -> Iterator[tuple[str, str]]:
    """Yield each scene whose active version may include another, with its searched text."""
    for name in source.names():
        if (entry := source.entry(name)) and entry.active and entry.active.may_include():
            yield name, searched_text(entry.active.content)


def included_names(text: str, selector: str = "") -> Iterator[str]:
    """Yield the scene name in each `<<#include>>` of a text.

    With a `selector` such as `@staging`, only the names that it follows are yielded.
    """
    for found in _INCLUDE.finditer(text):
        if text.startswith(selector, found.end()):
            yield stored_spelling(unicodedata.normalize("NFC", found[1].strip()))
