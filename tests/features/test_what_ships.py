"""What you tried is what ships: every way of trying a change shows what callers get after it."""

import json
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scenebook import KeepCalls, Registry, ScenebookError
from scenebook.features.approvals.decisions import approve
from scenebook.features.browsing import reading
from scenebook.features.calls import replay as replaying
from scenebook.features.candidates import (
    OpenRequest,
    SceneFolder,
    StoredVersion,
    UnsavedText,
    load_sides,
)
from scenebook.features.changes import SetRollout
from scenebook.features.evaluation.plan import EvaluationPlan
from scenebook.features.evaluation.stored_cases import save_cases
from scenebook.features.evaluation.workflow import EvaluationJob, run_evaluation
from scenebook.features.review.changes import make_change
from scenebook.features.review.users import User
from scenebook.files.scene_file import format_scene_file
from scenebook.llm import Case, Client
from scenebook.prompts.content import Content
from scenebook.prompts.references import split_variant
from scenebook.prompts.variants import Variants
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.editor_fields import field_texts
from scenebook.server.console.preview import SAMPLE, preview
from tests.conftest import ENGINES
from tests.llm.server import model_server  # noqa: F401
from tests.support import write_files

ED = User("ed", "editor")
KINDS = ["folder", "unsaved", "draft", "request", "rollout"]
SELECTORS = ["", "[locale=de]", "[tenant=a]", "[locale=de,tenant=a]"]
ORDERS = [{}, {"locale": "de"}, {"tenant": "a"}, {"locale": "fr", "tenant": "b"}]
ORDERS += [{"locale": "de-AT", "tenant": "a"}, {"tenant": "a", "locale": ["fr", "de"]}]
FIRST_FILES = {
    "models.md": "---\nmodel: {name: first}\n---\n",
    "tone.md": "Kind <<q>>",
    "answer.md": "---\nmodel: {use: models}\n---\n<<#include tone>>?",
}


@st.composite
def versions(draw):
    """A name, and content for it that may include, extend or use another scene."""
    scene = draw(st.sampled_from(["answer", "tone", "tone", "models"]))
    selector, word = draw(st.sampled_from(SELECTORS)), f"w{draw(st.integers(0, 99))}"
    extends = bool(selector) and draw(st.booleans())
    fields = {"meta": {"extends": extends}} if selector else {}
    if scene == "models":
        return scene + selector, Content().replacing(model={"name": word}, **fields)
    includes = ["", f"<<#include {scene}>>" * extends]
    if scene == "answer":
        includes += ["<<#include tone>>", "<<#include tone>>", "<<#include tone@latest>>"]
        fields |= {"model": {"use": "models"}, "system_prompt": draw(st.sampled_from(["", word]))}
    text = f"{draw(st.sampled_from(includes))} {word} <<q>>"
    return scene + selector, Content().replacing(user_prompt_template=text, **fields)


def published(prompts, name, content, **options):
    with prompts.edit() as repo:
        return repo.publish(name, **content.values(), allow_breaking=True, **options)


def served(prompts, scene, where):
    """Any key gets the candidate of a rollout at 100%."""
    rendered = prompts.get(scene, where=where, rollout_key="key").render(q="Hi")
    return {"messages": rendered.messages, "model": rendered.model.get("name", "test-model")}


def editor_preview(prompts, name, content, where):
    typed = (f"{key}={each}" for key, value in where.items() for each in _listed(value))
    form = {**field_texts(content), "where": ", ".join(typed), f"{SAMPLE}q": "Hi"}
    variants = Variants(source_of(prompts.snapshot()))
    with reading(prompts) as records:
        return preview(records.stored, variants, name, Content(), form)


def _listed(value):
    return value if isinstance(value, list) else [value]


def seeded(prompts, folder):
    with prompts.edit() as repo:
        repo.seed(folder, allow_breaking=True)


