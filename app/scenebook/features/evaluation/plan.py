"""What an evaluation is to run, and how."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from scenebook.features.evaluation.asking import Progress
from scenebook.features.evaluation.cases import Case
from scenebook.llm.call import Call
from scenebook.llm.client import Client
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.rendered import Rendered


@dataclass(frozen=True)
class Plan:
    """How to run an evaluation. The fields are the arguments of `evaluate`."""

    client: Client
    concurrency: int = 4
    journal: str | os.PathLike[str] | None = None
    progress: Progress | None = None
    repeats: int = 1
    judge: Prompt | None = None
    judge_client: Client | None = None


class Trial(NamedTuple):
    case: Case
    rendered: Rendered
    calls: dict[str, Call]  # one for each repeat


@dataclass
class Column:
    """One version, under the name that it has in the result, with its trials by case number.

    An `outgoing` version is one that the next column replaces. The cases were not written for it,
    so it sits out those that it cannot run. `choose` gives the prompt for a case with a `where`.
    """

    prompt: Prompt
    name: str
    scene: str
    outgoing: bool = False
    choose: Callable[..., Prompt] | None = None
    trials: dict[int, Trial] = field(default_factory=dict)
