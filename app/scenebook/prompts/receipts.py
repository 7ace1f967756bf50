"""Writes and reads receipts: strings that name a render, so that its outcome can be recorded later.

A receipt is `r1` and the base64 of a JSON list with a checksum. The list holds the scene, the
version, and then groups of four integers:

    [rollout, split, is_candidate, pseudonym]    for each rollout that the key met
    [0, call's high bits, call's low bits, origin]

scenebook 0.2 takes every group for a rollout. No rollout has the id 0, so it files the last group
where no report looks. Its rows are keyed by a group's first and last numbers, so the random bits
go in the middle, where they add no row.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, TypeAlias
from zlib import crc32

from scenebook.errors import ScenebookError
from scenebook.prompts.references import HIGHEST_VERSION, NAME_LENGTH
from scenebook.prompts.source import RolloutStart

# The rollouts that a key met, each with whether the key got the candidate.
Arms: TypeAlias = Iterable[tuple[RolloutStart, bool]]

_PREFIX = "r1"
_LONGEST = 20_000
_NUMBER_LIMIT = 2**63
_TOKEN_BITS = 31


class Assignment(NamedTuple):
    """One key's arm in one rollout. `split` is the id of the change that set the percentage."""

    rollout: int
    split: int
    is_candidate: bool
    pseudonym: int


class Receipt(NamedTuple):
    """The version that was rendered, and the key's arm in each rollout that it met.

    `version` is None for an override or a fallback, whose includes may still be rolled out.
    `origin` names the database's history, and is 0 in a receipt from scenebook 0.2. `call` has
    room for 126 bits that name one call, and is 0 if the call was not kept.
    """

    scene: str
    version: int | None
    assignments: tuple[Assignment, ...] = ()
    origin: int = 0
    call: int = 0

    def __str__(self) -> str:
        groups = [[*map(int, each)] for each in self.assignments]
        if self.origin or self.call:
            groups.append([0, *divmod(self.call, _NUMBER_LIMIT), self.origin])
        written = json.dumps([*self[:2], *groups], ensure_ascii=False, separators=(",", ":"))
        return _PREFIX + urlsafe_b64encode(_with_checksum(written.encode())).decode().rstrip("=")


def call_id(number: int) -> str:
    """Return the id under which the call that a receipt names is stored and shown."""
    return f"{number:032x}"


def origin_of(change: int, token: str) -> int:
    """Return a number that names one change of one database: its id, and bits of its random token.

    A database that lacks the change is another one, even if it began as a copy.
    """
    return change << _TOKEN_BITS | crc32(token.encode()) >> (32 - _TOKEN_BITS)


def change_of(origin: int) -> int:
    """Return the id of the change that an origin names."""
    return origin >> _TOKEN_BITS


def assignments_of(arms: Arms, key: object, *, failed: bool = False) -> tuple[Assignment, ...]:
    """Return a key's assignments, with a pseudonym in place of the key.

    A rollout at 100% has no arms to compare, and counts only for a render that `failed`.
    """
    return tuple(
        Assignment(start.id, start.split, arm, _pseudonym(start.salt, key))
        for start, arm in arms
        if failed or not start.serves_all
    )


def read_receipt(written: str) -> Receipt:
    """Parse a receipt, or raise ScenebookError.

    A receipt may have been through a browser, so each part is checked to fit the tables.
    """
    if written.startswith(_PREFIX) and len(written) < _LONGEST:
        with suppress(ValueError, TypeError, RecursionError):
            data = urlsafe_b64decode(f"{written[len(_PREFIX) :]}==")
            scene, version, *rest = json.loads(data[:-4])
            groups = tuple(map(Assignment._make, rest))
            if (
                data == _with_checksum(data[:-4])
                and isinstance(scene, str)
                and 0 < len(scene) <= NAME_LENGTH
                and b"\0" not in scene.encode()
                and (version is None or _is_below(version, HIGHEST_VERSION + 1))
                and all(_is_below(number, _NUMBER_LIMIT) for each in groups for number in each)
            ):
                if not groups or groups[-1].rollout:
                    return Receipt(scene, version, groups)
                _, high, low, origin = groups[-1]
                return Receipt(scene, version, groups[:-1], origin, high * _NUMBER_LIMIT + low)
    raise ScenebookError(
        f"{written[:40]!r} is not a receipt, or is damaged. Pass a render's `receipt` unchanged."
    )


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4)


def _is_below(number: object, limit: int) -> bool:
    return type(number) is int and 0 <= number < limit


def _pseudonym(salt: str, key: object) -> int:
    """Return a 63-bit hash that stands for a key within one rollout."""
    digest = sha256(f"{salt}\0{key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8]) >> 1
