"""`webhook`."""

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, DryRunOption, JsonOption, example
from scenebook.errors import ScenebookError

if TYPE_CHECKING:
    from sqlalchemy import Connection

T = TypeVar("T")

commands = typer.Typer()
webhook = typer.Typer(
    help="Tell Slack or a program of each release and change request.",
    no_args_is_help=True,
    epilog=example("scenebook webhook add https://example.com/hooks/prompts"),
)
commands.add_typer(webhook, name="webhook")

NumberArgument = Annotated[int, typer.Argument(metavar="NUMBER", help="As `webhook list` has it.")]


class _Format(StrEnum):
    json = "json"
    slack = "slack"


def _transact(db: str | None, work: "Callable[[Connection], T]", dry_run: bool = False) -> T:
    from scenebook.store.db.database import Database

    with Database(db) as database:
        return database.transact_existing(work, commit=not dry_run)


@webhook.command(
    epilog=example('scenebook webhook add "$URL" --format slack --link https://prompts.example.com')
)
def add(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where messages are posted.")],
    link: Annotated[
        str | None, typer.Option(metavar="URL", help="The console's address, to link to.")
    ] = None,
    format: Annotated[_Format, typer.Option(help="What the receiver expects.")] = _Format.json,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
) -> None:
    """Add a webhook, and print its signing secret, which is not shown again."""
    from scenebook.features.webhooks.sending import signer
    from scenebook.features.webhooks.webhooks import add_webhook

    def work(connection: "Connection") -> tuple[int, str]:
        number, secret = add_webhook(connection, url, link, format.value)
        signer(secret)  # say now if its library is missing
        return number, secret

    number, secret = _transact(db, work, dry_run)
    if dry_run:
        output.say(f"Would add webhook {number}. Nothing was written.")
        return
    print(secret)
    output.say(
        f"Added webhook {number}. Try it with `scenebook webhook test {number}`. Messages are sent "
        "while `scenebook serve` or `scenebook maintain --watch` runs."
    )


@webhook.command("list", epilog=example("scenebook webhook list"))
def list_all(as_json: JsonOption = False, db: DatabaseOption = None) -> None:
    """Show each webhook's host, and how many messages wait for it."""
    from scenebook.features.webhooks.webhooks import list_webhooks

    found = _transact(db, list_webhooks)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (
                *(each.number, each.host, each.format, each.waiting),
                *(output.local_time(each.retry_at), each.last_error),
            )
            for each in found
        ]
        output.print_table(("NUMBER", "HOST", "FORMAT", "WAITING", "NEXT TRY", "FAILURE"), rows)
    else:
        output.say("There are no webhooks. Add one with `scenebook webhook add URL`.")


@webhook.command("test", epilog=example("scenebook webhook test 1"))
def send_sample(number: NumberArgument, db: DatabaseOption = None) -> None:
    """Send one signed test message now."""
    from scenebook.features.webhooks.messages import sample_message
    from scenebook.features.webhooks.sending import send
    from scenebook.features.webhooks.webhooks import read_webhook

    found = _transact(db, lambda connection: read_webhook(connection, number))
    if failure := send(sample_message(), found):
        raise ScenebookError(f"Webhook {number} failed: {failure}.")
    output.say(f"Webhook {number} took the test message.")


@webhook.command(epilog=example("scenebook webhook remove 1"))
def remove(
    number: NumberArgument, dry_run: DryRunOption = False, db: DatabaseOption = None
) -> None:
    """Remove a webhook. Messages that wait for it are not sent."""
    from scenebook.features.webhooks.webhooks import remove_webhook

    _transact(db, lambda connection: remove_webhook(connection, number), dry_run)
    output.say(f"{'Would remove' if dry_run else 'Removed'} webhook {number}.")
