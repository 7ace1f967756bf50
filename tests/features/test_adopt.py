import pytest

from scenebook import Registry
from tests.support import sql

ROWS = (
    "('greet', '1.10', 'Hello {{ name }}', true), ('greet', 'v1.2', 'Hi {{name}}', true),"
    " ('greet', '1.9', 'Hey', false), ('greet', '1.10-beta', 'Yo', true), ('off', '4', 'A', false)"
)
VERSIONS = "SELECT version, user_prompt_template FROM prompt_templates ORDER BY scene, version"


def create(url, table="prompts", rows=ROWS):
    columns = (
        "name text, version text, content text, is_active boolean, PRIMARY KEY (name, version)"
    )
    sql(url, f"CREATE TABLE {table} ({columns})", f"INSERT INTO {table} VALUES {rows}")
    return sql(url, f"SELECT * FROM {table}")


def test_a_table_is_taken_over_and_left_as_it_was(empty_url, cli):
    before = create(empty_url)
    adopt = ("adopt", "--table", "prompts", "--db", empty_url)
    planned = cli(*adopt, "--dry-run")
    assert "scenebook init" in cli("list", "--db", empty_url).err
    done = cli(*adopt)
    assert done.out == planned.out
    assert "'greet' has 3 enabled rows. The highest, 1.10, wins." in done.err
    assert "'off' has no enabled row" in done.err
    texts = [(1, "Hi {{name}}"), (2, "Hey"), (3, "Yo"), (4, "Hello {{ name }}"), (4, "A")]
    assert sql(empty_url, VERSIONS) == texts
    with Registry(empty_url) as registry, registry.edit() as repo:
        assert registry.render("greet", name="A").user == "Hello A"
        assert repo.get_active("greet@1").meta == {"original_version": "v1.2"}
        assert {(change.release, change.cause) for change in repo.history()} == {(1, "adopt")}
    assert {each["result"] for each in cli(*adopt, "--json").json["scenes"]} == {"unchanged"}
    cli("activate", "greet@2", "--db", empty_url)
    assert "keeps serving what it has" in cli(*adopt).err
    assert sql(empty_url, VERSIONS) == texts
    assert sql(empty_url, "SELECT * FROM prompts") == before


def test_another_database_with_other_names(empty_url, sqlite_url, cli):
    sql(
        empty_url,
        'CREATE TABLE "Old texts" (id int PRIMARY KEY, "Title" text, "System" text, "order" text,'
        " live text, created_at timestamp, settings json)",
        "INSERT INTO \"Old texts\" VALUES (2, 'a', NULL, 'Two', 'False', NULL, NULL),"
        " (1, 'a', 'Be kind', 'One <<x>>', 'YES', '2024-05-01 10:00:00', '{\"top_p\": 1}')",
    )
    pairs = ("scene=title", "user_prompt_template=order", "enabled=live", "model=settings")
    options = [f"--column={pair}" for pair in pairs]
    done = cli("adopt", "--table", "Old texts", "--from", empty_url, "--db", sqlite_url, *options)
    assert "Left out: id." in done.err
    with Registry(sqlite_url) as registry, registry.edit() as repo:
        row = repo.get_active("a")
        assert (row.version, row.model, row.created_at.year) == (1, {"top_p": 1}, 2024)
        assert [m["content"] for m in row.render(x=1).messages] == ["Be kind", "One 1"]


def test_a_table_with_our_name_is_renamed_only_by_agreement(empty_url, cli):
    before = create(empty_url, "prompt_templates")
    adopt = ("adopt", "--table", "prompt_templates", "--db", empty_url)
    assert "greet" in cli(*adopt, "--dry-run").out
    assert "Agree with `--rename-to prompt_templates_old`" in cli(*adopt).err
    assert cli(*adopt, "--rename-to", "kept", "--syntax", "nonsense").code == 1
    assert sql(empty_url, "SELECT * FROM prompt_templates") == before
    assert cli(*adopt, "--rename-to", "kept").code == 0
    assert sql(empty_url, "SELECT * FROM kept") == before
    assert cli("doctor", "--db", empty_url).code == 0
    assert "is a registry's already" in cli(*adopt).err


