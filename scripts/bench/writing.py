"""Publishing and seeding, on SQLite files in the same folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import work
from measure import Ratio, once
from peers import mlflow_on, mlflow_publish

from scenebook import Registry, init_database


def publish(folder: Path) -> Iterator[Ratio]:
    init_database(url := f"sqlite:///{folder}/publish.db", "pack:conversation")
    registry, mlflow = Registry(url), mlflow_on(folder / "mlflow-publish.db")
    system = registry.get(work.SCENE).system_prompt

    def ours(text: str) -> None:
        with registry.edit() as repo:
            repo.publish(work.SCENE, system_prompt=text)

    def theirs(text: str) -> None:
        mlflow_publish(mlflow, work.SCENE, [{"role": "system", "content": text}, work.MESSAGES[1]])

    times = [[once(partial(each, f"{system}{n}")) for each in (ours, theirs)] for n in range(100)]
    served = mlflow.load_prompt(f"prompts:/{work.SCENE}@production", cache_ttl_seconds=0)
    assert served.template[0]["content"] == registry.get(work.SCENE).system_prompt
    yield Ratio("one publish", "MLflow", *map(median, zip(*times, strict=True)), at_least=8)


def seed(folder: Path) -> Iterator[Ratio]:
    mlflow = mlflow_on(folder / "mlflow-seed.db")
    files = {count: work.write_scenes(folder / f"seed-{count}", count) for count in (1000, 10_000)}

    def theirs() -> None:
        """MLflow has no seeding, so this is the loop that its users write."""
        for path in files[1000].iterdir():
            text = path.read_text()
            known = mlflow.load_prompt(
                f"prompts:/{path.stem}@production", allow_missing=True, cache_ttl_seconds=0
            )
            if known is None or known.template != text:
                mlflow_publish(mlflow, path.stem, text)

    def ours(count: int) -> list[float]:
        """Seconds for an empty database, tables included, and again unchanged."""
        runs = []
        for attempt in range(3):
            url = f"sqlite:///{folder}/seed-{count}-{attempt}.db"
            runs.append(
                [once(partial(init_database, url, files[count], syntax="braces")) for _ in range(2)]
            )
            with Registry(url) as registry:
                assert registry.get("scene_7@latest").user_prompt_template == work.text_of_2kb(7)
        return [median(times) for times in zip(*runs, strict=True)]

    for title, small, large in zip(
        ("into an empty database", "again, unchanged"), ours(1000), ours(10_000), strict=True
    ):
        yield Ratio(f"seed 1,000 scenes {title}", "MLflow", small, once(theirs), at_least=50)
        # Ten times the work, with a fifth allowed for noise.
        yield Ratio(f"seed 10,000 scenes {title}", "1,000 scenes", large, small, at_most=12)
