"""Python source, and bare files and tables of format strings."""

import json
import textwrap
from datetime import date

import pytest

from scenebook import Registry
from tests.support import publish, write_files

VALUES = ["a\n  b\n", None, True, ["x"], date(2026, 1, 2), ValueError("no")]


@pytest.fixture(params=[[], ["--syntax", "angle"]], ids=["as-written", "angle"])
def move(request, cli, tmp_path, monkeypatch):
    """Imports one file to a folder. Returns each scene's call, and a function that runs code."""
    monkeypatch.chdir(tmp_path)

    def run(name, text, *options):
        write_files(tmp_path, {name: text})
        outcome = cli("import", name, "--to", "out", "--json", *options, *request.param)
        assert outcome.code == 0, outcome.err
        assert cli("check", "out").code == 0
        assert not (tmp_path / "scenebook.db").exists()
        run.warnings = outcome.err
        run.prompts = Registry.from_files("out")
        return {each["scene"]: each["call"] for each in outcome.json["calls"]}

    return run


MODULE = '''
"""A docstring is never a prompt, however many words there may be in it."""
import json, textwrap
from string import Template

VERSION = "1.0"
QUERY = "SELECT one, two, three, four, five, six, seven FROM numbers"
RULES = 'Reply in JSON, as in {"a": 1}, and leave {braces} and <<x>> as they are.\\n'
SUMMARY = "\\nSummarize {x} in {{plain}} words, and do it {x!r:>5} at once.\\n"
JOINED = ("One prompt in {x} " "parts.") + "\\n" + "\\n".join(["Two", "-" * 3])
LETTER_PROMPT = "Dear $x, pay $$5"
TABLE = {"en": {"system": "Be {x} please"}, "count": 3}

class Agent:
    SYSTEM_PROMPT = textwrap.dedent("""
        You are {x}.
          Be brief.
    """).strip()

    def ask(self, x):
        prompt = f"{RULES}Tell me about {x}, {str(x).upper()} and {json.dumps([str(x)])}.\\n"
        return prompt

def old(x):
    return {
        "query": QUERY,
        "rules": RULES,
        "summary": SUMMARY.format(x=x),
        "joined": JOINED.format(x=x),
        "letter_prompt": Template(LETTER_PROMPT).substitute(x=x),
        "table/en/system": TABLE["en"]["system"].format(x=x),
        "agent/system_prompt": Agent.SYSTEM_PROMPT.format(x=x),
        "agent/ask": Agent().ask(x),
    }
'''


def test_a_module_gives_the_same_bytes(move):
    calls = move("app.py", MODULE + "raise SystemExit('this file must not be run')", "--take=que*")
    names = {}
    exec(MODULE, names)
    for x in VALUES:
        scope = {"prompts": move.prompts, "json": json, "x": x}
        assert {scene: eval(call, scope) for scene, call in calls.items()} == names["old"](x)
    assert calls["agent/ask"] == (
        'prompts.render("agent/ask", x=x, x_upper=str(x).upper(), x_json=json.dumps([str(x)])).text'
    )
    assert "version" not in move.warnings
    assert "{braces} stays as text" in move.warnings


@pytest.mark.parametrize(
    "expression",
    [
        'f"Rate {x!r:>{width}} at {width:.2f} or {width=}"',
        'f"Count {next(ids)} then {next(ids)} {{x}}"',
        '"Tell " + str(x) + " more"',
        'f"""\n  Tell {x} more\n""".strip()',
    ],
)
def test_expressions_become_arguments(move, expression):
    (call,) = move("a.py", f"def prompt(x, width):\n    return {expression}").values()
    for x in VALUES:
        scope = {"x": x, "width": 9, "prompts": move.prompts}
        old, new = (eval(code, {**scope, "ids": iter([1, 2])}) for code in (expression, call))
        assert new == old


def test_dedent_stays_around_an_f_string(move):
    source = 'def prompt(x):\n    return dedent(f"""\n    Tell {x}\n    more""")'
    (call,) = move("a.py", source).values()
    text = eval(call, {"prompts": move.prompts, "x": "a\nb"})
    assert textwrap.dedent(text) == textwrap.dedent("\n    Tell a\nb\n    more")


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], "Hi Ann {x}"), (["--literal", "greet*"], "Hi {name} {{x}}")],
)
def test_a_module_of_texts_alone_is_filled_elsewhere(move, options, expected):
    move("a.py", 'GREETING_PROMPT = "Hi {name} {{x}}"', *options)
    assert move.prompts.render("greeting_prompt", name="Ann").text == expected


