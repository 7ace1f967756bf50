"""Reads, stores, exports and erases the cases that are kept in the database."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from itertools import count, groupby
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, false, null, select, true

from scenebook.errors import (
    CaseNotFoundError,
    ConflictError,
    ForbiddenError,
    ScenebookError,
    SceneNotFoundError,
    TemplateError,
    did_you_mean,
    quoted,
)
from scenebook.features.evaluation.case_files import cases_as_yaml, parse_cases
from scenebook.features.evaluation.cases import (
    Case,
    Cell,
    StoredCase,
    check_variable_names,
    listed,
    values,
)
from scenebook.features.evaluation.python_checks import PYTHON_ONLY_IN_FILES
from scenebook.features.evaluation.tables import call_cases, cases, run_cases, run_replies, runs
from scenebook.features.review.changes import require_writer
from scenebook.features.review.users import User, can_write, covers_call
from scenebook.prompts.linker import Linker
from scenebook.prompts.read_scope import read_scope_of
from scenebook.prompts.references import LOCALE, split_variant
from scenebook.prompts.source import follow_aliases
from scenebook.prompts.variants import ranked_values
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.upgrades import require_table
from scenebook.store.transaction import read, write

FEATURE = "Storing cases"
MOST_CASES = 500  # of one scene
MOST_BYTES = 256 * 1024  # of one case

_LONGEST_NAME = 200
_UNNAMED = re.compile(r"case \d+")


class CallOrigin(NamedTuple):
    """The id of the call that a case is copied from, and the hash of that call's key."""

    call: str
    user_key: str | None


@dataclass(frozen=True, slots=True)
class SavedCase:
    """A case that was given to store. `result` is `added`, `replaced` or `unchanged`."""

    id: str
    scene: str
    name: str
    result: str


def may_see(user: User | None, scene: str, where: Mapping[str, Any], *, from_call: bool) -> bool:
    """Return whether the user may see a case and its replies. None stands for the database's owner.

    One from a call follows the rules of calls. Any other is hidden only from another tenant.
    """
    if user is None:
        return True
    if from_call and not (can_write(user) and covers_call(user, scene, where)):
        return False
    # Any tenant in a list may supply the text, and so the reply. Of locales, the first counts.
    names = (
        f"{scene}[{key}={value}]"
        for key, given in where.items()
        for value in ranked_values(key, given)[: 1 if key == LOCALE else None]
    )
    scope = read_scope_of(tuple(user.scopes))
    return scope is None or all(map(scope.sees, [scene, *names]))


def read_cases(
    registry: Registry, scenes: Collection[str] | None = None, user: User | None = None
) -> list[StoredCase]:
    """Return the cases that the user may see, of all scenes or of these, by scene and age.

    A scene's cases include those that were stored under a name that is now its alias.
    """
    with read(database_of(registry, FEATURE)) as stored:
        require_table(stored.connection, cases, FEATURE)
        names = None if scenes is None else _names_of(stored, scenes)
        rows = _rows(stored.connection, "scene", names)
    found = map(_case_of, sorted(rows, key=lambda row: (row.scene, row.saved_at, row.id)))
    return [case for case in found if _is_visible(user, case)]


def read_case(registry: Registry, case_id: str, user: User | None = None) -> StoredCase:
    """Return a stored case. Raises CaseNotFoundError if it is gone, or hidden from the user."""
    with read(database_of(registry, FEATURE)) as stored:
        return _find(stored.connection, case_id, user)


def save_cases(
    registry: Registry,
    given: Sequence[Case],
    user: User | None = None,
    *,
    actor: str | None = None,
    may_replace: bool = True,
    dry_run: bool = False,
) -> list[SavedCase]:
    """Store all of the cases, or none. Each replaces the case of its scene that has its name.

    One that the file left unnamed replaces nothing.
    """
    with changing_cases(registry, user, dry_run=dry_run) as connection:
        saved = save_cases_in(connection, given, user, actor)
        for each in saved:
            if each.result == "replaced" and not may_replace:
                raise ConflictError(f"Another case is named {each.name!r}. Choose another name.")
        return saved


