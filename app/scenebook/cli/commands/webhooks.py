"""The `webhook` commands."""

from enum import StrEnum
from typing import Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import DatabaseOption, DryRunOption, JsonOption, example, open_registry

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
    from scenebook.features.webhooks.webhooks import add_webhook

    with open_registry(db) as registry:
        added = add_webhook(registry, url, link, format.value, dry_run=dry_run)
    if dry_run:
        output.say(f"Would add webhook {added.number}. Nothing was written.")
        return
    print(added.secret)
    output.say(
        f"Added webhook {added.number}. Try it with `scenebook webhook test {added.number}`. "
        "Messages are sent while `scenebook serve` or `scenebook maintain --watch` runs."
    )


@webhook.command("list", epilog=example("scenebook webhook list"))
def list_all(as_json: JsonOption = False, db: DatabaseOption = None) -> None:
    """Show each webhook's host, and how many messages wait for it."""
    from scenebook.features.webhooks.webhooks import list_webhooks

    with open_registry(db) as registry:
        found = list_webhooks(registry)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (
                *(each.number, each.host, each.format, each.waiting),
                "stopped" if each.stopped else output.local_time(each.retry_at),
                each.last_error,
            )
            for each in found
        ]
        output.print_table(("NUMBER", "HOST", "FORMAT", "WAITING", "NEXT TRY", "FAILURE"), rows)
    else:
        output.say("There are no webhooks. Add one with `scenebook webhook add URL`.")


@webhook.command("test", epilog=example("scenebook webhook test 1"))
def send_sample(number: NumberArgument, db: DatabaseOption = None) -> None:
    """Send one signed test message now. If a stopped webhook takes it, it starts again."""
    from scenebook.features.webhooks.webhooks import send_test_message

    with open_registry(db) as registry:
        send_test_message(registry, number)
    output.say(f"Webhook {number} took the test message.")


@webhook.command(epilog=example("scenebook webhook remove 1"))
def remove(
    number: NumberArgument, dry_run: DryRunOption = False, db: DatabaseOption = None
) -> None:
    """Remove a webhook. Messages that wait for it are not sent."""
    from scenebook.features.webhooks.webhooks import remove_webhook

    with open_registry(db) as registry:
        remove_webhook(registry, number, dry_run=dry_run)
    output.say(f"{'Would remove' if dry_run else 'Removed'} webhook {number}.")
