"""The web console: server-rendered pages over the library, with no build step."""

from typing import TYPE_CHECKING

from fastapi import FastAPI

from scenebook.server.console import actions, browsing, editor, frame, trial

if TYPE_CHECKING:
    from scenebook.llm import Client


def install(app: FastAPI, model_client: "Client | None") -> None:
    app.state.model_client = model_client
    app.state.error_page = frame.error_page
    for part in (frame, browsing, editor, actions, trial):
        app.include_router(part.router, include_in_schema=False)
