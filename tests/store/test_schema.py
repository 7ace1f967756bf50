import os
import re
import subprocess

import pytest
from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from scenebook import Registry, StoreError, init_database, metadata
from tests.migrate.host import pipe
from tests.postgres import find_programs, free_port
from tests.support import BIN, ROOT, async_url, revision, sql


def alembic(url, *arguments):
    environment = os.environ | {"SCENEBOOK_URL": url}
    return subprocess.run(
        [BIN / "alembic", *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


def names(url):
    inspector = inspect(create_engine(url, poolclass=NullPool))
    return {*inspector.get_table_names(), *inspector.get_view_names()}


def schema_of(url):
    if url.startswith("sqlite"):
        rows = sql(url, "SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {name: sorted(re.split(r",?\s*\n\s*", ddl)) for name, ddl in rows}
    plain = make_url(url).set(drivername="postgresql").render_as_string()
    dumped = subprocess.check_output(
        [find_programs() / "pg_dump", "--schema-only", plain], text=True
    )
    return [line for line in dumped.splitlines() if not line.startswith("\\")]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_create_all_and_the_migrations_give_the_same_schema(new_database, kind):
    created, migrated = new_database(kind, tables=False), new_database(kind)
    engine = create_engine(created, poolclass=NullPool)
    for _ in range(2):
        metadata.create_all(engine)
    assert schema_of(created) == schema_of(migrated)
    assert len(init_database(created, "pack:conversation").changed) == 9
    metadata.drop_all(engine)
    assert names(created) == set()


def test_the_alembic_command_goes_up_and_down_beside_a_host(empty_url):
    sql(
        empty_url,
        "CREATE TABLE alembic_version (v text)",
        "INSERT INTO alembic_version VALUES ('host')",
    )
    assert alembic(empty_url, "upgrade", "head").returncode == 0
    init_database(empty_url, "pack:conversation")
    checked = alembic(empty_url, "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    refused = alembic(empty_url, "downgrade", "base")
    assert "prompt_templates (7 rows), so nothing was dropped" in refused.stdout + refused.stderr
    assert (refused.returncode > 0, revision(empty_url)) == (True, "0003")
    assert len(sql(empty_url, "SELECT * FROM active_prompts")) == 9
    assert alembic(empty_url, "-x", "drop_data=yes", "downgrade", "base").returncode == 0
    assert names(empty_url) == {"alembic_version", "prompt_schema_version"}
    assert sql(empty_url, "SELECT * FROM alembic_version") == [("host",)]
    assert len(init_database(empty_url, "pack:conversation").changed) == 9


def test_the_alembic_command_prints_sql_that_works(empty_url, cli):
    pipe(empty_url, alembic(empty_url, "upgrade", "head", "--sql").stdout)
    assert (revision(empty_url), cli("doctor", "--db", empty_url).code) == ("0003", 0)
    refused = alembic(empty_url, "downgrade", "head:base", "--sql")
    assert ("drop_data=yes" in refused.stdout, "COMMIT" in refused.stdout) == (True, False)


def test_a_table_that_is_not_ours_is_left_alone(empty_url):
    sql(empty_url, "CREATE TABLE prompt_templates (name text)")
    with pytest.raises(StoreError, match=r"not scenebook's.*scenebook adopt"):
        init_database(empty_url, "pack:conversation")
    with pytest.raises(StoreError, match="not scenebook's"):
        metadata.create_all(create_engine(empty_url, poolclass=NullPool))
    with Registry(empty_url) as registry, pytest.raises(StoreError, match="scenebook init"):
        registry.render("normal")
    assert names(empty_url) == {"prompt_templates"}


async def test_init_takes_an_async_engine_even_inside_a_running_loop(empty_url):
    engine = create_async_engine(async_url(empty_url))
    assert len(init_database(engine, "pack:conversation").changed) == 9
    await engine.dispose()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("postgresql://app:hunter2@127.0.0.1:{port}/app", "app@127.0.0.1.*running"),
        ("postgres://app@127.0.0.1:{port}/app?password=hunter2", "running"),
        ("postgresql://app:x@hunter2@127.0.0.1:{port}/app", "%40"),
        ("postgresql://app:x@hunter2?y@127.0.0.1:{port}/app", "%40"),
        ("host=127.0.0.1 password=hunter2", "cannot be read"),
        ("postgresql://app:hunter2/app", "cannot be read"),
        ("mysql://app:hunter2@127.0.0.1:{port}/app", "SQLite and Postgres"),
        ("sqlite://scenebook.db", "three slashes"),
        ("sqlite:///no/such/folder/x.db", "its folder exists"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(written, message):
    with pytest.raises(StoreError, match=message) as refused:
        init_database(written.format(port=free_port()))
    assert "hunter2" not in str(refused.value)
    assert "\n" not in str(refused.value)
