"""What a purge erases stays erased, from requests too."""

import pytest

from scenebook import ConflictError, Review, User, metadata
from tests.support import publish, sql, write_files

KEY = "sk-proj-" + "a1B2c3D4" * 4
PAT, ANN = User("pat", "author"), User("ann", "editor")


def ask(registry, text):
    operation = {"op": "publish", "scene": "s", "content": {"user_prompt_template": text}}
    return Review(registry).change(PAT, [operation]).request.number


def purge(registry, ref="s@1", **options):
    with registry.edit(**options) as repo:
        repo.purge(ref)


def everything_in(url):
    return str([sql(url, f"SELECT * FROM {name}") for name in metadata.tables])


@pytest.fixture
def leaked(registry):
    publish(registry, "s", f"Use {KEY}.", system_prompt="Be kind.")
    publish(registry, "s", "Use your key.", system_prompt="Be brief.")
    return registry


def test_a_closed_request_loses_the_key_and_an_open_one_stops_the_purge(leaked, url, cli, tmp_path):
    review = Review(leaked)
    withdrawn, declined, clean = (ask(leaked, text) for text in (f"{KEY}!", f"{KEY}?", "Harmless"))
    review.withdraw(PAT, withdrawn)
    review.withdraw(PAT, clean)
    with pytest.raises(ConflictError, match=f"Request {declined} holds the same text"):
        purge(leaked)
    review.decline(ANN, declined, "No.")
    purge(leaked, dry_run=True)
    assert everything_in(url).count(KEY) == 3
    purge(leaked)
    assert KEY not in everything_in(url) and "Harmless" in everything_in(url)
    assert cli("dump", tmp_path / "dump", "--db", url).code == 0
    assert KEY not in (tmp_path / "dump").read_text()
    assert cli("request", "show", withdrawn, "--db", url).code == 0


def test_no_way_of_publishing_brings_purged_text_back(leaked, url, cli, tmp_path):
    purge(leaked)
    write_files(tmp_path, {"s.md": f"Now use {KEY}"})
    for options in ({}, {"activate": False}, {"allow_breaking": True}):
        with pytest.raises(ConflictError, match="was purged") as raised:
            publish(leaked, "other", f"The key is {KEY}", **options)
        assert KEY not in str(raised.value)
    with pytest.raises(ConflictError, match="was purged"):
        ask(leaked, f"Use {KEY}.")
    assert "was purged" in cli("publish", tmp_path / "s.md", "--db", url).err
    assert KEY not in everything_in(url)


def test_a_harmless_text_that_went_with_the_secret_can_come_back(leaked):
    purge(leaked)
    with pytest.raises(ConflictError, match="check_ignore"):
        publish(leaked, "s", system_prompt="Be kind.")
    publish(leaked, "s", system_prompt="Be kind.", meta={"check_ignore": ["credential"]})
    publish(leaked, "s", "Edited again.", meta=None)
    assert leaked.render("s").system == "Be kind."


def test_a_purge_names_the_notes_that_still_hold_the_key(url, registry, cli):
    key = "Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4z"
    publish(registry, "a", f"Use {key}", meta={"check_ignore": ["credential"]})
    with registry.edit(note=f"Take out {key}") as repo:
        repo.publish("a", user_prompt_template="Clean")
    asked = [{"op": "disable", "scene": "a"}]
    Review(registry).change(User("pat", "author"), asked, note=f"It had {key}")
    done = cli("purge", "a@1", "--db", url)
    assert done.code == 0 and "notes of release 2, request 1," in done.err
