"""Loads the live prompts. Each load is one statement, so it can never see half of a release."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, TypeAlias

from scenebook.errors import ScenebookError, SceneNotFoundError, TemplateError
from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.references import LATEST, Reference, parse_reference
from scenebook.prompts.source import (
    PURGED,
    Entry,
    Names,
    Rollout,
    RolloutStart,
    Version,
    follow_aliases,
    resolve,
)

Row: TypeAlias = Sequence[Any]
Fetch: TypeAlias = Callable[[str, Mapping[str, Any]], Sequence[Row]]

POLL = "SELECT id, token FROM prompt_changes ORDER BY id DESC LIMIT 1"

_MOST_RECENT = 256  # changed names kept beside the bulk before the two are merged
_MOST_FETCHED = 1024
_NO_CONTENT = ", ".join(["NULL"] * len(Content._fields))


def content_sql(*tables: str) -> str:
    """Return SQL for the content columns as text, from the first of the tables that has a row."""
    columns = []
    for name in Content._fields:
        form = "CAST({}.{} AS text)" if name in JSON_FIELDS else "{}.{}"
        choices = ", ".join(form.format(table, name) for table in tables)
        columns.append(f"coalesce({choices}) AS {name}" if len(tables) > 1 else choices)
    return ", ".join(columns)


# A change of percentage goes on with the same rollout.
STARTS_ROLLOUT = "action = 'rollout' AND version <> coalesce(previous_version, 0)"
_ROLLOUT = f"""CAST(r.percent AS text) || coalesce((SELECT ' ' || CAST(id AS text)
      FROM prompt_changes WHERE scene = r.scene AND action = 'rollout' ORDER BY id DESC LIMIT 1)
      || (SELECT ' ' || CAST(id AS text) || ' ' || token
      FROM prompt_changes WHERE scene = r.scene AND {STARTS_ROLLOUT} ORDER BY id DESC LIMIT 1), '')
"""


def _live_sql(only: str, names: str) -> str:
    """Return the query for what is live, as rows of (kind, name, number, detail, *content).

    `only` is a condition on a name, which stands as `{}` in it. `names` is a query for the same
    names.
    """
    return f"""
    SELECT 'active', t.scene, t.version, CAST(NULL AS text), {content_sql("t")}
      FROM prompt_templates t WHERE t.enabled = true AND {only.format("t.scene")}
    UNION ALL SELECT 'label', t.scene, t.version, l.label, {content_sql("t")}
      FROM prompt_labels l CROSS JOIN prompt_templates t
      WHERE t.scene = l.scene AND t.version = l.version AND {only.format("l.scene")}
    UNION ALL SELECT 'rollout', t.scene, t.version, {_ROLLOUT}, {content_sql("t")}
      FROM prompt_rollouts r CROSS JOIN prompt_templates t
      WHERE t.scene = r.scene AND t.version = r.version AND {only.format("r.scene")}
    UNION ALL SELECT 'alias', alias, NULL, target, {_NO_CONTENT}
      FROM prompt_aliases WHERE {only.format("alias")}
    UNION ALL SELECT 'stored', scene, NULL, NULL, {_NO_CONTENT} FROM ({names}) s
      WHERE NOT EXISTS (SELECT 1 FROM prompt_templates WHERE enabled = true AND scene = s.scene)
      AND EXISTS (SELECT 1 FROM prompt_templates WHERE scene = s.scene)
    UNION ALL SELECT 'deleted', scene, NULL, NULL, {_NO_CONTENT}
      FROM prompt_changes WHERE action = 'delete' AND {only.format("scene")} GROUP BY scene
    """


_REVISION = f"""
    UNION ALL SELECT 'revision', token, id, CAST(release AS text), {_NO_CONTENT}
      FROM prompt_changes WHERE id = (SELECT max(id) FROM prompt_changes)
"""
# Here and below, `|| ''` and `+ 0` keep SQLite from choosing an index that would read more.
_CHANGED = "SELECT DISTINCT scene || '' AS scene FROM prompt_changes WHERE id > :seen"
# These need `WITH wanted(scene) AS (...)` before them.
LIVE_OF_WANTED = _live_sql("{} IN (SELECT scene FROM wanted)", "SELECT scene FROM wanted")
EVERYTHING = _live_sql("true", "SELECT DISTINCT scene FROM prompt_templates") + _REVISION
# Any other change leaves a row of its own.
_SINCE = f"""
    {_live_sql("{} IN (SELECT scene FROM prompt_changes WHERE id > :seen)", _CHANGED)} {_REVISION}
    UNION ALL SELECT 'changed', scene, version, action, {_NO_CONTENT}
      FROM prompt_changes WHERE id > :seen AND action || '' IN ('delete', 'alias')
    UNION ALL SELECT 'anchor', token, NULL, NULL, {_NO_CONTENT}
      FROM prompt_changes WHERE id = :seen
