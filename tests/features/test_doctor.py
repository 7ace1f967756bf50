import pytest
from alembic.runtime.plugins import _all_plugins

from scenebook import init_database
from tests.postgres import free_port
from tests.support import sql, write_files

INSERT = "INSERT INTO prompt_templates (scene, version, user_prompt_template, enabled) VALUES"


def faults(cli, url):
    done = cli("doctor", "--db", url, "--json")
    return done.code, {f["check"]: f["detail"] for f in done.json if f["status"] != "ok"}


@pytest.fixture
def prompts(url, tmp_path):
    init_database(url, write_files(tmp_path, {"greet.md": "---\naliases: [hello]\n---\nHi"}))
    return tmp_path


@pytest.mark.parametrize(
    ("statement", "check", "detail"),
    [
        (f"{INSERT} ('greet', 2, '<<#if x>>', true)", "rows", "Scene 'greet@2'"),
        (f"{INSERT} ('greet', 2, '<<#include gone>>', true)", "rows", "Cannot include 'gone'"),
        ("DELETE FROM prompt_templates", "aliases", "'hello' -> 'greet' leads to no scene"),
        ("DROP VIEW active_prompts", "triggers", "'active_prompts'"),
        ("DROP TABLE prompt_seeds", "schema", "missing: 'prompt_seeds'"),
        ("DROP TABLE prompt_schema_version", "schema", "prompt_schema_version is lost"),
        ("UPDATE prompt_writer SET release = 9", "history", "An interrupted script"),
    ],
)
def test_each_fault_is_found(url, prompts, cli, statement, check, detail):
    assert faults(cli, url) == (0, {})
    sql(url, statement)
    code, found = faults(cli, url)
    assert (code, list(found)) == (1, [check])
    assert detail in found[check]


def test_a_trigger_that_is_off_and_what_it_missed(url, prompts, cli):
    off = "DROP" if url.startswith("sqlite") else "ALTER TABLE prompt_templates DISABLE"
    sql(url, f"{off} TRIGGER prompt_templates_switched")
    sql(url, "UPDATE prompt_templates SET enabled = false")
    _, found = faults(cli, url)
    assert "'prompt_templates_switched'" in found["triggers"]
    assert "'greet' was switched while the triggers were off" in found["history"]


def test_a_held_seed_is_a_warning_until_it_is_taken(url, prompts, cli):
    sql(url, f"{INSERT} ('greet', 2, 'Edited', true)")
    init_database(url, write_files(prompts, {"greet.md": "New"}))
    code, found = faults(cli, url)
    assert (code, "scenebook activate greet@3" in found["seeds"]) == (0, True)
    cli("activate", "greet@3", "--db", url)
    assert faults(cli, url) == (0, {})


def test_the_advice_for_a_dropped_table_ends_somewhere(url, prompts, cli):
    sql(url, "DROP TABLE prompt_seeds")
    seeding = cli("seed", prompts, "--db", url).err
    assert ("prompt_seeds" in seeding, "scenebook doctor" in seeding) == (True, True)
    for command in ("init", "doctor"):
        done = cli(command, "--db", url)
        said = done.out + done.err
        assert (done.code, "Restore a backup" in said, "scenebook init" in said) == (1, True, False)


@pytest.mark.parametrize("registered", [True, False])
def test_a_host_s_history_needs_the_plugin(sqlite_url, cli, monkeypatch, registered):
    for name in [] if registered else [name for name in _all_plugins if "scenebook" in name]:
        monkeypatch.delitem(_all_plugins, name)
    assert faults(cli, sqlite_url) == (0, {})
    sql(sqlite_url, "CREATE TABLE alembic_version (version_num text)")
    assert list(faults(cli, sqlite_url)[1]) == ([] if registered else ["alembic"])


def test_no_tables(empty_url, cli):
    code, found = faults(cli, empty_url)
    assert (code, "scenebook init" in "".join(found.values())) == (1, True)


def test_no_server(cli):
    code, found = faults(cli, f"postgresql://app:hunter2@127.0.0.1:{free_port()}/app")
    assert (code, "hunter2" in found["connection"]) == (1, False)
