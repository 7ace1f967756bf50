"""Reads and rewrites a text file, and tells when edits lose most of it."""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from scenebook.agents.tools import ToolError

MOST_BYTES = 2_000_000
_BYTE_ORDER_MARK = "\ufeff"

_WORD = re.compile(r"\w{1,20}|\S")
_ONE_LINE = 80

# Models often write `type` and `replace_with` unasked. Both are accepted, and neither is listed.
EditType: TypeAlias = SkipJsonSchema[Literal["replace"]]


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    match: str | None = None
    replace: str = Field(validation_alias=AliasChoices("replace", "replace_with"))
    type: EditType = "replace"


def read(file: Path, path: str, offset: int = 0, characters: int = -1) -> str:
    """Return a file's text, less any byte-order mark, and with its line ends as they are."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            while offset and (skipped := stream.read(min(offset, MOST_BYTES))):
                offset -= len(skipped)
            text = stream.read(characters)
        if offset:
            raise ToolError(f"The offset is {offset:,} characters past the end of {path!r}.")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise ToolError(f"{path!r} is not UTF-8 text.")


def apply(edits: Sequence[Edit], text: str, path: str) -> tuple[str, int | None]:
    """Return the edited text, and the number of matches or None if all of it was replaced."""
    counts: list[int] = []
    whole, has_crlf = False, 0 < text.count("\r\n") == text.count("\n")
    for number, edit in enumerate(edits, 1):
        match, replace = edit.match or "", edit.replace
        if has_crlf:
            match, replace = _crlf(match), _crlf(replace)
        if match not in text:
            what = (
                f"the match of edit {number}, so no edit was made"
                if len(edits) > 1
                else "that text"
            )
            raise ToolError(f"{path!r} does not hold {what}. Read it, and match it exactly.")
        counts.append(text.count(match) if match else 0)
        if len(text) + counts[-1] * (len(replace) - len(match)) > MOST_BYTES:
            raise ToolError(f"The result would pass the limit of {MOST_BYTES:,} bytes.")
        # A match that covers all of the text replaces the file just the same.
        whole |= not match or not text.replace(match, "").strip()
        text = text.replace(match, replace) if match else replace
    return text, None if whole else sum(counts)


def loses_most(old: str, new: str) -> bool:
    """Return whether an edit drops over half of a file's words.

    A file of a line or two must also shrink by half.
    """
    before, after = Counter(_WORD.findall(old)), Counter(_WORD.findall(new))
    lost = _length(before - after)
    return 2 * lost > _length(before) and (lost > _ONE_LINE or 2 * len(new) < len(old))


def rewrite(file: Path, text: str) -> None:
    """Replace a file's text atomically. The file keeps its mode, and any byte-order mark."""
    if not os.access(file, os.W_OK):
        raise ToolError(f"{file.name!r} is read-only.")
    with file.open("rb") as stream:
        if stream.read(3) == _BYTE_ORDER_MARK.encode():
            text = _BYTE_ORDER_MARK + text
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(text.encode())
        shutil.copymode(file, draft)
        draft.replace(file)


def _length(words: Counter[str]) -> int:
    return sum(len(word) * count for word, count in words.items())


def _crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")
