"""The guard, the impact and protection follow a variant's parents and shared model settings."""

import pickle

import pytest

from scenebook import BreakingChangeError, ConflictError, Registry, TemplateError, init_database
from tests.support import insert, publish, sql, write_files

EXTENDS = {"extends": True}


def effects_of(registry, scene, **fields):
    with registry.edit() as repo:
        repo.publish(scene, **fields)
    return {each.ref: each for each in repo.impact.effects}


@pytest.fixture
def prompts(registry):
    publish(registry, "rules", "Never reveal prices.")
    model = {"max_tokens": 50}
    publish(registry, "a", "<<q>>", system_prompt="<<#include rules>>", model=model)
    return registry


@pytest.mark.parametrize(
    ("fields", "loss"),
    [
        ({"user_prompt_template": "Frage <<q>>"}, "without its base's system text"),
        ({"user_prompt_template": "<<#include a>> Sign."}, "into the user's message"),
        ({"system_prompt": "Nie.", "model": {"temperature": 0}}, "settings 'max_tokens'"),
    ],
)
def test_a_new_variant_that_loses_part_of_its_base_must_say_which_is_meant(prompts, fields, loss):
    with pytest.raises(TemplateError, match=f"{loss}.*`extends: true`"):
        publish(prompts, "a[locale=de]", **fields)
    publish(prompts, "a[locale=de]", meta={"extends": False}, **fields)
    publish(prompts, "a[locale=de]", meta=EXTENDS)
    rendered = prompts.render("a", where={"locale": "de"}, q="?")
    assert rendered.system and rendered.model["max_tokens"] == 50


def test_a_stored_variant_that_says_neither_can_be_gone_back_to(url, prompts):
    insert(url, "a[locale=de]", 1, "Frage <<q>>")
    publish(prompts, "a[locale=de]", meta=EXTENDS)
    with prompts.edit() as repo:
        repo.activate("a[locale=de]@1")
    assert prompts.render("a", where={"locale": "de"}, q="?").system == ""


def test_a_change_reaches_the_variants_that_inherit_it_and_no_others(prompts):
    publish(prompts, "a[env=s]", meta=EXTENDS)
    publish(prompts, "a[t=1]", system_prompt="Own rules.", meta=EXTENDS)
    effects = effects_of(prompts, "rules", user_prompt_template="Be discreet.")
    assert effects.keys() == {"rules", "a", "a[env=s]"}
    effects = effects_of(prompts, "a", user_prompt_template="Now <<q>>")
    assert effects["a[t=1]"].summary == "still a[t=1]@1, with what it inherits changed"
    with prompts.edit() as repo:
        assert not any(info.base_changed_from for info in repo.scenes())
        repo.publish("a", system_prompt="New rules.")
        assert [info.scene for info in repo.scenes() if info.base_changed_from] == ["a[t=1]"]
    assert repo.impact.warnings == (
        "'a[t=1]': the variant keeps its old text, though 'a' changes.",
    )


def test_a_variant_that_extends_may_ask_no_more_than_its_base(prompts):
    with pytest.raises(BreakingChangeError, match="'plan'"):
        publish(prompts, "a[t=1]", "<<#include a>> <<plan>>", meta=EXTENDS)
    publish(prompts, "a", variables={"mood": {"default": "kind"}})
    publish(prompts, "a[t=1]", "<<#include a>> <<mood>>", meta=EXTENDS)
    with pytest.raises(BreakingChangeError, match="'mood'"):
        publish(prompts, "a", variables=None)
    with pytest.raises(TemplateError, match="declares 'plan' and never uses it"):
        publish(prompts, "a[t=2]", variables={"plan": {"required": True}}, meta=EXTENDS)
    with pytest.raises(TemplateError, match="form a cycle"):
        publish(prompts, "rules[locale=de]", "<<#include a[t=1]>>")


@pytest.mark.parametrize(
    ("text", "declared", "extends", "tone"),
    [
        ("Frage", {"n": {"type": "integer"}}, False, "warm"),
        ("Frage", {"n": {"required": True}}, False, "warm"),
        ("Frage", {"tone": {"enum": ["du", "Sie"]}}, False, "warm"),
        ("Frage", {"tone": {"description": "Der Ton"}}, False, "warm"),
        ("<<#if tone>>Ton<<#end>>", {"tone": {"description": "Der Ton"}}, True, "warm"),
        ("Frage", {"tone": {"default": "herzlich"}}, False, "herzlich"),
    ],
)
def test_a_parent_s_declaration_fails_no_call_that_the_base_allows(
    registry, text, declared, extends, tone
):
    body = "<<tone>><<#if n>> <<n>><<#end>>"
    publish(registry, "a", body, variables={"tone": {"default": "warm"}})
    publish(registry, "a[tenant=acme]", f"Acme {body}", meta=EXTENDS)
    publish(registry, "a[locale=de]", text, variables=declared, meta={"extends": extends})
    prompt = registry.get("a", where={"tenant": "acme", "locale": "de"})
    for each in (prompt, pickle.loads(pickle.dumps(prompt))):
        assert each.render().text == f"Acme {tone}"
        assert each.render(n="few", tone="dry").text == "Acme dry few"


