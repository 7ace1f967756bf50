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


def test_a_pending_revision_is_not_written_twice(host, migrate):
    assert migrate({"greet.md": "A"}).code == 0
    again = migrate({})
    assert (again.code, len(list(host.versions.glob("*.py")))) == (1, 1)
    assert "Run `alembic upgrade head` first" in again.err


def test_an_edit_is_replaced_only_by_a_changed_file_or_by_force(host, migrate):
    migrate({"greet.md": "A", "other.md": "A"})
    host.upgrade()
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Edited")
        repo.publish("other", user_prompt_template="Edited")
    done = migrate({"other.md": "B"})
    assert "'other' was changed in the database, and this revision replaces" in done.err
    assert "Replace it with `--force greet`" in done.err
    host.upgrade()
    assert [host.active(), host.active("other")] == ["Edited", "B"]
    assert migrate({}, "--force", "greet", "--json").json["changes"] == ["greet"]


def test_refusals_write_nothing(host, migrate):
    assert "greet.md:1" in migrate({"greet.md": "<<#if x>>"}).err
    assert "There is no 'other.ini'" in migrate({"greet.md": "A"}, "-c", "other.ini").err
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
