"""Splits CSV into rows, as spreadsheets save it and as people type it.

Python's `csv` is not used: it refuses a space after a closing quote, and its limit on a cell's
size can only be raised for the whole process.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from scenebook.errors import TemplateError

SEPARATORS = ",;\t|"


class Row(NamedTuple):
    """One row of cells, with the line on which it starts."""

    line: int
    cells: list[str]


def read_rows(
    text: str, separator: str, file: str, *, skip_spaces: bool = False, strict: bool = True
) -> Iterator[Row]:
    """Yield each row of a text whose lines end in LF, with the line on which the row starts.

    Spaces around a quoted cell are dropped, and with `skip_spaces` so are those before any other.
    A quote that is left open raises TemplateError, unless not `strict`: then it is plain text, as
    suits a first look at a file whose separator is not known yet.
    """
    cell_at, position, line = _cell_pattern(separator).match, 0, 1
    while position < len(text):
        start, cells, end = position, [], separator
        while end == separator:
            found = cell_at(text, position)
            assert found  # the plain form matches anything
            quoted, plain, end = found.groups()
            if quoted is not None:
                cells.append(quoted.replace('""', '"'))
            else:
                cells.append(plain.lstrip(" ") if skip_spaces else plain)
                if strict and cells[-1].startswith('"'):
                    raise TemplateError(
                        'A cell in this row has a stray or missing ". Put the cell in quotes, '
                        "and double each quote inside it.",
                        file=file,
                        line=line,
                    )
            position = found.end()
        yield Row(line, cells)
        line += text.count("\n", start, position)


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """Return a pattern for one cell. Its groups are quoted text, plain text, and the end mark."""
    edge = re.escape(separator)
    return re.compile(rf'(?: *+"((?:[^"]++|"")*+)" *+|([^{edge}\n]*+))([{edge}\n]|\Z)')