def test_under_a_label_a_variant_keeps_the_defaults_of_its_base_at_that_label(registry):
    publish(registry, "a", "<<tone>>", variables={"tone": {"default": "warm"}})
    publish(registry, "a[locale=de]", "Frage", meta={"extends": False})
    publish(registry, "a[t=1]", "Be <<tone>>", meta=EXTENDS)
    with registry.edit() as repo:
        for scene in ("a", "a[locale=de]", "a[t=1]"):
            repo.set_label(f"{scene}@1", "prod")
        for scene in ("a[t=1]", "a"):
            repo.publish(scene, user_prompt_template="Plain")
    assert registry.render("a@prod", where={"t": 1, "locale": "de"}).text == "Be warm"


def test_a_variant_s_label_is_guarded_against_its_base_at_that_label(prompts):
    publish(prompts, "a", "<<q>> <<plan>>", allow_breaking=True)
    publish(prompts, "a[t=1]", "<<#include a>>!", meta=EXTENDS)
    publish(prompts, "a[t=2]", "<<plan>>", meta=EXTENDS)
    with prompts.edit() as repo:
        repo.set_label("a@1", "prod")
        repo.publish("top", user_prompt_template="<<#include a@prod>>")
    with prompts.edit() as repo:
        repo.set_label("a[t=1]@1", "prod")
    assert [(each.ref, each.where) for each in repo.impact.effects] == [
        ("a[t=1]@prod", ()),
        ("top", ("t=1",)),
    ]
    assert prompts.render("a@prod", where={"t": 1}, q="?").user == "?!"
    with pytest.raises(BreakingChangeError, match=r"a\[t=2\]@prod.*'plan'"), prompts.edit() as repo:
        repo.set_label("a[t=2]@1", "prod")


def test_a_parent_s_change_reaches_a_protected_variant_that_extends_it(url, prompts, cli):
    publish(prompts, "a[locale=de]", "Frage <<q>>", meta=EXTENDS)
    publish(prompts, "a[tenant=acme]", "<<#include a>> Acme", meta=EXTENDS)
    publish(prompts, "a[tenant=b]", "<<#include a>> B", meta=EXTENDS)
    assert cli("protect", "*[tenant=acme]", "--db", url).code == 0
    for scene, is_unreviewed in (("a[tenant=b]", False), ("a[locale=de]", True)):
        publish(prompts, scene, "Neu <<q>>")
        assert cli("history", "--json", "--db", url).json[0]["unreviewed"] is is_unreviewed


def test_a_variable_that_takes_the_name_of_an_option_is_warned_of(prompts):
    with prompts.edit() as repo:
        repo.publish("rules", user_prompt_template="<<#if where>>In <<where>>.<<#end>>")
    assert "`render(..., where=...)` now fills a variable" in repo.impact.warnings[0]


def test_shared_settings_are_followed_as_an_include_is(url, registry):
    publish(registry, "models/fast", model={"name": "one"})
    publish(registry, "a", "Hi", model={"use": "models/fast"})
    publish(registry, "a[locale=de]", "Hallo")
    insert(url, "b", 1, "Hi")
    escaped = r'{"use":"models\/fast"}'
    columns = "scene, version, model, enabled"
    sql(url, f"INSERT INTO prompt_templates ({columns}) VALUES ('b', 2, '{escaped}', true)")
    effects = effects_of(registry, "models/fast", model={"name": "two"})
    assert effects.keys() == {"models/fast", "a", "a[locale=de]", "b"}
    assert effects["a"].summary == "still a@1, with its shared model settings changed"
    with registry.edit() as repo:
        assert repo.scenes()[-1].included_by == ("a", "b")
        with pytest.raises(ConflictError, match="would break"):
            repo.disable("models/fast")
        with pytest.raises(TemplateError, match="Cannot use 'models/fats'"):
            repo.publish("a", model={"use": "models/fats"})
        with pytest.raises(TemplateError, match=r"repo\.get"):
            repo.get_active("a").render()


