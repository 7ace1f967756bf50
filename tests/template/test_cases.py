"""Runs the language's cases, which are data: every file of cases/ is picked up.

A case has a `template` (the user text), and may have `system`, `syntax`, `variables`, `scenes` and
`aliases` to include, and `values`. It expects one or more of: `user`; `messages`, as pairs of role
and content; `required` and `optional` names; `missing` names; an `error`, with `at` as line:column.
"""

from pathlib import Path

import pytest
import yaml

from scenebook import MissingVariableError, TemplateError
from tests.template.scenes import compile_scene

GIVEN = {"system", "syntax", "variables", "scenes", "aliases"}
EXPECTED = {"user", "messages", "required", "optional", "missing", "error", "at"}
CASES = [
    pytest.param(case, id=f"{path.stem}: {name}")
    for path in sorted((Path(__file__).parent / "cases").glob("*.yaml"))
    for name, case in yaml.safe_load(path.read_text(encoding="utf-8")).items()
]


def compiled(case):
    return compile_scene(case["template"], **{key: case[key] for key in case.keys() & GIVEN})


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    assert case.keys() & EXPECTED
    assert case.keys() <= GIVEN | EXPECTED | {"template", "values"}
    values = case.get("values", {})
    if "error" in case:
        with pytest.raises(TemplateError) as raised:
            compiled(case).render(**values)
        assert case["error"] in str(raised.value)
        assert raised.value.scene
        if "at" in case:
            assert f"{raised.value.line}:{raised.value.column}" == case["at"]
        return
    prompt = compiled(case)
    for key in case.keys() & {"required", "optional"}:
        variables = prompt.variables.values()
        assert [v.name for v in variables if v.required == (key == "required")] == case[key]
    if "missing" in case:
        with pytest.raises(MissingVariableError) as raised:
            prompt.render(**values)
        assert raised.value.names == case["missing"]
    if "user" in case:
        assert prompt.render(**values).user == case["user"]
    if "messages" in case:
        messages = prompt.render(**values).messages
        assert [[each["role"], each["content"]] for each in messages] == case["messages"]
