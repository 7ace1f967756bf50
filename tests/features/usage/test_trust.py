import pytest

from scenebook import BreakingChangeError, MissingVariableError, init_database
from tests.support import publish, sql, write_files

TONE = "Hi <<name>>, <<tone>>"


def call(registry, times, scene="greet", **values):
    prompt = registry.get(scene)
    for _ in range(times):
        prompt.render(name="Ada", **values)
    registry.flush()


def refusal(registry, scene="greet", text=TONE, **options):
    with pytest.raises(BreakingChangeError) as caught:
        publish(registry, scene, text, **options)
    return str(caught.value)


def test_a_name_that_every_call_passed_is_accepted_on_request(counting):
    assert "counted" not in refusal(counting, trust_usage=True)
    call(counting, 99, tone="warm")
    assert "(only 99 in all; 100 are needed)" in refusal(counting, trust_usage=True)
    call(counting, 1, tone="warm")
    said = refusal(counting)
    assert "Every counted call of 'greet' in the last 7 days passed 'tone' (100 in all)" in said
    assert "--trust-usage" in said
    with counting.edit() as repo:
        assert repo.publish("greet", user_prompt_template=TONE, trust_usage=True).enabled
    assert repo.impact.warnings[0].startswith("Trusting usage. Every counted call")


def test_calls_that_did_not_pass_it_count_for_seven_days(counting, url):
    call(counting, 411)
    with pytest.raises(MissingVariableError):
        counting.render("greet")
    call(counting, 1000, tone="warm")
    said = refusal(counting, trust_usage=True)
    assert "Of 1,412 counted calls of 'greet' in the last 7 days, 412 did not pass 'tone'" in said
    assert "--trust-usage" not in said
    with counting.edit(dry_run=True) as repo:
        repo.publish("greet", user_prompt_template=TONE, allow_breaking=True)
    assert "412 did not pass 'tone'" in repo.impact.warnings[0]
    sql(url, "UPDATE prompt_render_counts SET day = '2020-01-01' WHERE names NOT LIKE '%tone%'")
    publish(counting, "greet", TONE, trust_usage=True)


@pytest.mark.parametrize(
    "change",
    [
        {"text": "<<name>> <<tone.level>>"},
        {"text": "<<name>> <<#for each in tone>><<each>><<#end>>"},
        {"text": TONE, "variables": {"tone": {"type": "integer"}}},
        {"text": "<<name.first>> <<tone>>"},
    ],
)
def test_counts_vouch_for_nothing_but_a_name(counting, change):
    call(counting, 100, tone="warm")
    assert "not their values" in refusal(counting, trust_usage=True, **change)


def test_each_includer_needs_calls_of_its_own(counting):
    publish(counting, "page", "<<#include greet>>")
    publish(counting, "mail", "<<#include greet>>")
    call(counting, 100, "page", tone="warm")
    assert "No call of 'mail' was counted" in refusal(counting, trust_usage=True)
    call(counting, 100, "mail", tone="warm")
    publish(counting, "greet", TONE, trust_usage=True)


def test_an_alias_and_a_new_variant_are_judged_by_the_calls_that_they_would_take(counting):
    publish(counting, "toned", TONE)
    with counting.edit() as repo:
        repo.set_alias("hello", "greet")
    call(counting, 100, "toned", tone="warm")
    with pytest.raises(BreakingChangeError), counting.edit() as repo:
        repo.set_alias("hello", "toned", trust_usage=True)
    refusal(counting, "greet[locale=de]", trust_usage=True)
    call(counting, 100, "hello", tone="warm")
    publish(counting, "greet[locale=de]", TONE, trust_usage=True)
    with counting.edit() as repo:
        repo.set_alias("hello", "toned", trust_usage=True)


def test_a_renamed_scene_keeps_its_callers(counting, url, tmp_path, cli):
    folder = write_files(tmp_path / "prompts", {"old.md": "---\naliases: [new]\n---\nHi <<name>>"})
    init_database(url, folder)
    call(counting, 5, "old")
    (folder / "old.md").unlink()
    init_database(url, write_files(folder, {"new.md": "---\naliases: [old]\n---\nHi <<name>>"}))
    unused = cli("usage", "--unused", "--json", "--db", url).json
    assert [each["scene"] for each in unused] == ["greet"]
    call(counting, 100, "new", tone="warm")
    assert "5 did not pass 'tone'" in refusal(counting, "new", trust_usage=True)
    assert [each["renders"] for each in cli("usage", "new", "--json", "--db", url).json] == [100, 5]


def test_a_seed_and_the_commands_take_it(counting, url, tmp_path, cli):
    call(counting, 100, tone="warm")
    folder = write_files(tmp_path / "prompts", {"greet.md": TONE})
    assert init_database(url, folder, force=["greet"], trust_usage=True, dry_run=True).changed
    publish(counting, "greet", TONE, activate=False)
    for command in (
        ("seed", folder, "--force", "greet"),
        ("publish", folder / "greet.md", "--scene", "greet"),
        ("activate", "greet@3"),
        ("rollout", "greet@3", 10),
    ):
        assert "--trust-usage" in cli(*command, "--dry-run", "--db", url).err
        accepted = cli(*command, "--dry-run", "--trust-usage", "--db", url)
        assert accepted.code == 0 and "Trusting usage" in accepted.err
