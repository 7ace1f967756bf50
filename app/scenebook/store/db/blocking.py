"""A plain `Engine` over an async driver, so that the rest of the store is written once."""

import asyncio
import selectors
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Engine, NullPool, Pool, event
from sqlalchemy.util import greenlet_spawn

from scenebook.bridge import BlockingLoop
from scenebook.store.db.failures import explain
from scenebook.store.db.namespaces import PATH_EVENTS

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

T = TypeVar("T")


def blocking_engine(engine: "AsyncEngine", *, in_memory: bool) -> Engine:
    """Return a sync `Engine` that connects as the async engine does.

    Its connections stay outside the async engine's pool, which belongs to another event loop. A
    database in memory has only the one connection, which is shared.
    """

    def connect() -> Any:
        try:
            return BlockingConnection(engine.pool, shared=in_memory)
        except OSError as error:  # asyncpg's failures to connect are not wrapped by SQLAlchemy
            raise explain(error, engine.url) from error

    blocking = Engine(
        NullPool(connect, dialect=engine.dialect),
        engine.dialect,
        engine.url,
        execution_options=engine.get_execution_options(),
        hide_parameters=True,
    )
    for name in () if in_memory else PATH_EVENTS:
        for listener in getattr(engine.sync_engine.dispatch, name):
            if listener not in getattr(blocking.dispatch, name):  # as one on all engines is
                event.listen(blocking, name, listener)
    return blocking


class _Blocking:
    """One of SQLAlchemy's adapters for an async driver, with methods that wait for their result."""

    def __init__(self, adapter: Any, loop: BlockingLoop) -> None:
        vars(self).update(_adapter=adapter, _loop=loop)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._adapter, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: _call(self._loop, lambda: found(*args, **kwargs))

    def __setattr__(self, name: str, value: Any) -> None:
        _call(self._loop, lambda: setattr(self._adapter, name, value))


class BlockingConnection(_Blocking):
    """A DBAPI connection with an event loop of its own."""

    def __init__(self, pool: Pool, *, shared: bool) -> None:
        loop = BlockingLoop(_new_loop)
        try:
            # A copy of the pool keeps the host's connect arguments and listeners.
            pooled = _call(loop, (pool if shared else pool.recreate()).connect)
        except BaseException:
            loop.close()
            raise
        super().__init__(pooled.dbapi_connection, loop)
        vars(self).update(_release=pooled.close if shared else pooled.invalidate)

    def cursor(self, *args: Any, **kwargs: Any) -> _Blocking:
        cursor = _call(self._loop, lambda: self._adapter.cursor(*args, **kwargs))
        return _Blocking(cursor, self._loop)

    def cut(self) -> bool:
        """End a hung statement from any thread. Return False if the driver has no way to."""
        if terminate := getattr(self._adapter.driver_connection, "terminate", None):
            self._loop.loop.call_soon_threadsafe(terminate)
        return terminate is not None

    def close(self) -> None:
        if not self._loop.loop.is_closed():
            with self._loop:
                _call(self._loop, self._release)

    terminate = close


def _call(loop: BlockingLoop, work: Callable[[], T]) -> T:
    """Run a call of SQLAlchemy's async adapter on the loop, and wait for its result."""
    return loop.wait(greenlet_spawn(work))


def _new_loop() -> asyncio.AbstractEventLoop:
    """Return an event loop that is safe across a fork.

    Unlike epoll, poll keeps no state in the kernel for a forked child to share.
    """
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
    return asyncio.SelectorEventLoop(selector())
