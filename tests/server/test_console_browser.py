"""The console in real Chromium, mounted under a prefix."""

import sys
from subprocess import PIPE, Popen

import pytest
from playwright.sync_api import expect

from scenebook import Review, init_database
from scenebook.llm import Client
from tests.llm.server import ModelServer
from tests.server import browser
from tests.server.browser import press, press_by_keyboard, publish

chromium, page = browser.chromium, browser.page

# Loads once, then renders for each line that it is sent.
APPLICATION = """
import sys
from scenebook import Registry
prompts = Registry(sys.argv[1], max_staleness=0)
for name in sys.stdin:
    print(prompts.render("客服/greet", name=name.strip()).user, flush=True)
"""


@pytest.fixture
def model():
    with ModelServer() as scripted:
        yield scripted


@pytest.fixture
def server(serve, sqlite_url, model):
    with Client("test", base_url=model.url) as client:
        running = serve(sqlite_url, prefix="/prompts", model_client=client)
        publish(running, "客服/greet", user_prompt_template="Hello <<name>>, welcome.")
        yield running


def test_a_request_goes_from_draft_to_approval_by_keyboard(page, server):
    Review(server.registry).protect("客服/*")

    def become(token):
        press_by_keyboard(page, "Sign out")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{server.url}/")

    become(server.tokens.create("pat", "author"))
    page.goto(f"{server.url}/edit?name=客服/greet")
    page.get_by_label("User message").fill("Hello <<name>>, 欢迎.")
    page.keyboard.press("Control+s")
    expect(page.get_by_role("status")).to_contain_text("created v2")
    press_by_keyboard(page, "Activate")
    page.get_by_label("Note").fill("In Chinese")
    press_by_keyboard(page, "Ask for approval")
    expect(page.get_by_role("status")).to_contain_text("Nothing has changed yet")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    assert server.registry.get("客服/greet").version == 1

    become(server.editor_token)
    press_by_keyboard(page, "Requests 1")
    expect(page.get_by_role("heading", level=1)).to_have_text("Requests")
    press_by_keyboard(page, "#1 Activate 客服/greet@2")
    expect(page.locator(".diff del")).to_have_text(["welcome"])
    expect(page.locator(".diff ins")).to_have_text(["欢迎"])
    page.locator("[name='sample:name']").fill("Mei")
    press_by_keyboard(page, "Update the preview")
    expect(page.locator("#messages p")).to_have_text("Hello Mei, 欢迎.")
    press_by_keyboard(page, "Approve")
    expect(page.get_by_label("Comment")).to_be_focused()
    page.keyboard.type("Good\n")
    expect(page.get_by_role("status")).to_contain_text("by ed: Good")
    assert server.registry.get("客服/greet").version == 2
    press_by_keyboard(page, "See release")
    expect(page.locator(".timeline li").first).to_contain_text("by pat, approved by ed")
    expect(page.get_by_role("link", name="Requests")).to_have_text("Requests")


def test_edit_preview_activate_diff_and_undo_reach_another_process(page, server):
    command = [sys.executable, "-X", "utf8", "-c", APPLICATION, server.database_url]
    with Popen(command, stdin=PIPE, stdout=PIPE, encoding="utf-8") as application:

        def served():
            print("Li", file=application.stdin, flush=True)
            return application.stdout.readline().strip()

        assert served() == "Hello Li, welcome."
        page.get_by_role("link", name="客服/greet").click()
        page.get_by_role("link", name="Edit").click()
        text = page.get_by_label("User message")
        text.fill("Hello\n<<#if name>>")
        expect(page.locator(".problems .error")).to_contain_text("Line 2 <<#if name>> is never")
        expect(page.locator(".backdrop .error")).to_have_text("<<#if name>>")

        text.fill("😀 Hello <<name>>, 欢迎.<<#if city>> <<city>>!<<#end>>")
        expect(page.locator(".backdrop mark.value")).to_have_text(["<<name>>", "<<city>>"])
        page.locator("[name='sample:name']").fill("Mei")
        page.locator("[name='sample:city']").press_sequentially("Xi'an")
        expect(page.locator("#messages p")).to_have_text("😀 Hello Mei, 欢迎. Xi'an!")
        expect(page.locator(".problems li")).to_have_count(0)

        text.fill("Hello <<name>>, 欢迎.")
        page.keyboard.press("Control+s")
        expect(page.get_by_role("status")).to_contain_text("created v2")
        assert served() == "Hello Li, welcome."

        page.get_by_role("link", name="Changes").click()
        expect(page.locator(".diff del")).to_have_text(["welcome"])
        expect(page.locator(".diff ins")).to_have_text(["欢迎"])
        press(page, "Activate")
        press(page, "Activate v2")
        expect(page.get_by_role("status")).to_contain_text("activated v2 (was v1)")
        assert served() == "Hello Li, 欢迎."

        page.get_by_role("link", name="Releases").click()
        press(page, "Undo release 3")
        press(page, "Undo it")
        expect(page.get_by_role("status")).to_contain_text("Release 3 is undone")
        assert served() == "Hello Li, welcome."


