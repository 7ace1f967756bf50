"""The same random operations, through the repository, the commands, the API and the console.

Each way has a database of its own. They must refuse the same changes for the same reasons, and
store the same rows. Whenever the guard refuses, some caller must really have been about to fail.
"""

import random
import re
from collections import Counter
from itertools import product

import pytest

from scenebook import (
    BreakingChangeError,
    MissingVariableError,
    Registry,
    Review,
    ScenebookError,
    SceneNotFoundError,
    User,
)
from tests.conftest import ENGINES
from tests.server.pages import Visitor
from tests.support import sql

STEPS = 60
VARIABLES = ("a", "b")
PIECES = ("One.", "Two.", "Three.", "<<a>>", "<<b>>", "<<#if a>><<a>><<#end>>")
INCLUDES = {"top": ("part", "part@x", "other"), "top[tenant=acme]": ("part",)}
SCENES = ("top", "part", "spare", "top[tenant=acme]", "part[tenant=acme]", "part[locale=de]")
CALLS = list(
    product(
        ("top", "part", "spare", "other", "top@x", "part@x", "spare@x"),
        ({}, {"tenant": "acme"}, {"locale": "de"}, {"locale": "de", "tenant": "acme"}),
        (None, *range(8)),
    )
)
STORED = (
    "SELECT scene, version, user_prompt_template, enabled FROM prompt_templates ORDER BY 1, 2",
    "SELECT release, scene, action, old_value, new_value FROM prompt_history ORDER BY id",
    "SELECT scene, version, percent FROM prompt_rollouts ORDER BY 1",
)


def draw(rng, repo):
    """An operation as JSON. Some name what does not exist, or would be refused."""
    scene = rng.choice(SCENES)
    try:
        numbers = [row.version for row in repo.versions(scene)]
    except SceneNotFoundError:
        numbers = []
    kind = rng.choice(
        ("publish",) * 6
        + ("activate", "rollback", "set_rollout", "set_label", "set_alias", "undo")
        + ("remove_rollout", "remove_label", "disable")
    )
    if kind == "publish" or not numbers:
        pieces = rng.sample(PIECES, rng.choice((0, 1, 1, 1, 1, 2, 2)))
        if scene in INCLUDES and rng.random() < 0.6:
            pieces.append(f"<<#include {rng.choice(INCLUDES[scene])}>>")
        content = {"user_prompt_template": " ".join(pieces)}
        return {"op": "publish", "scene": scene, "content": content, "activate": rng.random() < 0.7}
    ref = f"{scene}@{rng.choice(numbers)}"
    return {"op": kind} | {
        "activate": {"ref": ref},
        "set_rollout": {"ref": ref, "percent": 50},
        "set_label": {"ref": ref, "label": "x"},
        "remove_label": {"scene": scene, "label": "x"},
        "set_alias": {"alias": "other", "target": rng.choice(("part", "spare"))},
        "undo": {"release": repo.history(limit=1)[0].release},
    }.get(kind, {"scene": scene})


def call_repository(repo, operation, **consent):
    fields = dict(operation)
    method = getattr(repo, fields.pop("op"))
    method(**fields.pop("content", {}), **fields, **consent)


def by_repository(registry, operation):
    try:
        with registry.edit() as repo:
            call_repository(repo, operation)
    except ScenebookError as error:
        return error
    return None


def by_command(cli, url, file, operation):
    ref, scene, label = (operation.get(name) for name in ("ref", "scene", "label"))
    if operation["op"] == "publish":
        file.write_text(f"---\nsyntax: angle\n---\n{operation['content']['user_prompt_template']}")
    arguments = {
        "publish": [
            "publish",
            file,
            "--scene",
            scene,
            *["--draft"] * (not operation.get("activate")),
        ],
        "set_rollout": ["rollout", ref, operation.get("percent")],
        "remove_rollout": ["rollout", scene, "--remove"],
        "set_label": ["label", ref, label],
        "remove_label": ["label", scene, label, "--remove"],
        "set_alias": ["alias", operation.get("alias"), operation.get("target")],
        "undo": ["undo", operation.get("release")],
    }.get(operation["op"], [operation["op"], ref or scene])
    done = cli(*arguments, "--db", url)
    return done.err if done.code else None


def by_api(server, operation):
    answer = server.editor.post("/api/v1/changes", json={"operations": [operation]})
    return (answer.json()["detail"], []) if answer.is_error else (None, answer.json()["protected"])


