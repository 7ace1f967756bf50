"""The strict JSON reader for users' files. It refuses a repeated key, which would lose a value."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from scenebook.errors import ScenebookError, TemplateError
from scenebook.template.values import number_as_written

_BLANKS = re.compile(r"\s*+")


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dict, or raise ScenebookError if a key is repeated."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ScenebookError(f"The key {key!r} is repeated. Keep one.")
        found[key] = value
    return found


def load_json(text: str, file: str, first_line: int = 1, *, as_written: bool = False) -> Any:
    """Parse JSON. With `as_written`, for a prompt's values, `1.10` keeps its spelling."""
    parse_float = number_as_written if as_written else None
    with _located(file, first_line, "Correct it, or name the file .yaml if it is YAML."):
        return json.loads(text, object_pairs_hook=unique_keys, parse_float=parse_float)


def json_values(text: str, file: str) -> Iterator[Any]:
    """Yield each value of another tool's JSON or JSON Lines, whose strings may hold line breaks."""
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)
    position = 0
    while (blanks := _BLANKS.match(text, position)) and blanks.end() < len(text):
        with _located(file, 1, "Correct it."):
            value, position = decoder.raw_decode(text, blanks.end())
        yield value


@contextmanager
def _located(file: str, first_line: int, advice: str) -> Iterator[None]:
    """Turn an error from parsing JSON into a TemplateError with the file and line."""
    try:
        yield
    except json.JSONDecodeError as error:
        reason, line = f"This is not JSON: {error.msg}. {advice}", first_line + error.lineno - 1
        raise TemplateError(reason, file=file, line=line, column=error.colno) from None
    except RecursionError:
        raise TemplateError("This JSON nests too deep.", file=file, line=first_line) from None
    except (ScenebookError, ValueError) as error:
        raise TemplateError(str(error), file=file, line=first_line) from None
