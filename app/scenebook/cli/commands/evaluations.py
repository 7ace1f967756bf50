"""eval: cases on versions, or on the scene files that a branch changes."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import model_options, output
from scenebook.cli.common import (
    DatabaseOption,
    JsonOption,
    SyntaxOption,
    WhereOption,
    example,
    open_registry,
)
from scenebook.cli.workspace import AllowOption, WorkspaceOption, YesOption, workspace_from
from scenebook.errors import ScenebookError, SceneNotFoundError
from scenebook.prompts.variants import parse_where
from scenebook.store.db.default_url import has_database

if TYPE_CHECKING:
    from scenebook import Prompt, Snapshot
    from scenebook.llm import Case

commands = typer.Typer()


def _rate(written: str) -> float:
    from decimal import Decimal

    with suppress(ArithmeticError):
        number = Decimal(written.strip().removesuffix("%"))
        rate = number / 100 if "%" in written or number > 1 else number
        if 0 <= rate <= 1:
            return float(rate)
    raise typer.BadParameter("write a share such as 0.9 or 90%.")


def _option(name: str, metavar: str | None, help: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, **more)


@commands.command(
    "eval",
    epilog=example(
        "scenebook eval greet greet@latest --cases cases.yaml --no-regressions",
        "scenebook eval --folder prompts --against origin/main --cases cases --no-regressions",
        "scenebook eval --cases pack:conversation --provider ollama --model qwen3:8b",
    ),
)
def evaluate(
    source: Annotated[
        str, _option("--cases", "PATH", "YAML, JSON Lines, CSV, a folder of them, or pack:NAME.")
    ],
    refs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="REF",
            help="The baseline first. By default, the scenes that the cases name.",
            show_default=False,
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        _option(
            "--folder", "FOLDER", "Use these files, and no database.", exists=True, file_okay=False
        ),
    ] = None,
    against: Annotated[
        str | None,
        _option("--against", "GIT_REF|FOLDER", "Run only what differs from this, on both sides."),
    ] = None,
    min_pass: Annotated[
        float | None,
        _option("--min-pass", "RATE", "Exit 1 if a candidate passes less: 90%.", parser=_rate),
    ] = None,
    no_regressions: Annotated[
        bool, _option("--no-regressions", None, "Exit 1 if a case that the baseline passes fails.")
    ] = False,
    repeats: Annotated[
        int, _option("--repeats", "N", "Ask each case N times; most replies must pass.", min=1)
    ] = 1,
    report_files: Annotated[
        list[Path] | None,
        _option("--report", "FILE", "Write JUnit (.xml) or Markdown (.md). Repeatable."),
    ] = None,
    judge: Annotated[
        str | None, _option("--judge", "REF", "The scene that judges. Default: judge/criterion.")
    ] = None,
    judge_model: Annotated[
        str | None, _option("--judge-model", "NAME", "The model that judges. Default: --model.")
    ] = None,
    allow_python: Annotated[
        bool, _option("--allow-python", None, "Run the code that `python` checks name.")
    ] = False,
    concurrency: Annotated[int, _option("--concurrency", "N", "Calls at once.", min=1)] = 4,
    journal: Annotated[
        Path | None, _option("--journal", "FILE", "Keep the replies here; reuse them for a day.")
    ] = None,
    fresh: Annotated[
        bool, _option("--fresh", None, "Start over instead of resuming an interrupted run.")
    ] = False,
    record: Annotated[
        bool, _option("--record", None, "Keep the results with each version, for `usage`.")
    ] = False,
    model: model_options.Model = None,
    provider: model_options.Provider = None,
    base_url: model_options.BaseUrl = None,
    settings: model_options.Settings = None,
    timeout: model_options.Timeout = None,
    json_mode: model_options.JsonMode = None,
    workspace: WorkspaceOption = None,
    allow: AllowOption = None,
    yes: YesOption = False,
    syntax: SyntaxOption = None,
    where: WhereOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run cases on versions or on changed files, and compare them."""
    from scenebook import Registry, llm
    from scenebook.cli import reports, scores
    from scenebook.features.evaluation.base_folder import base_folder
    from scenebook.features.evaluation.changes import Change, find_changes
    from scenebook.features.evaluation.gate import evaluate_changes, with_scenes_resolved
    from scenebook.features.evaluation.journal import default_journal
    from scenebook.features.evaluation.plan import Plan
    from scenebook.features.evaluation.runner import columns_of, run
    from scenebook.files.folders import is_pack
    from scenebook.runtime.registry import unversioned_files

    if against is not None and not (against and folder):
        raise typer.BadParameter("it needs a value, and --folder FOLDER.", param_hint="--against")
    if no_regressions and not against and len(refs or ()) < 2:
        hint = "it needs a baseline: --against, or two versions as in: eval greet greet@latest."
        raise typer.BadParameter(hint, param_hint="--no-regressions")
    if fresh and journal:
        raise typer.BadParameter("name a new --journal file instead.", param_hint="--fresh")
    if record and (folder or not has_database(db)):
        raise typer.BadParameter("it needs versions from a database.", param_hint="--record")
    for file in report_files or ():
        reports.clear(file, folder)
    cases = llm.load_cases(source, allow_python=allow_python)
    if chosen := parse_where(where or ()):
        cases = [case if case.where else replace(case, where=chosen) for case in cases]
    endpoint = (provider, base_url, settings, timeout, json_mode)
    recording = Registry(db, usage=True) if record else None
    client = model_options.open_client(model, *endpoint, recording)
    judge_client = model_options.open_client(judge_model, *endpoint) if judge_model else None
    named = model or os.environ.get("SCENEBOOK_MODEL")
    choices = (refs, folder, against, client, named, settings, json_mode, where)
    kept = journal or default_journal(source, *choices)
    if fresh:
        kept.unlink(missing_ok=True)
    space = workspace_from(workspace, allow, yes)
    with ExitStack() as stack:
        if recording:
            stack.enter_context(recording)
        if folder:
            registry = unversioned_files(folder, syntax, space)
        elif is_pack(source) and not has_database(db):
            output.say(f"There is no database here, so this is the built-in {source}.", "dim")
            registry = Registry.from_files(source)
        else:
            registry = open_registry(db, space)
        head = base = stack.enter_context(registry).snapshot()
        changes: list[Change] = []
        if folder and against:
            other = stack.enter_context(base_folder(folder, against))
            base = unversioned_files(other.path, syntax, space).snapshot()
            changes = find_changes(base, head)
            if other.is_own and not changes:
                raise ScenebookError(
                    f"{against} is {str(folder)!r} as it stands, so comparing them shows nothing. "
                    "Give --against the branch to merge into, or the commit before."
                )
        cases = with_scenes_resolved(cases, head, refs if against else None, changes)
        # The base's judge, so that a branch cannot pass by weakening its own.
        judged = any("judge" in case.expect for case in cases)
        scene = _judge(base, judge) if judged else None
        progress = stack.enter_context(_progress(kept))
        plan = Plan(client, concurrency, kept, progress, repeats, scene, judge_client)
        result: llm.Evaluation
        if against:
            result = evaluate_changes(base, head, changes, against, cases, plan)
        else:
            prompts = [head.get(ref) for ref in refs or _scenes_of(cases, source, head)]
            result = run(columns_of(prompts, head), cases, plan)
    shortfalls = result.shortfalls(min_pass=min_pass, no_regressions=no_regressions)
    scores.report(result, shortfalls, as_json)
    gated = no_regressions or min_pass is not None
    for file in report_files or ():
        reports.write(file, result, shortfalls, gated)
    if not result.complete:
        output.say("Run the same command again to ask for only the missing replies.")
    elif not journal:
        kept.unlink(missing_ok=True)
    if shortfalls:
        raise typer.Exit(1)
    if not gated and any(s.candidate and s.passed < s.total for s in result.scores):
        output.warn("Cases failed. To exit with 1 then, add --min-pass or --no-regressions.")


