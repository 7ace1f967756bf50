"""Whatever SQLAlchemy or one of its wrappers hands out works, or is told what to pass."""

import asyncio
from contextlib import contextmanager
from functools import partial

import pytest
import sqlmodel
from fastapi import Depends
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import ForeignKeyConstraint, NullPool, create_engine, event, inspect, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)
from sqlalchemy.ext.horizontal_shard import ShardedSession
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    load_only,
    mapped_column,
    scoped_session,
    sessionmaker,
)
from sqlmodel.ext.asyncio.session import AsyncSession as SQLModelAsyncSession

from scenebook import (
    AsyncPromptRepository,
    PromptRepository,
    PromptTemplate,
    Registry,
    ScenebookError,
    StoreError,
    init_database,
)
from tests.migrate.host import Host
from tests.support import async_url, enabled_versions, insert, publish

# SQLAlchemy leaves one behind, for a later collection, whenever it raises MissingGreenlet.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def engine_of(url):
    return create_engine(url, poolclass=NullPool)


def async_engine_of(url):
    return create_async_engine(async_url(url), poolclass=NullPool)


@contextmanager
def flask_session(url):
    app = Flask(__name__)
    app.config |= {
        "SQLALCHEMY_DATABASE_URI": url,
        "SQLALCHEMY_ENGINE_OPTIONS": {"poolclass": NullPool},
    }
    database = SQLAlchemy(app)
    with app.app_context():
        yield database.session


@contextmanager
def scoped(url):
    yield (session := scoped_session(sessionmaker(engine_of(url))))
    session.remove()


SESSIONS = {
    "scoped": scoped,
    "flask": flask_session,
    "sqlmodel": lambda url: sqlmodel.Session(engine_of(url)),
    "binds": lambda url: Session(binds={PromptTemplate: engine_of(url)}),
}
ASYNC_SESSIONS = {
    "scoped": lambda engine: async_scoped_session(async_sessionmaker(engine), asyncio.current_task),
    "sqlmodel": SQLModelAsyncSession,
    "binds": lambda engine: AsyncSession(binds={PromptTemplate: engine}),
}


@pytest.mark.parametrize("kind", SESSIONS)
def test_each_kind_of_session_works(url, kind):
    with SESSIONS[kind](url) as session:
        repo = PromptRepository(session)
        first = repo.publish("greet", user_prompt_template="Hi")
        session.add(PromptTemplate(scene="greet", version=2, enabled=True))
        assert (repo.get_active("greet").version, first.enabled) == (2, False)
        repo.rollback("greet")
        session.commit()
        assert repo.get("greet").render().user == "Hi"
    assert enabled_versions(url, "greet") == [1]


@pytest.mark.parametrize("kind", ASYNC_SESSIONS)
async def test_each_kind_of_async_session_works(url, kind):
    session = ASYNC_SESSIONS[kind](async_engine_of(url))
    repo = AsyncPromptRepository(session)
    await repo.publish("greet", user_prompt_template="Hi")
    await session.commit()
    assert (await repo.get_active("greet")).render().user == "Hi"
    await session.close()


async def test_anything_else_is_told_what_to_pass(sqlite_url):
    engine, async_engine = engine_of(sqlite_url), async_engine_of(sqlite_url)
    choosers = dict.fromkeys(("shard_chooser", "identity_chooser", "execute_chooser"), print)
    with engine.connect() as connection:
        either = [
            (engine, r"Pass Session\(engine\)"),
            (connection, r"Pass Session\(connection\)"),
            (async_engine, r"Pass AsyncSession\(engine\)"),
            (async_engine.connect(), r"Pass AsyncSession\(connection\)"),
            (sessionmaker(engine), "Call it"),
            (async_sessionmaker(async_engine), "Call it"),
            (sessionmaker(engine).begin(), "Enter it"),
            (async_sessionmaker(async_engine).begin(), "Enter it"),
            ((session for session in [Session(engine)]), "that it yields"),
            (ShardedSession(**choosers), "a session of its own"),
            (SQLAlchemy(), "its `session`"),
            (Depends(print), "FastAPI"),
            (sqlite_url, r"Registry\(url\)"),
            (None, "not NoneType. Open one"),
        ]
        for repository in (PromptRepository, AsyncPromptRepository):
            for given, advice in either:
                with pytest.raises(TypeError, match=advice):
                    repository(given)
    for given in (Session(engine), scoped_session(sessionmaker(engine))):
        with pytest.raises(TypeError, match="For that, use PromptRepository"):
            AsyncPromptRepository(given)
    for given in (AsyncSession(async_engine), ASYNC_SESSIONS["scoped"](async_engine)):
        with pytest.raises(TypeError, match="For that, use AsyncPromptRepository"):
            PromptRepository(given)
    with pytest.raises(StoreError, match="PromptTemplate: engine to its `binds`"):
        PromptRepository(Session()).get("greet")


