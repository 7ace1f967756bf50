"""`promote`."""

from typing import Annotated

import typer

from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    ForceOption,
    JsonOption,
    NoteOption,
    TrustUsageOption,
    actor,
    example,
)
from scenebook.cli.plans import print_plan

commands = typer.Typer()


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
