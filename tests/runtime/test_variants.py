"""Which variant, and which arm of each rollout, a call gets."""

import gc
import logging
import tracemalloc
from enum import StrEnum
from hashlib import sha256
from itertools import permutations, product

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import (
    Registry,
    ScenebookError,
    SceneDisabledError,
    SceneNotFoundError,
    TemplateError,
    init_database,
)
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.source import Entries, Entry, Rollout
from scenebook.runtime.layers import Layers
from scenebook.runtime.served import ServedPrompts
from scenebook.runtime.snapshot import Snapshot
from tests.support import insert, publish, sql, write_files

FILES = {
    "answer.md": "---\naliases: [reply]\nmodel: {seed: 1}\nvariables: {q: {default: '?'}}\n---\n"
    "Answer <<q>> <<#include tone>>",
    "answer[locale=DE].md": "Antworte <<q>> <<#include tone>>",
    "tone.md": "kindly",
    "tone[tenant=acme].md": "<<#include tone>> for Acme",
    "tone[tenant=42,locale=de_at].md": "leiwand",
}
Tenant = StrEnum("Tenant", ["acme"])
CALLS = [
    ({}, "Answer ? kindly"),
    ({"locale": "de-AT"}, "Antworte ? kindly"),
    ({"locale": ["fr", "de_ch"], "tenant": Tenant.acme}, "Antworte ? kindly for Acme"),
    ({"locale": "DE-at", "tenant": 42}, "Antworte ? leiwand"),
    ({"locale": None, "tenant": "acme", "other": "x"}, "Answer ? kindly for Acme"),
    ({"tenant": "ACME"}, "Answer ? kindly"),
]


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "prompts", FILES)


async def test_every_way_of_reading_chooses_alike(url, registry, folder, tmp_path):
    init_database(url, folder)
    files = Registry.from_files(folder)
    with Registry(f"sqlite:///{tmp_path}/none.db", fallback=folder) as fallback:
        for where, text in CALLS:
            with registry.edit() as repo:
                prompts = [repo.get("reply", where=where)]
            prompts += [each.get("reply", where=where) for each in (registry, files, fallback)]
            prompts.append(await registry.aget("reply", where=where))
            prompts.append((await registry.asnapshot(at=1, where=where)).get("reply"))
            assert {prompt.render().user for prompt in prompts} == {text}
            assert registry.snapshot(where=where).render("reply").user == text
            assert len({prompt.digest for prompt in prompts}) == 1


def test_parts_name_every_text_and_an_exact_reference_still_chooses_its_includes(
    url, registry, folder
):
    init_database(url, folder)
    where = {"tenant": "acme", "locale": "de"}
    parts = ("answer[locale=de]@1", "tone[tenant=acme]@1", "tone@1")
    assert registry.get("answer", where=where).render().parts == parts
    assert registry.get("answer@1", where=where).parts == ("answer@1", *parts[1:])
    assert registry.get("answer[locale=De]", where={"tenant": "acme"}).parts == parts


def test_a_variant_follows_the_settings_of_its_base(url, registry, folder):
    init_database(url, folder)
    before = registry.get("answer[locale=de]")
    publish(registry, "answer", model={"seed": 2})
    after = registry.get("answer[locale=de]")
    assert (before.model, after.model, before.digest != after.digest) == (
        {"seed": 1},
        {"seed": 2},
        True,
    )
    row = publish(registry, "answer[locale=de]", model={"seed": 3})
    assert registry.get("answer", where={"locale": "de"}).model == {"seed": 3}
    with pytest.raises(TemplateError, match=r"repo\.get"):
        row.render()


def test_a_disabled_variant_is_passed_over_and_a_disabled_base_disables_all(url, registry, folder):
    init_database(url, folder)
    with registry.edit() as repo:
        repo.disable("tone[tenant=acme]")
    assert registry.get("tone", where={"tenant": "acme"}).ref == "tone@1"
    with registry.edit() as repo:
        repo.disable("answer")
    for ref in ("answer", "answer[locale=de]"):
        with pytest.raises(SceneDisabledError):
            registry.get(ref, where={"locale": "de"})


