"""Usage tables grow without limit. What a job does at one time, and what a scrape costs, do not."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, event

from scenebook import Registry, User
from scenebook.features.usage import slices
from scenebook.server import create_app
from tests.features.usage.outcomes import roll_out, send
from tests.support import publish, sql

ADD_KEYS = """
    INSERT OR IGNORE INTO prompt_key_outcomes
    WITH RECURSIVE k (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM k WHERE n < :keys)
    SELECT rollout, metric, n, split, n % 2, 1, 1, 0, day
    FROM k, (SELECT * FROM prompt_key_outcomes LIMIT 1)
"""
ADD_DAYS = """
    INSERT OR IGNORE INTO prompt_render_counts
    WITH RECURSIVE k (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM k WHERE n + 1 < :days)
    SELECT scene, date('now', -n || ' days'), 1, '[]', 10, 1 FROM k, prompt_templates
"""


class Watched:
    """A server whose every transaction counts the steps that SQLite takes for it."""

    def __init__(self, url):
        self.url, self.engine, self.steps = url, create_engine(url), [0]
        event.listen(self.engine, "connect", lambda c, _: c.set_progress_handler(self._step, 20))
        event.listen(self.engine, "begin", lambda _: self.steps.append(0))
        self.prompts = Registry(self.engine, usage=True, max_staleness=float("inf"))
        app = create_app(self.prompts, sign_in=lambda _: User("pat", "reader"))
        self.client = TestClient(app, "http://localhost")

    def _step(self):
        self.steps[-1] += 1

    def get(self, path):
        return self.client.get(path).raise_for_status()

    @contextmanager
    def counting(self):
        self.steps = [0]
        yield self.steps


@pytest.fixture
def watched(sqlite_url):
    watched = Watched(sqlite_url)
    with watched.prompts as prompts:
        publish(prompts, "greet", "Hi <<name>>")
        yield watched
    watched.engine.dispose()


@pytest.mark.parametrize("job", ["report", "page", "guard", "dropping"])
def test_no_transaction_grows_with_a_rollouts_keys(watched, monkeypatch, job):
    monkeypatch.setattr(slices, "ROWS_A_SLICE", 200)
    prompts = watched.prompts
    publish(prompts, "greet", "Yo <<name>>", activate=False)
    roll_out(prompts, guard={"thumbs": "higher"})
    work = {
        "report": lambda: watched.get("/api/v1/rollouts/greet"),
        "page": lambda: watched.get("/scene?name=greet"),
    }.get(job, prompts.maintain)

    def steps_with(keys):
        send(prompts, [0])
        sql(watched.url, ADD_KEYS, keys=keys)
        if job == "dropping":
            sql(watched.url, "UPDATE prompt_key_outcomes SET day = '2020-01-01'")
        with watched.counting() as steps:
            work()
        return max(steps), sum(steps)

    (longest, total), (later_longest, later_total) = steps_with(1000), steps_with(10_000)
    assert later_longest < 1.2 * longest and 4 * total < later_total < 12 * total
    kept = sql(watched.url, "SELECT count(*) FROM prompt_key_outcomes")
    assert kept == [(0 if job == "dropping" else 10_001,)]


def test_the_file_is_free_while_an_activation_reads_its_rollouts_keys(watched, monkeypatch):
    monkeypatch.setattr(slices, "ROWS_A_SLICE", 200)
    prompts, slices_begun = watched.prompts, []
    publish(prompts, "greet", "Yo <<name>>", activate=False)
    roll_out(prompts, guard={"thumbs": "higher"})
    send(prompts, [0])
    sql(watched.url, ADD_KEYS, keys=1000)

    @event.listens_for(watched.engine, "before_cursor_execute")
    def take_the_file(connection, cursor, statement, *_):
        if "prompt_key_outcomes" in statement and "OFFSET" in statement:
            with closing(sqlite3.connect(watched.engine.url.database, timeout=0)) as other:
                other.executescript("BEGIN EXCLUSIVE; ROLLBACK")
            slices_begun.append(statement)

    with prompts.edit() as repo:
        repo.activate("greet@2")
    assert len(slices_begun) >= 5


@pytest.mark.parametrize("path", ["/metrics", "/api/v1/usage?days=7", "/"])
def test_a_year_of_counts_costs_what_a_week_does(watched, path):
    with watched.prompts.edit() as repo:
        for number in range(30):
            repo.publish(f"s{number}", user_prompt_template="Hi")
    watched.prompts.refresh()

    def steps_after(days):
        sql(watched.url, ADD_DAYS, days=days)
        with watched.counting() as steps:
            watched.get(path)
        return sum(steps)

    assert 1.2 * steps_after(9) > steps_after(365) > 0
    assert 'scenebook_scene_renders_total{scene="s7"} 3650.0' in watched.get("/metrics").text


def test_totals_follow_every_writer_through_the_upgrade(empty_url, cli):
    def scraped():
        with TestClient(create_app(empty_url, sign_in=lambda _: User("pat", "reader"))) as client:
            client.app.state.registry.refresh()
            lines = client.get("http://localhost/metrics").text.splitlines()
        return [float(line.split()[-1]) for line in lines if '{scene="greet"}' in line]

    def render(times):
        with Registry(empty_url, usage=True) as prompts:
            for _ in range(times):
                prompts.render("greet")

    cli("init", "--to", "0002", "--db", empty_url)
    with Registry(empty_url) as prompts:
        publish(prompts, "greet", "Hi")
    render(3)
    assert scraped() == [3, 0]
    assert cli("init", "--db", empty_url).code == 0
    render(2)
    sql(empty_url, "INSERT INTO prompt_render_counts VALUES ('greet', '2020-01-01', 1, '[]', 5, 1)")
    assert scraped() == [10, 1]
    assert cli("init", "--to", "0002", "--db", empty_url).code == 0
    render(1)
    assert scraped() == [11, 1]
