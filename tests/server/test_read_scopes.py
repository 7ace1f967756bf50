"""A tenant's token reads nothing of another tenant, by any route or page."""

import random
from contextlib import suppress
from itertools import product

import pytest
from starlette.testclient import TestClient

from scenebook import ForbiddenError, Registry, Review, ScenebookError, User
from scenebook.features.tokens.tokens import Tokens
from scenebook.llm import Client
from scenebook.server import create_app
from scenebook.store.db.database import Database
from tests.llm.server import ModelServer
from tests.server.routes import every_route
from tests.support import insert, publish

# All that belongs to the other tenant holds this word: its name, texts, notes and people.
OTHER = "globex"
THEIRS, OURS = "tone[tenant=globex]", "tone[tenant=b]"
SCOPE = "*[tenant=b]"
EXTENDS = {"extends": True}
LANGFUSE = "/api/public/v2/prompts"

# They show nothing of the registry.
WITHOUT_DATA = {"/healthz", "/api/v1/openapi.json", "/sign-in", "/sign-in/link", "/static/{name}"}
# Each is also asked for a scene that does not exist, since an error suggests names.
NAMES = ["tone", "answer", THEIRS, "answer[tenant=globex]", OURS, "tone[tenant=globe]", "ton"]
NUMBERS = [1, 2, 3]


def requests_for(path):
    """Every way of asking a GET route about the scenes and requests."""
    if "{" not in path:
        yield path, {}
        yield path, {"closed": True, "q": "secret"}
    for name in NAMES:
        filled = path.format_map(
            dict.fromkeys(["ref", "scene", "name", "receipt", "id"], name) | {"number": 1}
        )
        query = {"name": name, "scene": name, "where": "tenant=globex"}
        yield filled, query
        yield filled, query | {"v": 1, "against": 2, "done": 9, "action": "activate"}
    for number in NUMBERS * ("request" in path):
        yield path.format(number=number), {"number": number}
    if path == "/edit":
        yield path, {"name": "tone", "variant": "tenant=globex"}
    for release in range(1, 16) if path in ("/confirm", "/releases") else ():
        yield path, {"action": "undo", "release": release, "done": release}
    for selector in ("@1", "@prod", "@latest") if "{ref}" in path else ():
        yield path.format(ref=THEIRS + selector), {}
        yield path.format(ref="tone" + selector), {"where": "tenant=globex"}


def posts():
    """The POST routes that only read, and changes that could show what they name."""
    where = {"tenant": OTHER}
    for name in NAMES:
        yield f"/api/v1/render/{name}", {"json": {"where": where}}
        yield f"/api/v1/render/{name}?where=tenant={OTHER}", {}
        yield f"/api/v1/prompts/{name}", {"json": {"dry_run": True}}
        yield f"/api/v1/activate/{name}@1", {"json": {"dry_run": True}}
        yield f"/api/v1/rollback/{name}", {"json": {"dry_run": True}}
        yield "/try", {"data": {"name": name}}
        text = {"user_prompt_template": f"<<#include {name}>>"}
        for edited in ({"name": name, "base": 1}, {"name": OURS, "base": 1, **text}):
            yield "/edit/preview", {"data": edited | {"where": f"tenant={OTHER}"}}
        for scene in (OURS, "answer[tenant=b]"):
            yield f"/api/v1/prompts/{scene}", {"json": text | {"dry_run": True}}
    for number in NUMBERS:
        yield f"/request/preview?number={number}", {"data": {"shown": ""}}
        yield f"/api/v1/requests/{number}/withdraw", {}
        yield f"/api/v1/requests/{number}/decline", {}
    for release in range(1, 16):
        undo = {"operations": [{"op": "undo", "release": release}], "dry_run": True}
        yield "/api/v1/changes", {"json": undo}


