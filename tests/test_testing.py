"""The pytest plugin, as a user's project meets it."""

import os
import subprocess
import sys

from tests.support import write_files

USING = """
import pytest
import scenebook

@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_has_its_own(prompt_registry, turn):
    assert prompt_registry.render("greet", name="A").user == "Hi A"
    with prompt_registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Changed")
    with scenebook.Registry() as the_applications:
        assert the_applications.render("greet").user == "Changed"

@pytest.mark.scenebook("other", "pack:react", syntax="braces")
def test_a_mark_names_other_sources(prompt_registry):
    assert [info.scene for info in prompt_registry.snapshot().scenes()] == ["bye", "react/agent"]
    assert prompt_registry.render("bye", name="A").user == "Bye A"

@pytest.mark.scenebook(syntax="literal")
def test_a_mark_changes_only_the_syntax(prompt_registry):
    assert prompt_registry.render("greet").user == "Hi <<name>>"

@pytest.mark.scenebook("broken")
def test_a_bad_file_is_named(prompt_registry):
    pass
"""
NOT_USING = """
import os, sys

def test_nothing_is_loaded_or_changed():
    ours = {name for name in sys.modules if name.startswith(("scenebook", "sqlalchemy"))}
    assert ours == {"scenebook", "scenebook.errors", "scenebook.lazy", "scenebook.testing"}
    assert "SCENEBOOK_URL" not in os.environ
"""


def test_the_fixture_serves_those_who_ask_and_costs_others_nothing(tmp_path):
    files = {
        "pytest.ini": "[pytest]\nscenebook_sources = prompts\n",
        "prompts/greet.md": "Hi <<name>>",
        "other/bye.md": "Bye {{name}}",
        "broken/oops.md": "<<#if x>>",
        "tests/test_not_using.py": NOT_USING,
        "tests/test_using.py": USING,
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "scenebook.testing", "--strict-markers", "-Werror"],
        cwd=write_files(tmp_path, files) / "tests",
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert "5 passed, 1 error" in done.stdout, done.stdout + done.stderr
    assert "oops.md:1" in done.stdout
    assert "init_database" not in done.stdout
