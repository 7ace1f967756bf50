"""Addresses: this machine's, and paths with and without the prefix of the application's mount."""

from ipaddress import ip_address
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.types import Scope


def own_path(scope: Scope) -> str:
    """Return a request's path as the routes see it, without the prefix of the mount."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def link(request: Request, path: str, /, **query: object) -> str:
    """Return the address of one of this application's paths, less query values of None."""
    address = quote(request.scope.get("root_path", "").rstrip("/") + path, safe="/@")
    given = {name: value for name, value in query.items() if value is not None}
    return f"{address}?{urlencode(given)}" if given else address


def here(request: Request) -> str:
    """Return a request's own address, with its query.

    Each form posts to the address of a page, so a browser can be sent back to it.
    """
    query = request.scope["query_string"].decode("latin-1")
    return link(request, own_path(request.scope)) + (f"?{query}" if query else "")


def is_loopback(name: str) -> bool:
    """Return whether a host name or IP address means this machine."""
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
