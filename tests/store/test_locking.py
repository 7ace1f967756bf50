"""Who waits for a writer, for how long, and what they are told."""

import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import Engine, NullPool, create_engine, event, make_url, text
from sqlalchemy.orm import Session

from scenebook import PromptRepository, Registry, StoreError
from tests.support import enabled_versions, eventually, insert, publish, sql, write_files


@pytest.fixture
def forgotten(postgres_url, monkeypatch):
    """An SQL client that was left in a transaction. It changed no row."""
    monkeypatch.setattr("scenebook.store.db.lock._SILENT_SECONDS", 0.05)
    monkeypatch.setattr("scenebook.store.db.lock.WAIT_SECONDS", 0.2)
    engine = create_engine(f"{postgres_url}?application_name=DBeaver", poolclass=NullPool)
    with engine.connect() as connection:
        connection.execute(text("UPDATE prompt_templates SET enabled = true WHERE scene = 'typo'"))
        connection.pid = connection.scalar(text("SELECT pg_backend_pid()"))
        yield connection


def test_a_postgres_writer_names_the_holder_and_gives_up(postgres_url, forgotten, cli, tmp_path):
    holder = f"process {forgotten.pid} (user 'postgres', application 'DBeaver', idle in transaction"
    for command in (("seed", write_files(tmp_path, {"a.md": "A"})), ("token", "create", "web")):
        done = cli(*command, "--db", postgres_url)
        notice, error = done.err.splitlines()
        assert done.code == 1
        assert notice.startswith(f"warning: Waiting up to 0.2 s for {holder}")
        assert holder in error
        assert error.endswith(f"pg_terminate_backend({forgotten.pid})")
    assert holder in cli("doctor", "--db", postgres_url).out
    forgotten.rollback()
    assert "process" not in cli("doctor", "--db", postgres_url).out


def test_waiting_on_postgres_leaves_the_host_s_transaction_as_it_was(postgres_url, forgotten):
    logger = logging.getLogger("scenebook.database")

    def end_it(_):
        forgotten.rollback()

    with Session(create_engine(postgres_url, poolclass=NullPool)) as session:
        with pytest.raises(StoreError, match="Gave up"):
            PromptRepository(session).publish("s", user_prompt_template="A")
        logger.addFilter(end_it)
        try:
            PromptRepository(session, actor="me").publish("s", user_prompt_template="A")
        finally:
            logger.removeFilter(end_it)
        assert session.scalar(text("SHOW lock_timeout")) == "0"
        assert {change.actor for change in PromptRepository(session).history()} == {"me"}
        session.commit()
    assert enabled_versions(postgres_url, "s") == [1]


@pytest.mark.parametrize("begun", [False, True])
def test_a_large_open_edit_on_sqlite_shuts_no_reader_out(sqlite_url, begun):
    with Registry(sqlite_url) as registry:
        publish(registry, "greet", "Hi")
    with Session(create_engine(sqlite_url, poolclass=NullPool)) as session:
        if begun:
            session.execute(text("DELETE FROM prompt_tokens"))
        for number in range(5):
            PromptRepository(session).publish(f"s{number}", user_prompt_template="x" * 900_000)
        with closing(sqlite3.connect(make_url(sqlite_url).database, timeout=0)) as reader:
            assert reader.execute("SELECT scene FROM prompt_templates").fetchall() == [("greet",)]
            assert reader.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_an_upgrade_does_not_deadlock_with_raw_sql(new_database, cli):
    """The SQL has locked the table, and waits for the writers' lock, which the upgrade holds."""
    url = new_database("postgres", tables=False)
    cli("init", "--to", "0002", "--db", url)
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'INS%'"
    inserts = []

    def start_sql(connection, cursor, statement, *_):
        if "prompt_lock()" in statement and not inserts:
            inserts.append(pool.submit(insert, url, "greet", 1, "Hi"))
            eventually(lambda: sql(url, waiting))

    with ThreadPoolExecutor(1) as pool:
        event.listen(Engine, "after_cursor_execute", start_sql)
        try:
            done = cli("init", "--db", url)
        finally:
            event.remove(Engine, "after_cursor_execute", start_sql)
    assert done.code == 0, done.err
    inserts[0].result()
    assert enabled_versions(url, "greet") == [1]
