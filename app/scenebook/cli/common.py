"""Options and openers that the commands share."""

import getpass
import os
import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.errors import ScenebookError

if TYPE_CHECKING:
    from scenebook import Registry, Workspace

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def example(*commands: str) -> str:
    """Return the epilog of a command's help, which lists these command lines."""
    return "Example:\n\n" + "\n\n".join(f"`{command}`" for command in commands)


def _inherit_database(context: typer.Context, url: str | None) -> str | None:
    """Return the value of `--db`, which may stand before the command or after it."""
    return url if url is not None else context.find_root().params.get("db")


def _complete_scene(context: typer.Context, incomplete: str) -> list[str]:
    """Return the scenes and aliases that start with the typed text, for a shell's completion."""
    from scenebook import Registry

    try:
        with Registry(_inherit_database(context, context.params.get("db"))) as registry:
            scenes = registry.snapshot().scenes()
    except ScenebookError:
        return []
    names = [name for info in scenes for name in (info.scene, *info.aliases)]
    return [name for name in names if name.startswith(incomplete)]


DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        callback=_inherit_database,
        help="The database. By default $SCENEBOOK_URL, or else ./scenebook.db.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
NoteOption = Annotated[
    str | None, typer.Option("--note", "-m", metavar="TEXT", help="Why, for the history.")
]
AllowBreakingOption = Annotated[
    bool, typer.Option("--allow-breaking", help="Allow it to ask more of running code.")
]
TrustUsageOption = Annotated[
    bool, typer.Option("--trust-usage", help="Allow a new variable that every counted call passes.")
]
RemoveOption = Annotated[bool, typer.Option("--remove", help="Remove it instead.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would change, and write nothing.")
]
ForceOption = Annotated[
    list[str] | None,
    typer.Option("--force", metavar="SCENE", help="Replace this scene's edit. Repeatable."),
]
KeepOption = Annotated[
    list[str] | None,
    typer.Option("--keep", metavar="SCENE", help="End this scene's hold, keeping its edit."),
]
SourceOption = Annotated[
    str | None,
    typer.Option(
        "--source", metavar="NAME", help="A name for these folders, if others are called the same."
    ),
]
SyntaxOption = Annotated[
    str | None,
    typer.Option(
        "--syntax",
        metavar="NAME",
        help="For files that name none: angle (default), braces, dollar, format, command, literal.",
    ),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="KEY=VALUE",
        help="Choose variants; the first key counts most. Repeatable.",
    ),
]
RolloutKeyOption = Annotated[
    str | None,
    typer.Option("--rollout-key", metavar="KEY", help="Follow rollouts as this key would."),
]
AtOption = Annotated[
    str | None,
    typer.Option(
        "--at", metavar="RELEASE|TIME", help="What was live at a release, or at an ISO time."
    ),
]
SceneArgument = Annotated[
    str,
    typer.Argument(metavar="SCENE", help="A scene or an alias.", autocompletion=_complete_scene),
]
RefArgument = Annotated[
    str,
    typer.Argument(
        metavar="REF",
        help="scene, scene@3, scene@label or scene@latest.",
        autocompletion=_complete_scene,
    ),
]


def moment_of(written: str | None) -> datetime | int | None:
    """Return the release number or the time that `--at` gives."""
    if written is None:
        return None
    try:
        return int(written) if written.isdigit() else datetime.fromisoformat(written)
    except ValueError:
        raise typer.BadParameter(
            "give a release number, or a time such as 2026-03-01T14:00.", param_hint="--at"
        ) from None


def duration_of(written: str, units: str) -> timedelta | None:
    """Return the duration in a text such as "12h", or None if the text is not one.

    `units` are the letters allowed: m for minutes, h for hours, d for days and w for weeks.
    """
    found = re.fullmatch(rf"(\d{{1,4}}) ?([{units}])", written.strip().lower())
    return timedelta(**{_UNITS[found[2]]: int(found[1])}) if found else None


def actor() -> str | None:
    """Return the name that the history credits: $SCENEBOOK_ACTOR, or else the login."""
    try:
        return os.environ.get("SCENEBOOK_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def open_registry(db: str | None, workspace: "Workspace | None" = None) -> "Registry":
    """Open a Registry that waits for a slow database.

    A command reads only once, so it has no older prompts to serve meanwhile.
    """
    from scenebook import Registry

    return Registry(db, workspace=workspace, max_staleness=float("inf"))
