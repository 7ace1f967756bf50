"""Translated Jinja gives the bytes that Jinja2 gives, or is refused."""

from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import DictLoader, Environment, UndefinedError

from scenebook import ScenebookError
from scenebook.files.folders import entries_of
from scenebook.formats.core.source import ImportSource, Options
from scenebook.formats.core.templates import MessageTemplate, scene_and_call
from scenebook.prompts.linker import Linker
from scenebook.prompts.source import Entries


class Worded:
    def __str__(self):
        return " two\nLines "


class Letter(Enum):
    A = "a"
    ONE = 1


class Word(str, Enum):  # noqa: UP042 (unlike a StrEnum, its str() is its name)
    A = "a"


# What a scene's own tests and loops judge otherwise than Python does.
JUDGED_OTHERWISE = [float("nan"), Decimal("NaN"), Letter.A, Letter.ONE, {8, 1}, frozenset("abcde")]


class CallerError(Exception):
    """An expression of the reported call raised, so nothing was rendered."""


def translated(template):
    """A function that renders as the reported call does."""
    source = ImportSource("a.j2", Path(), "a", Options(), [])
    file, call = scene_and_call(source, "a", [MessageTemplate("user", template, "jinja")])
    prompt = Linker(Entries(entries_of([file]))).get("a")

    def render(values):
        try:
            worked_out = {name: eval(code, dict(values)) for name, code in call.arguments.items()}
        except (NameError, LookupError, TypeError, AttributeError):
            raise CallerError from None
        return prompt.render(**values | worked_out).text

    return render


