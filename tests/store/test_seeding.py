"""Each row of the seeding table, and what surrounds it."""

import shutil

import pytest

from scenebook import (
    BreakingChangeError,
    Registry,
    ScenebookError,
    SceneDisabledError,
    StoreError,
    TemplateError,
    init_database,
)
from tests.support import history, publish, sql, write_files


@pytest.fixture
def seed(url, tmp_path):
    """`seed(s="text")` seeds a folder of just those files, and gives each scene's result."""

    def run(options=None, **texts):
        shutil.rmtree(tmp_path / "prompts", ignore_errors=True)
        folder = write_files(
            tmp_path / "prompts", {f"{name}.md": text for name, text in texts.items()}
        )
        run.plan = init_database(url, folder, **(options or {}))
        return {each.scene: (each.result, each.version) for each in run.plan}

    return run


def test_a_new_scene_is_created_and_a_second_seed_changes_nothing(url, seed, registry):
    assert seed(s="A") == {"s": ("created", 1)}
    before = history(url)
    assert seed(s="A") == {"s": ("unchanged", 1)}
    assert (history(url), seed.plan.changed, registry.render("s").user) == (before, (), "A")
    assert sql(url, "SELECT DISTINCT cause FROM prompt_history") == [("seed",)]


@pytest.mark.parametrize("since", ["edit", "rollback", "disable"])
def test_the_same_file_leaves_what_an_operator_did(url, seed, registry, since):
    seed(s="A")
    seed(s="B")
    with registry.edit() as repo:
        repo.publish("s", user_prompt_template="E") if since == "edit" else getattr(repo, since)(
            "s"
        )
        repo.set_label("s@1", "stable")
    before = history(url)
    assert seed(s="B") == {"s": ("unchanged", 2)}
    assert history(url) == before


def test_a_changed_file_updates_an_unedited_scene(seed, registry):
    seed(s="A")
    assert seed(s="B") == {"s": ("updated", 2)}
    assert seed.plan.scenes[0].diff == "--- s@1\n+++ s@2\n@@ -1 +1 @@\n-A\n+B\n"
    assert registry.render("s").user == "B"


def test_a_changed_file_that_equals_the_edit_makes_no_version(seed, registry):
    seed(s="A")
    publish(registry, "s", "E")
    assert (seed(s="E"), seed.plan.changed) == ({"s": ("updated", 2)}, ())
    assert seed(s="F") == {"s": ("updated", 3)}


def test_a_changed_file_is_held_behind_an_edit_on_every_run(seed, registry):
    seed(s="A")
    publish(registry, "s", "E")
    for _ in range(2):
        assert (seed(s="B"), seed.plan.held) == ({"s": ("held", 3)}, ("s",))
    assert (registry.render("s").user, registry.render("s@3").user) == ("E", "B")
    with registry.edit() as repo:
        assert repo.scenes()[0].held_version == 3
        repo.activate("s@3")
        assert repo.scenes()[0].held_version is None
    assert seed(s="C") == {"s": ("updated", 4)}


def test_a_scene_that_was_never_seeded_is_held_until_forced(seed, registry):
    publish(registry, "s", "E")
    assert seed(s="A") == {"s": ("held", 2)}
    assert seed({"force": ["s"]}, s="A") == {"s": ("updated", 2)}
    assert seed(s="A") == {"s": ("unchanged", 2)}
    with pytest.raises(ScenebookError, match="Cannot force 'other'"):
        seed({"force": ["other"]}, s="A")


def test_a_disabled_scene_stays_disabled_when_its_file_changes(seed, registry):
    seed(s="A")
    with registry.edit() as repo:
        repo.disable("s")
    assert seed(s="B") == {"s": ("held", 2)}
    with pytest.raises(SceneDisabledError):
        registry.render("s")


def test_reverting_a_file_brings_its_old_version_back(seed):
    seed(s="<<a>>")
    seed(s="B")
    assert seed(s="<<a>>") == {"s": ("updated", 1)}


