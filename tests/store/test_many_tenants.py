"""Work follows what a change or a caller can meet, and not the number of tenants."""

import random
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.orm import Session

from scenebook import PromptRepository, Registry, Review, ScenebookError, User, init_database
from scenebook.features.approvals.queue import out_of_date
from scenebook.features.changes import PlannedChange
from scenebook.prompts import variant_index
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.store.changes import assessment
from tests.support import publish, write_files

EXTENDS = "---\nmeta: {extends: true}\n---\n"


def add_tenants(url, folder, count):
    files = {"tone.md": "Be kind.", "sign.md": "Bye."}
    files |= {f"s{n}.md": "Answer. <<#include tone>> <<#include sign>>" for n in range(3)}
    for n in range(count):
        files[f"tone[tenant=t{n}].md"] = f"{EXTENDS}<<#include tone>> Sign as T{n:03}."
        files[f"sign[tenant=t{n}].md"] = f"Bye from T{n:03}."
    init_database(url, write_files(folder, files))


@contextmanager
def counting(monkeypatch, engine, *classes):
    """Counts the statements that are run, and the objects of these classes that are made."""
    made = []

    def count(*_):
        made.append("statement")

    with monkeypatch.context() as patch:
        for kind in classes:
            patch.setattr(kind, "__init__", _noting(kind, made))
        event.listen(engine, "before_cursor_execute", count)
        yield made
        event.remove(engine, "before_cursor_execute", count)


def _noting(kind, made):
    usual = kind.__init__

    def noted(self, *arguments, **options):
        made.append(kind.__name__)
        usual(self, *arguments, **options)

    return noted


def as_editor(review, scene, text):
    operation = {"op": "publish", "scene": scene, "content": {"user_prompt_template": text}}
    return review.change(User("ann", "editor"), [operation], dry_run=True)


JOBS = {
    "a variant": lambda repo: repo.publish("tone[tenant=t1]", user_prompt_template="New."),
    "a new variant": lambda repo: repo.publish("tone[tenant=new]", user_prompt_template="New."),
    "a draft of an includer": lambda repo: repo.publish(
        "s0", user_prompt_template="New. <<#include tone>>", activate=False
    ),
    "a lookup": lambda repo: repo.get("s0", where={"tenant": "t1"}),
}


def test_one_tenant_s_work_reads_no_other_tenant(url, tmp_path, monkeypatch):
    engine, work = create_engine(url), []
    for tenants in (5, 5, 80):  # a new connection first asks which indexes there are
        add_tenants(url, tmp_path / "prompts", tenants)
        work.append({})
        for name, job in JOBS.items():
            with Session(engine) as session, counting(monkeypatch, engine, Definition) as made:
                job(PromptRepository(session, dry_run=True))
            work[-1][name] = len(made)
        with Registry(engine) as registry:
            as_editor(review := Review(registry), "s0", "Warm.")
            with counting(monkeypatch, engine, Definition) as made:
                as_editor(review, "tone[tenant=new]", "New.")
        work[-1]["review"] = len(made)
    engine.dispose()
    assert work[1] == work[2]


def test_a_base_s_change_links_one_variant_of_each_shape(url, tmp_path, monkeypatch):
    engine, linked = create_engine(url), []
    for tenants in (5, 80):
        add_tenants(url, tmp_path / "prompts", tenants)
        with Session(engine) as session, counting(monkeypatch, engine, LinkedVersion) as made:
            (repo := PromptRepository(session, dry_run=True)).publish(
                "tone", user_prompt_template="Be brief."
            )
            assert len(repo.impact.effects) == 4 + tenants
        linked.append(sum(each == "LinkedVersion" for each in made))
    engine.dispose()
    assert linked[0] == linked[1]


def test_the_reach_of_a_base_s_change_compares_no_tenant_with_the_others(
    url, tmp_path, monkeypatch
):
    compared, usual = [], variant_index.fit_together
    monkeypatch.setattr(
        variant_index, "fit_together", lambda *pair: compared.append(1) or usual(*pair)
    )
    add_tenants(url, tmp_path / "prompts", 600)  # so many that the registry is loaded whole
    with Registry(url) as registry:
        assert len(as_editor(Review(registry), "tone", "Be brief.").impact.effects) == 604
    assert len(compared) <= 2 * 600


