"""The `history` and `undo` commands."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import fields
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.changes import change, print_effects
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    NoteOption,
    example,
)
from scenebook.errors import ScenebookError

if TYPE_CHECKING:
    from scenebook import Change
    from scenebook.features.changes import Operation

commands = typer.Typer()

_HEADINGS = ("RELEASE", "TIME", "BY", "SCENE", "CHANGE", "NOTE")
_ON_A_SCREEN = 200
_A_PAGE = 2000


@commands.command(epilog=example("scenebook history agent_router"))
def history(
    scene: Annotated[str | None, typer.Argument(metavar="SCENE", help="Only this scene.")] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help="Only the last N releases.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help=f"In a terminal, go past the last {_ON_A_SCREEN} changes.")
    ] = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the changes, newest first."""
    from scenebook import Registry
    from scenebook.features.history import history_page

    is_brief = sys.stdout.isatty() and not (everything or as_json or limit)
    with Registry(db) as registry:
        size = _ON_A_SCREEN if is_brief else _A_PAGE
        first, rest = history_page(registry, scene, limit=limit, page_size=size)

        def later() -> "Iterator[Change]":
            """Yield the changes that follow the first page."""
            cursor = rest
            while cursor:  # a transaction a page, so that a slow pipe holds up no writer
                page, cursor = history_page(
                    registry,
                    scene,
                    limit=limit,
                    before=first[0].release + 1,
                    page_size=_A_PAGE,
                    cursor=cursor,
                )
                yield from page

        if not (first or as_json):
            output.say("Nothing has changed yet.")
        if as_json or (rest and not is_brief):
            _stream_changes(chain(first, later()), as_json)
        else:
            _print_changes(first, as_json)
        if rest and is_brief:
            output.say(f"These are the last {_ON_A_SCREEN} changes. Add --all for the rest.")


def _print_changes(changes: "list[Change]", as_json: bool) -> None:
    """Print a few changes, as a table or as JSON."""
    if as_json:
        _stream_changes(changes, as_json)
    else:
        output.print_table(_HEADINGS, _rows(changes))


def _stream_changes(changes: "Iterable[Change]", as_json: bool) -> None:
    """Print any number of changes as they are read, as a table or as JSON."""
    from scenebook import Change

    names = [*(field.name for field in fields(Change)), "summary"]
    if as_json:
        output.stream_json({name: getattr(each, name) for name in names} for each in changes)
    else:
        output.stream_table(_HEADINGS, _rows(changes))


def _rows(changes: "Iterable[Change]") -> Iterator[tuple[str, ...]]:
    """Yield a table row for each change. A release's time, author and note are given only once."""
    above = None
    for each in changes:
        credit = (each.release, each.actor, each.note, each.cause)
        when, by, why = "", "", ""
        if credit != above:
            when, by = output.local_time(each.changed_at), each.actor or ""
            why = each.note or each.cause or ""
        above = credit
        what = f"{each.summary} [unreviewed]" if each.unreviewed else each.summary
        yield str(each.release), when, by, each.scene, what, why


@commands.command(epilog=example("scenebook undo", "scenebook undo 12", "scenebook undo --to 9"))
def undo(
    release: Annotated[
        int | None, typer.Argument(metavar="RELEASE", help="By default the last one.")
    ] = None,
    to: Annotated[
        int | None,
        typer.Option("--to", metavar="RELEASE", help="Make everything as it was after this one."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="In a terminal, do not ask first.")
    ] = False,
    dry_run: DryRunOption = False,
    note: NoteOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reverse one release whole, or all since one, as a new release."""
    from scenebook import Registry
    from scenebook.features.changes import Undo, UndoLast, UndoTo
    from scenebook.features.history import history_page

    if release is not None and to is not None:
        raise typer.BadParameter("give either a RELEASE or --to.")
    operation: Operation = UndoLast() if release is None else Undo(release=release)
    if to is not None:
        operation = UndoTo(release=to)
    fingerprint = None
    if release is None and sys.stdin.isatty() and not (yes or dry_run):
        operation, fingerprint = _confirmed_undo(db, operation, to)
    made = change(db, operation, note, dry_run, as_json, fingerprint=fingerprint)
    changes = []
    if made.release is None:
        output.say("Things are as they were already, so nothing was changed.")
    else:
        with Registry(db) as registry:
            changes = history_page(registry, limit=1, before=made.release + 1).changes
    _print_changes(changes, as_json)


def _confirmed_undo(
    db: str | None, operation: "Operation", to: int | None
) -> tuple["Operation", str]:
    """Show what would be undone, and ask, since the last release may be a colleague's.

    Returns the operation that was agreed to, and the fingerprint of its impact.
    """
    from scenebook import Registry
    from scenebook.features.changes import Consent, Undo, make_direct_change
    from scenebook.features.history import history_page

    with Registry(db) as registry:
        last = next(iter(history_page(registry, page_size=1).changes), None)
        if last and to is None:
            operation = Undo(release=last.release)
        impact = make_direct_change(registry, operation, Consent(), dry_run=True).impact
    if last:
        who = f" by {last.actor}" if last.actor else ""
        why = f": {last.note}" if last.note else ""
        when = output.local_time(last.changed_at)
        output.say(f"The last release is {last.release}, {when}{who}{why}", "bold")
    with redirect_stdout(sys.stderr):
        print_effects(impact)
    if not typer.confirm("Undo it?" if to is None else f"Go back to release {to}?", err=True):
        raise ScenebookError("Nothing was changed.")
    return operation, impact.fingerprint