def test_a_scene_whose_file_is_gone_is_reported_and_left(url, seed, registry):
    init_database(url, "pack:vtuber")
    seed(s="A", t="B")
    assert seed(s="A") == {"s": ("unchanged", 1), "t": ("missing", 1)}
    assert registry.render("t").user == "B"


def test_a_scene_deleted_outright_is_created_again(url, seed):
    seed(s="A")
    sql(url, "DELETE FROM prompt_templates")
    assert seed(s="A") == {"s": ("created", 2)}


def test_an_alias_moves_with_the_files_but_not_against_an_operator(seed, registry):
    aliased = "---\naliases: [a]\n---\nx"
    seed(s=aliased, t="x", u="x")
    seed(s="x", t=aliased, u="x")
    assert registry.get("a").scene == "t"
    with registry.edit() as repo:
        repo.set_alias("a", "u")
    seed(s="x", t=aliased, u="x")
    assert seed.plan.aliases[0].result == "unchanged"
    seed(s=aliased, t="x", u="x")
    assert (seed.plan.held, registry.get("a").scene) == (("a",), "u")
    seed({"force": ["a"]}, s=aliased, t="x", u="x")
    assert registry.get("a").scene == "s"


def test_every_bad_file_is_listed_and_nothing_changes(url, seed):
    with pytest.raises(TemplateError) as refused:
        seed(good="x", open="\n\n<<#if x>>", yaml="---\na: [\n---\nx", include="<<#include nope>>")
    assert len(refused.value.problems) == 3
    assert "open.md:3:1" in str(refused.value)
    assert history(url) == []


def test_a_breaking_file_needs_leave(seed):
    seed(s="<<#include rules>>", rules="x")
    with pytest.raises(BreakingChangeError, match="'s' would newly require 'tone'"):
        seed(s="<<#include rules>>", rules="<<tone>>")
    assert seed({"allow_breaking": True}, s="<<#include rules>>", rules="<<tone>>")["rules"] == (
        "updated",
        2,
    )


def test_line_ends_and_a_byte_order_mark_make_no_version(seed):
    text = "---\ndescription: d\n---\n<<#system>>\na\nb\n<<#user>>\nc\n"
    seed(s=text)
    assert seed(s="\ufeff" + text.replace("\n", "\r\n")) == {"s": ("unchanged", 1)}


def test_placeholders_of_another_syntax_are_warned_of(seed, registry):
    seed(s="Hi {{name}}")
    assert "s.md:1:4" in seed.plan.warnings[0]
    seed({"syntax": "braces"}, s="Hi", t="Hi {{name}}")
    assert (seed.plan.warnings, registry.render("t", name="a").user) == ((), "Hi a")


def test_a_dry_run_gives_the_plan_of_the_real_run(url, seed):
    seed(s="A")
    before = history(url)
    seed({"dry_run": True}, s="B", t="C")
    planned = seed.plan
    assert history(url) == before
    seed(s="B", t="C")
    assert seed.plan == planned


def test_a_dry_run_or_a_bad_file_creates_no_tables(empty_url, tmp_path):
    assert len(init_database(empty_url, "pack:conversation", dry_run=True).changed) == 9
    with pytest.raises(TemplateError):
        init_database(empty_url, write_files(tmp_path, {"s.md": "<<#end>>"}))
    with Registry(empty_url) as registry, pytest.raises(StoreError, match="scenebook init"):
        registry.render("normal")


def test_more_scenes_than_are_read_one_by_one(seed, registry):
    texts = {f"s{number}": f"text {number}" for number in range(300)}
    seed(**texts)
    assert registry.render("s7").user == "text 7"
    assert set(seed(**dict.fromkeys(texts, "new")).values()) == {("updated", 2)}
    assert registry.render("s299").ref == "s299@2"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pack:conversaton", "Did you mean 'pack:conversation'"),
        ("no/such/folder", "does not exist"),
    ],
)
def test_an_unknown_source_is_named(sqlite_url, source, message):
    with pytest.raises(ScenebookError, match=message):
        init_database(sqlite_url, source)


def test_two_sources_that_disagree_on_a_scene_are_refused(sqlite_url):
    with pytest.raises(TemplateError, match="'normal' is also in"):
        init_database(sqlite_url, "pack:conversation", "pack:conversation-en")


