"""A run's steps as JSON Lines, each appended as it happens."""

import json
import os
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from scenebook import ScenebookError
from scenebook.agents.runs import Step


class AuditLog:
    """Appends one run's entries to a file.

    A log that cannot be written stops the run, so nothing is done off the record.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._run = uuid4().hex

    def step(self, step: Step) -> None:
        self.write(**asdict(step))

    def write(self, **entry: Any) -> None:
        """Append one line, with the time and the run's id, or raise ScenebookError."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = (
            json.dumps({"time": time, "run": self._run, **entry}, ensure_ascii=False, default=str)
            + "\n"
        )
        try:
            # Private, since it holds what the agent read.
            with open(self._file, "ab", opener=partial(os.open, mode=0o600)) as stream:
                stream.write(line.encode(errors="backslashreplace"))
        except OSError as error:
            raise ScenebookError(
                f"The audit log {str(self._file)!r} cannot be written: {error.strerror}. "
                "Choose another place for it."
            ) from None
