"""Publishing and seeding, on SQLite files in the same folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import work
from measure import Ratio, once
from peers import mlflow_on, mlflow_publish

from scenebook import Registry, init_database

SEEDED, SEEDED_BY_MLFLOW = 1000, 100


def publish(folder: Path) -> Iterator[Ratio]:
    init_database(url := f"sqlite:///{folder}/publish.db", "pack:conversation")
    registry, mlflow = Registry(url), mlflow_on(folder / "mlflow-publish.db")
    system = registry.get(work.SCENE).system_prompt

    def ours(text: str) -> None:
        with registry.edit() as repo:
            repo.publish(work.SCENE, system_prompt=text)

    def theirs(text: str) -> None:
        mlflow_publish(mlflow, work.SCENE, [{"role": "system", "content": text}, work.MESSAGES[1]])

    times = [[once(partial(each, f"{system}{n}")) for each in (ours, theirs)] for n in range(41)]
    served = mlflow.load_prompt(f"prompts:/{work.SCENE}@production", cache_ttl_seconds=0)
    assert served.template[0]["content"] == registry.get(work.SCENE).system_prompt
    yield Ratio(
        "one publish", "MLflow", *map(median, zip(*times, strict=True)), at_least=8, headline=True
    )
    yield unrelated_publish(folder)


def unrelated_publish(folder: Path) -> Ratio:
    """Among as many scenes, which all include one fragment or all include nothing."""
    registries = []
    for name, ending in (("includers", "<<#include tone>>"), ("plain", "Be kind.")):
        files = work.write_scenes(folder / name, SEEDED, ending)
        (files / "tone.md").write_text("Be kind.")
        init_database(url := f"sqlite:///{folder}/{name}.db", files)
        registries.append(Registry(url))

    def change(registry: Registry, number: int) -> None:
        with registry.edit() as repo:
            repo.publish("greeting", user_prompt_template=f"Greet <<name>>, in way {number}.")

    times = [[once(partial(change, each, n)) for each in registries] for n in range(41)]
    ours, theirs = map(median, zip(*times, strict=True))
    return Ratio("an unrelated publish among 1,000 includers", "none", ours, theirs, at_most=1.2)


def seed(folder: Path) -> Iterator[Ratio]:
    mlflow = mlflow_on(folder / "mlflow-seed.db")
    counts = (SEEDED_BY_MLFLOW, SEEDED, 10 * SEEDED)
    files = {count: work.write_scenes(folder / f"seed-{count}", count) for count in counts}

    def theirs() -> None:
        """MLflow has no seeding, so this is the loop that its users write."""
        for path in files[SEEDED_BY_MLFLOW].iterdir():
            text = path.read_text()
            known = mlflow.load_prompt(
                f"prompts:/{path.stem}@production", allow_missing=True, cache_ttl_seconds=0
            )
            if known is None or known.template != text:
                mlflow_publish(mlflow, path.stem, text)

    def ours(count: int, attempts: int) -> list[float]:
        """Seconds for an empty database, tables included, and again unchanged."""
        runs = []
        for attempt in range(attempts):
            url = f"sqlite:///{folder}/seed-{count}-{attempt}.db"
            runs.append(
                [once(partial(init_database, url, files[count], syntax="braces")) for _ in range(2)]
            )
            with Registry(url) as registry:
                assert registry.get("scene_7@latest").user_prompt_template == work.text_of_2kb(7)
        return [median(times) for times in zip(*runs, strict=True)]

    titles = ("into an empty database", "again, unchanged")
    for title, small, large in zip(titles, ours(SEEDED, 3), ours(10 * SEEDED, 1), strict=True):
        scaled = once(theirs) * SEEDED / SEEDED_BY_MLFLOW
        yield Ratio(
            f"seed 1,000 scenes {title}",
            "MLflow, scaled",
            small,
            scaled,
            at_least=50,
            headline="empty" in title,
        )
        # Ten times the work, with a fifth allowed for noise.
        yield Ratio(f"seed 10,000 scenes {title}", "1,000 scenes", large, small, at_most=12)
