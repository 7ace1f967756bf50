"""The `migration` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    ForceOption,
    JsonOption,
    SyntaxOption,
    TrustUsageOption,
    example,
)

commands = typer.Typer()

AlembicConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="By default ./alembic.ini.")
]
AlembicHeadOption = Annotated[
    str | None,
    typer.Option("--head", metavar="REVISION", help="The head to follow, if there are several."),
]


@commands.command(epilog=example('scenebook migration prompts/ -m "Shorter answers"'))
def migration(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Folders of scene files, or pack:NAME.")
    ],
    message: Annotated[str, typer.Option("--message", "-m", help="The revision's title.")],
    config: AlembicConfigOption = None,
    head: AlembicHeadOption = None,
    force: ForceOption = None,
    dry_run: DryRunOption = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write an Alembic revision for the files that have changed.

    With neither --db nor $SCENEBOOK_URL, the database is the one that alembic.ini names.
    """
    from scenebook.migrate.revisions import write_revision

    if not message.strip():
        raise typer.BadParameter("give the revision a title.", param_hint="-m")
    written = write_revision(
        db,
        sources,
        message,
        config_file=config,
        head=head,
        force=force or (),
        syntax=syntax,
        allow_breaking=allow_breaking,
        trust_usage=trust_usage,
        dry_run=dry_run,
    )
    path, steps = written.path, written.changes
    for warning in written.warnings:
        output.warn(warning)
    if as_json:
        output.print_json({"path": str(path) if path else None, "changes": steps})
    elif path:
        print(os.path.relpath(path))
    if path:
        output.say(
            f"Compared with {written.database}, it changes {', '.join(steps)}. "
            f"Review it, then run `{written.upgrade_command}`."
        )
    elif steps:
        output.say(f"A revision would change {', '.join(steps)}. Nothing was written.")
    else:
        output.say(f"The files bring nothing new to {written.database}; nothing was written.")
