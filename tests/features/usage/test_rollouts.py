import pickle
from datetime import date
from functools import partial
from random import Random

import pytest

from scenebook import ConflictError, Registry, Review, ScenebookError, User
from scenebook.features.usage import jobs, slices
from tests.features.usage.outcomes import report_of, roll_out, send
from tests.support import publish, sql

THUMBS = {"thumbs": "higher"}


def guard_of(registry):
    return {each.metric: each.better for each in report_of(registry).metrics if each.better}


def test_a_worse_candidate_is_ended_once_with_its_evidence(counting):
    roll_out(counting, guard=THUMBS)
    Review(counting).protect("greet")
    send(counting, range(10))
    assert report_of(counting).verdict == "too early to say" and not counting.maintain().done
    taken = send(counting, range(10, 200))
    (thumbs,) = report_of(counting).metrics
    assert thumbs.active.keys + thumbs.candidate.keys == 200
    assert thumbs.low < thumbs.difference < thumbs.high < 0 and thumbs.exact
    (note,) = counting.maintain().done
    assert "greet@2, which is worse than v1: thumbs is 0.3" in note and "95% confidence" in note
    assert counting.get("greet", rollout_key=taken[0]).version == 1
    assert not counting.maintain().done
    with counting.edit() as repo:
        (change,) = repo.history(limit=1)
        assert (change.action, change.version, change.note) == ("rollout", None, note)
        assert (change.cause, change.unreviewed) == ("guard", False)
    with counting.edit() as repo:
        repo.undo()
    assert guard_of(counting) == THUMBS
    assert report_of(counting).metrics[0].active.keys == 0 and not counting.maintain().done


@pytest.mark.parametrize(("guard", "verdict"), [({"thumbs": "lower"}, "better"), (None, "lower")])
def test_a_better_or_unguarded_rollout_is_left_running(counting, guard, verdict):
    roll_out(counting, guard=guard)
    send(counting, range(200))
    assert not counting.maintain().done
    assert (report_of(counting).active, report_of(counting).metrics[0].verdict) == (1, verdict)


def test_a_worse_draft_that_lacks_an_edit_can_be_confirmed(counting):
    publish(counting, "greet", "Draft <<name>>", activate=False)
    publish(counting, "greet", "Edit <<name>>")
    roll_out(counting, "greet@3", guard=THUMBS)
    send(counting, range(200), candidate="greet@3")
    change = partial(Review(counting).change, User("robin", "editor"))
    operations = [{"op": "activate", "ref": "greet@3"}]
    shown = change(operations, dry_run=True).impact
    assert "is worse" in shown.warnings[0] and "would undo" in shown.warnings[1]
    assert change(operations, fingerprint=shown.fingerprint).release


def test_the_unit_is_the_key(counting):
    roll_out(counting, guard={"seconds": "lower"})
    renders = [counting.get("greet", rollout_key=key).render(name="") for key in range(20)]
    busy, other = [each for each in renders if each.version == 2][:2]
    for _ in range(1000):
        counting.record(busy, seconds=10)
    counting.record(other.receipt, seconds=2)
    counting.record(counting.render("greet", name="no key"), seconds=99)
    counting.record(counting.get("greet@2", rollout_key=1).render(name="named"), seconds=99)
    counting.flush()
    (seconds,) = report_of(counting).metrics
    assert (seconds.candidate.keys, seconds.candidate.outcomes) == (2, 1001)
    assert (seconds.candidate.mean, seconds.active.keys, seconds.exact) == (6, 0, False)


def test_a_new_percentage_keeps_the_rollout_and_each_keys_last_outcomes(counting):
    roll_out(counting, percent=20, guard=THUMBS)
    late = [counting.get("greet", rollout_key=key).render(name="").receipt for key in range(50)]
    first = send(counting, range(100), rates=(0, 0))
    roll_out(counting, percent=60)
    for receipt in late[:10]:
        counting.record(receipt, thumbs=0)
    second = send(counting, range(50), rates=(1, 1))
    for receipt in late:
        counting.record(receipt, thumbs=0)
    counting.record(counting.get("greet", rollout_key=0).render(name=""), thumbs=1)
    counting.record(late[0], thumbs=0)
    counting.flush()
    report = report_of(counting)
    (thumbs,) = report.metrics
    taken = len(second) + sum(key >= 50 for key in first)
    assert (report.release, thumbs.candidate.keys, thumbs.active.keys) == (3, taken, 100 - taken)
    assert thumbs.active.outcomes + thumbs.candidate.outcomes == 101
    assert (thumbs.difference, thumbs.exact) == (0, False) and 0 < thumbs.active.mean < 1
    assert guard_of(counting) == THUMBS
    roll_out(counting, percent=60, guard={})
    assert guard_of(counting) == {}


