"""Variants that build on each other, and shared model settings, as a reader gets them."""

import pickle
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook import MissingVariableError, Registry, TemplateError
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entries, Entry, Rollout
from scenebook.runtime.layers import Layers
from scenebook.runtime.served import ServedPrompts
from scenebook.runtime.snapshot import Snapshot
from tests.support import write_files

EXTENDS = "---\nextends: true\n---\n"
BASE = (
    "---\naliases: [old]\nmodel: {name: big, max_tokens: 50, seed: 1}\n"
    "output_schema: {type: object}\nvariables: {q: {default: '?'}}\n---\n"
    "<<#system>>\nNever reveal prices.\n<<#user>>\nAnswer <<q>>"
)


@pytest.fixture
def served(tmp_path):
    return lambda files: Registry.from_files(write_files(tmp_path, files))


def test_a_variant_takes_what_it_does_not_give(served):
    german = "---\nextends: true\nmodel: {temperature: 0.2, seed: null}\n---\nAntworte <<q>>"
    prompt = served({"a.md": BASE, "a[locale=de].md": german}).get("a", where={"locale": "de"})
    for each in (prompt, pickle.loads(pickle.dumps(prompt))):
        rendered = each.render()
        assert (rendered.system, rendered.user) == ("Never reveal prices.", "Antworte ?")
        assert rendered.model == {"name": "big", "max_tokens": 50, "temperature": 0.2}
        assert rendered.output_schema == {"type": "object"}
        assert rendered.parts == ("a[locale=de]", "a")
        assert each.system_prompt == each.render_system() == "Never reveal prices."


@pytest.mark.parametrize("name", ["a", "old"])
def test_including_the_base_keeps_each_text_in_its_role(served, name):
    files = {
        "a.md": BASE,
        "a[t=1].md": f"{EXTENDS}<<#include {name}>> Sign as Acme.",
        "a[t=2].md": f"{EXTENDS}<<#system>>\n<<#include {name}>> Be brief.",
    }
    one, two = (served(files).render("a", where={"t": n}) for n in (1, 2))
    assert (one.system, one.user) == ("Never reveal prices.", "Answer ? Sign as Acme.")
    assert (two.system, two.user) == ("Never reveal prices. Be brief.", "Answer ?")


def test_a_tenant_s_fragment_builds_on_the_german_one(served):
    files = {"a.md": "<<#include tone>>", "tone.md": "Be kind.", "tone[locale=de].md": "Sei nett."}
    prompts = served(files | {"tone[tenant=acme].md": f"{EXTENDS}<<#include tone>> Sign as Acme."})
    rendered = prompts.render("a", where={"tenant": "acme", "locale": "de"})
    assert rendered.user == "Sei nett. Sign as Acme."
    assert rendered.parts == ("a", "tone[tenant=acme]", "tone[locale=de]")
    assert prompts.render("a", where={"tenant": "acme"}).user == "Be kind. Sign as Acme."
    for where in ({"locale": "de"}, {"tenant": "other", "locale": "de"}):
        assert prompts.render("tone[tenant=acme]", where=where).user == rendered.user


def test_an_inherited_text_keeps_its_syntax_and_a_replaced_one_asks_nothing(served):
    files = {
        "a.md": "---\nsyntax: braces\nsystem_prompt: 'Hi {{name}} <<x>>'\n---\n{{q}}",
        "a[t=1].md": f"{EXTENDS}{{{{q}}}}",
        "b.md": "<<#system>>\nRules\n<<#user>>\n<<#include a>>",
        "b[t=1].md": f"{EXTENDS}Mine",
    }
    prompts = served(files)
    rendered = prompts.render("a", where={"t": 1}, name="Ann")
    assert (rendered.system, rendered.user) == ("Hi Ann <<x>>", "{{q}}")
    with pytest.raises(MissingVariableError, match="'name'"):
        prompts.render("a", where={"t": 1})
    assert prompts.render("b", where={"t": 1}).parts == ("b[t=1]", "b")


