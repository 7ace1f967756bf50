"""The `rollout` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import output
from scenebook.cli.changes import change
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
    open_registry,
)
from scenebook.errors import plural

if TYPE_CHECKING:
    from scenebook.prompts.metrics import GuardMetrics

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
    from scenebook.features.changes import RemoveRollout, SetGuardMetrics, SetRollout

    is_setting = percent is not None or bool(guard)
    if [is_setting, remove, report].count(True) != 1:
        raise typer.BadParameter("give either a PERCENT or --remove or --report.")
    if report:
        _report(db, ref, as_json)
        return
    guard_metrics = _read_guard_metrics(guard) if guard else None
    try:
        share = None if percent is None else float(percent.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(f"{percent!r} is not a number.", param_hint="PERCENT") from None
    if remove:
        operation = RemoveRollout(scene=ref.partition("@")[0])
        scene = change(db, operation, note, dry_run, as_json).result
        version, said = None, f"{scene} has no rollout."
    else:
        start = (
            SetGuardMetrics(ref=ref, guard=guard_metrics or {})
            if share is None
            else SetRollout(ref=ref, percent=share, guard=guard_metrics)
        )
        running = change(db, start, note, dry_run, as_json, allow_breaking, trust_usage).result
        scene, version, share = running.candidate.scene, running.candidate.version, running.percent
        said = f"{running.candidate.ref} serves {share:g}% of keys."
    if as_json:
        output.print_json({"scene": scene, "version": version, "percent": share})
    else:
        print(said)


def _read_guard_metrics(pairs: list[str]) -> "GuardMetrics":
    """Return the guard metrics that the `--guard` options give. The word `none` gives none."""
    if pairs == ["none"]:
        return {}
    guard: dict[str, Any] = {}
    for pair in pairs:
        metric, _, better = (part.strip() for part in pair.rpartition("="))
        if not metric or "=" in metric or better.lower() not in ("higher", "lower"):
            hint = f"write one METRIC=higher or METRIC=lower for each --guard, not {pair!r}."
            raise typer.BadParameter(hint, param_hint="--guard")
        if guard.setdefault(metric, better.lower()) != better.lower():
            raise typer.BadParameter(f"{metric!r} is given both ways.", param_hint="--guard")
    return guard


def _report(db: str | None, scene: str, as_json: bool) -> None:
    """Print how a rollout's candidate compares with the active version on each metric."""
    from scenebook.features.usage.rollouts import ArmResult, figure, rollout_report
    from scenebook.runtime.registry import database_of

    def keys(number: int) -> str:
        return plural(number, "key")

    def shown(arm: ArmResult) -> str:
        """Return an arm's mean with its number of keys."""
        return f"{figure(arm.mean) or '-'} ({keys(arm.keys)})"

    with open_registry(db) as registry:
        report = rollout_report(database_of(registry, "rollout"), scene)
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
    failed = report.failed_renders
    if failed.active_keys or failed.candidate_keys:
        in_arms = keys(failed.active_keys), keys(failed.candidate_keys)
        rows.append(("failed renders", None, *in_arms, "", failed.verdict))
    output.print_table(("METRIC", "GUARD", *arms, difference, "VERDICT"), rows)
    output.print_text(f"{report.summary}\n")
