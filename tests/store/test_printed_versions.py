"""Listings print a version as `v2`, so that is what people type."""

import pytest

from scenebook import SceneNotFoundError, TemplateError
from tests.support import publish


@pytest.fixture(autouse=True)
def _versions(registry):
    for text in ("One", "Two", "Three"):
        publish(registry, "greet", text)


async def test_v2_is_version_2_unless_it_is_a_label(registry):
    publish(registry, "greet[locale=de]", "Eins")
    german = {"locale": "de"}
    assert (await registry.arender("greet@v2", where=german)).ref == "greet@2"
    with pytest.raises(SceneNotFoundError, match="has no version 9"):
        registry.render("greet@v9")
    with registry.edit() as repo:
        assert repo.get_active("greet@v2").version == repo.activate("greet@v2").version == 2
        repo.set_label("greet[locale=de]@v1", "v2")
    assert [registry.render("greet@v2", where=w).user for w in (None, german)] == ["Two", "Eins"]
    with registry.edit() as repo:
        repo.set_label("greet@v1", "v2")
        assert repo.get("greet@v2").ref == "greet@1"
    assert registry.render("greet@v2").user == "One"


def test_where_a_label_is_meant_v2_is_no_version(registry):
    with pytest.raises(TemplateError, match="For that version, write greet@2 here"):
        publish(registry, "outer", "<<#include greet@v2>>")
    with registry.edit() as repo, pytest.raises(SceneNotFoundError, match="no label 'v2'"):
        repo.remove_label("greet", "v2")


def test_commands_take_it(url, cli):
    for command in (
        "show greet@v1",
        "diff greet@v1 greet@v2",
        "rollout greet@v2 5",
        "purge greet@v1",
    ):
        done = cli(*command.split(), "--db", url)
        assert done.code == 0, done.err
