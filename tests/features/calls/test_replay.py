"""Trying a change on recent calls."""

from datetime import date, timedelta
from decimal import Decimal

import pytest

from scenebook import KeepCalls, MissingVariableError, PromptManager, Registry
from scenebook.features.calls.replay import replay
from scenebook.features.changes import Disable, Publish, SetAlias, SetRollout
from tests.features.calls.asking import ask
from tests.support import publish, write_files


def counts(prompts, scene, text=None, **content):
    content |= {"user_prompt_template": text} if text else {}
    return counted(replay(prompts, [Publish(scene=scene, content=content)]))


def counted(result):
    (scene,) = result.scenes
    named = {name: getattr(scene, name) for name in ("same", "differs", "fails", "unknown")}
    return {name: count for name, count in named.items() if count}


@pytest.fixture
def called(keeping):
    ask(keeping, tenant="acme")
    ask(keeping, tenant="other")
    ask(keeping, user={"name": {"first": "Bo"}})
    return keeping


def test_each_call_is_replayed_with_its_own_where(called):
    assert counts(called, "tone", "Be very kind.") == {"differs": 2, "same": 1}
    assert counts(called, "tone[tenant=other]", "Be odd.") == {"differs": 1, "same": 2}
    result = replay(called, [Publish(scene="tone", content={"user_prompt_template": "Be " * 20})])
    (scene,) = result.scenes
    assert result.without_calls == ["tone"]
    assert scene.tokens_after > scene.tokens_before and scene.token_change.startswith("+")
    assert "\n-Be kind. Ann asks: Where is it?\n+Be Be" in scene.examples[1].detail
    assert len(called.calls()) == 3


def test_a_call_fails_only_if_that_is_certain(called):
    assert counts(called, "answer", "<<question>> <<order>>") == {"fails": 3}
    assert counts(called, "answer", "<<user.name.first>>") == {"fails": 2, "differs": 1}
    assert counts(called, "answer", "<<user.plan>>") == {"unknown": 3}
    assert counts(called, "answer", "<<user>>") == {"unknown": 3}
    assert counts(called, "answer", "<<user.plan>> <<order>>") == {"fails": 3}
    assert counts(called, "answer", "<<#if user>><<question>><<#end>>") == {"differs": 3}
    assert counted(replay(called, [Disable(scene="answer")])) == {"fails": 3}


@pytest.mark.parametrize(
    ("old", "value", "new", "result"),
    [
        ("Hi", "passed", "<<x>>", "unknown"),
        ("<<#if x>>Hi<<#end>>", "passed", "<<x>>", "differs"),
        ("<<#if x>>Hi<<#end>>", ["a"], "<<x|length>>", "unknown"),
        ("<<x|length>>", "four", "<<x>>", "unknown"),
        ("<<x|length>>", ["a"], "<<#for a in x>><<a>><<#end>>", "unknown"),
        ("<<x.1>>", ["a", "b"], "<<x.0>>", "unknown"),
        ("<<#for a in x>><<a.b>><<#end>>", [{"b": 1}], "<<x|length>>!", "differs"),
        ("<<#for a in x>><<a.b>><<#end>>", [{"b": 1}], "<<#for a in x>><<a.c>><<#end>>", "unknown"),
        ("<<x|text>>", date(2026, 1, 2), "<<x.year>>", "differs"),
        ("<<x>>", date(2026, 1, 2), "<<x|text>>", "differs"),
        ("<<x|text>>", Decimal("1.5"), '<<x|format:".2f">>', "differs"),
        ("<<x>>", {"total": Decimal("1.5")}, '<<x.total|format:".2f">>', "differs"),
        ("<<x>>", [{"day": date(2026, 1, 2)}], "<<x.0.day.year>>", "differs"),
        ("<<x>>", {"total": "1.5"}, '<<x.total|format:".2f">>', "fails"),
        ("<<x|text>>", timedelta(days=2), "<<x.days>>", "unknown"),
        ("<<x|text>>", date(2026, 1, 2), "On <<x|text>>", "differs"),
        ("<<x>>", "x" * 300_000, "<<x>>!", "unknown"),
    ],
    ids=range(17),
)
def test_a_value_that_was_not_kept_is_never_guessed(sqlite_url, old, value, new, result):
    with Registry(sqlite_url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "main", old)
        prompts.render("main", x=value)
        assert counts(prompts, "main", new) == {result: 1}


