"""Reads a user's text file."""

import gzip
import zlib
from pathlib import Path

from scenebook.errors import TemplateError
from scenebook.template import limits


def read_text(path: Path, limit: int = limits.TEMPLATE_BYTES, encoding: str | None = None) -> str:
    """Return a file's text, with LF line ends and no byte-order mark. A `.gz` is unpacked.

    A command that has `--encoding` passes its value. For all others, files are UTF-8.
    """
    file = str(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            data = stream.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TemplateError(f"Cannot read this file: {cause}.", file=file) from None
    if len(data) > limit:
        raise TemplateError(
            f"This file is over the limit of {limit // limits.MB} MB. Split or shorten it.",
            file=file,
        )
    return decode_text(data, file, encoding)


def decode_text(data: bytes, file: str, encoding: str | None = None) -> str:
    """Return a file's text as `read_text` does, given its bytes."""
    try:
        return unify_line_ends(data.decode(encoding or "utf-8").removeprefix("\ufeff"))
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        reason = f"This file is not {(encoding or 'utf-8').upper()}. Save it as UTF-8"
        reason += ", or name its encoding with --encoding, such as cp1252." if encoding else "."
        raise TemplateError(reason, file=file, line=line, column=1) from None


def unify_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
