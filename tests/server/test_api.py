from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from scenebook import Registry
from scenebook.server import create_app
from tests.support import sql


def publish(server, scene, text, **more):
    body = {"user_prompt_template": text, **more}
    return server.editor.post(f"/api/v1/prompts/{scene}", json=body)


def test_a_scenes_life(serve, url):
    server, scene = serve(url, prefix="/p"), "客服/退款 note"
    get, post = server.reader.get, server.editor.post
    first = publish(server, scene, "你好 <<name>>", system_prompt="Be brief.", note="first").json()
    assert (first["ref"], first["enabled"], first["created_by"]) == (f"{scene}@1", True, "ed")
    assert publish(server, scene, "Hi <<name>>", activate=False).json()["enabled"] is False
    for spelling in (scene, quote(scene, safe=""), f"{scene}@1"):
        fetched = get(f"/api/v1/prompts/{spelling}").json()
        assert (fetched["version"], fetched["user_prompt_template"]) == (1, "你好 <<name>>")
        assert fetched["variables"]["name"]["required"] is True
    assert post(f"/api/v1/activate/{scene}@latest").json()["version"] == 2

    values = {"name": {"城市": "<<name>>"}}
    rendered = server.reader.post(f"/api/v1/render/{scene}", json={"variables": values}).json()
    with Registry(url) as elsewhere:
        expected = elsewhere.render(scene, **values)
    assert (rendered["messages"], rendered["digest"]) == (expected.messages, expected.digest)
    assert rendered["system"] == "Be brief."

    assert post(f"/api/v1/rollback/{scene}", json={"note": "worse"}).json()["version"] == 1
    assert [(s["scene"], s["version"]) for s in get("/api/v1/prompts").json()] == [(scene, 1)]
    assert [each["enabled"] for each in get(f"/api/v1/versions/{scene}").json()] == [True, False]
    [last] = get("/api/v1/history", params={"scene": scene, "limit": 1}).json()
    assert (last["summary"], last["note"]) == ("rolled back to v1 (was v2)", "worse")
    assert {each["note"] for each in get("/api/v1/history?before=2").json()} == {"first"}


def test_null_clears_a_field_and_an_unchanged_text_makes_no_version(server):
    publish(server, "greet", "Hi", description="Greets")
    assert publish(server, "greet", "Hi").json()["version"] == 1
    assert publish(server, "greet", "Hi", description=None).json()["version"] == 2
    assert server.reader.get("/api/v1/prompts/greet").json()["description"] is None


def test_a_change_is_made_only_as_it_was_shown(serve, url):
    server = serve(url)
    publish(server, "s", "One")
    shown = publish(server, "s", "Three", dry_run=True).json()["impact"]["fingerprint"]
    publish(server, "s", "Two")
    stale = publish(server, "s", "Three", fingerprint=shown)
    assert (stale.status_code, stale.json()["code"]) == (409, "conflict")
    assert server.registry.render("s").text == "Two"
    shown = publish(server, "s", "Three", dry_run=True).json()["impact"]["fingerprint"]
    assert publish(server, "s", "Three", fingerprint=shown).json()["version"] == 3


def test_nobody_is_asked_to_allow_a_change_that_could_not_be_made_anyway(serve, url):
    server = serve(url)
    publish(server, "s", "Hi")
    breaking = {"op": "publish", "scene": "s", "content": text("Hi <<name>>")}
    invalid = {"op": "publish", "scene": "t", "content": text("<<#include nowhere>>")}
    answer = server.editor.post("/api/v1/changes", json={"operations": [breaking, invalid]})
    assert answer.json()["code"] == "template_error" and "nowhere" in answer.json()["detail"]


def test_a_rollout_key_picks_the_candidate(server):
    publish(server, "greet", "old")
    publish(server, "greet", "new", activate=False)
    with server.registry.edit() as repo:
        repo.set_rollout("greet@2", 100)
    assert server.reader.get("/api/v1/prompts/greet").json()["version"] == 1
    assert server.reader.get("/api/v1/prompts/greet?rollout_key=7").json()["version"] == 2
    assert (
        server.reader.post("/api/v1/render/greet", json={"rollout_key": 7}).json()["user"] == "new"
    )


@pytest.mark.parametrize(
    ("form", "turns", "more"),
    [
        ("openai_chat", "messages", {}),
        ("openai_responses", "input", {}),
        ("anthropic", "messages", {"max_tokens": 4096}),
    ],
)
def test_a_render_gives_the_body_to_post_to_a_provider(server, form, turns, more):
    post = server.editor.post
    post("/api/v1/prompts/greet", json={"user_prompt_template": "Hi", "model": {"temperature": 0}})
    given = post("/api/v1/render/greet", json={"format": form, "model": "m"}).json()
    assert given["request"] == {"model": "m", "temperature": 0, turns: given["messages"], **more}
    assert post("/api/v1/render/greet", json={"format": "other"}).status_code == 422


