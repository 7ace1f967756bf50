"""One file on its way in: its text, its options, and how to report on it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from scenebook.errors import ScenebookError, TemplateError
from scenebook.files.scene_file import SceneFile
from scenebook.files.text import read_text
from scenebook.prompts.content import Content
from scenebook.prompts.credentials import holds_credential
from scenebook.prompts.definition import Origin, locate
from scenebook.prompts.references import checked_name, is_name_character
from scenebook.template import limits

COLLECTION_BYTES = 64 * limits.MB
JINJA_OPTIONS = ("trim_blocks", "lstrip_blocks", "keep_trailing_newline")
READING_FAULTS = (TemplateError, OSError, limits.TooLargeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Options:
    encoding: str = "utf-8"
    columns: Mapping[str, str] = field(default_factory=dict)
    single_braces: bool = False
    live_labels: Sequence[str] = ()
    catalog: str | None = None
    take: Sequence[str] = ()
    skip: Sequence[str] = ()
    literal: Sequence[str] = ()
    jinja_options: Sequence[str] = ()
    in_angle: bool = False
    for_files: bool = False
    settled: Sequence[str] = ()  # scenes that are forced or kept

    def is_taken(self, scene: str) -> bool:
        return _matches(scene, self.take)

    def is_skipped(self, scene: str) -> bool:
        return _matches(scene, self.skip)

    def is_literal(self, scene: str) -> bool:
        return _matches(scene, self.literal)


def _matches(scene: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(scene.lower(), pattern.lower()) for pattern in patterns)


@dataclass(frozen=True, slots=True)
class Source:
    """`name` is the file's path under `root`, less its extension.

    `line` and `subject` say which prompt is meant, in a source that holds several.
    """

    place: str
    root: Path
    name: str
    options: Options
    notes: list[str]
    line: int | None = None
    subject: str = ""
    group: str | None = None
    in_folder: bool = False

    @property
    def path(self) -> Path:
        return Path(self.place)

    def beside(self, path: Path) -> "Source":
        return replace(self, place=str(path), line=None)

    def at(self, line: int | None, subject: str = "") -> "Source":
        return replace(self, line=line, subject=subject)

    def error(self, reason: str, line: int | None = None) -> TemplateError:
        if self.subject:
            # Lines then count within that prompt's text.
            where = f"{self.subject}, line {line}" if line else self.subject
            return TemplateError(f"{where}: {reason}", file=self.place, line=self.line)
        return TemplateError(reason, file=self.place, line=line or self.line)

    def error_for(self, fault: Exception) -> TemplateError:
        """Return the error to report for one of READING_FAULTS."""
        if isinstance(fault, TemplateError):
            return fault
        if isinstance(fault, OSError):
            return self.error(f"Cannot read a file that this one needs: {fault.strerror}.")
        if isinstance(fault, limits.TooLargeError):
            size = limits.TEMPLATE_BYTES // limits.MB
            return self.error(f"A text here is over the limit of {size} MB. Shorten it.")
        return self.error("This nests too deep. Flatten it.")

    def leaves_out_credential(self, name: str, key: str, texts: Iterable[str]) -> bool:
        """Return whether the prompt `name`, found under `key`, is left out for a credential.

        A note then says so. `--take` imports it all the same.
        """
        if self.options.is_taken(name) or not any(holds_credential(key, each) for each in texts):
            return False
        self.note(
            f"{name} is not imported: it holds what looks like a credential, which all readers "
            "would see. If it is a prompt, pass the credential in a variable, or add --take NAME."
        )
        return True

    def note(self, remark: str, line: int | None = None) -> None:
        """Tell the user of something that was imported, but not as they might assume."""
        self.notes.append(str(self.error(remark, line)))

    def inexpressible(self, construct: str, advice: str, line: int | None = None) -> TemplateError:
        return self.error(f"{construct} has no equivalent in a scene. {advice}", line)

    def text(self, limit: int = limits.TEMPLATE_BYTES) -> str:
        text = read_text(self.path, limit, self.options.encoding)
        if "\0" in text:  # UTF-16 with no byte-order mark is often valid UTF-8
            raise self.error(
                "This file holds a NUL character. If it is UTF-16, say so with --encoding, such "
                "as utf-16-le; or else remove the character."
            )
        return text

    def scene_name(self, written: str | None = None) -> str:
        """The name with a space for each run of characters that a scene's name cannot hold."""
        written = unicodedata.normalize("NFC", self.name if written is None else written)
        kept = "".join(
            char if is_name_character(char) else "\0" for char in re.sub("['’]", "", written)
        )
        name = "/".join(
            " ".join(filter(None, map(str.strip, part.split("\0")))) for part in kept.split("/")
        )
        try:
            checked_name(name or written)
        except ScenebookError as error:
            raise self.error(str(error)) from None
        if name != written:
            self.note(f"{written!r} is named {name!r}.")
        return name

    def scene(self, name: str | None = None, **fields: Any) -> SceneFile:
        scene = self.scene_name(name)
        origin = Origin(self.place, dict.fromkeys(Content._fields, (self.line or 1, 1)))
        try:
            return SceneFile(scene, Content().replacing(**fields), origin=origin, group=self.group)
        except TemplateError as error:
            raise locate(error, scene, origin) from None


class Lines:
    """Turns rising offsets into line numbers, reading the text once."""

    def __init__(self, text: str, first: int = 1) -> None:
        self._text = text
        self._offset = 0
        self._line = first

    def at(self, offset: int) -> int:
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset
        return self._line
