"""A rough map of which scenes have used which, to rule out what a release cannot have reached."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Text, cast, or_, select

from scenebook.prompts.content import Content
from scenebook.prompts.include_search import included_names, searched_text
from scenebook.store.read.includers import texts_mentioning
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import HAS_INCLUDES, USES_SETTINGS, changes, deleted

_MOST_SOUGHT = 4  # for more names, reading every includer is quicker than searching for them
_ALIASES_EVER = (
    select(changes.c.scene, changes.c.target)
    .where(changes.c.action == "alias", changes.c.target.is_not(None))
    .distinct()
)
_DELETED_INCLUDERS = select(
    *deleted.c["scene", "system_prompt", "user_prompt_template"], cast(deleted.c.model, Text)
).where(or_(HAS_INCLUDES, USES_SETTINGS))


class UseGraph:
    """The includes, shared settings and aliases that have led to some scenes since a release.

    Every version counts, served or not, and a variant counts as its base. So the graph may show a
    use that never took effect, and misses none that did.
    """

    def __init__(self, stored: TransactionView, scenes: Iterable[str], since: int) -> None:
        self._users: dict[str, set[str]] = defaultdict(set)
        self._used: dict[str, set[str]] = defaultdict(set)
        self._names: dict[str, set[str]] = defaultdict(set)
        for alias, target in stored.rows(_ALIASES_EVER):
            self._add(alias, [target])
        later = select(changes.c.id).where(changes.c.release >= since, changes.c.action == "delete")
        gone = stored.rows(_DELETED_INCLUDERS.where(deleted.c.change_id.in_(later)))
        for scene, system, user, model in gone:
            self._add(scene, included_names(searched_text(Content(system, user, model=model))))
        sought: set[str] = set()
        found = self.users_of(scenes)
        while level := found - sought:
            is_whole = len(level) > _MOST_SOUGHT
            for scene, text in texts_mentioning(stored, () if is_whole else level):
                self._add(scene, included_names(text))
            sought, found = found, found if is_whole else self.users_of(found)

    def users_of(self, names: Iterable[str]) -> set[str]:
        """Return the bases of these names, and every base that uses one, at any depth."""
        return _closure(self._users, names)

    def used_by(self, names: Iterable[str]) -> set[str]:
        """Return the bases of these names, and every base that one uses, at any depth."""
        return _closure(self._used, names)

    def names_under(self, bases: Iterable[str]) -> set[str]:
        """Return the bases, with those of their variants that use something, even deleted ones."""
        return {name for base in bases for name in (base, *self._names.get(base, ()))}

    def _add(self, name: str, used: Iterable[str]) -> None:
        self._names[user := _base(name)].add(name)
        for base in map(_base, used):
            self._users[base].add(user)
            self._used[user].add(base)


def _base(name: str) -> str:
    return name.partition("[")[0]


def _closure(edges: Mapping[str, set[str]], names: Iterable[str]) -> set[str]:
    """Return the bases of the names, and all that the edges lead to from them."""
    found: set[str] = set()
    level = set(map(_base, names))
    while level:
        found |= level
        level = {each for base in level for each in edges.get(base, ())} - found
    return found
