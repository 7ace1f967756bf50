"""The console's pages and forms, over HTTP. What needs a script is in test_console_browser.py."""

import re

import pytest

from scenebook import Registry, SceneDisabledError, Workspace, init_database
from scenebook.llm import Client
from scenebook.server import User
from tests.llm.server import ModelServer, Status
from tests.server.pages import Page, Visitor
from tests.support import eventually, sql, write_files


def publish(server, scene, text="Hi <<name>>", actor="ci", note=None, **fields):
    with server.registry.edit(actor=actor, note=note) as repo:
        repo.publish(scene, user_prompt_template=text, **fields)


def numbers(server, scene):
    with server.registry.edit() as repo:
        return [row.version for row in repo.versions(scene)]


@pytest.fixture
def ed(server):
    return Visitor(server)


def test_a_scene_from_creation_to_undo(serve, url):
    server = serve(url)
    ed, prompts = Visitor(server), server.registry
    assert "No scenes yet" in ed.get("/").text
    page = ed.save(ed.get("/edit").fields, name=" greet ", user_prompt_template="Hi\r\n<<name>>")
    assert "greet: created v1, activated v1." in page.text
    assert prompts.render("greet", name="Li").user == "Hi\nLi"

    page = ed.save(ed.open("greet"), "draft", user_prompt_template="Yo <<name>>", note="shorter")
    assert "Nothing that is being served has changed" in page.text
    assert "v2 Draft shorter" in page.text
    assert prompts.get("greet").version == 1

    ed.do(action="label", name="greet", v=2, label=" staging ")
    assert prompts.get("greet@staging").version == 2
    page = ed.do(action="rollout", name="greet", v=2, percent="100")
    assert "Version 2 is going to 100% of users" in page.text
    assert prompts.get("greet", rollout_key="u").version == 2
    assert "staging: v2 v2 to 100% v1 active" in ed.get("/").text
    ed.do(action="end-rollout", name="greet")
    assert prompts.get("greet", rollout_key="u").version == 1
    page = ed.do(action="remove-label", name="greet", label="staging")
    assert "label staging removed" in page.text

    page = ed.do(action="activate", name="greet", v=2)
    assert "Roll back to v1" in page.text
    ed.do(action="rollback", name="greet")
    assert prompts.get("greet").version == 1
    page = ed.do(action="undo", release=8)
    assert "Release 8 is undone" in page.text
    assert "Release 8 Undone by release 9" in page.text
    assert prompts.get("greet").version == 2
    assert sql(url, "SELECT DISTINCT actor FROM prompt_history") == [("ed",)]


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "one\r\ntwo\r\n"},
        {"text": "\nafter a blank line\n\n"},
        {"text": "\r\nmixed\nends\rtoo", "system_prompt": "\n", "description": "two\r\nlines "},
        {"text": "</textarea> &amp; \t\u2028\x85\x0b 😀"},
        {"text": "{{a}}", "syntax": "braces", "meta": {"no": "no", "n": 1.0, "s": "a\r\nb\n"}},
        {"variables": {"unused": {}, "name": None}, "output_schema": {}},
    ],
)
def test_opening_and_saving_makes_no_version(server, ed, fields):
    publish(server, "greet", **fields)
    for intent in ("draft", "activate"):
        assert "Nothing to save" in ed.save(ed.open("greet"), intent).text
    assert numbers(server, "greet") == [1]


def test_an_edit_changes_only_what_was_typed(server, ed):
    declared = {"name": {"description": "who"}, "city": {"required": True}}
    publish(server, "greet", "<<name>>\r\n<<city>>", system_prompt="a\r\nb\nc", variables=declared)
    page = ed.save(ed.open("greet"), user_prompt_template="Hi\r\n<<name>>")
    assert "the text no longer uses 'city'" in page.text
    ed.save(page.fields)
    with server.registry.edit() as repo:
        row = repo.get_active("greet")
    assert (row.system_prompt, row.user_prompt_template) == ("a\r\nb\nc", "Hi\r\n<<name>>")
    assert row.variables == {"name": {"description": "who"}}
    ed.save(ed.open("greet"), settings="model: {temperature: 0.5}")
    assert server.registry.get("greet").model == {"temperature": 0.5}
    assert server.registry.get("greet").variables["name"].description is None


