"""Cases and tests in the console and the API, on a model that echoes its prompt."""

import re
import subprocess
import threading

import httpx
import pytest
from playwright.sync_api import expect

from scenebook import KeepCalls, Registry, User
from scenebook.features.approvals import decisions
from scenebook.features.evaluation import running, runs, workflow
from scenebook.features.evaluation.stored_cases import read_cases, save_cases
from scenebook.features.review.changes import make_change
from scenebook.features.webhooks.messages import _next_event
from scenebook.llm import Case, Client
from scenebook.runtime.registry import database_of
from scenebook.store.transaction import read
from tests.llm.server import Hang, Status, echo, model_server  # noqa: F401
from tests.server import browser
from tests.server.browser import press
from tests.server.pages import Page, Visitor
from tests.support import BIN, eventually, publish, sql

chromium, page = browser.chromium, browser.page

DRAFT = {"operations": [{"op": "activate", "ref": "tone@2"}]}


@pytest.fixture
def model(model_server):  # noqa: F811
    model_server.default = echo
    return model_server


@pytest.fixture
def server(serve, sqlite_url, model):
    with Client(timeout=30, retries=0) as client:
        server = serve(sqlite_url, "/prompts", model_client=client)
        publish(server.registry, "tone", "Be kind.")
        publish(server.registry, "answer", "<<#include tone>> <<question>>")
        yield server


@pytest.fixture
def prompts(server):
    """With a draft of the fragment, and three cases that it fails."""
    publish(server.registry, "tone", "Be curt.", activate=False)
    cases = (Case(f"q{n}", {"question": f"Q{n}"}, {"contains": "kind"}, "answer") for n in range(3))
    save_cases(server.registry, list(cases))
    return server.registry


def finished(server, run):
    eventually(lambda: runs.read_run(server.registry, run).run.state != "running")
    return server.editor.get(f"/api/v1/runs/{run}").json()


def start(server):
    started = server.editor.post("/api/v1/runs", json=DRAFT)
    assert started.status_code == 202, started.text
    return started.json()["id"]


def test_from_a_kept_call_to_an_approval_with_the_result_in_view(page, server, model, chromium):
    def says(text, where="main", on=page):
        expect(on.locator(where)).to_contain_text(text)

    with Registry(server.database_url, keep_calls=KeepCalls()) as application:
        complaint = application.render("answer", question="Where is my <b>parcel</b>?")
        call = application.call(complaint).id
        application.render("answer", question="Can I pay later?")
    page.context.clear_cookies()
    page.goto(f"{server.url}/")
    page.get_by_label("Token").fill(server.tokens.create("pat", "author"))
    page.keyboard.press("Enter")
    page.wait_for_url(f"{server.url}/")

    page.goto(f"{server.url}/call?id={call}")
    press(page, "Make this a case")
    page.get_by_label("Contains", exact=True).fill("sorry")
    press(page, "Save the case")
    press(page, "Add 30 recent calls")
    says("Added 1 case")

    page.goto(f"{server.url}/edit?name=tone")
    page.get_by_label("User message").fill("Say sorry.")
    with page.context.expect_page() as opened:
        press(page, "Test this change")
    says("4 model calls", on=opened.value)
    opened.value.close()
    press(page, "Save as draft")
    press(page, "Test this change")
    says("2 cases will run on both sides. That makes 4 model calls")
    closed = threading.Event()
    model.default = lambda request: closed.wait(30) and echo(request)
    press(page, "Start the test")
    says("0 of 4 replies", "#progress")
    address = page.url
    page.goto("about:blank")
    closed.set()
    page.goto(address)
    says("1 of 1 passed, 1 fixed, 0 regressed", "#result")
    says("Say sorry. Where is my <b>parcel</b>?", "#replies")
    assert "today" not in page.locator("#pick").inner_text()
    page.keyboard.press("1" if "sorry" in page.locator("#pick .reply").first.inner_text() else "2")
    says("1 better, 0 worse", "#result")

    press(page, "Go on to activate")
    says("Tested. 1 of 1 passed, 1 fixed", "#evidence")
    press(page, "Ask for approval")
    page.wait_for_url("**/request?number=1")
    with read(database_of(server.registry, "")) as stored:
        message = _next_event(stored.connection, 0)
    assert message.lines[-1].startswith("Tested. 1 of 1 passed") and "parcel" not in repr(message)

    page.goto(f"{server.url}/edit?name=tone&v=2")
    page.get_by_label("User message").fill("Say sorry twice.")
    press(page, "Save as draft")
    press(page, "Activate")
    says("out of date", "#evidence")

    press(page, "Sign out")
    browser.sign_in(page, server)
    page.goto(f"{server.url}/request?number=1")
    says("1 better, 0 worse", "#evidence")
    press(page, "Approve")
    press(page, "Approve and release")
    says("Approved")
    says("When it was approved: Tested. 1 of 1 passed", "#evidence")
    assert server.registry.render("answer", question="Q").user == "Say sorry. Q"
    assert len(model.requests) == 4