def test_a_name_that_sql_made_in_another_spelling_or_with_no_base_is_never_chosen(url, registry):
    publish(registry, "s", "base")
    for name in ("s[locale=DE]", "s[b=1,a=1]", "lone[a=1]"):
        insert(url, name, 1, name)
        assert registry.render(name).user == name
    assert registry.get("s", where={"locale": "DE", "a": "1", "b": "1"}).ref == "s@1"
    with pytest.raises(SceneNotFoundError):
        registry.get("lone", where={"a": "1"})


@pytest.mark.parametrize("name", ["s[]", "s[a]", "s[a=1,a=2]", "s[a=b c]", "s[a=1]x", "[a=1]"])
def test_a_malformed_selector_is_refused(registry, name):
    with pytest.raises(ScenebookError, match="cannot name a variant"):
        publish(registry, name, "x")


def test_an_override_replaces_the_one_scene_that_it_names(folder):
    overrides = {"tone": "curtly", "tone[tenant=globex]": "grandly"}
    prompts = Registry.from_files(folder, overrides=overrides)
    texts = [prompts.get("tone", where={"tenant": t}).render().user for t in ("acme", "globex")]
    assert texts == ["curtly for Acme", "grandly"]


def test_a_rollout_of_a_fragment_reaches_its_includers(registry):
    publish(registry, "rules", "old")
    publish(registry, "rules", "new", activate=False)
    publish(registry, "greet", "<<#include rules>>")
    with registry.edit() as repo:
        repo.set_rollout("rules@2", 50)
    view = registry.snapshot()
    direct, included = (
        [view.get(ref, rollout_key=key).render().user for key in range(400)]
        for ref in ("rules", "greet")
    )
    assert direct == included and 160 < included.count("new") < 240
    assert view.render("greet").user == "old"


def test_a_last_good_prompt_never_carries_one_tenant_s_text_to_another(url, registry, folder):
    init_database(url, folder)
    registry.get("answer", where={"tenant": "acme"})
    insert(url, "answer", 2, "<<#oops>>")
    texts = [registry.get("answer", where={"tenant": t}).render().user for t in ("globex", "acme")]
    assert texts == ["Answer ? kindly", "Answer ? kindly for Acme"]


def test_values_with_no_variant_take_no_memory(folder):
    prompts = Registry.from_files(folder)

    def call(numbers):
        for n in numbers:
            prompts.get("answer", where={"tenant": f"t{n}", f"k{n}": "x"}, rollout_key=n)

    call(range(300))
    tracemalloc.start()
    call(range(300, 5000))
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 5000


def test_prompts_are_shared_by_their_parts_within_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr("scenebook.runtime.chosen._MOST_CHOICES", 10)
    monkeypatch.setattr("scenebook.prompts.linker._MOST_COMBINATIONS", 10)
    files = {"top.md": "<<#include a>> <<#include b>>", "a.md": "a", "b.md": "b", "c.md": "c"}
    files |= {f"{name}[{name}={n}].md": f"{name}{n}" for name in "abc" for n in range(15)}
    prompts = Registry.from_files(write_files(tmp_path, files))

    def count_linked():
        gc.collect()
        return sum(type(each) is LinkedVersion for each in gc.get_objects())

    first = prompts.get("top", where={"a": 1, "b": 1})
    prompts.get("top", where={"a": 2})
    assert prompts.get("top", where={"b": 1, "a": 1, "c": 1}) is first
    before = count_linked()
    for a, b in product(range(15), repeat=2):
        assert prompts.get("top", where={"a": a, "b": b}).render().user == f"a{a} b{b}"
    assert count_linked() - before <= 2 * 15 + 2 * 10


