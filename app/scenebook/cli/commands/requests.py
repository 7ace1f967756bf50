"""The `protect` and `request` commands."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.changes import print_effects
from scenebook.cli.common import (
    AllowBreakingOption,
    DatabaseOption,
    DryRunOption,
    JsonOption,
    NoteOption,
    RefArgument,
    RemoveOption,
    TrustUsageOption,
    actor,
    example,
    open_registry,
)
from scenebook.errors import ScenebookError, some_of

if TYPE_CHECKING:
    from scenebook import ChangeRequest, User
    from scenebook.features.review.users import Role

commands = typer.Typer()
request = typer.Typer(
    help="Ask for a change, or decide on one. You act as $SCENEBOOK_ACTOR, or else your login.",
    no_args_is_help=True,
    epilog=example("scenebook request list", "scenebook request approve 7"),
)
commands.add_typer(request, name="request")

_A_PAGE = 50

NumberArgument = Annotated[int, typer.Argument(metavar="NUMBER", help="As `request list` has it.")]
ReasonOption = Annotated[str | None, typer.Option("--reason", "-m", metavar="TEXT", help="Why.")]


@commands.command(epilog=example("scenebook protect 'billing/*'", "scenebook protect"))
def protect(
    pattern: Annotated[
        str | None, typer.Argument(metavar="PATTERN", help="Leave it out to list the patterns.")
    ] = None,
    remove: RemoveOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
) -> None:
    """Have a second person approve changes to these scenes. This binds the server's users."""
    from scenebook.features.review import protection

    if pattern is None and remove:
        raise typer.BadParameter("name the PATTERN to remove.")
    with open_registry(db) as registry:
        if pattern and remove:
            protection.unprotect(registry, pattern, dry_run=dry_run)
            output.say(f"{'Would remove' if dry_run else 'Removed'} the protection of {pattern!r}.")
        elif pattern is not None:
            names = protection.protect(registry, pattern, dry_run=dry_run)
            verb = "Would protect" if dry_run else "Protected"
            output.say(f"{verb} {pattern!r}{f', which covers {some_of(names)}' if names else ''}.")
            if not names:
                output.warn("It covers no scene yet. Check its spelling and letter case.")
        patterns = protection.covered_names(registry)
    if as_json:
        output.print_json(patterns)
    elif pattern is None and patterns:
        rows = [(each, len(names), ", ".join(names[:20])) for each, names in patterns.items()]
        output.print_table(("PATTERN", "COVERS", "NAMES"), rows, cut_last=True)
    elif pattern is None:
        output.say("No scene is protected. Protect some with `scenebook protect PATTERN`.")


@request.command(epilog=example("scenebook request create greet@3 -m 'Shorter answers'"))
def create(
    ref: RefArgument,
    note: NoteOption = None,
    allow_breaking: AllowBreakingOption = False,
    trust_usage: TrustUsageOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
) -> None:
    """Ask for a stored version to be activated, and print the request's number."""
    from scenebook import Review

    with open_registry(db) as registry:
        outcome = Review(registry).change(
            _user("author"),
            [{"op": "activate", "ref": ref}],
            note=note,
            allow_breaking=allow_breaking,
            trust_usage=trust_usage,
            dry_run=dry_run,
        )
    if not outcome.needs_review:
        raise ScenebookError(f"{ref!r} is active already, so there is nothing to ask for.")
    for warning in outcome.impact.warnings:
        output.warn(warning)
    if outcome.request is None:
        print_effects(outcome.impact)
        output.say("Nothing was written.")
    elif as_json:
        output.print_json(outcome.request)
    else:
        print(outcome.request.number)
        output.say(f"Asked. Another editor runs `scenebook request show {outcome.request.number}`.")


@request.command("list", epilog=example("scenebook request list --closed"))
def list_requests(
    closed: Annotated[bool, typer.Option("--closed", help="Those that were decided.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, help=f"At most N; without --json, {_A_PAGE} by default."
        ),
    ] = None,
    before: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, help="Only those with lower numbers.")
    ] = None,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
) -> None:
    """List the requests that wait for an editor, newest first."""
    from scenebook.features.approvals import queue

    limit = limit or (None if as_json else _A_PAGE)
    with open_registry(db) as registry:
        found = queue.list_requests(registry, closed=closed, limit=limit, before=before)
        outdated = set() if as_json else queue.out_of_date(registry, found)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (
                *(each.number, output.local_time(each.asked_at), each.asked_by, each.summary),
                *("out of date" if each.number in outdated else _state(each), each.note),
            )
            for each in found
        ]
        output.print_table(("NUMBER", "TIME", "BY", "CHANGE", "STATE", "NOTE"), rows, cut_last=True)
        if len(found) == limit:
            output.say(f"For older ones, add --before {found[-1].number}.")
    else:
        output.say("No request has been decided." if closed else "No request is waiting.")