@pytest.mark.parametrize(
    ("typed", "variables"),
    [
        ({"required:a": ""}, {"a": {"required": False}}),
        ({"required:b": "on"}, {"b": {"required": True}}),
        ({"default:a": "007\r\nno"}, {"a": {"default": "007\nno"}}),
        ({"default:a": "[1]", "type:a": "array"}, {"a": {"type": "array", "default": [1]}}),
        ({"default:b": "4"}, {"b": {"default": 4}}),
        ({"type:b": "string"}, {"b": {"default": "3", "type": "string"}}),
    ],
)
def test_a_field_changes_only_its_own_setting(server, ed, typed, variables):
    model, declared = {"maxTokens": 9, "stop": ["x"]}, {"b": {"default": 3}}
    publish(server, "greet", "<<a>> <<b>>", model=model, variables=declared, output_schema={})
    ed.save(ed.open("greet"), "draft", **typed, **{"model:max_tokens": " 20 "})
    with server.registry.edit() as repo:
        row = repo.get_active("greet@2")
    assert (row.model, row.output_schema) == ({"maxTokens": 20, "stop": ["x"]}, {})
    assert row.variables == declared | variables


def test_a_new_variant_extends_and_stores_only_the_settings_that_differ(server, ed):
    publish(server, "greet", model={"name": "small", "temperature": 1, "max_tokens": 9})
    typed = {"model:temperature": "0", "model:max_tokens": ""}
    ed.save(ed.open("greet", variant="env=test"), **typed)
    publish(server, "greet", model={"name": "large", "temperature": 1, "max_tokens": 9})
    variant = server.registry.get("greet", where={"env": "test"})
    assert variant.model == {"name": "large", "temperature": 0}


def test_an_earlier_text_becomes_a_new_version_as_in_the_library(server, ed):
    publish(server, "greet")
    publish(server, "greet", "Yo <<name>>")
    ed.save(ed.open("greet"), user_prompt_template="Hi <<name>>")
    assert (numbers(server, "greet"), server.registry.get("greet").version) == ([1, 2, 3], 3)


def test_a_breaking_change_is_explained_and_can_be_confirmed(server, ed):
    publish(server, "greet")
    page = ed.save(ed.open("greet"), user_prompt_template="<<name>> of <<city>>", note="why")
    assert page.status == 409
    assert "It would need 'city', which your application has not had to send" in page.text
    assert page.fields["user_prompt_template"] == "<<name>> of <<city>>"
    assert numbers(server, "greet") == [1]
    ed.save(page.fields, "draft")
    page = ed.do(action="activate", name="greet", v=2)
    assert "This could break your application" in page.text
    assert server.registry.get("greet").version == 1
    assert ed.confirm(page).status == 409
    assert ed.post("/scene", action="activate", name="greet", v=2, breaking="on").status == 409
    assert "activated v2" in ed.confirm(page, breaking="on").text


def test_a_colleagues_edit_is_explained_and_neither_text_is_lost(server, ed):
    publish(server, "greet", system_prompt="Be kind.")
    opened = ed.open("greet")
    publish(server, "greet", "Hello <<name>>", "mei", "warmer", system_prompt="Be warm.")
    page = ed.save(opened, user_prompt_template="Yo <<name>>")
    assert page.status == 409
    assert "mei activated version 2 while you were editing Their note: “warmer”" in page.text
    assert "Their change to the system message has been brought in" in page.text
    assert "You both changed the user message" in page.text
    assert page.marked("ins") == ["warm", "Hello"]
    assert numbers(server, "greet") == [1, 2]
    ed.save(page.fields, user_prompt_template="Yo <<name>>")
    rendered = server.registry.render("greet", name="Li")
    assert (rendered.version, rendered.system, rendered.user) == (3, "Be warm.", "Yo Li")


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"user_prompt_template": "a\r\n<<#if x>>"}, "Line 2 <<#if x>> is never closed"),
        ({"system_prompt": "<<#include nope>>"}, "Line 1 Cannot include 'nope'"),
        ({"settings": "meta: {}\r\nmodle: {}"}, "Line 2 There is no setting 'modle'. Did you mean"),
        ({"settings": "model: [1"}, "This is not valid YAML"),
        ({"settings": "meta: {}\r\nmodel: 3"}, "Line 2 This must be a mapping"),
        ({"settings": "output_schema: {type: objekt}"}, "objekt"),
        ({"user_prompt_template": " "}, "Both messages are empty"),
        ({"name": "greet"}, "There is already a scene named 'greet'"),
        ({"name": "a@b"}, "cannot be a scene name"),
    ],
)
def test_a_refused_save_says_why_and_keeps_the_text(server, ed, typed, said):
    publish(server, "greet")
    typed = {"name": "new", "user_prompt_template": "\r\nMine", "note": "why"} | typed
    page = ed.save({}, **typed)
    assert page.status >= 400
    assert said in page.text
    assert typed.items() <= page.fields.items()
    assert sql(server.database_url, "SELECT count(*) FROM prompt_templates") == [(1,)]


