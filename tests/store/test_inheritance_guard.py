"""The guard, the impact and protection follow a variant's parents and shared model settings."""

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
