"""Dry runs, warnings and questions, which all the commands that write share."""

import sys

import pytest

from scripts.write_command_reference import commands
from tests.support import history, publish, write_files

CHANGE_NOTHING = {
    *("list", "show", "diff", "history", "render", "check", "doctor", "status", "usage", "types"),
    *("run", "eval", "chat", "dump", "token list", "request list", "request show"),
    *("webhook list", "webhook test", "cases list", "calls list", "calls show", "replay"),
}
SERVICES = {"serve", "mcp"}


def test_every_command_that_changes_the_registry_has_a_dry_run():
    without = {
        name
        for name, command in commands()
        if not any("--dry-run" in each.opts for each in command.params)
    }
    assert without == CHANGE_NOTHING | SERVICES


@pytest.fixture
def prompts(registry):
    for text in ("One", "Two", "Three"):
        publish(registry, "rules", text)
    with registry.edit(actor="colleague", note="adds a greeting") as repo:
        repo.publish("greet", user_prompt_template="<<#include rules>>")
    return registry


@pytest.mark.usefixtures("prompts")
def test_a_dry_run_shows_the_impact_and_writes_nothing(url, cli, tmp_path):
    file = write_files(tmp_path, {"rules.md": "Four"}) / "rules.md"
    before = history(url)
    for command, shown in [
        (["publish", file], "rules@4 (was rules@3)"),
        (["activate", "rules@1"], "still greet@1, with an include changed"),
        (["rollback", "rules"], "rules@2 (was rules@3)"),
        (["disable", "greet"], "no longer served (was greet@1)"),
        (["alias", "hello", "greet"], "greet@1 (new)"),
        (["label", "rules@1", "old"], "rules@old"),
        (["rollout", "rules@1", "5"], "rules@1 to 5% (new)"),
        (["undo"], "no longer served"),
        (["undo", "--to", "1"], "rules@1 (was rules@3)"),
        (["purge", "rules@1"], ""),
    ]:
        done = cli(*command, "--dry-run", "--db", url)
        assert (done.code, shown in done.out) == (0, True), (command, done)
        assert done.err.endswith("Nothing was written.\n")
    assert cli("undo", "--dry-run", "--json", "--db", url).json["effects"][0]["ref"] == "greet"
    assert history(url) == before


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1)])
def test_a_bare_undo_in_a_terminal_shows_the_release_and_asks(
    url, prompts, cli, monkeypatch, answer, code
):
    monkeypatch.setattr("scenebook.cli.commands.releases.sys", terminal := type(sys)("sys"))
    terminal.stdin = type("Terminal", (), {"isatty": lambda: True})
    terminal.stderr = sys.stderr
    done = cli("undo", "--db", url, input=f"{answer}\n")
    assert "by colleague: adds a greeting" in done.err and "no longer served" in done.err
    assert (done.code, prompts.snapshot().scenes()[0].enabled) == (code, bool(code))


@pytest.mark.usefixtures("prompts")
def test_a_dry_decision_leaves_the_request_open(url, cli, monkeypatch):
    monkeypatch.setenv("SCENEBOOK_ACTOR", "author")
    cli("request", "create", "rules@1", "--db", url)
    before = history(url)
    for actor, *command in [("author", "withdraw"), ("editor", "approve"), ("editor", "decline")]:
        monkeypatch.setenv("SCENEBOOK_ACTOR", actor)
        done = cli("request", *command, "1", "-m", "Why", "--dry-run", "--db", url)
        assert done.err.startswith(f"Would {command[0]} request 1")
    assert history(url) == before
    assert len(cli("request", "list", "--json", "--db", url).json) == 1
