"""Gathers the commands, and turns expected errors into a message and an exit status."""

import io
import re
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

import typer
from typer.main import get_command

from scenebook.cli import commands, output
from scenebook.cli.common import DatabaseOption, example
from scenebook.errors import ScenebookError

# The help and the reference list the commands in this order.
_HEADINGS = {
    "Everyday": "seed list show render diff history undo serve",
    "Change a prompt": "publish edit activate rollback rollout label alias disable purge",
    "Work with files and git": "check status pull migration types",
    "Try and measure": "run calls replay eval cases usage chat",
    "Move in and out": "import adopt export promote",
    "Look after the database": "init doctor maintain dump restore",
    "Share and review": "token protect request webhook mcp",
}
_HELP = ["-h", "--help"]

app = typer.Typer(
    name="scenebook",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": _HELP},
    epilog=example("scenebook seed prompts/", "scenebook list", "scenebook render --help"),
)


def _show_version(asked: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if asked:
        from importlib.metadata import version

        print(f"scenebook {version('scenebook')}")
        raise typer.Exit


@app.callback()
def root(
    db: DatabaseOption = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Versioned LLM prompts in your own SQLite or Postgres database."""


for _module in iter_modules(commands.__path__, f"{commands.__name__}."):
    _commands = import_module(_module.name).commands
    app.registered_commands += _commands.registered_commands
    app.registered_groups += _commands.registered_groups


def _under_headings(group: Any) -> Any:
    """Sort the commands under the help's headings, each with its first sentence."""
    places = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}
    for name, command in group.commands.items():
        command.rich_help_panel = places[name]
        command.short_help = re.split(r"(?<=\.)\s", command.help)[0]
    group.commands = {name: group.commands[name] for name in places}
    return group


def _plain_help(command: Any) -> Any:
    """Remove the <bool> that Typer writes beside a switch, as if the switch took a value."""
    for parameter in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _plain_help(subcommand)
    return command


@cache
def root_command() -> Any:
    """Return the `scenebook` command with all its subcommands."""
    return _plain_help(_under_headings(get_command(app)))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. An expected error is printed as one message, and exits with 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with output.logging_to_stderr("scenebook.database"), output.not_logging("scenebook.seed"):
            root_command()(arguments, prog_name="scenebook")
    except (ScenebookError, OSError) as error:  # such as a full disk under the output
        output.fail(str(error))
        sys.exit(1)
