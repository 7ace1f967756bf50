"""Converts an output schema to each API's form. `parse` still checks all of the original."""

import json
import re
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_NOTES = ("title", "description")
_UNSENT = ("$schema", "$comment")
_OPENAI_KEPT = (
    *("type", "required", "additionalProperties", "enum", "const", "$ref", *_NOTES),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
)
_OPENAI_IN_WORDS = {
    *("format", "pattern", "minLength", "maxLength", "uniqueItems", "default", "examples"),
}
_OPENAI_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
)
_OPENAI_DEEPEST = 10
_PYTHON_ONLY_PATTERN = re.compile(r"\(\?(?!:)|\\[AZbB1-9]|[*+?}]\+")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_ANTHROPIC_FORMATS = (*_OPENAI_FORMATS, "uri")
_ANTHROPIC_MOST_OPTIONAL = 24
_ANTHROPIC_MOST_UNIONS = 16
_NAMED_PARTS = ("properties", "$defs", "definitions")
_OPEN_ENDED = ("patternProperties", "prefixItems", "allOf", "if", "dependentSchemas", "$dynamicRef")


class InexpressibleError(Exception):
    """An API cannot take a schema. The message completes "The API takes no schema that ..."."""


def openai_format(scene: str, schema: Schema) -> Schema:
    """Return OpenAI's `response_format` for a schema, in strict mode if the schema suits it."""
    if "type" not in schema and schema.keys() <= {"properties", "required", *_NOTES, *_UNSENT}:
        schema = {"type": "object", **schema}
    if schema.get("type") != "object":
        raise InexpressibleError("is not of type object at the top")
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", scene).strip("_")[:64] or "reply"
    form = {"schema": _strict(schema), "strict": True} if suits_strict_mode(schema) else {}
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, **form}}


def suits_strict_mode(schema: Any) -> bool:
    """Return whether OpenAI can enforce the schema: every object closed, no key optional."""
    try:
        _strict(schema)
    except InexpressibleError:
        return False
    return True


def _strict(schema: Any, depth: int = 0) -> Schema:
    """Return the schema for strict mode, with the constraints that it lacks in `description`."""
    if not isinstance(schema, dict) or ("$ref" in schema and len(schema) > 1):
        raise InexpressibleError("has a part that is no mapping, or a $ref beside other keys")
    left = {key: value for key, value in schema.items() if key not in _UNSENT}
    kept = {key: left.pop(key) for key in _OPENAI_KEPT if key in left}
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        kept["type"] = _type_of([kept["const"]] if "const" in kept else kept.get("enum"))
    if _has_type(kept, "object"):
        depth += 1
        closed = kept.get("additionalProperties") is False and "properties" in left
        if not closed or {*kept.get("required", ())} != {*left["properties"]}:
            raise InexpressibleError("has an open object or an optional key")
        if depth > _OPENAI_DEEPEST:
            raise InexpressibleError("nests too deep")
    for key in (key for key in ("properties", "$defs") if key in left):
        inner = depth if key == "properties" else 0
        kept[key] = {name: _strict(part, inner) for name, part in left.pop(key).items()}
    if "anyOf" in left:
        kept["anyOf"] = [_strict(part, depth) for part in left.pop("anyOf")]
    if _has_type(kept, "array"):
        kept["items"] = _strict(left.pop("items", None), depth)
    if left.get("format") in _OPENAI_FORMATS:
        kept["format"] = left.pop("format")
    if "pattern" in left and not _PYTHON_ONLY_PATTERN.search(str(left["pattern"])):
        kept["pattern"] = left.pop("pattern")
    if unknown := left.keys() - _OPENAI_IN_WORDS:
        raise InexpressibleError(f"uses {min(unknown)}")
    return _described(kept, left)


def _type_of(literals: Any) -> str | list[str]:
    """Return the `type` that an enum implies."""
    if not literals or not all(type(each) in _JSON_TYPES for each in literals):
        raise InexpressibleError("leaves the type of a value open")
    kinds = list(dict.fromkeys(_JSON_TYPES[type(each)] for each in literals))
    return kinds if len(kinds) > 1 else kinds[0]


