"""The dump: JSON Lines with a header, a line for each row, and a closing count.

The header lists the tables and columns that follow, so a dump stays readable as the schema grows.
docs/schema.md describes it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import IO, Any, BinaryIO, NamedTuple

from scenebook.errors import ScenebookError

FORMAT = "scenebook-dump"
VERSION = 2
_LONGEST_LINE = 128 * 1024 * 1024

Columns = Mapping[str, Sequence[str]]

# What every dump of version 1 holds, and its header need not say. Never change this.
_CONTENT = (
    "system_prompt user_prompt_template syntax description variables output_schema model meta"
)
FIRST_COLUMNS = {
    table: tuple(columns.split())
    for table, columns in {
        "prompt_templates": f"scene version enabled {_CONTENT} created_by created_at",
        "prompt_aliases": "alias target",
        "prompt_labels": "scene label version",
        "prompt_rollouts": "scene version percent",
        "prompt_changes": "id token release changed_at actor note cause scene action label version"
        " target percent previous_version previous_target previous_percent",
        "prompt_deleted": f"change_id scene version {_CONTENT} created_by created_at",
        "prompt_seeds": "scene version target held source",
        "prompt_migrations": "revision scene version target previous_version previous_target"
        " seeded_version seeded_target seeded_held",
        "prompt_tokens": "digest name role created_at revoked_at",
    }.items()
}


class Line(NamedTuple):
    """One row of a dump, with its line number and its table's name."""

    number: int
    table: str
    row: dict[str, Any]


class DumpWriter:
    """Writes a dump, in the oldest format that holds its columns, so old releases can read it."""

    def __init__(self, stream: IO[bytes], columns: Columns) -> None:
        self.counts = dict.fromkeys(columns, 0)
        self._stream = stream
        version = 1 if _as_sets(columns) == _as_sets(FIRST_COLUMNS) else VERSION
        self._write({"format": FORMAT, "version": version, "tables": columns})

    def add(self, table: str, row: Mapping[Any, Any]) -> None:
        self.counts[table] += 1
        self._write({"table": table, "row": dict(row)})

    def finish(self) -> None:
        self._write({"end": self.counts})

    def _write(self, line: dict[str, Any]) -> None:
        written = json.dumps(line, ensure_ascii=False, default=datetime.isoformat)
        self._stream.write(written.encode() + b"\n")


class DumpReader:
    """Yields a dump's rows. It checks the header at once, and at the end that no row is missing."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.name = name
        self._lines = self._parse(stream)
        advice = "Give a file that `scenebook dump` wrote, uncompressed and still in UTF-8."
        _, header = next(self._lines, (1, None))
        if not header or header.get("format") != FORMAT:
            raise ScenebookError(f"{name} is not a scenebook dump. {advice}")
        if header.get("version") not in range(1, VERSION + 1):
            raise ScenebookError(
                f"{name} is in version {header.get('version')!r} of the dump format, and this "
                f"scenebook reads up to {VERSION}. Upgrade scenebook."
            )
        listed = header.get("tables", FIRST_COLUMNS)
        if not (isinstance(listed, dict) and all(map(_is_names, listed.values()))):
            raise self.error(1, "This line is damaged.")
        self.columns = _as_sets(listed)
        self.counts = dict.fromkeys(listed, 0)

    def __iter__(self) -> Iterator[Line]:
        for number, line in self._lines:
            if line is None:
                raise self.error(number, "This line is damaged or cut short.")
            if "end" in line:
                if line["end"] != self.counts:
                    raise self.error(number, "Rows were lost or added since this count was made.")
                if extra := next(self._lines, None):
                    raise self.error(extra[0], "There is more after the dump's last line.")
                return
            table, row = str(line.get("table")), line.get("row")
            if not (isinstance(row, dict) and row.keys() == self.columns.get(table)):
                raise self.error(number, "This is not a whole row of a scenebook table.")
            self.counts[table] += 1
            yield Line(number, table, row)
        raise self.error(None, "The dump is cut short: its last line is missing.")

    def error(self, number: int | None, reason: str, advice: str = "Dump again.") -> ScenebookError:
        """Return the error for a problem at line `number`, or with None in the whole dump."""
        place = f"{self.name}:{number}" if number else self.name
        return ScenebookError(f"{place}: {reason} Nothing was restored. {advice}")

    @staticmethod
    def _parse(stream: BinaryIO) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """Yield the number and the JSON object of each line that is not blank. None is damage."""
        for number, written in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), 1):
            if written.strip():
                try:
                    line = json.loads(written.decode("utf-8-sig"))
                except (ValueError, RecursionError):
                    line = None
                yield number, line if isinstance(line, dict) else None


def _as_sets(columns: Columns) -> dict[str, set[str]]:
    return {table: set(names) for table, names in columns.items()}


def _is_names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
