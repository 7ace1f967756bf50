"""The values of `--vars` and of a case reach the scene as their writer meant them."""

import copy
import textwrap

import pytest

from scenebook import Registry
from scenebook.features.evaluation import cases
from scenebook.llm import load_cases
from tests.support import publish, write_files

VIP = "<<#if user.vip>>VIP<<#else>>plain<<#end>>"


@pytest.fixture(params=["--vars", "a case"])
def rendered(request, sqlite_url, cli, tmp_path):
    def render(template, values, ending="yaml"):
        with Registry(sqlite_url) as prompts:
            publish(prompts, "vip", VIP)
            publish(prompts, "s", template)
            prompt = prompts.get("s")
        file = tmp_path / f"values.{ending}"
        if request.param == "--vars":
            write_files(tmp_path, {file.name: values})
            return cli("render", "s", "--vars", file, "--db", sqlite_url).out.splitlines()[-1]
        in_yaml = "- variables:\n" + textwrap.indent(values, "    ")
        in_json = f'[{{"variables": {values}}}]'
        write_files(tmp_path, {file.name: in_yaml if ending == "yaml" else in_json})
        (case,) = copy.deepcopy(load_cases(file))
        return prompt.render(**cases.values(case, prompt)).text

    return render


@pytest.mark.parametrize(
    ("template", "values", "expected"),
    [
        (VIP, "user: {vip: no}", "plain"),
        (VIP, "user: {vip: Yes}", "VIP"),
        (VIP, "user: {vip: 'no'}", "VIP"),
        (
            "<<#for user in users>><<#include vip>> <<#end>>.",
            "users: [{vip: OFF}, {vip: on}]",
            "plain VIP .",
        ),
        (
            "<<#if user.vip == false>>plain<<#end>> <<user.lang>>",
            "user: {vip: no, lang: no}",
            "plain no",
        ),
        ("<<#if user.lang>>In <<user.lang>><<#end>>", "user: {lang: no}", "In no"),
        (
            "<<v>> <<app.v>> <<n>> <<phone>>",
            "v: 1.10\napp: {v: 2.50}\nn: 1e3\nphone: +4930",
            "1.10 2.50 1e3 +4930",
        ),
        ("<<app|compact>>", "app: {v: [1.10, 0.5], lang: no}", '{"v":[1.10,0.5],"lang":"no"}'),
        ('<<#if v == 1.1>><<v|format:".3f">><<#end>>', "v: 1.10", "1.100"),
    ],
)
def test_yaml(rendered, template, values, expected):
    assert rendered(template, values) == expected


def test_json(rendered):
    assert rendered("<<app.v>>", '{"app": {"v": 1.10}}', "json") == "1.10"