def _described(schema: Schema, constraints: Schema) -> Schema:
    """Return a schema with the constraints that an API lacks added to its `description`."""
    if not constraints:
        return schema
    words = json.dumps(constraints, ensure_ascii=False)
    return {**schema, "description": f"{schema.get('description', '')}\n\n{words}".lstrip()}


def anthropic_format(schema: Schema) -> Schema:
    """Return Anthropic's `output_config.format` for a schema, or raise InexpressibleError."""
    closed = _closed(schema)
    _refuse_recursion(closed, closed, (), set())
    parts = list(_parts(closed))
    optional = sum(
        len(part.get("properties", {}).keys() - part.get("required", ())) for part in parts
    )
    if optional > _ANTHROPIC_MOST_OPTIONAL:
        raise InexpressibleError(f"has over {_ANTHROPIC_MOST_OPTIONAL} optional keys")
    unions = sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts)
    if unions > _ANTHROPIC_MOST_UNIONS:
        raise InexpressibleError(f"has over {_ANTHROPIC_MOST_UNIONS} values of several types")
    return {"type": "json_schema", "schema": closed}


def _parts(schema: Schema) -> Iterator[Schema]:
    """Yield a schema and all its subschemas."""
    yield schema
    named = (part for key in _NAMED_PARTS for part in schema.get(key, {}).values())
    for part in (*named, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _parts(part)


def _closed(schema: Any) -> Schema:
    """Return a schema for Anthropic: no extra keys, and other constraints in `description`."""
    described = {"type", "enum", "const", "anyOf", "oneOf", "$ref"}
    if not isinstance(schema, dict) or not schema.keys() & described:
        raise InexpressibleError("leaves the type of a value open")
    if (keyword := next((key for key in _OPEN_ENDED if key in schema), None)) is not None:
        raise InexpressibleError(f"uses {keyword}")
    left = {key: value for key, value in schema.items() if key not in _UNSENT}
    kept = {key: left.pop(key) for key in ("type", "enum", "const", "$ref", *_NOTES) if key in left}
    literals = [kept["const"]] if "const" in kept else kept.get("enum")
    if literals:
        if any(isinstance(literal, dict | list) for literal in literals):
            raise InexpressibleError("has an object or a list in an enum")
        kept.pop("type", None)  # the API refuses an enum beside a type such as [string, null]
    for key in (key for key in _NAMED_PARTS if key in left):
        kept[key] = {name: _closed(part) for name, part in left.pop(key).items()}
    if union := left.pop("anyOf", None) or left.pop("oneOf", None):
        kept["anyOf"] = [_closed(part) for part in union]
    if _has_type(kept, "object"):
        required, named = left.pop("required", []), kept.setdefault("properties", {})
        if left.pop("additionalProperties", not named) is not False or {*required} - {*named}:
            raise InexpressibleError("has an object whose keys are not all under properties")
        kept |= {"required": required, "additionalProperties": False}
    if _has_type(kept, "array"):
        kept["items"] = _closed(left.pop("items", None))
    if left.get("format") in _ANTHROPIC_FORMATS:
        kept["format"] = left.pop("format")
    if left.get("minItems") in (0, 1):
        kept["minItems"] = left.pop("minItems")
    return _described(kept, left)


def _refuse_recursion(root: Schema, schema: Schema, path: tuple[str, ...], done: set[str]) -> None:
    """Raise InexpressibleError if a `$ref` is recursive, or leads outside `$defs`."""
    if (ref := schema.get("$ref")) and ref not in done:
        group, _, name = ref.removeprefix("#/").partition("/")
        if ref in path or group not in _NAMED_PARTS[1:] or name not in root.get(group, ()):
            raise InexpressibleError("is recursive, or has a $ref to anything but $defs")
        _refuse_recursion(root, root[group][name], (*path, ref), done)
        done.add(ref)
    items = [schema["items"]] if "items" in schema else []
    for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        _refuse_recursion(root, part, path, done)


def _has_type(schema: Schema, kind: str) -> bool:
    """Return whether a schema's `type` is, or lists, this type."""
    written = schema.get("type")
    return kind in written if isinstance(written, list) else kind == written
