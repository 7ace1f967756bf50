import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from scenebook import Registry
from scenebook.features.tokens.tokens import Tokens
from scenebook.server import create_app
from scenebook.store.db.database import Database


@contextmanager
def listening(app):
    """A real uvicorn on a free loopback port, in a thread. Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.005)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Running:
    """A server, with a token for the editor `ed` and one for the reader `rita`."""

    def __init__(self, stack, url, prefix, registry, options, beside=None):
        self._stack = stack
        self.database_url = url
        self.registry = registry or stack.enter_context(Registry(url, max_staleness=0))
        self.tokens = Tokens(stack.enter_context(Database(url)))
        self.editor_token = beside.editor_token if beside else self.tokens.create("ed", "editor")
        self.reader_token = beside.reader_token if beside else self.tokens.create("rita", "reader")
        self.app = create_app(self.registry, **options)
        mounted = Starlette(routes=[Mount(prefix, self.app)]) if prefix else self.app
        self.origin = stack.enter_context(listening(mounted))
        self.url = self.origin + prefix
        self.editor = self.client(self.editor_token)
        self.reader = self.client(self.reader_token)
        self.anonymous = self.client()

    def client(self, token=None, **headers):
        """As a program calls."""
        if token:
            headers["Authorization"] = f"Bearer {token}"
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
        )
        return self._stack.enter_context(client)

    def browser(self, token=None):
        """As a browser calls: it asks for HTML, names its origin, and signs in for a cookie."""
        client = self.client(Accept="text/html", Origin=self.origin)
        if token:
            client.post("/sign-in", data={"token": token})
            assert client.cookies
        return client


@pytest.fixture
def serve():
    """`serve(url, prefix="/prompts", sign_in=...)`; other keywords go to `create_app`.

    A second server on one database takes its tokens from the one that it runs `beside`.
    """
    with ExitStack() as stack:
        yield lambda url, prefix="", registry=None, beside=None, **options: Running(
            stack, url, prefix, registry, options, beside
        )


@pytest.fixture
def server(serve, sqlite_url):
    return serve(sqlite_url)