def test_a_lookup_takes_one_statement_for_each_level_of_includes(url, registry, monkeypatch):
    for scene in ("a", "b", "c", "b[tenant=x]"):
        publish(registry, scene, scene)
    publish(registry, "middle", "<<#include a>> <<#include b>> <<#include c>>")
    publish(registry, "top", "<<#include middle>> <<#include c>>")
    with registry.edit() as repo:
        repo.set_alias("other", "a")
    engine = create_engine(url)
    for look_up, text, statements in [
        (lambda repo: repo.get_active("a"), "a", 1),
        (lambda repo: repo.get_active("other"), "a", 1),
        (lambda repo: repo.get("middle"), "a b c", 2),
        (lambda repo: repo.get("top"), "a b c c", 3),
        (
            lambda repo: repo.get("top", where={"tenant": "x", "locale": "de-AT"}),
            "a b[tenant=x] c c",
            3,
        ),
    ]:
        with Session(engine) as session, counting(monkeypatch, engine) as made:
            assert look_up(PromptRepository(session)).render().user == text
        assert len(made) == statements
    engine.dispose()


def test_the_queue_plans_again_only_what_a_release_can_have_affected(
    url, tmp_path, monkeypatch, cli
):
    add_tenants(url, tmp_path / "prompts", 5)
    engine = create_engine(url)
    with Registry(engine) as registry:
        for tenant in range(3):
            content = {"user_prompt_template": "New."}
            asked = {"op": "publish", "scene": f"tone[tenant=t{tenant}]", "content": content}
            Review(registry).change(User("pat", "author"), [asked])

        def view():
            with counting(monkeypatch, engine, PlannedChange) as made:
                outdated = out_of_date(registry, Review(registry).requests())
            return outdated, made.count("PlannedChange")

        assert view() == (set(), 0)
        publish(registry, "tone[tenant=t4]", "Another tenant's.")
        assert view() == (set(), 0)
        publish(registry, "tone[tenant=t1]", "Someone else's.")
        assert [view(), view()] == [({2}, 0), ({2}, 0)]
        publish(registry, "tone", "For everyone.")
        assert view() == ({1, 2, 3}, 0)
        with registry.edit() as repo:
            repo.rollback("tone")
        assert [view(), view()] == [({2}, 2), ({2}, 0)]
    engine.dispose()
    assert "--before 2" in cli("request", "list", "-n", 2, "--db", url).err
    (oldest,) = cli("request", "list", "--before", 2, "--json", "--db", url).json
    assert oldest["number"] == 1


TEXTS = ("One.", "Two.", "<<a>>", "<<#if u>><<u>><<#end>>", "<<#if u>><<u.name>><<#end>>")
SELECTORS = ("", "[tenant=a]", "[tenant=b]", "[tenant=c]", "[locale=de]", "[locale=de,tenant=a]")


def random_version(rng):
    base, selector = rng.choice(("top", "tone", "tone", "sign")), rng.choice(SELECTORS)
    includes = {"top": ["tone", "sign"], "tone": ["sign"] * (rng.random() < 0.2), "sign": []}[base]
    includes = [base] if selector and rng.random() < 0.7 else includes
    text = rng.choices(TEXTS, (4, 4, 1, 1, 1))[0] + "".join(f" <<#include {n}>>" for n in includes)
    meta = {"extends": rng.random() < 0.5} if selector else None
    return base + selector, {"user_prompt_template": text, "meta": meta}


def judged(registry, scene, fields):
    """Whether a version is refused, and the references that it reaches."""
    try:
        with registry.edit(dry_run=True) as repo:
            repo.publish(scene, allow_breaking=True, **fields)
    except ScenebookError as error:
        return str(error)
    effects = repo.impact.effects
    reached = [(e.ref, e.before, e.after, e.where, e.asks_after) for e in effects]
    # The whole assessment takes what another tenant's variant requires as passed already, so the
    # includers of a variant can have fewer `newly_asks` there, and another fingerprint.
    fingerprint = None if "[" in scene else repo.impact.fingerprint
    return any(e.breaking for e in effects), reached, fingerprint


@pytest.mark.parametrize("seed", range(3))
def test_the_short_cuts_judge_as_the_whole_assessment_does(sqlite_url, monkeypatch, seed):
    rng = random.Random(seed)
    with Registry(sqlite_url) as registry:
        for scene in ("sign", "tone", "top"):
            publish(registry, scene, "Start.")
        for _ in range(70):
            scene, fields = random_version(rng)
            quick = judged(registry, scene, fields)
            with monkeypatch.context() as patch:
                patch.setattr(assessment.AlikeVariants, "_grouped", lambda *_: {})
                patch.setattr(assessment, "callers_concerned", lambda _: ())
                assert judged(registry, scene, fields) == quick, (scene, fields)
            if not isinstance(quick, str):
                publish(registry, scene, allow_breaking=True, **fields)
