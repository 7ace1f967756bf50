"""Reads cases from YAML, JSON Lines and CSV, and writes them as YAML."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

from scenebook.errors import ScenebookError, TemplateError, did_you_mean
from scenebook.features.evaluation.cases import EXPECTATIONS, Case, Cell, listed
from scenebook.features.evaluation.python_checks import PYTHON_ONLY_IN_FILES, CheckLoader
from scenebook.files.csv_rows import SEPARATORS, Row, read_rows
from scenebook.files.folders import Location, find_source, is_pack
from scenebook.files.json_data import load_json, unique_keys
from scenebook.files.text import read_text
from scenebook.files.yaml_data import dump_yaml, load_yaml
from scenebook.prompts.kept_values import TypedText, types_of_texts, with_typed_texts
from scenebook.prompts.text_values import is_yaml_switch
from scenebook.template import limits

# A record, and the line that it starts on where the format tells.
_Records: TypeAlias = Iterator[tuple[Any, int | None]]
_Cases: TypeAlias = dict[tuple[str | None, str], Case]  # by scene and name

_EQUALS = "equals."  # under `cells`, before a path
_LIMIT = 64 * limits.MB
_KEYS = ("name", "scene", "variables", "messages", "where", "expect", "cells", "types")
_ROWS_ABOVE_HEADER = 20
_OWN_COLUMN = re.compile(r"\s*(case\s*$|expect\.)", re.IGNORECASE)


def load_cases(source: Location, *, allow_python: bool = False) -> list[Case]:
    """Read evaluation cases from a file, a folder of files, or a pack.

    Args:
        source: A `.yaml`, `.json`, `.jsonl`, `.csv` or `.tsv` file, a folder of them, or
            `pack:NAME`. In a folder, a case with no `scene` is for the scene that its file is named
            after.
        allow_python: Whether a file may name `python` checks. Loading one runs its code.

    Raises:
        TemplateError: A file cannot be read, a case is invalid, or there are no cases.
    """
    return _load(source, lambda folder: CheckLoader(folder, allow_python))


def load_cases_to_store(source: Location) -> list[Case]:
    """Read cases as `load_cases` does, but refuse a `python` check, which cannot be stored."""
    return _load(source, lambda _: None)


def _load(source: Location, checks_in: Callable[[Path], CheckLoader | None]) -> list[Case]:
    """Read every file of a source. `checks_in` gives the loader of a folder's Python checks."""
    root = find_source(source) / "cases.yaml" if is_pack(source) else Path(source)
    cases: _Cases = {}
    for path, scene in _case_files(root):
        _add_cases(cases, read_text(path, _LIMIT), str(path), scene, checks_in(path.parent))
    return _at_least_one(cases, str(root))


def parse_cases(text: str, file: str, scene: str | None = None) -> list[Case]:
    """Return the cases in the text of a file with that name. It cannot name Python code.

    A case with no `scene` of its own is for `scene`.
    """
    cases: _Cases = {}
    _add_cases(cases, text, file, scene, None)
    return _at_least_one(cases, file)


def cases_as_yaml(cases: list[Case]) -> str:
    """Return the text of a YAML file that reads back as the same cases, less their `scene`."""
    return dump_yaml([_record_from(case) for case in cases])


def unread_files(source: Location) -> dict[str, Path]:
    """Return the files in a folder of cases that are not read, by the scene in each one's name."""
    root, found = Path(source), {}
    if is_pack(source) or not root.is_dir():
        return {}
    for path, name in _files_in(root):
        if path.suffix.lower() not in (*_READERS, ".py", ".md"):
            inner = Path(name).suffix  # an editor may save `a.csv` as `a.csv.txt`
            found[name.removesuffix(inner) if inner.lower() in _READERS else name] = path
    return found


def _add_cases(
    cases: _Cases, text: str, file: str, scene: str | None, checks: CheckLoader | None
) -> None:
    """Parse one file's text, and add its cases to `cases`. Raises if a name is used twice."""
    if (reader := _READERS.get(Path(file).suffix.lower())) is None:
        raise TemplateError(f"A file of cases must end in {', '.join(_READERS)}.", file=file)
    for number, (record, line) in enumerate(reader(text, file), 1):
        try:
            case = _case_from(record, f"case {number}", scene, checks)
            if cases.setdefault((case.scene, case.name), case) is not case:
                raise ScenebookError(f"Two cases are named {case.name!r}. Rename one.")
        except ScenebookError as error:
            raise TemplateError(str(error), file=file, line=line) from None


