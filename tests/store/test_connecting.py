"""URLs as they are handed out, either driver, and what a database's refusals are taken for."""

from importlib.util import find_spec
from urllib.parse import quote

import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from scenebook import ConflictError, Registry, StoreError, init_database
from scenebook.store.db.database import Database
from scenebook.store.db.failures import AccessDeniedError
from scenebook.store.db.urls import read_url
from scenebook.store.transaction import connect
from tests.migrate.host import Host
from tests.postgres import free_port
from tests.support import async_url, eventually, publish, sql, write_files


@pytest.fixture(params=["psycopg", "asyncpg"])
def driver(request, monkeypatch):
    """The one driver that is installed."""
    monkeypatch.setattr(
        "scenebook.store.db.urls.find_spec", lambda name: name == request.param and find_spec(name)
    )
    return request.param


def plain(url):
    return url.replace("+psycopg", "")


def ask(url, query="SELECT 1"):
    with Database(url) as database, connect(database) as connection:
        return connection.exec_driver_sql(query).scalar()


def test_postgres_urls_as_providers_write_them(postgres, postgres_url, driver):
    name, here = make_url(postgres_url).database, f"127.0.0.1:{postgres.port}"
    for written in (
        f"postgres://postgres@{here}/{name}?pgbouncer=true&connection_limit=1&connect_timeout=15",
        f"postgres://postgres@{here}/{name}?sslmode=prefer&supa=base-pooler.x",
        f"postgresql://postgres@{here}/{name}?schema=public&ssl=false\n",
        f"postgresql://postgres@{here}/{name}?channel_binding=prefer&application_name=a%20b",
        f"postgresql://postgres@127.0.0.1:{free_port()},{here}/{name}?target_session_attrs=primary",
        f"postgresql://postgres@{quote(str(postgres.folder), safe='')}:{postgres.port}/{name}",
        f"postgresql://postgres@/{name}?host={postgres.folder}&port={postgres.port}",
    ):
        assert read_url(written).get_driver_name() == driver
        assert ask(written, "SELECT current_database()") == name, written


def test_postgres_is_never_reached_in_the_clear_when_the_url_asks_for_tls(postgres_url, driver):
    for setting in ("ssl=true", "sslmode=require", "sslmode=no-verify"):
        with pytest.raises(AccessDeniedError, match="SSL"):
            ask(f"{plain(postgres_url)}?{setting}")


def test_postgres_tables_go_into_the_schema_that_the_url_names(new_database, driver):
    url = new_database("postgres", tables=False)
    sql(url, 'CREATE SCHEMA "My App"')
    init_database(f"{plain(url)}?schema=My%20App")
    where = "SELECT schemaname FROM pg_tables WHERE tablename = 'prompt_templates'"
    assert sql(url, where) == [("My App",)]


def test_a_postgres_pooler_serves_either_driver(pgbouncer, driver, cli):
    url = f"{plain(pgbouncer)}?pgbouncer=true&schema=public"
    with Registry(url, max_staleness=0) as one, Registry(url, max_staleness=0) as other:
        for text in "ABC":
            publish(one, "s", text)
            assert one.render("s").user == other.render("s").user == text
    assert '"user_prompt_template": "C"' in cli("dump", "-", "--db", url).out


def test_postgres_saying_no_is_told_from_an_outage(postgres, postgres_url, driver):
    url = make_url(plain(postgres_url))
    role = f"locked_{url.database}"
    rules = postgres.data / "pg_hba.conf"
    rules.write_text(f"host all {role} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD 'right'", "SELECT pg_reload_conf()")

    def failure(url):
        with pytest.raises(StoreError) as failed:
            ask(url, "SELECT count(*) FROM prompt_templates")
        return failed.value

    eventually(lambda: "password" in str(failure(url.set(username=role, password="wrong"))))
    for wrong in (
        url.set(username=role, password="wrong"),
        url.set(username=role, password="right"),
        url.set(username="nobody_at_all"),
        url.set(database="misspelt"),
    ):
        assert isinstance(failure(wrong), AccessDeniedError)
        assert "running" not in str(failure(wrong))
    assert not isinstance(failure(url.set(port=free_port())), AccessDeniedError)


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_host_s_trigger_is_heard(url, kind):
    if url.startswith("sqlite"):
        action = "BEGIN SELECT RAISE(ABORT, 'Frozen until Monday'); END"
    else:
        action = "EXECUTE FUNCTION freeze_prompts()"
        sql(
            url,
            "CREATE FUNCTION freeze_prompts() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'Frozen until Monday' USING ERRCODE = '42501'; END $$",
        )
    sql(url, f"CREATE TRIGGER frozen BEFORE INSERT ON prompt_templates {action}")
    target = url if kind == "sync" else create_async_engine(async_url(url))
    with Registry(target) as registry, pytest.raises(ConflictError) as refused:
        publish(registry, "s", "Hi")
    assert str(refused.value) == "The database refused this change: Frozen until Monday."
    assert isinstance(refused.value, StoreError)


async def test_sync_calls_work_on_an_async_engine_even_inside_a_running_loop(empty_url):
    engine = create_async_engine(async_url(empty_url))
    init_database(engine)
    with Registry(engine, max_staleness=0) as registry:
        publish(registry, "s", "One")
        with pytest.raises(ZeroDivisionError), registry.edit() as repo:
            repo.publish(
                "s", user_prompt_template=str(repo.publish("t", system_prompt="T").version / 0)
            )
        async with registry.aedit() as repo:
            assert [each.scene for each in await repo.scenes()] == ["s"]
        assert registry.render("s").user == "One"
    await engine.dispose()


async def test_an_async_engine_in_memory_is_one_database():
    engine = create_async_engine("sqlite+aiosqlite://")
    init_database(engine)
    with Registry(engine, max_staleness=0) as registry:
        publish(registry, "s", "One")
        assert (await registry.arender("s")).user == "One"
    await engine.dispose()


def test_an_old_sqlite_is_named(sqlite_url):
    engine = create_engine(sqlite_url)
    engine.connect().close()
    engine.dialect.server_version_info = (3, 31, 1)
    with Registry(engine) as registry, pytest.raises(StoreError, match=r"3\.35 or later.*3\.31\.1"):
        publish(registry, "s", "Hi")


def test_a_second_default_database_is_not_made_by_mistake(tmp_path, cli, monkeypatch):
    write_files(tmp_path, {"prompts/a.md": "A", "src/deep/x": "", "other/.git/HEAD": ""})
    monkeypatch.chdir(tmp_path)
    assert f"Created the database {tmp_path / 'scenebook.db'}" in cli("seed", "prompts").err
    assert "Created" not in cli("seed", "prompts").err

    monkeypatch.chdir(tmp_path / "src" / "deep")
    refused = cli("seed", "../../prompts")
    assert (refused.code, str(tmp_path / "scenebook.db") in refused.err) == (1, True)
    assert len(list(tmp_path.rglob("*.db"))) == 1
    assert cli("seed", "../../prompts", "--db", "sqlite:///scenebook.db").code == 0
    monkeypatch.chdir(tmp_path / "other")
    assert cli("seed", "../prompts").code == 0


def test_an_empty_variable_is_not_the_default(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEBOOK_URL", "")
    refused = cli("seed", "pack:conversation")
    assert (refused.code, "SCENEBOOK_URL is set but empty" in refused.err) == (1, True)
    assert list(tmp_path.iterdir()) == []
    Host(tmp_path, "sqlite:///other.db")
    assert "set but empty" in cli("migration", "pack:conversation", "-m", "First").err
