from tests.llm.server import model_server  # noqa: F401
