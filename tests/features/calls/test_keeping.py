"""Keeping a call, finding it, and rendering it again."""

import asyncio
import json
import pickle
import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel
from sqlalchemy import create_engine

from scenebook import (
    CallNotFoundError,
    ConflictError,
    KeepCalls,
    MissingVariableError,
    Registry,
    ScenebookError,
    SceneNotFoundError,
    Workspace,
    init_database,
)
from scenebook.features.calls.calls import CallFilter, details_of, find_calls
from scenebook.llm import Client
from tests.features.calls.asking import ask, everything_stored
from tests.support import async_url, publish, python, sql

PNG = b"\x89PNG\r\n\x1a\n0000"


def test_a_call_is_found_in_another_process_after_everything_has_changed(keeping, url):
    user = {"name": "Ann", "plan": "gold"}
    prompt = keeping.get("answer", where={"tenant": "acme", "locale": ["de", "en"]}, rollout_key=7)
    rendered = prompt.render(question="東京\0?", user=user, extra=1)
    user["name"] = "Changed afterwards"
    keeping.record_reply(rendered, "Soon.")
    keeping.record(rendered.receipt, thumbs=False)
    keeping.record(rendered, seconds=1.5)
    publish(keeping, "tone[tenant=acme]", "Shout.")
    publish(keeping, "answer", "<<question>>")
    assert keeping.flush()
    with Registry(url) as other:
        call = other.call(rendered.receipt)
        assert (call.ref, call.parts) == ("answer@1", ("answer@1", "tone[tenant=acme]@1"))
        assert [*call.where.items()] == [("tenant", "acme"), ("locale", ["de", "en"])]
        assert call.values == {"user": {"name": "Ann"}, "question": "東京\0?"}
        assert (call.not_kept, call.reply) == (("extra",), "Soon.")
        assert call.outcomes == {"thumbs": 0, "seconds": 1.5}
        assert call.exact and call.render().messages == rendered.messages
        assert other.call(call.id) == call
    assert call.expires_at - call.made_at == pytest.approx(timedelta(days=7), abs=timedelta(0, 1))


def test_every_way_to_render_keeps_one_call_of_its_own(keeping):
    publish(keeping, "fixed", "Always the same.")
    values = {"question": "q", "user": {"name": "Ann"}}
    renders = [
        keeping.render("answer", **values),
        keeping.render("answer", where={"tenant": "acme"}, **values),
        keeping.snapshot(where={"tenant": "acme"}).render("answer@latest", **values),
        keeping.snapshot(at=3).render("answer", **values),
        keeping.get("answer").partial(user=values["user"]).render(question="q"),
        asyncio.run(keeping.arender("answer", **values)),
        keeping.render("fixed"),
        pickle.loads(pickle.dumps(keeping.render("fixed"))),
    ]
    assert len({each.receipt for each in renders}) == len(keeping.calls()) == len(renders)
    for rendered in renders:
        assert keeping.call(rendered).render().messages == rendered.messages
    assert len(keeping.calls()) == len(renders)  # looking at a call makes none


