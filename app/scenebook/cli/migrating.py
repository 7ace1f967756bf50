"""`migration`, `promote` and `doctor`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from scenebook.cli import output
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    JsonOption,
    NoteOption,
    SyntaxOption,
    actor,
    example,
)
from scenebook.cli.plans import print_plan

commands = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@commands.command(epilog=example('scenebook migration prompts/ -m "Shorter answers"'))
def migration(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Folders of scene files, or pack:NAME.")
    ],
    message: Annotated[str, typer.Option("--message", "-m", help="The revision's title.")],
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", metavar="FILE", help="By default ./alembic.ini."),
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(
            "--head", metavar="REVISION", help="The head to follow, if there are several."
        ),
    ] = None,
    force: Annotated[
        list[str] | None,
        typer.Option(
            "--force", metavar="SCENE", help="Let this unchanged file replace an edit. Repeatable."
        ),
    ] = None,
    allow_breaking: AllowBreakingOption = False,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write what differs between scene files and the database as an Alembic revision.

    With neither --db nor $SCENEBOOK_URL, the database is the one that alembic.ini names.
    """
    from scenebook.files.folders import load_sources
    from scenebook.migrate.revisions import Host, find_difference
    from scenebook.store.database import Database
    from scenebook.store.failures import describe

    if not message.strip():
        raise typer.BadParameter("give the revision a title.", param_hint="-m")
    loaded = load_sources(sources, syntax)
    host = Host(config)
    with Database(db or os.environ.get("SCENEBOOK_URL") or host.url) as database:
        host.check_applied(database)
        steps, warnings = find_difference(database, loaded, force or (), allow_breaking)
    path = host.write(steps, message, head) if steps else None
    for warning in warnings:
        output.warn(warning)
    if as_json:
        output.print_json({"path": path and str(path), "changes": list(steps)})
    elif path:
        print(os.path.relpath(path))
    if path:
        output.say(
            f"Compared with {describe(database.url)}, it changes {', '.join(steps)}. "
            "Review it, then run `alembic upgrade head`."
        )
    else:
        output.say(f"The files bring nothing new to {describe(database.url)}; nothing was written.")


@commands.command(
    epilog=example("scenebook promote greet@staging --to postgresql://app@prod/app --dry-run")
)
def promote(
    refs: Annotated[list[str], typer.Argument(metavar="REF", help="The tested versions, in --db.")],
    to: Annotated[str, typer.Option("--to", metavar="URL", help="The database to change.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan with diffs, and write nothing.")
    ] = False,
    allow_breaking: AllowBreakingOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make versions active in another database, with what they include, as one release."""
    from scenebook.store import promote as promotion
    from scenebook.store.database import Database

    with Database(db) as source, Database(to) as destination:
        plan = promotion.promote(
            source,
            destination,
            refs,
            allow_breaking=allow_breaking,
            dry_run=dry_run,
            actor=actor(),
            note=note,
        )
    print_plan(plan, as_json, dry_run=dry_run)


@commands.command(epilog=example("scenebook doctor --db postgresql://app@localhost/app"))
def doctor(db: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """Check the connection, tables, triggers, rows, aliases and seeds. Exits 1 on a failure."""
    from scenebook.store.database import Database
    from scenebook.store.doctor import examine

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
