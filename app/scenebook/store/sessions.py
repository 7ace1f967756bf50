"""Checks what a repository is given as its session, and says what to pass in its place."""

import inspect
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, literal, select
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from scenebook.errors import StoreError
from scenebook.store.db.namespaces import mapped_schema
from scenebook.store.schema.models import PromptTemplate

_ONE_SCHEMA = "scenebook.one_schema"  # in `Session.info`, once no listener was seen to map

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


def check_one_schema(session: Session, connection: Connection) -> None:
    """Refuse a session whose `do_orm_execute` listener maps its queries to another schema.

    The listener sees only the session's own queries, so the others would serve another's text.
    """
    if connection.dialect.name == "sqlite":
        return
    session = session() if isinstance(session, scoped_session) else session
    has_listener = len(session.dispatch.do_orm_execute) > 1  # one is scenebook's own
    if not has_listener or _ONE_SCHEMA in session.info:
        return
    with session.execute(select(literal(1)), bind_arguments={"mapper": PromptTemplate}) as result:
        options = result.context.execution_options if isinstance(result, CursorResult) else {}
    schema = (options.get("schema_translate_map") or {}).get(None)
    if schema and schema != mapped_schema(connection):
        raise StoreError(
            f"A do_orm_execute listener maps this session's queries to the schema {schema!r}, but "
            "scenebook also uses its connection. Give the map to that, before the first query: "
            'session.connection(execution_options={"schema_translate_map": ...}).'
        )
    if not schema:
        session.info[_ONE_SCHEMA] = True
