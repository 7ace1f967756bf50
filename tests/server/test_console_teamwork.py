"""What must not surprise a team, in real Chromium. The tests share a server, and no scene."""

import re
from contextlib import ExitStack
from urllib.parse import quote_plus

import pytest
from playwright.sync_api import expect

from scenebook import Review, SceneDisabledError, User, init_database
from scenebook.llm import Client
from tests.llm.server import Hang, ModelServer, Text
from tests.server import browser
from tests.server.browser import press, press_by_keyboard, sign_in
from tests.server.conftest import Running
from tests.support import insert, publish, sql, write_files

chromium, page = browser.chromium, browser.page


@pytest.fixture(scope="module")
def model():
    with ModelServer() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    init_database(url := f"sqlite:///{tmp_path_factory.mktemp('console') / 'scenebook.db'}")
    with ExitStack() as stack:
        client = stack.enter_context(Client("served", base_url=model.url, retries=50))
        yield Running(stack, url, "/prompts", None, {"model_client": client})


@pytest.fixture
def prompts(server):
    return server.registry


@pytest.fixture
def visit(page, server):
    return lambda path: page.goto(server.url + path)


def says(page, text, where="main"):
    expect(page.locator(where)).to_contain_text(text)


def test_an_undo_shows_its_whole_impact_from_one_scenes_history(page, visit, prompts):
    with prompts.edit() as repo:
        for number in range(300):
            repo.publish(f"bulk/{number}", user_prompt_template="Hi")
        repo.set_alias("bulk-alias", "bulk/7")
    release = prompts.snapshot().release
    visit("/releases?name=bulk/7")
    press(page, "a release of 300 scenes and 1 alias")
    press(page, f"Undo release {release}")
    says(page, "This leaves 300 scenes with no active version")
    says(page, "It reaches 300 scenes, 1 alias", "#effects")
    expect(page.locator("#effects li")).to_have_count(301)
    press(page, "Undo it")
    says(page, "300 scenes and 1 alias changed")
    with pytest.raises(SceneDisabledError):
        prompts.get("bulk/299")


def test_a_draft_can_be_undone_only_where_it_is_served(page, visit, prompts):
    publish(prompts, "newest/part", "One")
    publish(prompts, "newest/part", "Two", activate=False)
    visit("/releases?name=newest/part")
    expect(page.get_by_label(f"Undo release {prompts.snapshot().release}")).to_have_count(0)
    publish(prompts, "newest/whole", "<<#include newest/part@latest>>")
    visit("/edit?name=newest/part")
    page.get_by_label("User message").fill("Three")
    page.keyboard.press("Control+s")
    says(page, "newest/whole still newest/whole@1, with an include changed", "#question")
    press(page, "Save it as shown")
    says(page, "created v3")
    assert prompts.render("newest/whole").user == "Three"
    press(page, "Undo")
    press(page, "Undo it")
    says(page, "is undone")
    assert prompts.render("newest/whole").user == "Two"


def test_a_stale_rollback_asks_again(page, visit, prompts):
    for text in ("one", "two"):
        publish(prompts, "back", text)
    visit("/scene?name=back")
    press(page, "Roll back to v1")
    says(page, "Roll back to version 1?")
    for text in ("three", "four"):
        publish(prompts, "back", text)
    press(page, "Roll back")
    says(page, "no longer does what you were shown")
    says(page, "Roll back to version 3?")
    assert prompts.get("back").version == 4
    press(page, "Roll back")
    says(page, "rolled back to v3")


