"""Bare files, and JSON, YAML or TOML tables, of texts for `str.format` or for Jinja."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scenebook.errors import TemplateError, some_of
from scenebook.files.yaml_data import load_yaml
from scenebook.formats.core.chat import role_named
from scenebook.formats.core.fields import read_json, read_toml
from scenebook.formats.core.history import Found, Numbered
from scenebook.formats.core.source import COLLECTION_BYTES, ImportSource
from scenebook.formats.core.templates import MessageTemplate, scene_and_call
from scenebook.template import limits

_READERS: dict[str, Callable[[ImportSource, str], Any]] = {
    ".json": read_json,
    ".toml": read_toml,
    **dict.fromkeys(
        (".yaml", ".yml"),
        lambda source, text: load_yaml(text, source.place, limit=COLLECTION_BYTES).value,
    ),
}
TEXT_ENDINGS = (".txt", ".md", ".markdown")
ENDINGS = (*TEXT_ENDINGS, *_READERS)
JINJA_ENDINGS = tuple(
    inner + ending for inner in (*TEXT_ENDINGS, "") for ending in (".j2", ".jinja", ".jinja2")
)


def read_format(source: ImportSource) -> Iterator[Found]:
    """Yield the scenes and calls of a file of `str.format` texts."""
    return _read(source, "format")


def read_jinja(source: ImportSource) -> Iterator[Found]:
    """Yield the scenes and calls of a file of Jinja templates."""
    return _read(source, "jinja")


def _read(source: ImportSource, language: str) -> Iterator[Found]:
    """Yield a scene and its call for the whole file, or for each text of a table."""
    includes = _Includes(source)
    if reader := _READERS.get(source.path.suffix.lower()):
        entries = _entries(source, reader(source, source.text(COLLECTION_BYTES)))
    else:
        entries = [(source, source.name, source.text(), False)]
    for place, name, prompt, is_listed in entries:
        scene = place.scene_name(name)
        kind = "literal" if source.options.is_literal(scene) else language
        try:
            if isinstance(prompt, str):
                messages = [MessageTemplate("user", prompt, kind)]
            else:
                messages = [
                    MessageTemplate(role_named(place, each["role"]).role, each["content"], kind)
                    for each in prompt
                ]
            file, call = scene_and_call(place, scene, messages, includes.find)
        except TemplateError as error:
            yield error
            continue
        result = "text" if isinstance(prompt, str) else "messages"
        yield from (file, call._replace(replaces=place.subject, result=result))
        if is_listed:
            yield Numbered(scene)
    yield from includes.found


def _entries(source: ImportSource, table: Any) -> list[tuple[ImportSource, str, Any, bool]]:
    """Return each prompt of a table: its place, name, value, and whether it is in a list."""
    entries, others = [], []
    for keys, value, is_listed in _leaves(table, ()):
        if _is_chat(value) or isinstance(value, str):
            name = "/".join([source.name, *keys] if source.in_folder or not keys else keys)
            texts = [value] if isinstance(value, str) else [each["content"] for each in value]
            key = next((key for key in reversed(keys) if not key.isdecimal()), "")
            if not source.leaves_out_credential(name, key, texts):
                entries.append((source.at(None, ".".join(keys)), name, value, is_listed))
        else:
            others.append(".".join(keys))
    if others:
        source.note(f"Passed over, as they hold no text: {some_of(others, 10)}.")
    return entries


def _leaves(
    data: Any, keys: tuple[str, ...], is_listed: bool = False
) -> Iterator[tuple[tuple[str, ...], Any, bool]]:
    """Yield each value in nested data: its keys, the value, and whether it is in a list."""
    if not isinstance(data, dict | list) or _is_chat(data):
        yield keys, data, is_listed
        return
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield from _leaves(value, (*keys, str(key)), is_listed or isinstance(data, list))


def _is_chat(data: Any) -> bool:
    """Return whether a value is a list of messages with only `role` and `content`."""
    if not (isinstance(data, list) and data):
        return False
    return all(
        isinstance(each, dict)
        and each.keys() == {"role", "content"}
        and isinstance(each["content"], str)
        for each in data
    )


class _Includes:
    """Finds the files that a Jinja template includes, and holds them as scenes."""

    def __init__(self, caller: ImportSource) -> None:
        self.found: list[Found] = []
        self._caller = caller
        self._known: dict[str, tuple[str, Mapping[str, str]]] = {}
        self._open: list[str] = []

    def find(self, written: str) -> tuple[str, Mapping[str, str]]:
        """Return an included file's scene, and the expressions behind its variables.

        Raises FileNotFoundError unless the file is under the imported folder.
        """
        parts = [part for part in written.split("/") if part not in ("", ".")]
        relative, path = "/".join(parts), self._caller.root.joinpath(*parts)
        if ".." in Path(relative).parts or Path(relative).anchor or not path.is_file():
            raise FileNotFoundError(written)
        if relative in self._open or len(self._open) >= limits.DEPTH:
            raise self._caller.error(f"{written!r} includes itself, or too many others. Unroll it.")
        if relative not in self._known:
            endings = (
                each for each in (*JINJA_ENDINGS, *TEXT_ENDINGS) if written.lower().endswith(each)
            )
            name = relative[: len(relative) - len(next(endings, path.suffix))]
            source = replace(self._caller.beside(path), name=name, subject="")
            self._open.append(relative)
            try:
                message = MessageTemplate("user", source.text(), "jinja")
                file, call = scene_and_call(source, source.scene_name(), [message], self.find)
            finally:
                self._open.pop()
            self.found.append(file)
            self._known[relative] = file.scene, call.arguments
        return self._known[relative]
