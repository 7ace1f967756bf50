"""The grants of docs/postgres.md, run as they are written there."""

import re

from sqlalchemy import make_url

from scenebook import KeepCalls, Registry, init_database
from tests.support import ROOT, sql, write_files


def as_role(url, kind):
    """Create a role with the manual's grants for a reader and for this kind, and return its URL."""
    role = f"{kind}_{make_url(url).database}"
    page = (
        (ROOT / "docs" / "postgres.md")
        .read_text("utf-8")
        .replace("SCHEMA prompts", "SCHEMA public")
    )
    grants = re.findall(rf"^(GRANT [^;]+) TO (?:reader|{kind});", page, re.MULTILINE)
    sql(url, f"CREATE ROLE {role} LOGIN", *(f"{each} TO {role}" for each in grants))
    return url.replace("postgres@", f"{role}@")


def test_the_manuals_grants_are_enough_to_keep_calls(postgres_url, tmp_path, caplog):
    init_database(postgres_url, write_files(tmp_path, {"greet.md": "Hi"}))
    keep = KeepCalls(days=1)
    with Registry(as_role(postgres_url, "reader"), keep_calls=keep) as prompts:
        prompts.render("greet")
    assert "permission denied" in caplog.text and "written again" not in caplog.text
    with Registry(as_role(postgres_url, "app"), keep_calls=keep) as prompts:
        receipt = prompts.render("greet", rollout_key="ann").receipt
        assert prompts.flush() and prompts.call(receipt).ref == "greet@1"
        prompts.render("greet", rollout_key="ann")
        with Registry(postgres_url) as owner:
            owner.forget(key="ann")
        prompts.flush()
    assert sql(postgres_url, "SELECT * FROM prompt_calls") == []


def test_the_manuals_grants_are_enough_for_every_writer(postgres_url, cli, tmp_path):
    editor = as_role(postgres_url, "editor")
    folder = write_files(tmp_path / "prompts", {"greet.md": "Hi"})
    write_files(tmp_path, {"greet.md": "Hello"})
    with Registry(postgres_url, usage=True) as prompts:  # an outcome for `maintain` to drop
        with prompts.edit() as repo:
            repo.publish("old", user_prompt_template="Old")
        prompts.record(prompts.render("old"), thumbs=True)
    sql(postgres_url, "UPDATE prompt_outcomes SET day = '2000-01-01'")
    for command in (
        ["seed", folder],
        ["publish", tmp_path / "greet.md", "--scene", "greet", "--draft"],
        ["rollout", "greet@2", "10", "--guard", "thumbs=higher"],
        ["maintain"],
        ["undo"],
        ["token", "create", "ci", "--role", "author"],
        ["token", "revoke", "ci"],
        ["protect", "greet"],
        ["request", "create", "greet@2"],
        ["request", "withdraw", "1"],
        ["request", "purge", "1"],
        ["purge", "greet@2"],
        ["webhook", "add", "http://127.0.0.1:9/never-called"],
        ["webhook", "remove", "1"],
    ):
        done = cli(*command, "--db", editor)
        assert done.code == 0, (command, done.err)
    assert sql(postgres_url, "SELECT * FROM prompt_outcomes") == []
