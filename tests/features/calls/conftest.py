import pytest

from scenebook import KeepCalls, Registry
from tests.llm.server import model_server  # noqa: F401
from tests.server.conftest import serve  # noqa: F401
from tests.support import publish


@pytest.fixture
def keeping(url):
    """A Registry that keeps calls, on a database where `answer` includes a tone with a variant."""
    with Registry(url, max_staleness=0, keep_calls=KeepCalls()) as opened:
        publish(opened, "tone", "Be kind.")
        publish(opened, "tone[tenant=acme]", "Be brief.")
        publish(opened, "answer", "<<#include tone>> <<user.name>> asks: <<question>>")
        yield opened
