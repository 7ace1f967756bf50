import json
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, SecretStr

from scenebook import MissingVariableError, TemplateError
from tests.template.scenes import compile_scene

Colour = Enum("Colour", {"RED": "red"})
Level = IntEnum("Level", {"HIGH": 3})
Mode = StrEnum("Mode", {"FAST": "fast"})
Pair = namedtuple("Pair", "left right")


@dataclass
class Tool:
    name: object
    _key: str = "hidden"


@dataclass(slots=True)
class Slotted:
    name: str


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    tags: set[str] = set()
    price: Decimal = Decimal("1.10")
    key: SecretStr = SecretStr("hidden")


class Table:
    """Like a data frame: it iterates over its headings, and has no truth value."""

    def __iter__(self):
        return iter(["heading"])

    def __len__(self):
        return 1

    def __contains__(self, item):
        return False

    def __bool__(self):
        raise ValueError("ambiguous")


class Array:
    __array__ = None

    def __init__(self, data):
        self._data = data

    def tolist(self):
        return self._data


def render(template, value):
    return compile_scene(template).render(x=value).user


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(2026, 1, 2), '"2026-01-02"'),
        (datetime(2026, 1, 2, 3, 4, tzinfo=UTC), '"2026-01-02T03:04:00+00:00"'),
        (timedelta(hours=1), '"PT1H"'),
        (UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
        (Decimal("1.10"), '"1.10"'),
        (PurePosixPath("a/b"), '"a/b"'),
        ([Colour.RED, Level.HIGH, Mode.FAST], '["red",3,"fast"]'),
        ({"b", "c", "a"}, '["a","b","c"]'),
        (frozenset({10, 9, 1.5}), "[1.5,9,10]"),
        ({"b": 1, "a": 2}.keys(), '["b","a"]'),
        ({"b": 2, "a": 1}.values(), "[2,1]"),
        ({"b": 2, "a": 1}.items(), '[["b",2],["a",1]]'),
        ([deque([1]), range(2), Pair(1, 2), (3,)], "[[1],[0,1],[1,2],[3]]"),
        ([MappingProxyType({"a": 1}), OrderedDict(b=2)], '[{"a":1},{"b":2}]'),
        ({2: "a", None: "b", date(2026, 1, 2): "c"}, '{"2":"a","null":"b","2026-01-02":"c"}'),
        ([2**70, -(2**70)], f"[{2**70},-{2**70}]"),
        ([float("nan"), float("inf"), None], "[null,null,null]"),
        ([Tool("a"), Slotted("b")], '[{"name":"a"},{"name":"b"}]'),
        (Tool({1: 2**70}), f'{{"name":{{"1":{2**70}}}}}'),
        (Order(tags=set("dcba")), '{"tags":["a","b","c","d"],"price":"1.10","key":"**********"}'),
        ([{"n": n} for n in range(257)], "[" + ",".join(f'{{"n":{n}}}' for n in range(257)) + "]"),
        ([Array([1, 2]), Array(3)], "[[1,2],3]"),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_a_value_becomes_json(value, expected, large, monkeypatch):
    if large:
        monkeypatch.setattr("scenebook.template.values._is_small", lambda value: False)
    assert render("<<x|compact>>", value) == expected
    assert render("<<x>>", value) == json.dumps(json.loads(expected), indent=2)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(date(2026, 1, 2), "2026-01-02"), (Colour.RED, "red"), ('"a"', '"a"'), (None, ""), (1, "1")],
)
def test_the_text_filter_adds_no_quotes(value, expected):
    assert render("<<x|text>>", value) == expected


def test_a_string_enum_is_its_text():
    assert render("<<x>>", Mode.FAST) == "fast"


def test_a_long_text_is_the_same_json_in_pieces():
    value = {"text": '"\\\n\x01\x7f東' * 400_000}
    assert json.loads(render("<<x>>", value)) == value


def test_backslashes_survive_inside_an_object():
    value = {"path": r"C:\users\new \1"}
    assert json.loads(render("<<x>>", value)) == value


@pytest.mark.parametrize("template", ["<<x>>", "<<x|json>>", "<<x|untrusted>>"])
@pytest.mark.parametrize(
    "value",
    [
        *(object(), [object()], {object(): 1}, print, Tool, Order, ValueError("x"), b"\xff"),
        *(iter([1]), [(n for n in [1])], cycle(), {1: "a", "1": "b"}, ["\ud800"], Table()),
        Order(extra=object()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_json_is_an_error_naming_the_variable(template, value):
    with pytest.raises(TemplateError, match=r"Scene 'main@1'.*column 1: The value of 'x'"):
        render(template, value)


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("x.name", Tool("a"), "a"),
        ("x.name", Slotted("a"), "a"),
        ("x.name", SimpleNamespace(name="a"), "a"),
        ("x.note", Order(note="a"), "a"),
        ("x.right", Pair("a", "b"), "b"),
        ("x.0", Pair("a", "b"), "a"),
        ("x.year", date(2026, 1, 2), "2026"),
        ("x.name", Colour.RED, "RED"),
    ],
)
def test_a_dot_reads_stored_data(path, value, expected):
    assert render(f"<<{path}>>", value) == expected


def test_a_dot_runs_nothing():
    calls = []

    class Account:
        @property
        def balance(self):
            calls.append("property")

        def close(self):
            calls.append("method")

        def __getattr__(self, name):
            calls.append(name)
            raise AttributeError(name)

    for step, fault in [("balance", "is a property"), ("close", "is code"), ("_x", "private")]:
        with pytest.raises(TemplateError, match=fault):
            render(f"<<x.{step}>>", Account())
    for value in (Account(), defaultdict(lambda: calls.append("factory"))):
        with pytest.raises(MissingVariableError):
            render("<<x.other>>", value)
    assert calls == []


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("x.gi_frame.f_globals", (n for n in [1])),
        ("x.json.decoder", {"json": json}),
        ("x.module.scanner", SimpleNamespace(module=json)),
        ("x.mro", Tool),
    ],
)
def test_a_dot_does_not_lead_into_code(path, value):
    with pytest.raises(TemplateError, match="is code, not data"):
        render(f"<<{path}>>", value)


