"""The commands that bring scenes into a database in one release: `seed` and `promote`."""

from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    ForceOption,
    JsonOption,
    KeepOption,
    NoteOption,
    SourceOption,
    SyntaxOption,
    TrustUsageOption,
    actor,
    example,
)
from scenebook.cli.plans import print_plan

commands = typer.Typer()


@commands.command(
    epilog=example("scenebook seed prompts/ pack:conversation", "scenebook seed prompts/ --check")
)
def seed(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Folders of scene files, or pack:NAME.")
    ],
    dry_run: DryRunOption = False,
    check: Annotated[
        bool, typer.Option("--check", help="A dry run that exits 1 if files and database differ.")
    ] = False,
    force: ForceOption = None,
    keep: KeepOption = None,
    source: SourceOption = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Disable the scenes of --source whose files are gone.")
    ] = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    syntax: SyntaxOption = None,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create the tables if need be, then bring in scene files. Edits made since are kept."""
    from scenebook import init_database
    from scenebook.features.changes import differing

    if dry_run and check:
        raise typer.BadParameter("it is a dry run already; drop --dry-run.", param_hint="--check")
    plan = init_database(
        db,
        *sources,
        force=force or (),
        keep=keep or (),
        source=source,
        prune=prune,
        allow_breaking=allow_breaking,
        trust_usage=trust_usage,
        dry_run=dry_run or check,
        syntax=syntax,
        actor=actor(),
        note=note,
    )
    print_plan(plan, as_json, dry_run=dry_run or check)
    if check and (drifted := differing(plan)):
        output.fail(
            f"The database differs from the files in: {', '.join(drifted[:20])}. "
            "`scenebook status` shows which side is ahead."
        )
        raise typer.Exit(1)


@commands.command(
    epilog=example("scenebook promote greet@staging --to postgresql://app@prod/app --dry-run")
)
def promote(
    refs: Annotated[list[str], typer.Argument(metavar="REF", help="The tested versions, in --db.")],
    to: Annotated[str, typer.Option("--to", metavar="URL", help="The database to change.")],
    dry_run: DryRunOption = False,
    force: ForceOption = None,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make versions active in another database. What they include goes too, in one release."""
    from scenebook.features import promote as promotion

    plan = promotion.promote(
        db,
        to,
        refs,
        force=force or (),
        allow_breaking=allow_breaking,
        trust_usage=trust_usage,
        dry_run=dry_run,
        actor=actor(),
        note=note,
    )
    print_plan(plan, as_json, dry_run=dry_run)
