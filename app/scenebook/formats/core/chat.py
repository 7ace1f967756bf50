"""Texts and message lists with `{{name}}` placeholders, which most registries and sheets use."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from scenebook.formats.core.calls import Arguments
from scenebook.formats.core.fields import SourceFields
from scenebook.formats.core.format_strings import (
    NoFormatStringError,
    format_pieces,
    read_format_string,
)
from scenebook.formats.core.pieces import (
    Inline,
    Piece,
    Role,
    Splice,
    Value,
    merged,
    needs_no_role_tag,
    texts_of,
)
from scenebook.formats.core.source import ImportSource
from scenebook.template import nodes
from scenebook.template.syntaxes import SYNTAXES
from scenebook.template.tags import read_path

Splitter: TypeAlias = Callable[[ImportSource, str], list[Piece]]

_ROLES = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **{"assistant": "assistant", "ai": "assistant", "model": "assistant"},
}
# Whether what stands in the braces is a name is settled later: \w leaves out marks, as in Hindi.
_PLACEHOLDER = re.compile(
    r"\{\{\{\s*+(?P<triple>[^\s{}]++)\s*+\}\}\}|\{\{\s*+(?P<double>[^\s{}]++)\s*+\}\}"
    r"|(?<![{$\\])\{(?P<single>[^\s{}.-]++)\}"
)
_FOREIGN_TAG = re.compile(r"\{\{(?!\s*+[\"'}])[^{}\n]{1,200}\}\}|\{%[^{}\n]{1,200}%\}")
_MOST_NOTES = 20
_PART_KEYS = ("type", "text", "image_url", "url")


def role_named(source: ImportSource, written: Any, line: int | None = None) -> Role:
    """Return our role for another tool's, such as `user` for `human`, or raise TemplateError."""
    role = _ROLES.get(str(written).strip().lower())
    if role is None:
        advice = "Use system, user or assistant, or pass such messages in a <<#messages>> list."
        raise source.inexpressible(f"The role {written!r}", advice, line)
    if written == "developer":
        source.note("The role 'developer' becomes 'system'.")
    return Role(role)


def variable_named(source: ImportSource, written: str) -> str | None:
    """Return a name that Python can pass as a keyword, or None if `written` is no name."""
    name = re.sub(r"[ -]+", "_", written)
    if not read_path(name) or not written[0].isidentifier():
        return None
    if name != written:
        source.note(f"The variable {written!r} is named {name!r}.")
    return name


def placeholders(source: ImportSource, text: str) -> list[Piece]:
    """Return a text as pieces, with each `{{name}}` a variable. Other tags get a note."""
    if source.options.single_braces and (formatted := _as_format_string(source, text)):
        return formatted
    pieces: list[Piece] = []
    taken = 0
    lookalike = None
    for found in _PLACEHOLDER.finditer(text):
        if found["single"] and not source.options.single_braces:
            lookalike = lookalike or (found[0] if found["single"].isidentifier() else None)
        elif name := variable_named(source, found[found.lastgroup or 0]):
            pieces += text[taken : found.start()], Value(name)
            taken = found.end()
    if lookalike and not pieces:
        source.note(f"{lookalike} stays as text. If it is a variable, add --single-braces.")
    left = (piece for piece in (*pieces, text[taken:]) if isinstance(piece, str))
    tags = dict.fromkeys(tag for piece in left for tag in _FOREIGN_TAG.findall(piece))
    for tag in list(tags)[:_MOST_NOTES]:
        source.note(f"{tag} stays as text, since this format has only plain variables.")
    return merged([*pieces, text[taken:]])


def _as_format_string(source: ImportSource, text: str) -> list[Piece] | None:
    """Return a text's pieces as `str.format` reads it, or None if it is not written for that."""
    arguments = Arguments()
    try:
        parts = read_format_string(text, arguments)
    except NoFormatStringError as error:
        source.note(
            f"str.format could not fill this ({error.args[0]}), so only a plain {{name}} is a "
            "variable, and all other braces stay as they are."
        )
        return None
    doubled = (each for each in _PLACEHOLDER.finditer(text) if not each["single"])
    if found := next((each for each in doubled if read_path(each[each.lastgroup or 0])), None):
        if not all(isinstance(part, str) for part in parts):
            source.note(
                f"{found[0]} is a variable too, though str.format keeps its braces. So only plain "
                "names are variables here, and all other braces stay as they are."
            )
        return None
    for name, expression in arguments.expressions.items():
        source.note(f"{expression} becomes a variable. Pass {name}={expression}.")
    return format_pieces(parts)


