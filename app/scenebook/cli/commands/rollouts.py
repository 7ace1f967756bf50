"""`rollout`."""

from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.changes import changing
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    JsonOption,
    NoteOption,
    RefArgument,
    RemoveOption,
    TrustUsageOption,
    example,
)

if TYPE_CHECKING:
    from scenebook import PromptRepository

commands = typer.Typer()


@commands.command(
    epilog=example(
        "scenebook rollout greet@3 10 --guard thumbs=higher --guard seconds=lower",
        "scenebook rollout greet --report",
        "scenebook rollout greet --remove",
    )
)
def rollout(
    ref: RefArgument,
    percent: Annotated[str | None, typer.Argument(metavar="PERCENT", help="From 0 to 100.")] = None,
    guard: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC=higher|lower",
            help="Which way is better; `maintain` ends a worse rollout. Repeatable, or `none`.",
        ),
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Compare its two arms.")] = False,
    remove: RemoveOption = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve a version to a percentage of users. Your code names each with `rollout_key`."""
    if remove + report + (percent is not None or bool(guard)) != 1:
        raise typer.BadParameter("give either a PERCENT or --remove or --report.")
    if report:
        _report(db, ref, as_json)
        return
    ways = _read_guard(guard) if guard else None
    try:
        share = None if percent is None else float(percent.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(f"{percent!r} is not a number.", param_hint="PERCENT") from None
    with changing(db, note, dry_run, as_json) as repo:
        if share is None and not remove:
            ref, share = _running(repo, ref)
        row = repo.get_active(ref)
        if share is None:
            repo.remove_rollout(row.scene)
        else:
            repo.set_rollout(
                ref, share, guard=ways, allow_breaking=allow_breaking, trust_usage=trust_usage
            )
    if as_json:
        version = None if remove else row.version
        output.print_json({"scene": row.scene, "version": version, "percent": share})
    else:
        print(f"{row.scene} has no rollout." if remove else f"{row.ref} serves {share:g}% of keys.")


def _read_guard(pairs: list[str]) -> dict[str, str]:
    if pairs == ["none"]:
        return {}
    guard: dict[str, str] = {}
    for pair in pairs:
        metric, _, better = (part.strip() for part in pair.rpartition("="))
        if not metric or "=" in metric or better.lower() not in ("higher", "lower"):
            hint = f"write one METRIC=higher or METRIC=lower for each --guard, not {pair!r}."
            raise typer.BadParameter(hint, param_hint="--guard")
        if guard.setdefault(metric, better.lower()) != better.lower():
            raise typer.BadParameter(f"{metric!r} is given both ways.", param_hint="--guard")
    return guard


def _running(repo: "PromptRepository", ref: str) -> tuple[str, float]:
    """The candidate and its percentage, for a change to the guard alone."""
    from scenebook.store.repository import stored_view

    row = repo.get_active(ref)
    with stored_view(repo, lock=True) as stored:
        rollout = (entry := stored.entry(row.scene)) and entry.rollout
    if not rollout or ("@" in ref and row.ref != rollout.candidate.ref):
        raise typer.BadParameter(f"{ref!r} is not being rolled out, so give REF and PERCENT.")
    return rollout.candidate.ref, rollout.percent


def _report(db: str | None, scene: str, as_json: bool) -> None:
    from scenebook.features.usage.report import ArmResult, figure, read_report
    from scenebook.store.db.database import Database
    from scenebook.store.read.transactions import read_consistently

    def shown(arm: ArmResult) -> str:
        return f"{figure(arm.mean) or '-'} ({arm.keys:,} key{'s' * (arm.keys != 1)})"

    with Database(db) as database:
        report = read_consistently(database, lambda each: read_report(each, scene))
    if as_json:
        output.print_json(report)
        return
    output.print_heading(
        f"{report.scene}@{report.candidate} serves {report.percent:g}% of keys, "
        f"since release {report.release} ({output.local_time(report.started_at)})"
    )
    arms = f"ACTIVE v{report.active}", f"CANDIDATE v{report.candidate}"
    difference = f"DIFFERENCE ({report.confidence * 100:.3g}%)"
    rows = [
        (
            each.metric,
            each.better,
            *map(shown, (each.active, each.candidate)),
            each.interval,
            each.verdict,
        )
        for each in report.metrics
    ]
    output.print_table(("METRIC", "GUARD", *arms, difference, "VERDICT"), rows)
    output.print_text(f"{report.summary}\n")
