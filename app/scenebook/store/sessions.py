"""Checks what a repository is given as its session, and says what to pass in its place."""

import inspect
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from scenebook.errors import StoreError
from scenebook.store.schema.models import PromptTemplate

# By class name, since importing SQLAlchemy's async classes needs an optional package.
_ADVICE = {
    "ShardedSession": "Pass a session of its own for the database that has the prompts.",
    "sessionmaker": "Call it, and pass the session that it makes.",
    "async_sessionmaker": "Call it, and pass the session that it makes.",
    "Engine": "Pass Session(engine), or use Registry(engine).edit().",
    "Connection": "Pass Session(connection).",
    "AsyncEngine": "Pass AsyncSession(engine), or use Registry(engine).aedit().",
    "AsyncConnection": "Pass AsyncSession(connection).",
    "SQLAlchemy": "Pass its `session`.",
    "Depends": "FastAPI fills in Depends(...) only for the parameters of a route or a dependency.",
    "str": "For a URL, use Registry(url).edit().",
}


def check_session(given: Any, *, is_async: bool) -> None:
    """Raise TypeError unless this is a session of the right kind, or a scoped one."""
    names = [each.__name__ for each in given.__class__.__mro__]
    advice = next((_ADVICE[name] for name in names if name in _ADVICE), None)
    if advice is None:
        if hasattr(given, "run_sync") or "async_scoped_session" in names:
            advice = None if is_async else "For that, use AsyncPromptRepository."
        elif hasattr(given, "autoflush"):
            advice = "For that, use PromptRepository." if is_async else None
        elif inspect.isgenerator(given) or inspect.isasyncgen(given):
            advice = "Pass the session that it yields."
        elif hasattr(given, "__enter__") or hasattr(given, "__aenter__"):
            advice = "Enter it with `with`, and pass the session that it is for."
        else:
            advice = "Open one, and pass that."
    if advice:
        takes = "AsyncPromptRepository takes an Async" if is_async else "PromptRepository takes a "
        raise TypeError(f"{takes}Session, not {names[0]}. {advice}")


def url_of(session: Session) -> URL:
    """Return the URL of the database in which the session looks for prompts."""
    try:
        return session.get_bind(PromptTemplate).engine.url
    except UnboundExecutionError:
        raise StoreError(
            "This session has no database for the prompts. Give it one, as in Session(engine), "
            "or add PromptTemplate: engine to its `binds`."
        ) from None
