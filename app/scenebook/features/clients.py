"""Records which kinds of client fetch prompts, so that changes warn only of those."""

import logging

from scenebook.errors import ScenebookError
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.clients import may_have_client
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import clients
from scenebook.store.transaction import read, write

logger = logging.getLogger("scenebook")


def record_client(database: Database, kind: str) -> None:
    """Record that a `kind` of client, such as Langfuse's SDK, has fetched a prompt.

    A failure is only logged, since it must not fail the fetch.
    """
    try:
        with read(database) as stored:
            if may_have_client(stored, kind):
                return
        with write(database) as connection:
            lock_writers(connection)
            if not may_have_client(TransactionView(connection), kind):
                connection.execute(clients.insert().values(kind=kind))
    except ScenebookError as error:
        logger.warning("Changes will not warn of what %s clients cannot be given: %s", kind, error)
