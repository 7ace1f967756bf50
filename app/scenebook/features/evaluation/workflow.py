"""Runs an evaluation from start to end, for the command, the API and the console alike."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from secrets import token_hex
from threading import Thread
from typing import TYPE_CHECKING, Any

from scenebook.default_url import has_database
from scenebook.errors import ConflictError, ScenebookError, SceneNotFoundError, some_of
from scenebook.features.candidates import Candidate, as_json, load_sides
from scenebook.features.evaluation.base_folder import base_folder
from scenebook.features.evaluation.case_files import load_cases, unread_files
from scenebook.features.evaluation.cases import Case, StoredCase
from scenebook.features.evaluation.comparison import ChangeComparison
from scenebook.features.evaluation.differences import States, served
from scenebook.features.evaluation.judge import JUDGE_SCENE, PAIR_JUDGE_SCENE, built_in_judge
from scenebook.features.evaluation.plan import Column, EvaluationPlan
from scenebook.features.evaluation.runner import (
    Trials,
    columns_of,
    file_journal,
    on_own_loop,
    prepare,
)
from scenebook.features.evaluation.running import RunSubject, StoredRun
from scenebook.features.evaluation.runs import states_of
from scenebook.features.evaluation.scores import ChangeEvaluation, Evaluation
from scenebook.features.evaluation.stored_cases import FEATURE, as_stored, read_cases
from scenebook.features.review.changes import require_scope, require_writer
from scenebook.features.review.users import User
from scenebook.files.folders import is_pack
from scenebook.files.lint import injections_of
from scenebook.llm.client import recorder_in
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.references import parse_reference, split_variant
from scenebook.prompts.variants import Where
from scenebook.runtime.registry import Registry, database_of, poller_of, unversioned_files
from scenebook.runtime.snapshot import Snapshot

if TYPE_CHECKING:
    from scenebook.context.workspace import Workspace

logger = logging.getLogger("scenebook.evaluation")

MOST_CALLS = 500  # of a run that a server makes


@dataclass(frozen=True)
class EvaluationJob:
    """What to evaluate.

    With a `change`, today's registry is compared with that change; with `against`, a `folder` is
    compared with another folder or a git reference. `refs` then limit the run to those scenes.
    Otherwise `refs` are the versions to run, the baseline first, each on all of the `models`.

    `cases` is a file, a folder or a pack; or one input that was typed; or None for the stored
    cases. `where` is for the cases that have none. `open_workspace` makes a Workspace of the folder
    `workspace`, or of its copy on the old side. With `whole_scenes`, as a pass rate needs, a
    changed scene runs all its cases.
    """

    refs: Sequence[str] = ()
    models: Sequence[str] = ()
    change: Candidate | None = None
    folder: Path | None = None
    against: str | None = None
    syntax: str | None = None
    cases: str | Case | None = None
    allow_python: bool = False
    where: Where | None = None
    judge: str | None = None
    judges_pairs: bool = False
    workspace: Path | None = None
    open_workspace: "Callable[[Path | None], Workspace | None]" = lambda _: None
    whole_scenes: bool = False
    fresh: bool = False


@dataclass(frozen=True)
class Estimate:
    """The size of a run: the `replies` to ask for, and the most `verdicts` of a judge."""

    title: str
    cases: int
    pairs: int
    replies: int
    verdicts: int
    untested: tuple[str, ...]
    notices: tuple[str, ...]

    @property
    def calls(self) -> int:
        return self.replies + self.verdicts


def run_evaluation(
    database: Registry | str | None,
    job: EvaluationJob,
    plan: EvaluationPlan,
    actor: str | None = None,
) -> tuple[Evaluation, str | None]:
    """Run an evaluation to its end. Return its result, and its run's id if it was stored.

    `database` is a Registry or a URL. It is not opened for a job that has a `folder`.
    """
    with _preparing(database, job, plan, None) as ready:
        trials = ready.trials
        run = ready.run if trials.all else None
        if run:
            run.begin(actor, is_shared=False)
            result = on_own_loop(plan, partial(run.complete, plan.progress))
        else:
            result = on_own_loop(plan, partial(trials.run, file_journal(plan), plan.progress))
    if comparison := ready.comparison:
        shared = {each.name: getattr(result, each.name) for each in fields(result)}
        changes = tuple(comparison.differences.values())
        result = ChangeEvaluation(**shared, changes=changes, untested=comparison.untested)
    return result, run.id if run else None


def estimate_evaluation(
    registry: Registry, job: EvaluationJob, plan: EvaluationPlan, user: User
) -> Estimate:
    """Render the cases that the user may see, and count the calls. No model is called."""
    require_writer(user)
    with _preparing(registry, job, plan, user) as ready:
        return ready.estimate()


def start_evaluation(
    registry: Registry, job: EvaluationJob, plan: EvaluationPlan, user: User
) -> str:
    """Start a run on a thread of its own, and return its id. `runs.read_run` follows it."""
    require_writer(user)
    with _preparing(registry, job, plan, user) as ready:
        estimate = ready.estimate()
    if not estimate.cases:
        reasons = " ".join(estimate.notices) or "Add cases to a scene that it changes."
        raise ConflictError(f"No case can test this. {reasons}")
    if estimate.calls > MOST_CALLS:
        raise ConflictError(
            f"This would make {estimate.calls:,} model calls, and a server makes at most "
            f"{MOST_CALLS}. Remove some cases, or use `scenebook eval`."
        )
    assert ready.run
    run_id = ready.run.begin(user.name, is_shared=True)
    if run_id == ready.run.id:
        Thread(target=_complete, args=(ready.run, plan), daemon=True).start()
    return run_id


def _complete(run: StoredRun, plan: EvaluationPlan) -> None:
    """Run to the end on a background thread, and log an error, which has no caller to go to."""
    try:
        on_own_loop(plan, run.complete)
    except ScenebookError:
        logger.info("Run %s stopped early. Its page says why.", run.id)
    except Exception:
        logger.exception("Run %s failed.", run.id)


@dataclass(frozen=True)
class _PreparedRun:
    """An evaluation that has only its calls left to make. Stored cases have a `run`."""

    trials: Trials
    comparison: ChangeComparison | None
    title: str
    run: StoredRun | None

    def estimate(self) -> Estimate:
        """Count the cases, and the calls that the journal cannot answer."""
        trials = self.trials
        cases = [each.case for column in trials.candidates for each in column.trials.values()]
        calls = trials.count_calls(self.run or file_journal(trials.plan))
        untested = self.comparison.untested if self.comparison else ()
        pairs = sum(map(trials.plan.is_pair, cases))
        return Estimate(self.title, len(cases), pairs, *calls, untested, trials.notices)


@contextmanager
def _preparing(
    database: Registry | str | None, job: EvaluationJob, plan: EvaluationPlan, user: User | None
) -> Iterator[_PreparedRun]:
    """Open both sides, choose the cases and render them. The files last as long as the block."""
    with ExitStack() as stack:
        notices: list[str] = []
        is_stored = not isinstance(job.cases, str)
        cases = [] if is_stored else load_cases(str(job.cases), allow_python=job.allow_python)
        records = recorder_in(plan.client) is not None
        registry = _open_registry(database, job, stack, notices, records)
        states, subject = _open_states(registry, job, stack, notices)
        if is_stored:
            cases = _stored_cases(registry, job, states, user)
        cases = [replace(c, where=job.where) if job.where and not c.where else c for c in cases]
        comparison = None
        if states:
            comparison = _compare(states, job, cases)
            cases, columns, judging = comparison.cases, comparison.columns, states.old
            notices += comparison.notices
        else:
            judging = registry.snapshot()
            cases, columns = _cases_and_columns(judging, job, cases)
            names = [] if job.models else sorted({column.scene for column in columns})
            title = " and ".join(column.name for column in columns)
            subject = RunSubject(title, names, tested={column.scene for column in columns})
        plan = _with_judges(plan, job, cases, judging, is_stored)
        trials = on_own_loop(plan, partial(prepare, columns, cases, plan))
        trials = replace(trials, notices=(*notices, *trials.notices))
        if comparison:
            subject = replace(subject, tested=comparison.tested, untested=comparison.untested)
        if isinstance(job.cases, Case):  # one input is no evidence for a change
            subject = RunSubject(f"{subject.title}, on one input", kept_days=1)
        if user:  # a run of only their own cases must not become the evidence for another's change
            require_scope(user, subject.scenes)
        run = None
        if is_stored:
            subject = replace(subject, where=poller_of(registry).where or {})
            run = StoredRun(database_of(registry, FEATURE), trials, subject, fresh=job.fresh)
        yield _PreparedRun(trials, comparison, subject.title, run)


def _open_registry(
    database: Registry | str | None,
    job: EvaluationJob,
    stack: ExitStack,
    notices: list[str],
    records: bool,
) -> Registry:
    """Return the Registry to evaluate: the job's folder, a built-in pack, or the database.

    One that is opened here closes with `stack`. `records` says that the client records metrics.
    """
    if isinstance(database, Registry):
        return database
    workspace = job.open_workspace(job.workspace)
    if job.folder:
        if job.cases is None:
            raise ScenebookError("A folder has no stored cases. Name some with --cases.")
        return stack.enter_context(unversioned_files(job.folder, job.syntax, workspace))
    if isinstance(job.cases, str) and is_pack(job.cases) and not has_database(database):
        if records:
            raise ScenebookError("There is no database here to record the results in.")
        notices.append(f"There is no database here, so this is the built-in {job.cases}.")
        return stack.enter_context(Registry.from_files(job.cases))
    return stack.enter_context(Registry(database, workspace=workspace, max_staleness=float("inf")))


def _open_states(
    registry: Registry, job: EvaluationJob, stack: ExitStack, notices: list[str]
) -> tuple[States | None, RunSubject]:
    """Return the two states that a job compares, and the subject of its run.

    The states are None if the job runs named versions, and not a change.
    """
    if job.change is not None:
        sides = load_sides(registry, job.change)
        if not sides.names:
            raise ConflictError("This changes nothing that is served, so there is nothing to test.")
        return states_of(sides), RunSubject(sides.title, sides.moved, change=as_json(job.change))
    if not (job.folder and job.against):
        return None, RunSubject("")
    other = stack.enter_context(base_folder(job.folder, job.against, job.workspace))
    if other.warning:
        notices.append(other.warning)
    workspace = job.open_workspace(other.workspace or job.workspace)
    old = stack.enter_context(unversioned_files(other.path, job.syntax, workspace)).snapshot()
    states = States(
        old,
        registry.snapshot(),
        job.against,
        has_own_files=other.workspace is not None,
        is_own=other.is_own,
    )
    return states, RunSubject(job.against)


def _stored_cases(
    registry: Registry, job: EvaluationJob, states: States | None, user: User | None
) -> list[Case]:
    """Return the job's typed input, or else the stored cases of the scenes that it reaches."""
    if isinstance(job.cases, StoredCase):  # filled from a call
        return [job.cases]
    if isinstance(job.cases, Case):
        return [as_stored(job.cases, token_hex(8))]
    named = [parse_reference(ref).scene for ref in job.refs] or None
    cases: list[Case] = [*read_cases(registry, states.names if states else named, user)]
    if not (cases or states):
        raise ScenebookError(
            f"There are no stored cases{f' for {some_of(named)}' if named else ''}. Add some in "
            "the Cases tab or with `scenebook cases`, or give `eval` a file with --cases."
        )
    return cases