def test_text_is_kept_when_the_database_fails(server, ed):
    publish(server, "greet")
    opened = ed.open("greet")
    sql(server.database_url, "ALTER TABLE prompt_templates RENAME TO elsewhere")
    page = ed.save(opened, user_prompt_template="Mine")
    assert (page.status, page.fields["user_prompt_template"]) == (503, "Mine")


def test_buttons_that_are_refused_say_why(server, ed):
    for text in ("one", "two", "three"):
        publish(server, "greet", text)
    for form, said in [
        ({"action": "rollout", "v": 1, "percent": "ten"}, "a number from 0 to 100"),
        ({"action": "rollout", "v": 1, "percent": "nan"}, "from 0 to 100"),
        ({"action": "label", "v": 1, "label": "latest"}, "cannot be a label"),
        ({"action": "label", "v": "x"}, "must be a whole number"),
        ({"action": "activate", "v": 9}, "has no version 9"),
    ]:
        page = ed.do(name="greet", **form)
        assert page.status >= 400
        assert said in page.text
    assert "Undo that one first" in ed.do(action="undo", release=2).text
    assert server.registry.snapshot().release == 3


def test_the_editor_warns_that_activating_ends_a_rollout(server, ed):
    publish(server, "greet")
    publish(server, "greet", "Yo", activate=False)
    assert "ends that" not in ed.get("/edit", name="greet").text
    ed.do(name="greet", action="rollout", v=2, percent=5)
    assert "5% of users. Activating a version ends that." in ed.get("/edit", name="greet").text


def test_commands_in_messages_are_shown_as_code(server, ed):
    publish(server, "greet")
    assert ed.get("/scene", name="greet", v=9).marked("code") == ["scenebook history greet"]
    assert "'a`b'" in ed.get("/scene", name="a`b").text


def test_preview_fills_samples_and_marks_placeholders(server, ed):
    publish(server, "rules", "Be <<tone>>.")
    text = "😀<<#include rules>> <<#for t in tools>>[<<t.name>>]<<#end>> <<price>> <<left>>"
    samples = {"sample:tone": "kind", "sample:tools": '[{"name": "查"}]', "sample:price": "1.50"}
    answer = ed.preview(user_prompt_template=text, **samples)
    assert "😀Be kind. [查] 1.50 <mark" in answer["html"]
    assert answer["spans"]["user_prompt_template"][0] == [2, 20, "tag"]
    assert "as JSON" in ed.preview(user_prompt_template=text, **{"sample:tools": "x"})["html"]
    assert ">[1,2]<" in ed.preview(user_prompt_template="<<a>>", **{"sample:a": "[1,2]"})["html"]
    assert "as key=value" in ed.preview(user_prompt_template="Hi", where="de")["html"]
    assert 'class="warning"' in ed.preview(user_prompt_template="Hi {{name}}")["html"]


def test_preview_reads_no_file_and_runs_no_command(serve, sqlite_url, tmp_path):
    write_files(tmp_path, {"notes.txt": "the file's own words"})
    with Registry(sqlite_url, workspace=Workspace(tmp_path, allow=["touch"])) as prompts:
        ed = Visitor(serve(sqlite_url, registry=prompts))
        shown = ed.preview(user_prompt_template="<<#file notes.txt>> <<#shell touch ran>>")["html"]
    assert shown.count("is filled in by your application") == 2
    assert "own words" not in shown
    assert not (tmp_path / "ran").exists()


def test_search_and_held_seeds(server, ed, tmp_path):
    write_files(tmp_path, {"refund.md": "---\naliases: [money_back]\n---\n请先道歉"})
    init_database(server.database_url, tmp_path)
    publish(server, "refund", "请先核对订单")
    write_files(tmp_path, {"refund.md": "---\naliases: [money_back]\n---\n请先致歉"})
    init_database(server.database_url, tmp_path)
    publish(server, "greet", "No refund talk", description="Says Hello")
    for query, found in [
        ("", ["greet", "refund"]),
        ("REFUND", ["refund", "greet"]),
        ("money", ["refund"]),
        ("订单", ["refund"]),
        ("hello ｔａｌｋ", ["greet"]),
        ("nothing", []),
    ]:
        assert re.findall(r'class="name"[^>]*>([^<]*)', ed.get("/", q=query).html) == found
    assert "also money_back v3 held for review v2 active" in ed.get("/").text
    assert "Version 3 came with a deploy" in ed.get("/scene", name="money_back").text
    assert "Did you mean 'refund'?" in ed.get("/scene", name="refnud").text


