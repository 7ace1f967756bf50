"""A warm render, and a render that checks the database every time."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter, thread_time

import jinja2
import orjson
import work
from databases import postgres_url
from langchain_core.prompts import ChatPromptTemplate
from langfuse import Langfuse
from measure import Ratio, per_call
from peers import beside_release, langfuse_options, mlflow_on
from sqlalchemy import Engine, create_engine, select
from sqlalchemy.orm import Session

from scenebook import PromptTemplate, Registry, init_database

STRINGS = "question=QUESTION, context=CONTEXT, tools=TOOLS_TEXT"
URI = f"prompts:/{work.SCENE}@production"
OURS = f"registry.render(ALIAS, {STRINGS}).messages"


def agreed(
    expressions: dict[str, str], clock: Callable[[], float] = thread_time, **names: object
) -> dict[str, float]:
    """Time the expressions, having checked that each gives the expected messages."""
    names |= vars(work) | {"json": json, "orjson": orjson}
    for name, code in expressions.items():
        texts = [
            each["content"] if isinstance(each, dict) else each.content
            for each in eval(code, names)
        ]
        assert texts == [each["content"] for each in work.EXPECTED], f"{name} gives other messages"
    return per_call(expressions, names, clock)


def warm(folder: Path) -> Iterator[Ratio]:
    init_database(url := f"sqlite:///{folder}/warm.db", "pack:conversation")
    system, user = (jinja2.Template(text) for text in (work.SYSTEM, work.USER))
    f_string = work.USER.replace("{{", "{").replace("}}", "}")
    escaped = work.SYSTEM.replace("{", "{{").replace("}", "}}")
    strings = {
        "scenebook": OURS,
        "a hand-written join": f"join({STRINGS})",
        "Langfuse": f"langfuse.get_prompt(ALIAS, type='chat').compile({STRINGS})",
        "MLflow, cached": f"mlflow.load_prompt({URI!r}).format({STRINGS})",
        "LangChain": f"langchain.format_messages({STRINGS})",
        "Jinja2": "[{'role': 'system', 'content': system.render()},"
        f" {{'role': 'user', 'content': user.render({STRINGS})}}]",
    }
    dumps = "json.dumps(TOOLS, ensure_ascii=False, indent=2)"
    fast = "orjson.dumps(TOOLS, option=orjson.OPT_INDENT_2).decode()"
    objects = {"scenebook": OURS.replace("TOOLS_TEXT", "TOOLS")}
    objects["join with orjson"] = strings["a hand-written join"].replace("TOOLS_TEXT", fast)
    for peer in list(strings)[2:]:
        objects[peer] = strings[peer].replace("TOOLS_TEXT", dumps)
        objects[f"{peer} with orjson"] = strings[peer].replace("TOOLS_TEXT", fast)
    names = {
        "registry": Registry(url),
        "langfuse": Langfuse(**langfuse_options()),
        "mlflow": mlflow_on(folder / "mlflow-warm.db"),
        "langchain": ChatPromptTemplate([("system", escaped), ("user", f_string)]),
        "system": system,
        "user": user,
    }
    for title, expressions, lead, ceiling in (
        ("warm render, strings", strings, 6, 2.5),
        ("warm render, tools as objects", objects, None, None),
    ):
        times = agreed(expressions, **names)
        ours, (floor, floor_time) = times.pop("scenebook"), next(iter(times.items()))
        yield Ratio(title, floor, ours, floor_time, at_most=ceiling)
        for peer, theirs in list(times.items())[1:]:
            at_least = lead if peer == "Langfuse" else None
            yield Ratio(title, peer, ours, theirs, at_least, headline=bool(at_least))
    yield _objects_beside_release(folder)


def _objects_beside_release(folder: Path) -> Ratio:
    """Objects are measured before they are written as JSON, which must not get any slower."""
    program = (
        "from scenebook import Registry; from timeit import repeat; from time import thread_time\n"
        f"registry, tools = Registry.from_files('pack:conversation'), {work.TOOLS!r}\n"
        f"render = lambda: registry.render({work.SCENE!r}, question='?', context='', tools=tools)\n"
        "print(min(repeat(render, timer=thread_time, number=500, repeat=20)) / 500)"
    )
    ours, theirs = beside_release("0.2", folder, program, turns=5)
    # A tenth is allowed for noise.
    return Ratio("warm render, tools as objects", "scenebook 0.2", ours, theirs, at_most=1.1)


def plain_query(engine: Engine, question: str, context: str, tools: str) -> list[dict[str, str]]:
    """The query that a team would write, with no alias to resolve and the floor's join."""
    with Session(engine) as session:
        query = select(PromptTemplate).where(
            PromptTemplate.scene == work.SCENE, PromptTemplate.enabled
        )
        session.scalars(query).one()
    return work.join(question, context, tools)


def unstale(folder: Path) -> Iterator[Ratio]:
    urls = {"SQLite": f"sqlite:///{folder}/unstale.db", "Postgres": postgres_url("unstale")}
    uncached = f"mlflow.load_prompt({URI!r}, cache_ttl_seconds=0).format({STRINGS})"
    mlflow = mlflow_on(folder / "mlflow-unstale.db")
    for name, url in urls.items():
        if url:
            init_database(url, "pack:conversation")
            expressions = {"ours": OURS, "orm": f"plain_query(engine, {STRINGS})"}
            expressions |= {"mlflow": uncached} if name == "SQLite" else {}
            with Registry(url, max_staleness=0) as registry:
                names = {"engine": create_engine(url), "plain_query": plain_query}
                times = agreed(expressions, perf_counter, registry=registry, mlflow=mlflow, **names)
            title = f"`max_staleness=0`, {name}"
            if name == "SQLite":
                yield Ratio(
                    title,
                    "MLflow, uncached",
                    times["ours"],
                    times["mlflow"],
                    at_least=100,
                    headline=True,
                )
            yield Ratio(title, "a plain ORM query", times["ours"], times["orm"], at_least=5)
