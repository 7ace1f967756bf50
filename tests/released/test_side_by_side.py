"""During a deploy, a released build and this one share a database."""

from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine

from scenebook import Registry, init_database, metadata
from tests.migrate.host import Host
from tests.released.build import ReleasedBuild
from tests.store.test_schema import schema_of
from tests.support import publish, python, revision, write_files

GREET = "---\naliases: [hello]\nmodel: {temperature: 0}\n---\n<<#include rules>> Hi <<name>>"
FILES = {"greet.md": GREET, "rules.md": "Be brief."}

# Does what each line of its input says, and answers with a line.
OBEYING = """
    import sys
    from scenebook import Registry, ScenebookError, init_database
    from scenebook.cli import main

    url = sys.argv[1]
    prompts = Registry(url, max_staleness=0)

    def seed(folder):
        return " ".join(each.result for each in init_database(url, folder))

    def publish(scene, text):
        with prompts.edit() as repo:
            return repo.publish(scene, user_prompt_template=text).ref

    for line in sys.stdin:
        try:
            print(eval(line))
        except ScenebookError as error:
            print(error)
"""
RENDER = "prompts.render('hello', name='A').user"


@pytest.fixture(scope="module", params=["0.1", "0.2"])
def released(request, tmp_path_factory):
    return ReleasedBuild(request.param, tmp_path_factory.mktemp("released"))


