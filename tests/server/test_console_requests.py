"""A change request's life in the console: previewed, declined, mended, overtaken and backed out."""

import pytest

from scenebook import Review
from tests.server.pages import Visitor
from tests.support import publish, write_files


@pytest.fixture
def server(serve, url):
    running = serve(url)
    publish(running.registry, "greet", "Hello.\nBe kind.")
    return running


@pytest.fixture
def ed(server):
    return Visitor(server)


@pytest.fixture
def pat(server):
    return Visitor(server, server.tokens.create("pat", "author"))


def propose(visitor, fields, text, **more):
    """Save a user text, and agree to what the page then shows."""
    page = visitor.save(fields, user_prompt_template=text, **more)
    return visitor.save(page.fields) if "fingerprint" in page.fields else page


def decide(visitor, number, action, reason=""):
    return visitor.post(f"/request?number={number}", action=action, reason=reason)


def mend(visitor, number, text):
    return propose(visitor, visitor.get("/request/edit", number=number).fields, text)


def states(server):
    review = Review(server.registry)
    return {each.number: each.state for each in review.requests() + review.requests(closed=True)}


def last_actor(server):
    return server.reader.get("/api/v1/history").json()[0]["actor"]


def test_a_new_variant_is_previewed_as_its_tenant_and_compared_with_its_base(server, ed, pat):
    publish(server.registry, "sign", "Yours, us")
    publish(server.registry, "sign[tenant=acme]", "Yours, Acme")
    publish(server.registry, "mail", "Hi there\n<<#include sign>>", model={"temperature": 0.5})
    text = "Hi friend\n<<#include sign>>"
    typed = pat.preview(name="mail[tenant=acme]", user_prompt_template=text)
    assert "Yours, Acme" in typed["html"]
    propose(pat, pat.open("mail", variant="tenant=acme"), text, **{"model:max_tokens": "50"})
    request = ed.get("/request", number=1)
    assert "Hi friend Yours, Acme" in request.text.partition("What the model would get")[2]
    ed.save(ed.open("mail", variant="tenant=b"), "draft", user_prompt_template=text)
    confirmation = ed.get("/confirm", action="activate", name="mail[tenant=b]", v=1)
    for page in (request, confirmation, ed.get("/scene", name="mail[tenant=b]")):
        assert "against mail@1" in page.text
        assert [each for each in page.marked("del") if each != "Removed"] == ["there"]


def test_a_decline_is_hard_to_miss_and_the_next_request_links_to_it(server, ed, pat):
    propose(pat, pat.open("greet"), "Yo.\nBe kind.")
    decide(ed, 1, "decline", "Too casual")
    places = [
        ("/", {}),
        ("/requests", {}),
        ("/scene", {"name": "greet"}),
        ("/edit", {"name": "greet"}),
    ]
    for path, query in places:
        assert "ed declined your request 1" in pat.get(path, **query).text
        assert "declined your" not in ed.get(path, **query).text
    assert "ed declined this text: Too casual" in pat.get("/request/edit", number=1).text
    second = mend(pat, 1, "Hi.\nBe kind.")
    assert "Written from request 1 by pat, which ed declined: Too casual" in second.text
    assert "Followed by request 2" in ed.get("/request", number=1).text
    assert "declined your" not in pat.get("/").text
    decide(ed, 2, "decline", "Still")
    assert "Written from request 2" in propose(pat, pat.open("greet"), "Good day.").text


def test_a_replaced_request_closes_unless_it_is_another_authors(server, pat):
    propose(pat, pat.open("greet"), "One")
    assert "request 1 for this scene is still waiting" in pat.get("/edit", name="greet").text
    mend(pat, 1, "Two")
    mend(Visitor(server, server.tokens.create("sam", "author")), 2, "Three")
    assert states(server) == {1: "withdrawn", 2: "open", 3: "open"}


