"""The `import` command: reads prompts, stores them or writes files, and reports on their uses."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    ForceOption,
    JsonOption,
    KeepOption,
    NoteOption,
    TrustUsageOption,
    actor,
    example,
)
from scenebook.cli.exported import exported_data, print_exported, summarize_exported
from scenebook.cli.plans import print_plan
from scenebook.errors import ScenebookError, StoreError, raise_problems

if TYPE_CHECKING:
    from scenebook.formats.core.calls import Replacement
    from scenebook.formats.importer import Imported
    from scenebook.prompts.source import Source

commands = typer.Typer()

T = TypeVar("T")

_NO_PATCH = "No patch was written, since the code would get other texts than it has."


@commands.command(
    "import",
    epilog=example(
        "scenebook import app/prompts.py --to prompts/",
        "scenebook import app/ --to prompts/ --patch move.diff --registry app.registry:prompts",
        "scenebook import prompts/ --from dollar --dry-run",
        "scenebook import sheet.csv --column scene=Title --column prompt=Text",
        "scenebook import sqlite:///mlflow.db --from mlflow",
    ),
)
def import_prompts(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Files, folders, or an MLflow URI.")
    ],
    format_name: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FORMAT",
            help="python, format, jinja, scene, dollar, braces, gemini, claude, fabric, prompty, "
            "dotprompt, github, langfuse, mlflow or csv. By default the extension decides.",
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--to", metavar="FOLDER", help="Write scene files, and use no database."),
    ] = None,
    syntax: Annotated[
        str | None,
        typer.Option("--syntax", metavar="angle", help="Translate every text to this syntax."),
    ] = None,
    dry_run: DryRunOption = False,
    skip_errors: Annotated[
        bool, typer.Option("--skip-errors", help="Import the rest when some are refused.")
    ] = False,
    encoding: Annotated[
        str, typer.Option("--encoding", metavar="NAME", help="The files' encoding.")
    ] = "utf-8",
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="FIELD=HEADER",
            help="The CSV column of scene, prompt, system, description or model. Repeatable.",
        ),
    ] = None,
    single_braces: Annotated[
        bool, typer.Option("--single-braces", help="Read {name} as a variable, like {{name}}.")
    ] = False,
    take: Annotated[
        list[str] | None,
        typer.Option(
            "--take",
            metavar="NAME",
            help="Also import this Python text, or those that a pattern matches. Repeatable.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            "--skip",
            metavar="NAME",
            help="Leave out this prompt, or those that a pattern matches. Repeatable.",
        ),
    ] = None,
    patch: Annotated[
        Path | None,
        typer.Option(
            "--patch", metavar="FILE", help="Write a diff that replaces the uses in Python code."
        ),
    ] = None,
    registry: Annotated[
        str | None,
        typer.Option(
            "--registry", metavar="MODULE:NAME", help="The Registry that the patched code imports."
        ),
    ] = None,
    literal: Annotated[
        list[str] | None,
        typer.Option(
            "--literal",
            metavar="NAME",
            help="This text, or those that a pattern matches, is never filled. Repeatable.",
        ),
    ] = None,
    jinja_options: Annotated[
        list[str] | None,
        typer.Option(
            "--jinja-option",
            metavar="NAME",
            help="trim_blocks, lstrip_blocks or keep_trailing_newline, if you set it. Repeatable.",
        ),
    ] = None,
    live: Annotated[
        list[str] | None,
        typer.Option(
            "--live",
            metavar="LABEL",
            help="The label of the versions to make active, or `latest`. Repeatable.",
        ),
    ] = None,
    catalog: Annotated[
        str | None,
        typer.Option(
            "--catalog", metavar="CATALOG.SCHEMA", help="Where Unity Catalog holds the prompts."
        ),
    ] = None,
    force: ForceOption = None,
    keep: KeepOption = None,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring in prompts from your code or from another tool. Edits made since are kept."""
    from scenebook import init_database
    from scenebook.formats.core.source import Options
    from scenebook.formats.importer import read_prompts
    from scenebook.formats.python.patch import RegistryName, check_patch_path, make_patch

    if patch and not registry:
        reason = "say which Registry the code is to use, such as --registry app.registry:prompts."
        raise typer.BadParameter(reason, param_hint="--patch")
    registry_name = RegistryName.parse(registry) if registry else RegistryName("", "prompts")
    if patch:
        check_patch_path(patch)
    if syntax and syntax.lower() != "angle":
        reason = "only angle can hold every text. To say what the files are, use --from."
        raise typer.BadParameter(reason, param_hint="--syntax")
    options = Options(
        encoding,
        _column_map(columns or []),
        single_braces,
        live_labels=live or (),
        catalog=catalog,
        take=take or (),
        skip=skip or (),
        literal=literal or (),
        jinja_options=jinja_options or (),
        in_angle=bool(syntax),
        for_files=folder is not None,
        settled=(*(force or ()), *(keep or ())),
    )
    with ExitStack() as opened:
        existing = _scenes_in(folder) if folder else _stored_scenes(db, opened)
        imported = read_prompts(
            paths,
            format_name and format_name.lower(),
            options,
            existing=existing,
            progress=_with_progress,
        )
    if imported.problems and not (skip_errors and imported.files):
        if imported.files:
            output.say(f"To import the other {len(imported.files)}, add --skip-errors.")
        raise_problems(imported.problems)
    if not imported.files:
        raise ScenebookError(" ".join(["There is nothing to import.", *imported.notes[:3]]))
    skipped = [f"Skipped {problem}" for problem in imported.problems]
    diff, calls = b"", imported.calls
    if patch:
        diff, calls = make_patch(calls, imported.program, registry_name)
    uses = _Uses(calls, registry_name.name, patch, diff)
    if folder:
        _write_files(imported, uses, folder, force or [], skipped, as_json=as_json, dry_run=dry_run)
        return
    plan = init_database(
        db,
        *imported.files,
        force=force or (),
        keep=keep or (),
        allow_breaking=allow_breaking,
        trust_usage=trust_usage,
        dry_run=dry_run,
        actor=actor(),
        note=note,
    )
    # A seed's own warnings suggest another `syntax`, which is no way out for a translated text.
    seed_warnings = plan.warnings if format_name == "scene" else plan.impact.warnings
    plan = replace(plan, warnings=(*imported.notes, *seed_warnings, *skipped))
    if not as_json:
        uses.print()
    print_plan(plan, as_json, dry_run=dry_run, more=uses.data())
    if (versions := sum(len(file.versions) or 1 for file in imported.files)) > len(imported.files):
        output.say(f"The import has {versions} versions, of which only the live ones are listed.")
    if skipped:
        output.say(f"Skipped: {len(skipped)}.", "yellow")
    if patch and plan.held:
        output.say(_NO_PATCH)
        raise typer.Exit(1)
    uses.finish(dry_run=dry_run)


