"""Opens a repository on a transaction of its own, which commits unless the block raises."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Protocol, TypeVar

from sqlalchemy.orm import Session

from scenebook.bridge import WorkerThread, in_own_thread
from scenebook.store.changes.planned import Consent
from scenebook.store.db.compacting import compact, has_purged
from scenebook.store.db.database import Database
from scenebook.store.db.failures import explained
from scenebook.store.repository import AsyncPromptRepository, PromptRepository, RunsSync
from scenebook.store.transaction import check_usable

T = TypeVar("T")

# Rows stay readable after the block, and a repository kept past it refuses to work.
_SESSION: dict[str, Any] = {"expire_on_commit": False, "close_resets_only": False}


class _Closable(RunsSync, Protocol):
    async def close(self) -> None: ...


@contextmanager
def edit(
    database: Database, *, fingerprint: str | None = None, **options: Any
) -> Iterator[PromptRepository]:
    """Yield a repository, and commit after the block if its impact has the `fingerprint`."""
    check_usable(database)
    with Session(database.engine, **_SESSION) as session:
        yield (repository := PromptRepository(session, **options))
        Consent(fingerprint=fingerprint).check_fingerprint(repository.impact)
        with explained(database.url):
            is_purge = _commit(session)
    if is_purge:
        compact(database)


@asynccontextmanager
async def aedit(
    database: Database, *, fingerprint: str | None = None, **options: Any
) -> AsyncIterator[AsyncPromptRepository]:
    """The async form of `edit`."""
    await asyncio.to_thread(check_usable, database)
    session: _Closable
    if database.async_engine is None:
        session = _ThreadedSession(Session(database.engine, **_SESSION))
    else:
        from sqlalchemy.ext.asyncio import AsyncSession

        session = AsyncSession(database.async_engine, **_SESSION)
    try:
        yield (repository := AsyncPromptRepository(session, **options))
        Consent(fingerprint=fingerprint).check_fingerprint(repository.impact)
        with explained(database.url):
            is_purge = await session.run_sync(_commit)
    finally:
        await asyncio.shield(session.close())
    if is_purge:
        await in_own_thread(lambda: compact(database))


def _commit(session: Session) -> bool:
    """Commit, and return whether the transaction has purged a text."""
    is_purge = session.in_transaction() and has_purged(session.connection())
    session.commit()
    return is_purge


class _ThreadedSession:
    """A sync session on a thread of its own, so that any driver serves async code."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = WorkerThread()
        self._closed = False

    async def run_sync(self, fn: Callable[[Session], T], /) -> T:
        if self._closed:
            return fn(self._session)  # which refuses, as any closed session does
        return await self._thread.run(lambda: fn(self._session))

    async def close(self) -> None:
        self._closed = True
        closed = self._thread.run(self._session.close)
        self._thread.close()
        await closed