def test_an_option_given_to_a_prompt_or_a_misspelt_variable_is_warned_of_once(tmp_path, caplog):
    files = {"slips.md": "<<q>><<#if context>><<context>><<#end>>"}
    prompt = Registry.from_files(write_files(tmp_path, files)).get("slips")
    with caplog.at_level(logging.WARNING, "scenebook"):
        prompt.render(q="1", unrelated=1)
        for _ in range(2):
            prompt.render(q="1", rollout_key=1, where={}, contxt="x")
    key, where, misspelt = caplog.messages
    assert "get(ref, rollout_key=...)" in key and "get(ref, where=...)" in where
    assert "'contxt'" in misspelt and "'context'" in misspelt


async def test_render_takes_where_and_a_rollout_key_unless_they_are_variables(registry):
    publish(registry, "a", "base")
    publish(registry, "a[tenant=acme]", "acme")
    publish(registry, "a", "candidate", activate=False)
    publish(registry, "place", "<<where>> <<rollout_key>>")
    with registry.edit() as repo:
        repo.set_rollout("a@2", 100)
    for reader in (registry, registry.snapshot(), registry.snapshot(where={"env": "x"})):
        for ref, options, text in [
            ("a", {"where": {"tenant": "acme"}}, "acme"),
            ("a", {"rollout_key": numpy.int64(7)}, "candidate"),
            ("a", {"where": None, "rollout_key": ""}, "base"),
            ("a", {"where": "a value for an earlier version"}, "base"),
            ("place", {"where": "here", "rollout_key": 1}, "here 1"),
        ]:
            assert reader.render(ref, **options).user == text
            assert (await reader.arender(ref, **options)).user == text


class Named:
    def __str__(self):
        return "acme"


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ({"beta": True}, "beta=true"),
        ({"beta": numpy.False_}, "beta=false"),
        ({"beta": 1}, None),
        ({"tenant": numpy.int64(42)}, "tenant=42"),
        ({"tenant": Named()}, "tenant=acme"),
        ({"tenant": {"acme"}}, "tenant=acme"),
        ({"model": 4.1}, "model=4.1"),
        ({"beta": "true,tenant=acme"}, None),
        ({"locale": "de_DE.UTF-8"}, "locale=de"),
        ({"locale": "de_DE@euro"}, "locale=de"),
        ({"locale": "zh-TW"}, "locale=zh-Hant"),
        ({"locale": "zh_hk"}, "locale=zh-Hant"),
        ({"locale": "zh-SG"}, "locale=zh"),
        ({"locale": ["en-GB", "en", "ru"]}, None),
        ({"locale": ["en-GB", "ru"], "tenant": "acme"}, "tenant=acme"),
        ({"locale": ["fr", "ru", "en"]}, "locale=ru"),
    ],
)
def test_a_value_is_compared_as_its_text(tmp_path, where, chosen):
    selectors = [
        "beta=true",
        "beta=false",
        "tenant=42",
        "tenant=acme",
        "model=4.1",
        "beta=true,tenant=acme",
    ]
    selectors += [f"locale={each}" for each in ("de", "ru", "zh", "zh-Hant")]
    files = {"a.md": "---\nlocale: en\n---\nbase"} | {f"a[{each}].md": each for each in selectors}
    folder = write_files(tmp_path, files)
    prompts = Registry.from_files(folder)
    prompts.get("a", where={"locale": "ru"})
    assert {
        prompts.get("a", where=where).render().user,
        prompts.snapshot(where=where).render("a").user,
        Registry.from_files(folder, where=where).render("a").user,
    } == {chosen or "base"}


