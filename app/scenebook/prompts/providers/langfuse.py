"""Converts a version to Langfuse's form, which has `{{name}}` and no logic."""

import re
from collections.abc import Sequence
from hashlib import sha256

from scenebook.prompts.linked import LinkedVersion
from scenebook.template import nodes
from scenebook.template.messages import Message
from scenebook.template.output import Output
from scenebook.template.tree import Template

PRODUCTION = "production"  # the label of what is live
REFERENCE = re.compile(r"@@@langfusePrompt:([^@\n]*+)@@@")
_MARK = "\0"  # around each placeholder, to tell it from text; no template can hold one


class NotExpressibleError(Exception):
    """A version uses something that Langfuse's form cannot hold. The message names it."""


def langfuse_messages(linked: LinkedVersion) -> list[Message]:
    """Return a version's messages, with includes expanded and placeholders as `{{name}}`."""
    content = linked.definition.content
    sent = (content.value("meta") or {}).get("langfuse")
    return _Flattener(linked, as_sent=sent == texts_fingerprint(*content.texts)).messages()


def is_chat(linked: LinkedVersion) -> bool:
    """Return whether Langfuse would call a version a chat prompt, and not a text prompt."""
    content = linked.definition.content
    kind = (content.value("meta") or {}).get("type")
    return kind == "chat" or bool(content.system_prompt) or _has_turns(linked)


def _has_turns(linked: LinkedVersion) -> bool:
    """Return whether a version or its includes have a role tag or `<<#messages>>`."""
    own = [*linked.template.system, *linked.template.user]
    return any(isinstance(node, nodes.Role | nodes.Messages) for node in own) or any(
        map(_has_turns, linked.includes.values())
    )


def reference_fields(written: str) -> dict[str, str]:
    """Parse Langfuse's reference to another prompt, such as `name=rules|label=staging`."""
    return dict(part.partition("=")[::2] for part in written.split("|"))


def texts_fingerprint(system: str, user: str) -> str:
    """Return a short hash of two texts, stored to show that a Langfuse client wrote them."""
    return sha256(f"{system}\0{user}".encode(errors="replace")).hexdigest()[:12]


class _Flattener:
    """Writes a version out in Langfuse's form, or raises NotExpressibleError.

    With `as_sent`, a Langfuse client wrote the text, so its braces are kept as they came.
    """

    def __init__(self, linked: LinkedVersion, *, as_sent: bool) -> None:
        self._linked = linked
        self._as_sent = as_sent
        self._output = Output()

    def messages(self) -> list[Message]:
        template = self._linked.template
        for role, part in (("system", template.system), ("user", template.user)):
            self._output.start(role, by_tag=False)
            self._write(part, template)
        self._output.start("", by_tag=False)
        for name, variable in self._linked.variables.items():
            if not variable.required:
                raise NotExpressibleError(f"the optional variable {name!r}")
        return [
            {**message, "content": self._unmarked(message["content"])}
            if "role" in message
            else message
            for message in self._output.messages()
        ]

    def _write(self, part: Sequence[nodes.Node], template: Template) -> None:
        """Write the nodes to the output, or raise for a tag that Langfuse has no form for."""
        output = self._output
        for node in part:
            match node:
                case nodes.Text():
                    output.write_text(node)
                case nodes.EndOfLines():
                    output.end_lines()
                case nodes.Role():
                    output.start(node.role, by_tag=True)
                case nodes.Include():
                    included = template.includes[node.ref]
                    self._write(included.as_included(), included)
                case nodes.Cache():
                    pass  # it writes nothing
                case nodes.Messages(path=(name,), budget=None):
                    output.splice([{"type": "placeholder", "name": name}])
                case nodes.Value(
                    filters=() | (("text" | "str", _),) | (("format", "" | None),)
                ) if self._as_sent or len(node.path) == 1:
                    kept = self._as_sent and node.written.startswith("{{")
                    written = node.written if kept else "{{" + ".".join(node.path) + "}}"
                    output.write_value(f"{_MARK}{written}{_MARK}")
                case _:
                    tag = node.branches[0] if isinstance(node, nodes.If) else node
                    line, _ = tag.site.position(tag.start)
                    what = tag.written[:100] or "appended arguments"
                    raise NotExpressibleError(
                        f"{what} ({tag.site.scene}, {tag.site.field}, line {line})"
                    )

    def _unmarked(self, content: str) -> str:
        """Remove the marks around placeholders, or raise if literal braces would read as one."""
        parts = content.split(_MARK)
        texts = parts[::2]
        if not self._as_sent:
            if any("{{" in text for text in texts):
                raise NotExpressibleError("a literal {{, which clients read as a placeholder")
            if any(text.endswith("{") for text in texts[:-1]):
                raise NotExpressibleError("a { right before a placeholder")
        return "".join(parts)
