"""Work for the fault tests' own processes: `python -m tests.faults.workers NAME URL ...`.

Each forks its workers after the imports, which would otherwise be most of the time taken.
"""

import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.orm import Session

from scenebook import PromptRepository, Registry, init_database
from scenebook.cli.app import root_command
from tests.support import publish, sql, write_files

forking = multiprocessing.get_context("fork")


def together(count, work):
    """Run `work(number)` in that many processes, released at the same moment."""
    start = forking.Barrier(count)

    def run(number):
        start.wait()
        work(number)

    processes = [forking.Process(target=run, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def seed_at_once(url):
    init_database("sqlite://", "pack:conversation")
    together(8, lambda _: init_database(url, "pack:conversation"))


def publish_at_once(url):
    def work(number):
        with Registry(url) as registry:
            for turn in range(25):
                publish(registry, "s", f"{number} {turn}")

    together(8, work)


def write_and_read(url):
    """16 writers each give `left` and `right` the same text, while 2 readers compare them."""
    finished = forking.Value("i", 0)
    engine = create_engine(
        url, poolclass=NullPool, connect_args={"timeout": 60} if "sqlite" in url else {}
    )

    def write(number):
        for turn in range(10):
            text = f"{number} {turn}"
            with Session(engine) as session, session.begin():
                connection = session.connection()
                if number % 2 and "postgres" in url:
                    connection.exec_driver_sql("SELECT prompt_lock()")
                for scene in ("left", "right"):
                    if number % 2:
                        connection.exec_driver_sql(
                            "INSERT INTO prompt_templates"
                            " (scene, version, user_prompt_template, enabled)"
                            f" SELECT scene, max(version) + 1, '{text}', true FROM prompt_templates"
                            f" WHERE scene = '{scene}' GROUP BY scene"
                        )
                    else:
                        PromptRepository(session).publish(scene, user_prompt_template=text)

    def read():
        seen = []
        with Registry(url, max_staleness=0) as registry:
            while finished.value < 16:
                snapshot = registry.snapshot()
                assert snapshot.render("left").user == snapshot.render("right").user
                seen.append(snapshot.release)
                time.sleep(0.001)
            registry.refresh()
            assert (registry.get("left").version, seen == sorted(seen)) == (161, True)
            assert len(set(seen)) > 2

    def work(number):
        if number >= 16:
            return read()
        try:
            return write(number)
        finally:
            with finished.get_lock():
                finished.value += 1

    together(18, work)


def fork_after_reading(url):
    """The child has one check fail, and still catches up. The parent's connection lives on."""
    registry = Registry(url, max_staleness=0)
    assert registry.render("s").version == 1
    sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    sessions += " AND pid <> pg_backend_pid()"
    own = sql(url, sessions) if "postgres" in url else None

    def child(_):
        publish(registry, "s", "two")
        sql(url, "ALTER TABLE prompt_changes RENAME TO hidden")
        assert (registry.render("s").version, bool(registry.health().last_error)) == (2, True)
        sql(url, "ALTER TABLE hidden RENAME TO prompt_changes")
        sql(url, "UPDATE prompt_templates SET enabled = true WHERE version = 1")
        time.sleep(0.3)
        assert registry.render("s").version == 1
        publish(registry, "s", "three")
        registry.close()

    together(1, child)
    registry.refresh()
    assert registry.render("s").user == "three"
    assert own is None or set(own) <= set(sql(url, sessions))


def kill_at_random(url, job, folder, times):
    """Print how often the killed job had changed nothing, and how often everything."""
    prompts = write_files(Path(folder), {f"s{number}.md": "text $x " * 250 for number in range(10)})

    def publish_all():
        with Registry(url) as registry, registry.edit() as repo:
            for number in range(3):
                repo.publish(f"s{number}", user_prompt_template="text")

    command = root_command()

    def import_all():
        with open(os.devnull, "w") as null, redirect_stdout(null), redirect_stderr(null):  # noqa: PTH123
            command.main(
                ["import", str(prompts), "--from", "dollar", "--db", url], standalone_mode=False
            )

    run = {
        "upgrade": lambda: init_database(url),
        "seed": lambda: init_database(url, prompts),
        "publish": publish_all,
        "import": import_all,
    }[job]

    def reset():
        if "postgres" in url:
            sql(url, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        else:
            Path(make_url(url).database).unlink(missing_ok=True)
        if job in ("publish", "import"):
            init_database(url)

    def state():
        if "postgres" in url:  # the server may still be committing for the killed client
            others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
            while sql(
                url, f"{others} AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
            ):
                time.sleep(0.005)
        else:
            assert sql(url, "PRAGMA integrity_check") == [("ok",)]
        tables = sorted(inspect(create_engine(url, poolclass=NullPool)).get_table_names())
        counts = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name}" for name in tables)
        return sorted(sql(url, counts)) if tables else []

    def start():
        if pid := os.fork():
            return pid
        try:
            run()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    reset()
    run()
    after = state()
    reset()
    before, began = state(), time.monotonic()
    os.waitpid(start(), 0)
    duration = time.monotonic() - began
    outcomes, moments = [], random.Random(job)
    for _ in range(int(times)):
        reset()
        pid = start()
        time.sleep(moments.uniform(0, duration * 1.1))
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        outcomes.append([before, after].index(state()))
        run()
        assert state() == after
    print(outcomes.count(0), outcomes.count(1))


def write_read_only(url, writable_url):
    """Root may write anything, so this becomes another user once everything is imported."""
    for each in (writable_url, url):
        with Registry(each) as registry:
            publish(registry, "s", "one")
            registry.render("s")
    Path(make_url(url).database).chmod(0o444)
    if os.geteuid() == 0:
        os.seteuid(65534)
    with Registry(url) as registry:
        print(registry.render("s").user)
        try:
            publish(registry, "s", "two")
        except Exception as error:
            print(type(error).__name__, error)
    os.seteuid(os.getuid())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
