"""The guard refuses a change after which the scene's model would refuse its requests."""

import pytest

from scenebook import BreakingChangeError, ScenebookError

TOOLS = [{"name": "search"}]
FORCED = {"tools": TOOLS, "tool_choice": "required"}
LONG = "Orders can be returned within thirty days.\n" * 100


def publish(registry, scene, text="", **fields):
    with registry.edit() as repo:
        repo.publish(scene, **({"user_prompt_template": text} if text else {}), **fields)
    return repo.impact


@pytest.mark.parametrize(
    ("text", "settings", "before", "after", "words"),
    [
        ("Hi", FORCED, "claude-haiku-4-5", "claude-opus-5-6", "refuses a forced tool"),
        ("Hi<<#assistant>>{", {}, "claude-haiku-4-5", "claude-sonnet-4-6", "refuses a last turn"),
        ("Hi", {"tools": TOOLS}, "gpt-6-luna", "gpt-6-astra", "Use to_openai_responses"),
    ],
)
def test_every_way_to_such_a_model_is_refused(registry, text, settings, before, after, words):
    publish(registry, "fast", model={"name": before})
    publish(registry, "ask", text, model={"use": "fast", **settings})
    publish(registry, "fast", model={"name": after}, activate=False)
    for change in (
        lambda repo: repo.publish("ask", model={"name": after, **settings}),
        lambda repo: repo.activate("fast@2"),
        lambda repo: repo.set_rollout("fast@2", 5),
        lambda repo: repo.publish("fast[env=staging]", model={"name": after}),
    ):
        with (
            pytest.raises(BreakingChangeError, match=f"'ask' would fail: .*{words}"),
            registry.edit() as repo,
        ):
            change(repo)
    impact = publish(registry, "fast", model={"name": after, "top_p": 1}, allow_breaking=True)
    assert [each.ref for each in impact.effects if each.breaking] == ["ask"]
    assert any(words in warning for warning in impact.warnings)
    result = registry.render("ask")
    with pytest.raises(ScenebookError, match=words):
        result.to_anthropic() if "claude" in after else result.to_openai_chat()
    publish(registry, "ask", f"Well. {text}")  # its callers cope already


def test_an_edit_is_checked_against_the_variants_of_its_shared_settings(registry):
    publish(registry, "fast", model={"name": "claude-haiku-4-5"})
    publish(registry, "fast[env=staging]", model={"name": "claude-opus-5-6"})
    publish(registry, "ask", "Hi", model={"use": "fast"})
    with pytest.raises(BreakingChangeError, match=r"with 'fast\[env=staging\]@1', claude-opus-5-6"):
        publish(registry, "ask", "Hi<<#assistant>>{")


def test_a_new_scene_is_refused_only_if_no_api_would_take_it(registry):
    impact = publish(registry, "a", "Hi", model={"name": "gpt-6-astra", "tools": TOOLS})
    assert "Use to_openai_responses" in impact.warnings[0]
    assert not publish(registry, "a", "Hello").warnings
    publish(registry, "b", "<<#assistant>>Hello<<#messages h>>", model={"name": "claude-opus-5"})
    with pytest.raises(BreakingChangeError, match="forced tool"):
        publish(registry, "c", "Hi", model={"name": "claude-opus-5-6", **FORCED})


def test_going_back_only_warns(registry):
    publish(registry, "a", "Hi", model={"name": "gpt-6-astra", "tools": TOOLS})
    publish(registry, "a", model={"name": "gpt-6-luna", "tools": TOOLS})
    with registry.edit() as repo:
        repo.activate("a@1")
    assert "requests would fail" in repo.impact.warnings[0]


def test_the_impact_warns_when_a_value_cuts_a_prefix_that_was_long_enough_to_cache(registry):
    def cuts(impact):
        return [warning for warning in impact.warnings if "fixed prefix" in warning]

    date = "<<#if date>>It is <<date>>.<<#end>>"
    publish(registry, "tone", "Be kind.")
    publish(registry, "short", "<<#include tone>>" + LONG[:2000])
    publish(registry, "long", f"<<#include tone>>{LONG}<<question>>")
    assert not cuts(publish(registry, "long", f"<<#include tone>>{LONG}{date}<<question>>"))
    assert not cuts(publish(registry, "long[a=b]", f"{LONG[:50]}<<question>>"))  # only shorter
    assert cuts(publish(registry, "long[a=c]", f"{date}{LONG}<<question>>"))
    assert cuts(publish(registry, "tone", f"Be kind.{date}")) == [
        "'long': <<#if date>> cuts the fixed prefix, which providers can cache, from about 1,077 "
        "tokens to 2. Move it below the fixed text."
    ]


@pytest.mark.parametrize("name", ["claude-haiku-4-5", "our-deployment"])
def test_one_variant_s_thinking_budget_is_fitted_to_another_s_max_tokens(registry, name):
    thinking = {"type": "enabled", "budget_tokens": 2000}
    publish(registry, "a", "Hi", model={"name": name})
    publish(registry, "a[locale=de]", model={"thinking": thinking}, meta={"extends": True})
    publish(registry, "a[tenant=b]", model={"max_tokens": 100}, meta={"extends": True})
    for where in ({"tenant": "b", "locale": "de"}, {"locale": "de", "tenant": "b"}):
        request = registry.render("a", where=where).to_anthropic()
        assert request["max_tokens"] == 100 and "thinking" not in request


def test_the_impact_warns_when_a_fragment_s_variant_cuts_its_includer_s_prefix(registry):
    date = "<<#if date>>It is <<date>>.<<#end>>"
    publish(registry, "tone", "Be kind.")
    publish(registry, "early", f"<<#include tone>>{LONG}<<question>>")
    publish(registry, "late", f"{LONG}<<#include tone>><<question>>")
    assert not publish(registry, "tone[tenant=a]", "Be brief.").warnings
    assert publish(registry, "tone[tenant=a]", f"Be kind.{date}").warnings == (
        "'early': for tenant=a, <<#if date>> cuts the fixed prefix, which providers can cache, "
        "from about 1,078 tokens to 2. Move it below the fixed text.",
    )
    assert not publish(registry, "tone[tenant=a]", f"Be calm.{date}").warnings  # cut already