"""


def _existed_sql(only: str) -> str:
    """Return the query for a scene's highest version at a past revision, as (number, *content).

    `only` is a condition on the version's number. The query gives up to two rows: take the higher.

    Versions created since the revision are left out, and those deleted since are in prompt_deleted.
    So the cost follows the changes since, not the versions.
    """
    since = "FROM prompt_changes WHERE scene = :scene AND id > :revision"
    return f"""
    SELECT * FROM (SELECT t.version, {content_sql("t")} FROM prompt_templates t
      WHERE t.scene = :scene AND {only.format("t.version")}
      AND t.version NOT IN (SELECT version {since} AND action = 'create')
      ORDER BY t.version DESC LIMIT 1) kept
    UNION ALL SELECT * FROM (SELECT x.version, {content_sql("d")}
      FROM prompt_changes x LEFT JOIN prompt_deleted d ON d.change_id = x.id
      WHERE x.action || '' = 'delete' AND {only.format("x.version")}
      AND x.id IN (SELECT min(id) {since} AND action IN ('create', 'delete') GROUP BY version + 0)
      ORDER BY x.version DESC LIMIT 1) gone
    """


_VERSION = _existed_sql("{} = :number")
_HIGHEST = _existed_sql("true")
_PURGED = """
    SELECT 1 FROM prompt_changes x WHERE action = 'delete' AND scene = :scene AND version = :number
    AND NOT EXISTS (SELECT 1 FROM prompt_deleted WHERE change_id = x.id)
"""


def _past_sql(only: str) -> str:
    """Return the query for `_live_sql`'s rows at a past revision, for names that pass `only`."""
    return f"""
    SELECT CASE p.action WHEN 'activate' THEN 'active' ELSE p.action END, p.scene, p.version,
      coalesce(p.label, p.target, CAST(p.percent AS text)), {content_sql("t", "d")}
    FROM prompt_changes p
    LEFT JOIN prompt_changes x ON x.id = (SELECT min(id) FROM prompt_changes
      WHERE action = 'delete' AND scene = p.scene AND version = p.version AND id > :revision)
    LEFT JOIN prompt_deleted d ON d.change_id = x.id
    LEFT JOIN prompt_templates t ON x.id IS NULL AND t.scene = p.scene AND t.version = p.version
    WHERE (p.version IS NOT NULL OR p.target IS NOT NULL) AND p.id IN (
      SELECT max(id) FROM prompt_changes WHERE id <= :revision AND {only}
      AND action IN ('activate', 'alias', 'label', 'rollout') GROUP BY action, scene, label)
    UNION ALL SELECT CASE WHEN sum(CASE action WHEN 'create' THEN 1 ELSE -1 END) > 0
      THEN 'stored' ELSE 'deleted' END, scene, NULL, NULL, {_NO_CONTENT} FROM prompt_changes
      WHERE id <= :revision AND {only} AND action IN ('create', 'delete') GROUP BY scene
    """


PAST = _past_sql("true")
PAST_OF_WANTED = _past_sql("scene IN (SELECT scene FROM wanted)")
_END_OF_RELEASE = (
    "SELECT id, token, release FROM prompt_changes WHERE release = :at ORDER BY id DESC LIMIT 1"
)
# A release is live only once its last change is made.
_LAST_BEFORE = """
    SELECT id, token, release FROM prompt_changes WHERE id = (SELECT max(id) FROM prompt_changes c
      WHERE changed_at <= :at AND release <> coalesce(
        (SELECT release FROM prompt_changes WHERE id > c.id ORDER BY id LIMIT 1), 0))
"""


class Revision(NamedTuple):
    """A point in the history: the `id`, random `token` and `release` of the last change."""

    id: int = 0
    token: str = ""
    release: int = 0


def definition_of(scene: str, number: int, columns: Row) -> Definition:
    """Return a version from its content columns, which are NULL if it was purged."""
    content = PURGED if columns[0] is None else Content._make(columns)
    return Definition(scene, number, content)


