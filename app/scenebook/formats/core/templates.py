"""Texts that an application fills by itself, as a scene that gives the same bytes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from scenebook.errors import raise_problems
from scenebook.files.scene_file import SceneFile
from scenebook.formats.core.calls import Arguments, Replacement
from scenebook.formats.core.chat import pieces_of
from scenebook.formats.core.format_strings import (
    NoFormatStringError,
    Part,
    format_pieces,
    format_text,
    named_fields,
    read_format_string,
)
from scenebook.formats.core.pieces import (
    Piece,
    Role,
    Splice,
    Value,
    needs_no_role_tag,
    texts_of,
    write,
)
from scenebook.formats.core.source import ImportSource

if TYPE_CHECKING:
    from scenebook.formats.core.jinja.translator import Includer

_FIELDS = {"system": "system_prompt", "user": "user_prompt_template"}


class MessageTemplate(NamedTuple):
    """A message's text and its `language`: format, jinja, dollar or literal.

    With the language `messages`, `text` names a variable that holds a list of messages.
    """

    role: str
    text: str
    language: str


def scene_and_call(
    source: ImportSource,
    scene: str,
    messages: Sequence[MessageTemplate],
    include: "Includer | None" = None,
) -> tuple[SceneFile, Replacement]:
    """Return the scene for these messages, and the call that renders it.

    The texts stay as written where one of our syntaxes can hold them, or else become `angle`.
    """
    arguments = Arguments(name for each in messages for name in named_fields(each.text) or ())
    languages = {each.language for each in messages}
    is_plain = needs_no_role_tag([each.role for each in messages])
    if is_plain and languages == {"format"}:
        texts = {
            _FIELDS[role]: format_text(_parts(source, scene, text, arguments))
            for role, text, _ in messages
        }
        fields = {**texts, "syntax": "format"}
    elif is_plain and languages == {"literal"}:
        fields = {**{_FIELDS[role]: text for role, text, _ in messages}, "syntax": "literal"}
    else:
        bodies = [_pieces(source, scene, each, arguments, include) for each in messages]
        pairs = list(zip(messages, bodies, strict=True))
        if is_plain:
            fields = {_FIELDS[message.role]: write(body) for message, body in pairs}
        else:
            opened = ([Role(each.role), *body] if each.role else body for each, body in pairs)
            fields = texts_of(piece for body in opened for piece in body)
    call = Replacement(scene, source.place, source.line, None, "", arguments.expressions)
    return source.scene(scene, **fields), call


def _pieces(
    source: ImportSource,
    scene: str,
    message: MessageTemplate,
    arguments: Arguments,
    include: "Includer | None",
) -> list[Piece]:
    """Return a message's text as pieces, by the rules of its language."""
    match message.language:
        case "format":
            return format_pieces(_parts(source, scene, message.text, arguments))
        case "jinja":
            # Imported here, as it needs an extra.
            from scenebook.formats.core.jinja.translator import translate_with_arguments

            return translate_with_arguments(source, message.text, arguments, include)
        case "dollar":  # string.Template writes values with str(), and our `dollar` as JSON
            pieces = pieces_of("dollar", message.text)
            return [Value(each.path, "str") if isinstance(each, Value) else each for each in pieces]
        case "messages":
            return [Splice(message.text)]
    return [message.text]


def _parts(source: ImportSource, scene: str, text: str, arguments: Arguments) -> list[Part]:
    """Return a format string's parts, or raise a TemplateError that suggests `--literal`."""
    try:
        return read_format_string(text, arguments)
    except NoFormatStringError as error:
        advice = f"Double the braces; or, if it is sent as it is, add --literal {scene}"
        reasons = (f"str.format cannot fill this: {cause}. {advice}" for cause in error.args)
        raise_problems([source.error(reason) for reason in reasons])
        raise
