"""Several registries in one Postgres database, each in a schema."""

import re

import pytest
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from sqlalchemy.schema import CreateSchema

from scenebook import (
    AsyncPromptRepository,
    ConflictError,
    PromptRepository,
    Registry,
    StoreError,
    init_database,
    metadata,
)
from scenebook.features.doctor import examine
from tests.migrate.host import Host
from tests.support import async_url, publish, revision, sql, write_files

LIVE = "SELECT user_prompt_template FROM {}.active_prompts"


@pytest.fixture
def shared_url(postgres_url, tmp_path):
    """A registry in `public`, and an empty schema `acme`."""
    init_database(postgres_url, write_files(tmp_path / "shared", {"greet.md": "Shared"}))
    sql(postgres_url, "CREATE SCHEMA acme")
    return postgres_url


@pytest.fixture
def acme_files(tmp_path):
    return write_files(tmp_path / "acme", {"greet.md": "Acme"})


def test_a_deploy_must_choose_between_the_first_schema_and_a_later_registry(
    shared_url, acme_files, tmp_path, cli
):
    both = f"{shared_url}?options=-csearch_path=acme,public"
    for command in (
        ["seed", acme_files],
        ["seed", acme_files, "--dry-run"],
        ["init"],
        ["init", "--dry-run"],
    ):
        refused = cli(*command, "--db", both)
        assert (refused.code, "'acme', which has no registry" in refused.err) == (1, True)
    init_database(staging := f"sqlite:///{tmp_path}/staging.db", acme_files)
    promoted = cli("promote", "greet", "--force", "greet", "--db", staging, "--to", both)
    assert "'acme', which has no registry" in promoted.err
    for mode, step in (("sync", "publish"), ("offline", "publish"), ("offline", "upgrade")):
        host = Host(tmp_path / mode / step, both, mode)
        if step == "publish":
            host.publishing("a", "Acme")
        else:
            host.revision("a", "upgrade_prompt_schema('0003')")
        with pytest.raises((ConflictError, AssertionError), match="search_path"):
            host.upgrade()
    assert sql(shared_url, "SELECT * FROM pg_tables WHERE schemaname = 'acme'") == []
    with Registry(both) as registry:
        assert registry.render("greet").user == "Shared"

    shared, own = re.findall(r"\?options=\S+", refused.err)
    assert cli("init", "--db", shared_url + shared).code == 0
    assert cli("init", "--to", "0001", "--db", shared_url + own).code == 0
    # Now the first schema has a registry, and the later one's tables are in nobody's way.
    assert [cli(*each, "--db", both).code for each in (["seed", acme_files], ["init"])] == [0, 0]
    assert (revision(both), cli("doctor", "--db", both).code) == ("0003", 0)
    live = [sql(shared_url, LIVE.format(schema)) for schema in ("acme", "public")]
    assert live == [[("Acme",)], [("Shared",)]]


def test_an_edit_of_a_later_schemas_registry_warns(shared_url, acme_files, cli, caplog):
    both, warning = f"{shared_url}?options=-csearch_path=acme,public", "for everyone who reads it"
    publishing = ["publish", acme_files / "greet.md", "--scene", "greet"]
    for command in (publishing, ["token", "create", "ci"], ["doctor"]):
        done = cli(*command, "--db", both)
        assert (done.code, " ".join((done.out + done.err).split()).count(warning)) == (0, 1)
    assert sql(shared_url, LIVE.format("public")) == [("Acme",)]
    for engine, warnings in (
        (create_engine(shared_url, poolclass=NullPool), 0),
        (mapped(both, "public"), 0),
        (create_engine(both, poolclass=NullPool), 1),
    ):
        caplog.clear()
        with Session(engine) as session:
            for version in ("One", "Two"):
                PromptRepository(session).publish("greet", user_prompt_template=version)
        assert caplog.text.count(warning) == warnings


def test_drop_all_spares_a_later_schemas_registry(shared_url):
    both, before = f"{shared_url}?options=-csearch_path=acme,public", shared_state(shared_url)
    with pytest.raises(ConflictError, match="'acme', which has no registry"):
        metadata.drop_all(create_engine(both, poolclass=NullPool))
    assert shared_state(shared_url) == before


def mapped(url, schema="acme", make=create_engine, **options):
    engine = make(url, poolclass=NullPool, **options)
    return engine.execution_options(schema_translate_map={None: schema})


def shared_state(url):
    names = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('public') ORDER BY 1"
    rows = ("SELECT * FROM prompt_history", "SELECT xmin::text, * FROM prompt_writer", names)
    return [sql(url, query) for query in rows]


@pytest.mark.parametrize("schema", ["acme", "Ac:me \"100%\" 'x'"])
def test_a_translate_map_is_followed_by_every_way_in(shared_url, acme_files, schema):
    engine, before = mapped(shared_url, schema), shared_state(shared_url)
    with engine.begin() as connection:
        connection.execute(CreateSchema(schema, if_not_exists=True))
    with Registry(engine) as registry, pytest.raises(StoreError, match="scenebook init"):
        registry.render("greet")
    assert init_database(engine, acme_files).changed
    with Registry(engine, max_staleness=0, usage=True) as registry:
        assert registry.render("greet").user == "Acme"
        publish(registry, "greet", "Edited")
        assert [registry.render("greet").user for _ in range(3)] == ["Edited"] * 3
        assert registry.render("greet@1").user == registry.snapshot(at=1).render("greet").user
        assert registry.flush()
        with Session(engine) as session, session.begin():
            repo = PromptRepository(session, actor="pat")
            repo.publish("greet", user_prompt_template="Third")
            assert repo.get("greet").render().user == repo.get_active("greet").render().user
            assert repo.history(limit=1)[0].actor == "pat"
            assert session.scalar(text("SHOW search_path")) == '"$user", public'
        assert registry.render("greet").user == "Third"
    with Session(mapped(shared_url, schema, isolation_level="AUTOCOMMIT")) as session:
        assert PromptRepository(session).get("greet").render().user == "Third"
    assert {each.status for each in examine(engine)} == {"ok"}
    assert shared_state(shared_url) == before