@pytest.mark.parametrize(
    ("button", "verb"), [("End the rollout", "End it"), ("Activate", "Activate v2")]
)
def test_a_stale_page_does_not_end_a_colleagues_rollout(page, visit, prompts, button, verb):
    scene = f"shares/{verb}"
    with prompts.edit() as repo:
        for text in ("one", "two", "three"):
            repo.publish(scene, user_prompt_template=text, activate=text == "one")
        repo.set_rollout(f"{scene}@2", 10)
    visit(f"/scene?name={scene}&v=2")
    press(page, button)
    says(page, f"{scene}@2 to 10%", "#effects")
    with prompts.edit() as repo:
        repo.set_rollout(f"{scene}@3", 100)
    press(page, verb)
    says(page, "no longer does what you were shown")
    says(page, f"{scene}@3 to 100%", "#effects")
    assert prompts.get(scene, rollout_key="u").version == 3


@pytest.mark.parametrize("is_included", [False, True])
def test_a_label_moves_to_a_version_that_needs_more(page, visit, prompts, is_included):
    scene = f"labelled/{is_included}"
    with prompts.edit() as repo:
        repo.publish(scene, user_prompt_template="Hi")
        repo.publish(scene, user_prompt_template="Hi <<city>>", activate=False)
        repo.set_label(f"{scene}@1", "staging")
        if is_included:
            repo.publish("labelled/user", user_prompt_template=f"<<#include {scene}@staging>>")
    visit(f"/scene?name={scene}&v=2")
    press(page, "Label")
    page.keyboard.type("staging\n")
    says(page, "callers must now pass 'city'")
    if is_included:
        page.get_by_label("The code is ready: it sends 'city'").check()
    press(page, "Set the label")
    says(page, "label staging on v2")
    assert prompts.get(f"{scene}@staging").version == 2


def test_a_colleagues_change_is_not_lost_through_a_draft_or_a_reload(page, visit, prompts):
    publish(prompts, "pair", "Hi")
    visit("/edit?name=pair")
    text = page.get_by_label("User message")
    text.fill("Mine")
    publish(prompts, "pair", "Theirs")
    page.reload()
    press(page, "Bring it back")
    says(page, "The active version has changed since this text was started")
    page.keyboard.press("Control+s")
    says(page, "You both changed the user message")
    visit("/edit?name=pair")
    press(page, "Bring it back")
    says(page, "A conflict in the user message")
    assert prompts.get("pair@latest").version == 2


def test_each_conflict_is_decided_alone_and_back_loses_nothing(page, visit, prompts):
    publish(prompts, "clash", "One\nTwo\nThree\nFour")
    visit("/edit?name=clash")
    text = page.get_by_label("User message")
    text.fill("Uno\nTwo\nThree\nCuatro")
    publish(prompts, "clash", "Eins\nZwei\nThree\nVier")
    press(page, "Save and activate")
    page.get_by_role("button", name="Keep theirs").first.click()
    press(page, "Keep both")
    expect(text).to_have_value("Eins\nZwei\nThree\nCuatro\nVier")
    press(page, "Save and activate")
    says(page, "activated v3")

    press(page, "Edit")
    text.fill("Eins\nZwei")
    press(page, "Save and activate")
    says(page, "activated v4")
    publish(prompts, "clash", "Theirs\nEins\nZwei")
    page.go_back()
    text.fill("Eins\nZwei\nMine")
    press(page, "Save and activate")
    expect(text).to_have_value("Theirs\nEins\nZwei\nMine")


def test_a_draft_that_was_overtaken_warns_however_it_goes_live(page, visit, prompts):
    publish(prompts, "late", "Hi")
    publish(prompts, "late", "Mine", activate=False)
    publish(prompts, "late", system_prompt="Their rule")
    warning = "'late@2' was written before 'late@3' became active"
    visit("/scene?name=late&v=2")
    press(page, "Activate")
    says(page, warning)
    expect(page.locator(".diff del").first).to_have_text("Their rule")
    visit("/edit?name=late&v=2")
    page.get_by_label("User message").fill("Mine, again")
    page.get_by_label("Do not merge").check()
    press(page, "Save and activate")
    says(page, "Missing Their rule", "#question")
    page.get_by_label("Do not merge").uncheck()
    press(page, "Activate it as shown")
    expect(page.get_by_label("System message")).to_have_value("Their rule")
    assert prompts.get("late@latest").version == 3


