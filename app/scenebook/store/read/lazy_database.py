"""The database that a Registry reads. Reading a plain SQLite file needs no SQLAlchemy."""

import os
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from scenebook.default_url import default_url

if TYPE_CHECKING:
    from sqlalchemy import URL

    from scenebook.store.db.database import Database, Target

# With no driver, query or escape, such a URL can mean only one thing.
_PLAIN_FILE = re.compile(r"sqlite:///(?!:memory:$)([^?%\n]+)")


class LazyDatabase:
    """A database whose engine, for a plain SQLite file, is made only when a write needs it.

    Importing SQLAlchemy would be most of the time to a process's first render. `where` names the
    database in messages, and `path` is its file, if it has one.
    """

    def __init__(self, target: "Target | Database") -> None:
        target = default_url() if target is None else target
        plain = _PLAIN_FILE.fullmatch(target.strip()) if isinstance(target, str) else None
        self.is_plain_file = plain is not None
        self._lock = threading.Lock()
        self._database: Database | None = None
        self.where: URL | Path
        self.path: Path | None
        if plain:
            self.where = self.path = Path(os.path.abspath(plain[1]))  # noqa: PTH100 (as SQLAlchemy)
            self.in_memory = False
        else:
            database = self._database = _open(target)
            self.where, self.path, self.in_memory = database.url, database.path, database.in_memory

    @property
    def is_sqlite(self) -> bool:
        return self.in_memory or self.path is not None

    def get(self) -> "Database":
        """Return the `Database`, making it on first use."""
        with self._lock:
            if self._database is None:
                from sqlalchemy import URL

                self._database = _open(URL.create("sqlite", database=str(self.path)))
            return self._database

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def after_fork_in_child(self) -> None:
        """Drop the parent's lock and pooled connections."""
        self._lock = threading.Lock()
        if self._database is not None:
            self._database.close(inherited=self.path is None)


def _open(target: "Target | Database") -> "Database":
    from scenebook.store.db.database import Database

    return target if isinstance(target, Database) else Database(target)
