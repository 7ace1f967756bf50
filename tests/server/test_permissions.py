"""Every writing route, as every role, in and out of scope, on a protected and an open scene."""

import re
import sqlite3
from contextlib import closing
from functools import partial
from itertools import product
from typing import NamedTuple, get_args

import pytest
from starlette.testclient import TestClient

from scenebook import Registry, Review, User
from scenebook.features.review.operations import JsonOperation
from scenebook.features.tokens.tokens import Tokens
from scenebook.server import create_app
from scenebook.store.db.database import Database
from scenebook.store.schema.tables import metadata
from tests.server.routes import every_route
from tests.support import sql

SCENE = "pay/ask"
SCOPES = {"none": (), "inside": ("pay/*",), "outside": ("other/*",)}
USERS = [("reader", "none"), *product(("author", "editor"), SCOPES)]
LANGFUSE = "/api/public/v2/prompts"
TEXT = {"user_prompt_template": "new"}
EDITOR = {"name": SCENE, "base": "3", "expect": "3", **TEXT}

# They take a POST, and change no prompt.
READING = {  # or writing calls alone, which tests/features/calls covers
    *(
        "/api/v1/replies",
        "/api/v1/replay",
        "/api/v1/calls/forget",
        "/call",
    ),
    "/api/v1/outcomes",
    "/api/v1/render/{ref:path}",
    "/edit/preview",
    "/request/preview",
    "/sign-in",
    "/sign-out",
    *("/try", "/test", "/edit/test", "/run", "/case", "/cases/import", "/cases/from-calls"),
    *("/api/v1/runs", "/api/v1/runs/estimate", "/api/v1/runs/{id}/cancel"),
}


class Case(NamedTuple):
    """`kind` is a draft, a change, a way back, or a decision on `author`'s request."""

    route: str
    path: str
    kind: str
    body: dict
    method: str = "POST"


def changes(op, kind="change", **fields):
    return Case("/api/v1/changes", "/api/v1/changes", kind, {"operations": [{"op": op, **fields}]})


def button(action, kind="change", **fields):
    return Case("/scene", "/scene", kind, {"name": SCENE, "expect": 3, "action": action, **fields})


def publishing(kind, **fields):
    return Case("/api/v1/prompts/{ref:path}", f"/api/v1/prompts/{SCENE}", kind, TEXT | fields)


def labelling(label):
    route, path = f"{LANGFUSE}/{{name:path}}/versions/{{version}}", f"{LANGFUSE}/{SCENE}/versions/1"
    return Case(route, path, "change", {"newLabels": [label]}, "PATCH")


CASES = [
    changes("publish", scene=SCENE, content=TEXT),
    changes("publish", "draft", scene=SCENE, content=TEXT, activate=False),
    changes("activate", ref=f"{SCENE}@1"),
    changes("rollback", "way back", scene=SCENE),
    changes("disable", scene=SCENE),
    changes("set_alias", alias="pay/other", target=SCENE),
    changes("remove_alias", alias="pay/alias"),
    changes("set_label", ref=f"{SCENE}@2", label="staging"),
    changes("remove_label", scene=SCENE, label="staging"),
    changes("set_rollout", ref=f"{SCENE}@1", percent=90),
    changes("remove_rollout", "way back", scene=SCENE),
    changes("undo", release=4),
    changes("undo_to", release=1),
    publishing("change"),
    publishing("draft", activate=False),
    Case("/api/v1/activate/{ref:path}", f"/api/v1/activate/{SCENE}@1", "change", {}),
    Case("/api/v1/rollback/{scene:path}", f"/api/v1/rollback/{SCENE}", "way back", {}),
    Case(LANGFUSE, LANGFUSE, "draft", {"name": SCENE, "prompt": "new"}),
    Case(LANGFUSE, LANGFUSE, "change", {"name": SCENE, "prompt": "new", "labels": ["production"]}),
    Case(LANGFUSE, LANGFUSE, "change", {"name": SCENE, "prompt": "new", "labels": ["staging"]}),
    labelling("production"),
    labelling("canary"),
    Case("/edit", "/edit", "draft", EDITOR | {"intent": "draft"}),
    Case("/edit", "/edit", "change", EDITOR | {"intent": "activate"}),
    button("activate", v=1),
    button("rollback", "way back"),
    button("rollout", v=1, percent=90),
    button("end-rollout", "way back"),
    button("label", v=2, label="staging"),
    button("remove-label", label="staging"),
    Case("/releases", "/releases", "change", {"release": 4}),
    *(
        case
        for verb in ("approve", "decline", "withdraw")
        for case in (
            Case(
                f"/api/v1/requests/{{number}}/{verb}",
                f"/api/v1/requests/1/{verb}",
                verb,
                {"reason": "Why"},
            ),
            Case("/request", "/request?number=1", verb, {"action": verb, "reason": "Why"}),
        )
    ),
]


def expected(case, role, scope, is_protected):
    """The rules, as the manual gives them."""
    if case.kind == "withdraw":
        return "closed" if (role, scope) == ("author", "none") else "refused"
    if role == "reader" or scope == "outside":
        return "refused"
    if case.kind in ("approve", "decline"):
        done = "applied" if case.kind == "approve" else "closed"
        return done if role == "editor" else "refused"
    is_free = role == "editor" and (case.kind == "way back" or not is_protected)
    if case.kind == "draft" or is_free:
        return "applied"
    return "refused" if case.path.startswith(LANGFUSE) else "asked"


