"""The two sides of a change that has not been made."""

import pytest

from scenebook import ConflictError, Registry, TemplateError, init_database
from scenebook.features.approvals.decisions import approve
from scenebook.features.candidates import (
    OpenRequest,
    SceneFolder,
    StoredVersion,
    UnsavedText,
    load_sides,
)
from scenebook.features.changes import SetRollout
from scenebook.features.review.changes import make_change
from scenebook.features.review.users import User
from scenebook.prompts.content import Content

GERMAN = {"locale": "de"}


@pytest.fixture
def prompts(url):
    with Registry(url) as registry:
        with registry.edit() as repo:
            repo.publish("tone", user_prompt_template="Be kind.")
            repo.publish("tone[locale=de]", user_prompt_template="Sei nett.")
            repo.publish("answer", user_prompt_template="<<#include tone>> <<q>>")
            repo.publish("tone", user_prompt_template="Be brief.", activate=False)
        yield registry


def texts(sides, where=None):
    both = (sides.before, sides.after)
    return [each.get("answer", where=where).render(q="Hi").messages[0]["content"] for each in both]


def test_a_draft_reaches_its_includers_but_not_the_callers_of_a_variant(prompts):
    sides = load_sides(prompts, StoredVersion("tone@latest"))
    assert texts(sides) == ["Be kind. Hi", "Be brief. Hi"]
    assert texts(sides, GERMAN) == ["Sei nett. Hi", "Sei nett. Hi"]
    assert sides.names == ("answer", "tone")
    assert prompts.get("tone").version == 1


def test_the_sides_stay_as_they_were_planned_whatever_is_written_later(prompts):
    text = UnsavedText("answer", Content(user_prompt_template="<<#include tone@latest>>! <<q>>"))
    sides = load_sides(prompts, text)
    with prompts.edit() as repo:
        repo.publish("tone", user_prompt_template="Shout.")
    assert texts(sides) == ["Be kind. Hi", "Be brief.! Hi"]
    assert sides.after.get("answer@latest").version == 2
    assert sides.before.get("answer@latest").version == 1


def test_a_folder_is_tried_as_if_seeded(url, tmp_path):
    (tmp_path / "tone.md").write_text("Be kind.")
    (tmp_path / "answer.md").write_text("<<#include tone>> <<q>>")
    init_database(url, tmp_path)
    (tmp_path / "tone[locale=de].md").write_text("Sei nett.")
    with Registry(url) as prompts:
        sides = load_sides(prompts, SceneFolder(tmp_path))
        assert texts(sides, GERMAN) == ["Be kind. Hi", "Sei nett. Hi"]


def test_a_request_is_tried_only_while_it_is_open(prompts):
    make_change(prompts, User("pat", "author"), [{"op": "activate", "ref": "tone@2"}])
    assert texts(load_sides(prompts, OpenRequest(1))) == ["Be kind. Hi", "Be brief. Hi"]
    approve(prompts, User("sam", "editor"), 1)
    with pytest.raises(ConflictError, match="already approved"):
        load_sides(prompts, OpenRequest(1))


def test_a_rollout_is_shown_as_its_keys_will_see_it(prompts):
    sides = load_sides(prompts, [SetRollout(ref="tone@2", percent=5)])
    assert texts(sides) == ["Be kind. Hi", "Be brief. Hi"]


def test_a_change_that_breaks_callers_can_be_tried_and_an_invalid_one_cannot(prompts):
    sides = load_sides(prompts, UnsavedText("tone", Content(user_prompt_template="<<mood>>")))
    assert "mood" in sides.after.get("answer").variables
    with pytest.raises(TemplateError, match="nowhere"):
        load_sides(prompts, UnsavedText("tone", Content("", "<<#include nowhere>>")))