def _scenes_of(cases: list["Case"], source: str, snapshot: "Snapshot") -> list[str]:
    from scenebook.files.folders import is_pack

    scenes = [scene for scene in dict.fromkeys(case.scene for case in cases) if scene]
    if not scenes:
        raise typer.BadParameter("the cases name no scene, so give one.", param_hint="REF")
    if is_pack(source):
        try:
            for scene in scenes:
                snapshot.get(scene)
        except SceneNotFoundError as error:
            raise ScenebookError(f"{error} To add the pack: scenebook seed {source}") from None
    return scenes


def _judge(snapshot: "Snapshot", ref: str | None) -> "Prompt | None":
    """None stands for the built-in one."""
    from scenebook.features.evaluation.judge import JUDGE_SCENE

    try:
        return snapshot.get(ref or JUDGE_SCENE)
    except SceneNotFoundError:
        if ref:
            raise
        return None


@contextmanager
def _progress(journal: Path) -> Iterator[Callable[[int, int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from scenebook.features.evaluation.journal import Journal

    console = output.console(stderr=True)
    columns = ("Asking", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=None)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        # Not before: rendering the cases may first have a question to ask at the terminal.
        if console.is_terminal:
            bar.start()

    try:
        try:
            yield show
        finally:
            if bar.live.is_started:
                bar.stop()
    except (KeyboardInterrupt, ScenebookError):
        if bar.tasks[0].completed and Journal(journal).answers:
            output.say(f"The replies so far are in {journal}. Run the same command to resume.")
        raise
