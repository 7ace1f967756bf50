"""Runs one change for a command, and reports its impact."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from scenebook.cli import output
from scenebook.cli.common import actor
from scenebook.errors import some_of

if TYPE_CHECKING:
    from scenebook import Impact, PromptRepository


@contextmanager
def changing(
    db: str | None, note: str | None, dry_run: bool, as_json: bool, fingerprint: str | None = None
) -> Iterator["PromptRepository"]:
    """One release. A dry run prints the impact, and ends the command."""
    from scenebook import Registry
    from scenebook.prompts.patterns import covers
    from scenebook.store.changes.impact import impact_data, names_of
    from scenebook.store.read.protection import read_protections
    from scenebook.store.repository import stored_view

    with (
        Registry(db) as registry,
        registry.edit(actor=actor(), note=note, dry_run=dry_run, fingerprint=fingerprint) as repo,
    ):
        yield repo
        with stored_view(repo) as stored:
            patterns = read_protections(stored.connection)
    if dry_run and as_json:
        output.print_json(impact_data(repo.impact))
    elif dry_run:
        print_effects(repo.impact)
    for warning in repo.impact.warnings:
        output.warn(warning)
    reached = (name for each in repo.impact.effects for name in names_of(each))
    if protected := [name for name in reached if covers(patterns, name)]:
        output.warn(f"{some_of(protected)}: protected, so history marks this as unreviewed.")
    if dry_run:
        output.say("Nothing was written.")
        raise typer.Exit


def print_effects(impact: "Impact") -> None:
    rows = [
        (each.ref, each.kind, each.summary, ", ".join(each.newly_asks)) for each in impact.effects
    ]
    output.print_table(("REFERENCE", "KIND", "WOULD SERVE", "NEWLY ASKS FOR"), rows)
    if not rows:
        output.say("Running code would not notice this.")
