"""What the console and the commands say of a rollout, while it runs and once its guard ends it."""

import asyncio

import pytest
from sqlalchemy import NullPool, create_engine
from sqlalchemy.orm import Session

from scenebook import PromptRepository, Registry
from tests.features.usage.outcomes import report_of, roll_out, send
from tests.server.pages import Visitor
from tests.support import publish

ENDED = "Guard metrics ended the rollout of 'greet@2', which is worse than v1: thumbs is 0.3"
WORSE = "Its rollout shows that 'greet@2' is worse than v1: thumbs is 0.3"


@pytest.fixture
def server(serve, url):
    with Registry(url, max_staleness=0, usage=True) as registry:
        publish(registry, "greet", "Hi <<name>>")
        publish(registry, "greet", "Yo <<name>>", activate=False)
        yield serve(url, registry=registry)


@pytest.fixture
def worse(server):
    roll_out(server.registry, guard={"thumbs": "higher"})
    send(server.registry, range(200))
    return server


def test_a_rollout_that_the_guard_ended_is_shown_until_the_scene_moves_on(worse):
    worse.registry.maintain()
    ed, banner = (
        Visitor(worse),
        "Guard metrics ended the rollout of version 2, which is worse than v1",
    )
    assert banner in ed.get("/scene", name="greet").text
    assert "v2 was worse: rollout ended" in ed.get("/").text
    publish(worse.registry, "greet", "Hello <<name>>")
    assert "was worse" not in ed.get("/").text
    page = ed.get("/scene", name="greet").text
    assert banner not in page and "Found worse" in page
    assert banner in ed.get("/scene", name="greet", v=2).text
    ed.do(action="activate", name="greet", v=2)
    assert "Found worse" not in ed.get("/scene", name="greet").text


def test_every_way_back_to_that_version_warns(worse, cli, url):
    worse.registry.maintain()
    ed = Visitor(worse)
    ending = worse.reader.get("/api/v1/history").json()[0]["release"]
    for fields in ({"action": "activate"}, {"action": "rollout", "percent": 5}):
        assert ENDED in ed.get("/confirm", name="greet", v=2, **fields).text
    assert ENDED in ed.get("/confirm", action="undo", release=ending).text
    assert ENDED in ed.save(ed.open("greet"), user_prompt_template="Yo <<name>>").text
    assert ENDED in " ".join(cli("activate", "greet@2", "--db", url).err.split())


def test_a_running_rollout_that_is_worse_warns(worse, cli, url):
    ed, pat = Visitor(worse), Visitor(worse, worse.tokens.create("pat", "author"))
    for fields in ({"action": "activate"}, {"action": "rollout", "percent": 90}):
        assert WORSE in ed.get("/confirm", name="greet", v=2, **fields).text
    assert WORSE not in ed.get("/confirm", action="end-rollout", name="greet").text
    pat.do(action="activate", name="greet", v=2)
    assert WORSE in ed.get("/request", number=1).text
    for typed in (["greet@v2", "--dry-run"], ["greet@2"]):
        assert WORSE in " ".join(cli("activate", *typed, "--db", url).err.split())


def test_the_repository_warns_of_a_running_rollout(worse, url):
    async def raise_the_share():
        async with worse.registry.aedit(dry_run=True) as repo:
            await repo.set_rollout("greet@2", 90)
        return repo.impact

    assert WORSE in asyncio.run(raise_the_share()).warnings[0]
    with Session(create_engine(url, poolclass=NullPool)) as session:
        (bare := PromptRepository(session)).activate("greet@2")
    assert WORSE in bare.impact.warnings[0]
    with worse.registry.edit() as repo:
        repo.publish("other", user_prompt_template="Hi")  # so the lock is held already
        repo.activate("greet@2")
    assert WORSE in repo.impact.warnings[0]


def test_the_request_commands_warn_of_a_running_rollout(worse, cli, url, monkeypatch):
    def said(actor, *command):
        monkeypatch.setenv("SCENEBOOK_ACTOR", actor)
        return " ".join(cli("request", *command, "--db", url).err.split())

    assert WORSE in said("pat", "create", "greet@2")
    assert WORSE in said("ed", "show", "1")
    assert WORSE in cli("request", "show", "1", "--json", "--db", url).json["warnings"][0]
    assert WORSE in worse.reader.get("/api/v1/requests/1").json()["warnings"][0]
    assert WORSE in said("ed", "approve", "1")


def test_the_dialog_sets_keeps_and_clears_a_guard(server):
    ed = Visitor(server)

    def submit(**typed):
        dialog = ed.get("/scene", name="greet", v=2).fields
        rows = {name: dialog[name] for name in dialog if name.startswith(("metric:", "better:"))}
        asked = ed.get("/confirm", action="rollout", name="greet", v=2, **rows | typed)
        ed.confirm(asked)
        return asked.text, {each.metric: each.better for each in report_of(server.registry).metrics}

    said, guard = submit(percent=10, **{"metric:1": " cost ", "better:1": "lower"})
    assert "proves worse on cost (lower is better)" in said and guard == {"cost": "lower"}
    assert submit(percent=20)[1] == {"cost": "lower"}
    said, guard = submit(percent=20, **{"metric:0": ""})
    assert "It has no guard" in said and guard == {}


def test_adjusted_means_are_called_so_and_a_constant_does_not_differ(server):
    prompts, ed = server.registry, Visitor(server)
    for percent, keys in ((10, range(300)), (50, range(300, 500))):
        roll_out(prompts, percent=percent)
        for key in keys:
            prompts.record(prompts.get("greet", rollout_key=key).render(name=""), cost=0.00037)
        prompts.flush()
        page = ed.get("/scene", name="greet").text
        assert ("The means are adjusted" in page) == (percent == 50)
        (cost,) = report_of(prompts).metrics
        assert (cost.difference, cost.verdict) == (0, "too early to say")
        assert "e-" not in cost.interval


def test_the_usage_table_has_the_active_version_and_says_what_it_leaves_out(server):
    prompts = server.registry
    for number in range(3, 17):
        publish(prompts, "greet", f"Hi {number} <<name>>", activate=False)
    for number in range(1, 17):
        prompts.render(f"greet@{number}", name="")
    prompts.flush()
    table = Visitor(server).get("/scene", name="greet").text.partition("Use in the last")[2]
    assert "v1 Active" in table and "3 older versions also had calls" in table


def test_a_base_is_used_through_its_variants(server):
    publish(server.registry, "greet[locale=de]", "Hallo <<name>>")
    server.registry.get("greet", where={"locale": "de"}).render(name="")
    server.registry.flush()
    ed = Visitor(server)
    assert ed.get("/").text.count("Last used today") == 2
    page = ed.get("/scene", name="greet").text
    assert "Last used today" in page and "locale=de" in page.partition("Served in its place")[2]
