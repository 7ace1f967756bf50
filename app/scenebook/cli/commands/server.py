"""The `serve` and `mcp` commands."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import model_options, output
from scenebook.cli.commands.maintenance import maintaining
from scenebook.cli.commands.tokens import open_tokens
from scenebook.cli.common import DatabaseOption, actor, example
from scenebook.errors import ScenebookError, needs_extra

if TYPE_CHECKING:
    from scenebook.server import OpenID

commands = typer.Typer()


def _oidc_option(metavar: str, help: str) -> Any:
    """Declare an option that the help lists under sign-in."""
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Sign-in with OpenID Connect")


def _openid(issuer: str | None, client: str | None, rules: list[str], **more: Any) -> "OpenID":
    """Return the settings that the --oidc options give."""
    from scenebook.server import OpenID

    if not (issuer and client and rules):
        raise ScenebookError("Sign-in needs --oidc-issuer, --oidc-client and an --oidc-group.")
    groups: dict[str, list[str]] = {}
    for rule in rules:
        # Both a group's name and a scope may hold an equals sign.
        if not (found := re.fullmatch(r"(.+?)=((?:reader|author|editor)(?::.*)?)", rule)):
            raise ScenebookError(
                f"--oidc-group takes GROUP=ROLE or GROUP=ROLE:SCOPE, not {rule!r}. The roles are "
                "reader, author and editor."
            )
        groups.setdefault(found[1], []).append(found[2])
    secret = os.environ.get("SCENEBOOK_OIDC_SECRET") or None
    return OpenID(issuer, client, secret, groups=groups, **more)


@commands.command(epilog=example("scenebook serve", "scenebook serve --host 0.0.0.0 --port 8080"))
def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token or sign-in.")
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
    oidc_issuer: Annotated[str | None, _oidc_option("URL", "The provider's address.")] = None,
    oidc_client: Annotated[
        str | None, _oidc_option("ID", "The client id. Its secret is $SCENEBOOK_OIDC_SECRET.")
    ] = None,
    oidc_group: Annotated[
        list[str] | None,
        _oidc_option("GROUP=ROLE", "A group's role, or ROLE:SCOPE. Repeatable."),
    ] = None,
    oidc_groups_claim: Annotated[str, _oidc_option("CLAIM", "It lists the groups.")] = "groups",
    oidc_name_claim: Annotated[str, _oidc_option("CLAIM", "It names the person.")] = "email",
    oidc_session_hours: Annotated[float, _oidc_option("N", "How long a session lasts.")] = 8,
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
        from scenebook.server.paths import is_loopback

    keeping = None if keep_calls is None else KeepCalls(days=keep_calls)
    sign_in = None
    if oidc_issuer or oidc_client or oidc_group:
        sign_in = _openid(
            oidc_issuer,
            oidc_client,
            oidc_group or [],
            groups_claim=oidc_groups_claim,
            name_claim=oidc_name_claim,
            session_hours=oidc_session_hours,
        )
    with open_tokens(db) as tokens:
        has_way_in = bool(tokens.in_use() or sign_in)
    if not (has_way_in or is_loopback(host)):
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
        app = create_app(registry, sign_in=sign_in, hosts=allow_host or (), model_client=client)
        if sign_in:
            app.state.access.provider.sessions.check_tables()
        address = listening.address_of(listener)
        output.say(f"Serving at {address}  (Ctrl+C stops it)")
        if not has_way_in:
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
