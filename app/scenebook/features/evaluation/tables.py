"""The tables of stored cases and of their runs."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    Text,
    delete,
    false,
    select,
)

from scenebook.store.schema.columns import UtcTime
from scenebook.store.schema.tables import metadata, templates

# JSON and YAML are held as text. On SQLite, `padding` keeps the columns after it off the pages that
# move, where a copy of a customer's words could outlive its row.


def _case_columns() -> list[Column[Any]]:
    """Return new copies of the columns that both tables of cases have."""
    return [
        Column("id", Text, primary_key=True),
        Column("scene", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("saved_by", Text),
        Column("saved_at", UtcTime, nullable=False),
    ]


cases = metadata.add_table(
    "0003",
    "prompt_cases",
    *_case_columns(),
    Column("record", Text, nullable=False),  # a YAML file of this one case
    Index("prompt_cases_by_scene", "scene", "name", unique=True),
    rights_of=templates,
    dumped=True,
)

# These are customers' data, so they have a table that no dump holds and no reader sees.
call_cases = metadata.add_table(
    "0003",
    "prompt_call_cases",
    *_case_columns(),
    Column("call", Text, nullable=False),
    Column("user_key", Text),
    Column("padding", LargeBinary),
    Column("record", Text, nullable=False),
    Index("prompt_call_cases_by_scene", "scene", "name", unique=True),
    rights_of=templates,
    dumped=False,
    secret=True,
)

runs = metadata.add_table(
    "0003",
    "prompt_runs",
    Column("id", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("scenes", Text, nullable=False),  # the names that the change acts on
    Column("tested", Text, nullable=False),  # the names that its cases reach
    Column("untested", Text, nullable=False),
    Column("requests", Text, nullable=False),  # a hash of all its calls
    Column("change", Text),  # what it tests, so that it can be resumed
    Column("models", Text),  # those that answered, once it is done
    Column("started_by", Text),
    Column("started_at", UtcTime, nullable=False),
    Column("alive_at", UtcTime, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    Column("calls_done", Integer, nullable=False),
    Column("calls_total", Integer, nullable=False),
    Column("padding", LargeBinary),
    Column("notices", Text, nullable=False),
    Column("error", Text),
    Index("prompt_runs_by_time", "started_at"),
    rights_of=templates,
    dumped=False,
    secret=True,
)

run_cases = metadata.add_table(
    "0003",
    "prompt_run_cases",
    Column("run", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("case_id", Text, nullable=False),
    Column("is_from_call", Boolean, nullable=False),
    Column("scene", Text, nullable=False),
    Column("verdict", Text),
    Column("winner", Text),
    Column("picked_by", Text),
    Column("replies_hash", Text),
    Column("padding", LargeBinary),
    Column("served", Text, nullable=False),  # its `where`, and each side's reference and digests
    Column("record", Text, nullable=False),
    Column("outcomes", Text),
    Index("prompt_run_cases_by_case", "case_id"),
    rights_of=templates,
    dumped=False,
    secret=True,
)

# Each reply and verdict, written as it arrives.
run_replies = metadata.add_table(
    "0003",
    "prompt_run_replies",
    Column("run", Text, primary_key=True),
    Column("request", Text, primary_key=True),
    Column("case_id", Text, nullable=False),
    Column("usage", Text, nullable=False),
    Column("received_at", UtcTime, nullable=False),
    Column("padding", LargeBinary),
    Column("answer", Text, nullable=False),
    Index("prompt_run_replies_by_case", "case_id"),
    rights_of=templates,
    dumped=False,
    secret=True,
)


def delete_run(connection: Connection, run_id: str) -> None:
    """Delete a run with its cases and replies."""
    for table in (run_replies, run_cases):
        connection.execute(delete(table).filter_by(run=run_id))
    connection.execute(delete(runs).filter_by(id=run_id))


def delete_runs_holding(connection: Connection, traces: Sequence[str]) -> None:
    """Delete each run that holds one of the texts or cases, or that sent one of the digests.

    A model may repeat a secret in other words, so a run that sent it goes whatever its replies say.
    """
    # A Postgres role that may not write these rows sees none of them. It must fail, not succeed.
    connection.execute(delete(runs).where(false()))
    spellings = {*traces, *(json.dumps(text)[1:-1] for text in traces)}
    found = set()
    for query in (
        select(*runs.c["id", "change", "notices", "error"]),
        select(*run_cases.c["run", "case_id", "served", "record", "outcomes"]),
        select(*run_replies.c["run", "answer"]),
    ):
        for run_id, *texts in connection.execute(query.execution_options(yield_per=100)):
            if any(spelling in text for text in texts if text for spelling in spellings):
                found.add(run_id)
    for run_id in sorted(found):
        delete_run(connection, run_id)


def _erase_purged(connection: Connection, traces: Sequence[str], _refs: Sequence[str]) -> None:
    """Delete the cases from calls that hold a purged text, and the runs that used either."""
    from scenebook.features.evaluation.case_files import parse_cases  # slow to import

    spellings, erased = [json.dumps(text)[1:-1] for text in traces], []
    for case_id, record in connection.execute(select(*call_cases.c["id", "record"])).all():
        values = json.dumps(parse_cases(record, f"case {case_id}.yaml")[0].variables, default=str)
        if any(spelling in values for spelling in spellings):
            connection.execute(delete(call_cases).filter_by(id=case_id))
            erased.append(case_id)
    delete_runs_holding(connection, [*traces, *erased])


runs.info["erase_purged"] = _erase_purged
