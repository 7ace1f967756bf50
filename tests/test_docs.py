"""Runs the examples of the README and the manual, each page in a folder of its own.

A block under a caption, **`PATH`**, is written to that file. A comment above a fence also changes
what is done with it: `output` looks for it in what the block before printed, and `not run: WHY`
passes over it.
"""

import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

from tests.support import BIN, ROOT, write_files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:\*\*`(?P<file>[^`\n]+)`\*\*\n+|<!-- (?P<note>[^\n]*?) -->\n+)?"
    r"(?P<fence>`{3,})(?P<language>\w*)\n(?P<code>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
PLAIN_COMMANDS = re.compile(r"(?:scenebook [^\n|&;<>$*`\\]*\n)+")


def run_sql(script):
    printed = []
    with closing(sqlite3.connect("scenebook.db", isolation_level=None)) as database:
        statement = ""
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                printed += ["|".join(map(str, row)) for row in database.execute(statement)]
                statement = ""
    assert not statement.strip(), f"unfinished statement: {statement}"
    return "\n".join(printed)


def run_shell(script, place):
    if PLAIN_COMMANDS.fullmatch(script):
        return "".join(run_command(line, place) for line in script.splitlines())
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, f"{place} failed:\n{done.stdout}"
    return done.stdout


def run_command(line, place):
    """In this process, since starting another costs more than most commands do."""
    from scenebook.cli import main

    with redirect_stdout(StringIO()) as captured, redirect_stderr(captured):
        try:
            main(shlex.split(line, comments=True)[1:])
        except SystemExit as ended:
            assert not ended.code, f"{place} failed:\n{captured.getvalue()}"
    return captured.getvalue()


def run_page(page):
    text, namespace, printed = Path(page).read_text("utf-8"), {"__name__": "__main__"}, ""
    for block in BLOCK.finditer(text):
        note, code = block["note"] or "", block["code"]
        place = f"{page}:{text.count(chr(10), 0, block.start('code')) + 1}"
        if note.startswith("not run"):
            continue
        if block["file"]:
            write_files(Path(), {block["file"]: code})
        elif note == "output":
            assert " ".join(code.split()) in " ".join(printed.split()), (
                f"{place} but got\n{printed}"
            )
        elif block["language"] == "python":
            with redirect_stdout(StringIO()) as captured:
                exec(compile(code, place, "exec"), namespace)
            printed = captured.getvalue()
        elif block["language"] == "sql":
            printed = run_sql(code)
        elif block["language"] == "sh":
            printed = run_shell(code, place)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT / 'app'}{os.pathsep}{ROOT}",
    }
    command = [sys.executable, "-m", "tests.test_docs", page]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for file, name in re.findall(r"`(tests/[\w/]+\.py)(?:::(\w+))?`", text):
        assert f"def {name}" in (ROOT / file).read_text("utf-8"), f"{file}::{name}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_site_lists_every_page():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_the_api_reference_is_up_to_date():
    from scripts.write_api_reference import PAGE, reference

    assert PAGE.read_text("utf-8") == reference(), "run scripts/write_api_reference.py"


def test_every_public_name_has_a_docstring():
    from scripts.write_api_reference import undocumented

    assert list(undocumented()) == []


def test_the_api_reference_shows_the_sections_of_a_docstring():
    from scripts.write_api_reference import prose

    docstring = (
        "Fill a <prompt>.\n\nArgs:\n    ref: A scene, such\n        as: `a@1`.\n"
        "    actor, note: For the history.\n\nReturns:\n    The text,\n    filled.\n\n"
        "Raises:\n    StoreError: It is down."
    )
    assert prose(docstring) == (
        "Fill a &lt;prompt>.\n\n**Arguments:**\n\n- `ref`: A scene, such as: `a@1`.\n"
        "- `actor`, `note`: For the history.\n\n**Returns:** The text, filled.\n\n"
        "**Raises:**\n\n- `StoreError`: It is down."
    )


if __name__ == "__main__":
    run_page(sys.argv[1])
