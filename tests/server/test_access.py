import asyncio
import re
import sqlite3
from pathlib import Path

import httpx
import pytest
from fastapi import HTTPException
from sqlalchemy import event

from scenebook import Registry, ScenebookError, Workspace
from scenebook.server import User, create_app
from scenebook.server.auth.gate import BODY_BYTES
from tests.server.routes import every_route
from tests.support import sql

OPEN = {
    ("GET", "/healthz"),
    ("GET", "/api/v1/openapi.json"),
    ("GET", "/sign-in"),
    ("POST", "/sign-in"),
    ("GET", "/sign-in/link"),
    ("POST", "/sign-out"),
}
EDITORS_PAGES = {
    "/api/v1/calls",
    "/api/v1/calls/greet",
    "/calls",
    "/call",
    "/edit/sample",
    "/confirm",
    "/edit",
    "/request/edit",
    "/try",
    "/test",
    "/case",
}
PUBLISH = {"user_prompt_template": "Hi"}


def test_every_route_with_no_token_a_readers_and_a_revoked_one(server):
    server.editor.post("/api/v1/prompts/greet", json=PUBLISH)
    revoked = server.tokens.create("gone", "editor")
    strangers = [server.anonymous, server.client(revoked), server.browser(revoked)]
    assert strangers[1].get("/api/v1/prompts").status_code == 200
    server.tokens.revoke("gone")
    assert strangers[1].post("/api/v1/rollback/greet").status_code == 401
    routes = set(every_route(server.app.routes))
    documented = server.app.openapi()["paths"]
    assert len(routes) > sum(map(len, documented.values()))
    assert {*OPEN, ("GET", "/"), ("POST", "/api/v1/rollback/{scene:path}")} <= routes
    for method, pattern in sorted(routes):
        path = re.sub(r"\{.*?\}", "greet", pattern.replace("{version}", "1"))
        is_open = (method, pattern) in OPEN or pattern.startswith("/static")
        for stranger in strangers:
            if path != "/sign-out":
                status = stranger.request(method, path, headers={"Accept": "*/*"}).status_code
                assert (status == 401) != is_open, (method, path, status)
        reads = method == "GET" or is_open or "/render/" in path or "preview" in path
        reads = reads or path.endswith(("/outcomes", "/replies", "/replay"))
        status = server.reader.request(method, path).status_code
        allowed = reads and path not in EDITORS_PAGES
        assert status not in (401, 403, 500) if allowed else status == 403, (method, path, status)
    assert [change["release"] for change in server.reader.get("/api/v1/history").json()] == [1, 1]


def test_tokens_are_stored_hashed_and_name_the_actor(serve, url):
    server = serve(url)
    server.editor.post("/api/v1/prompts/greet", json=PUBLISH)
    assert {change["actor"] for change in server.reader.get("/api/v1/history").json()} == {"ed"}
    stored = str(sql(url, "SELECT * FROM prompt_tokens"))
    assert "'ed'" in stored
    assert server.editor_token[4:] not in stored


@pytest.mark.parametrize(
    "authorization",
    ["Bearer", "Bearer sbk_0", "Basic ???", "Basic /w==", "Digest x", b"Bearer \xff"],
)
def test_a_malformed_credential_is_refused(server, authorization):
    refused = server.client(Authorization=authorization).get("/api/v1/prompts")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_reads_cost_no_query_but_new_tokens_and_revoked_writes_are_seen_at_once(
    serve, sqlite_url, monkeypatch
):
    monkeypatch.setattr("scenebook.server.auth.access._MOST_SECONDS", 3600)
    with Registry(sqlite_url, max_staleness=3600) as registry:
        server = serve(sqlite_url, registry=registry)
        server.editor.post("/api/v1/prompts/greet", json=PUBLISH)
        server.reader.get("/api/v1/prompts/greet")
        queries = []
        event.listen(server.app.state.database.engine, "checkout", lambda *_: queries.append(1))
        assert server.reader.get("/api/v1/prompts/greet").status_code == 200
        assert not queries
        late = server.client(server.tokens.create("late", "reader"))
        assert late.get("/api/v1/prompts/greet").status_code == 200
        assert queries
        server.tokens.revoke("ed")
        assert server.editor.post("/api/v1/prompts/greet", json=PUBLISH).status_code == 401


