import pytest


@pytest.fixture
def root(tmp_path):
    """An empty workspace, whose parent is free for files that lie outside it."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder
