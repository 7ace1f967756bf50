import threading
from decimal import Decimal

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from scenebook import (
    ConflictError,
    MissingVariableError,
    PromptManager,
    Registry,
    ScenebookError,
    TemplateError,
    Workspace,
    init_database,
    metadata,
)
from scenebook.prompts.receipts import Receipt
from scenebook.runtime.buffer import recorder
from tests.features.usage.outcomes import counted, roll_out
from tests.support import async_url, eventually, history, publish, python, sql


def test_reading_writes_nothing_unless_asked(registry, url):
    publish(registry, "greet", "Hi")
    rendered = registry.render("greet")
    assert registry.flush() and counted(url) == {}
    with pytest.raises(ConflictError, match="usage=True"):
        registry.record(rendered, thumbs=1)
    with pytest.raises(ScenebookError, match="usage=True"):
        _ = rendered.receipt


async def test_every_way_to_render_counts_once_for_each_version_used(counting, url):
    publish(counting, "tone", "Be kind.")
    publish(counting, "answer", "<<#include tone>> <<#include tone@1>> <<q>>")
    with counting.edit() as repo:
        repo.set_alias("reply", "answer")
    before = history(url)
    counting.render("reply", q="a")
    await counting.arender("answer", q="a", extra=1)
    counting.get("answer@1", where={"locale": "de"}, rollout_key=7).render(q="a")
    counting.get("answer").partial(q="a").render()
    counting.get("answer").render_system()
    counting.snapshot().render("answer", q="a")
    counting.snapshot(at=before[-1][0]).render("answer", q="a")
    PromptManager(counting).render_safe("answer")
    counting.render("tone")
    counting.get("greet")
    with pytest.raises(MissingVariableError):
        counting.render("answer")
    with pytest.raises(TemplateError):
        counting.render("answer", q=object())
    assert counting.flush()
    assert counted(url) == {"answer@1": (8, 2), "tone@1": (9, 2)}
    assert history(url) == before
    assert counting.health().counters["usage_written"] == 11


async def test_a_render_that_injects_counts_when_it_has_ended(sqlite_url, tmp_path):
    (tmp_path / "a.txt").write_text("A")
    with Registry(sqlite_url, usage=True, workspace=Workspace(tmp_path)) as prompts:
        publish(prompts, "read", "<<#file <<path>>>>")
        prompts.render("read", path="a.txt")
        await prompts.arender("read", path="a.txt")
        with pytest.raises(ScenebookError):
            prompts.render("read", path="../outside.txt")
    assert counted(sqlite_url) == {"read@1": (2, 1)}


def test_the_names_are_those_that_were_passed(counting, url):
    publish(counting, "ask", "<<q>><<#if a>>A<<#end>><<#if b>>B<<#end>>")
    for names in ("q", "qa", "qb", "qx", "qab", "bqa", "qax", "q"):
        counting.render("ask", **dict.fromkeys(names, "v"))
    counting.get("ask").partial(x=1).render(q="v", **{"not a name": 1})
    counting.flush()
    assert dict(sql(url, "SELECT names, renders FROM prompt_render_counts")) == {
        '["q"]': 2,
        '["a","q"]': 1,
        '["b","q"]': 1,
        '["q","x"]': 2,
        '["a","b","q"]': 2,
        '["a","q","x"]': 1,
    }
    counting.render("ask", q="v", **{f"名{n:x}{n * 7919}": 1 for n in range(3000)})
    assert counting.flush()


def test_an_override_is_not_counted_but_what_it_includes_is(counting, url):
    with Registry(url, usage=True, overrides={"page": "<<#include greet>>"}) as prompts:
        prompts.record(prompts.render("page", name="Ada").receipt, seconds=1)
    assert counted(url) == {"greet@1": (1, 0)}


