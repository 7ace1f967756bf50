"""Checks as people write them: Python functions, tool calls and regular expressions."""

import csv
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import ScenebookError
from scenebook.features.evaluation import regex_checks
from scenebook.files.csv_rows import read_rows
from scenebook.llm import Case, Client, evaluate, load_cases
from tests.llm.scenes import prompt
from tests.llm.server import Raw
from tests.support import write_files

pytestmark = pytest.mark.usefixtures("model_server")


def failures(cases):
    [score] = evaluate([prompt()], cases, Client(), concurrency=1).scores
    return [list(each.failures) for each in score.outcomes]


@pytest.mark.parametrize(
    "source",
    [
        "from helpers import WORD\ndef check(reply, variables): return reply == WORD",
        "from .helpers import WORD\ndef check(reply, variables): return reply == WORD",
        "def check(reply):\n    import helpers\n    return reply == helpers.WORD",
        "from my_shop.rules import is_yes as check",
        "async def check(reply, variables): return reply == 'yes'",
        "import asyncio\ndef check(reply): return asyncio.run(asyncio.sleep(0, reply == 'yes'))",
        "def check(reply):\n    assert reply == 'yes', 'not yes'",
        "import re\ndef check(reply): return re.search('^y', reply)",
        "def check(reply, word='yes'): return reply == word, 'another word'",
        "def check(reply, **_): return {'pass': reply == 'yes', 'reason': 'another word'}",
        "import numpy\ndef check(reply): return numpy.bool_(reply == 'yes')",
    ],
)
def test_a_python_check_works_as_it_is_usually_written(model_server, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    files = {
        "my_shop/rules.py": "def is_yes(reply): return reply == 'yes'",
        "cases/helpers.py": "WORD = 'yes'",
        "cases/checks.py": source,
        "cases/greet.csv": "case,expect.python\na,checks.py:check\nb,checks.py:check",
    }
    write_files(tmp_path, files)
    path = list(sys.path)
    model_server.script("yes", "no")
    passed, failed = failures(load_cases("cases", allow_python=True))
    assert (passed, len(failed), sys.path) == ([], 1, path)


def test_two_folders_keep_their_own_helpers(model_server, tmp_path):
    for word in ("a", "b"):
        check = "def check(reply):\n    from helpers import WORD\n    return reply == WORD"
        case = f"- {{name: {word}, scene: greet, expect: {{python: 'checks:check'}}}}"
        write_files(tmp_path / word, {"helpers.py": f"WORD = {word!r}", "checks.py": check})
        write_files(tmp_path / word, {"c.yaml": case})
    model_server.script("a", "b")
    assert failures(load_cases(tmp_path, allow_python=True)) == [[], []]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def check(reply, variables, context): return True", "must take the reply"),
        ("def check(): return True", "must take the reply"),
        ("def check(reply):\n    len(reply) < 400", "neither returns nor asserts"),
        ("def check(reply):\n    yield True", "yields"),
        ("import no_such_module", "No module named 'no_such_module'"),
    ],
)
def test_a_python_check_that_cannot_work_is_refused_when_it_is_loaded(tmp_path, source, words):
    write_files(tmp_path, {"checks.py": source, "c.yaml": "- expect: {python: 'checks.py:check'}"})
    with pytest.raises(ScenebookError, match=words):
        load_cases(tmp_path / "c.yaml", allow_python=True)


@pytest.mark.parametrize("text", [None, "Let me look that up."])
@pytest.mark.parametrize(
    ("path", "wanted", "found"),
    [
        ("tool_calls[0].arguments.id", 7, []),
        ("tool_calls[*].arguments", [{"id": 7}], []),
        ("tool_calls[0].arguments", '{"id": 7}', []),
        ("tool_calls[0].arguments.id", 8, ["tool_calls[0].arguments.id is 7, not 8"]),
    ],
)
def test_a_path_reaches_into_a_tool_calls_arguments(model_server, text, path, wanted, found):
    call = {"id": "1", "type": "function", "function": {"name": "order", "arguments": '{"id": 7}'}}
    choice = {"message": {"content": text, "tool_calls": [call]}, "finish_reason": "tool_calls"}
    model_server.script(Raw(json.dumps({"model": "m", "choices": [choice]}), "application/json"))
    assert failures([Case("a", expect={"equals": {path: wanted}})]) == [found]


@pytest.mark.parametrize(
    ("pattern", "reply", "words"),
    [
        (r"^(\w+\s?)+$", "Unfortunately your parcel was delayed by international customs.", ""),
        (r"^(a|aa)+$", "a" * 80 + ".", "took over"),
    ],
)
def test_a_pattern_that_backtracks_fails_its_case(model_server, monkeypatch, pattern, reply, words):
    monkeypatch.setattr(regex_checks, "_SECONDS", 0.05)
    model_server.script(reply)
    [[failure]] = failures([Case("a", expect={"regex": pattern})])
    assert pattern in failure and words in failure


@pytest.mark.parametrize("pattern", ["a{999999999}", "((a{100}){100}){100}", "(?x)(a{999}) {999}"])
def test_a_pattern_that_would_fill_the_memory_is_refused(pattern):
    with pytest.raises(ScenebookError, match="repeats more than"):
        Case("a", expect={"regex": pattern})
    Case("a", expect={"regex": r"^.{200,4000}[{(]\w{8}-\w{4}-\w{4}-\w{4}-\w{12}\{99999\}"})


def test_a_table_may_have_a_long_cell_and_a_space_after_a_quote(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "c.csv").write_text(f'case,text,expect.contains\n"a, b" ,"{"x" * 2 * limit}" ,x')
    [case] = load_cases(tmp_path / "c.csv")
    assert (case.name, len(case.variables["text"])) == ("a, b", 2 * limit)
    assert csv.field_size_limit() == limit


class _Lines(list):
    write = list.append


@given(
    st.lists(st.lists(st.text('a ,;"\t\né', max_size=6), min_size=1, max_size=4), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_rows_are_read_as_pythons_csv_writes_them(rows, separator, quoting):
    lines = _Lines()
    csv.writer(lines, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    found = list(read_rows("".join(lines), separator, "a.csv"))
    assert [row.cells for row in found] == rows
    assert [row.line for row in found] == [
        1 + "".join(lines[:number]).count("\n") for number in range(len(rows))
    ]
