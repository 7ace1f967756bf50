"""Runs cases on versions, and compares each version with its baseline."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenebook.errors import ScenebookError, did_you_mean, quoted
from scenebook.features.evaluation.asking import Asker, Progress, request_key
from scenebook.features.evaluation.cases import Case, check_applies, values
from scenebook.features.evaluation.grading import Grader
from scenebook.features.evaluation.journal import Journal
from scenebook.features.evaluation.plan import Column, Plan, Trial
from scenebook.features.evaluation.scores import Evaluation, Outcome, Score
from scenebook.llm.client import Client, prepare_call, transport_of
from scenebook.prompts.prompt import Prompt, uncounted
from scenebook.runtime.snapshot import Snapshot, source_of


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
    """Run each prompt on its cases, and compare it with the first that ran the same ones.

    Each case is asked `repeats` times, and passes if most replies do; nothing is re-asked. Replies
    are kept in the `journal` file, to resume from. `progress` gets the numbers done and in all.
    `judge` checks use that prompt and `judge_client`: by default, `pack:judge` and `client`.
    A case with a `where` needs the `snapshot` that the prompts came from, to choose variants in.
    """
    plan = Plan(client, concurrency, journal, progress, repeats, judge, judge_client)
    return run(columns_of(prompts, snapshot), cases, plan)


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
    plan = Plan(client, concurrency, journal, progress, repeats, judge, judge_client)
    return await _arun(columns_of(prompts, snapshot), cases, plan)


def columns_of(prompts: Sequence[Prompt], snapshot: Snapshot | None) -> list[Column]:
    if not prompts or not all(isinstance(prompt, Prompt) for prompt in prompts):
        raise ScenebookError("Give one or more prompts to evaluate, each from Registry.get(ref).")
    columns = [Column(prompt, prompt.ref, prompt.scene) for prompt in prompts]
    if snapshot is None:
        return columns
    for column in columns:
        entry = source_of(snapshot).entry(column.scene)
        is_active = entry and entry.active and entry.active.ref == column.prompt.ref
        column.choose = partial(snapshot.get, column.scene if is_active else column.prompt.ref)
    return columns


def _prompt_for(column: Column, case: Case) -> Prompt:
    if not case.where:
        return column.prompt
    if column.choose is None:
        raise ScenebookError("It has a `where`, so pass snapshot=, to choose variants in.")
    return column.choose(where=case.where)


def run(columns: list[Column], cases: Sequence[Case], plan: Plan) -> Evaluation:
    async def on_own_loop() -> Evaluation:
        try:
            return await _arun(columns, cases, plan)
        finally:
            for client in filter(None, (plan.client, plan.judge_client)):
                await transport_of(client).release_loop()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise ScenebookError("An event loop is running here. Use `await aevaluate(...)`.")
    return asyncio.run(on_own_loop())


async def _arun(columns: list[Column], cases: Sequence[Case], plan: Plan) -> Evaluation:
    if plan.concurrency < 1 or plan.repeats < 1:
        raise ScenebookError("The concurrency and the repeats must be at least 1.")
    # Everything is rendered first, so that a bad case costs nothing.
    notices = [notice for column in columns for notice in await _prepare(column, cases, plan)]
    _refuse_self_comparison(columns)
    notices += _notices(columns, cases)
    # Case by case, so that a slow minute at the endpoint weighs on every version alike.
    trials = [c.trials[n] for n in range(len(cases)) for c in columns if n in c.trials]
    asker = Asker(
        Journal(None if plan.journal is None else Path(plan.journal)),
        plan.concurrency,
        plan.progress,
    )
    grader = Grader(asker, plan)
    for trial in trials:
        await grader.judging_calls(trial, "")
    await asker.ask(plan.client, {key: call for t in trials for key, call in t.calls.items()})
    await grader.grade(trials)
    grader.record(trials)
    outcomes = [{n: grader.outcome(t) for n, t in column.trials.items()} for column in columns]
    return Evaluation(
        _scores(columns, outcomes),
        asker.resumed,
        tuple(notices),
        judge=grader.judge,
        judge_usage=grader.judge_usage,
    )


async def _prepare(column: Column, cases: Sequence[Case], plan: Plan) -> list[str]:
    """Fills in the column's trials, and says which cases it sits out."""
    notices = []
    for number, case in enumerate(cases):
        if case.scene not in (None, column.scene):
            continue
        try:
            prompt = _prompt_for(column, case)
            rendered = await uncounted(prompt).arender(**values(case, prompt))
            check_applies(case, rendered)
            calls = [
                prepare_call(plan.client, rendered, case.messages) for _ in range(plan.repeats)
            ]
        except ScenebookError as error:
            if not column.outgoing:
                raise ScenebookError(f"Case {case.name!r}: {error}") from error
            notices.append(f"{column.name} cannot run {case.name!r}, so it must pass now. {error}")
            continue
        keyed = {request_key(plan.client, call, case.name, n): call for n, call in enumerate(calls)}
        column.trials[number] = Trial(case, rendered, keyed)
    if not (column.trials or column.outgoing):
        scenes = list(dict.fromkeys(case.scene for case in cases if case.scene))
        raise ScenebookError(
            f"No case is for scene {column.scene!r}. Those given are for "
            f"{quoted(scenes) or 'nothing'}; a case with no `scene` is for every one."
        )
    return notices


