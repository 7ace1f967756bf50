import json

import pytest

from scenebook import ReplyError, TemplateError
from scenebook.prompts.schemas import check_schema
from tests.template.scenes import compile_scene

DRAFT = "http://json-schema.org/draft-0{}/schema#".format
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"items": {"$ref": "#"}, "type": "array"}, [[[]]], [[1]]),
        ({"$ref": "#/definitions/n", "definitions": {"n": {"type": "array"}}}, [], {}),
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "array"}}}, [], {}),
        ({"$id": "urn:a", "$ref": "urn:b", "$defs": {"b": {"$id": "urn:b", "const": 1}}}, 1, 2),
        ({"properties": {"$ref": {"const": {"$ref": "x"}}}}, {"$ref": {"$ref": "x"}}, {"$ref": 1}),
        ({"$schema": DRAFT(7), "items": [{"type": "null"}]}, [None, 1], [1]),
        ({"$schema": DRAFT(4), "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"properties": {"a": False}}, {}, {"a": 1}),
    ],
)
def test_a_sound_schema_is_accepted_and_applied(schema, good, bad):
    check_schema(json.dumps(schema))
    rendered = compile_scene("x", output_schema=schema).render()
    assert rendered.parse(json.dumps(good)) == good
    with pytest.raises(ReplyError):
        rendered.parse(json.dumps(bad))


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ({"properties": {"a": {"type": "str"}}}, "at $.properties.a.type"),
        ({"required": "a"}, "at $.required"),
        ({"pattern": "("}, "at $.pattern"),
        ({"pattern": "a{99999999999999999999}"}, "cannot be read"),
        ({"$schema": DRAFT(4), "patternProperties": {"(": {}}}, "cannot be read"),
        ({"$schema": []}, '$["$schema"]'),
        ({"$schema": DRAFT(3)}, "draft 3"),
        ({"items": {"$ref": "#/$defs/absent"}}, "leads to nothing"),
        ({"$defs": {"unused": {"$ref": "other.json"}}}, "leads to nothing"),
        ({"$ref": "#/required/a", "required": ["a"]}, "leads to nothing"),
        ({"$ref": "#/required", "required": ["a"]}, "not a JSON Schema"),
        ({"$ref": "#/x", "x": {"type": 1}}, "not a JSON Schema"),
        ({"$ref": "#"}, "back to itself"),
        ({"$defs": {"a": {"anyOf": [{"not": {"$ref": "#/$defs/a"}}]}}}, "back to itself"),
        ({"$defs": {**DOUBLING, "d40": {}}}, "over 10,000 schemas"),
        (json.loads('{"not":' * 400 + "{}" + "}" * 400), "nests too deep"),
    ],
)
def test_an_unusable_schema_is_refused(schema, fault):
    with pytest.raises(TemplateError) as raised:
        check_schema(json.dumps(schema))
    assert fault in str(raised.value)
    assert raised.value.field == "output_schema"


def test_a_reference_reaches_neither_network_nor_disk(loopback, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    for schema in [
        {"$ref": loopback.url},
        {"$dynamicRef": loopback.url},
        {"$ref": file.as_uri()},
        {"$id": f"{loopback.url}/root.json", "items": {"$ref": "part.json"}},
        {"$ref": "#/hidden", "hidden": {"$ref": loopback.url}},
    ]:
        # Not checked beforehand, as when the row was written in SQL.
        rendered = compile_scene("x", output_schema=schema).render()
        with pytest.raises(TemplateError, match=r"'main@1', output_schema.*Nothing is fetched"):
            rendered.parse("[1]")
    assert compile_scene("x", output_schema={"$schema": loopback.url}).render().parse("1") == 1
    assert loopback.requests == []
