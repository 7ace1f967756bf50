"""One application's life with the registry, through the real `alembic`, `sqlite3` and `psql`."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import make_url

from scenebook import Registry, StoreError
from tests.migrate.host import AWKWARD, Host, pipe
from tests.support import BIN, ROOT, revision, sql, write_files

TEXT = AWKWARD.replace("\r", "").replace("${x}", "").strip()
STATE = (
    "SELECT scene, version, enabled, system_prompt, user_prompt_template, CAST(model AS text)"
    " FROM prompt_templates ORDER BY 1, 2",
    "SELECT * FROM prompt_aliases",
    "SELECT * FROM prompt_seeds ORDER BY 1",
    "SELECT scene, action, old_value, new_value, note, cause FROM prompt_history ORDER BY id",
)


def state(url):
    return [sql(url, query) for query in STATE]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_from_file_to_production_to_undo(engine, new_database, tmp_path, cli, monkeypatch):
    staging, production = (new_database(engine, tables=False) for _ in range(2))
    host = Host(tmp_path, staging)
    host.revision(
        "app", "op.create_table('prompt_feedback', sa.Column('id', sa.Integer, primary_key=True))"
    )
    host.upgrade()
    monkeypatch.chdir(tmp_path)
    greet = "---\naliases: [hello]\nmodel: {temperature: 0}\n---\n<<#include rules>> Hi <<name>>"
    write_files(tmp_path, {"prompts/greet.md": greet, "prompts/rules.md": TEXT})

    first = (tmp_path / cli("migration", "prompts", "-m", "First").out.strip()).read_text("utf-8")
    assert "北京今天天气？" in first
    host.alembic("upgrade", "head")
    assert "No new upgrade operations" in host.alembic("check")
    assert "nothing was written" in cli("migration", "prompts", "-m", "Same").err
    assert cli("seed", "prompts", "--check", "--db", staging).code == 0

    write_files(tmp_path, {"prompts/greet.md": f"{greet} from <<city>>"})
    assert "would newly require 'city'" in cli("migration", "prompts", "-m", "City").err
    assert cli("migration", "prompts", "-m", "City", "--allow-breaking").code == 0
    host.upgrade()
    script = host.alembic("upgrade", "head", "--sql")
    assert "<<#include rules>> Hi <<name>> from <<city>>" in script
    assert "北京今天天气？" in script
    pipe(production, script)
    assert state(production) == state(staging)
    with Registry(production) as registry:
        assert registry.render("hello", name="A", city="B").user == f"{TEXT} Hi A from B"

    host.alembic("downgrade", "app")
    pipe(production, host.alembic("downgrade", "head:app", "--sql"))
    assert host.active() is None
    assert state(production) == state(staging)
    host.upgrade()
    pipe(production, host.alembic("upgrade", "app:head", "--sql", PYTHONIOENCODING="ascii"))
    assert state(production) == state(staging)
    assert len(state(staging)[0]) == 3

    write_files(tmp_path, {"rules.md": "Be brief."})
    assert cli("publish", "rules.md", "--db", staging).code == 0
    assert cli("promote", "greet", "--to", production, "--db", staging).code == 0
    with Registry(production, max_staleness=0) as registry:
        assert registry.render("greet", name="A", city="B").user == "Be brief. Hi A from B"
        assert cli("undo", "--db", production).code == 0
        assert registry.render("greet", name="A", city="B").user.startswith(TEXT)
    assert cli("doctor", "--db", production).code == 0


LISTED = "autogenerate_plugins=['alembic.autogenerate.schemas', 'alembic.autogenerate.tables'], "


@pytest.mark.parametrize("option", ["", LISTED], ids=["default", "listed plugins"])
def test_a_host_s_autogenerate_needs_no_set_up(tmp_path, url, option):
    host = Host(tmp_path, url)
    env = tmp_path / "db" / "env.py"
    plain = re.sub(r"from scenebook.*", "", env.read_text())
    env.write_text(plain.replace("include_name=include_name, ", option))
    sql(url, "CREATE TABLE prompt_leftover (id int)")
    # As installing does, which a checkout on the path has not had.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    ((name, module),) = project["entry-points"]["alembic.plugins"].items()
    installed = {
        "scenebook-0.dist-info/METADATA": "Name: scenebook\nVersion: 0\n",
        "scenebook-0.dist-info/entry_points.txt": f"[alembic.plugins]\n{name} = {module}\n",
    }
    path = os.pathsep.join(map(str, [write_files(tmp_path / "site", installed), ROOT / "app"]))
    host.alembic("revision", "--autogenerate", PYTHONPATH=path)
    (written,) = host.versions.glob("*.py")
    upgrade = written.read_text().partition("def downgrade")[0]
    assert re.findall(r"op\.(\w+)\('(\w+)'", upgrade) == [
        ("create_table", "prompt_feedback"),
        ("drop_table", "prompt_leftover"),
    ]


def test_alembic_utils_drops_only_what_is_the_host_s_on_postgres(tmp_path, postgres_url):
    host, role = Host(tmp_path, postgres_url), f"utils_{make_url(postgres_url).database}"
    env = tmp_path / "db" / "env.py"
    registering = """from alembic_utils.pg_view import PGView
