"""Reads cases from YAML, JSON Lines and CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

from scenebook.errors import ScenebookError, TemplateError, did_you_mean
from scenebook.features.evaluation.cases import EXPECTATIONS, Case, Cell, listed
from scenebook.features.evaluation.python_checks import CheckLoader
from scenebook.files.folders import Location, find_source, is_pack
from scenebook.files.json_data import load_json, unique_keys
from scenebook.files.text import read_text
from scenebook.files.yaml_data import load_yaml
from scenebook.prompts.text_values import is_yaml_switch
from scenebook.template import limits

# A record, and the line that it starts on where the format tells.
_Records: TypeAlias = Iterator[tuple[Any, int | None]]

_LIMIT = 64 * limits.MB
_KEYS = ("name", "scene", "variables", "messages", "where", "expect")
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_OWN_COLUMN = re.compile(r"\s*(case\s*$|expect\.)", re.IGNORECASE)


def load_cases(source: Location, *, allow_python: bool = False) -> list[Case]:
    """The cases of a .yaml, .json, .jsonl, .csv or .tsv file, a folder of them, or `pack:NAME`.

    In a folder, a case with no `scene` is for the scene that its file is named after. A file can
    name Python code to run only with `allow_python`.
    """
    root = find_source(source) / "cases.yaml" if is_pack(source) else Path(source)
    cases: dict[tuple[str | None, str], Case] = {}
    for path, scene in _case_files(root):
        file, checks = str(path), CheckLoader(path.parent, allow_python)
        records = _READERS[path.suffix.lower()](read_text(path, _LIMIT), file)
        for number, (record, line) in enumerate(records, 1):
            try:
                case = _case(record, f"case {number}", scene, checks)
                if cases.setdefault((case.scene, case.name), case) is not case:
                    raise ScenebookError(f"Two cases are named {case.name!r}. Rename one.")
            except ScenebookError as error:
                raise TemplateError(str(error), file=file, line=line) from None
    if not cases:
        raise TemplateError("This holds no cases. Add at least one.", file=str(root))
    return list(cases.values())


def _case_files(root: Path) -> Iterator[tuple[Path, str | None]]:
    if root.is_dir():
        for path in sorted(root.rglob("*")):
            inside = path.relative_to(root)
            hidden = any(part.startswith(".") for part in inside.parts)
            if path.suffix.lower() in _READERS and path.is_file() and not hidden:
                yield path, normalize("NFC", inside.with_suffix("").as_posix())
    elif root.suffix.lower() in _READERS:
        yield root, None
    else:
        reason = f"Give pack:NAME, a folder, or a file that ends in {', '.join(_READERS)}."
        raise TemplateError(reason, file=str(root))


def _case(record: Any, unnamed: str, scene: str | None, checks: CheckLoader) -> Case:
    if not isinstance(record, dict):
        raise ScenebookError(f"{unnamed.capitalize()} must be a mapping of {', '.join(_KEYS)}.")
    fields = _folded(record)
    name = str(fields.pop("name")) if fields.get("name") is not None else unnamed
    for key in fields:
        if key not in _KEYS:
            raise ScenebookError(
                f"Case {name!r}: unknown key {key!r}.{did_you_mean(key, _KEYS)} "
                "Values go under `variables`, and checks under `expect`."
            )
    if isinstance(fields.get("expect"), dict):
        expect = fields["expect"] = _folded(fields["expect"])
        if "python" in expect:
            expect["python"] = [checks.load(written) for written in listed(expect["python"])]
    if isinstance(variables := fields.get("variables"), dict):
        switches = {key: Cell(value) for key, value in variables.items() if is_yaml_switch(value)}
        fields["variables"] = variables | switches
    given = {key: value for key, value in fields.items() if value is not None}
    return Case(name, **{"scene": scene, **given})


def _folded(mapping: dict[str, Any]) -> dict[str, Any]:
    return unique_keys([(key.strip().lower(), value) for key, value in mapping.items()])


def _listed(document: Any, file: str) -> _Records:
    """A list of cases; or that list under `cases`, beside anchors under `shared`."""
    if isinstance(document, dict) and document.keys() - {"shared"} == {"cases"}:
        document = document["cases"]
    if not isinstance(document, list | None):
        reason = "This must be a list of cases, or a mapping of `cases` and perhaps `shared`."
        raise TemplateError(reason, file=file)
    return ((record, None) for record in document or ())


def _yaml(text: str, file: str) -> _Records:
    return _listed(load_yaml(text, file, limit=_LIMIT, as_written=True).value, file)


def _json(text: str, file: str) -> _Records:
    return _listed(load_json(text, file, as_written=True), file)


def _json_lines(text: str, file: str) -> _Records:
    # Not splitlines, which would also split at a U+2028 inside a string.
    for line, written in enumerate(text.split("\n"), 1):
        if written.strip():
            yield load_json(written, file, line, as_written=True), line


def _table(text: str, file: str) -> _Records:
    csv.field_size_limit(max(csv.field_size_limit(), _LIMIT))
    separator, above = _find_header(text)
    rows = islice(_rows(text, separator, file), above, None)
    header = [name.strip() for name in next(rows, ([], 0))[0]]
    for cells, line in rows:
        try:
            yield _row(header, cells), line
        except ScenebookError as error:
            raise TemplateError(str(error), file=file, line=line) from None


def _rows(text: str, separator: str, file: str) -> Iterator[tuple[list[str], int]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield cells, line
            line = reader.line_num + 1
    except csv.Error as error:
        reason = f'This row is not valid CSV ({error}). Inside quotes, write " as "".'
        raise TemplateError(reason, file=file, line=line) from None


def _find_header(text: str) -> tuple[str, int]:
    """The separator, and how many rows of titles stand above the first with one of our columns."""
    found = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = (cells for cells in reader if any(cell.strip() for cell in cells))
        for above, cells in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
            ours = any(map(_OWN_COLUMN.match, cells))
            found.append((not ours, above, -len(cells), _SEPARATORS.index(separator)))
    _, above, _, choice = min(found, default=(False, 0, 0, 0))
    return _SEPARATORS[choice], above


def _row(header: list[str], cells: list[str]) -> dict[str, Any]:
    if any(cell.strip() for n, cell in enumerate(cells) if n >= len(header) or not header[n]):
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
            where += [(rest, cell.strip())] if cell.strip() else []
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
    ".yaml": _yaml,
    ".yml": _yaml,
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _table,
    ".tsv": _table,
}
