"""Markdown, commands, patterns and GitHub Models."""

import pytest

DOLLAR = (
    "<!-- to do -->\n---\ndescription: Hi\ntemperature: 0.5\nauthor: Ann\n---\n$name pays $$5 {x}\n"
)


@pytest.mark.parametrize("text", [DOLLAR, "\ufeff" + DOLLAR.replace("\n", "\r\n")])
def test_dollar(imports, text):
    prompt = imports({"a/b.md": text}, "--from", "dollar").get("a/b")
    assert (prompt.syntax, prompt.user_prompt_template) == ("dollar", "$name pays $$5 {x}")
    assert prompt.render(name="Ann").user == "Ann pays $5 {x}"
    assert (prompt.description, prompt.model) == ("Hi", {"temperature": 0.5})
    assert prompt.meta == {"author": "Ann", "comment": "<!-- to do -->"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--from", "braces"], "<<a>> $a A {a} ${a}"),
        (["--from", "braces", "--single-braces"], "<<a>> $a A A ${a}"),
        (["--from", "dollar"], "<<a>> A {{a}} {a} A"),
        (["--from", "scene"], "A $a {{a}} {a} ${a}"),
    ],
)
def test_lookalikes_stay_text(imports, options, expected):
    assert imports({"a.txt": "<<a>> $a {{a}} {a} ${a}"}, *options).said("a", a="A") == [
        ("user", expected)
    ]


@pytest.mark.parametrize(
    ("chosen", "name", "placeholder"),
    [("scene", "a.txt", "<<x>>"), ("dollar", "a.md", "$x"), ("braces", "a.txt", "{{x}}")],
)
def test_a_bare_file_keeps_its_edges(imports, chosen, name, placeholder):
    imports({name: f"\nObs: {placeholder}\n"}, "--from", chosen)
    assert imports.said("a", x="X") == [("user", "\nObs: X\n")]


def test_importing_scene_files_is_seeding_them(imports):
    imports({"a.md": "---\naliases: [b]\n---\n<<#system>>\nS\n<<#user>>\n<<x>>"}, "--from", "scene")
    assert imports.said("b", x="U") == [("system", "S"), ("user", "U")]
    assert imports.cli("seed", imports.folder, "--check", "--db", imports.url).code == 0


def test_gemini(imports):
    files = {
        "git/fix.toml": "\ufeffDescription = 'Fix'\r\nsince = 2024-01-02\r\n"
        "prompt = '''\r\n{{args}} {{X}} !{ls}'''",
        "plain.md": "---\ndescription: Plain\n---\n\nUse $ARGUMENTS\n",
    }
    prompt = imports(files, "--from", "gemini").get("git/fix")
    assert (prompt.syntax, prompt.user_prompt_template) == ("command", "{{args}} {{X}} !{ls}")
    assert (prompt.description, prompt.meta) == ("Fix", {"since": "2024-01-02"})
    assert imports.said("plain", args="x") == [("user", "Use $ARGUMENTS\n\nx")]
    assert "$ARGUMENTS stays as text" in imports.outcome.err


@pytest.mark.parametrize(
    ("body", "template"),
    [
        ("Fix $ARGUMENTS for $150, $4,050 or $5", "Fix <<args>> for $150, $4,050 or $5"),
        (
            "$1 and $2; $ARGUMENTS[0]; $issue $other",
            "<<arg1>> and <<arg2>>; <<arg0>>; <<issue>> $other",
        ),
        (
            "$ARGUMENTS | awk '{print $1}' <<x>> ${{ a.b }}",
            "<<args>> | awk '{print $1}' \\<<x>> ${{ a.b }}",
        ),
        ("!`git log $ARGUMENTS` wow!`a`", "<<#shell git log <<args>>>> wow!`a`"),
        ('$1 !`echo "a" >> b`', '<<arg1>> <<#shell "echo \\"a\\" >> b">>'),
        ("$1\n```!\nls\npwd\n```", '<<arg1>>\n<<#shell "ls\npwd">>'),
        (
            "@docs/a.md, @$1, @ann `@b.md` a@b.md",
            "<<#file docs/a.md>>, <<#file <<arg1>>>>, @ann `@b.md` a@b.md",
        ),
        ("$1\n```\n@b.md\n```", "<<arg1>>\n```\n@b.md\n```"),
    ],
)
def test_claude(imports, body, template):
    front = "---\nargument-hint: [a] [b]\narguments: [issue]\nmodel: opus\n---\n"
    prompt = imports({"a.md": front + body}, "--from", "claude").get("a")
    assert prompt.user_prompt_template == template
    assert (prompt.model, prompt.meta["argument-hint"]) == ({"name": "opus"}, "[a] [b]")


def test_claude_appends_arguments_that_have_no_place(imports):
    imports({"a.md": "# Title\n---\nText\n---\nMore\n"}, "--from", "claude")
    assert imports.get("a").render().user == "# Title\n---\nText\n---\nMore"
    assert imports.get("a").render(args="x").user.endswith("More\n\nARGUMENTS: x")


