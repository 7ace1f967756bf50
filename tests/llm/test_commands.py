import signal
import subprocess
import sys
import threading

import pytest

from scenebook import Registry
from scenebook.llm import load_cases
from tests.llm.server import KEY, Cut, Hang, Status, Text, echo
from tests.support import BIN

CASES = """\
- {name: Ann, variables: {name: Ann}, expect: {contains: Ann}}
- {name: "[red]Bo", variables: {name: Bo}, expect: {contains: Hello}}
- {name: Cy, scene: hi, variables: {name: Cy}, expect: {regex: '!$'}}
"""
EVAL = ("eval", "--cases", "cases.yaml")


@pytest.fixture(autouse=True)
def project(model_server, sqlite_url, tmp_path, monkeypatch):
    """On a model that echoes, greet@1 passes Ann and Bo, @2 Ann and Cy, and @3 all three."""
    with Registry(sqlite_url) as registry, registry.edit() as repo:
        repo.publish("greet", user_prompt_template="Hello <<name>>")
        repo.publish("greet", user_prompt_template="Hi <<name>>!", activate=False)
        repo.publish("greet", user_prompt_template="Hello <<name>>!", activate=False)
        repo.publish("judge", user_prompt_template="JSON?", output_schema={"type": "object"})
        repo.set_alias("hi", "greet")
    (tmp_path / "cases.yaml").write_text(CASES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEBOOK_URL", sqlite_url)
    model_server.default = echo


def test_run_streams_the_reply_and_keeps_the_rest_off_stdout(cli, model_server):
    result = cli("run", "hi@2", "-v", "name=[b]东京", "--model", "m", "--set", "max_tokens=9")
    assert (result.code, result.out) == (0, "Hi [b]东京!\n")
    assert "greet@2 on m: 10 tokens in, 5 out" in result.err
    assert (model_server.requests[0]["stream"], model_server.requests[0]["max_tokens"]) == (True, 9)


def test_false_on_the_command_line_is_false(cli, sqlite_url):
    with Registry(sqlite_url) as registry, registry.edit() as repo:
        repo.publish("switch", user_prompt_template="<<#if verbose>>Long<<#else>>Short<<#end>>")
    assert cli("run", "switch", "-v", "verbose=false").out == "Short\n"


@pytest.mark.parametrize(("word", "said"), [("no", "Short"), ("Off", "Short"), ("yes", "Long")])
def test_no_in_yaml_is_false_for_a_switch_and_text_elsewhere(cli, sqlite_url, tmp_path, word, said):
    with Registry(sqlite_url) as registry, registry.edit() as repo:
        repo.publish("s", user_prompt_template="<<#if verbose>>Long<<#else>>Short<<#end>> <<lang>>")
    values = f"{{verbose: {word}, lang: no}}"
    (tmp_path / "v.yaml").write_text(values)
    assert cli("run", "s", "--vars", "v.yaml").out == f"{said} no\n"
    (tmp_path / "c.yaml").write_text(f"- {{variables: {values}, expect: {{equals: {said} no}}}}")
    assert cli("eval", "s", "--cases", "c.yaml", "--min-pass", "1").code == 0


def test_a_column_in_capitals_does_not_leave_its_variable_out(cli, sqlite_url, tmp_path):
    with Registry(sqlite_url) as registry, registry.edit() as repo:
        repo.publish("s", user_prompt_template="Hi<<#if note>> <<note>><<#end>>")
    (tmp_path / "c.csv").write_text("case,Note,expect.not_contains\none,rude,rude\n")
    result = cli("eval", "s", "--cases", "c.csv", "--min-pass", "1")
    assert (result.code, "write 'note'" in result.err) == (1, True)


def test_run_as_json(cli):
    reply = cli("run", "judge", "--message", '{"a": 1}', "--json").json
    assert (reply["data"], reply["version"], reply["usage"]["input_tokens"]) == ({"a": 1}, 1, 10)


@pytest.mark.parametrize(
    ("step", "code", "out", "words"),
    [
        (Cut("Half"), 1, "Half\n", "hung up"),
        (Status(401, KEY), 1, "", "Set OPENAI_API_KEY"),
        ("prose", 1, "prose\n", "holds no JSON"),
        (Text("{}", "length"), 0, "{}\n", "--set max_tokens=N"),
    ],
)
def test_run_says_what_went_wrong(cli, model_server, step, code, out, words):
    model_server.script(step)
    result = cli("run", "judge")
    assert (result.code, result.out) == (code, out)
    assert words in result.err
    assert KEY not in result.err


@pytest.mark.parametrize("command", [("run", "judge"), (*EVAL, "greet")])
def test_without_the_extra_the_command_names_it(cli, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "scenebook.llm.transport", raising=False)
    result = cli(*command)
    assert (result.code, "needs the 'llm' extra" in result.err) == (1, True)


def test_eval_shows_versions_side_by_side(cli):
    result = cli(*EVAL, "greet", "greet@2")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert lines[1].startswith("greet@1 2/3 66% (21-94%) 30/15 ")
    assert lines[2].startswith("greet@2 2/3 66% (21-94%) 30/15 ")
    assert lines[4:] == [
        "greet@2 against greet@1: 1 fixed, 1 regressed (p = 1, which may be chance)",
        'regressed [red]Bo: lacks "Hello"',
        "fixed Cy",
    ]
    assert result.code == 0


def test_eval_as_json_runs_the_scenes_that_the_cases_name(cli):
    result = cli(*EVAL, "--json", "--min-pass", "1")
    [score] = result.json["scores"]
    assert (result.code, result.json["ok"], score["ref"]) == (1, False, "greet@1")
    assert [(each["passed"], each["reply"]) for each in score["outcomes"]] == [
        *((True, "Hello Ann"), (True, "Hello Bo"), (False, "Hello Cy"))
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("greet greet@3 --no-regressions --min-pass 100%", 0, ""),
        ("greet greet@1 --no-regressions", 1, "is the same prompt as greet@1"),
        ("greet --against main", 2, "--folder FOLDER"),
        ("greet", 0, "add --min-pass or --no-regressions"),
        ("greet greet@2 --no-regressions", 1, "greet@2 fails 1 that greet@1 passes"),
        ("greet --min-pass 66", 0, ""),
        ("greet --min-pass 0.67", 1, "passed 2 of 3, below the required 67%"),
        ("greet --min-pass nan", 2, "0.9 or 90%"),
        ("greet --min-pass 101", 2, "0.9 or 90%"),
        ("greet --no-regressions", 2, "needs a baseline"),
        ("greet --set hot", 2, "NAME=VALUE"),
        ("greet --set messages=3", 1, "`messages` is not a setting"),
        ("greet --set self=3", 1, "`self` is not a setting"),
        ("greet@9", 1, "greet"),
    ],
)
def test_the_exit_status_is_the_gate(cli, arguments, code, words):
    result = cli(*EVAL, *arguments.split())
    assert result.code == code
    assert words in result.err


