"""Reads the JSON that people write, where a repeated key is a slip that would lose a value."""

import json
from collections.abc import Iterable
from typing import Any

from scenebook.errors import ScenebookError, TemplateError
from scenebook.template.values import number_as_written


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ScenebookError(f"The key {key!r} is repeated. Keep one.")
        found[key] = value
    return found


def load_json(text: str, file: str, first_line: int = 1, *, as_written: bool = False) -> Any:
    """Parse JSON. With `as_written`, for a prompt's values, `1.10` keeps its spelling."""
    parse_float = number_as_written if as_written else None
    try:
        return json.loads(text, object_pairs_hook=unique_keys, parse_float=parse_float)
    except json.JSONDecodeError as error:
        reason = f"This is not JSON: {error.msg}. Correct it, or name the file .yaml if it is YAML."
        line = first_line + error.lineno - 1
        raise TemplateError(reason, file=file, line=line, column=error.colno) from None
    except (ScenebookError, ValueError, RecursionError) as error:
        raise TemplateError(str(error), file=file, line=first_line) from None
