"""`scenebook cases`, and `eval` on stored cases, with a model that echoes its prompt."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from scenebook import Registry, ScenebookError
from scenebook.errors import RunNotFoundError
from scenebook.features.candidates import OpenRequest, StoredVersion, UnsavedText, planning
from scenebook.features.changes import SetLabel, SetRollout
from scenebook.features.evaluation import runs, tables
from scenebook.features.evaluation.cases import Cell
from scenebook.features.evaluation.plan import EvaluationPlan
from scenebook.features.evaluation.scores import sign_test
from scenebook.features.evaluation.stored_cases import edit_case, read_cases, save_cases
from scenebook.features.evaluation.workflow import EvaluationJob, run_evaluation
from scenebook.features.review.changes import make_change
from scenebook.features.review.users import User
from scenebook.llm import Case, Client, load_cases
from scenebook.prompts.content import Content
from scenebook.runtime.registry import database_of
from scenebook.store.transaction import write
from tests.features.calls.asking import everything_stored
from tests.llm.server import Status, echo
from tests.support import insert, write_files

CASES = {
    "cases/answer.csv": "case,q,where.locale,expect.contains\nplain,why,,kind\ngerman,wo,de,Gruss",
    "open/answer.csv": "q\n" + "\n".join(f"question {number}" for number in range(6)),
}
PAT = User("pat", "author")


@pytest.fixture
def prompts(url, model_server, tmp_path, monkeypatch):
    """`tone@2` is a draft that drops the word which the plain case looks for."""
    monkeypatch.setenv("SCENEBOOK_URL", url)
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, CASES)
    model_server.default = echo
    with Registry(url, max_staleness=0) as registry:
        with registry.edit() as repo:
            repo.publish("tone", user_prompt_template="Be kind.")
            repo.publish("tone[locale=de]", user_prompt_template="Sei nett.")
            repo.publish("answer", user_prompt_template="<<#include tone>> <<q>>")
            repo.publish("tone", user_prompt_template="Be curt. Gruss", activate=False)
        yield registry


def evidence(prompts, change="tone@2"):
    with planning(prompts, StoredVersion(change) if isinstance(change, str) else change) as planned:
        return runs.evidence_for(planned)


def test_a_draft_is_not_compared_with_a_variant_that_its_callers_keep(cli, prompts, tmp_path):
    (tmp_path / "c.csv").write_text("case,where.locale,expect.contains\ngerman,de,Gruss\nplain,,Be")
    result = cli("eval", "tone", "tone@latest", "--cases", "c.csv", "--json")
    assert result.json["scores"][1]["fixes"] == []
    assert result.json["scores"][1]["outcomes"][0]["reply"] == "Sei nett."


def test_a_fragment_is_tested_through_its_includers_and_the_run_is_its_evidence(cli, prompts):
    assert "2 added" in cli("cases", "import", "cases").err
    assert str(evidence(prompts)) == "Not tested."
    result = cli("eval", "--change", "tone@latest")
    assert (result.code, "answer fails 1 that answer (today) passes" in result.err) == (1, True)
    assert "tone changed, and reaches answer." in result.out
    tested = "Tested. 0 of 1 passed, 0 fixed, 1 regressed."
    assert str(evidence(prompts)) == tested
    assert str(evidence(prompts, [SetRollout(ref="tone@2", percent=5)])) == tested
    assert evidence(prompts, [SetLabel(ref="tone@2", label="next")]).is_outdated

    make_change(prompts, PAT, [{"op": "activate", "ref": "tone@2"}])
    assert tested in cli("request", "show", "1").out
    assert cli("eval", "--request", "1", "--allow-regressions").code == 0

    with prompts.edit() as repo:
        repo.publish("tone", user_prompt_template="Be kind and curt.", activate=False)
    assert evidence(prompts, "tone@3").is_outdated
    with prompts.edit() as repo:
        repo.publish("answer", user_prompt_template="<<q>> <<#include tone>>")
    assert evidence(prompts).is_outdated, "today's side has moved"


def test_evidence_names_what_a_larger_change_leaves_untested(cli, prompts):
    cli("cases", "import", "cases")
    cli("eval", "--change", "tone@2")
    more = {"op": "publish", "scene": "bye", "content": {"user_prompt_template": "Bye"}}
    make_change(prompts, PAT, [{"op": "activate", "ref": "tone@2"}, more])
    assert evidence(prompts, OpenRequest(1)).untested == ("bye",)


def test_a_stored_reply_is_never_paid_for_twice(cli, prompts, model_server):
    cli("cases", "import", "open")
    model_server.script(*[echo] * 5, Status(401))
    command = ("eval", "--change", "tone@2", "--concurrency", "1")
    failed = cli(*command)
    assert (failed.code, "are in the database" in failed.err) == (1, True)
    assert str(evidence(prompts)) == "The test failed before it had a result."
    assert cli(*command).code == 0
    assert len(model_server.requests) == 12 + 1
    cli(*command, "--fresh")
    assert len(model_server.requests) == 12 + 1 + 12


def test_cases_without_checks_give_pairs_and_never_a_pass(cli, prompts):
    cli("cases", "import", "open")
    result = cli("eval", "--change", "tone@2", "--json")
    assert (result.code, result.json["scores"], len(result.json["pairs"])) == (0, [], 6)
    gated = cli("eval", "--change", "tone@2", "--min-pass", "1%", "--json")
    assert gated.json["shortfalls"] == ["No case of answer has a check, so none can pass."]

    run = gated.json["run"]
    for each in runs.read_run(prompts, run).cases:
        runs.pick_reply(
            prompts, run, each.position, "first" if each.is_new_first else "second", PAT
        )
    picked = "Tested. Without checks, 6 better, 0 worse, 0 the same (p = 0.031)."
    assert str(evidence(prompts)) == picked
    cli("eval", "--change", "tone@2")
    assert str(evidence(prompts)) == picked, "the same replies keep their picks"


@pytest.mark.parametrize(("wins", "losses", "p"), [(0, 0, 1), (6, 0, 2 / 64), (2, 8, 112 / 1024)])
def test_the_sign_test(wins, losses, p):
    assert sign_test(wins, losses) == p


@pytest.mark.parametrize(
    ("likes", "picks", "code"), [("kind", (0, 6, 0), 1), ("curt", (6, 0, 0), 0), ("", (0, 0, 6), 0)]
)
def test_a_judge_is_asked_in_both_orders(cli, prompts, model_server, likes, picks, code):
    def answer(request):
        if not (found := re.search(r"first reply:(.*)The second reply", echo(request), re.DOTALL)):
            return echo(request)
        return {"reason": "", "better": "first" if likes in found[1] else "second"}

    model_server.default = answer
    result = cli("eval", "--change", "tone@2", "--cases", "open", "--judge-pairs", "--json")
    found = result.json["picks"]["answer"]
    assert (found["wins"], found["losses"], found["ties"], result.code) == (*picks, code)


def test_a_case_that_the_change_cannot_render_is_a_regression(cli, prompts):
    cli("cases", "import", "open")
    with prompts.edit() as repo:
        repo.publish("tone", user_prompt_template="Be <<mood>>.", activate=False)
    result = cli("eval", "--change", "tone@3")
    assert (result.code, "cannot render 6 cases" in result.err) == (1, True)
    assert evidence(prompts, "tone@3").run.regressed == 6


def test_a_case_that_neither_side_can_render_opens_no_gate(cli, prompts):
    save_cases(prompts, [Case("stale", {"old_name": 1}, scene="answer")])
    assert "No case can be run" in cli("eval", "--change", "tone@2").err
    save_cases(prompts, [Case("own", scene="tone")])
    result = cli("eval", "--change", "tone@2", "--require-cases")
    assert (result.code, "No case tests 'answer'" in result.err) == (1, True)
    save_cases(prompts, [Case("checked", expect={"contains": "x"}, scene="answer")])
    assert "passed 0 of 1" in cli("eval", "answer", "--min-pass", "1").err


def test_an_includer_that_sql_has_broken_does_not_stop_a_test(cli, prompts, url):
    insert(url, "broken", 1, "<<#include tone>> <<#if a>>")
    cli("cases", "import", "cases")
    assert "1 regressed" in cli("eval", "--change", "tone@2").out
    assert str(evidence(prompts)) == "Tested. 0 of 1 passed, 0 fixed, 1 regressed."


def test_on_older_tables_only_storing_needs_the_upgrade(cli, prompts):
    assert cli("init", "--to", "0002").code == 0
    assert "1 regressed" in cli("eval", "--change", "tone@2", "--cases", "cases").out
    for command in ("eval --change tone@2", "cases list", "cases import cases"):
        assert "Run `scenebook init`" in cli(*command.split()).err
    assert evidence(prompts) is None


def test_one_version_runs_on_two_models(cli, prompts, model_server):
    cli("cases", "import", "cases")
    model_server.default = lambda request: "kind Gruss" if request["model"] == "b" else "no"
    result = cli("eval", "answer", "--models", "a,b")
    assert "answer@1 on b against answer@1 on a: 2 fixed" in result.out


def test_shared_model_settings_are_tested_through_the_scenes_that_use_them(
    cli, prompts, model_server
):
    with prompts.edit() as repo:
        repo.publish("models/fast", model={"name": "small"})
        repo.publish("answer", model={"use": "models/fast"})
        repo.publish("models/fast", model={"name": "large"}, activate=False)
    cli("cases", "import", "cases")
    assert cli("eval", "--change", "models/fast@2", "--model", "small", "--require-cases").code == 0
    assert sorted(each["model"] for each in model_server.requests) == ["large"] * 2 + ["small"] * 2


def test_cases_come_out_as_they_went_in(cli, prompts, tmp_path):
    typed = """\