def test_the_snapshot_is_whole_and_has_an_etag(server):
    for text in ("Rule one", "Rule two"):
        publish(server, "rules", text)
    publish(server, "greet", "<<#include rules@1>>")
    sql(
        server.database_url,
        "INSERT INTO prompt_templates (scene, version, system_prompt, user_prompt_template,"
        " enabled) VALUES ('bad', 1, '', '<<#if x>>', true)",
    )
    whole = server.reader.get("/api/v1/snapshot").json()
    assert set(whole["prompts"]) == {"greet@1", "rules@1", "rules@2"}
    assert whole["prompts"]["greet@1"]["includes"] == {"rules@1": "rules@1"}
    assert "never closed" in whole["broken"]["bad@1"]
    for number, path in enumerate(("/api/v1/snapshot", "/api/v1/prompts/rules")):
        held = {"If-None-Match": "W/" + server.reader.get(path).headers["etag"]}
        unchanged = server.reader.get(path, headers=held)
        assert (unchanged.status_code, unchanged.content) == (304, b"")
        publish(server, "rules", f"Rule {number}")
        assert server.reader.get(path, headers=held).status_code == 200


def text(template, **more):
    return {"user_prompt_template": template, **more}


PROBLEMS = [
    ("GET prompts/gret", None, 404, "scene_not_found", {"near": ["greet"]}),
    ("GET prompts/greet@9", None, 404, "scene_not_found", "has no version 9"),
    ("GET prompts/a%00b", None, 404, "scene_not_found", "is not a reference"),
    ("GET prompts/draft", None, 404, "scene_disabled", "is disabled"),
    ("GET nothing", None, 404, "not_found", "Not Found"),
    ("GET history?limit=0", None, 422, "invalid_request", "query.limit"),
    ("DELETE prompts/greet", None, 405, "method_not_allowed", "Method"),
    ("POST render/greet", None, 422, "missing_variable", {"names": ["name"]}),
    ("POST render/greet", {"name": "Ann"}, 422, "invalid_request", "body.name"),
    ("POST prompts/greet", text("a\n<<#if x>>"), 422, "template_error", {"line": 2, "column": 1}),
    ("POST prompts/greet", text("<<city>>"), 409, "breaking_change", {"names": ["city"]}),
    ("POST prompts/greet", text("Yo", expect=5), 409, "conflict", "expected version 5"),
    ("POST prompts/greet", text("Yo", note="\0"), 422, "invalid_request", "body.note"),
    ("POST prompts/greet", {"user_prompt": "Yo"}, 422, "invalid_request", "body.user_prompt:"),
    ("POST prompts/a*b", text("Yo"), 400, "refused", "cannot be a scene name"),
    ("POST activate/greet", None, 400, "refused", "Name a version"),
    ("POST rollback/greet", None, 409, "conflict", "no earlier active version"),
]


def test_errors_are_problem_details(serve, url):
    server = serve(url)
    publish(server, "greet", "Hi <<name>>")
    publish(server, "draft", "Hi", activate=False)
    for call, body, status, code, expected in PROBLEMS:
        method, path = call.split()
        answer = server.editor.request(method, f"/api/v1/{path}", json=body)
        problem = answer.json()
        assert answer.headers["content-type"] == "application/problem+json"
        assert (answer.status_code, problem["status"], problem["code"]) == (status, status, code)
        if isinstance(expected, str):
            assert expected in problem["detail"]
        else:
            assert expected.items() <= problem.items()
    assert len(server.reader.get("/api/v1/versions/greet").json()) == 1
    assert publish(server, "greet", "<<city>>", allow_breaking=True).status_code == 200


@pytest.mark.parametrize(
    ("content", "kind", "said"),
    [
        (b'{"a": ', "application/json", "The body is not JSON"),
        (b'{"system_prompt": "a"}', "application/x-www-form-urlencoded", "Content-Type"),
        (b'{"system_prompt": "\\ud800"}', "application/json", "surrogate"),
        (b'{"system_prompt": "a", "note": "\\ud800"}', "application/json", "body.note"),
        (b'{"system_prompt": "a", "meta": {"a": NaN}}', "application/json", "plain JSON"),
        (b"[" * 100_000, "application/json", "parsing the body"),
    ],
    ids=["cut", "form", "surrogate", "surrogate note", "NaN", "deep"],
)
def test_a_bad_body_is_explained(server, content, kind, said):
    answer = server.editor.post(
        "/api/v1/prompts/a", content=content, headers={"Content-Type": kind}
    )
    assert answer.status_code in (400, 422)
    assert said in answer.json()["detail"]


