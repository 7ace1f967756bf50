"""The buttons that change what is served. Each is one release, or a refusal that is explained."""

from collections.abc import Callable

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.errors import BreakingChangeError, ScenebookError, StoreError
from scenebook.server.console.browsing import releases_context, scene_context
from scenebook.server.console.frame import Form, Posted, page, see_other
from scenebook.server.console.records import Records, changing, reading
from scenebook.server.dependencies import Editor, Prompts
from scenebook.server.problems import Problem, problem_of

router = APIRouter()


def _activate(records: Records, scene: str, form: Posted) -> None:
    records.require_active(scene, form.number("expect"))
    records.repository.activate(_ref(scene, form), allow_breaking="breaking" in form)


def _roll_back(records: Records, scene: str, form: Posted) -> None:
    records.require_active(scene, form.number("expect"))
    records.repository.rollback(scene)


def _roll_out(records: Records, scene: str, form: Posted) -> None:
    records.require_active(scene, form.number("expect"))
    try:
        percent = float(form["percent"])
    except ValueError:
        raise ScenebookError("Give the percentage as a number from 0 to 100.") from None
    records.repository.set_rollout(_ref(scene, form), percent, allow_breaking="breaking" in form)


def _end_rollout(records: Records, scene: str, _: Posted) -> None:
    records.repository.remove_rollout(scene)


def _label(records: Records, scene: str, form: Posted) -> None:
    records.repository.set_label(_ref(scene, form), form["label"].strip())


def _remove_label(records: Records, scene: str, form: Posted) -> None:
    records.repository.remove_label(scene, form["label"])


def _ref(scene: str, form: Posted) -> str:
    return f"{scene}@{form.number('v')}"


_ACTIONS: dict[str, Callable[[Records, str, Posted], None]] = {
    "activate": _activate,
    "rollback": _roll_back,
    "rollout": _roll_out,
    "end-rollout": _end_rollout,
    "label": _label,
    "remove-label": _remove_label,
}


@router.post("/scene")
def change_scene(request: Request, prompts: Prompts, user: Editor, form: Form) -> Response:
    if form["action"] not in _ACTIONS:
        raise Problem(400, "invalid_request", f"The action is one of {', '.join(_ACTIONS)}.")
    number = form.number("v") or None
    try:
        with changing(prompts, user.name, form.note) as records:
            scene, before = records.scene_of(form["name"]), records.last_release()
            _ACTIONS[form["action"]](records, scene, form)
            after = records.last_release()
    except StoreError:
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        with reading(prompts) as records:
            context = scene_context(records, form["name"], number)
        if isinstance(error, BreakingChangeError):
            return page(request, "scene", problem.status_code, **context, breaking=error, form=form)
        return page(request, "scene", problem.status_code, **context, refusal=problem.detail)
    done = after if after != before else None
    return see_other(request, "/scene", name=scene, v=number, done=done)


@router.post("/releases")
def undo(request: Request, prompts: Prompts, user: Editor, form: Form) -> Response:
    try:
        with prompts.edit(actor=user.name, note=form.note) as repository:
            changes = repository.undo(form.number("release"))
    except StoreError:
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        with reading(prompts) as records:
            context = releases_context(records, form["name"], None)
        return page(request, "releases", problem.status_code, **context, refusal=problem.detail)
    path = "/scene" if "to_scene" in form else "/releases"
    done = changes[0].release if changes else None
    return see_other(request, path, name=form["name"] or None, done=done)
