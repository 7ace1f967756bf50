"""Prompty files, with the front matter of either generation."""

import re
from collections.abc import Iterator
from typing import Any

from scenebook.files.yaml_data import load_yaml
from scenebook.formats.core.chat import placeholders
from scenebook.formats.core.fields import SourceFields, declarations, read_front_matter, read_json
from scenebook.formats.core.history import Found
from scenebook.formats.core.pieces import Piece, texts_of, trimmed
from scenebook.formats.core.settings import read_settings
from scenebook.formats.core.source import ImportSource
from scenebook.formats.prompty.roles import Body

_REFERENCE = re.compile(r"\$\{(env|file):([^{}]*)\}", re.IGNORECASE)
_SECTION = re.compile(r"\{\{\s*+[#^>!&=][^\n]{0,60}?\}\}")
_TYPES = {
    **{"float": "number", "double": "number", "int": "integer", "bool": "boolean"},
    **{"list": "array", "dict": "object", "str": "string"},
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object")},
}


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one file, with its settings, inputs, tools and output schema."""
    fields, text, line = read_front_matter(source)
    fields.rest = {
        key: _with_files(source.at(fields.line(key)), value, needed=key != "sample")
        for key, value in fields.rest.items()
    }
    if base := fields.take_any("base"):
        advice = f"Copy the settings of {base!r} into this file."
        raise source.inexpressible("'base'", advice, fields.line("base"))
    written = fields.take_any("model")
    model = SourceFields(
        source, {"id": written} if isinstance(written, str) else written, "'model'"
    )
    first_generation = bool({"api", "configuration", "parameters"} & model.rest.keys()) or (
        "sample" in fields.rest
    )
    settings = _settings(source, model, fields)
    inputs = _properties(source, fields, "inputs")
    kinds = {name: _kind(entry) for name, entry in inputs.items()}
    threads = {name: {"required": False} for name, kind in kinds.items() if kind == "thread"}
    outputs = _properties(source, fields, "outputs")
    if outputs and settings["output_schema"] is None:
        settings["output_schema"] = _object_schema(source, outputs)
    pieces = _translate(source, fields, text, line)
    if model.rest.get("api") != "completion":  # which is one text, whatever its lines say
        pieces = Body(source, text, line, kinds).messages(pieces, markdown_images=first_generation)
    yield source.scene(
        **texts_of(trimmed(pieces)),
        **settings,
        description=fields.take("description", str),
        variables=declarations({name: threads.get(name, {}) | inputs[name] for name in inputs}),
        meta=fields.rest,
    )


def _translate(source: ImportSource, fields: SourceFields, text: str, line: int) -> list[Piece]:
    """Return the pieces of a body in Jinja, or in Mustache with only variables."""
    template = language = fields.take_any("template")
    fields.keep("template", template)
    while isinstance(language, dict):
        language = next(
            (language[key] for key in ("format", "kind", "type") if key in language), ""
        )
    if language == "mustache":
        if section := _SECTION.search(text):
            line += text.count("\n", 0, section.start())
            raise source.inexpressible(f"Mustache's {section[0]}", "Write it in Jinja.", line)
        return placeholders(source, text)
    if language and language != "jinja2":
        construct = f"The template format {language!r}"
        raise source.inexpressible(construct, "Write it in Jinja.", fields.line("template"))
    from scenebook.formats.core.jinja.translator import translate

    # Prompty runs in several languages, so no one of them says how a list is written.
    return translate(source, text, line, exact=False)


def _with_files(source: ImportSource, data: Any, *, needed: bool) -> Any:
    """Return the data with each `${file:...}` read, from under the prompt's own folder only."""
    if isinstance(data, dict):
        return {key: _with_files(source, value, needed=needed) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_files(source, item, needed=needed) for item in data]
    found = _REFERENCE.fullmatch(data) if isinstance(data, str) else None
    if not found or found[1].lower() != "file":
        return data
    folder = source.path.parent
    path = folder / found[2]
    if "\0" in data or not (path.resolve().is_relative_to(folder.resolve()) and path.is_file()):
        if needed:
            raise source.error(f"{data} names no file in this prompt's folder. Put it there.")
        source.note(f"{data} names no file in this prompt's folder, and is kept as written.")
        return data
    other = source.beside(path)
    if path.suffix.lower() == ".json":
        return read_json(other, other.text())
    if path.suffix.lower() in (".yml", ".yaml"):
        return load_yaml(other.text(), other.place).value
    return other.text()


