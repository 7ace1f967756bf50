import pytest

from scenebook import Registry
from tests.support import write_files


class Importer:
    """Writes files into a folder, runs `scenebook import` on it, and reads the result back."""

    def __init__(self, cli, url, folder):
        self.cli, self.url, self.folder = cli, url, folder

    def run(self, files, *options):
        write_files(self.folder, files)
        return self.cli("import", self.folder, "--db", self.url, *options)

    def __call__(self, files, *options):
        self.outcome = self.run(files, *options)
        assert self.outcome.code == 0, self.outcome.err
        return self

    def refusal(self, files, *options):
        before = self.scenes()
        outcome = self.run(files, *options)
        assert outcome.code == 1
        assert self.scenes() == before
        return outcome.err

    def scenes(self):
        with Registry(self.url) as registry:
            return {info.scene: info for info in registry.snapshot().scenes()}

    def get(self, ref):
        with Registry(self.url) as registry:
            return registry.get(ref)

    def said(self, ref, /, **values):
        return [(each["role"], each["content"]) for each in self.get(ref).render(**values).messages]


@pytest.fixture
def imports(cli, sqlite_url, tmp_path):
    return Importer(cli, sqlite_url, tmp_path / "in")


@pytest.fixture
def imports_on_each_engine(cli, url, tmp_path):
    return Importer(cli, url, tmp_path / "in")