def test_a_claude_folder_is_known_and_a_skill_is_one_scene(imports):
    files = {
        "commands/git/review.md": "---\nmodel: sonnet\n---\nReview",
        "skills/pdf/SKILL.md": "---\nname: pdf\n---\nRun ${CLAUDE_SKILL_DIR}/fill.py",
        "skills/pdf/references/forms.md": "Material",
        "CLAUDE.md": "Notes",
        "settings.json": "{}",
    }
    imports.folder = imports.folder / ".claude"
    assert sorted(imports(files).scenes()) == ["git/review", "pdf"]
    for words in ("forms.md", "${CLAUDE_SKILL_DIR} stays", "'sonnet' is kept as its tool spells"):
        assert words in imports.outcome.err
    for path in ("skills", "skills/pdf", "skills/pdf/SKILL.md"):
        outcome = imports.cli("import", imports.folder / path, "--db", imports.url, "--json")
        assert "pdf" in [each["scene"] for each in outcome.json["scenes"]]
    assert sorted(imports.scenes()) == ["git/review", "pdf"]


def test_a_colon_in_a_commands_description(imports):
    imports({"a.md": "---\ndescription: Review: style and bugs\n---\nGo"}, "--from", "gemini")
    assert imports.get("a").description == "Review: style and bugs"


def test_fabric(imports):
    files = {
        "sum/system.md": "Sum up in {{lang}}. $$x$$ {code}\r\n",
        "sum/user.md": "CONTENT:\n",
        "sum/README.md": "About",
        "inline/system.md": "Read {{input}} now",
    }
    imports(files, "--from", "fabric")
    assert imports.said("sum", lang="fr", input="I") == [
        ("system", "Sum up in fr. $$x$$ {code}"),
        ("user", "CONTENT:\nI"),
    ]
    assert imports.get("sum").meta == {"readme": "About"}
    assert imports.said("inline", input="I") == [("system", "Read I now")]


def test_github(imports):
    text = """name: Judge
model: openai/gpt-4o
model_parameters: {maxTokens: "5"}
responseFormat: json_schema
jsonSchema: '{"name": "verdict", "schema": {"type": "object"}}'
messages:
  - {role: system, content: Judge}
  - {role: assistant, content: "Ready\\n"}
  - {role: user, content: "{{input}}"}
evaluators: [{string: {contains: "{{expected}}"}}]
"""
    prompt = imports({"judge.prompt.yml": text}).get("judge")
    assert imports.said("judge", input="x") == [
        *[("system", "Judge"), ("assistant", "Ready\n"), ("user", "x")]
    ]
    assert prompt.model == {"name": "openai/gpt-4o", "max_tokens": 5}
    assert prompt.output_schema == {"type": "object"}
    assert list(prompt.meta) == ["name", "evaluators", "jsonSchema"]


@pytest.mark.parametrize(
    ("chosen", "name", "text", "message"),
    [
        ("gemini", "a.toml", "prompt = 'a\n", "This is not valid TOML"),
        ("gemini", "a.toml", "[tool]\nprompt = 'a'", "it has no 'prompt'"),
        ("gemini", "a.toml", "\nprompt = '''\nGo\n!{ls'''", "a.toml:4:1: !{ is never closed"),
        (
            "claude",
            "a.md",
            "Title\n---\ndescription: x\n---\ny",
            "a.md:2:1: This looks like front matter",
        ),
        ("claude", "a.md", "---\ndescription: x\n", "The front matter is never closed"),
        ("fabric", "a/system.md", "\n{{plugin:sys:os}}", "system.md:2: {{plugin:sys:os}} has no"),
        ("claude", "a.md", " \n", "This file is empty"),
        ("github", "a.prompt.yml", "name: x", "it has no 'messages'"),
        ("github", "a.yml", "messages: [{role: user, content: {a: b}}]", "content must be text"),
    ],
)
def test_refusals(imports, chosen, name, text, message):
    assert message in imports.refusal({name: text}, "--from", chosen)


def test_single_braces_read_as_str_format_does(imports):
    texts = ['Give {{"a": {{"b": {x}}}, "c": "{x}"}}', "It costs ${x}, or \\{x}.", 'No {{"a": 1}}']
    imports(
        {f"{at}.txt": text for at, text in enumerate(texts)}, "--from", "braces", "--single-braces"
    )
    for at, text in enumerate(texts):
        assert imports.said(str(at), x="X") == [("user", text.format(x="X"))]


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        ('{"a": {"b": {x}}} {x:.2f}', '{"a": {"b": X}} {x:.2f}', "str.format could not fill this"),
        ("{{x}} {x}", "X X", "{{x}} is a variable too"),
        ("{{x}} {{ x | upper }}", "X {{ x | upper }}", "{{ x | upper }} stays as text"),
        ("{{x}} {{First Name}}", "X {{First Name}}", "{{First Name}} stays as text"),
    ],
)
def test_doubtful_braces_get_a_warning(imports, text, expected, warning):
    imports({"a.txt": text}, "--from", "braces", "--single-braces")
    assert imports.said("a", x="X") == [("user", expected)]
    assert warning in imports.outcome.err


def test_single_braces_leave_no_field_behind(imports):
    text = 'Reply as {{"a": 1}}. {q} {json.dumps(x)} {} {p:.1f}'
    imports({"a.txt": text}, "--from", "braces", "--single-braces")
    said = imports.said("a", q=None, x_json="[]", arg0="A", p=2)
    assert said == [("user", 'Reply as {"a": 1}. None [] A 2.0')]
    assert "Pass x_json=json.dumps(x)" in imports.outcome.err
    assert "Pass arg0=args[0]" in imports.outcome.err