def as_change(prompts, folder, kind, name, content):
    """Give the change to try, and a function that makes it."""
    if kind == "folder":  # the seed holds this file back if the scene has been edited since
        (folder / f"{name}.md").write_text(format_scene_file(content))
        return SceneFolder(folder), lambda: seeded(prompts, folder)
    if kind == "unsaved":
        return UnsavedText(name, content), lambda: published(prompts, name, content)
    if kind == "request":
        step = {"op": "publish", "scene": name, "content": content.values()}
        asked = make_change(prompts, User("pat", "author"), [step], allow_breaking=True).request
        if asked is None:
            raise ScenebookError("It changes nothing.")
        return OpenRequest(asked.number), lambda: approve(prompts, ED, asked.number)
    ref = f"{name}@{published(prompts, name, content, activate=False).version}"
    step = SetRollout(ref=ref, percent=100) if kind == "rollout" else {"op": "activate", "ref": ref}
    change = [step] if kind == "rollout" else StoredVersion(ref)
    return change, lambda: make_change(prompts, ED, [step], allow_breaking=True)


@pytest.fixture
def replayed(monkeypatch):
    """The messages that a replay renders, of which its result keeps only a few examples."""
    found, messages = [], replaying._Served.messages

    def watched(*arguments):
        found.append(messages(*arguments))
        return found[-1]

    monkeypatch.setattr(replaying._Served, "messages", watched)
    return found


def try_and_make(prompts, client, replayed, folder, kind, name, content):
    """Try one change in every way, make it, and compare. Give how many callers it changed."""
    try:
        change, make = as_change(prompts, folder, kind, name, content)
        sides = load_sides(prompts, change)
    except ScenebookError:  # such as a rollout of a variant that has no active version
        return 0
    # Only now, since storing a draft already changes what `tone@latest` includes.
    before = [served(prompts, "answer", where) for where in ORDERS]
    previews = [editor_preview(prompts, name, content, where) for where in ORDERS]
    results = {}
    if sides.names:
        evaluation, _ = run_evaluation(
            prompts, EvaluationJob(change=change), EvaluationPlan(client)
        )
        results = {each.case.name: each for each in evaluation.results}
    replayed.clear()
    replay = replaying.replay(prompts, change, limit=len(ORDERS))
    make()

    after = [served(prompts, "answer", where) for where in ORDERS]
    for number, (old, new) in enumerate(zip(before, after, strict=True)):
        if result := results.get(str(number)):
            assert [json.loads(each.reply) for each in (result.old, result.new)] == [old, new]
        assert old == new or (result and new["messages"] in replayed)
    differing = sum(old != new for old, new in zip(before, after, strict=True))
    assert sum(each.differs for each in replay.scenes if each.scene == "answer") == differing
    if kind == "folder":  # the editor shows no file
        return differing
    base, selector = split_variant(name)
    for typed, seen in zip(ORDERS, previews, strict=True):
        where = typed or selector  # as the editor takes an empty box
        is_own = prompts.get(base, where=where).scene == name
        if is_own and content.user_prompt_template:
            sent = served(prompts, base, where)["messages"]
            assert seen.messages == [(each["role"], each["content"]) for each in sent]
        assert is_own or selector or seen.rival, "it says that a variant is served instead"
    return differing


@pytest.mark.parametrize("engine", ENGINES)
def test_a_preview_a_replay_and_an_evaluation_show_what_is_then_served(
    engine, new_database, request, replayed, tmp_path_factory
):
    model, changed = request.getfixturevalue("model_server"), Counter()
    model.default = lambda body: json.dumps({key: body[key] for key in ("messages", "model")})

    @settings(max_examples=settings().max_examples // (10 if engine == "sqlite" else 30))
    @given(st.lists(versions(), max_size=5), st.tuples(*[versions()] * len(KINDS)))
    @example([], [("tone", Content("", f"{kind} <<q>>")) for kind in KINDS])
    def check(history, changes):
        with Registry(new_database(engine), max_staleness=0, keep_calls=KeepCalls()) as prompts:
            folder = tmp_path_factory.mktemp("prompts")
            write_files(folder, FIRST_FILES)
            seeded(prompts, folder)
            for each in history:
                published(prompts, *each)
            cases = [Case(str(n), {"q": "Hi"}, {}, "answer", (), w) for n, w in enumerate(ORDERS)]
            save_cases(prompts, cases)
            for kind, version in zip(KINDS, changes, strict=True):
                changed[kind] += try_and_make(prompts, client, replayed, folder, kind, *version)

    with Client() as client:
        check()
    assert all(changed[kind] for kind in KINDS)
