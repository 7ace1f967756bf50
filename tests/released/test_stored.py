"""Each folder holds the same rows as one release stored them: as a dump, and on each engine.

They stand for what users keep, so never regenerate them. A release that changes a format adds a
folder, with `store.py`.
"""

import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import make_url

from scenebook import Registry, Review, SceneDisabledError, User, init_database
from tests.migrate.host import AWKWARD, pipe
from tests.support import sql

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/dump.jsonl"))


def rows(dump):
    lines = map(json.loads, dump.read_bytes().splitlines())
    return [line["row"] | {"table": line["table"]} for line in lines if "row" in line]


def load(release, url):
    if url.startswith("sqlite"):
        shutil.copy(release / "sqlite.db", make_url(url).database)
    else:
        pipe(url, (release / "postgres.sql").read_bytes().decode())


@pytest.mark.parametrize("form", ["database", "upgraded database", "dump"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_what_a_release_stored_opens_whole(release, form, empty_url, tmp_path, cli):
    if form == "dump":
        assert cli("restore", release / "dump.jsonl", "--db", empty_url).code == 0
    else:
        load(release, empty_url)
    init_database(empty_url)
    if form == "upgraded database":
        upgraded = cli("init", "--db", empty_url)
        assert (upgraded.code, "to 0003" in upgraded.err) == (0, release.name != "0.3")
        assert cli("usage", "--db", empty_url).code == 0

    assert cli("doctor", "--db", empty_url).code == 0
    cli("dump", tmp_path / "now.jsonl", "--db", empty_url)
    stored, found = rows(release / "dump.jsonl"), rows(tmp_path / "now.jsonl")
    assert len(found) == len(stored) > 0
    # A later schema may add columns, but may not lose or change a value.
    assert [row for row in stored if not any(row.items() <= now.items() for now in found)] == []
    with Registry(empty_url) as registry:
        assert registry.render("greet", name="A").system == AWKWARD
        assert registry.render("hello@old", name="A").user == "Hi A"
        assert registry.snapshot(at=2).render("hello", name="A").user == "Hello A"
        with registry.edit() as repo:
            assert repo.publish("gone", system_prompt="Back").version == 2
        assert registry.render("gone").system == "Back"
        with registry.edit() as repo:
            repo.undo()
        with pytest.raises(SceneDisabledError):
            registry.render("gone")


def test_what_came_with_revision_0002_still_works(empty_url, cli):
    load(Path(__file__).parent / "0.2", empty_url)
    assert cli("init", "--db", empty_url).code == 0

    def listed(*command):
        return cli(*command, "--json", "--db", empty_url).json

    token = listed("token", "list")[-1]
    assert (token["role"], token["scopes"]) == ("author", ["price"])
    assert [each["host"] for each in listed("webhook", "list")] == ["receiver.invalid"]
    assert pipe(empty_url, "SELECT sum(renders) FROM prompt_usage;").strip() == "4"
    (thumbs,) = listed("rollout", "price", "--report")["metrics"]
    assert thumbs["better"] == "higher"
    assert thumbs["active"]["keys"] + thumbs["candidate"]["keys"] == 4
    with Registry(empty_url) as registry:
        assert registry.render("price", tone="dry", total=1).text == "dry 1.00"
        assert registry.get("price", where={"locale": "de-AT"}).render(total=1).text == "1 Euro"
        Review(registry).approve(User("editor", "editor"), 2)
        assert registry.render("price", total=1).text == "warm: 1.0"


def test_what_came_with_revision_0003_still_works(empty_url, cli):
    load(Path(__file__).parent / "0.3", empty_url)
    assert cli("init", "--db", empty_url).code == 0
    sql(empty_url, "UPDATE prompt_calls SET expires_at = '2999-01-01 00:00:00.000000'")

    def listed(*command):
        return cli(*command, "--json", "--db", empty_url).json

    assert listed("token", "list")[-1]["scopes"] == ["*[tenant=a]"]
    assert [case["name"] for case in listed("cases", "list")] == ["plain"]
    assert listed("history", "-n", 1)[0]["unreviewed"]
    assert sql(empty_url, "SELECT base_version FROM prompt_bases WHERE scene = 'ask'") == [(1,)]
    with Registry(empty_url) as registry:
        rendered = registry.render("ask", where={"tenant": "a"}, q="Why?")
        assert (rendered.system, rendered.user) == ("Be brief.", "Why? For A.")
        assert rendered.model == {"name": "gpt-5.5"}
        (call,) = registry.calls("ask")
        assert (call.reply, call.exact, call.render().messages) == (
            "Because.",
            True,
            rendered.messages,
        )
