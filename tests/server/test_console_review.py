"""The console's queue, and the page of one request."""

import re

import pytest

from scenebook import Review, User
from tests.server.pages import Page
from tests.support import insert, publish


@pytest.fixture
def review(server):
    publish(server.registry, "tone", "Be kind.")
    publish(server.registry, "pay/ask", "<<#include tone>> Ask <<name>> to pay.")
    opened = Review(server.registry)
    opened.protect("pay/*")
    return opened


def ask(review, scene, text, name="pat", **options):
    write = {"op": "publish", "scene": scene, "content": {"user_prompt_template": text}}
    return review.change(User(name, "author"), [write], **options).request.number


def words(answer):
    return Page(answer).text


def buttons(answer):
    return re.findall(r'popovertarget="(\w+)">', answer.text)


def test_the_queue_is_counted_and_each_user_gets_their_own_buttons(server, review):
    ask(review, "tone", "Be <b>brief</b>.", note="<script>why</script>")
    editor, reader = map(server.browser, (server.editor_token, server.reader_token))
    author = server.browser(server.tokens.create("pat", "author"))
    assert "Requests 1 waiting" in words(reader.get("/"))
    assert "Activate a new version of tone <script>why</script>" in words(reader.get("/requests"))
    pages = [each.get("/request?number=1") for each in (editor, author, reader)]
    assert list(map(buttons, pages)) == [["decline", "approve"], ["withdraw"], []]
    assert "pay/ask Protected still pay/ask@1, with an include changed" in words(pages[0])
    assert "<b>" not in pages[0].text
    filled = reader.post("/request/preview?number=1", data={"sample:name": "Li"})
    assert "Be <b>brief</b>. Ask Li to pay." in words(filled)
    assert editor.post("/request?number=1", data={"action": "decline"}).status_code == 400
    editor.post("/request?number=1", data={"action": "decline", "reason": "Too curt"})
    declined = words(author.get("/request?number=1"))
    assert ("by ed: Too curt" in declined, "brief" in declined) == (True, True)
    assert "Nothing is waiting" in words(reader.get("/requests"))
    assert "Declined" in words(reader.get("/requests?closed=true"))
    assert reader.get("/request?number=2").status_code == 404


def test_a_new_include_is_shown_with_its_variants(server, review):
    publish(server.registry, "aside", "For most")
    publish(server.registry, "aside[tenant=acme]", "For one")
    ask(review, "pay/ask", "<<#include aside>>")
    shown = words(server.browser(server.editor_token).get("/request?number=1"))
    assert "aside[tenant=acme]@1 does not change. This request starts to use it. For one" in shown


def test_an_outdated_request_is_asked_for_again_as_it_is_now_shown(server, review):
    ask(review, "tone", "Be brief.")
    assert "Out of date" not in words(server.browser(server.reader_token).get("/requests"))
    insert(server.database_url, "pay/ask", 2, "<<#include tone>> Pay!")
    editor, author = map(
        server.browser, (server.editor_token, server.tokens.create("pat", "author"))
    )
    assert "Out of date" in words(editor.get("/requests"))
    assert "Unreviewed" in words(editor.get("/releases"))
    assert buttons(editor.get("/request?number=1")) == ["decline"]
    refused = editor.post("/request?number=1", data={"action": "approve"})
    assert (refused.status_code, "out of date" in refused.text) == (409, True)
    page = author.get("/request?number=1")
    assert "Be brief. Pay!" in words(page)
    again = {
        "action": "ask-again",
        "fingerprint": re.search(r'"fingerprint" value="(\w+)', page.text)[1],
    }
    assert editor.post("/request?number=1", data=again).status_code == 403
    assert author.post("/request?number=1", data=again | {"fingerprint": "0"}).status_code == 409
    assert author.post("/request?number=1", data=again).headers["location"] == "/request?number=2"
    assert [each.number for each in review.requests()] == [2]
    editor.post("/request?number=2", data={"action": "approve"})
    assert server.registry.render("tone").user == "Be brief."
    assert "tone@2Removed and added, against tone@1" in words(editor.get("/request?number=2"))


