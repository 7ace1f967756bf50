"""Translates between a scene and Langfuse's form, which has `{{name}}` and no logic."""

import re
from typing import Any

from scenebook.formats.core import pieces
from scenebook.formats.core.chat import pieces_of
from scenebook.formats.core.settings import schema_of
from scenebook.prompts.content import Fields
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.providers.langfuse import (
    PRODUCTION,
    REFERENCE,
    NotExpressibleError,
    is_chat,
    langfuse_messages,
    reference_fields,
    texts_fingerprint,
)
from scenebook.prompts.providers.settings import SETTINGS, unsent_settings
from scenebook.server.problems import Problem
from scenebook.template.messages import Message
from scenebook.template.tags import ROLES, read_path


def tags_in(meta: Any) -> list[str]:
    """Return the tags in a version's metadata, ignoring any that is not text."""
    tags = meta.get("tags") if isinstance(meta, dict) else None
    return [tag for tag in tags if isinstance(tag, str)] if isinstance(tags, list) else []


def config_of(prompt: Prompt) -> Any:
    """Return a prompt's Langfuse `config`: the stored one, with its model and reply format."""
    kept = prompt.meta.get("config", {})
    if not isinstance(kept, dict):
        return kept
    config = kept | {"model" if key == "name" else key: each for key, each in prompt.model.items()}
    schema, form = prompt.output_schema, config.get("response_format")
    if schema is not None and schema_of(form) != schema:
        named = form.get("json_schema") if isinstance(form, dict) else None
        named = named if isinstance(named, dict) else {"name": "reply"}
        config["response_format"] = (
            {"type": "json_schema", "json_schema": {**named, "schema": schema}}
            if schema
            else {"type": "json_object"}
        )
    return config


def to_langfuse(prompt: Prompt) -> dict[str, Any]:
    """Return a prompt in Langfuse's form, apart from its name and labels.

    Raises a Problem if a client would compile a wrong text from it, as for a loop.
    """
    meta = prompt.meta
    fingerprint = texts_fingerprint(prompt.system_prompt, prompt.user_prompt_template)
    try:
        messages = langfuse_messages(linked_of(prompt))
    except NotExpressibleError as error:
        raise Problem(
            400,  # Langfuse's clients try again after most other statuses
            "not_expressible",
            f"Langfuse's form cannot carry {prompt.ref!r}, because of {error}. Have the server "
            f"fill it in, with POST /api/v1/render/{prompt.ref}, or publish a version with plain "
            "placeholders.",
        ) from None
    chat = is_chat(linked_of(prompt))
    # Metadata carries over to later versions, which the message was not written about.
    note = meta.get("commitMessage") if meta.get("langfuse", fingerprint) == fingerprint else None
    return {
        "type": "chat" if chat else "text",
        "prompt": messages if chat else "".join(message["content"] for message in messages),
        "version": prompt.version,
        "config": config_of(prompt),
        "tags": tags_in(meta),
        "commitMessage": note if isinstance(note, str) else None,
        "resolutionGraph": None,
    }


def from_langfuse(
    prompt: str | list[Message], config: Any, tags: list[str], note: str | None
) -> Fields:
    """Return the content to publish, which `to_langfuse` turns back into what was sent."""
    system, user, syntax = _texts(prompt)
    model: dict[str, Any] = {}
    schema = None
    if isinstance(config, dict):
        schema = schema_of(config.get("response_format"))
        moved = {key: each for key, each in config.items() if _is_setting(key, each)}
        model = {"name" if key == "model" else key: each for key, each in moved.items()}
        config = {key: each for key, each in config.items() if key not in moved}
    meta = {
        "type": None if isinstance(prompt, str) else "chat",
        "config": config,
        "tags": tags,
        "commitMessage": note,
        "langfuse": texts_fingerprint(system, user),
    }
    return {
        "system_prompt": system,
        "user_prompt_template": user,
        "syntax": syntax,
        "variables": None,
        "output_schema": schema,
        "model": model,
        "meta": {key: each for key, each in meta.items() if each not in (None, [], {})},
    }


def _is_setting(key: str, value: Any) -> bool:
    """Return whether an entry of Langfuse's `config` is a valid model setting."""
    if key == "model":
        return isinstance(value, str)
    known = key in SETTINGS and key not in ("name", "response_format")
    return known and value is not None and not unsent_settings({key: value})


def _texts(prompt: str | list[Message]) -> tuple[str, str, str]:
    """Return the system text, user text and syntax that hold a Langfuse prompt.

    The texts stay as they were sent if `braces` syntax can hold them, and otherwise become `angle`.
    """
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    written: list[pieces.Piece] = []
    for number, message in enumerate(messages, 1):
        if "role" not in message:
            if read_path(message["name"]) != (message["name"],):
                raise _cannot_store(f"Name placeholder {number} with letters, digits and _ alone.")
            written.append(pieces.Splice(message["name"]))
        elif message["role"] not in ROLES:
            raise _cannot_store(
                f"Message {number} has the role {message['role'][:50]!r}. Use system, user or "
                "assistant, or pass such messages in a placeholder."
            )
        elif not message["content"].strip():
            raise _cannot_store(
                f"Message {number} is empty. Write something in it, or leave it out."
            )
        else:
            written.append(pieces.Role(message["role"]))
            for index, part in enumerate(REFERENCE.split(message["content"])):
                is_reference = index % 2 == 1  # the split alternates text and references
                written += [_include(part)] if is_reference else pieces_of("braces", part)
    roles = [message.get("role") for message in messages]
    includes = any(isinstance(piece, pieces.Inline) for piece in written)
    if pieces.needs_no_role_tag(roles) and not includes:
        sent = {message["role"]: message["content"] for message in messages}
        return sent.get("system", ""), sent.get("user", ""), "braces"
    texts = pieces.texts_of(written)
    return texts["system_prompt"], texts["user_prompt_template"], "angle"


def _include(written: str) -> pieces.Inline:
    """Return the include for a reference such as `name=tone|label=staging`."""
    parts = reference_fields(written)
    selector = parts.get("version") or parts.get("label", PRODUCTION)
    ref = parts.get("name", "") + ("" if selector == PRODUCTION else f"@{selector}")
    if not parts.get("name") or re.search(r'[<>"\\]', ref):
        raise _cannot_store(f"The reference @@@langfusePrompt:{written[:250]}@@@ names no prompt.")
    return pieces.Inline(f"include {ref}")


def _cannot_store(detail: str) -> Problem:
    """Return the refusal of a prompt that no scene can hold."""
    return Problem(400, "invalid_request", detail)
