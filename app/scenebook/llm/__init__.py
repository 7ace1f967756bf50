"""Run prompts on any OpenAI-compatible endpoint, and compare their versions."""

from scenebook.llm.case_files import load_cases
from scenebook.llm.cases import Case
from scenebook.llm.client import Client
from scenebook.llm.endpoint import ModelError
from scenebook.llm.evaluation import aevaluate, evaluate
from scenebook.llm.reply import Reply, Usage
from scenebook.llm.scores import Evaluation

__all__ = [
    "Case",
    "Client",
    "Evaluation",
    "ModelError",
    "Reply",
    "Usage",
    "aevaluate",
    "evaluate",
    "load_cases",
]
