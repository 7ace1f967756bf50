"""What `scenebook import` does whatever the format."""

import pytest

from scenebook.formats.discovery import FORMATS
from tests.support import sql, write_files

GOOD = {"a.prompty": "user:\nHi {{name}}", "b.prompt": "Bye {{name}}"}


def results(outcome):
    return {each["scene"]: each["result"] for each in outcome.json["scenes"]}


def test_importing_again_changes_nothing(imports_on_each_engine):
    imports = imports_on_each_engine
    assert results(imports(GOOD, "--json").outcome) == {"a": "created", "b": "created"}
    history = imports.cli("history", "--db", imports.url, "--json").json
    assert results(imports(GOOD, "--json").outcome) == {"a": "unchanged", "b": "unchanged"}
    assert imports.cli("history", "--db", imports.url, "--json").json == history


def test_a_dry_run_creates_no_database(cli, tmp_path):
    folder = write_files(tmp_path / "in", GOOD)
    outcome = cli("import", folder, "--dry-run", "--db", f"sqlite:///{tmp_path}/new.db")
    assert outcome.code == 0
    assert "+Hi <<name>>" in outcome.out
    assert not (tmp_path / "new.db").exists()


def test_every_bad_file_is_listed_and_nothing_changes(imports):
    message = imports.refusal({**GOOD, "c.prompty": "{% if %}", "d.prompt": "\n{{#if x}}"})
    assert "c.prompty:1: This is not valid Jinja" in message
    assert "d.prompt:2: This is not valid Handlebars" in message
    assert "--skip-errors" in message


def test_skip_errors_skips_what_does_not_compile_and_what_includes_it(imports):
    imports({"stored.md": "kept"}, "--from", "scene")
    (imports.folder / "stored.md").unlink()
    files = {
        "broken.md": "<<#if x>>",
        "needs_broken.md": "<<#include broken>>",
        "bad_schema.md": "---\noutput_schema: {type: thing}\n---\nx",
        "fine.md": "<<#include stored>>!",
    }
    imports(files, "--from", "scene", "--skip-errors")
    assert sorted(imports.scenes()) == ["fine", "stored"]
    assert imports.said("fine") == [("user", "kept!")]
    assert "needs_broken.md:1:1: It includes 'broken'" in imports.outcome.err
    assert "Skipped: 3." in imports.outcome.err


def test_skipping_everything_is_a_failure(imports):
    assert "not valid Jinja" in imports.refusal({"a.prompty": "{{"}, "--skip-errors")


def test_an_edit_outlives_a_changed_file_until_forced(imports, tmp_path):
    imports({"a.prompt": "one"})
    write_files(tmp_path, {"a.md": "edited"})
    assert imports.cli("publish", tmp_path / "a.md", "--scene", "a", "--db", imports.url).code == 0
    assert results(imports({"a.prompt": "two"}, "--json").outcome) == {"a": "held"}
    assert imports({}, "--force", "a").said("a") == [("user", "two")]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.md": "x"}, [], "--from with one of scene, dollar, braces, gemini, claude, fabric"),
        ({"a.md": "x"}, ["--from", "dolar"], "Did you mean 'dollar'?"),
        ({"a.md": "x"}, ["--from", "prompty"], "holds no prompty files"),
        (
            {"a.prompt": b"caf\xe9"},
            [],
            "a.prompt:1:1: This file is not UTF-8. Save it as UTF-8, or name its encoding",
        ),
        ({"a.prompt": "hi".encode("utf-16-le")}, [], "If it is UTF-16, say so with --encoding"),
        ({"a.prompt": "x"}, ["--encoding", "rot13"], "There is no encoding 'rot13'"),
        ({"a.prompt": "x" * (2**21 + 1)}, [], "over the limit of 2 MB"),
        ({"a.prompt": "x", "a.prompty": "y"}, [], "Scene 'a' is also in"),
        ({"a.json.gz": b"not zipped"}, [], "Cannot read this file"),
    ],
)
def test_refusals(imports, files, options, message):
    assert message in imports.refusal(files, *options)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_encoding(imports, encoding):
    imports({"a.prompt": "你好\r\n{{x}}".encode(encoding)}, "--encoding", encoding)
    assert imports.said("a", x="!") == [("user", "你好\n!")]


def test_a_workbook_is_refused_with_the_way_out(cli, tmp_path):
    write_files(tmp_path, {"a.xlsx": b"PK"})
    outcome = cli("import", tmp_path / "a.xlsx", "--db", f"sqlite:///{tmp_path}/new.db")
    assert "Save its sheet as CSV" in outcome.err


def test_files_beside_prompts_are_named_and_left(imports):
    imports({**GOOD, "sample.json": "{}", "README.md": "x", "ci.yml": "on: push", ".a.prompt": "x"})
    assert sorted(imports.scenes()) == ["a", "b"]
    assert "Not read as prompts: README.md, ci.yml, sample.json." in imports.outcome.err


def test_a_name_that_cannot_be_a_scene_is_mended_and_reported(imports):
    imports({"sub/Q&A (new).PROMPT": "x"})
    assert list(imports.scenes()) == ["sub/Q A new"]
    assert "'sub/Q&A (new)' is named 'sub/Q A new'" in imports.outcome.err


def test_the_help_names_every_format(cli):
    shown = cli("import", "--help").out
    assert [name for name in FORMATS if name not in shown] == []


def test_a_file_of_the_same_name_in_another_package_replaces_no_scene(cli, url, tmp_path):
    program = 'SYSTEM_PROMPT = "You are a helpful assistant for {}. Answer briefly and kindly."\n'
    for package in ("billing", "sales"):
        write_files(tmp_path, {f"{package}/prompts.py": program.format(package)})
    (first,) = cli("import", tmp_path / "billing/prompts.py", "--db", url, "--json").json["scenes"]
    (second,) = cli("import", tmp_path / "sales/prompts.py", "--db", url, "--json").json["scenes"]
    assert (second["scene"], second["result"]) == (first["scene"], "held")
    assert "billing" in cli("render", first["scene"], "--db", url).out

    sql(url, "UPDATE prompt_seeds SET source = 'python:prompts.py' WHERE source IS NOT NULL")
    write_files(tmp_path, {"billing/prompts.py": program.format("invoices")})
    (again,) = cli("import", tmp_path / "billing/prompts.py", "--db", url, "--json").json["scenes"]
    assert again["result"] == "updated"  # 0.2 stored the file's name alone
