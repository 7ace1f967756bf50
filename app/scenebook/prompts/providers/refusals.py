"""Finds, without rendering, the requests that a version's own model would refuse."""

from typing import NamedTuple

from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.providers.fitting import UnfitRequestError, fit_anthropic, fit_openai
from scenebook.prompts.providers.models import claude_model
from scenebook.prompts.providers.payloads import convert_tools_for_anthropic
from scenebook.prompts.providers.settings import sendable_settings, without_none
from scenebook.template.nodes import Cache, EndOfLines, Include, Node, Role, Text, Value
from scenebook.template.tree import Template, is_only_text


class ModelRefusal(NamedTuple):
    """Why a model would refuse a version's requests.

    `in_every_api` is false if only the chat API refuses, and the Responses API would not.
    """

    reason: str
    in_every_api: bool


def model_refusal(linked: LinkedVersion) -> ModelRefusal | None:
    """Return why every request of this version would raise, if its caller overrides nothing."""
    if not linked.definition.content.model:
        return None
    settings = without_none(sendable_settings(linked.definition.content.value("model") or {}))
    if "tools" not in settings:
        settings.pop("tool_choice", None)
    if is_claude := bool(claude_model(str(settings.get("model")))):
        role = "assistant" if _ends_as_assistant(linked.template) else "user"
        settings["messages"] = [{"role": role, "content": "..."}]
        convert_tools_for_anthropic(settings)
    try:
        list(fit_anthropic(settings) if is_claude else fit_openai(settings, chat=True))
    except UnfitRequestError as error:
        return ModelRefusal(str(error), is_claude)
    return None


def _ends_as_assistant(template: Template) -> bool:
    """Return whether the last message is the assistant's, whatever the values."""
    waiting: list[tuple[Node, Template]] = [
        (node, template) for node in template.user or template.system
    ]
    has_text = False
    while waiting:
        node, owner = waiting.pop()
        if isinstance(node, Role):
            return has_text and node.role == "assistant"
        if isinstance(node, Include):
            included = owner.includes[node.ref]
            waiting += ((each, included) for each in included.as_included())
        elif isinstance(node, Text | Value):
            has_text = has_text or isinstance(node, Value) or not node.text.isspace()
        elif not (isinstance(node, Cache | EndOfLines) or is_only_text([node], owner)):
            return False
    return False
