"""The commands that store a version or change which one is active, and `purge`."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    SceneArgument,
    SyntaxOption,
    TrustUsageOption,
    example,
    open_registry,
)
from scenebook.errors import ScenebookError

if TYPE_CHECKING:
    from scenebook.features.changes import DirectChange

commands = typer.Typer()

DraftOption = Annotated[bool, typer.Option("--draft", help="Store it without activating it.")]


def _report(made: "DirectChange", as_json: bool) -> None:
    """Print the version that a change stored or activated."""
    _print_version(made.result.scene, made.result.version, made.is_active, as_json)


def _print_version(scene: str, version: int, enabled: bool, as_json: bool) -> None:
    """Print whether a version is active or a draft."""
    if as_json:
        output.print_json({"scene": scene, "version": version, "enabled": enabled})
    else:
        print(f"{scene}@{version} is {'active' if enabled else 'stored as a draft'}.")


@commands.command(epilog=example("scenebook publish prompts/greet.md -m 'Shorter greeting'"))
def publish(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A scene file.")],
    scene: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default its path under the folder that was seeded."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="The version it was written from, to show what it lacks."),
    ] = None,
    draft: DraftOption = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    syntax: SyntaxOption = None,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a scene file as a new version, and activate it."""
    from scenebook.features.changes import PublishFile

    operation = PublishFile(path=file, scene=scene, syntax=syntax, activate=not draft, base=base)
    _report(change(db, operation, note, dry_run, as_json, allow_breaking, trust_usage), as_json)


@commands.command(epilog=example("EDITOR=nano scenebook edit greet"))
def edit(
    scene: SceneArgument,
    draft: DraftOption = False,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Open a scene in your editor, and publish what you save."""
    from scenebook.features.browsing import reading
    from scenebook.features.changes import PublishFile
    from scenebook.files.diff import as_text

    with open_registry(db) as registry, reading(registry) as records:
        row = records.version(scene)
        active = records.active(row.scene)
    opened = as_text(row.content).encode()
    handle, name = tempfile.mkstemp(prefix="scenebook-", suffix=".md")
    path = Path(name)
    with os.fdopen(handle, "wb") as stream:
        stream.write(opened)
    try:
        _run_editor(path)
        saved = path.read_bytes()
        if saved == opened or not saved.strip():
            output.say("Nothing was changed.")
            _print_version(row.scene, row.version or 0, row.version == active, as_json)
        else:
            operation = PublishFile(
                path=path, scene=row.scene, activate=not draft, expect=active, base=row.ref
            )
            _report(
                change(db, operation, note, dry_run, as_json, allow_breaking, trust_usage), as_json
            )
    except typer.Exit:
        output.say(f"Your text is in {path}.")
        raise
    except ScenebookError as error:
        if not path.exists() or path.read_bytes() == opened:
            path.unlink(missing_ok=True)
            raise
        again = ["scenebook", "publish", name, "--scene", row.scene, "--base", row.ref]
        if draft:
            again.append("--draft")
        if note:
            again += ["--note", note]
        if db:
            again += ["--db", "SAME_URL"]  # the URL may hold a password
        raise ScenebookError(
            f"{error} Your text is kept; to try again, run: {shlex.join(again)}"
        ) from None
    path.unlink()


def _run_editor(path: Path) -> None:
    """Open a file in $VISUAL or $EDITOR, and wait until the editor closes."""
    default = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), path], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise ScenebookError(
            f"The editor {editor!r} failed. Set EDITOR to one that works."
        ) from None


@commands.command(epilog=example("scenebook activate greet@2"))
def activate(
    ref: RefArgument,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the active one."""
    from scenebook.features.changes import Activate

    made = change(db, Activate(ref=ref), note, dry_run, as_json, allow_breaking, trust_usage)
    _report(made, as_json)


@commands.command(epilog=example("scenebook rollback greet"))
def rollback(
    scene: SceneArgument,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Return to the version that was active before. Again goes further back."""
    from scenebook.features.changes import Rollback

    made = change(db, Rollback(scene=scene), note, dry_run, as_json, allow_breaking, trust_usage)
    _report(made, as_json)


@commands.command(epilog=example("scenebook disable greet"))
def disable(
    scene: SceneArgument,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Leave a scene with no active version. Its versions are kept."""
    from scenebook.features.changes import Disable

    name = change(db, Disable(scene=scene), note, dry_run, as_json).result
    if as_json:
        output.print_json({"scene": name, "version": None, "enabled": False})
    else:
        print(f"{name} is disabled.")


@commands.command(epilog=example("scenebook purge greet@4"))
def purge(
    ref: RefArgument,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a version's text for good, as for a pasted secret. It must not be in use."""
    from scenebook.features.changes import Purge

    made = change(db, Purge(ref=ref), note, dry_run, as_json)
    if as_json:
        output.print_json({"purged": ref, "warnings": made.impact.warnings})
    else:
        print(f"{ref} is erased.")
    output.say(
        "Backups and database logs may still hold the text, and cases and calls may quote from it. "
        "If it was a secret, replace it."
    )
