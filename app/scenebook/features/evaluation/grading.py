"""Decides whether each reply passes its case, and which reply of a pair is better."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from scenebook.features.evaluation.asking import Asker, request_key
from scenebook.features.evaluation.cases import criteria, failures, is_unfit
from scenebook.features.evaluation.journal import ModelAnswer
from scenebook.features.evaluation.judge import (
    JUDGE_SCENE,
    built_in_judge,
    judging_call,
    read_preference,
    read_verdict,
)
from scenebook.features.evaluation.plan import EvaluationPlan, Trial
from scenebook.features.evaluation.scores import CaseOutcome, Winner, majority
from scenebook.llm.call import ModelCall
from scenebook.llm.client import recorder_in
from scenebook.llm.reply import Usage, metrics_of
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.receipts import Receipt
from scenebook.prompts.schemas import brief


class Judges:
    """Builds the calls to the judges. `used` is the judge of criteria, once it has been needed."""

    def __init__(self, plan: EvaluationPlan) -> None:
        self.used: Prompt | None = None
        self.client = plan.judge_client or plan.client
        self._plan = plan

    async def criterion_calls(self, trial: Trial, reply: str) -> dict[str, ModelCall]:
        """Return a call for each of the case's criteria."""
        calls = {}
        for criterion in criteria(trial.case):
            self.used = judge = self.used or self._plan.judge or built_in_judge(JUDGE_SCENE)
            calls[criterion] = await judging_call(
                judge, self.client, _conversation(trial), criterion=criterion, reply=reply
            )
        return calls

    async def pair_calls(self, trial: Trial, old: str, new: str) -> list[ModelCall]:
        """Return two calls that ask which reply is better, or none if there is no judge of pairs.

        The old reply comes first in one and second in the other, since judges favour one place.
        """
        judge, conversation = self._plan.pair_judge, _conversation(trial)
        if judge is None:
            return []
        return [
            await judging_call(judge, self.client, conversation, first=first, second=second)
            for first, second in ((old, new), (new, old))
        ]


def _conversation(trial: Trial) -> list[Any]:
    """Return the messages that a trial sent to the model."""
    messages: list[Any] = next(iter(trial.calls.values())).body["messages"]
    return messages


