import pytest

from scenebook.llm import Client
from tests.llm.server import model_server  # noqa: F401


@pytest.fixture
async def client(model_server):  # noqa: F811
    async with Client() as opened:
        yield opened
