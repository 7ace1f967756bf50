"""Reads one regular file under a root, without blocking and without following a link."""

import os
import stat
import time
from pathlib import Path
from unicodedata import category

from scenebook.context.cache import SizedCache
from scenebook.files.text import unify_line_ends
from scenebook.template import limits
from scenebook.template.messages import Part, data_url, image_type, size_of

CACHE_SIZE = 64 * limits.MB

_FLAGS = os.O_RDONLY | sum(
    getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_NOCTTY", "O_BINARY")
)
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_CLOCK_TICK = 0.02
_COARSE_CLOCK_TICK = 2.0


class UnreadableError(Exception):
    """A file cannot be used. The message completes "The file was left out: ..."."""


class NotContentError(UnreadableError):
    """The file is of a kind that no prompt can hold."""


class Disk:
    """A caching reader of the files under `root`.

    Every path given to it must be under `root`, with its links resolved.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._cache: SizedCache[tuple[object, str | Part]] = SizedCache(CACHE_SIZE)

    def content(self, path: Path, cap: int) -> tuple[str | Part, int, bool]:
        """Return the file as text or a content part, its size, and whether it was cached."""
        status = _regular(path.lstat(), cap)
        cached = self._cache.get(path)
        if cached and cached[0] == _identity(status):
            return cached[1], status.st_size, True
        settled = _await_next_tick(status)
        content = _decode(path, self.read(path, cap))
        if settled:
            self._cache.put(path, (_identity(status), content), size_of(content))
        return content, status.st_size, False

    def read(self, path: Path, cap: int) -> bytes:
        """Return the bytes of a regular file, or raise UnreadableError if it is over `cap`."""
        _regular(path.lstat(), cap)  # merely opening a device can have an effect
        with os.fdopen(self._open(path), "rb") as stream:
            _regular(os.fstat(stream.fileno()), cap)
            data = stream.read(cap + 1)
        if len(data) > cap:
            raise _too_large(cap)
        return data

    def _open(self, path: Path) -> int:
        """Open a file and return its descriptor.

        Each folder is opened in turn, so one that was swapped for a link since the check fails.
        """
        if os.open not in os.supports_dir_fd:
            return os.open(path, _FLAGS)
        descriptor = os.open(self.root, _FLAGS)
        for name in path.relative_to(self.root).parts:
            folder = descriptor
            try:
                descriptor = os.open(name, _FLAGS, dir_fd=folder)
            finally:
                os.close(folder)
        return descriptor


def _regular(status: os.stat_result, cap: int) -> os.stat_result:
    """Return `status`, or raise unless it describes a regular file of at most `cap` bytes."""
    if not stat.S_ISREG(status.st_mode):
        raise NotContentError("it is not a regular file")
    if status.st_size > cap:
        raise _too_large(cap)
    return status


def _too_large(cap: int) -> UnreadableError:
    return UnreadableError(f"it is over the limit of {cap:,} bytes (max_file_bytes)")


def _identity(status: os.stat_result) -> object:
    """Return a value that changes when the file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _await_next_tick(status: os.stat_result) -> bool:
    """Return whether any write from now on is sure to change the file's times.

    Two writes in one tick of the file system's clock get the same time. A short tick is waited out;
    under a long one, the file is not cached yet.
    """
    age = time.time() - max(status.st_mtime, status.st_ctime)
    if status.st_ctime_ns % 10**9 == 0:
        return age > _COARSE_CLOCK_TICK
    if abs(age) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK - age)
    return True


def _decode(path: Path, data: bytes) -> str | Part:
    """Return a file's bytes as an image part, a PDF part or text, or raise NotContentError."""
    binary = b"\0" in data
    if (media_type := image_type(data)) and (binary or path.suffix.lower() in _IMAGE_SUFFIXES):
        return {"type": "image_url", "image_url": {"url": data_url(media_type, data)}}
    if data.startswith(b"%PDF-"):
        file = {"filename": printable(path.name), "file_data": data_url("application/pdf", data)}
        return {"type": "file", "file": file}
    try:
        if not binary:
            return unify_line_ends(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        pass
    raise NotContentError("it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image")


def printable(name: str) -> str:
    """Return the text on one line, with its control characters and stray bytes spelled out."""
    return "".join(
        each if each.isprintable() or category(each) == "Zs" else ascii(each)[1:-1] for each in name
    )
