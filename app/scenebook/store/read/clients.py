"""Reads which kinds of client have fetched prompts from a server."""

from sqlalchemy import select

from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import clients
from scenebook.store.schema.upgrades import has_table


def may_have_client(stored: TransactionView, kind: str) -> bool:
    """Return whether a client of this kind has called, or the tables are too old to tell."""
    if not stored.connection:
        return False
    if not has_table(stored.connection, clients):
        return True
    return bool(stored.rows(select(clients).filter_by(kind=kind)))
