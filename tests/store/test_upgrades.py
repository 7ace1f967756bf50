"""Which revision the tables are at, who moves them, and who may use them afterwards."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Column, Integer, NullPool, Text, create_engine, event, inspect, make_url
from sqlalchemy.exc import ProgrammingError

from scenebook import ConflictError, Registry, StoreError, init_database, metadata
from scenebook.store.db.database import Database
from scenebook.store.schema import tables, upgrades
from scenebook.store.schema.additions import Additions
from scenebook.store.schema.revisions import script_directory
from scenebook.store.transaction import connect
from tests.migrate.host import Host
from tests.store.test_schema import names, schema_of
from tests.support import insert, publish, python, revision, sql, write_files

TAKEN = "prompt_schema_compatibility"


@pytest.fixture
def first_url(empty_url, cli):
    """A database at the first revision, with a prompt."""
    assert cli("init", "--to", "0001", "--db", empty_url).code == 0
    insert(empty_url, "greet", 1, "Hi")
    return empty_url


@pytest.fixture
def notes(monkeypatch):
    """A secret, numbered table with users' rows, added to revision 0003 as any other is."""

    def columns():
        return Column("id", Integer, primary_key=True), Column("note", Text)

    def begin(added, revision, begin=Additions.__init__, **options):
        begin(added, revision, **options)
        if revision == "0003":
            added.table("prompt_notes", *columns(), rights_of="prompt_templates", secret=True)

    script_directory().get_revision("0003")  # loaded for good, so before the change
    monkeypatch.setattr(Additions, "__init__", begin)
    table = metadata.add_table(
        "0003", "prompt_notes", *columns(), rights_of=tables.templates, dumped=True, secret=True
    )
    yield table
    metadata.remove(table)


def test_only_init_upgrades_and_it_can_go_back(first_url, new_database, tmp_path, cli):
    before = schema_of(first_url)
    init_database(first_url, write_files(tmp_path, {"a.md": "A"}))
    metadata.create_all(create_engine(first_url, poolclass=NullPool))
    assert "Would take" in cli("init", "--dry-run", "--db", first_url).err
    assert "`scenebook init` upgrades it" in cli("doctor", "--db", first_url).out
    assert (revision(first_url), schema_of(first_url)) == ("0001", before)

    assert "from 0001 to 0003" in cli("init", "--db", first_url).err
    engine = "sqlite" if first_url.startswith("sqlite") else "postgres"
    assert schema_of(first_url) == schema_of(new_database(engine))
    assert "loses no rows" in cli("init", "--to", "0001", "--db", first_url).err
    assert (revision(first_url), schema_of(first_url)) == ("0001", before)
    assert len(sql(first_url, "SELECT * FROM active_prompts")) == 2
    assert "no revision 'base'" in cli("init", "--to", "base", "--db", first_url).err


def test_a_stamp_that_only_a_clone_knows_does_not_pass_for_the_latest(empty_url, tmp_path, cli):
    cli("init", "--to", "0002", "--db", empty_url)
    sql(empty_url, "UPDATE prompt_schema_version SET version_num = 'a1b2c3'")
    before = schema_of(empty_url)
    metadata.create_all(create_engine(empty_url, poolclass=NullPool))
    assert init_database(empty_url, write_files(tmp_path, {"a.md": "A"})).changed
    assert (schema_of(empty_url), cli("doctor", "--db", empty_url).code) == (before, 0)


def test_the_revision_is_read_once_in_a_transaction_and_again_after_a_move(url):
    engine, asked = create_engine(url, poolclass=NullPool), []
    with engine.begin() as connection:
        assert upgrades.has_table(connection, tables.bases)
        event.listen(connection, "before_cursor_execute", lambda *given: asked.append(given[2]))
        assert (upgrades.has_table(connection, tables.protections), asked) == (True, [])
        upgrades.move_to(connection, "0002")
        assert not upgrades.has_table(connection, tables.bases)


@pytest.mark.parametrize("name", ["metadata", "PromptTemplate.metadata"])
def test_the_metadata_has_every_feature_s_tables_from_the_start(sqlite_url, name):
    listed = python(f"import scenebook; print(*scenebook.{name}.tables)").split()
    assert {*listed} == {*inspect(create_engine(sqlite_url, poolclass=NullPool)).get_table_names()}


def test_a_process_that_imports_no_feature_still_knows_every_table(sqlite_url, tmp_path, cli):
    cli("token", "create", "pat", "--role", "author", "--db", sqlite_url)
    run, copy = "from scenebook.cli import main; main()", f"sqlite:///{tmp_path}/copy.db"
    python(run, "dump", tmp_path / "dump", "--db", sqlite_url)
    python(run, "restore", tmp_path / "dump", "--db", copy)
    assert sql(copy, "SELECT role FROM prompt_token_rights") == [("author",)]


