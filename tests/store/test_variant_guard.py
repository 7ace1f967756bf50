"""The guard takes a variant, and a fragment's candidate, as a stand-in for the base."""

import pytest

from scenebook import (
    BreakingChangeError,
    ConflictError,
    ScenebookError,
    TemplateError,
    init_database,
)
from scenebook.prompts.linked import LinkedVersion
from tests.support import publish, write_files


def impact_of(registry, scene, text, **options):
    with registry.edit() as repo:
        repo.publish(scene, user_prompt_template=text, **options)
    return repo.impact


@pytest.fixture
def prompts(registry):
    publish(registry, "tone", "Be kind to <<name>>.")
    publish(registry, "greet", "<<#include tone>>")
    return registry


def test_a_variant_needs_a_base_and_an_alias_or_a_label_takes_no_selector(prompts):
    publish(prompts, "tone[a=1]", "x")
    with prompts.edit() as repo:
        repo.set_alias("voice", "tone")
        for name, advice in [("none[a=1]", "Publish 'none' first"), ("voice[a=1]", "after 'tone'")]:
            with pytest.raises(ConflictError, match=advice):
                repo.publish(name, user_prompt_template="x")
        for call, arguments in [
            (repo.set_alias, ("x[a=1]", "tone")),
            (repo.set_alias, ("x", "tone[a=1]")),
            (repo.set_label, ("tone", "x[a=1]")),
        ]:
            with pytest.raises(ScenebookError, match=r"holds '\[|points at a base"):
                call(*arguments)


def test_a_variant_may_ask_what_its_base_asks_and_no_more(prompts):
    impact = impact_of(prompts, "tone[tenant=acme]", "Be firm.")
    assert [(each.ref, each.kind, each.where) for each in impact.effects] == [
        ("greet", "scene", ("tenant=acme",)),
        ("tone[tenant=acme]", "variant", ()),
    ]
    publish(prompts, "tone[tenant=acme]", "Be firm with <<name>>.")
    for name in ("tone[tenant=acme]", "tone[locale=de]"):
        with pytest.raises(BreakingChangeError, match="'plan'"):
            publish(prompts, name, "<<plan>>")


def test_what_one_variant_was_allowed_is_allowed_to_nothing_else(prompts):
    publish(prompts, "tone[tenant=acme]", "<<plan>>", allow_breaking=True)
    publish(prompts, "plain", "<<name>>")
    for scene, text in [
        ("greet", "<<plan>> <<#include tone>>"),
        ("tone[tenant=globex]", "<<plan>>"),
        ("plain", "<<#include tone>>"),
    ]:
        with pytest.raises(BreakingChangeError, match="'plan'"):
            publish(prompts, scene, text)
    publish(prompts, "greet", "Hello. <<#include tone>>")


def test_a_base_that_changes_names_the_variants_that_it_leaves_behind(prompts):
    publish(prompts, "tone[locale=de]", "Sei nett zu <<name>>.")
    publish(prompts, "tone[tenant=acme]", "<<#include tone>> Always.")
    *_, unreached, needing = impact_of(prompts, "tone", "Be kind.").warnings
    assert unreached.startswith("'tone[locale=de]': the variant keeps its old text")
    assert needing == "'tone[locale=de]': the variant still needs 'name', which 'tone' drops."
    publish(prompts, "tone[locale=de]", "Sei lieb zu <<name>>.")


def test_a_new_variant_is_warned_of_what_it_leaves_out_of_its_base(prompts):
    publish(prompts, "tone", output_schema={"type": "object", "required": ["mood"]})
    assert not impact_of(prompts, "tone[locale=de]", "Sei nett zu <<name>>.").warnings
    schema = {"type": "object", "required": ["humeur"]}
    assert impact_of(prompts, "tone[locale=fr]", "Sois gentil.", output_schema=schema).warnings == (
        "'tone[locale=fr]': unlike its base, the variant does not use 'name'.",
        "'tone[locale=fr]': unlike its base, the variant does not guarantee 'mood' in a reply.",
    )
    assert not impact_of(prompts, "tone[locale=fr]", "Sois aimable.").warnings


