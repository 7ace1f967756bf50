"""A seed script says what `scenebook seed` says, and `doctor` finds it later."""

import pytest

from scenebook import Registry, init_database
from tests.support import publish, python, write_files

SCRIPT = """
    import sys
    from scenebook import init_database

    sys.stderr = sys.stdout
    init_database(*sys.argv[1:])
"""


@pytest.mark.parametrize("slip", ["{{name}}", "<<name"])
def test_an_unfilled_placeholder_is_shown_once_and_found_again(new_database, tmp_path, cli, slip):
    folder = write_files(tmp_path / "prompts", {"greet.md": f"Hello {slip}"})
    url = new_database("sqlite")
    (said,) = python(SCRIPT, url, folder).splitlines()
    assert slip in said
    assert cli("seed", folder, "--db", new_database("sqlite")).err.count(said) == 1
    findings = cli("doctor", "--json", "--db", url).json
    (syntax,) = (each for each in findings if each["check"] == "syntax")
    assert syntax["status"] == "warning" and slip in syntax["detail"]


def test_holds_and_missing_files_are_logged(url, tmp_path, caplog):
    folder = write_files(tmp_path / "prompts", {"a.md": "One", "b.md": "One"})
    init_database(url, folder)
    assert caplog.messages == []
    with Registry(url) as prompts:
        publish(prompts, "a", "Edited")
    write_files(folder, {"a.md": "Two"})
    (folder / "b.md").unlink()
    held, _ = init_database(url, folder)
    assert caplog.messages == [held.reason, "'b' no longer has a file, and was left alone."]
