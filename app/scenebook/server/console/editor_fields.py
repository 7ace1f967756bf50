"""Converts a version to the four fields of the editor, and back."""

from collections.abc import Mapping
from typing import Any

from scenebook.errors import TemplateError, did_you_mean
from scenebook.files.merge import Merged, conflict_line, mark_conflicts
from scenebook.files.text import unify_line_ends
from scenebook.files.yaml_data import dump_yaml, load_yaml
from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.prompts.setting_names import setting_name

TITLES = {
    "description": "Description",
    "system_prompt": "System message",
    "user_prompt_template": "User message",
    "settings": "Settings",
}
SETTINGS = ("syntax", *JSON_FIELDS)
_TEXTS = tuple(field for field in TITLES if field != "settings")

Typed = dict[str, str]


def field_texts(content: Content) -> Typed:
    """Return the editor's fields as a browser would hold them after opening this version."""
    texts = {field: unify_line_ends(getattr(content, field) or "") for field in _TEXTS}
    settings = {name: _setting(content, name) for name in SETTINGS if getattr(content, name)}
    if content.syntax == "angle":
        del settings["syntax"]
    return {**texts, "settings": settings_text(settings)}


def settings_text(settings: dict[str, Any]) -> str:
    """Return settings as the YAML that the editor shows."""
    return dump_yaml(settings).removesuffix("\n") if settings else ""


def typed_in(form: Mapping[str, str]) -> Typed:
    """Return the editor's four fields from a posted form, with plain line ends."""
    return {field: unify_line_ends(form.get(field, "")) for field in TITLES}


def content_from(typed: Typed, base: Content) -> Content:
    """Return `base` with the user's edits. Raises TemplateError if conflict markers remain.

    A field that was not touched stays as it is stored, whatever a browser did to its lines.
    """
    opened = field_texts(base)
    for field in TITLES:
        if typed[field] != opened[field] and (line := conflict_line(typed[field])):
            reason = "You both changed this. Keep the lines that you want, and remove the markers."
            raise TemplateError(reason, field=field, line=line, column=1)
    fields: dict[str, Any] = {
        field: _with_line_ends_of(getattr(base, field) or "", typed[field])
        for field in _TEXTS
        if typed[field] != opened[field]
    }
    if typed["settings"] != opened["settings"]:
        fields |= read_settings(typed["settings"])
        _check_token_limit(fields["model"])
    return base.replacing(**fields)


def _check_token_limit(model: Any) -> None:
    """Raise if a token limit has a decimal point.

    YAML reads 1.000 as one, and whoever typed it meant a thousand.
    """
    if not isinstance(model, dict):
        return
    for key, value in model.items():
        if isinstance(value, float) and setting_name(str(key)).endswith("_tokens"):
            reason = f"The setting {key} must be a whole number with no point, written like 1000."
            raise TemplateError(reason, field="model")


def merged_fields(own: Content, merged: Merged) -> tuple[Typed, list[str], list[str]]:
    """Return the fields that a merge changes in `own`, with any conflicts marked.

    With them come the titles of the fields that took in a change, and of those with a conflict.
    """
    before, ours, theirs = map(field_texts, (own, *merged))
    taken = {field: ours[field] for field in TITLES if ours[field] != before[field]}
    marked = {
        field: mark_conflicts(ours[field], theirs[field], ("yours", "theirs"))
        for field in TITLES
        if ours[field] != theirs[field]
    }
    return taken | marked, [TITLES[field] for field in taken], [TITLES[field] for field in marked]


def _with_line_ends_of(stored: str, text: str) -> str:
    """Return a typed text with CRLF line ends, if the stored text had only those."""
    all_crlf = 0 < stored.count("\r\n") == stored.count("\n")
    return text.replace("\n", "\r\n") if all_crlf else text


def _setting(content: Content, name: str) -> Any:
    """Return a setting's value, or its stored text if that is not valid JSON."""
    try:
        return content.value(name)
    except TemplateError:  # broken JSON, written with raw SQL
        return getattr(content, name)


def read_settings(text: str) -> dict[str, Any]:
    """Return every setting in the editor's YAML, as None if it is left out.

    Raises TemplateError for YAML that is invalid or has an unknown key.
    """
    try:
        settings, positions = load_yaml(text, "")
    except TemplateError as error:
        error.field = "settings"
        raise
    if not isinstance(settings, dict | None):
        reason = "Write the settings as `key: value` lines."
        raise TemplateError(reason, field="settings", line=1, column=1)
    if unknown := [key for key in settings or () if key not in SETTINGS]:
        key = unknown[0]
        line, column = positions.get(key, (1, 1))
        reason = (
            f"There is no setting {key!r}.{did_you_mean(key, SETTINGS)} "
            f"The settings are {', '.join(SETTINGS)}."
        )
        raise TemplateError(reason, field="settings", line=line, column=column)
    return dict.fromkeys(SETTINGS) | (settings or {})
