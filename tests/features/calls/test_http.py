"""Calls through the server: who sees them, and where their text must never be."""

import pytest

from scenebook import KeepCalls, Registry, Workspace
from tests.features.calls.asking import ask
from tests.support import publish


@pytest.fixture
def server(serve, keeping, url):
    return serve(url, registry=keeping)


def client_for(server, role, *scopes):
    return server.client(server.tokens.create(f"{role} {scopes}", role, scopes))


def test_a_program_renders_replies_and_an_editor_finds_and_forgets(serve, url, keeping, tmp_path):
    with Registry(url, keep_calls=KeepCalls(), workspace=Workspace(tmp_path)) as with_workspace:
        server = serve(url, registry=with_workspace)
        program = client_for(server, "reader", "*[tenant=acme]")
        body = {"variables": {"question": "Refund?", "user": {"name": "Ann"}}, "rollout_key": "7"}
        rendered = program.post("/api/v1/render/answer?where=tenant=acme", json=body).json()
        receipt = {"receipt": rendered["receipt"]}
        assert program.post("/api/v1/replies", json=receipt | {"text": "No."}).status_code == 204
        program.post("/api/v1/outcomes", json=receipt | {"metrics": {"thumbs": False}})

        call = server.editor.get(f"/api/v1/calls/{rendered['receipt']}").json()
        assert (call["messages"], call["exact"], call["reply"]) == (rendered["messages"], 1, "No.")
        query = {"scene": "answer", "metric": "thumbs=0", "search": "refund", "key": 7}
        listed = server.editor.get("/api/v1/calls", params=query).json()
        assert ([each["id"] for each in listed["calls"]], listed["next"]) == ([call["id"]], None)
        assert server.editor.get("/api/v1/calls?before=x").status_code == 400
        assert server.editor.post("/api/v1/calls/forget", json={"key": 7}).json()["calls"] == 1
        assert server.editor.get(f"/api/v1/calls/{call['id']}").json()["code"] == "call_not_found"


def test_a_scope_is_matched_against_the_calls_where(server, keeping):
    calls = {
        "acme": ask(keeping, "acme", key=1, tenant="acme"),
        "globex": ask(keeping, "globex", key=1, tenant="globex"),
        "nobody": ask(keeping, "nobody", key=1),
        "fallback": ask(keeping, "fallback", key=1, tenant=["globex", "acme"]),
    }
    for scopes, seen in (
        (["*[tenant=acme]"], {"acme"}),
        (["answer[tenant=globex]"], {"globex"}),  # the other was served a text of acme's
        (["tone"], set()),
        (["ans*"], {*calls}),
    ):
        client = client_for(server, "author", *scopes)
        listed = client.get("/api/v1/calls").json()["calls"]
        assert {each["values"]["question"] for each in listed} == seen
        found = {
            name for name, r in calls.items() if client.get(f"/api/v1/calls/{r.receipt}").is_success
        }
        assert found == seen
        assert client.post("/api/v1/calls/forget", json={"key": 1}).status_code == 403

    publish(keeping, "tone[tenant=globex]", "Globex's own text.")
    mixed = ask(keeping, tenant=["initech", "globex"]).receipt
    tenant = client_for(server, "author", "*[tenant=initech]")
    assert tenant.get(f"/api/v1/calls/{mixed}").status_code == 404

    editor = client_for(server, "editor", "*[tenant=acme]")
    others = {"receipt": calls["globex"].receipt}
    assert editor.post("/api/v1/calls/forget", json=others).status_code == 404
    assert editor.post("/api/v1/calls/forget", json={"key": 1}).json()["calls"] == 1
    assert len(keeping.calls()) == 4


def test_a_replay_shows_each_user_no_more_than_their_calls(server, keeping, url, cli):
    ask(keeping, "ACME asks", tenant="acme")
    ask(keeping, "GLOBEX asks", tenant="globex")
    draft = publish(keeping, "answer", "Now: <<question>>", activate=False)
    assert cli("request", "create", draft.ref, "--db", url).code == 0
    request, operations = {"request": 1}, {"operations": [{"op": "activate", "ref": draft.ref}]}

    def replayed(client, body):
        answer = client.post("/api/v1/replay", json=body)
        shown = {name for name in ("ACME", "GLOBEX") if name in answer.text}
        return sum(each["differs"] for each in answer.json()["scenes"]), shown

    assert replayed(server.editor, operations) == (2, {"ACME", "GLOBEX"})
    assert replayed(server.reader, request) == (2, set())
    assert replayed(client_for(server, "author", "*[tenant=acme]"), operations) == (1, {"ACME"})
    outsider = client_for(server, "author", "billing/*")
    assert (replayed(outsider, request), replayed(outsider, operations)) == ((2, set()), (0, set()))
    assert server.reader.post("/api/v1/replay", json=operations).status_code == 403
    assert server.editor.post("/api/v1/replay", json={}).status_code == 400


def test_a_search_takes_an_id_from_its_start_and_not_by_a_chance_digit(server, keeping):
    ids = [keeping.call(ask(keeping, "Where?")).id for _ in range(3)]
    order = keeping.call(ask(keeping, f"Order {ids[0][10:13]}0")).id

    def found(text):
        listed = server.editor.get("/api/v1/calls", params={"search": text}).json()["calls"]
        return [each["id"] for each in listed]

    assert found(ids[0][10:13]) == [order]
    assert found(ids[1][:8]) == found(ids[1]) == [ids[1]]


def test_a_filter_that_cannot_work_is_refused(server, keeping):
    receipt = ask(keeping).receipt
    for query, words in (
        ({"search": receipt[:-5]}, "is damaged"),
        ({"metric": "thumbs>=1"}, "NAME=NUMBER"),
        ({"metric": "thumbs==0"}, "NAME=NUMBER"),
        ({"since": "0001-01-01T00:00:00+10:00"}, "`since` is out of range"),
    ):
        answer = server.editor.get("/api/v1/calls", params=query)
        assert (answer.status_code, words in answer.text) == (400, True)


def test_forget_takes_a_listed_id_and_no_key_of_another_type(server, keeping):
    call = keeping.call(ask(keeping, key=1))
    for key in (True, 1.0):
        assert server.editor.post("/api/v1/calls/forget", json={"key": key}).status_code == 422
    erased = server.editor.post("/api/v1/calls/forget", json={"receipt": call.id[:12]})
    assert erased.json()["calls"] == 1


def test_a_call_is_shown_without_the_variants_that_its_token_could_not_see(server):
    program = client_for(server, "reader", "*[tenant=globex]")
    variables = {"question": "Why?", "user": {"name": "Ann"}}
    body = {"variables": variables, "where": {"tenant": ["globex", "acme"]}}
    sent = program.post("/api/v1/render/answer", json=body).json()
    shown = server.editor.get(f"/api/v1/calls/{sent['receipt']}").json()
    assert (sent["user"], shown["exact"]) == ("Be kind. Ann asks: Why?", True)
