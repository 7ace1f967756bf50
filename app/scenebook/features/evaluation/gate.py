"""Evaluates only what a change to scene files reaches, before and after."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial

from scenebook.errors import ScenebookError, quoted
from scenebook.features.evaluation.cases import Case
from scenebook.features.evaluation.changes import Change, causes_under
from scenebook.features.evaluation.plan import Column, Plan
from scenebook.features.evaluation.runner import run
from scenebook.features.evaluation.scores import FolderEvaluation
from scenebook.runtime.snapshot import Snapshot


def evaluate_changes(
    base: Snapshot,
    head: Snapshot,
    found: Sequence[Change],
    base_name: str,
    cases: Sequence[Case],
    plan: Plan,
) -> FolderEvaluation:
    """Each case must name its scene as `head` does, or an alias that has moved."""
    changes = list(found)
    covered = {case.scene for case in cases}
    if None in covered:
        unnamed = next(case.name for case in cases if case.scene is None)
        raise ScenebookError(
            f"Case {unnamed!r} names no scene. Give it a `scene`, or name one on the command line."
        )
    # Under a misspelt name, a scene's cases would never run.
    names = {name for info in head.scenes() for name in (info.scene, *info.aliases)}
    if unknown := sorted(filter(None, covered - names)):
        raise ScenebookError(
            f"There are cases for {quoted(unknown)}, which the folder does not have. Correct "
            "their `scene`, or remove them."
        )
    by_scene = {change.scene: change for change in changes}
    due, tested = [], set[str]()
    for case in cases:
        scene = str(case.scene)
        if case.where:
            causes = causes_under(base, head, scene, case.where)
        else:
            causes = by_scene[scene].causes if scene in by_scene else ()
        if causes:
            due.append(case)
            tested |= {*causes, head.get(scene, where=case.where or None).scene}
            if scene not in by_scene:  # only a variant in it differs
                by_scene[scene] = Change(scene, "changed", causes, base.get(scene), head.get(scene))
                changes.append(by_scene[scene])
                tested.add(scene)
    columns, scenes = [], {case.scene for case in due}
    for change in (each for each in changes if each.scene in scenes):
        if change.old:
            name, choose = f"{change.old.scene} ({base_name})", partial(base.get, change.old.scene)
            columns.append(Column(change.old, name, change.scene, outgoing=True, choose=choose))
        if change.new:
            choose = partial(head.get, change.scene)
            columns.append(Column(change.new, change.scene, change.scene, choose=choose))
    result = run(columns, due, plan)
    untested = tuple(c.scene for c in changes if c.new and c.scene not in tested)
    shared = {field.name: getattr(result, field.name) for field in fields(result)}
    return FolderEvaluation(**shared, changes=tuple(changes), untested=untested)


def with_scenes_resolved(
    cases: list[Case], snapshot: Snapshot, only: list[str] | None, changes: Sequence[Change]
) -> list[Case]:
    """Aliases become scenes, but for those among the `changes`, which are compared themselves.

    With `only`, each of those scenes gets the cases that name none.
    """
    scenes = {alias: info.scene for info in snapshot.scenes() for alias in info.aliases}
    changed = {change.scene for change in changes}
    moved = {alias: scenes.pop(alias) for alias in sorted(changed & scenes.keys())}
    cases = [replace(c, scene=scenes[c.scene]) if c.scene in scenes else c for c in cases]
    if not only:
        return cases
    wanted = list(dict.fromkeys(snapshot.get(ref).scene for ref in only))
    wanted += [alias for alias, scene in moved.items() if scene in wanted]
    return [replace(c, scene=scene) for scene in wanted for c in cases if c.scene in (None, scene)]
