"""Cases made from calls are customers' data, and so are their replies in runs."""

import threading
from datetime import date, datetime
from decimal import Decimal

import pytest
from sqlalchemy import create_engine, event, make_url

from scenebook import CallNotFoundError, ConflictError, ForbiddenError, KeepCalls, Registry, User
from scenebook.errors import CaseNotFoundError, ScenebookError
from scenebook.features.calls.calls import CallFilter, find_calls
from scenebook.features.calls.cases import cases_from_calls, recent_calls_for_cases
from scenebook.features.candidates import StoredVersion
from scenebook.features.evaluation import runs
from scenebook.features.evaluation.cases import values
from scenebook.features.evaluation.plan import EvaluationPlan
from scenebook.features.evaluation.stored_cases import read_case, read_cases, remove_cases
from scenebook.features.evaluation.workflow import EvaluationJob, run_evaluation, start_evaluation
from scenebook.llm import Client
from scenebook.server.console.preview import SAMPLE, sample_values
from scenebook.template.values import to_text
from tests.features.calls.asking import ask, everything_stored
from tests.llm.server import echo
from tests.support import eventually, publish, sql

DRAFT = EvaluationJob(change=StoredVersion("answer@2"))
PAT = User("pat", "author")


@pytest.fixture
def prompts(keeping, model_server):
    publish(keeping, "answer", "<<#include tone>> <<user.name>>: <<question>>", activate=False)
    model_server.default = echo
    return keeping


def add_recent(prompts, count=30):
    return cases_from_calls(prompts, recent_calls_for_cases(prompts, "answer", count))


def test_the_command_takes_the_newest_calls_with_new_inputs(prompts, url, cli):
    first = ask(prompts, "no", tenant="acme")
    for question in ("Old", "Same", "Same", "New"):
        ask(prompts, question)
    prompts.flush()
    add = ("cases", "add", "answer", "--db", url)
    assert "2 added" in cli(*add, "--from-calls", "2").err
    assert "1 added" in cli(*add, "--call", first.receipt).err
    assert "1 unchanged" in cli(*add, "--call", first.receipt).err
    assert "1 added" in cli(*add, "--from-calls", "30").err
    assert "not of 'tone'" in cli("cases", "add", "tone", "--call", first.receipt, "--db", url).err
    found = [(each.variables["question"], each.where) for each in read_cases(prompts)]
    assert found == [("New", {}), ("Same", {}), ("no", {"tenant": "acme"}), ("Old", {})]


def test_a_case_outlives_its_call_and_is_in_no_dump_or_export(prompts, url, cli, tmp_path):
    rendered = ask(prompts, "PRIVATE", tenant="acme")
    add_recent(prompts)
    sql(url, "DELETE FROM prompt_calls")
    result, _ = run_evaluation(prompts, DRAFT, EvaluationPlan(Client()))
    assert result.results[0].old.reply == rendered.user
    assert "prompt_call_cases" in "".join(cli("dump", str(tmp_path / "a.jsonl"), "--db", url)[1:])
    assert "PRIVATE" not in (tmp_path / "a.jsonl").read_text()
    assert "Left out 1" in cli("cases", "export", str(tmp_path / "out"), "--db", url).err
    assert prompts.forget(rendered).cases == 1


@pytest.mark.parametrize("how", ["key", "receipt", "remove"])
def test_erasing_takes_the_case_and_its_replies(prompts, url, how):
    ask(prompts, "Stays", key="bob")
    rendered = ask(prompts, "PRIVATE", key="ann")
    saved = add_recent(prompts)
    _, run = run_evaluation(prompts, DRAFT, EvaluationPlan(Client()))
    if how == "remove":
        remove_cases(prompts, [saved[0].id])
    forgotten = prompts.forget(key="ann") if how == "key" else prompts.forget(rendered)
    assert forgotten.cases == (how != "remove")
    assert "PRIVATE" not in everything_stored(url)
    assert [each.new.reply for each in runs.read_run(prompts, run).cases] == ["Be kind. Ann: Stays"]


def test_a_reply_that_arrives_after_forget_is_not_stored(prompts, url, model_server):
    ask(prompts, "PRIVATE", key="ann")
    [call] = prompts.calls()
    add_recent(prompts)
    forgotten = threading.Event()
    model_server.default = lambda request: forgotten.wait(30) and echo(request)
    run = start_evaluation(prompts, DRAFT, EvaluationPlan(Client()), PAT)
    eventually(lambda: model_server.requests)
    prompts.forget(key="ann")
    forgotten.set()
    eventually(lambda: runs.read_run(prompts, run).run.state == "done")
    with pytest.raises((ConflictError, CallNotFoundError)):
        cases_from_calls(prompts, [call])
    assert "PRIVATE" not in everything_stored(url)


