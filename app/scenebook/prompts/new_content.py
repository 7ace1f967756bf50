"""The checks that a new version must pass. A stored version is read without them."""

from typing import Any

from scenebook.errors import TemplateError
from scenebook.prompts.content import JSON_FIELDS, USE, Content
from scenebook.prompts.credentials import check_credentials
from scenebook.prompts.providers.settings import check_model_settings
from scenebook.template import limits


def check_new_content(content: Content) -> None:
    """Raise TemplateError for JSON that nests too deep, a credential or a bad model setting."""
    if not any(getattr(content, name) for name in JSON_FIELDS):
        return
    for name in JSON_FIELDS:
        _check_nesting(name, content.value(name))
    check_credentials(content)
    model = content.value("model") or {}
    if not isinstance(model.get(USE), str | None):
        raise TemplateError(
            f"{USE} takes the name of one scene, such as models/fast.", field="model"
        )
    check_model_settings(model)


def _check_nesting(name: str, value: Any) -> None:
    level = [value]
    for _ in range(limits.DEPTH):
        level = [
            inner
            for each in level
            if isinstance(each, dict | list)
            for inner in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            return
    if any(isinstance(each, dict | list) for each in level):
        raise TemplateError(f"This nests more than {limits.DEPTH} deep. Flatten it.", field=name)