class Grader:
    """Grades each reply by its case's checks, and then by the judge."""

    def __init__(self, asker: Asker, plan: EvaluationPlan, judges: Judges) -> None:
        self.judge_usage = Usage()
        self._asker = asker
        self._began = time.time()
        self._plan = plan
        self._judges = judges
        self._failures: dict[tuple[int, str], list[str]] = {}
        self._judged: dict[tuple[int, str], dict[str, str]] = {}
        self._compared: dict[int, list[str]] = {}

    async def grade(self, trials: list[Trial]) -> None:
        """Run the checks on every reply, and ask the judge about the replies that pass them."""
        calls = {}
        for trial in trials:
            for key in trial.calls.keys() & self._asker.answers.keys():
                answer, place = self._asker.answers[key], (id(trial), key)
                # On a thread, since a check may be slow, or start an event loop of its own.
                self._failures[place] = await asyncio.to_thread(_failures, trial, answer)
                if self._failures[place]:  # a reply that has failed is not worth a verdict
                    continue
                asked = await self._judges.criterion_calls(trial, answer.text)
                for criterion, call in asked.items():
                    judge_key = request_key(self._judges.client, call, trial.case)
                    calls[judge_key] = call
                    self._judged.setdefault(place, {})[criterion] = judge_key
        await self._ask_judge(calls, read_verdict)

    async def compare(self, pairs: Sequence[tuple[Trial, Trial]]) -> None:
        """Ask the judge of pairs, if there is one, about old and new trials that differ."""
        calls: dict[str, ModelCall] = {}
        for old, new in pairs:
            before, after = self.outcome(old), self.outcome(new)
            if not (before.error or after.error or _obvious_winner(before, after)):
                # The old side's conversation, so that a change cannot move its own goal.
                both = await self._judges.pair_calls(old, before.reply or "", after.reply or "")
                keyed = {request_key(self._judges.client, call, new.case): call for call in both}
                self._compared[id(new)] = list(keyed)
                calls |= keyed
        await self._ask_judge(calls, read_preference)

    def pick(self, old: Trial, new: Trial) -> tuple[Winner | None, bool, str | None]:
        """Return a pair's winner, whether the judge picked it, and any error of the judge's."""
        if not (keys := self._compared.get(id(new))):
            return _obvious_winner(self.outcome(old), self.outcome(new)), False, None
        if errors := [self._asker.errors[key] for key in keys if key in self._asker.errors]:
            return None, False, errors[0]
        match [read_preference(self._asker.answers[key].text) for key in keys]:
            case ["first", "second"]:
                return "old", True, None
            case ["second", "first"]:
                return "new", True, None
        return "tie", True, None

    def outcome(self, trial: Trial) -> CaseOutcome:
        """Return a graded trial's outcome, by the majority of its repeats."""
        if trial.problem:
            return CaseOutcome(trial.case.name, None, (trial.problem,))
        return majority([self._outcome(trial, key) for key in trial.calls])

    def record(self, trials: list[Trial]) -> None:
        """Record each new reply's metrics as `eval_NAME`, apart from production's."""
        recorder, answers = recorder_in(self._plan.client), self._asker.answers
        if recorder is None:
            return
        for trial in trials:
            for key in trial.calls.keys() & answers.keys():
                outcome = self._outcome(trial, key)
                if trial.rendered and answers[key].received >= self._began:
                    metrics = metrics_of(outcome.usage, outcome.seconds, outcome.schema_failures)
                    if not (outcome.error or self._plan.is_pair(trial.case)):
                        metrics["passed"] = outcome.passed
                    receipt = Receipt(trial.rendered.scene, trial.rendered.version)
                    recorder.record(receipt, {f"eval_{name}": n for name, n in metrics.items()})

    async def _ask_judge(self, calls: dict[str, ModelCall], read: Any) -> None:
        """Send calls to a judge, and count their tokens. `read` raises for a malformed verdict."""
        await self._asker.ask(self._judges.client, calls, read)
        answers = (self._asker.answers[key] for key in calls if key in self._asker.answers)
        self.judge_usage = sum((answer.usage for answer in answers), self.judge_usage)

    def _outcome(self, trial: Trial, key: str) -> CaseOutcome:
        """Return the outcome of one reply, from its checks and the judge's verdicts."""
        answers, errors, place = self._asker.answers, self._asker.errors, (id(trial), key)
        if key in errors:
            return CaseOutcome(trial.case.name, None, error=errors[key])
        answer, found, error = answers[key], list(self._failures[place]), None
        for criterion, judged in self._judged.get(place, {}).items():
            if judged in errors:
                error = errors[judged]
            elif not (verdict := read_verdict(answers[judged].text)).passed:
                found.append(f"the judge says no to {brief(criterion)}: {verdict.reason}")
        assert trial.rendered  # since it has calls
        return CaseOutcome(
            case=trial.case.name,
            reply=answer.text,
            failures=tuple(found),
            error=error,
            model=answer.model,
            usage=answer.usage,
            seconds=answer.seconds,
            schema_failures=int(is_unfit(trial.case, trial.rendered, answer.text)),
        )


def _obvious_winner(old: CaseOutcome, new: CaseOutcome) -> Winner | None:
    """Return a pair's winner if it needs no pick: equal replies tie, and an unfit one loses."""
    if old.passed != new.passed:
        return "old" if old.passed else "new"
    return "tie" if old.reply == new.reply else None


def _failures(trial: Trial, answer: ModelAnswer) -> list[str]:
    """Return the reasons why an answer fails its case, before any judge is asked.

    A withheld reply always fails. An empty or cut reply fails `not_contains`.
    """
    cut = ["the reply was cut at max_tokens"] if answer.finish_reason == "length" else []
    if answer.withheld:
        return cut or [f"the endpoint filtered the reply ({answer.finish_reason})"]
    assert trial.rendered  # since it has calls
    found = list(failures(trial.case, trial.rendered, answer.text, answer.tool_calls))
    # What was never written cannot show that the model would have avoided a text.
    unproven = "not_contains" in trial.case.expect
    if unproven and not (found or answer.text.strip()):
        return ["the reply is empty"]
    return found + cut if found or unproven else found