def test_a_call_of_the_system_text_alone_is_replayed_as_one(keeping):
    publish(keeping, "agent", "<<question>>", system_prompt="<<#include tone>> Serve <<shop>>.")
    text = keeping.get("agent", where={"tenant": "acme"}).render_system(
        shop="Bo", question="SECRET"
    )
    (call,) = keeping.calls("agent")
    assert (call.values, call.exact, call.render().system) == ({"shop": "Bo"}, True, text)
    assert counts(keeping, "agent", "<<other>>", system_prompt="Be brief. Serve <<shop>>.") == {
        "same": 1
    }
    assert counts(keeping, "agent", "<<question>>", system_prompt="<<shop>> <<city>>") == {
        "fails": 1
    }
    with pytest.raises(MissingVariableError):
        keeping.get("agent").render_system()
    assert "'shop'" in keeping.calls("agent")[0].error


def test_a_call_that_left_gaps_is_replayed_with_them(keeping):
    text = PromptManager(keeping).render_safe("answer", question="Why?")
    (call,) = keeping.calls("answer")
    assert (call.render().user, call.exact) == (text, True)
    assert counts(keeping, "answer", "<<question>> <<order>>") == {"differs": 1}


def test_a_call_that_fails_today_is_not_a_new_failure(keeping):
    with pytest.raises(MissingVariableError):
        keeping.render("answer", question="Hi")
    assert counts(keeping, "tone", "Be quick.") == {"same": 1}
    assert counts(keeping, "answer", "<<question>>") == {"differs": 1}


def test_another_model_is_a_difference(called):
    result = replay(called, [Publish(scene="answer", content={"model": {"model": "small"}})])
    assert counted(result) == {"differs": 3}
    assert '+model: {"model":"small"}' in result.scenes[0].examples[0].detail


def test_a_new_rollout_is_tried_on_every_call_and_a_running_one_keeps_its_arms(keeping):
    draft = publish(keeping, "answer", "<<question>>", activate=False)
    ask(keeping, key="before")
    assert counted(replay(keeping, [SetRollout(ref=draft.ref, percent=1)])) == {"differs": 1}
    with keeping.edit() as repo:
        repo.set_rollout(draft.ref, 50)
    candidates = sum(ask(keeping, key=key).version == 2 for key in range(20))
    assert counts(keeping, "tone", "Be quick.") == {"same": candidates, "differs": 21 - candidates}


def test_a_moved_alias_changes_only_the_calls_that_used_it(called):
    publish(called, "short", "<<question>>")
    with called.edit() as repo:
        repo.set_alias("reply", "answer")
    called.render("reply", question="Hi", user={"name": "Ann"})
    moved = SetAlias(alias="reply", target="short")
    assert counted(replay(called, [moved])) == {"same": 3, "differs": 1}


def test_a_replay_runs_no_command_and_does_not_wait_for_a_writer(called, url, tmp_path):
    with Registry(url) as other, other.edit() as repo:
        called.flush()
        repo.publish("unrelated", user_prompt_template="Holds the writers' lock.")
        assert counts(called, "answer", f"<<#shell touch {tmp_path}/ran>>") == {"differs": 3}
    assert not (tmp_path / "ran").exists()


def test_the_command_takes_a_version_a_folder_or_a_request(called, url, cli, tmp_path):
    called.flush()
    publish(called, "answer", "<<question>>", activate=False)
    done = cli("replay", "answer@2", "--db", url)
    assert (done.code, done.out.split("\n")[1].split()[:6]) == (0, ["answer", *"30300"])
    assert "+Where is it?" in done.out

    folder = write_files(tmp_path / "prompts", {"tone[tenant=other].md": "For <<team>>."})
    done = cli("replay", folder, "--db", url)
    assert (done.code, "1 recent call would newly fail" in done.err) == (1, True)
    assert "is missing 'team'" in done.out

    assert cli("request", "create", "answer@2", "--db", url).code == 0
    assert cli("replay", "--request", 1, "--json", "--db", url).json["scenes"][0]["differs"] == 3
    assert called.replay(request=1) == called.replay("answer@latest")
    assert "name it: answer@latest" in cli("replay", "answer", "--db", url).err