@pytest.mark.parametrize("older", ["0001", "0002"])
def test_what_needs_no_new_table_works_on_older_tables(
    empty_url, older, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEBOOK_URL", empty_url)
    files = {"p/a.md": "A", "p/copy.md": "A", "p/a[env=x].md": "---\nextends: true\n---\nX"}
    write_files(tmp_path, files | {"edit.md": "Edited", "draft.md": "Draft"})
    script = (
        f"init --to {older}; seed p; publish edit.md --scene a; publish draft.md --scene a --draft;"
        " rollout a@3 5; rollback a; undo; rollout a --remove; purge a@3;"
        " alias copy a --replace; history; list;"
        " render a --where env=x; export out; check; doctor; dump dump.jsonl"
    )
    for command in script.split(";"):
        done = cli(*command.split())
        assert done.code == 0, (command, done.err)
    assert revision(empty_url) == older


def test_going_back_names_what_0_2_would_get_wrong(url, cli):
    texts = {"cached": "A<<#cache>>B", "cut": "<<#messages history|last_tokens:9>>", "fine": "Hi"}
    for scene, text in texts.items():
        insert(url, scene, 1, text)
    sql(
        url,
        "INSERT INTO prompt_templates (scene, version, enabled, meta, model) VALUES"
        " ('fine[env=a]', 1, true, :meta, :model), ('fine', 2, false, :meta, :model)",
        meta='{"extends": true}',
        model='{"use": "fine"}',
    )
    cli("token", "create", "acme", "--role", "author", "--scope", "*[tenant=acme]", "--db", url)
    cli("token", "create", "all", "--role", "author", "--scope", "fine", "--db", url)
    said = cli("init", "--to", "0002", "--dry-run", "--json", "--db", url).json["to_undo"]
    assert [each.partition(", which")[0] for each in said[:-1]] == [
        "'cached@1' uses <<#cache>>",
        "'cut@1' uses last_tokens or first_tokens",
        "'fine[env=a]@1' uses extends: true and the model setting `use`",
    ]
    assert "Revoke 'acme' before" in said[-1]
    assert cli("init", "--json", "--db", url).json["to_undo"] == []


def test_init_puts_back_the_rules_that_were_dropped(first_url, cli):
    cli("init", "--db", first_url)
    before = schema_of(first_url)
    if first_url.startswith("sqlite"):
        sql(first_url, "DROP VIEW prompt_record", "DROP TRIGGER prompt_templates_frozen")
    else:
        functions = sql(first_url, "SELECT proname FROM pg_proc WHERE proname ~ '^prompt_'")
        sql(first_url, *(f"DROP FUNCTION {name} CASCADE" for (name,) in functions))
        sql(first_url, "DROP POLICY prompt_webhooks_for_writers ON prompt_webhooks")
    sql(first_url, "DROP VIEW active_prompts")
    assert "`scenebook init` to put them back" in cli("doctor", "--db", first_url).out
    assert "Would put back" in cli("init", "--dry-run", "--db", first_url).err
    assert "active_prompts" in cli("init", "--json", "--db", first_url).json["restored"]
    assert (schema_of(first_url), cli("doctor", "--db", first_url).code) == (before, 0)
    with Registry(first_url) as registry:
        assert publish(registry, "greet", "Hello").version == 2
    assert cli("init", "--json", "--db", first_url).json["restored"] == []


def test_a_dry_run_creates_no_file(tmp_path, cli):
    assert "Would create" in cli("init", "--dry-run", "--db", f"sqlite:///{tmp_path}/x.db").err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", ["sync", "offline"])
def test_a_host_upgrades_on_request_and_never_by_a_generated_revision(
    first_url, tmp_path, cli, mode
):
    host = Host(tmp_path, first_url, mode)
    files = write_files(tmp_path / "prompts", {"new.md": "New"})
    assert cli("migration", files, "-m", "New", "-c", tmp_path / "alembic.ini").code == 0
    (generated,) = host.versions.glob("*.py")
    assert 'upgrade_prompt_schema("0001")' in generated.read_text()
    generated.unlink()

    before = schema_of(first_url)
    down = "downgrade_prompt_schema('0001', drop_data=True)"
    for name in "ab":  # the second finds it done, each way
        host.revision(name, "upgrade_prompt_schema('0002')", down)
    host.upgrade()
    assert (revision(first_url), sql(first_url, f"SELECT * FROM {TAKEN}")) == (
        "0002",
        [(1, "0001")],
    )
    host.downgrade("base")
    sql(first_url, "DROP TABLE IF EXISTS alembic_version")
    assert (revision(first_url), schema_of(first_url)) == ("0001", before)


def test_a_host_s_table_with_a_new_name_stops_only_the_upgrade(first_url, tmp_path, cli):
    sql(first_url, f"CREATE TABLE {TAKEN} (mine text)")
    before = schema_of(first_url)
    for dry_run in ((), ("--dry-run",)):
        assert f"{TAKEN!r} that is not scenebook's" in cli("init", *dry_run, "--db", first_url).err
    for mode in ("sync", "offline"):
        host = Host(tmp_path / mode, first_url, mode)
        host.revision("a", "upgrade_prompt_schema('0002')")
        with pytest.raises((StoreError, AssertionError), match=r"not scenebook's|already exists"):
            host.upgrade()
        sql(first_url, "DROP TABLE IF EXISTS alembic_version")
    metadata.create_all(create_engine(first_url, poolclass=NullPool))
    assert (revision(first_url), schema_of(first_url)) == ("0001", before)
    assert init_database(first_url, write_files(tmp_path / "prompts", {"a.md": "A"})).changed
    assert cli("doctor", "--db", first_url).code == 0
    metadata.drop_all(create_engine(first_url, poolclass=NullPool))
    assert names(first_url) == {TAKEN}


def test_later_tables_are_used_for_as_long_as_they_say_so(url, tmp_path, cli):
    files = write_files(tmp_path / "prompts", {"a.md": "A"})
    sql(url, "UPDATE prompt_schema_version SET version_num = '0007'")
    assert init_database(url, files).changed
    assert [cli(name, "--db", url).code for name in ("init", "doctor")] == [0, 0]
    assert revision(url) == "0007"
    for needs_every_table in (("dump", tmp_path / "dump"), ("init", "--to", "0001")):
        assert "Upgrade scenebook" in cli(*needs_every_table, "--db", url).err

    sql(url, f"UPDATE {TAKEN} SET oldest_revision = '0005'")
    with pytest.raises(StoreError, match="Upgrade scenebook"):
        init_database(url, files)
    with Registry(url) as registry, pytest.raises(StoreError, match="Upgrade scenebook"):
        publish(registry, "a", "B")


def test_a_new_table_is_asked_for_dumped_and_not_lost_unsaid(
    first_url, notes, new_database, tmp_path, cli
):
    def require(database):
        with connect(database) as connection:
            upgrades.require_table(connection, notes, "Taking notes")

    with Database(first_url) as database:
        with pytest.raises(
            ConflictError, match=r"Taking notes needs revision 0003.*scenebook init"
        ):
            require(database)
        cli("init", "--db", first_url)
        require(database)
    sql(first_url, "INSERT INTO prompt_notes (note) VALUES ('kept')")
    cli("dump", tmp_path / "dump", "--db", first_url)
    assert '"version": 2, ' in (tmp_path / "dump").read_text().splitlines()[0]

    refused = cli("init", "--to", "0001", "--db", first_url)
    assert (refused.code, "drop prompt_notes (1 row)" in refused.err) == (1, True)
    assert revision(first_url) == "0003"
    assert cli("init", "--to", "0001", "--drop-data", "--db", first_url).code == 0
    assert "scenebook init" in cli("restore", tmp_path / "dump", "--db", first_url).err

    copy = new_database("sqlite" if first_url.startswith("sqlite") else "postgres", tables=False)
    assert cli("restore", tmp_path / "dump", "--db", copy).code == 0
    sql(copy, "INSERT INTO prompt_notes (note) VALUES ('next')")
    assert sql(copy, "SELECT * FROM prompt_notes ORDER BY id") == [(1, "kept"), (2, "next")]


def test_postgres_roles_keep_their_rights_and_readers_see_no_secret(new_database, notes, cli):
    url = new_database("postgres", tables=False)
    database = make_url(url).database
    owner, reader, editor = (f"{role}_{database}" for role in ("owner", "reader", "editor"))
    sql(url, *(f"CREATE ROLE {role} LOGIN" for role in (owner, reader, editor)))
    sql(url, f"GRANT CREATE ON SCHEMA public TO {owner}")

    def as_role(role):
        return url.replace("postgres@", f"{role}@")

    cli("init", "--to", "0001", "--db", as_role(owner))
    sql(
        url,
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader}, {editor}",
        f"GRANT INSERT ON prompt_templates TO {editor}",
    )
    assert cli("init", "--db", url).code == 0
    sql(as_role(editor), "INSERT INTO prompt_notes (note) VALUES ('secret')")
    seen = [sql(as_role(role), "SELECT note FROM prompt_notes") for role in (owner, editor, reader)]
    assert seen == [[("secret",)], [("secret",)], []]
    with pytest.raises(ProgrammingError, match="permission denied"):
        sql(as_role(reader), "DELETE FROM prompt_notes")
    assert sql(as_role(reader), f"SELECT oldest_revision FROM {TAKEN}") == [("0001",)]
    sql(url, "DROP FUNCTION prompt_inherit CASCADE", "DROP VIEW active_prompts")
    sql(url, "ALTER TABLE prompt_labels DISABLE TRIGGER USER")
    assert [cli(name, "--db", url).code for name in ("doctor", "init", "doctor")] == [1, 0, 0]
    assert sql(as_role(reader), "SELECT * FROM active_prompts") == []
    assert cli("init", "--to", "0001", "--drop-data", "--db", as_role(owner)).code == 0


