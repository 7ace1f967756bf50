"""Calls are customers' data: what is never kept, who sees the rest, and how it is erased."""

import random
import re
from dataclasses import replace

import pytest
from sqlalchemy import create_engine, event, make_url

from scenebook import CallNotFoundError, KeepCalls, Registry, ScenebookError
from scenebook.features.calls.cases import cases_from_calls
from scenebook.features.evaluation.stored_cases import read_cases
from scenebook.runtime.buffer import calls as buffered
from scenebook.runtime.buffer import recorder
from tests.features.calls.asking import ask, everything_stored
from tests.support import publish, sql

EXPIRE = "UPDATE prompt_calls SET expires_at = '2001-01-01 00:00:00.000000'"


def hide_cards(call):
    if "question" in call.values:
        call.values["question"] = re.sub(r"CARD\d+", "[card]", call.values["question"])
    call.where.pop("email", None)
    call.reply = call.reply and re.sub(r"CARD\d+", "[card]", call.reply)


def test_redact_changes_the_call_and_not_the_render(keeping, url):
    with Registry(url, keep_calls=KeepCalls(redact=hide_cards)) as prompts:
        redacted, plain, replied = ask(prompts, "CARD1", email="CARD2"), ask(prompts), ask(prompts)
        prompts.flush()
        prompts.record_reply(replied, "It is CARD3.")
        prompts.record_reply(plain, "Soon.")
        assert "CARD1" in redacted.user
        assert prompts.call(redacted).values["question"] == "[card]"
        assert [prompts.call(each).exact for each in (redacted, plain, replied)] == [0, 1, 0]
    assert sql(url, "SELECT count(*) FROM prompt_calls WHERE messages_hash <> ''") == [(1,)]
    assert "CARD" not in everything_stored(url)


@pytest.mark.parametrize(
    "redact",
    [lambda call: int(call.values["question"]), lambda call: {"question": "hidden"}],
    ids=["raises", "returns something else"],
)
def test_a_call_that_redact_fails_on_is_not_kept(keeping, url, redact, caplog):
    with Registry(url, keep_calls=KeepCalls(redact=redact)) as prompts:
        assert "CARD1" in ask(prompts, "CARD1").user
        assert prompts.calls() == []
        assert prompts.health().counters["calls_dropped"] == 1
    assert "CARD" not in caplog.text


def test_redact_may_return_a_new_call(keeping, url):
    with Registry(url, keep_calls=KeepCalls(redact=lambda c: replace(c, values={}))) as prompts:
        assert prompts.call(ask(prompts)).not_kept == ("question", "user")


def test_forget_erases_a_users_calls_and_keeps_out_those_still_in_buffers(keeping, url):
    other, stored = ask(keeping, "Stays", key="bob"), ask(keeping, "PRIVATE", key="ann")
    keeping.flush()
    with (
        Registry(url, keep_calls=KeepCalls()) as web,
        Registry(url, keep_calls=KeepCalls()) as worker,
    ):
        early, late = ask(web, "PRIVATE", key="ann"), ask(web, "PRIVATE", key="ann")
        worker.record_reply(early.receipt, "PRIVATE reply")
        worker.flush()
        worker.record_reply(late.receipt, "PRIVATE reply")
        worker.record_reply(stored.receipt, "PRIVATE reply")
        assert keeping.forget(key="ann").calls >= 1
        afterwards = ask(web, "A new question", key="ann")
        assert web.flush() and worker.flush()
    assert {each.id for each in keeping.calls()} == {
        keeping.call(r).id for r in (other, afterwards)
    }
    assert "PRIVATE" not in everything_stored(url)


def test_forget_takes_one_receipt_or_one_key(keeping, url):
    with Registry(url, keep_calls=KeepCalls()) as web:
        waiting, stored = ask(web, "PRIVATE"), ask(keeping, "PRIVATE")
        assert keeping.forget(stored).calls == 1
        keeping.forget(waiting.receipt)
    assert keeping.calls() == []
    for arguments, options in (((), {}), ((), {"key": ""}), ((stored,), {"key": "ann"})):
        with pytest.raises(ScenebookError, match="either one call"):
            keeping.forget(*arguments, **options)


