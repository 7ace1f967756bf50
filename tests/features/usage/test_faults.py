import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from scenebook import Registry, StoreError
from scenebook.runtime.buffer import recorder
from scenebook.runtime.buffer.counts import CountsWriter
from tests.features.usage.outcomes import counted, roll_out
from tests.support import eventually, publish, python, sql

EIGHT_PROCESSES = """
    import multiprocessing, os, subprocess, sys
    from scenebook import Registry
    from scenebook.runtime.buffer import recorder

    recorder.INTERVAL_SECONDS = 0.01
    prompts = Registry(sys.argv[1], usage=True, max_staleness=0.01)

    def work():
        for key in range(500):
            prompts.record(prompts.get("greet", rollout_key=key).render(name="Ada"), thumbs=1)

    work()  # pending, and perhaps being written, at each fork
    if sys.argv[2:]:
        sys.exit()
    again = [sys.executable, "-c", sys.orig_argv[2], sys.argv[1], "alone"]
    others = [subprocess.Popen(again) for _ in range(2)]
    pids = []
    for _ in range(2):
        if not (pid := os.fork()):
            work()
            sys.exit()
        pids.append(pid)
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert not any(each.wait() for each in others) and not any(os.waitpid(p, 0)[1] for p in pids)
"""


def test_eight_processes_count_exactly_what_they_rendered(counting, url):
    roll_out(counting)
    python(EIGHT_PROCESSES, url)
    assert sum(renders for renders, _ in counted(url).values()) == 8 * 500
    assert sql(url, "SELECT outcomes, count(*) FROM prompt_key_outcomes GROUP BY 1") == [(8, 500)]


def test_a_killed_process_loses_only_its_last_interval(counting, url):
    code = """
        import sys
        from scenebook import Registry
        from scenebook.runtime.buffer import recorder

        recorder.INTERVAL_SECONDS = 0.1
        prompts = Registry(sys.argv[1], usage=True)
        for _ in sys.stdin:
            for _ in range(100):
                prompts.render("greet", name="Ada")
            print(flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        try:
            for total in (100, 200):
                run.stdin.write(b"\n")
                run.stdout.readline()
                eventually(lambda: counted(url) == {"greet@1": (total, 0)})  # noqa: B023
            run.stdin.write(b"\n")
            run.stdout.readline()
        finally:
            run.kill()
    assert 200 <= counted(url)["greet@1"][0] <= 300


def test_a_batch_whose_answer_was_lost_is_not_counted_twice(counting, url, monkeypatch):
    write = CountsWriter.write

    def write_and_lose_the_answer(*arguments):
        write(*arguments)
        raise StoreError("The connection was closed.")

    roll_out(counting, percent=1e-9)
    with monkeypatch.context() as patch:
        patch.setattr(CountsWriter, "write", write_and_lose_the_answer)
        for _ in range(3):
            counting.record(counting.get("greet", rollout_key=1).render(name="Ada"), thumbs=1)
            assert not counting.flush()
    assert counted(url) == {"greet@1": (1, 0)}
    assert counting.flush()
    assert counted(url) == {"greet@1": (3, 0)}
    for table in ("prompt_outcomes", "prompt_key_outcomes"):
        assert sql(url, f"SELECT outcomes FROM {table}") == [(3,)]


def test_a_flush_needs_no_writers_lock(postgres_url):
    with Registry(postgres_url, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        with prompts.edit() as repo:
            repo.publish("greet", user_prompt_template="Hello")
            prompts.render("greet")
            assert prompts.flush()


def test_a_flush_goes_through_a_pooler(pgbouncer, postgres_url):
    with Registry(pgbouncer, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        for _ in range(8):
            prompts.render("greet")
            assert prompts.flush()
    assert counted(postgres_url) == {"greet@1": (8, 0)}


@pytest.fixture(params=["locked file", "missing file", "read-only", "down", "locked table"])
def trouble(request, new_database, monkeypatch):
    """A database's URL, and a generator that makes it unwritable and then mends it."""
    url = new_database("sqlite" if "file" in request.param else "postgres")
    name = make_url(url).database

    def set_postgres(setting):
        with request.getfixturevalue("postgres").admin.connect() as admin:
            admin.exec_driver_sql(f"ALTER DATABASE {name} {setting}")
            others = f"FROM pg_stat_activity WHERE datname = '{name}'"
            admin.exec_driver_sql(f"SELECT pg_terminate_backend(pid, 5000) {others}")

    def steps():
        if request.param == "locked file":
            with closing(sqlite3.connect(name)) as holder:
                holder.execute("BEGIN IMMEDIATE")
                yield
        elif request.param == "missing file":
            Path(name).rename(f"{name}.away")
            yield
            Path(f"{name}.away").rename(name)
        elif request.param == "locked table":
            with create_engine(url, poolclass=NullPool).begin() as holder:
                holder.exec_driver_sql("LOCK prompt_flushes")
                yield
        elif request.param == "read-only":
            set_postgres("SET default_transaction_read_only = on")
            yield
            set_postgres("RESET default_transaction_read_only")
        else:
            set_postgres("ALLOW_CONNECTIONS false")
            yield
            set_postgres("ALLOW_CONNECTIONS true")
        yield

    return url, steps()


def test_in_trouble_renders_go_on_and_memory_stays_bounded(trouble, monkeypatch):
    url, steps = trouble
    monkeypatch.setattr(recorder, "INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(recorder, "MOST_ROWS", 100)
    with Registry(url, usage=True, max_staleness=float("inf")) as prompts:
        publish(prompts, "greet", "Hi")
        publish(prompts, "greet", "Yo", activate=False)
        roll_out(prompts, percent=1e-9)
        prompts.refresh()
        next(steps)
        slowest = 0
        for key in range(1000):
            began = time.monotonic()
            prompts.record(prompts.get("greet", rollout_key=key).render(), thumbs=1)
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(0.02 * (key % 100 == 0))
        counters = prompts.health().counters
        assert slowest < 0.25
        assert counters["usage_written"] == 0 and counters["usage_dropped"] >= 800
        next(steps)
        eventually(prompts.flush)
        counters = prompts.health().counters
    ((outcomes,),) = sql(url, "SELECT sum(outcomes) FROM prompt_key_outcomes")
    assert 0 < outcomes <= 200
    assert counted(url) == {"greet@1": (1000, 0)}
    assert counters["usage_dropped"] == 1000 - outcomes
