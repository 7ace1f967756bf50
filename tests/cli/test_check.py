import shlex

import pytest
import yaml
from sqlalchemy import create_engine, text

from scenebook.files.folders import PACKS
from tests.support import ROOT


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts").mkdir()

    def files(**scenes):
        for name, content in scenes.items():
            (tmp_path / "prompts" / f"{name}.md").write_text(content, encoding="utf-8")

    return files


def test_clean_files_pass_and_need_no_database(cli, write, tmp_path):
    write(a="Hi <<name>>")
    assert cli("check", "prompts") == (0, "", "No findings in 1 scene.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["prompts"]


def test_every_finding_has_its_file_line_and_column(cli, write):
    write(a="---\ndescripton: x\n---\nHi {{name}}", b="\n\n  <<#if x>>")
    result = cli("check", "prompts")
    assert result.code == 1
    assert [(line.split()[0], line.split()[-1]) for line in result.out.splitlines()] == [
        ("prompts/a.md:2:1:", "[misspelt-key]"),
        ("prompts/a.md:4:4:", "[foreign-placeholder]"),
        ("prompts/b.md:3:3:", "[invalid]"),
    ]
    assert "3 findings in 2 scenes." in result.err
    assert "check_ignore: [misspelt-key]" in result.err


def test_json(cli, write):
    write(a="<<#include b>> << x >>", b="<<#file notes.md>>")
    result = cli("check", "prompts", "--json")
    place = {"field": "user_prompt_template", "line": 1}
    assert (result.code, result.json["scenes"]) == (1, 2)
    assert result.json["findings"] == [
        {
            "rule": "malformed-tag",
            "message": "<< x >> is plain text, not a tag. Remove the spaces.",
            **{"scene": "a", "file": "prompts/a.md", "column": 16, **place},
        }
    ]
    assert result.json["injections"][0] == {
        **{"used_by": "a", "kind": "file", "tag": "<<#file notes.md>>"},
        **{"scene": "b", "file": "prompts/b.md", "column": 1, **place},
    }


def test_a_command_is_listed_and_not_run(cli, write, tmp_path):
    write(a="<<#shell touch ran \x1b[2K>>")
    result = cli("check", "prompts")
    assert result.code == 0
    assert result.out == "prompts/a.md:1:1: note: 'a' would run <<#shell touch ran \\x1b[2K>>\n"
    assert not (tmp_path / "ran").exists()


def test_the_syntax_option(cli, write):
    write(a="Hi {{name}}")
    assert cli("check", "prompts", "--syntax", "braces").code == 0
    assert cli("check", "--syntax", "braces").code == 2


def test_a_source_that_is_missing_or_empty_fails(cli, write):
    assert "does not exist" in cli("check", "absent").err
    result = cli("check", "prompts")
    assert (result.code, result.out) == (1, "prompts: This folder has no .md files. [invalid]\n")


def test_the_database_is_checked_whoever_wrote_it(cli, registry, url):
    with registry.edit() as repo:
        repo.publish("good", user_prompt_template="Hi <<name>>")
        repo.publish("good", user_prompt_template="Hi {{name}}", activate=False)
    assert cli("check", "--db", url).code == 0
    with registry.edit() as repo:
        repo.set_label("good@2", "staging")
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.execute(
            text(
                "INSERT INTO prompt_templates (scene, version, system_prompt, "
                "user_prompt_template, enabled) VALUES ('bad', 1, '', 'a <<#end>>', true)"
            )
        )
    engine.dispose()
    result = cli("check", "--db", url)
    assert result.code == 1
    assert [line.split(": ")[0] for line in result.out.splitlines()] == [
        "Scene 'bad@1', user_prompt_template, line 1, column 3",
        "Scene 'good@2', user_prompt_template, line 1, column 4",
    ]


def test_files_may_include_scenes_of_the_database(cli, write, sqlite_url):
    write(rules="Be kind.")
    assert cli("seed", "prompts", "--db", sqlite_url).code == 0
    write(a="<<#include rules>>")
    assert cli("check", "prompts/a.md").code == 1
    assert cli("check", "prompts/a.md", "--db", sqlite_url).code == 0


@pytest.mark.parametrize("pack", sorted(path.name for path in PACKS.iterdir() if path.is_dir()))
def test_the_packs_have_no_findings(cli, pack):
    assert cli("check", f"pack:{pack}")[:2] == (0, "")


def test_the_pre_commit_hook_is_a_working_command(cli, write):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    write(a="<<#end>>")
    assert "[invalid]" in cli(*shlex.split(hook["entry"])[1:], *hook["args"]).out
