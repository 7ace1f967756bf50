"""The web console: server-rendered pages over the library, with no build step."""

from typing import TYPE_CHECKING

from fastapi import Depends, FastAPI

from scenebook.server.console import (
    actions,
    browsing,
    calls,
    cases,
    editor,
    frame,
    review,
    runs,
    scene_list,
)

if TYPE_CHECKING:
    from scenebook.llm import Client


def install(app: FastAPI, model_client: "Client | None") -> None:
    """Add the console's pages to an application."""
    app.state.model_client = model_client
    app.state.error_page = frame.error_page
    app.include_router(frame.router, include_in_schema=False)
    counted = [Depends(frame.count_waiting)]
    for part in (scene_list, browsing, calls, editor, actions, cases, runs, review):
        app.include_router(part.router, include_in_schema=False, dependencies=counted)
