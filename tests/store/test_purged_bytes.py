"""A purge leaves nothing of its text in an SQLite file or its log."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

from scenebook import Registry, Review, User
from scenebook.features.changes import changing
from scenebook.store.changes.operations import Purge
from scenebook.store.changes.planned import Consent
from scenebook.store.changes.release import ReleaseWriter
from tests.support import publish


def in_edit(prompts):
    with prompts.edit() as repo:
        repo.purge("s@1")


def in_aedit(prompts):
    async def purge():
        async with prompts.aedit() as repo:
            await repo.purge("s@1")

    asyncio.run(purge())


def as_commands_do(prompts):
    with changing(prompts) as connection:
        writer = ReleaseWriter()
        writer.apply(writer.plan(connection, [Purge(ref="s@1")]), Consent())


def bytes_of(url):
    path = Path(make_url(url).database)
    return b"".join(each.read_bytes() for each in path.parent.glob(f"{path.name}*"))


def leave_a_copy(host, text):
    """Leave a text in a page's unused space, as a row does when it moves between pages."""
    host.executescript(
        f"""PRAGMA secure_delete = OFF; CREATE TABLE own (id INTEGER PRIMARY KEY, t);
        INSERT INTO own VALUES (1, 'copy of {text}'), (2, ''); DELETE FROM own WHERE id = 1"""
    )


@pytest.fixture
def host(sqlite_url):
    """The application's own connection, which stays open."""
    with closing(sqlite3.connect(make_url(sqlite_url).database)) as connection:
        yield connection


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("purge", [in_edit, in_aedit, as_commands_do])
def test_no_copy_of_a_purged_text_is_left(sqlite_url, host, journal, purge, caplog):
    host.execute(f"PRAGMA journal_mode = {journal}").fetchall()
    leave_a_copy(host, "SECRET")
    with Registry(sqlite_url) as prompts:
        publish(prompts, "s", "SECRET")
        publish(prompts, "s", "clean")
        purge(prompts)
        assert b"SECRET" not in bytes_of(sqlite_url)
        assert prompts.render("s").user == "clean"
    assert not caplog.text


def test_no_copy_of_a_purged_request_is_left(sqlite_url, host, cli, monkeypatch):
    monkeypatch.setenv("SCENEBOOK_URL", sqlite_url)
    monkeypatch.setenv("SCENEBOOK_ACTOR", "pat")
    leave_a_copy(host, "SECRET")
    with Registry(sqlite_url) as prompts:
        publish(prompts, "s", "clean")
        Review(prompts).protect("s")
        proposed = {"op": "publish", "scene": "s", "content": {"user_prompt_template": "SECRET"}}
        Review(prompts).change(User("pat", "editor"), [proposed])
    assert cli("request", "withdraw", 1).code == cli("request", "purge", 1).code == 0
    assert b"SECRET" not in bytes_of(sqlite_url)


def test_a_purge_does_not_renumber_the_applications_rows(sqlite_url, host, caplog):
    host.executescript("CREATE TABLE notes (t); INSERT INTO notes (rowid, t) VALUES (7, 'a')")
    with Registry(sqlite_url) as prompts:
        publish(prompts, "s", "SECRET")
        publish(prompts, "s", "clean")
        in_edit(prompts)
    assert host.execute("SELECT rowid FROM notes").fetchall() == [(7,)]
    assert "renumber the rows of notes" in caplog.text and "VACUUM" in caplog.text
