"""The table of webhooks."""

from sqlalchemy import BigInteger, Column, Integer, Text

from scenebook.store.schema.columns import UtcTime
from scenebook.store.schema.tables import metadata, templates

# `last_change` and `last_event` are the last that were delivered. Nothing is sent before `due_at`,
# which is the end of a back-off or of a process's `claim`.
webhooks = metadata.add_table(
    "0002",
    "prompt_webhooks",
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("format", Text, nullable=False),
    Column("link", Text),
    Column("last_change", BigInteger, nullable=False),
    Column("last_event", Integer, nullable=False),
    Column("claim", Text, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("last_error", Text),
    rights_of=templates,
    dumped=False,
    secret=True,
)
