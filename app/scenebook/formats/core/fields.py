"""The data around a template: front matter, JSON, and the keys that an importer takes from them."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from scenebook.errors import TemplateError
from scenebook.files.json_data import json_values
from scenebook.files.scene_file import front_matter_span
from scenebook.files.yaml_data import Document, load_yaml
from scenebook.formats.core.source import ImportSource
from scenebook.template.nodes import Site

T = TypeVar("T")

_KINDS = {str: "text", dict: "a mapping", list: "a list", int: "a whole number"}
_COMMENTS_AND_KEY = re.compile(
    r"((?:\s++|<!--.*?-->|#[^\n]*+)*+)---[ \t]*+\n(?:[ \t]*+(?:#[^\n]*+)?\n)*+[\w.-]++:(?:\s|\Z)",
    re.DOTALL,
)
_TITLED = re.compile(
    r"(?:.*\n){1,5}?(---[ \t]*\n)(?:\n|[\w-]+:.*\n){0,5}?(?:name|description|model):",
    re.IGNORECASE,
)
_ONE_LINE = re.compile(r"^([\w-]++):[ \t]++(\S.*+)$(?!\n[ \t\]}])", re.MULTILINE)


def plain_key(key: str) -> str:
    """Return one spelling for `maxTokens`, `max_tokens` and `Max Tokens`."""
    return re.sub(r"[\s_-]", "", key).casefold()


class SourceFields:
    """A mapping that an importer takes keys from. What is left becomes metadata."""

    def __init__(self, source: ImportSource, data: Any, what: str = "This") -> None:
        data, self._positions = data if isinstance(data, Document) else (data, {})
        if not isinstance(data, dict | None):
            raise source.error(f"{what} must be a mapping of keys to values.")
        self._source = source
        self.rest: dict[str, Any] = dict(data or {})

    def line(self, name: str) -> int | None:
        """Return the line of a key, if it is known."""
        lines = (at[0] for key, at in self._positions.items() if plain_key(key) == plain_key(name))
        return next(lines, None)

    def take_any(self, name: str) -> Any:
        """Remove a key in any spelling, and return its value or None."""
        keys = [key for key in self.rest if plain_key(key) == plain_key(name)]
        if len(keys) > 1:
            raise self._source.error(
                f"{keys[0]!r} and {keys[1]!r} are the same key. Keep one.", self.line(name)
            )
        return self.rest.pop(keys[0]) if keys else None

    def take(self, name: str, kind: type[T]) -> T | None:
        """Remove a key, and return its value or None. Raises TemplateError if it is no `kind`."""
        value = self.take_any(name)
        if kind is str and type(value) in (int, float):
            value = str(value)
        elif kind is int and re.fullmatch(r"[0-9]{1,9}(?:\.0)?", str(value)):
            value = int(float(value))
        if value is None or isinstance(value, kind):
            return value
        raise self._source.error(f"{name!r} must be {_KINDS[kind]}. Correct it.", self.line(name))

    def keep(self, name: str, value: Any) -> None:
        """Put back, as metadata, a value that has no field of its own."""
        if value or value == 0:
            self.rest.setdefault(name, value)


class FrontMatter(NamedTuple):
    """A file's front matter, and the body under it."""

    fields: SourceFields
    body: str
    line: int  # of the body's start

    def stripped(self) -> "FrontMatter":
        """Return a copy whose body has no white space around it, with the line moved to match."""
        leading = self.body.removesuffix(self.body.lstrip())
        return FrontMatter(self.fields, self.body.strip(), self.line + leading.count("\n"))


def load_leniently(text: str, file: str, line: int) -> Document:
    """Parse YAML as coding agents do: a value such as `[a] [b]` or `Review: style` is text."""

    def as_text(found: re.Match[str]) -> str:
        try:
            value = load_yaml(found[0], file).value[found[1]]
            if found[1] != "argument-hint" or isinstance(value, str):
                return found[0]
        except TemplateError:
            pass
        return f"{found[1]}: {json.dumps(found[2].strip(), ensure_ascii=False)}"

    return load_yaml(_ONE_LINE.sub(as_text, text), file, line)


def read_front_matter(
    source: ImportSource, load: Callable[[str, str, int], Document] = load_yaml
) -> FrontMatter:
    """Return a file's front matter and body. Comments above it become the key `comment`."""
    text = source.text()
    if not text.strip():
        raise source.error("This file is empty. Restore it, or remove it.")
    site = Site(text, file=source.place)
    # In Markdown, "# Title" and then "---" is a heading and a rule, unless a key follows.
    above = _COMMENTS_AND_KEY.match(text)
    if (span := front_matter_span(site, above.end(1) if above else 0, _TITLED)) is None:
        return FrontMatter(SourceFields(source, None), text, 1)
    start, end, body_start = span
    document = load(text[start:end], source.place, site.position(start)[0])
    fields = SourceFields(source, document, "The front matter")
    fields.keep("comment", text[:start].rstrip().removesuffix("---").strip())
    return FrontMatter(fields, text[body_start:], site.position(body_start)[0])


def json_documents(source: ImportSource, text: str) -> Iterator[Any]:
    """Yield each JSON value of a text that may hold several, as JSON Lines does."""
    try:
        yield from json_values(text, source.place)
    except TemplateError as error:
        column = f" The fault is in column {error.column}." if error.column else ""
        raise source.error(error.reason + column, error.line if column else None) from None


def read_json(source: ImportSource, text: str) -> Any:
    """Return the one JSON value of a text, or raise TemplateError."""
    values = list(json_documents(source, text))
    if len(values) != 1:
        raise source.error(f"This must hold one JSON value, not {len(values)}.")
    return values[0]


def read_toml(source: ImportSource, text: str) -> Any:
    """Return a TOML text's data with dates as text, or raise TemplateError."""
    try:
        # By way of JSON, so that dates become text.
        return json.loads(json.dumps(tomllib.loads(text), default=str))
    except (ValueError, RecursionError) as error:
        raise source.error(f"This is not valid TOML: {error}. Correct it.") from None


def declarations(entries: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return another tool's inputs as a scene's `variables`.

    Types are left to the metadata: those tools render a value of any type, and we would refuse it.
    """
    declared = {}
    for name, entry in entries.items():
        kept = {}
        if entry.get("default") is not None:
            kept["default"] = entry["default"]
        elif isinstance(entry.get("required"), bool):
            kept["required"] = entry["required"]
        if isinstance(entry.get("description"), str):
            kept["description"] = entry["description"]
        declared[name] = kept
    return declared
