"""A value in a command is one argument of plain text, or the command is refused."""

import subprocess
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import InjectionError, Workspace
from tests.context.scenes import git, scene, shell, write

VALUES = [
    *("; touch x", "$(touch x)", "`touch x`", "'; touch x; '", '"; touch x; "', "a\ntouch x\n"),
    *("$$", "$HOME", "*", "~", "{a,b}", "\\", "a  b", "", "-n", "> x", "a[$(touch x)]", "東京"),
]
PLACES = [
    ("printf '[%s]' {{args}}", "[@]"),
    ('printf "[%s]" "{{args}}"', "[@]"),
    ("printf '[%s]' '{{args}}'", "[@]"),
    ("printf '[%s]' $'{{args}}'", "[@]"),
    ("printf '[%s]' a{{args}}b 'c {{args}} d' \"e {{args}} f\"", "[a@b][c @ d][e @ f]"),
    ("printf '[%s]' $'\\t{{args}}\\'' '\\{{args}}' \"\\\\{{args}}\"", "[\t@'][\\@][\\@]"),
    ("printf '[%s]' \"it's {{args}}\" '\"{{args}}' {{args}}{{args}}", "[it's @][\"@][@@]"),
    ("printf %s \"$(printf '[%s]' {{args}})\"", "[@]"),
    ("printf %s \"`printf '[%s]' '{{args}}'`\"", "[@]"),
    ("cat <(printf '[%s]' {{args}}) | cat", "[@]"),
    ("env printf '[%s]' {{args}}", "[@]"),
    ("f() { printf '[%s]' {{args}}; }; set -- a; IFS=a; f b", "[@]"),
    ('sh -c \'printf "[%s]" "$1"\' sh {{args}}', "[@]"),
]


@pytest.mark.parametrize(("command", "expected"), PLACES)
def test_a_value_arrives_as_one_plain_argument(root, command, expected):
    write(root, {"file": ""})
    for value in VALUES:
        assert shell(command, root, value, approve_all=True) == expected.replace("@", value)
    assert [path.name for path in root.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("arguments", "values", "expected"),
    [
        ("<<a>> <<b>>", {"a": Path("x y/z"), "b": date(2026, 1, 2)}, "[x y/z][2026-01-02]"),
        ("<<a>> <<a|json>>", {"a": Path('x"')}, '[x"]["x\\""]'),
        ("<<a>> <<b>>", {"a": '"x"', "b": 0}, '["x"][0]'),
        ("x <<a>> <<b>> y", {"a": None}, "[x][y]"),
        ("x <<a>> <<b>> y", {"a": ""}, "[x][][y]"),
        ("x '<<a>>' y", {}, "[x][][y]"),
        ("x <<a>> -- <<b>>", {"b": "-y"}, "[x][][--][-y]"),
    ],
)
def test_typed_values_are_bare_and_absent_ones_move_no_other(root, arguments, values, expected):
    text = f"<<#shell printf '[%s]' {arguments} >>"
    prompt = scene(text, Workspace(root, allow=["printf"]))
    assert prompt.render(**{"a": None, "b": None, **values}).user == expected


def test_git_diff_takes_a_revision_or_none(root):
    write(root, {"f": "old\n"})
    for step in ("init", "add f", "commit -m first"):
        git(root, *step.split())
    write(root, {"f": "new\n"})
    prompt = scene("!{git diff {{args}}}", Workspace(root, allow=["git diff"]), "command")
    for values in ({}, {"args": "HEAD"}):
        assert prompt.render(**values).user.endswith("-old\n+new")


def test_a_path_object_names_a_file(root):
    write(root, {"f": "text"})
    prompt = scene("<<#file <<path>>>>", Workspace(root, strict=True))
    assert prompt.render(path=Path("f")).user == prompt.render(path=root / "f").user == "text"


@given(
    st.sampled_from(PLACES),
    st.text(
        st.sampled_from("'\"\\$`\n !(){}\x01\x7f") | st.characters(codec="utf-8", min_codepoint=1)
    ),
)
def test_the_command_shown_for_approval_means_what_runs(tmp_path_factory, place, value):
    command, expected = place
    root = tmp_path_factory.getbasetemp()
    shown = []
    output = shell(command, root, value, confirm=lambda commands: not shown.extend(commands))
    assert output == expected.replace("@", value)
    if "`" not in command and not {"\x01", "\x7f"} & set(value):
        typed = subprocess.run(["bash", "-c", shown[0]], cwd=root, capture_output=True, check=True)
        assert typed.stdout.decode() == output


