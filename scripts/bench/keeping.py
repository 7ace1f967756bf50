"""What kept calls cost, with 5 KB of values: keeping, writing, replaying, finding and dropping."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter, sleep, thread_time
from timeit import Timer
from typing import Any

import orjson
from databases import postgres_url
from measure import TURNS, Ratio, once, per_call
from peers import langfuse_options
from sqlalchemy import text

from scenebook import KeepCalls, Registry, init_database
from scenebook.features.calls.replay import replay
from scenebook.features.changes import Publish
from scenebook.runtime.registry import database_of
from scenebook.store.transaction import read, write

A_SECOND, SECONDS = 5000, 10
FEW, MANY = 1000, 1_000_000

_TEXT = "You help <<user.name>>.\n\n<<context>>\n\nQuestion: <<question>>"
_WORDS = ["".join(Random(n).choices("etaoinshrdlu", k=3 + n % 6)) for n in range(2000)]
_VALUES = {
    "user": {"name": "Ann", "plan": "gold"},
    "context": " ".join(Random(0).choices(_WORDS, k=1000))[:4900],
    "question": "Where is the parcel that I ordered last week, and when will it arrive?",
}
# Older calls of twenty scenes. They have no values, or the table would take 5 GB.
_FILL = """
    INSERT INTO prompt_calls (id, made_at, expires_at, size, scene, variant)
    WITH RECURSIVE calls (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM calls WHERE n < :calls)
    SELECT {id}, {made_at}, '2999-01-01', 1000, {scene}, {scene} FROM calls
"""
_SCENE = "CASE n % 20 WHEN 0 THEN 'answer' ELSE 'scene' || n % 20 END"
_IN_DIALECT = {
    "SQLite": {"id": "lower(hex(randomblob(16)))", "made_at": "datetime(1e9 + n, 'unixepoch')"},
    "Postgres": {"id": "md5(CAST(n AS text))", "made_at": "to_timestamp(1e9 + n)"},
}


def calls(folder: Path) -> Iterator[Ratio]:
    yield from keeping(f"sqlite:///{folder}/kept.db")
    yield from longest_holds(folder / "held.db")
    yield from reading("SQLite", lambda name: f"sqlite:///{folder}/{name}.db")
    if url := postgres_url("calls"):
        yield writing(url)
        yield from reading("Postgres", lambda name: postgres_url(name) or "")


def _opened(url: str) -> Registry:
    init_database(url)
    prompts = Registry(url, keep_calls=KeepCalls())
    with prompts.edit() as repo:
        repo.publish("answer", user_prompt_template=_TEXT)
    return prompts


def _keep(prompts: Registry, count: int) -> str:
    """Store so many calls of one user, and return the last one's receipt."""
    for number in range(count):
        rendered = prompts.get("answer", rollout_key="ann").render(**_VALUES)
        if number % 1000 == 999:
            assert prompts.flush()
    return rendered.receipt


def keeping(url: str) -> Iterator[Ratio]:
    """Only the caller's own thread is timed, on both sides. Langfuse's spans go nowhere."""
    from langfuse import Langfuse
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

    class Nowhere(SpanExporter):
        def export(self, spans: Sequence[Any]) -> SpanExportResult:
            return SpanExportResult.SUCCESS

    os.environ["LANGFUSE_TRACING_ENABLED"] = "true"
    options = langfuse_options() | {"public_key": "pk-tracing", "tracing_enabled": True}
    langfuse = Langfuse(**options, tracer_provider=TracerProvider(), span_exporter=Nowhere())
    os.environ["LANGFUSE_TRACING_ENABLED"] = "false"

    def generation() -> None:
        with langfuse.start_as_current_observation(
            as_type="generation", name="answer", model="small", input=_VALUES
        ):
            pass

    def render(prompts: Registry) -> None:
        prompts.get("answer", where={"tenant": "acme"}, rollout_key="ann").render(**_VALUES)

    with _opened(url) as kept, Registry(url) as plain:
        work = {
            "kept": partial(render, kept),
            "plain": partial(render, plain),
            "theirs": generation,
        }
        turns: dict[str, list[float]] = {name: [] for name in work}
        for _ in range(TURNS):  # flushed between them, so that neither side's buffer overflows
            for name, call in work.items():
                turns[name].append(Timer(call, "import gc; gc.enable()", thread_time).timeit(400))
                assert kept.flush()
                langfuse.flush()
    took = {name: median(times) / 400 for name, times in turns.items()}
    added = took["kept"] - took["plain"]
    yield Ratio(
        "keeping a call",
        "a generation in Langfuse",
        added,
        took["theirs"],
        at_least=10,
        headline=True,
    )
    langfuse.shutdown()