def test_a_request_that_can_no_longer_run_still_shows_its_text(server, review):
    publish(server.registry, "aside", "Soon gone")
    ask(review, "pay/ask", "Worth keeping <<#include aside>>")
    with server.registry.edit() as repo:
        repo.disable("aside")
    shown = words(server.browser(server.editor_token).get("/request?number=1"))
    assert ("Cannot include 'aside'" in shown, "Worth keeping" in shown) == (True, True)


def test_a_closed_request_is_compared_with_what_it_was_written_over(server, review):
    review.withdraw(User("pat", "author"), ask(review, "tone", "Be kind. Be brief."))
    publish(server.registry, "tone", "Be warm.")
    shown = words(server.browser(server.reader_token).get("/request?number=1"))
    assert ("against tone@1" in shown, "warm" in shown) == (True, False)
    assert "Edit this text" not in shown


@pytest.mark.parametrize("scene", ["tone", "voice", "new/scene", "tone[tenant=acme]"])
def test_a_declined_text_opens_in_the_editor(server, review, scene):
    with server.registry.edit() as repo:
        repo.set_alias("voice", "tone")
    review.decline(User("ed", "editor"), ask(review, scene, "Too curt", note="Why"), "No")
    author = server.browser(server.tokens.create("pat", "author"))
    assert "Edit this text" in words(author.get("/request?number=1"))
    opened = author.get("/request/edit?number=1").text
    assert f'name="name" value="{scene.replace("voice", "tone")}"' in opened
    assert ("Too curt</textarea>" in opened, 'name="note" value="Why"' in opened) == (True, True)


def test_the_preview_starts_with_a_text_that_changes(server, review):
    publish(server.registry, "pay/ask[locale=de]", "Bitte zahlen.")
    content = {"user_prompt_template": "Pay soon.", "model": {"temperature": 1}}
    review.change(
        User("pat", "author"), [{"op": "publish", "scene": "pay/ask", "content": content}]
    )
    ask(review, "tone[tenant=acme]", "Be formal.")
    editor = server.browser(server.editor_token)
    assert "<option selected>pay/ask</option>" in editor.get("/request?number=1").text
    shown = words(editor.get("/request?number=2"))
    assert "pay/ask, where tenant=acme" in shown and "Be formal. Ask <<name>> to pay." in shown


def test_a_scene_says_that_it_is_protected_and_what_waits_for_it(server, review):
    publish(server.registry, "other", "Hi")
    ask(review, "tone", "Be brief.")
    reader = server.browser(server.reader_token)
    listed = words(reader.get("/"))
    assert ("pay/ask Protected" in listed, listed.count("Protected")) == (True, 1)
    for scene, expected in [("pay/ask", True), ("other", False)]:
        shown = words(reader.get(f"/scene?name={scene}"))
        assert ("Protected" in shown, "#1 Activate a new" in shown) == (expected, expected)


def test_nobody_is_led_to_write_outside_their_scope(server, review):
    author = server.browser(server.tokens.create("pat", "author", ["pay/*", "*[tenant=acme]"]))
    inside, outside = (author.get(f"/scene?name={name}") for name in ("pay/ask", "tone"))
    assert ("/edit?" in inside.text, "/edit?" in outside.text) == (True, False)
    assert "You may change only" in words(outside) and "New variant</button>" in outside.text
    other = server.browser(server.tokens.create("sam", "author", ["pay/*"]))
    assert "New variant</button>" not in other.get("/scene?name=tone").text
    queries = ("", "&variant=tenant=other", "&variant=tenant=acme")
    assert [author.get(f"/edit?name=tone{each}").status_code for each in queries] == [403, 403, 200]


def test_a_drafts_note_goes_with_the_request_for_it(server, review):
    with server.registry.edit(note="Softer") as repo:
        repo.publish("pay/ask", user_prompt_template="Please", activate=False)
    asking = server.browser(server.editor_token).get("/confirm?action=activate&name=pay/ask&v=2")
    assert 'name="note" value="Softer"' in asking.text
    assert "a protected scene. That is pay/ask." in words(asking)