def test_an_overtaken_request_is_merged_with_the_change_that_overtook_it(page, visit, prompts):
    publish(prompts, "asked", "Hi")
    (review := Review(prompts)).protect("asked")
    visit("/edit?name=asked")
    page.get_by_label("User message").fill("Mine")
    press(page, "Save and activate")
    press(page, "Ask for approval")
    says(page, "Nothing has changed yet")
    publish(prompts, "asked", system_prompt="Their rule")
    page.reload()
    says(page, "Missing Their rule")
    press_by_keyboard(page, "Merge with the active version")
    says(page, "Their change to the system message has been brought in")
    press(page, "Save and activate")
    press(page, "Ask for approval")
    says(page, "Nothing has changed yet")
    (waiting,) = review.requests()
    assert review.requests(closed=True)[0].reason == f"Replaced by request {waiting.number}."
    review.approve(User("bob", "editor"), waiting.number)
    merged = prompts.render("asked")
    assert (merged.system, merged.user) == ("Their rule", "Mine")


def test_the_tick_covers_only_what_was_named(page, visit, prompts):
    publish(prompts, "tick", "Hi")
    visit("/edit?name=tick")
    text = page.get_by_label("User message")
    text.fill("Hi <<city>>")
    press(page, "Save and activate")
    page.get_by_label("The code is ready: it sends 'city'").check()
    text.fill("Hi <<city>> <<age>>")
    press(page, "Save and activate")
    tick = page.get_by_label("The code is ready: it sends 'age', 'city'")
    expect(tick).not_to_be_checked()
    assert prompts.get("tick").version == 1
    tick.check()
    press(page, "Activate it as shown")
    says(page, "activated v2")


def test_a_damaged_placeholder_is_marked_and_stops_an_activation_once(page, visit, prompts):
    publish(prompts, "damage", "Q:\n<<question>>", variables={"question": {"description": "Asked"}})
    visit("/edit?name=damage")
    for damaged in ("<<question", "<<customer name>>", "《《问题》》", "＜＜问题＞＞"):
        page.get_by_label("User message").fill(f"Q:\n{damaged}")
        says(page, f"Line 2 {damaged} is plain text", "#problems-user_prompt_template")
        expect(page.locator(".backdrop .warning").first).to_have_text(damaged)
    says(page, "The text no longer uses 'question'")
    press(page, "Save and activate")
    says(page, "＜＜问题＞＞ is plain text", "#question")
    says(page, "no longer uses 'question'", "#question")
    assert prompts.get("damage").version == 1
    press(page, "Activate it as shown")
    says(page, "activated v2")
    publish(prompts, "damage", "<<question>>", allow_breaking=True)
    assert prompts.get("damage").variables["question"].description == "Asked"


def test_fields_and_yaml_edit_the_same_text(page, visit, prompts):
    model = {"model": "small", "top_p": 0.9}
    publish(prompts, "form", "<<q>> <<n>>", model=model, variables={"q": {"description": "Asked"}})
    visit("/edit?name=form")
    page.get_by_text("All settings as YAML").click()
    yaml, temperature = page.locator("#settings"), page.get_by_label("Temperature")
    temperature.press_sequentially("0,7")
    says(page, "temperature must be a number from 0 to 2", "#problems-settings")
    press(page, "Save as draft")
    says(page, "There is a mistake to fix first")
    expect(temperature).to_have_value("0,7")

    temperature.fill("0.7")
    page.get_by_label("Model name").fill("large")
    page.get_by_label("Default of n").fill("3")
    expect(page.get_by_label("n is required")).not_to_be_checked()
    page.get_by_label("Type of n").select_option("integer")
    expect(yaml).to_have_value(re.compile(r"default: 3\n    type: integer"))
    page.get_by_text("All settings as YAML").click()
    yaml.fill(yaml.input_value().replace("0.7", "0.2"))
    expect(temperature).to_have_value("0.2")
    page.get_by_label("Token limit").fill("500")
    page.keyboard.press("Control+s")  # before the preview has answered
    says(page, "created v2")
    saved = prompts.get("form@2")
    assert saved.model == {"model": "large", "top_p": 0.9, "temperature": 0.2, "max_tokens": 500}
    assert (saved.variables["q"].description, saved.variables["n"].default) == ("Asked", 3)


