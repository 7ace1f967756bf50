"""The options of an evaluation, and its grid of versions (columns) and cases (trials)."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from scenebook.features.evaluation.asking import Progress
from scenebook.features.evaluation.cases import Case
from scenebook.llm.call import ModelCall
from scenebook.llm.client import Client
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.rendered import Rendered


@dataclass(frozen=True)
class EvaluationPlan:
    """How to run an evaluation. The first fields are the arguments of `evaluate`.

    With `makes_pairs`, a case with no checks gives a pair of replies, and one that cannot be
    rendered does not stop the run. `pair_judge` picks the better reply of each pair.
    """

    client: Client
    concurrency: int = 4
    journal: str | os.PathLike[str] | None = None
    progress: Progress | None = None
    repeats: int = 1
    judge: Prompt | None = None
    judge_client: Client | None = None
    makes_pairs: bool = False
    pair_judge: Prompt | None = None

    def is_pair(self, case: Case) -> bool:
        """Return whether a case's two replies are compared with each other, and not checked."""
        return self.makes_pairs and not case.expect


class Trial(NamedTuple):
    """One case on one version. One that cannot be rendered has a `problem`, and no calls."""

    case: Case
    rendered: Rendered | None
    calls: dict[str, ModelCall]  # by key, one for each repeat
    problem: str | None = None


@dataclass(eq=False)
class Column:
    """One version, under the name that it has in the result, with its trials by case number.

    `choose` gives the prompt for a case with a `where`, and `model` is a model to run it on.
    A side of a change runs only the cases with these `numbers`, for a caller who asks for `ref`.
    The two sides are each other's `counterpart`, and the old one is `outgoing`: the cases were not
    written for it, so it sits out those that it cannot run.
    """

    prompt: Prompt
    name: str
    scene: str
    choose: Callable[..., Prompt] | None = None
    numbers: Collection[int] | None = None
    ref: str | None = None
    model: str | None = None
    outgoing: bool = False
    counterpart: "Column | None" = field(default=None, repr=False)
    trials: dict[int, Trial] = field(default_factory=dict)
