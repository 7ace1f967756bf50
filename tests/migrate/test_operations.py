import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import NullPool, create_engine, inspect

from scenebook import ConflictError, Registry, ScenebookError, StoreError, init_database
from scenebook.features.doctor import examine
from scenebook.migrate import publish_prompt
from scenebook.migrate.literals import literal
from scenebook.store.schema.revisions import script_directory
from tests.migrate.host import AWKWARD, Host, pipe
from tests.support import ROOT, sql, write_files

VERSIONS = "SELECT version, user_prompt_template FROM prompt_templates ORDER BY version"
TEXTS = st.lists(
    st.sampled_from([*AWKWARD, "[U+0009]", "\r\n"]) | st.characters(codec="utf-8", min_codepoint=1)
).map("".join)


@pytest.fixture(params=["sync", "offline"])
def host(request, tmp_path, url):
    return Host(tmp_path, url, request.param)


def edit(host, text, scene="greet"):
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish(scene, user_prompt_template=text)


def seed(host, text):
    (scene,) = init_database(host.url, write_files(host.folder / "prompts", {"greet.md": text}))
    return scene.result


@pytest.mark.parametrize("mode", ["sync", "async", "offline"])
def test_tables_and_awkward_text_arrive_exactly_and_go_again(tmp_path, empty_url, mode):
    content = {"system_prompt": AWKWARD, "description": AWKWARD, "meta": {"z": AWKWARD, "a": 1}}
    host = Host(tmp_path, empty_url, mode)
    host.revision(
        "a",
        "upgrade_prompt_schema('0001')\nop.create_table('after', sa.Column('id', sa.Integer))",
        "downgrade_prompt_schema('base', drop_data=True)\nop.drop_table('after')",
    )
    host.revision("b", f"publish_prompt('问候', revision=revision, **{content!r})", "pass")
    host.revision("c", f"publish_prompt('问候', revision=revision, **{content!r})", "pass")
    host.upgrade()
    init_database(empty_url)
    with Registry(empty_url) as registry, registry.edit() as repo:
        (row,) = repo.versions("问候")
        assert {name: getattr(row, name) for name in content} == content
        assert list(row.meta) == ["z", "a"]
        credits = {(c.release, c.actor, c.note, c.cause) for c in repo.history()}
        assert credits == {(1, "alembic", "Change b", "upgrade b")}
    inspector = inspect(create_engine(empty_url, poolclass=NullPool))
    names = [each["name"] for each in inspector.get_check_constraints("prompt_writer")]
    assert names == ["prompt_writer_has_one_row"]
    host.downgrade("base")
    inspector.clear_cache()
    assert {*inspector.get_table_names(), *inspector.get_view_names()} <= {"alembic_version"}


def test_creating_the_tables_is_harmless_after_init(host):
    edit(host, "Kept")
    host.revision("a", "upgrade_prompt_schema('0001')")
    host.upgrade()
    assert host.active() == "Kept"
    assert sql(host.url, "SELECT * FROM prompt_schema_version") == [("0003",)]


@pytest.mark.parametrize("mode", ["sync", "offline"])
def test_a_foreign_table_is_not_taken_for_ours(tmp_path, empty_url, mode):
    sql(empty_url, "CREATE TABLE prompt_templates (scene text, enabled boolean)")
    host = Host(tmp_path, empty_url, mode)
    host.revision("a", "upgrade_prompt_schema('0001')")
    with pytest.raises((StoreError, AssertionError), match=r"not scenebook's|already exists"):
        host.upgrade()


def test_dropping_stored_prompts_must_be_asked_for(host):
    host.revision("a", "upgrade_prompt_schema('0001')", "downgrade_prompt_schema('base')")
    host.upgrade()
    edit(host, "Kept")
    with pytest.raises(ConflictError, match="-x drop_data=yes"):
        host.downgrade("base")
    assert host.active() == "Kept"
    host.downgrade("base", "drop_data=yes")
    assert not inspect(create_engine(host.url, poolclass=NullPool)).has_table("prompt_templates")


def test_each_downgrade_takes_back_its_own_revision(host):
    for name, text in zip("abcde", "ABAAC", strict=True):
        host.publishing(name, text)
    host.upgrade()
    seen = []
    for name in ("d", "c", "b", "a", "base"):
        host.downgrade(name)
        seen.append(host.active())
    assert seen == ["A", "A", "B", "A", None]
    host.upgrade()
    assert host.active() == "C"
    assert sql(host.url, VERSIONS) == [(1, "A"), (2, "B"), (3, "C")]


