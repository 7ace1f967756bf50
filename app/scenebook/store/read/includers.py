"""Finds the scenes that include a name, or use it for their model settings.

It searches the rows themselves, since raw SQL writes includes too.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from sqlalchemy import (
    Connection,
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
from scenebook.prompts.include_search import included_names, including, searched_text
from scenebook.prompts.references import LATEST
from scenebook.prompts.source import follow_aliases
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
_INDEXED = "scenebook_includers_are_indexed"
_UNACCENTED = re.compile(r"[ -~\u4e00-\u9fff]+")


def includers(view: TransactionView, names: Collection[str]) -> set[str]:
    """Return the scenes that have a version which may include one of the names directly.

    A variant that includes only its own base may be left out: `variants_of` finds those.
    """
    return including(texts_mentioning(view, names), names)


def texts_mentioning(view: TransactionView, names: Collection[str]) -> list[tuple[str, str]]:
    """Return the scene and searched text of each version that `includers` has to look at.

    With no names, that is each version that includes anything.
    """
    among = INCLUDES_OTHERS if view.connection and _is_indexed(view.connection) else HAS_INCLUDES
    return _mentioning(view, names, among=among)


def active_texts_mentioning(view: TransactionView, names: Collection[str]) -> list[tuple[str, str]]:
    """Return the scene and searched text of each active version that may include a name."""
    return _mentioning(view, names, only_active=True)


def followed_as_latest(view: TransactionView) -> set[str]:
    """Return the scenes that some version includes as `@latest`."""
    rows = _search(view, [f"@{LATEST}"], only_active=False)
    followed = set()
    for name in {each for _, text in rows for each in included_names(text, f"@{LATEST}")}:
        with suppress(SceneNotFoundError):
            followed.add(follow_aliases(view, name)[0])
    return followed


def _is_indexed(connection: Connection) -> bool:
    """Return whether the database has the index of includers that revision 0003 adds.

    A yes is kept with the connection, since a stale answer only costs time.
    """
    if not connection.info.get(_INDEXED):
        connection.info[_INDEXED] = has_table(connection, bases)
    return bool(connection.info[_INDEXED])


def _mentioning(
    view: TransactionView,
    names: Collection[str],
    *,
    only_active: bool = False,
    among: TextClause = HAS_INCLUDES,
) -> list[tuple[str, str]]:
    """Return the scene and searched text of each version that may mention one of the names.

    With more than a few names, every version that includes anything is returned.
    """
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
    """Build the query for `_search`, with one pattern for each of its parts.

    Texts and model settings are searched apart, so that each search can use its own index.
    """
    queries = []
    for query, column, prefix in (
        (select(templates.c.scene, _TEXT, cast(null(), Text)).where(among), _TEXT, ""),
        (select(templates.c.scene, literal(""), _MODEL).where(USES_SETTINGS), _MODEL, "json_"),
    ):
        tests = [column.contains(bindparam(f"{prefix}part{at}", type_=Text)) for at in range(parts)]
        narrowed = query.where(or_(*tests)) if tests else query
        queries.append(narrowed.where(templates.c.enabled) if only_active else narrowed)
    return union_all(*queries)