def _at_least_one(cases: _Cases, file: str) -> list[Case]:
    """Return the cases as a list. Raises if there are none."""
    if not cases:
        raise TemplateError("This holds no cases. Add at least one.", file=file)
    return list(cases.values())


def _case_files(root: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file of cases, with the scene that its name stands for if `root` is a folder."""
    if root.is_dir():
        yield from (each for each in _files_in(root) if each[0].suffix.lower() in _READERS)
    elif root.suffix.lower() in _READERS:
        yield root, None
    else:
        reason = f"Give pack:NAME, a folder, or a file that ends in {', '.join(_READERS)}."
        raise TemplateError(reason, file=str(root))


def _files_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file that is not hidden, with its path from the folder less its ending."""
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in inside.parts):
            yield path, normalize("NFC", inside.with_suffix("").as_posix())


def _case_from(record: Any, unnamed: str, scene: str | None, checks: CheckLoader | None) -> Case:
    """Return the case that a record describes. `unnamed` and `scene` are its defaults."""
    if not isinstance(record, dict):
        raise ScenebookError(f"{unnamed.capitalize()} must be a mapping of {', '.join(_KEYS)}.")
    fields = _with_lower_keys(record)
    name = str(fields.pop("name")) if fields.get("name") is not None else unnamed
    for key in fields:
        if key not in _KEYS:
            raise ScenebookError(
                f"Case {name!r}: unknown key {key!r}.{did_you_mean(key, _KEYS)} "
                "Values go under `variables`, and checks under `expect`."
            )
    cells, types = fields.pop("cells", None), fields.pop("types", None)
    if isinstance(fields.get("expect"), dict):
        expect = fields["expect"] = _with_lower_keys(fields["expect"])
        if "python" in expect:
            if checks is None:
                raise ScenebookError(f"Case {name!r}: {PYTHON_ONLY_IN_FILES}")
            expect["python"] = [checks.load(written) for written in listed(expect["python"])]
        if isinstance(expect.get("equals"), dict):
            expect["equals"] = _with_cells(expect["equals"], listed(cells), _EQUALS)
    if isinstance(variables := fields.get("variables"), dict):
        if types:  # on a copy, since other cases may share these values through an anchor
            variables = with_typed_texts(deepcopy(variables), listed(types))
        switches = [key for key, value in variables.items() if is_yaml_switch(value)]
        fields["variables"] = _with_cells(variables, switches if cells is None else listed(cells))
    given = {key: value for key, value in fields.items() if value is not None}
    return Case(name, **{"scene": scene, **given})


def _with_cells(values: dict[str, Any], cells: list[Any], prefix: str = "") -> dict[str, Any]:
    """Return the values, with each text whose `prefix` and key are in `cells` made a `Cell`."""
    return {
        key: Cell(value) if isinstance(value, str) and prefix + key in cells else value
        for key, value in values.items()
    }


def _record_from(case: Case) -> dict[str, Any]:
    """Return a case as plain data.

    Its `cells` lists the texts that are to be read as `Cell`, and `types` those for `TypedText`.
    """
    paths = case.expect["equals"] if isinstance(case.expect.get("equals"), Mapping) else {}
    texts = {**case.variables, **{_EQUALS + path: value for path, value in paths.items()}}
    cells = [key for key, value in texts.items() if isinstance(value, Cell)]
    parts = {key: getattr(case, key) for key in ("variables", "messages", "where", "expect")}
    record = {"name": case.name, **{key: part for key, part in parts.items() if part}}
    if cells or any(map(is_yaml_switch, case.variables.values())):
        record["cells"] = cells
    if types := list(types_of_texts(dict(case.variables))):
        record["types"] = types
    return {key: _plain(part) for key, part in record.items()}


def _plain(value: Any) -> Any:
    """Return a copy made only of the dicts, lists and strings that YAML can write."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Cell | TypedText) else value


def _with_lower_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return the mapping with trimmed, lower-case keys. Raises if two keys become the same."""
    return unique_keys([(key.strip().lower(), value) for key, value in mapping.items()])