def test_a_downgrade_leaves_a_later_edit(host, caplog):
    host.publishing("a", "A")
    host.upgrade()
    edit(host, "Edited")
    host.downgrade("base")
    assert host.active() == "Edited"
    assert "revision a leaves 'greet' alone" in caplog.text + host.printed
    assert [seed(host, "A"), seed(host, "B")] == ["kept", "held"]


def test_a_displaced_edit_comes_back_and_is_still_safe_from_seeds(host, caplog):
    seed(host, "Old")
    edit(host, "Edited")
    host.publishing("a", "New", force=True)
    host.upgrade()
    assert "displaces an edit of 'greet'" in caplog.text + host.printed
    assert host.mode == "offline" or "what 'greet@2' changed.\n  - Edited" in caplog.text
    assert seed(host, "New") == "unchanged"
    host.downgrade("base")
    assert [seed(host, "Old"), seed(host, "New"), host.active()] == ["unchanged", "held", "Edited"]


def holds(host, cli):
    return re.findall(".*held back.*", cli("doctor", "--db", host.url).out)


def test_a_revision_that_lacks_an_edit_is_held_and_reported_until_settled(host, caplog, cli):
    host.publishing("a", "One\nTwo")
    host.upgrade()
    edit(host, "One\nTwo\nEdited")
    host.publishing("b", "Uno\nTwo")
    host.publishing("c", "Eins\nTwo")
    host.upgrade()
    assert host.active() == "One\nTwo\nEdited"
    assert "stored its text of 'greet' as held" in caplog.text + host.printed
    assert "'greet@4', which is held back" in holds(host, cli)[0]
    folder = write_files(host.folder / "prompts", {"greet.md": "Eins\nTwo"})
    (status,) = cli("status", str(folder), "--db", host.url, "--json").json
    assert (status["status"], status["held"]) == ("both", True)

    cli("label", "greet@4", "declined", "--db", host.url)
    assert not holds(host, cli)
    cli("undo", "--db", host.url)
    assert holds(host, cli)

    cli("pull", str(folder), "--db", host.url)
    host.publishing("d", merged := (folder / "greet.md").read_text())
    host.upgrade()
    assert merged == "Eins\nTwo\nEdited"
    if host.mode == "offline":  # SQL cannot see that the text contains the edit
        assert host.active() == "One\nTwo\nEdited"
        edit(host, "Eins\nTwo\nEdited\nAgain")
    assert (host.active().startswith(merged), holds(host, cli)) == (True, [])


def test_a_downgrade_takes_a_hold_back(host, cli):
    host.publishing("a", "A")
    host.upgrade()
    edit(host, "Edited")
    host.publishing("b", "B")
    host.upgrade()
    host.downgrade("a")
    assert (host.active(), holds(host, cli), seed(host, "A")) == ("Edited", [], "unchanged")


def test_steps_that_a_hold_makes_impossible_are_held_too(host, cli):
    def publishing(scene, text):
        return f"publish_prompt({scene!r}, revision=revision, user_prompt_template={text!r})\n"

    first = publishing("rules", "R") + publishing("off", "O") + "set_prompt_alias('old', 'rules')\n"
    host.revision("a", first + publishing("greet", "<<#include old>>"))
    host.upgrade()
    edit(host, "<<#include old>>\nEdited")
    cli("disable", "off", "--db", host.url)
    second = publishing("greet", "<<#include rules>>") + "remove_prompt_alias('old')\n"
    host.revision("b", second + publishing("off", "P") + publishing("new", "<<#include off>>"))
    host.upgrade()
    with Registry(host.url) as registry:
        assert registry.render("greet").user == "R\nEdited"
    assert (host.active("off"), host.active("new"), len(holds(host, cli))) == (None, None, 4)
    for arguments in (["activate", "greet@3"], ["alias", "old", "--remove"]):
        assert cli(*arguments, "--db", host.url).code == 0
    assert len(holds(host, cli)) == 2


def test_a_variant_that_needs_the_held_text_of_its_base_is_held_too(host, cli, tmp_path):
    host.publishing("a", "Hi")
    host.upgrade()
    edit(host, "Edited")
    base = "user_prompt_template='Hi <<tone>>', variables={'tone': {'default': 'warm'}}"
    variant = "user_prompt_template='Yo <<tone>>', meta={'extends': True}"
    steps = [("greet", base), ("greet[t=1]", variant)]
    host.revision(
        "b", "".join(f"publish_prompt({s!r}, revision=revision, {c})\n" for s, c in steps)
    )
    host.upgrade()
    with Registry(host.url) as registry:
        assert registry.render("greet", where={"t": 1}).user == "Edited"
    assert len(holds(host, cli)) == 2
    file = {"greet[t=1].md": "---\nextends: true\n---\nYo <<tone>>"}
    shown = cli("status", write_files(tmp_path / "scenes", file), "--db", host.url).out
    assert "It is held" in shown and "disabled" not in shown