from alembic_utils.replaceable_entity import register_entities
register_entities([PGView("public", "wanted", "SELECT 1 AS one")])
"""
    env.write_text(registering + env.read_text())
    sql(
        postgres_url,
        f"CREATE ROLE {role}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
        "CREATE VIEW prompt_unwanted AS SELECT 1 AS one",
    )
    host.alembic("revision", "--autogenerate")
    (written,) = host.versions.glob("*.py")
    upgrade = written.read_text().partition("def downgrade")[0]
    assert re.findall(r"op\.(\w+_entity)\((\w+)", upgrade) == [
        ("create_entity", "public_wanted"),
        ("drop_entity", "public_prompt_unwanted"),
    ]


FLASK_APP = """
import os
from flask import Flask
from flask_migrate import Migrate
from flask_sqlalchemy import SQLAlchemy

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["SCENEBOOK_URL"]
Migrate(app, SQLAlchemy(app))
"""


def test_a_flask_migrate_history(tmp_path, new_database, cli, monkeypatch):
    url = new_database("sqlite", tables=False)
    write_files(tmp_path, {"app.py": FLASK_APP, "prompts/a.md": "A", "pyproject.toml": ""})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEBOOK_URL", url)
    monkeypatch.setattr("sys.path", sys.path[:])
    subprocess.run([BIN / "flask", "db", "init"], check=True)
    assert "then run `flask db upgrade`" in cli("migration", "prompts", "-m", "A").err
    subprocess.run([BIN / "flask", "db", "upgrade"], check=True)
    assert (revision(url), sql(url, "SELECT scene FROM active_prompts")) == ("0003", [("a",)])
    named = cli("migration", "prompts", "-m", "Same", "-c", "migrations/alembic.ini")
    assert "nothing was written" in named.err


def test_the_registry_s_own_autogenerate_sees_nothing_of_the_host(tmp_path, url):
    sql(url, "CREATE TABLE prompt_feedback (id int)", "CREATE TABLE alembic_version (v text)")
    config = Config()
    config.set_main_option("script_location", str(ROOT / "migrations"))
    config.set_main_option("sqlalchemy.url", url)
    assert command.check(config) is None


@pytest.mark.parametrize("mode", ["sync", "offline"])
def test_another_schema_and_a_role_that_only_reads(new_database, tmp_path, cli, mode):
    public = new_database("postgres", tables=False)
    role = f"reader_{make_url(public).database}"
    url = f"{public}?options=-csearch_path%3DMy_App"
    sql(public, "CREATE SCHEMA my_app", f"CREATE ROLE {role} LOGIN")
    host = Host(tmp_path, url, mode)
    host.revision("a", "upgrade_prompt_schema('0001')")
    host.publishing("b", "Hello")
    host.upgrade()
    assert sql(public, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []

    sql(
        url,
        f"GRANT USAGE ON SCHEMA my_app TO {role}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA my_app TO {role}",
    )
    reader = url.replace("postgres@", f"{role}@")
    with Registry(reader) as registry:
        assert registry.render("greet").user == "Hello"
        with pytest.raises(StoreError, match="permission denied"), registry.edit() as repo:
            repo.disable("greet")
    examined = cli("doctor", "--db", reader)
    assert (examined.code, "schema my_app, may only read" in examined.out) == (0, True)
    assert cli("dump", tmp_path / "dump.jsonl", "--db", reader).code == 0
    files = write_files(tmp_path / "prompts", {"greet.md": "Hi"})
    written = cli("migration", files, "-m", "Hi", "-c", tmp_path / "alembic.ini", "--db", reader)
    assert written.code == 0

    tables = ["templates", "aliases", "labels", "rollouts", "seeds", "migrations", "writer"]
    names = ", ".join(f"prompt_{name}" for name in tables)
    sql(url, f"GRANT INSERT, UPDATE, DELETE ON {names} TO {role}")
    assert cli("seed", files, "--db", reader).code == 0
    assert host.active() == "Hi"