def test_the_keys_of_a_snapshot_a_call_and_the_registry_are_joined(url, registry):
    for name in (
        "a",
        "a[env=s]",
        "a[locale=de]",
        "a[tenant=x]",
        "a[tenant=y]",
        "b",
        "b[locale=de]",
    ):
        publish(registry, name, name)
    with Registry(url, where={"env": "s", "tenant": "y"}) as prompts:
        assert prompts.render("a").user == prompts.render("a", where={}).user == "a[env=s]"
        assert prompts.snapshot(at=7).render("a").user == "a[env=s]"
        assert prompts.render("a", rollout_key=1).user == "a[env=s]"
        assert prompts.render("a", where={"locale": "de"}).user == "a[locale=de]"
        assert prompts.render("a", where={"env": None}).user == "a[tenant=y]"
        run = prompts.snapshot(where={"tenant": "x"})
        assert run.get("a", where={}).scene == "a[tenant=x]"
        assert run.get("a", where={"locale": "de"}).scene == "a[tenant=x]"
        assert run.get("b", where={"locale": "de"}).scene == "b[locale=de]"
        assert run.get("a", where={"locale": "de", "tenant": "y"}).scene == "a[tenant=y]"


async def test_a_label_chooses_among_the_variants_that_have_it(registry):
    for name in ("a", "a[locale=de]", "a[tenant=acme]"):
        publish(registry, name, name)
    with registry.edit() as repo:
        repo.set_label("a@1", "prod")
        repo.set_label("a[locale=de]@1", "prod")
        repo.set_label("a[tenant=acme]@1", "trial")
        repo.publish("a[locale=de]", user_prompt_template="newer")
        repo.publish("top", user_prompt_template="<<#include a@prod>>")
        where = {"tenant": "acme", "locale": "de"}
        assert repo.get("a@prod", where=where).ref == "a[locale=de]@1"
    for ref, text in [
        ("a@prod", "a[locale=de]"),
        ("top", "a[locale=de]"),
        ("a@trial", "a[tenant=acme]"),
        ("a@1", "a"),
        ("a@latest", "a"),
    ]:
        assert (await registry.arender(ref, where=where)).user == text
    with pytest.raises(SceneNotFoundError, match="no label 'trial'"):
        registry.get("a@trial", where={"locale": "de"})


def test_a_misspelt_key_is_logged_once_and_counted(folder, caplog):
    prompts = Registry.from_files(folder)
    with caplog.at_level(logging.WARNING, "scenebook"):
        for _ in range(3):
            assert prompts.get("tone", where={"tennant": "acme", "plan": "pro"}).scene == "tone"
            prompts.get("tone", where={"tenant_id": 1, "tenant": "acme"})
    (message,) = caplog.messages
    assert "'tennant'" in message and "Did you mean 'tenant'?" in message
    assert prompts.health().counters["where_near_misses"] == 3


def test_the_registry_s_own_tenant_is_never_the_last_good_prompt_of_another(url, registry, folder):
    init_database(url, folder)
    with Registry(url, max_staleness=0, where={"tenant": "acme"}) as prompts:
        prompts.get("answer")
        sql(url, "UPDATE prompt_templates SET enabled = false WHERE scene = 'tone'")
        assert prompts.render("answer").user == "Answer ? kindly for Acme"
        with pytest.raises(TemplateError, match="Cannot include 'tone'"):
            prompts.get("answer", where={"tenant": "globex"})


def test_choosing_looks_up_only_the_names_that_could_fit():
    entries = {
        name: Entry(Definition(name, 1, Content("", name)))
        for name in ("a", *(f"a[tenant={n}]" for n in range(1000)))
    }
    asked = []

    class Watched(Entries):
        def entry(self, name):
            asked.append(name)
            return super().entry(name)

    snapshot = Snapshot(ServedPrompts(Layers({}, Watched(entries), {}, Exception), None))
    assert snapshot.render("a", where={"tenant": 7, "locale": "de-AT"}).user == "a[tenant=7]"
    assert set(asked) == {"a", "a[tenant=7]"}