async def test_the_sync_side_of_an_async_session_is_told_what_to_pass(url):
    async with AsyncSession(async_engine_of(url)) as session:
        with pytest.raises(StoreError, match="Give its AsyncSession to AsyncPromptRepository"):
            PromptRepository(session.sync_session).get("greet")


async def test_a_row_prints_and_renders_after_a_commit(url):
    async with AsyncSession(async_engine_of(url)) as session:
        published = await AsyncPromptRepository(session).publish("a", user_prompt_template="<<x>>")
        session.add(added := PromptTemplate(scene="a", version=2))
        await session.commit()
        assert [repr(published), repr(added)] == ["<PromptTemplate a@1>", "<PromptTemplate a@2>"]
        assert [row.render(x=row.ref).user for row in (published, added)] == ["a@1", "a@2"]
    assert published.render(x="closed").user == "closed"
    assert repr(PromptTemplate(scene="b")) == "<PromptTemplate b@None>"


async def test_a_row_that_was_loaded_in_part_says_so(url):
    insert(url, "greet", 1, "Hi")
    async with AsyncSession(async_engine_of(url)) as session:
        row = await session.scalar(
            select(PromptTemplate).options(load_only(PromptTemplate.enabled))
        )
        with pytest.raises(ScenebookError, match="Select the whole row"):
            row.render()


async def test_values_in_a_dict_are_told_how_to_be_passed(sqlite_url):
    with Registry(sqlite_url) as registry:
        row = publish(registry, "greet", "Hi <<name>>")
        publish(registry, "greet", "Hello <<name>>", activate=False)
        with registry.edit() as repo:
            repo.set_rollout("greet@2", 50)
        prompts = [registry.get("greet", rollout_key=key) for key in (None, "a")]
        calls = [row.render, *(each.render_system for each in prompts)]
        for name in ("render", "arender"):
            calls += (getattr(each, name) for each in prompts)
            calls += (
                partial(getattr(each, name), "greet") for each in (registry, registry.snapshot())
            )
        for call in calls:
            with pytest.raises(TypeError, match=r"not as a dict.*put \*\* before"):
                await call({"name": "A"})


def test_a_foreign_key_to_a_version(url):
    class Base(DeclarativeBase):
        pass

    class Answer(Base):
        __tablename__ = "answers"
        __table_args__ = (
            ForeignKeyConstraint(
                ["scene", "version"], [PromptTemplate.scene, PromptTemplate.version]
            ),
        )
        id: Mapped[int] = mapped_column(primary_key=True)
        scene: Mapped[str]
        version: Mapped[int]

    engine = engine_of(url)
    if url.startswith("sqlite"):
        event.listen(engine, "connect", lambda each, _: each.execute("PRAGMA foreign_keys = ON"))
    Base.metadata.create_all(engine)
    for number in (1, 2):
        insert(url, "greet", number, f"Hi {number}")
    with Session(engine) as session:
        session.add(Answer(scene="greet", version=1))
        session.commit()
        with pytest.raises(StoreError, match=r"(?i)refused this change.*foreign key"):
            PromptRepository(session).purge("greet@1")
        session.rollback()
        session.add(Answer(scene="greet", version=9))
        with pytest.raises(IntegrityError):
            session.commit()


def test_autogenerate_writes_a_foreign_key_to_a_version(url, tmp_path):
    host = Host(tmp_path, url)
    env = tmp_path / "db" / "env.py"
    model = """
from scenebook import PromptTemplate
key = sa.ForeignKeyConstraint(["scene", "version"], [PromptTemplate.scene, PromptTemplate.version])
sa.Table("answers", metadata, sa.Column("scene", sa.Text), sa.Column("version", sa.Integer), key)
url = """
    env.write_text(env.read_text().replace("\nurl = ", model))
    host.alembic("revision", "--autogenerate")
    host.upgrade()
    (key,) = inspect(engine_of(url)).get_foreign_keys("answers")
    assert key["referred_table"] == "prompt_templates"
    assert "No new upgrade operations" in host.alembic("check")


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_empty_file_is_not_taken_for_a_second_database(tmp_path, monkeypatch, cli, journal):
    (below := tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path)
    cli("init")
    monkeypatch.chdir(below)
    with Session(engine_of("sqlite:///scenebook.db")) as session:
        session.connection().exec_driver_sql(f"PRAGMA journal_mode = {journal}").all()
        with pytest.raises(StoreError):
            PromptRepository(session).get_active("greet")
    assert (below / "scenebook.db").exists()  # the application's engine made it
    assert f"but there is {tmp_path / 'scenebook.db'}" in cli("seed", "pack:judge").err
    with pytest.raises(StoreError, match="but there is"):
        Registry()
    with Session(engine := engine_of("sqlite:///scenebook.db")) as session:
        session.execute(text("SELECT * FROM sqlite_master")).all()  # keeps the log from its end
        init_database(engine)
        assert cli("list").code == 0
