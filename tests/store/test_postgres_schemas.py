"""Several registries in one Postgres database, each in a schema."""

import re

import pytest

from scenebook import ConflictError, Registry, init_database
from tests.migrate.host import Host
from tests.support import revision, sql, write_files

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
    for command in (["seed", acme_files], ["init"], ["init", "--dry-run"]):
        refused = cli(*command, "--db", both)
        assert (refused.code, "'acme', which has no registry" in refused.err) == (1, True)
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