def test_the_api_counts_runs_and_reads(server, prompts, model):
    estimate = server.editor.post("/api/v1/runs/estimate", json=DRAFT).json()
    assert (estimate["cases"], estimate["replies"], model.requests) == (3, 6, [])
    found = finished(server, start(server))
    assert (found["run"]["regressed"], found["run"]["usage"]["input_tokens"]) == (3, 60)
    assert found["cases"][0]["new"]["failures"] == ['lacks "kind"']
    assert server.editor.post("/api/v1/runs/estimate", json=DRAFT).json()["replies"] == 0
    assert server.editor.post("/api/v1/runs", json={}).status_code in (400, 422)
    assert server.editor.get("/api/v1/runs/0%000").json()["code"] == "run_not_found"


def test_a_reader_sees_the_result_and_can_start_or_change_nothing(server, prompts, model):
    run, rita = start(server), Visitor(server, server.reader_token)
    finished(server, run)
    make_change(prompts, User("pat", "author"), DRAFT["operations"])
    assert "Tested. 0 of 3 passed" in rita.get("/request", number=1).text
    assert "3 regressed" in server.reader.get("/api/v1/requests/1").json()["evidence"]
    assert "Regressed" in rita.get("/run", id=run).text
    model.requests.clear()
    for path in ("/api/v1/runs", "/api/v1/runs/estimate", f"/api/v1/runs/{run}/cancel"):
        assert server.reader.post(path, json=DRAFT).status_code == 403
    form = {"name": "tone", "v": 2, "intent": "cases", "action": "cancel"}
    for path in ("/test", "/try", "/edit/test", f"/run?id={run}", "/case?name=answer"):
        assert rita.post(path, **form).status == 403
    assert rita.post("/cases/from-calls?name=answer").status == 403
    files = {"file": ("a.csv", "question\nHi")}
    assert rita.http.post("/cases/import?name=answer", files=files).status_code == 403
    assert (model.requests, len(read_cases(prompts))) == ([], 3)


def test_a_run_over_the_limit_is_refused_before_any_call(server, prompts, model, monkeypatch):
    monkeypatch.setattr(workflow, "MOST_CALLS", 5)
    refused = server.editor.post("/api/v1/runs", json=DRAFT)
    assert (refused.status_code, model.requests) == (409, [])
    assert "6 model calls" in refused.text


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (Status(401), "did not accept this server’s key"),
        (Status(502, "<html><head><title>502 Bad Gateway</title>"), "is not answering just now"),
        ("Plain words", "JSON"),
    ],
)
def test_a_failure_is_worded_for_a_visitor(server, prompts, model, step, said):
    with prompts.edit() as repo:
        repo.publish("answer", output_schema={"type": "object"})
    model.default = step
    finished(server, run := start(server))
    html = re.sub("<details.*?</details>", "", Visitor(server).get("/run", id=run).html, flags=re.S)
    assert said in html
    assert not re.search("api_key|API_KEY|feedback", html)
    assert "&lt;html" not in Visitor(server).get("/run", id=run).html