def test_concurrent_publishes_all_land(serve, url):
    server = serve(url)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda n: publish(server, "greet", f"Hi {n}").json(), range(6)))
    assert sorted(answer["version"] for answer in answers) == [1, 2, 3, 4, 5, 6]


def test_openapi_describes_what_is_served(serve, sqlite_url):
    server = serve(sqlite_url, prefix="/p")
    publish(server, "greet", "Hi")
    document = server.anonymous.get("/api/v1/openapi.json").json()
    assert document["servers"] == [{"url": "/p"}]
    assert document["security"] == [{"token": []}]
    assert all(path.startswith(("/api/", "/healthz", "/metrics")) for path in document["paths"])
    fetch = document["paths"]["/api/v1/prompts/{ref}"]["get"]
    assert "application/problem+json" in fetch["responses"]["default"]["content"]
    described = document["components"]["schemas"]["Template"]["properties"]
    assert list(server.reader.get("/api/v1/prompts/greet").json()) == list(described)
    assert server.reader.get("/docs").status_code == 404


def test_metrics_count_by_route_and_never_by_name(serve, sqlite_url):
    server = serve(sqlite_url, prefix="/p")
    publish(server, "greet", "Hi")
    for name in ("greet", "greet@1", "other"):
        server.reader.get(f"/api/v1/prompts/{name}")
    server.anonymous.get("/whatever")
    exposed = server.reader.get("/metrics").text
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(exposed)
        for sample in family.samples
    }
    count = "scenebook_http_request_duration_seconds_count"
    assert samples[count, "/api/v1/prompts/{ref}", "200", "GET"] == 2
    assert samples[count, "/api/v1/prompts/{ref}", "404", "GET"] == 1
    assert samples[count, "", "", "401"] == 1
    assert samples["scenebook_release",] == samples["scenebook_database_up",] == 1
    assert "greet" not in exposed


def test_health_is_down_until_a_database_has_answered(serve, sqlite_url, tmp_path):
    assert serve(sqlite_url).anonymous.get("/healthz").json() == {"status": "ok"}
    with TestClient(create_app(f"sqlite:///{tmp_path}/missing.db")) as client:
        answer = client.get("/healthz")
        assert client.head("/healthz").status_code == 503
    assert (answer.status_code, answer.json()) == (503, {"status": "down"})
    assert not list(tmp_path.iterdir())


def test_where_chooses_variants(serve, url):
    server = serve(url)
    publish(server, "tone", "kindly")
    publish(server, "tone[tenant=acme]", "firmly")
    publish(server, "greet", "Speak <<#include tone>>")
    parts = ["greet@1", "tone[tenant=acme]@1"]
    for query, expected in [("?where=tenant=acme", parts), ("", ["greet@1", "tone@1"])]:
        assert server.reader.get(f"/api/v1/prompts/greet{query}").json()["parts"] == expected
    rendered = server.reader.post("/api/v1/render/greet", json={"where": {"tenant": "acme"}}).json()
    assert (rendered["user"], rendered["parts"]) == ("Speak firmly", parts)


def test_locale_may_be_an_accept_language_header(serve, sqlite_url):
    server, header = serve(sqlite_url), "fr;q=0.1,de-AT,de;q=0.9"
    for scene in ("a", "a[locale=de]", "a[locale=fr]"):
        publish(server, scene, scene)
    got = server.reader.get("/api/v1/prompts/a", params={"where": f"locale={header}"})
    rendered = server.reader.post("/api/v1/render/a", json={"where": {"locale": header}})
    assert got.json()["parts"] == rendered.json()["parts"] == ["a[locale=de]@1"]


def test_an_option_means_the_same_in_python_a_command_and_a_request(serve, sqlite_url, cli):
    server = serve(sqlite_url)
    for scene in ("a", "a[beta=true]", "a[tenant=acme]"):
        publish(server, scene, scene)
    publish(server, "a", "candidate", activate=False)
    cli("rollout", "a@2", "100", "--db", sqlite_url)
    for name, value, written, text in [
        ("where", {"tenant": "acme"}, "tenant=acme", "a[tenant=acme]"),
        ("where", {"beta": True}, "beta=true", "a[beta=true]"),
        ("where", {"tenant": ""}, "tenant=", "a"),
        ("where", {}, "", "a"),
        ("rollout_key", 0, "0", "candidate"),
        ("rollout_key", "", "", "a"),
    ]:
        flag, post = f"--{name.replace('_', '-')}", server.reader.post
        fetched = server.reader.get("/api/v1/prompts/a", params={name: written}).json()
        assert {
            server.registry.render("a", **{name: value}).user,
            cli("render", "a", flag, written, "--json", "--db", sqlite_url).json["user"],
            post("/api/v1/render/a", params={name: written}).json()["user"],
            post("/api/v1/render/a", json={name: value}).json()["user"],
            fetched["user_prompt_template"],
        } == {text}
