"""Deliveries to a real HTTP server, checked with the Standard Webhooks library's verifier."""

import json
import random
import socket
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby, pairwise

import pytest
from standardwebhooks import Webhook

from scenebook import Review, User
from scenebook.features.webhooks import sending, webhooks
from tests.support import eventually, insert, publish, sql

# The command itself, with waits that a test can afford.
WATCHER = """
import sys
from scenebook.cli import main
from scenebook.features.webhooks import sending, webhooks
sending.TIMEOUT_SECONDS, webhooks.FIRST_RETRY_SECONDS, webhooks.LONGEST_RETRY_SECONDS = 0.7, 0, 0
main(["maintain", "--watch", "--db", sys.argv[1]])
"""


class Receiver(ThreadingHTTPServer):
    """`answer()` gives each status. What it answers with 2xx is kept in `taken`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/hidden-path"
        self.answer = lambda: 204
        self.answer_headers, self.answer_body = {}, b""
        self.tried, self.taken = [], []

    def handle_error(self, *_):
        """A sender that was killed, or gave up, has closed its end."""

    def messages(self, secret):
        return [Webhook(secret).verify(body, dict(headers)) for body, headers in self.taken]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(body) == length:
            self.server.tried.append(self.headers["webhook-id"])
            if (status := self.server.answer()) < 300:
                self.server.taken.append((body, self.headers))
            self.send_response(status)
            self.send_header("Location", self.server.url)
            for name, value in self.server.answer_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(self.server.answer_body)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def add(cli, url, receiver):
    def add(*options, to=receiver.url):
        added = cli("webhook", "add", to, *options, "--db", url)
        assert added.code == 0, added.err
        return added.out.removesuffix("\n")

    return add


def test_releases_and_requests_arrive_signed_from_that_moment_on(url, registry, receiver, add):
    publish(registry, "tone", "Kind")
    publish(registry, "pay/ask", "<<#include tone>>")
    secret, review = add("--link", "https://prompts.example.com/"), Review(registry)
    review.protect("pay/*")
    publish(registry, "tone", "A draft", activate=False)
    insert(url, "tone", 3, "By hand")
    asked = review.change(User("pat", "author"), [{"op": "activate", "ref": "tone@2"}], note="为何")
    review.approve(User("bob", "editor"), asked.request.number)
    assert registry.maintain().done == ("Delivered 5 messages to webhook 1.",)
    assert registry.maintain().done == ()
    messages = receiver.messages(secret)
    draft, by_hand, approved = (each["data"] for each in messages if each["type"] == "release")
    assert (draft["release"], draft["scenes"], draft["unreviewed"]) == (3, [], False)
    assert (by_hand["scenes"], by_hand["unreviewed"]) == (["pay/ask", "tone"], True)
    assert (approved["actor"], approved["note"]) == ("pat, approved by bob", "为何")
    assert approved["link"] == "https://prompts.example.com/releases?before=6"
    assert approved["changes"] == [
        {"scene": "tone", "action": "activate", "summary": "activated v2 (was v3)"}
    ]
    assert [(m["type"], m["data"]["actor"]) for m in messages if m["type"] != "release"] == [
        ("request.opened", "pat"),
        ("request.approved", "bob"),
    ]
    assert len(set(receiver.tried)) == 5


def test_only_names_that_exist_are_said_to_be_reached(registry, receiver, add):
    publish(registry, "tone", "Kind")
    publish(registry, "greet", "<<#include tone>>")
    with registry.edit() as repo:
        repo.set_alias("style", "tone")
    secret = add()
    publish(registry, "tone[tenant=a]", "Curt")
    asked = {"op": "publish", "scene": "tone[tenant=b]", "content": {"user_prompt_template": "Hi"}}
    Review(registry).change(User("pat", "author"), [asked])
    registry.maintain()
    release, request = (each["data"] for each in receiver.messages(secret))
    assert release["scenes"] == ["greet", "style", "tone[tenant=a]"]
    assert "Reaches: greet, tone[tenant=b]" in request["text"]


def test_slack_gets_text_in_which_a_note_is_only_text(registry, receiver, add):
    secret = add("--format", "slack", "--link", "https://prompts.example.com")
    with registry.edit(
        actor="<@U1>", note="<!channel> & <https://example.com|here>\nRelease 9"
    ) as repo:
        repo.publish("greet", user_prompt_template="A private text")
    registry.maintain()
    assert receiver.messages(secret)[0]["text"].split("\n") == [
        "Release 1 by &lt;@U1&gt;",
        "• greet: created v1",
        "• greet: activated v1",
        "Note: &lt;!channel&gt; &amp; &lt;https://example.com|here&gt; Release 9",
        "Reaches: greet",
        "<https://prompts.example.com/releases?before=2>",
    ]


@pytest.mark.parametrize("status", [302, 500])
def test_a_failure_backs_off_and_gives_away_no_secret(
    cli, url, registry, receiver, add, status, tmp_path
):
    secret, receiver.answer = add(), lambda: status
    publish(registry, "greet", "Hi")
    failed = cli("maintain", "--db", url)
    assert (failed.code, f"it answered {status}" in failed.err) == (1, True)
    assert (registry.maintain().failed, len(receiver.tried)) == ((), 1)
    (listed,) = cli("webhook", "list", "--json", "--db", url).json
    assert (listed["host"], listed["waiting"], listed["failures"]) == ("127.0.0.1", 1, 1)
    tested = cli("webhook", "test", 1, "--db", url)
    assert (tested.code, cli("dump", tmp_path / "dump", "--db", url).code) == (1, 0)
    shown = failed.err + tested.err + json.dumps(listed) + (tmp_path / "dump").read_text()
    assert "hidden-path" not in shown
    assert secret.removeprefix("whsec_") not in shown
    receiver.answer = lambda: 200
    sql(url, "UPDATE prompt_webhooks SET due_at = '2020-01-01 00:00:00.000000'")
    assert cli("maintain", "--db", url).code == 0
    assert receiver.tried[0] == receiver.tried[-1] == receiver.taken[0][1]["webhook-id"]


def test_a_proxy_named_in_the_environment_is_used(cli, url, receiver, add, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{receiver.server_port}")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        add(to=f"http://127.0.0.1:{not_listening.getsockname()[1]}/")
        assert (cli("webhook", "test", 1, "--db", url).code, len(receiver.taken)) == (0, 1)


def make_due(url):
    sql(url, "UPDATE prompt_webhooks SET due_at = '2020-01-01 00:00:00.000000', failures = 0")


def test_a_retry_heeds_retry_after_and_adds_jitter(url, registry, receiver, add):
    def wait_after(retry_after):
        """The least and the most that the wait can have been, in seconds."""
        make_due(url)
        receiver.answer_headers, before = {"Retry-After": retry_after}, datetime.now(UTC)
        assert "it answered 429" in registry.maintain().failed[0]
        after, retry_at = datetime.now(UTC), webhooks.list_webhooks(registry)[0].retry_at
        return (retry_at - after).total_seconds(), (retry_at - before).total_seconds()

    add()
    publish(registry, "greet", "Hi")
    receiver.answer = lambda: 429
    for retry_after, seconds in [("120", 120), ("9" * 400, 86_400), ("1", 5), ("soon", 5)]:
        least, most = wait_after(retry_after)
        assert least <= seconds + 1.25 and most >= seconds, retry_after
    date = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    wait_after(format_datetime(date, usegmt=True))
    assert date <= webhooks.list_webhooks(registry)[0].retry_at < date + timedelta(minutes=1)
    assert any(wait_after("")[0] > 5 for _ in range(50)), "some wait has jitter"


def test_410_stops_a_webhook_until_it_takes_a_test(cli, url, registry, receiver, add, monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_RETRY_SECONDS", 0)
    secret, receiver.answer = add(), lambda: 410
    publish(registry, "greet", "Hi")
    assert "Webhook 1 is stopped: it answered 410 Gone." in registry.maintain().failed[0]
    publish(registry, "greet", "Hello")
    assert (registry.maintain().failed, len(receiver.tried)) == ((), 1)
    assert cli("webhook", "test", 1, "--db", url).code == 1
    (listed,) = cli("webhook", "list", "--json", "--db", url).json
    assert (listed["stopped"], listed["retry_at"], listed["waiting"]) == (True, None, 2)
    assert "stopped" in cli("webhook", "list", "--db", url).out
    receiver.answer = lambda: 200
    assert cli("webhook", "test", 1, "--db", url).code == 0
    registry.maintain()
    assert [each["type"] for each in receiver.messages(secret)] == ["test", "release", "release"]


def test_slack_gets_one_message_a_second_from_all_senders(registry, receiver, add):
    arrivals = []
    receiver.answer = lambda: arrivals.append(time.monotonic()) or 200
    add("--format", "slack")
    publish(registry, "greet", "One")
    publish(registry, "greet", "Two")
    assert registry.maintain().done == ("Delivered 2 messages to webhook 1.",)
    publish(registry, "greet", "Three")
    eventually(lambda: registry.maintain().done)
    assert [later - earlier >= 1 for earlier, later in pairwise(arrivals)] == [True, True]


@pytest.mark.parametrize(
    ("body", "said"), [(b"no_service", " (no_service)"), (b"No /hooks/hidden-path here", "")]
)
def test_slacks_reason_is_kept_and_no_other_body(registry, receiver, add, body, said):
    receiver.answer, receiver.answer_body = lambda: 404, body
    add("--format", "slack")
    publish(registry, "greet", "Hi")
    registry.maintain()
    assert webhooks.list_webhooks(registry)[0].last_error == f"it answered 404 Not Found{said}"


@pytest.mark.parametrize(
    ("scheme", "opening", "said"),
    [
        ("http", b"HTTP/1.1 200 OK\r\nSlow: ", "it did not answer within 0.5 s"),
        ("http", b"HTTP/1.1 500 No\r\n\r\n!", "it answered 500"),
        ("https", b"\x16\x03\x03\x30\x00", "it did not answer within 0.5 s"),
    ],
    ids=["headers", "body", "handshake"],
)
def test_a_receiver_that_trickles_is_cut_off(registry, add, monkeypatch, scheme, opening, said):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.5)
    cut_off = threading.Event()

    def trickle():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            with suppress(OSError):
                connection.sendall(opening)
                for _ in range(300):
                    time.sleep(0.1)
                    connection.sendall(b"a")
                return
            cut_off.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        add("--format", "slack", to=f"{scheme}://127.0.0.1:{listener.getsockname()[1]}/")
        publish(registry, "greet", "Hi")
        threading.Thread(target=trickle, daemon=True).start()
        assert said in registry.maintain().failed[0]
        assert cut_off.wait(10)


def test_one_that_hangs_does_not_hold_up_another(registry, receiver, add, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(webhooks, "FIRST_RETRY_SECONDS", 0)
    answers, released = iter([lambda: released.wait(30) and 500]), threading.Event()
    receiver.answer = lambda: next(answers, lambda: 200)()
    add()
    add(to=f"{receiver.url}/2")
    publish(registry, "greet", "Hi")
    result = registry.maintain()
    released.set()
    assert (len(result.done), "did not answer within 2 s" in result.failed[0]) == (1, True)


def test_a_dry_run_of_maintenance_sends_nothing(cli, url, registry, receiver, add):
    add()
    publish(registry, "greet", "Hi")
    assert (
        cli("maintain", "--dry-run", "--db", url).err == "Would deliver 1 message to webhook 1.\n"
    )
    assert not receiver.taken


def test_the_commands(cli, url, receiver, add):
    secret = add(to=receiver.url.replace("//", "//hook:p%40ss@"))
    assert cli("webhook", "test", 1, "--db", url).code == 0
    assert receiver.messages(secret)[0]["type"] == "test"
    assert receiver.taken[0][1]["Authorization"] == f"Basic {b64encode(b'hook:p@ss').decode()}"
    for bad in ("file:///tmp/x", "127.0.0.1/hook", "http://", "http://127.0.0.1:x/", "http://a b"):
        assert "must start with https://" in cli("webhook", "add", bad, "--db", url).err
    add()
    assert "Webhook 2 has that URL" in cli("webhook", "add", receiver.url, "--db", url).err
    assert [cli("webhook", "remove", n, "--db", url).code for n in (1, 2, 2)] == [0, 0, 1]
    assert "There are no webhooks" in cli("webhook", "list", "--db", url).err


def test_every_release_arrives_in_order_through_failures_and_kills(url, registry, receiver, add):
    secret, chance, total = add(), random.Random(7), 16
    troubles = [500, "kill", "hang", 200, 200, "kill", 503, 200, 200, "kill", 200]
    chance.shuffle(troubles)
    kills = []

    def start():
        return subprocess.Popen([sys.executable, "-c", WATCHER, url], stderr=subprocess.DEVNULL)

    def answer():
        trouble = troubles.pop() if troubles else 200
        if trouble == "hang":
            time.sleep(1)
            return 500
        if trouble == "kill":  # while a message is under way, and may well be that one's
            kills.append(watchers.pop(chance.randrange(2)))
            kills[-1].kill()
            watchers.append(start())
            return 200
        return trouble

    receiver.answer, watchers = answer, [start(), start()]
    try:
        for number in range(1, total + 1):
            if number % 2:
                insert(url, "greet", number, f"By hand {number}", enabled=False)
            else:
                publish(registry, "greet", f"Text {number}")
        waiting = "SELECT 1 FROM prompt_webhooks, prompt_changes WHERE id > last_change"
        eventually(lambda: time.sleep(0.1) or not sql(url, waiting), seconds=180)
    finally:
        for process in (*watchers, *kills):
            process.kill()
            process.wait()
    arrived = [message["data"]["release"] for message in receiver.messages(secret)]
    assert [release for release, _ in groupby(arrived)] == list(range(1, total + 1))
    assert (len(kills), troubles) == (3, [])


def test_a_claim_left_by_a_dead_process_runs_out(registry, url, receiver, add, monkeypatch):
    add()
    publish(registry, "greet", "Hi")
    with monkeypatch.context() as dying, pytest.raises(SystemExit):
        dying.setattr(sending, "send", lambda *_: sys.exit())
        registry.maintain()
    assert registry.maintain().done == ()
    sql(url, "UPDATE prompt_webhooks SET due_at = '2020-01-01 00:00:00.000000'")
    assert registry.maintain().done == ("Delivered 1 message to webhook 1.",)


def test_serve_delivers_by_itself(cli, sqlite_url, receiver):
    cli("webhook", "add", receiver.url, "--db", sqlite_url)
    insert(sqlite_url, "greet", 1, "Hi")
    command = [sys.executable, "-m", "scenebook", "serve", "--port", "0", "--db", sqlite_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Delivered 1 message" in line for line in server.stderr)
        finally:
            server.kill()
    assert len(receiver.taken) == 1
