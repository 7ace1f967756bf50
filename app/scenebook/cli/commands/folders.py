"""The commands that keep a folder in step with the database: `status`, `pull` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    SourceOption,
    SyntaxOption,
    example,
)
from scenebook.cli.exported import exported_data, print_exported, summarize_exported

if TYPE_CHECKING:
    from scenebook import Change
    from scenebook.features.git.pull import Pulled
    from scenebook.features.git.status import FolderStatus, SceneStatus

commands = typer.Typer()

FolderArgument = Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder of scene files.")]


@commands.command(
    epilog=example("scenebook status prompts/", "scenebook status prompts/ --exit-code")
)
def status(
    folder: FolderArgument,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit 1 if a scene differs, or is held.")
    ] = False,
    source: SourceOption = None,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show, for each scene, whether its file or the database is ahead."""
    from scenebook.features.git.status import compare_folder

    found = compare_folder(db, folder, source=source, syntax=syntax)
    if as_json:
        output.print_json([_status_data(each, found) for each in found.scenes])
    else:
        rows = [
            (
                each.scene,
                Text(each.state, "dim" if each.state == "same" else "yellow"),
                _detail(each),
            )
            for each in found.scenes
        ]
        output.print_table(("SCENE", "STATUS", "DETAIL"), rows, cut_last=True)
    for hold in found.holds.values():
        output.warn(hold)
    _say_left_out(found)
    output.say(f"Scenes: {output.counts_of(each.state for each in found.scenes)}.")
    if exit_code and (found.holds or any(each.state != "same" for each in found.scenes)):
        raise typer.Exit(1)


@commands.command(epilog=example("scenebook pull prompts/", "scenebook pull prompts/ --dry-run"))
def pull(
    folder: FolderArgument,
    dry_run: DryRunOption = False,
    source: SourceOption = None,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge the database's edits into the files. A conflict is marked, and exits 1."""
    from scenebook.features.git.pull import pull_scenes
    from scenebook.features.git.status import compare_folder

    found = compare_folder(db, folder, source=source, syntax=syntax)
    results = pull_scenes(found.scenes, folder, syntax=syntax, dry_run=dry_run)
    if as_json:
        output.print_json([_pulled_data(each) for each in results])
    else:
        _print_pulled(results, dry_run)
    for each in results:
        if each.reason:
            output.warn(f"{each.scene!r} still differs. {each.reason}")
        if each.result == "conflict" and not dry_run:
            output.fail(
                f"{each.path} has a conflict. Settle it there; if that drops or rewords the "
                f"database's edit, seed with `--force {each.scene}`."
            )
    _say_left_out(found)
    counts = output.counts_of(each.result for each in results)
    summary = f"Files: {counts}." if results else "There is nothing to pull."
    output.say(f"{summary} Nothing was written." if dry_run and results else summary)
    if any(each.result == "conflict" for each in results):
        raise typer.Exit(1)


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


def _print_pulled(results: "list[Pulled]", dry_run: bool) -> None:
    """Print each file's result with the edits that it took in, and in a dry run its diff."""
    rows = []
    for each in results:
        result = Text(
            each.result, {"conflict": "red", "skipped": "yellow"}.get(each.result, "green")
        )
        first, *others = [_describe_edit(each.scene, change) for change in each.edits] or [""]
        rows += [(each.scene, result, first), *(("", Text(), edit) for edit in others)]
    output.print_table(("SCENE", "RESULT", "EDITS"), rows)
    if dry_run:
        for diff in filter(None, map(_diff, results)):
            print()
            output.print_diff(diff)


def _diff(pulled: "Pulled") -> str:
    """Return the diff of a file before and after a pull."""
    from scenebook.files.diff import diff_texts

    name = str(pulled.path)
    return diff_texts(name if pulled.before else "(nothing)", pulled.before, name, pulled.after)


def _detail(scene: "SceneStatus") -> str:
    """Return the reason why a scene differs: a deleted file, the last edit, or an obstacle."""
    if scene.file_was_deleted:
        return "its file was deleted"
    if scene.edits:
        return _describe_edit(scene.scene, scene.edits[-1])
    return scene.obstacle or ""


def _describe_edit(scene: str, change: "Change") -> str:
    """Describe one edit of a scene in a line: when, what, by whom and why."""
    what = change.summary if change.scene == scene else f"{change.scene}: {change.summary}"
    who = f" by {change.actor}" if change.actor else ""
    why = f": {change.note}" if change.note else ""
    return f"{output.local_time(change.changed_at)} {what}{who}{why}"


def _status_data(scene: "SceneStatus", status: "FolderStatus") -> dict[str, object]:
    """Return one scene's status as `--json` prints it."""
    return {
        "scene": scene.scene,
        "status": scene.state,
        "path": scene.file.origin.file if scene.file and scene.file.origin else None,
        "version": scene.active.version if scene.active else None,
        "edits": scene.edits,
        "held": scene.scene in status.holds,
    }


def _pulled_data(pulled: "Pulled") -> dict[str, object]:
    """Return the result of pulling one scene as `--json` prints it."""
    return {
        "scene": pulled.scene,
        "result": pulled.result,
        "path": str(pulled.path) if pulled.path else None,
        "edits": pulled.edits,
        "diff": _diff(pulled),
        "reason": pulled.reason,
    }


def _say_left_out(status: "FolderStatus") -> None:
    """Say how many scenes were not compared, because another folder seeded them."""
    if status.elsewhere:
        sources = ", ".join(f"{count} from {name!r}" for name, count in status.elsewhere.items())
        output.say(f"Left out, as seeded from elsewhere: {sources}.")