def test_a_new_reply_field_of_a_base_names_the_variants_that_lack_it(prompts):
    schema = {"type": "object", "required": ["mood"]}
    publish(prompts, "tone", output_schema=schema)
    publish(prompts, "tone[locale=de]", "<<name>>")
    publish(prompts, "tone[locale=fr]", "<<name>>", output_schema={"type": "object"})
    wider = schema | {"required": ["mood", "why"]}
    assert impact_of(prompts, "tone", "Be kind to <<name>>.", output_schema=wider).warnings == (
        "'tone[locale=fr]': unlike its base, the variant does not guarantee 'why' in a reply.",
    )


@pytest.mark.parametrize("base", ["tone", "included by nothing"])
def test_a_base_cannot_take_away_a_default_that_a_variant_relies_on(prompts, base):
    publish(prompts, base, "Be kind.", variables={"mood": {"default": "kind"}})
    publish(prompts, f"{base}[locale=de]", "<<mood>>")
    with pytest.raises(BreakingChangeError, match="'mood'"):
        publish(prompts, base, variables=None)


def test_a_base_is_not_renamed_from_under_its_variants(url, tmp_path):
    files = {"tone.md": "---\naliases: [voice]\n---\nKind", "tone[locale=de].md": "Nett"}
    init_database(url, write_files(tmp_path / "old" / "prompts", files))
    renamed = {"voice.md": "---\naliases: [tone]\n---\nKind"}
    with pytest.raises(ConflictError, match="cannot become an alias while it is the base"):
        init_database(url, write_files(tmp_path / "new" / "prompts", renamed))


def test_a_cycle_through_a_variant_or_a_candidate_is_refused(prompts):
    with pytest.raises(TemplateError, match="form a cycle"):
        publish(prompts, "tone[locale=de]", "<<#include greet>>")
    publish(prompts, "tone", "<<#include greet>>!", activate=False)
    with pytest.raises(TemplateError, match="form a cycle"), prompts.edit() as repo:
        repo.set_rollout("tone@2", 5)


def test_a_rollout_of_a_fragment_has_its_includers_in_its_impact(prompts):
    publish(prompts, "tone", "Be curt.", activate=False)
    with prompts.edit() as repo:
        repo.set_rollout("tone@2", 5)
    assert [(each.ref, each.kind) for each in repo.impact.effects] == [
        ("greet", "scene"),
        ("tone", "rollout"),
    ]


def test_the_work_is_linear_in_the_variants(registry, monkeypatch):
    fragments, each = "abcd", 12
    with registry.edit() as repo:
        for name in fragments:
            for selector in ["", *(f"[{name}={number}]" for number in range(each))]:
                repo.publish(name + selector, user_prompt_template=f"<<q>> {selector}")
        repo.publish("top", user_prompt_template="".join(f"<<#include {n}>>" for n in fragments))
    linked, real = [], LinkedVersion.__init__
    monkeypatch.setattr(
        LinkedVersion, "__init__", lambda *given, **options: linked.append(real(*given, **options))
    )
    with registry.edit(dry_run=True) as repo:
        repo.publish("a[a=0]", user_prompt_template="Other")
    assert len(repo.impact.effects) == 2
    assert len(linked) < 2 * len(fragments) * each


def test_a_new_include_counts_its_other_languages_since_a_caller_may_list_several(prompts):
    publish(prompts, "legal", "No advice.")
    publish(prompts, "legal[locale=fr]", "Voir <<avocat>>.", allow_breaking=True)
    with pytest.raises(BreakingChangeError, match="avocat"):
        publish(prompts, "tone[locale=de]", "<<#include legal>>")
    publish(prompts, "tone[locale=de]", "<<#include legal>>", allow_breaking=True)
    assert prompts.get("greet", where={"locale": ["de", "fr"]}).render(avocat=1).user == "Voir 1."