def test_short_texts_count_in_a_file_that_is_named_but_not_in_any_file(imports, cli):
    source = 'HI_PROMPT = "Hello {name}!"\ndef ask(x):\n    return f"Write about {x} today"'
    assert list(imports({"a.py": source}).scenes()) == ["a/hi_prompt"]
    assert "may be prompts: 'a/ask (line 3)'" in imports.outcome.err
    outcome = cli("import", imports.folder / "a.py", "--db", imports.url, "--json")
    assert [each["scene"] for each in outcome.json["calls"]] == ["hi_prompt", "ask"]


def test_messages_written_in_a_call(move):
    source = """
def ask(q):
    log.info(f"Now asking the model about the question {q} that the user has sent")
    msg = f"This is no prompt, though it is long enough to be taken for one: {q}"
    if not q:
        raise ValueError(msg)
    client.create(messages=[{"role": "system", "content": "Be brief."},
                            {"role": "user", "content": "Answer {}".format(q.text)}])
"""
    assert move("a.py", source) == {
        "ask/messages/system": 'prompts.render("ask/messages/system").text',
        "ask/messages/user": 'prompts.render("ask/messages/user", arg0=q.text).text',
    }


LANGCHAIN = """
from langchain_core.messages import AIMessage
from langchain_core.prompts import *
plain = PromptTemplate.from_template("\\nSay {x} {{y}}")
jinja = PromptTemplate(template="Say {{ x }}", input_variables=["x"], template_format="jinja2")
pair = ChatPromptTemplate.from_messages([("system", "Be {x}\\n"), ("human", "{x}")])
chat = ChatPromptTemplate.from_messages([
    SystemMessagePromptTemplate.from_template("Be {x}\\n"),
    MessagesPlaceholder("history"),
    AIMessage(content="{x}"),
    "Go {x}\\n",
    ("placeholder", "{notes}"),
])
"""


def test_langchain(move):
    move("a.py", LANGCHAIN)
    old = {}
    exec(LANGCHAIN, old)
    values = {"x": ["a", None], "history": [{"role": "user", "content": "earlier"}]}
    for name in ("plain", "jinja"):
        assert move.prompts.render(name, **values).text == old[name].format(x=values["x"])
    roles = {"system": "system", "human": "user", "ai": "assistant"}
    for name in ("pair", "chat"):
        messages = old[name].format_messages(**values)
        expected = [{"role": roles[each.type], "content": each.content} for each in messages]
        assert move.prompts.render(name, **values).messages == expected


TEXT = "\nObs: {x} {{y}}\n"


@pytest.mark.parametrize(
    ("name", "text", "scene"),
    [
        ("a.txt", TEXT, "a"),
        ("a.md", "\ufeff" + TEXT.replace("\n", "\r\n"), "a"),
        ("a.json", json.dumps({"a": {"b": [TEXT], "n": 1}}), "a/b/0"),
        ("a.yaml", "a:\n  b: |\n\n    Obs: {x} {{y}}\n", "a/b"),
        ("a.toml", f"[a]\nb = '''\n{TEXT}'''", "a/b"),
    ],
)
def test_files_and_tables_of_format_strings(move, tmp_path, name, text, scene):
    assert list(move(name, text, "--from", "format")) == [scene]
    assert move.prompts.render(scene, x=None).text == TEXT.format(x=None)
    assert "\n---\nObs: " in (tmp_path / "out" / f"{scene}.md").read_text()


def test_an_empty_entry_is_still_there(move):
    move("a.json", '{"none": ""}', "--from", "format")
    assert move.prompts.render("none").text == ""


def test_positions_keys_and_expressions_in_a_format_string(move):
    calls = move("a.txt", "{} {row[k]:.1f} {json.dumps(row)} {class} {}", "--from", "format")
    scope = {"prompts": move.prompts, "json": json, "args": "pq", "row": {"k": 2}}
    assert eval(calls["a"].replace(": class", ": 'c'"), scope) == 'p 2.0 {"k": 2} c q'