def test_a_pack_that_is_not_seeded_says_how(cli):
    assert "scenebook seed pack:react" in cli("eval", "--cases", "pack:react").err


def test_a_pack_needs_no_database_but_never_stands_in_for_one(cli, monkeypatch, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.delenv("SCENEBOOK_URL")
    result = cli("eval", "--cases", "pack:react")
    assert (result.code, "built-in pack:react" in result.err) == (0, True)
    assert f"0/{len(load_cases('pack:react'))} " in result.out and not any(empty.iterdir())
    assert "to record" in cli("eval", "--cases", "pack:react", "--record").err
    assert cli("eval", "--cases", "pack:react", "--db", "sqlite:///gone.db").code == 1
    monkeypatch.setenv("SCENEBOOK_URL", "")
    assert "set but empty" in cli("eval", "--cases", "pack:react").err


@pytest.mark.parametrize("column", ["expected", "Expected team", "expect_contains"])
def test_a_misnamed_check_cannot_open_the_gate(cli, model_server, tmp_path, column):
    (tmp_path / "a.csv").write_text(f"case,{column}\none,billing\n")
    model_server.default = "{}"
    result = cli("eval", "judge", "--cases", "a.csv", "--min-pass", "1")
    assert (result.code, model_server.requests) == (1, [])
    assert f"{column!r} is read as a variable" in result.err


def test_a_run_can_wait_for_ever(cli):
    assert cli("run", "greet", "-v", "name=Al", "--timeout", "inf").out == "Hello Al\n"


@pytest.mark.parametrize("other", [("--model", "other"), ("--set", "seed=1")])
def test_a_run_on_another_model_leaves_an_unfinished_one_alone(cli, model_server, other):
    model_server.script(Status(400))
    assert (cli(*EVAL).code, cli(*EVAL, *other).code) == (1, 0)
    assert "from the journal: 2" in cli(*EVAL, "--timeout", "300", "--concurrency", "1").err


def test_resuming_is_not_offered_when_nothing_was_kept(cli, model_server):
    model_server.default = Status(404)
    result = cli(*EVAL)
    assert (result.code, "replies so far" in result.err) == (1, False)


@pytest.mark.parametrize(("options", "asked"), [((), 1), (("--fresh",), 3)])
def test_only_an_unfinished_run_is_resumed(cli, model_server, options, asked):
    model_server.script(Status(400))
    assert cli(*EVAL).code == 1
    assert (cli(*EVAL, *options).code, len(model_server.requests)) == (0, 3 + asked)
    assert (cli(*EVAL).code, len(model_server.requests)) == (0, 6 + asked)


def test_a_named_journal_is_kept(cli, model_server):
    cli(*EVAL, "greet", "--journal", "kept.jsonl")
    result = cli(*EVAL, "greet", "greet@3", "--journal", "kept.jsonl")
    assert (len(model_server.requests), "from the journal: 3" in result.err) == (6, True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes_without_paying_again(cli, model_server, how):
    waiting = threading.Event()
    model_server.script(echo, echo, lambda _: waiting.set() or Hang())
    with subprocess.Popen(
        [BIN / "scenebook", *EVAL, "--concurrency", "1"],
        stderr=subprocess.PIPE,
        text=True,
        # A suite started in the background would hand on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        reached = waiting.wait(60)
        process.send_signal(how)
        said = process.communicate()[1]
    assert reached and process.returncode != 0
    assert "Traceback" not in said
    assert ("Run the same command to resume" in said) == (how == signal.SIGINT)
    assert cli(*EVAL, "--json").json["scores"][0]["passed"] == 2
    assert [echo(request) for request in model_server.requests[3:]] == ["Hello Cy"]


def test_a_case_file_runs_code_only_when_the_command_allows_it(cli, tmp_path):
    (tmp_path / "checks.py").write_text(
        "open('ran', 'w').close()\ndef greets(reply, values): return values['name'] in reply"
    )
    (tmp_path / "a.csv").write_text("name,expect.python\nAl,checks.py:greets")
    command = ("eval", "greet", "--cases", "a.csv", "--min-pass", "1")
    refused = cli(*command)
    assert (refused.code, "--allow-python" in refused.err) == (1, True)
    assert not (tmp_path / "ran").exists()
    assert cli(*command, "--allow-python").code == 0


def test_eval_shows_cost_schema_failures_and_unsteady_cases(cli, model_server, tmp_path):
    (tmp_path / "a.yaml").write_text("- name: one")
    model_server.script("{}", "prose", "{}")
    options = "--repeats 3 --provider openai --model gpt-4.1-mini"
    shown = " ".join(cli("eval", "judge", "--cases", "a.yaml", *options.split()).out.split())
    assert "OFF SCHEMA TOKENS IN/OUT COST" in shown
    assert "judge@1 1/1 100% (21-100%) 1 30/15 $0.000036" in shown
    assert "unsteady one: $: the reply holds no JSON (in 1 of 3)" in shown