@pytest.mark.parametrize("kind", ["memory", "async", "engine"])
def test_calls_are_kept_through_any_engine(url, kind):
    target = {"memory": "sqlite://", "async": async_url(url), "engine": url}[kind]
    target = target if kind == "async" else create_engine(target)
    init_database(target)
    with Registry(target, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        rendered = ask(prompts, key="ann")
        prompts.record(rendered, thumbs=1)
        assert prompts.call(rendered).exact
        assert prompts.calls("answer", metrics={"thumbs": 1}, since=datetime(2020, 1, 1))
        assert not prompts.maintain().failed
        assert prompts.forget(key="ann").calls == 1


def test_calls_are_kept_in_a_mapped_schema_through_a_pooler(pgbouncer):
    sql(pgbouncer, "CREATE SCHEMA own", "DROP TABLE prompt_calls, prompt_forgotten")
    engine = create_engine(pgbouncer, connect_args={"prepare_threshold": None})
    engine = engine.execution_options(schema_translate_map={None: "own"})
    init_database(engine)
    with Registry(engine, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        assert prompts.call(ask(prompts, key="ann")).exact
        assert not prompts.maintain().failed
        assert prompts.forget(key="ann").calls == 1
    engine.dispose()


def test_a_reply_and_an_outcome_may_arrive_before_their_call(keeping, url):
    rendered = ask(keeping)
    with Registry(url, keep_calls=KeepCalls(days=1)) as worker, Registry(url, usage=True) as web:
        worker.record_reply(rendered.receipt, "Soon.")
        web.record(rendered.receipt, thumbs=1)
        assert worker.flush() and web.flush()
        with pytest.raises(ConflictError, match="needs calls to be kept"):
            web.record_reply(rendered.receipt, "Unredacted")
        call = keeping.call(rendered)
        assert (call.reply, call.outcomes, call.exact) == ("Soon.", {"thumbs": 1}, True)
        web.record(rendered.receipt, thumbs=0, stars=2)
        web.flush()
    later = keeping.call(rendered)
    assert (later.outcomes, later.expires_at) == ({"thumbs": 0, "stars": 2}, call.expires_at)
    assert call.expires_at > datetime.now(UTC) + timedelta(days=6)


def test_a_client_keeps_its_reply_and_metrics(keeping, model_server):
    model_server.script("Tomorrow.")
    with Client(record=keeping) as client:
        client.complete(rendered := ask(keeping))
    call = keeping.call(rendered)
    assert (call.reply, call.outcomes["output_tokens"]) == ("Tomorrow.", 5)


def test_a_failed_render_is_kept_with_its_error(keeping):
    with pytest.raises(MissingVariableError):
        keeping.render("answer", qestion="Hi", user={"name": "Ann"})
    (call,) = keeping.calls("answer")
    assert "is missing 'question'" in call.error
    assert (call.not_kept, call.exact) == (("qestion",), False)
    with pytest.raises(MissingVariableError):
        call.render()


class Tier(Enum):
    GOLD = "gold"


@dataclass
class Account:
    name: str
    secret: str = field(default="SECRET", repr=False)


class Profile(BaseModel):
    name: str = "Ann"
    secret: str = "SECRET"


@pytest.mark.parametrize(
    ("text", "value", "kept"),
    [
        ("<<x.name>>", {"name": "Ann", "secret": "SECRET"}, {"name": "Ann"}),
        ("<<x.name>>", Account("Ann"), {"name": "Ann"}),
        ("<<x.name>>", Profile(), {"name": "Ann"}),
        ("<<x.a.b>>", SimpleNamespace(a={"b": [1], "c": "SECRET"}), {"a": {"b": [1]}}),
        ("<<#if x>>Yes<<#end>>", {"secret": "SECRET"}, {"…": "…"}),
        ("<<#if x>>Yes<<#end>>", ["SECRET"], ["…"]),
        ("<<#if x>>Yes<<#end>>", {}, {}),
        ("<<#if x.vip>>Yes<<#end>>", "SECRET", ""),
        ('<<#if x == "gold">>Yes<<#end>>', Tier.GOLD, "gold"),
        ("<<x.name>>", Tier.GOLD, {"name": "GOLD"}),
        ("<<x|length>>", ["SECRET", "SECRET"], [None, None]),
        ("<<x|length>>", "SECRET", "......"),
        ("<<x|length>>", {"SECRET": 1}, {"…0": "…"}),
        ("<<x.1>>", ["SECRET", "b", "SECRET"], [None, "b"]),
        ("<<#for a in x>><<a.name>><<#end>>", [Account("Ann")], [{"name": "Ann"}]),
        ("<<#for a in x>><<loop.index>><<#end>>", ("SECRET",), [None]),
        ("<<#for k, v in x>><<k>><<v.n>><<#end>>", {"a": {"n": 1, "s": "SECRET"}}, {"a": {"n": 1}}),
        ("<<#for a in x>><<#include item>><<#end>>", [Profile()], [{"name": "Ann"}]),
        ("<<x|str>>", Account("Ann"), "Account(name='Ann')"),
        ("<<x|text>>", date(2026, 1, 2), "2026-01-02"),
        ("<<x>>", {3, 1, 2}, [1, 2, 3]),
        ("<<#image x>>", PNG, "data:image/png;base64,iVBORw0KGgowMDAw"),
        (
            "<<#messages x>>",
            [HumanMessage("Hi", id="SECRET"), AIMessage("Yes")],
            [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}],
        ),
    ],
)
def test_a_call_holds_only_what_the_text_reads(sqlite_url, text, value, kept):
    with Registry(sqlite_url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "item", "<<a.name>>")
        publish(prompts, "main", text)
        call = prompts.call(prompts.render("main", x=value, unread="SECRET"))
        assert (call.values, call.exact) == ({"x": kept}, True)


class Order(BaseModel):
    day: date = date(2026, 1, 2)
    total: Decimal = Decimal("1.5")
    number: UUID = UUID(int=5)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("<<x>> <<x|text>>", each) for each in (date(2026, 1, 2), UUID(int=5), Path("a/b"))),
        *(("<<x>> <<x|text>>", each) for each in (Tier.GOLD, timedelta(days=2), b"bytes")),
        ('<<x|format:"%d %B, %H:%M %z">> <<x|str>>', datetime(2026, 1, 2, 3, 4, tzinfo=UTC)),
        ("<<x>> <<#if x>>owed<<#end>>", Decimal("0.00")),
        ('<<#for a in x>><<a.day>> <<a.total|format:".2f">> <<a.number>><<#end>>', [Order()] * 2),
        ("<<#for k, v in x>><<k>> <<v>><<#end>>", {"a": date(2026, 1, 2), "b": "2026-01-02"}),
        ("<<x>> <<x.day>>", Order()),
        ("<<x>> <<x.tier>> <<x.day>>", {"tier": Tier.GOLD, "day": date(2026, 1, 2)}),
    ],
)
def test_a_value_that_is_only_a_string_in_json_is_rendered_again_as_it_was(sqlite_url, text, value):
    with Registry(sqlite_url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "main", text)
        call = prompts.call(rendered := prompts.render("main", x=value))
        assert (call.render().user, call.exact) == (rendered.user, True)
        assert json.loads(json.dumps(call.values)) == call.values


