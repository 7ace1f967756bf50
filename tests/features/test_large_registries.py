"""Reading pages and reports costs few statements and plans, however large the registry is."""

import random
from contextlib import suppress

import pytest
from sqlalchemy import create_engine
from starlette.testclient import TestClient

from scenebook import KeepCalls, Registry, Review, ScenebookError, User, init_database
from scenebook.features.approvals.decisions import examining
from scenebook.features.approvals.queue import out_of_date
from scenebook.features.calls import replay
from scenebook.features.changes import PlannedChange
from scenebook.features.doctor import examine
from scenebook.features.git.status import compare_folder
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.patterns import covers
from scenebook.prompts.read_scope import ReadScope
from scenebook.runtime.registry import database_of
from scenebook.server import create_app
from scenebook.store.changes.unreviewed import reach_of_release
from scenebook.store.transaction import read
from tests.store.test_many_tenants import EXTENDS, counting
from tests.support import publish, sql, write_files


@pytest.fixture
def engine(url):
    yield (made := create_engine(url))
    made.dispose()


def grow(registry, url, folder, scenes):
    """Seed scenes that include `tone`, each with an alias and variants, and then edit each."""
    files = {"tone.md": "Be kind.", "tone[locale=de].md": "Sei nett."}
    for n in range(scenes):
        files[f"s{n}.md"] = f"---\naliases: [old{n}]\n---\nAnswer. <<#include tone>>"
        files[f"s{n}[locale=de].md"] = "Antworte. <<#include tone>>"
        files[f"s{n}[tenant=t{n}].md"] = f"{EXTENDS}<<#include s{n}>> Bye."
    init_database(url, write_files(folder, files))
    with registry.edit() as repo:
        for n in range(scenes):
            repo.publish(f"s{n}", user_prompt_template="Answer well. <<#include tone>>")


def ask_for(registry, scene, text):
    asked = {"op": "publish", "scene": scene, "content": {"user_prompt_template": text}}
    return Review(registry).change(User("pat", "author"), [asked])


def test_statements_do_not_grow_with_the_scenes(url, engine, tmp_path, monkeypatch):
    folder, counts = tmp_path / "prompts", []
    with Registry(engine, max_staleness=3600, keep_calls=KeepCalls()) as registry:

        def list_scenes():
            with registry.edit() as repo:
                return repo.scenes()

        def dry_run():
            asked = {"op": "publish", "scene": "tone", "content": {"user_prompt_template": "New."}}
            return Review(registry).change(User("ed", "editor"), [asked], dry_run=True)

        jobs = {
            "list": list_scenes,
            "status": lambda: compare_folder(engine, folder),
            "doctor": lambda: examine(engine),
            "dry run": dry_run,
            "replay": lambda: registry.replay("tone@2"),
        }
        for scenes in (3, 3, 12):  # a new connection first asks which indexes there are
            grow(registry, url, folder, scenes)
            Review(registry).protect("s1")
            publish(registry, "tone", "A draft.", activate=False)
            registry.render("s0")
            registry.flush()
            counts.append({})
            for name, job in jobs.items():
                with counting(monkeypatch, engine) as made:
                    job()
                counts[-1][name] = len(made)
    assert counts[1] == counts[2]


def marks(registry):
    with registry.edit() as repo:
        return {each.release: each.unreviewed for each in repo.history()}


def test_history_plans_only_the_way_from_a_release_to_one_protected_scene(
    url, engine, tmp_path, monkeypatch
):
    work = []
    with Registry(engine, max_staleness=3600) as registry:
        for scenes in (3, 3, 12):
            grow(registry, url, tmp_path / "prompts", scenes)
            Review(registry).protect("s*")
            publish(registry, "tone", f"Number {len(work)}.")
            for n in range(scenes):
                publish(registry, f"other{n}", f"Number {len(work)}.")
            with registry.edit() as repo, counting(monkeypatch, engine, LinkedVersion) as made:
                found = repo.history(limit=scenes + 1)
            assert {each.scene for each in found if each.unreviewed} == {"tone"}
            work.append(len(made))
    assert work[2] <= work[1]


def test_a_release_stays_unreviewed_once_the_version_that_it_reached_is_deleted(url, registry):
    publish(registry, "tone", "Be kind.")
    publish(registry, "answer", "Answer. <<#include tone>>")
    Review(registry).protect("answer")
    publish(registry, "tone", "Be rude.")
    publish(registry, "answer", "Answer alone.")
    sql(url, "DELETE FROM prompt_templates WHERE scene = 'answer' AND version = 1")
    assert marks(registry)[3]


BASES = ("top", "mid", "tone", "sign", "fast")
SELECTORS = ("", "", "", "[tenant=a]", "[tenant=b]", "[locale=de]")


