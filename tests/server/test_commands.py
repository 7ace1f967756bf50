import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest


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
