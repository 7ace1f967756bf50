"""Holds the prompt that `Rendered.trace` marks as current, and its attributes for spans."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scenebook.prompts.rendered import Rendered

traced: "ContextVar[Rendered | None]" = ContextVar("scenebook.traced", default=None)


def prompt_attributes(rendered: "Rendered") -> dict[str, str | int]:
    """Return a render's span attributes, as OpenTelemetry, Langfuse and OpenInference name them."""
    name, version = rendered.scene, rendered.version
    attributes: dict[str, str | int] = {
        "gen_ai.prompt.name": name,
        "langfuse.observation.prompt.name": name,
        "prompt.vendor": "scenebook",
        "prompt.id": name,
    }
    if version is not None:
        attributes |= {
            "gen_ai.prompt.version": str(version),
            "langfuse.observation.prompt.version": version,
            "llm.prompt_template.version": str(version),
        }
    if rendered._linked.is_counted:
        attributes["scenebook.receipt"] = rendered.receipt
    return attributes
