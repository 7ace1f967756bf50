import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import Registry
from scenebook.migrate.python_source import call, docstring_text
from tests.migrate.host import Host
from tests.support import write_files

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text("a'\"\\\n\r\t北{"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@pytest.fixture
def host(tmp_path, new_database, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Host(tmp_path, new_database("sqlite", tables=False))


@pytest.fixture
def migrate(host, cli):
    def run(files, *options):
        write_files(host.folder / "prompts", files)
        return cli("migration", "prompts", "-m", 'Say "hi" in C:\\new"""', *options)

    return run


def test_what_is_included_is_published_first(host, migrate):
    files = {
        "a.md": "<<#include b>>",
        "m.md": "---\naliases: [b]\n---\n<<#include z>>",
        "z.md": "Z",
    }
    assert migrate(files, "--json").json["changes"] == ["z", "m", "b", "a"]
    host.upgrade()
    with Registry(host.url) as registry:
        assert registry.render("a").user == "Z"
    host.downgrade("base")
    assert [host.active(name) for name in "abmz"] == [None] * 4
    host.upgrade()
    assert migrate({"z.md": "<<#include a>>", "a.md": "A"}, "--json").json["changes"] == ["a", "z"]
    host.upgrade()


def test_what_a_pinned_include_needs_is_published_first(host, migrate):
    done = migrate({"a.md": "<<#include y@1>> <<#include z@latest>>", "y.md": "Y", "z.md": "Z"})
    assert "'a' includes 'y@1'. A revision carries neither labels nor version numbers" in done.err
    assert "z@latest" not in done.err
    host.upgrade()
    assert migrate({"y.md": "More <<#include y@1>>"}).code == 0
    host.upgrade()


def test_a_file_that_was_tried_out_in_the_database_still_ships(host, migrate, cli):
    migrate({"greet.md": "A"})
    host.upgrade()
    files = {"greet.md": "---\naliases: [hi]\n---\nB <<name>>", "new.md": "N"}
    for file in files:
        path = write_files(host.folder / "prompts", files) / file
        assert cli("publish", str(path), "--allow-breaking", "--db", host.url).code == 0
    assert "would newly require 'name'" in migrate({}).err
    assert migrate({}, "--allow-breaking", "--json").json["changes"] == ["greet", "new", "hi"]
    host.upgrade()
    assert "nothing was written" in migrate({}).err


def test_going_back_to_a_shipped_file_is_not_breaking(host, migrate):
    for text in ("Hi <<name>>", "Hi", "Hi <<name>>"):
        assert migrate({"greet.md": text}, "--json").json["changes"] == ["greet"]
        host.upgrade()


def test_what_a_revision_leaves_alone_is_reported(host, migrate, cli):
    migrate({"greet.md": "---\naliases: [hi, hey]\n---\nA", "old.md": "O", "other.md": "B"})
    host.upgrade()
    (host.folder / "prompts/old.md").unlink()
    cli("alias", "hi", "other", "--db", host.url)
    done = migrate({"greet.md": "---\naliases: [hi]\n---\nA"})
    assert "not in these files, and so left alone: 'hey', 'old'." in done.err
    assert "Replace it with `--force hi`" in done.err
    cli("disable", "old", "--db", host.url)
    assert "left alone: 'hey'." in migrate({}).err


def test_a_url_that_only_env_py_completes_asks_for_the_database(host, migrate):
    ini = host.folder / "alembic.ini"
    ini.write_text(ini.read_text().replace(host.url, "postgresql://%(USER)s:hunter2@db/app"))
    refused = migrate({"greet.md": "A"})
    assert "Name the database with --db" in refused.err
    assert "hunter2" not in refused.err
    assert migrate({}, "--db", host.url).code == 0


def test_a_pending_revision_is_not_written_twice(host, migrate):
    assert migrate({"greet.md": "A"}).code == 0
    again = migrate({})
    assert (again.code, len(list(host.versions.glob("*.py")))) == (1, 1)
    assert "Run `alembic upgrade head` first" in again.err


def test_an_edit_is_replaced_only_by_force(host, migrate):
    migrate({"greet.md": "A", "other.md": "A"})
    host.upgrade()
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Edited")
        repo.publish("other", user_prompt_template="Edited")
    done = migrate({"other.md": "B"})
    assert "'other' was changed in the database, so its file is held back" in done.err
    assert "Replace it with `--force greet`" in done.err
    host.upgrade()
    assert [host.active(), host.active("other")] == ["Edited", "Edited"]
    assert "nothing was written" in migrate({}).err
    forced = migrate({}, "--force", "greet", "--force", "other", "--json")
    assert forced.json["changes"] == ["greet", "other"]
    host.upgrade()
    assert [host.active(), host.active("other")] == ["A", "B"]


@pytest.mark.parametrize("together", [True, False])
def test_a_variant_is_shipped_though_the_base_that_it_needs_is_held(host, migrate, together):
    migrate({"greet.md": "A"})
    host.upgrade()
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Edited")
    files = {"greet.md": "---\nvariables: {tone: {default: warm}}\n---\n<<tone>>"}
    if not together:
        migrate(files)
        host.upgrade()
    done = migrate(files | {"greet[t=1].md": "---\nextends: true\n---\nBe <<tone>>"}, "--json")
    assert done.json["changes"] == ["greet"] * together + ["greet[t=1]"]
    host.upgrade()
    assert [host.active(), host.active("greet[t=1]")] == ["Edited", None]


def test_a_held_revision_does_not_claim_to_end_a_rollout(host, migrate, caplog):
    migrate({"greet.md": "A"})
    host.upgrade()
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Candidate", activate=False)
        repo.set_rollout("greet@2", 10)
    said = migrate({"greet.md": "B"}).err
    host.upgrade()
    assert "'greet' has a rollout" in said and "ends the rollout" not in said + caplog.text
    said = migrate({}, "--force", "greet").err
    host.upgrade()
    assert "ends the rollout" in said and "ends the rollout" in caplog.text


def test_refusals_write_nothing(host, migrate):
    assert "greet.md:1" in migrate({"greet.md": "<<#if x>>"}).err
    assert "There is no 'other.ini'" in migrate({"greet.md": "A"}, "-c", "other.ini").err
    assert migrate({}, "-m", " ").code == 2
    template = host.folder / "db/script.py.mako"
    template.write_text(template.read_text().replace('${imports if imports else ""}', ""))
    assert "must print ${imports}" in migrate({}).err
    assert list(host.versions.glob("*.py")) == []


def test_several_heads_need_a_choice(host, migrate):
    for name in "ab":
        write_files(host.versions, {f"{name}.py": f"revision = {name!r}\ndown_revision = None"})
    assert "Choose one with --head" in migrate({"greet.md": "A"}).err
    assert (
        "down_revision = 'b'" in (host.folder / migrate({}, "--head", "b").out.strip()).read_text()
    )


@given(st.text(), JSON)
def test_generated_source_evaluates_to_the_values_given(text, value):
    names = {"f": lambda *given, **named: (given, named), "revision": "r"}
    called = eval(call("f", text, keywords={"value": value}), names)
    assert called == ((text,), {"revision": "r", "value": value})
    assert eval(f'"""{docstring_text(text)}"""') == text
