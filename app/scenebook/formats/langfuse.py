"""Langfuse's JSON: API responses, create requests, exports, and bare lists of messages."""

import re
from collections.abc import Iterator
from typing import Any

from scenebook.errors import TemplateError
from scenebook.formats.core.chat import placeholders, read_prompt
from scenebook.formats.core.fields import SourceFields, json_documents, plain_key, read_json
from scenebook.formats.core.history import Found, ImportedVersion, pin_label
from scenebook.formats.core.pieces import Inline, Piece
from scenebook.formats.core.settings import read_settings
from scenebook.formats.core.source import COLLECTION_BYTES, ImportSource
from scenebook.prompts.providers.langfuse import REFERENCE, reference_fields
from scenebook.template import limits

_CONTAINERS = ("data", "prompts", "versions", "pages", "items")
# These change when a label moves, and a second import must not see a new version in that.
_STATE = ("isActive", "updatedAt")


def read(source: ImportSource) -> Iterator[Found]:
    """Yield each prompt version in a file, and note the versions that are listed with no text."""
    records = [
        record
        for document in json_documents(source, source.text(COLLECTION_BYTES))
        for record in _records(document, None, 0)
    ]
    prompts = [(name, record) for name, record in records if _get(record, "prompt") is not None]
    if not prompts:
        raise source.error(
            "This lists prompts without their texts. Fetch each from /api/public/v2/prompts/NAME."
            if records
            else "This holds no Langfuse prompt: an object with a 'prompt', or a list of messages. "
            "For a table of your own texts, add --from format or --from jinja."
        )
    held = set()
    for name, record in prompts:
        name = str(_get(record, "name") or name or source.name)
        number = _get(record, "version")
        held.add(f"{name}@{number}")
        place = source.at(None, f"{name!r}" + (f" version {number}" if number else ""))
        try:
            yield _version(place, name, SourceFields(place, record))
        except TemplateError as error:
            yield ImportedVersion(source.scene_name(name), error)
    for name, record in records:
        if _get(record, "prompt") is None:
            name = _get(record, "name")
            numbers = _get(record, "versions") or [_get(record, "version")]
            if absent := [str(each) for each in numbers if f"{name}@{each}" not in held]:
                source.note(f"This file has no text for version {', '.join(absent)} of {name!r}.")


def _get(record: dict[str, Any], name: str) -> Any:
    """Return a key's value, whatever its case and separators. `name` is a `plain_key`."""
    return next((value for key, value in record.items() if plain_key(key) == name), None)


def _records(data: Any, name: str | None, depth: int) -> Iterator[tuple[str | None, Any]]:
    """Yield each prompt or listing entry in nested JSON, with the nearest name above it."""
    if depth > limits.DEPTH:
        return
    if isinstance(data, list):
        if any(isinstance(item, dict) and _get(item, "role") for item in data):
            yield name, {"prompt": data}
            return
        for item in data:
            yield from _records(item, name, depth + 1)
    elif isinstance(data, dict):
        versions = _get(data, "versions")
        listed = isinstance(versions, list) and all(isinstance(each, int) for each in versions)
        textless = versions is None and isinstance(_get(data, "version"), int)
        if isinstance(_get(data, "prompt"), str | list) or (
            isinstance(_get(data, "name"), str) and (listed or textless)
        ):
            yield name, data
            return
        own = _get(data, "name")
        for key, value in data.items():
            named = None if plain_key(key) in (*_CONTAINERS, "prompt", "messages") else key
            yield from _records(value, own if isinstance(own, str) else name or named, depth + 1)


def _version(source: ImportSource, name: str, fields: SourceFields) -> ImportedVersion:
    """Return one Langfuse prompt as a version, with its labels and references."""
    includes: list[tuple[str, str]] = []

    def split(place: ImportSource, text: str) -> list[Piece]:
        pieces: list[Piece] = []
        for at, part in enumerate(REFERENCE.split(text)):
            pieces += [_include(place, part, includes)] if at % 2 else placeholders(place, part)
        return pieces

    prompt = fields.take_any("prompt")
    if fields.take("type", str) == "chat" and isinstance(prompt, str):
        prompt = read_json(source, prompt)
    if isinstance(prompt, list):  # a chat of one message would otherwise pass for a text
        fields.keep("type", "chat")
    for key in ("name", *_STATE):
        fields.take_any(key)
    if _get(fields.rest, "resolutiongraph"):
        source.note(
            "Langfuse has written the prompts that this one refers to into its text, so edits of "
            "those will not reach it. To keep the references, fetch it with resolve=false."
        )
    number = fields.take("version", int)
    labels = tuple(map(str, fields.take("labels", list) or ()))
    config = fields.take_any("config")
    settings: dict[str, Any] = {}
    if isinstance(config, dict):
        settings, config = read_settings(source, None, config)
    fields.keep("config", config)
    fields.keep("version", number)
    meta = {key: value for key, value in fields.rest.items() if value not in (None, [])}
    file = source.scene(name, **read_prompt(source, prompt, split), **settings, meta=meta)
    return ImportedVersion(file.scene, file, number, labels, tuple(includes))


def _include(source: ImportSource, written: str, includes: list[tuple[str, str]]) -> Inline:
    """Return the include for a Langfuse reference. One with a label is added to `includes`."""
    parts = reference_fields(written)
    if not parts.get("name") or not re.fullmatch("[0-9]{1,9}", parts.get("version", "0")):
        raise source.error(f"The reference @@@langfusePrompt:{written}@@@ names no prompt version.")
    scene = source.scene_name(parts["name"])
    label = pin_label(int(parts["version"])) if "version" in parts else parts.get("label")
    if not label:
        return Inline(f"include {scene}")
    includes.append((scene, label))
    return Inline(f"include {scene}@{label}")