def test_moving_an_alias_to_a_scene_that_needs_more_is_breaking(seed):
    header = "---\naliases: [a]\n---\n"
    seed(old=header + "x")
    with pytest.raises(BreakingChangeError, match="'a' would newly require 'tone'"):
        seed(old="x", new=header + "<<tone>>")


def test_a_seed_ends_a_rollout_only_by_force_or_by_completing_it(seed, registry):
    def roll_out(text):
        with registry.edit() as repo:
            repo.set_rollout(repo.publish("s", user_prompt_template=text, activate=False).ref, 10)

    seed(s="A")
    roll_out("Candidate")
    for _ in range(2):
        assert seed(s="---\ndescription: New\n---\nA") == {"s": ("held", 3)}
    assert "has a rollout" in seed.plan.scenes[0].reason
    assert seed(s="Candidate") == {"s": ("updated", 2)}
    roll_out("Next")
    assert seed({"force": ["s"]}, s="B") == {"s": ("updated", 5)}
    assert seed.plan.warnings == ("This ends the rollout of 's@4'.",)


@pytest.mark.parametrize("by_sql", [False, True])
def test_a_hold_that_was_settled_stays_settled(url, seed, registry, by_sql):
    seed(s="A")
    publish(registry, "s", "E")
    seed(s="B")
    if by_sql:
        sql(url, "UPDATE prompt_templates SET enabled = true WHERE version = 3")
    else:
        with registry.edit() as repo:
            repo.activate("s@3")
    publish(registry, "s", "F")
    with registry.edit() as repo:
        assert repo.scenes()[0].held_version is None
    assert seed(s="B") == {"s": ("unchanged", 3)}
    for _ in range(2):  # an older version's past does not settle a new hold
        assert seed(s="A") == {"s": ("held", 1)}


def test_keep_settles_a_hold_for_the_edit(seed, registry):
    seed(s="A")
    publish(registry, "s", "E")
    assert (seed(s="B"), "--keep s" in seed.plan.scenes[0].reason) == ({"s": ("held", 3)}, True)
    assert seed({"keep": ["s"]}, s="B") == {"s": ("kept", 3)}
    assert (seed(s="B"), registry.render("s").user) == ({"s": ("unchanged", 3)}, "E")
    assert seed(s="C") == {"s": ("held", 4)}


@pytest.mark.parametrize("choice", ["keep", "activate"])
def test_undoing_the_choice_brings_the_hold_back(seed, registry, choice):
    seed(s="A")
    publish(registry, "s", "E")
    seed(s="B")
    if choice == "keep":
        seed({"keep": ["s"]}, s="B")
        assert seed(s="B") == {"s": ("unchanged", 3)}
    with registry.edit() as repo:
        if choice == "activate":
            repo.activate("s@3")
        assert repo.scenes()[0].held_version is None
    with registry.edit() as repo:
        repo.undo()
    assert (seed(s="B"), registry.render("s").user) == ({"s": ("held", 3)}, "E")


def test_a_hold_ends_when_the_active_version_contains_the_change(seed, registry):
    seed(s="One\nTwo")
    publish(registry, "s", "One\nZwei")
    assert seed(s="Eins\nTwo") == {"s": ("held", 3)}
    publish(registry, "s", "Eins\nZwei")
    assert seed(s="Eins\nTwo") == {"s": ("unchanged", 3)}


@pytest.mark.parametrize(
    ("file", "result"), [("One\nZwei\nThree\nMine", "held"), ("One\nDos\nThree", "updated")]
)
def test_a_file_with_part_of_an_edit_that_was_rolled_back_is_held(seed, registry, file, result):
    seed(s="One\nTwo\nThree")
    publish(registry, "s", "One\nZwei\nThree\nFour")
    with registry.edit() as repo:
        repo.rollback("s")
    assert seed(s=file) == {"s": (result, 3)}