def test_without_versions_the_newest_row_wins(url, cli):
    sql(
        url,
        "CREATE TABLE texts (id text PRIMARY KEY, name text, content text, created_at timestamp)",
        "INSERT INTO texts VALUES ('f3', 'a', 'Old', '2020-01-01'),"
        " ('07', 'a', 'New', '2024-01-01'), ('9c', 'a', 'Oldest', '2019-01-01')",
    )
    assert "'a' has 3 rows, with no version" in cli("adopt", "--table", "texts", "--db", url).err
    assert sql(url, VERSIONS) == [(1, "Oldest"), (2, "Old"), (3, "New")]


def test_a_prerelease_comes_before_its_release(sqlite_url, cli):
    versions = ("1.0.dev1", "1.0rc1", "1.0", "1.0.1")
    create(sqlite_url, rows=", ".join(f"('a', '{each}', '{each}', true)" for each in versions))
    cli("adopt", "--table", "prompts", "--db", sqlite_url)
    assert sql(sqlite_url, VERSIONS) == list(enumerate(versions, 1))


def test_a_table_is_found_as_its_engine_spells_it(empty_url, cli):
    create(empty_url, "prompt_templates")
    name = "Prompt_Templates" if empty_url.startswith("sqlite") else "public.prompt_templates"
    done = cli("adopt", "--table", name, "--rename-to", "kept", "--db", empty_url)
    assert done.code == 0, done.err


def test_the_advice_for_a_table_of_format_strings_works(sqlite_url, cli):
    create(sqlite_url, rows="('a', '1', '{{{x}}} {y}', true)")
    adopt = ("adopt", "--table", "prompts", "--db", sqlite_url)
    assert "--syntax format" in cli(*adopt, "--dry-run").err
    assert "warning" not in cli(*adopt, "--syntax", "format").err
    assert "\n{1} 2" in cli("render", "a", "-v", "x=1", "-v", "y=2", "--db", sqlite_url).out


def test_an_old_slip_and_an_unfilled_placeholder_are_reported(sqlite_url, cli):
    create(sqlite_url, rows="('a', '1', '<<#oops>>', false), ('a', '2', '{x}', true)")
    warnings = cli("adopt", "--table", "prompts", "--db", sqlite_url).err
    assert "kept as literal text" in warnings
    assert "holds {x}, which stays as text" in warnings
    assert sql(sqlite_url, VERSIONS) == [(1, "<<#oops>>"), (2, "{x}")]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("('a', '1', 'A', 'maybe')", [], "prompts, row 'a', version '1': is_active is 'maybe'"),
        ("('a:b', '1', 'A', true)", [], "'a:b' cannot be a scene name"),
        ("('a', '1', '<<#if x>>', true)", [], "Scene 'a@1'"),
        ("('a', '1', 'A', true)", ["--column", "name=scene"], "Write --column FIELD=COLUMN"),
        ("('a', '1', 'A', true)", ["--column", "scene=nam"], "has no column 'nam'"),
        ("('a', '1', 'A', true)", ["--column", "scene="], "which column holds the scene"),
        ("('a', '1', 'A', true)", ["--table", "promts"], "Did you mean 'prompts'"),
        ("('a', '1', 'A', true)", ["--rename-to", "x"], "No table is in the way"),
    ],
)
def test_a_refusal_takes_nothing(sqlite_url, cli, row, options, message):
    create(sqlite_url, rows=f"('fine', '1', 'Fine', true), {row}")
    refused = cli("adopt", "--table", "prompts", "--db", sqlite_url, *options)
    assert (refused.code, message in refused.err) == (1, True), refused.err
    assert sql(sqlite_url, VERSIONS) == []


