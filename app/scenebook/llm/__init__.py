"""Run prompts on any OpenAI-compatible endpoint, and compare their versions."""

from typing import TYPE_CHECKING

from scenebook.lazy import lazy_exports
from scenebook.llm.client import Client
from scenebook.llm.endpoint import ModelError
from scenebook.llm.reply import Reply, Usage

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

if TYPE_CHECKING:
    from scenebook.features.evaluation.case_files import load_cases
    from scenebook.features.evaluation.cases import Case
    from scenebook.features.evaluation.runner import aevaluate, evaluate
    from scenebook.features.evaluation.scores import Evaluation
else:
    # Evaluation is built on the client, so it cannot be imported while this package is.
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "Case": "features.evaluation.cases",
            "Evaluation": "features.evaluation.scores",
            "aevaluate": "features.evaluation.runner",
            "evaluate": "features.evaluation.runner",
            "load_cases": "features.evaluation.case_files",
        },
    )
