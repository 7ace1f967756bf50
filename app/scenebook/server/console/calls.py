"""The pages of kept calls: a scene's list, one call, and a call as the editor's sample values."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, Response

from scenebook.errors import ConflictError, ScenebookError, SceneNotFoundError, StoreError
from scenebook.features.browsing import reading
from scenebook.features.calls.calls import (
    NOT_EXACT,
    SEARCH_SECONDS,
    Call,
    CallFilter,
    details_of,
    find_calls,
    is_receipt,
    main_outcomes,
    parse_metrics,
    read_call,
    sample_calls,
    summary_of,
    values_for_case,
)
from scenebook.features.calls.erasing import forget
from scenebook.files.text import unify_line_ends
from scenebook.prompts.references import parse_reference, split_variant
from scenebook.prompts.variants import variants_by_base
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.frame import Form, Posted, page, see_other
from scenebook.server.console.preview import SAMPLE, CallValue
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.paths import link
from scenebook.server.problems import problem_of
from scenebook.template.messages import text_of
from scenebook.template.values import to_text

router = APIRouter()

_A_PAGE = 30
_MOST_VARIANTS = 500
_MOST_SAMPLES = 50
_FILTERS = ("q", "variant", "v", "metric", "failed")


@router.get("/calls")
def list_calls(request: Request, prompts: Prompts, user: Writer, name: str) -> Response:
    """List a scene's calls. A receipt in the search leads straight to its call."""
    form = Posted(request.query_params)
    if is_receipt(form["q"]):
        return see_other(request, "/call", id=form["q"].strip())
    with reading(prompts) as records:
        scene = records.scene_of(name)
    variants = variants_by_base(source_of(prompts.snapshot()).names()).get(scene, ())
    context: dict[str, Any] = {
        "name": scene,
        "form": form,
        "filters": {each: form[each] for each in _FILTERS if form[each]},
        "variants": sorted(variants)[:_MOST_VARIANTS],
    }
    served = form["variant"] or scene
    try:
        wanted = CallFilter(
            f"{served}@{form.number('v')}" if form["v"] else served,
            metrics=parse_metrics(form["metric"].split(",")),
            search=form["q"],
            failed=True if form["failed"] else None,
            only_base=form["variant"] == scene,
        )
        before = form["before"] or None
        found = find_calls(
            prompts, wanted, user, limit=_A_PAGE, before=before, seconds=SEARCH_SECONDS
        )
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        return page(request, "calls", problem.status_code, **context, refusal=problem.detail)
    listed = [(call, summary_of(call), main_outcomes(call)) for call in found.calls]
    return page(request, "calls", **context, calls=listed, older=found.next)


@router.get("/call")
def show_call(request: Request, prompts: Prompts, user: Writer, id: str) -> Response:
    """Show one call: its values, the messages that were sent, the reply and the outcomes."""
    call = details_of(read_call(prompts, id, user))
    return page(
        request,
        "call",
        call=call,
        served=[parse_reference(ref) for ref in call.parts],
        where=_written_where(call.where),
        values={name: to_text(value) for name, value in call.values.items()},
        messages=[(each["role"], _shown_text(each)) for each in call.messages or ()],
        not_exact=NOT_EXACT,
    )


@router.post("/call")
def forget_call(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Erase one call, and return to its scene's calls."""
    scene = read_call(prompts, form["id"], user).scene
    forget(prompts, form["id"], user=user)
    return see_other(request, "/calls", name=scene, done="forgotten")


@router.get("/edit/sample")
def sample(
    request: Request,
    prompts: Prompts,
    user: Writer,
    name: str,
    step: Annotated[int, Query(ge=0, lt=_MOST_SAMPLES)] = 0,
    call: str = "",
) -> Response:
    """Give the editor a kept call's values: those of `call`, or else of the nth newest call."""
    found: list[Call] = []
    if call:
        found = [read_call(prompts, call, user)]
    else:
        with suppress(ConflictError, SceneNotFoundError):  # older tables, or a new scene
            found = sample_calls(prompts, name, user, min(step + 2, _MOST_SAMPLES))[step:]
    answer = None
    if found:
        answer = _as_sample(request, found[0], name) | {"has_older": len(found) > 1}
    return JSONResponse(answer, headers={"Cache-Control": "no-store"})


def mark_call_values(form: Posted, call: Call) -> None:
    """Make a `CallValue` of each of the form's sample values that is still as the call gave it."""
    for name, value in values_for_case(call).items():
        if unify_line_ends(form[SAMPLE + name]) == unify_line_ends(to_text(call.values[name])):
            text = form[SAMPLE + name] = CallValue(form[SAMPLE + name])
            text.value = value


def _as_sample(request: Request, call: Call, edited: str) -> dict[str, Any]:
    """Return a call as the JSON from which the editor of a scene fills its sample values."""
    was_served = any(ref.startswith(f"{edited}@") for ref in call.parts)
    # A variant keeps its own selector when the call was someone else's.
    where = call.where if was_served else {**call.where, **split_variant(edited)[1]}
    return {
        "id": call.id,
        "link": link(request, "/call", id=call.id),
        "made_at": call.made_at.isoformat(),
        "where": _written_where(where),
        "values": {name: to_text(value) for name, value in call.values.items()},
    }


def _written_where(where: dict[str, Any]) -> str:
    """Return a call's `where` as the Where field shows it: `locale=de, tenant=acme`."""
    listed = {key: each if isinstance(each, list) else [each] for key, each in where.items()}
    return ", ".join(f"{key}={value}" for key, values in listed.items() for value in values)


def _shown_text(message: dict[str, Any]) -> str:
    """Return a message's text, and then a line for each attachment and for its tool calls."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    kinds = [each.get("type") for each in parts if isinstance(each, dict)]
    lines = [text_of(message), *(f"[{kind}]" for kind in kinds if kind != "text")]
    return "\n".join(filter(None, [*lines, to_text(message.get("tool_calls"))]))
