"""`serve`, `mcp` and `token`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import model_options, output
from scenebook.cli.common import DatabaseOption, JsonOption, actor, example
from scenebook.errors import ScenebookError, needs_extra

if TYPE_CHECKING:
    from scenebook.store.tokens import Tokens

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
    editor = "editor"


@contextmanager
def _tokens(db: str | None) -> Iterator["Tokens"]:
    from scenebook.store.database import Database
    from scenebook.store.tokens import Tokens

    with Database(db) as database:
        yield Tokens(database)


@commands.command(epilog=example("scenebook serve", "scenebook serve --host 0.0.0.0 --port 8080"))
def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token to exist.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks one.")] = 8000,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name that the server is reached by. Repeatable."),
    ] = None,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log every request.")] = False,
    model: model_options.Model = None,
    provider: model_options.Provider = None,
    base_url: model_options.BaseUrl = None,
    settings: model_options.Settings = None,
    timeout: model_options.Timeout = None,
    json_mode: model_options.JsonMode = None,
    db: DatabaseOption = None,
) -> None:
    """Run the web console and the HTTP API."""
    from scenebook import Registry

    with needs_extra("server", "scenebook serve"):
        from scenebook.server import User, create_app, listening
        from scenebook.server.gate import is_loopback

    with _tokens(db) as tokens:
        has_tokens = bool(tokens.in_use())
    if not (has_tokens or is_loopback(host)):
        raise ScenebookError(
            f"Other machines could reach {host!r}, and there are no tokens yet. Make one with "
            "`scenebook token create NAME --role editor`, or leave out --host."
        )
    client = None
    if model or provider or base_url or os.environ.get("SCENEBOOK_MODEL"):
        client = model_options.open_client(model, provider, base_url, settings, timeout, json_mode)
    with Registry(db) as registry, listening.listen(host, port) as listener:
        registry.refresh()
        app = create_app(registry, hosts=allow_host or (), model_client=client)
        address = listening.address_of(listener)
        output.say(f"Serving at {address}  (Ctrl+C stops it)")
        if not has_tokens:
            code = app.state.access.invite(User(actor() or "console", "editor"))
            output.say("There are no tokens yet. This link signs one browser in, once:")
            output.say(f"  {address}/sign-in/link?code={code}", "bold")
            output.say("For a colleague or a program: scenebook token create NAME --role reader")
        with suppress(KeyboardInterrupt):
            listening.run(app, listener, access_log=access_log)


@commands.command(epilog=example("scenebook mcp --db sqlite:////srv/app/scenebook.db"))
def mcp(db: DatabaseOption = None) -> None:
    """Offer the active scenes to an MCP client, over standard input and output."""
    import asyncio

    from scenebook import Registry

    with needs_extra("mcp", "scenebook mcp"):
        from scenebook.server.mcp_prompts import PromptServer

    with Registry(db, max_staleness=0) as registry, suppress(KeyboardInterrupt):
        asyncio.run(PromptServer(registry).run())


@token.command(epilog=example("TOKEN=$(scenebook token create billing --role reader)"))
def create(
    name: NameArgument,
    role: Annotated[_Role, typer.Option(help="An editor may also change prompts.")] = _Role.reader,
    db: DatabaseOption = None,
) -> None:
    """Make a token and print it. It is stored hashed, so it cannot be shown again."""
    with _tokens(db) as tokens:
        print(tokens.create(name, role.value))


@token.command("list", epilog=example("scenebook token list"))
def list_tokens(as_json: JsonOption = False, db: DatabaseOption = None) -> None:
    """Show who has a token, and who had one."""
    with _tokens(db) as tokens:
        found = list(tokens.by_digest().values())
    if as_json:
        output.print_json(found)
    elif found:
        output.print_table(
            ("Name", "Role", "Created", "Revoked"),
            [
                (each.name, each.role, *map(output.local_time, (each.created_at, each.revoked_at)))
                for each in found
            ],
        )
    else:
        output.say("There are no tokens. Make one with `scenebook token create NAME`.")


@token.command(epilog=example("scenebook token revoke billing"))
def revoke(name: NameArgument, db: DatabaseOption = None) -> None:
    """End a token. Running servers refuse its writes at once, and its reads within a second."""
    with _tokens(db) as tokens:
        tokens.revoke(name)
    output.say(f"Revoked the token {name!r}.")
