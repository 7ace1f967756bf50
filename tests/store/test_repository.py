import inspect
import sqlite3
import threading

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from scenebook import (
    AsyncPromptRepository,
    BreakingChangeError,
    ConflictError,
    PromptRepository,
    PromptTemplate,
    ScenebookError,
    SceneDisabledError,
    SceneNotFoundError,
    StoreError,
    TemplateError,
)
from tests.support import async_url, enabled_versions, history, insert, publish, sql


@pytest.fixture
def session(url):
    with Session(create_engine(url, poolclass=NullPool)) as opened:
        yield opened


@pytest.fixture
def repo(session):
    return PromptRepository(session, actor="tester", note="why")


def put(repo, scene, text, **options):
    return repo.publish(scene, user_prompt_template=text, **options)


def test_publish_and_read_through_an_alias(repo):
    row = repo.publish("greet", system_prompt="Be brief.", user_prompt_template="Hi <<name>>")
    repo.set_alias("hello", "greet")
    assert repo.get_active("hello") is row
    assert (row.version, row.enabled, row.created_by) == (1, True, "tester")
    assert row.created_at.tzinfo is not None
    assert row.render(name="a").messages == repo.get("hello@1").render(name="a").messages
    assert put(repo, "hello", "Yo").ref == "greet@2"
    assert not row.enabled


def test_a_transaction_is_one_release_with_its_credit(url, session, repo):
    put(repo, "a", "1")
    put(repo, "b", "1")
    repo.set_alias("c", "a")
    session.commit()
    insert(url, "raw", 1, "x")
    credits = [(each.release, each.actor == "tester", each.note) for each in repo.history()]
    assert credits == [(2, False, None)] * 2 + [(1, True, "why")] * 5
    assert [each.summary for each in repo.history("c")] == [
        "alias of a",
        "activated v1",
        "created v1",
    ]
    assert {each.release for each in repo.history(limit=1)} == {2}
    assert {each.release for each in repo.history(limit=1, before=2)} == {1}


def test_a_rolled_back_transaction_leaves_no_trace(url, registry, session, repo):
    publish(registry, "s", "kept")
    before = history(url)
    put(repo, "s", "lost")
    repo.seed("pack:conversation")
    assert registry.render("s").user == "kept"
    session.rollback()
    assert (history(url), sql(url, "SELECT * FROM prompt_seeds")) == (before, [])
    assert [info.scene for info in registry.snapshot().scenes()] == ["s"]
    insert(url, "s", 2, "raw")
    assert sql(url, "SELECT DISTINCT release, note FROM prompt_history WHERE id > 2") == [(2, None)]


def test_a_savepoint_that_is_rolled_back_leaves_one_release(url, session, repo):
    put(repo, "a", "x")
    with session.begin_nested() as savepoint:
        put(repo, "b", "x")
        savepoint.rollback()
    put(repo, "c", "x")
    session.commit()
    assert {row[:2] for row in history(url)} == {(1, "a"), (1, "c")}


def test_fields_carry_over_less_declarations_no_longer_used(repo):
    declared = {"a": {"required": True}, "b": {"default": 1}}
    repo.publish(
        "s",
        system_prompt="sys",
        user_prompt_template="<<a>><<b>>",
        variables=declared,
        model={"x": 1},
    )
    row = put(repo, "s", "<<b>>")
    assert (row.system_prompt, row.variables, row.model) == ("sys", {"b": {"default": 1}}, {"x": 1})
    assert repo.publish("s", model=None).model is None


def test_equal_content_makes_no_version_but_key_order_is_content(repo):
    assert put(repo, "s", "x", model={"a": 1, "b": 2}).version == 1
    assert put(repo, "s", "x", model={"a": 1, "b": 2}).version == 1
    assert list(put(repo, "s", "x", model={"b": 2, "a": 1}).model) == ["b", "a"]


def test_a_number_is_never_reused(session, repo):
    put(repo, "s", "1")
    put(repo, "s", "2", activate=False)
    session.execute(text("DELETE FROM prompt_templates WHERE version = 2"))
    assert put(repo, "s", "3").version == 3


def test_expect_refuses_when_another_version_became_active(repo):
    put(repo, "s", "1", expect=0)
    put(repo, "s", "2", expect=1)
    with pytest.raises(ConflictError, match="expected version 1, and version 2 is active"):
        put(repo, "s", "3", expect=1)


