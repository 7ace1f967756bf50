import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import ScenebookError
from scenebook.llm import Case, load_cases

EXPECTED = [
    Case("hello", {"name": "Ann, 东京"}, {"contains": ["Ann"], "equals": {"mood.now": "good"}}),
    Case("case 2", {"name": "no"}, {"regex": ["^Hi"]}),
]
YAML = """\
- name: hello
  variables: {name: "Ann, 东京"}
  expect: {contains: [Ann], equals: {mood.now: good}}
- variables: {name: no}
  expect: {regex: [^Hi]}
"""
JSONL = """\
{"name": "hello", "variables": {"name": "Ann, 东京"}, \
"expect": {"contains": ["Ann"], "equals": {"mood.now": "good"}}}

{"Variables": {"name": "no"}, "Expect": {"Regex": ["^Hi"]}}
"""
CSV = """\
case,name,expect.contains,expect.equals.mood.now,expect.regex
hello,"Ann, 东京",Ann,good,
,no,,,^Hi
"""


def separated(by):
    return CSV.replace(",", by).replace(f"Ann{by} ", "Ann, ")


@pytest.fixture
def load(tmp_path):
    def load(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return load_cases(tmp_path / name)

    return load


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", YAML),
        ("a.YML", f"shared: {{}}\ncases:\n{YAML}"),
        ("a.jsonl", JSONL),
        ("a.json", f"[{JSONL.replace(chr(10) * 2, ',')}]"),
        ("a.csv", CSV),
        ("a.csv", separated(";")),
        ("a.tsv", separated("\t")),
        ("a.csv", f"Greetings, second round\n\n{CSV},,,,\n"),
        ("a.csv", f"sep=;\n{separated(';')}"),
        ("a.csv", CSV.replace("case,", "Case, ").replace("expect.contains", "EXPECT.Contains")),
        ("a.csv", CSV.replace("\n", ",\n")),
    ],
)
def test_every_format_gives_the_same_cases(load, saved, name, text):
    assert load(name, saved(text)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "", "a file that ends in .yaml"),
        ("a.yaml", "", "holds no cases"),
        ("a.csv", "case,q\n", "holds no cases"),
        ("a.yaml", "tests: []", "must be a list of cases"),
        ("a.yaml", "- hello", "Case 1 must be a mapping"),
        ("a.yaml", "- {vars: {}}", "unknown key 'vars'"),
        ("a.yaml", "- {expect: Hi}", "`expect` must be a mapping"),
        ("a.yaml", "- {expect: {contain: a}}", "Did you mean 'contains'"),
        ("a.yaml", "- {expect: {contains: 1.50}}", "Put it in quotes"),
        ("a.yaml", "- {where: {model: 4.1}}", "`where.model` takes text"),
        ("a.yaml", "- {where: {beta: [{a: b}]}}", "`where.beta` takes text"),
        ("a.yaml", "- {expect: {contains: ''}}", "checks nothing"),
        ("a.yaml", "- {expect: {equals: {}}}", "`equals` takes text"),
        ("a.yaml", "- {expect: {regex: '('}}", "not a regular expression"),
        ("a.yaml", "- {expect: {schema: {type: object}}}", "`schema` is true or false"),
        ("a.yaml", "- {expect: {equals: {'a..b': 1}}}", "'a..b' is not a path"),
        ("a.yaml", "- {name: a}\n- {name: a}", "Two cases are named 'a'"),
        ("a.jsonl", '{}\n\n{"name": }', "a.jsonl:3:10: This is not JSON"),
        ("a.jsonl", '{"name": 1, "name": 2}', "a.jsonl:1: The key 'name' is repeated"),
        ("a.csv", "case,q\n\na,b,c", "a.csv:3: This row has a cell with no column name"),
        ("a.csv", "case,q,expect.regex\na,b", "a.csv:2: This row has fewer cells"),
        ("a.csv", 'case,q\na,"b\nc,d', "a.csv:2: A cell in this row has a stray"),
        ("a.csv", "case,q,q\na,b,c", "'q' is repeated"),
        ("a.csv", "q,expect.has\na,b", "'expect.has' is no expectation"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(load, name, text, words):
    with pytest.raises(ScenebookError) as caught:
        load(name, text)
    assert name in str(caught.value)
    assert words in str(caught.value)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0")))
def test_any_value_arrives_as_it_was_saved(tmp_path_factory, value):
    folder = tmp_path_factory.getbasetemp()
    table = io.StringIO()
    # Bare spaces after a separator are layout, as in a table typed by hand.
    quoting = csv.QUOTE_ALL if value.startswith(" ") else csv.QUOTE_MINIMAL
    csv.writer(table, quoting=quoting).writerows([["case", "q"], ["a", value]])
    line = json.dumps({"name": "a", "variables": {"q": value}}, ensure_ascii=False)
    for name, text in (("any.csv", table.getvalue()), ("any.jsonl", line)):
        (folder / name).write_bytes(text.encode())
        assert load_cases(folder / name) == [Case("a", {"q": value})]
