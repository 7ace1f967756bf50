"""`eval --folder --against`, in a real git repository, on a model that echoes its prompt."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.llm.server import echo

FILES = {
    "prompts/rules.md": "Be polite.",
    "prompts/support/answer.md": "<<#include rules>> Answer <<q>>",
    "prompts/triage.md": "<<#include support/answer>> Route it.",
    "prompts/farewell.md": "<<#include rules>> Bye",
    "prompts/other.md": "Unrelated",
    "cases/support/answer.yaml": "- {name: tone, variables: {q: why}, expect: {contains: polite}}",
    "cases/triage.csv": "case,q,expect.contains\nroutes,why,Route",
    "cases/other.yaml": "- {expect: {contains: Unrelated}}",
}
GATE = ("eval", "--folder", "prompts", "--cases", "cases", "--no-regressions", "--against")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).unlink() if text is None else Path(name).write_text(text)
    git("add", "-A")
    git("commit", "-m", "Change")


@pytest.fixture(autouse=True)
def repository(model_server, tmp_path, monkeypatch):
    (project := tmp_path / "repository" / "service").mkdir(parents=True)
    monkeypatch.chdir(project)
    git("init", "-b", "main", "..")
    commit(FILES)
    git("switch", "-c", "branch")
    model_server.default = echo


def test_a_worse_fragment_fails_and_unchanged_scenes_cost_nothing(cli, model_server):
    commit({"prompts/rules.md": "Be curt."})
    result = cli(*GATE, "main", "--report", "../../out/a.md", "--report", "../../out/a.xml")
    assert result.code == 1
    assert "rules changed, and reaches farewell, support/answer, triage." in result.out
    assert "Not tested, for lack of cases: farewell." in result.out
    assert "support/answer fails 1 that support/answer (main) passes." in result.err
    assert (len(model_server.requests), "Unrelated" in repr(model_server.requests)) == (4, False)
    assert git("status", "--porcelain") == "", "no database was made, and the index is as it was"

    markdown = Path("../../out/a.md").read_text()
    assert "## Prompt evaluation: failed" in markdown
    assert "`rules` changed, and reaches `farewell`, `support/answer`, `triage`." in markdown
    assert '| regressed | `tone` | `lacks "polite"` |' in markdown
    junit = ElementTree.parse("../../out/a.xml").getroot()
    assert [junit.get(name) for name in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    failure = junit.find("*[@name='support/answer']/*[@name='tone']/failure")
    assert failure.text.startswith('lacks "polite"\n\nReply:\nBe curt')
    for each in junit.iterfind(".//*[@message]"):
        assert each.text.startswith(each.get("message")), "GitLab shows only the text"
    assert "rules changed" in junit.find(".//system-out").text


def test_a_harmless_edit_passes_before_it_is_committed(cli):
    Path("prompts/rules.md").write_text("Be very polite.")
    result = cli(*GATE, "HEAD", "--json")
    assert (result.code, result.json["untested"]) == (0, ["farewell"])
    assert {"scene": "triage", "kind": "changed", "causes": ["rules"]} in result.json["changes"]


def test_a_branch_that_changes_no_prompt_asks_nothing(cli, model_server):
    commit({"app.py": "", "prompts/rules.md": "\ufeffBe polite.\r\n"})
    result = cli(*GATE, "main")
    assert (result.code, model_server.requests) == (0, [])
    assert "No scene differs" in result.out


@pytest.mark.parametrize(
    ("files", "against", "words"),
    [
        ({}, "HEAD", "comparing them shows nothing"),
        ({}, "./prompts/", "comparing them shows nothing"),
        ({}, "mian", "neither a folder nor a commit"),
        ({"main/x.md": "x"}, "main", "both a folder and a git reference"),
        ({"prompts/rules.md": None}, "main", "'rules'"),
        ({"cases/tirage.yaml": "- {expect: {contains: a}}"}, "main", "cases for 'tirage'"),
    ],
)
def test_a_gate_that_could_not_fail_is_an_error(cli, model_server, files, against, words):
    commit({"app.py": "", **files})
    result = cli(*GATE, against)
    assert (result.code, model_server.requests) == (1, [])
    assert words in result.err


def test_a_folder_that_moved_is_not_taken_for_all_new(cli):
    git("mv", "prompts", "scenes")
    result = cli(*GATE, "main", "--folder", "scenes")
    assert (result.code, "main has no scene files in 'service/scenes'" in result.err) == (1, True)


def test_another_folder_can_be_the_base(cli, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/other.md").write_text("Wrong")
    (tmp_path / "old/gone.md").write_text("Gone")
    result = cli(*GATE, str(tmp_path / "old"))
    assert result.code == 0
    assert all(words in result.out for words in ("triage is new", "gone was removed", "1 fixed"))


def test_a_fragment_behind_a_link_is_compared(cli):
    Path("prompts/shared").symlink_to("../../shared")
    commit({"../shared/word.md": "Unrelated", "prompts/other.md": "<<#include shared/word>>"})
    commit({"../shared/word.md": "Worse"})
    result = cli(*GATE, "HEAD~1")
    assert (result.code, "shared/word changed, and reaches other" in result.out) == (1, True)


@pytest.mark.parametrize(
    "files",
    [
        {"prompts/other.md": None, "prompts/moved.md": "---\naliases: [other]\n---\nWorse"},
        {
            "prompts/triage.md": "<<ticket>> Worse",
            "cases/triage.csv": "ticket,expect.contains\nwhy,Route",
        },
    ],
)
def test_renaming_a_scene_or_a_variable_hides_no_regression(cli, files):
    commit(files)
    result = cli(*GATE, "main")
    assert (result.code, "fails 1 that" in result.err) == (1, True)


@pytest.mark.parametrize("text, code", [("Unrelated", 0), ("Worse", 1)])
def test_a_rename_without_an_alias_hides_no_regression(cli, text, code):
    moved = {"prompts/moved.md": text, "cases/moved.yaml": FILES["cases/other.yaml"]}
    commit({"prompts/other.md": None, "cases/other.yaml": None, **moved})
    result = cli(*GATE, "main")
    assert (result.code, "may be 'other' renamed" in result.err) == (code, bool(code))


@pytest.mark.parametrize("only", [(), ("worse",)])
@pytest.mark.parametrize(("name", "other"), [("nickname", "Unrelated"), ("other", None)])
def test_a_name_that_moves_to_a_worse_scene_is_compared(cli, model_server, name, other, only):
    files = {
        "prompts/other.md": "---\naliases: [nickname]\n---\nUnrelated",
        "prompts/worse.md": "W",
        "cases/worse.yaml": "- expect: {contains: W}",
    }
    commit({**files, f"cases/{name}.yaml": FILES["cases/other.yaml"]})
    commit({"prompts/other.md": other, "prompts/worse.md": f"---\naliases: [{name}]\n---\nW"})
    result = cli(*GATE, "HEAD~1", *only)
    assert (result.code, len(model_server.requests)) == (1, 2)
    assert f"{name} fails 1 that other (HEAD~1) passes" in result.err


def test_a_file_stands_in_for_a_pinned_include(cli):
    commit({"prompts/support/answer.md": "<<#include rules@stable>> Answer <<q>>"})
    commit({"prompts/rules.md": "Be curt."})
    result = cli(*GATE, "HEAD~1")
    assert (result.code, "support/answer fails 1 that" in result.err) == (1, True)


def test_a_branch_cannot_weaken_its_own_judge(cli, model_server):
    judge = "prompts/judge/criterion.md"
    commit(
        {judge: "Strict: <<criterion>> <<reply>>", "cases/other.yaml": "- expect: {judge: Kind}"}
    )
    commit({judge: "Lax: <<criterion>> <<reply>>", "prompts/other.md": "Rude"})
    model_server.default = lambda request: (
        {"pass": echo(request) != "Strict: Kind Rude"} if "Kind" in echo(request) else echo(request)
    )
    result = cli(*GATE, "HEAD~1")
    assert (result.code, "the judge says no" in result.out) == (1, True)


def test_a_reply_stays_text_in_the_reports(cli, model_server):
    commit({"prompts/other.md": "New", "cases/other.yaml": "- {name: a|b, expect: {equals: x}}"})
    model_server.default = "`<img> @all \x1b]]>"
    cli(*GATE, "main", "--report", "a.md", "--report", "a.xml")
    assert '| `a\\|b` | `` is "`<img> @all \\u001b]]>", not "x" `` |' in Path("a.md").read_text()
    assert ElementTree.parse("a.xml").find(".//failure").text.endswith("\n`<img> @all \ufffd]]>")


def test_a_report_replaces_only_a_report_and_never_outlives_its_run(cli):
    commit({"README.md": "Mine"})
    for name in ("README.md", "prompts/report.md", "cases/triage.csv"):
        assert cli(*GATE, "main", "--report", name).code == 1
    assert git("status", "--porcelain") == ""
    assert cli(*GATE, "main", "--report", "a.md").code == 0
    assert cli(*GATE, "mian", "--report", "a.md").code == 1
    assert not Path("a.md").exists()


def test_a_case_s_where_chooses_variants_and_a_worse_one_fails(cli, model_server):
    cases = "case,q,where.tenant,expect.contains\nall,why,,Route\nacme,why,acme,polite"
    commit({"prompts/rules[tenant=acme].md": "Be curt.", "cases/triage.csv": cases})
    result = cli(*GATE, "main")
    assert (result.code, len(model_server.requests)) == (1, 2)
    assert "rules[tenant=acme] is new, and reaches triage." in result.out
    alone = ("eval", "support/answer", "--folder", "prompts", "--cases", "cases", "--min-pass", "1")
    assert [cli(*alone).code, cli(*alone, "--where", "tenant=acme").code] == [0, 1]


GERMAN = {
    "prompts/a.md": "Hello",
    "prompts/a[locale=de].md": "Hallo",
    "cases/a.csv": "case,where.locale,expect.contains\nplain,,Hello\ngerman,de,Guten Tag",
}
PLAIN = ("eval", "--folder", "prompts", "--cases", "cases", "--against")


def test_a_pass_rate_counts_the_cases_that_a_change_leaves_alone(cli, model_server):
    commit(GERMAN)
    commit({"prompts/a.md": "Hello there"})
    result = cli(*PLAIN, "HEAD~1", "--min-pass", "100%")
    assert (result.code, "a passed 1 of 2" in result.err) == (1, True)
    assert sorted(map(echo, model_server.requests)) == ["Hallo", "Hello", "Hello there"]
    result = cli(*PLAIN, "HEAD~1")
    assert (result.code, "Left out 1 of the cases of a" in result.err) == (0, True)


@pytest.mark.parametrize(
    ("variant", "text", "case"),
    [("other", "Kaputt", "case 1"), ("rules", "Kaputt", "tone"), ("other", None, None)],
)
def test_a_variant_that_no_case_chooses_runs_its_bases_cases(cli, variant, text, case):
    file = f"prompts/{variant}[locale=de].md"
    commit({file: "Unrelated, polite, deutsch"})
    commit({file: text})
    result = cli(*PLAIN, "HEAD~1", "--json")
    [score] = (
        each for each in result.json["scores"] if each["baseline"] and each["ref"] != "triage"
    )
    assert score["regressions"] == ([f"{case} [locale=de]"] if case else [])
    assert (result.code, result.json["untested"]) == (1 if case else 0, [])


def test_cases_can_be_required_and_a_file_that_is_not_read_is_named(cli):
    commit({"prompts/farewell.md": "Go away"})
    assert cli(*PLAIN, "main").code == 0
    result = cli(*PLAIN, "main", "--require-cases")
    assert (result.code, "No case tests 'farewell'" in result.err) == (1, True)
    for name in ("farewell.txt", "farewell.yaml.txt"):
        Path("cases", name).write_text("- expect: {contains: Bye}")
        result = cli(*PLAIN, "main")
        assert (result.code, f"{name}' is not read" in result.err) == (1, True)
        Path("cases", name).unlink()


def test_a_regression_fails_unless_it_is_allowed(cli):
    commit({"prompts/other.md": "Worse"})
    assert [cli(*PLAIN, "main", *more).code for more in ([], ["--allow-regressions"])] == [1, 0]


@pytest.mark.parametrize("path", ["facts.txt", "<<name>>.txt"])
@pytest.mark.parametrize("against", ["HEAD~1", "../../old/prompts"])
def test_each_side_reads_its_own_files(cli, model_server, path, against):
    cases = "- {variables: {name: facts}, expect: {contains: Unrelated}}"
    commit({"prompts/other.md": f"<<#file {path}>>", "facts.txt": "Unrelated"})
    commit({"cases/other.yaml": cases})
    shutil.copytree(".", "../../old")
    commit({"app.py": ""})
    assert "No scene differs" in cli(*PLAIN, against, "--workspace", ".").out
    commit({"facts.txt": "Worse"})
    blind = cli(*PLAIN, against)
    assert (blind.code, "other reads files" in blind.err) == (1, True)
    assert cli(*PLAIN, against, "triage").code == 0
    result = cli(*PLAIN, against, "--workspace", ".")
    assert (result.code, "other fails 1 that" in result.err) == (1, True)
    assert len(model_server.requests) == 2


def test_an_option_does_not_cancel_the_setting_that_a_branch_changes(cli, model_server):
    commit({"prompts/other.md": "---\nmodel: {name: old, temperature: 0.5}\n---\nUnrelated"})
    commit({"prompts/other.md": "---\nmodel: {name: new, temperature: 0.5}\n---\nUnrelated"})
    model_server.default = lambda request: "Unrelated" if request["model"] == "old" else "Worse"
    result = cli(*PLAIN, "HEAD~1", "--model", "old", "--set", "temperature=0")
    assert (result.code, "each side runs with its own" in result.err) == (1, True)
    sent = {(each["model"], each["temperature"]) for each in model_server.requests}
    assert sent == {("old", 0), ("new", 0)}


def test_a_branch_is_not_blamed_for_what_main_has_improved_since(cli):
    commit({"cases/other.yaml": "- expect: {contains: Better}", "prompts/farewell.md": "Bye"})
    git("switch", "main")
    commit({"prompts/other.md": "Better"})
    git("switch", "branch")
    result = cli(*PLAIN, "main", "--json")
    assert (result.code, [each["scene"] for each in result.json["changes"]]) == (0, ["farewell"])


def test_a_shallow_clone_says_that_it_cannot_find_where_the_branch_left(cli, monkeypatch, tmp_path):
    commit({"prompts/other.md": "Worse"})
    origin = (tmp_path / "repository").as_uri()
    git("clone", "--depth", "1", "--no-single-branch", origin, str(tmp_path / "clone"))
    commit({"app.py": ""})
    monkeypatch.chdir(tmp_path / "clone" / "service")
    git("fetch", "--depth", "1", "origin", "branch")
    git("reset", "--hard", "FETCH_HEAD")
    result = cli(*PLAIN, "origin/main")
    assert (result.code, "fetch the whole history" in result.err) == (1, True)