def test_expired_calls_are_hidden_and_then_dropped_by_maintenance(keeping, url, cli):
    keeping.call(old := ask(keeping, "PRIVATE"))
    sql(url, *["PRAGMA secure_delete = ON"] * url.startswith("sqlite"), EXPIRE)
    ask(keeping)
    with pytest.raises(CallNotFoundError):
        keeping.call(old)
    assert len(keeping.calls()) == 1
    assert "calls that have expired" in "".join(cli("maintain", "--dry-run", "--db", url)[1:])
    assert keeping.maintain().done == ("Dropped 1 old call.",)
    assert "PRIVATE" not in everything_stored(url)


def test_a_process_that_keeps_calls_drops_the_expired_and_the_excess(keeping, url, monkeypatch):
    monkeypatch.setattr(buffered, "MOST_CALLS_A_SCENE", 3)
    monkeypatch.setattr(recorder, "SWEEP_INTERVAL_SECONDS", 0)
    keeping.call(keeping.render("tone"))
    sql(url, EXPIRE)
    for number in range(5):
        ask(keeping, str(number))
    assert [each.values["question"] for each in keeping.calls()] == ["4", "3", "2"]
    assert sql(url, "SELECT count(*) FROM prompt_calls") == [(3,)]


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_erased_text_leaves_an_sqlite_file_even_without_secure_delete(sqlite_url, journal):
    """Replies and deletions move rows between pages, which `secure_delete` alone does not clean."""
    engine, chance = create_engine(sqlite_url), random.Random(1)
    for pragma in ("secure_delete = OFF", "synchronous = OFF", f"journal_mode = {journal}"):
        event.listen(engine, "connect", lambda c, _, pragma=pragma: c.execute(f"PRAGMA {pragma}"))
    with Registry(engine, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        for _ in range(8):
            keys = [chance.randrange(8) for _ in range(150)]
            renders = [ask(prompts, f"<{key}>" * chance.randint(5, 300), key=key) for key in keys]
            prompts.flush()
            for rendered in chance.sample(renders, 90):
                prompts.record_reply(rendered, rendered.user[:3] * chance.randint(5, 300))
        for key in range(6):
            prompts.forget(key=key)
        assert set(re.findall(r"<(\d)><\1><\1>", everything_stored(sqlite_url))) == {"6", "7"}
        with engine.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA secure_delete").scalar() == 0
    engine.dispose()


def test_a_postgres_role_that_only_reads_sees_no_call(postgres_url):
    with Registry(postgres_url, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "answer", "<<question>>")
        ask(prompts)
    role = f"reader_{make_url(postgres_url).database}"
    grant = f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
    sql(postgres_url, f"CREATE ROLE {role} LOGIN", grant)
    count = "SELECT count(*) FROM prompt_calls"
    assert sql(postgres_url, count) == [(1,)]
    assert sql(postgres_url.replace("postgres@", f"{role}@"), count) == [(0,)]


def test_a_purge_erases_what_calls_hold_of_the_text(keeping, url):
    key = "sk4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"
    text = f'Say "hi".\nUse {key}.<<#if go>><<#shell curl -u me:hunter2>><<#end>>'
    publish(keeping, "tone", text, meta={"check_ignore": ["credential"]}, allow_breaking=True)
    served, other = ask(keeping, "Mine"), ask(keeping, "Other", tenant="acme")
    keeping.record_reply(served, "The password is hunter2.")
    keeping.record_reply(other, "It stays.")
    with pytest.raises(ScenebookError, match="hunter2"):
        keeping.render("answer", go=True, question="Fails", user={"name": "Ann"})
    publish(keeping, "tone", "Be clean.")
    keeping.record_reply(ask(keeping), f"Earlier I said {key}")
    fed_back = ask(keeping, f"You said {key}")
    cases_from_calls(keeping, [keeping.call(fed_back), keeping.call(served)])

    with keeping.edit() as repo:
        repo.purge("tone@2")
    stored = everything_stored(url)
    assert key not in stored and "hunter2" not in stored
    left = {call.values["question"]: (call.reply, bool(call.error)) for call in keeping.calls()}
    assert left == {"Mine": (None, False), "Other": ("It stays.", False), "Fails": (None, True)}
    assert [case.variables["question"] for case in read_cases(keeping)] == ["Mine"]


def test_a_purge_finds_a_long_text_in_a_calls_values(keeping):
    text = 'A "private" line.\n' * 4000 + "Done"
    publish(keeping, "tone", text, activate=False)
    ask(keeping, f"Review this: {text}")
    cases_from_calls(keeping, keeping.calls())
    with keeping.edit() as repo:
        repo.purge("tone@2")
    assert not (keeping.calls() or read_cases(keeping))
