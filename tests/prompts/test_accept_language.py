"""A whole Accept-Language header as `locale` is the ranked list that it spells."""

import pytest

from scenebook import ScenebookError, User
from scenebook.features.review.users import covers_call
from scenebook.prompts.variants import parse_where, ranked_values, split_where
from tests.support import publish

HEADER = "de-AT,de;q=0.9,en;q=0.8"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (HEADER, ("de-AT", "de", "en")),
        ("en;q=0.5, FR ; Q=0.9, it", ("it", "fr", "en")),
        ("fr, de", ("fr", "de")),
        ("de;q=0.9", ("de",)),
        ("de;q=0, *;q=0.5, en;q=0.1,", ("en",)),
        ("de-AT, de;q=0.000, en", ("de-AT", "de", "en")),
        ("de;q=high, en", ("en",)),
    ],
)
def test_a_header_is_ranked_by_its_weights(header, expected):
    assert ranked_values("locale", header) == expected


def test_a_header_chooses_a_variant_in_python_and_on_the_command_line(registry, url, cli):
    publish(registry, "greet", "Hello")
    publish(registry, "greet[locale=de]", "Hallo")
    assert registry.render("greet", where={"locale": HEADER}).text == "Hallo"
    assert registry.snapshot(where={"locale": HEADER}).render("greet").text == "Hallo"
    assert "Hallo" in cli("render", "greet", "--where", f"locale={HEADER}", "--db", url).out


def test_a_header_is_told_from_several_pairs():
    expected = {"locale": ["de-AT", "de", "en"], "tenant": ["a"]}
    assert parse_where(split_where(f"locale={HEADER}, tenant=a")) == expected
    for pairs in (["locale=de,tenant=a"], split_where("locale=de, tenant")):
        with pytest.raises(ScenebookError, match="KEY=VALUE"):
            parse_where(pairs)


def test_only_a_header_s_first_language_says_whose_call_it_is():
    for scope, is_covered in (("*[locale=de]", True), ("*[locale=en]", False)):
        assert covers_call(User("pat", "author", [scope]), "a", {"locale": HEADER}) is is_covered