@pytest.mark.parametrize(("step", "state"), [(Status(401), "failed"), (Status(400), "done")])
def test_a_run_that_the_model_fails_is_resumed(server, prompts, model, step, state):
    model.default = lambda request: step if "Q2" in echo(request) else echo(request)
    run, ed = start(server), Visitor(server)
    assert finished(server, run)["run"]["state"] == state
    stopped = ed.get("/run", id=run)
    assert "scripted failure" in stopped.text
    model.default = echo
    model.requests.clear()
    offer = ed.post("/test", **stopped.fields)
    assert "That makes 2 model calls" in offer.text
    ed.post("/test", change=offer.fields["change"], intent="cases")
    eventually(
        lambda: "3 regressed" in ed.get("/confirm", action="activate", name="tone", v=2).text
    )
    assert len(model.requests) == 2


def test_a_hung_run_is_started_once_and_can_be_cancelled(server, prompts, model, monkeypatch):
    monkeypatch.setattr(running, "_BEAT_SECONDS", 0.02)
    model.default = Hang()
    threads = set(threading.enumerate())
    run = start(server)
    assert start(server) == run
    eventually(lambda: len(model.requests) == 4)
    [worker] = (each for each in set(threading.enumerate()) - threads if "_complete" in each.name)
    assert "The test was cancelled" in Visitor(server).post(f"/run?id={run}", action="cancel").text
    worker.join(20)
    assert (worker.is_alive(), len(model.requests)) == (False, 4)


def test_a_model_that_never_answers_ends_the_run(serve, server, prompts, model):
    model.default = Hang()
    with Client(timeout=0.1, retries=0) as client:
        server.app.state.model_client = client
        found = finished(server, start(server))
    assert (found["run"]["state"], "in time" in found["error"]) == ("failed", True)


def test_a_killed_servers_run_is_interrupted_and_no_reply_is_paid_for_twice(
    server, prompts, model, monkeypatch
):
    model.default = lambda request: Hang() if "Q2" in echo(request) else echo(request)
    command = [BIN / "scenebook", "serve", "--port", "0", "--db", server.database_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"http://\S+", x) for x in process.stderr)))[0]
            headers = {"Authorization": f"Bearer {server.editor_token}"}
            options = {"json": DRAFT, "headers": headers, "timeout": 60, "trust_env": False}
            run = httpx.post(f"{address}/api/v1/runs", **options).json()["id"]
            stored = "SELECT count(*) FROM prompt_run_replies"
            eventually(lambda: sql(server.database_url, stored) == [(4,)])
        finally:
            process.kill()
    assert runs.read_run(prompts, run).run.state == "running"
    sql(server.database_url, "UPDATE prompt_runs SET alive_at = '2001-01-01 00:00:00.000000'")
    sql(server.database_url, "UPDATE prompt_run_replies SET received_at = '2001-01-01 00:00:00.0'")
    assert "The test was interrupted" in Visitor(server).get("/run", id=run).text
    model.default = echo
    model.requests.clear()
    assert finished(server, start(server))["run"]["regressed"] == 3
    assert sorted(map(echo, model.requests)) == ["Be curt. Q2", "Be kind. Q2"]


def test_one_typed_input_goes_through_an_includer_and_is_no_evidence(server, prompts):
    publish(prompts, "tone[locale=de]", "Sei nett.")
    ed = Visitor(server)
    form = {"name": "tone", "v": 2, "intent": "input"}
    assert "Fill in question first" in ed.post("/test", **form).text
    for where, replies in (("", "Be kind. Hi.*Be curt. Hi"), ("locale=de", "(Sei nett. Hi.*){2}")):
        sent = ed.http.post("/test", data=form | {"sample:question": "Hi", "where": where})
        run = sent.headers["location"].rpartition("=")[2]
        finished(server, run)
        assert re.search(replies, ed.get("/run", id=run).text)
    assert "Not tested" in ed.get("/confirm", action="activate", name="tone", v=2).text