def test_erased_cases_leave_an_sqlite_file_without_secure_delete(sqlite_url, model_server):
    engine = create_engine(sqlite_url)
    for pragma in ("secure_delete = OFF", "synchronous = OFF"):
        event.listen(engine, "connect", lambda c, _, pragma=pragma: c.execute(f"PRAGMA {pragma}"))
    model_server.default = echo
    with Registry(engine, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        publish(prompts, "answer", "<<question>>!", activate=False)
        for number in range(40):
            ask(prompts, f"<{number % 2}>" * (5 + number * 7), key=number % 2)
        add_recent(prompts, 40)
        _, run = run_evaluation(prompts, DRAFT, EvaluationPlan(Client()))
        for position in range(40):
            runs.pick_reply(prompts, run, position, "first", PAT)
        prompts.forget(key=0)
        stored = everything_stored(sqlite_url)
        assert ("<0><0>" in stored, "<1><1>" in stored) == (False, True)
    engine.dispose()


def test_readers_and_other_tenants_get_only_counts(prompts, model_server):
    ask(prompts, "PRIVATE", tenant="acme")
    ask(prompts, "Ours", tenant="b")
    theirs = add_recent(prompts)[1]
    _, run = run_evaluation(prompts, DRAFT, EvaluationPlan(Client()))
    tenant = User("bo", "editor", ["*[tenant=b]"])
    for user, seen in ((User("rita", "reader"), 0), (User("x", "editor", ["x/*"]), 0), (tenant, 1)):
        details = runs.read_run(prompts, run, user)
        assert (len(details.cases), details.hidden, details.run.picks.total) == (seen, 2 - seen, 2)
        assert "PRIVATE" not in repr([details, read_cases(prompts, None, user)])
        with pytest.raises(CaseNotFoundError):
            read_case(prompts, theirs.id, user)
    with pytest.raises(ConflictError, match="no such pair"):
        runs.pick_reply(prompts, run, 1, "first", tenant)
    with pytest.raises(ForbiddenError):
        start_evaluation(prompts, DRAFT, EvaluationPlan(Client()), tenant)
    publish(prompts, "tone[tenant=b]", "Be ours.", activate=False)
    job = EvaluationJob(change=StoredVersion("tone[tenant=b]@1"))
    own = start_evaluation(prompts, job, EvaluationPlan(Client()), tenant)
    eventually(lambda: runs.read_run(prompts, own).run.state == "done")
    assert "PRIVATE" not in repr(runs.read_run(prompts, own))


def test_a_postgres_role_that_only_reads_sees_no_copy_of_a_call(postgres_url, model_server):
    model_server.default = echo
    with Registry(postgres_url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        publish(prompts, "answer", "<<question>>!", activate=False)
        ask(prompts, "PRIVATE")
        add_recent(prompts)
        run_evaluation(prompts, DRAFT, EvaluationPlan(Client()))
    role = f"reader_{make_url(postgres_url).database}"
    grant = f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
    sql(postgres_url, f"CREATE ROLE {role} LOGIN", grant)
    assert "PRIVATE" in everything_stored(postgres_url)
    assert "PRIVATE" not in everything_stored(postgres_url.replace("postgres@", f"{role}@"))


BILL = (
    '<<total|format:".2f">> by <<due|format:"%d.%m.">>'
    '<<#for o in orders>> <<o.at|format:"%H:%M">><<#end>>'
)


def test_a_case_and_a_sample_keep_a_call_s_dates_and_decimals(prompts):
    publish(prompts, "bill", BILL)
    orders = [{"at": datetime(2027, 1, 2, 9, 30)}]
    rendered = prompts.render("bill", total=Decimal("12.5"), due=date(2027, 3, 1), orders=orders)
    call, prompt = prompts.call(rendered), prompts.get("bill")
    cases_from_calls(prompts, [call])
    [case] = read_cases(prompts)
    assert values(case, prompt) == {
        "total": Decimal("12.5"),
        "due": date(2027, 3, 1),
        "orders": orders,
    }
    assert not recent_calls_for_cases(prompts, "bill", 5)
    result, _ = run_evaluation(prompts, EvaluationJob(refs=["bill"]), EvaluationPlan(Client()))
    assert result.results[0].new.reply == rendered.user == "12.50 by 01.03. 09:30"
    form = {SAMPLE + name: to_text(value) for name, value in call.values.items()}
    assert prompt.render(**sample_values(prompt, form)).user == rendered.user


def test_a_call_that_rendered_only_the_system_text_makes_no_case_that_cannot_run(prompts):
    publish(prompts, "chat", "<<question>>", system_prompt="Help <<name>>.")
    prompts.get("chat").render_system(name="Ann")
    [call] = find_calls(prompts, CallFilter("chat")).calls
    with pytest.raises(ScenebookError, match=r"only the system text.*'question'"):
        cases_from_calls(prompts, [call])
    with pytest.raises(ScenebookError, match=r"only the system text.*'question'"):
        recent_calls_for_cases(prompts, "chat", 5)
    prompts.render("chat", name="Bo", question="Why?")
    assert [each.values["name"] for each in recent_calls_for_cases(prompts, "chat", 5)] == ["Bo"]
