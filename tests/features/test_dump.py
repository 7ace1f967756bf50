import json
import sqlite3
from contextlib import closing
from io import BytesIO

import pytest
from sqlalchemy import make_url

from scenebook import Registry, init_database, metadata
from scenebook.features.backup.dump import dump
from scenebook.features.backup.dump_format import FIRST_COLUMNS
from tests.migrate.host import AWKWARD, Host
from tests.support import ROOT, insert, sql, write_files

FIRST_FORMAT = ROOT / "tests" / "released" / "0.1" / "dump.jsonl"


def fill(url, folder):
    """Put a row into every table."""
    files = {"greet.md": "---\naliases: [hello]\n---\nHi <<name>>"}
    init_database(url, write_files(folder / "prompts", files), actor="ci")
    host = Host(folder, url)
    host.publishing("a", "Hello <<name>>")
    host.upgrade()
    with Registry(url) as registry, registry.edit(note="试验") as repo:
        repo.publish("greet", system_prompt=AWKWARD, output_schema={"type": "object", "a": 1e-7})
        repo.set_label("greet@1", "old")
        repo.set_rollout("greet@2", 12.3)
    sql(
        url,
        "INSERT INTO prompt_templates (scene, version, meta) VALUES"
        """ ('raw', 7, '{"b" : 1.50,  "a": 2}'), ('gone', 1, 'null')""",
        "DELETE FROM prompt_templates WHERE scene = 'gone'",
        "INSERT INTO prompt_tokens (digest, name, role) VALUES ('00', 'web', 'reader')",
    )


def test_a_dump_says_what_it_holds(sqlite_url, cli):
    header = json.loads(cli("dump", "-", "--db", sqlite_url).out.splitlines()[0])
    assert header["tables"] == {name: metadata.tables[name].c.keys() for name in FIRST_COLUMNS}


def test_columns_that_a_dump_predates_are_empty_and_later_ones_are_refused(url, tmp_path, cli):
    def restore(**row):
        header = {"format": "scenebook-dump", "version": 2, "tables": {"prompt_templates": [*row]}}
        lines = [
            header,
            {"table": "prompt_templates", "row": row},
            {"end": {"prompt_templates": 1}},
        ]
        write_files(tmp_path, {"dump": "\n".join(map(json.dumps, lines))})
        return cli("restore", tmp_path / "dump", "--db", url)

    assert "Upgrade scenebook" in restore(scene="s", version=1, mood="calm").err
    assert restore(scene="s", version=1, system_prompt="Hi").code == 0
    found = sql(url, "SELECT user_prompt_template, syntax, description, meta FROM prompt_templates")
    assert found == [("", "angle", None, None)]


def test_a_dry_run_keeps_nothing(empty_url, tmp_path, cli):
    assert "Would restore" in cli("restore", FIRST_FORMAT, "--dry-run", "--db", empty_url).err
    assert "scenebook init" in cli("list", "--db", empty_url).err
    assert cli("restore", FIRST_FORMAT, "--db", empty_url).code == 0
    before = sql(empty_url, "SELECT * FROM prompt_tokens")
    for change in (("create", "new"), ("revoke", "web")):
        done = cli("token", *change, "--dry-run", "--db", empty_url)
        assert (done.code, done.out, "Would" in done.err) == (0, "", True)
    assert cli("token", "create", "web", "--dry-run", "--db", empty_url).code == 1
    assert sql(empty_url, "SELECT * FROM prompt_tokens") == before


def test_a_backup_gives_way_only_to_its_own_registry(new_database, tmp_path, cli):
    own, other, backup = new_database("sqlite"), new_database("sqlite"), tmp_path / "backup"
    for version in (1, 2):
        insert(own, "greet", version, f"Hi {version}")
        assert cli("dump", backup, "--db", own).code == 0
    good = backup.read_bytes()
    for version in range(1, 4):  # empty at first, and in the end with a longer history
        assert "--force" in cli("dump", backup, "--db", other).err
        insert(other, "other", version, "Other")
    assert "--force" in cli("dump", backup, "--db", other).err
    assert backup.read_bytes() == good
    assert cli("dump", backup, "--force", "--db", other).code == 0
    assert b"Other" in backup.read_bytes()


def test_a_slow_pipe_holds_no_lock_on_sqlite(sqlite_url):
    for number in range(120):
        insert(sqlite_url, f"s{number}", 1, "x" * 2000)

    class Pipe(BytesIO):
        def seekable(self):
            return False

        def write(self, data):
            with closing(sqlite3.connect(make_url(sqlite_url).database, timeout=0)) as writer:
                writer.execute("BEGIN EXCLUSIVE")
            return super().write(data)

    dump(sqlite_url, pipe := Pipe())
    assert pipe.getvalue().count(b"x" * 2000) == 120


