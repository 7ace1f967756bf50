"""One database, named by a URL or an engine. Owns the engines that scenebook creates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from sqlalchemy import URL, Engine, NullPool, StaticPool, create_engine, event

from scenebook.default_url import DEFAULT_URL
from scenebook.errors import StoreError, a_kind, needs_extra
from scenebook.store.db.failures import explained, no_tables_error
from scenebook.store.db.lock import WAIT_SECONDS
from scenebook.store.db.namespaces import mapped_schema
from scenebook.store.db.urls import postgres_arguments, read_url, sqlite_path, supported

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

Target: TypeAlias = "str | URL | Engine | AsyncEngine | None"


class Database:
    """The engines for one database, which is named by a URL or by the application's engine.

    `engine` serves sync code whatever the driver. `async_engine` is the application's, if given.
    """

    def __init__(self, target: Target = None) -> None:
        self.async_engine: AsyncEngine | None = None
        self._own: Engine | None = None
        self.schema: str | None = None  # as the engine's `schema_translate_map` gives it
        if target is None or isinstance(target, str | URL):
            self.url = read_url(target)
        elif isinstance(target, Engine) or hasattr(target, "sync_engine"):
            self.url = supported(target.url)
            self.schema = mapped_schema(
                target if isinstance(target, Engine) else target.sync_engine
            )
        else:
            raise StoreError(
                f"Name the database by a URL such as {DEFAULT_URL!r}, or by an Engine, "
                f"not by {a_kind(target)}."
            )
        self.path = sqlite_path(self.url)
        self.in_memory = self.url.get_backend_name() == "sqlite" and self.path is None
        if target is None or isinstance(target, str | URL):
            self.engine = self._own = self._create_engine()
        elif isinstance(target, Engine):
            self.engine = target
        else:
            self.async_engine = target
            if self.path:  # aiosqlite would keep a thread while idle
                self.url = self.url.set(drivername="sqlite")
                self.engine = self._own = self._create_engine()
            else:
                self.engine = self._blocking(target)

    def _create_engine(self) -> Engine:
        """Create a sync engine for the URL, whichever driver it names."""
        if self.url.get_backend_name() == "sqlite":
            arguments = {"timeout": WAIT_SECONDS, "check_same_thread": False}
            with explained(self.url):
                engine = create_engine(
                    self.url,
                    connect_args={k: v for k, v in arguments.items() if k not in self.url.query},
                    hide_parameters=True,
                    **({"poolclass": StaticPool} if self.in_memory else {}),
                )
            # So that the text of a purged version does not linger in free pages.
            event.listen(engine, "connect", lambda c, _: c.execute("PRAGMA secure_delete = ON"))
            return engine
        url, arguments = postgres_arguments(self.url)
        if url.get_driver_name() == "asyncpg":
            with needs_extra("async", "The asyncpg driver"), explained(url):
                from sqlalchemy.ext.asyncio import create_async_engine

                unpooled = create_async_engine(url, poolclass=NullPool, connect_args=arguments)
                return self._blocking(unpooled)
        with needs_extra("postgres", "Connecting to Postgres"), explained(url):
            return create_engine(
                url, connect_args=arguments, hide_parameters=True, pool_pre_ping=True
            )

    def _blocking(self, engine: "AsyncEngine") -> Engine:
        from scenebook.store.db.blocking import blocking_engine  # asyncio is slow to import

        return blocking_engine(engine, in_memory=self.in_memory)

    @property
    def lacks_file(self) -> bool:
        """Whether this is an SQLite file that is not there, and that connecting would create."""
        return self.path is not None and not self.path.exists()

    def require_file(self) -> None:
        """Raise if this is an SQLite file that does not exist."""
        if self.lacks_file:
            raise no_tables_error(self.url, "does not exist")

    @contextmanager
    def removed_if_left_empty(self) -> Iterator[None]:
        """Remove the SQLite file if the block created it and wrote nothing.

        Connecting creates the file, which a refused command should not leave behind.
        """
        path = self.path if self.lacks_file else None
        try:
            yield
        finally:
            is_being_written = path and path.with_name(f"{path.name}-journal").exists()
            if path and path.exists() and not path.stat().st_size and not is_being_written:
                self.close()
                path.unlink(missing_ok=True)

    def close(self, *, inherited: bool = False) -> None:
        """Close the connections of an engine that scenebook created.

        Connections `inherited` through a fork are dropped unclosed, since the parent needs them.
        """
        if self._own is not None and not self.in_memory:
            self._own.dispose(close=not inherited)

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
