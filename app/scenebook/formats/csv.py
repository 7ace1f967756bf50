"""A sheet of prompts, one to a row, saved as CSV."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from scenebook.errors import TemplateError, quoted
from scenebook.files.csv_rows import SEPARATORS, read_rows
from scenebook.formats.core.chat import placeholders, read_prompt, variable_named
from scenebook.formats.core.fields import plain_key, read_json
from scenebook.formats.core.history import Found, Numbered
from scenebook.formats.core.pieces import Piece, Value
from scenebook.formats.core.settings import is_setting, settings_among
from scenebook.formats.core.source import COLLECTION_BYTES, ImportSource

# What each field's column is usually called, the likeliest first.
COLUMNS = {
    "scene": ("scene", "name", "promptname", "act", "title", "label", "id"),
    "prompt": (
        *("prompt", "userprompttemplate", "userprompt", "usermessage", "prompttext"),
        *("template", "text", "content", "user"),
    ),
    "system": ("systemprompt", "systemmessage", "system"),
    "description": ("description",),
    "model": ("model",),
}
_TITLE_ROWS = 20
_DEFAULTED = re.compile(r"\$\{([^{}:.\n-]{1,60}+):(?![-=?+])([^{}\n]*+)\}")
_MESSAGES = re.compile(r'\s*+\[\s*+\{\s*+"(?:role|content)"')


class _Header(NamedTuple):
    """The header row. `columns` gives the position of each field's column."""

    separator: str
    line: int
    names: list[str]
    columns: dict[str, int]
    padded: bool  # typed by hand, with spaces around the separators


def read(source: ImportSource) -> Iterator[Found]:
    """Yield a scene or an error for each row."""
    text = source.text(COLLECTION_BYTES)
    header = _find_header(source, text)
    rows = [
        row
        for row in read_rows(text, header.separator, source.place)
        if row.line > header.line and _is_filled(row.cells, header)
    ]
    if not rows:
        raise source.error("This has a header, and no rows under it.", header.line)
    if "scene" not in header.columns:
        source.note("The scenes are numbered. To name them, add --column scene=HEADER.")
    unmapped = [name for at, name in enumerate(header.names) if at not in header.columns.values()]
    if kept := [name for name in unmapped if name and not is_setting(name)]:
        source.note(f"Kept only as metadata: {quoted(kept)}. To use a column, add --column.")
    for number, (line, cells) in enumerate(rows, 1):
        try:
            yield from _row(source.at(line), header, number, cells)
        except TemplateError as error:
            yield error


def _is_filled(cells: list[str], header: _Header) -> bool:
    """Return whether a row is neither blank nor a repeat of the header."""
    words = [cell.strip() for cell in cells]
    return any(words) and words != header.names


def _find_header(source: ImportSource, text: str) -> _Header:
    """Return the row near the top that names the most fields, trying each separator."""
    candidates: list[_Header] = []
    widest: list[str] = []
    for separator in SEPARATORS:
        rows = read_rows(text[:100_000], separator, source.place, strict=False)
        above = 0
        for line, row in islice(rows, _TITLE_ROWS):
            names = [cell.strip().strip('"') for cell in row]
            filled = sum(map(bool, names))
            columns = _columns(source, names)
            # Under a row as full, a lone "system" or "text" is a value and not a heading.
            if columns and (len(columns) > 1 or filled > above or above < 2):
                padded = any(cell.startswith(" ") for cell in row[1:])
                candidates.append(_Header(separator, line, names, columns, padded))
            above = max(above, filled)
            if len(names) > len(widest) and line <= 5 and all(len(name) < 60 for name in names):
                widest = names
    if not candidates:
        wanted = source.options.columns.values()
        lack = (
            f"has the columns {quoted(wanted)} and a prompt" if wanted else "names a prompt column"
        )
        seen = f" The header seems to be {quoted(widest[:12])}." if widest else ""
        raise source.error(
            f"No row near the top {lack}.{seen} Map the columns, as in "
            "--column scene=Title --column prompt=Text."
        )
    header = max(candidates, key=lambda each: (len(each.columns), -each.line, len(each.names)))
    keys = [plain_key(name) for name in header.names if name]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise source.error(f"Two columns are called {twice!r}. Rename one.", header.line)
    return header