@pytest.mark.parametrize("trouble", ["every call slows", "slow users return", "a slow candidate"])
def test_raising_the_percentage_favours_neither_arm(counting, trouble):
    for step, percent in enumerate((10, 50, 100)):
        roll_out(counting, percent=percent, guard={"seconds": "lower"})
        view = counting.snapshot()
        for user in range(600):
            returns = trouble == "slow users return" and user % 2
            rendered = view.get("greet", rollout_key=user + 600 * step * (not returns)).render(
                name=""
            )
            extra = rendered.version / 2 if trouble == "a slow candidate" else 0
            drift = step * (trouble != "slow users return")
            counting.record(rendered, seconds=1 + user % 7 / 100 + returns + drift + extra)
        counting.flush()
    report = report_of(counting)
    (seconds,) = report.metrics
    if trouble == "a slow candidate":
        assert seconds.difference == pytest.approx(0.5, abs=0.01) and counting.maintain().done
    else:
        assert seconds.low < 0 < seconds.high and not counting.maintain().done
        assert report.summary.endswith("At 100% there is one arm, so nothing new is compared.")


def test_what_has_not_happened_yet_is_not_ruled_out(counting):
    for percent, keys in ((40, range(100)), (60, range(100, 200))):
        roll_out(counting, percent=percent)
        send(counting, keys, rates=(0, 0))
    (thumbs,) = report_of(counting).metrics
    assert thumbs.low < -0.02 < 0.02 < thumbs.high


def test_a_report_says_when_one_arm_falls_silent(counting):
    roll_out(counting, percent=20, guard={"ok": "higher"})
    view = counting.snapshot()
    for key in range(300):
        rendered = view.get("greet", rollout_key=key).render(name="")
        counting.record(rendered, ok=1 if rendered.version == 1 else None, seconds=1)
    counting.flush()
    assert "Too few of v2's keys have an outcome for ok" in report_of(counting).summary
    roll_out(counting, percent=20, guard={"seconds": "lower"})
    assert "Too few" not in report_of(counting).summary


def test_another_rollout_gets_neither_the_guard_nor_late_outcomes(counting, url):
    roll_out(counting, guard=THUMBS)
    receipt = counting.get("greet", rollout_key=1).render(name="").receipt
    sql(url, "DELETE FROM prompt_rollouts", "INSERT INTO prompt_rollouts VALUES ('greet', 2, 50)")
    counting.record(receipt, thumbs=1)
    counting.flush()
    assert report_of(counting).metrics == ()


def test_a_fragments_rollout_gets_the_outcomes_of_its_includers(counting):
    publish(counting, "page", "Welcome. <<#include greet>>")
    roll_out(counting, guard=THUMBS)
    send(counting, range(200), scene="page")
    assert "greet@2" in counting.maintain().done[0]


def test_each_key_has_its_own_receipt_for_a_text_with_no_variables(counting):
    publish(counting, "fixed", "A")
    publish(counting, "fixed", "B", activate=False)
    roll_out(counting, "fixed@2")
    renders = [counting.get("fixed", rollout_key=key).partial().render() for key in range(20)]
    assert len({each.receipt for each in [*renders, counting.render("fixed")]}) == 21


def test_a_rollout_that_was_replaced_meanwhile_is_not_ended(counting, monkeypatch):
    roll_out(counting, guard=THUMBS)
    send(counting, range(200))
    publish(counting, "greet", "Hey <<name>>", activate=False)
    note_of = jobs._with_evidence

    def replace_it_first(report):
        roll_out(counting, "greet@3", guard=THUMBS)
        return note_of(report)

    monkeypatch.setattr(jobs, "_with_evidence", replace_it_first)
    assert not counting.maintain().done
    assert report_of(counting).candidate == 3