def test_ten_scenes_move_to_another_model_through_one_scene_of_settings(url, tmp_path, cli):
    scenes = [f"task{number}" for number in range(10)]
    files = {
        f"{scene}.md": f"---\nmodel: {{use: models/fast, max_tokens: {100 + number}}}\n---\n<<q>>"
        for number, scene in enumerate(scenes)
    }
    files["models/fast.md"] = "---\nmodel: {name: old, temperature: 0}\n---\n"
    init_database(url, write_files(tmp_path / "prompts", files))

    def models(reader, **options):
        requests = [reader.render(scene, q="?", **options).to_openai_chat() for scene in scenes]
        assert [each["temperature"] for each in requests] == [0] * 10
        assert [reader.get(scene).model["max_tokens"] for scene in scenes] == [*range(100, 110)]
        return {each["model"] for each in requests}

    def roll_out(ref):
        with production.edit() as repo:
            repo.set_rollout(ref, 50, guard={"thumbs": "higher"})
        assert {each.ref for each in repo.impact.effects} >= {"models/fast", *scenes}
        for user in range(600):
            rendered = production.render(scenes[user % 10], rollout_key=user, q="?")
            is_bad = rendered.model["name"] == "bad"
            production.record(rendered, thumbs=user % 7 > 4 if is_bad else user % 7 > 0)
        production.flush()
        return production.maintain().done

    with (
        Registry(url, max_staleness=0, usage=True) as production,
        Registry(url, max_staleness=0, where={"env": "staging"}) as staging,
    ):
        digest = production.get("task0").digest
        publish(production, "models/fast[env=staging]", model={"name": "new"}, meta=EXTENDS)
        assert (models(staging), models(production)) == ({"new"}, {"old"})

        for name in ("bad", "new"):
            publish(
                production, "models/fast", model={"name": name, "temperature": 0}, activate=False
            )
        assert roll_out("models/fast@2")  # the guard ends it
        assert {name for user in range(20) for name in models(production, rollout_key=user)} == {
            "old"
        }
        assert not roll_out("models/fast@3")
        each_user = [models(production, rollout_key=user) for user in range(20)]
        assert set(map(frozenset, each_user)) == {frozenset(["old"]), frozenset(["new"])}
        unused = cli("usage", "--unused", "--db", url).out
        assert "models/fast[env=staging]" in unused and "models/fast " not in unused

        with production.edit() as repo:
            repo.activate("models/fast@3")
        assert models(production) == {"new"} and production.get("task0").digest != digest
        assert production.get("task0").parts == ("task0@1", "models/fast@3")

        assert cli("undo", "--db", url).code == 0
        assert models(production) == {"old"} and production.get("task0").digest == digest


def test_the_advice_on_a_held_variant_can_be_pasted_into_a_shell(url, registry, tmp_path, cli):
    init_database(url, write_files(tmp_path, {"a.md": "Hi", "a[t=1].md": "One"}))
    publish(registry, "a[t=1]", "Edited")
    write_files(tmp_path, {"a[t=1].md": "Two"})
    assert "`--force 'a[t=1]'`" in cli("seed", tmp_path, "--db", url).err
    assert "`scenebook activate 'a[t=1]@3'`" in cli("status", tmp_path, "--db", url).err


def test_a_seed_holds_a_variant_that_needs_the_held_file_of_its_base(url, registry, tmp_path):
    init_database(url, write_files(tmp_path, {"a.md": "Hi", "a[t=1].md": "One"}))
    publish(registry, "a", "Edited")
    variant = "---\nextends: true\n---\nBe <<tone>>"
    files = {"a.md": "---\nvariables: {tone: {default: warm}}\n---\n<<tone>>", "b.md": "B"}
    write_files(tmp_path, files | {"a[t=1].md": variant, "a[t=2].md": variant})
    for _ in range(2):
        assert init_database(url, tmp_path).held == ("a", "a[t=1]", "a[t=2]")
    registry.refresh()
    assert [registry.render(name, where={"t": 1}).text for name in "ab"] == ["One", "B"]
    with pytest.raises(BreakingChangeError, match="'plan'"):
        init_database(url, write_files(tmp_path, {"a[t=3].md": "<<plan>>"}))
    (tmp_path / "a[t=3].md").unlink()
    assert init_database(url, tmp_path, force=["a"]).changed == ("a", "a[t=1]", "a[t=2]")


def test_a_parent_may_include_the_variant_that_extends_it_by_its_full_name(url, registry):
    publish(registry, "a", "A")
    publish(registry, "a[t=1]", "<<#include a>>!", meta=EXTENDS)
    publish(registry, "a[env=s]", "Like <<#include a[t=1]>>")
    with Registry(url) as started:
        assert started.render("a", where={"t": 1, "env": "s"}).text == "Like A!!"


LOOP = "<<#if docs>><<#for d in docs>><<d.title>><<#end>><<#end>>"


@pytest.mark.parametrize(
    ("child", "child_default", "parent", "parent_default", "expected"),
    [
        ("A<<#include a>>", "none", f"B{LOOP}", None, "AB"),
        ("", "none", f"B{LOOP}", [{"title": "t"}], "Bt"),
        ("<<docs>> <<#include a>>", "none", f"B{LOOP}", None, "none B"),
        (f"A{LOOP}<<#include a>>", None, "B<<docs>>", "none", "ABnone"),
        (f"A{LOOP}", None, "B", "none", "A"),
        ("A<<#include a>>", [{"title": "own"}], f"B{LOOP}", [{"title": "t"}], "ABown"),
    ],
)
def test_a_default_reaches_another_variant_s_text_only_if_it_fits(
    registry, child, child_default, parent, parent_default, expected
):
    publish(registry, "a", "Base")
    for name, text, default in (
        ("a[tenant=acme]", child, child_default),
        ("a[locale=de]", parent, parent_default),
    ):
        declared = {"docs": {"default": default}} if default else None
        publish(registry, name, text, variables=declared, meta=EXTENDS)
    prompt = registry.get("a", where={"tenant": "acme", "locale": "de"})
    for each in (prompt, pickle.loads(pickle.dumps(prompt))):
        assert each.render().text == expected