@pytest.mark.parametrize(
    ("command", "place"),
    [
        ("{{args}}", "as the program"),
        ("./bin/{{args}} a", "as the program"),
        ("echo $({{args}})", "as the program"),
        ("env A=b nice -n 1 timeout 5 {{args}}", "as the program"),
        ("echo a | xargs {{args}}", "as the program"),
        ("find . -exec {{args}} \\;", "as the program"),
        ("bash {{args}}", "in the code that bash runs"),
        (". {{args}}", "in the code that . runs"),
        ("eval echo {{args}}", "in the code that eval runs"),
        ("sh -c 'echo {{args}}'", "in the code that sh runs"),
        ('command /bin/bash -ec "echo {{args}}"', "in the code that /bin/bash runs"),
        ("python3 -c 'print(\"{{args}}\")'", "in the code or options of python3"),
        ("python3.11 -W ignore -c {{args}}", "in the code or options"),
        ("perl -e 1 -e {{args}}", "in the code or options"),
        ("awk -F , '/{{args}}/' f", "in the code or options"),
        ("sed -n 's/{{args}}/b/p' f", "in the code or options"),
        ("sqlite3 a.db 'select {{args}}'", "in an argument of sqlite3"),
        ("echo {{args}} | sh", "beside a sh that reads commands from its input"),
        ("echo {{args}} | python3", "beside 'python3'"),
        ("echo {{args}} | xargs sh -c", "beside"),
        ("source <(echo {{args}})", "in the code that source runs"),
        ('eval "$(echo {{args}})"', "in the code that eval runs"),
        ("echo {{args}}; echo $((_))", "beside"),
        ("trap {{args}} EXIT", "beside"),
        ("git -c {{args}} status", "beside"),
        ("printf -v {{args}} a", "beside"),
        ("test -v {{args}}", "beside"),
        ("read {{args}}", "beside"),
        ("env A={{args}} true", "in an assignment"),
        ("cat <<EOF\n{{args}}\nEOF", "outside the arguments"),
        ("cat <<'EOF'\n{{args}}\nEOF", "outside the arguments"),
        ("cat <<< {{args}}", "outside the arguments"),
        ("echo $(( {{args}} + 1 ))", "outside the arguments"),
        ("(( {{args}} ))", "(outside the arguments|as the program)"),
        ("[[ {{args}} -eq 1 ]]", "outside the arguments"),
        ("echo ${a:-{{args}}}", "outside the arguments"),
        ("A={{args}} true", "outside the arguments"),
        ("echo a > {{args}}", "outside the arguments"),
        ("echo a # {{args}}", "outside the arguments"),
        ("echo ${{args}}", "outside the arguments"),
        ("echo \\{{args}}", "outside the arguments"),
        ('echo "\\{{args}}"', "outside the arguments"),
        ("echo '{{args}}", ""),
    ],
)
def test_a_value_is_refused_where_it_could_be_more_than_text(root, command, place):
    with pytest.raises(InjectionError, match=f"A value stands {place}") as caught:
        shell(command, root, "touch x", approve_all=True)
    assert "scenebook" not in str(caught.value)
    assert not list(root.iterdir())


@pytest.mark.parametrize(
    ("command", "value", "expected"),
    [
        ("sed -n '{{args}}p' f", "2", "two"),
        ("sed -n 1p {{args}}", "f", "one"),
        ("awk -v a={{args}} 'BEGIN { print a }'", "b c", "b c"),
        ("python3 -c 'import sys; print(sys.argv[1:])' {{args}}", "-c d", "['-c d']"),
        ("sh script {{args}}", "a; b", "a; b"),
        ("find . -name {{args}} -exec cat {} +", "f*", "one\ntwo"),
        ("test -f {{args}} && [ {{args}} = f ] && echo found", "f", "found"),
        ("[ -f f ] && grep -l {{args}} * | xargs cat", "two", "one\ntwo"),
    ],
)
def test_a_value_may_be_the_data_of_a_program_that_also_takes_code(root, command, value, expected):
    write(root, {"f": "one\ntwo\n", "script": 'echo "$1"'})
    assert shell(command, root, value, approve_all=True) == expected


@pytest.mark.parametrize("command", ["sort {{args}} f", "sort -{{args}} f", "sort ''{{args}} f"])
def test_allow_does_not_cover_a_value_that_becomes_an_option(root, command):
    with pytest.raises(
        InjectionError, match=r"read as an option \(write -- before.*--end-of-options"
    ):
        shell(command, root, "-ox", allow=["sort"])


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("cat -- {{args}}", "-f"),
        ("head -{{args}} ./-f", "1"),
        ("grep --regexp={{args}} ./-f", "-a"),
    ],
)
def test_allow_covers_a_dash_that_is_no_option(root, command, value):
    write(root, {"-f": "-a"})
    assert shell(command, root, value, allow=["cat", "head", "grep"]) == "-a"


@pytest.mark.parametrize(
    ("command", "value", "message"),
    [
        ("find . {{args}}", "-print", "where find would read it as an action"),
        ("sed -n 1p {{args}}", "-ep", "in the code or options of sed"),
        ("echo {{args}}", "a\0b", "NUL character"),
        ("echo {{args}}", "a" * 200_000, "A value is over the limit of 100 KB"),
        ("echo " + "a" * 4096, "", "The command is over the limit of 4 KB"),
        ("echo " + "{{args}}" * 101, "", "more than 100 placeholders"),
    ],
    ids=lambda each: each[:20],
)
def test_unusable_values_are_named(root, command, value, message):
    with pytest.raises(InjectionError, match=message):
        shell(command, root, value, approve_all=True)


@pytest.mark.parametrize(
    ("syntax", "template"),
    [
        ("command", "{{args}}|@{f}|!{cat f}|!{echo {{args}}}"),
        ("angle", "<<args>>|<<#file f>>|<<#shell cat f>>|<<#shell echo <<args>>>>"),
    ],
)
def test_only_the_template_can_ask_for_an_injection(root, syntax, template):
    text = "!{touch x} @{f} {{args}} <<#shell touch x>> <<#file f>> <<args>>"
    write(root, {"f": text})
    rendered = scene(template, Workspace(root, approve_all=True), syntax).render(args=text)
    assert rendered.user.split("|") == [text] * 4
    assert not (root / "x").exists()
