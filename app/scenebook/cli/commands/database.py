"""`init` and `doctor`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    example,
)

if TYPE_CHECKING:
    from sqlalchemy import Connection

commands = typer.Typer()


@commands.command(
    epilog=example("scenebook init --db postgresql://app@localhost/app", "scenebook init --to 0001")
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
    """Create the tables, or upgrade them. A seed creates them too, but never upgrades."""
    from scenebook.store.db.database import Database
    from scenebook.store.db.failures import describe
    from scenebook.store.schema import upgrades
    from scenebook.store.schema.rules import SCHEMA_REVISION

    revision = None if to is None else upgrades.checked_revision(to)

    def plan(connection: "Connection") -> tuple[str | None, str, dict[str, int]]:
        current, wanted = upgrades.plan_move(connection, revision)
        undone = upgrades.undone(current, wanted) if current else ()
        return current, wanted, upgrades.stored_rows(connection, undone)

    with Database(db) as database:
        current, wanted, lost = (
            (None, revision or SCHEMA_REVISION, {})
            if database.lacks_file
            else database.transact(plan)
        )
        if current and wanted < current:
            rows = upgrades.describe_rows(lost) or "no rows"
            output.say(f"Going back to revision {wanted} loses {rows}.", "yellow" if lost else "")
        if not dry_run:
            database.transact(lambda c: upgrades.move_to(c, revision, drop_data=drop_data))
    name = describe(database.url)
    if as_json:
        output.print_json(
            {"database": name, "schema_revision": wanted, "previous": current, "lost_rows": lost}
        )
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
    from scenebook.store.db.database import Database

    with Database(db) as database:
        findings = examine(database)
    if as_json:
        output.print_json(findings)
    for finding in () if as_json else findings:
        status = (f"{finding.status:9}", _STYLES[finding.status])
        line = Text.assemble(status, f"{finding.check:12}", output.visible(finding.detail))
        output.console().print(line, soft_wrap=True)
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)