def _compare(states: States, job: EvaluationJob, cases: list[Case]) -> ChangeComparison:
    """Choose the cases for a change. Raises if a mistake would let the change pass untested."""
    whole_scenes = job.whole_scenes or isinstance(job.cases, Case)
    comparison = ChangeComparison(states, cases, job.refs, whole_scenes=whole_scenes)
    if job.against and job.workspace is None:
        _refuse_unread_workspace(states.new, cases, job.refs)
    if states.is_own and not comparison.differences:
        raise ScenebookError(
            f"{job.against} is {str(job.folder)!r} as it stands, so comparing them shows nothing. "
            "Give --against the branch to merge into, or the commit before."
        )
    unread = unread_files(job.cases) if isinstance(job.cases, str) else {}
    with_cases = {case.scene for case in cases}
    for scene in comparison.differences:
        for name in (scene, split_variant(scene)[0]):
            if name in unread and name not in with_cases:
                raise ScenebookError(
                    f"{scene} has changed, and {str(unread[name])!r} is not read as its cases. "
                    "Save it as .yaml, .jsonl or .csv, or move it out of the folder."
                )
    return comparison


def _refuse_unread_workspace(snapshot: Snapshot, cases: list[Case], only: Sequence[str]) -> None:
    """Raise if a case's prompt has a `#file`, since a change to that file would go unseen."""
    wanted = {snapshot.get(ref).scene for ref in only}
    for case in cases:
        for ref in [case.scene] if case.scene else only:
            prompt = served(snapshot, ref, case.where)
            if prompt is None or (wanted and snapshot.get(ref).scene not in wanted):
                continue
            if any(tag.kind == "file" for tag in injections_of(linked_of(prompt))):
                raise ScenebookError(
                    f"{prompt.scene} reads files, which may have changed too. Give --workspace, "
                    "the folder that its `#file` tags read."
                )


