"""The queue of change requests, and the page on which one is decided."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook import Effect
from scenebook.errors import ForbiddenError, ScenebookError, StoreError, TemplateError
from scenebook.features import drafts
from scenebook.features.approvals import decisions, queue
from scenebook.features.browsing import Records, reading
from scenebook.features.calls.replay import replay_if_calls, sides_to_replay
from scenebook.features.changes import PlannedChange, impact_data, versions_of
from scenebook.features.evaluation.runs import evidence_for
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
from scenebook.server.console.differences import FieldDiff, differences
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


class _TextToReview(NamedTuple):
    """A text for the reviewer to read. One that is served already is only `included`."""

    title: str
    against: str | None
    differences: list[FieldDiff]
    included: Content | None = None


@router.get("/requests")
def list_queue(
    request: Request, prompts: Prompts, user: Reader, closed: bool = False, before: Number = None
) -> Response:
    """Show a page of the requests that wait or, with `closed`, of those decided."""
    found = queue.list_requests(prompts, closed=closed, limit=_A_PAGE + 1, before=before)
    patterns = protected_patterns(prompts)
    outdated = queue.out_of_date(prompts, found[:_A_PAGE])
    declined = queue.declined_lately(prompts, user)
    more = found[_A_PAGE - 1].number if len(found) > _A_PAGE else None
    shown = {"requests": found[:_A_PAGE], "closed": closed, "more": more, "patterns": patterns}
    return page(request, "requests", **shown, outdated=outdated, declined=declined)


@router.get("/request")
@router.get("/request/preview")
def show(
    request: Request, prompts: Prompts, user: Reader, number: RequestNumber, saved: str = ""
) -> Response:
    """Show one request."""
    return page(request, "request", **_page_context(prompts, user, number, Posted()), saved=saved)


@router.post("/request/preview")
def show_with_values(
    request: Request, prompts: Prompts, user: Reader, number: RequestNumber, form: Form
) -> Response:
    """Show a request with new sample values in its preview.

    Posted, so that sample values stay out of addresses and logs.
    """
    return page(request, "request", **_page_context(prompts, user, number, form))


@router.post("/request")
def decide(
    request: Request, prompts: Prompts, user: Writer, number: RequestNumber, form: Form
) -> Response:
    """Approve, decline or withdraw a request, or ask for it again."""
    try:
        if form["action"] == "ask-again":
            number = decisions.ask_again(prompts, user, number, form["fingerprint"]).number
        elif form["action"] in _DECISIONS:
            _DECISIONS[form["action"]](prompts, user, number, form["reason"].strip() or None)
        else:
            raise Problem(400, "invalid_request", f"There is no action {form['action'][:50]!r}.")
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        problem = problem_of(error)
        context = _page_context(prompts, user, number, form)
        return page(request, "request", problem.status_code, **context, refusal=problem.detail)
    return see_other(request, "/request", number=number)


def _page_context(prompts: Registry, user: User, number: int, form: Posted) -> dict[str, Any]:
    """Return all that a request's page shows."""
    verdicts = decisions.rollout_verdicts(prompts, number)
    with reading(prompts) as records:
        examined = decisions.examine(records.stored, number)
        context = _stored_context(records, user, examined, form)
        sides = sides_to_replay(prompts, examined.planned) if examined.planned else None
    replay = replay_if_calls(prompts, sides, user, is_request=True)
    return context | {"verdicts": verdicts, "replay": replay}