def by_console(server, visitor, operation):
    """Aliases and disabling have no forms, so those go through this server's API."""
    kind = operation["op"]
    if kind in ("set_alias", "disable"):
        return by_api(server, operation)[0]
    if kind == "publish":
        scene, intent = operation["scene"], "activate" if operation["activate"] else "draft"
        opened = visitor.get("/edit", name=scene)
        fields = opened.fields if opened.status == 200 else visitor.open("") | {"name": scene}
        page = visitor.save(fields, intent, **operation["content"])
        if "fingerprint" in page.fields:
            page = visitor.save(page.fields, intent)
    else:
        name, _, number = (operation.get("ref") or operation.get("scene") or "").partition("@")
        action = {"set_rollout": "rollout", "remove_rollout": "end-rollout", "set_label": "label"}
        extra = {key: operation[key] for key in operation.keys() & {"percent", "label", "release"}}
        page = visitor.do(
            action=action.get(kind, kind.replace("_", "-")), name=name, v=number, **extra
        )
    if any(given.get("name") == "breaking" for _, given in page.tags):
        return "breaking"
    return page.text if page.status >= 400 else None


def needs(source, ref, where, key):
    """The variables without which this call fails, or None if it is not served at all."""
    try:
        prompt = source.get(ref, where=where, rollout_key=key)
    except SceneNotFoundError:
        return None
    needed = set()
    for name in VARIABLES:
        try:
            prompt.render(**{other: "x" for other in VARIABLES if other != name})
        except MissingVariableError:
            needed.add(name)
    return needed


def breaks_a_caller(registry, operation, contracts):
    """Whether some caller, passing only what its last prompt needed, would fail after this."""
    with registry.edit(dry_run=True) as repo:
        call_repository(repo, operation, allow_breaking=True)
        for index, passed in contracts.items():
            needed = needs(repo, *CALLS[index])
            was_served = needs(registry, *CALLS[index]) is not None
            if was_served if needed is None else needed - passed:
                return True
    return False


def letters(text):
    return re.sub(r"\W", "", text)


@pytest.mark.parametrize(("engine", "seed"), [*product(ENGINES, [1]), ("sqlite", 2), ("sqlite", 3)])
def test_every_way_in_refuses_and_stores_the_same(engine, seed, new_database, serve, cli, tmp_path):
    urls = [new_database(engine) for _ in range(4)]
    api, console = serve(urls[2]), serve(urls[3])
    visitor, rng, seen, contracts = Visitor(console), random.Random(seed), Counter(), {}
    for url in urls:
        with Registry(url) as registry:
            with registry.edit() as repo:
                repo.publish("part", user_prompt_template="Part.")
                repo.set_label("part", "x")
                repo.set_alias("other", "part")
                repo.publish("top", user_prompt_template="Top. <<#include part>>")
                repo.publish("spare", user_prompt_template="Draft.", activate=False)
            Review(registry).protect("*[tenant=acme]")

    with Registry(urls[0], max_staleness=0) as registry:
        for _ in range(STEPS):
            snapshot = registry.snapshot()
            served = {index: needs(snapshot, *call) for index, call in enumerate(CALLS)}
            contracts |= {index: each for index, each in served.items() if each is not None}
            with registry.edit() as repo:
                operation = draw(rng, repo)

            error = by_repository(registry, operation)
            api_said, protected = by_api(api, operation)
            said = [by_command(cli, urls[1], tmp_path / "scene.md", operation), api_said]
            console_said = by_console(console, visitor, operation)
            if isinstance(error, BreakingChangeError):
                assert breaks_a_caller(registry, operation, contracts), (operation, error)
                assert console_said == "breaking" or letters(str(error)) in letters(console_said)
            else:
                said.append(console_said)
            for each in said:
                assert bool(each) == bool(error), (operation, error, said)
                assert not error or letters(str(error))[-40:] in letters(each), (operation, said)

            waiting = [Review(server.registry).requests() for server in (api, console)]
            assert len(waiting[0]) == len(waiting[1]), operation
            for server, requests in zip((api, console), waiting, strict=True):
                for request in requests:
                    Review(server.registry).approve(User("second", "editor"), request.number)
            stored = [[sql(url, query) for query in STORED] for url in urls]
            assert stored[1:] == stored[:1] * 3, operation
            if registry.snapshot().release != snapshot.release:
                with registry.edit() as repo:
                    assert repo.history(limit=1)[0].unreviewed == bool(protected), operation
            seen[type(error).__name__ if error else "asked" if waiting[0] else "applied"] += 1
    assert {"applied", "asked", "BreakingChangeError"} < seen.keys()
