"""The `token` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    duration_of,
    example,
    open_registry,
)

if TYPE_CHECKING:
    from scenebook.features.tokens.tokens import Tokens

commands = typer.Typer()
token = typer.Typer(
    help="Give people and programs access to the server.",
    no_args_is_help=True,
    epilog=example("scenebook token create billing --role reader"),
)
commands.add_typer(token, name="token")

NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="Whose it is. History credits changes to this name.")
]


class _Role(StrEnum):
    reader = "reader"
    author = "author"
    editor = "editor"


@contextmanager
def open_tokens(db: str | None) -> Iterator["Tokens"]:
    """Open the tokens of a database."""
    from scenebook.features.tokens.tokens import Tokens
    from scenebook.runtime.registry import database_of

    with open_registry(db) as registry:
        yield Tokens(database_of(registry, "A token"))


def _expiry(written: str) -> datetime:
    """Return the time that `--expires` names: a duration from now, or a date."""
    if (duration := duration_of(written, "hdw")) is not None:
        return datetime.now(UTC) + duration
    try:
        return datetime.fromisoformat(written.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "write 12h, 90d, 2w or a date such as 2030-06-30.", param_hint="--expires"
        ) from None


@token.command(
    epilog=example(
        "TOKEN=$(scenebook token create billing --role reader)",
        "scenebook token create pat --role author --scope 'support/*' --expires 90d",
    )
)
def create(
    name: NameArgument,
    role: Annotated[
        _Role,
        typer.Option(help="An author saves drafts and asks for changes. An editor makes them."),
    ] = _Role.reader,
    scope: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="It may change only these scenes. A selector also limits reading. Repeatable.",
        ),
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="It stops working after 12h, 90d or 2w, or on a date."),
    ] = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
) -> None:
    """Make a token and print it. It is stored hashed, so it cannot be shown again."""
    expiry = None if expires is None else _expiry(expires)
    with open_tokens(db) as tokens:
        secret = tokens.create(name, role.value, scope or (), expires_at=expiry, dry_run=dry_run)
    if dry_run:
        output.say(f"Would create the token {name!r}, with the role {role.value}.")
    else:
        print(secret)


@token.command("list", epilog=example("scenebook token list"))
def list_tokens(as_json: JsonOption = False, db: DatabaseOption = None) -> None:
    """Show who has a token, and who had one."""
    with open_tokens(db) as tokens:
        found = tokens.all()
    if as_json:
        output.print_json(found)
    elif found:
        output.print_table(
            ("Name", "Role", "Scopes", "Created", "Expires", "Revoked"),
            [
                (
                    *(each.name, each.role, ", ".join(each.scopes)),
                    *map(output.local_time, (each.created_at, each.expires_at, each.revoked_at)),
                )
                for each in found
            ],
        )
    else:
        output.say("There are no tokens. Make one with `scenebook token create NAME`.")


@token.command(epilog=example("scenebook token revoke billing"))
def revoke(name: NameArgument, dry_run: DryRunOption = False, db: DatabaseOption = None) -> None:
    """End a token, or a person's sessions. Writes stop at once, and reads within a second."""
    with open_tokens(db) as tokens:
        tokens.revoke(name, dry_run=dry_run)
    output.say(f"{'Would revoke' if dry_run else 'Revoked'} the access of {name!r}.")
