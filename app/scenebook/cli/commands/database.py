"""The `init` and `doctor` commands."""

from typing import Annotated

import typer
from rich.text import Text

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    example,
)

commands = typer.Typer()


@commands.command(
    epilog=example("scenebook init --db postgresql://app@localhost/app", "scenebook init --to 0002")
)
def init(
    to: Annotated[
        str | None,
        typer.Option("--to", metavar="REVISION", help="Go up or back to this one, not the latest."),
    ] = None,
    drop_data: Annotated[
        bool, typer.Option("--drop-data", help="Go back even though rows are lost.")
    ] = False,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create the tables, or upgrade and repair them. A seed creates them, but never upgrades."""
    from scenebook.features.upgrade import move_schema

    move = move_schema(db, to, drop_data=drop_data, dry_run=dry_run)
    name, current, wanted = move.database, move.previous, move.schema_revision
    if as_json:
        output.print_json(move)
    if move.restored:
        output.say(
            f"{'Would put' if dry_run else 'Put'} back what was missing: "
            f"{', '.join(move.restored)}. `scenebook doctor` finds changes made meanwhile."
        )
    if current and wanted < current:
        lost = ", ".join(f"{rows} of {table}" for table, rows in move.lost_rows.items())
        said = f"rows: {lost}" if lost else "no rows"
        output.say(f"Going back to revision {wanted} loses {said}.", "yellow" if lost else "")
    for warning in move.to_undo:
        output.warn(warning)
    if current == wanted:
        output.say(f"The tables in {name} are {'already' if to else 'up to date,'} at {wanted}.")
    elif current is None:
        output.say(f"{'Would create' if dry_run else 'Created'} the tables in {name}, at {wanted}.")
    else:
        verb = "Would take" if dry_run else "Took"
        output.say(f"{verb} the tables in {name} from {current} to {wanted}.")


_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@commands.command(epilog=example("scenebook doctor --db postgresql://app@localhost/app"))
def doctor(db: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """Check the connection, tables, rows, seeds, access and lock. Exits 1 on a failure."""
    from scenebook.features.doctor import examine

    findings = examine(db)
    if as_json:
        output.print_json(findings)
    else:
        for finding in findings:
            status = (f"{finding.status:9}", _STYLES[finding.status])
            line = Text.assemble(status, f"{finding.check:12}", output.visible(finding.detail))
            output.console().print(line, soft_wrap=True)
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)
