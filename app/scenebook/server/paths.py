"""Addresses: this machine's, and paths with and without the prefix of the application's mount."""

from ipaddress import ip_address
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.types import Scope


def own_path(scope: Scope) -> str:
    """The path as the routes see it."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def link(request: Request, path: str, /, **query: object) -> str:
    """The address of one of this application's paths. Query values of None are left out."""
    address = quote(request.scope.get("root_path", "").rstrip("/") + path, safe="/@")
    given = {name: value for name, value in query.items() if value is not None}
    return f"{address}?{urlencode(given)}" if given else address


def here(request: Request) -> str:
    """This request's own address. Each form posts to that of a page, so it can be returned to."""
    query = request.scope["query_string"].decode("latin-1")
    return link(request, own_path(request.scope)) + (f"?{query}" if query else "")


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
