"""The `usage` command."""

import re
from datetime import date
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, JsonOption, example, open_registry

if TYPE_CHECKING:
    from scenebook.features.usage.counts import Spending, VersionUsage

commands = typer.Typer()

_IN_COLUMNS = ("input_tokens", "cached_tokens", "output_tokens")


class Order(StrEnum):
    """The values of `--sort`."""

    SCENE = "scene"
    COST = "cost"


def _first_day(written: str) -> date:
    """Return the day that `--since` names. A bare number counts days."""
    from scenebook.features.usage.counts import days_ago

    if span := re.fullmatch(r"(\d{1,4}) ?([dw]?)", written.strip().lower()):
        return days_ago(int(span[1]) * (7 if span[2] == "w" else 1))
    try:
        return date.fromisoformat(written.strip())
    except ValueError:
        raise typer.BadParameter(
            "use is counted by the day, so write 7d, 2w or 2026-01-31.", param_hint="--since"
        ) from None


@commands.command(
    epilog=example(
        "scenebook usage greet",
        "scenebook usage --sort cost",
        "scenebook usage --unused --since 30d",
    )
)
def usage(
    scene: Annotated[
        str | None, typer.Argument(metavar="SCENE", help="Only this one, with its variants.")
    ] = None,
    since: Annotated[str, typer.Option(metavar="WHEN", help="Days, weeks or a date.")] = "7d",
    unused: Annotated[
        bool, typer.Option("--unused", help="List the active scenes that nothing used.")
    ] = False,
    sort: Annotated[Order, typer.Option(help="By name, or the costliest first.")] = Order.SCENE,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each version's renders, cost, tokens and mean outcomes."""
    from scenebook.features.usage.counts import costliest_first, unused_scenes, usage_of
    from scenebook.runtime.registry import database_of

    first = _first_day(since)
    with open_registry(db) as registry:
        database = database_of(registry, "usage")
        if unused:
            idle = unused_scenes(database, scene, first)
            rows = [(each.scene, str(each.last_used or "never")) for each in idle]
            if as_json:
                output.print_json(idle)
            else:
                output.print_table(("SCENE", "LAST USED"), rows)
            if not idle:
                output.say(f"Every active scene was used since {first}.")
            return
        used = usage_of(database, scene, first)
    if sort is Order.COST:
        used = costliest_first(used)
    if as_json:
        output.print_json(used)
    else:
        _print_usage(used)
    if not used:
        output.say(f"Nothing was counted since {first}. Count with Registry(..., usage=True).")


def _print_usage(used: list["VersionUsage"]) -> None:
    """Print a row for each version, and the total cost and tokens if there are several."""
    from scenebook.features.usage.counts import spending_of
    from scenebook.features.usage.rollouts import figure

    rows: list[tuple[output.Cell, ...]] = [
        (
            *(each.scene, each.version, f"{each.renders:,}", f"{each.errors:,}"),
            str(each.last_used or ""),
            *_spending_cells(spending_of(each)),
            ", ".join(
                f"{name} {figure(total.mean)}"
                for name, total in each.metrics.items()
                if name not in _IN_COLUMNS
            ),
        )
        for each in used
    ]
    # Renders have no total, since a fragment is counted with each scene that includes it.
    if len(used) > 1 and any(total := _spending_cells(spending_of(*used))):
        rows.append(("Total", "", "", "", "", *total, ""))
    counts = ("SCENE", "VERSION", "RENDERS", "ERRORS", "LAST USED")
    output.print_table((*counts, "COST", "TOKENS IN", "CACHED", "TOKENS OUT", "MEANS"), rows)


def _spending_cells(spent: "Spending") -> tuple[str, ...]:
    """Return the cells for cost, input tokens, cached share and output tokens."""
    from scenebook.llm.reply import dollars

    return (
        "" if spent.cost is None else dollars(spent.cost),
        "" if spent.input_tokens is None else f"{spent.input_tokens:,.0f}",
        "" if spent.cached_share is None else f"{spent.cached_share:.0%}",
        "" if spent.output_tokens is None else f"{spent.output_tokens:,.0f}",
    )