def test_an_alias_that_was_moved_is_held_unless_forced(host, cli):
    for scene in "xyz":
        edit(host, scene, scene)
    host.revision("a", "set_prompt_alias('hi', 'x')")
    host.upgrade()
    cli("alias", "hi", "y", "--db", host.url)
    for name, force, expected in (("b", False, ("y", 1)), ("c", True, ("z", 0))):
        host.revision(name, f"set_prompt_alias('hi', 'z', force={force})")
        host.upgrade()
        assert (host.active("hi"), len(holds(host, cli))) == expected


def test_a_revision_ends_a_rollout_only_by_completing_it(host):
    host.publishing("a", "A")
    host.upgrade()
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Candidate", activate=False)
        repo.set_rollout("greet@2", 10)
    for name, text, expected in (("b", "B", ("A", 1)), ("c", "Candidate", ("Candidate", 0))):
        host.publishing(name, text)
        host.upgrade()
        assert (host.active(), len(sql(host.url, "SELECT * FROM prompt_rollouts"))) == expected


def test_doctor_advises_a_merge_only_for_a_hold_that_needs_one(host):
    def advice(name, text):
        host.publishing(name, text)
        host.upgrade()
        return next(each.detail for each in examine(host.url) if each.check == "seeds")

    assert advice("a", "One\nTwo") == "none held"
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Edited\nTwo", activate=False)
        repo.set_rollout("greet@2", 10)
    assert "because it would end a rollout" in advice("b", "One\nB")
    with Registry(host.url) as registry, registry.edit() as repo:
        repo.activate("greet@2")
    assert "Merge the two with `scenebook pull`" in advice("c", "One\nC")
    merged = "undo no edit. Take it with `scenebook activate greet@5`"
    assert (merged if host.mode == "offline" else "none held") in advice("d", "Edited\nC")


def test_a_held_text_does_not_reach_an_include_of_latest(host):
    edit(host, "Edited")
    edit(host, "<<#include greet@latest>>", "whole")
    host.publishing("a", "New")
    host.upgrade()
    with Registry(host.url) as registry:
        assert registry.render("whole").user == "Edited"


@pytest.mark.parametrize(("before", "result"), [(None, "created"), ("Old", "updated")])
def test_a_seed_after_a_downgrade_is_not_held(host, caplog, before, result):
    if before:
        seed(host, before)
    host.publishing("a", "New")
    host.upgrade()
    host.downgrade("base")
    assert "greet" not in caplog.text + host.printed
    assert [host.active(), seed(host, "Newer"), host.active()] == [before, result, "Newer"]


def test_aliases_move_and_come_back(host):
    edit(host, "A")
    edit(host, "B", "other")
    down = "rollback_prompt('hello', revision=revision)"
    host.revision("a", "set_prompt_alias('hello', 'greet', revision=revision)", down)
    host.revision("b", "set_prompt_alias('hello', 'other', revision=revision)", down)
    host.revision("c", "remove_prompt_alias('hello', revision=revision)", down)
    host.revision("d", "set_prompt_alias('hi', 'greet')", "remove_prompt_alias('hi')")
    host.upgrade()
    seen = [host.active("hi"), host.active("hello")]
    for name in ("b", "a", "base"):
        host.downgrade(name)
        seen.append(host.active("hello"))
    assert [*seen, host.active("hi")] == ["A", None, "B", "A", None, None]


def test_a_revision_is_one_release_and_claims_no_later_change(host):
    up = "for name in 'xy':\n    publish_prompt(name, revision=revision, system_prompt=name)"
    host.revision("a", up)
    host.upgrade()
    sql(host.url, "UPDATE prompt_templates SET enabled = false WHERE scene = 'x'")
    releases = sql(host.url, "SELECT DISTINCT release, cause FROM prompt_history ORDER BY 1")
    assert releases == [(1, "upgrade a"), (2, None)]


def test_a_downgrade_does_not_disable_what_an_edit_includes(tmp_path, url, caplog):
    host = Host(tmp_path, url)
    host.publishing("a", "Rules")
    host.upgrade()
    edit(host, "<<#include greet>>", "other")
    host.downgrade("base")
    assert host.active() == "Rules"
    assert "This would break 'other@1'" in caplog.text