def test_long_lists_come_in_pages(server, ed):
    with server.registry.edit() as repo:
        for number in range(101):
            repo.publish(f"scene{number:03}", user_prompt_template="x")
    for number in range(26):
        publish(server, "scene000", str(number))
    assert "/?skip=100" in ed.get("/").addresses
    assert "scene100" in ed.get("/", skip=100).text
    assert "/releases?before=3" in ed.get("/releases").addresses
    assert ed.get("/releases", before=3).marked("h2") == ["Release 2", "Release 1"]
    assert "Older versions" in ed.get("/scene", name="scene000").text
    assert "Newer versions" in ed.get("/scene", name="scene000", v=1).text


def test_a_version_broken_by_raw_sql_can_be_mended(server, ed):
    sql(
        server.database_url,
        "INSERT INTO prompt_templates (scene, version, system_prompt, user_prompt_template,"
        " enabled) VALUES ('greet', 1, '', '<<#if a>>', false)",
    )
    assert "No version is active" in ed.get("/scene", name="greet").text
    for path in ("/scene", "/edit"):
        assert "is never closed" in ed.get(path, name="greet").text
    with pytest.raises(SceneDisabledError):
        server.registry.get("greet")
    ed.save(ed.open("greet"), user_prompt_template="Mended")
    assert server.registry.render("greet").user == "Mended"


def test_every_link_works_under_a_prefix_with_any_name(serve, sqlite_url):
    with Client("test", base_url="http://127.0.0.1/unused") as client:
        server = serve(sqlite_url, prefix="/team/prompts", model_client=client)
    for name in ("..", "a/../b//c", "客服 / 退款.v2"):
        publish(server, name)
        publish(server, name, "Yo")
    http, seen, queue = Visitor(server).http, set(), ["/team/prompts/"]
    while queue:
        response = http.get(server.origin + queue.pop())
        is_refused = "/confirm" in response.url.path and response.status_code == 409
        assert response.status_code == 200 or is_refused, response.url
        page = Page(response)
        assert all(each.startswith(("/team/prompts/", "#")) for each in page.addresses)
        links = {given.get("href") or given.get("src") or "#" for _, given in page.tags} - seen
        seen |= links
        queue += (each for each in links if not each.startswith("#"))
    assert "/team/prompts/edit?name=..&v=2" in seen


def test_a_reader_sees_no_way_to_write(serve, sqlite_url):
    server = serve(sqlite_url, sign_in=lambda request: User("rita", "reader"))
    publish(server, "greet")
    publish(server, "greet", "Yo")
    with server.registry.edit() as repo:
        repo.set_rollout("greet@1", 5)
    for address in ("/", "/scene?name=greet&v=1&against=2&done=2", "/releases?done=2"):
        page = Page(server.browser().get(address))
        assert "Read only" in page.text
        assert not [given for _, given in page.tags if given.get("method") == "post"]
        assert not [each for each in page.addresses if each.startswith(("/edit", "/confirm"))]
        assert set(page.marked("button")) <= {"Compare"}
    assert "That is not allowed" in server.browser().get("/edit").text


def test_two_versions_run_on_one_input(serve, sqlite_url):
    with ModelServer() as model, Client("test", base_url=model.url, retries=0) as client:
        server = serve(sqlite_url, model_client=client)
        for text in ("Hi <<name>>", "Yo <<name>>", "Fail <<name>>"):
            publish(server, "greet", text)
        ed = Visitor(server)
        assert "Fill in name first" in ed.post("/try", name="greet", a=1, b=2).text
        assert not model.requests

        def echo(body):
            asked = body["messages"][0]["content"]
            return Status(400, "no luck") if "Fail" in asked else f"Heard: {asked}"

        model.default = echo
        for first, replies in ((1, "greet@1 Heard: Hi Li"), (3, "no luck")):
            form = {"name": "greet", "a": first, "b": 2, "sample:name": "Li"}
            run = ed.http.post("/try", data=form).headers["location"]
            eventually(lambda run=run: "greet@2 Heard" in Page(ed.http.get(run)).text)
            assert re.search(f"{replies}.* greet@2 Heard: Yo Li", Page(ed.http.get(run)).text)


def test_without_a_model_nothing_offers_to_run_one(server, ed):
    publish(server, "greet")
    assert "Test th" not in ed.get("/scene", name="greet").text
    assert "Start the server with a model" in ed.get("/try", name="greet").text