def test_the_keyboard_alone_edits_confirms_and_backs_out(page, visit, prompts):
    publish(prompts, "keys", "Hi")
    visit("/scene?name=keys")
    page.keyboard.press("e")
    page.get_by_label("User message").focus()
    page.keyboard.type("<<city>>")
    expect(page.get_by_label("city is required")).to_be_checked()
    page.keyboard.press("Tab")
    page.keyboard.type("large\n")  # Enter in a field saves nothing
    press_by_keyboard(page, "Save and activate")
    expect(page.locator("#question")).to_be_focused()
    press_by_keyboard(page, "Activate it as shown")
    says(page, "tick this first")
    expect(page.locator("#question")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    press_by_keyboard(page, "Activate it as shown")
    says(page, "created v2, activated v2")
    press_by_keyboard(page, "Undo")
    page.wait_for_url("**/confirm?*")
    page.keyboard.press("Escape")
    page.wait_for_url("**/scene?name=keys")
    assert prompts.get("keys").model == {"name": "large"}


def test_each_side_of_a_trial_explains_itself(page, visit, server, prompts, model):
    publish(prompts, "trial", "Empty", model={"name": "own"})
    publish(prompts, "trial", "Filtered", model=None)
    insert(server.database_url, "trial", 3, "<<#if a>>", enabled=False)
    model.default = lambda body: Text("", "stop" if "Empty" in str(body) else "content_filter")
    visit("/try?name=trial&a=3&b=1")
    press(page, "Run both")
    says(page, "is never closed", "[role=alert]")
    visit("/try?name=trial&a=2&b=1")
    press(page, "Run both")
    first, second = (f"#replies .message:nth-child({number})" for number in (1, 2))
    says(page, "filtered the reply", first)
    says(page, "The reply is empty", second)
    says(page, "trial names the model own, and runs here on served")


def test_a_silent_model_is_cancelled_or_given_up(page, visit, server, prompts, model, monkeypatch):
    publish(prompts, "silent", "Hi")
    model.default = Hang()
    visit("/try?name=silent")
    press(page, "Run both")
    says(page, "0 of 1 reply", "#progress")
    press_by_keyboard(page, "Cancel")
    says(page, "The test was cancelled")
    with Client("served", base_url=model.url, timeout=0.3, retries=0) as impatient:
        monkeypatch.setitem(server.app.state._state, "model_client", impatient)
        visit("/try?name=silent")
        press(page, "Run both")
        says(page, "did not answer in time", "#replies")


def test_held_and_broken_scenes_are_counted_marked_and_filtered(page, visit, server, tmp_path):
    write_files(tmp_path, {"deployed.md": "First"})
    init_database(server.database_url, tmp_path)
    publish(server.registry, "deployed", "Edited")
    write_files(tmp_path, {"deployed.md": "Second"})
    init_database(server.database_url, tmp_path)
    insert(server.database_url, "faulty", 1, "<<#end>>")
    visit("/")
    for link, scene, mark in [("Held 1", "deployed", "v3 held"), ("Broken 1", "faulty", "Broken")]:
        press(page, link)
        expect(page.locator(".scenes .name")).to_have_text([scene])
        says(page, mark, ".scenes")
    page.get_by_label("Search scenes").fill("deployed")
    says(page, "No scene matches")


def test_a_banner_is_shown_once_and_never_after_a_later_change(page, visit, prompts):
    publish(prompts, "once", "Hi")
    visit(address := f"/scene?name=once&done={prompts.snapshot().release}")
    says(page, "Done. once: created v1")
    page.reload()
    expect(page.get_by_text("Done.")).to_have_count(0)
    publish(prompts, "once", "Later")
    visit(address)
    expect(page.get_by_text("Done.")).to_have_count(0)


def test_a_phone_shows_the_selected_version(page, visit, prompts):
    with prompts.edit() as repo:
        for number in range(9):
            repo.publish("strip", user_prompt_template=str(number))
    page.set_viewport_size({"width": 360, "height": 900})
    visit("/scene?name=strip&v=2")
    expect(page.locator(".versions [aria-current]")).to_be_in_viewport(ratio=0.99)


def test_links_to_what_sql_made_or_deleted_lead_somewhere(page, visit, server):
    url = server.database_url
    for name in ("odd:name", "odd\tname", "odd-e\u0301"):
        insert(url, name, 1, "Made by SQL")
        visit("/?q=odd")
        page.locator(f".scenes .name[href$='name={quote_plus(name)}']").click()
        says(page, "SQL made this name")
        says(page, "Made by SQL")
        press(page, "History")
        says(page, "created v1")
    for version in (1, 2):
        insert(url, "gone", version, "Hi", enabled=False)
    for version, said in [(2, "Version 2 has been deleted"), (1, "This name has been deleted")]:
        sql(url, f"DELETE FROM prompt_templates WHERE scene = 'gone' AND version = {version}")
        visit("/releases?name=gone")
        page.locator(".timeline").get_by_role("link", name="gone").first.click()
        says(page, said)


def test_two_consoles_on_one_host_keep_their_own_sign_in(page, visit, serve, sqlite_url):
    other = page.context.new_page()
    sign_in(other, serve(sqlite_url, prefix="/prompts"))
    visit("/")
    says(page, "Scenes", "h1")
    press(other, "Sign out")
    says(other, "Sign in", "h1")
    visit("/")
    says(page, "Scenes", "h1")


def test_a_variant_from_its_making_to_a_change_of_its_base(page, visit, prompts):
    publish(prompts, "v/tone", "Be kind.")
    publish(prompts, "v/tone[tenant=acme]", "Be brief.")
    publish(prompts, "v/answer", "<<#include v/tone>> Hello", model={"name": "small"})
    publish(prompts, "v/answer-long", "Other")
    visit("/scene?name=v/answer")
    press(page, "New variant")
    page.keyboard.type("locale=DE\n")
    page.get_by_label("User message").fill("<<#include v/tone>> Hallo")
    page.get_by_label("Where").fill("locale=de, tenant=acme")
    expect(page.locator("#messages .message p")).to_have_text("Be brief. Hallo")
    says(page, "Also uses v/answer@1, v/tone[tenant=acme]@1", "#messages")
    page.get_by_label("Temperature").fill("0")
    press(page, "Save and activate")
    says(page, "A variant of v/answer")
    german = prompts.get("v/answer", where={"locale": "de-AT"})
    assert (german.render().user, german.model) == (
        "Be kind. Hallo",
        {"name": "small", "temperature": 0},
    )

    visit("/edit?name=v/answer")
    page.get_by_label("Where").fill("locale=de")
    says(page, "your application gets v/answer[locale=de] instead")
    page.get_by_label("User message").fill("<<#include v/tone>> Welcome")
    press(page, "Save and activate")
    says(page, "the variant keeps its old text", "#question")
    press(page, "Activate it as shown")
    says(page, "activated v2")
    visit("/?q=v/")
    expect(page.locator(".scenes .name")).to_have_text(
        ["v/answer", "v/answer[locale=de]", "v/answer-long", "v/tone", "v/tone[tenant=acme]"]
    )
    says(page, "Included by v/answer, v/answer[locale=de]")
    says(page, "Base has changed", ".scenes .variant >> nth=0")
    page.locator(".variant .name").first.click()
    expect(page.locator("#base-changes .diff ins")).to_have_text("Welcome")