def _columns(source: ImportSource, names: list[str]) -> dict[str, int] | None:
    """Return each field's position among these headings, or None if they are no header."""
    places = {plain_key(name): at for at, name in enumerate(names)}
    columns = {}
    for field, name in source.options.columns.items():
        if plain_key(name) not in places:
            return None
        columns[field] = places.pop(plain_key(name))
    for field, usual in COLUMNS.items():
        if field not in columns and (key := next((key for key in usual if key in places), None)):
            columns[field] = places.pop(key)
    return columns if columns.keys() & {"prompt", "system"} else None


def _row(source: ImportSource, header: _Header, number: int, cells: list[str]) -> Iterator[Found]:
    """Yield one row's scene. Cells in other columns become model settings or metadata."""
    names = header.names
    texts = [header.columns.get(field) for field in ("prompt", "system")]
    cells = [_text(cell, header) if at in texts else cell.strip() for at, cell in enumerate(cells)]
    if any(cell for at, cell in enumerate(cells) if at >= len(names) or not names[at]):
        raise source.error(
            "This row has a cell under no heading. Add the heading or, if a text holds "
            f"{header.separator!r}, put that text in quotes."
        )
    if len(cells) <= max(header.columns.get(field, 0) for field in ("scene", "prompt", "system")):
        raise source.error(
            f"This row has {len(cells)} of the header's {len(names)} cells. Remove it or, if a "
            "text has several lines, put that text in quotes."
        )
    cells = cells + [""] * (len(names) - len(cells))
    row = {field: cells[at] for field, at in header.columns.items()}
    name = row.get("scene", f"{source.name}/{number}")
    if not row.get("prompt") and not row.get("system"):
        source.note(f"The row {name!r} has no prompt, and is passed over.")
        return
    if not name:
        raise source.error(f"This row has no {names[header.columns['scene']]!r}. Fill it in.")
    others = {
        names[at]: cell
        for at, cell in enumerate(cells[: len(names)])
        if cell and at not in header.columns.values()
    }
    model, meta = settings_among(source, row.get("model"), others)
    scene = source.scene_name(name)
    if scene != name:
        meta[names[header.columns.get("scene", 0)]] = name
    yield source.scene(
        scene, **_prompt(source, row), model=model, description=row.get("description"), meta=meta
    )
    if "scene" not in header.columns:
        yield Numbered(scene)


def _text(cell: str, header: _Header) -> str:
    """Return a prompt's cell, stripped only where its spaces merely line up the columns."""
    if not cell.strip():
        return ""
    return cell.strip(" ") if header.padded and "\n" not in cell else cell


def _prompt(source: ImportSource, row: dict[str, str]) -> dict[str, Any]:
    """Return a row's texts, syntax and variables. `${name:value}` gives a default."""
    variables: dict[str, dict[str, str]] = {}

    def split(place: ImportSource, text: str) -> list[Piece]:
        pieces: list[Piece] = []
        taken = 0
        for found in _DEFAULTED.finditer(text):
            if found[1].strip() and (name := variable_named(place, found[1].strip())):
                pieces += *placeholders(place, text[taken : found.start()]), Value(name)
                taken = found.end()
                default = variables.setdefault(name, {"default": found[2].strip()})["default"]
                if default != found[2].strip():
                    place.note(f"{name!r} has two defaults. The first, {default!r}, is used.")
        return [*pieces, *placeholders(place, text[taken:])]

    prompt = row.get("prompt", "")
    messages = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    if _MESSAGES.match(prompt):
        messages += read_json(source.at(source.line, "The list of messages"), prompt)
    elif prompt:
        messages.append({"role": "user", "content": prompt})
    return {**read_prompt(source, messages, split), "variables": variables}