def save_cases_in(
    connection: Connection,
    given: Sequence[Case],
    user: User | None,
    actor: str | None,
    origins: Sequence[CallOrigin] = (),
) -> list[SavedCase]:
    """Store cases as `save_cases` does, in a transaction from `changing_cases`.

    If the cases are copies of calls, `origins` has the call of each.
    """
    stored = TransactionView(connection)
    placed = [_placed(stored, case, user) for case in given]
    _check_room(Counter(str(case.scene) for case in placed))
    if not origins:  # an application may pass anything, so a call's values are not mistakes
        for scene in {str(case.scene) for case in placed}:
            _check_values(stored, scene, [case for case in placed if case.scene == scene])
    rows = _rows(connection, "scene", {str(case.scene) for case in placed})
    known = {(row.scene, row.name): _case_of(row) for row in rows}
    writer = _Writer(connection, user, actor)
    saved = [
        writer.save(case, known, origins[number] if origins else None)
        for number, case in enumerate(placed)
    ]
    _check_room(Counter(scene for scene, _ in known))
    return saved


def _check_values(stored: TransactionView, scene: str, given: Sequence[Case]) -> None:
    """Raise for a value that neither the scene's active version nor its newest could read."""
    prompts = []
    for ref in (scene, f"{scene}@latest"):
        with suppress(SceneNotFoundError, TemplateError):
            prompts.append(Linker(stored).get(ref))
    names = {name for case in given for name in case.variables}
    check_variable_names(names, {name for prompt in prompts for name in prompt.variables})
    for case in given:
        if case.where:  # a variant may read the same variable in another way
            continue
        problems = []
        for prompt in prompts:
            try:
                values(case, prompt)
            except ScenebookError as error:
                problems.append(str(error))
        if problems and len(problems) == len(prompts):
            raise ScenebookError(f"Case {case.name!r}: {problems[0]}")


def _check_room(counts: Counter[str]) -> None:
    """Raise if a scene's count of cases is over the limit."""
    for scene, number in counts.items():
        if number > MOST_CASES:
            raise ConflictError(
                f"A scene holds at most {MOST_CASES} cases, and {scene!r} would have {number}. "
                "Nothing was stored. Remove some, or keep them in files."
            )


def edit_case(registry: Registry, case_id: str, case: Case, user: User) -> None:
    """Replace a stored case, which may get another name."""
    with changing_cases(registry, user) as connection:
        old = _find(connection, case_id, user)
        _require_scope(user, old)
        stored = TransactionView(connection)
        new = _placed(stored, case, user)
        typed = {name: cell for name, cell in new.variables.items() if isinstance(cell, Cell)}
        _check_values(stored, str(new.scene), [replace(new, variables=typed)])
        for row in _rows(connection, "scene", [str(new.scene)]):
            if row.name == new.name and row.id != case_id:
                raise ConflictError(f"Another case is named {new.name!r}. Choose another name.")
        _Writer(connection, user, None).update(old, new)


def named_cases(registry: Registry, scene: str, names: Sequence[str]) -> list[StoredCase]:
    """Return a scene's cases with these names, or raise CaseNotFoundError for an unknown name."""
    found = read_cases(registry, [scene])
    known = [case.name for case in found]
    for name in names:
        if name not in known:
            raise CaseNotFoundError(f"{scene!r} has no case {name!r}.{did_you_mean(name, known)}")
    return [case for case in found if case.name in names]


def remove_cases(
    registry: Registry, ids: Sequence[str], user: User | None = None, *, dry_run: bool = False
) -> None:
    """Remove all of the cases, or none. A case made from a call takes its replies with it."""
    with changing_cases(registry, user, dry_run=dry_run) as connection:
        for case in [_find(connection, case_id, user) for case_id in dict.fromkeys(ids)]:
            _require_scope(user, case)
            _erase(connection, case)


def erase_copies(
    connection: Connection, call: str | None, user_key: str | None, user: User | None
) -> int:
    """Erase the cases made from one call or one user's calls, and return how many there were.

    Their replies in runs are erased too.
    """
    lock_writers(connection)  # a case that is being copied now is stored first
    # A Postgres role that may not write these rows sees none of them. It must fail, not succeed.
    connection.execute(delete(call_cases).where(false()))
    is_copy = call_cases.c.call == call if call else call_cases.c.user_key == user_key
    rows = connection.execute(_query(call_cases).where(is_copy)).all()
    copies = [case for case in map(_case_of, rows) if _is_visible(user, case)]
    for case in copies:
        _erase(connection, case)
    return len(copies)


def export_cases(found: Sequence[StoredCase], folder: Path, *, dry_run: bool = False) -> list[Path]:
    """Write one YAML file for each scene, as `eval --cases FOLDER` reads them.

    Nothing is written if a file with other content is in the way.
    """
    texts = {
        folder / f"{scene}.yaml": cases_as_yaml(list(own))
        for scene, own in groupby(found, key=lambda case: case.scene)
    }
    for path, text in texts.items():
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ScenebookError(f"{str(path)!r} would be outside the folder. Nothing was written.")
        if path.exists() and path.read_bytes() != text.encode():
            raise ConflictError(
                f"{str(path)!r} exists and differs, so nothing was written. Remove it, or name "
                "another folder."
            )
    if not dry_run:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    return list(texts)