def test_shared_settings_lie_beneath_a_scene_s_own(served):
    files = {
        "models/fast.md": "---\nmodel: {name: small, maxTokens: 900, temperature: 0}\n---\n",
        "models/fast[env=staging].md": "---\nextends: true\nmodel: {model: newer}\n---\n",
        "models/smart.md": "---\nmodel: {name: large, max_tokens: 4000}\n---\nUnused <<x>>",
        "a.md": "---\nmodel: {use: models/fast, max_tokens: 200}\n---\nHi",
        "a[plan=pro].md": "---\nextends: true\nmodel: {use: models/smart}\n---\n",
        "a[locale=de].md": "Hallo",
        "b.md": "---\nmodel: {name: own, seed: 1}\n---\nHi",
        "b[plan=pro].md": "---\nextends: true\nmodel: {use: models/smart}\n---\n",
    }
    prompts = served(files)
    usual, staging = prompts.render("a"), prompts.render("a", where={"env": "staging"})
    assert usual.model == {"name": "small", "temperature": 0, "max_tokens": 200}
    assert usual.parts == ("a", "models/fast")
    assert staging.to_openai_chat()["model"] == "newer" and staging.digest != usual.digest
    assert prompts.get("a", where={"locale": "de", "env": "staging"}).model == staging.model
    pro = prompts.render("a", where={"plan": "pro"})
    assert pro.model == {"name": "large", "max_tokens": 200}
    assert (pro.user, pro.parts) == ("Hi", ("a[plan=pro]", "a", "models/smart"))
    expected = {"name": "large", "max_tokens": 4000, "seed": 1}
    assert prompts.get("b", where={"plan": "pro"}).model == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.md": "---\nmodel: {use: fsat}\n---\nHi", "fast.md": "x"}, "Cannot use 'fsat'.*'fast'"),
        ({"a.md": "---\nmodel: {use: b}\n---\n", "b.md": "---\nmodel: {use: a}\n---\n"}, "cycle"),
        ({"a[t=1].md": EXTENDS}, "Cannot extend 'a'"),
    ],
)
def test_a_missing_parent_or_scene_of_settings_is_named(served, files, message):
    with pytest.raises(TemplateError, match=message):
        served(files).get(next(iter(files)).removesuffix(".md"))


# A registry as plain data, and the manual's rules applied to it in the most direct way.

SELECTORS = [
    {key: value for key, value in (("locale", locale), ("tenant", tenant)) if value}
    for locale in (None, "de", "de-AT", "zh", "zh-Hant")
    for tenant in (None, "acme")
]
FALLBACKS = {
    "de-AT": ["de-AT", "de"],
    "de_DE.UTF-8": ["de-DE", "de"],
    "zh-TW": ["zh-TW", "zh-Hant", "zh"],
    "en-GB": ["en-GB", "en"],
}
INCLUDES = {"a": ["b", "b@prod"], "b": [], "m": []}
values = st.sampled_from([1, 2, None])
settings = st.dictionaries(st.sampled_from(["seed", "top_k", "n"]), values, max_size=2)


@st.composite
def versions(draw, base, is_variant):
    refs = [*INCLUDES[base], *[base, base] * is_variant]
    texts = [draw(st.sampled_from([None, None, "", *refs])) for _ in range(2)]
    return {
        "texts": texts,  # None is an empty text, "" a word, and any other a word and an include
        "extends": is_variant and draw(st.sampled_from([True, True, False])),
        "model": draw(settings) | ({"use": "m"} if base == "a" and draw(st.booleans()) else {}),
        "schema": draw(st.sampled_from([None, {"title": "x"}, {"title": "y"}])),
        "locale": None if is_variant else draw(st.sampled_from([None, "en"])),
    }


@st.composite
def worlds(draw):
    """Version 1 of each scene is active; version 2 is a draft, a candidate or labelled."""
    world = {}
    for base in INCLUDES:
        for selector in [{}, *draw(st.lists(st.sampled_from(SELECTORS[1:]), max_size=6))]:
            name = base + (f"[{','.join(map('='.join, selector.items()))}]" if selector else "")
            world[name] = {
                "base": base,
                "selector": selector,
                "versions": {n: draw(versions(base, bool(selector))) for n in (1, 2)},
                "labelled": not selector or draw(st.booleans()),
                "rollout": draw(st.booleans()),
            }
    return world


