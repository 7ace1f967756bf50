"""The commands that give a scene or a version another name: `alias` and `label`."""

from typing import Annotated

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
)

commands = typer.Typer()


@commands.command(epilog=example("scenebook alias hello greet", "scenebook alias hello --remove"))
def alias(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The second name.")],
    target: Annotated[
        str | None, typer.Argument(metavar="TARGET", help="A scene, or another alias.")
    ] = None,
    remove: RemoveOption = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="NAME is a scene: move its versions into history.")
    ] = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a scene a second name, or point that name elsewhere."""
    from scenebook.features.changes import RemoveAlias, ReplaceWithAlias, SetAlias

    if remove != (target is None):
        raise typer.BadParameter("give either a TARGET or --remove.")
    setting = ReplaceWithAlias if replace else SetAlias
    operation = RemoveAlias(alias=name) if target is None else setting(alias=name, target=target)
    change(db, operation, note, dry_run, as_json, allow_breaking, trust_usage)
    if as_json:
        output.print_json({"alias": name, "target": target})
    else:
        print(f"{name} is an alias of {target}." if target else f"The alias {name} is removed.")


@commands.command(
    epilog=example("scenebook label greet@3 staging", "scenebook label greet staging --remove")
)
def label(
    ref: RefArgument,
    name: Annotated[str, typer.Argument(metavar="LABEL", help="A word such as staging.")],
    remove: RemoveOption = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a label on a version, so that scene@label names it."""
    from scenebook.features.changes import RemoveLabel, SetLabel

    operation = RemoveLabel(scene=ref, label=name) if remove else SetLabel(ref=ref, label=name)
    row = change(db, operation, note, dry_run, as_json, allow_breaking, trust_usage).result
    if as_json:
        scene, version = (row.scene, row.version) if row else (ref, None)
        output.print_json({"scene": scene, "label": name, "version": version})
    else:
        print(f"{row.scene}@{name} is {row.ref}." if row else f"The label {name} is removed.")