def read_entries(rows: Iterable[Row]) -> dict[str, Entry]:
    """Return the entry of each name, from rows of (kind, name, number, detail, *content)."""
    entries: dict[str, Entry] = {}
    others = []
    for row in rows:
        if row[0] == "active":
            entries[row[1]] = Entry(definition_of(row[1], row[2], row[4:]))
        else:
            others.append(row)
    for kind, name, number, detail, *columns in others:
        entry = entries.get(name, Entry())
        if kind == "label":
            definition = definition_of(name, number, columns)
            entries[name] = entry._replace(labels={**entry.labels, detail: definition})
        elif kind == "rollout":
            percent, *first = detail.split(" ", 3)
            start = RolloutStart(int(first[1]), first[2], int(first[0])) if first else None
            rollout = Rollout(definition_of(name, number, columns), float(percent), start)
            entries[name] = entry._replace(rollout=rollout)
        elif kind == "alias":
            entries[name] = Entry(target=detail)
        elif kind == "stored":
            entries[name] = entry
    for row in others:
        if row[0] == "deleted":
            entries.setdefault(row[1], Entry(deleted=True))
    return entries


def read_past(
    fetch: Fetch, at: datetime | int, *, sqlite: bool
) -> tuple[Revision, dict[str, Entry]]:
    """Return the revision and the entries that were live at a time, or at the end of a release."""
    if isinstance(at, datetime):
        moment = at.replace(year=min(max(at.year, 1972), 9996)).astimezone(UTC)  # no overflow
        written = moment.replace(tzinfo=None).isoformat(" ", "microseconds")
        found = fetch(_LAST_BEFORE, {"at": written if sqlite else moment})
    elif not (type(at) is int and 0 <= at < 2**63):
        raise ScenebookError(f"Name the past by a datetime or a release number, not {at!r}.")
    elif not (found := fetch(_END_OF_RELEASE, {"at": at})) and at:
        raise ScenebookError(f"There is no release {at}. `scenebook history` lists them.")
    revision = Revision(*found[0]) if found else Revision()
    return revision, read_entries(fetch(PAST, {"revision": revision.id}))


def purged_among(fetch: Fetch, deleted: Iterable[Version]) -> set[Version]:
    """Return those of the deleted versions that were purged, so that their text is gone."""
    return {
        (scene, number)
        for scene, number in deleted
        if fetch(_PURGED, {"scene": scene, "number": number})
    }