def test_a_failed_revision_publishes_nothing(tmp_path, url):
    host = Host(tmp_path, url)
    host.revision("a", "publish_prompt('greet', revision=revision, system_prompt='A')\n1 / 0")
    with pytest.raises(ZeroDivisionError):
        host.upgrade()
    assert sql(url, VERSIONS) == []
    assert sql(url, "SELECT release, cause FROM prompt_writer") == [(None, None)]


@pytest.mark.parametrize(
    ("mode", "call", "message"),
    [
        ("offline", "publish_prompt('g', revision='a', system_prompt='<<#if x>>')", "'g'.*line 1"),
        ("offline", "publish_prompt('g', revision='a', output_schema={'type': 1})", "schema"),
        ("offline", "publish_prompt('g@2', revision='a')", "cannot be a scene name"),
        ("offline", "rollback_prompt('g', revision=None)", "as revision=revision"),
        ("offline", "upgrade_prompt_schema(revision)", "no revision 'a'. Name one of"),
        ("sync", "publish_prompt('g', revision='a', system_prompt='<<#include x>>')", "include"),
        ("sync", "set_prompt_alias('a', 'nowhere')", "no scene 'nowhere'"),
    ],
)
def test_refusals(tmp_path, sqlite_url, mode, call, message):
    host = Host(tmp_path, sqlite_url, mode)
    host.revision("a", call)
    with pytest.raises(ScenebookError, match=message):
        host.upgrade()


def test_missing_tables_and_missing_alembic_are_explained(tmp_path, empty_url, monkeypatch):
    host = Host(tmp_path, empty_url)
    host.publishing("a", "A")
    with pytest.raises(StoreError, match=r'Call upgrade_prompt_schema\("0003"\) first'):
        host.upgrade()
    monkeypatch.setattr("alembic.op._proxy", None)  # Alembic leaves it set after a failure
    with pytest.raises(ScenebookError, match="only in the upgrade"):
        publish_prompt("greet", revision="a")


def test_the_registry_s_own_history_can_hold_prompts(tmp_path, empty_url, cli, monkeypatch):
    shutil.copytree(ROOT / "migrations", tmp_path / "migrations")
    shutil.copy(ROOT / "alembic.ini", tmp_path)
    write_files(tmp_path, {"prompts/greet.md": "Hello"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEBOOK_URL", empty_url)
    written = tmp_path / cli("migration", "prompts", "-m", "Greet").out.strip()
    assert "upgrade_prompt_schema" not in written.read_text()
    monkeypatch.setattr("scenebook.store.schema.revisions.MIGRATIONS", tmp_path / "migrations")
    monkeypatch.setattr(
        "scenebook.store.schema.revisions.script_directory", script_directory.__wrapped__
    )
    config = Config()
    config.set_main_option("script_location", "migrations")
    command.upgrade(config, "head")
    assert sql(empty_url, "SELECT scene FROM active_prompts") == [("greet",)]
    assert cli("doctor").code == 0
    assert "nothing was written" in cli("migration", "prompts", "-m", "Again").err
    command.downgrade(config, "-1")
    assert sql(empty_url, "SELECT scene FROM active_prompts") == []

    # One written before 0002 existed is on a branch of its own.
    command.downgrade(config, "0001")
    written.write_text(re.sub(r"(down_revision = .)0003", r"\g<1>0001", written.read_text()) + "\n")
    command.upgrade(config, written.name.partition("_")[0])
    for arguments, said in (((), "0001 to 0003"), (("--to", "0001"), "0003 to 0001")):
        assert said in cli("init", *arguments).err
        assert sql(empty_url, "SELECT scene FROM active_prompts") == [("greet",)]
        assert cli("doctor").code == 0


@given(TEXTS, st.booleans())
def test_any_text_survives_as_an_sqlite_literal(text, ascii_only):
    written = literal(text, "sqlite", ascii_only=ascii_only)
    assert written.replace("\n", "").isprintable()
    with closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT {written}").fetchone() == (text,)


def test_long_and_escaped_literals_survive_the_real_client(url):
    dialect = "sqlite" if url.startswith("sqlite") else "postgresql"
    texts = [AWKWARD * 5000, "[U+0009]\t", "\\", "", AWKWARD]
    values = (literal(text, dialect, ascii_only=n == 4) for n, text in enumerate(texts))
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    pipe(url, f"CREATE TABLE t (n int, text text); INSERT INTO t VALUES {rows};")
    assert [text for (text,) in sql(url, "SELECT text FROM t ORDER BY n")] == texts