@pytest.fixture
def supabase_url(new_database):
    """A Postgres database that opens whatever is created to the web's roles, and to `service`."""
    url = new_database("postgres", tables=False)
    for role in ("anon", "authenticated", "service"):
        sql(url, f"CREATE ROLE {role} LOGIN")
        for kind in ("TABLES", "FUNCTIONS", "SEQUENCES"):
            sql(url, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {kind} TO {role}")
    yield url
    sql(url, *(f"{verb} anon, authenticated, service" for verb in ("DROP OWNED BY", "DROP ROLE")))


OPEN_TO_THE_WEB = """
    SELECT relname FROM pg_class, unnest(ARRAY['anon', 'authenticated']) AS role
    WHERE relnamespace = to_regnamespace('public') AND relkind IN ('r', 'v')
      AND relname <> 'alembic_version' AND has_table_privilege(role, oid, 'SELECT, INSERT, DELETE')
    UNION SELECT proname FROM pg_proc, unnest(ARRAY['anon', 'authenticated']) AS role
    WHERE pronamespace = to_regnamespace('public') AND proname <> 'prompt_lock'
      AND has_function_privilege(role, oid, 'EXECUTE')
"""


@pytest.mark.parametrize("way", ["seed", "create_all", "sync 0001", "offline 0001", "offline 0003"])
def test_postgres_tables_are_closed_to_supabase_s_web_roles(supabase_url, tmp_path, cli, way):
    if way == "seed":
        init_database(supabase_url)
    elif way == "create_all":
        metadata.create_all(create_engine(supabase_url, poolclass=NullPool))
    else:
        host = Host(tmp_path, supabase_url, way.split()[0])
        host.revision("a", f"upgrade_prompt_schema({way.split()[1]!r})")
        host.upgrade()
    assert sql(supabase_url, OPEN_TO_THE_WEB) == []
    with pytest.raises(ProgrammingError, match="permission denied"):
        sql(supabase_url.replace("postgres@", "anon@"), "SELECT prompt_lock()")
    with Registry(supabase_url.replace("postgres@", "service@")) as registry:
        publish(registry, "greet", "Hi")
        assert registry.render("greet").user == "Hi"
    assert cli("doctor", "--db", supabase_url).code == 0


def test_doctor_prints_the_sql_that_closes_an_exposed_postgres(supabase_url, cli):
    cli("init", "--to", "0001", "--db", supabase_url)
    expose = "GRANT ALL ON ALL TABLES IN SCHEMA public TO anon, authenticated"
    sql(supabase_url, expose, "GRANT SELECT ON active_prompts TO PUBLIC")
    done = cli("doctor", "--json", "--db", supabase_url)
    (fault,) = (each["detail"] for each in done.json if each["status"] == "failed")
    sql(supabase_url, fault.partition("run: ")[2])
    assert (done.code, cli("doctor", "--db", supabase_url).code) == (1, 0)
    sql(supabase_url, expose)
    cli("init", "--db", supabase_url)
    assert sql(supabase_url, OPEN_TO_THE_WEB) == []


@pytest.mark.parametrize("columns", ["enabled", "enabled, syntax, description"])
def test_inserting_versions_by_sql_is_linear_on_sqlite(sqlite_url, columns):
    values = "true" + ", 'angle'" * columns.count(",")
    adding = f"INSERT INTO prompt_templates (scene, version, {columns}) VALUES ('s', ?, {values})"
    with closing(sqlite3.connect(make_url(sqlite_url).database)) as database:

        def steps(first, last):
            counted = []
            database.set_progress_handler(lambda: counted.append(1), 100)
            database.executemany(adding, [(number,) for number in range(first, last)])
            return len(counted)

        early, _, late = steps(1, 101), steps(101, 1001), steps(1001, 1101)
    assert 0 < late < 1.1 * early
