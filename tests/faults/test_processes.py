"""Many processes, killed processes, forks and failing disks."""

import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, event

from scenebook import Registry, StoreError, init_database
from tests.postgres import free_port, service_folder
from tests.support import (
    BIN,
    ROOT,
    enabled_versions,
    eventually,
    history,
    insert,
    publish,
    sql,
    write_files,
)

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run(*arguments):
    command = [sys.executable, "-m", "tests.faults.workers", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return done


def test_eight_processes_seed_one_empty_database(empty_url):
    run("seed_at_once", empty_url)
    assert sql(empty_url, "SELECT count(*), max(version) FROM prompt_templates") == [(7, 1)]
    assert {row[0] for row in history(empty_url)} == {1}


def test_eight_processes_publish_to_one_scene(url):
    run("publish_at_once", url)
    counts = "count(*), max(version), count(DISTINCT user_prompt_template)"
    assert sql(url, f"SELECT {counts} FROM prompt_templates") == [(200, 200, 200)]
    assert enabled_versions(url, "s") == [200]
    assert [row[0] for row in history(url)[::2]] == list(range(1, 201))


def test_sixteen_writers_lose_nothing_and_readers_see_no_half_release(url):
    for scene in ("left", "right"):
        insert(url, scene, 1, "start")
    run("write_and_read", url)
    query = "SELECT count(DISTINCT user_prompt_template) FROM prompt_templates GROUP BY scene"
    assert sql(url, query) == [(161,), (161,)]
    assert len(history(url)) == 161 * 2 * 2


def test_a_forked_child_has_its_own_connection_and_catches_up(url):
    insert(url, "s", 1, "one")
    assert "Serving the prompts last read" in run("fork_after_reading", url).stderr


@pytest.mark.parametrize("job", ["upgrade", "seed", "publish", "import"])
def test_a_killed_job_did_all_or_nothing_and_the_next_succeeds(empty_url, job, tmp_path):
    nothing, everything = map(
        int, run("kill_at_random", empty_url, job, tmp_path, 25).stdout.split()
    )
    assert (nothing + everything, nothing > 0) == (25, True)


def test_a_full_database_gives_a_clear_error_and_keeps_what_it_had(sqlite_url, tmp_path):
    insert(sqlite_url, "s", 1, "kept")
    engine = create_engine(sqlite_url)
    event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA max_page_count = 60"))
    big = "x" * 1_000_000
    with pytest.raises(StoreError, match=r"disk is full.*Free some space"):
        init_database(engine, write_files(tmp_path, {"big.md": big}))
    with Registry(engine) as registry:
        with pytest.raises(StoreError, match="Free some space"):
            publish(registry, "s", big)
        assert (registry.render("s").user, len(history(sqlite_url))) == ("kept", 2)
    engine.dispose()


def test_a_read_only_file_is_read_and_refuses_writes_clearly(sqlite_url):
    folder = service_folder()
    init_database(url := f"sqlite:///{folder}/scenebook.db")
    served, refusal = run("write_read_only", url, sqlite_url).stdout.splitlines()
    shutil.rmtree(folder)
    assert served == "one"
    assert refusal.startswith("StoreError")
    assert "Make the file and its folder writable" in refusal


def test_gunicorn_with_preload_serves_a_change_from_every_worker(postgres_url, tmp_path):
    insert(postgres_url, "s", 1, "one")
    application = """
import os, time, scenebook
prompts = scenebook.Registry(max_staleness=0)
prompts.render("s")
def app(environ, start):
    start("200 OK", [])
    time.sleep(0.01)
    text, failed = prompts.render("s").user, prompts.health().counters["failed_checks"]
    return [f"{os.getpid()} {text} {failed}".encode()]
"""
    port = free_port()
    options = ["--preload", "--workers=4", f"--bind=127.0.0.1:{port}", "site_under_test:app"]
    folder = write_files(tmp_path, {"site_under_test.py": application})
    environment = os.environ | {"SCENEBOOK_URL": postgres_url, "HOME": str(tmp_path)}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answers = {}

    def all_workers_say(text):
        with suppress(OSError):
            pid, *answer = (
                opener.open(f"http://127.0.0.1:{port}/", timeout=20).read().decode().split()
            )
            answers[pid] = answer
        return list(answers.values()) == [[text, "0"]] * 4

    with subprocess.Popen([BIN / "gunicorn", *options], cwd=folder, env=environment) as server:
        try:
            eventually(lambda: all_workers_say("one"), 60)
            insert(postgres_url, "s", 2, "two")
            eventually(lambda: all_workers_say("two"), 60)
        finally:
            server.terminate()