def still_stored(connection: Connection, ids: Collection[str]) -> set[str]:
    """Return those ids of cases from calls that have not been erased."""
    return set(connection.scalars(select(call_cases.c.id).where(call_cases.c.id.in_(ids))))


def padding_for(connection: Connection) -> bytes | None:
    """Return the `padding` for a row that holds a customer's words: one page on SQLite.

    The padding pushes the later columns onto overflow pages, which a delete overwrites.
    """
    if connection.dialect.name != "sqlite":
        return None
    return bytes(connection.exec_driver_sql("PRAGMA page_size").scalar_one())


def record_of(case: Case) -> str:
    """Return a case as the YAML that is stored. Raises if it is too big or would not read back."""
    if "python" in case.expect:
        raise ScenebookError(f"Case {case.name!r}: {PYTHON_ONLY_IN_FILES}")
    if not (case.name.strip() and case.name.isprintable() and len(case.name) <= _LONGEST_NAME):
        raise ScenebookError(
            f"Name a case in one line of up to {_LONGEST_NAME} characters, not {case.name[:80]!r}."
        )
    record = cases_as_yaml([case])
    if len(record) > MOST_BYTES:
        raise ScenebookError(
            f"Case {case.name!r} is over the limit of {MOST_BYTES // 1024} KB. Shorten its values."
        )
    parse_cases(record, f"{case.name}.yaml")
    return record


def case_in(record: str, scene: str, case_id: str, call: str | None = None) -> StoredCase:
    """Parse the YAML from `record_of` back into a stored case."""
    [case] = parse_cases(record, f"case {case_id}.yaml", scene)
    return as_stored(case, case_id, call)


def as_stored(case: Case, case_id: str, call: str | None = None) -> StoredCase:
    """Return a copy of a case with an id, and the id of the call that it came from."""
    parts = {each.name: getattr(case, each.name) for each in fields(Case)}
    return StoredCase(**parts, id=case_id, call=call)


class _Writer:
    """Writes the cases of one transaction, each a moment after the last so that they keep order."""

    def __init__(self, connection: Connection, user: User | None, actor: str | None) -> None:
        self._connection, self._user = connection, user
        self._actor = user.name if user else actor
        self._prefix, self._numbers, self._now = token_hex(6), count(), datetime.now(UTC)

    def save(
        self, case: Case, known: dict[tuple[str, str], StoredCase], origin: CallOrigin | None
    ) -> SavedCase:
        """Add a case, or replace the one of its name. `known` has all cases by scene and name.

        An unnamed case, or one from a call, replaces nothing: it gets a free name, unless it is
        stored already.
        """
        scene = str(case.scene)
        own = [each for (name, _), each in known.items() if name == scene]
        if origin or _UNNAMED.fullmatch(case.name):
            for each in own:
                is_same = each.call == origin.call if origin else _have_same_content(each, case)
                if is_same and _is_visible(self._user, each):
                    return SavedCase(each.id, scene, each.name, "unchanged")
            names = (f"case {number}" for number in count(len(own) + 1))
            while (scene, case.name) in known:
                case = replace(case, name=next(names))
        if (old := known.get((scene, case.name))) is None:
            old, result = self._insert(case, origin), "added"
        elif not _is_visible(self._user, old):
            raise ConflictError(f"The name {case.name!r} is taken. Choose another.")
        elif _have_same_content(old, case):
            result = "unchanged"
        else:
            _require_scope(self._user, old)
            self.update(old, case)
            result = "replaced"
        known[scene, case.name] = as_stored(case, old.id, old.call)
        return SavedCase(old.id, scene, case.name, result)

    def update(self, old: StoredCase, new: Case) -> None:
        table = call_cases if old.call else cases
        self._connection.execute(table.update().filter_by(id=old.id), self._row(new))

    def _insert(self, case: Case, origin: CallOrigin | None) -> StoredCase:
        case_id = f"{self._prefix}{next(self._numbers):04x}"
        row = {"id": case_id, "saved_at": self._now, **self._row(case)}
        if origin:
            row |= {**origin._asdict(), "padding": padding_for(self._connection)}
        self._connection.execute((call_cases if origin else cases).insert(), row)
        return as_stored(case, case_id, origin.call if origin else None)

    def _row(self, case: Case) -> dict[str, Any]:
        """Return the column values that both an insert and an update write."""
        record = record_of(case)
        return {"scene": case.scene, "name": case.name, "record": record, "saved_by": self._actor}


