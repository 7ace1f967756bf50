"""The console's pages of calls, and where a call's text must never be."""

import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scenebook import KeepCalls, Registry
from scenebook.features.evaluation.runs import read_run
from scenebook.llm import Client
from tests.features.calls.asking import ask, everything_stored
from tests.llm.server import echo
from tests.server.pages import Visitor
from tests.support import eventually, publish, sql

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def server(serve, keeping, url):
    return serve(url, registry=keeping)


def links_to_calls(page):
    return [each for each in page.addresses if each.startswith("/call?id=")]


def test_the_list_is_searched_and_filtered_and_leads_to_a_call(server, keeping):
    publish(keeping, "answer[locale=de]", "Auf Deutsch: <<question>>")
    german = ask(keeping, MARKUP, locale="de", tenant="acme")
    keeping.record(german, thumbs=0)
    keeping.record_reply(german, f"Reply {MARKUP}")
    publish(keeping, "answer", "<<question>>")
    for number in range(35):
        ask(keeping, f"Question {number}")
    visitor, address = Visitor(server), f"/call?id={keeping.call(german).id}"

    first = visitor.get("/calls", name="answer")
    (older,) = (each for each in first.addresses if "before=" in each)
    assert (len(links_to_calls(first)), visitor.http.get(older).text.count("/call?id=")) == (30, 6)
    for wanted in (
        {"q": "ONERROR"},
        {"metric": "thumbs=0"},
        {"variant": "answer[locale=de]"},
        {"v": 1},
    ):
        page = visitor.get("/calls", name="answer", **wanted)
        assert links_to_calls(page) == [address] and MARKUP not in page.html
    assert "No call fits" in visitor.get("/calls", name="answer", variant="answer", v=1).text
    assert "NAME=NUMBER" in visitor.get("/calls", name="answer", metric="thumbs").text
    assert "No calls are kept" in visitor.get("/calls", name="tone").text

    pasted = visitor.http.get("/calls", params={"name": "tone", "q": f" {german.receipt}"})
    page = visitor.get("/call", id=german.receipt)
    assert german.receipt in pasted.headers["location"] and MARKUP not in page.html
    for shown in (f"Auf Deutsch: {MARKUP}", f"Reply {MARKUP}", "thumbs 0", "Exact", "tenant=acme"):
        assert shown in page.text
    assert "The call is erased" in visitor.post("/call", id=german.receipt).text
    assert visitor.get("/call", id=german.receipt).status == 404


def test_confirmations_and_requests_show_the_replay(server, keeping, url, cli):
    ask(keeping, MARKUP, tenant="acme")
    ask(keeping, MARKUP)
    publish(keeping, "tone", "Be quick.", activate=False)
    publish(keeping, "answer", "<<order>>", activate=False)
    assert cli("request", "create", "tone@2", "--db", url).code == 0
    editor, reader = Visitor(server), Visitor(server, server.reader_token)
    pages = [
        editor.get("/confirm", action="activate", name="tone", v=2),
        editor.save(editor.open("tone"), user_prompt_template="Be quick. "),
        editor.get("/request", number=1),
    ]
    for page in pages:
        assert "Tried on 2 recent calls answer 1 changed1 the same" in page.text
        assert MARKUP in page.text and MARKUP not in page.html
    for_reader = reader.get("/request", number=1)
    assert "1 changed" in for_reader.text and "onerror" not in for_reader.html
    breaking = editor.get("/confirm", action="activate", name="answer", v=2)
    assert "2 calls that worked would fail" in breaking.text
    assert "/calls?name=answer" in editor.get("/scene", name="answer").addresses
    assert "/calls?name=answer" not in reader.get("/scene", name="answer").addresses


def test_readers_and_other_tenants_find_no_call(server, keeping):
    receipt = ask(keeping, "PRIVATE", tenant="acme").receipt
    other = server.tokens.create("other", "editor", ["*[tenant=globex]"])
    for token, status in ((server.reader_token, 403), (other, 404)):
        visitor = Visitor(server, token)
        assert visitor.get("/call", id=receipt).status == status
        assert visitor.post("/call", id=receipt).status == status
        assert visitor.get("/edit/sample", name="answer", call=receipt).status == status
        for path in ("/calls", "/edit/sample"):
            assert "PRIVATE" not in visitor.get(path, name="answer").html
    with pytest.raises(KeyError):  # a render that failed is no sample
        keeping.render("answer")
    assert "PRIVATE" in Visitor(server).get("/edit/sample", name="tone").html


def test_a_secret_that_is_unread_or_redacted_is_nowhere(server, url, cli, caplog, tmp_path):
    """What is kept is in the pages, and in no log, dump or webhook either."""
    caplog.set_level(logging.DEBUG, "scenebook")
    delivered = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            delivered.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    def redact(call):
        call.values.get("user", {}).update(name="[name]")

    with (
        HTTPServer(("127.0.0.1", 0), Receiver) as receiver,
        Registry(url, keep_calls=KeepCalls(redact=redact)) as prompts,
    ):
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        hook = f"http://127.0.0.1:{receiver.server_port}"
        assert cli("webhook", "add", hook, "--db", url).code == 0
        receipt = ask(
            prompts, "KEPT", key="SECRET", user={"name": "SECRET", "pin": "SECRET"}
        ).receipt
        draft = publish(prompts, "answer", "<<user.name>>: <<question>>", activate=False)
        assert cli("request", "create", draft.ref, "--db", url).code == 0
        prompts.flush()
        assert not prompts.maintain().failed
        receiver.shutdown()
    visitor = Visitor(server)
    pages = [
        visitor.get("/calls", name="answer").html,
        visitor.get("/call", id=receipt).html,
        visitor.get("/edit/sample", name="answer").html,
        server.editor.get(f"/api/v1/calls/{receipt}").text,
        everything_stored(url),
    ]
    assert all("KEPT" in each and "SECRET" not in each for each in pages)
    assert "Not exact" in pages[1]
    dumped = cli("dump", tmp_path / "dump.json", "--db", url)
    assert delivered and "1 of prompt_calls" in dumped.err
    for text in (*delivered, (tmp_path / "dump.json").read_text(), caplog.text):
        assert "KEPT" not in text and "SECRET" not in text


@pytest.mark.parametrize("end", ["forgotten", "expired"])
def test_a_test_of_a_calls_values_goes_with_the_call(serve, keeping, url, model_server, end):
    model_server.default = echo
    call = keeping.call(ask(keeping, "PRIVATE", key="ann"))
    with Client(retries=0) as client:
        server = serve(url, registry=keeping, model_client=client)
        editor = Visitor(server)
        samples = {"sample:question": "PRIVATE?", "sample:user": '{"name": "Bo"}', "call": call.id}
        typed = editor.open("answer") | samples | {"system_prompt": "New."}
        form = editor.post("/edit/test", **typed).fields | {"intent": "input"}
        run = editor.http.post("/test", data=form).headers["location"].rpartition("=")[2]
        eventually(lambda: read_run(keeping, run).run.state == "done")
    assert "Bo asks: PRIVATE?" in editor.get("/run", id=run).text
    assert "PRIVATE" not in Visitor(server, server.reader_token).get("/run", id=run).html

    keeping.forget(key="someone else")
    assert editor.get("/run", id=run).status == 200
    if end == "forgotten":
        keeping.forget(key="ann")
    else:
        sql(url, "UPDATE prompt_calls SET expires_at = '2001-01-01 00:00:00.000000'")
        assert not keeping.maintain().failed
    assert "PRIVATE" not in everything_stored(url)