def test_rollback_goes_further_back_each_time(repo):
    for number in "123":
        put(repo, "s", number)
    assert [repo.rollback("s").version, repo.rollback("s").version] == [2, 1]
    with pytest.raises(ConflictError, match="no earlier active version"):
        repo.rollback("s")
    put(repo, "s", "4")
    repo.activate("s@2")
    assert [repo.rollback("s").version, repo.rollback("s").version] == [4, 1]


def test_rollback_returns_from_disabling_and_passes_over_deleted_versions(session, repo):
    for number in "123":
        put(repo, "s", number)
    repo.disable("s")
    with pytest.raises(SceneDisabledError, match="scenebook activate"):
        repo.get_active("s")
    assert repo.rollback("s").version == 3
    session.execute(text("DELETE FROM prompt_templates WHERE version = 2"))
    assert repo.rollback("s").version == 1


@pytest.mark.parametrize("name", ["billing/refund", "客服/退款 v2", "a.b-c_d", "हिन्दी", "x" * 200])
def test_every_operation_accepts_a_name_that_creation_accepts(repo, name):
    put(repo, name, "1")
    put(repo, name, "2")
    repo.set_label(f"{name}@1", "稳定")
    repo.set_alias("other", name)
    assert repo.rollback(name).ref == repo.get("other@稳定").ref == f"{name}@1"
    assert [row.version for row in repo.versions(name)] == [1, 2]


def test_names_are_composed_so_that_no_look_alike_scene_appears(repo):
    put(repo, "cafe\u0301", "1")
    assert put(repo, "caf\xe9", "2").ref == repo.get("cafe\u0301").ref == "caf\xe9@2"


REFUSALS = [
    (lambda r: put(r, "s ", "x"), ScenebookError, "'s ' cannot be a scene name"),
    (lambda r: put(r, "s@1", "x"), ScenebookError, "it holds '@'"),
    (lambda r: put(r, "s", "a\n<<#if x>>"), TemplateError, "line 2, column 1.*never closed"),
    (lambda r: put(r, "s", "a\0"), TemplateError, "NUL"),
    (lambda r: put(r, "s", "\ud800"), TemplateError, "surrogate"),
    (lambda r: put(r, "s", "<<#inherit>>"), TemplateError, "alone is reserved"),
    (lambda r: put(r, "s", "x" * (2**21 + 1)), TemplateError, "2 MB"),
    (lambda r: put(r, "s", "x", syntax="jinja"), TemplateError, "Unknown syntax"),
    (lambda r: put(r, "s", "x", output_schema={"type": "text"}), TemplateError, "output_schema"),
    (lambda r: put(r, "s", "x", model={"a": object()}), TemplateError, "plain JSON"),
    (lambda r: put(r, "s", "<<#include nope>>"), TemplateError, "Cannot include 'nope'"),
    (lambda r: put(r, "s", "<<#include user>>"), TemplateError, "'s' -> 'user' -> 's'"),
    (lambda r: r.publish("new"), TemplateError, "needs a system_prompt or"),
    (lambda r: r.publish("s", user_prompt="x"), TypeError, "user_prompt"),
    (lambda r: r.get_active("usr"), SceneNotFoundError, "Did you mean 'user'"),
    (lambda r: r.activate("s@9"), SceneNotFoundError, "no version 9"),
    (lambda r: r.activate("s"), ScenebookError, "Name a version"),
    (lambda r: r.get("s@" + "9" * 30), SceneNotFoundError, "not a reference"),
    (lambda r: r.history("nope"), SceneNotFoundError, "no scene 'nope'"),
    (lambda r: r.set_alias("a", "b"), ConflictError, "'a' -> 'b' -> 'a' form a cycle"),
    (lambda r: r.set_alias("c", "c"), ConflictError, "cycle"),
    (lambda r: r.set_alias("c", "nope"), SceneNotFoundError, "no scene 'nope'"),
    (lambda r: r.set_alias("s", "user"), ConflictError, "already a scene"),
    (lambda r: r.remove_alias("a"), ConflictError, "'b' points at 'a'"),
    (lambda r: r.remove_alias("s"), SceneNotFoundError, "not an alias"),
    (lambda r: r.disable("s"), ConflictError, "would break 'user@1'"),
    (lambda r: r.set_label("s", "12"), ScenebookError, "cannot be a label"),
    (lambda r: r.set_label("s", "latest"), ScenebookError, "cannot be a label"),
    (lambda r: r.remove_label("s", "nope"), SceneNotFoundError, "no label 'nope'"),
    (lambda r: r.set_rollout("s@1", 5), ConflictError, "already active"),
    (lambda r: r.set_rollout("s@1", float("nan")), ScenebookError, "from 0 to 100"),
    (lambda r: r.undo(99), ScenebookError, "no release 99"),
]


