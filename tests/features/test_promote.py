import pytest

from scenebook import Registry, init_database
from tests.support import sql

EXTENDS = {"extends": True}
RELEASES = "SELECT DISTINCT release, cause, note FROM prompt_changes ORDER BY 1"


def publish(url, *pairs, **options):
    with Registry(url) as registry, registry.edit() as repo:
        for scene, text in pairs:
            repo.publish(scene, user_prompt_template=text, **options)


@pytest.fixture
def staging(new_database):
    return new_database("sqlite")


@pytest.fixture
def promote(cli, staging, url):
    return lambda *arguments: cli("promote", *arguments, "--db", staging, "--to", url)


def test_a_version_arrives_with_all_that_it_includes(staging, url, registry, promote):
    with Registry(staging) as source:
        with source.edit() as repo:
            for scene in ("rules", "tone", "fixed", "newest", "unrelated"):
                repo.publish(scene, user_prompt_template=f"{scene} 1")
                repo.publish(scene, user_prompt_template=f"{scene} 2")
            repo.set_alias("policy", "rules")
            repo.set_label("tone@1", "calm")
            repo.publish("greet", user_prompt_template="Old")
            refs = ("policy", "tone@calm", "fixed@2", "newest@latest")
            text = ", ".join(f"<<#include {ref}>>" for ref in refs)
            repo.publish("greet", user_prompt_template=text, activate=False)
        tested = source.render("greet@2")
    publish(url, ("rules", "rules 1"), ("greet", "A"), ("greet", "Old"))

    assert "+rules 2" in promote("greet@2", "--dry-run").out
    assert registry.render("greet").user == "Old"
    assert promote("greet@2", "-m", "Tested").code == 0
    arrived = registry.render("greet")
    assert (arrived.ref, arrived.digest) == ("greet@3", tested.digest)
    assert arrived.user == "rules 2, tone 1, fixed 2, newest 2"
    assert {each["result"] for each in promote("greet@2", "--json").json["scenes"]} == {"unchanged"}
    assert sql(url, RELEASES) == [(1, None, None), (2, "promote", "Tested")]
    assert sql(url, "SELECT 1 FROM prompt_templates WHERE scene = 'unrelated'") == []


@pytest.mark.parametrize(
    ("text", "refs", "message"),
    [
        ("<<#include rules@1>>", ["greet"], "that number stands for other content"),
        ("<<#include rules>>", ["greet", "rules@1"], "Both 'rules@2' and 'rules@1'"),
        ("Hi <<name>>", ["rules", "greet"], "would newly require 'name'"),
        ("Hi", ["rules", "gret"], "Did you mean 'greet'?"),
    ],
)
def test_a_refusal_changes_nothing(staging, url, promote, text, refs, message):
    publish(staging, ("rules", "One"), ("rules", "Two"), ("greet", "Hello"))
    publish(staging, ("greet", text), allow_breaking=True)
    publish(url, ("rules", "Other"), ("rules", "One"), ("greet", "Hello"))
    refused = promote(*refs)
    assert (refused.code, message in refused.err) == (1, True)
    assert len(sql(url, RELEASES)) == 1


def test_a_destination_without_tables_is_named(cli, staging, empty_url):
    publish(staging, ("greet", "Hi"))
    assert "scenebook init" in cli("promote", "greet", "--db", staging, "--to", empty_url).err


def test_ending_a_rollout_is_announced(staging, url, registry, promote):
    publish(staging, ("greet", "B"), ("greet", "C"))
    publish(url, ("greet", "A"), ("greet", "B"))
    with registry.edit() as repo:
        repo.set_rollout("greet@1", 10)
    assert "This ends the rollout of 'greet@1'." in promote("greet", "--dry-run").err


@pytest.fixture
def fixed_in_production(staging, url, promote):
    publish(staging, ("rules", "Be kind."), ("greet", "Hi. <<#include rules>>"))
    assert promote("greet").code == 0
    publish(url, ("rules", "Be kind. No refunds."))


@pytest.mark.usefixtures("fixed_in_production")
def test_a_fix_made_at_the_destination_stays(staging, registry, promote):
    publish(staging, ("greet", "Hello. <<#include rules>>"))
    done = promote("greet")
    assert (done.code, "that edit stays" in done.err) == (0, True)
    assert registry.render("greet").user == "Hello. Be kind. No refunds."
    assert promote("greet", "--force", "rules").code == 0
    assert registry.render("greet").user == "Hello. Be kind."


@pytest.mark.usefixtures("fixed_in_production")
def test_changes_on_both_sides_stop_the_promotion_until_the_fix_is_carried_back(
    staging, registry, promote
):
    publish(staging, ("rules", "Be brief."), ("greet", "Hello. <<#include rules>>"))
    refused = promote("greet")
    assert (refused.code, "--force rules" in refused.err) == (1, True)
    assert registry.render("greet").user == "Hi. Be kind. No refunds."
    publish(staging, ("rules", "Be kind. No refunds."), ("rules", "Be brief. No refunds."))
    assert promote("greet").code == 0
    assert registry.render("greet").user == "Hello. Be brief. No refunds."


