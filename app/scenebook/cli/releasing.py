"""`label`, `rollout`, `undo` and `purge`."""

from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    JsonOption,
    NoteOption,
    RefArgument,
    example,
    repository,
)
from scenebook.cli.reading import print_changes
from scenebook.cli.writing import RemoveOption

commands = typer.Typer()


@commands.command(
    epilog=example("scenebook label greet@3 staging", "scenebook label greet staging --remove")
)
def label(
    ref: RefArgument,
    name: Annotated[str, typer.Argument(metavar="LABEL", help="A word such as staging.")],
    remove: RemoveOption = False,
    allow_breaking: AllowBreakingOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a label on a version, so that scene@label names it."""
    with repository(db, note) as repo:
        row = None if remove else repo.get_active(ref)
        if row is None:
            repo.remove_label(ref, name)
        else:
            repo.set_label(ref, name, allow_breaking=allow_breaking)
    if as_json:
        scene, version = (row.scene, row.version) if row else (ref, None)
        output.print_json({"scene": scene, "label": name, "version": version})
    else:
        print(f"{row.scene}@{name} is {row.ref}." if row else f"The label {name} is removed.")


@commands.command(
    epilog=example("scenebook rollout greet@3 10", "scenebook rollout greet --remove")
)
def rollout(
    ref: RefArgument,
    percent: Annotated[str | None, typer.Argument(metavar="PERCENT", help="From 0 to 100.")] = None,
    remove: RemoveOption = False,
    allow_breaking: AllowBreakingOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve a version to a percentage of the keys that code passes as rollout_key."""
    if remove != (percent is None):
        raise typer.BadParameter("give either a PERCENT or --remove.")
    try:
        share = None if percent is None else float(percent.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(f"{percent!r} is not a number.", param_hint="PERCENT") from None
    with repository(db, note) as repo:
        row = repo.get_active(ref)
        if share is None:
            repo.remove_rollout(row.scene)
        else:
            repo.set_rollout(ref, share, allow_breaking=allow_breaking)
    if as_json:
        version = None if remove else row.version
        output.print_json({"scene": row.scene, "version": version, "percent": share})
    else:
        print(f"{row.scene} has no rollout." if remove else f"{row.ref} serves {share:g}% of keys.")


@commands.command(epilog=example("scenebook undo", "scenebook undo 12"))
def undo(
    release: Annotated[
        int | None, typer.Argument(metavar="RELEASE", help="By default the last one.")
    ] = None,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reverse one release whole, as a new release."""
    with repository(db, note) as repo:
        changes = repo.undo(release)
    if not changes:
        output.say("That release left things as they were, so nothing was changed.")
    print_changes(changes, as_json)


@commands.command(epilog=example("scenebook purge greet@4"))
def purge(
    ref: RefArgument,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a version's text for good, as for a pasted secret. It must not be in use."""
    with repository(db, note) as repo:
        repo.purge(ref)
    if as_json:
        output.print_json({"purged": ref})
    else:
        print(f"{ref} is erased.")
    output.say("Backups and database logs may still hold the text. If it was a secret, replace it.")
