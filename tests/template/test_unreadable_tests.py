"""The guard accepts any new test, so no test may make a render fail."""

import pandas as pd
import pytest
from sqlalchemy import column

from scenebook import PromptManager, Registry, TemplateError, Workspace
from scenebook.prompts.log_once import log_once
from tests.support import publish


class User:
    _role = "owner"

    @property
    def admin(self):
        raise AssertionError("a template runs no property")

    def is_paid(self):
        return True


@pytest.fixture
def prompts(sqlite_url, tmp_path):
    log_once.cache_clear()
    (tmp_path / "a.txt").write_text("A")
    with Registry(sqlite_url, usage=True, workspace=Workspace(tmp_path)) as opened:
        publish(opened, "s", "Hi")
        yield opened


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("user.admin", "is a property"),
        ("user.admin.level == 1", "is a property"),
        ("user.admin is defined", "is a property"),
        ("user.is_paid", "is code"),
        ("user._role", "private attribute"),
    ],
)
def test_it_is_false_and_reported(prompts, caplog, test, reason):
    publish(prompts, "s", f"<<#if {test}>>yes<<#else>>no<<#end>>")
    for _ in range(2):
        rendered = prompts.render("s", user=User())
    (notice,) = rendered.notices
    assert rendered.text == "no" and reason in notice and "s@2" in notice
    assert caplog.messages.count(notice) == 1
    assert prompts.health().counters["unreadable_tests"] == 2
    assert prompts.render("s", user={}).notices == ()


class Unloaded:
    def __bool__(self):
        raise RuntimeError("SECRET")


@pytest.mark.parametrize("test", ["x", "x|python", "row.x"])
@pytest.mark.parametrize("value", [pd.DataFrame({"a": [1]}), column("a"), Unloaded()])
def test_a_value_that_has_no_truth_is_false_and_reported(prompts, test, value):
    publish(prompts, "s", f"<<#if {test}>>yes<<#else>>no<<#end>>")
    rendered = prompts.render("s", x=value, row={"x": value})
    (notice,) = rendered.notices
    assert rendered.text == "no" and "neither true nor false" in notice and "SECRET" not in notice


@pytest.mark.parametrize(
    "rest",
    [
        "<<#assistant>>A",
        "<<#file a.txt>>",
        "<<#if a>>" * 18 + "<<#end>>" * 18 + "<<#if b>><<#end>>" * 300,
    ],
)
def test_every_kind_of_render_has_the_notice(prompts, rest):
    publish(prompts, "s", "<<#if not user.admin>>guest<<#end>>" + rest, allow_breaking=True)
    rendered = prompts.render("s", user=User())
    assert rendered.user.startswith("guest") and len(rendered.notices) == 1
    assert prompts.get("s").partial(user=User()).render().notices == rendered.notices


def test_writing_the_value_still_fails(prompts):
    publish(prompts, "s", "<<user.admin>>", allow_breaking=True)
    with pytest.raises(TemplateError, match="is a property"):
        prompts.render("s", user=User())
    publish(prompts, "s", "<<#if user.admin>><<user.admin>><<#end>>.")
    assert PromptManager(prompts).render_safe("s", user=User()) == "."
