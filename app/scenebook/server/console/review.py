"""The queue of change requests, and the page on which one is decided."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook import Effect
from scenebook.errors import ForbiddenError, ScenebookError, StoreError, TemplateError
from scenebook.features import drafts
from scenebook.features.browsing import Records, reading
from scenebook.features.calls.replay import replay_if_calls
from scenebook.features.candidates import OpenRequest
from scenebook.features.changes import PlannedChange, impact_data, versions_of
from scenebook.features.evaluation.runs import evidence_for
from scenebook.features.review import decisions, queue
from scenebook.features.review.protection import protected_patterns
from scenebook.features.review.requests import (
    ChangeRequest,
    credit,
    earlier_requests,
    later_requests,
)
from scenebook.features.review.users import User, in_scope
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Linker, choice_of
from scenebook.prompts.patterns import covers
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Entry
from scenebook.prompts.variants import Variants, parse_where
from scenebook.runtime.registry import Registry
from scenebook.server.console.differences import Difference, differences
from scenebook.server.console.frame import Form, Number, Posted, RequestNumber, page, see_other
from scenebook.server.console.preview import Preview, preview_of
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import Problem, problem_of

router = APIRouter()

_A_PAGE = 50
_MOST_PREVIEWS = 50
_DECISIONS = {
    "approve": decisions.approve,
    "decline": decisions.decline,
    "withdraw": decisions.withdraw,
}


class Text(NamedTuple):
    """A text for the reviewer to read. One that is served already is only `included`."""

    title: str
    against: str | None
    differences: list[Difference]
    included: Content | None = None


@router.get("/requests")
def list_queue(
    request: Request, prompts: Prompts, user: Reader, closed: bool = False, before: Number = None
) -> Response:
    found = queue.list_requests(prompts, closed=closed, limit=_A_PAGE + 1, before=before)
    patterns = protected_patterns(prompts)
    outdated = queue.out_of_date(prompts, found[:_A_PAGE])
    declined = queue.declined_lately(prompts, user)
    more = found[_A_PAGE - 1].number if found[_A_PAGE:] else None
    shown = {"requests": found[:_A_PAGE], "closed": closed, "more": more, "patterns": patterns}
    return page(request, "requests", **shown, outdated=outdated, declined=declined)


@router.get("/request")
@router.get("/request/preview")
def show(
    request: Request, prompts: Prompts, user: Reader, number: RequestNumber, saved: str = ""
) -> Response:
    return page(request, "request", **_shown(prompts, user, number, Posted()), saved=saved)


@router.post("/request/preview")
def show_with_values(
    request: Request, prompts: Prompts, user: Reader, number: RequestNumber, form: Form
) -> Response:
    """Posted, so that sample values stay out of addresses and logs."""
    return page(request, "request", **_shown(prompts, user, number, form))


@router.post("/request")
def decide(
    request: Request, prompts: Prompts, user: Writer, number: RequestNumber, form: Form
) -> Response:
    try:
        if form["action"] == "ask-again":
            number = decisions.ask_again(prompts, user, number, form["fingerprint"]).number
        elif form["action"] in _DECISIONS:
            _DECISIONS[form["action"]](prompts, user, number, form["reason"].strip() or None)
        else:
            raise Problem(400, "invalid_request", f"There is no action {form['action'][:50]!r}.")
    except StoreError:
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        context = _shown(prompts, user, number, form)
        return page(request, "request", problem.status_code, **context, refusal=problem.detail)
    return see_other(request, "/request", number=number)


def _shown(prompts: Registry, user: User, number: int, form: Posted) -> dict[str, Any]:
    verdicts = decisions.rollout_verdicts(prompts, number)
    replay = replay_if_calls(prompts, OpenRequest(number), user)
    with reading(prompts) as records:
        return _context(records, user, number, form) | {"verdicts": verdicts, "replay": replay}


def _context(records: Records, user: User, number: int, form: Posted) -> dict[str, Any]:
    connection = records.stored.connection
    found, asked, run, fault = examined = decisions.examine(connection, number)
    patterns = records.protected_patterns()
    impact = impact_data(examined.impact) if examined.impact else asked.impact
    refs = (effect["ref"] for effect in impact["effects"])
    choices, chosen, preview = _preview(run, form) if run else ([], None, None)
    texts = _texts(run) if run else starmap(_text, drafts.past_texts(records.stored, found, asked))
    text = drafts.editable_text(records.stored, asked)
    return {
        "asked": found,
        "is_editable": text and found.state != "approved" and in_scope(user, text.scene),
        "is_mergeable": fault and drafts.is_mergeable(records.stored, asked),
        "earlier": earlier_requests(connection, number)[:1],
        "later": later_requests(connection, number),
        "credit": credit(connection, found),
        "is_own": decisions.is_own(user, found),
        "cannot_decide": _why_not_reviewer(user, found),
        "out_of_date": fault,
        "fingerprint": run and run.fingerprint,
        "impact": impact,
        "evidence": run and evidence_for(run, user),
        "protected": {ref for ref in refs if covers(patterns, ref.partition("@")[0])},
        "texts": list(texts),
        "choices": choices,
        "chosen": chosen,
        "preview": preview,
        "form": form,
    }


def _why_not_reviewer(user: User, found: ChangeRequest) -> str | None:
    try:
        decisions.require_reviewer(user, found)
    except ForbiddenError as error:
        return str(error)
    return None


def _texts(run: PlannedChange) -> Iterator[Text]:
    bases = {name.partition("[")[0] for name in run.reach.written if "[" in name}
    for old, new in run.texts:
        is_stored = run.before.version(new.scene, new.version)
        active = (run.before.entry(new.scene) or Entry()).active
        if not old and active and active.ref == new.ref:
            if new.scene not in bases:  # the variant is shown against it already
                yield Text(new.ref, None, [], new.content)
            continue
        old = old or drafts.base_to_compare(run.before, new.scene, new.content)
        yield _text(new.ref if is_stored else new.scene, old, new.content)


def _text(title: str, old: Definition | None, new: Content) -> Text:
    return Text(
        title, old.ref if old else None, differences(old.content if old else Content(), new)
    )


def _preview(run: PlannedChange, form: Posted) -> tuple[list[str], str | None, Preview | None]:
    """What the model would get, for each reference and each `where` under which that changes."""
    served: dict[str, tuple[LinkedVersion, str]] = {}
    for effect in sorted(run.impact.effects, key=_least_telling):
        title = effect.ref + " (rollout)" * (effect.kind == "rollout")
        if linked := versions_of(effect)[1]:
            served |= {f"{title}, where {each}": (linked, each) for each in effect.where}
            served |= {} if effect.where else {title: (linked, "")}
    choices = list(served)[:_MOST_PREVIEWS]
    chosen = form["shown"] if form["shown"] in served else next(iter(choices), None)
    if chosen is None:
        return [], None, None
    linked, where = served[chosen]
    # A variant's callers pass its selector, and so get the same variants of what it includes.
    own = map("=".join, split_variant(linked.definition.scene)[1].items())
    if where := ",".join(dict.fromkeys([*own, *filter(None, where.split(","))])):
        variants = Variants(run.after, run.after.variants_of)
        choice = choice_of(variants, parse_where(where.split(",")), None)
        try:
            linked = Linker(run.after, choice=choice).link(linked.own)
        except TemplateError as error:  # SQL wrote another variant that this `where` selects
            return choices, chosen, Preview("angle", fault=str(error))
    return choices, chosen, preview_of(linked, form)


def _least_telling(effect: Effect) -> tuple[bool, ...]:
    """First come the texts that change, and of those, a scene before the fragment in it."""
    old, new = (
        [part.definition.content.texts for part in linked.parts()] if linked else None
        for linked in versions_of(effect)
    )
    is_unchanged = old == new and not effect.where
    return effect.kind == "alias", is_unchanged, (effect.before == effect.after) == is_unchanged