def test_the_path_of_a_date_does_not_keep_a_key_that_was_redacted(url):
    def redact(call):
        call.values["due"] = {"bo": "[hidden]"}

    with Registry(url, keep_calls=KeepCalls(redact=redact)) as prompts:
        publish(prompts, "main", "<<day>> <<#for k, v in due>><<k>> <<v>><<#end>>")
        day = date(2026, 1, 2)
        call = prompts.call(prompts.render("main", day=day, due={"SECRET": day, "bo": day}))
        assert call.render().user == '"2026-01-02" bo [hidden]'
    assert "SECRET" not in everything_stored(url)


def test_async_code_finds_replays_and_forgets_calls(keeping, url):
    async def main():
        rendered = ask(keeping, key="ann")
        call = await keeping.acall(rendered.receipt)
        assert await keeping.acalls("answer", key="ann") == [call]
        async with keeping.aedit() as repo:
            await repo.publish("tone", user_prompt_template="Be quick.", activate=False)
        assert (await keeping.areplay("tone@2")).scenes[0].differs == 1
        assert (await keeping.aforget(key="ann")).calls == 1
        with pytest.raises(CallNotFoundError):
            await keeping.acall(rendered)
        sql(url, "ALTER TABLE prompt_templates RENAME TO out_of_reach")
        assert call.exact and call.render().messages == rendered.messages

    asyncio.run(main())


def test_the_application_chooses_the_scenes_the_share_and_more_values(keeping, url):
    settings = KeepCalls(share=0.25, scenes="ans*", also=["user.plan"])
    with Registry(url, keep_calls=settings) as prompts:
        for _ in range(400):
            ask(prompts)
        calls = prompts.calls(limit=400)
        assert 50 < len(calls) < 160
        assert calls[0].values["user"] == {"name": "Ann", "plan": "gold"}
        other = prompts.render("tone")
        prompts.record_reply(other, "Left out, as its call is.")
        with pytest.raises(CallNotFoundError, match="was not kept"):
            prompts.call(other)


