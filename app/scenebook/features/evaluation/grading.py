"""Decides whether each reply passes its case."""

import time

from scenebook.features.evaluation.asking import Asker, request_key
from scenebook.features.evaluation.cases import criteria, failures, is_unfit
from scenebook.features.evaluation.journal import Answer
from scenebook.features.evaluation.judge import built_in_judge, judging_call, read_verdict
from scenebook.features.evaluation.plan import Plan, Trial
from scenebook.features.evaluation.scores import Outcome, majority
from scenebook.llm.call import Call
from scenebook.llm.client import recorder_in
from scenebook.llm.reply import Usage, metrics_of
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.receipts import Receipt
from scenebook.prompts.schemas import brief


class Grader:
    """Holds each reply to its case's checks, and then to the judge."""

    def __init__(self, asker: Asker, plan: Plan) -> None:
        self.judge: Prompt | None = None
        self.judge_usage = Usage()
        self._asker = asker
        self._began = time.time()
        self._plan = plan
        self._client = plan.judge_client or plan.client
        self._failures: dict[tuple[int, str], list[str]] = {}
        self._judged: dict[tuple[int, str], dict[str, str]] = {}

    async def judging_calls(self, trial: Trial, reply: str) -> dict[str, Call]:
        """By criterion."""
        calls = {}
        conversation = next(iter(trial.calls.values())).body["messages"]
        for criterion in criteria(trial.case):
            self.judge = judge = self.judge or self._plan.judge or built_in_judge()
            calls[criterion] = await judging_call(
                judge, self._client, criterion, conversation, reply
            )
        return calls

    async def grade(self, trials: list[Trial]) -> None:
        calls = {}
        for trial in trials:
            for key in trial.calls.keys() & self._asker.answers.keys():
                answer, place = self._asker.answers[key], (id(trial), key)
                self._failures[place] = _failures(trial, answer)
                if not self._failures[place]:  # a reply that has failed is not worth a verdict
                    for criterion, call in (await self.judging_calls(trial, answer.text)).items():
                        calls[verdict := request_key(self._client, call)] = call
                        self._judged.setdefault(place, {})[criterion] = verdict
        await self._asker.ask(self._client, calls, read_verdict)
        answers = (self._asker.answers[key] for key in calls if key in self._asker.answers)
        self.judge_usage = sum((answer.usage for answer in answers), Usage())

    def outcome(self, trial: Trial) -> Outcome:
        return majority([self._outcome(trial, key) for key in trial.calls])

    def record(self, trials: list[Trial]) -> None:
        """Under names of their own, apart from production's. Resumed replies are not new."""
        recorder, answers = recorder_in(self._plan.client), self._asker.answers
        if recorder is None:
            return
        for trial in trials:
            for key in trial.calls.keys() & answers.keys():
                outcome = self._outcome(trial, key)
                if answers[key].received >= self._began:
                    metrics = metrics_of(outcome.usage, outcome.seconds, outcome.schema_failures)
                    metrics |= {} if outcome.error else {"passed": outcome.passed}
                    receipt = Receipt(trial.rendered.scene, trial.rendered.version)
                    recorder.record(receipt, {f"eval_{name}": n for name, n in metrics.items()})

    def _outcome(self, trial: Trial, key: str) -> Outcome:
        answers, errors, place = self._asker.answers, self._asker.errors, (id(trial), key)
        if key in errors:
            return Outcome(trial.case.name, None, error=errors[key])
        answer, found, error = answers[key], list(self._failures[place]), None
        for criterion, judged in self._judged.get(place, {}).items():
            if judged in errors:
                error = errors[judged]
            elif not (verdict := read_verdict(answers[judged].text)).passed:
                found.append(f"the judge says no to {brief(criterion)}: {verdict.reason}")
        return Outcome(
            *(trial.case.name, answer.text, tuple(found), error),
            *(answer.model, answer.usage, answer.seconds),
            schema_failures=int(is_unfit(trial.case, trial.rendered, answer.text)),
        )


def _failures(trial: Trial, answer: Answer) -> list[str]:
    cut = ["the reply was cut at max_tokens"] if answer.finish_reason == "length" else []
    if answer.withheld:
        return cut or [f"the endpoint filtered the reply ({answer.finish_reason})"]
    found = list(failures(trial.case, trial.rendered, answer.text))
    # What was never written cannot show that the model would have avoided a text.
    unproven = "not_contains" in trial.case.expect
    if unproven and not (found or answer.text.strip()):
        return ["the reply is empty"]
    return found + cut if found or unproven else found
