"""Markdown or plain text in one of our own syntaxes: `scene`, `dollar` and `braces`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from scenebook.files.scene_file import SceneFile, parse_scene_file
from scenebook.formats.core.chat import pieces_of, placeholders, read_prompt
from scenebook.formats.core.history import Found
from scenebook.formats.core.pieces import Piece
from scenebook.formats.core.settings import read_settings, settings_among
from scenebook.formats.core.source import ImportSource

_COMMENTS = re.compile(r"(?:\s*+<!--.*?-->)++", re.DOTALL)
_CLOSING_MARK = re.compile(r"<</(\w++)>>")


def read_scene(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of a file in `angle`. A `.md` file is read just as seeding reads it."""
    text = source.text()
    if (mark := _CLOSING_MARK.search(text)) and re.search(rf"(?<!\\)<<{mark[1]}>>", text):
        source.note(f"<<{mark[1]}>> is a variable. To keep it as text, write \\<<{mark[1]}>>.")
    if source.path.suffix.lower() == ".md":
        yield parse_scene_file(source.scene_name(), text, source.place, group=source.group)
    else:
        yield _parse(source, text, "angle")


def read_dollar(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of a file with `${name}` placeholders."""
    yield _read(source, "dollar")


def read_braces(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of a file with `{{name}}` placeholders."""
    yield _read(source, "braces")


def _parse(source: ImportSource, text: str, syntax: str) -> SceneFile:
    """Return a file's scene. With no front matter and no role tag, it keeps every byte."""
    file = parse_scene_file(source.scene_name(), text, source.place, syntax, source.group)
    if file.content.user_prompt_template.strip() != text.strip():
        return file
    whole = source.scene(file.scene, user_prompt_template=text, syntax=syntax)
    return replace(file, content=whole.content, origin=whole.origin)


def _read(source: ImportSource, syntax: str) -> SceneFile:
    """Return a file's scene, with model settings gathered from its front matter."""
    text = source.text()
    file = _parse(source, text, syntax)
    content = file.content
    loose, meta = settings_among(source, None, content.value("meta") or {})
    written = content.value("model") or {}
    settings, unsent = read_settings(source, written.pop("name", None), written)
    if unsent:
        meta["model"] = unsent
    if file.front_matter and (comments := _COMMENTS.match(text)):
        meta.setdefault("comment", comments[0].strip())
    if content.output_schema is None:
        content = content.replacing(output_schema=settings["output_schema"])
    content = content.replacing(model=loose | settings["model"], meta=meta)
    if content.syntax == syntax:
        texts = zip(("system", "user"), content.texts, strict=True)
        messages = [{"role": role, "content": text} for role, text in texts if text]
        if syntax == "braces":
            content = content.replacing(**read_prompt(source, messages))
        else:
            # Read in any case, for the note on placeholders that look like another syntax's.
            translated = read_prompt(source, messages, _dollars_and_braces)
            content = content.replacing(**translated) if source.options.single_braces else content
    return replace(file, content=content)


def _dollars_and_braces(source: ImportSource, text: str) -> list[Piece]:
    """Return a `dollar` text as pieces, with any placeholders in braces as variables too."""
    pieces = pieces_of("dollar", text)
    if not source.options.single_braces and not all(isinstance(each, str) for each in pieces):
        return pieces
    return [
        part
        for piece in pieces
        for part in (placeholders(source, piece) if isinstance(piece, str) else [piece])
    ]