@pytest.fixture
def world(url):
    with Registry(url, usage=True, max_staleness=0) as registry, Database(url) as database:
        publish(registry, "tone", "Be kind.")
        publish(registry, "answer", "<<#include tone>>")
        publish(registry, "tone[locale=de]", "Sei nett.")
        publish(registry, OURS, "<<#include tone>> From B.", meta=EXTENDS)
        publish(registry, "answer[tenant=b]", "Plain.")
        for text in ("first", "second"):
            with registry.edit(actor="globex-admin", note="for globex") as repo:
                repo.publish(THEIRS, user_prompt_template=f"globex secret {text}")
                repo.publish(
                    "answer[tenant=globex]", user_prompt_template=f"<<#include tone>> {text}"
                )
        with registry.edit(actor="globex-admin") as repo:
            repo.set_label(f"{THEIRS}@1", "prod")
            repo.set_rollout(f"{THEIRS}@1", 50)
        with registry.edit() as repo:  # one release for both tenants
            repo.set_label("tone@1", "prod")
            repo.publish(THEIRS, user_prompt_template="globex secret draft", activate=False)
        insert(url, "tone[tenant=globex,locale=DE]", 1, "globex secret, spelt by SQL")
        registry.record(registry.render("answer", where={"tenant": OTHER}), globex_thumbs=1)
        registry.flush()
        review = Review(registry)
        review.protect("*[tenant=globex]")
        for author, scene, text in [
            ("globex-author", THEIRS, "globex secret asked"),
            ("staff", "tone", "Be kinder."),
            ("b-author", "answer[tenant=b]", "<<#include tone>> Ours."),
        ]:
            change = {"op": "publish", "scene": scene, "content": {"user_prompt_template": text}}
            review.change(User(author, "author"), [change])
        tokens = Tokens(database)
        with (
            ModelServer() as model,
            Client("test", base_url=model.url, retries=0) as model_client,
            TestClient(create_app(registry, model_client=model_client)) as client,
        ):

            def connect(role, *scopes):
                token = tokens.create(f"{role}-{len(scopes)}", role, scopes)
                client.headers.update({"Authorization": f"Bearer {token}", "Accept": "text/html"})
                return client

            yield connect


def shown_by(client):
    """Yield each route with each of its answers, less the names that the caller sent."""
    paths = {path for method, path in every_route(client.app.routes) if method == "GET"}
    for route in sorted(paths - WITHOUT_DATA):
        for path, query in requests_for(route.replace(":path", "")):
            answer = client.get(path, params=query)
            yield route, (path, query), answer
    for path, options in posts():
        yield path, (path, options), client.post(path, **options)


def test_no_route_or_page_shows_another_tenant(world):
    leaks = []
    for _, request, answer in shown_by(world("editor", SCOPE)):
        assert answer.status_code < 500, request
        # A request that names the other tenant may have that name repeated, and no more.
        is_named = OTHER in str(request).replace("'where': 'tenant=globex'", "")
        words = ("secret first", "secret second", "secret draft", "secret asked", "secret,")
        words += ("globex-a", "for globex", "globex_thumbs", *[OTHER] * (not is_named))
        if any(word in answer.text for word in words):
            leaks.append((request, answer.status_code))
    assert not leaks, "\n".join(map(str, leaks))


def test_a_hidden_variant_is_answered_as_a_missing_one(world):
    client = world("editor", SCOPE)
    paths = {path for method, path in every_route(client.app.routes) if method == "GET"}
    for route in sorted(paths - WITHOUT_DATA):
        answers = []
        for name in (THEIRS, "tone[tenant=none]"):
            fields = dict.fromkeys(["ref", "scene", "name", "receipt", "id"], name)
            path = route.replace(":path", "").format(**fields, number=3)
            answers.append(client.get(path, params=fields | {"action": "rollback"}).status_code)
        assert answers[0] == answers[1], route


def test_the_same_routes_show_that_tenant_to_a_token_with_no_selector(world):
    client = world("editor", "tone*")
    paths = ["/", "/releases", "/requests", LANGFUSE, "/scene?name=tone"]
    names = ("prompts", "snapshot", "history", "usage", "requests", "protections")
    for path in (*paths, *(f"/api/v1/{name}" for name in names)):
        assert OTHER in client.get(path).text, path


def test_a_tenant_reads_its_own_and_what_is_shared(world):
    client = world("author", SCOPE)
    where = {"tenant": "b", "locale": "de"}
    assert client.post("/api/v1/render/tone", json={"where": where}).json()["user"] == (
        "Sei nett. From B."
    )
    listed = {each["scene"] for each in client.get("/api/v1/prompts").json()}
    assert listed == {"tone", "answer", "tone[locale=de]", OURS, "answer[tenant=b]"}
    assert {each["scene"] for each in client.get("/api/v1/history").json()} == listed
    assert [each["number"] for each in client.get("/api/v1/requests").json()] == [3]
    assert client.get("/metrics").status_code == 403
    assert client.get("/api/v1/requests/3").json()["out_of_date"] is None


def test_a_tenant_changes_its_own_but_cannot_include_another(world):
    client = world("editor", SCOPE)
    for text, activate in product([THEIRS, "tone[tenant=none]"], [True, False]):
        body = {"user_prompt_template": f"<<#include {text}>>", "activate": activate}
        assert client.post(f"/api/v1/prompts/{OURS}", json=body).status_code == 403
    assert client.post(f"/api/v1/prompts/{OURS}", json={"user_prompt_template": "B"}).is_success
    assert client.post("/api/v1/requests/3/decline", json={"reason": "No"}).is_success
    content = {"user_prompt_template": f"<<#include {THEIRS}>>"}
    with pytest.raises(ForbiddenError, match="hides other variants"):
        Review(client.app.state.registry).change(
            User("b", "editor", [SCOPE]), [{"op": "publish", "scene": OURS, "content": content}]
        )


