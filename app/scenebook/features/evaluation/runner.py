"""Runs cases on versions, and compares each version with its baseline."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from scenebook.errors import ScenebookError, did_you_mean, quoted
from scenebook.features.evaluation.asking import Asker, Progress, request_key
from scenebook.features.evaluation.cases import (
    Case,
    StoredCase,
    check_applies,
    check_variable_names,
    criteria,
    values,
)
from scenebook.features.evaluation.grading import Grader, Judges
from scenebook.features.evaluation.journal import FileJournal, Journal
from scenebook.features.evaluation.plan import Column, EvaluationPlan, Trial
from scenebook.features.evaluation.scores import CaseResult, Evaluation, Score, Verdict
from scenebook.llm.client import Client, prepare_call, settings_of, transport_of, with_settings
from scenebook.prompts.prompt import Prompt, linked_of, uncounted
from scenebook.prompts.setting_names import meaning_of, model_name
from scenebook.runtime.snapshot import Snapshot, with_active

T = TypeVar("T")


def evaluate(
    prompts: Sequence[Prompt],
    cases: Sequence[Case],
    client: Client,
    *,
    concurrency: int = 4,
    journal: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    repeats: int = 1,
    judge: Prompt | None = None,
    judge_client: Client | None = None,
    snapshot: Snapshot | None = None,
) -> Evaluation:
    """Run each prompt on its cases, and compare it with the first prompt that ran the same ones.

    Args:
        prompts: The versions to run, each from `Registry.get`, with the baseline first.
        cases: The cases, as from `load_cases`.
        client: The client that calls the model.
        concurrency: How many calls are made at once.
        journal: A file that keeps each reply, so that a stopped run can resume.
        progress: A function that is given the number of calls done, and the number in all.
        repeats: How often each case is asked. It passes if most replies do. Nothing is re-asked.
        judge: The prompt for `judge` checks. By default, the one in `pack:judge`.
        judge_client: The client that calls the judge. By default, `client`.
        snapshot: The snapshot that the prompts came from. A case with a `where` needs it, to choose
            variants in.

    Raises:
        ScenebookError: A case cannot be rendered or would check nothing. No call has been made.
        ModelError: The endpoint refused the key or the model, or kept failing.
    """
    plan = EvaluationPlan(client, concurrency, journal, progress, repeats, judge, judge_client)
    return on_own_loop(plan, lambda: _evaluate(columns_of(prompts, snapshot), cases, plan))


async def aevaluate(
    prompts: Sequence[Prompt],
    cases: Sequence[Case],
    client: Client,
    *,
    concurrency: int = 4,
    journal: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    repeats: int = 1,
    judge: Prompt | None = None,
    judge_client: Client | None = None,
    snapshot: Snapshot | None = None,
) -> Evaluation:
    """The async form of `evaluate`."""
    plan = EvaluationPlan(client, concurrency, journal, progress, repeats, judge, judge_client)
    return await _evaluate(columns_of(prompts, snapshot), cases, plan)


async def _evaluate(
    columns: list[Column], cases: Sequence[Case], plan: EvaluationPlan
) -> Evaluation:
    trials = await prepare(columns, cases, plan)
    return await trials.run(file_journal(plan), plan.progress)


def file_journal(plan: EvaluationPlan) -> FileJournal:
    """Return the plan's journal, which is only in memory if the plan names no file."""
    return FileJournal(None if plan.journal is None else Path(plan.journal))


def columns_of(prompts: Sequence[Prompt], snapshot: Snapshot | None) -> list[Column]:
    """Return a column for each prompt. A case's `where` chooses as if that prompt were active."""
    if not prompts or not all(isinstance(prompt, Prompt) for prompt in prompts):
        raise ScenebookError("Give one or more prompts to evaluate, each from Registry.get(ref).")
    columns = [Column(prompt, prompt.ref, prompt.scene) for prompt in prompts]
    for column in columns:
        if snapshot:
            state = with_active(snapshot, linked_of(column.prompt).own)
            column.choose = partial(state.get, column.scene)
    return columns