def test_force_shows_the_lines_that_it_replaces(seed, registry):
    seed(s="One")
    publish(registry, "s", "One\nEdit")
    seed({"force": ["s"]}, s="Eins")
    assert seed.plan.warnings == ("The file of 's' lacks what 's@2' changed.\n  - Edit",)


def test_a_variant_s_edit_can_be_kept_twice(seed, registry):
    seed(**{"s": "Base", "s[locale=de]": "A"})
    publish(registry, "s[locale=de]", "E")
    for text in ("B", "C"):
        plan = seed({"keep": ["s[locale=de]"]}, **{"s": "Base", "s[locale=de]": text})
        assert plan["s[locale=de]"][0] == "kept"


def aliased(alias, text):
    return f"---\naliases: [{alias}]\n---\n{text}"


def test_a_scene_can_trade_names_with_its_alias_and_back(url, seed, registry):
    def served():
        return [registry.get(ref).ref for ref in ("old", "new", "old@1", "new@stable")]

    seed(old=aliased("new", "A"))
    seed(old=aliased("new", "B"))
    with registry.edit() as repo:
        repo.set_label("old@1", "stable")
    before = served()
    with pytest.raises(BreakingChangeError, match="'new', 'old' would newly require"):
        seed(new=aliased("old", "<<x>>"))
    assert seed(new=aliased("old", "C")) == {"new": ("updated", 3)}
    assert served() == ["new@3", "new@3", "new@1", "new@1"]
    assert seed(new=aliased("old", "C")) == {"new": ("unchanged", 3)}
    with registry.edit() as repo:
        repo.undo()
    assert (seed(new=aliased("old", "C")), served()) == ({"new": ("held", None)}, before)
    with registry.edit() as repo:
        repo.undo()
    seed(old=aliased("new", "B"))  # an older build
    assert served() == before


def test_a_rename_with_the_same_text_is_not_called_unchanged(seed):
    seed(old=aliased("new", "A"))
    assert seed(old="A", new="A") == {"new": ("created", 1), "old": ("unchanged", 1)}
    assert seed.plan.changed == ("new",)
    assert seed(old="A", new="A")["new"] == ("unchanged", 1)


def test_a_scene_renamed_to_its_alias_keeps_an_edit(seed, registry):
    seed(old=aliased("new", "A"))
    publish(registry, "old", "E")
    assert seed(new="B") == {"new": ("held", 3), "old": ("missing", 1)}
    assert registry.render("new").user == registry.render("old").user == "E"


def test_an_alias_made_in_the_database_gives_way_only_when_forced(seed, registry):
    seed(s="A")
    with registry.edit() as repo:
        repo.set_alias("t", "s")
    assert seed(s="A", t="B")["t"] == ("held", None)
    assert registry.get("t").scene == "s"
    seed({"force": ["t"]}, s="A", t="B")
    assert registry.render("t").user == "B"


def test_one_source_does_not_replace_the_scene_of_another(url, registry, tmp_path):
    files = {"sales/refund.md": "Sales", "support/refund.md": "Support", "moved/refund.md": "Sales"}
    write_files(tmp_path, files)
    init_database(url, tmp_path / "sales")
    for other in ("support", "support/refund.md"):
        (held,) = init_database(url, tmp_path / other)
        assert held.result == "held" and "'sales'" in held.reason
    assert "'support'" in init_database(url, tmp_path / "support").scenes[0].reason
    assert init_database(url, tmp_path / "sales").held == ()
    init_database(url, tmp_path / "moved")
    write_files(tmp_path, {"moved/refund.md": "Moved"})
    init_database(url, tmp_path / "moved")
    assert registry.render("refund").user == "Moved"


def test_files_may_replace_the_scene_of_a_pack_but_not_the_reverse(url, seed, registry):
    init_database(url, "pack:conversation")
    assert seed(normal="Ours") == {"normal": ("updated", 2)}
    assert init_database(url, "pack:conversation").held == ("normal",)


