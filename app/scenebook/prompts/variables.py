"""A prompt's variables: found in its text, refined by its declarations."""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

from scenebook.errors import TemplateError, a_kind, did_you_mean, quoted
from scenebook.template import limits
from scenebook.template.arrays import to_python
from scenebook.template.values import MISSING, as_sequence, is_absent

_ITEM_KEYS = ("description", "type", "enum", "items")
_KEYS = ("required", "default", *_ITEM_KEYS)
TYPES = ("string", "integer", "number", "boolean", "array", "object")
_PYTHON_NAMES = dict(zip(("str", "int", "float", "bool", "list", "dict"), TYPES, strict=True))


@dataclass(frozen=True, slots=True)
class Variable:
    """One variable of a prompt, as its text uses it and its scene declares it.

    Attributes:
        name: The name to pass to `render`.
        required: Whether a render fails without it.
        default: The value that is used when it is left out, or None.
        description: The declared description, or None.
        type: `string`, `integer`, `number`, `boolean`, `array`, `object`, or None for any.
        enum: The only values allowed, or None.
        items: The declaration of an array's items, with any of `type`, `enum` and `items`.
    """

    name: str
    required: bool
    default: Any = None
    description: str | None = None
    type: str | None = None
    enum: tuple[Any, ...] | None = None
    items: dict[str, Any] | None = None


def read_declarations(written: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Return the `variables` field, checked, with each type under its JSON name.

    A key that is not known is left out, since a later release may have written it.
    """
    return {name: _declaration(name, entry) for name, entry in (written or {}).items()}


def refuse_unknown_keys(written: Mapping[str, Any] | None) -> None:
    """Raise TemplateError for an unknown key in a declaration, a likely typo in a new version."""
    for name, entry in (written or {}).items():
        known: tuple[str, ...] = _KEYS
        while isinstance(entry, dict):
            for key in entry:
                if key not in known:
                    hint = did_you_mean(key, known)
                    raise _error(name, f"unknown key {key!r}.{hint} Use {', '.join(known)}.")
            entry, known = entry.get("items"), _ITEM_KEYS


def _error(name: str, reason: str) -> TemplateError:
    return TemplateError(f"Variable {name!r}: {reason}", field="variables")


def _declaration(name: str, entry: Any) -> dict[str, Any]:
    """Return one variable's declaration, checked, or raise TemplateError."""
    entry = {} if entry is None else entry
    if not isinstance(entry, dict):
        raise _error(name, f"declare it as a mapping with any of {', '.join(_KEYS)}.")
    if not isinstance(entry.get("required", False), bool):
        raise _error(name, f"required must be true or false, not {entry['required']!r}.")
    if entry.get("required") and "default" in entry:
        raise _error(name, "it is both required and given a default. Remove one of the two.")
    if not isinstance(entry.get("description") or "", str):
        raise _error(name, "the description must be text. Put it in quotes.")
    declared = {key: entry[key] for key in entry if key in _KEYS} | _constraints(name, entry, 0)
    default = entry.get("default")
    if problem := misfit(default, declared):
        kind = declared.get("type")
        if kind and not has_type(default, kind):
            raise _error(name, f"the default {default!r} is not of type {kind}.")
        raise _error(name, f"the default does not fit: it {problem}.")
    return declared


def _constraints(name: str, entry: dict[str, Any], depth: int) -> dict[str, Any]:
    """Return a declaration's `type`, `items` and `enum`, checked against each other."""
    found: dict[str, Any] = {}
    if (written := entry.get("type")) is not None:
        found["type"] = _PYTHON_NAMES.get(str(written), written)
        if found["type"] not in TYPES:
            raise _error(name, f"unknown type {written!r}. Use one of {', '.join(TYPES)}.")
    if (items := entry.get("items")) is not None:
        if found.setdefault("type", "array") != "array":
            raise _error(name, "items goes with the type array. Remove one of the two.")
        if depth == limits.DEPTH:
            raise _error(name, f"items nest more than {limits.DEPTH} deep. Flatten them.")
        items = items if isinstance(items, dict) else {"type": items}
        found["items"] = _constraints(name, items, depth + 1)
    if (choices := entry.get("enum")) is not None:
        if not (isinstance(choices, list) and choices) or not all(
            isinstance(choice, str | int | float) for choice in choices
        ):
            raise _error(name, "enum must be a list of texts, numbers or booleans: [short, long].")
        for choice in choices:
            if "type" in found and not has_type(choice, found["type"]):
                raise _error(name, f"{choice!r} in enum is not of type {found['type']}.")
        found["enum"] = choices
    return found


def defaults_of(declarations: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the default of each variable that is declared optional, or MISSING if it has none."""
    return {
        name: MISSING if each.get("default") is None else each["default"]
        for name, each in declarations.items()
        if each.get("required") is False or "default" in each
    }


def describe(name: str, needed_by_text: bool, declared: Mapping[str, Any]) -> Variable:
    """Return the Variable for a name, given whether the text needs it and its declaration."""
    return Variable(
        name,
        needed_by_text or declared.get("required", False),
        declared.get("default"),
        declared.get("description"),
        declared.get("type"),
        tuple(declared["enum"]) if declared.get("enum") else None,
        declared.get("items"),
    )


def misfit(value: Any, declared: Mapping[str, Any]) -> str | None:
    """Return how a value breaks its declaration, to follow "Variable x", or None if it fits.

    An absent value, such as None, always fits.
    """
    if is_absent(value):
        return None
    kind, choices, items = declared.get("type"), declared.get("enum"), declared.get("items")
    if kind and not has_type(value, kind):
        return f"is declared as {kind}, and was given {a_kind(value)}"
    if choices:
        plain = value.value if isinstance(value, enum.Enum) else to_python(value)
        is_bool = isinstance(plain, bool)
        if not isinstance(plain, str | Number):
            return f"must be one of {quoted(choices[:20])}, and was given {a_kind(value)}"
        if not any(plain == each and isinstance(each, bool) == is_bool for each in choices):
            # The value is not quoted: it is a user's, and errors go to logs.
            return f"must be one of {quoted(choices[:20])}, and was given something else"
    if items:
        for number, item in enumerate(as_sequence(value) or ()):
            problem = "is None" if is_absent(item) else misfit(item, items)
            if problem:
                return f"has an item, number {number}, that {problem}"
    return None


def has_type(value: Any, kind: str) -> bool:
    """Return whether a value has this type as JSON: a date is a string, and a set an array."""
    if kind == "array" and as_sequence(value) is not None:
        return True
    value = value.value if isinstance(value, enum.Enum) else to_python(value)
    if isinstance(value, bool):
        return kind == "boolean"
    if isinstance(value, Number):
        return kind == "number" or (kind == "integer" and isinstance(value, Integral))
    if as_sequence(value) is not None:
        return kind == "array"
    if (
        isinstance(value, Mapping)
        or dataclasses.is_dataclass(value)
        or hasattr(value, "model_dump")
    ):
        return kind == "object"
    return kind == "string"