def _cases_and_columns(
    snapshot: Snapshot, job: EvaluationJob, cases: list[Case]
) -> tuple[list[Case], list[Column]]:
    """Return the cases under their scenes' own names, and a column for each version and model."""
    scenes = {alias: info.scene for info in snapshot.scenes() for alias in info.aliases}
    cases = [replace(c, scene=scenes[c.scene]) if c.scene in scenes else c for c in cases]
    refs = job.refs or _scenes_of(cases, job, snapshot)
    columns = columns_of([snapshot.get(ref) for ref in refs], snapshot)
    for ref, column in zip(refs, columns, strict=True):
        if not parse_reference(ref).is_exact and not parse_reference(ref).printed_version:
            column.choose = partial(snapshot.get, ref)  # a label chooses among its own variants
    if job.cases is None:  # a variant's stored cases are its base's, with its selector
        cases += _cases_of_variants(list(cases), {column.scene for column in columns})
    if job.models:
        columns = [
            replace(column, name=f"{column.name} on {model}", model=model, trials={})
            for column in columns
            for model in job.models
        ]
    return cases, columns


def _cases_of_variants(cases: list[Case], scenes: set[str]) -> Iterator[Case]:
    """Yield, for each variant among the scenes, a copy of its base's cases that it could serve.

    A case is left out if its `where` gives another value than the variant's selector.
    """
    for scene in sorted(scenes):
        base, selector = split_variant(scene)
        for case in (case for case in cases if selector and case.scene == base):
            if all(str(case.where.get(key, value)) == value for key, value in selector.items()):
                yield replace(case, scene=scene)