def test_every_place_that_cannot_move_is_listed(imports):
    table = {"a": 'Give {"a": 1} or {b c} for {x}', "b": "Half }", "fine": "x"}
    message = imports.refusal({"t.json": json.dumps(table)}, "--from", "format")
    for words in ('{"a": 1} is no field', "{b c} is no field", "b: str.format", "--literal t/b"):
        assert words in message
    imports({}, "--from", "format", "--literal", "t/?")
    assert imports.said("t/b") == [("user", "Half }")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "a.py:1: This is not Python"),
        (
            "\np = ChatPromptTemplate.from_messages(['Say {x}', load()])",
            "a.py:2: The computed part load()",
        ),
        ("A0 = 'prompt text'\n" + "".join(f"A{n + 1} = A{n} + A{n}\n" for n in range(40)), "limit"),
    ],
    ids=range(3),
)
def test_python_that_is_refused(imports, source, message):
    assert message in imports.refusal({"a.py": source})


def test_files_are_tidy_and_edits_are_kept(cli, tmp_path):
    stamps = {"createdAt": "2026-01-02", "id": "x", "commitMessage": "m", "tags": ["t"]}
    records = [
        {"name": "rules", "version": 1, "prompt": "Old"},
        {"name": "rules", "version": 2, "prompt": "Hi {{x}}", "labels": ["production"], **stamps},
        {"name": "a", "version": 1, "prompt": "@@@langfusePrompt:name=rules|version=1@@@"},
    ]
    source = write_files(tmp_path, {"all.json": json.dumps(records)}) / "all.json"
    command = ["import", source, "--to", (out := tmp_path / "out"), "--syntax", "angle"]
    assert (cli(*command, "--dry-run").code, out.exists()) == (0, False)
    assert cli(*command).code == 0
    assert (out / "rules.md").read_text() == "---\ntags:\n- t\n---\nHi <<x>>\n"
    assert Registry.from_files(out).render("a").text == "Old"
    (out / "rules.md").write_text("Edited")
    outcome = cli(*command)
    assert (outcome.code, (out / "rules.md").read_text()) == (1, "Edited")
    assert "--force rules" in outcome.err
    assert cli(*command, "--force", "rules").code == 0


def test_a_command_in_angle(imports):
    files = {"a.toml": "prompt = 'See <<x>> @{a.md} !{ls {{args}}}'", "b.toml": "prompt = 'Go'"}
    imports(files, "--syntax", "angle")
    assert (
        imports.get("a").user_prompt_template == "See \\<<x>> <<#file a.md>> <<#shell ls <<args>>>>"
    )
    assert [imports.get("b").render(**each).text for each in ({}, {"args": "x"})] == [
        "Go",
        "Go\n\nx",
    ]


ONE, TWO, NEW = (f"You are the {word} helper of this shop." for word in ("first", "second", "new"))
NUMBERED = {
    "s.csv": ("s/1", lambda *texts: "\n".join(["prompt", *texts])),
    "t.json": ("t/steps/0", lambda *texts: json.dumps({"steps": texts})),
    "listed.py": ("listed/prompts/0", lambda *texts: f"PROMPTS = {list(texts)}"),
    "twice.py": (
        "twice/ask",
        lambda *texts: "def ask(a):" + "".join(f"\n  if a: return {each!r}" for each in texts),
    ),
}


@pytest.mark.parametrize("file", NUMBERED)
def test_a_reordered_source_gives_no_scene_the_text_of_another(imports, file):
    scene, written = NUMBERED[file]
    options = ["--from", "format"] * file.endswith(".json")
    imports({file: written(ONE, TWO)}, *options)
    for texts in ((TWO, ONE), (NEW, ONE, TWO), (TWO,), (NEW, TWO)):
        message = imports.refusal({file: written(*texts)}, *options)
        assert "named by its position" in message and f"--force {scene}" in message
    with Registry(imports.url) as registry:
        publish(registry, scene, "Edited.")
    assert imports({file: written(ONE, TWO, NEW)}, *options).said(scene) == [("user", "Edited.")]
    imports({file: written(ONE + "!", TWO, NEW)}, "--force", scene, *options)
    assert imports.said(scene) == [("user", ONE + "!")]