SELECTORS = [
    {key: value for key, value in (("locale", locale), ("tenant", tenant)) if value}
    for locale in (None, "de", "de-AT")
    for tenant in (None, "acme", "acme-corp")
]
INCLUDES = {"a": ["b", "c", "other"], "b": ["c", "c@1"], "c": []}
ODD = ["acme", "acme-corp", "acme]", "acme,locale=de", "Acme", "de", "de_at", "DE-at-x1", "", None]
values = st.sampled_from(ODD) | st.lists(st.sampled_from(ODD), max_size=3)
wheres = st.dictionaries(st.sampled_from(["tenant", "locale", "other"]), values)


def name_of(base, selector):
    return base + (f"[{','.join(map('='.join, selector.items()))}]" if selector else "")


@st.composite
def worlds(draw):
    """Each name's (base, selector, state, the includes of versions 1 and 2)."""
    world = {}
    for base, others in INCLUDES.items():
        for selector in [{}, *draw(st.lists(st.sampled_from(SELECTORS[1:]), max_size=5))]:
            refs = st.sampled_from([None, *others, *[base] * bool(selector)])
            state = draw(st.sampled_from(["on", "rollout", *["off"] * bool(selector)]))
            world[name_of(base, selector)] = base, selector, state, [draw(refs), draw(refs)]
    return world


def snapshot_of(world):
    entries = {"other": Entry(target="b")}
    for name, (_, _, state, includes) in world.items():
        one, two = (
            Definition(name, n, Content("", f"{name}@{n}" + f" <<#include {ref}>>" * bool(ref)))
            for n, ref in enumerate(includes, 1)
        )
        rollout = Rollout(two, 50) if state == "rollout" else None
        entries[name] = Entry(None if state == "off" else one, rollout=rollout)
    return Snapshot(ServedPrompts(Layers({}, Entries(entries), {}, Exception), None))


def brute_force(world, ref, where, key, inside=None):
    def accepted(name):
        given = where[name] if isinstance(where[name], list) else [where[name]]
        given = [each for each in given if each]
        if name != "locale":
            return given
        parts = [each.lower().replace("_", "-").split("-") for each in given]
        return ["-".join(each[:end]) for each in parts for end in range(len(each), 0, -1)]

    def rank(selector):
        ranks = [
            next((at for at, v in enumerate(accepted(k)) if v == selector[k].lower()), None)
            if k in selector
            else 99
            for k in where
        ]
        return None if None in ranks or selector.keys() - where.keys() else ranks

    base, _, pinned = ref.replace("other", "b").partition("@")
    fitting = [
        (rank(selector), name)
        for name, (own, selector, state, _) in world.items()
        if own == base and state != "off" and rank(selector) is not None
    ]
    name = base if pinned or inside == base else min(fitting)[1]
    place = int.from_bytes(sha256(f"{name}@2\0{key}".encode()).digest()[:6])
    number = 1 + (not pinned and key is not None and world[name][2] == "rollout" and place < 2**47)
    _, selector, _, includes = world[name]
    ref = includes[number - 1]
    rest = brute_force(world, ref, where, key, base if selector else None) if ref else []
    return [f"{name}@{number}", *rest]


calls = st.tuples(st.sampled_from(["a", "other", "a@1"]), wheres, st.none() | st.integers(0, 9))


# Random calls seldom fit two variants at once, or follow a tenant with a similar name.
RIVALS = [
    ("a", dict(order), 1)
    for tenant in ("acme", "acme-corp", "acme]", "acme,locale=de")
    for locale in ("de", "de_at", None)
    for order in permutations([("tenant", tenant), ("locale", locale)])
]


@given(worlds(), st.lists(calls, min_size=3, max_size=12))
def test_resolution_agrees_with_a_brute_force_reading_of_the_rules(world, calls):
    snapshot = snapshot_of(world)
    for ref, where, key in (calls + RIVALS) * 2:
        prompt, expected = (
            snapshot.get(ref, where=where, rollout_key=key),
            brute_force(world, ref, where, key),
        )
        assert list(prompt.parts) == prompt.render().user.split() == expected
