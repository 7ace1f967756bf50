"""JSON that is written once for each release and then served as bytes."""

import json
from collections.abc import Hashable
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from starlette.requests import Request
from starlette.responses import Response

from scenebook.runtime.snapshot import Snapshot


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
        self._etag = f'"{sha256(self._body).hexdigest()[:32]}"'

    def to(self, request: Request) -> Response:
        """Return the response to a request: the body, or 304 if the caller has it already."""
        headers = {"etag": self._etag}
        held = request.headers.get("if-none-match", "")
        if self._etag in held or held == "*":  # it may be weak, or one of a list
            return Response(None, 304, headers)
        return Response(self._body, 200, headers, "application/json")


_body_caches: WeakKeyDictionary[Snapshot, dict[Hashable, EncodedBody]] = WeakKeyDictionary()


def body_cache_of(snapshot: Snapshot) -> dict[Hashable, EncodedBody]:
    """Return a snapshot's cache of encoded bodies. It is freed along with the snapshot.

    Key the cache by version, so that a caller cannot grow it by making up references.
    """
    return _body_caches.setdefault(snapshot, {})
