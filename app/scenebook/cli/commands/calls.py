"""The `calls` and `replay` commands."""

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text
from typer.core import TyperGroup

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    SyntaxOption,
    duration_of,
    example,
    open_registry,
)
from scenebook.cli.workspace import AllowOption, WorkspaceOption, YesOption, workspace_from
from scenebook.errors import plural, some_of

if TYPE_CHECKING:
    from scenebook.features.calls.calls import Call, CallDetails
    from scenebook.features.calls.replay import Replay

_EXAMPLE_STYLES = {"fails": "bold red", "differs": "bold", "unknown": "bold yellow"}


class _ListsByDefault(TyperGroup):
    """Reads `calls SCENE --since 1d` as `calls list SCENE --since 1d`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = args and (args[0] in self.commands or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["list", *args])


commands = typer.Typer()
calls = typer.Typer(
    cls=_ListsByDefault,
    help="Find, show or erase kept calls. With no command, it lists them.",
    epilog=example("scenebook calls support/answer --since 1d", "scenebook calls show RECEIPT"),
)
commands.add_typer(calls, name="calls")

_RECEIPT_HELP = "A render's receipt, or a call's id."
KeyOption = Annotated[
    str | None, typer.Option("--key", metavar="USER", help="The rollout key of the user's calls.")
]


def _since(written: str) -> datetime:
    """Return the time that `--since` names: a duration before now, or an ISO time."""
    if (duration := duration_of(written, "mhdw")) is not None:
        return datetime.now(UTC) - duration
    try:
        return datetime.fromisoformat(written.strip()).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "write 30m, 12h, 1d, 2w, or a time such as 2026-03-01T14:00.", param_hint="--since"
        ) from None


@calls.command(
    "list",
    epilog=example(
        "scenebook calls support/answer --metric thumbs=0",
        "scenebook calls list --since 1d --search refund",
    ),
)
def list_calls(
    scene: Annotated[
        str | None, typer.Argument(metavar="SCENE", help="A scene, a variant, or scene@3.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="30m, 12h, 1d, 2w, or a time.")
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME=NUMBER", help="An outcome. Repeatable.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="In the values, reply, error or trace id.")
    ] = None,
    key: KeyOption = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only renders that failed.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", help="How many, at most.")] = 50,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """List kept calls, newest first."""
    from scenebook.features.calls.calls import CallFilter, find_calls, parse_metrics

    start = None if since is None else _since(since)
    wanted = CallFilter(scene, start, parse_metrics(metric or ()), search, key, failed or None)
    with open_registry(db) as registry:
        page = find_calls(registry, wanted, limit=limit)
    if as_json:
        output.print_json(page.calls)
    else:
        headings = ("CALL", "TIME", "SERVED", "OUTCOMES", "VALUES")
        output.print_table(headings, map(_row, page.calls), cut_last=True)
    if page.next:
        output.say(f"These are the newest {limit}. Narrow the search, or raise --limit.", "dim")
    elif not page.calls:
        output.say("No call fits. Calls are kept by Registry(url, keep_calls=KeepCalls(days=7)).")


def _row(call: "Call") -> tuple[str, ...]:
    """Return a call's cells in the list: short id, time, version, outcomes and values."""
    from scenebook.features.calls.calls import SHORT_ID, main_outcomes, summary_of

    when, outcomes = output.local_time(call.made_at), _pairs(main_outcomes(call))
    return call.id[:SHORT_ID], when, call.ref, outcomes, summary_of(call)


def _pairs(mapping: dict[str, Any]) -> str:
    """Return a mapping as text, such as "thumbs=1, seconds=0.42"."""
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in mapping.items()
    )


