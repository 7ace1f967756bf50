"""Stores what this build writes, for later ones to open: python -m tests.released.store 0.3

It starts from the dump of 0.1, so that every release's folder has those rows, and adds to each
table that came since.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scenebook import KeepCalls, Registry, Review, User
from tests.postgres import Cluster, find_programs

HERE = Path(__file__).parent
CASES = "- name: plain\n  scene: ask\n  variables: {q: Why}\n  expect: {contains: Because}\n"
LONGEST_KEPT = 365


def scenebook(url, *arguments):
    command = [sys.executable, "-m", "scenebook", *map(str, arguments), "--db", url]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def add_dumped_rows(url):
    with Registry(url) as registry:
        with registry.edit() as repo:
            declared = {"tone": {"enum": ["warm", "dry"], "default": "warm"}}
            text = "{tone} {total:.2f}"
            repo.publish("price", user_prompt_template=text, variables=declared, syntax="format")
            repo.publish("price[locale=de]", user_prompt_template="<<total|str>> Euro")
            repo.publish("price", user_prompt_template="{tone}: {total:.1f}", activate=False)
            repo.set_rollout("price@2", 50, guard={"thumbs": "higher"})
        review = Review(registry)
        review.protect("price")
        author = User("author", "author")
        asked = review.change(author, [{"op": "disable", "scene": "price"}]).request
        review.decline(User("editor", "editor"), asked.number, "Still in use")
        review.change(author, [{"op": "activate", "ref": "price@2"}])
        add_rows_of_0003(registry)
    scenebook(url, "token", "create", "author", "--role", "author", "--scope", "price")
    scenebook(url, "token", "create", "tenant", "--scope", "*[tenant=a]", "--expires", "2999-01-01")
    with tempfile.TemporaryDirectory() as folder:
        (cases := Path(folder, "ask.yaml")).write_text(CASES, "utf-8")
        scenebook(url, "cases", "import", cases)


def add_rows_of_0003(registry):
    with registry.edit() as repo:
        repo.publish("fast", model={"name": "gpt-5.5"})
        repo.publish(
            "ask",
            system_prompt="Be brief.<<#cache>>",
            user_prompt_template="<<q>>",
            model={"use": "fast"},
        )
        extends = {"extends": True}
        repo.publish("ask[tenant=a]", user_prompt_template="<<#include ask>> For A.", meta=extends)
    with registry.edit() as repo:
        repo.publish("ask", user_prompt_template="Q: <<q>>", activate=False, base="ask@1")
        repo.set_label("price@1", "first")  # which goes past the protection
    registry.maintain()


def add_undumped_rows(url):
    scenebook(url, "webhook", "add", "https://receiver.invalid/hook")
    with Registry(url, usage=True) as registry:
        for key in range(4):
            rendered = registry.get("price", rollout_key=key).render(tone="dry", total=key)
            registry.record(rendered, thumbs=key > 0)
    with Registry(url, keep_calls=KeepCalls(days=LONGEST_KEPT)) as registry:
        rendered = registry.get("ask", where={"tenant": "a"}, rollout_key="user").render(q="Why?")
        registry.record_reply(rendered, "Because.")
        registry.record(rendered, thumbs=True)


def store(folder):
    folder.mkdir()
    dump, file = folder / "dump.jsonl", folder / "sqlite.db"
    scenebook(on_sqlite := f"sqlite:///{file}", "restore", HERE / "0.1" / "dump.jsonl")
    add_dumped_rows(on_sqlite)
    scenebook(on_sqlite, "dump", dump)
    add_undumped_rows(on_sqlite)
    with Cluster() as cluster:
        scenebook(cluster.url(), "restore", dump)
        add_undumped_rows(cluster.url())
        command = [find_programs() / "pg_dump", "--no-owner", cluster.url().replace("+psycopg", "")]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(True)
    # Older clients do not know these two commands of psql's.
    kept = (line for line in lines if not line.startswith((b"\\restrict ", b"\\unrestrict ")))
    (folder / "postgres.sql").write_bytes(b"".join(kept))
    shutil.copy(HERE / "surface.txt", folder)


if __name__ == "__main__":
    os.environ["SCENEBOOK_ACTOR"] = "release"
    store(HERE / sys.argv[1])
