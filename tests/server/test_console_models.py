"""What the console says of a scene's model and of its cache."""

from tests.server.pages import Visitor
from tests.support import publish

LONG = "Orders can be returned within thirty days.\n" * 100


def test_the_list_and_the_scenes_page_name_a_shared_model(server):
    with server.registry.edit() as repo:
        repo.publish("fast", model={"name": "gpt-6-luna"})
        repo.publish("greet", user_prompt_template="Hi", model={"use": "fast"})
    ed = Visitor(server)
    assert "greet gpt-6-luna" in ed.get("/", q="greet").text
    assert "The active version runs on gpt-6-luna." in ed.get("/scene", name="greet").text


def test_the_editor_points_out_a_value_before_a_long_text(server):
    publish(server.registry, "greet", f"<<name>>\n{LONG}")
    assert "stands before about 1,076 tokens" in Visitor(server).get("/edit", name="greet").text


def test_a_request_that_the_model_would_refuse_must_be_confirmed(server):
    publish(server.registry, "greet", "Hi", model={"name": "claude-opus-5-6"})
    publish(server.registry, "greet", "Hi<<#assistant>>{", activate=False)
    ed = Visitor(server)
    page = ed.do(action="activate", name="greet", v=2)
    assert "claude-opus-5-6 refuses a last turn" in page.text
    assert "The code is ready for this" in page.text
    assert ed.confirm(page).status == 409
    assert "activated v2" in ed.confirm(page, breaking="on").text
