import re
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.support import publish


def test_tokens_are_created_listed_and_revoked(cli, url):
    def token(*arguments):
        return cli("token", *arguments, "--db", url)

    assert "no tokens" in token("list").err
    created = token("create", "产品 [bold]", "--role", "editor")
    assert re.fullmatch(r"sbk_[0-9a-f]{48}\n", created.out)
    assert created.err == ""
    token("create", "billing")
    assert "already a token named 'billing'" in token("create", "billing").err
    assert "Did you mean 'billing'?" in token("revoke", "biling").err
    assert token("revoke", "billing").code == 0
    assert token("revoke", "billing").code == 1
    assert token("create", "billing").code == 0
    assert [
        (each["name"], each["role"], bool(each["revoked_at"]))
        for each in token("list", "--json").json
    ] == [
        ("产品 [bold]", "editor", False),
        ("billing", "reader", True),
        ("billing", "reader", False),
    ]
    assert "产品 [bold]" in token("list").out
    assert "sbk_" not in token("list").out


def test_a_token_expires_even_while_the_server_holds_it_in_memory(cli, serve, url, monkeypatch):
    secret = cli("token", "create", "ci", "--expires", "2d", "--db", url).out.strip()
    (listed,) = cli("token", "list", "--json", "--db", url).json
    left = datetime.fromisoformat(listed["expires_at"]) - datetime.now(UTC)
    assert timedelta(hours=47) < left <= timedelta(hours=48)
    assert "Revoke 'ci'" in cli("init", "--to", "0002", "--dry-run", "--drop-data", "--db", url).err
    server = serve(url)
    program, browser = server.client(secret), server.browser(secret)
    assert program.get("/api/v1/prompts").status_code == 200

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=2)

    monkeypatch.setattr("scenebook.features.tokens.tokens.datetime", Later)
    assert "expired" in program.get("/api/v1/prompts").json()["detail"]
    assert "/sign-in" in browser.get("/").headers["location"]
    assert cli("token", "create", "ci", "--db", url).code == 0


@pytest.mark.parametrize(
    ("when", "said"),
    [("90", "write 12h"), ("", "write 12h"), ("0d", "expired"), ("2020-01-01", "expired")],
)
def test_an_expiry_is_checked(cli, sqlite_url, when, said):
    assert said in cli("token", "create", "a", "--expires", when, "--db", sqlite_url).err
    assert cli("token", "list", "--json", "--db", sqlite_url).json == []


def test_a_reader_can_be_limited_to_one_tenant(cli, serve, url):
    secret = cli("token", "create", "b", "--scope", "*[tenant=b]", "--db", url).out.strip()
    server = serve(url)
    for scene in ("greet", "greet[tenant=a]", "greet[tenant=b]"):
        publish(server.registry, scene, "Hi")
    listed = server.client(secret).get("/api/v1/prompts").text
    assert "greet[tenant=b]" in listed and "tenant=a" not in listed
    write = server.client(secret).post("/api/v1/prompts/greet[tenant=b]", json={"note": "x"})
    assert write.status_code == 403


def test_an_expiry_is_never_dropped_on_older_tables(cli, sqlite_url):
    cli("init", "--to", "0002", "--db", sqlite_url)
    assert (
        "scenebook init" in cli("token", "create", "a", "--expires", "1d", "--db", sqlite_url).err
    )
    assert cli("token", "list", "--json", "--db", sqlite_url).json == []


@pytest.mark.parametrize("name", ["", " a", "a\nb", "a" * 101])
def test_a_tokens_name_is_checked(cli, sqlite_url, name):
    assert "cannot name a token" in cli("token", "create", name, "--db", sqlite_url).err


@pytest.mark.parametrize("command", [["serve"], ["mcp"], ["token", "create", "a"]])
def test_a_missing_database_is_not_created(cli, tmp_path, command):
    refused = cli(*command, "--db", f"sqlite:///{tmp_path}/missing.db")
    assert (refused.code, "scenebook init" in refused.err) == (1, True)
    assert not list(tmp_path.iterdir())


def test_no_other_address_without_tokens(cli, sqlite_url, monkeypatch):
    monkeypatch.setattr("scenebook.server.listening.listen", lambda *_: pytest.fail("it listened"))
    cli("token", "create", "old", "--db", sqlite_url)
    cli("token", "revoke", "old", "--db", sqlite_url)
    for host in ("0.0.0.0", "::", ""):
        refused = cli("serve", "--host", host, "--db", sqlite_url)
        assert (refused.code, "there are no tokens yet" in refused.err) == (1, True)


def test_a_port_in_use_is_explained(cli, sqlite_url):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("serve", "--port", taken.getsockname()[1], "--db", sqlite_url)
    assert (refused.code, "Choose another --port" in refused.err) == (1, True)


def test_with_no_tokens_a_link_signs_one_browser_in(sqlite_url, monkeypatch):
    monkeypatch.setenv("SCENEBOOK_ACTOR", "owner")
    command = [sys.executable, "-m", "scenebook", "serve", "--port", "0", "--db", sqlite_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            link = next(line.strip() for line in child.stderr if "/sign-in/link" in line)
            origin = link.partition("/sign-in")[0]
            assert origin.startswith("http://127.0.0.1:")
            options = {"base_url": origin, "headers": {"Origin": origin}, "timeout": 60}
            with (
                httpx.Client(**options, trust_env=False) as first,
                httpx.Client(**options, trust_env=False) as second,
            ):
                publish = {"url": "/api/v1/prompts/a", "json": {"system_prompt": "Hi"}}
                assert first.post(**publish).status_code == 401
                assert first.get(link).headers["location"] == "/"
                assert first.post(**publish).json()["created_by"] == "owner"
                assert second.get(link).headers["location"] == "/sign-in?failed=link"
                assert second.post(**publish).status_code == 401
        finally:
            child.send_signal(signal.SIGINT)
        assert "Traceback" not in child.stderr.read()
    assert child.returncode == 0


def test_tokens_need_no_extra_and_mcp_only_its_own(sqlite_url):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["fastapi", "prometheus_client", "jinja2"]))
import scenebook.server.mcp_prompts
from contextlib import suppress
from scenebook.cli import main
for arguments in (["token", "create", "a"], ["serve"]):
    with suppress(SystemExit):
        main([*arguments, "--db", {sqlite_url!r}])
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout.startswith("sbk_")
    assert "needs the 'server' extra" in ran.stderr
