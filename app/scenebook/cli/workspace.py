"""The Workspace behind `--workspace`, `--allow` and `--yes`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from scenebook.context.workspace import Workspace

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Let the prompt read files, and ask to run commands, here."),
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PREFIX", help="Run commands that start so, unasked. Repeatable."),
]
YesOption = Annotated[bool, typer.Option("--yes", help="Run every command, unasked.")]


def workspace_from(folder: Path | None, allow: list[str] | None, yes: bool) -> "Workspace | None":
    """Return the Workspace that the options describe, or None without `--workspace`.

    The user is asked about each command that `allow` does not cover. With no terminal, it is
    refused.
    """
    if folder is None:
        if allow or yes:
            option = "--allow" if allow else "--yes"
            raise typer.BadParameter("it needs --workspace DIR as well.", param_hint=option)
        return None
    from scenebook.context.workspace import Workspace

    on_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    return Workspace(
        folder, allow=allow or (), approve_all=yes, confirm=_ask if on_terminal else None
    )


def _ask(commands: list[str]) -> bool:
    """List the commands that a scene wants to run, and return whether the user allows them."""
    from scenebook.context.disk import printable

    # A control character could redraw the line, and hide part of what is being approved.
    listed = "".join(f"  $ {printable(command)}\n" for command in commands)
    question = "Run it?" if len(commands) == 1 else f"Run all {len(commands)}?"
    print(
        f"This scene asks to run:\n{listed}{question} [y/N] ", end="", file=sys.stderr, flush=True
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")