def _refuse_self_comparison(columns: list[Column]) -> None:
    seen: dict[object, Column] = {}
    for column in columns:
        requests = tuple(key for trial in column.trials.values() for key in trial.calls)
        first = seen.setdefault((column.scene, column.prompt.digest, requests), column)
        if first is not column:
            raise ScenebookError(
                f"{column.name} is the same prompt as {first.name}, so comparing them shows "
                "nothing. To test a change to a scene that it includes, use "
                "`scenebook eval --folder FOLDER --against GIT_REF`."
            )


def _scores(columns: list[Column], outcomes: list[dict[int, Outcome]]) -> tuple[Score, ...]:
    scores: list[Score] = []
    for number, (column, own) in enumerate(zip(columns, outcomes, strict=True)):
        score = Score(column.name, column.prompt.digest, tuple(own.values()))
        if number and columns[number - 1].outgoing:
            first: int | None = number - 1
        else:
            first = next((n for n in range(number) if outcomes[n].keys() & own.keys()), None)
        if first is not None:
            # A case that an outgoing version sat out is held against its successor if it fails.
            absent = Outcome("", None, error=None if columns[first].outgoing else "not run")
            pairs = ((outcomes[first].get(n, absent), new) for n, new in own.items())
            flipped = [
                new
                for old, new in pairs
                if old.passed != new.passed and not (old.error or new.error)
            ]
            score = replace(
                score,
                baseline=scores[first].ref,
                regressions=tuple(each.case for each in flipped if not each.passed),
                fixes=tuple(each.case for each in flipped if each.passed),
            )
            scores[first] = replace(scores[first], candidate=scores[first].baseline is not None)
        scores.append(score)
    return tuple(score for score in scores if score.outcomes)


def _notices(columns: list[Column], cases: Sequence[Case]) -> Iterator[str]:
    trials = [trial for column in columns for trial in column.trials.values()]
    ran = {number for column in columns for number in column.trials}
    if others := [case.scene for number, case in enumerate(cases) if number not in ran]:
        scenes = quoted(dict.fromkeys(others))
        yield f"Left out {len(others)} of {len(cases)} cases, which are for {scenes}."
    used = {name for column in columns for name in column.prompt.variables}
    # A Python check is given the variables, and may be their only reader.
    given = (t.case.variables for t in trials if "python" not in t.case.expect)
    filled = {name for variables in given for name in variables}
    for name in sorted(filled - used):
        if name.lower().startswith("expect"):
            raise ScenebookError(
                f"{name!r} is read as a variable, which no version uses, and so checks nothing. "
                "Put it under `expect`; in CSV, name its column like expect.equals.PATH."
            )
        for meant in (each for each in sorted(used - filled) if each.lower() == name.lower()):
            raise ScenebookError(
                f"No version uses the variable {name!r}, and no case gives {meant!r}. Letter "
                f"case counts, so write {meant!r}."
            )
        yield f"No version uses the variable {name!r}.{did_you_mean(name, used)}"
    yield from dict.fromkeys(notice for trial in trials for notice in trial.rendered.notices)
