"""Prints the plan of a seed or an import."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rich.text import Text

from scenebook.cli import output
from scenebook.cli.changes import print_effects

if TYPE_CHECKING:
    from scenebook import Plan

_STYLES = dict.fromkeys(("created", "updated", "pruned"), "green")
_STYLES |= dict.fromkeys(("held", "missing"), "yellow")


def print_plan(
    plan: "Plan", as_json: bool, *, dry_run: bool = False, more: dict[str, Any] | None = None
) -> None:
    """Print the result for each scene and alias, and in a dry run the diffs too.

    `more` holds further keys for the JSON.
    """
    from scenebook.features.changes import impact_data, unsettled

    for warning in plan.warnings:
        output.warn(warning)
    if as_json:
        fields = ("scene", "result", "version", "previous_version", "diff", "reason")
        scenes = [{name: getattr(scene, name) for name in fields} for scene in plan]
        output.print_json(
            {"scenes": scenes, "aliases": plan.aliases, "warnings": plan.warnings}
            | ({"impact": impact_data(plan.impact)} if dry_run else {})
            | (more or {})
        )
    else:
        rows = [
            (
                each.scene,
                _result(each.result),
                _versions(each.version, each.previous_version, each.result),
            )
            for each in plan
        ]
        rows += [
            (each.alias, _result(each.result), f"alias of {each.target or each.previous_target}")
            for each in plan.aliases
        ]
        output.print_table(("SCENE", "RESULT", "VERSION"), rows)
        if dry_run:
            _print_details(plan)
    for reason in unsettled(plan):
        output.warn(reason)
    summary = output.counts_of(scene.result for scene in plan)
    output.say(f"Scenes: {summary}." + (" Nothing was written." if dry_run else ""))


def _print_details(plan: "Plan") -> None:
    """Print the other references that a plan reaches, and then each scene's diff."""
    changed = set(plan.changed)
    others = [each for each in plan.impact.effects if each.before and each.ref not in changed]
    if others:
        print()
        print_effects(replace(plan.impact, effects=tuple(others)))
    for scene in plan:
        if diff := scene.diff:
            print()
            output.print_diff(diff)


def _result(result: str) -> Text:
    """Return a result such as "held" in its colour."""
    return Text(result, _STYLES.get(result, "dim"))


def _versions(version: int | None, previous: int | None, result: str) -> str:
    """Return the cell that says which version holds the file, and which is or was active."""
    if result == "pruned":
        return f"disabled (was v{previous})"
    if version is None:
        return "not stored" if result == "held" else "disabled"
    if result == "created" or version == previous:
        return f"v{version}"
    if result == "updated":
        return f"v{version} (was {f'v{previous}' if previous else 'disabled'})"
    if previous:
        return f"v{version} (v{previous} is active)"
    return f"v{version} (none is active)" if result == "held" else f"v{version} (disabled)"
