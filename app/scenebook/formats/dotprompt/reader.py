"""Dotprompt files, and the `_partial.prompt` files that they call."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from scenebook.errors import TemplateError
from scenebook.files.scene_file import SceneFile
from scenebook.formats.core.fields import SourceFields, declarations, read_front_matter
from scenebook.formats.core.history import Found
from scenebook.formats.core.pieces import texts_of, trimmed, write
from scenebook.formats.core.settings import read_settings
from scenebook.formats.core.source import ImportSource
from scenebook.formats.dotprompt.handlebars import Partial, Translator
from scenebook.formats.dotprompt.handlebars_tree import Tree
from scenebook.formats.dotprompt.picoschema import (
    NamedSchemaError,
    PicoschemaError,
    inputs_of,
    json_schema,
)


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one file, and a scene for each partial that it includes."""
    partials = _Partials(source)
    if source.path.name.startswith("_"):
        partial = partials.load(source.path)
        try:
            partial.include()
        except TemplateError as error:
            # It may still make sense with the values that a caller gives it.
            source.note(f"This partial is not a scene of its own. {error.reason}", error.line)
        yield from partials.included.values()
        return
    document = read_front_matter(source)
    # Dotprompt trims only a body that follows front matter.
    fields, text, line = document.stripped() if document.line > 1 else document
    config = fields.take("config", dict)
    settings, rest = read_settings(source, fields.take("model", str), config)
    fields.keep("config", rest)
    inputs = _inputs(source, fields)
    if (schema := _output_schema(source, fields)) is not None:
        settings["output_schema"] = schema
    translator = Translator(
        partials.find, {name: each.get("type") for name, each in inputs.items()}
    )
    pieces = translator.translate(Tree(source, text, line))
    optional = {name: {"required": False} for name in translator.optional}
    file = source.scene(
        **texts_of(trimmed(pieces)),
        **settings,
        description=fields.take("description", str),
        variables=declarations(inputs | optional),
        meta=fields.rest,
    )
    yield from (*partials.included.values(), file)


def _inputs(source: ImportSource, fields: SourceFields) -> dict[str, dict[str, Any]]:
    """Return each input's declaration, with its default."""
    written = SourceFields(source, fields.take("input", dict))
    defaults = written.take("default", dict) or {}
    fields.keep("input", written.rest)
    try:
        inputs = inputs_of(written.rest.get("schema"))
    except PicoschemaError as error:
        raise source.error(f"The input schema {error}.", fields.line("input")) from None
    return inputs | {
        name: {**inputs.get(name, {}), "default": value} for name, value in defaults.items()
    }


def _output_schema(source: ImportSource, fields: SourceFields) -> dict[str, Any] | None:
    """Return the JSON Schema under `output`: empty for any JSON, and None for plain text."""
    written = SourceFields(source, fields.take("output", dict))
    schema = written.take_any("schema")
    found: dict[str, Any] | None = {} if written.rest.get("format") == "json" else None
    try:
        found = json_schema(schema) if schema else found
    except NamedSchemaError as error:
        remark = f"The output schema {error}, so the scene goes without. Add it as `output_schema`."
        source.note(remark, fields.line("output"))
        written.keep("schema", schema)
    except PicoschemaError as error:
        reason = f"The output schema {error}. Correct it."
        raise source.error(reason, fields.line("output")) from None
    fields.keep("output", written.rest)
    return found


class _Partials:
    """Finds the partials of one prompt, and holds those that it includes as scenes."""

    def __init__(self, caller: ImportSource) -> None:
        self.included: dict[str, SceneFile] = {}
        self._caller = caller
        self._found: dict[str, Partial | None] = {}

    def find(self, name: str) -> Partial | None:
        """Return the partial of this name, or None if it has no file."""
        if name not in self._found:
            path = self._path(name)
            self._found[name] = self.load(path) if path else None
        return self._found[name]

    def _path(self, name: str) -> Path | None:
        """Return a partial's file, beside the caller or under the imported folder, or None."""
        root = self._caller.root
        folder, _, base = name.rpartition("/")
        file = f"_{base}.prompt"
        if ".." in Path(name).parts or Path(name).anchor:
            return None
        for start in (self._caller.path.parent, root):
            if (start / folder / file).is_file():
                return start / folder / file
        elsewhere = (
            [] if folder else [each for each in root.rglob("_*.prompt") if each.name == file]
        )
        return elsewhere[0] if len(elsewhere) == 1 else None

    def load(self, path: Path) -> Partial:
        """Parse the partial in a file."""
        name = path.relative_to(self._caller.root).as_posix().rpartition(".")[0]
        source = replace(self._caller.beside(path), name=name)
        tree = Tree(source, source.text())

        def include() -> str:
            if name not in self.included:
                # One untrimmed text with its role tags, so that it reads as it did in place.
                pieces = Translator(self.find).translate(tree)
                self.included[name] = source.scene(user_prompt_template=write(pieces))
            return self.included[name].scene

        return Partial(tree, include)