PATHS = st.sampled_from(["a", "b", "x", "d.k", "d['k']", "xs", "xs[0]", "a.k"])
CONSTANTS = st.sampled_from(["'a'", "''", "1", "0", "none", "true", "1.0", "'<<a>>'"])
FILTERS = st.sampled_from(
    [
        *("upper", "lower", "capitalize", "trim", "length", "string", "safe", "tojson"),
        *("tojson(2)", "indent", "indent(2)", "join", "join(', ')", "default('z')", "default(b)"),
        *("default('z', true)", "d"),
    ]
)
EXPRESSIONS = st.recursive(
    PATHS | PATHS | CONSTANTS,
    lambda inner: st.one_of(
        st.builds("{}|{}".format, inner, FILTERS),
        st.builds("({} {} {})".format, inner, st.sampled_from(["or", "and", "~"]), inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({} {} {})".format, PATHS, st.sampled_from(["==", "!="]), CONSTANTS),
        st.builds("({} is {})".format, PATHS, st.sampled_from(["defined", "not defined", "none"])),
        st.builds("({} in [{}, {}])".format, PATHS, CONSTANTS, CONSTANTS),
        st.builds("(not {})".format, inner),
    ),
    max_leaves=3,
)
TEXTS = st.sampled_from(["\n", "\n", " ", "\n  ", "t", "\\", "<", ">", "<<a>>", "{# c #}"])
LOOPS = st.sampled_from(
    ["x in xs", "x in d.values()", "x in d.keys()", "a, x in d.items()", "x in xs if x", "x in a"]
)
DASH = st.sampled_from(["", "", "-"])


def blocks(inner):
    body = st.lists(inner, max_size=3).map("".join)
    shapes = [
        ("{{%{} if {} %}}{}{{% endif {}%}}", DASH, EXPRESSIONS, body, DASH),
        (
            "{{% if {} %}}{}{{% elif {} %}}{}{{% else %}}{}{{% endif %}}",
            *[EXPRESSIONS, body] * 2,
            body,
        ),
        ("{{%{} for {} %}}{}{{% endfor {}%}}", DASH, LOOPS, body, DASH),
        (
            "{{% for {} %}}{{{{ loop.index }}}}{{{{ loop.last }}}}{{% else %}}{}{{% endfor %}}",
            LOOPS,
            body,
        ),
    ]
    return st.one_of(body, *(st.builds(shape.format, *parts) for shape, *parts in shapes))


TEMPLATES = st.recursive(TEXTS | EXPRESSIONS.map("{{{{ {} }}}}".format), blocks, max_leaves=6)
ODD = st.sampled_from(
    [
        *(None, True, False, 0, 1, 2.5, "", "a", " É<'\n\nb\n", [], ["a", None], (1,), {"k": "a"}),
        *(date(2026, 1, 2), ValueError("no"), Worded(), SimpleNamespace(k=None)),
        *JUDGED_OTHERWISE,
    ]
)
VALUES = st.fixed_dictionaries(
    {"xs": st.lists(ODD, max_size=2), "d": st.dictionaries(st.sampled_from("zk"), ODD)},
    optional={"a": ODD, "b": ODD, "x": ODD},
)


@settings(max_examples=150)
@given(TEMPLATES, st.lists(VALUES, min_size=3, max_size=3))
def test_the_same_bytes_or_a_refusal(template, all_values):
    original = Environment().from_string(template)
    try:
        render = translated(template)
    except ScenebookError:
        return
    for values in all_values:
        try:
            expected = original.render(values)
        except (UndefinedError, TypeError, AttributeError):
            continue
        with suppress(ScenebookError, CallerError):
            assert render(values) == expected


@pytest.mark.parametrize("value", JUDGED_OTHERWISE, ids=lambda value: type(value).__name__)
def test_truth_equality_and_order_are_pythons(value):
    template = (
        "{% if a %}true{% endif %}{% if a is none %}none{% endif %}{% if a in ['a', 1] %}in"
        "{% endif %}{{ a or 'z' }}{{ d.k|default('z', true) }}{% if d.k != 'a' %}other{% endif %}"
    )
    if isinstance(value, set | frozenset):
        template += "{% for x in a %}{{ x }}{% else %}empty{% endfor %}{{ d.k|join }}"
    values = {"a": value, "d": {"k": value}}
    assert translated(template)(values) == Environment().from_string(template).render(values)


def test_filters_read_the_text_of_an_enum_member():
    template = "{{ a }}{{ a|upper }}{{ a|trim }}{{ a|indent }}{{ a|string|capitalize }}{{ a ~ 1 }}"
    assert translated(template)({"a": Word.A}) == "Word.AAaaAWord.A1"
    assert Environment().from_string(template).render(a=Word.A) == "Word.AAaaAWord.A1"


def test_a_key_that_is_named_like_a_method_is_reported(imports):
    imports({"a.j2": "{% if order.items %}a{% endif %}{{ order['keys'] }}{{ d.values()|join }}"})
    assert imports.outcome.err.count("where Jinja found the method") == 1


TOOLS = {"one": SimpleNamespace(name="A", describe=lambda: "does a")}


@pytest.mark.parametrize(
    "template",
    [
        "{{ none_ }} {{ yes }} {{ xs }} {{ day }}\n",
        "{{ none_|default('z') }} {{ gone|default('z') }} {{ none_|default('z', true) }}",
        "{% if none_ is defined %}a{% endif %}{% if gone is none %}b{% endif %}{{ d.gone|d(1) }}",
        "{% for k, v in d.items() %}\n  {{ k }}={{ v }}\n{% endfor %}\n\n",
        "{%- if tools and tools.values() | list %}{% for t in tools.values() %}{{ t.name }}"
        "{% endfor %}{% endif %}",
        "{% for t in tools.values() %}{{ loop.index }}. {{ t.name }} {{ t.describe() }}"
        "{% endfor %}",
        "{% for a, b in pairs if b %}{{ a }}{{ b }}{% endfor %}{{ d.keys()|join('+') }}",
        "{{ text|upper }}{{ text|trim|capitalize }}{{ text|indent(2) }}{{ xs|length }}",
        "{{ d|tojson }}{{ d|tojson(indent=2) }}{{ tools.values()|map(attribute='name')|join }}",
        "{% if xs|length > 1 %}{{ text.title() }}{% endif %}"
        "{% if none_ %}{{ none_.a() }}{% endif %}",
    ],
)
def test_what_prompts_use_most_is_not_refused(template):
    values = {
        **{"none_": None, "yes": True, "xs": ["a", 1], "day": date(2026, 1, 2), "tools": TOOLS},
        **{"d": {"z": "<é>", "k": None}, "pairs": [(1, 2), (3, 0)], "text": " one\n\ntwo "},
    }
    assert translated(template)(values) == Environment().from_string(template).render(values)


def test_includes(imports):
    files = {
        "main.txt.j2": "A\n{% for x in xs %}{% include 'parts/item.j2' %}\n{% endfor %}"
        "{% include 'gone.j2' ignore missing %}{% include 'parts/end.j2' %}\n",
        "parts/item.j2": "- {{ x }}\n",
        "parts/end.j2": "{{ name.upper() }}",
    }
    original = Environment(loader=DictLoader(files)).get_template("main.txt.j2")
    rendered = imports(files).get("main").render(xs=[1, None], name_upper="ANN")
    assert rendered.text == original.render(xs=[1, None], name="Ann")
    assert 'prompts.render("main", xs=xs, name_upper=name.upper()).text' in imports.outcome.out


def test_the_environments_options(imports):
    template = "  {% if x %}\na\n  {% endif %}\nb\n"
    assert "--jinja-option" in imports({"a.j2": template}).outcome.err
    names = ["trim_blocks", "lstrip_blocks", "keep_trailing_newline"]
    imports({}, *(f"--jinja-option={name}" for name in names))
    assert imports.get("a").render(x=1).text == "a\nb\n"


def test_every_place_that_cannot_move_is_listed(imports):
    template = "{% set a = 1 %}\n{{ x|wordwrap }}\n{% include '../b' %}\n{% include 'a.j2' %}"
    message = imports.refusal({"a.j2": template})
    for words in ("2:1: {% set %}", "2:2: The filter 'wordwrap'", "2:3: There is no", "itself"):
        assert words in message
