"""The `eval` command: runs cases on a change, on versions, or on a branch's changed files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from scenebook.cli import model_options, output
from scenebook.cli.common import (
    DatabaseOption,
    JsonOption,
    SyntaxOption,
    WhereOption,
    actor,
    example,
)
from scenebook.cli.workspace import AllowOption, WorkspaceOption, YesOption, workspace_from
from scenebook.errors import ScenebookError
from scenebook.prompts.variants import parse_where

commands = typer.Typer()


def _rate(written: str) -> float:
    """Return the share from 0 to 1 that a text such as 0.9, 90 or 90% gives."""
    from decimal import Decimal

    with suppress(ArithmeticError):
        number = Decimal(written.strip().removesuffix("%"))
        rate = number / 100 if "%" in written or number > 1 else number
        if 0 <= rate <= 1:
            return float(rate)
    raise typer.BadParameter("write a share such as 0.9 or 90%.")


def _option(name: str, metavar: str | None, help: str, **more: Any) -> Any:
    """Declare an option with its name, placeholder and help."""
    return typer.Option(name, metavar=metavar, help=help, **more)


def _require(condition: object, option: str, advice: str) -> None:
    """Raise a usage error about an option, with this advice, unless the condition holds."""
    if not condition:
        raise typer.BadParameter(advice, param_hint=option)


@commands.command(
    "eval",
    epilog=example(
        "scenebook eval --change greet@latest",
        "scenebook eval --folder prompts --against origin/main --cases cases --require-cases",
        "scenebook eval greet --models gpt-6-luna,gpt-6-sol",
        "scenebook eval --cases pack:conversation --provider ollama --model qwen3:8b",
    ),
)
def evaluate(
    refs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="REF",
            help="The baseline first. By default, the scenes that the cases name.",
            show_default=False,
        ),
    ] = None,
    source: Annotated[
        str | None,
        _option("--cases", "PATH", "A file, a folder or pack:NAME. Default: the stored cases."),
    ] = None,
    change: Annotated[
        str | None,
        _option("--change", "REF|FOLDER", "Compare today with this activated, or seeded."),
    ] = None,
    request: Annotated[
        int | None, _option("--request", "N", "Compare today with this request approved.", min=1)
    ] = None,
    models: Annotated[
        str | None, _option("--models", "A,B", "Run on each of these models, the baseline first.")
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
    allow_regressions: Annotated[
        bool, _option("--allow-regressions", None, "Exit 0 even if a change makes a case fail.")
    ] = False,
    require_cases: Annotated[
        bool, _option("--require-cases", None, "Exit 1 if a changed scene has no cases.")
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
    judge_pairs: Annotated[
        bool, _option("--judge-pairs", None, "Have a judge pick where a case has no checks.")
    ] = False,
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
    """Run cases on a change or on versions, and compare them."""
    from scenebook import Registry
    from scenebook.cli import reports, scores
    from scenebook.features.candidates import OpenRequest, read_candidate
    from scenebook.features.evaluation.journal import default_journal
    from scenebook.features.evaluation.plan import EvaluationPlan
    from scenebook.features.evaluation.workflow import EvaluationJob, run_evaluation

    names = [name.strip() for name in (models or "").split(",") if name.strip()]
    is_change = against is not None or change is not None or request is not None
    has_baseline = is_change or len(refs or ()) > 1 or len(names) > 1
    a_change = "it needs --change, --request or --against."
    if against is not None:
        _require(against and folder, "--against", "it needs a value, and --folder FOLDER.")
    given = sum(each is not None for each in (change, request, folder))
    _require(given < 2, "--change", "give only one of it, --request and --folder.")
    if models is not None:
        _require(names and not (is_change or model), "--models", "it takes no --model or change.")
    advice = "it needs a baseline: --change, or two versions as in: eval greet greet@latest."
    _require(has_baseline or not no_regressions, "--no-regressions", advice)
    _require(is_change or not allow_regressions, "--allow-regressions", a_change)
    _require(is_change or not require_cases, "--require-cases", a_change)
    _require(not (fresh and journal), "--fresh", "name a new --journal file instead.")
    _require(source or not journal, "--journal", "the replies to stored cases are stored too.")
    _require(not (record and (folder or is_change)), "--record", "it needs stored versions.")
    candidate = None if change is None else read_candidate(change, syntax)
    for file in report_files or ():
        reports.clear(file, folder)
    job = EvaluationJob(
        refs=refs or (),
        models=names,
        change=OpenRequest(request) if request else candidate,
        folder=folder,
        against=against,
        syntax=syntax,
        cases=source,
        allow_python=allow_python,
        where=parse_where(where or ()),
        judge=judge,
        judges_pairs=judge_pairs,
        workspace=workspace,
        open_workspace=lambda root: workspace_from(root, allow, yes),
        whole_scenes=min_pass is not None,
        fresh=fresh,
    )
    endpoint = (provider, base_url, settings, timeout, json_mode)
    with Registry(db, usage=True) if record else nullcontext() as recording:
        client = model_options.open_client(model, *endpoint, recording)
        judge_client = model_options.open_client(judge_model, *endpoint) if judge_model else None
        model_names = model or models or os.environ.get("SCENEBOOK_MODEL")
        subject = (refs, folder, against, change, request, where)
        journal_key = (*subject, client, model_names, settings, json_mode)
        journal_file = journal or (default_journal(source, *journal_key) if source else None)
        if fresh and journal_file:
            journal_file.unlink(missing_ok=True)
        with _progress(journal_file) as progress:
            plan = EvaluationPlan(
                client, concurrency, journal_file, progress, repeats, None, judge_client
            )
            result, run = run_evaluation(db, job, plan, actor())
    no_regressions = no_regressions or (is_change and not allow_regressions)
    shortfalls = result.shortfalls(
        min_pass=min_pass, no_regressions=no_regressions, require_cases=require_cases
    )
    scores.report(result, shortfalls, as_json, run)
    gated = no_regressions or require_cases or min_pass is not None
    for file in report_files or ():
        reports.write(file, result, shortfalls, gated)
    if not result.complete:
        output.say("Run the same command again to ask for only the missing replies.")
    elif journal_file and not journal:
        journal_file.unlink(missing_ok=True)
    if shortfalls:
        raise typer.Exit(1)
    has_failures = any(each.candidate and each.passed < each.total for each in result.scores)
    if has_failures and not (gated or is_change):
        output.warn("Cases failed. To exit with 1 then, add --min-pass or --no-regressions.")


@contextmanager
def _progress(journal: Path | None) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that updates a progress bar. If the run is cut short, say how to resume."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from scenebook.features.evaluation.journal import FileJournal

    console = output.console(stderr=True)
    columns = ("Asking", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=None)

    def show(done: int, total: int) -> None:
        """Update the bar with the number of replies so far."""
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
        if bar.tasks[0].completed and (journal is None or FileJournal(journal).answers):
            place = journal or "the database"
            output.say(f"The replies so far are in {place}. Run the same command to resume.")
        raise