@pytest.mark.parametrize(
    "options", [{"days": 0}, {"days": "7"}, {"share": 2}, {"also": ["a b"]}, {"redact": "email"}]
)
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(ScenebookError, match=f"`{next(iter(options))}`"):
        KeepCalls(**options)


def test_a_value_over_the_limit_is_left_out_and_the_rest_is_kept(keeping):
    call = keeping.call(ask(keeping, "é" * 200_000))
    assert (call.values, call.not_kept) == ({"user": {"name": "Ann"}}, ("question",))
    assert not call.exact
    assert details_of(call).messages[0]["content"] == "Be kind. Ann asks: <<question>>"


def test_a_call_with_an_image_over_the_limit_still_shows_its_text(keeping):
    publish(keeping, "look", "<<question>> <<#image photo>>")
    details = details_of(keeping.call(keeping.render("look", question="Why?", photo=PNG * 30_000)))
    assert "Why?" in str(details.messages) and not details.exact


def test_a_purge_or_a_changed_file_makes_a_call_inexact(keeping, url, tmp_path):
    rendered = ask(keeping)
    publish(keeping, "tone", "Be quick.")
    with keeping.edit() as repo:
        repo.purge("tone@1")
    call = keeping.call(rendered)
    assert not call.exact and "purged" in details_of(call).problem

    publish(keeping, "read", "<<#file notes.txt>>")
    (tmp_path / "notes.txt").write_text("Monday")
    with Registry(url, keep_calls=KeepCalls(), workspace=Workspace(tmp_path)) as prompts:
        rendered = prompts.render("read")
        assert prompts.call(rendered).exact
        assert details_of(prompts.call(rendered)).messages[0]["content"] == "[#file notes.txt]"
        (tmp_path / "notes.txt").write_text("Tuesday, and later")
        assert not prompts.call(rendered).exact


def test_calls_are_found_by_each_filter_and_paged(keeping):
    publish(keeping, "answer[locale=de]", "<<question>> auf Deutsch")
    first = ask(keeping, "Wo ist die STRASSE?", key="ann", locale="de")
    with keeping.edit() as repo:
        repo.set_alias("reply", "answer")
    publish(keeping, "answer", "<<question>>")
    middle = datetime.now(UTC)
    second, *others = (ask(keeping, f'100% "sure" {n}', key=n) for n in range(450))
    keeping.record(second, thumbs=0)
    keeping.record(others[0], thumbs=1)
    keeping.record_reply(second, "A refund.")

    def found(*scene, **filters):
        return [each.id for each in keeping.calls(*scene, **filters)]

    one, two = keeping.call(first).id, keeping.call(second).id
    assert found("answer[locale=de]") == found(search="straße") == found(key="ann") == [one]
    assert found("answer@1") == [one] and found("tone") == found("tone", key="ann") == []
    assert found("reply", metrics={"thumbs": 0}) == found(search="REFUND") == found(key=0) == [two]
    assert len(found(search='% "sure', since=middle, limit=1000)) == 450
    with pytest.raises(SceneNotFoundError, match="Did you mean 'answer'"):
        found("answr")
    for seconds, limit in ((60, 200), (0, 1000)):
        pages = [find_calls(keeping, CallFilter(), limit=limit, seconds=seconds)]
        while pages[-1].next and len(pages) < 5:
            pages.append(find_calls(keeping, CallFilter(), limit=200, before=pages[-1].next))
        assert [call.id for page in pages for call in page.calls] == found(limit=1000)


def test_a_render_that_keeps_calls_imports_no_more_than_one_that_counts(sqlite_url):
    init_database(sqlite_url, "pack:conversation")
    code = """
        import sys
        from scenebook import KeepCalls, Registry
        with Registry(sys.argv[1], keep_calls=KeepCalls()) as prompts:
            prompts.render("agent_router", question="Hi", tools=[])
        print(prompts.health().counters["calls_written"], "sqlalchemy" in sys.modules)
    """
    assert python(code, sqlite_url).split() == ["1", "False"]


