"""The tables of kept calls. `runtime/buffer/calls.py` writes them."""

from collections.abc import Sequence
from functools import partial

import orjson
from sqlalchemy import BigInteger, Column, Connection, Index, Integer, LargeBinary, Text, case, text

from scenebook.store.schema.columns import UtcTime, holds_any
from scenebook.store.schema.tables import metadata, templates

_HAS_OUTCOMES = text("outcomes IS NOT NULL")
_PURGED_ERROR = "Its error was erased when a version that it used was purged."

# A row with no scene is a reply or an outcome whose call has not arrived. JSON is held as text,
# since Postgres's own JSON cannot give a NUL back.
calls = metadata.add_table(
    "0003",
    "prompt_calls",
    Column("id", Text, primary_key=True),
    Column("made_at", UtcTime, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    Column("size", Integer, nullable=False),
    Column("scene", Text),
    Column("variant", Text),  # the name that was served, which may be the scene's own
    Column("version", Integer),
    Column("asked", Text),  # the reference that the caller gave
    Column("release", BigInteger),
    Column("user_key", Text),
    Column("trace_id", Text),
    Column("messages_hash", Text),
    Column("outcomes", Text),
    Column("parts", Text),
    Column("reads", Text),
    Column("padding", LargeBinary),  # on SQLite, keeps the columns below off pages that move
    Column("where_keys", Text),
    Column("names", Text),  # how the values were passed: `Passed`, as JSON
    Column("error", Text),
    Column("kept_values", Text),
    Column("reply", Text),
    Index("prompt_calls_by_time", "made_at", "id"),
    Index("prompt_calls_by_scene", "scene", "made_at", "id"),
    Index("prompt_calls_by_user", "user_key", "made_at", "id"),
    Index("prompt_calls_by_expiry", "expires_at"),
    Index(
        "prompt_calls_with_outcomes",
        *("scene", "made_at", "id"),
        sqlite_where=_HAS_OUTCOMES,
        postgresql_where=_HAS_OUTCOMES,
    ),
    rights_of=templates,
    dumped=False,
    secret=True,
)

# The ids of calls and the hashes of keys that were forgotten, so that buffers do not restore them.
forgotten = metadata.add_table(
    "0003",
    "prompt_forgotten",
    Column("subject", Text, primary_key=True),
    Column("forgotten_at", UtcTime, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    rights_of=templates,
    dumped=False,
    secret=True,
)


def _erase_purged(connection: Connection, traces: Sequence[str], refs: Sequence[str]) -> None:
    """Erase what calls hold of the purged versions `refs`, whose texts and keys are `traces`.

    A call that was served one loses its reply and error, which may give a secret in other words.
    Any call that still holds a trace is deleted.
    """
    holds = partial(holds_any, connection)
    was_served = holds([calls.c.parts], [orjson.dumps(ref).decode() for ref in refs])
    has_words = calls.c.reply.is_not(None) | calls.c.error.is_not(None)
    error = case((calls.c.error.is_not(None), _PURGED_ERROR))
    connection.execute(calls.update().where(was_served, has_words).values(reply=None, error=error))
    in_values = holds([calls.c.kept_values], [orjson.dumps(each).decode()[1:-1] for each in traces])
    connection.execute(calls.delete().where(in_values | holds(calls.c["reply", "error"], traces)))


calls.info["erase_purged"] = _erase_purged
