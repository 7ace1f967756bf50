"""What usage costs: a counted render, outcomes into Postgres, and a rollout's report."""

from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

import work
from databases import postgres_url
from measure import Ratio, once, per_call
from sqlalchemy import create_engine, event, text

from scenebook import Registry, init_database
from scenebook.features.usage.counts import days_ago, scene_totals
from scenebook.features.usage.rollouts import rollout_report
from scenebook.runtime.registry import database_of
from scenebook.store.transaction import write

OUTCOMES, REPORTED = 200_000, 1_000_000
SCRAPED_SCENES = 10_000

_VALUES = "question=QUESTION, context=CONTEXT, tools=TOOLS_TEXT"
_FILL = """
    INSERT INTO prompt_key_outcomes
      (rollout, split, metric, pseudonym, is_candidate, outcomes, total, unbounded, day)
    WITH RECURSIVE keys (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM keys WHERE n < :keys)
    SELECT id, id, 'thumbs', n, n % 2, 1, n % 3 % 2, 0, current_date
      FROM keys, (SELECT max(id) AS id FROM prompt_changes) started
"""
_FILL_DAYS = """
    INSERT INTO prompt_render_counts (scene, day, version, names, renders, errors)
    WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :scenes * :days)
    SELECT printf('tone[tenant=t%05d]', i / :days), date('now', -(i % :days) || ' days'),
      1, '[]', 9, 0 FROM n
"""


def usage(folder: Path) -> Iterator[Ratio]:
    yield from counted_renders(f"sqlite:///{folder}/counted.db")
    yield report("SQLite", f"sqlite:///{folder}/reported.db")
    yield from held_file(f"sqlite:///{folder}/reported.db")
    yield scrape(folder)
    if url := postgres_url("usage"):
        yield outcomes(url)
        yield report("Postgres", url)


def counted_renders(url: str) -> Iterator[Ratio]:
    init_database(url, "pack:conversation")
    with Registry(url) as plain, Registry(url, usage=True) as counted:
        names = vars(work) | {"plain": plain, "counted": counted}
        for title, call in {
            "counted render": f"render(ALIAS, {_VALUES})",
            "counted render, with a name that is not used": f"render(ALIAS, {_VALUES}, tone='')",
            "counted render, in a rollout": f"get(ALIAS, rollout_key=7).render({_VALUES})",
        }.items():
            if "rollout" in title:
                _start_rollout(counted)
                plain.refresh()
            took = per_call(
                {each: f"{each}.{call}.messages" for each in ("counted", "plain")}, names
            )
            yield Ratio(title, "not counted", took["counted"], took["plain"], at_most=1.3)


def outcomes(url: str) -> Ratio:
    """Each is of a new key, so that none is summed with another before it is written."""
    init_database(url, "pack:conversation")
    with Registry(url, usage=True) as prompts:
        _start_rollout(prompts)
        values = {"question": work.QUESTION, "tools": "[]"}
        renders = [prompts.get(work.ALIAS, rollout_key=n).render(**values) for n in range(OUTCOMES)]
        prompts.flush()

        def record() -> None:
            for number, rendered in enumerate(renders, 1):
                prompts.record(rendered, thumbs=number % 3 > 0)
                if number % 20_000 == 0:
                    prompts.flush()

        seconds = once(record)
        counters = prompts.health().counters
        assert (counters["usage_written"], counters["usage_dropped"]) == (2 * OUTCOMES, 0)
    title = f"{OUTCOMES:,} outcomes into Postgres"
    return Ratio(title, "20,000 a second", seconds, OUTCOMES / 20_000, at_most=1)


def report(engine: str, url: str) -> Ratio:
    init_database(url, "pack:conversation")
    with Registry(url) as prompts:
        _start_rollout(prompts)
        database = database_of(prompts, "The benchmark")
        with write(database) as connection:
            connection.execute(text(_FILL), {"keys": REPORTED})
        seconds = once(lambda: rollout_report(database, work.SCENE))
    title = f"report on {REPORTED:,} outcomes of as many keys, {engine}"
    return Ratio(title, "the limit", seconds, 2, at_most=1)


def held_file(url: str) -> Iterator[Ratio]:
    """The longest transaction of each job, on the rollout that `report` has filled."""
    engine, began, held = create_engine(url), [], []
    event.listen(engine, "begin", lambda _: began.append(perf_counter()))
    event.listen(engine, "checkin", lambda *_: began and held.append(perf_counter() - began.pop()))

    def longest(job: str, work: Callable[[], object]) -> Ratio:
        held.clear()
        work()
        title = f"longest hold on an SQLite file: {job} {REPORTED:,} keys"
        return Ratio(title, "the limit", max(held), 0.1, at_most=1)

    with Registry(engine) as prompts:
        database = database_of(prompts, "The benchmark")
        prompts.maintain()  # loads the jobs' modules
        yield longest("a report on", lambda: rollout_report(database, work.SCENE))
        yield longest("the guard of", prompts.maintain)
        with write(database) as connection:
            ageing = text("UPDATE prompt_key_outcomes SET day = :day")
            connection.execute(ageing, {"day": str(days_ago(100))})
        yield longest("dropping", prompts.maintain)
    engine.dispose()


def scrape(folder: Path) -> Ratio:
    """The part of `/metrics` that reads the counts."""
    names: dict[str, object] = {"scene_totals": scene_totals}
    for period, days in (("week", 7), ("year", 365)):
        init_database(url := f"sqlite:///{folder}/{period}.db")
        names[period] = database = database_of(Registry(url), "The benchmark")
        with write(database) as connection:
            connection.execute(text(_FILL_DAYS), {"scenes": SCRAPED_SCENES, "days": days})
    took = per_call({period: f"scene_totals({period})" for period in ("week", "year")}, names)
    title = f"/metrics after a year of {SCRAPED_SCENES:,} scenes"
    return Ratio(title, "after a week", took["year"], took["week"], at_most=1.2)


def _start_rollout(prompts: Registry) -> None:
    with prompts.edit() as repo:
        draft = repo.publish(work.SCENE, description="A candidate.", activate=False)
        repo.set_rollout(draft.ref, 50, guard={"thumbs": "higher"})
