"""The tables of tokens and sessions."""

from sqlalchemy import CheckConstraint, Column, Table, Text, func

from scenebook.store.schema.columns import ReadableJson, UtcTime
from scenebook.store.schema.tables import metadata

tokens = Table(
    "prompt_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False, server_default=func.current_timestamp()),
    Column("revoked_at", UtcTime),
    CheckConstraint("role IN ('reader', 'editor')", name="prompt_tokens_role_is_reader_or_editor"),
)

# The role and scopes of a token that is neither a plain reader nor a plain editor. Its own row
# says `reader`, so that a server which does not know this table gives it no more than it has.
token_rights = metadata.add_table(
    "0002",
    "prompt_token_rights",
    Column("digest", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("scopes", ReadableJson, nullable=False),
    CheckConstraint("role IN ('author', 'editor')", name="prompt_token_rights_role_writes"),
    rights_of=tokens,
    dumped=True,
)

# A token's expiry, and a reader's scopes, which `prompt_token_rights` cannot hold.
token_limits = metadata.add_table(
    "0003",
    "prompt_token_limits",
    Column("digest", Text, primary_key=True),
    Column("expires_at", UtcTime),
    Column("reader_scopes", ReadableJson, nullable=False),
    rights_of=tokens,
    dumped=True,
)

sessions = metadata.add_table(
    "0003",
    "prompt_sessions",
    Column("digest", Text, primary_key=True),
    Column("client", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("member_of", ReadableJson, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    rights_of=tokens,
    dumped=False,
    secret=True,
)
