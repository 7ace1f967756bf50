import subprocess
import sys

import httpx
import pytest

from scenebook import Registry, Workspace
from tests.features.usage.outcomes import counted, roll_out, send
from tests.server.pages import Visitor
from tests.support import publish


@pytest.fixture
def counting(serve, url):
    with Registry(url, max_staleness=0, usage=True) as registry:
        publish(registry, "greet", "Hi <<name>>")
        publish(registry, "greet", "Yo <<name>>", activate=False)
        yield serve(url, registry=registry)


def change(server, operation, **options):
    return server.editor.post("/api/v1/changes", json={"operations": [operation], **options})


def test_a_caller_renders_records_and_reads_the_report(counting):
    rollout = {"op": "set_rollout", "ref": "greet@2", "percent": 50, "guard": {"ok": "higher"}}
    assert change(counting, rollout).status_code == 200
    reader = counting.reader
    for key in range(30):
        body = {"variables": {"name": "Ada"}, "rollout_key": key}
        rendered = reader.post("/api/v1/render/greet", json=body).json()
        metrics = {"ok": rendered["version"] == 1, "seconds": 2, "cost": None}
        sent = reader.post(
            "/api/v1/outcomes", json={"receipt": rendered["receipt"], "metrics": metrics}
        )
        assert sent.status_code == 204
    reader.post("/api/v1/render/greet")
    counting.registry.flush()
    assert reader.get("/api/v1/rollouts/greet").json()["verdict"] == "worse"
    used = reader.get("/api/v1/usage", params={"scene": "greet"}).json()
    assert [(each["version"], each["metrics"]["ok"]["mean"]) for each in used] == [(2, 0), (1, 1)]
    scraped = reader.get("/metrics").text
    assert 'scenebook_scene_renders_total{scene="greet"} 30.0' in scraped
    assert 'scenebook_scene_errors_total{scene="greet"} 1.0' in scraped
    for body in (
        {"receipt": "x", "metrics": {}},
        {"receipt": rendered["receipt"], "metrics": {"a": "1"}},
    ):
        assert reader.post("/api/v1/outcomes", json=body).status_code in (400, 422)
    assert counting.anonymous.post("/api/v1/outcomes", json=body).status_code in (401, 403)


def test_a_server_that_does_not_count_says_so(server):
    publish(server.registry, "greet", "Hi")
    assert "receipt" not in server.reader.post("/api/v1/render/greet").json()
    refused = server.reader.post("/api/v1/outcomes", json={"receipt": "x", "metrics": {}})
    assert refused.status_code == 409 and "serve --usage" in refused.text


def test_it_counts_for_a_registry_that_has_a_workspace(serve, sqlite_url, tmp_path):
    with Registry(sqlite_url, usage=True, workspace=Workspace(tmp_path)) as registry:
        publish(registry, "greet", "Hi")
        server = serve(sqlite_url, registry=registry)
        assert server.reader.post("/api/v1/render/greet").json()["receipt"]
        server.app.state.registry.close()
    assert counted(sqlite_url) == {"greet@1": (1, 0)}


def test_a_server_that_is_told_to_stop_writes_its_counts_first(sqlite_url, cli):
    with Registry(sqlite_url) as registry:
        publish(registry, "greet", "Hi")
    token = cli("token", "create", "app", "--role", "reader", "--db", sqlite_url).out.strip()
    command = [sys.executable, "-m", "scenebook", "serve", "--usage", "--port", "0"]
    with subprocess.Popen([*command, "--db", sqlite_url], stderr=subprocess.PIPE) as server:
        try:
            route = f"{server.stderr.readline().split()[2].decode()}/api/v1/render/greet"
            headers = {"Authorization": f"Bearer {token}"}
            httpx.post(route, headers=headers, timeout=60, trust_env=False).raise_for_status()
        finally:
            server.terminate()
    assert counted(sqlite_url) == {"greet@1": (1, 0)}


def test_counts_are_trusted_on_request(counting):
    for _ in range(100):
        counting.registry.render("greet", name="Ada", tone="warm")
    counting.registry.flush()
    content = {"user_prompt_template": "<<name>> <<tone>>"}
    refused = counting.editor.post("/api/v1/prompts/greet", json=content)
    assert refused.status_code == 409 and "Every counted call" in refused.text
    accepted = counting.editor.post("/api/v1/prompts/greet", json=content | {"trust_usage": True})
    assert accepted.json()["enabled"]


def test_a_protected_rollouts_guard_changes_only_by_review(counting, url, cli):
    roll_out(counting.registry, guard={"ok": "higher"})
    cli("protect", "greet", "--db", url)
    same = {"op": "set_rollout", "ref": "greet@2", "percent": 50}
    assert change(counting, same).status_code == 200
    assert change(counting, same | {"guard": {}}).status_code == 202
    assert counting.reader.get("/api/v1/rollouts/greet").json()["metrics"][0]["better"] == "higher"


def test_the_console_shows_use_and_the_two_arms(counting):
    visitor, prompts = Visitor(counting), counting.registry
    roll_out(prompts, guard={"thumbs": "higher"})
    assert "Last used" not in visitor.get("/").text + visitor.get("/scene", name="greet").text
    send(prompts, range(10))
    early = visitor.get("/scene", name="greet").text
    assert "Too early to say" in early and "Activate v2" in early
    prompts.record(prompts.get("greet", rollout_key=1).render(name=""), **{"<i>": 0.5})
    send(prompts, range(10, 200))
    assert "Last used today" in visitor.get("/").text
    page = visitor.get("/scene", name="greet")
    assert "v2 is worse on thumbs" in page.text and "Up to 201 calls a day" in page.text
    assert "End the rollout" in page.text and "Activate v2" not in page.text
    (bar,) = [given for _, given in page.tags if given.get("class") == "span"]
    assert 0 < float(bar["x1"][:-1]) < float(bar["x2"][:-1]) < 50
    assert "<i>" in page.text and "<i>" not in page.html
    assert (
        "/confirm" not in Visitor(counting, counting.reader_token).get("/scene", name="greet").html
    )