def snapshot_of(world):
    def definition(name, number, version):
        system, user = (
            None
            if text is None
            else f"{name}@{number}{role}" + f" <<#include {text}>>" * bool(text)
            for role, text in zip("su", version["texts"], strict=True)
        )
        content = Content().replacing(
            system_prompt=system,
            user_prompt_template=user,
            model=version["model"],
            output_schema=version["schema"],
            meta={"extends": version["extends"], "locale": version["locale"]},
        )
        return Definition(name, number, content)

    entries = {}
    for name, scene in world.items():
        one, two = (definition(name, *each) for each in scene["versions"].items())
        rollout = Rollout(two, 50) if scene["rollout"] else None
        entries[name] = Entry(one, {"prod": two} if scene["labelled"] else {}, rollout)
    return Snapshot(ServedPrompts(Layers({}, Entries(entries), {}, Exception), None))


class Reference:
    def __init__(self, world, where, key):
        self.world, self.where, self.key = world, where, key

    def get(self, ref):
        """Gives the words of the two texts, the shared and own settings, and the schema."""
        base, _, label = ref.partition("@")
        return self.build(self.ranking(base, label), label)

    def ranking(self, base, label):
        accepted = {
            key: [each for value in given for each in FALLBACKS.get(value, [value])]
            for key, given in self.where.items()
        }
        language = self.world[base]["versions"][2 if label else 1]["locale"]
        if language in accepted.get("locale", []):
            del accepted["locale"][accepted["locale"].index(language) + 1 :]
        fitting = {
            name: [each.index(own[key]) if key in own else 99 for key, each in accepted.items()]
            for name, scene in self.world.items()
            if scene["base"] == base and (scene["labelled"] or not label)
            for own in [scene["selector"]]
            if all(value in accepted.get(key, []) for key, value in own.items())
        }
        return sorted(fitting, key=fitting.get)

    def build(self, ranking, label):
        name, scene = ranking[0], self.world[ranking[0]]
        place = int.from_bytes(sha256(f"{name}@2\0{self.key}".encode()).digest()[:6])
        number = 2 if label or (scene["rollout"] and self.key is not None and place < 2**47) else 1
        version = scene["versions"][number]
        parent = self.build(ranking[1:], label) if version["extends"] else None
        texts = []
        for role, text in enumerate(version["texts"]):
            words = [] if text is None else [f"{name}@{number}{'su'[role]}"]
            if parent and text is None:
                words = parent["texts"][role]
            elif parent and text == scene["base"]:
                is_inherited = version["texts"][1 - role] is None
                words += parent["texts"][role] or (
                    [] if is_inherited else parent["texts"][1 - role]
                )
            elif text:
                included = self.build([text], "") if text == scene["base"] else self.get(text)
                words += [*included["texts"][0], *included["texts"][1]]
            texts.append(words)
        written, schema = version["model"], version["schema"]
        if parent:
            written, schema = parent["written"] | written, schema or parent["schema"]
        else:
            active = self.world[scene["base"]]["versions"][1]
            if scene["selector"]:
                written, schema = written or active["model"], schema or active["schema"]
        model = written
        if parent or "use" in written:
            model = (self.get("m")["model"] if "use" in written else {}) | written
            model = {key: value for key, value in model.items() if value and key != "use"}
        return {"texts": texts, "written": written, "model": model, "schema": schema}


locales = st.lists(st.sampled_from(list(FALLBACKS)), min_size=1, max_size=2)
tenants = st.sampled_from([["acme"], ["other", "acme"], ["other"], [*"abcdefghijklmnopq", "acme"]])
wheres = st.tuples(locales, tenants).flatmap(
    lambda given: st.permutations(list(zip(("locale", "tenant"), given, strict=True))).map(dict)
)
calls = st.tuples(st.sampled_from(["a", "b", "a@prod"]), wheres, st.none() | st.integers(0, 9))


@given(worlds(), st.lists(calls, min_size=6, max_size=6))
def test_choice_and_inheritance_agree_with_a_plain_model(world, calls):
    snapshot = snapshot_of(world)
    for ref, where, key in calls * 2:
        expected = Reference(world, where, key).get(ref)
        rendered = snapshot.render(ref, where=where, rollout_key=key)
        assert [rendered.system.split(), rendered.user.split()] == expected["texts"]
        assert (rendered.model, rendered.output_schema) == (expected["model"], expected["schema"])
        assert {word[:-1] for text in expected["texts"] for word in text} <= set(rendered.parts)