def _scenes_of(cases: list[Case], job: EvaluationJob, snapshot: Snapshot) -> list[str]:
    """Return the scenes that the cases name. Raises if there are none, or a pack is not seeded."""
    scenes = [scene for scene in dict.fromkeys(case.scene for case in cases) if scene]
    if not scenes:
        raise ScenebookError("The cases name no scene, so give one: scenebook eval REF.")
    if isinstance(job.cases, str) and is_pack(job.cases):
        try:
            for scene in scenes:
                snapshot.get(scene)
        except SceneNotFoundError as error:
            raise ScenebookError(f"{error} To add the pack: scenebook seed {job.cases}") from None
    return scenes


def _with_judges(
    plan: EvaluationPlan, job: EvaluationJob, cases: list[Case], old: Snapshot, is_stored: bool
) -> EvaluationPlan:
    """Return the plan with the judges that the cases need, and pairs turned on if they apply.

    The judges are the old side's, so that a change cannot pass by weakening its own.
    """
    judges: dict[str, Any] = {}
    if any("judge" in case.expect for case in cases):
        judges["judge"] = old.get(job.judge) if job.judge else _judge(old, JUDGE_SCENE)
    if job.judges_pairs:
        judges["pair_judge"] = _judge(old, PAIR_JUDGE_SCENE)
    return replace(plan, makes_pairs=is_stored or job.judges_pairs, **judges)


def _judge(snapshot: Snapshot, scene: str) -> Prompt:
    """Return the registry's own judge scene, or else the built-in one."""
    try:
        return snapshot.get(scene)
    except SceneNotFoundError:
        return built_in_judge(scene)
