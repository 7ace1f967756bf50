import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from scenebook import Registry, StoreError
from scenebook.runtime.buffer import recorder
from scenebook.runtime.buffer.writer import BatchWriter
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
    write = BatchWriter.write

    def write_and_lose_the_answer(*arguments):
        write(*arguments)
        raise StoreError("The connection was closed.")

    roll_out(counting, percent=1e-9)
    with monkeypatch.context() as patch:
        patch.setattr(BatchWriter, "write", write_and_lose_the_answer)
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
    monkeypatch.setattr(recorder, "STALL_SECONDS", 0.1)
    with Registry(url, usage=True, max_staleness=float("inf")) as prompts:
        publish(prompts, "greet", "Hi")
        publish(prompts, "greet", "Yo", activate=False)
        roll_out(prompts, percent=1e-9)
        prompts.refresh()
        next(steps)
        waits = []
        for key in range(1000):
            began = time.monotonic()
            prompts.record(prompts.get("greet", rollout_key=key).render(), thumbs=1)
            waits.append(time.monotonic() - began)
            time.sleep(0.02 * (key % 100 == 0))
        counters = prompts.health().counters
        # The first call to find the buffer full waits. A busy machine may stall a few more.
        assert sum(wait >= recorder.STALL_SECONDS for wait in waits) < 20 and max(waits) < 3
        assert counters["usage_written"] == 0 and counters["usage_dropped"] >= 800
        next(steps)
        eventually(prompts.flush)
        counters = prompts.health().counters
    ((outcomes,),) = sql(url, "SELECT sum(outcomes) FROM prompt_key_outcomes")
    assert 0 < outcomes <= 200
    assert counted(url) == {"greet@1": (1000, 0)}
    assert counters["usage_dropped"] == 1000 - outcomes


def test_a_job_that_outruns_the_database_loses_nothing(counting, url, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_ROWS", 200)
    roll_out(counting)
    view = counting.snapshot()
    for receipt in [view.get("greet", rollout_key=n).render(name="").receipt for n in range(1500)]:
        counting.record(receipt, solved=True, score=0.5, turns=3)
    assert counting.flush() and counting.health().counters["usage_dropped"] == 0
    assert sql(url, "SELECT sum(outcomes) FROM prompt_key_outcomes") == [(4500,)]


def test_flush_says_once_that_outcomes_were_dropped(sqlite_url, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_ROWS", 1)
    monkeypatch.setattr(recorder, "STALL_SECONDS", 0.05)
    with Registry(sqlite_url, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        rendered = prompts.render("greet")
        with closing(sqlite3.connect(make_url(sqlite_url).database)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            for _ in range(5):
                prompts.record(rendered, thumbs=1)
        assert [prompts.flush(), prompts.flush()] == [False, True]


def test_a_large_batch_goes_in_parts_and_each_part_once(counting, url, monkeypatch):
    write, sizes = BatchWriter.write, []

    def lose_the_second_answer(writer, name, number, part):
        write(writer, name, number, part)
        sizes.append(sum(map(len, part.values())))
        if len(sizes) == 2:
            raise StoreError("The connection was closed.")

    monkeypatch.setattr(BatchWriter, "write", lose_the_second_answer)
    monkeypatch.setattr(recorder, "INTERVAL_SECONDS", 60)
    counting.record(counting.render("greet", name=""), **{f"m{n}": 1 for n in range(4500)})
    eventually(counting.flush)
    assert sql(url, "SELECT sum(outcomes) FROM prompt_outcomes") == [(4500,)]
    assert sizes == ([2000, 2000, 2000, 501] if url.startswith("sqlite") else [4501])


SHORT_LIVED_CHILDREN = """
import multiprocessing, os, sys
from scenebook import Registry
from scenebook.runtime.buffer import recorder

recorder.FIRST_COUNT_SECONDS = 10  # a busy machine must not fail the test
prompts = Registry(sys.argv[1], usage=True)

def work(*scenes):
    return [prompts.render(scene).text for scene in scenes]

if __name__ == "__main__":
    if not (pid := os.fork()):
        work("a", "b")
        os._exit(0)
    os.waitpid(pid, 0)
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:  # which ends it by SIGTERM
            pool.apply(work, [method])
"""


def test_a_short_lived_child_leaves_a_count_of_each_scene(registry, url, tmp_path):
    scenes = ("a", "b", "fork", "spawn")
    for scene in scenes:
        publish(registry, scene, "Hi")
    (tmp_path / "job.py").write_text(SHORT_LIVED_CHILDREN)
    subprocess.run([sys.executable, tmp_path / "job.py", url], check=True, timeout=100)
    assert counted(url) == {f"{scene}@1": (1, 0) for scene in scenes}


def test_a_child_waits_for_a_locked_file_only_once(sqlite_url, monkeypatch):
    monkeypatch.setattr(recorder, "is_child_process", lambda: True)
    with Registry(sqlite_url, usage=True) as prompts:
        with prompts.edit() as repo:
            for number in range(40):
                repo.publish(f"s{number}", user_prompt_template="Hi")
        with closing(sqlite3.connect(make_url(sqlite_url).database)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            began = time.monotonic()
            for number in range(40):
                prompts.render(f"s{number}")
            assert time.monotonic() - began < 20 * recorder.FIRST_COUNT_SECONDS
    assert len(counted(sqlite_url)) == 40


def test_a_flush_does_not_fail_the_applications_transaction(sqlite_url, monkeypatch):
    """The application has read, and writes while the flush is waiting to commit."""
    monkeypatch.setattr(recorder, "INTERVAL_SECONDS", 60)
    host = sqlite3.connect(make_url(sqlite_url).database, isolation_level=None)
    with closing(host), Registry(sqlite_url, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        prompts.render("greet")
        host.execute("CREATE TABLE chats (text)")
        host.execute("BEGIN")
        host.execute("SELECT * FROM chats").fetchall()
        is_waiting, has_written = threading.Event(), threading.Event()

        def wait_for_the_host(_):
            is_waiting.set()
            has_written.wait(10)

        with monkeypatch.context() as patch, ThreadPoolExecutor() as threads:
            patch.setattr(time, "sleep", wait_for_the_host)
            threads.submit(prompts.flush)
            assert is_waiting.wait(10)
            try:
                host.execute("INSERT INTO chats VALUES ('Hi')")
                host.execute("COMMIT")
            finally:
                has_written.set()
    assert counted(sqlite_url) == {"greet@1": (1, 0)}