def test_each_session_follows_its_own_map(shared_url, acme_files):
    init_database(mapped(shared_url), acme_files)
    engine = create_engine(shared_url, poolclass=NullPool)
    for schema, text_there in (("acme", "Acme"), (None, "Shared"), ("public", "Shared")):
        options = {"schema_translate_map": {None: schema}}
        with Session(engine) as by_connection, Session(engine, execution_options=options) as whole:
            by_connection.connection(execution_options=options)
            for session in (by_connection, whole):
                assert PromptRepository(session).get("greet").render().user == text_there


async def test_a_translate_map_is_followed_in_async_code(shared_url, acme_files):
    engine = mapped(async_url(shared_url), make=create_async_engine)
    init_database(engine, acme_files)
    async with AsyncSession(engine) as session:
        assert (await AsyncPromptRepository(session).get("greet")).render().user == "Acme"
    with Registry(engine) as registry:
        assert (await registry.arender("greet")).user == "Acme"


def test_create_all_follows_a_translate_map(shared_url, acme_files):
    engine, before = mapped(shared_url), shared_state(shared_url)
    metadata.create_all(engine)
    init_database(engine, acme_files)
    assert sql(shared_url, LIVE.format("acme")) == [("Acme",)]
    metadata.drop_all(engine)
    assert sql(shared_url, "SELECT * FROM pg_views WHERE schemaname = 'acme'") == []
    assert shared_state(shared_url) == before


def test_migrations_follow_a_translate_map(shared_url, tmp_path):
    host = Host(tmp_path, shared_url)
    env = tmp_path / "db" / "env.py"
    mapping = "connection.execution_options(schema_translate_map={None: 'acme'})"
    mapping = f"run({mapping}, version_table_schema='acme')"
    env.write_text(env.read_text().replace("run(connection)", mapping))
    before = shared_state(shared_url)
    host.revision("a", "upgrade_prompt_schema('0003')", "downgrade_prompt_schema('base')")
    host.publishing("b", "Acme")
    host.revision(
        "c", "assert op.get_bind().scalar(sa.text('SELECT current_schema()')) == 'public'", "pass"
    )
    host.upgrade()
    assert sql(shared_url, LIVE.format("acme")) == [("Acme",)]
    host.downgrade("base", "drop_data=yes")
    assert sql(shared_url, "SELECT * FROM pg_views WHERE schemaname = 'acme'") == []
    assert shared_state(shared_url) == before


def test_sqlite_refuses_a_translate_map(sqlite_url):
    with pytest.raises(StoreError, match="attached database"):
        Registry(mapped(sqlite_url))
    with Session(mapped(sqlite_url)) as session, pytest.raises(StoreError, match="attached"):
        PromptRepository(session).get("greet")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("moment", ["begin", "engine_connect"])
def test_a_registry_refuses_a_schema_that_only_a_listener_sets(
    shared_url, acme_files, moment, is_async
):
    make, url = (
        (create_async_engine, async_url(shared_url)) if is_async else (create_engine, shared_url)
    )
    engine, request = make(url, poolclass=NullPool), {}

    @event.listens_for(engine.sync_engine if is_async else engine, moment)
    def choose(connection):
        connection.connection.cursor().execute(f"SET search_path = {request['path']}")

    def served(engine):
        with Registry(engine, fallback={"greet": "Bundled"}) as registry:
            return registry.render("greet").user

    assert served(engine) == "Shared"  # outside a request, where the listener raises
    request["path"] = "acme, public"
    assert served(engine) == "Shared"
    request["path"] = "acme"
    init_database(engine, acme_files)
    assert sql(shared_url, LIVE.format("public")) == [("Shared",)]
    with pytest.raises(StoreError, match=r"schema_translate_map=\{None: 'acme'\}"):
        served(engine)
    assert served(engine.execution_options(schema_translate_map={None: "acme"})) == "Acme"


def test_a_map_that_only_a_listener_sets_is_refused(shared_url, acme_files):
    init_database(mapped(shared_url), acme_files)
    options = {"schema_translate_map": {None: "acme"}}
    sessions = sessionmaker(create_engine(shared_url, poolclass=NullPool))
    event.listen(
        sessions, "do_orm_execute", lambda state: state.update_execution_options(**options)
    )
    session = scoped_session(sessions)
    repo = PromptRepository(session)
    for call in (repo.get, repo.get_active, repo.disable):
        with pytest.raises(StoreError, match=r"listener maps .* 'acme'.*session\.connection"):
            call("greet")
    session.remove()
    session.connection(execution_options=options)
    assert repo.get("greet").render().user == repo.get_active("greet").render().user == "Acme"
    session.remove()
    options.clear()  # a listener with another job
    assert repo.get("greet").render().user == "Shared"
    session.remove()