def test_a_refusal_names_the_fault_and_changes_nothing(url, session, repo):
    put(repo, "s", "x")
    put(repo, "user", "<<#include s>>")
    repo.set_alias("a", "s")
    repo.set_alias("b", "a")
    session.commit()
    before = history(url)
    for call, error, message in REFUSALS:
        with pytest.raises(error, match=message):
            call(repo)
    session.commit()
    assert history(url) == before


def test_a_newly_required_variable_is_refused_once(repo):
    put(repo, "s", "<<a>>")
    with pytest.raises(BreakingChangeError, match="optional") as refused:
        put(repo, "s", "<<a>><<b>><<c>>")
    assert refused.value.names == ["b", "c"]
    put(repo, "s", "<<#if b>><<b>><<#end>><<c>>", variables={"c": {"default": 1}})
    put(repo, "s", "<<d>>", activate=False)
    for call in (lambda: repo.activate("s@3"), lambda: repo.set_rollout("s@3", 5)):
        with pytest.raises(BreakingChangeError, match="'d'"):
            call()
    repo.activate("s@3", allow_breaking=True)
    assert [repo.activate("s@1").version, repo.activate("s@3").version] == [1, 3]


def test_the_breaking_check_reaches_through_includes(repo):
    put(repo, "rules", "none")
    repo.set_alias("policy", "rules")
    put(repo, "middle", "<<#include policy>>")
    put(repo, "top", "<<#include middle>>", variables={"tone": {"required": True}})
    put(repo, "pinned", "<<#include rules@1>>", variables={"tone": {"required": True}})
    with pytest.raises(BreakingChangeError) as refused:
        put(repo, "rules", "<<#if tone>>firm<<#end>>")
    assert "'top' would newly require 'tone' (never None) through an include" in str(refused.value)
    assert "pinned" not in str(refused.value)
    put(repo, "needy", "<<x>>")
    with pytest.raises(BreakingChangeError, match="'middle' would newly require 'x'"):
        put(repo, "middle", "<<#include needy>>")


def test_a_broken_row_can_be_replaced_and_rolled_back_from(url, session, repo):
    insert(url, "s", 1, "good")
    insert(url, "s", 2, "<<#oops>>")
    assert repo.rollback("s").version == 1
    with pytest.raises(TemplateError, match="s@2"):
        repo.activate("s@2")
    session.execute(text("UPDATE prompt_templates SET enabled = true WHERE version = 2"))
    with pytest.raises(BreakingChangeError):  # running processes still serve version 1
        put(repo, "s", "<<anything>>")
    assert put(repo, "s", "mended").version == 3


def test_autocommit_is_refused_because_it_could_leave_half_a_change(url):
    engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with Session(engine) as session, pytest.raises(StoreError, match="autocommit"):
        put(PromptRepository(session, note="stray"), "s", "x")
    insert(url, "s", 1, "x")
    assert sql(url, "SELECT DISTINCT note FROM prompt_history") == [(None,)]


def test_no_tables_names_init(empty_url):
    with Session(create_engine(empty_url, poolclass=NullPool)) as session:
        for call in (lambda r: r.get_active("s"), lambda r: put(r, "s", "x")):
            with pytest.raises(StoreError, match="scenebook init"):
                call(PromptRepository(session))
            session.rollback()