def test_reads_outlive_the_database(server):
    server.editor.post("/api/v1/prompts/greet", json=PUBLISH)
    server.reader.get("/api/v1/prompts/greet")
    path = Path(server.database_url.removeprefix("sqlite:///"))
    with sqlite3.connect(path) as connection:
        for table in ("prompt_tokens", "prompt_changes"):
            connection.execute(f"DROP TABLE {table}")
    connection.close()
    for address in ("/api/v1/prompts/greet", "/api/public/v2/prompts/greet", "/api/v1/snapshot"):
        assert server.reader.get(address).status_code == 200
    refused = server.editor.post("/api/v1/prompts/greet", json=PUBLISH)
    assert (refused.status_code, refused.json()["code"]) == (503, "database_unavailable")
    assert path.name not in refused.text
    assert server.anonymous.get("/healthz").json() == {"status": "degraded"}
    assert "scenebook_database_up 0.0" in server.reader.get("/metrics").text


def test_signing_in_and_out_under_a_prefix(serve, sqlite_url):
    server = serve(sqlite_url, prefix="/tools/prompts")
    browser = server.browser()
    sent = browser.get("/metrics?a=1").headers["location"]
    assert sent == "/tools/prompts/sign-in?next=%2Ftools%2Fprompts%2Fmetrics%3Fa%3D1"
    wrong = browser.post("/sign-in", data={"token": "sbk_wrong"})
    assert wrong.headers["location"] == "/tools/prompts/sign-in?failed=token"
    assert not browser.cookies
    form = {"token": f" {server.editor_token}\n", "next": "/tools/prompts/metrics"}
    right = browser.post("/sign-in", data=form)
    assert right.headers["location"] == "/tools/prompts/metrics"
    attributes = set(right.headers["set-cookie"].split("; "))
    assert {"HttpOnly", "SameSite=lax", "Path=/tools/prompts"} <= attributes
    assert browser.post("/api/v1/prompts/greet", json=PUBLISH).status_code == 200
    browser.post("/sign-out")
    assert browser.get("/api/v1/prompts").status_code == 401


def test_signing_in_never_leads_to_another_site(server):
    for asked in ("//site.test", "/\\site.test", "https://site.test/", "/\t/site.test", ""):
        form = {"token": server.reader_token, "next": asked}
        assert server.anonymous.post("/sign-in", data=form).headers["location"] == "/"


def test_the_cookie_is_secure_over_https(server):
    proxied = server.client(**{"X-Forwarded-Proto": "https"})
    assert "Secure" in proxied.post("/sign-in", data={"token": server.reader_token}).headers.get(
        "set-cookie"
    )