def test_threads_lose_no_count_while_it_is_collected(counting, url):
    prompt = counting.get("greet")

    def render():
        for _ in range(20_000):
            prompt.render(name="Ada")

    threads = [threading.Thread(target=render) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        counting.flush()
    counting.flush()
    assert counted(url) == {"greet@1": (80_000, 0)}


def test_a_timer_writes_and_then_ends(counting, url, monkeypatch):
    monkeypatch.setattr(recorder, "INTERVAL_SECONDS", 0.02)
    for total in (1, 2):
        counting.render("greet", name="Ada")
        eventually(lambda: "scenebook-usage" not in [t.name for t in threading.enumerate()])
        assert counted(url) == {"greet@1": (total, 0)}


def test_no_value_and_no_key_reaches_the_database(counting, url):
    roll_out(counting)
    rendered = counting.get("greet", rollout_key="ada@example.com").render(
        name="SECRET", x="SECRET"
    )
    counting.record(rendered.receipt, thumbs=True)
    counting.record(counting.get("greet", rollout_key=8675309123).render(name="SECRET"), thumbs=0)
    with pytest.raises(MissingVariableError):
        counting.render("greet", nam="SECRET")
    counting.flush()
    stored = str([sql(url, f"SELECT * FROM {name}") for name in metadata.tables])
    assert "thumbs" in stored and '"nam"' in stored
    assert not any(text in stored for text in ("SECRET", "example.com", "8675309123"))
    assert len(rendered.receipt) < 100

    with counting.edit() as repo:
        repo.remove_rollout("greet")
    roll_out(counting)
    counting.record(counting.get("greet", rollout_key="ada@example.com").render(name=""), thumbs=1)
    counting.flush()
    assert sql(url, "SELECT count(DISTINCT pseudonym) FROM prompt_key_outcomes") == [(3,)]


def test_outcomes_are_summed_by_version(counting, url):
    rendered = counting.render("greet", name="Ada")
    counting.record(rendered, seconds=0.5, ok=True, cost=None, rendered=Decimal("2.5"), tiny=1e-300)
    with Registry(url, usage=True) as elsewhere:
        elsewhere.record(rendered.receipt, seconds=1, ok=False)
    counting.flush()
    rows = sql(url, "SELECT metric, outcomes, total FROM prompt_outcomes ORDER BY 1")
    assert rows == [("ok", 2, 1), ("rendered", 1, 2.5), ("seconds", 2, 1.5), ("tiny", 1, 0)]


def test_a_bad_outcome_is_refused_whole(sqlite_url):
    with Registry(sqlite_url, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        rendered = prompts.render("greet")
        for value in ("1", float("nan"), float("inf"), 10**400, [1]):
            with pytest.raises(ScenebookError, match="'bad' must be a boolean or a number"):
                prompts.record(rendered, good=1, bad=value)
        for name in ("", "a\0", "x" * 101, "\ud800"):
            with pytest.raises(ScenebookError, match="metric's name"):
                prompts.record(rendered, **{name: 1})
        whole = rendered.receipt
        damaged = [
            whole[:n] + "AB"[whole[n] == "A"] + whole[n + 1 :] for n in range(len(whole) - 1)
        ]
        unfit = [str(Receipt(*each)) for each in (("a", -1), ("a\0", 1), ("a", 1, [[2**63] * 4]))]
        for receipt in ("", "greet@1", whole[:-2], "r1é", "r1MQ", *damaged, *unfit):
            with pytest.raises(ScenebookError, match="not a receipt"):
                prompts.record(receipt, good=1)
        with pytest.raises(ScenebookError, match="a render or its receipt"):
            prompts.record(prompts.get("greet"), good=1)
    assert sql(sqlite_url, "SELECT * FROM prompt_outcomes") == []


async def test_a_hosts_engine_serves(counting, url):
    engine = create_async_engine(async_url(url))
    async with Registry(engine, usage=True) as prompts:
        prompts.record(await prompts.arender("greet", name="Ada"), seconds=1)
    await engine.dispose()
    assert counted(url) == {"greet@1": (1, 0)}


def test_a_database_in_memory_is_written_by_flush():
    engine = create_engine("sqlite://")
    init_database(engine)
    prompts = Registry(engine, usage=True)
    publish(prompts, "greet", "Hi")
    prompts.render("greet")
    assert prompts.flush()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT renders FROM prompt_usage").all() == [(1,)]


def test_counts_are_written_at_exit_and_need_no_sqlalchemy(sqlite_url):
    with Registry(sqlite_url) as prompts:
        publish(prompts, "greet", "Hi")
    code = """
        import sys, scenebook
        scenebook.Registry(sys.argv[1], usage=True).render("greet")
        print("sqlalchemy" in sys.modules)
    """
    assert python(code, sqlite_url) == "False\n"
    assert counted(sqlite_url) == {"greet@1": (1, 0)}
