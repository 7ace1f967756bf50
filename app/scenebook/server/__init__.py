"""The web console and the HTTP API, as one ASGI application."""

from importlib import import_module
from typing import TYPE_CHECKING

from scenebook.errors import needs_extra

__all__ = ["OpenID", "User", "create_app"]

# Loaded on first use, so that the MCP server beside them needs no web framework.
_HOMES = {
    "OpenID": "server.auth.openid",
    "User": "features.review.users",
    "create_app": "server.app",
}

if TYPE_CHECKING:
    from scenebook.features.review.users import User
    from scenebook.server.app import create_app
    from scenebook.server.auth.openid import OpenID
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'scenebook.server' has no attribute {name!r}")
        with needs_extra("server", "The server"):
            return getattr(import_module(f"scenebook.{_HOMES[name]}"), name)
