"""`dump` and `restore`."""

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
    from scenebook.store.db.database import Database

    to_stdout = str(file) == "-"
    if to_stdout and as_json:
        raise typer.BadParameter("the dump itself is going to stdout.", param_hint="--json")
    with _file_errors("write", file), Database(db) as database:
        if to_stdout:
            counts = dumping.dump(database, sys.stdout.buffer)
        else:
            counts = dumping.dump_to_file(database, file, force=force)
    _report("Dumped", counts, as_json)


@commands.command(epilog=example("scenebook restore prompts.jsonl --db postgresql://app@host/app"))
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A dump, or - for stdin.")],
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill a new or empty registry from a dump, all or nothing."""
    from scenebook.features.backup import dump as dumping
    from scenebook.features.backup.dump_format import Reader
    from scenebook.store.db.database import Database

    from_stdin = str(file) == "-"
    with (
        _file_errors("read", file),
        nullcontext(sys.stdin.buffer) if from_stdin else file.open("rb") as stream,
        Database(db) as database,
    ):
        reader = Reader(stream, "stdin" if from_stdin else str(file))
        counts = dumping.restore(database, reader, dry_run=dry_run)
    _report("Would restore" if dry_run else "Restored", counts, as_json)


def _report(verb: str, counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        output.print_json(counts)
    versions, changes = (counts.get(name, 0) for name in ("prompt_templates", "prompt_changes"))
    output.say(f"{verb}. Versions: {versions}, changes: {changes}.")


@contextmanager
def _file_errors(verb: str, file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScenebookError(f"Cannot {verb} {file}: {error.strerror}.") from None
