"""JSON that is written once for each release and then served as bytes."""

import json
from collections.abc import Hashable
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from starlette.requests import Request
from starlette.responses import Response

from scenebook.prompts.read_scope import ReadScope, current_read_scope
from scenebook.runtime.snapshot import Snapshot, state_of

_MOST_BYTES = 32 * 2**20
_MOST_BODIES = 10_000


def encode(value: Any) -> bytes:
    """Return a value as compact JSON in UTF-8.

    Half of a surrogate pair, which JSON can carry and UTF-8 cannot, stays an escape.
    """
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


class EncodedBody:
    """A JSON body that is encoded once, with its ETag."""

    def __init__(self, value: Any) -> None:
        self._body = encode(value)
        self.size = len(self._body)
        self._etag = f'"{sha256(self._body).hexdigest()[:32]}"'

    def to(self, request: Request) -> Response:
        """Return the response to a request: the body, or 304 if the caller has it already."""
        headers = {"etag": self._etag}
        held = request.headers.get("if-none-match", "")
        if self._etag in held or held == "*":  # it may be weak, or one of a list
            return Response(None, 304, headers)
        return Response(self._body, 200, headers, "application/json")


class BodyCache:
    """The encoded bodies of one state of the registry, apart for each read scope.

    All are dropped when they outgrow a limit, since callers can combine variants in many ways.
    """

    def __init__(self) -> None:
        self._bodies: dict[tuple[ReadScope | None, Hashable], EncodedBody] = {}
        self._size = 0

    def get(self, key: Hashable) -> EncodedBody | None:
        """Return the body that was kept under a key for the current read scope, if any."""
        return self._bodies.get((current_read_scope(), key))

    def keep(self, key: Hashable, body: EncodedBody) -> EncodedBody:
        """Keep a body for the current read scope, and return it."""
        if self._size > _MOST_BYTES or len(self._bodies) >= _MOST_BODIES:
            self._bodies, self._size = {}, 0
        self._bodies[current_read_scope(), key] = body
        self._size += body.size
        return body


_body_caches: WeakKeyDictionary[object, BodyCache] = WeakKeyDictionary()


def body_cache_of(snapshot: Snapshot) -> BodyCache:
    """Return the bodies kept for the state that a snapshot shows. They go when that state does."""
    state = state_of(snapshot)
    return _body_caches.get(state) or _body_caches.setdefault(state, BodyCache())
