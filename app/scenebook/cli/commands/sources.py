"""The `check` and `types` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, JsonOption, SyntaxOption, example, open_registry
from scenebook.errors import plural

if TYPE_CHECKING:
    from scenebook.errors import TemplateError
    from scenebook.files.lint import LintReport

commands = typer.Typer()


@commands.command(epilog=example("scenebook check prompts/", "scenebook check --json"))
def check(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE",
            help="Folders of scene files, or pack:NAME. With none, the database is checked.",
        ),
    ] = None,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find errors and likely mistakes in scenes. It exits 1 if there are any.

    With both SOURCE and `--db`, included scenes that are in no file come from the database.
    """
    if syntax and not sources:
        raise typer.BadParameter("it applies to files, so name a SOURCE.", param_hint="--syntax")
    report = _check(sources or [], syntax, db)
    if as_json:
        output.print_json(_as_data(report))
    else:
        _print_report(report)
    if report.findings:
        raise typer.Exit(1)


@commands.command(
    epilog=example(
        "scenebook types prompts/ -o prompt_types.py",
        "scenebook types prompts/ -o prompt_types.py --check",
    )
)
def types(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Folders of scene files, or pack:NAME.")
    ],
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .py to write.")],
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 if FILE is out of date.")
    ] = False,
    syntax: SyntaxOption = None,
) -> None:
    """Write Python types for the scenes. With them, mypy and pyright check your calls."""
    from scenebook.features.typing.signatures import read_signatures
    from scenebook.features.typing.typed_module import is_current, save_module, typed_module

    if file.suffix != ".py":
        raise typer.BadParameter("name a .py file, such as prompt_types.py.", param_hint="-o")
    signatures = read_signatures(sources, syntax)
    text = typed_module(signatures)
    if is_current(file, text):
        output.say(f"{file} is up to date.")
    elif check:
        output.fail(f"{file} is out of date. Run this again without --check.")
        raise typer.Exit(1)
    else:
        save_module(file, text)
        output.say(f"Wrote the types of {plural(len(signatures), 'scene')} to {file}.")


def _check(sources: list[str], syntax: str | None, db: str | None) -> "LintReport":
    """Check the files, the database, or the files with the database's scenes to include."""
    from scenebook.files.lint import check_files, check_source
    from scenebook.runtime.snapshot import source_of

    if sources and db is None:
        return check_files(sources, syntax)

    with open_registry(db) as registry:
        stored = source_of(registry.snapshot())
        return check_files(sources, syntax, stored) if sources else check_source(stored)


def _print_report(report: "LintReport") -> None:
    """Print a check's findings, advice and injections, one a line, and then a summary."""
    from scenebook.prompts.content import IGNORE_KEY

    for rule, error in report.findings:
        _print_line(f"{error} [{rule}]")
    for rule, error in report.advice:
        _print_line(f"{error} [advice: {rule}]")
    for scene, tag in report.accesses:
        verb = {"file": "read", "shell": "run"}.get(tag.kind, "inject")
        _print_line(str(tag.error(f"note: {scene!r} would {verb} {tag.written}")))
    found = plural(len(report.findings), "finding") if report.findings else "No findings"
    output.say(f"{found} in {plural(report.scenes, 'scene')}.")
    if rule := next((rule for rule, _ in report.findings if rule != "invalid"), ""):
        output.say(f"Where it is meant, add `{IGNORE_KEY}: [{rule}]` to the scene's front matter.")


def _print_line(text: str) -> None:
    """Print a text on exactly one line, with its line breaks and control characters escaped."""
    print(output.visible(text).replace("\n", "\\n"))


def _as_data(report: "LintReport") -> dict[str, Any]:
    """Return a check's report as `--json` prints it."""
    return {
        "scenes": report.scenes,
        "findings": [
            {"rule": rule, "message": error.reason, **_place(error)}
            for rule, error in report.findings
        ],
        "advice": [
            {"rule": rule, "message": error.reason, **_place(error)}
            for rule, error in report.advice
        ],
        "injections": [
            {"used_by": scene, "kind": tag.kind, "tag": tag.written, **_place(tag.error(""))}
            for scene, tag in report.accesses
        ],
    }


def _place(error: "TemplateError") -> dict[str, Any]:
    """Return the keys that say where in a scene or file an error is."""
    return {name: getattr(error, name) for name in ("scene", "file", "field", "line", "column")}
