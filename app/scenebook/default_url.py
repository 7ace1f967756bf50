"""Chooses the database to use when the caller names none."""

import os
import tempfile
from pathlib import Path

from scenebook.errors import StoreError

DEFAULT_FILE = "scenebook.db"
DEFAULT_URL = f"sqlite:///{DEFAULT_FILE}"

_HEADER_PAGE_BYTES = 4096


def default_url() -> str:
    """Return $SCENEBOOK_URL, or else the URL of ./scenebook.db.

    Raises StoreError for two likely mistakes: the variable is set but empty, or the database is in
    a parent folder and not in this one.
    """
    named = os.environ.get("SCENEBOOK_URL")
    if named is None:
        if above := _file_above():
            raise StoreError(
                f"There is no {DEFAULT_FILE} in this folder, but there is {above}. Run this in "
                f"{above.parent}, or set SCENEBOOK_URL=sqlite:///{above}. For a second database "
                f"here, name it: {DEFAULT_URL}"
            )
        return DEFAULT_URL
    if not named.strip():
        raise StoreError(
            "SCENEBOOK_URL is set but empty. Give it the database's URL, or unset it to use "
            f"./{DEFAULT_FILE}."
        )
    return named


def has_database(url: str | None) -> bool:
    """Return whether `url` or $SCENEBOOK_URL names a database, or this folder holds one.

    Without `url`, this raises the same errors as `default_url`.
    """
    is_named = url or default_url() != DEFAULT_URL or "SCENEBOOK_URL" in os.environ
    return bool(is_named) or _holds_data(Path(DEFAULT_FILE))


def _file_above() -> Path | None:
    """Return the scenebook.db of a parent folder, or None if this folder has one or none does.

    The search stops at a git repository's root, and never enters the home or temporary folder.
    """
    folder = Path.cwd()
    if _holds_data(folder / DEFAULT_FILE):
        return None
    shared = {Path(os.path.realpath(each)) for each in (tempfile.gettempdir(), _home())}
    for parent in folder.parents:
        if os.path.lexists(folder / ".git") or parent in shared:
            break
        if _holds_data(parent / DEFAULT_FILE):
            return parent / DEFAULT_FILE
        folder = parent
    return None


def _holds_data(file: Path) -> bool:
    """Return whether a file exists and is large enough to have a table, with its write-ahead log.

    SQLite leaves an empty file wherever it connects, or one page if it is set to WAL, and that is
    nobody's database. The file is not opened, as closing it would drop this process's locks on it.
    """
    parts = file, file.with_name(f"{file.name}-wal")
    try:
        size = sum(part.stat().st_size for part in parts if part.is_file())
        return file.is_file() and size > _HEADER_PAGE_BYTES
    except OSError:
        return False


def _home() -> str:
    return os.path.expanduser("~")  # noqa: PTH111 (Path's raises for a user with no home)