@calls.command(epilog=example("scenebook calls show RECEIPT --json"))
def show(
    receipt: Annotated[str, typer.Argument(metavar="RECEIPT", help=_RECEIPT_HELP)],
    workspace: WorkspaceOption = None,
    allow: AllowOption = None,
    yes: YesOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a call: its values, the messages that the model was sent, and the reply."""
    from scenebook.features.calls.calls import details_of, read_call

    with open_registry(db, workspace_from(workspace, allow, yes)) as registry:
        call = details_of(read_call(registry, receipt), inject=True)
    if as_json:
        output.print_json(call)
    else:
        _print_call(call)


def _print_call(call: "CallDetails") -> None:
    """Print a call's details to stderr, and its values, messages and reply to stdout."""
    from scenebook.features.calls.calls import NOT_EXACT

    when = output.local_time(call.made_at)
    output.say(f"{' + '.join(call.parts)}, on {when}, at release {call.release}", "bold")
    facts = {
        "Where": _pairs(call.where),
        "Outcomes": _pairs(call.outcomes),
        "Passed but not kept": ", ".join(call.not_kept),
        "Trace": call.trace_id,
    }
    for name, fact in facts.items():
        if fact:
            output.say(f"{name}: {fact}", "dim")
    if call.error:
        output.warn(f"This render failed. {call.error}")
    elif not call.exact:
        output.warn(" ".join(filter(None, [NOT_EXACT, call.problem])))
    output.print_heading("--- values ---")
    output.print_text(json.dumps(call.values, ensure_ascii=False, indent=2) + "\n")
    output.print_messages(call.messages or ())
    if call.reply is not None:
        output.print_heading("--- reply ---")
        output.print_text(call.reply + "\n")


@calls.command(
    epilog=example("scenebook calls forget RECEIPT", "scenebook calls forget --key user-42")
)
def forget(
    receipt: Annotated[str | None, typer.Argument(metavar="RECEIPT", help=_RECEIPT_HELP)] = None,
    key: KeyOption = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a call, or all of a user's, and the cases made from them. This cannot be undone."""
    from scenebook.features.calls import erasing

    with open_registry(db) as registry:
        erased = erasing.forget(registry, receipt, key=key, dry_run=dry_run)
    if as_json:
        output.print_json(erased)
    else:
        verb = "Would erase" if dry_run else "Erased"
        output.say(f"{verb} {plural(erased.calls, 'call')} and {plural(erased.cases, 'case')}.")


@commands.command(
    epilog=example(
        "scenebook replay support/answer@latest",
        "scenebook replay prompts/",
        "scenebook replay --request 7",
    )
)
def replay(
    change: Annotated[
        str | None,
        typer.Argument(metavar="REF|FOLDER", help="A version to activate, or a folder to seed."),
    ] = None,
    request: Annotated[int | None, typer.Option(metavar="N", help="An open request.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Calls of each scene; by default 1,000.")
    ] = None,
    syntax: SyntaxOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try a change on recent calls, with no model. It exits 1 if any would newly fail."""
    from scenebook.features.calls.replay import change_named
    from scenebook.features.calls.replay import replay as replay_calls

    candidate = change_named(change, request, syntax)
    with open_registry(db) as registry:
        result = replay_calls(registry, candidate, limit=limit)
    if as_json:
        output.print_json(result)
    else:
        _print_replay(result)
    if result.fails:
        output.fail(f"{plural(result.fails, 'recent call')} would newly fail.")
        raise typer.Exit(1)


def _print_replay(result: "Replay") -> None:
    """Print each scene's counts, and the first example of each kind of difference."""
    rows = (
        (
            *(each.scene, f"{each.calls:,}", f"{each.same:,}", f"{each.differs:,}"),
            Text(f"{each.fails:,}", "bold red" if each.fails else ""),
            *(f"{each.unknown:,}", each.token_change),
        )
        for each in result.scenes
    )
    output.print_table(("SCENE", "CALLS", "SAME", "DIFFER", "FAIL", "UNKNOWN", "TOKENS"), rows)
    for scene in result.scenes:
        firsts = {each.result: each for each in reversed(scene.examples) if each.detail}
        for each in reversed(firsts.values()):
            heading = f"\n{scene.scene}, {each.result}: call {each.call}"
            output.console().print(Text(heading, _EXAMPLE_STYLES[each.result]), soft_wrap=True)
            output.print_diff(each.detail + "\n", has_header=False)
    if result.without_calls:
        output.say(f"No calls are kept of {some_of(result.without_calls)}.", "dim")
    elif not result.scenes:
        output.say("This change alters nothing that a caller gets today.")
