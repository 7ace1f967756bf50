"""`adopt`."""

import sys
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    NoteOption,
    actor,
    example,
)
from scenebook.errors import ConflictError

commands = typer.Typer()

_OUR_TABLE = "prompt_templates"


@commands.command(
    epilog=example(
        "scenebook adopt --table prompts --dry-run",
        "scenebook adopt --table llm_texts --from sqlite:///old.db --column scene=title",
    )
)
def adopt(
    table: Annotated[str, typer.Option("--table", metavar="NAME", help="A table or a view.")],
    source_url: Annotated[
        str | None, typer.Option("--from", metavar="URL", help="Its database, if not --db.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="FIELD=COLUMN",
            help="Where a field is, as in scene=title. Repeatable.",
        ),
    ] = None,
    syntax: Annotated[
        str | None,
        typer.Option(
            "--syntax", metavar="NAME", help="By default angle or braces, as each text suggests."
        ),
    ] = None,
    rename_to: Annotated[
        str | None,
        typer.Option(
            "--rename-to", metavar="NAME", help="A new name for your own prompt_templates table."
        ),
    ] = None,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy in the prompts of a table of your own. All their versions come along."""
    from scenebook.features.adoption import adopt as adoption
    from scenebook.store.changes.release import ReleaseWriter
    from scenebook.store.db.database import Database

    chosen = {}
    for pair in columns or ():
        field, equals, column = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write FIELD=COLUMN, not {pair!r}.", param_hint="--column")
        chosen[field.strip()] = column.strip()
    with Database(db) as database, Database(db if source_url is None else source_url) as source:
        legacy = adoption.read(source, table, chosen)
        output.say("Columns: " + ", ".join(f"{f}={c}" for f, c in legacy.columns.items()) + ".")
        if legacy.left_out:
            output.say(f"Left out: {', '.join(legacy.left_out)}.")
        has_our_name = table.rpartition(".")[2].lower() == _OUR_TABLE
        in_the_way = has_our_name and adoption.is_in_the_way(database)
        if in_the_way and not (rename_to or dry_run):
            rename_to = _offer_to_rename()
        elif rename_to and not in_the_way:
            raise ConflictError("No table is in the way, so none is renamed. Drop --rename-to.")
        writer = ReleaseWriter(actor(), note, dry_run=dry_run)
        scenes = adoption.adopt(database, legacy, writer, syntax=syntax, rename_to=rename_to)
    for warning in writer.impact.warnings:
        output.warn(warning)
    if as_json:
        output.print_json({"scenes": scenes, "warnings": writer.impact.warnings})
    else:
        rows = [
            (
                s.scene,
                s.result,
                s.versions,
                f"v{s.version}" if s.version else "",
                s.original_version,
            )
            for s in scenes
        ]
        output.print_table(("SCENE", "RESULT", "VERSIONS", "ENABLED", "WAS CALLED"), rows)
    if dry_run:
        output.say("Nothing was written.")
    else:
        output.say(f"Your table is {f'now called {rename_to}' if rename_to else 'as it was'}.")


def _offer_to_rename() -> str:
    name = f"{_OUR_TABLE}_old"
    said = f"The registry needs the name {_OUR_TABLE}, and code that reads your table will notice."
    if sys.stdin.isatty() and typer.confirm(f"{said} Rename yours to {name}?", err=True):
        return name
    raise ConflictError(
        f"{said} Nothing was changed. Agree with `--rename-to {name}`, or adopt it into another "
        "database with --from and --db."
    )
