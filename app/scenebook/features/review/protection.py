"""Protects scenes, so that the server's users change them only in pairs."""

from scenebook.errors import ScenebookError, did_you_mean
from scenebook.features.changes import changing
from scenebook.prompts.patterns import checked_pattern, covers
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.changes.unreviewed import keep_marks
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.protection import read_protections
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import protections
from scenebook.store.schema.upgrades import require_table
from scenebook.store.transaction import read


def protect(registry: Registry, pattern: str, *, dry_run: bool = False) -> list[str]:
    """Protect every present and future name that fits a pattern. Return the present ones."""
    pattern = checked_pattern(pattern)
    with changing(registry, dry_run=dry_run) as connection:
        lock_writers(connection)
        require_table(connection, protections, "Protecting scenes")
        stored = TransactionView(connection)
        if pattern not in read_protections(connection):
            row = {"pattern": pattern, "after_release": stored.last_release()}
            connection.execute(protections.insert(), row)
        return sorted(name for name in stored.names() if covers([pattern], name))


def unprotect(registry: Registry, pattern: str, *, dry_run: bool = False) -> None:
    """Remove a protection. The releases that went past it stay marked as unreviewed."""
    pattern = checked_pattern(pattern)
    with changing(registry, dry_run=dry_run) as connection:
        lock_writers(connection)
        if pattern not in (known := read_protections(connection)):
            raise ScenebookError(
                f"{pattern!r} is not among the protected patterns.{did_you_mean(pattern, known)} "
                "`scenebook protect` shows them."
            )
        keep_marks(TransactionView(connection))
        connection.execute(protections.delete().filter_by(pattern=pattern))


def protected_patterns(registry: Registry) -> list[str]:
    with read(database_of(registry, "Review")) as stored:
        return list(read_protections(stored.connection))


def covered_names(registry: Registry) -> dict[str, list[str]]:
    """Return each protected pattern, with the names that it covers."""
    with read(database_of(registry, "Review")) as stored:
        names = sorted(stored.names())
        return {
            pattern: [name for name in names if covers([pattern], name)]
            for pattern in read_protections(stored.connection)
        }