TEXTS = [
    "<<v>>",
    "<<v|compact>> <<#include part>>",
    "<<#if v>>Yes<<#else>>No<<#end>> <<#include part>> <<user.name>>",
    "<<#for doc in docs|first_tokens:12>><<doc.title>><<#include part>><<#end>>",
    "<<#include part>><<#messages history|last_tokens:30>>",
    "<<v|str>> <<docs|length>> <<docs.0.title>>",
]
PLAIN = ["", "text", "東京\0\r\n<<v>>", 0, -1.5, True, None, [1, [2]], {"b": 1, "a": {}}]
OTHERS = [
    *(date(2026, 1, 2), Decimal("1.10"), 2**80, float("nan"), "\ud800", b"bytes", {1: 2}, (1, 2)),
    *({"a"}, Tier.GOLD, Account("Bo"), Profile(), object(), iter([1])),
]


@pytest.mark.parametrize("seed", range(3))
def test_any_call_renders_the_same_bytes_after_any_changes_or_says_it_is_not_exact(url, seed):
    chance, made = random.Random(seed), []

    def change(repo):
        scene = chance.choice(["main", "part", "main[locale=de]", "part[tenant=a]", "part[x=1]"])
        text = chance.choice(TEXTS if "main" in scene else ["A", "<<user.name>>"])
        meta = {"extends": chance.random() < 0.5} if "[" in scene else {}
        action = chance.choice(["publish", "publish", "rollout", "label", "undo", "rollback"])
        if action in ("undo", "rollback"):
            return repo.undo() if action == "undo" else repo.rollback(scene, allow_breaking=True)
        row = repo.publish(
            scene,
            user_prompt_template=f"{text} {chance.random()}",
            meta=meta,
            activate=action == "publish",
            allow_breaking=True,
        )
        if action == "rollout":
            repo.set_rollout(row.ref, 50, allow_breaking=True)
        elif action == "label":
            repo.set_label(row.ref, "beta", allow_breaking=True)
        return None

    def call():
        where = [("locale", ["de-AT", "en"]), ("tenant", "a"), ("x", 1)]
        where = dict(chance.sample(where, chance.randint(0, 3)))
        is_plain = chance.random() < 0.6
        values = {
            "v": chance.choice(PLAIN if is_plain else OTHERS),
            "user": chance.choice([{"name": "Ann", "age": 3}, Account("Bo"), Profile()]),
            "docs": [{"title": "t" * chance.randint(1, 30), "body": "b"} for _ in range(5)],
            "history": [{"role": "user", "content": f"Turn {n} " * 3} for n in range(9)],
        }
        ref = chance.choice(["main", "main", "main@latest", "main@beta", "alias"])
        rendered = prompts.get(ref, where=where, rollout_key=chance.randrange(9)).render(**values)
        made.append((rendered.receipt, rendered.messages, rendered.parts, is_plain))
        values["docs"][0]["title"] = values["history"][-1]["content"] = "Changed afterwards"

    with Registry(url, max_staleness=0, keep_calls=KeepCalls()) as prompts:
        with prompts.edit() as repo:
            repo.publish("part", user_prompt_template="Part")
            repo.publish("main", user_prompt_template=TEXTS[1])
            repo.set_alias("alias", "main")
        publish(prompts, "unused", "So that an undo has something else to undo.")
        for _ in range(30):
            with suppress(ScenebookError), prompts.edit() as repo:
                change(repo)
            for _ in range(4):
                with suppress(ScenebookError):
                    call()
        assert len(made) > 40
        for receipt, messages, parts, is_plain in made:
            kept = prompts.call(receipt)
            assert kept.parts == parts
            assert kept.exact or not is_plain
            if kept.exact:
                assert (kept.render().messages, kept.render().parts) == (messages, parts)
