"""What the editor makes of what people type, what it keeps, and how it words a mistake."""

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from scenebook import Review, User
from tests.server import browser
from tests.server.browser import press, sign_in
from tests.server.pages import Visitor
from tests.support import publish

chromium, page = browser.chromium, browser.page


@pytest.fixture
def server(serve, sqlite_url):
    running = serve(sqlite_url)
    publish(running.registry, "greet", "Hi <<name>>")
    return running


def test_a_space_in_a_variants_value_is_refused(server):
    ed = Visitor(server)
    refused = ed.get("/edit", name="greet", variant="tenant=Acme Corp")
    assert refused.status == 400 and "only letters, digits" in refused.text
    assert (
        ed.open("greet", variant=" tenant = a , locale=de ")["name"] == "greet[locale=de,tenant=a]"
    )


@pytest.mark.parametrize(
    "typed",
    [
        {"model:max_tokens": "1.000"},
        {"model:max_tokens": "1,000"},
        {"settings": "model: {max_tokens: 1.000}"},
    ],
)
def test_a_token_limit_with_a_separator_is_refused(server, typed):
    ed = Visitor(server)
    refused = ed.save(ed.open("greet"), **typed)
    assert (
        "a mistake to fix first, in “Token limit”" in refused.text and "like 1000" in refused.text
    )
    assert server.registry.get("greet").version == 1


def test_a_mistake_is_named_and_scrolled_to(page, server):
    page.goto(f"{server.url}/edit?name=greet")
    page.get_by_label("User message").fill("Line\n" * 80 + "<<#if x>>")
    press(page, "Save and activate")
    expect(page.get_by_role("alert")).to_contain_text("in the user message, line 81")
    expect(page.locator(".backdrop .error")).to_be_in_viewport()
    page.get_by_label("User message").fill("Line\n" * 80)
    page.get_by_label("Temperature, 0 to 2").fill("7")
    press(page, "Save and activate")
    expect(page.get_by_role("alert")).to_contain_text("in “Temperature”")
    expect(page.get_by_label("Temperature, 0 to 2")).to_be_focused()
    expect(page.locator("#problems-settings button")).to_have_text("Temperature")


def test_fields_typed_while_signed_out_are_brought_back(page, server):
    page.goto(f"{server.url}/edit?name=greet")
    page.get_by_label("User message").fill("Hi <<name>> <<tone>>")
    expect(page.get_by_label("Default of tone")).to_be_visible()
    page.context.clear_cookies()
    page.get_by_label("Token limit").fill("300")
    page.get_by_label("Default of tone").fill("warm")
    expect(page.locator("#preview-state")).to_contain_text("signed out")
    sign_in(page, server)
    page.goto(f"{server.url}/edit?name=greet")
    press(page, "Bring it back")
    expect(page.get_by_label("Default of tone")).to_have_value("warm")
    press(page, "Save and activate")
    page.wait_for_url("**/scene?*")
    saved = server.registry.get("greet")
    assert (saved.model, saved.variables["tone"].default) == ({"max_tokens": 300}, "warm")


def test_each_new_variant_and_scene_has_its_own_unsaved_text(page, server):
    page.goto(f"{server.url}/edit?name=greet&variant=locale=de")
    page.get_by_label("User message").fill("Hallo")
    for other in ("/edit?name=greet&variant=locale=fr", "/edit"):
        page.goto(server.url + other)
        expect(page.locator("#unsaved")).to_be_hidden()
    page.get_by_label("Name", exact=False).first.fill("farewell")
    page.get_by_label("User message").fill("Bye")
    page.goto(f"{server.url}/edit")
    expect(page.locator("#unsaved")).to_contain_text("It is for farewell")
    page.goto(f"{server.url}/edit?name=greet&variant=locale=de")
    press(page, "Bring it back")
    expect(page.get_by_label("User message")).to_have_value("Hallo")


def test_a_reason_for_declining_outlasts_the_sign_in(page, server):
    asked = {"op": "publish", "scene": "greet", "content": {"user_prompt_template": "Yo <<name>>"}}
    Review(server.registry).change(User("pat", "author"), [asked])
    page.goto(f"{server.url}/request?number=1")
    press(page, "Decline")
    page.get_by_label("Reason").fill("Too casual for billing")
    page.context.clear_cookies()
    press(page, "Decline it")
    press(page, "Sign in")
    page.get_by_label("Token").fill(server.editor_token)
    page.keyboard.press("Enter")
    press(page, "Decline")
    press(page, "Decline it")
    expect(page.get_by_role("status")).to_contain_text("Too casual for billing")


def test_langfuse_is_mentioned_only_once_its_sdk_has_called(serve, url):
    server = serve(url)
    publish(server.registry, "greet", "Hi")
    publish(server.registry, "greet", "Hi<<#if x>>!<<#end>>", activate=False)

    def is_warned():
        return (
            "Langfuse" in Visitor(server).get("/confirm", action="activate", name="greet", v=2).text
        )

    assert not is_warned()
    sdk = TestClient(server.app, "http://localhost")  # it waits for what follows the answer
    assert sdk.get("/api/public/v2/prompts/greet", auth=("any", server.reader_token)).is_success
    assert is_warned()


def test_the_save_bar_does_not_hide_the_message_of_a_mistake(page, server):
    page.set_viewport_size({"width": 1200, "height": 800})  # the field is just in view
    page.goto(f"{server.url}/edit?name=greet")
    page.get_by_label("Temperature, 0 to 2").fill("warm")
    press(page, "Save and activate")
    expect(page.get_by_role("alert")).to_contain_text("in “Temperature”")
    expect(page.get_by_label("Temperature, 0 to 2")).to_be_focused()
    message = page.locator("#problems-settings").bounding_box()
    assert message["y"] + message["height"] <= page.locator(".savebar").bounding_box()["y"]