def test_two_folders_of_one_name_are_noticed_and_told_apart(url, tmp_path):
    files = ["a/prompts/refund.md", "a/prompts/x.md", "a/prompts/y.md", "b/prompts/refund.md"]
    write_files(tmp_path, {name: name for name in [*files, "b/prompts/z.md"]})
    init_database(url, tmp_path / "a/prompts")
    assert "--source" in init_database(url, tmp_path / "b/prompts", dry_run=True).warnings[0]
    plan = init_database(url, tmp_path / "b/prompts", source="billing")
    assert (plan.held, plan.warnings, len(plan.scenes)) == (("refund",), (), 2)


@pytest.mark.parametrize("command", ["publish", "seed"])
def test_a_lone_file_has_the_name_that_it_has_in_its_seeded_folder(
    url, seed, registry, cli, tmp_path, command
):
    seed(refund="General")
    write_files(tmp_path, {"prompts/sales/refund.md": "Sales", "elsewhere/refund.md": "Other"})
    done = cli(command, tmp_path / "prompts/sales/refund.md", "--db", url)
    assert (done.code, done.err.count("warning")) == (0, 0)
    assert (
        "was seeded from 'prompts'"
        in cli(command, tmp_path / "elsewhere/refund.md", "--db", url).err
    )
    assert [registry.render(name).user for name in ("refund", "sales/refund")] == [
        "General",
        "Sales",
    ]


def test_a_second_sheet_does_not_replace_the_scene_of_the_first(url, registry, cli, tmp_path):
    for name in ("sales", "support"):
        write_files(tmp_path, {f"{name}.csv": f"name,prompt\nrefund,{name}\n"})
        done = cli("import", tmp_path / f"{name}.csv", "--db", url)
    assert "sales.csv" in done.err and "support.csv" in done.err
    assert registry.render("refund").user == "sales"


def test_a_deleted_file_is_noticed_when_its_scene_came_from_a_migration(url, seed):
    seed(s="A", t="B")
    sql(
        url,
        "UPDATE prompt_seeds SET source = NULL",
        "INSERT INTO prompt_migrations (revision, scene, version, seeded_held)"
        " VALUES ('r1', 's', 1, false), ('r1', 't', 1, false)",
    )
    assert seed({"dry_run": True}, s="A") == {"s": ("unchanged", 1), "t": ("missing", 1)}


def test_the_alias_of_another_source_is_left_alone(url, registry, tmp_path):
    write_files(tmp_path, {"a/s.md": aliased("hello", "A"), "b/hello.md": "B"})
    init_database(url, tmp_path / "a")
    assert init_database(url, tmp_path / "b").held == ("hello",)
    assert (init_database(url, tmp_path / "a").held, registry.get("hello").scene) == ((), "s")


def test_a_lone_file_is_placed_in_a_folder_that_was_given_another_name(
    url, registry, cli, tmp_path
):
    folder = write_files(tmp_path / "prompts", {"refund.md": "General"})
    init_database(url, folder, source="shop")
    write_files(folder, {"sales/refund.md": "Sales", "refund.md": "Edited"})
    init_database(url, folder / "sales/refund.md", source="shop")
    assert cli("publish", folder / "refund.md", "--db", url).code == 0
    assert [registry.render(name).user for name in ("refund", "sales/refund")] == [
        "Edited",
        "Sales",
    ]


def test_an_includer_of_latest_gets_what_the_seed_reports_as_live(seed, registry):
    top = "<<#include s@latest>>"
    for text in "ABA":
        seed(top=top, s=text)
        assert registry.render("top").user == text
    publish(registry, "s", "E")
    for _ in range(2):
        assert seed(top=top, s="C")["s"] == ("held", 5)
        assert (registry.render("top").user, registry.get("s@latest").version) == ("E", 6)


@pytest.mark.parametrize(
    "file",
    ["---\nvariables: {key: {default: hunter2}}\n---\n<<key>>", "Key: sk-0123456789abcdefghij{}"],
)
def test_a_purged_secret_is_not_seeded_again_wherever_it_stood(seed, registry, file):
    seed(s=file)
    publish(registry, "s", "<<key>>", variables={"key": {"default": "none"}})
    with registry.edit() as repo:
        repo.purge("s@1")
    assert seed(s=file.replace("{}", "!")) == {"s": ("held", None)}
