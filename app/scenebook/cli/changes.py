"""Makes one change for a command, and reports its impact."""

from typing import TYPE_CHECKING

import typer

from scenebook.cli import output
from scenebook.cli.common import actor
from scenebook.errors import some_of

if TYPE_CHECKING:
    from scenebook import Impact
    from scenebook.features.changes import DirectChange, Operation


def change(
    db: str | None,
    operation: "Operation",
    note: str | None,
    dry_run: bool,
    as_json: bool,
    allow_breaking: bool = False,
    trust_usage: bool = False,
    fingerprint: str | None = None,
) -> "DirectChange":
    """Apply an operation as one release. A dry run prints the impact, and ends the command."""
    from scenebook import Registry
    from scenebook.features.changes import Consent, impact_data, make_direct_change

    consent = Consent(allow_breaking, trust_usage, fingerprint)
    with Registry(db) as registry:
        made = make_direct_change(
            registry, operation, consent, actor=actor(), note=note, dry_run=dry_run
        )
    if dry_run and as_json:
        output.print_json(impact_data(made.impact))
    elif dry_run:
        print_effects(made.impact)
    for warning in made.impact.warnings:
        output.warn(warning)
    if made.protected:
        output.warn(f"{some_of(made.protected)}: protected, so history marks this as unreviewed.")
    if dry_run:
        output.say("Nothing was written.")
        raise typer.Exit
    return made


def print_effects(impact: "Impact") -> None:
    """Print a table of each reference that a change reaches, with what it would serve."""
    rows = [
        (each.ref, each.kind, each.summary, ", ".join(each.newly_asks)) for each in impact.effects
    ]
    output.print_table(("REFERENCE", "KIND", "WOULD SERVE", "NEWLY ASKS FOR"), rows)
    if not rows:
        output.say("Running code would not notice this.")
