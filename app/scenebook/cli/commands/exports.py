"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    example,
)
from scenebook.cli.exported import exported_data, print_exported, summarize_exported

commands = typer.Typer()


@commands.command(
    epilog=example("scenebook export prompts/", "scenebook export prompts/ --scene greet")
)
def export(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Made if it is missing.")],
    scenes: Annotated[
        list[str] | None,
        typer.Option("--scene", metavar="SCENE", help="Only this scene. Repeatable."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also overwrite files with edits that were not seeded.")
    ] = False,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write each scene's active version as a file. It seeds back to the same content."""
    from scenebook.features.git.export import export_database

    results, warnings = export_database(db, folder, scenes or (), force=force, dry_run=dry_run)
    for warning in warnings:
        output.warn(warning)
    if as_json:
        output.print_json(exported_data(results))
    else:
        print_exported(results)
    held = [each for each in results if each.result == "held"]
    for each in held:
        output.warn(
            f"{each.path} holds something that the database never had, and was left alone. "
            "Merge the two with `scenebook pull`, or overwrite it with --force."
        )
    summarize_exported(results, dry_run=dry_run)
    if held or (scenes and any(each.result == "skipped" for each in results)):
        raise typer.Exit(1)
