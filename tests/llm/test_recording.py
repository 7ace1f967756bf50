from contextlib import suppress

import pytest

from scenebook import Registry, ReplyError, ScenebookError, init_database
from scenebook.agents import ConversationFlow
from scenebook.llm import Client
from tests.features.usage.outcomes import counted, report_of, roll_out
from tests.llm.scenes import rendered
from tests.llm.server import Status
from tests.support import publish, sql

pytestmark = pytest.mark.usefixtures("model_server")


@pytest.fixture
def prompts(sqlite_url):
    with Registry(sqlite_url, usage=True) as registry:
        publish(registry, "greet", "Hi <<name>>")
        yield registry


def totals(prompts, url):
    prompts.flush()
    rows = sql(url, "SELECT metric, sum(outcomes), sum(total) FROM prompt_outcomes GROUP BY 1")
    return {metric: (outcomes, total) for metric, outcomes, total in rows}


def test_a_client_records_replies_streams_and_misfits(prompts, sqlite_url, model_server):
    model_server.default = "Hello"
    greeting = prompts.render("greet", name="Ada")
    with Client(record=prompts, reasks=0) as client:
        client.complete(greeting)
        list(client.stream(greeting))
        with pytest.raises(ReplyError):
            client.complete(greeting, into=dict)
        with pytest.raises(ScenebookError, match="usage=True"):
            client.complete(rendered())
    found = totals(prompts, sqlite_url)
    assert (found["input_tokens"], found["schema_failures"]) == ((3, 30), (3, 1))
    assert found["call_failures"] == (3, 1)
    assert found["seconds"][1] > 0 and "cost" not in found
    assert len(model_server.requests) == 3


def test_a_candidate_that_the_endpoint_refuses_is_ended(prompts, model_server):
    publish(prompts, "greet", "Yo <<name>>", model={"model": "misspelt"}, activate=False)
    roll_out(prompts, guard={"call_failures": "lower"})
    model_server.default = lambda body: Status(404) if body["model"] == "misspelt" else "Hello"
    with Client(record=prompts) as client:
        for key in range(24):
            greeting = prompts.get("greet", rollout_key=key).render(name="Ada")
            with suppress(ScenebookError):
                list(client.stream(greeting)) if key % 2 else client.complete(greeting)
    prompts.flush()
    assert "call_failures is 1 over 1" in prompts.maintain().done[0]


async def test_an_agent_records_through_its_client(prompts, sqlite_url, model_server):
    init_database(sqlite_url, "pack:conversation")
    scenes = [each.scene for each in prompts.snapshot().scenes() if each.scene != "greet"]
    with prompts.edit() as repo:
        for scene in scenes:
            repo.set_rollout(repo.publish(scene, description="New.", activate=False).ref, 50)
    model_server.default = '{"response": "Hello"}'
    async with Client(record=prompts, reasks=0) as client:
        with suppress(ScenebookError):  # whether the replies fit does not matter here
            await ConversationFlow(prompts, client).run("Hi", rollout_key="ada")
    assert totals(prompts, sqlite_url)["seconds"][0] == len(model_server.requests) > 0
    compared = [each for scene in scenes for each in report_of(prompts, scene).metrics]
    calls = [m.active.outcomes + m.candidate.outcomes for m in compared if m.metric == "seconds"]
    assert sum(calls) == len(model_server.requests)


def test_eval_records_under_its_own_names_and_counts_no_render(
    prompts, sqlite_url, model_server, cli, tmp_path
):
    model_server.default = "Hello Ann"
    (cases := tmp_path / "cases.yaml").write_text(
        "- {variables: {name: Ann}, expect: {contains: Ann}}\n"
        "- {variables: {name: Bo}, expect: {contains: Bo}}\n"
    )
    command = ("eval", "greet", "--cases", cases, "--db", sqlite_url)
    assert cli(*command).code == 0 and totals(prompts, sqlite_url) == {}
    assert cli(*command, "--record").code == 0
    found = totals(prompts, sqlite_url)
    assert (found["eval_passed"], found["eval_output_tokens"]) == ((2, 1), (2, 10))
    assert counted(sqlite_url) == {}
