"""The buttons that change what is served. Each shows its impact first, and is one release."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook import PromptTemplate
from scenebook.errors import ScenebookError, StoreError
from scenebook.features import changes
from scenebook.features.browsing import DECLINED, reading
from scenebook.features.drafts import base_to_compare
from scenebook.features.review.changes import keep_alias
from scenebook.features.review.operations import JsonOperation
from scenebook.features.review.users import User
from scenebook.prompts.metrics import GuardMetrics, checked_guard_metrics
from scenebook.runtime.registry import Registry
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.differences import FieldDiff, differences
from scenebook.server.console.frame import Form, Posted, page, see_other
from scenebook.server.console.questions import Question, ask, change_or_ask
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.problems import Problem, problem_of

router = APIRouter()

# What says which change is meant. An undo returns to the scene's page if `to_scene` is given.
_FIELDS = ("action", "name", "v", "percent", "label", "alias", "target", "release", "to_scene")
# The rollout dialog has a pair of fields for each of the guard's metrics, such as `metric:0`.
_METRIC, _BETTER = "metric:", "better:"
_UNDOS = ("undo", "undo-to")
_MOST_DIFFS = 3


@router.get("/confirm")
def confirm(request: Request, prompts: Prompts, user: Writer) -> Response:
    """Show what the action in the query would do, with a button that confirms it."""
    return _act(request, prompts, user, Posted(request.query_params), only_ask=True)


@router.post("/scene")
def change_scene(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Carry out an action on a scene that the user has confirmed."""
    if form["action"] == "keep-alias":
        keep_alias(prompts, user, form["alias"])
        return see_other(request, "/scene", name=form["name"])
    return _act(request, prompts, user, form)


@router.post("/releases")
def undo(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Undo the release, or all since the release, that the user has confirmed."""
    action = form["action"] if form["action"] in _UNDOS else "undo"
    return _act(request, prompts, user, Posted(form, action=action))


def _act(
    request: Request, prompts: Registry, user: User, form: Posted, *, only_ask: bool = False
) -> Response:
    """Make the change that a form describes, or show the page that confirms or refuses it."""
    path = "/releases" if form["action"] in _UNDOS and not form["to_scene"] else "/scene"
    back = {"name": form["name"] or None, "v": form.number("v") or None}
    fields = {name: form[name] for name in _FIELDS if form[name]}
    fields |= {name: form[name] for name in form if name.startswith((_METRIC, _BETTER))}
    context: dict[str, Any] = {"form": form, "fields": fields, "back": (path, back)}
    try:
        steps = [_operation(prompts, form)]
        context["guard"] = _guard_metrics(form)
        done = ask(prompts, user, steps) if only_ask else change_or_ask(prompts, user, steps, form)
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        return page(request, "confirm", problem.status_code, **context, refusal=problem.detail)
    if isinstance(done, Question):
        if only_ask and done.outcome.needs_review:
            form["note"] = _draft_note(prompts, done.outcome.version)
        context |= {"question": done, "diffs": list(_diffs(prompts, done))}
        return page(request, "confirm", 200 if only_ask else 409, **context)
    if done.request:
        return see_other(request, "/request", number=done.request.number)
    return see_other(request, path, **back, done=done.release)


def _operation(prompts: Registry, form: Posted) -> JsonOperation:
    """Return the operation that a form's `action` and other fields describe."""
    if form["action"] == "undo":
        return changes.Undo(release=form.number("release"))
    if form["action"] == "undo-to":
        return changes.UndoTo(release=form.number("release"))
    with reading(prompts) as records:
        scene = records.scene_of(form["name"])
        current_metrics = records.guard_metrics(scene)
    ref = f"{scene}@{form.number('v')}"
    match form["action"]:
        case "activate":
            return changes.Activate(ref=ref)
        case "rollback":
            return changes.Rollback(scene=scene)
        case "rollout":
            guard = None if _guard_metrics(form) == current_metrics else _guard_metrics(form)
            return changes.SetRollout(ref=ref, percent=_percent(form), guard=guard)
        case "disable":
            return changes.Disable(scene=scene)
        case "keep":
            return changes.SetLabel(ref=ref, label=DECLINED)
        case "alias" if form["target"]:
            return changes.SetAlias(alias=form["alias"], target=form["target"])
        case "alias":
            return changes.RemoveAlias(alias=form["alias"])
        case "end-rollout":
            return changes.RemoveRollout(scene=scene)
        case "label":
            return changes.SetLabel(ref=ref, label=form["label"].strip())
        case "remove-label":
            return changes.RemoveLabel(scene=scene, label=form["label"])
    raise Problem(400, "invalid_request", f"There is no action {form['action'][:50]!r}.")


def _draft_note(prompts: Registry, version: PromptTemplate | None) -> str:
    """Return the note that a draft was saved with, as the first note of a request for it."""
    if version is None:
        return ""
    with reading(prompts) as records:
        return records.draft_note(version.scene, version.version) or ""


def _guard_metrics(form: Posted) -> GuardMetrics | None:
    """Return the guard metrics in the dialog's rows, or None for a form with no such rows."""
    rows = [name.removeprefix(_METRIC) for name in form if name.startswith(_METRIC)]
    named = {form[_METRIC + row].strip(): form[_BETTER + row] for row in rows}
    return (
        checked_guard_metrics({name: way for name, way in named.items() if name}) if rows else None
    )


def _percent(form: Posted) -> float:
    """Return the percentage that was typed in the rollout dialog."""
    try:
        return float(form["percent"])
    except ValueError:
        raise ScenebookError("Give the percentage as a number from 0 to 100.") from None


def _diffs(prompts: Registry, question: Question) -> Iterator[tuple[str, str, list[FieldDiff]]]:
    """Compare the first few versions with those they replace, and a new variant with its base."""
    live, moves = source_of(prompts.snapshot()), {}
    for old, new in map(changes.versions_of, question.effects):
        if new and old and old.ref != new.ref:
            moves[old.ref, new.ref] = old.definition.content, new.definition.content
        elif new and not old and (base := base_to_compare(live, new.own.scene, new.own.content)):
            moves[base.ref, new.ref] = base.content, new.own.content
    for (before, after), contents in list(moves.items())[:_MOST_DIFFS]:
        yield before, after, differences(*contents)