def writing(url: str) -> Ratio:
    """Calls come at a steady rate, and are never flushed by hand."""
    with _opened(url) as prompts:

        def keep_steadily() -> None:
            began = perf_counter()
            for number in range(A_SECOND * SECONDS):
                prompts.get("answer", rollout_key=number).render(**_VALUES)
                if number % 50 == 0:
                    sleep(max(began + number / A_SECOND - perf_counter(), 0))
            prompts.flush()

        seconds, counters = once(keep_steadily), prompts.health().counters
    title = f"{A_SECOND * SECONDS:,} calls into Postgres, {counters['calls_dropped']:,} dropped"
    seconds = float("inf") if counters["calls_dropped"] else seconds
    return Ratio(title, f"{A_SECOND:,} a second", seconds, SECONDS, at_most=1.1)


def reading(engine: str, new_url: Callable[[str], str]) -> Iterator[Ratio]:
    with _opened(new_url("few_calls")) as few, _opened(new_url("many_calls")) as many:
        database = database_of(few, "The benchmark")
        with write(database_of(many, "The benchmark")) as connection:
            fill = _FILL.format(scene=_SCENE, **_IN_DIALECT[engine])
            connection.execute(text(fill), {"calls": MANY - FEW})
        receipts = {"in_few": _keep(few, FEW), "in_many": _keep(many, FEW)}

        def read_rows() -> None:
            with read(database) as stored:
                for row in stored.connection.execute(text("SELECT * FROM prompt_calls")):
                    for column in (row.kept_values, row.where_keys, row.names, row.parts):
                        orjson.loads(column)

        change = [Publish(scene="answer", content={"user_prompt_template": f"{_TEXT} Be brief."})]
        assert replay(few, change).scenes[0].differs == FEW
        work = {
            "replay": "replay()",
            "rows": "read_rows()",
            **{f"a call, {each}": f"{each}.call(in_{each})" for each in ("few", "many")},
            **{f"the first page, {each}": f"{each}.calls('answer')" for each in ("few", "many")},
        }
        names = {"few": few, "many": many, "read_rows": read_rows, **receipts}
        took = per_call(work, names | {"replay": partial(replay, few, change)}, perf_counter)
    title = f"replaying {FEW:,} calls, {engine}"
    yield Ratio(
        title,
        "reading and parsing them",
        took["replay"],
        took["rows"],
        at_most=5,
        headline=engine == "Postgres",
    )
    for what in ("a call", "the first page"):
        title, times = f"{what} among {MANY:,}, {engine}", (f"{what}, many", f"{what}, few")
        yield Ratio(title, f"among {FEW:,}", *map(took.get, times), at_most=1.5)


def longest_holds(path: Path) -> Iterator[Ratio]:
    """Another connection asks for the whole file again and again, and notes its longest wait."""
    with _opened(f"sqlite:///{path}") as prompts:

        def longest_wait(job: Callable[[], object]) -> float:
            longest, free_at = 0.0, perf_counter()
            with ThreadPoolExecutor() as pool, closing(sqlite3.connect(path, timeout=0)) as other:
                running = pool.submit(job)
                while not running.done():
                    try:
                        other.executescript("BEGIN EXCLUSIVE; ROLLBACK")
                        longest, free_at = max(longest, perf_counter() - free_at), perf_counter()
                    except sqlite3.OperationalError:
                        pass
                    sleep(0.001)
                running.result()
            return longest

        waits = {"writing": longest_wait(partial(_keep, prompts, 5000))}
        waits["searching"] = longest_wait(partial(prompts.calls, search="not there"))
        waits["forgetting"] = longest_wait(partial(prompts.forget, key="ann"))
        _keep(prompts, 5000)
        with write(database_of(prompts, "The benchmark")) as connection:
            connection.execute(text("UPDATE prompt_calls SET expires_at = made_at"))
        waits["dropping"] = longest_wait(prompts.maintain)
    for job, seconds in waits.items():
        title = f"longest hold on an SQLite file, {job} 5,000 calls"
        yield Ratio(title, "the limit", seconds, 0.1, at_most=1)