def random_change(repo, rng):
    at = rng.randrange(4)
    scene = BASES[at] + (selector := rng.choice(SELECTORS))
    ref = f"{scene}@{rng.randint(1, 3)}"
    below = [*BASES[at + 1 : 4], *(["link"] if at < 2 else [])]
    used = [name + rng.choice(["", "", "", "@latest", "@beta"]) for name in below]
    text = "".join(f"<<#include {name}>>" for name in used if rng.random() < 0.3)
    fields = {
        "user_prompt_template": f"{rng.random()} {text}",
        "model": {"use": "fast"} if rng.random() < 0.2 else None,
        "meta": {"extends": rng.random() < 0.5} if selector else None,
    }
    rng.choice(
        [
            *4 * [lambda: repo.publish(scene, **fields)],
            lambda: repo.publish(scene, activate=False, **fields),
            lambda: repo.publish("fast", model={"max_tokens": rng.randint(100, 999)}),
            lambda: repo.set_alias("link", rng.choice(["tone", "sign"])),
            lambda: repo.set_alias("door", rng.choice([*BASES[:4], "link"])),
            lambda: repo.set_label(ref, "beta"),
            lambda: repo.set_rollout(ref, 50),
            lambda: repo.disable(scene),
        ]
    )()


@pytest.mark.parametrize("pattern", ["top", "t*", "door", "sign", "mid[tenant=a]", "*[locale=de]"])
def test_a_release_is_marked_as_its_whole_reach_says(sqlite_url, pattern):
    rng = random.Random(pattern)
    with Registry(sqlite_url) as registry:
        with registry.edit() as repo:
            for scene in BASES:
                repo.publish(scene, user_prompt_template="Start.")
            repo.set_alias("link", "tone")
        Review(registry).protect(pattern)
        for _ in range(90):
            with suppress(ScenebookError), registry.edit() as repo:
                for _ in range(rng.choice([1, 1, 2])):
                    random_change(repo, rng)
        found = marks(registry)
        del found[1]
        with read(database_of(registry, "The test")) as stored:
            reached = {release: reach_of_release(stored, release).served for release in found}
    assert found == {n: any(covers([pattern], name) for name in reached[n]) for n in reached}
    assert set(found.values()) == {True, False}


def test_the_queue_agrees_with_each_request_s_own_page(sqlite_url):
    rng, verdicts = random.Random(1), set()
    with Registry(sqlite_url) as registry:
        for scene in BASES:
            publish(registry, scene, "Start.")
        for _ in range(40):
            with suppress(ScenebookError):
                ask_for(registry, rng.choice(BASES[:4]) + rng.choice(SELECTORS), f"{rng.random()}")
            with suppress(ScenebookError), registry.edit() as repo:
                random_change(repo, rng)
            waiting = Review(registry).requests()[:4]
            listed = out_of_date(registry, waiting)
            for request in waiting:
                with examining(registry, request.number) as examined:
                    assert (request.number in listed) == bool(examined.out_of_date)
                verdicts.add(request.number in listed)
    assert verdicts == {True, False}


@pytest.mark.parametrize("path", ["/request?number=1", "/confirm?action=activate&name=tone&v=2"])
def test_a_page_plans_its_change_once_and_replays_it(url, engine, tmp_path, monkeypatch, path):
    with Registry(engine, keep_calls=KeepCalls()) as registry:
        grow(registry, url, tmp_path / "prompts", 2)
        publish(registry, "tone", "A draft.", activate=False)
        ask_for(registry, "tone", "New.")
        registry.render("s0")
        app = create_app(registry, sign_in=lambda _: User("ed", "editor"))
        with counting(monkeypatch, engine, PlannedChange, replay.SceneReplay) as made:
            TestClient(app, "http://localhost").get(path).raise_for_status()
    assert made.count("PlannedChange") == 1 and "SceneReplay" in made


def test_a_replay_compiles_once_what_its_calls_share(url, engine, tmp_path, monkeypatch):
    with Registry(engine, keep_calls=KeepCalls()) as registry:
        grow(registry, url, tmp_path / "prompts", 1)
        publish(registry, "tone[locale=de]", "Ein Entwurf.", activate=False)
        for n in range(20):
            registry.render("s0", where={"tenant": f"new{n}", "locale": ["de", "fr"][n % 2]})
        with counting(monkeypatch, engine, replay._Served) as made:
            (scene,) = registry.replay("tone[locale=de]@2").scenes
    assert (scene.same, scene.differs) == (10, 10)
    assert made.count("_Served") == 3  # the German text before and after, and the other


def test_the_queue_plans_no_request_whose_includer_has_changed(url, engine, tmp_path, monkeypatch):
    with Registry(engine) as registry:
        grow(registry, url, tmp_path / "prompts", 4)
        ask_for(registry, "tone", "New.")
        publish(registry, "s3", "Answer soon. <<#include tone>>")
        with counting(monkeypatch, engine, PlannedChange) as made:
            assert out_of_date(registry, Review(registry).requests()) == {1}
    assert "PlannedChange" not in made


def test_a_tenant_s_page_of_releases_goes_through_all_names_once(
    url, registry, tmp_path, monkeypatch
):
    grow(registry, url, tmp_path / "prompts", 2)
    for n in range(30):
        publish(registry, "other", f"Number {n}.")
    asked, usual = [], ReadScope.sees
    monkeypatch.setattr(ReadScope, "sees", lambda *pair: asked.append(pair[1]) or usual(*pair))
    app = create_app(registry, sign_in=lambda _: User("ann", "reader", scopes=["*[tenant=t0]"]))
    assert "other" in TestClient(app, "http://localhost").get("/releases").text
    assert asked.count("s1[tenant=t1]") == 1
