"""Picoschema, Dotprompt's short way to write a JSON Schema."""

import re
from typing import Any

_SCALARS = ("string", "integer", "number", "boolean", "null", "any")
_KEY = re.compile(r"([^(]*?)(\?)?(?:\(([^,]*)(?:,(.*))?\))?", re.DOTALL)


class PicoschemaError(Exception):
    """An invalid schema. The message completes the sentence "The schema ..."."""


class NamedSchemaError(PicoschemaError):
    """A schema names a type that only the application's code defines."""


def json_schema(written: Any) -> dict[str, Any]:
    """Return the JSON Schema for a Picoschema or a JSON Schema, or raise PicoschemaError."""
    if isinstance(written, dict):
        if written.get("type") in (*_SCALARS, "object", "array"):
            return written
        if isinstance(written.get("properties"), dict):
            return {**written, "type": "object"}
    return _schema(written)


def _schema(written: Any) -> dict[str, Any]:
    if isinstance(written, dict):
        return _object(written)
    kind, _, description = ("null" if written is None else str(written)).partition(",")
    if kind.strip() not in _SCALARS:
        raise NamedSchemaError(f"names the type {kind!r}, which is not defined in this file")
    return _described({} if kind.strip() == "any" else {"type": kind.strip()}, description)


def _described(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    return {**schema, "description": description.strip()} if description else schema


def _object(written: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of a Picoschema mapping, which allows no other keys by default."""
    properties, required = {}, []
    others: Any = False
    for key, value in written.items():
        if key == "(*)":
            others = _schema(value)
            continue
        name, optional, kind, description = _parts(key)
        schema: dict[str, Any]
        if kind == "array":
            schema = {"type": "array", "items": _schema(value)}
        elif kind == "enum" and isinstance(value, list):
            schema = {"enum": [*value, None] if optional and None not in value else value}
        elif kind in (None, "object"):
            schema = _schema(value)
        else:
            raise PicoschemaError(f"has {key!r}, which is no (array), (object) or (enum) of values")
        if optional and schema.get("type") not in (None, "null"):
            schema["type"] = [schema["type"], "null"]
        if not optional:
            required.append(name)
        properties[name] = _described(schema, description)
    listed = {"required": required} if required else {}
    return {"type": "object", "properties": properties, **listed, "additionalProperties": others}


def _parts(key: str) -> tuple[str, bool, str | None, str | None]:
    """Split a key such as `tags?(array, notes)` into name, optional, kind and description."""
    if not (found := _KEY.fullmatch(key)):
        raise PicoschemaError(f"has {key!r}, whose bracket is not closed")
    return found[1], bool(found[2]), found[3], found[4]


def inputs_of(written: Any) -> dict[str, dict[str, Any]]:
    """Return each input's `required`, `description` and `type`. Unknown types are allowed."""
    if not isinstance(written, dict):
        return {}
    if written.get("type") == "object" or isinstance(written.get("properties"), dict):
        properties, required = written.get("properties"), written.get("required")
        return {
            name: {
                **(entry if isinstance(entry, dict) else {}),
                "required": isinstance(required, list) and name in required,
            }
            for name, entry in (properties if isinstance(properties, dict) else {}).items()
        }
    inputs = {}
    for key, value in written.items():
        name, optional, kind, description = _parts(key)
        if kind is None and isinstance(value, str):
            kind, _, description = value.partition(",")
        if name:
            entry = {"required": not optional, "type": kind or "object"}
            inputs[name] = _described(entry, description)
    return inputs