def _stored_scenes(db: str | None, opened: ExitStack) -> "Source | None":
    """Return the database's scenes, or None if it has no tables yet. `opened` closes it."""
    from scenebook import Registry
    from scenebook.runtime.snapshot import source_of

    try:
        return source_of(opened.enter_context(Registry(db)).snapshot())
    except StoreError:  # not made yet; any other cause stops the seed
        return None


def _scenes_in(folder: Path) -> "Source | None":
    """Return the scenes that a folder already holds, or None if there is no such folder."""
    from scenebook.files.folders import entries_of, load_sources
    from scenebook.prompts.source import Entries

    return Entries(entries_of(load_sources([folder]).files)) if folder.is_dir() else None


def _write_files(
    imported: "Imported",
    uses: "_Uses",
    folder: Path,
    force: list[str],
    skipped: list[str],
    *,
    as_json: bool,
    dry_run: bool,
) -> None:
    """Write the scenes to a folder, then the patch. Exit with 1 if a file was left alone."""
    from scenebook.files.export import export_scenes

    results = export_scenes(
        imported.files, folder, lambda scene, _: scene in force, dry_run=dry_run
    )
    written = {each.scene for each in results if each.result not in ("held", "skipped")}
    unwritten = {each.scene for each in results} - written
    uses = replace(uses, calls=[call for call in uses.calls if call.scene not in unwritten])
    warnings = [*imported.notes, *skipped]
    warnings += (
        f"{each.path} says something else, and was left alone. "
        f"To overwrite it, add --force {shlex.quote(each.scene)}."
        for each in results
        if each.result == "held"
    )
    if as_json:
        data = {"scenes": exported_data(results), "warnings": warnings}
        output.print_json(data | uses.data())
    else:
        uses.print()
        print_exported(results)
    for warning in warnings:
        output.warn(warning)
    summarize_exported(results, dry_run=dry_run)
    if unwritten:
        if uses.patch:
            output.say(_NO_PATCH)
        raise typer.Exit(1)
    uses.finish(dry_run=dry_run)


@dataclass(frozen=True)
class _Uses:
    """The report on the prompts' uses, and the `diff` that goes to the file `patch`."""

    calls: "list[Replacement]"
    registry: str
    patch: Path | None
    diff: bytes

    def print(self) -> None:
        """List the places in the code that use a prompt, except those that the patch replaces."""
        shown = [call for call in self.calls if not (self.patch and call.span)]
        for call in shown:
            print(output.visible(f"{call.place}: {call.replaces}".removesuffix(": ")))
            if code := call.code(self.registry):
                print(output.visible(f"    {code}"))
            if call.left:
                print(output.visible(f"    Left: {call.left}"))
        if shown:
            print()

    def data(self) -> dict[str, Any]:
        """Return the uses as `--json` prints them."""
        fields = (
            "scene",
            "file",
            "line",
            "column",
            "replaces",
            "arguments",
            "result",
            "runs",
            "left",
        )
        return {
            "calls": [
                {**{name: getattr(call, name) for name in fields}, "call": call.code(self.registry)}
                for call in self.calls
            ]
        }

    def finish(self, *, dry_run: bool) -> None:
        """Write the patch, and say how many uses it replaces."""
        sure = sum(call.span is not None for call in self.calls)
        count = f"{sure} of {sum(call.runs != 'never' for call in self.calls)} uses"
        if not self.patch:
            if sure:
                output.say(f"To replace {count}, add --patch FILE --registry MODULE:NAME.")
        elif not sure:
            output.say("No patch was written, since there is no use that it could replace.")
        elif dry_run:
            output.say(f"The patch would replace {count}.")
        else:
            self.patch.write_bytes(self.diff)
            output.say(
                f"The patch replaces {count}. Next: git apply {shlex.quote(str(self.patch))}"
            )


def _column_map(pairs: list[str]) -> dict[str, str]:
    """Return the CSV header of each field, from `--column FIELD=HEADER` options."""
    columns = {}
    for pair in pairs:
        field, _, header = (part.strip() for part in pair.partition("="))
        if not (field and header) or field.lower() in columns:
            reason = f"write it as FIELD=HEADER, once for each field, not {pair!r}."
            raise typer.BadParameter(reason, param_hint="--column")
        columns[field.lower()] = header
    return columns


def _with_progress(items: Sequence[T]) -> Iterable[T]:
    """Return the items, behind a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        output.say(f"Reading {len(items)} {'source' if len(items) == 1 else 'sources'}.")
        return items
    from rich.progress import track

    return track(items, "Reading", console=output.console(stderr=True), transient=True)
