"""The registry as one transaction sees it, read a name at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, zip_longest
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, func, select

from scenebook.errors import ScenebookError
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.read_scope import ReadScope
from scenebook.prompts.references import HIGHEST_VERSION, LOCALE, parse_reference, split_variant
from scenebook.prompts.source import Entry
from scenebook.prompts.variant_index import Selector, VariantIndex
from scenebook.prompts.variants import Ranked, possible_names
from scenebook.store.db.namespaces import own_sql
from scenebook.store.read import catalog
from scenebook.store.read.activations import Activations
from scenebook.store.schema.tables import aliases, changes, templates

_VERSIONS = (
    f"SELECT t.version, {catalog.content_sql('t')} FROM prompt_templates t WHERE t.scene = :scene"
)
_NUMBERED = f"{_VERSIONS} AND t.version = :number"
_NUMBERED_OF_WANTED = f"""
    SELECT t.scene, {catalog.content_sql("t")} FROM wanted w CROSS JOIN prompt_templates t
    WHERE t.scene = w.scene AND t.version = :number
"""
_HIGHEST_BELOW = f"{_VERSIONS} AND t.version <= :number ORDER BY t.version DESC LIMIT 1"
_NEWEST_FIRST = "ORDER BY t.enabled DESC, t.version DESC"
_SAME_TEXT = f"{_VERSIONS} AND t.system_prompt = :system AND t.user_prompt_template = :user"
_OF_SCENE = changes.c.scene == bindparam("scene")
_LAST_NUMBER = select(func.max(changes.c.version)).where(changes.c.action == "create", _OF_SCENE)
_ACTIVATIONS = (
    select(changes.c.release, changes.c.version, changes.c.cause)
    .where(changes.c.action == "activate", _OF_SCENE)
    .order_by(changes.c.id)
)
_ACTIVATIONS_OF_WANTED = """
    SELECT scene, release, version, cause FROM prompt_changes
    WHERE action = 'activate' AND scene IN (SELECT scene FROM wanted) ORDER BY id
