"""`serve` and `mcp`."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from scenebook.cli import model_options, output
from scenebook.cli.commands.maintenance import maintaining
from scenebook.cli.commands.tokens import open_tokens
from scenebook.cli.common import DatabaseOption, actor, example
from scenebook.errors import ScenebookError, needs_extra

commands = typer.Typer()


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
    usage: Annotated[
        bool, typer.Option("--usage", help="Count the API's renders, and take outcomes.")
    ] = False,
    keep_calls: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Also keep their values, for so long.")
    ] = None,
    model: model_options.Model = None,
    provider: model_options.Provider = None,
    base_url: model_options.BaseUrl = None,
    settings: model_options.Settings = None,
    timeout: model_options.Timeout = None,
    json_mode: model_options.JsonMode = None,
    db: DatabaseOption = None,
) -> None:
    """Run the web console and the HTTP API. It also does what `maintain` does."""
    from scenebook import KeepCalls, Registry

    with needs_extra("server", "scenebook serve"):
        from scenebook.server import User, create_app, listening
        from scenebook.server.auth.gate import is_loopback

    keeping = None if keep_calls is None else KeepCalls(days=keep_calls)
    with open_tokens(db) as tokens:
        has_tokens = bool(tokens.in_use())
    if not (has_tokens or is_loopback(host)):
        raise ScenebookError(
            f"Other machines could reach {host!r}, and there are no tokens yet. Make one with "
            "`scenebook token create NAME --role editor`, or leave out --host."
        )
    client = None
    if model or provider or base_url or os.environ.get("SCENEBOOK_MODEL"):
        client = model_options.open_client(model, provider, base_url, settings, timeout, json_mode)
    with (
        Registry(db, usage=usage, keep_calls=keeping) as registry,
        listening.listen(host, port) as listener,
    ):
        registry.refresh()
        app = create_app(registry, hosts=allow_host or (), model_client=client)
        address = listening.address_of(listener)
        output.say(f"Serving at {address}  (Ctrl+C stops it)")
        if not has_tokens:
            code = app.state.access.invite(User(actor() or "console", "editor"))
            output.say("There are no tokens yet. This link signs one browser in, once:")
            output.say(f"  {address}/sign-in/link?code={code}", "bold")
            output.say("For a colleague or a program: scenebook token create NAME --role reader")
        with suppress(KeyboardInterrupt), maintaining(registry):
            listening.run(app, listener, access_log=access_log)


@commands.command(epilog=example("scenebook mcp --db sqlite:////srv/app/scenebook.db"))
def mcp(db: DatabaseOption = None) -> None:
    """Offer the active scenes to an MCP client. It uses standard input and output."""
    import asyncio

    from scenebook import Registry

    with needs_extra("mcp", "scenebook mcp"):
        from scenebook.server.mcp_prompts import PromptServer

    with Registry(db, max_staleness=0) as registry, suppress(KeyboardInterrupt):
        asyncio.run(PromptServer(registry).run())
