"""Time every way in on a mixed registry, at a usual size and at ten times that, on both engines.

Run it with the Python of .venv, from the top of the checkout: python scripts/bench/survey.py
It has no targets. It shows which way in is slowest, and which grows with the registry.
"""

import asyncio
import logging
import random
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from functools import partial
from io import StringIO
from itertools import count
from pathlib import Path
from time import perf_counter

sys.path.append(str(Path(__file__).resolve().parents[2]))

from databases import postgres_url
from fastapi.testclient import TestClient

from scenebook import KeepCalls, Registry, Review, User, init_database
from scenebook.cli import main
from scenebook.server import create_app

USUAL = {"scenes": 100, "tenants": 100, "releases": 100, "calls": 1000, "requests": 5}
WORDS = "answer briefly cite sources never promise refunds ask one question be kind".split()  # noqa: SIM905
PAGES = (
    *("/", "/?q=refunds", "/scene?name=s1", "/scene?name=tone", "/edit?name=s1", "/releases"),
    *("/releases?name=tone", "/requests", "/request?number=1", "/calls?name=s1", "/cases?name=s1"),
    *("/confirm?action=activate&name=s1&v=2", "/confirm?action=activate&name=tone&v=2", "/metrics"),
    *(f"/api/v1/{path}" for path in ("prompts", "prompts/s1", "snapshot", "history", "usage")),
    *("/api/v1/calls", "/api/v1/requests/1", "/api/public/v2/prompts", "/api/public/v2/prompts/s1"),
)
COMMANDS = (
    *("list", "show s1", "history -n 20", "history tone", "usage", "doctor", "check", "calls"),
    *("request list", "replay s1@2", "replay tone@2", "maintain", "status FILES", "seed FILES"),
    *("activate tone@2 --dry-run", "undo --dry-run", "dump OUT --force"),
)

_numbers = count()


def fill(url: str, files: Path, size: dict[str, int]) -> None:
    rng = random.Random(1)

    def prose(words: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(words // 2, words * 2)))

    files.mkdir()
    (files / "fast.md").write_text("---\nmodel: {name: gpt-5.5}\n---\n")
    for fragment in ("tone", "sign"):
        (files / f"{fragment}.md").write_text(prose(20))
    for number in range(size["scenes"]):
        includes = "<<#include tone>> <<#include sign>>" if number % 3 == 1 else ""
        text = f"<<#system>>\n{prose(200)} {includes}\n<<#user>>\n<<question>>"
        (files / f"s{number}.md").write_text(f"---\nmodel: {{use: fast}}\n---\n{text}")
    for number in range(size["tenants"]):
        extends = "---\nmeta: {extends: true}\n---\n<<#include tone>> "
        (files / f"tone[tenant=t{number}].md").write_text(extends + prose(20))
        (files / f"sign[tenant=t{number}].md").write_text(prose(8))
    init_database(url, files)
    with Registry(url, keep_calls=KeepCalls()) as registry:
        Review(registry).protect("s4*")
        with registry.edit() as repo:
            repo.publish("s1", system_prompt="New. <<#include tone>>", activate=False)
            repo.publish("tone", user_prompt_template=prose(20), activate=False)
        for number in range(size["releases"]):
            scene = f"sign[tenant=t{number}]" if number % 10 == 0 else f"s{number // 3 * 3}"
            with registry.edit() as repo:
                field = "user_prompt_template" if "[" in scene else "description"
                repo.publish(scene, **{field: prose(10)})
        for number in range(size["requests"]):
            content = {"user_prompt_template": prose(10)}
            asked = {"op": "publish", "scene": f"tone[tenant=t{number}]", "content": content}
            Review(registry).change(User("author", "author"), [asked])
        for number in range(size["calls"]):
            where = {"tenant": f"t{rng.randrange(size['tenants'])}"}
            registry.get(f"s{number % 7}", where=where).render(question=prose(40))


def ways_in(url: str, files: Path, stack: ExitStack) -> dict[str, Callable[[], object]]:
    registry = stack.enter_context(Registry(url))
    app = create_app(registry, sign_in=lambda _: User("editor", "editor"))
    client = TestClient(app, "http://localhost")

    def publish(scene: str, text: str) -> None:
        with registry.edit() as repo:
            repo.publish(scene, user_prompt_template=f"{text} {next(_numbers)}")
        registry.get("s1", where={"tenant": "t1"})

    def read(method: str, *arguments: object, **options: object) -> None:
        with registry.edit() as repo:
            getattr(repo, method)(*arguments, **options)

    async def look_up() -> None:
        async with registry.aedit() as repo:
            await repo.get("s1", where={"tenant": "t1"})

    def command(line: str) -> None:
        line = line.replace("FILES", str(files)).replace("OUT", f"{files}.jsonl")
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), suppress(SystemExit):
            main([*line.split(), "--db", url])

    return {
        **{path: partial(lambda at: client.get(at).raise_for_status(), path) for path in PAGES},
        **{f"scenebook {line}": partial(command, line) for line in COMMANDS},
        "repo.scenes": partial(read, "scenes"),
        "repo.history": partial(read, "history", limit=20),
        "async repo.get": lambda: asyncio.run(look_up()),
        "publish a plain scene": partial(publish, "s0", "<<question>>"),
        "publish an includer": partial(publish, "s7", "<<question>>"),
        "publish a variant": partial(publish, "sign[tenant=t1]", "Bye."),
        "publish a fragment": partial(publish, "sign", "Bye."),
    }


def quickest(call: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return min(times)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for engine in sys.argv[1:] or ("sqlite", "postgres"):
            for scale in (1, 10):
                name = f"{engine}_{scale}"
                url = f"sqlite:///{folder}/{name}.db" if engine == "sqlite" else postgres_url(name)
                files = Path(folder, name)
                fill(url, files, {key: number * scale for key, number in USUAL.items()})
                with ExitStack() as stack:
                    for title, call in ways_in(url, files, stack).items():
                        times.setdefault(title, []).append(quickest(call))
    print("Milliseconds: the usual size and ten times it, for each engine")
    for title, own in sorted(times.items(), key=lambda pair: -max(pair[1])):
        print(f"{title:45}", *(f"{seconds * 1000:8.1f}" for seconds in own))