def _stored_context(
    records: Records, user: User, examined: decisions.Examined, form: Posted
) -> dict[str, Any]:
    """Return the part of a request's page that is read in one transaction."""
    found, asked, planned, out_of_date, *_ = examined
    connection, number = records.stored.connection, found.number
    patterns = records.protected_patterns()
    impact = impact_data(examined.impact) if examined.impact else asked.impact
    refs = (effect["ref"] for effect in impact["effects"])
    choices, chosen, preview = _preview(planned, form) if planned else ([], None, None)
    texts = (
        _texts_to_review(planned)
        if planned
        else starmap(_compared_text, drafts.past_texts(records.stored, found, asked))
    )
    text = drafts.editable_text(records.stored, asked)
    return {
        "asked": found,
        "is_editable": text is not None
        and found.state != "approved"
        and in_scope(user, text.scene),
        "is_mergeable": bool(out_of_date) and drafts.is_mergeable(records.stored, asked),
        "earlier": earlier_requests(connection, number)[:1],
        "later": later_requests(connection, number),
        "credit": credit(connection, found),
        "is_own": decisions.is_own(user, found),
        "cannot_decide": _why_not_reviewer(user, found),
        "out_of_date": out_of_date,
        "fingerprint": examined.fingerprint,
        "impact": impact,
        "evidence": evidence_for(planned, user) if planned else None,
        "kept_evidence": examined.kept_evidence,
        "protected": {ref for ref in refs if covers(patterns, ref.partition("@")[0])},
        "texts": list(texts),
        "choices": choices,
        "chosen": chosen,
        "preview": preview,
        "form": form,
    }


def _why_not_reviewer(user: User, found: ChangeRequest) -> str | None:
    """Return the reason why a user may not decide a request, or None if they may."""
    try:
        decisions.require_reviewer(user, found)
    except ForbiddenError as error:
        return str(error)
    return None


def _texts_to_review(planned: PlannedChange) -> Iterator[_TextToReview]:
    """Yield each text that a change brings into use, compared with the one that it replaces."""
    bases = {name.partition("[")[0] for name in planned.reach.written if "[" in name}
    for old, new in planned.texts:
        is_stored = planned.before.version(new.scene, new.version)
        active = (planned.before.entry(new.scene) or Entry()).active
        if not old and active and active.ref == new.ref:
            if new.scene not in bases:  # the variant is shown against it already
                yield _TextToReview(new.ref, None, [], new.content)
            continue
        old = old or drafts.base_to_compare(planned.before, new.scene, new.content)
        yield _compared_text(new.ref if is_stored else new.scene, old, new.content)


def _compared_text(title: str, old: Definition | None, new: Content) -> _TextToReview:
    """Return a text with its differences from the `old` version, or from nothing."""
    return _TextToReview(
        title, old.ref if old else None, differences(old.content if old else Content(), new)
    )


def _preview(planned: PlannedChange, form: Posted) -> tuple[list[str], str | None, Preview | None]:
    """Return the titles in the preview's menu, the selected title, and that entry's preview.

    There is a choice for each reference, and each `where`, under which the change serves new text.
    """
    served: dict[str, tuple[LinkedVersion, str]] = {}
    for effect in sorted(planned.impact.effects, key=_preview_order):
        title = f"{effect.ref} (rollout)" if effect.kind == "rollout" else effect.ref
        if linked := versions_of(effect)[1]:
            served |= {f"{title}, where {each}": (linked, each) for each in effect.where}
            if not effect.where:
                served[title] = (linked, "")
    choices = list(served)[:_MOST_PREVIEWS]
    chosen = form["shown"] if form["shown"] in served else next(iter(choices), None)
    if chosen is None:
        return [], None, None
    linked, where = served[chosen]
    # A variant's callers pass its selector, and so get the same variants of what it includes.
    own = map("=".join, split_variant(linked.definition.scene)[1].items())
    if where := ",".join(dict.fromkeys([*own, *filter(None, where.split(","))])):
        variants = Variants(planned.after, planned.after.variants_of)
        choice = choice_of(variants, parse_where(where.split(",")), None)
        try:
            linked = Linker(planned.after, choice=choice).link(linked.own)
        except TemplateError as error:  # SQL wrote another variant that this `where` selects
            return choices, chosen, Preview("angle", render_problem=str(error))
    return choices, chosen, preview_of(linked, form)


def _preview_order(effect: Effect) -> tuple[bool, ...]:
    """Return the sort key that puts the most useful preview first.

    First come the texts that change, and of those, a scene before the fragment in it.
    """
    old, new = (
        [part.definition.content.texts for part in linked.parts()] if linked else None
        for linked in versions_of(effect)
    )
    is_unchanged = old == new and not effect.where
    return effect.kind == "alias", is_unchanged, (effect.before == effect.after) == is_unchanged