def test_the_keyboard_finds_a_scene_and_an_untouched_save_makes_no_version(page, server):
    publish(server, "windows", system_prompt="\nfirst", user_prompt_template="\r\none\r\ntwo\r\n")
    page.reload()
    page.keyboard.press("/")
    page.keyboard.type("two")
    expect(page.locator(".scenes .name")).to_have_text(["windows"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.wait_for_url("**/scene?name=windows")
    page.keyboard.press("e")
    press(page, "Save and activate")
    expect(page.get_by_role("status")).to_contain_text("Nothing to save")
    assert server.registry.get("windows@latest").version == 1


def test_typed_text_outlives_a_sign_out_a_colleague_and_a_breaking_change(page, server):
    editor, mine = f"{server.url}/edit?name=客服/greet", "\nHi <<name>> of <<city>>"
    page.goto(editor)
    text = page.get_by_label("User message")
    page.context.clear_cookies()
    text.fill(mine)
    expect(page.locator("#preview-state")).to_have_text("No preview: you are signed out")
    press(page, "Save and activate")
    expect(page.locator("h1")).to_have_text("You are signed out")
    publish(server, "客服/greet", "mei", system_prompt="Be kind.")

    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Token").fill(server.editor_token)
    page.keyboard.press("Enter")
    press(page, "Bring it back")
    expect(text).to_have_value(mine)
    press(page, "Save and activate")
    expect(page.get_by_role("alert")).to_contain_text("mei activated version 2")
    press(page, "Save and activate")
    page.get_by_label("The code is ready").check()
    press(page, "Activate it as shown")
    expect(page.get_by_role("status")).to_contain_text("activated v3")
    live = server.registry.get("客服/greet")
    assert (live.system_prompt, live.user_prompt_template) == ("Be kind.", mine)

    publish(server, "客服/greet", user_prompt_template="Later")
    page.goto(editor)
    expect(page.locator("#unsaved")).to_be_hidden()


def test_no_other_tab_or_later_visit_overwrites_unsaved_text(page, server):
    editor = f"{server.url}/edit?name=客服/greet"
    other = page.context.new_page()
    other.goto(editor)
    page.goto(editor)
    text = page.get_by_label("User message")
    text.fill("First")
    other.locator("[name='sample:name']").fill("Mei")
    other.get_by_label("User message").fill("Saved elsewhere")
    press(other, "Save as draft")
    expect(other.get_by_role("status")).to_contain_text("created v2")

    page.reload()
    text.fill("Second <<#oops>>")
    press(page, "Save as draft")
    expect(page.get_by_role("alert")).to_contain_text("Not saved yet")
    text.fill("Third")
    page.goto(editor)
    text.fill("Fourth")
    for kept in ("Third", "Fourth"):
        press(page, "Bring it back")
        expect(text).to_have_value(kept)
    press(page, "Discard it")
    press(page, "Bring it back")
    expect(text).to_have_value("First")
    press(page, "Discard it")
    expect(page.locator("#unsaved")).to_be_hidden()


def test_going_back_to_the_editor_shows_the_offer_of_unsaved_text(page, server):
    publish(server, "long", system_prompt="line\n" * 100, user_prompt_template="Hi")
    page.goto(f"{server.url}/edit?name=long")
    page.get_by_label("User message").fill("Mine")
    page.goto(f"{server.url}/releases")
    page.go_back()
    expect(page.locator("#unsaved")).to_be_in_viewport()


def test_a_search_after_the_session_has_ended_asks_to_sign_in(page):
    page.context.clear_cookies()
    page.get_by_label("Search scenes").fill("greet")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_markup_is_text_on_every_page(page, server, model):
    markup = "</textarea>\"'><script>window.ran=1</script><img id=planted src=x>"
    fields = dict.fromkeys(("system_prompt", "description", "actor", "note"), markup)
    variables = {"name": {"description": markup, "default": markup}}
    publish(server, "客服/greet", **fields, variables=variables)
    model.default = markup

    def shows_it(where="main"):
        expect(page.locator(where).first).to_contain_text(markup)
        expect(page.locator("#planted, body script")).to_have_count(0)

    scene = "name=客服/greet"
    for path in (
        "/",
        f"/?q={markup}x",
        f"/scene?{scene}",
        f"/scene?{scene}&against=1",
        "/releases",
        f"/releases?{scene}",
        f"/case?{scene}",
        f"/try?{scene}",
    ):
        page.goto(server.url + path)
        shows_it()
    press(page, "Run both")
    expect(page.get_by_role("alert")).to_contain_text("Fill in name")
    page.locator("[name='sample:name']").fill(markup)
    press(page, "Run both")
    shows_it("#replies .reply")

    page.goto(f"{server.url}/edit?{scene}")
    expect(page.get_by_label("System message")).to_have_value(markup)
    shows_it("#messages .message:last-child")
    shows_it(".backdrop")
    page.get_by_label("System message").fill("Mine")
    publish(server, "客服/greet", markup, markup, user_prompt_template=markup)
    press(page, "Save and activate")
    shows_it("[role=alert]")

    page.goto(f"{server.url}/scene?name={markup}")
    expect(page.locator("main")).to_contain_text("<script>window.ran=1</script>")
    page.goto(f"{server.url}/edit")
    page.locator("[name=name]").fill(markup)
    press(page, "Save as draft")
    expect(page.get_by_role("alert")).to_contain_text("<script>window.ran=1</script>")
    expect(page.locator("[name=name]")).to_have_value(markup)


def test_pages_fit_a_phone_and_highlights_line_up(page, server):
    init_database(server.database_url, "pack:conversation")
    publish(server, "n" * 200, "a" * 200, "b" * 500, user_prompt_template="c" * 500)
    page.set_viewport_size({"width": 360, "height": 740})
    scene, misspelt = (f"/scene?name={'n' * length}" for length in (200, 199))
    for path in ("/", "/releases", scene, misspelt, "/edit?name=agent_router"):
        page.goto(server.url + path)
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 360, path
    # Were the lines to wrap differently, the text would outgrow the copy that sets its height.
    overflow = "area => area.scrollHeight - area.clientHeight"
    assert page.get_by_label("System message").evaluate(overflow) <= 1


@pytest.mark.parametrize("leaving", ["signs out", "is timed out"])
def test_the_next_user_gets_nothing_that_the_last_one_typed(page, server, leaving):
    editor, stored = f"{server.url}/edit?name=客服/greet", "JSON.stringify(localStorage)"
    page.goto(editor)
    page.locator("[name='sample:name']").fill("A customer")
    page.get_by_label("User message").fill("A secret for <<name>>")
    expect(page.locator("#messages")).to_contain_text("A secret for A customer")
    assert "A customer" in page.evaluate(stored) and "A secret" in page.evaluate(stored)
    if leaving == "signs out":
        press(page, "Sign out")
        page.get_by_label("Token").wait_for()
        assert page.evaluate(stored) == "{}"
    else:
        page.context.clear_cookies()
        page.goto(f"{server.url}/")
    page.get_by_label("Token").fill(server.tokens.create("pat", "author"))
    page.keyboard.press("Enter")
    page.wait_for_url(f"{server.url}/")
    page.goto(editor)
    expect(page.locator("[name='sample:name']")).to_have_value("")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert page.evaluate(stored) == "{}"
