"""The `adopt` command."""

import os
import sys
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.commands.migrations import AlembicConfigOption, AlembicHeadOption
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    NoteOption,
    actor,
    example,
)

commands = typer.Typer()


@commands.command(
    epilog=example(
        "scenebook adopt --table prompts --dry-run",
        "scenebook adopt --table prompt_templates --rename-to legacy_prompts --migration",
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
    aliases: Annotated[
        list[str] | None,
        typer.Option(
            "--alias", metavar="COPY=SCENE", help="Make a copy an alias of its scene. Repeatable."
        ),
    ] = None,
    migration: Annotated[
        bool, typer.Option("--migration", help="Write an Alembic revision that does it all.")
    ] = False,
    config: AlembicConfigOption = None,
    head: AlembicHeadOption = None,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy in the prompts of a table of your own. All their versions come along."""
    from scenebook.features.adoption.adopt import AdoptionRequest, adopt_table

    chosen = _pairs(columns, "--column", "FIELD=COLUMN")
    copies = _pairs(aliases, "--alias", "COPY=SCENE")
    request = AdoptionRequest(table, chosen, syntax, copies, rename_to, _offer_to_rename)
    if migration and source_url:
        raise typer.BadParameter("a revision reads only its own database.", param_hint="--from")
    if not migration and (config or head):
        raise typer.BadParameter("--config and --head are for --migration.")
    written = None
    if migration:
        from scenebook.migrate.adoption import write_adoption

        done, written = write_adoption(
            db, request, message=note, config_file=config, head=head, dry_run=dry_run
        )
    else:
        done = adopt_table(
            db, request, source_url=source_url, actor=actor(), note=note, dry_run=dry_run
        )
    path = written.path if written else None
    output.say("Columns: " + ", ".join(f"{f}={c}" for f, c in done.columns.items()) + ".")
    if done.left_out:
        output.say(f"Left out: {', '.join(done.left_out)}.")
    for warning in done.warnings:
        output.warn(warning)
    if as_json:
        output.print_json(
            {"scenes": done.scenes, "warnings": done.warnings, "path": str(path) if path else None}
        )
    else:
        rows = [
            (
                each.scene,
                each.result,
                each.versions,
                f"v{each.version}" if each.version else None,
                each.original_version,
            )
            for each in done.scenes
        ]
        output.print_table(("SCENE", "RESULT", "VERSIONS", "ENABLED", "WAS CALLED"), rows)
    new_name = done.renamed_to
    if dry_run:
        output.say("Nothing was written.")
    elif written and path:
        output.say(
            f"Wrote {os.path.relpath(path)}. Review it, then run `{written.upgrade_command}`."
        )
    else:
        output.say(f"Your table is {f'now called {new_name}' if new_name else 'as it was'}.")
    if new_name and not dry_run:
        output.say(
            f"In your own code, write {new_name} for {table}: in the old model's __tablename__, "
            "and in each ForeignKey to it."
        )


def _pairs(written: list[str] | None, option: str, form: str) -> dict[str, str]:
    """Return the NAME=VALUE texts of a repeated option as a mapping. `form` is for the error."""
    pairs = {}
    for pair in written or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write {form}, not {pair!r}.", param_hint=option)
        pairs[name.strip()] = value.strip()
    return pairs


def _offer_to_rename() -> str | None:
    """Ask whether the user's table may be renamed, and return its new name or None."""
    from scenebook.features.adoption.adopt import NAME_IS_NEEDED, USUAL_NEW_NAME

    question = f"{NAME_IS_NEEDED} Rename yours to {USUAL_NEW_NAME}?"
    return USUAL_NEW_NAME if sys.stdin.isatty() and typer.confirm(question, err=True) else None
