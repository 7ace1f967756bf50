"""Follows a database, as a Registry's upstream."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from scenebook.prompts.definition import Definition
from scenebook.prompts.receipts import origin_of
from scenebook.prompts.source import Source, Version
from scenebook.runtime.upstream import State, Upstream
from scenebook.store.db.failures import AccessDeniedError, describe
from scenebook.store.read.catalog import POLL, Catalog, purged_among, read_past
from scenebook.store.read.connection import ReaderConnection
from scenebook.store.read.lazy_database import LazyDatabase

if TYPE_CHECKING:
    from scenebook.runtime.buffer.keeping import KeepCalls
    from scenebook.store.db.database import Target
    from scenebook.store.repository import AsyncPromptRepository, PromptRepository

FetchForReader = Callable[[Callable[[], Any]], Any]


class _Live:
    """A `Source` over a catalog, whose rare fetch of an old version cannot block for ever."""

    def __init__(self, catalog: Catalog, fetch: FetchForReader) -> None:
        self.catalog = catalog
        self.entry = catalog.entry
        self._fetch = fetch

    def version(self, scene: str, number: int | None) -> Definition | None:
        if self.catalog.knows(scene, number):
            return self.catalog.version(scene, number)
        found: Definition | None = self._fetch(lambda: self.catalog.version(scene, number))
        return found

    def names(self) -> Iterable[str]:
        return self.catalog.names()


class DatabaseUpstream(Upstream):
    """The upstream of a Registry on a database.

    The Registry sets `fetch_for_reader`, which runs a query on the poller's thread with a time
    limit.
    """

    fetch_for_reader: FetchForReader

    def __init__(
        self, target: "Target", *, usage: bool = False, keep_calls: "KeepCalls | None" = None
    ) -> None:
        self.database = LazyDatabase(target)
        self._reader = ReaderConnection(self.database)
        self.fetch = self._reader.fetch
        self.name = f"the database {describe(self.database.where)}"
        # Such a database has one connection, which may belong to the caller's thread.
        self.inline = self.database.in_memory and self.database.get().async_engine is None
        if usage or keep_calls is not None:
            from scenebook.runtime.buffer.recorder import Recorder

            self.recorder = Recorder(self.database, keep_calls)

    def read(self, known: State | None) -> State | None:
        if known is None:
            return self._live_state(Catalog.load(self._reader.fetch))
        catalog = _catalog(known.source)
        if self._reader.shares_open_transaction() or catalog.is_at(self._reader.fetch(POLL, {})):
            return None
        catalog, changed, deleted = catalog.updated()
        return self._live_state(catalog)._replace(changed=changed, deleted=deleted)

    def surely_holds(self, known: State) -> bool:
        polled = self._reader.poll_at_once()
        return polled is not None and _catalog(known.source).is_at(polled)

    def pending(self) -> object:
        return self._reader.pending()

    def purged(self, deleted: Collection[Version]) -> set[Version]:
        if self._reader.shares_open_transaction():
            return set()
        return purged_among(self._reader.fetch, deleted)

    def is_refusal(self, error: BaseException) -> bool:
        return isinstance(error, AccessDeniedError)

    def past(self, at: datetime | int) -> State:
        """Return the state at a time or at the end of a release.

        This reads the whole history, so it has a connection of its own and does not hold up the
        polls.
        """
        own = self._reader if self.database.in_memory else ReaderConnection(self.database)
        try:
            revision, entries = read_past(own.fetch, at, sqlite=self.database.is_sqlite)
        finally:
            if own is not self._reader:
                own.close()
        return self._state_of(Catalog(self._reader.fetch, revision, entries))

    def _live_state(self, catalog: Catalog) -> State:
        """Return a catalog's state, and have new receipts name the catalog's last change."""
        if self.recorder:
            self.recorder.origin = origin_of(catalog.revision.id, catalog.revision.token)
        return self._state_of(catalog)

    def _state_of(self, catalog: Catalog) -> State:
        revision = catalog.revision
        return State(_Live(catalog, self.fetch_for_reader), (), revision.id, revision.release)

    def edit(self, **options: Any) -> AbstractContextManager["PromptRepository"]:
        from scenebook.store.editing import edit  # the ORM, which reading never needs

        return edit(self.database.get(), **options)

    def aedit(self, **options: Any) -> AbstractAsyncContextManager["AsyncPromptRepository"]:
        from scenebook.store.editing import aedit

        return aedit(self.database.get(), **options)

    def cut_if_hung(self) -> None:
        self._reader.cut_if_hung()
        if self.recorder:
            self.recorder.cut_if_hung()

    def close(self) -> None:
        if self.recorder:
            self.recorder.close()
        self._reader.close()
        self.database.close()

    def before_fork(self) -> None:
        self._reader.before_fork()

    def after_fork(self, *, in_child: bool) -> None:
        self._reader.after_fork(in_child=in_child)
        if in_child:
            self.database.after_fork_in_child()


def _catalog(source: Source) -> Catalog:
    assert isinstance(source, _Live)
    return source.catalog