def test_a_case_is_edited_in_plain_fields_and_keeps_what_was_not_touched(server):
    values = {"question": "a\nb", "count": 3}
    expected = {"equals": {"n": "1"}, "contains": ["two\nlines"]}
    ed, prompts = Visitor(server), server.registry
    [saved] = save_cases(prompts, [Case("one", values, expected, "answer")])
    path, fields = f"/case?id={saved.id}", ed.get("/case", id=saved.id).fields
    ed.post(path, **fields | {"where": "locale=de", "judge": "It is kind.\r\n\r\nIt is short."})
    [case] = read_cases(prompts)
    assert (case.variables, case.where) == (values, {"locale": "de"})
    assert case.expect == expected | {"judge": ["It is kind.", "It is short."]}
    for typed, words in (({"regex": "("}, "not a regular"), ({"equals": "x"}, "Empty one box")):
        refused = ed.post(path, **fields | typed)
        assert (words in refused.text, typed.items() <= refused.fields.items()) == (True, True)
    new = {"title": "one", "value:question": "Hi", "fields": "team = billing"}
    assert "Another case is named" in ed.post("/case?name=answer", **new).text
    ed.post("/case?name=answer", **new | {"title": ""})
    ed.post(path, action="remove")
    assert [each.expect for each in read_cases(prompts)] == [{"equals": {"team": "billing"}}]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.CSV", "\ufeffcase;question\r\na;Grüße\r\n;\r\nb;Hi\r\n".encode(), "Added 2 cases"),
        ("a.csv", "question\nGrüße".encode("cp1252"), "a.csv:2:1: This file is not UTF-8"),
        ("a.csv", b"question,expect.python\nHi,os:system", "cannot be stored"),
        ("a.xlsx", b"PK", "must end in"),
    ],
)
def test_a_file_is_uploaded(server, name, data, words):
    http, files = Visitor(server).http, {"file": (name, data)}
    sent = http.post("/cases/import?name=answer", files=files, follow_redirects=True)
    assert words in Page(sent).text


@pytest.mark.parametrize("decide", [decisions.approve, decisions.decline])
@pytest.mark.parametrize("is_tested", [True, False])
def test_a_closed_request_keeps_the_result_that_its_reviewer_saw(
    server, prompts, cli, decide, is_tested
):
    make_change(prompts, User("pat", "author"), DRAFT["operations"])
    run = finished(server, start(server))["run"]["id"] if is_tested else None
    decide(prompts, User("robin", "editor"), 1, "Seen.")
    sql(server.database_url, "DELETE FROM prompt_runs")
    seen = "Tested. 0 of 3 passed, 0 fixed, 3 regressed." if is_tested else "Not tested."
    assert server.editor.get("/api/v1/requests/1").json()["evidence"] == seen
    assert seen in cli("request", "show", "1", "--db", server.database_url).out
    shown = server.editor.get("/request?number=1").text
    assert (seen in shown, f"/run?id={run}" in shown) == (True, is_tested)


def test_a_case_form_says_which_values_are_not_plain_text(server):
    publish(server.registry, "greet", "<<user.name>><<#if vip>>!<<#end>> <<question>>")
    html = Visitor(server).get("/case", name="greet").html
    boxes = re.findall(r'<textarea[^>]*name="value:(\w+)"([^>]*)>', html)
    hints = {name: re.findall(r'placeholder="(\w+)', rest) for name, rest in boxes}
    assert hints == {"user": ["JSON"], "vip": ["true"], "question": []}


def test_a_run_offers_to_activate_its_version_only_until_that_is_done(server, prompts):
    def is_offered(run):
        finished(server, run)
        return "Go on to activate" in Visitor(server).get("/run", id=run).text

    run = start(server)
    assert is_offered(run)
    with prompts.edit() as repo:
        repo.activate("tone@2")
    assert not is_offered(run)
    publish(prompts, "tone", "Be warm.")
    assert not is_offered(run)
    assert is_offered(start(server))  # a test of going back
