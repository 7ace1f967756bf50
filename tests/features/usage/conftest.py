import pytest

from scenebook import Registry
from tests.support import publish


@pytest.fixture
def counting(url):
    """A Registry that counts, on a database where `greet` is active and has a draft."""
    with Registry(url, max_staleness=0, usage=True) as opened:
        publish(opened, "greet", "Hi <<name>>")
        publish(opened, "greet", "Yo <<name>>", activate=False)
        yield opened
