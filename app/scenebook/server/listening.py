"""Runs the application on a port, for `scenebook serve`."""

import socket

import uvicorn
from starlette.types import ASGIApp

from scenebook.errors import ScenebookError


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise ScenebookError that says why not.

    Uvicorn could open it, but then the port would not be known, nor a refusal be in plain words.
    """
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses)  # IPv4 first
        opened = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ScenebookError(
            f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --port or --host."
        ) from None
    # asyncio turns Nagle's delay off only on a socket that names its protocol.
    return socket.socket(family, kind, protocol, opened.detach())


def address_of(listener: socket.socket) -> str:
    """Return the http:// address of a listening socket."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, listener: socket.socket, *, access_log: bool = False) -> None:
    """Serve the application on the socket until the process is told to stop."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="info" if access_log else "warning",
        access_log=access_log,
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    uvicorn.Server(config).run([listener])