@pytest.mark.parametrize(
    ("column", "live", "other"),
    [
        ("status", "'Published'", "'draft'"),
        ("deleted_at", "NULL", "'2025-01-01 10:00'"),
        ("is_archived", "'0'", "'1'"),
    ],
)
def test_a_draft_or_a_deleted_row_is_not_made_live(url, registry, cli, column, live, other):
    sql(
        url,
        f"CREATE TABLE prompts (name text, version integer, content text, {column} text)",
        f"INSERT INTO prompts VALUES ('a', 1, 'Live', {live}), ('a', 2, 'Not', {other}),"
        f" ('b', 1, 'Not', {other})",
    )
    assert cli("adopt", "--table", "prompts", "--db", url).code == 0
    assert [(info.scene, info.version) for info in registry.snapshot().scenes()] == [
        ("a", 1),
        ("b", None),
    ]


@pytest.mark.parametrize(
    ("column", "way_out"), [("status", "status="), ("environment", "enabled=")]
)
def test_a_mark_that_cannot_be_read_is_asked_about(url, registry, cli, column, way_out):
    sql(
        url,
        f"CREATE TABLE prompts (name text, content text, {column} text)",
        "INSERT INTO prompts VALUES ('a', 'Hi', 'blue')",
    )
    adopt = ("adopt", "--table", "prompts", "--db", url)
    assert cli(*adopt).err.strip().endswith(f"--column {way_out}")
    assert registry.snapshot().scenes() == []
    assert cli(*adopt, "--column", way_out).code == 0


@pytest.fixture
def copies(url):
    sql(
        url,
        "CREATE TABLE prompts (name text, version text, content text, is_active boolean)",
        "INSERT INTO prompts VALUES ('router', '1', 'Own', false), ('router', '2', 'Pick', true),"
        " ('select', '1', 'Pick', true)",
    )
    return ("adopt", "--table", "prompts", "--db", url)


def test_an_adopted_copy_becomes_an_alias_and_keeps_its_history(
    url, registry, copies, cli, tmp_path
):
    assert "`scenebook alias router select --replace`" in cli(*copies).err
    (tmp_path / "select.md").write_text("---\naliases: [router]\n---\nPick")
    assert "`scenebook alias router select --replace`" in cli("seed", tmp_path, "--db", url).err
    replacing = ("alias", "router", "select", "--db", url)
    assert "`scenebook alias router select --replace`" in cli(*replacing).err
    with registry.edit() as repo:
        repo.set_label("router@1", "old")
    assert "the labels 'old'" in cli(*replacing, "--replace").err
    with registry.edit() as repo:
        repo.remove_label("router", "old")
        repo.publish("pinned", user_prompt_template="<<#include router@2>>")
    assert "would break 'pinned@1'" in cli(*replacing, "--replace").err
    cli("disable", "pinned", "--db", url)

    assert cli(*replacing, "--replace").code == 0
    assert registry.render("router").ref == "select@1"
    assert registry.snapshot(at=1).render("router@1").user == "Own"
    assert "created v2" in cli("history", "router", "--db", url).out
    assert cli("undo", "--db", url).code == 0
    assert (registry.render("router").ref, registry.render("router@1").user) == ("router@2", "Own")
    with registry.edit() as repo:
        repo.set_alias("router", "select", replace=True)
    assert registry.render("router").ref == "select@1"


def test_a_copy_is_adopted_as_an_alias(url, registry, copies, cli):
    assert "Did you mean 'select'" in cli(*copies, "--alias", "router=selec").err
    for dry_run in (["--dry-run"], []):
        done = cli(*copies, "--alias", "router=select", "--json", *dry_run).json
        assert [each["result"] for each in done["scenes"]] == ["alias", "created"]
    assert registry.render("router").ref == "select@1"
    kept = "SELECT user_prompt_template FROM prompt_deleted ORDER BY version"
    assert sql(url, kept) == [("Own",), ("Pick",)]
    assert "keep it with --alias router=select" in cli(*copies).err
    assert cli(*copies, "--alias", "router=select").code == 0
    assert [cli(name, "--db", url).code for name in ("undo", "doctor")] == [0, 0]
