"""Looks a name up in three layers: overrides, then the database or folder, then fallbacks."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from scenebook.errors import ScenebookError, TemplateError, did_you_mean, raise_problems
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry, Names, Source
from scenebook.template.nodes import EndOfLines, Text

if TYPE_CHECKING:
    from scenebook.files.scene_file import SceneFile

logger = logging.getLogger("scenebook")

Local: TypeAlias = Mapping[str, str | None] | str | PathLike[str]


class LocalScene(NamedTuple):
    """An override or a fallback.

    `any_syntax` means that the text names no syntax and has no tag in the default one, so it may be
    read in the syntax of the scene that it replaces.
    """

    entry: Entry
    any_syntax: bool = False

    def read_as(self, syntax: str) -> "LocalScene":
        """Return the scene reread in another syntax, if that finds placeholders in its text.

        For example, an override `Hi $name` of a `dollar` scene is read as `dollar`. A text that
        names its syntax, or has tags in the default one, stays as it is.
        """
        usual = self.entry.active
        if not (self.any_syntax and usual) or syntax == usual.content.syntax:
            return self
        content = usual.content._replace(syntax=syntax)
        other = Definition(usual.scene, None, content, usual.source, usual.origin)
        return LocalScene(self.entry._replace(active=other)) if _has_tags(other) else self


Layer: TypeAlias = Mapping[str, LocalScene]


def read_layer(local: Local | None, source: str, syntax: str | None, usual: str = "angle") -> Layer:
    """Read the overrides or fallbacks that a user gave. `source` says which, for messages.

    Errors are raised now: a fallback must not turn out broken in the middle of an outage.
    """
    if local is None:
        return {}
    from scenebook.files.folders import entries_of  # a database's reader need not load YAML

    files, problems = _read_files(local, source, syntax or usual)
    unnamed = {file.scene for file in files if "syntax" not in map(str.lower, file.front_matter)}
    layer = {}
    for name, entry in entries_of(files, source).items():
        try:
            plain = entry.active is not None and not _has_tags(entry.active)
            layer[name] = LocalScene(entry, plain and syntax is None and name in unnamed)
        except TemplateError as error:
            problems.append(error)
    raise_problems(problems)
    return layer


def _read_files(
    local: Local, source: str, syntax: str
) -> tuple[list["SceneFile"], list[TemplateError]]:
    """Return the scene files of a folder or a mapping, and the errors in them.

    An empty override is skipped, since a setting that is left blank means none.
    """
    from scenebook.files.folders import load_sources
    from scenebook.files.scene_file import parse_scene_file

    skips_empty = source == "override"
    if not isinstance(local, Mapping):
        return load_sources([local], syntax, may_be_empty=True, skip_empty_files=skips_empty)
    files = []
    for scene, text in local.items():
        if skips_empty and (text is None or (isinstance(text, str) and not text.strip())):
            continue
        if not isinstance(text, str):
            raise ScenebookError(f"The {source} for {scene!r} must be text, as in a scene file.")
        files.append(parse_scene_file(scene, text, f"<{source} for {scene}>", syntax))
    return files, []


def _has_tags(definition: Definition) -> bool:
    parsed = definition.parsed()
    return not all(isinstance(node, Text | EndOfLines) for node in (*parsed.system, *parsed.user))


@dataclass(frozen=True, slots=True)
class Layers:
    """A `Source` of the overrides, the `main` database or folder, and the fallbacks, in that order.

    `main` is None until it has loaded, and a name that only it could answer then raises. `refused`
    means that it denied access, as for a wrong password, which a fallback must not hide.
    """

    overrides: Layer
    main: Source | None
    fallback: Layer
    unavailable_error: Callable[[], Exception]
    refused: bool = False

    def entry(self, name: str) -> Entry | None:
        """Return a name's entry from the first layer that has one."""
        entry = self.main.entry(name) if self.main else None
        if override := self.overrides.get(name):
            if entry and entry.active:
                override = override.read_as(entry.active.content.syntax)
            return override.entry
        if entry is None and name in self.fallback and not self.refused:
            return self.fallback[name].entry
        if self.main is None:
            raise self.unavailable_error()
        return entry

    def version(self, scene: str, number: int | None) -> Definition | None:
        return self.main.version(scene, number) if self.main else None

    def names(self) -> Iterable[str]:
        main = self.main.names() if self.main else ()
        fallback = () if self.refused else self.fallback
        return Names(lambda: {*self.overrides, *main, *fallback})

    def require_scenes(self) -> None:
        """Raise if the main source has failed, and nothing may stand in for it."""
        if self.main is None and (self.refused or not (self.overrides or self.fallback)):
            raise self.unavailable_error()

    def warn_of_unknown(self, overrides: Layer) -> None:
        """Log each override that replaces no scene. It is still served, but is likely misspelt."""
        if self.main is None:
            return
        for name, (entry, _) in overrides.items():
            if entry.active and not self.main.entry(name) and name not in self.fallback:
                hint = did_you_mean(name, [*self.main.names(), *self.fallback])
                logger.warning("The override for %r replaces no scene.%s", name, hint)
