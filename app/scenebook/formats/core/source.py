"""A file being imported: its text, the options, and how to report on it."""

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
WORK_IT_OUT = "Work it out in your code, and pass the result as a variable."
READING_ERRORS = (TemplateError, OSError, limits.TooLargeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `scenebook import`. `take`, `skip` and `literal` hold name patterns."""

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
        """Return whether `--take` names this scene."""
        return _matches(scene, self.take)

    def is_skipped(self, scene: str) -> bool:
        """Return whether `--skip` names this scene."""
        return _matches(scene, self.skip)

    def is_literal(self, scene: str) -> bool:
        """Return whether `--literal` names this scene."""
        return _matches(scene, self.literal)


def _matches(scene: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(scene.lower(), pattern.lower()) for pattern in patterns)


@dataclass(frozen=True, slots=True)
class ImportSource:
    """A file or URI being imported, at `place`.

    `name` is the file's path under `root`, less its extension. `line` and `subject` say which
    prompt is meant, in a source that holds several. `notes` is shared by the whole import.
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
        """The source's file."""
        return Path(self.place)

    def beside(self, path: Path) -> "ImportSource":
        """Return the source of another file that this one needs."""
        return replace(self, place=str(path), line=None)

    def at(self, line: int | None, subject: str = "") -> "ImportSource":
        """Return this source, narrowed to one line or prompt for its errors and notes."""
        return replace(self, line=line, subject=subject)

    def error(self, reason: str, line: int | None = None) -> TemplateError:
        """Return an error that names this file, line and prompt."""
        if self.subject:
            # Lines then count within that prompt's text.
            where = f"{self.subject}, line {line}" if line else self.subject
            return TemplateError(f"{where}: {reason}", file=self.place, line=self.line)
        return TemplateError(reason, file=self.place, line=line or self.line)

    def error_for(self, error: Exception) -> TemplateError:
        """Return the error to report for one of READING_ERRORS."""
        if isinstance(error, TemplateError):
            return error
        if isinstance(error, OSError):
            return self.error(f"Cannot read a file that this one needs: {error.strerror}.")
        if isinstance(error, limits.TooLargeError):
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
        """Return the error for a construct that a scene cannot hold."""
        return self.error(f"{construct} has no equivalent in a scene. {advice}", line)

    def text(self, limit: int = limits.TEMPLATE_BYTES) -> str:
        """Return the file's text, or raise TemplateError, as when it is over `limit` bytes."""
        text = read_text(self.path, limit, self.options.encoding)
        if "\0" in text:  # UTF-16 with no byte-order mark is often valid UTF-8
            raise self.error(
                "This file holds a NUL character. If it is UTF-16, say so with --encoding, such "
                "as utf-16-le; or else remove the character."
            )
        return text

    def scene_name(self, written: str | None = None) -> str:
        """Return a valid scene name, with a space for each run of forbidden characters."""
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
        """Return a scene with these content fields. It is named after the file by default."""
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
        """Return the line of an offset, which must be no less than the one before."""
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset
        return self._line
