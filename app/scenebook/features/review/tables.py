"""The table that links change requests. The requests themselves are in the store's schema."""

from sqlalchemy import Column, Integer

from scenebook.store.schema.tables import metadata, templates

# The request that each request was written from.
request_links = metadata.add_table(
    "0003",
    "prompt_request_links",
    Column("request", Integer, primary_key=True, autoincrement=False),
    Column("replaces", Integer, nullable=False),
    rights_of=templates,
    dumped=True,
)
