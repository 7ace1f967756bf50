"""The ways in that read the database each time: the repository, and the commands."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import work
from databases import postgres_url
from measure import Ratio, once, per_call
from sqlalchemy import Engine, create_engine, select
from sqlalchemy.orm import Session

from scenebook import PromptRepository, PromptTemplate, init_database

SCENES = 50


def repository(folder: Path) -> Iterator[Ratio]:
    urls = {"SQLite": f"sqlite:///{folder}/repository.db", "Postgres": postgres_url("repository")}
    for name, url in urls.items():
        if url:
            init_database(engine := create_engine(url))
            with Session(engine) as session, session.begin():
                text = "Be brief. " * 200 + "<<q>>"
                PromptRepository(session).publish("a", user_prompt_template=text)
            assert _ours(engine) == _by_hand(engine)
            names = {"ours": _ours, "by_hand": _by_hand, "engine": engine}
            calls = {"ours": "ours(engine)", "by hand": "by_hand(engine)"}
            times = per_call(calls, names, perf_counter)
            yield Ratio(
                f"`get_active`, then `render`, {name}",
                "`select` and `str.replace`",
                *times.values(),
                at_most=1.2,
                headline=name == "Postgres",
            )


def _ours(engine: Engine) -> str:
    with Session(engine) as session:
        return PromptRepository(session).get_active("a").render(q="Why?").user


def _by_hand(engine: Engine) -> str:
    with Session(engine) as session:
        row = session.scalars(select(PromptTemplate).filter_by(scene="a", enabled=True)).one()
        return row.user_prompt_template.replace("<<q>>", "Why?")


def commands(folder: Path) -> Iterator[Ratio]:
    files = work.write_scenes(folder / "commands", SCENES)
    init_database(url := f"sqlite:///{folder}/commands.db", files, syntax="braces")
    lines = (
        ["render", "scene_1", "-v", "question=Why?"],
        ["list"],
        ["seed", files, "--syntax", "braces"],
    )

    def run(arguments: list[str]) -> None:
        command = [sys.executable, "-m", "scenebook", *arguments, "--db", url]
        subprocess.run(command, check=True, capture_output=True)

    turns = [[once(partial(run, each)) for each in lines] for _ in range(9)]
    render, listing, seed = map(median, zip(*turns, strict=True))
    yield Ratio("`scenebook list`, 50 scenes", "`scenebook render`", listing, render, at_most=1.3)
    yield Ratio("`scenebook seed`, nothing to do", "`scenebook render`", seed, render, at_most=1.8)
