"""Changes, lookups and pages where a fragment has one variant a tenant, and 100 includers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from databases import postgres_url
from fastapi.testclient import TestClient
from measure import Ratio, once
from peers import beside_release
from sqlalchemy import Engine, create_engine
from sqlalchemy.orm import Session

from scenebook import PromptRepository, Registry, Review, User, init_database
from scenebook.server import create_app

INCLUDERS, FEW, MANY, REQUESTS = 100, 100, 10_000, 20
PUBLISH_BASE = """
import sys, time
from scenebook import PromptRepository
from sqlalchemy import create_engine, orm
with orm.Session(create_engine(sys.argv[1])) as session:
    began = time.perf_counter()
    PromptRepository(session).publish("tone", user_prompt_template="Be brief.")
    print(time.perf_counter() - began)
"""

_numbers = count()
JOBS: dict[str, Callable[[PromptRepository], object]] = {
    "publish one tenant's variant": lambda repo: repo.publish(
        "tone[tenant=t1]", user_prompt_template=f"Sign as number {next(_numbers)}."
    ),
    "save a draft of an includer": lambda repo: repo.publish(
        "s0", user_prompt_template=f"{next(_numbers)} <<#include tone>>", activate=False
    ),
    "`repo.get(where=)`": lambda repo: repo.get("s5", where={"tenant": "t5"}).render(),
}


def seeded(folder: Path, url: str, tenants: int) -> str:
    files = folder / f"tenants-{tenants}"
    if not files.exists():
        files.mkdir()
        (files / "tone.md").write_text("Be friendly.")
        for number in range(INCLUDERS):
            (files / f"s{number}.md").write_text("Answer. <<#include tone>>")
        for number in range(tenants):
            text = f"<<#include tone>> Sign as T{number}."
            (files / f"tone[tenant=t{number}].md").write_text(text)
    init_database(url, files)
    return url


def tenants(folder: Path) -> Iterator[Ratio]:
    sqlite = {size: f"sqlite:///{folder}/tenants-{size}.db" for size in (FEW, MANY)}
    postgres = {size: postgres_url(f"tenants_{size}") for size in (FEW, MANY)}
    for name, urls in (("SQLite", sqlite), ("Postgres", postgres)):
        engines = [create_engine(seeded(folder, url, size)) for size, url in urls.items() if url]
        if name == "Postgres":
            for engine in engines:  # as autovacuum does within a minute
                with engine.begin() as connection:
                    connection.exec_driver_sql("ANALYZE")
        for title, job in JOBS.items() if engines else ():
            turns = [[once(partial(_in_session, each, job)) for each in engines] for _ in range(21)]
            few, many = map(median, zip(*turns, strict=True))
            is_headline = name == "SQLite" and title.startswith("publish")
            work = f"{title}, among 10,000, {name}"
            yield Ratio(work, "among 100", many, few, at_most=2, headline=is_headline)
    yield _publish_base(folder, sqlite[MANY])
    yield from _queue(seeded(folder, f"sqlite:///{folder}/queue.db", 1000))


def _in_session(engine: Engine, job: Callable[[PromptRepository], object]) -> None:
    with Session(engine) as session, session.begin():
        job(PromptRepository(session))


def _publish_base(folder: Path, url: str) -> Ratio:
    ours, theirs = beside_release("0.2", folder, PUBLISH_BASE, url, turns=3)
    return Ratio("publish the base of 10,000 variants", "scenebook 0.2", ours, theirs, at_least=5)


def _queue(url: str) -> Iterator[Ratio]:
    with Registry(url) as registry:
        for number in range(REQUESTS):
            scene, content = f"tone[tenant=t{number}]", {"user_prompt_template": "New."}
            operation = {"op": "publish", "scene": scene, "content": content}
            Review(registry).change(User("author", "author"), [operation])
        app = create_app(registry, sign_in=lambda _: User("editor", "editor"))
        console = TestClient(app, "http://localhost")

        def view(path: str) -> float:
            return once(lambda: console.get(path).raise_for_status())

        def view_after_publishing(scene: str) -> float:
            with registry.edit() as repo:
                repo.publish(scene, user_prompt_template=f"Number {next(_numbers)}.")
            return view("/requests")

        turns = [
            (view_after_publishing("tone"), view_after_publishing("tone[tenant=t999]"), view("/"))
            for _ in range(7)
        ]
    first, again, scenes = map(median, zip(*turns, strict=True))
    work = "the queue of 20 requests, among 1,000 tenants"
    yield Ratio(work, "the list of scenes", again, scenes, at_most=3)
    yield Ratio(
        f"{work}, first view after their base changed",
        "the list of scenes",
        first,
        scenes,
        at_most=3,
    )