- name: typed
  variables: {q: {vip: no, lang: "no", price: 1.10, list: [1, null, true]}, text: "a\\r\\n\\0b "}
  messages: [{role: user, content: And then}]
  where: {locale: [de-AT, en]}
  expect: {equals: {n: "1", m: 1}, judge: It is kind.}
"""
    write_files(tmp_path / "in", {"answer.yaml": typed, "answer.csv": "q,expect.equals.n\nno,1"})
    assert cli("cases", "import", "in").code == 0
    assert "2 unchanged" in cli("cases", "import", "in").err
    assert cli("cases", "export", "out").code == 0

    def exactly(value):
        if isinstance(value, dict):
            return {key: exactly(each) for key, each in value.items()}
        return type(value).__name__, repr(value)

    def parts(cases):
        names = ("name", "scene", "variables", "messages", "where", "expect")
        return [{name: exactly(getattr(case, name)) for name in names} for case in cases]

    assert parts(load_cases("in")) == parts(read_cases(prompts)) == parts(load_cases("out"))
    (tmp_path / "out/answer.yaml").write_text("mine")
    assert "exists and differs" in cli("cases", "export", "out").err


def test_an_import_replaces_by_name_and_never_an_unnamed_case(cli, prompts, tmp_path):
    for text in ("case,q\na,1\n,2", "case,q\na,3\n,4"):
        (tmp_path / "c.csv").write_text(text)
        cli("cases", "import", "c.csv", "--scene", "answer")
    assert [each["variables"]["q"] for each in cli("cases", "list", "--json").json] == list("324")
    assert "Did you mean" in cli("cases", "remove", "answer", "case 22").err
    cli("cases", "remove", "answer", "a")
    assert len(read_cases(prompts)) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("scene,q\nanswer,1\nanswr,2", "Did you mean 'answer'"),
        ("scene,q,expect.python\nanswer,1,a.py:f", "cannot be stored"),
        ("scene,q\nanswer,1\n,2", "names no scene"),
        ("scene,Q\nanswer,1", "write 'q'"),
        ("scene,q,Expected answer\nanswer,1,2", "checks nothing"),
        ("scene,q\nanswer,1\nanswer," + "x" * 300_000, "over the limit"),
        ("scene,q\n" + "".join(f"answer,{n}\n" for n in range(501)), "at most 500"),
    ],
    ids=["scene", "python", "no scene", "capitals", "expected", "size", "number"],
)
def test_a_bad_import_stores_nothing(cli, prompts, tmp_path, text, words):
    (tmp_path / "c.csv").write_text(text)
    result = cli("cases", "import", "c.csv")
    assert (result.code, words in result.err, read_cases(prompts)) == (1, True, [])


def test_a_dump_holds_cases_and_no_runs(cli, prompts, new_database, tmp_path):
    cli("cases", "import", "cases")
    cli("eval", "--change", "tone@2")
    dumped = cli("dump", "a.jsonl")
    assert "prompt_runs" in dumped.out + dumped.err
    assert "prompt_run" not in (tmp_path / "a.jsonl").read_text()
    copy = new_database("sqlite", tables=False)
    assert cli("restore", "a.jsonl", "--db", copy).code == 0
    assert cli("cases", "list", "--json", "--db", copy).json == cli("cases", "list", "--json").json


def test_a_run_expires(cli, prompts):
    cli("cases", "import", "cases")
    cli("eval", "--change", "tone@2")
    with write(database_of(prompts, "")) as connection:
        expiry = connection.execute(tables.runs.select()).one().expires_at
        assert round((expiry - datetime.now(UTC)) / timedelta(days=1)) == 90
        connection.execute(tables.runs.update().values(expires_at=datetime.now(UTC)))
    assert str(evidence(prompts)) == "Not tested."
    assert "Dropped 1 old run of cases." in prompts.maintain().done
    with write(database_of(prompts, "")) as connection:
        assert connection.execute(tables.run_replies.select()).all() == []


@pytest.mark.parametrize(
    "text, words",
    [
        ("user,vip\nDana,yes", "Write 'user' as JSON, such as {\"name\""),
        ("user,vip\n{},maybe", "Write 'vip' as true or false"),
        ("user.name,vip\nDana,yes", "Give 'user' whole"),
    ],
)
def test_a_value_that_the_scene_cannot_read_is_not_stored(cli, prompts, tmp_path, text, words):
    with prompts.edit() as repo:
        repo.publish("greet", user_prompt_template="<<user.name>><<#if vip>>!<<#end>>")
    (tmp_path / "c.csv").write_text(text)
    result = cli("cases", "import", "c.csv", "--scene", "greet")
    assert (result.code, words in result.err, read_cases(prompts)) == (1, True, [])


def test_an_edit_cannot_make_a_value_unreadable(prompts):
    with prompts.edit() as repo:
        repo.publish("greet", user_prompt_template="<<user.name>>")
    [saved] = save_cases(prompts, [Case("one", {"user": {"name": "Dana"}}, scene="greet")])
    with pytest.raises(ScenebookError, match="Write 'user' as JSON"):
        edit_case(prompts, saved.id, Case("one", {"user": Cell("Dana")}, scene="greet"), PAT)


def test_a_tenant_reads_nothing_of_another_in_a_run(cli, prompts):
    tenant = User("bo", "author", ["*[tenant=b]"])
    with prompts.edit() as repo:
        repo.publish("answer[tenant=a]", user_prompt_template="Only for A: <<q>>")
    unfilled = Case("for c only", scene="answer", where={"tenant": "c"})
    save_cases(prompts, [Case("plain", {"q": "why"}, scene="answer"), unfilled])
    run = cli("eval", "--change", "tone@2", "--json").json["run"]
    assert "for c only" in repr(runs.read_run(prompts, run, PAT))
    assert "for c only" not in repr(runs.read_run(prompts, run, tenant))

    run = cli("eval", "answer", "answer[tenant=a]", "--models", "x,y", "--json").json["run"]
    assert "Only for A" in repr(runs.read_run(prompts, run, PAT))
    with pytest.raises(RunNotFoundError):
        runs.read_run(prompts, run, tenant)


KEY = "sk4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"


@pytest.mark.parametrize("how", ["quoted", "reworded", "unsaved and unfinished"])
def test_a_purge_takes_the_runs_that_used_the_text(cli, prompts, url, model_server, how):
    cli("cases", "import", "cases")
    other = cli("eval", "--change", "tone@2", "--json").json["run"]
    with prompts.edit() as repo:
        repo.publish("tone", user_prompt_template=f"Use {KEY}.", activate=False)
    if how == "unsaved and unfinished":
        model_server.default = Status(401)
        unsaved = UnsavedText("tone", Content("", f"Nearly the same: {KEY}"))
        with pytest.raises(ScenebookError):
            run_evaluation(prompts, EvaluationJob(change=unsaved), EvaluationPlan(Client()))
    else:
        model_server.default = echo if how == "quoted" else KEY.upper()
        cli("eval", "--change", "tone@3")
    assert cli("purge", "tone@3").code == 0
    assert KEY not in everything_stored(url).lower()
    assert [each.id for each in runs.recent_runs(prompts, "tone")] == [other]


def test_a_reply_that_arrives_after_a_purge_is_not_stored(cli, prompts, url, model_server):
    def purge_then_echo(request):
        if KEY in echo(request):
            with prompts.edit() as repo:
                repo.purge("tone@3")
        return echo(request)

    cli("cases", "import", "cases")
    with prompts.edit() as repo:
        repo.publish("tone", user_prompt_template=f"Use {KEY}.", activate=False)
    model_server.default = purge_then_echo
    assert "cancelled" in cli("eval", "--change", "tone@3").err
    assert KEY not in everything_stored(url)


def test_purging_a_request_takes_the_runs_of_its_text(cli, prompts, url):
    cli("cases", "import", "cases")
    content = Content("", f"Use {KEY}.")
    run_evaluation(
        prompts, EvaluationJob(change=UnsavedText("tone", content)), EvaluationPlan(Client())
    )
    make_change(prompts, PAT, [{"op": "publish", "scene": "tone", "content": content.values()}])
    cli("eval", "--request", "1")
    other = cli("eval", "--change", "tone@2", "--json").json["run"]
    assert cli("request", "decline", "1", "--reason", "It holds a key.").code == 0
    assert cli("request", "purge", "1").code == 0
    assert KEY not in everything_stored(url)
    assert [each.id for each in runs.recent_runs(prompts, "tone")] == [other]