def prepare(url, is_protected):
    """Version 3 is active, after 2. Version 4 is in a rollout. `author-none` has asked for it."""
    with Registry(url) as registry, Database(url) as database:
        for text in "123":
            with registry.edit() as repo:
                repo.publish(SCENE, user_prompt_template=text)
        with registry.edit() as repo:
            repo.publish(SCENE, user_prompt_template="4", activate=False)
            repo.set_rollout(f"{SCENE}@4", 10)
            repo.set_label(f"{SCENE}@1", "staging")
            repo.set_alias("pay/alias", SCENE)
        review = Review(registry)
        review.protect("pay/*" if is_protected else "elsewhere/*")
        review.change(User("author-none", "author"), [{"op": "activate", "ref": f"{SCENE}@4"}])
        create = Tokens(database).create
        return {
            (role, scope): create(f"{role}-{scope}", role, SCOPES[scope]) for role, scope in USERS
        }


@pytest.mark.parametrize("is_protected", [False, True], ids=["open", "protected"])
def test_every_writing_route_as_every_user(url, is_protected):
    tokens = prepare(url, is_protected)
    with (
        Database(url) as database,
        Registry(url) as registry,
        TestClient(create_app(registry)) as client,
    ):
        restore = keep_a_copy(database)

        def state():
            counts = "SELECT (SELECT count(*) FROM prompt_changes), count(*), count(decided_at)"
            with database.engine.connect() as connection:
                return connection.exec_driver_sql(f"{counts} FROM prompt_requests").one()

        start, wrong = state(), []
        for case, user in product(CASES, USERS):
            is_api = case.path.startswith("/api/")
            answer = send(client, case, tokens[user])
            now = state()
            moves = zip(("applied", "asked", "closed"), start, now, strict=True)
            result = next((name for name, old, new in moves if old != new), "refused")
            wanted = expected(case, *user, is_protected)
            status = 403 if wanted == "refused" else 303
            status = {"asked": 202, "refused": 403}.get(wanted, 200) if is_api else status
            if (result, answer.status_code) != (wanted, status):
                wrong.append((case, user, wanted, result, answer.status_code))
            if now != start:
                restore()
        assert wrong == []


def send(client, case, token):
    """A page that asks for a confirmation gets it."""
    request = partial(
        client.request,
        case.method,
        f"http://localhost{case.path}",
        headers={"Authorization": f"Bearer {token}"},
        follow_redirects=False,
    )
    if case.path.startswith("/api/"):
        return request(json=case.body)
    answer = request(data=case.body)
    shown = re.findall(r'name="(fingerprint|asks_review)" value="(.*?)"', answer.text)
    return request(data=case.body | dict(shown)) if shown else answer


def keep_a_copy(database):
    """Gives a function that brings the rows back as they are now, with no trigger firing."""
    if database.engine.dialect.name == "sqlite":
        return partial(restore_file, database.path, database.path.read_bytes())
    tables = [table.name for table in metadata.sorted_tables]

    def run(*statements):
        with database.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    run(*(f"CREATE TABLE kept_{name} AS TABLE {name}" for name in tables))
    return partial(
        run,
        "SET LOCAL session_replication_role = replica",
        *(f"DELETE FROM {name}; INSERT INTO {name} TABLE kept_{name}" for name in tables),
    )


def restore_file(path, kept):
    with closing(sqlite3.connect(":memory:")) as copy, closing(sqlite3.connect(path)) as file:
        copy.deserialize(kept)
        copy.backup(file)


def test_the_table_has_every_writing_route_and_every_operation(sqlite_url):
    routes = {(method, path) for method, path in every_route(create_app(sqlite_url).routes)}
    writing = {(method, path) for method, path in routes if method != "GET" and path not in READING}
    assert writing == {(case.method, case.route) for case in CASES}
    sent = {case.body["operations"][0]["op"] for case in CASES if "operations" in case.body}
    assert sent == {each.op for each in get_args(get_args(JsonOperation)[0])}


def test_a_second_token_under_the_same_name_is_the_same_person(serve, url):
    server = serve(url)
    Review(server.registry).protect("pay/*")
    asked = server.editor.post(f"/api/v1/prompts/{SCENE}", json=TEXT | {"note": "First"})
    assert (asked.status_code, asked.headers["Location"]) == (202, "/api/v1/requests/1")
    assert (asked.json()["protected"], asked.json()["version"]) == ([SCENE], None)
    server.tokens.revoke("ed")
    for name in ("ed", "Ed"):
        again = server.client(server.tokens.create(name, "editor"))
        assert again.post("/api/v1/requests/1/approve").json()["code"] == "forbidden"
    assert sql(url, "SELECT * FROM prompt_templates") == []
    (listed,) = server.reader.get("/api/v1/requests").json()
    whole = server.reader.get("/api/v1/requests/1").json()
    assert (listed["note"], whole["out_of_date"]) == ("First", None)
    assert whole["operations"][0]["content"] == TEXT
    assert whole["impact"] == asked.json()["impact"]
    other = server.client(server.tokens.create("bob", "editor"))
    assert other.post("/api/v1/requests/1/approve").json()["release"] == 1
    assert server.reader.get(f"/api/v1/prompts/{SCENE}").json()["version"] == 1
    assert server.reader.get("/api/v1/protections").json() == ["pay/*"]
    assert server.reader.get(f"/api/v1/requests/{2**70}").json()["code"] == "request_not_found"


def test_a_dry_run_says_that_it_would_ask_and_stores_nothing(server):
    author = server.client(server.tokens.create("pat", "author"))
    answer = author.post(f"/api/v1/prompts/{SCENE}", json=TEXT | {"dry_run": True})
    assert (answer.status_code, answer.json()["request"]) == (202, None)
    assert author.get("/api/v1/requests").json() == []
    stale = author.post(f"/api/v1/prompts/{SCENE}", json=TEXT | {"fingerprint": "0"})
    assert stale.status_code == 409