"""
_ALIASES = select(aliases.c.alias, aliases.c.target)
_ALIASES_OF = _ALIASES.where(aliases.c.target == bindparam("name"))
_LAST_NUMBERS = (
    "SELECT scene, max(version) FROM prompt_changes WHERE action = 'create' GROUP BY scene"
)
# A range uses an index, but holds only where text is ordered by its bytes.
_VARIANTS = "SELECT DISTINCT t.scene FROM wanted w CROSS JOIN prompt_templates t WHERE"
_VARIANTS_OF_WANTED = {
    "sqlite": f"{_VARIANTS} t.scene BETWEEN w.scene || '[' AND w.scene || ']'",
    "postgresql": f"{_VARIANTS} t.scene ~>=~ (w.scene || '[') AND t.scene ~<=~ (w.scene || ']')",
}
_POSITION = {"sqlite": "instr", "postgresql": "strpos"}

FEW_NAMES = 50  # with more than this, a search is not narrowed to the names
_MOST_WANTED = 512  # with more names than this, loading everything is quicker than naming them
_FEW_LOOKUPS = 3  # after so many, a scene's versions are loaded whole


@cache
def _with_wanted(sql: str, count: int) -> str:
    """Put a table `wanted` of `count` parameters, :name0 and so on, before the SQL."""
    rows = ", ".join(f"(CAST(:name{at} AS text))" for at in range(count))
    return f"WITH wanted(scene) AS (VALUES {rows}) {sql}"


def scope_of(connection: Connection) -> ReadScope | None:
    """Return the scope that limits a reading transaction. A writing one has none."""
    scope: ReadScope | None = connection.get_execution_options().get("read_scope")
    return scope


class TransactionView:
    """A `Source` over a connection. It remembers what it read, so make a new one after a write."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.scope = scope_of(connection) if connection else None
        self._entries: dict[str, Entry | None] = {}
        self._complete = False
        self._numbered: dict[tuple[str, int], Definition | None] = {}
        self._activations: dict[str, Activations] = {}
        self._variants: dict[tuple[str, Selector], list[str]] = {}
        self._all_variants: VariantIndex | None = None
        self._of_whole_bases = VariantIndex()  # those read with no selector, which serve for any
        self._numbers_asked = 0
        self._last_numbers: dict[str, int] = {}
        self._lookups: dict[str, int] = {}
        self._by_digest: dict[str, dict[str, Definition]] = {}

    def rows(
        self, query: Executable | str, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        """Run a query and return all its rows."""
        statement = own_sql(self.connection, query) if isinstance(query, str) else query
        return self.connection.execute(statement, parameters).all()

    def load(self, names: Collection[str] | None = None) -> None:
        """Read the entries of these names, or of all, in one statement."""
        if self._complete:
            return
        missing = None if names is None else {*names}.difference(self._entries)
        if missing is None or len(missing) > _MOST_WANTED:
            self._entries = catalog.read_entries(self._entry_rows(None)) | self._entries
            self._complete = True
        elif missing:
            self._entries |= dict.fromkeys(missing) | catalog.read_entries(
                self._entry_rows(missing)
            )

    def load_prompt(self, ref: str, where: Ranked) -> None:
        """Read every entry that rendering a reference can need, in one query per include level."""
        seen: set[str] = set()
        level = {parse_reference(ref).scene}
        while level:
            for base in [name for name in level if "[" not in name]:
                level.update(possible_names(base, where) or ())
            level.update([split_variant(name)[0] for name in level])
            level -= seen
            seen |= level
            self.load(level)
            level = {each for name in level for each in _names_used(self.entry(name))} - seen

    def _entry_rows(self, names: Collection[str] | None) -> Sequence[Any]:
        if names is None:
            return self.rows(catalog.EVERYTHING)
        return self.rows_for(catalog.LIVE_OF_WANTED, names)

    def rows_for(self, sql: str, names: Iterable[str], **parameters: Any) -> list[Any]:
        """Run SQL that reads the names from the table `wanted`, for a batch of them at a time."""
        rows: list[Any] = []
        waiting = iter(names)
        while batch := list(islice(waiting, _MOST_WANTED)):
            count = 1 << (len(batch) - 1).bit_length()  # few lengths, so statements are reused
            wanted = {f"name{at}": name for at, name in zip_longest(range(count), batch)}
            rows += self.rows(_with_wanted(sql, count), wanted | parameters)
        return rows

    def sees(self, name: str) -> bool:
        """Return False for a variant that the reader's scope hides."""
        return self.scope is None or self.scope.sees(name)

    def entry(self, name: str) -> Entry | None:
        if not self.sees(name):
            return None
        if name not in self._entries and not self._complete:
            self.load([name])
        return self._entries.get(name)

    def version(self, scene: str, number: int | None) -> Definition | None:
        """Return a version of the scene, or its highest if `number` is None."""
        entry = self.entry(scene)
        if entry is None:
            return None
        if number is None:
            return self.highest(scene, HIGHEST_VERSION)
        if entry.active and entry.active.version == number:
            return entry.active
        if (scene, number) not in self._numbered:
            found = next(self._versions(_NUMBERED, scene, number=number), None)
            self._numbered[scene, number] = found
        return self._numbered[scene, number]

    def load_versions(self, wanted: Iterable[tuple[str, int]]) -> None:
        """Read what `version` gives for all of these, with one statement for each number."""
        scenes: dict[int, set[str]] = {}
        for scene, number in wanted:
            active = (self.entry(scene) or Entry()).active
            if (scene, number) not in self._numbered and not (active and active.version == number):
                scenes.setdefault(number, set()).add(scene)
        for number, own in scenes.items():
            for scene, *columns in self.rows_for(_NUMBERED_OF_WANTED, own, number=number):
                self._numbered[scene, number] = catalog.definition_of(scene, number, columns)

    def highest(self, scene: str, at_most: int) -> Definition | None:
        """Return the scene's highest version whose number is `at_most` or lower."""
        return next(self._versions(_HIGHEST_BELOW, scene, number=at_most), None)

    def versions(self, scene: str) -> list[Definition]:
        """Return all versions of the scene, oldest first."""
        return list(self._versions(f"{_VERSIONS} ORDER BY t.version", scene))

    def names(self) -> Iterable[str]:
        """Return the name of every scene and alias that the reader may see."""
        if self._complete:
            names = [name for name, entry in self._entries.items() if entry and not entry.deleted]
        else:
            query = select(templates.c.scene).union(select(aliases.c.alias))
            names = [name for (name,) in self.rows(query)]
        return names if self.scope is None else [*filter(self.scope.sees, names)]

    def equal_version(self, scene: str, content: Content) -> Definition | None:
        """Return the active version if it has this content, or else the newest that has."""
        if self.entry(scene) is None:
            return None
        self._lookups[scene] = self._lookups.get(scene, 0) + 1
        if self._lookups[scene] <= _FEW_LOOKUPS:
            system, user = content.texts
            found = self._versions(f"{_SAME_TEXT} {_NEWEST_FIRST}", scene, system=system, user=user)
            return next((each for each in found if each.content.same_as(content)), None)
        if scene not in self._by_digest:
            self._by_digest[scene] = {}
            for each in self._versions(f"{_VERSIONS} {_NEWEST_FIRST}", scene):
                self._by_digest[scene].setdefault(each.content.digest(), each)
        return self._by_digest[scene].get(content.digest())

    def last_number(self, scene: str) -> int:
        """Return the scene's highest version number ever, deleted versions included, or 0."""
        if self.entry(scene) is None:
            return 0
        self._numbers_asked += 1
        if self._numbers_asked == FEW_NAMES:
            self._last_numbers = dict(self.rows(_LAST_NUMBERS))
        if scene in self._last_numbers:
            return self._last_numbers[scene]
        return self.rows(_LAST_NUMBER, {"scene": scene})[0][0] or 0

    def last_release(self) -> int:
        """Return the number of the newest release, or 0."""
        last = self.rows(select(changes.c.release).order_by(changes.c.id.desc()).limit(1))
        return last[0][0] if last else 0

    def activations(self, scene: str) -> Activations:
        if scene not in self._activations:
            rows = self.rows(_ACTIVATIONS, {"scene": scene}) if self.entry(scene) else ()
            self._activations[scene] = Activations(row[:] for row in rows)
        return self._activations[scene]

    def load_activations(self, scenes: Iterable[str]) -> None:
        """Read what `activations` gives for all of these scenes at once."""
        steps: dict[str, list[Any]] = {
            scene: [] for scene in scenes if scene not in self._activations and self.entry(scene)
        }
        for row in self.rows_for(_ACTIVATIONS_OF_WANTED, steps):
            steps[row[0]].append(row[1:])
        self._activations |= {scene: Activations(own) for scene, own in steps.items()}

    def variants_of(self, base: str, selector: Selector = ()) -> Sequence[str]:
        """Return the names of a base's variants, disabled ones too.

        With a `selector`, only those that can have a caller in common with it.
        """
        if (base, selector) not in self._variants:
            self.load_variants([base], selector)
        return self._variants[base, selector]

    def load_variants(self, bases: Collection[str], selector: Selector = ()) -> None:
        """Read what `variants_of` gives for all of these bases at once, with their entries."""
        missing = [base for base in bases if (base, selector) not in self._variants]
        if not missing:
            return
        if len(missing) > _MOST_WANTED:
            self.load()
        if self._complete and self._all_variants is None:
            self._all_variants = VariantIndex(self.names())
        unread = {base for base in missing if not (self._complete or (base, ()) in self._variants)}
        names = [*filter(self.sees, self._variant_names(unread, selector))] if unread else []
        found, known = VariantIndex(names), self._all_variants or self._of_whole_bases
        for name in () if selector else names:
            known.add(name)
        for base in missing:
            index = found if base in unread else known
            self._variants[base, selector] = index.variants_of(base, selector)
        self.load([name for base in missing for name in self._variants[base, selector]])

    def _variant_names(self, bases: Collection[str], selector: Selector) -> list[str]:
        """Return the names of these bases' variants, less those that contradict the selector.

        The SQL does this filtering, so that other tenants' variants are never read.
        """
        dialect = self.connection.dialect.name
        sql = _VARIANTS_OF_WANTED[dialect]
        parameters: dict[str, str] = {}
        for at, (key, value) in enumerate(pair for pair in selector if pair[0] != LOCALE):
            parameters |= {f"first{at}": f"[{key}=", f"later{at}": f",{key}="}
            parameters[f"same{at}"] = f"{key}={value}"
            first, later, same = (
                f"{_POSITION[dialect]}(t.scene, :{name}{at})" for name in ("first", "later", "same")
            )
            sql += f" AND ({first} = 0 AND {later} = 0 OR {same} > 0)"
        return [name for (name,) in self.rows_for(sql, bases, **parameters)]

    def aliases_of(self, names: Collection[str]) -> dict[str, str]:
        """Return each alias that points straight at one of these names, with its target."""
        if len(names) == 1:
            rows = self.rows(_ALIASES_OF, {"name": next(iter(names))})
        else:
            few = len(names) <= FEW_NAMES
            rows = self.rows(_ALIASES.where(aliases.c.target.in_(names)) if few else _ALIASES)
        return {alias: target for alias, target in rows if target in names}

    def _versions(self, sql: str, scene: str, **parameters: Any) -> Iterator[Definition]:
        rows = self.rows(sql, {"scene": scene, **parameters})
        return (catalog.definition_of(scene, row[0], row[1:]) for row in rows)


def _names_used(entry: Entry | None) -> Iterator[str]:
    """Yield an alias's target, or the names that a scene's live versions include."""
    if entry and entry.target:
        yield entry.target
    for definition in filter(Definition.may_include, entry.live() if entry else ()):
        with suppress(ScenebookError):  # raised when it is linked, if it is needed
            yield from (parse_reference(node.ref).scene for node in definition.parsed().includes)


class EmptyView(TransactionView):
    """The view that a dry run has of a database with no tables yet."""

    def __init__(self) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self.load()

    def rows(
        self, query: Executable | str, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        return []
