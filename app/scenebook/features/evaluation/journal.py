"""Keeps the replies that have been paid for in a file, one JSON list a line, as they arrive."""

import json
import os
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import astuple
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from scenebook.errors import ScenebookError
from scenebook.llm.reply import Usage

_HEADER = b'{"scenebook_journal": 1}\n'
# Past this, the model behind a name may have changed with nothing in its replies to show it.
REUSABLE_SECONDS = 24 * 3600


class ModelAnswer(NamedTuple):
    """A reply as a journal keeps it. `received` is a Unix time; `withheld` means filtered."""

    text: str
    model: str
    finish_reason: str | None
    seconds: float
    withheld: bool
    received: float
    tool_calls: list[dict[str, Any]]
    usage: Usage

    def as_data(self) -> list[Any]:
        """Return the answer as a JSON list, which `from_data` reads."""
        return [*self[:-1], astuple(self.usage)]

    @classmethod
    def from_data(cls, data: list[Any]) -> "ModelAnswer":
        return cls._make([*data[:-1], Usage(*data[-1])])


class Journal(Protocol):
    """Keeps answers by their request's key.

    With `asks_once`, a run repeats one request for each model that it would not call otherwise, to
    see whether the model behind the name has changed.
    """

    asks_once: bool

    def find(self, keys: Collection[str]) -> dict[str, ModelAnswer]:
        """Return the reusable answers that are kept under any of the keys."""

    def add(self, key: str, answer: ModelAnswer) -> None:
        """Keep an answer, so that it outlives this process."""


def _is_recent(moment: float) -> bool:
    """Return whether a reply received at that Unix time may still be reused."""
    return abs(time.time() - moment) < REUSABLE_SECONDS


class FileJournal:
    """A journal in a file, or with no path in memory. A killed run loses at most its last line."""

    asks_once = True

    def __init__(self, path: Path | None) -> None:
        self.answers: dict[str, ModelAnswer] = {}
        self._path = path
        if path is None:
            return
        self._append(b"")  # a place that cannot be written fails before anything is paid for
        with path.open("rb") as lines:
            if (first := lines.readline(len(_HEADER))) not in (b"", _HEADER):
                raise ScenebookError(f"{str(path)!r} is not a journal. Name a new file.")
            line = first
            for line in lines:
                try:
                    key, *data = json.loads(line)
                    answer = ModelAnswer.from_data(data)
                    if _is_recent(answer.received):
                        self.answers[key] = answer
                except (ValueError, TypeError, IndexError):
                    continue  # half a line, or one with no time; that case is asked again
        if not line.endswith(b"\n"):
            self._append(b"\n" if first else _HEADER)

    def find(self, keys: Collection[str]) -> dict[str, ModelAnswer]:
        return {key: self.answers[key] for key in keys if key in self.answers}

    def add(self, key: str, answer: ModelAnswer) -> None:
        self.answers[key] = answer
        self._append(json.dumps([key, *answer.as_data()]).encode() + b"\n")

    def _append(self, data: bytes) -> None:
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Replies may be private.
            with open(self._path, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(data)
        except OSError as error:
            raise ScenebookError(
                f"Cannot write the journal {str(self._path)!r}: {error.strerror}. "
                "Name another file with --journal."
            ) from None


def default_journal(source: str, *choices: object) -> Path:
    """Return the path of a command's journal in the cache folder, and delete stale journals.

    The name is a hash of the cases' `source` and the command's `choices`, so that the same command
    finds the file and no other removes it.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scenebook"
    for left_behind in cache.glob(f"eval-{'?' * 16}.jsonl"):
        with suppress(OSError):
            if not _is_recent(left_behind.stat().st_mtime):
                left_behind.unlink()
    name = sha256(ascii([str(Path(source).absolute()), *choices]).encode()).hexdigest()[:16]
    return cache / f"eval-{name}.jsonl"