def _records_in(document: Any, file: str) -> _Records:
    """Return a document's records: its list, or the list under `cases` beside `shared`."""
    if isinstance(document, dict) and document.keys() - {"shared"} == {"cases"}:
        document = document["cases"]
    if not isinstance(document, list | None):
        reason = "This must be a list of cases, or a mapping of `cases` and perhaps `shared`."
        raise TemplateError(reason, file=file)
    return ((record, None) for record in document or ())


def _read_yaml(text: str, file: str) -> _Records:
    return _records_in(load_yaml(text, file, limit=_LIMIT, as_written=True).value, file)


def _read_json(text: str, file: str) -> _Records:
    return _records_in(load_json(text, file, as_written=True), file)


def _read_json_lines(text: str, file: str) -> _Records:
    # Not splitlines, which would also split at a U+2028 inside a string.
    for line, written in enumerate(text.split("\n"), 1):
        if written.strip():
            yield load_json(written, file, line, as_written=True), line


def _read_table(text: str, file: str) -> _Records:
    """Yield a record for each row of a CSV or TSV file below its header."""
    separator, above = _find_header(text, file)
    rows = islice(_filled_rows(text, separator, file), above, None)
    header = [name.strip() for name in next(rows, Row(0, [])).cells]
    for line, cells in rows:
        try:
            yield _record_from_row(header, cells), line
        except ScenebookError as error:
            raise TemplateError(str(error), file=file, line=line) from None


def _filled_rows(text: str, separator: str, file: str, *, strict: bool = True) -> Iterator[Row]:
    """Return the rows of a table, without those whose cells are all blank."""
    rows = read_rows(text, separator, file, skip_spaces=True, strict=strict)
    return (row for row in rows if any(cell.strip() for cell in row.cells))


def _find_header(text: str, file: str) -> tuple[str, int]:
    """Return a table's separator, and the number of title rows above its header.

    The header is the first row with a `case` or an `expect.` column, or else the first row. The
    separator is the one that splits that row into the most cells.
    """
    found = []
    for choice, separator in enumerate(SEPARATORS):
        rows = _filled_rows(text, separator, file, strict=False)
        for above, (_, cells) in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
            ours = any(map(_OWN_COLUMN.match, cells))
            found.append((not ours, above, -len(cells), choice))
    _, above, _, choice = min(found, default=(False, 0, 0, 0))
    return SEPARATORS[choice], above


def _record_from_row(header: list[str], cells: list[str]) -> dict[str, Any]:
    """Return a table's row as the record of a case.

    The columns `case`, `scene`, `where.KEY` and `expect.CHECK` are the case's own. Any other is a
    variable.
    """
    if any(cell.strip() and not name for name, cell in zip_longest(header, cells, fillvalue="")):
        raise ScenebookError(
            "This row has a cell with no column name above it. "
            "Name the column, or put text that holds the separator in quotes."
        )
    if any(header[len(cells) :]):
        raise ScenebookError("This row has fewer cells than the header. Add the empty ones.")
    own: list[tuple[str, Any]] = []
    variables, paths, where = [], [], []
    expect: dict[str, Any] = {}
    for column, cell in zip(header, cells, strict=False):
        group, dot, rest = column.partition(".")
        kind, _, path = rest.partition(".")
        group, kind = group.lower(), kind.lower()
        if group in ("case", "scene") and not dot:
            own.append(("name" if group == "case" else group, cell.strip() or None))
        elif group == "where" and dot:
            if cell.strip():
                where.append((rest, cell.strip()))
        elif group != "expect":
            variables.append((rest if group == "variables" and dot else column, Cell(cell)))
        elif kind not in EXPECTATIONS or (path and kind != "equals"):
            raise ScenebookError(
                f"The column {column!r} is no expectation. Use expect.equals.PATH, or expect. "
                f"and one of {', '.join(EXPECTATIONS)}."
            )
        elif not (cell := cell.strip()):
            continue
        elif path:
            paths.append((path, Cell(cell)))
        elif kind == "schema":
            expect[kind] = {"true": True, "false": False}.get(cell.lower(), cell)
        else:
            expect.setdefault(kind, []).append(cell)
    if paths:
        expect = unique_keys([*expect.items(), ("equals", unique_keys(paths))])
    named = unique_keys([(name, cell) for name, cell in variables if name])
    return {**unique_keys(own), "variables": named, "where": unique_keys(where), "expect": expect}


_READERS: dict[str, Callable[[str, str], _Records]] = {
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".csv": _read_table,
    ".tsv": _read_table,
}
