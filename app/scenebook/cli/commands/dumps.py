"""The `dump` and `restore` commands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, DryRunOption, JsonOption, example
from scenebook.errors import ScenebookError

commands = typer.Typer()


@commands.command(epilog=example("scenebook dump prompts.jsonl", "scenebook dump - | gzip > p.gz"))
def dump(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write, or - for stdout.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace a dump whose history this registry lacks.")
    ] = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Back up the registry, history too. SQLite and Postgres can each restore the file."""
    from scenebook.features.backup import dump as dumping

    to_stdout = str(file) == "-"
    if to_stdout and as_json:
        raise typer.BadParameter("the dump itself is going to stdout.", param_hint="--json")
    with _file_errors("write", file):
        dumped = dumping.dump(db, sys.stdout.buffer if to_stdout else file, force=force)
    _report("Dumped", dumped.rows, as_json)
    if dumped.left_out:
        left_out = ", ".join(f"{rows} of {table}" for table, rows in dumped.left_out.items())
        output.say(f"A dump leaves these rows out: {left_out}.")


@commands.command(epilog=example("scenebook restore prompts.jsonl --db postgresql://app@host/app"))
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A dump, or - for stdin.")],
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill a new or empty registry from a dump, all or nothing."""
    from scenebook.features.backup import dump as dumping

    from_stdin = str(file) == "-"
    with (
        _file_errors("read", file),
        nullcontext(sys.stdin.buffer) if from_stdin else file.open("rb") as stream,
    ):
        counts = dumping.restore(db, stream, "stdin" if from_stdin else str(file), dry_run=dry_run)
    _report("Would restore" if dry_run else "Restored", counts, as_json)


def _report(verb: str, counts: dict[str, int], as_json: bool) -> None:
    """Say how many versions and changes were copied. The JSON has each table's count."""
    if as_json:
        output.print_json(counts)
    versions, changes = (counts.get(name, 0) for name in ("prompt_templates", "prompt_changes"))
    output.say(f"{verb}. Versions: {versions}, changes: {changes}.")


@contextmanager
def _file_errors(verb: str, file: Path) -> Iterator[None]:
    """Turn an OSError into a message such as "Cannot read FILE: reason"."""
    try:
        yield
    except OSError as error:
        raise ScenebookError(f"Cannot {verb} {file}: {error.strerror}.") from None
