"""A pytest plugin whose `prompt_registry` fixture is a seeded, throwaway Registry.

pytest loads this in every run where scenebook is installed, so it imports the rest of scenebook
only when a test asks for the fixture.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from scenebook import Registry

__all__ = ["prompt_registry"]

_Seeded = Callable[[tuple[str, ...], str | None], Path]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("scenebook_sources", "Folders or pack:NAME to seed prompt_registry from.", "args")
    parser.addini("scenebook_syntax", "The syntax of those scene files that name none.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "scenebook(*sources, syntax=None): seed prompt_registry from these instead."
    )


@pytest.fixture(scope="session")
def _scenebook_seeded(tmp_path_factory: pytest.TempPathFactory) -> _Seeded:
    """Return a function that seeds a database once for each set of sources. Tests get copies."""
    from scenebook import ScenebookError, init_database

    @cache
    def seeded(sources: tuple[str, ...], syntax: str | None) -> Path:
        path = tmp_path_factory.mktemp("scenebook-seeded") / "scenebook.db"
        try:
            init_database(f"sqlite:///{path}", *sources, syntax=syntax)
        except ScenebookError as error:
            raise pytest.fail.Exception(f"prompt_registry: {error}", pytrace=False) from None
        return path

    return seeded


@pytest.fixture
def prompt_registry(
    request: pytest.FixtureRequest,
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
    _scenebook_seeded: _Seeded,
) -> Iterator["Registry"]:
    """Give a test a `Registry` on its own seeded SQLite database.

    The database is seeded from the test's `scenebook` mark, or else from the `scenebook_sources`
    setting. $SCENEBOOK_URL names it until the test ends. If seeding fails, so does the test.
    """
    from scenebook import Registry
    from scenebook.files.folders import is_pack

    config = request.config
    mark = request.node.get_closest_marker("scenebook")
    given = config.getini("scenebook_sources")
    if mark and (mark.args or not mark.kwargs):  # syntax= alone keeps the usual sources
        given = mark.args
    sources = tuple(
        source if is_pack(source) else str(config.rootpath / source) for source in map(str, given)
    )
    marked_syntax = mark.kwargs.get("syntax") if mark else None
    syntax = marked_syntax or config.getini("scenebook_syntax") or None
    path = tmp_path_factory.mktemp("scenebook") / "scenebook.db"
    shutil.copyfile(_scenebook_seeded(sources, syntax), path)
    monkeypatch.setenv("SCENEBOOK_URL", f"sqlite:///{path}")
    with Registry(max_staleness=0) as registry:
        yield registry
