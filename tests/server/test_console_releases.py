"""Settling holds and undoing releases in the console, and finding a scene there."""

import re

import pytest

from tests.server.pages import Visitor
from tests.support import publish, sql

LINES = "Be kind.\nBe brief.\nSign off."


@pytest.fixture
def server(serve, url):
    return serve(url)


@pytest.fixture
def deploy(server, tmp_path):
    def seed(**files):
        folder = tmp_path / "prompts"
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / f"{name}.md").write_text(text)
        with server.registry.edit() as repo:
            repo.seed(folder)

    return seed


def file_of(text, more=""):
    return f"---\n{more}\n---\n{text}" if more else text


@pytest.fixture
def held(server, deploy):
    deploy(greet=file_of(LINES))
    publish(server.registry, "greet", LINES.replace("kind", "warm"))
    deploy(greet=file_of(LINES.replace("off", "off as Acme")))
    return Visitor(server)


def is_held(visitor):
    return "is being held" in visitor.get("/scene", name="greet").text


def served(server, ref="greet"):
    return server.registry.render(ref).messages[0]["content"]


def undos(page):
    return [int(number) for number in re.findall(r'aria-label="Undo release (\d+)"', page.html)]


def test_a_hold_is_settled_by_keeping_the_edit_and_comes_back_by_undo(server, held):
    assert "Keep the edit" in held.get("/scene", name="greet").text
    held.do(action="keep", name="greet", v=3)
    assert (is_held(held), served(server)) == (False, LINES.replace("kind", "warm"))
    held.do(action="undo", release=undos(held.get("/releases"))[0])
    assert is_held(held)


def test_a_hold_is_settled_by_merging(server, held):
    (address,) = (each for each in held.get("/scene", name="greet").addresses if "merge" in each)
    held.save(held.get("/edit", name="greet", v=3, merge=1).fields)
    assert "v=3" in address
    assert (is_held(held), served(server)) == (False, "Be warm.\nBe brief.\nSign off as Acme.")


def test_a_reader_is_offered_no_way_to_settle_a_hold(server, held):
    page = Visitor(server, server.reader_token).get("/scene", name="greet")
    assert "An editor decides" in page.text and "Activate" not in page.text
    assert not [each for each in page.addresses if each.startswith(("/confirm", "/edit"))]


@pytest.mark.parametrize(("choice", "text"), [("take", "B"), ("keep", "C")])
def test_a_held_alias_is_settled(server, deploy, choice, text):
    deploy(a=file_of("A", "aliases: [hi]"), b=file_of("B"), c=file_of("C"))
    with server.registry.edit() as repo:
        repo.set_alias("hi", "c")
    moved = {"a": file_of("A"), "b": file_of("B", "aliases: [hi]")}
    deploy(**moved)
    ed, pat = Visitor(server), Visitor(server, server.tokens.create("pat", "author"))
    assert "alias hi held" in ed.get("/").text
    assert "would point the alias hi at b" in ed.get("/scene", name="c").text
    assert pat.post("/scene", action="keep-alias", name="b", alias="hi").status == 403
    if choice == "take":
        ed.do(action="alias", name="b", alias="hi", target="b")
    else:
        ed.post("/scene", action="keep-alias", name="b", alias="hi")
    deploy(**moved)
    assert ("held" in ed.get("/").text, served(server, "hi")) == (False, text)


def test_one_sql_statement_is_undone_at_once(serve, sqlite_url):
    server = serve(sqlite_url)
    with server.registry.edit(actor="ci") as repo:
        for number in range(49):
            repo.publish(f"s{number}", user_prompt_template="Hi")
    sql(sqlite_url, "UPDATE prompt_templates SET enabled = 0")
    ed = Visitor(server)
    page = ed.get("/releases")
    assert page.text.count("One SQL statement made 49 releases, from 2 to 50") == 1
    assert "From SQL" in page.text and "/confirm?action=undo-to&release=1" in page.addresses
    first = ed.get("/releases", before=2).text
    assert "Undo back to here" in first and "From SQL" not in first
    assert "49 scenes changed" in ed.do(action="undo-to", release=1).text
    assert served(server, "s48") == "Hi"


def test_undo_is_offered_only_where_it_can_be_done(server):
    for scene, text in [
        ("support/a", "1"),
        ("support/a", "2"),
        ("billing", "1"),
        ("support/b", "1"),
    ]:
        publish(server.registry, scene, text)
    publish(server.registry, "billing", "draft", activate=False)
    publish(server.registry, "shop", "<<#include support/b>>")
    publish(server.registry, "support/b", "2")
    ed = Visitor(server)
    sam = Visitor(server, server.tokens.create("sam", "editor", ["support/*"]))
    for visitor, expected in ((ed, [7, 6, 3, 2]), (sam, [2])):
        assert undos(visitor.get("/releases")) == expected
        asked = (visitor.get("/confirm", action="undo", release=each) for each in range(7, 0, -1))
        assert [7 - at for at, page in enumerate(asked) if page.status == 200] == expected
    assert "Undo back" not in sam.get("/releases").text
    assert "/confirm" not in Visitor(server, server.reader_token).get("/releases").html


def test_a_scenes_history_does_not_offer_to_undo_other_scenes(server):
    with server.registry.edit(actor="ci") as repo:
        for name in "abc":
            repo.publish(name, user_prompt_template="Hi")
    page = Visitor(server).get("/releases", name="a")
    assert "Part of a release of 3 scenes" in page.text and not undos(page)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ('"refund policy"', ["a"]),
        ("“Refund policy”", ["a"]),
        ("'refund policy'", ["a"]),
        ('"refund pol', ["a"]),
        ('"policy, and" refund', ["b"]),
        ("refund,policy", ["a", "b"]),
        ("refund， policy", ["a", "b"]),
        ("customer's", ["b"]),
        ('"policy refund"', []),
    ],
)
def test_search_takes_phrases_and_commas(serve, sqlite_url, query, found):
    server = serve(sqlite_url)
    publish(server.registry, "a", "State the refund\npolicy.")
    publish(server.registry, "b", "The customer's policy, and a refund.")
    links = Visitor(server).get("/", q=query).addresses
    assert [each[-1] for each in links if each.startswith("/scene?")] == found