def test_a_tenant_who_adds_an_include_is_shown_only_what_its_own_callers_get(world):
    client = world("editor", SCOPE)
    registry = client.app.state.registry
    publish(registry, "terms", "Terms of globex.")
    publish(registry, "address", "Write to us.")
    publish(registry, "legal", "No advice.")
    publish(registry, "legal[locale=de]", "Keine Beratung. <<#include address>>")
    theirs = "globex secret <<#include terms>> <<#include address>>"
    publish(registry, "legal[tenant=globex]", theirs)
    content = {"user_prompt_template": "<<#include tone>> <<#include legal>>"}
    change = {"op": "publish", "scene": OURS, "content": content}
    number = Review(registry).change(User("b-author", "author", [SCOPE]), [change]).request.number

    for user in (["author", SCOPE], ["reader"]):
        client = world(*user)
        page = client.get("/request", params={"number": number}).text
        assert "Keine Beratung." in page
        assert "Write to us." in page
        assert "legal[tenant=globex]" not in page
        assert "Terms of globex." not in page
        assert client.get(f"/api/v1/requests/{number}").json()["out_of_date"] is None

    publish(registry, "legal[tenant=globex]", f"{theirs} More.")
    assert client.get(f"/api/v1/requests/{number}").json()["out_of_date"] is None
    publish(registry, "legal[locale=de]", "Gar keine Beratung.")
    assert client.get(f"/api/v1/requests/{number}").json()["out_of_date"]


def test_a_tenant_need_not_pass_what_only_another_tenants_fragment_requires(world):
    client = world("editor", SCOPE)
    registry = client.app.state.registry
    publish(registry, "legal", "No advice.")
    publish(registry, "legal[tenant=globex]", "Ask <<globex_lawyer>>.", allow_breaking=True)
    answer = client.post(
        f"/api/v1/prompts/{OURS}", json={"user_prompt_template": "<<#include legal>>"}
    )
    assert answer.is_success, answer.text
    assert OTHER not in answer.text
    assert registry.render("answer[tenant=b]", where={"tenant": "b"}).user == "Plain."
    assert registry.get("tone", where={"tenant": "b"}).render().user == "No advice."


def test_a_request_is_not_out_of_date_for_what_only_a_hidden_variant_shows(world):
    """The other tenant's text shows that code passes `user`, so `user.name` is newly required."""
    client = world("editor", SCOPE)
    registry = client.app.state.registry
    publish(registry, THEIRS, "<<#if user>><<user>><<#end>>")
    content = {"user_prompt_template": "<<#if user>><<user.name>><<#end>>"}
    change = {"op": "publish", "scene": OURS, "content": content}
    asked = Review(registry).change(User("b", "author", [SCOPE]), [change], allow_breaking=True)
    assert [each.newly_asks for each in asked.impact.effects if each.ref == "answer"] == [
        ("'user.name'",)
    ]
    path = f"/api/v1/requests/{asked.request.number}"
    assert client.get(path).json()["out_of_date"] is None
    assert client.post(f"{path}/approve").is_success


BASES = ("a", "b", "c", "d")  # each may include those after it
OPTIONAL = ("", "", "<<#if u>><<u>><<#end>>", "<<#if u>><<u.name>><<#end>>", "<<v>>")


def random_text(rng, name):
    base, bracket, _ = name.partition("[")
    includable = BASES[BASES.index(base) + (0 if bracket else 1) :]
    includes = "".join(f" <<#include {each}>>" for each in includable if rng.random() < 0.4)
    return f"{name} {rng.random()}{includes}{rng.choice(OPTIONAL)}"


@pytest.mark.parametrize("seed", range(2))
def test_a_tenants_editor_can_approve_any_fresh_request_and_is_shown_no_other_tenant(world, seed):
    rng, client = random.Random(seed), world("editor", SCOPE)
    registry = client.app.state.registry
    for base in reversed(BASES):
        publish(registry, base, random_text(rng, base))
    approved = 0
    for _ in range(20):
        other = rng.choice(BASES) + rng.choice(
            ["[tenant=globex]", "[tenant=globex]", "[locale=de]"]
        )
        with suppress(ScenebookError):  # as for a cycle
            meta = {"extends": rng.random() < 0.3}
            publish(registry, other, random_text(rng, other), meta=meta, allow_breaking=True)
        own = rng.choice(BASES) + rng.choice(["[tenant=b]", "[locale=de,tenant=b]"])
        content = {"user_prompt_template": random_text(rng, own)}
        operations = [{"op": "publish", "scene": own, "content": content}]
        asked = Review(registry).change(
            User("b-author", "author", [SCOPE]), operations, allow_breaking=True
        )
        number = asked.request.number
        page = client.get("/request", params={"number": number}).text
        assert OTHER not in page + str(asked.impact)
        assert "out of date" not in page
        approved += client.post(f"/api/v1/requests/{number}/approve").is_success
    assert approved == 20
