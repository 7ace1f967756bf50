"""Finds the scenes that include a name, or use it for their model settings.

It searches the rows themselves, since raw SQL writes includes too.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from sqlalchemy import (
    Executable,
    Text,
    TextClause,
    bindparam,
    cast,
    literal,
    null,
    or_,
    select,
    union_all,
)

from scenebook.errors import SceneNotFoundError
from scenebook.prompts.content import Content
from scenebook.prompts.references import LATEST, stored_spelling
from scenebook.prompts.source import Source, follow_aliases
from scenebook.store.read.view import FEW_NAMES, TransactionView
from scenebook.store.schema.tables import (
    HAS_INCLUDES,
    INCLUDES_OTHERS,
    USES_SETTINGS,
    bases,
    templates,
)
from scenebook.store.schema.upgrades import has_table

_TEXT = templates.c.system_prompt + "\n" + templates.c.user_prompt_template
_MODEL = cast(templates.c.model, Text)
_NAME = re.compile(r"""[^@>"'\n]*+""")
_INCLUDE = re.compile(rf"""<<#include[\s"']*+({_NAME.pattern})""")
_UNACCENTED = re.compile(r"[ -~\u4e00-\u9fff]+")


def includers(view: TransactionView, names: Collection[str]) -> set[str]:
    """Return the scenes that have a version which may include one of the names directly.

    A variant that includes only its own base may be left out: `variants_of` finds those.
    """
    is_indexed = view.connection and has_table(view.connection, bases)  # both came with 0003
    among = INCLUDES_OTHERS if is_indexed else HAS_INCLUDES
    return including(_mentioning(view, names, among=among), names)


def active_includers(
    view: TransactionView, names: Collection[str], loaded: Source | None = None
) -> dict[str, set[str]]:
    """For each name, the scenes whose active version includes it directly.

    If the registry is `loaded` in memory, its texts are searched there, and no row is read.
    """
    if not names:
        return {}
    found: dict[str, set[str]] = {}
    texts = _active_texts(loaded) if loaded else _mentioning(view, names, only_active=True)
    for scene, text in texts:
        for name in _included_names(text):
            found.setdefault(name, set()).add(scene)
    return found


def followed_as_latest(view: TransactionView) -> set[str]:
    """The scenes that some version includes as `@latest`."""
    rows = _search(view, [f"@{LATEST}"], only_active=False)
    followed = set()
    for name in {each for _, text in rows for each in _included_names(text, f"@{LATEST}")}:
        with suppress(SceneNotFoundError):
            followed.add(follow_aliases(view, name)[0])
    return followed


def including(texts: Iterable[Iterable[str]], names: Collection[str]) -> set[str]:
    """Among pairs of a scene and a text. Nothing is parsed, so it may find too many."""
    wanted = {_NAME.findall(name)[0].strip() for name in names}
    return {scene for scene, text in texts if not wanted.isdisjoint(_included_names(text))}


def searched_text(content: Content) -> str:
    """Return a version's texts, with its scene of model settings written as one more include."""
    settings = content.settings_scene()
    return "\n".join([*content.texts, f"<<#include {settings}>>" if settings else ""])


def _active_texts(source: Source) -> Iterator[tuple[str, str]]:
    for name in source.names():
        if (entry := source.entry(name)) and entry.active and entry.active.may_include():
            yield name, searched_text(entry.active.content)


def _included_names(text: str, selector: str = "") -> Iterator[str]:
    for found in _INCLUDE.finditer(text):
        if text.startswith(selector, found.end()):
            yield stored_spelling(unicodedata.normalize("NFC", found[1].strip()))


def _mentioning(
    view: TransactionView,
    names: Collection[str],
    *,
    only_active: bool = False,
    among: TextClause = HAS_INCLUDES,
) -> list[tuple[str, str]]:
    # A text may spell an accent or a selector in another way, so only the rest is looked for.
    scenes = {name.partition("[")[0] for name in names} if len(names) <= FEW_NAMES else ()
    parts = [max(_UNACCENTED.findall(scene), key=len, default="") for scene in scenes]
    return _search(view, parts, only_active=only_active, among=among)


def _search(
    view: TransactionView,
    parts: Sequence[str],
    *,
    only_active: bool,
    among: TextClause = HAS_INCLUDES,
) -> list[tuple[str, str]]:
    """Return the scene and searched text of each version that mentions one of the parts."""
    # Some writers of JSON put a backslash before each slash.
    patterns = {f"part{at}": re.sub(r"[%_\\]", "_", part) for at, part in enumerate(parts)}
    patterns |= {f"json_{key}": pattern.replace("/", "%") for key, pattern in patterns.items()}
    return [
        (scene, searched_text(Content(text, model=model)))
        for scene, text, model in view.rows(_query(len(parts), only_active, among), patterns)
        if view.sees(scene)
    ]


@cache
def _query(parts: int, only_active: bool, among: TextClause) -> Executable:
    """Texts and settings are searched apart, so that each search can use its own index."""
    queries = []
    for query, column, prefix in (
        (select(templates.c.scene, _TEXT, cast(null(), Text)).where(among), _TEXT, ""),
        (select(templates.c.scene, literal(""), _MODEL).where(USES_SETTINGS), _MODEL, "json_"),
    ):
        tests = [column.contains(bindparam(f"{prefix}part{at}", type_=Text)) for at in range(parts)]
        narrowed = query.where(or_(*tests)) if tests else query
        queries.append(narrowed.where(templates.c.enabled) if only_active else narrowed)
    return union_all(*queries)
