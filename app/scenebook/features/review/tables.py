"""Tables about change requests. The requests themselves are in the store's schema."""

from sqlalchemy import Column, Integer, Text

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

# The test result that a request showed when it was approved or declined. It outlives its run.
request_evidence = metadata.add_table(
    "0003",
    "prompt_request_evidence",
    Column("request", Integer, primary_key=True, autoincrement=False),
    Column("summary", Text, nullable=False),
    Column("run", Text),
    rights_of=templates,
    dumped=True,
)