def ask(process, expression):
    print(expression, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def test_a_released_process_works_through_seeds_the_upgrade_and_the_way_back(
    released, empty_url, tmp_path, cli
):
    old = write_files(tmp_path / "old" / "prompts", FILES)
    new = write_files(tmp_path / "new" / "prompts", FILES | {"rules.md": "Be kind."})
    seed_old = f"seed({str(old)!r})"
    with released.start(OBEYING, empty_url) as process, Registry(empty_url, max_staleness=0) as now:
        assert ask(process, seed_old) == "created created"
        assert now.render("hello", name="A").digest == ask(process, RENDER[:-4] + "digest")

        assert list(init_database(empty_url, new).changed) == ["rules"]
        assert (revision(empty_url), ask(process, RENDER)) == (released.revision, "Be kind. Hi A")
        assert ask(process, seed_old) == "unchanged updated"
        assert now.render("hello", name="A").user == "Be brief. Hi A"

        assert cli("init", "--db", empty_url).code == 0
        publish(now, "rules", "Upgraded.")
        assert (revision(empty_url), ask(process, RENDER)) == ("0003", "Upgraded. Hi A")
        assert ask(process, "publish('rules', 'Still writes.')") == "rules@4"
        assert ask(process, "prompts.health().counters['failed_checks']") == "0"
        seeding = "Upgrade scenebook" if released.revision == "0001" else "unchanged unchanged"
        assert seeding in ask(process, seed_old)
        assert cli("doctor", "--db", empty_url).code == 0

        back = cli("init", "--to", released.revision, "--drop-data", "--db", empty_url)
        assert (back.code, revision(empty_url)) == (0, released.revision)
        assert ask(process, seed_old) == "unchanged unchanged"
        assert ask(process, RENDER) == "Still writes. Hi A"


def test_0_2_seeds_new_text_into_the_latest_tables(url, registry, tmp_path):
    files = write_files(tmp_path / "prompts", FILES)
    init_database(url, files)
    write_files(files, {"rules.md": "Be kind.", "new.md": "New"})
    seeding = "import sys; scenebook.init_database(*sys.argv[1:])"
    ReleasedBuild("0.2", tmp_path / "build").python(seeding, url, files)
    assert (revision(url), registry.render("hello", name="A").user) == ("0003", "Be kind. Hi A")
    assert not init_database(url, files).changed


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_released_revision_creates_what_it_did(released, engine, new_database, cli):
    then, now = (new_database(engine, tables=False) for _ in range(2))
    released.python("import sys; scenebook.init_database(sys.argv[1])", then)
    assert cli("init", "--to", released.revision, "--db", now).code == 0
    assert schema_of(now) == schema_of(then)

    metadata.create_all(create_engine(then, poolclass=NullPool))
    assert schema_of(then) == schema_of(now)
    assert cli("init", "--db", then).code == 0
    assert schema_of(then) == schema_of(new_database(engine))


# The statements, and not only their result: some act only on roles that a test database lacks.
PRINTING = """
    from pathlib import Path
    from alembic import command, config
    import scenebook

    package = Path(scenebook.__file__).parent
    folder = next(each for each in (package, package.parents[1]) if (each / "migrations").is_dir())
    for url in ("sqlite://", "postgresql://"):
        settings = config.Config()
        settings.set_main_option("script_location", str(folder / "migrations"))
        settings.set_main_option("sqlalchemy.url", url)
        command.upgrade(settings, "0002", sql=True)
"""


def test_revisions_0001_and_0002_run_the_statements_that_were_released(tmp_path):
    then = ReleasedBuild("0.2", tmp_path).python(PRINTING)
    assert then.count("CREATE TABLE prompt_flushes") == 2
    assert python(PRINTING) == then


def test_what_the_released_build_wrote_for_a_host_replays(released, new_database, tmp_path, cli):
    host = Host(tmp_path, new_database("sqlite", tables=False))
    prompts = write_files(tmp_path / "prompts", FILES)
    writing = ("migration", prompts, "-m", "First", "-c", tmp_path / "alembic.ini")
    released.python("from scenebook.cli import main; main()", *writing)
    (written,) = host.versions.glob("*.py")
    for engine, mode in (("sqlite", "offline"), ("postgres", "sync")):
        other = Host(tmp_path / engine, new_database(engine, tables=False), mode)
        write_files(other.versions, {written.name: written.read_bytes()})
        other.upgrade()
        assert revision(other.url) == "0001"
        with Registry(other.url) as registry:
            assert registry.render("hello", name="A").user == "Be brief. Hi A"
        assert cli("seed", prompts, "--check", "--db", other.url).code == 0


def test_the_released_build_s_files_still_seed(released, new_database):
    packs = [pack for pack in sorted(released.packs.iterdir()) if any(pack.rglob("*.md"))]
    assert len(packs) >= 4
    for pack in packs:
        url = new_database("sqlite")
        assert init_database(url, pack).changed
        assert not init_database(url, pack).changed


def test_the_released_build_restores_a_dump_that_holds_nothing_newer(
    released, new_database, tmp_path, cli
):
    sqlite_url = new_database("sqlite", tables=False)
    cli("init", "--to", "0002", "--db", sqlite_url)
    init_database(sqlite_url, write_files(tmp_path / "prompts", FILES))
    cli("dump", tmp_path / "dump", "--db", sqlite_url)
    copy = f"sqlite:///{tmp_path}/copy.db"
    released.python(
        "from scenebook.cli import main; main()", "restore", tmp_path / "dump", "--db", copy
    )
    with Registry(copy) as registry:
        assert registry.render("hello", name="A").user == "Be brief. Hi A"


DIGESTS = {
    "greet": "4682773aab4cd5ca1fa1635cc45f65522bafde023a21d4e85a698551682e57b5",
    "hello@old": "3457cf25eb0042bac1efe07ce631bb1b075d16ce8d04a04dc1e9864316503967",
    "whole": "cf828b92238e716a2bd1fc12885422da039e71b6824740de4660b0fab39f9e69",
    "rules": "3cfa942c093ad328be73ed84853f1092901373b15f67b777f784d48d40b4c572",
    "braces": "ff74015de704a59904074178f6eaa97da4566fb80fdeffad5200b564870fc97c",
}


def test_digests_are_those_that_were_released(sqlite_url, tmp_path, cli):
    """Users keep them in traces and compare them between databases."""
    cli("restore", Path(__file__).parent / "0.1" / "dump.jsonl", "--db", sqlite_url)
    whole = (
        "---\ndescription: 描述\nvariables: {name: {default: A}}\noutput_schema: {type: object}\n"
        "model: {temperature: 0.5}\nmeta: {z: 1, a: [true]}\n---\n"
        "<<#system>>\n<<#include rules>>\n<<#user>>\n<<name>>"
    )
    files = {
        "whole.md": whole,
        "rules.md": "Be brief.",
        "braces.md": "---\nsyntax: braces\n---\n{{name}}",
    }
    init_database(sqlite_url, write_files(tmp_path / "prompts", files))
    with Registry(sqlite_url) as registry:
        assert {ref: registry.render(ref, name="A").digest for ref in DIGESTS} == DIGESTS
