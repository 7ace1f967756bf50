"""`adopt`, `dump` and `restore`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Annotated, BinaryIO, cast

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, JsonOption, NoteOption, actor, example
from scenebook.errors import ConflictError, ScenebookError

if TYPE_CHECKING:
    from scenebook.store.database import Database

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
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, and write nothing.")
    ] = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy in the prompts of a table of your own, with all their versions."""
    from scenebook.store import adopt as adoption
    from scenebook.store.database import Database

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
        if dry_run:
            done = adoption.plan(database, legacy, syntax)
        else:
            with _no_file_left_behind(database):
                done = adoption.adopt(database, legacy, syntax, rename_to, actor(), note)
    for warning in done.warnings:
        output.warn(warning)
    if as_json:
        output.print_json({"scenes": done.scenes, "warnings": done.warnings})
    else:
        rows = [
            (
                s.scene,
                s.result,
                s.versions,
                f"v{s.version}" if s.version else "",
                s.original_version,
            )
            for s in done.scenes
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


@commands.command(epilog=example("scenebook dump prompts.jsonl", "scenebook dump - | gzip > p.gz"))
def dump(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write, or - for stdout.")],
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write everything, history too, to a file that either engine can restore."""
    from scenebook.store import dump as dumping
    from scenebook.store.database import Database

    to_stdout = str(file) == "-"
    if to_stdout and as_json:
        raise typer.BadParameter("the dump itself is going to stdout.", param_hint="--json")
    with (
        _file_errors("write", file),
        Database(db) as database,
        nullcontext(sys.stdout.buffer) if to_stdout else _replacing(file) as stream,
    ):
        counts = dumping.dump(database, stream)
    _report("Dumped", counts, as_json)


@commands.command(epilog=example("scenebook restore prompts.jsonl --db postgresql://app@host/app"))
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A dump, or - for stdin.")],
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill a new or empty registry from a dump, all or nothing."""
    from scenebook.store import dump as dumping
    from scenebook.store.database import Database
    from scenebook.store.dump_format import Reader

    from_stdin = str(file) == "-"
    with (
        _file_errors("read", file),
        nullcontext(sys.stdin.buffer) if from_stdin else file.open("rb") as stream,
        Database(db) as database,
        _no_file_left_behind(database),
    ):
        counts = dumping.restore(database, Reader(stream, "stdin" if from_stdin else str(file)))
    _report("Restored", counts, as_json)


def _report(verb: str, counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        output.print_json(counts)
    output.say(f"{verb}. Versions: {counts[_OUR_TABLE]}, changes: {counts['prompt_changes']}.")


@contextmanager
def _replacing(file: Path) -> Iterator[BinaryIO]:
    """An earlier dump gives way only to a whole new one, and any other file not at all."""
    from scenebook.store.dump_format import FORMAT

    if file.exists() and not file.is_file():
        raise ScenebookError(f"{file} is not a plain file. Name one, or write to stdout with -.")
    if file.exists() and file.stat().st_size:
        with file.open("rb") as existing:
            if FORMAT.encode() not in existing.read(40):
                raise ScenebookError(f"{file} exists and is not a dump. Choose another name.")
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as stream:
        try:
            yield cast(BinaryIO, stream)
            stream.close()
            Path(stream.name).replace(file)
        finally:
            Path(stream.name).unlink(missing_ok=True)


@contextmanager
def _no_file_left_behind(database: "Database") -> Iterator[None]:
    path = database.path if database.path and not database.path.exists() else None
    try:
        yield
    finally:
        if path and path.exists() and not path.stat().st_size:
            database.close()
            path.unlink()


@contextmanager
def _file_errors(verb: str, file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScenebookError(f"Cannot {verb} {file}: {error.strerror}.") from None
