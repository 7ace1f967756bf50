"""A version's content: everything but its name, number, state, author and time."""

import json
from hashlib import sha256
from typing import Any, NamedTuple

from scenebook.errors import TemplateError
from scenebook.template import limits

JSON_FIELDS = ("variables", "output_schema", "model", "meta")

# The column default that asks the database to copy a field from the version last active.
INHERIT = "<<#inherit>>"


class Content(NamedTuple):
    """The four JSON fields are held as text: immutable, in key order, and free to load."""

    system_prompt: str = ""
    user_prompt_template: str = ""
    syntax: str = "angle"
    description: str | None = None
    variables: str | None = None
    output_schema: str | None = None
    model: str | None = None
    meta: str | None = None

    def replacing(self, **fields: Any) -> "Content":
        """A copy with the given fields, which are plain Python values. None clears a field."""
        stored: dict[str, Any] = {name: _stored(name, value) for name, value in fields.items()}
        return self._replace(**stored)

    def value(self, name: str) -> Any:
        """One field as a fresh Python value."""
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
        return {name: self.value(name) for name in self._fields}

    def same_as(self, other: "Content") -> bool:
        """Equal, apart from how the JSON is spaced. Key order counts."""
        return self == other or (self[:3] == other[:3] and self._tidy() == other._tidy())

    def digest(self) -> str:
        return sha256(json.dumps(self._tidy()).encode()).hexdigest()

    def _tidy(self) -> "Content":
        try:
            return self.replacing(**{name: self.value(name) for name in self._fields[3:]})
        except TemplateError:
            return self


def dump_json(value: Any) -> str:
    """The one spelling in which JSON is stored, readable from SQL."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _stored(name: str, value: Any) -> str | None:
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