@pytest.mark.parametrize("edit", ["rollback", "disable"])
def test_a_rollback_or_a_disabling_is_an_edit_too(staging, registry, promote, edit):
    for text in ("One", "Two"):
        publish(staging, ("greet", text))
        promote("greet")
    with registry.edit() as repo:
        getattr(repo, edit)("greet")
    publish(staging, ("greet", "Three"))
    assert "--force greet" in promote("greet").err


def test_an_alias_moved_at_the_destination_stays(staging, url, registry, promote):
    with Registry(staging) as source, source.edit() as repo:
        repo.publish("rules", user_prompt_template="Rules")
        repo.set_alias("policy", "rules")
        repo.publish("greet", user_prompt_template="<<#include policy>>")
    promote("greet")
    with registry.edit() as repo:
        repo.publish("strict", user_prompt_template="Strict")
        repo.set_alias("policy", "strict")
    assert promote("greet").code == 0
    assert registry.render("greet").user == "Strict"


def test_a_text_purged_at_the_destination_is_not_brought_back(staging, url, registry, promote):
    publish(url, ("greet", "Secret"), ("greet", "Clean"))
    publish(staging, ("greet", "Clean"), ("greet", "Secret"))
    with registry.edit() as repo:
        repo.purge("greet@1")
    assert "was purged" in promote("greet").err
    assert registry.render("greet").user == "Clean"


@pytest.mark.parametrize("route", ["seed", "an edit that staging has only as a draft"])
def test_a_fix_stays_by_whatever_route_it_came(staging, url, registry, promote, tmp_path, route):
    publish(staging, ("rules", "Be kind."), ("greet", "<<#include rules>>"))
    promote("greet")
    if route == "seed":
        (tmp_path / "rules.md").write_text("Fixed.")
        init_database(url, tmp_path, force=["rules"])
    else:
        publish(url, ("rules", "Fixed."))
        publish(staging, ("rules", "Fixed."), activate=False)
    publish(staging, ("greet", "Hi. <<#include rules>>"))
    assert promote("greet").code == 0
    assert registry.render("greet").user == "Hi. Fixed."


def test_variants_go_only_when_named_and_never_take_their_base_along(staging, registry, promote):
    publish(staging, ("greet", "One"), ("greet[t=a]", "For A"), model={"seed": 1})
    assert "'greet[t=a]': the variant differs" in promote("greet").err
    publish(staging, ("greet", "Two"), model={"seed": 2})
    publish(staging, ("greet[t=a]", "For A"), model=None)
    assert "promote that too" in promote("greet[t=a]").err
    assert registry.render("greet").user == "One"


def test_a_variant_is_refused_where_its_base_is_missing(staging, promote):
    publish(staging, ("greet", "One"), model={"seed": 1})
    publish(staging, ("greet[t=a]", "For A"))
    assert "needs a scene as its base" in promote("greet[t=a]").err


def test_a_variant_arrives_with_the_variants_that_its_callers_get(staging, registry, promote):
    publish(
        staging,
        ("sign", "Bye."),
        ("sign[locale=de]", "Tschüss."),
        ("tone", "Be kind."),
        ("tone[locale=de]", "Sei nett."),
        ("tone[locale=fr]", "Sois gentil."),
        ("a", "Answer. <<#include tone>>"),
        ("a[locale=de]", "Antworte. <<#include tone>>"),
    )
    publish(staging, ("tone[locale=de-AT]", "<<#include tone>> <<#include sign>>"), meta=EXTENDS)
    publish(staging, ("a[locale=de-AT]", ""), meta=EXTENDS)
    done = promote("a", "a[locale=de]")
    assert registry.render("a", where={"locale": "de"}).user == "Antworte. Sei nett."
    assert "tone[locale=fr]" in done.err
    assert registry.get("tone", where={"locale": "fr"}).scene == "tone"
    assert promote("a[locale=de-AT]").code == 0
    with Registry(staging) as source:
        tested, arrived = (
            each.render("a", where={"locale": "de-AT"}) for each in (source, registry)
        )
    assert (arrived.user, arrived.digest) == ("Antworte. Sei nett. Tschüss.", tested.digest)


def test_an_edit_there_is_replaced_only_by_a_version_that_contains_it(staging, url, promote):
    publish(staging, ("greet", "One\nTwo"))
    promote("greet")
    publish(url, ("greet", "One\nTwo\nEdit"))
    publish(staging, ("greet", "Eins\nTwo"))
    assert "`--force greet`.\n  - Edit" in promote("greet").err
    forced = promote("greet", "--force", "greet", "--dry-run")
    assert forced.code == 0 and "lacks what 'greet@2' changed.\n  - Edit" in forced.err
    publish(staging, ("greet", "Eins\nTwo\nEdit"))
    assert "lacks" not in promote("greet", "--force", "greet", "--dry-run").err
    assert promote("greet").code == 0