def test_a_dump_says_what_it_leaves_out(url, tmp_path, cli):
    assert "leaves" not in cli("dump", tmp_path / "dump", "--db", url).err
    sql(url, "INSERT INTO prompt_render_counts VALUES ('a', '2026-01-01', 1, '[]', 5, 0)")
    assert "out: 1 of prompt_render_counts." in cli("dump", tmp_path / "dump", "--db", url).err


def test_the_rows_of_revision_0003_are_restored(sqlite_url, empty_url, tmp_path, cli):
    sql(sqlite_url, "INSERT INTO prompt_bases VALUES ('a', 1, 'a', NULL), ('a[x=y]', 1, 'a', 1)")
    sql(sqlite_url, "INSERT INTO prompt_release_marks VALUES (1, true), (2, false)")
    cli("dump", tmp_path / "dump", "--db", sqlite_url)
    assert cli("restore", tmp_path / "dump", "--db", empty_url).code == 0
    for table in ("prompt_bases", "prompt_release_marks"):
        assert {*sql(empty_url, f"SELECT * FROM {table}")} == {
            *sql(sqlite_url, f"SELECT * FROM {table}")
        }


def test_nothing_is_lost_between_any_two_engines(url, empty_url, tmp_path, cli):
    fill(url, tmp_path)
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    assert all(cli("dump", first, "--db", url, "--json").json.values())
    assert cli("restore", first, "--db", empty_url).code == 0
    cli("dump", second, "--db", empty_url)
    assert sorted(second.read_bytes().split(b"\n")) == sorted(first.read_bytes().split(b"\n"))
    assert cli("doctor", "--db", empty_url).code == 0
    with Registry(empty_url) as registry:
        assert registry.snapshot(at=1).render("hello", name="A").user == "Hi A"
        assert registry.render("greet", name="A").system == AWKWARD
        with registry.edit() as repo:
            assert repo.publish("gone", system_prompt="Back").version == 2
            assert repo.history(limit=1)[0].scene == "gone"


@pytest.mark.parametrize(
    "save", [bytes, lambda saved: b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n\r\n")]
)
def test_the_first_format_opens_once(url, registry, tmp_path, cli, save):
    path = write_files(tmp_path, {"dump": save(FIRST_FORMAT.read_bytes())}) / "dump"
    assert cli("restore", path, "--db", url).code == 0
    assert "is not empty" in cli("restore", path, "--db", url).err
    assert registry.render("hello@old", name="A").user == "Hi A"
    assert cli("doctor", "--db", url).code == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is not a scenebook dump"),
        (lambda text: text.replace('"version": 1}', '"version": 3}', 1), "Upgrade scenebook"),
        (lambda text: text[:300], "dump:2: This line is damaged or cut short"),
        (lambda text: text[: text.rindex('{"end"')], "its last line is missing"),
        (lambda text: text + text, "more after the dump's last line"),
        (lambda text: text.replace(text.split("\n")[2], ""), "Rows were lost or added"),
        (lambda text: text.replace('"enabled": false', '"enabled": true'), "several enabled"),
        (lambda text: text.replace('"enabled": false', '"enabled": "no"'), "not of type bool"),
        (lambda text: text.replace('"version": 2', '"version": 1'), "is refused"),
    ],
)
def test_a_damaged_dump_restores_nothing(url, tmp_path, cli, damage, message):
    path = write_files(tmp_path, {"dump": damage(FIRST_FORMAT.read_text("utf-8"))}) / "dump"
    refused = cli("restore", path, "--db", url)
    assert (refused.code, message in refused.err) == (1, True), refused.err
    assert sql(url, "SELECT count(*) FROM prompt_templates") == [(0,)]
    assert cli("doctor", "--db", url).code == 0


def test_what_only_sqlite_accepts_is_named(sqlite_url, postgres_url, tmp_path, cli):
    sql(sqlite_url, "INSERT INTO prompt_templates (scene, version, meta) VALUES ('a', 1, '{oops')")
    cli("dump", tmp_path / "dump", "--db", sqlite_url)
    refused = cli("restore", tmp_path / "dump", "--db", postgres_url)
    assert "dump:2: This database cannot store the row's meta" in refused.err


def test_files_are_neither_overwritten_nor_left_behind(sqlite_url, tmp_path, cli):
    write_files(tmp_path, {"notes": "Mine", "dump": FIRST_FORMAT.read_bytes()[:300]})
    missing = f"sqlite:///{tmp_path}/missing.db"
    assert "is not a dump" in cli("dump", tmp_path / "notes", "--db", sqlite_url).err
    assert "does not exist" in cli("dump", tmp_path / "dump", "--db", missing).err
    assert "cut short" in cli("restore", tmp_path / "dump", "--db", missing).err
    assert "Cannot write" in cli("dump", tmp_path / "no" / "dump", "--db", sqlite_url).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dump", "notes"]
