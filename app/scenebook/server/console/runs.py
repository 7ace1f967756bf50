"""Testing a change: the page that starts a run, and the page that follows it and takes picks."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.errors import CallNotFoundError, ConflictError, ScenebookError, StoreError
from scenebook.features.browsing import reading
from scenebook.features.calls.calls import read_call
from scenebook.features.candidates import (
    Candidate,
    OpenRequest,
    StoredVersion,
    as_json,
    from_json,
    load_sides,
)
from scenebook.features.evaluation import runs
from scenebook.features.evaluation.cases import Case
from scenebook.features.evaluation.differences import parts_of, served
from scenebook.features.evaluation.scores import Verdict
from scenebook.features.evaluation.stored_cases import as_stored
from scenebook.features.evaluation.workflow import (
    MOST_CALLS,
    EvaluationJob,
    estimate_evaluation,
    start_evaluation,
)
from scenebook.features.review.users import User
from scenebook.llm.reply import dollars
from scenebook.prompts.references import split_variant
from scenebook.prompts.variables import Variable
from scenebook.runtime.registry import Registry
from scenebook.server.api.runs import evaluation_plan_of
from scenebook.server.console.calls import mark_call_values
from scenebook.server.console.cases import CASE_WORDS, typed_where
from scenebook.server.console.editor import unsaved_text
from scenebook.server.console.frame import Form, Number, Posted, page, see_other
from scenebook.server.console.preview import SAMPLE, samples_in, selector_text
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import Problem, problem_of

router = APIRouter()

_MOST_SCENES = 200  # to choose from, for one input


def _tested_fields(fields: Mapping[str, str]) -> Posted:
    """Return the fields that name what is to be tested.

    That is a `change`, as JSON; a `request`, by number; the version `v` of the scene `name`, as if
    it were activated; or that scene's two versions `a` and `b`.
    """
    names = ("change", "request", "name", "v", "a", "b")
    return Posted({name: fields[name] for name in names if fields.get(name)})


@router.get("/test")
def choose(request: Request, prompts: Prompts, user: Writer) -> Response:
    """Show the page from which a change is tested, on the stored cases or on one input."""
    return _test_page(request, prompts, user, _tested_fields(request.query_params))


@router.post("/edit/test")
def choose_for_unsaved(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Show the test page for the text in the editor.

    The editor posts here into a new tab, so that the text stays open where it was typed.
    """
    change = json.dumps(as_json(unsaved_text(prompts, form)))
    typed = {name: text for name, text in form.items() if name.startswith(SAMPLE) or name == "call"}
    return _test_page(request, prompts, user, Posted(typed, change=change, where=form["where"]))


