"""The `maintain` command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import sleep
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, DryRunOption, JsonOption, example, open_registry

if TYPE_CHECKING:
    from scenebook import Registry

commands = typer.Typer()


@contextmanager
def maintaining(registry: "Registry") -> Iterator[None]:
    """Do maintenance in the background until the block ends, and print what it does."""
    from scenebook.features.maintenance import logger, watching
    from scenebook.runtime.registry import database_of

    with output.logging_to_stderr(logger.name), watching(database_of(registry, "maintain")):
        yield


@commands.command(epilog=example("scenebook maintain", "scenebook maintain --watch"))
def maintain(
    watch: Annotated[bool, typer.Option("--watch", help="Go on until stopped.")] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
) -> None:
    """End worse rollouts, deliver webhooks and drop old outcomes. `serve` does this itself."""
    from scenebook.features.maintenance import Maintenance, work_due
    from scenebook.runtime.registry import database_of

    if watch and (as_json or dry_run):
        option = "--json" if as_json else "--dry-run"
        raise typer.BadParameter("it reports one run, so leave out --watch.", param_hint=option)
    with open_registry(db) as registry:
        registry.refresh()  # a wrong URL should end the command, and not be watched
        if watch:
            output.say("Watching for work that is due. (Ctrl+C stops it)")
            with suppress(KeyboardInterrupt), maintaining(registry):
                while True:
                    sleep(3600)
            return
        if dry_run:
            result = Maintenance(tuple(work_due(database_of(registry, "maintain"))))
        else:
            result = registry.maintain()
    if as_json:
        output.print_json(result)
    else:
        for line in result.done:
            output.say(line)
        if not (result.done or result.failed):
            output.say("Nothing was due.")
    for line in result.failed:
        output.fail(line)
    raise typer.Exit(1 if result.failed else 0)