def read_prompt(
    source: ImportSource, prompt: Any, split: Splitter = placeholders
) -> dict[str, str]:
    """Return a scene's texts and syntax, from one text or from a list of messages.

    `split` turns each text into pieces. Raises TemplateError for what a scene cannot hold.
    """
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list):
        raise source.error("A prompt must be a text or a list of messages.")
    pieces: list[Piece] = []
    written: list[tuple[Role, str] | None] = []
    for number, entry in enumerate(prompt, 1):
        place = source
        if len(prompt) > 1:
            place = source.at(source.line, f"{source.subject}, message {number}".lstrip(", "))
        message = SourceFields(place, entry, "A message")
        if message.take("type", str) == "placeholder":
            name = variable_named(place, message.take("name", str) or "")
            if name is None:
                raise place.error("This placeholder needs a name of letters, digits and _.")
            pieces.append(Splice(name))
            written.append(None)
            continue
        role, content = message.take_any("role"), message.take_any("content")
        for key, value in message.rest.items():
            if value:
                raise place.inexpressible(f"A message's {key!r}", "Keep only its role and content.")
        if role is None or content is None:
            raise place.error("A message needs a role and a content.")
        role = role_named(place, role)
        pieces += role, *_content(place, content, split)
        written.append((role, content) if isinstance(content, str) else None)
    return _as_written(written, pieces) or {**texts_of(pieces), "syntax": "angle"}


def _content(source: ImportSource, content: Any, split: Splitter) -> list[Piece]:
    """Return the pieces of a message's content, which is a text or a list of parts."""
    if isinstance(content, str):
        return split(source, content)
    pieces: list[Piece] = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"type": "text", "text": str(text)}:
                pieces += split(source, text)
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                pieces.append(image(source, split(source, url)))
            case {"type": kind}:
                raise source.inexpressible(f"A part of type {kind!r}", "Keep text and images.")
            case _:
                raise source.error("A message's content must be text. Put it in quotes.")
        details = part.get("image_url") if isinstance(part, dict) else None
        keys = [*(part or ()), *(details if isinstance(details, dict) else ())]
        for key in keys:
            if key not in _PART_KEYS:
                source.note(f"A part's {key!r} is not imported, since a scene cannot hold it.")
    return pieces


def image(source: ImportSource, url: list[Piece], line: int | None = None) -> Inline:
    """Return an image tag. Raises TemplateError unless the URL is one variable."""
    match url:
        case [Value(path, None | "str" | "format")]:
            return Inline(f"image {path}")
    raise source.inexpressible("An image at a fixed address", "Make its URL one variable.", line)


def _as_written(
    written: list[tuple[Role, str] | None], pieces: list[Piece]
) -> dict[str, str] | None:
    """Return the original texts in the `braces` syntax, or None if it reads them differently."""
    messages = [message for message in written if message]
    roles = [role.role for role, _ in messages]
    if len(messages) < len(written) or not needs_no_role_tag(roles):
        return None
    reread: list[Piece] = []
    for role, text in messages:
        reread += role, *pieces_of("braces", text)
    if merged(reread) != merged(pieces):
        return None
    texts = {role.role: text for role, text in messages}
    return {
        "system_prompt": texts.get("system", ""),
        "user_prompt_template": texts.get("user", ""),
        "syntax": "braces",
    }


def pieces_of(syntax: str, text: str) -> list[Piece]:
    """Return the pieces of a text in a syntax that has only variables, such as `dollar`."""
    return [
        node.text if isinstance(node, nodes.Text) else Value(".".join(node.path))
        for node in SYNTAXES[syntax](nodes.Site(text))
        if isinstance(node, nodes.Text | nodes.Value)
    ]
