"""Puts the application together."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI

from scenebook.errors import needs_extra
from scenebook.features.tokens.sessions import Sessions
from scenebook.features.tokens.tokens import Tokens
from scenebook.runtime.registry import Registry, database_alone, database_of, poller_of
from scenebook.server import console, monitoring, problems
from scenebook.server.api import calls, changes, requests, runs, usage
from scenebook.server.api import routes as api
from scenebook.server.auth import token_sign_in
from scenebook.server.auth.access import Access, Keyring, SignIn
from scenebook.server.auth.gate import Gate, answer_crash
from scenebook.server.auth.openid import OpenID
from scenebook.server.langfuse import routes as langfuse

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

    from scenebook.llm import Client


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, with the bearer token that every route needs.

        The gate checks tokens before any route does, so FastAPI cannot tell of them itself.
        """
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def create_app(
    registry: "Registry | str | URL | Engine | AsyncEngine | None" = None,
    *,
    sign_in: SignIn | OpenID | None = None,
    hosts: Collection[str] = (),
    model_client: "Client | None" = None,
) -> FastAPI:
    """Return the console and the API as one application, to run or to mount under a prefix.

    It serves the database alone: a Registry's workspace, overrides and fallback are not used.

    Args:
        registry: A Registry, a URL or an engine. If the Registry has `usage`, renders are counted
            and outcomes taken; with `keep_calls`, they are kept too.
        sign_in: Replaces the console's own sign-in with a token. Give an `OpenID`, or a function
            that takes a request and returns a `User` or None. Tokens still open the API.
        hosts: The names that the server is reached by.
        model_client: The model on which authors test their changes.

    Returns:
        A FastAPI application.

    Raises:
        ScenebookError: If the Registry has no database, or a needed extra is not installed.
    """
    given = registry if isinstance(registry, Registry) else Registry(registry)
    database = database_of(given, "create_app()")
    served = database_alone(given)  # so that no route can reach a file or a command

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        """At shutdown, write the counts that wait, and close the registries opened here."""
        yield
        served.flush()  # after SIGTERM, uvicorn ends the process without running atexit's functions
        for own in {given, served} - {registry}:
            own.close()

    app = _Application(
        title="scenebook",
        version=version("scenebook"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both stock pages load their scripts from a CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
    )
    app.state.registry = served
    app.state.database = database
    keyring = Keyring(Tokens(database), poller_of(given).max_staleness)
    if isinstance(sign_in, OpenID):
        with needs_extra("oidc", "Sign-in with OpenID Connect"):
            from scenebook.server.auth import provider
        stored = Sessions(database, sign_in.issuer, sign_in.client_id)
        app.state.access = Access(keyring, None, provider.Provider(sign_in, stored))
        app.include_router(provider.router)
    else:
        app.state.access = Access(keyring, sign_in)
    app.state.metrics = monitoring.Metrics(served)
    names = [hosts] if isinstance(hosts, str) else hosts
    app.add_middleware(Gate, access=app.state.access, hosts=names, metrics=app.state.metrics)
    problems.install(app)
    app.add_exception_handler(Exception, answer_crash)
    app.router.routes.insert(0, api.quick_fetch)
    for part in (api, changes, requests, runs, usage, calls, langfuse, monitoring):
        app.include_router(part.router)
    if sign_in is None:
        app.include_router(token_sign_in.router)
    console.install(app, model_client)
    return app
