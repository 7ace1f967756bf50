"""The `run` command, which sends a prompt to a model."""

import sys
from typing import Annotated

import typer

from scenebook.cli import model_options, output
from scenebook.cli.common import (
    AtOption,
    DatabaseOption,
    JsonOption,
    RefArgument,
    RolloutKeyOption,
    WhereOption,
    example,
    moment_of,
    open_registry,
)
from scenebook.cli.variables import VarOption, VarsFileOption, render_with_values
from scenebook.cli.workspace import AllowOption, WorkspaceOption, YesOption, workspace_from
from scenebook.prompts.variants import parse_where

commands = typer.Typer()


@commands.command(epilog=example("scenebook run normal -v question=你好 --model gpt-6-luna"))
def run(
    ref: RefArgument,
    var: VarOption = None,
    vars_file: VarsFileOption = None,
    where: WhereOption = None,
    rollout_key: RolloutKeyOption = None,
    at: AtOption = None,
    message: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A user message to send after the prompt.")
    ] = None,
    model: model_options.Model = None,
    provider: model_options.Provider = None,
    base_url: model_options.BaseUrl = None,
    settings: model_options.Settings = None,
    timeout: model_options.Timeout = None,
    json_mode: model_options.JsonMode = None,
    workspace: WorkspaceOption = None,
    allow: AllowOption = None,
    yes: YesOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a prompt to a model, and stream the reply."""
    from scenebook.llm.reply import text_or_calls

    client = model_options.open_client(model, provider, base_url, settings, timeout, json_mode)
    with open_registry(db, workspace_from(workspace, allow, yes)) as registry:
        snapshot = registry.snapshot(at=moment_of(at))
        prompt = snapshot.get(ref, where=parse_where(where or ()), rollout_key=rollout_key)
        rendered = render_with_values(prompt, var, vars_file)
    later = [{"role": "user", "content": message}] if message else []
    with client, client.stream(rendered, messages=later) as stream:
        last = "\n"
        try:
            for piece in stream:
                if not as_json:
                    output.print_text(piece)
                    last = piece
                    sys.stdout.flush()
        finally:
            if not last.endswith("\n"):
                print(flush=True)
    reply = stream.reply
    if as_json:
        output.print_json(reply)
    elif not reply.text:
        output.print_text(text_or_calls(reply) + "\n")
    if reply.finish_reason == "length":
        output.warn("The reply was cut at its length limit. Raise it with --set max_tokens=N.")
    output.say(f"{rendered.ref} on {reply.model}: {reply.usage}, {reply.seconds:.1f} s", "dim")
