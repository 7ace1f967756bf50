"""Prints the plan of a seed or an import."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.text import Text

from scenebook.cli import output

if TYPE_CHECKING:
    from scenebook import Plan

_STYLES = {"created": "green", "updated": "green", "held": "yellow", "missing": "yellow"}


def print_plan(plan: "Plan", as_json: bool, *, dry_run: bool = False) -> None:
    """A dry run shows its diffs too."""
    for warning in plan.warnings:
        output.warn(warning)
    if as_json:
        fields = ("scene", "result", "version", "previous_version", "diff")
        scenes = [{name: getattr(scene, name) for name in fields} for scene in plan]
        output.print_json({"scenes": scenes, "aliases": plan.aliases, "warnings": plan.warnings})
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
            (each.alias, _result(each.result), f"alias of {each.target}") for each in plan.aliases
        ]
        output.print_table(("SCENE", "RESULT", "VERSION"), rows)
        for scene in plan if dry_run else ():
            if diff := scene.diff:
                print()
                output.print_diff(diff)
    for scene in plan:
        if scene.result == "held":
            output.warn(
                f"{scene.scene!r} was changed in the database, so its file is held back. Take the "
                f"file with `--force {scene.scene}`, or keep the change with `scenebook export`."
            )
        elif scene.result == "missing":
            output.warn(f"{scene.scene!r} no longer has a file, and was left alone.")
    for alias in plan.aliases:
        if alias.result == "held":
            output.warn(
                f"The alias {alias.alias!r} was changed in the database, and was left alone. "
                f"Take the file's with `--force {alias.alias}`."
            )
    counts = Counter(scene.result for scene in plan)
    summary = ", ".join(f"{count} {result}" for result, count in counts.items()) or "none"
    output.say(f"Scenes: {summary}." + (" Nothing was written." if dry_run else ""))


def _result(result: str) -> Text:
    return Text(result, _STYLES.get(result, "dim"))


def _versions(version: int | None, previous: int | None, result: str) -> str:
    if result == "created" or version == previous:
        return f"v{version}"
    if result == "updated":
        return f"v{version} (was {f'v{previous}' if previous else 'disabled'})"
    return f"v{version} ({f'v{previous} is active' if previous else 'disabled'})"
