"""Rewrites chat messages from OpenAI's form to Anthropic's. Blocks already in that form stay."""

import json
import re
from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import unquote_to_bytes

from scenebook.template.messages import Message, Part


def convert_messages(
    messages: list[Message], *, system_turns: bool
) -> tuple[str | list[Part], list[Message]]:
    """Return the `system` and `messages` arguments. Raises ValueError for what has no such form.

    Only the system messages at the start go to `system`. Moving a later one there would change the
    start of the prompt, and so lose all that the provider has cached. With `system_turns`, the
    model takes such a message as a turn of its own.
    """
    system: list[Part] = []
    waiting: list[Part] = []  # of later system messages
    turns: list[Message] = []
    previous, ids = None, _CallIds()
    for message in messages:
        role, content = message["role"], _content(message.get("content") or message.get("refusal"))
        is_result = any(block.get("type") == "tool_result" for block in _blocks(content))
        if waiting and (
            role == "assistant" or (role == "user" and not (system_turns or is_result))
        ):
            _add_system_turn(turns, waiting, system_turns)
        if role in ("system", "developer"):
            (waiting if turns else system).extend(_blocks(content))
            continue
        if role == "tool":
            if not message.get("tool_call_id"):
                raise ValueError("a tool message has no tool_call_id")
            result = {"type": "tool_result", "tool_use_id": ids.of(message["tool_call_id"])}
            if previous != "tool":  # the results of parallel calls must share one turn
                turns.append({"role": "user", "content": []})
            for block in _blocks(content):  # the API takes a breakpoint only on the result itself
                if "cache_control" in block:
                    result["cache_control"] = block.pop("cache_control")
            turns[-1]["content"].append(result | ({"content": content} if content else {}))
        elif role not in ("user", "assistant"):
            raise ValueError(f"the role {role!r} is not system, user, assistant or tool")
        elif calls := message.get("tool_calls"):
            blocks = [block for block in _blocks(content) if block.get("type") != "tool_use"]
            turns.append({"role": role, "content": [*blocks, *(_tool_use(c, ids) for c in calls)]})
        elif content:
            turns.append({"role": role, "content": content})
        else:
            continue
        previous = role
    if waiting:
        _add_system_turn(turns, waiting, system_turns)
    if turns and turns[-1]["role"] == "assistant":
        _trim_prefill(turns[-1])
    if all(block.keys() == {"type", "text"} for block in system):
        return "\n\n".join(block["text"] for block in system), turns
    return system, turns


def _add_system_turn(turns: list[Message], blocks: list[Part], has_role: bool) -> None:
    """Move system `blocks` into a new turn, and empty the list.

    The API takes a system turn only right after a user's, and only if the model `has_role`.
    Otherwise the text goes into a user's turn, inside `<system>` tags.
    """
    if has_role and turns[-1]["role"] == "user":
        turns.append({"role": "system", "content": [*blocks]})
    else:
        tagged = [
            {**block, "text": f"<system>{block['text']}</system>"} if "text" in block else block
            for block in blocks
        ]
        turns.append({"role": "user", "content": tagged})
    blocks.clear()


class _CallIds:
    """Maps tool calls' ids to unique ones that Anthropic accepts.

    Other providers' ids may hold dots and colons, or start again in each turn.
    """

    def __init__(self) -> None:
        self._latest: dict[str, str] = {}
        self._taken: set[str] = set()

    def new(self, written: str) -> str:
        """Return a valid, unused id for a call."""
        key = re.sub(r"[^A-Za-z0-9_-]", "_", written)
        while not key or key in self._taken:
            key += f"_{len(self._taken)}"
        self._taken.add(key)
        self._latest[written] = key
        return key

    def of(self, written: str) -> str:
        """Return the id that the latest call written with this id was given."""
        return self._latest.get(written, written)


def _trim_prefill(turn: Message) -> None:
    """Strip trailing white space from a last assistant turn, since the API refuses it."""
    content = turn["content"]
    if isinstance(content, str):
        turn["content"] = content.rstrip()
    elif content[-1].get("type") == "text":
        content[-1] = {**content[-1], "text": content[-1]["text"].rstrip()}


def _content(content: Any) -> str | list[Part]:
    """Convert a message's content, dropping blank text and another provider's reasoning."""
    if isinstance(content, str | None):
        return content if content and content.strip() else ""
    if not (isinstance(content, list) and all(isinstance(part, dict) for part in content)):
        raise ValueError("a message's content is neither text nor a list of parts")
    return [block for block in map(_block, content) if _is_sendable(block)]


def _is_sendable(block: Part) -> bool:
    """Return whether the API accepts a block: text must not be blank, nor reasoning unsigned."""
    if block.get("type") == "text":
        return isinstance(block.get("text"), str) and bool(block["text"].strip())
    return block.get("type") not in ("thinking", "reasoning") or bool(block.get("signature"))


def _blocks(content: str | list[Part]) -> list[Part]:
    """Return content as a list of blocks, even if it is a plain string."""
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _block(part: Part) -> Part:
    """Convert a content part to Anthropic's block, or raise ValueError if there is none for it."""
    kind = part.get("type")
    cached = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    if kind == "image_url":
        image = part.get("image_url")
        url = str(image.get("url") if isinstance(image, dict) else image)
        source = _inline(url) if url.startswith("data:") else {"type": "url", "url": url}
        return {"type": "image", "source": source, **cached}
    if kind == "file":
        file = part.get("file") or {}
        if not file.get("file_data"):
            raise ValueError("a file part has no file_data, and a file_id is known only to OpenAI")
        title = {"title": file["filename"]} if file.get("filename") else {}
        return {"type": "document", "source": _document(file["file_data"]), **title, **cached}
    if kind in ("text", "input_text", "output_text"):
        cited = {"citations": part["citations"]} if part.get("citations") else {}
        return {"type": "text", "text": part.get("text"), **cited, **cached}
    if kind == "refusal":
        return {"type": "text", "text": part.get("refusal")}
    if kind == "input_audio":
        raise ValueError("a message holds audio")
    return part


def _inline(url: str) -> Part:
    """Convert a `data:` URL to a base64 `source`."""
    header, _, data = url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = b64encode(unquote_to_bytes(data)).decode()
    media_type = header.partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    return {"type": "base64", "media_type": media_type, "data": data}


def _document(data: str) -> Part:
    """Convert a file's data to the `source` of a PDF or text document, or raise ValueError."""
    source = _inline(data if data.startswith("data:") else f"data:application/pdf;base64,{data}")
    if source["media_type"].startswith("text/"):
        text = b64decode(source["data"]).decode()
        return {"type": "text", "media_type": "text/plain", "data": text}
    if source["media_type"] != "application/pdf":
        raise ValueError(f"a file of type {source['media_type']} is neither a PDF nor text")
    return source


def _tool_use(call: Any, ids: _CallIds) -> Part:
    """Convert a chat message's tool call to a `tool_use` block."""
    match call:
        case {"id": str(key), "function": {"name": name} as function}:
            given = _input(function.get("arguments") or {})
            return {"type": "tool_use", "id": ids.new(key), "name": name, "input": given}
    raise ValueError("a tool call lacks an id or a function name")


def _input(arguments: Any) -> dict[str, Any]:
    """Return a call's arguments as an object, wrapping anything else that a model wrote."""
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        given = None
    return given if isinstance(given, dict) else {"invalid_arguments": arguments}
