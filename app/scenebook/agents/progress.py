"""Notices an agent that goes round in circles."""

import json
from hashlib import sha256

from scenebook.agents.session import Session

_WARN_AFTER = 2
_STOP_AFTER = 4

STUCK = f"I stopped, because my last {_STOP_AFTER} turns brought nothing new."


def fingerprint(*facts: object) -> bytes:
    """Return a hash that is the same for equal JSON-like values."""
    return sha256(json.dumps(facts, sort_keys=True, default=str).encode()).digest()


class Progress:
    """Counts the turns in a row that only repeat an earlier action and its result."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: set[bytes] = set()
        self._idle = 0

    def note(self, *facts: object) -> str | None:
        """Count a turn, and return a warning for the model if one is due.

        `facts` are the turn's action and result. A turn without any, such as an unreadable reply,
        counts as a repeat.
        """
        turn = fingerprint(*facts)
        self._idle = self._idle + 1 if turn in self._seen or not facts else 0
        self._seen.add(turn)
        if not _WARN_AFTER <= self._idle < _STOP_AFTER:
            return None
        warning = f"The last {self._idle} turns brought nothing new. Change course, or finish."
        self._session.record("guard", "no_progress", output=warning)
        return warning

    @property
    def stuck(self) -> bool:
        return self._idle >= _STOP_AFTER