def test_old_outcomes_are_dropped_and_counts_stay(counting, url, cli):
    roll_out(counting)
    send(counting, range(4))
    for table in ("prompt_outcomes", "prompt_key_outcomes", "prompt_render_counts"):
        sql(url, f"UPDATE {table} SET day = '{date(2020, 1, 1)}'")
    send(counting, [4])
    assert cli("maintain", "--dry-run", "--db", url).err.startswith("Would drop the outcomes")
    assert counting.maintain().done[0].startswith("Dropped the outcomes from before")
    for table in ("prompt_outcomes", "prompt_key_outcomes"):
        assert sql(url, f"SELECT sum(outcomes) FROM {table}") == [(1,)]
    assert sql(url, "SELECT sum(renders) FROM prompt_usage") == [(5,)]


def test_a_dump_holds_the_guard_and_no_outcome(counting, url, new_database, cli, tmp_path):
    roll_out(counting, guard=THUMBS)
    send(counting, range(5))
    copy = new_database("sqlite")
    assert cli("dump", tmp_path / "dump", "--db", url).code == 0
    assert cli("restore", tmp_path / "dump", "--db", copy).code == 0
    with Registry(copy) as restored:
        assert guard_of(restored) == THUMBS
    assert (
        sql(copy, "SELECT * FROM prompt_usage") == sql(copy, "SELECT * FROM prompt_outcomes") == []
    )


def test_a_bad_guard_is_refused(counting):
    for guard, said in (({"thumbs": "up"}, "'higher' or 'lower'"), (["thumbs"], "a mapping")):
        with pytest.raises(ScenebookError, match=said):
            roll_out(counting, guard=guard)


def test_the_first_revision_rolls_out_and_names_init_for_the_rest(empty_url, cli, caplog):
    cli("init", "--to", "0001", "--db", empty_url)
    with Registry(empty_url, usage=True) as prompts:
        publish(prompts, "greet", "Hi")
        publish(prompts, "greet", "Yo", activate=False)
        with pytest.raises(ConflictError, match="scenebook init"):
            roll_out(prompts, guard=THUMBS)
        roll_out(prompts, percent=100)
        assert prompts.get("greet", rollout_key=1).render().user == "Yo"
        assert not prompts.flush() and "needs revision 0002" in caplog.text
        assert not prompts.maintain().failed
        assert "scenebook init" in cli("usage", "--db", empty_url).err
        cli("init", "--db", empty_url)
        assert prompts.flush()


def test_a_render_keeps_its_receipt_when_it_is_pickled(counting):
    roll_out(counting)
    for key in (None, 7):
        rendered = counting.get("greet", rollout_key=key).render(name="Ada")
        assert pickle.loads(pickle.dumps(rendered)).receipt == rendered.receipt


def render_for(registry, keys, scene="greet", **values):
    """Gives the number of renders that failed."""
    view, failed = registry.snapshot(), 0
    for key in keys:
        try:
            view.render(scene, rollout_key=key, **values)
        except ScenebookError:
            failed += 1
    assert registry.flush()
    return failed


@pytest.mark.parametrize("scene", ["greet", "page"])
def test_every_guard_ends_a_candidate_whose_renders_fail(counting, url, cli, scene):
    publish(counting, "page", "Welcome. <<#include greet>>")
    publish(counting, "greet", "Hi <<name>> <<plan>>", activate=False)
    roll_out(counting, "greet@3", allow_breaking=True)
    failed = render_for(counting, range(60), scene, name="Ada")
    report = report_of(counting)
    assert (report.verdict, report.failed_renders.candidate_keys) == ("worse", failed)
    assert "There are no guard metrics" in report.summary and not counting.maintain().done
    roll_out(counting, "greet@3", guard=THUMBS, allow_breaking=True)
    shown = " ".join(cli("rollout", "greet", "--report", "--db", url).out.split())
    assert f"failed renders 0 keys {failed} keys worse" in shown
    (note,) = counting.maintain().done
    assert f"renders failed for {failed} of its keys, against 0" in note


@pytest.mark.parametrize("active_fails", [False, True])
def test_a_guard_ends_a_candidate_that_fails_at_100_percent(counting, active_fails):
    render_for(counting, range(30), **({} if active_fails else {"name": "Ada"}))
    publish(counting, "greet", "Hi <<name>> <<plan>>", activate=False)
    roll_out(counting, "greet@3", percent=100, guard=THUMBS, allow_breaking=True)
    render_for(counting, [0] * 100, name="Ada")
    assert not counting.maintain().done
    render_for(counting, range(20), name="Ada")
    assert len(counting.maintain().done) == (not active_fails)


def test_a_candidate_that_seldom_fails_at_100_percent_goes_on(counting):
    roll_out(counting, percent=100, guard=THUMBS)
    render_for(counting, range(100), name="Ada")
    assert render_for(counting, range(30)) == 30 and not counting.maintain().done