class Catalog:
    """The registry at one revision: a `Source` that never changes.

    Active, labelled and candidate versions are held in memory, and so is whatever they include by
    number or as `latest`, a pin. Other versions are fetched when named, and the last few kept.
    """

    def __init__(
        self,
        fetch: Fetch,
        revision: Revision,
        bulk: Mapping[str, Entry | None],
        recent: Mapping[str, Entry | None] | None = None,
    ) -> None:
        self.revision = revision
        self._fetch = fetch
        self._bulk = bulk
        self._recent = recent or {}
        self._pins: dict[str, set[Reference]] = {}  # by the scene that has them
        self._pinned: dict[Version, Definition | None] = {}
        self._fetched: dict[Version, Definition | None] = {}

    @classmethod
    def load(cls, fetch: Fetch) -> "Catalog":
        """Read every live entry from the database."""
        rows = fetch(EVERYTHING, {})
        entries = read_entries(rows)
        catalog = cls(fetch, revision_of(rows), entries)
        catalog._hold_pinned(entries)
        return catalog

    def is_at(self, polled: Sequence[Row]) -> bool:
        """Return whether the rows of a poll show that nothing has changed since this catalog."""
        return (tuple(polled[0]) if polled else (0, "")) == self.revision[:2]

    def updated(self) -> tuple["Catalog", Collection[str], Collection[Version]]:
        """Return a catalog of the present, the names that changed, and the versions deleted."""
        rows = self._fetch(_SINCE, {"seen": self.revision.id})
        anchor = next((row[1] for row in rows if row[0] == "anchor"), "")
        if anchor != self.revision.token:  # another history, such as a restored backup's
            catalog = Catalog.load(self._fetch)
            return catalog, {*self.names(), *catalog.names()}, ()
        changed: dict[str, Entry | None] = {row[1]: None for row in rows if row[0] == "changed"}
        changed |= read_entries(rows)
        deleted = {(row[1], row[2]) for row in rows if (row[0], row[3]) == ("changed", "delete")}
        bulk, recent = self._bulk, {**self._recent, **changed}
        if len(recent) > _MOST_RECENT:
            bulk, recent = {**bulk, **recent}, {}
        catalog = Catalog(self._fetch, revision_of(rows), bulk, recent)
        catalog._carry_over(self, changed, deleted)
        return catalog, changed, deleted

    def entry(self, name: str) -> Entry | None:
        return self._recent[name] if name in self._recent else self._bulk.get(name)

    def knows(self, scene: str, number: int | None) -> bool:
        """Return whether `version` can answer without asking the database."""
        return (scene, number) in self._pinned or (scene, number) in self._fetched

    def version(self, scene: str, number: int | None) -> Definition | None:
        """Return a version as it was at this revision, or the highest if `number` is None."""
        for known in (self._pinned, self._fetched):
            if (scene, number) in known:
                return known[scene, number]
        named = {"revision": self.revision.id, "scene": scene}
        rows = (
            self._fetch(_HIGHEST, named)
            if number is None
            else self._fetch(_VERSION, {**named, "number": number})
        )
        row = max(rows, key=lambda row: row[0], default=None)
        found = definition_of(scene, row[0], row[1:]) if row else None
        self._remember((scene, number), found)
        return found

    def names(self) -> Iterable[str]:
        return Names(
            lambda: [
                name
                for name, entry in {**self._bulk, **self._recent}.items()
                if entry and not entry.deleted
            ]
        )

    def _carry_over(
        self, earlier: Self, changed: Mapping[str, Entry | None], deleted: set[Version]
    ) -> None:
        """Keep the versions that an earlier catalog fetched, except those that may have changed."""

        def still_right(known: dict[Version, Definition | None]) -> dict[Version, Any]:
            # A deleted number can be inserted again with other content.
            return {
                key: found
                for key, found in known.copy().items()
                if key[0] not in changed or (found and key[1] and key not in deleted)
            }

        self._fetched, self._pinned = still_right(earlier._fetched), still_right(earlier._pinned)
        for entry in map(earlier.entry, changed):
            was = entry.active if entry else None
            if was and was.linked and (was.scene, was.version) not in deleted:
                self._remember((was.scene, was.version), was)
        self._pins = {name: pins for name, pins in earlier._pins.items() if name not in changed}
        self._hold_pinned(changed)

    def _hold_pinned(self, changed: Mapping[str, Entry | None]) -> None:
        """Fetch the versions that live versions pin, so that they render in an outage."""
        for name, entry in changed.items():
            if entry and (pins := _pins_of(entry.live())):
                self._pins[name] = pins
        waiting: set[Reference] = set().union(*self._pins.values())
        seen = set(waiting)
        pinned: dict[Version, Definition | None] = {}
        while waiting:
            pin = waiting.pop()
            with suppress(SceneNotFoundError):
                scene, _ = follow_aliases(self, pin.scene)
                key = scene, pin.selector if isinstance(pin.selector, int) else None
                pinned[key] = None  # that it is missing is worth knowing too
                pinned[key] = found = resolve(self, pin)
                further = _pins_of([found]) - seen
                seen |= further
                waiting |= further
        self._pinned = pinned

    def _remember(self, key: Version, definition: Definition | None) -> None:
        """Cache a fetched version, dropping the older half of the cache when it is full."""
        if len(self._fetched) >= _MOST_FETCHED:
            self._fetched = dict(list(self._fetched.items())[_MOST_FETCHED // 2 :])
        self._fetched[key] = definition


def _pins_of(definitions: Iterable[Definition]) -> set[Reference]:
    """Return the references that these versions include by number or as `latest`."""
    pins = set()
    for each in definitions:
        content = each.content
        has_at = "@" in content[0] or "@" in content[1] or "@" in (content.model or "")
        if has_at and each.may_include():
            with suppress(TemplateError, SceneNotFoundError):  # raised when it is rendered
                pins |= {parse_reference(node.ref) for node in each.parsed().includes}
    return {pin for pin in pins if isinstance(pin.selector, int) or pin.selector == LATEST}


def revision_of(rows: Sequence[Row]) -> Revision:
    """Return the revision that the rows of a load were read at."""
    row = next((row for row in reversed(rows) if row[0] == "revision"), None)
    return Revision(row[2], row[1], int(row[3])) if row else Revision()
