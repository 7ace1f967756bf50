"""Form fields for the commonest settings. They hold nothing: they show the YAML, and edit it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from scenebook.errors import TemplateError
from scenebook.files.text import unify_line_ends
from scenebook.files.yaml_data import load_yaml
from scenebook.prompts.content import EXTENDS, Content
from scenebook.prompts.setting_names import setting_name
from scenebook.prompts.variables import Variable
from scenebook.server.console.editor_fields import read_settings, settings_text

# Each field has a hidden twin with this prefix and the value that it was shown with. Only a field
# that differs from its twin is written, so the YAML can be edited too, and keeps what no field has.
WAS = "was:"
_MODEL_FIELDS = {
    "name": ("model",),
    "temperature": ("temperature",),
    "max_tokens": ("max_tokens", "max_completion_tokens"),
}
MODEL_TITLES = {"name": "Model name", "temperature": "Temperature", "max_tokens": "Token limit"}


class VariableFields(NamedTuple):
    """The values of the form fields for one variable."""

    required: bool
    type: str
    default: str


class SettingsFields(NamedTuple):
    """The values of the form fields for the model, and for each variable."""

    model: dict[str, str]
    variables: dict[str, VariableFields]


def shown_fields(
    form: Mapping[str, str], variables: Iterable[Variable] | None, inherited: Content
) -> SettingsFields | None:
    """Return the values of the settings' fields, or None while the YAML cannot be read.

    `variables` is None while the text does not compile. `inherited` is the content of a variant's
    base, and is empty for any other scene.
    """
    if (settings := _settings_if_showable(form.get("settings", ""))) is None:
        return None
    model = _model_in_effect(settings, inherited)
    shown = {field: _as_text(model.get(_key_of(model, field))) for field in _MODEL_FIELDS}
    if variables is not None:
        rows = {
            v.name: VariableFields(v.required, v.type or "", _as_text(v.default)) for v in variables
        }
    else:  # the fields that caused the mistake must stay, to mend it with
        names = (name.removeprefix("type:") for name in form if name.startswith("type:"))
        rows = {name: _posted_variable(form, name) for name in names}
    return SettingsFields(shown, rows)


def with_fields(form: Mapping[str, str], inherited: Content) -> str:
    """Return the form's YAML with its changed fields written in.

    `inherited` is the content of a variant's base.
    """
    twins = {name.removeprefix(WAS): was for name, was in form.items() if name.startswith(WAS)}
    changed = [name for name, was in twins.items() if form.get(name, "") != was]
    text = form.get("settings", "")
    if not changed or (settings := _settings_if_showable(text)) is None:
        return text
    variables, from_base = settings["variables"] or {}, _inherited(inherited, "variables")
    for kind, _, name in (each.partition(":") for each in changed):
        if kind == "model" and name in _MODEL_FIELDS:
            typed = form.get(f"model:{name}", "").strip()
            _set_model_field(
                settings, inherited, name, typed if name == "name" else _number(typed, name)
            )
        elif kind in VariableFields._fields:
            declared = variables.get(name, from_base.get(name)) or {}
            variables[name] = _edited_declaration(
                dict(declared), kind, _posted_variable(form, name)
            )
            settings["variables"] = {n: d for n, d in variables.items() if d or n != name}
    return settings_text({key: value for key, value in settings.items() if _is_set(key, value)})


def _extends(settings: dict[str, Any]) -> bool:
    """Return whether the settings are those of a variant that extends its base."""
    return isinstance(settings["meta"], dict) and settings["meta"].get(EXTENDS) is True


def _model_in_effect(settings: dict[str, Any], inherited: Content) -> dict[str, Any]:
    """Return the model settings that would be served, counting those of a variant's base.

    A variant that extends adds to its base's settings. Any other replaces them whole.
    """
    own, from_base = settings["model"] or {}, _inherited(inherited, "model")
    return from_base | own if _extends(settings) else dict(own or from_base)


def _set_model_field(settings: dict[str, Any], inherited: Content, name: str, value: Any) -> None:
    """Write one field into the settings. An empty value removes it."""
    in_effect = _model_in_effect(settings, inherited)
    key = _key_of(in_effect, name)
    model = dict(settings["model"] or {}) if _extends(settings) else in_effect
    if value != "":
        model[key] = value
    elif _extends(settings) and key in _inherited(inherited, "model"):
        model[key] = None
    else:
        model.pop(key, None)
    settings["model"] = model


def control_for(error: TemplateError, yaml: str) -> str | None:
    """Return the form field that shows the setting which an error names, if one does."""
    settings = _settings_if_showable(yaml) or {}
    if error.field == "model" and (model := settings.get("model")):
        named = (f for f in _MODEL_FIELDS if f"setting {_key_of(model, f)} must" in error.reason)
        return next((f"model:{field}" for field in named), None)
    if error.field == "variables":
        names = (name for name in settings.get("variables") or () if repr(name) in error.reason)
        return next((f"default:{name}" for name in names), None)
    return None


def _edited_declaration(
    declared: dict[str, Any], changed: str, fields: VariableFields
) -> dict[str, Any]:
    """Return a variable's declaration with its `changed` field written in.

    A variable is required or has a default, so setting one takes the other away.
    """
    if changed == "required":
        declared["required"] = fields.required
        if fields.required:
            declared.pop("default", None)
    elif changed == "type":
        declared["type"] = fields.type
    if fields.default and (changed == "default" or "default" in declared):
        was_text = isinstance(declared.get("default", ""), str)
        is_text = fields.type == "string" or (was_text and not fields.type)
        declared["default"] = fields.default if is_text else _json(fields.default)
        declared.pop("required", None)
    elif changed == "default":
        declared.pop("default", None)
    return {key: value for key, value in declared.items() if (key, value) != ("type", "")}


def _posted_variable(form: Mapping[str, str], name: str) -> VariableFields:
    """Return one variable's fields as the form sent them."""
    required, kind, default = (form.get(f"{part}:{name}", "") for part in VariableFields._fields)
    return VariableFields(bool(required), kind, unify_line_ends(default))


