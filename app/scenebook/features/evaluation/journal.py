"""Replies that have been paid for, kept in a file as they arrive, one JSON object a line."""

import json
import os
import time
from contextlib import suppress
from dataclasses import astuple
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from scenebook.errors import ScenebookError
from scenebook.llm.reply import Usage

_HEADER = b'{"scenebook_journal": 1}\n'
# Past this, the model behind a name may have changed with nothing in its replies to show it.
_RESUMABLE_SECONDS = 24 * 3600


class Answer(NamedTuple):
    text: str
    model: str
    finish_reason: str | None
    seconds: float
    withheld: bool
    received: float
    usage: Usage


def _is_recent(moment: float) -> bool:
    return abs(time.time() - moment) < _RESUMABLE_SECONDS


class Journal:
    """Each line is one append, so a killed run loses at most the line that it was writing."""

    def __init__(self, path: Path | None) -> None:
        self.answers: dict[str, Answer] = {}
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
                    key, *fields, usage = json.loads(line)
                    answer = Answer._make([*fields, Usage(*usage)])
                    if _is_recent(answer.received):
                        self.answers[key] = answer
                except (ValueError, TypeError):
                    continue  # half a line, or one with no time; that case is asked again
        if not line.endswith(b"\n"):
            self._append(b"\n" if first else _HEADER)

    def add(self, key: str, answer: Answer) -> None:
        self.answers[key] = answer
        self._append(json.dumps([key, *answer[:-1], astuple(answer.usage)]).encode() + b"\n")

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
    """One file for each command, so that the same command finds it and no other removes it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scenebook"
    for left_behind in cache.glob(f"eval-{'?' * 16}.jsonl"):
        with suppress(OSError):
            if not _is_recent(left_behind.stat().st_mtime):
                left_behind.unlink()
    name = sha256(ascii([str(Path(source).absolute()), *choices]).encode()).hexdigest()[:16]
    return cache / f"eval-{name}.jsonl"