@pytest.mark.parametrize("items", [{"b", "a"}, ("a", "b"), {"a": 0, "b": 0}.keys(), Array([*"ab"])])
def test_a_loop_takes_what_is_like_a_list(items):
    prompt = compile_scene("<<#for i in x>><<i>><<#end>>", variables={"x": {"type": "array"}})
    assert prompt.render(x=items).user == "ab"


@pytest.mark.parametrize(
    ("template", "value", "fault"),
    [
        ("<<#for i in x>><<#end>>", iter("ab"), "can be read only once"),
        ("<<#for i in x>><<#end>>", Table(), "must be a list"),
    ],
)
def test_a_block_refuses_a_value_that_it_would_misread(template, value, fault):
    with pytest.raises(TemplateError, match=fault):
        render(template, value)


def test_an_enum_compares_by_its_value():
    assert render('<<#if x == "red">>yes<<#end>>', Colour.RED) == "yes"


def test_a_misspelt_value_gives_one_error_with_both_names():
    with pytest.raises(KeyError) as raised:
        compile_scene("<<question>>").render(qestion="?")
    assert str(raised.value).startswith(
        "Scene 'main@1' is missing 'question'. Given but not used: 'qestion'."
    )


def test_partial_fills_values_and_leaves_the_original():
    prompt = compile_scene("<<brand>>: <<q>>", variables={"brand": {"type": "string"}})
    filled = prompt.partial(brand="<<q>>")
    assert list(filled.variables) == ["q"]
    assert filled.render(q="a").user == "<<q>>: a"
    assert filled.render(q="a", brand="b").user == "b: a"
    assert (filled.ref, filled.digest) == (prompt.ref, prompt.digest)
    with pytest.raises(MissingVariableError, match="'brand'"):
        prompt.render(q="a")
    with pytest.raises(TemplateError, match="declared as string"):
        prompt.partial(brand=1)


def test_the_digest_follows_includes():
    first, again, changed = (
        compile_scene("<<#include part>>", scenes={"part": text}).digest for text in "aab"
    )
    assert first == again != changed


def test_a_result_cannot_be_changed():
    history = [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
    rendered = compile_scene("<<#messages h>>", model={"stop": ["x"]}).render(h=history)
    rendered.messages[0]["content"].clear()
    rendered.model["stop"].clear()
    history[0]["content"][0]["text"] = "changed"
    assert rendered.messages == [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
    assert rendered.model == {"stop": ["x"]}
    for name in ("user", "model", "output_schema", "other"):
        with pytest.raises(AttributeError):
            setattr(rendered, name, None)


def test_a_list_that_keeps_coming_back_is_measured_again_once_it_changes():
    prompt, tools = compile_scene("<<x|compact>>"), [{"n": 1}]
    for _ in range(20):
        assert prompt.render(x=tools).user == '[{"n":1}]'
    tools[0]["n"] = True
    assert prompt.render(x=tools).user == '[{"n":true}]'
    tools[0]["n"] = ["x" * 1_000_000] * 70
    with pytest.raises(TemplateError, match="64 MB"):
        prompt.render(x=tools)


def test_a_render_keeps_nothing_of_its_values():
    prompt, secret = compile_scene("<<x>>"), "".join(["a user's ", "own words"])
    tools = [{"n": secret}]
    holders = sys.getrefcount(secret)
    for _ in range(300):
        prompt.render(x=tools)
    assert sys.getrefcount(secret) == holders


def test_render_system_asks_only_for_its_own_variables():
    scenes = {
        "rules": "Be <<tone>>.",
        "ask": {"user_prompt_template": "<<q>>", "variables": {"tone": {"required": True}}},
    }
    prompt = compile_scene("<<#include ask>>", "<<brand>>: <<#include rules>>", scenes=scenes)
    assert prompt.partial(brand="Acme").render_system(tone="kind") == "Acme: Be kind."
    with pytest.raises(MissingVariableError, match="'main@1' is missing 'tone'"):
        prompt.render_system(brand="Acme")
    assert compile_scene("<<q>>").render_system() == ""
