"""Prints results to stdout, and messages to stderr. Users' text is never read as markup."""

import dataclasses
import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import orjson
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

Cell = str | int | Text | None

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def console(*, stderr: bool = False) -> Console:
    """Return a Rich console for stdout or stderr.

    Made anew each time, since the streams can be swapped. A pipe has no width to wrap at.
    """
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 100_000
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def visible(text: str) -> str:
    """Return the text with control characters escaped, so that it cannot drive the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def say(message: str, style: str = "") -> None:
    """Print a message to stderr."""
    console(stderr=True).print(Text(visible(message), style), soft_wrap=True)


def warn(message: str) -> None:
    """Print a warning to stderr."""
    _say_with_label("warning: ", "yellow", message)


def fail(message: str) -> None:
    """Print an error to stderr. The caller sets the exit status."""
    _say_with_label("error: ", "bold red", message)


class _MessageHandler(logging.Handler):
    """Prints log records as the command's own messages and warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            warn(record.getMessage())
        else:
            say(record.getMessage())


@contextmanager
def logging_to_stderr(name: str) -> Iterator[None]:
    """Print a logger's records as the command's own messages, until the block ends."""
    logger, handler = logging.getLogger(name), _MessageHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def not_logging(name: str) -> Iterator[None]:
    """Silence a logger whose messages the commands print themselves."""
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _say_with_label(label: str, style: str, message: str) -> None:
    """Print a message to stderr, after a coloured label such as "error: "."""
    console(stderr=True).print(Text.assemble((label, style), visible(message)), soft_wrap=True)


def print_text(text: str) -> None:
    """Print a text: exactly for a pipe or a file, and with escapes for a terminal."""
    sys.stdout.write(visible(text) if sys.stdout.isatty() else text)


def print_heading(heading: str) -> None:
    console().print(Text(visible(heading), "bold cyan"), soft_wrap=True)


def print_messages(messages: Iterable[dict[str, Any]]) -> None:
    """Print each message's text, under a heading with its role and the kinds of its attachments."""
    from scenebook.template.messages import heading_of, text_of

    for message in messages:
        print_heading(heading_of(message))
        print_text(text_of(message) + "\n")


def print_json(value: Any) -> None:
    """Print a value as JSON. It may hold dataclasses, dates and decimals."""
    print(json.dumps(value, ensure_ascii=False, indent=2, default=_to_json_value))


def stream_json(items: Iterable[Mapping[str, Any]]) -> None:
    """Print a list of flat objects one at a time, laid out as `print_json` would do it."""
    opening = "["
    for item in items:
        sys.stdout.write(opening + orjson.dumps([item], option=orjson.OPT_INDENT_2)[1:-2].decode())
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _to_json_value(value: Any) -> Any:
    """Convert a date, decimal, mapping or dataclass to a value that `json` can write."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, cut_last: bool = False
) -> None:
    """Print rows in aligned columns, leaving out each column that is empty.

    With `cut_last`, the last column is shortened or dropped to fit a narrow screen.
    """
    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        return
    shown = [index for index in range(len(headings)) if any(row[index].plain for row in cells)]
    out = console()
    widths = {i: max(len(headings[i]), *(row[i].cell_len for row in cells)) for i in shown}
    if cut_last and len(headings) - 1 in shown:
        room = out.width - sum(widths[index] + 2 for index in shown[:-1])
        for row in cells:
            row[-1].truncate(max(room, 1), overflow="ellipsis")
        shown = shown if room >= len(headings[-1]) else shown[:-1]
    # Rich's own table breaks names across lines, and takes seconds for a few thousand rows.
    lines = []
    for row in [[Text(heading, "bold") for heading in headings], *cells]:
        for index in shown[:-1]:
            row[index].pad_right(widths[index] - row[index].cell_len)
        lines.append(Text("  ").join(row[index] for index in shown))
        lines[-1].rstrip()
    if out.is_terminal:
        out.print(Text("\n").join(lines), soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines))


def stream_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table that is too long to hold in memory. Its first rows set the widths."""
    cells = ([_one_line(text) if text else "" for text in row] for row in rows)
    first = [headings, *islice(cells, 1000)]
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, cells):
        sys.stdout.write("  ".join(map(_padded, row, widths)).rstrip() + "\n")


def _padded(text: str, width: int) -> str:
    """Pad a text to a width in terminal cells, of which a Chinese character takes two."""
    return text.ljust(width) if text.isascii() else text + " " * (width - cell_len(text))


def _one_line(text: str) -> str:
    """Return a text as one printable line, with each run of whitespace as one space."""
    return visible(" ".join(text.split()))


def _cell(value: Cell) -> Text:
    """Return a table's value as a Rich text that is safe to pad and shorten."""
    if isinstance(value, Text):
        return value.copy()
    return Text("" if value is None else _one_line(str(value)))


def print_diff(diff: str, *, has_header: bool = True) -> None:
    """Print a unified diff, in colour if stdout is a terminal."""
    out = console()
    if not out.is_terminal:
        sys.stdout.write(diff)
        return
    for number, line in enumerate(diff.split("\n")[:-1]):
        style = "bold" if has_header and number < 2 else _DIFF_STYLES.get(line[:1], "")
        out.print(Text(visible(line), style), soft_wrap=True)


def local_time(moment: datetime | None) -> str:
    """Return a time in the local zone, to the minute, or "" for None."""
    return moment.astimezone().strftime("%Y-%m-%d %H:%M") if moment else ""


def counts_of(results: Iterable[str]) -> str:
    """Return how often each result occurs, such as "2 created, 1 held"."""
    return ", ".join(f"{count} {result}" for result, count in Counter(results).items()) or "none"