def on_own_loop(plan: EvaluationPlan, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run part of an evaluation from sync code, and release the connections that it opened."""

    async def run() -> T:
        try:
            return await work()
        finally:
            for client in filter(None, (plan.client, plan.judge_client)):
                await transport_of(client).release_loop()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise ScenebookError("An event loop is running here. Use `await aevaluate(...)`.")
    return asyncio.run(run())


@dataclass(frozen=True)
class Trials:
    """An evaluation whose cases are all rendered, and whose calls are ready to be sent.

    `baselines` has the column that each column is compared with.
    """

    columns: list[Column]
    baselines: dict[Column, Column]
    plan: EvaluationPlan
    judges: Judges
    notices: tuple[str, ...]

    @property
    def all(self) -> list[Trial]:
        """Every trial, case by case, so that a slow minute weighs on every version alike."""
        numbered = (each for column in self.columns for each in column.trials.items())
        return [trial for _, trial in sorted(numbered, key=lambda each: each[0])]

    @property
    def candidates(self) -> list[Column]:
        """The columns that are being judged: all but those that serve only as a baseline."""
        baselines = set(self.baselines.values())
        shown = (each for each in self.columns if not each.outgoing)
        return [each for each in shown if each in self.baselines or each not in baselines]

    def count_calls(self, journal: Journal) -> tuple[int, int]:
        """Return the number of replies to ask for, and the most verdicts that may follow."""
        keys = {key: trial for trial in self.all for key in trial.calls}
        verdicts = sum(len(criteria(trial.case)) for trial in keys.values())
        if self.plan.pair_judge:
            verdicts += 2 * len(self._pairs())
        return len(keys) - len(journal.find(keys)), verdicts

    async def run(self, journal: Journal, progress: Progress | None) -> Evaluation:
        """Send the calls that the journal cannot answer, grade the replies, and score them."""
        plan, trials = self.plan, self.all
        asker = Asker(journal, plan.concurrency, progress)
        grader = Grader(asker, plan, self.judges)
        calls = {key: call for trial in trials for key, call in trial.calls.items()}
        await asker.ask(plan.client, calls)
        await grader.grade(trials)
        await grader.compare(self._pairs())
        grader.record(trials)
        results = {
            column: [self._result(column, number, grader) for number in column.trials]
            for column in self.candidates
        }
        scores = (self._score(column, results.get(column), grader) for column in self.columns)
        return Evaluation(
            tuple(score for score in scores if score.outcomes),
            asker.resumed,
            self.notices,
            judge=self.judges.used or plan.pair_judge,
            judge_usage=grader.judge_usage,
            results=tuple(result for own in results.values() for result in own),
        )

    def _pairs(self) -> list[tuple[Trial, Trial]]:
        """Return the old and the new trial of each case whose replies are to be compared."""
        return [
            (baseline.trials[number], trial)
            for column, baseline in self.baselines.items()
            for number, trial in column.trials.items()
            if self.plan.is_pair(trial.case) and trial.calls and number in baseline.trials
        ]

    def _result(self, column: Column, number: int, grader: Grader) -> CaseResult:
        """Return one case's verdict in a column, with its outcome there and in the baseline.

        A case with checks is `passed` or `failed`, or else `fixed` or `regressed` if the baseline
        did otherwise. One without checks is a `pair`, or a `reply` if the baseline did not run it.
        Any case is `broken` if only the baseline renders it, and `no reply` if a call failed.
        """
        trial, baseline = column.trials[number], self.baselines.get(column)
        earlier = baseline.trials.get(number) if baseline else None
        old, new = grader.outcome(earlier) if earlier else None, grader.outcome(trial)
        name = baseline.name if baseline else None
        result = partial(CaseResult, trial.case, column.name, name)
        verdict: Verdict
        if trial.problem:
            verdict = "broken" if earlier and not earlier.problem else "failed"
        elif new.error or (old and old.error):
            verdict = "no reply"
        elif self.plan.is_pair(trial.case):
            if earlier is None:
                return result("reply", None, new)
            winner, is_judged, error = grader.pick(earlier, trial)
            if error:
                return result("no reply", old, replace(new, error=error))
            return result("pair", old, new, winner, "judge" if is_judged else None)
        elif new.passed:
            verdict = "fixed" if old and not old.passed else "passed"
        else:
            # If the old side of a change could not run a case, failing it now is a regression.
            passed_before = old.passed if old else bool(baseline and baseline.outgoing)
            verdict = "regressed" if passed_before else "failed"
        return result(verdict, old, new)

    def _score(self, column: Column, results: list[CaseResult] | None, grader: Grader) -> Score:
        """Return a column's score on the cases that have checks.

        `results` is None for a column that serves only as a baseline.
        """
        checked = (each for each in column.trials.values() if not self.plan.is_pair(each.case))
        own = [each for each in results or () if not self.plan.is_pair(each.case)]
        baseline = self.baselines.get(column)
        return Score(
            column.name,
            column.prompt.digest,
            tuple(map(grader.outcome, checked)),
            baseline.name if baseline else None,
            tuple(each.case.name for each in own if each.verdict in ("regressed", "broken")),
            tuple(each.case.name for each in own if each.verdict == "fixed"),
            candidate=results is not None,
        )


async def prepare(columns: list[Column], cases: Sequence[Case], plan: EvaluationPlan) -> Trials:
    """Render every case in every column, and return the trials, ready to be sent.

    No model is called, so a bad case or a bad judge costs nothing.
    """
    if plan.concurrency < 1 or plan.repeats < 1:
        raise ScenebookError("The concurrency and the repeats must be at least 1.")
    notices: list[str] = []
    for column in columns:
        await _add_trials(column, cases, plan, notices)
    baselines = _baselines(columns)
    for column in columns:
        _drop_unrendered(column, baselines.get(column), notices)
    if columns and not any(column.trials for column in columns):
        raise ScenebookError(f"No case can be run. {notices[-1]}")
    versions = [column for column in columns if column.numbers is None]
    _refuse_self_comparison(versions, plan)
    notices += _notices(columns, cases)
    judges = Judges(plan)
    for trial in (trial for column in columns for trial in column.trials.values() if trial.calls):
        await judges.criterion_calls(trial, "")
        if plan.is_pair(trial.case):
            await judges.pair_calls(trial, "", "")
    return Trials(columns, baselines, plan, judges, tuple(dict.fromkeys(notices)))


async def _add_trials(
    column: Column, cases: Sequence[Case], plan: EvaluationPlan, notices: list[str]
) -> None:
    """Render a column's cases, and put each with its unsent calls in `column.trials`.

    A case that cannot be rendered raises. But on the old side of a change, or if the plan makes
    pairs, its trial holds the problem instead.
    """
    for number in range(len(cases)) if column.numbers is None else sorted(column.numbers):
        if (case := cases[number]).scene not in (None, column.scene):
            continue
        try:
            prompt = prompt_for(column, case)
            rendered = await uncounted(prompt).arender(**values(case, prompt))
            if not plan.is_pair(case):
                check_applies(case, rendered)
            client = _client_for(column, case, prompt, plan.client, notices)
            own, given = model_name(prompt.model), settings_of(client).get("model")
            if plan.makes_pairs and own and given and own != given and not column.model:
                notices.append(f"{column.scene} names the model {own}, and runs here on {given}.")
            repeats = 1 if plan.is_pair(case) else plan.repeats
            calls = [prepare_call(client, rendered, case.messages) for _ in range(repeats)]
        except ScenebookError as error:
            if not (column.outgoing or plan.makes_pairs):
                raise ScenebookError(f"Case {case.name!r}: {error}") from error
            column.trials[number] = Trial(case, None, {}, str(error))
            continue
        keyed = {
            request_key(client, call, case, case.name, repeat): call
            for repeat, call in enumerate(calls)
        }
        column.trials[number] = Trial(case, rendered, keyed)
    if not column.trials:
        scenes = list(dict.fromkeys(case.scene for case in cases if case.scene))
        raise ScenebookError(
            f"No case is for scene {column.scene!r}. Those given are for "
            f"{quoted(scenes) or 'nothing'}; a case with no `scene` is for every one."
        )


def prompt_for(column: Column, case: Case) -> Prompt:
    """Return the prompt that a caller with the case's `where` gets."""
    if not case.where and column.numbers is None:
        return column.prompt
    if column.choose is None:
        raise ScenebookError("It has a `where`, so pass snapshot=, to choose variants in.")
    return column.choose(where=case.where or None)


def _client_for(
    column: Column, case: Case, prompt: Prompt, client: Client, notices: list[str]
) -> Client:
    """Return the client for a trial, without any setting that would hide the change.

    If the change moves a scene to another model, for example, `--model` is dropped with a notice.
    """
    given = settings_of(client)
    if column.model:
        return with_settings(client, {**given, "model": column.model})
    try:
        other = prompt_for(column.counterpart, case) if column.counterpart else prompt
    except ScenebookError:
        return client
    changed = _changed_settings(prompt, other)
    if not any(meaning_of(key) == "model" for key in prompt.model):
        changed -= {"model"}  # it needs one to run on
    hiding = [key for key in given if meaning_of(key) in changed]
    notices += (
        f"The change sets `{key}` of {column.scene}, so each side runs with its own, and not with "
        f"{given[key]!r}."
        for key in hiding
    )
    return with_settings(client, {key: given[key] for key in given if key not in hiding})


def _changed_settings(prompt: Prompt, other: Prompt) -> set[str]:
    """Return the model settings that differ between two prompts, by their common names."""
    own, others = ({meaning_of(k): v for k, v in each.model.items()} for each in (prompt, other))
    return {key for key in own.keys() | others.keys() if own.get(key) != others.get(key)}


def _baselines(columns: list[Column]) -> dict[Column, Column]:
    """Return each column's baseline: its old side, or the first column with a case in common."""
    found = {}
    for place, column in enumerate(columns):
        earlier = (each for each in columns[:place] if each.trials.keys() & column.trials.keys())
        baseline = column.counterpart or next(earlier, None)
        if baseline and not column.outgoing:
            found[column] = baseline
    return found


def _drop_unrendered(column: Column, baseline: Column | None, notices: list[str]) -> None:
    """Drop a column's trials that could not be rendered, with a notice for each.

    The old side of a change drops them all. In any other column a trial stays, and fails, if the
    case has checks or the baseline renders it.
    """
    for number, trial in list(column.trials.items()):
        counts = bool(trial.case.expect) or (baseline is not None and number in baseline.trials)
        if trial.problem and (column.outgoing or not counts):
            del column.trials[number]
            must_pass = ", so it must pass now" if column.outgoing and trial.case.expect else ""
            notices.append(
                f"{column.name} cannot run {trial.case.name!r}{must_pass}. {trial.problem}"
            )


def _refuse_self_comparison(columns: list[Column], plan: EvaluationPlan) -> None:
    """Raise if two columns send the same requests because of one prompt or an overriding option."""
    seen: dict[object, Column] = {}
    for column in (column for column in columns if column.trials):
        requests = tuple(key for trial in column.trials.values() for key in trial.calls)
        first = seen.setdefault((column.scene, requests), column)
        if first is column:
            continue
        if first.prompt.digest == column.prompt.digest:
            raise ScenebookError(
                f"{column.name} is the same prompt as {first.name}, so comparing them shows "
                "nothing. To test a change to a scene that it includes, use "
                "`scenebook eval --change REF`."
            )
        changed = _changed_settings(first.prompt, column.prompt)
        if hiding := [key for key in settings_of(plan.client) if meaning_of(key) in changed]:
            raise ScenebookError(
                f"{column.name} and {first.name} differ in {quoted(hiding, ' and ')}, which this "
                "run sets for both, so comparing them shows nothing. Leave that option out."
            )


def _notices(columns: list[Column], cases: Sequence[Case]) -> Iterator[str]:
    """Yield warnings about cases left out, unused variables and the renders themselves.

    Raises for an unused variable that looks like a mistake.
    """
    trials = [trial for column in columns for trial in column.trials.values()]
    scenes_run = {None, *(column.scene for column in columns)}
    if others := [case.scene for case in cases if case.scene not in scenes_run]:
        scenes = quoted(dict.fromkeys(others))
        yield f"Left out {len(others)} of {len(cases)} cases, which are for {scenes}."
    used = {name for column in columns for name in column.prompt.variables}
    for column in columns:
        for trial in (each for each in column.trials.values() if each.case.where and each.calls):
            used.update(prompt_for(column, trial.case).variables)
    # An application may pass anything, so a call's values are not typing mistakes.
    cases_run = [trial.case for trial in trials]
    from_calls = (case for case in cases_run if isinstance(case, StoredCase) and case.call)
    copied = {name for case in from_calls for name in case.variables}
    # A Python check is given the variables, and may be their only reader.
    given = (case.variables for case in cases_run if "python" not in case.expect)
    filled = {name for variables in given for name in variables}
    check_variable_names(filled - copied, used)
    for name in sorted(filled - used - copied):
        yield f"No version uses the variable {name!r}.{did_you_mean(name, used)}"
    for trial in trials:
        if trial.rendered:
            yield from trial.rendered.notices