def _settings_if_showable(text: str) -> dict[str, Any] | None:
    """Return the settings in the YAML, or None if the form fields could not show them."""
    try:
        settings = read_settings(unify_line_ends(text))
    except TemplateError:
        return None
    model, variables = settings["model"], settings["variables"]
    declarations = variables.values() if isinstance(variables, dict) else ()
    is_usable = all(isinstance(each, dict | None) for each in (model, variables, *declarations))
    return settings if is_usable else None


def _is_set(key: str, value: Any) -> bool:
    """Return whether a setting is worth writing. An empty schema still says "reply in JSON"."""
    return value is not None and (value != {} or key == "output_schema")


def _inherited(base: Content, name: str) -> dict[str, Any]:
    """Return a setting of a variant's base, which is empty if it is unset or broken."""
    with suppress(TemplateError):  # SQL wrote it, and the preview says so
        return base.value(name) or {}
    return {}


def _key_of(model: Mapping[str, Any], field: str) -> str:
    """Return the key under which a model's settings hold a field, such as `maxTokens`."""
    return next((key for key in model if setting_name(key) in _MODEL_FIELDS[field]), field)


def _as_text(value: Any) -> str:
    """Return a setting's value as a form field shows it."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _number(text: str, field: str) -> Any:
    """Return the number in a field. Other text is returned as it is, for validation to refuse."""
    kinds = (int,) if field == "max_tokens" else (int, float)  # 1.000 may mean a thousand
    with suppress(TemplateError):
        if type(value := load_yaml(text, "").value) in kinds:
            return value
    return text


def _json(text: str) -> Any:
    """Return the value of a JSON text, or the text itself if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