def test_on_sqlite_a_publish_that_has_read_waits_for_another_writer(sqlite_url):
    insert(sqlite_url, "s", 1, "x")
    other = sqlite3.connect(make_url(sqlite_url).database, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(1, other.close).start()
    with Session(create_engine(sqlite_url, poolclass=NullPool)) as session, session.begin():
        repo = PromptRepository(session)
        repo.get_active("s")
        put(repo, "s", "y")
    assert enabled_versions(sqlite_url, "s") == [2]


def test_on_sqlite_an_activation_waits_where_the_application_sends_begin(sqlite_url):
    for version in (1, 2):
        insert(sqlite_url, "s", version, "x")
    other = sqlite3.connect(make_url(sqlite_url).database, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(1, other.close).start()
    with Session(create_engine(sqlite_url, poolclass=NullPool)) as session, session.begin():
        session.connection().exec_driver_sql("BEGIN")
        PromptRepository(session).activate("s@1")
    assert enabled_versions(sqlite_url, "s") == [1]


def test_the_async_repository_has_the_same_methods_and_signatures():
    def methods(cls):
        members = inspect.getmembers(cls, inspect.isfunction)
        return {name: inspect.signature(each) for name, each in members if name[0] != "_"}

    assert methods(AsyncPromptRepository) == methods(PromptRepository)


async def test_every_async_method_works_on_the_async_drivers(url):
    engine = create_async_engine(async_url(url), poolclass=NullPool)
    async with AsyncSession(engine) as session:
        repo = AsyncPromptRepository(session, actor="async")
        assert len((await repo.seed("pack:conversation")).changed) == 9
        first = await put(repo, "s", "一 <<x>>", model={"z": "中", "a": 1})
        await put(repo, "s", "2")
        assert (first.enabled, list(first.model), first.render(x=1).user) == (
            False,
            ["z", "a"],
            "一 1",
        )
        await put(repo, "s", "3", activate=False)
        await repo.set_alias("a", "s")
        await repo.set_label("a@1", "old")
        await repo.set_rollout("s@3", 5)
        info = (await repo.scenes())[-1]
        assert (info.aliases, info.labels, info.rollout_version) == (("a",), {"old": 1}, 3)
        await repo.remove_rollout("s")
        await repo.remove_label("s", "old")
        await repo.remove_alias("a")
        await repo.purge("s@3")
        assert (await repo.rollback("s")).version == 1
        assert (await repo.activate("s@2")).version == (await repo.get("s")).version == 2
        assert [row.version for row in await repo.versions("s")] == [1, 2]
        await session.commit()
        await repo.disable("s")
        await session.commit()
        await repo.undo()
        assert await repo.undo_to(1) == [] and repo.impact.effects
        assert (await repo.get_active("s")).version == 2
        assert {change.actor for change in await repo.history()} == {"async"}
        row = PromptTemplate(scene="s", version=9, user_prompt_template="orm", enabled=True)
        session.add(row)
        await session.flush()
        assert (row.render().user, row.model) == ("orm", {"z": "中", "a": 1})
        await session.rollback()
    assert (enabled_versions(url, "s"), history(url)[-1][0]) == ([], 2)


def test_a_first_write_inside_a_savepoint_is_still_rolled_back(url, session, repo):
    with session.begin_nested():
        put(repo, "a", "x")
    session.rollback()
    insert(url, "raw", 1, "x")
    assert sql(url, "SELECT DISTINCT note FROM prompt_history") == [(None,)]


def test_savepoints_do_not_split_a_release(url, session, repo):
    for scene in "abc":
        with session.begin_nested():
            put(repo, scene, "x")
    session.commit()
    assert {row[0] for row in history(url)} == {1}


def test_a_pending_row_change_survives_a_read_with_autoflush_off(url, session, repo):
    session.autoflush = False
    first, _ = put(repo, "s", "1"), put(repo, "s", "2")
    first.enabled = True
    assert repo.get_active("s") is first
    session.commit()
    assert enabled_versions(url, "s") == [1]


@pytest.mark.parametrize("pointer", ["label", "alias"])
def test_moving_what_an_include_points_at_is_checked(repo, pointer):
    put(repo, "rules", "none")
    put(repo, "rules", "<<tone>>", activate=False)
    put(repo, "strict", "<<tone>>")
    repo.set_label("rules@1", "stable")
    repo.set_alias("policy", "rules")
    put(repo, "top", "<<#include rules@stable>>" if pointer == "label" else "<<#include policy>>")
    move, arguments = (
        (repo.set_label, ("rules@2", "stable"))
        if pointer == "label"
        else (repo.set_alias, ("policy", "strict"))
    )
    with pytest.raises(BreakingChangeError, match="'top' would newly require 'tone'"):
        move(*arguments)
    move(*arguments, allow_breaking=True)
    assert repo.get("top").render(tone="firm").user == "firm"


async def test_a_repository_kept_past_its_block_refuses_to_work(registry):
    with registry.edit() as repo:
        pass
    with pytest.raises(StoreError, match="block has ended"):
        put(repo, "s", "x")
    async with registry.aedit() as repo:
        pass
    with pytest.raises(StoreError, match="block has ended"):
        await put(repo, "s", "x")