@router.post("/test")
def start(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Start a run, of the stored `cases` or of one typed `input`, as the form's `intent` says.

    With any other intent, show the test page again.
    """
    plan = evaluation_plan_of(request)
    if form["intent"] not in ("cases", "input"):
        return _test_page(request, prompts, user, form)
    try:
        job = _job(form)
        if form["intent"] == "input":
            job = replace(job, cases=_typed_case(prompts, job, form, user), judges_pairs=False)
        return see_other(request, "/run", id=start_evaluation(prompts, job, plan, user))
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        return _test_page(request, prompts, user, form, error)


@router.get("/try")
def choose_two_versions(request: Request, prompts: Prompts, user: Writer) -> Response:
    """Show the test page for two versions of a scene."""
    return _test_page(
        request, prompts, user, _two_versions(prompts, _tested_fields(request.query_params))
    )


@router.post("/try")
def run_two_versions(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Run one typed input on two versions of a scene."""
    evaluation_plan_of(request)
    return start(request, prompts, user, Posted(_two_versions(prompts, form), intent="input"))


def _two_versions(prompts: Registry, form: Posted) -> Posted:
    """Fill in the versions that are not given: the active one, and the nearest other."""
    with reading(prompts) as records:
        scene = records.scene_of(form["name"])
        first = form.number("a") or records.active(scene) or records.newest(scene)
        others = (each for each in records.numbers_near(scene, first, 0) if each != first)
        second = form.number("b") or next(others, first)
    return Posted(form, name=scene, a=str(first), b=str(second))


def _job(form: Posted) -> EvaluationJob:
    """Return the evaluation of whatever the form's fields name; see `_tested_fields`."""
    change: Candidate
    if form["change"]:
        try:
            change = from_json(json.loads(form["change"]))
        except (ValueError, RecursionError):
            raise Problem(400, "invalid_request", "The form's 'change' must be JSON.") from None
    elif form["request"]:
        change = OpenRequest(form.number("request"))
    elif form["a"]:
        refs = dict.fromkeys(f"{form['name']}@{form.number(each)}" for each in "ab")
        return EvaluationJob(refs=list(refs), judges_pairs=bool(form["judge"]))
    else:
        change = StoredVersion(f"{form['name']}@{form.number('v')}")
    return EvaluationJob(change=change, judges_pairs=bool(form["judge"]))


def _test_page(
    request: Request,
    prompts: Registry,
    user: User,
    form: Posted,
    refusal: ScenebookError | None = None,
) -> Response:
    """Return the test page, with an estimate of the model calls that a run would make."""
    plan, job = evaluation_plan_of(request), _job(form)
    inputs = _inputs(prompts, job, form)
    estimate = estimate_problem = None
    try:
        estimate = estimate_evaluation(prompts, replace(job, judges_pairs=False), plan, user)
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        estimate_problem = str(error)
    return page(
        request,
        "test",
        problem_of(refusal).status_code if refusal else 200,
        **inputs,
        form=form,
        subject=_tested_fields(form),
        estimate=estimate,
        estimate_problem=estimate_problem,
        refusal=str(refusal) if refusal else None,
        most_calls=MOST_CALLS,
    )


def _inputs(prompts: Registry, job: EvaluationJob, form: Posted) -> dict[str, Any]:
    """Return the scenes that one typed input can go to, the chosen scene, and its variables."""
    if job.change is None:
        title, scenes, chosen = " and ".join(job.refs), [form["name"]], form["name"]
        found = [served(prompts.snapshot(), ref) for ref in job.refs]
    else:
        sides = load_sides(prompts, job.change)
        names = dict.fromkeys(split_variant(name)[0] for name in sides.names)
        reached = {name: served(sides.after, name) for name in [*names][:_MOST_SCENES]}
        included = {part for name, each in reached.items() for part in parts_of(each) - {name}}
        # A fragment is sent within a scene, so those that include it come first.
        title, scenes = sides.title, [name for name, each in reached.items() if each]
        scenes.sort(key=lambda name: (name in included, name not in sides.moved))
        chosen = form["scene"] if form["scene"] in scenes else next(iter(scenes), "")
        if "where" not in form and sides.moved:
            form["where"] = selector_text(sides.moved[0])
        where = {}
        with suppress(ScenebookError):  # said when the input is run
            where = typed_where(form["where"])
        found = [served(each, chosen, where) for each in (sides.before, sides.after) if chosen]
    variables: dict[str, Variable] = {}
    for name, variable in (item for each in found if each for item in each.variables.items()):
        known = variables.get(name, variable)
        variables[name] = replace(
            variable,
            required=variable.required or known.required,
            description=variable.description or known.description,
        )
    return {"title": title, "scenes": scenes, "chosen": chosen, "variables": [*variables.values()]}


def _typed_case(prompts: Registry, job: EvaluationJob, form: Posted, user: User) -> Case:
    """Return the form's sample values as a case. Each required variable must be filled in.

    If they were filled from a call, the case has that call's id, and its run goes with the call.
    """
    inputs = _inputs(prompts, job, form)
    try:
        call = read_call(prompts, form["call"], user) if form["call"] else None
    except CallNotFoundError:
        raise ConflictError(
            "These values are from a call that has expired or was forgotten. Open the editor again."
        ) from None
    if call:
        mark_call_values(form, call)
    values = samples_in(form, (each.name for each in inputs["variables"]))
    if missing := [v.name for v in inputs["variables"] if v.required and v.name not in values]:
        raise ScenebookError(f"Fill in {', '.join(missing)} first.")
    case = Case("Your input", values, scene=inputs["chosen"], where=typed_where(form["where"]))
    return as_stored(case, call.id, call.id) if call else case


@router.get("/run")
def show_run(
    request: Request, prompts: Prompts, user: Reader, id: str, pick: Number = None
) -> Response:
    """Show a run's progress or results, and the next pair of replies to pick between.

    With `pick`, the pair at that position is offered again.
    """
    details = runs.read_run(prompts, id, user)
    pairs = [each for each in details.cases if each.verdict == "pair" and not details.run.is_typed]
    waiting = (each for each in pairs if each.winner is None)
    offered = next((each for each in pairs if each.position == pick), next(waiting, None))
    order = get_args(Verdict)
    return page(
        request,
        "run",
        **CASE_WORDS,
        details=details,
        run=details.run,
        cases=sorted(details.cases, key=lambda each: order.index(each.verdict)),
        offered=offered,
        change=json.dumps(details.change) if details.change else None,
        dollars=dollars,
        to_activate=_to_activate(prompts, details),
    )


def _to_activate(prompts: Registry, details: runs.RunDetails) -> tuple[str, int] | None:
    """Return the scene and version whose activation a run tested, unless that has been done."""
    match details.change:
        case {"operations": [{"op": "activate", "ref": str(ref)}, *_]}:
            scene, _, number = ref.rpartition("@")
            if number.isdecimal():
                with reading(prompts) as records:
                    if not records.is_or_became_active(scene, int(number), details.run.started_at):
                        return scene, int(number)
    return None


@router.post("/run")
def act_on_run(request: Request, prompts: Prompts, user: Writer, id: str, form: Form) -> Response:
    """Cancel a run, or store the user's pick between two replies."""
    if form["action"] == "cancel":
        runs.cancel_run(prompts, id, user)
    else:
        runs.pick_reply(prompts, id, form.number("position"), form["better"], user)
    return see_other(request, "/run", id=id)
