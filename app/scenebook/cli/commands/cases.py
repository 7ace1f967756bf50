"""The `cases` commands."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scenebook.cli import output
from scenebook.cli.common import (
    DatabaseOption,
    DryRunOption,
    JsonOption,
    SceneArgument,
    actor,
    example,
    open_registry,
)

if TYPE_CHECKING:
    from scenebook.features.evaluation.stored_cases import SavedCase

commands = typer.Typer()
cases = typer.Typer(
    help="Keep cases in the database, for `eval` and the console.",
    no_args_is_help=True,
    epilog=example("scenebook cases import cases/", "scenebook cases list"),
)
commands.add_typer(cases, name="cases")

ScenesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="SCENE", help="Only these scenes.", show_default=False)
]


@cases.command("list", epilog=example("scenebook cases list support/answer"))
def list_cases(
    scenes: ScenesArgument = None, db: DatabaseOption = None, as_json: JsonOption = False
) -> None:
    """Show the stored cases."""
    from scenebook.features.evaluation.cases import describe_values, where_text
    from scenebook.features.evaluation.stored_cases import read_cases

    with open_registry(db) as registry:
        found = read_cases(registry, scenes or None)
    if as_json:
        output.print_json(found)
        return
    rows = (
        (
            *(case.scene, case.name, "a call" if case.call else "", where_text(case.where)),
            *(", ".join(case.expect), describe_values(case)),
        )
        for case in found
    )
    output.print_table(("SCENE", "NAME", "FROM", "WHERE", "CHECKS", "VALUES"), rows, cut_last=True)
    if not found:
        output.say("There are no stored cases. Add some with `scenebook cases import FILE`.")


@cases.command(
    epilog=example(
        "scenebook cases add support/answer --from-calls 30",
        'scenebook cases add support/answer --call "$RECEIPT"',
    )
)
def add(
    scene: SceneArgument,
    call: Annotated[
        str | None, typer.Option("--call", metavar="RECEIPT", help="This call's receipt, or id.")
    ] = None,
    count: Annotated[
        int | None,
        typer.Option("--from-calls", metavar="N", help="The newest calls with N new inputs."),
    ] = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make cases of kept calls."""
    from scenebook.features.calls.cases import (
        call_of_scene,
        cases_from_calls,
        recent_calls_for_cases,
    )

    if (call is None) == (count is None):
        raise typer.BadParameter("give either --call RECEIPT or --from-calls N.")
    with open_registry(db) as registry:
        if call is None:
            calls = recent_calls_for_cases(registry, scene, count or 0)
        else:
            calls = [call_of_scene(registry, scene, call)]
        _report(cases_from_calls(registry, calls, actor=actor(), dry_run=dry_run), dry_run, as_json)


@cases.command("import", epilog=example("scenebook cases import cases.csv --scene triage"))
def import_cases(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="YAML, JSON Lines, CSV, a folder, or pack:NAME.")
    ],
    scene: Annotated[
        str | None, typer.Option("--scene", metavar="SCENE", help="For the cases that name none.")
    ] = None,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store the cases of a file. Each replaces the case of its scene that has its name."""
    from scenebook.features.evaluation.case_files import load_cases_to_store
    from scenebook.features.evaluation.stored_cases import save_cases

    given = [replace(case, scene=case.scene or scene) for case in load_cases_to_store(source)]
    with open_registry(db) as registry:
        _report(save_cases(registry, given, actor=actor(), dry_run=dry_run), dry_run, as_json)


@cases.command(epilog=example("scenebook cases export cases/"))
def export(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")],
    scenes: ScenesArgument = None,
    with_calls: Annotated[
        bool, typer.Option("--with-calls", help="Also those made from calls: customers' data.")
    ] = False,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the stored cases as files, one for each scene."""
    from scenebook.features.evaluation.stored_cases import export_cases, read_cases

    with open_registry(db) as registry:
        found = read_cases(registry, scenes or None)
    chosen = [case for case in found if with_calls or not case.call]
    files = [str(path) for path in export_cases(chosen, folder, dry_run=dry_run)]
    left_out = len(found) - len(chosen)
    if as_json:
        output.print_json({"files": files, "cases": len(chosen), "left_out": left_out})
        return
    output.print_text("".join(f"{file}\n" for file in files))
    output.say(f"Cases {'to write' if dry_run else 'written'}: {len(chosen)}.")
    if left_out:
        output.say(f"Left out {left_out} made from calls. To write those too, add --with-calls.")


@cases.command(epilog=example("scenebook cases remove triage 'double charge'"))
def remove(
    scene: SceneArgument,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Its cases.", show_default=False)
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Remove all of the scene's cases.")] = False,
    dry_run: DryRunOption = False,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove stored cases."""
    from scenebook.features.evaluation.stored_cases import named_cases, read_cases, remove_cases

    if bool(names) == every or "[" in scene:
        raise typer.BadParameter("give a scene, not a variant, and its cases' names or --all.")
    with open_registry(db) as registry:
        chosen = named_cases(registry, scene, names) if names else read_cases(registry, [scene])
        remove_cases(registry, [case.id for case in chosen], dry_run=dry_run)
    if as_json:
        output.print_json({"removed": [case.name for case in chosen]})
    else:
        output.say(f"Cases {'to remove' if dry_run else 'removed'}: {len(chosen)}.")


def _report(saved: list["SavedCase"], dry_run: bool, as_json: bool) -> None:
    """Print whether each case was added, replaced or left as it was, and the counts."""
    if as_json:
        output.print_json(saved)
        return
    rows = ((each.scene, each.name, each.result) for each in saved)
    output.print_table(("SCENE", "NAME", "RESULT"), rows)
    counts = output.counts_of(each.result for each in saved)
    output.say(f"Cases: {counts}." + (" Nothing was written." if dry_run else ""))
