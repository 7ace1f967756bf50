"""The commands that read scenes: `list`, `show`, `diff` and `render`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from scenebook.cli import output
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

if TYPE_CHECKING:
    from scenebook import SceneInfo

commands = typer.Typer()


@commands.command(
    "list", epilog=example("scenebook list", "scenebook list --at '2026-03-01 14:00'")
)
def list_scenes(
    at: AtOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the scenes with their active versions."""
    from scenebook.features.scene_list import all_scenes

    with open_registry(db) as registry:
        scenes = (
            all_scenes(registry) if at is None else registry.snapshot(at=moment_of(at)).scenes()
        )
    if as_json:
        output.print_json([asdict(info) | {"base": info.base} for info in scenes])
    elif not scenes:
        output.say(
            "There are no scenes." + ("" if at else " Try `scenebook seed pack:conversation`.")
        )
    else:
        headings = (
            "SCENE",
            "ACTIVE",
            "MODEL",
            "ALIASES",
            "LABELS",
            "PENDING",
            "INCLUDED BY",
            "DESCRIPTION",
        )
        listed = {info.scene for info in scenes}
        output.print_table(headings, (_scene_row(info, listed) for info in scenes), cut_last=True)


def _scene_row(info: "SceneInfo", listed: set[str]) -> tuple[output.Cell, ...]:
    """Return a scene's cells in the list. A variant is indented if its base is `listed`."""
    pending = []
    if info.rollout_version:
        pending.append(f"v{info.rollout_version} to {info.rollout_percent:g}%")
    if info.held_version:
        pending.append(f"v{info.held_version} held")
    if info.base_changed_from:
        pending.append(f"base changed since v{info.base_changed_from}")
    more = f" and {len(info.included_by) - 2} more" if len(info.included_by) > 2 else ""
    return (
        Text(f"  {info.scene.removeprefix(info.base)}")
        if info.base and info.base in listed
        else info.scene,
        Text(f"v{info.version}", "green") if info.enabled else Text("disabled", "dim"),
        info.model,
        ", ".join(info.aliases),
        ", ".join(f"{label}=v{version}" for label, version in info.labels.items()),
        Text(", ".join(pending), "yellow"),
        ", ".join(info.included_by[:2]) + more,
        info.description,
    )


@commands.command(
    epilog=example("scenebook show agent_router", "scenebook show greet@2 > greet.md")
)
def show(
    ref: RefArgument,
    where: WhereOption = None,
    rollout_key: RolloutKeyOption = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a version as a scene file. Its details and its parts go to stderr."""
    from scenebook.features.browsing import reading
    from scenebook.files.diff import as_text
    from scenebook.files.lint import injections_of
    from scenebook.prompts.prompt import linked_of

    with open_registry(db) as registry, reading(registry) as records:
        row, content, prompt, parts, has_variants, error = records.show(
            ref, parse_where(where or ()), rollout_key
        )
    if error:
        output.warn(str(error))
    has_choice = bool(where or rollout_key or len(parts) > 1 or has_variants)
    variables = list(prompt.variables.values()) if prompt else []
    injections = [tag.written for tag in injections_of(linked_of(prompt))] if prompt else []
    if as_json:
        columns = {column.name: getattr(row, column.name) for column in row.__table__.columns}
        digest = prompt.digest if prompt else None
        output.print_json(
            columns
            | {"digest": digest, "uses": variables, "injections": injections, "parts": parts}
        )
        return
    state = "active" if row.enabled else "not active"
    author = f" by {row.created_by}" if row.created_by else ""
    output.say(f"{row.ref}, {state}, created {output.local_time(row.created_at)}{author}", "bold")
    if variables:
        names = (each.name + ("" if each.required else " (optional)") for each in variables)
        output.say(f"Variables: {', '.join(names)}", "dim")
    if has_choice:
        for part in parts:
            output.say(f"{'  ' * part.depth}{part.asked} is {part.ref}: {part.why}", "dim")
    for injection in injections:
        output.say(f"Reads or runs: {injection}", "yellow")
    output.print_text(as_text(content))


@commands.command(epilog=example("scenebook diff greet@1 greet"))
def diff(
    old: RefArgument, new: RefArgument, db: DatabaseOption = None, as_json: JsonOption = False
) -> None:
    """Show how two versions differ."""
    from scenebook.features.browsing import reading
    from scenebook.files.diff import diff_contents

    with open_registry(db) as registry, reading(registry) as records:
        before, after = records.version(old), records.version(new)
    difference = diff_contents(before.ref, before.content, after.ref, after.content)
    if as_json:
        output.print_json({"old": before.ref, "new": after.ref, "diff": difference})
    elif difference:
        output.print_diff(difference)
    else:
        output.say(f"{before.ref} and {after.ref} have the same content.")


@commands.command(
    epilog=example("scenebook render agent_router -v question=你好 --vars tools.json")
)
def render(
    ref: RefArgument,
    var: VarOption = None,
    vars_file: VarsFileOption = None,
    where: WhereOption = None,
    rollout_key: RolloutKeyOption = None,
    at: AtOption = None,
    workspace: WorkspaceOption = None,
    allow: AllowOption = None,
    yes: YesOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill a prompt, and print its messages."""
    with open_registry(db, workspace_from(workspace, allow, yes)) as registry:
        snapshot = registry.snapshot(at=moment_of(at))
        prompt = snapshot.get(ref, where=parse_where(where or ()), rollout_key=rollout_key)
        rendered = render_with_values(prompt, var, vars_file)
    if as_json:
        fields = ("scene", "version", "system", "user", "messages")
        output.print_json({name: getattr(rendered, name) for name in fields})
        return
    output.say(" + ".join(rendered.parts), "bold")
    output.print_messages(rendered.messages)