@pytest.mark.parametrize(
    ("file", "state"),
    [("Hi.\nBe kind.", "withdrawn"), ("Hi.\nBe kind.\nBe brief.", "withdrawn"), ("Hey.", "open")],
)
def test_a_request_closes_once_a_deploy_has_shipped_its_text(server, pat, tmp_path, file, state):
    propose(pat, pat.open("greet"), "Hi.\nBe kind.")
    assert not server.registry.maintain().done
    with server.registry.edit(actor="deploy") as repo:
        repo.seed(write_files(tmp_path / "prompts", {"greet.md": file}), force=["greet"])
    server.registry.maintain()
    assert states(server) == {1: state}
    page = pat.get("/request", number=1).text
    assert ("Its text went live in release 2" in page) == (state == "withdrawn")


def test_an_editor_who_mends_a_typo_approves_and_credits_both(server, ed, pat):
    propose(pat, pat.open("greet"), "Helo you.")
    mend(ed, 1, "Hello you.")
    assert (states(server), last_actor(server)) == ({1: "approved"}, "pat, edited by ed")
    assert "See release 2" in pat.get("/request", number=1).text


def test_a_mended_request_for_a_protected_scene_still_needs_another_editor(server, ed, pat):
    Review(server.registry).protect("greet")
    propose(pat, pat.open("greet"), "Helo you.")
    mend(ed, 1, "Hello you.")
    assert states(server) == {1: "withdrawn", 2: "open"}
    assert decide(ed, 2, "approve").status == 403
    decide(Visitor(server, server.tokens.create("bo", "editor")), 2, "approve")
    assert last_actor(server) == "pat, edited by ed, approved by bo"


def test_a_request_lends_its_name_to_no_other_scene(server, ed, pat):
    propose(pat, pat.open("greet"), "Hi")
    publish(server.registry, "other", "One")
    propose(ed, ed.open("other"), "Two", revises="1")
    assert (states(server), last_actor(server)) == ({1: "open"}, "ed")


def test_requests_are_mended_on_tables_that_cannot_link_them(server, ed, pat, cli, url):
    assert cli("init", "--to", "0002", "--db", url).code == 0
    propose(pat, pat.open("greet"), "One")
    mend(pat, 1, "Two")
    mend(ed, 2, "Three")
    assert states(server) == {1: "withdrawn", 2: "approved"}


@pytest.mark.parametrize("action", ["disable", "undo"])
@pytest.mark.parametrize(
    ("pattern", "base_changes", "alone"),
    [("*[tenant=a]", False, True), ("greet", True, True), ("*[tenant=a]", True, False)],
)
def test_an_editor_alone_backs_out_a_variants_first_version(
    server, ed, action, pattern, base_changes, alone
):
    publish(server.registry, "greet[tenant=a]", "Bad")
    Review(server.registry).protect(pattern)
    if base_changes:
        publish(server.registry, "greet", "Nobody has reviewed this for the tenant.")
    assert "Stop serving this variant" in ed.get("/scene", name="greet[tenant=a]").text
    ed.do(action=action, name="greet[tenant=a]", release=2)
    served = server.registry.get("greet", where={"tenant": "a"}).scene
    assert (served, states(server)) == (
        ("greet", {}) if alone else ("greet[tenant=a]", {1: "open"})
    )


def test_disabling_a_protected_base_or_a_later_variant_needs_review(server, ed):
    for text in ("One", "Two"):
        publish(server.registry, "greet[tenant=a]", text)
    publish(server.registry, "solo", "Hi")
    Review(server.registry).protect("*")
    for name in ("greet[tenant=a]", "solo"):
        ed.do(action="disable", name=name)
    assert states(server) == {1: "open", 2: "open"}


def test_what_is_out_of_date_says_who_changed_what(server, ed, pat):
    publish(server.registry, "tone", "Warm")
    publish(server.registry, "greet", "<<#include tone>>!", activate=False)
    pat.do(action="activate", name="greet", v=2)
    shown = ed.get("/confirm", action="activate", name="greet", v=2)
    with server.registry.edit(actor="bo") as repo:
        repo.publish("tone", user_prompt_template="Cold")
        repo.publish("unrelated", user_prompt_template="Hi")
    for page in (ed.get("/request", number=1), decide(ed, 1, "approve"), ed.confirm(shown)):
        assert "In release 4, bo changed tone: activated v2 (was v1)." in page.text
        assert "unrelated" not in page.text and "release 2" not in page.text
