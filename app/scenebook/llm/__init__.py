"""Run prompts on any OpenAI-compatible endpoint, and compare their versions."""

from scenebook.llm.client import Client
from scenebook.llm.endpoint import ModelError
from scenebook.llm.reply import Reply, Usage
from scenebook.llm.streams import AsyncStream, Stream

__all__ = ["AsyncStream", "Client", "ModelError", "Reply", "Stream", "Usage"]
