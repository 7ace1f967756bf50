"""Reads a user's text file."""

from pathlib import Path

from scenebook.errors import TemplateError
from scenebook.template import limits


def read_text(path: Path, limit: int = limits.TEMPLATE_BYTES) -> str:
    """UTF-8, with or without a byte-order mark; line ends become LF."""
    file = str(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise TemplateError(f"Cannot read this file: {error.strerror}.", file=file) from None
    if len(data) > limit:
        raise TemplateError(
            f"This file is over the limit of {limit // limits.MB} MB. Split or shorten it.",
            file=file,
        )
    try:
        return unify_line_ends(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = "This file is not UTF-8. Save it as UTF-8."
        raise TemplateError(reason, file=file, line=line, column=1) from None


def unify_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
