"""Which origins a browser may talk to."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from scenebook import ScenebookError

_PORTS = {"http": 80, "https": 443}
_SOCKETS = {"ws": "http", "wss": "https"}


class WebOrigin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"


def origin_of(url: str) -> WebOrigin | None:
    """Return a URL's origin, or None if it is not a web address, as with file: or javascript:."""
    try:
        parts = urlsplit(url.replace("\\", "/"))  # as a browser reads it
        scheme = _SOCKETS.get(parts.scheme, parts.scheme)
        if scheme not in _PORTS or not parts.hostname:
            return None
        port = _PORTS[scheme] if parts.port is None else parts.port
        return WebOrigin(scheme, parts.hostname.encode("idna").decode(), port)
    except ValueError:
        return None


class Origins:
    """The origins that a browser may reach.

    Each is `https://host[:port]`, `https://*.host` for its subdomains, or `*` for any.
    """

    def __init__(self, written: Iterable[str]) -> None:
        entries = [written] if isinstance(written, str) else list(written)
        if not entries:
            raise ScenebookError("No origin is allowed. Name one, such as https://example.com.")
        self.any = "*" in entries
        self._allowed = [_read(entry.strip()) for entry in entries if entry != "*"]

    def allow(self, url: str) -> bool:
        origin = origin_of(url)
        return origin is not None and (self.any or any(_covers(o, origin) for o in self._allowed))

    def __str__(self) -> str:
        return "any" if self.any else ", ".join(map(str, self._allowed))


def _read(entry: str) -> WebOrigin:
    """Parse one entry of `allowed_origins`, or raise ScenebookError."""
    origin = origin_of(entry)
    # A path is refused and not dropped: it would seem to narrow what is allowed.
    rest = entry.partition("://")[2].removesuffix("/").removeprefix("*.")
    if origin is None or set(rest) & set("/\\?#@*, "):
        shown = entry.rpartition("@")[2]
        raise ScenebookError(
            f"{shown!r} is not an origin. Write a scheme, a host and any port, with no path: "
            "https://example.com, https://*.example.com or http://localhost:8000."
        )
    return origin


def _covers(allowed: WebOrigin, origin: WebOrigin) -> bool:
    """Return whether `origin` is `allowed`, or a subdomain that its `*.` stands for."""
    if allowed.host.startswith("*.") and origin.host.endswith(allowed.host[1:]):
        origin = origin._replace(host=allowed.host)
    return origin == allowed