def _have_same_content(first: Case, second: Case) -> bool:
    """Return whether two cases are the same but for their names and scenes."""
    parts = ("variables", "expect", "where")
    is_same = all(repr(getattr(first, part)) == repr(getattr(second, part)) for part in parts)
    return is_same and listed(first.messages) == listed(second.messages)


@contextmanager
def changing_cases(
    registry: Registry, user: User | None, *, dry_run: bool = False
) -> Iterator[Connection]:
    """Open a transaction in which to write cases, under the writers' lock."""
    if user:
        require_writer(user)
    with write(database_of(registry, FEATURE), dry_run=dry_run, overwrite=True) as connection:
        lock_writers(connection)
        require_table(connection, cases, FEATURE)
        yield connection


def _placed(stored: TransactionView, case: Case, user: User | None) -> Case:
    """Return a case as it is stored: under its base scene's own name, never an alias.

    A case for `greet[locale=de]` becomes one for `greet` with `where={"locale": "de"}`. Raises if
    the user may not change it.
    """
    if case.scene is None:
        raise ScenebookError(f"Case {case.name!r} names no scene. Give it one, or add --scene.")
    base, selector = split_variant(case.scene)
    scene, own = split_variant(follow_aliases(stored, base)[0])
    case = replace(case, scene=scene, where={**own, **selector, **case.where})
    _require_scope(user, case)
    return case


def _require_scope(user: User | None, case: Case) -> None:
    """Raise ForbiddenError unless the user's scopes cover the case's scene and `where`."""
    if user and not covers_call(user, str(case.scene), case.where):
        raise ForbiddenError(
            f"{user.name!r} may change only the cases of {quoted(user.scopes, ' and ')}. A scope's "
            "selector must be in the case's `where`."
        )


def _is_visible(user: User | None, case: StoredCase) -> bool:
    return may_see(user, str(case.scene), case.where, from_call=case.call is not None)


def _names_of(stored: TransactionView, scenes: Collection[str]) -> set[str]:
    """Return every name that these scenes' cases may be stored under: bases and their aliases."""
    names = {split_variant(scene)[0] for scene in scenes}
    entries = [stored.entry(name) for name in names]
    names |= {entry.target for entry in entries if entry and entry.target}
    while aliases := stored.aliases_of(names).keys() - names:
        names |= aliases
    return names


def _find(connection: Connection, case_id: str, user: User | None) -> StoredCase:
    """Return the case with an id. Raises CaseNotFoundError if it is gone, or hidden."""
    require_table(connection, cases, FEATURE)
    for case in map(_case_of, _rows(connection, "id", [case_id] if case_id.isalnum() else [])):
        if _is_visible(user, case):
            return case
    raise CaseNotFoundError("There is no such case. It may have been removed.")


def _query(table: Table) -> Any:
    """Return a SELECT that gives the same columns from either table of cases."""
    call = table.c.call if table is call_cases else null().label("call")
    return select(*table.c["id", "scene", "name", "saved_at", "record"], call)


def _rows(connection: Connection, column: str, values: Collection[str] | None) -> list[Row[Any]]:
    """Return the rows of both tables whose column has one of the values; with None, all rows."""
    rows: list[Row[Any]] = []
    for table in (cases, call_cases):
        fits: ColumnElement[bool] = true() if values is None else table.c[column].in_(values)
        rows += connection.execute(_query(table).where(fits))
    return rows


def _case_of(row: Row[Any]) -> StoredCase:
    return case_in(row.record, row.scene, row.id, row.call)


def _erase(connection: Connection, case: StoredCase) -> None:
    """Delete a case and, if it came from a call, every trace of it in runs."""
    connection.execute(delete(call_cases if case.call else cases).filter_by(id=case.id))
    if case.call:
        # A run's notices and its error may quote the case's values.
        own_runs = select(run_cases.c.run).filter_by(case_id=case.id)
        # A run has no row for a case that it could not render, only a notice that names it.
        name = json.dumps(repr(case.name))[1:-1]
        is_own = runs.c.id.in_(own_runs) | runs.c.notices.contains(name, autoescape=True)
        connection.execute(runs.update().where(is_own).values(notices="[]", error=None))
        for table in (run_cases, run_replies):
            connection.execute(delete(table).filter_by(case_id=case.id))
