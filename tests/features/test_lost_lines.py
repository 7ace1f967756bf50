"""A request or a command that would undo someone's edit says so, and shows the lines."""

import json

import pytest

from scenebook import Review, User
from tests.support import publish, sql, write_files

AUTHOR, EDITOR = User("pat", "author"), User("robin", "editor")


def publishing(scene, text):
    return {"op": "publish", "scene": scene, "content": {"user_prompt_template": text}}


@pytest.mark.parametrize("draft", [(), ("--draft",)])
def test_publishing_a_seeded_file_shows_the_edit_that_it_lacks(registry, url, cli, tmp_path, draft):
    folder = write_files(tmp_path / "prompts", {"greet.md": "One\nTwo"})
    cli("seed", folder, "--db", url)
    publish(registry, "greet", "One\nTwo\nEdit")

    def warnings(path, text):
        write_files(tmp_path, {path: text})
        done = cli("publish", tmp_path / path, "--scene", "greet", *draft, "--dry-run", "--db", url)
        assert done.code == 0
        return done.err

    assert "  - Edit" in warnings("prompts/greet.md", "Eins\nTwo")
    assert "undo" not in warnings("prompts/greet.md", "Eins\nTwo\nEdit")
    assert "undo" not in warnings("hotfix.md", "Eins\nTwo")


def test_each_text_of_a_request_has_its_base(registry, url, cli):
    for scene in "ab":
        publish(registry, scene, "One\nTwo")
    Review(registry).change(AUTHOR, [publishing(scene, "Eins\nTwo") for scene in "ab"])
    publish(registry, "b", "One\nTwo\nEdit")
    shown = cli("request", "show", "1", "--db", url).err
    assert "before 'b@2' became active" in shown and "  - Edit" in shown


def test_a_request_loses_nothing_to_its_own_earlier_steps(registry):
    publish(registry, "a", "One")
    review = Review(registry)
    steps = [("a", "Two"), ("a", "Three"), ("a[locale=de]", "Drei")]
    steps += [("new", "New"), ("new[locale=de]", "Neu")]
    request = review.change(AUTHOR, [publishing(*each) for each in steps]).request
    assert review.approve(EDITOR, request.number).state == "approved"


def test_a_request_that_stored_no_base_takes_the_version_that_it_replaced(registry, url, cli):
    publish(registry, "a", "One\nTwo")
    operations = [publishing("a", "Eins\nTwo")]
    Review(registry).change(AUTHOR, operations)
    sql(url, "UPDATE prompt_requests SET operations = :stored", stored=json.dumps(operations))
    assert "out of date" not in cli("request", "show", "1", "--db", url).err
    publish(registry, "a", "One\nTwo\nEdit")
    assert "  - Edit" in cli("request", "show", "1", "--db", url).err
