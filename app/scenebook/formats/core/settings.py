"""Another tool's model settings, as a scene's `model` and `output_schema`."""

import math
from collections.abc import Mapping
from typing import Any

from scenebook.formats.core.fields import plain_key
from scenebook.formats.core.source import ImportSource
from scenebook.prompts.providers.schemas import suits_strict_mode
from scenebook.prompts.providers.settings import SETTINGS, unsent_settings

_NAMES = {plain_key(name): name for name in SETTINGS if name not in ("name", "model")} | {
    "maxoutputtokens": "max_tokens",
    "stopsequences": "stop",
    "allowmultipletoolcalls": "parallel_tool_calls",
}
_NUMBERS = (
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty"),
)


def read_settings(
    source: ImportSource, name: str | None, settings: Mapping[str, Any] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a scene's `model` and `output_schema`, and the settings that no provider takes."""
    model: dict[str, Any] = {"name": name} if name else {}
    schema = None
    rest = {}
    for key, value in (settings or {}).items():
        ours = _NAMES.get(plain_key(key))
        if ours == "response_format":
            schema = output_schema(source, value)
            if not value or value != schema:
                rest[key] = without_schema(value)
        elif plain_key(key) in ("model", "modelname") and isinstance(value, str) and not name:
            model = {"name": value, **model}
        elif ours and ours not in model and _is_sendable(ours, value):
            model[ours] = _number(source, key, value) if ours in _NUMBERS else value
        else:
            rest[key] = value
    return {"model": model, "output_schema": schema}, rest


def settings_among(
    source: ImportSource, name: str | None, data: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a `model` from the settings among other data, and the rest of that data."""
    known = {key: value for key, value in data.items() if is_setting(key)}
    fields, unsent = read_settings(source, name, known)
    return fields["model"], {key: data[key] for key in data if key in unsent or key not in known}


def is_setting(key: str) -> bool:
    """Return whether a key, such as `temperature`, can only be a model's setting."""
    return _NAMES.get(plain_key(key)) in _NUMBERS


def _number(source: ImportSource, key: str, value: Any) -> int | float:
    """Return a setting's value as a finite number, or raise TemplateError."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise source.error(f"{key} is {value!r}. Write a number, such as 0.5 or 1000.")
    if isinstance(value, str):
        return int(number) if number.is_integer() else number
    return value if isinstance(value, int) else number


def _is_sendable(name: str, value: Any) -> bool:
    """Return whether a provider takes this setting, and its value is no `${...}` reference."""
    unresolved = isinstance(value, str) and value.startswith("${")
    return value is not None and not unresolved and not unsent_settings({name: value})


def output_schema(source: ImportSource, form: Any) -> dict[str, Any] | None:
    """Return `schema_of(form)`, and note if OpenAI will no longer hold replies to it."""
    schema = schema_of(form)
    inner = form.get("json_schema", form) if isinstance(form, dict) else None
    strict = isinstance(inner, dict) and inner.get("strict") is True
    if strict and schema is not None and not suits_strict_mode(schema):
        source.note(
            "The schema is not sent in strict mode, which needs closed objects and every key "
            "required. `parse` still checks the reply."
        )
    return schema


def schema_of(form: Any) -> dict[str, Any] | None:
    """Return the schema in a `response_format`: empty for any JSON, and None for plain text."""
    if not isinstance(form, dict):
        return {} if form in ("json", "json_object") else None
    if "json_schema" in form:
        return schema_of(form["json_schema"])
    if isinstance(form.get("schema"), dict):
        return dict(form["schema"])
    if form.get("type") == "json_object":
        return {}
    return None if not form or form.get("type") == "text" else form


def without_schema(form: Any) -> Any:
    """Return a `response_format` without its schema, to keep as metadata."""
    if not isinstance(form, dict):
        return form
    return {key: without_schema(value) for key, value in form.items() if key != "schema"}