def test_a_cookie_writes_only_from_our_own_pages(server):
    (name,) = server.browser(server.editor_token).cookies
    cookie = {"Cookie": f"{name}={server.editor_token}"}
    for headers, status in [
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": server.origin}, 200),
        ({"Sec-Fetch-Site": "same-site", "Origin": server.origin}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
    ]:
        sent = server.anonymous.post("/api/v1/prompts/a", json=PUBLISH, headers=cookie | headers)
        assert sent.status_code == status, headers
    elsewhere = server.client(Origin="https://site.test")
    assert elsewhere.post("/sign-in", data={"token": server.editor_token}).status_code == 403
    remembered = ("pk", server.editor_token)
    assert elsewhere.post("/api/v1/rollback/a", auth=remembered).json()["code"] == "cross_site"


@pytest.mark.parametrize(
    ("hosts", "arrived_at", "host", "status"),
    [
        ((), "127.0.0.1", "localhost:8000", 200),
        ((), "127.0.0.1", "[::1]:8000", 200),
        ((), "127.0.0.1", "rebound.test", 400),
        ((), "127.0.0.1", "localhost.rebound.test", 400),
        ((), "192.0.2.1", "prompts", 200),
        (["Prompts.test"], "127.0.0.1", "prompts.test:443", 200),
        (["prompts.test"], "192.0.2.1", "other.test", 400),
        (["prompts.test"], "192.0.2.1", "192.0.2.1:8000", 200),
    ],
)
async def test_host_names(sqlite_url, hosts, arrived_at, host, status):
    with Registry(sqlite_url) as registry:
        in_process = httpx.ASGITransport(create_app(registry, hosts=hosts))
        async with httpx.AsyncClient(transport=in_process) as client:
            answer = await client.get(f"http://{arrived_at}/healthz", headers={"Host": host})
    assert answer.status_code == status
    assert ("--allow-host" in answer.text) == (status == 400)


def test_pages_carry_a_strict_policy(server):
    for path in ("/sign-in", "/no-such-page"):
        policy = server.browser(server.reader_token).get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


def test_a_crash_tells_nothing_and_keeps_the_policy(serve, sqlite_url):
    server = serve(sqlite_url, sign_in=lambda request: "not a User")
    for client in (server.anonymous, server.browser()):
        crashed = client.get("/")
        assert (crashed.status_code, "Its log has the cause" in crashed.text) == (500, True)
        assert "default-src 'none'" in crashed.headers["content-security-policy"]


def test_a_revoked_token_stops_reading(server):
    assert server.reader.get("/api/v1/prompts").status_code == 200
    server.tokens.revoke("rita")
    assert server.reader.get("/api/v1/prompts").status_code == 401


def test_the_body_limit_holds_with_and_without_a_stated_length(server):
    body = b" " * (BODY_BYTES + 1)
    for content in (body, iter([body])):
        refused = server.editor.post("/api/v1/prompts/big", content=content)
        assert (refused.status_code, refused.json()["code"]) == (413, "too_large")


def by_header(request):
    if request.headers.get("x-user") == "redirect":
        raise HTTPException(303, headers={"Location": "/login"})
    name = request.headers.get("x-user")
    return User(name, "editor" if name == "pm" else "reader") if name else None


async def by_header_async(request):
    await asyncio.sleep(0)
    return by_header(request)


@pytest.mark.parametrize("sign_in", [by_header, by_header_async])
def test_a_hosts_own_sign_in(serve, sqlite_url, sign_in):
    server = serve(sqlite_url, prefix="/p", sign_in=sign_in)

    def publish(user, origin=server.origin):
        headers = {"x-user": user, "origin": origin}
        return server.anonymous.post("/api/v1/prompts/greet", json=PUBLISH, headers=headers)

    assert publish("pm").json()["created_by"] == "pm"
    assert publish("pm", "https://site.test").status_code == 403
    assert publish("intern").status_code == 403
    assert publish("").status_code == 401
    assert publish("redirect").headers["location"] == "/login"
    assert server.reader.get("/api/v1/prompts/greet").status_code == 200


def test_a_role_must_be_known():
    with pytest.raises(ScenebookError, match="'author' or 'editor', not 'admin'"):
        User("pm", "admin")


def test_a_registrys_workspace_is_never_used(serve, sqlite_url, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    with Registry(sqlite_url, workspace=Workspace(tmp_path, allow=["touch"])) as registry:
        with registry.edit() as repo:
            repo.publish("reads", user_prompt_template="<<#file notes.txt>>")
            repo.publish("runs", user_prompt_template="<<#shell touch ran>>")
        assert "private" in registry.render("reads").user
        server = serve(sqlite_url, registry=registry)
        for scene in ("reads", "runs"):
            refused = server.editor.post(f"/api/v1/render/{scene}")
            assert (refused.status_code, refused.json()["code"]) == (422, "injection_refused")
        assert not (tmp_path / "ran").exists()
        assert "private" in registry.render("reads").user


def test_a_folder_cannot_be_served():
    with pytest.raises(ScenebookError, match=r"create_app\(\) needs a database"):
        create_app(Registry.from_files("pack:react"))
