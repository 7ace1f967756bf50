"""Renders go on, and memory stays bounded, whatever is wrong with the database."""

import os
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from sqlalchemy import create_engine, event, make_url

from scenebook import ConflictError, KeepCalls, Registry
from scenebook.runtime.buffer import calls as buffered
from scenebook.runtime.buffer import recorder
from tests.faults.proxy import Proxy
from tests.features.calls.asking import ask
from tests.support import publish


@pytest.fixture(autouse=True)
def _small_buffer(monkeypatch):
    monkeypatch.setattr(buffered, "MOST_BYTES_PENDING", 2**20)
    monkeypatch.setattr(recorder, "STALL_SECONDS", 0.2)


def flood(prompts):
    """Render 20 MB of values, and return the counters once memory is shown to be bounded."""
    prompt = prompts.get("answer")
    tracemalloc.start()
    for number in range(1000):
        assert prompt.render(question=f"PRIVATE {number:20000}").user
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 6 * 2**20
    counters = prompts.health().counters
    assert sum(counters[f"calls_{each}"] for each in ("written", "pending", "dropped")) == 1000
    return counters


def test_a_database_that_hangs_holds_up_no_render(postgres_url, caplog):
    direct = make_url(postgres_url)
    with Proxy(direct.port) as proxy:
        through = direct.set(port=proxy.port)
        with Registry(through, max_staleness=1000, keep_calls=KeepCalls()) as prompts:
            publish(prompts, "answer", "<<question>>")
            prompts.get("answer")
            proxy.hang()
            assert flood(prompts)["calls_dropped"] > 900
    assert "Calls are being dropped" in caplog.text
    assert "PRIVATE" not in caplog.text


def test_calls_wait_for_a_locked_file_and_the_excess_is_dropped(sqlite_url):
    with Registry(sqlite_url, max_staleness=1000, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        prompts.get("answer")
        with closing(sqlite3.connect(make_url(sqlite_url).database)) as other:
            other.execute("BEGIN EXCLUSIVE")
            waiting = flood(prompts)["calls_pending"]
        assert not prompts.flush()  # some were lost
        assert len(prompts.calls(limit=1000)) == waiting > 10


def test_a_full_disk_fails_no_render(sqlite_url, caplog):
    with Registry(sqlite_url) as prompts:
        publish(prompts, "answer", "<<question>>")
    engine = create_engine(sqlite_url)
    event.listen(engine, "connect", lambda c, _: c.execute("PRAGMA max_page_count = 1"))
    with Registry(engine, keep_calls=KeepCalls()) as prompts:
        assert flood(prompts)["calls_dropped"] > 900
        assert not prompts.flush()
    assert "disk is full" in caplog.text
    assert "PRIVATE" not in caplog.text


def test_on_older_tables_counts_are_written_and_calls_are_dropped(url, cli, caplog):
    assert cli("init", "--to", "0002", "--db", url).code == 0
    with Registry(url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        rendered = ask(prompts)
        assert not prompts.flush()
        counters = prompts.health().counters
        assert (counters["calls_dropped"], counters["usage_written"]) == (1, 1)
        assert "revision 0003" in caplog.text
        assert not prompts.maintain().failed
        for use in (prompts.call, prompts.forget, lambda _: prompts.calls("answer")):
            with pytest.raises(ConflictError, match="Run `scenebook init`"):
                use(rendered)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_writes_its_own_calls_and_not_its_parents(keeping, url):
    ask(keeping, "parent")
    if (child := os.fork()) == 0:
        try:
            ask(keeping, "child")
            keeping.flush()
        finally:
            os._exit(keeping.health().counters["calls_written"])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert sorted(each.values["question"] for each in keeping.calls()) == ["child", "parent"]