async def test_every_way_to_render_counts_its_failure(counting):
    publish(counting, "greet", system_prompt="<<name>>")
    publish(counting, "greet", "Yo", activate=False)
    roll_out(counting, "greet@4")
    prompts = [counting.get("greet", rollout_key=key) for key in range(4)]
    for render in (prompts[0].render, prompts[1].render_system, prompts[2].partial().render):
        with pytest.raises(ScenebookError):
            render()
    with pytest.raises(ScenebookError):
        await prompts[3].arender()
    counting.flush()
    failed = report_of(counting).failed_renders
    assert failed.active_keys + failed.candidate_keys == 4


def test_failures_of_both_arms_or_of_one_busy_key_end_nothing(counting):
    roll_out(counting, percent=20, guard=THUMBS)
    assert render_for(counting, range(500)) == 500
    busy = next(n for n in range(100) if counting.get("greet", rollout_key=n).version == 2)
    render_for(counting, [busy] * 2000)
    assert report_of(counting).verdict == "too early to say" and not counting.maintain().done


def test_the_unit_of_a_metric_does_not_decide_for_busy_keys(counting):
    roll_out(counting, guard={"failed": "lower"})
    view, random = counting.snapshot(), Random(1)
    for key in range(200):
        rendered = view.get("greet", rollout_key=key).render(name="")
        for _ in range(100):
            failed = random.random() < (0.05 if rendered.version == 2 else 0.01)
            counting.record(rendered, failed=failed, percent=100 * failed)
    counting.flush()
    failed, percent = report_of(counting).metrics
    assert (failed.verdict, percent.verdict) == ("worse", "higher")
    assert failed.low * 100 == pytest.approx(percent.low, rel=0.01)


def test_a_report_is_the_same_in_any_slices(counting, monkeypatch):
    for percent, keys in ((20, range(150)), (60, range(100, 300))):
        roll_out(counting, percent=percent, guard=THUMBS)
        send(counting, keys)
    whole = report_of(counting)
    for size in (7, 100):
        monkeypatch.setattr(slices, "ROWS_A_SLICE", size)
        assert report_of(counting) == whole


def test_the_report_and_doctor_name_a_guard_metric_that_never_arrived(counting, url, cli):
    roll_out(counting, guard={"thumb": "higher"})
    assert "The guard metrics have had no outcome for thumb." in report_of(counting).summary
    send(counting, range(5))
    said = " ".join(cli("doctor", "--db", url).out.split())
    assert "guard metric 'thumb', which has never arrived. Did you mean 'thumbs'?" in said
    roll_out(counting, guard=THUMBS)
    assert "never arrived" not in cli("doctor", "--db", url).out


@pytest.mark.parametrize("rolled_out", ["greet", "greet[a=b]", "page"])
def test_a_guard_on_a_near_miss_is_refused(counting, url, cli, rolled_out):
    publish(counting, "greet[a=b]", "Hey <<name>>")
    publish(counting, "middle", "<<#include greet>>")
    publish(counting, "page", "<<#include middle>>")
    ref = publish(counting, rolled_out, "Hello <<name>>", activate=False).ref
    counting.record(counting.render("page", name="Ada"), thumbs=1)
    counting.flush()
    for slip in ("thumb", "Thumbs", "thumsb"):
        with pytest.raises(ScenebookError, match="Did you mean 'thumbs'"):
            roll_out(counting, ref, guard={slip: "higher"})
    assert cli("rollout", ref, "50", "--guard", "thumb=higher", "--db", url).code == 1
    assert sql(url, "SELECT * FROM prompt_rollouts") == []
    roll_out(counting, ref, guard=THUMBS | {"seconds": "lower"})


def test_the_next_candidate_keeps_the_last_guard_unless_told(counting, url, cli):
    for text in "CDEF":
        publish(counting, "greet", f"{text} <<name>>", activate=False)
    roll_out(counting, guard=THUMBS)
    roll_out(counting, "greet@3")
    assert guard_of(counting) == THUMBS
    with counting.edit() as repo:
        repo.activate("greet@3")
    cli("rollout", "greet@4", "10", "--db", url)
    assert guard_of(counting) == THUMBS
    cli("rollout", "greet@5", "10", "--guard", "none", "--db", url)
    assert guard_of(counting) == {}
    roll_out(counting, "greet@6")
    assert guard_of(counting) == {}
