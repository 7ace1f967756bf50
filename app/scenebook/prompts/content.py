"""A version's content: everything but its name, number, state, author and time."""

import json
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypedDict

from scenebook.errors import TemplateError
from scenebook.template import limits


class Fields(TypedDict, total=False):
    """A version's content as keyword arguments.

    In `publish`, a field that is left out carries over, and None clears it.
    """

    system_prompt: str | None
    user_prompt_template: str | None
    syntax: str | None
    description: str | None
    variables: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    model: dict[str, Any] | None
    meta: dict[str, Any] | None


TEXT_FIELDS = ("system_prompt", "user_prompt_template")
JSON_FIELDS = tuple(name for name, kind in Fields.__annotations__.items() if kind != str | None)
_FIRST_FIELDS = 8  # those of the first release, which every digest covers

# The column default that asks the database to copy a field from the version last active.
INHERIT = "<<#inherit>>"
# The key of `meta` that lists the rules of `check` to pass over. "invalid" is never one.
IGNORE_KEY = "check_ignore"
# The key of a variant's `meta` that says whether it builds on its parent.
EXTENDS = "extends"
# The key of `model` that names a scene of shared model settings.
USE = "use"


class Content(NamedTuple):
    """`Fields` as they are stored. JSON is held as text: immutable, in key order, free to load.

    A new field goes last, here and in `Fields`. Tables, queries, files and the API follow.
    """

    system_prompt: str = ""
    user_prompt_template: str = ""
    syntax: str = "angle"
    description: str | None = None
    variables: str | None = None
    output_schema: str | None = None
    model: str | None = None
    meta: str | None = None

    @property
    def texts(self) -> tuple[str, str]:
        """The system prompt and the user template."""
        return self.system_prompt, self.user_prompt_template

    def replacing(self, **fields: Any) -> "Content":
        """Return a copy with the given fields, as plain Python values. None clears a field.

        Raises TemplateError for a value that cannot be stored.
        """
        stored: dict[str, Any] = {name: _stored(name, value) for name, value in fields.items()}
        return self._replace(**stored)

    def value(self, name: str) -> Any:
        """Return one field as a fresh Python value, or raise TemplateError if its JSON is bad."""
        stored = getattr(self, name)
        if stored is None or name not in JSON_FIELDS:
            return stored
        try:
            value = json.loads(stored)
        except (ValueError, RecursionError) as error:
            raise TemplateError(f"This is not JSON ({error}). Correct it.", field=name) from None
        if value is not None and not isinstance(value, dict):
            raise TemplateError("This must be a JSON object, or NULL.", field=name)
        return value

    def values(self) -> dict[str, Any]:
        """Return every field as a fresh Python value, by name."""
        return {name: self.value(name) for name in self._fields}

    def meta_value(self, key: str) -> Any:
        """Return the metadata under a key in any letter case, or None."""
        if not self.meta or key not in self.meta.lower():
            return None
        with suppress(TemplateError):  # compiling reports it
            meta = self.value("meta") or {}
            return next((meta[each] for each in meta if each.lower() == key), None)
        return None

    def settings_scene(self) -> str | None:
        """Return the reference that `model` gives under `use`, or None."""
        if not self.model or f'"{USE}"' not in self.model:
            return None
        with suppress(TemplateError):  # compiling reports it
            ref = (self.value("model") or {}).get(USE)
            return ref.strip() if isinstance(ref, str) else None
        return None

    def same_as(self, other: "Content") -> bool:
        """Return whether two contents are equal apart from JSON spacing. Key order counts."""
        return self == other or (self.texts == other.texts and _tidy(self) == _tidy(other))

    def digest(self) -> str:
        """Return a SHA-256 of the content, in hex.

        A field added after the first release counts only where it is set, so old digests hold.
        """
        tidy = _tidy(self)
        later = [pair for pair in [*tidy._asdict().items()][_FIRST_FIELDS:] if pair[1] is not None]
        return sha256(json.dumps([*tidy[:_FIRST_FIELDS], *later]).encode()).hexdigest()


def _tidy(content: Content) -> Content:
    """Return the content with its JSON spelt as we store it, or unchanged if that is broken."""
    try:
        fields = ("description", *JSON_FIELDS)
        return content.replacing(**{name: content.value(name) for name in fields})
    except TemplateError:
        return content


def ignored_rules(meta: dict[str, Any]) -> list[object]:
    """Return the lint rules that metadata lists under `check_ignore`."""
    rules = meta.get(IGNORE_KEY, [])
    return rules if isinstance(rules, list) else [rules]


def dump_json(value: Any) -> str:
    """Return JSON in the one spelling in which it is stored, which is readable from SQL."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _stored(name: str, value: Any) -> str | None:
    """Return a field's Python value as the text to store, or raise TemplateError."""
    if name in JSON_FIELDS:
        # An empty schema still says "reply in JSON"; the other empty objects say nothing.
        if value is None or (value == {} and name != "output_schema"):
            return None
        if not isinstance(value, dict):
            raise TemplateError(f"This must be a mapping, not {type(value).__name__}.", field=name)
        try:
            value = dump_json(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise TemplateError(f"This must be plain JSON data ({error}).", field=name) from None
    elif value is None or value == "":
        return Content._field_defaults[name]  # type: ignore[no-any-return]
    elif not isinstance(value, str):
        raise TemplateError(f"This must be text, not {type(value).__name__}.", field=name)
    check_storable(name, value)
    return str.__str__(value)


def check_storable(name: str, text: str) -> None:
    """Raise TemplateError if a field's text is too long, or is one that no row can hold."""
    try:
        size = len(text) if len(text) > limits.TEMPLATE_BYTES else len(text.encode())
    except UnicodeEncodeError:
        raise TemplateError("This holds half of a surrogate pair. Remove it.", field=name) from None
    if size > limits.TEMPLATE_BYTES:
        raise TemplateError(
            f"This is over the limit of {limits.TEMPLATE_BYTES // limits.MB} MB. "
            "Pass long material as a variable.",
            field=name,
        )
    if "\0" in text:
        raise TemplateError("This holds a NUL character. Remove it.", field=name)
    if text == INHERIT:
        raise TemplateError(f"{INHERIT} alone is reserved. Add any other character.", field=name)
