"""The several spellings of a model setting, and laying one set of settings over another."""

import re
from collections.abc import Mapping
from typing import Any

SPELLINGS = {"name": "model", "stop_sequences": "stop", "max_output_tokens": "max_tokens"}


def setting_name(key: str) -> str:
    """Return the one name of a setting, whether it was typed as maxTokens or as max_tokens."""
    key = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return SPELLINGS.get(key, key)


def model_name(model: Mapping[str, Any]) -> str | None:
    """Return the name of the model that a scene's settings give, if they give one."""
    name = {setting_name(key): value for key, value in model.items()}.get("model")
    return name if isinstance(name, str) else None


def laid_over(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Return both sets of model settings. The upper wins, however each spells a setting."""
    replaced = set(map(meaning_of, upper))
    kept = {key: lower[key] for key in lower if key in upper or meaning_of(key) not in replaced}
    return kept | dict(upper)


def meaning_of(key: str) -> str:
    """Return a name that is equal for two settings if one replaces the other."""
    name = setting_name(key)
    return "max_tokens" if name == "max_completion_tokens" else name