def _settings(source: ImportSource, model: SourceFields, fields: SourceFields) -> dict[str, Any]:
    """Return a scene's `model` and `output_schema`. Other settings are kept as metadata."""
    configuration = SourceFields(source, model.rest.get("configuration"), "'configuration'")
    names = [
        model.rest.get("id"),
        *map(configuration.take_any, ("azure_deployment", "name", "model")),
    ]
    name = next((_model_name(source, each) for each in names if isinstance(each, str)), None)
    if name == model.rest.get("id"):
        model.take_any("id")
    options = SourceFields(source, model.take("parameters", dict) or model.take("options", dict))
    options.rest |= options.take("additionalProperties", dict) or {}
    if tools := _tools(source, fields):
        options.keep("tools", tools)
    settings, rest = read_settings(source, name, options.rest)
    model.keep("options", rest)
    fields.keep("model", model.rest)
    return settings


def _model_name(source: ImportSource, written: str) -> str | None:
    """Return a model's name, or the default in `${env:NAME:default}`.

    This machine's environment is not read, since prompts run on others.
    """
    found = _REFERENCE.fullmatch(written)
    default = found[2].partition(":")[2] if found else written
    if not default:
        source.note(f"The model is {written}, so the scene names none.")
    return default or None


def _tools(source: ImportSource, fields: SourceFields) -> list[dict[str, Any]]:
    """Return the function tools as the model sees them, without parameters that are bound."""
    tools: list[dict[str, Any]] = []
    for name, tool in _properties(source, fields, "tools").items():
        if _kind(tool) != "function":
            source.note(f"The {_kind(tool)} tool {name!r} is kept only as metadata.")
            continue
        inner = SourceFields(source, tool)
        bound = _properties(source, inner, "bindings")
        parameters = _properties(source, inner, "parameters")
        free = {key: entry for key, entry in parameters.items() if key not in bound}
        described: dict[str, Any] = {
            key: tool[key] for key in ("description", "strict") if key in tool
        }
        schema = _object_schema(source, free, strict=bool(tool.get("strict")))
        tools.append({"name": name, **described, "parameters": schema})
    return tools


def _properties(source: ImportSource, fields: SourceFields, key: str) -> dict[str, dict[str, Any]]:
    """Return the named entries under a key, from a mapping or a list. They stay as metadata."""
    written = fields.take_any(key)
    fields.keep(key, written)
    if isinstance(written, dict) and isinstance(written.get("properties"), list):
        written = written["properties"]
    if isinstance(written, dict):  # a bare value is an example, not a default
        return {name: each if isinstance(each, dict) else {} for name, each in written.items()}
    if isinstance(written, list | None) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in written or ()
    ):
        return {each["name"]: each for each in written or ()}
    reason = f"{key!r} must be a mapping, or a list of entries that each have a name."
    raise source.error(reason, fields.line(key))


def _kind(entry: dict[str, Any]) -> str:
    return str(entry.get("kind") or entry.get("type") or "").lower()


def _object_schema(
    source: ImportSource, entries: dict[str, dict[str, Any]], *, strict: bool = False
) -> dict[str, Any]:
    """Return the JSON Schema of an object with these properties. `strict` requires them all."""
    properties = {name: _schema(source, entry) for name, entry in entries.items()}
    required = [name for name, entry in entries.items() if strict or entry.get("required") is True]
    schema = {"type": "object", "properties": properties}
    return {**schema, **({"required": required} if required else {}), "additionalProperties": False}


def _schema(source: ImportSource, entry: dict[str, Any]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _TYPES[_kind(entry)]} if _kind(entry) in _TYPES else {}
    if entry.get("properties"):
        schema = _object_schema(
            source, _properties(source, SourceFields(source, entry), "properties")
        )
    if isinstance(entry.get("items"), dict):
        schema["items"] = _schema(source, entry["items"])
    if entry.get("nullable") and "type" in schema:
        schema["type"] = [schema["type"], "null"]
    for theirs, ours in (("description", "description"), ("enumValues", "enum"), ("enum", "enum")):
        if theirs in entry:
            schema[ours] = entry[theirs]
    return schema