def _state(found: "ChangeRequest") -> str:
    """Return a request's state in words, such as "waiting" or "declined by ann"."""
    return "waiting" if found.is_open else f"{found.state} by {found.decided_by}"


@request.command(epilog=example("scenebook request show 7"))
def show(number: NumberArgument, as_json: JsonOption = False, db: DatabaseOption = None) -> None:
    """Show a request, with what it would change."""
    from scenebook.features.approvals.decisions import examining, rollout_verdicts
    from scenebook.files.diff import diff_contents

    with open_registry(db) as registry:
        verdicts = rollout_verdicts(registry, number)
        with examining(registry, number) as examined:
            found, asked, planned, out_of_date_reason, *_ = examined
            texts, evidence = planned.texts if planned else [], examined.evidence_line()
    if as_json:
        shown = {
            "operations": asked.operations,
            "impact": asked.impact,
            "out_of_date": out_of_date_reason,
        }
        output.print_json(asdict(found) | shown | {"evidence": evidence, "warnings": verdicts})
        return
    output.print_heading(f"Request {number}: {found.summary}")
    output.print_text("".join(f"{line}\n" for line in _timeline(found)))
    if out_of_date_reason:
        output.warn(f"It is out of date, and must be asked for again. {out_of_date_reason}")
    if impact := examined.impact:
        print()
        print_effects(impact)
        for warning in (*verdicts, *impact.warnings):
            output.warn(warning)
    if evidence:
        output.print_text(f"\n{evidence}\n")
    for old, new in texts:
        print()
        name, content = (old.ref, old.content) if old else ("(nothing)", None)
        output.print_diff(diff_contents(name, content, new.ref, new.content))


def _timeline(found: "ChangeRequest") -> list[str]:
    """Return a line for who asked for a request and, once it is closed, one for who closed it."""
    steps = [("asked", found.asked_by, found.asked_at, found.note)]
    if found.decided_by and found.decided_at:
        steps.append((found.state, found.decided_by, found.decided_at, found.reason))
    return [
        f"{verb.title()} by {name}, {output.local_time(moment)}{f': {why}' if why else ''}"
        for verb, name, moment, why in steps
    ]


@request.command(epilog=example("scenebook request approve 7"))
def approve(
    number: NumberArgument,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
) -> None:
    """Apply someone else's request, as one release that is credited to you both."""
    from scenebook.features.approvals import decisions

    with open_registry(db) as registry:
        verdicts = decisions.rollout_verdicts(registry, number)
        closed = decisions.approve(registry, _user("editor"), number, reason, dry_run=dry_run)
    for warning in verdicts:
        output.warn(warning)
    release = f", as release {closed.release}" if closed.release else ""
    output.say(f"{'Would approve' if dry_run else 'Approved'} request {number}{release}.")


@request.command(epilog=example("scenebook request decline 7 -m 'It drops the refund rule'"))
def decline(
    number: NumberArgument,
    reason: Annotated[str, typer.Option("--reason", "-m", metavar="TEXT", help="Why.")],
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
) -> None:
    """Close someone else's request without applying it."""
    from scenebook.features.approvals import decisions

    with open_registry(db) as registry:
        decisions.decline(registry, _user("editor"), number, reason, dry_run=dry_run)
    output.say(f"{'Would decline' if dry_run else 'Declined'} request {number}.")


@request.command(epilog=example("scenebook request withdraw 7"))
def withdraw(
    number: NumberArgument,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
) -> None:
    """Close your own request."""
    from scenebook.features.approvals import decisions

    with open_registry(db) as registry:
        decisions.withdraw(registry, _user("editor"), number, reason, dry_run=dry_run)
    output.say(f"{'Would withdraw' if dry_run else 'Withdrew'} request {number}.")


@request.command(epilog=example("scenebook request purge 7"))
def purge(number: NumberArgument, dry_run: DryRunOption = False, db: DatabaseOption = None) -> None:
    """Erase the text that a declined or withdrawn request holds, as for a pasted secret."""
    from scenebook.features.approvals import decisions

    with open_registry(db) as registry:
        decisions.purge(registry, number, dry_run=dry_run)
    output.say(f"{'Would erase' if dry_run else 'Erased'} the text of request {number}.")


def _user(role: "Role") -> "User":
    """Return the person who runs the command, as a user with this role."""
    from scenebook import User

    if name := actor():
        return User(name, role)
    raise ScenebookError("This takes a name, and your user has none. Set SCENEBOOK_ACTOR.")
