"""The `chat` command, which talks to one of the three agents."""

import os
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import model_options, output
from scenebook.cli.common import DatabaseOption, WhereOption, example
from scenebook.default_url import has_database
from scenebook.errors import ScenebookError, StoreError
from scenebook.prompts.variants import parse_where

if TYPE_CHECKING:
    from scenebook import Registry

commands = typer.Typer()


class _Agent(StrEnum):
    conversation = "conversation"
    react = "react"
    navigator = "navigator"


class _Mode(StrEnum):
    normal = "normal"
    agent = "agent"


class _Language(StrEnum):
    en = "en"
    zh = "zh"


def _agent_option(agent: _Agent, name: str, help: str, **more: Any) -> Any:
    """Declare an option that only one agent has, listed under that agent in the help."""
    panel = f"With --agent {agent}"
    return typer.Option(name, help=help, rich_help_panel=panel, show_default=False, **more)


@commands.command(
    epilog=example(
        "scenebook chat --provider ollama --model qwen3",
        'scenebook chat --agent react --root notes "Which notes mention Lisbon?"',
        "scenebook chat --agent navigator --origin http://localhost:8000 --window",
    )
)
def chat(
    message: Annotated[
        str | None, typer.Argument(metavar="MESSAGE", help="Answer this one message, and exit.")
    ] = None,
    agent: Annotated[_Agent, typer.Option(help="Who answers.")] = _Agent.conversation,
    steps: Annotated[bool, typer.Option("--steps", help="Show each step as it ends.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each run, with its trace, as JSON.")
    ] = False,
    where: WhereOption = None,
    db: DatabaseOption = None,
    mode: Annotated[
        _Mode | None,
        _agent_option(
            _Agent.conversation, "--mode", "In agent mode a draft is checked. Default: normal."
        ),
    ] = None,
    tools: Annotated[
        Path | None,
        _agent_option(
            _Agent.conversation,
            "--tools",
            "A Python file, whose public functions are the tools.",
            metavar="FILE",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
    language: Annotated[
        _Language | None,
        _agent_option(
            _Agent.conversation, "--language", "Of the built-in pack. Default: from $LANG."
        ),
    ] = None,
    root: Annotated[
        Path | None,
        _agent_option(
            _Agent.react, "--root", "The folder to work in. Default: this one.", metavar="DIR"
        ),
    ] = None,
    yes: Annotated[
        bool, _agent_option(_Agent.react, "--yes", "Delete and replace without asking.")
    ] = False,
    audit_log: Annotated[
        Path | None,
        _agent_option(
            _Agent.react, "--audit-log", "Append every step to this file.", metavar="FILE"
        ),
    ] = None,
    origins: Annotated[
        list[str] | None,
        _agent_option(
            _Agent.navigator, "--origin", "A site it may reach. Repeatable.", metavar="URL"
        ),
    ] = None,
    window: Annotated[
        bool,
        _agent_option(_Agent.navigator, "--window", "Show the browser, so that you can log in."),
    ] = False,
    screenshots: Annotated[
        bool,
        _agent_option(
            _Agent.navigator, "--screenshots", "Send pictures too, to a model that reads them."
        ),
    ] = False,
    model: model_options.Model = None,
    provider: model_options.Provider = None,
    base_url: model_options.BaseUrl = None,
    settings: model_options.Settings = None,
    timeout: model_options.Timeout = None,
    json_mode: model_options.JsonMode = None,
) -> None:
    """Talk to a built-in agent. It answers questions, works on files or uses a browser.

    Scenes that the database lacks come from the built-in pack. Each line of a pipe is one message.
    Outside a terminal's prompt, it exits 1 if a task failed or was not finished.
    """
    owners: dict[_Agent, dict[str, object]] = {
        _Agent.conversation: {"--mode": mode, "--tools": tools, "--language": language},
        _Agent.react: {"--root": root, "--yes": yes, "--audit-log": audit_log},
        _Agent.navigator: {"--origin": origins, "--window": window, "--screenshots": screenshots},
    }
    for owner, options in owners.items():
        for option, value in options.items():
            if value and owner != agent:
                raise typer.BadParameter(f"it needs --agent {owner}.", param_hint=option)
    if agent == _Agent.navigator and not origins:
        raise typer.BadParameter(
            "name a site that it may reach, such as https://example.com, or '*' for any.",
            param_hint="--origin",
        )

    from scenebook.agents import ConversationFlow, Navigator, ReactAgent
    from scenebook.cli.chat_terminal import Terminal

    client = model_options.open_client(model, provider, base_url, settings, timeout, json_mode)
    with _open_prompts(db, _pack(agent, language)) as prompts, Terminal(steps, as_json) as terminal:
        terminal.enter(client)
        run: Callable[..., Any]
        if agent == _Agent.conversation:
            flow = ConversationFlow(prompts, client, _load_tools(tools) if tools else ())
            run = partial(flow.run, mode=mode.value if mode else None)
            run = run if as_json else partial(run, on_text=terminal.stream)
        elif agent == _Agent.react:
            root = root or Path()
            confirm: Any = (lambda _: True) if yes else terminal.confirm
            run = ReactAgent(prompts, client, root, confirm=confirm, audit_log=audit_log).run
            output.say(f"The agent can read and edit the files under {root.resolve()}.", "dim")
        else:
            navigator = Navigator(
                prompts,
                client,
                origins or (),
                confirm=terminal.confirm if terminal.interactive else None,
                screenshots=screenshots,
                launch={"headless": not window},
            )
            terminal.enter(navigator)
            run = navigator.run
            if not window:
                output.say("The browser is hidden. To log in or to watch, add --window.", "dim")
        if not terminal.converse(partial(run, where=parse_where(where or ())), message):
            raise typer.Exit(1)


def _pack(agent: _Agent, language: _Language | None) -> str:
    """Return the built-in pack of an agent. The conversation's is Chinese or English, by locale."""
    locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
    chinese = (language or locale).startswith("zh")
    return f"pack:{agent}" + ("-en" if agent == _Agent.conversation and not chinese else "")


def _open_prompts(db: str | None, pack: str) -> "Registry":
    """Open the database with the pack as its fallback. With no database, open the pack alone."""
    from scenebook import Registry

    built_in = Registry.from_files(pack)
    advice = f"To edit its scenes: scenebook seed {pack}"
    try:
        with Registry(db) as stored:
            infos = stored.snapshot().scenes()
    except StoreError:
        if has_database(db):
            raise  # its scenes may hold rules that the built-in ones lack
        output.say(f"There is no database here, so this is the built-in {pack}. {advice}", "dim")
        return built_in
    known = {name for info in infos for name in (info.scene, *info.aliases)}
    wanted = [info.scene for info in built_in.snapshot().scenes()]
    if missing := [scene for scene in wanted if scene not in known]:
        what = "this agent's scenes" if missing == wanted else ", ".join(missing)
        output.say(f"The database lacks {what}, so the built-in {pack} stands in. {advice}", "dim")
    return Registry(db, fallback=pack)


def _load_tools(file: Path) -> list[Callable[..., Any]]:
    """Run a Python file, and return the public functions that it defines."""
    import inspect
    from importlib.machinery import SourceFileLoader
    from types import ModuleType

    name = "scenebook_chat_tools"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    sys.path.insert(0, str(file.resolve().parent))  # as `python FILE` does
    try:
        SourceFileLoader(name, str(file)).exec_module(module)
    except Exception as error:
        raise ScenebookError(f"{file} does not run: {type(error).__name__}: {error}") from error
    functions: list[Callable[..., Any]] = [
        value
        for key, value in vars(module).items()
        if inspect.isroutine(value) and value.__module__ == name and not key.startswith("_")
    ]
    if not functions:
        raise ScenebookError(f"{file} defines no public function. Write each tool with `def`.")
    return functions
