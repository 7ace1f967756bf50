"""Writing a version: the editor, its live preview, and saving."""

import json
import re
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.errors import (
    CallNotFoundError,
    ConflictError,
    ScenebookError,
    StoreError,
    TemplateError,
)
from scenebook.features import drafts
from scenebook.features.approvals.decisions import is_own
from scenebook.features.browsing import Records, reading
from scenebook.features.calls.calls import read_call
from scenebook.features.candidates import UnsavedText
from scenebook.features.changes import Publish
from scenebook.features.review.changes import Outcome, require_scope
from scenebook.features.review.requests import (
    read_payload,
    read_request,
    read_requests,
    unanswered_declines,
)
from scenebook.features.review.users import User
from scenebook.prompts.content import EXTENDS, TEXT_FIELDS, Content
from scenebook.prompts.references import checked_name, split_variant, stored_spelling
from scenebook.prompts.source import base_of
from scenebook.prompts.variants import Variants
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.calls import mark_call_values
from scenebook.server.console.differences import differences
from scenebook.server.console.editor_fields import (
    content_from,
    field_texts,
    merged_fields,
    typed_in,
)
from scenebook.server.console.frame import (
    Form,
    Number,
    Posted,
    RequestNumber,
    html,
    page,
    see_other,
)
from scenebook.server.console.marks import spans
from scenebook.server.console.preview import Diagnostic, Preview, preview, selector_text
from scenebook.server.console.questions import Question, change_or_ask
from scenebook.server.console.settings_fields import shown_fields, with_fields
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import problem_of

router = APIRouter()

# The editor's form holds `name`, the four fields, a `note`, sample values, and:
# - `base`, the version that the text started from (0 for none). A merge moves it to the version
#   that was merged in. For a new variant, `origin` names the version of the scene that it copied.
# - `expect`, the version that was active when the page last told of it (0 for none).
# - `replace`, a tick to leave out what the active version changed.
# - `revises`, the request that the text came from, which a new one replaces.
# - `call`, the kept call that the sample values were filled from.
# - `copy`, the name of the browser's own copy of the text, which it forgets once that is saved.


@router.get("/edit")
def edit(
    request: Request,
    prompts: Prompts,
    user: Writer,
    name: str = "",
    v: Number = None,
    variant: str = "",
    merge: bool = False,
) -> Response:
    """Open a version, or with `merge`, that version merged with the active one.

    With `variant`, such as `locale=de`, it starts that variant of the scene from the scene's text.
    """
    form, news = Posted(), None
    with reading(prompts) as records:
        if name:
            scene = records.scene_of(name)
            number = v or records.active(scene) or records.newest(scene)
            text = drafts.DraftText(scene, records.content(scene, number), f"{scene}@{number}")
            if variant:
                selector = re.sub(r"\s*([,=])\s*", r"\1", variant.strip())
                scene = checked_name(f"{scene}[{selector}]")
                if (entry := records.stored.entry(scene)) and not entry.deleted:
                    return see_other(request, "/edit", name=scene)
                copied = Content(*text.content.texts, text.content.syntax)
                text = drafts.DraftText(scene, copied.replacing(meta={EXTENDS: True}), text.base)
            form = _opening_form(records, user, text)
            news = _merge_active_version(records, form) if merge else None
        context = _editor_context(prompts, records, form) | _own_requests_context(
            records, user, form
        )
    return page(request, "editor", **context, overtaken=news)


@router.get("/request/edit")
def revise(request: Request, prompts: Prompts, user: Writer, number: RequestNumber) -> Response:
    """Open a request's text, merged with what has been activated since."""
    with reading(prompts) as records:
        found = read_request(records.stored.connection, number)
        asked = read_payload(records.stored.connection, number)
        text = drafts.editable_text(records.stored, asked)
        if text is None:
            return see_other(request, "/request", number=number)
        form = _opening_form(records, user, text)
        form.update(note=found.note or "", revises=str(number))
        news = (
            _merge_active_version(records, form)
            if drafts.is_mergeable(records.stored, asked)
            else None
        )
        context = _editor_context(prompts, records, form) | _own_requests_context(
            records, user, form
        )
    return page(request, "editor", **context, overtaken=news)


def _opening_form(records: Records, user: User, text: drafts.DraftText) -> Posted:
    """Return the editor's form for a text that the user may change."""
    require_scope(user, [text.scene])  # before they write what they could not save
    form = Posted(field_texts(text.content), name=text.scene, where=selector_text(text.scene))
    form["expect"] = str(records.active(text.scene))
    _set_base(form, text.base)
    return form


def _set_base(form: Posted, ref: str) -> None:
    """Record in the form the version that its text started from.

    A version of the same scene goes in `base`, and that of a new variant's scene in `origin`.
    """
    scene, _, number = ref.rpartition("@")
    form.update({"base": number, "origin": ""} if scene == _scene_name(form) else {"origin": ref})


@router.post("/edit/preview")
def live_preview(request: Request, prompts: Prompts, user: Reader, form: Form) -> Response:
    """Return the highlights, settings and preview for the text as it is typed."""
    if form["call"]:
        with suppress(CallNotFoundError):  # the boxes are then read as if they were typed
            mark_call_values(form, read_call(prompts, form["call"], user))
    with reading(prompts) as records:
        form["settings"] = with_fields(form, _inherited(records, form))
        context = _editor_context(prompts, records, form)
    typed, syntax = typed_in(form), context["preview"].syntax
    answer = {
        "spans": {field: spans(typed[field], syntax) for field in TEXT_FIELDS},
        "settings": typed["settings"],
        "html": html(request, "preview", **context),
    }
    return Response(json.dumps(answer), media_type="application/json")


@router.post("/edit")
def save(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    """Save the text, unless a colleague's changes must be merged in and shown first."""
    try:
        with reading(prompts) as records:
            form["settings"] = with_fields(form, _inherited(records, form))
            step = _publish_operation(records, form)
            if news := _merge_active_version(records, form):
                context = _editor_context(prompts, records, form)
                return page(request, "editor", 409, **context, overtaken=news)
        done = change_or_ask(prompts, user, [step], form, lambda done: _is_expected(done, form))
    except ScenebookError as error:
        return _show_again(request, prompts, form, error)
    if isinstance(done, Question):
        return _show_again(request, prompts, form, done)
    if done.request:
        return see_other(request, "/request", number=done.request.number, saved=form["copy"])
    assert done.version is not None
    stored = None
    if not done.release:
        stored = "nothing"
    elif not done.impact.effects:
        stored = "draft"
    saved = {"v": done.version.version, "done": done.release, "saved": form["copy"]}
    return see_other(request, "/scene", name=step.scene, stored=stored, **saved)


def unsaved_text(prompts: Prompts, form: Posted) -> UnsavedText:
    """Return the text that the editor's form holds, as a change to try."""
    with reading(prompts) as records:
        form["settings"] = with_fields(form, _inherited(records, form))
        text = _draft_text(records, form)
    return UnsavedText(text.scene, text.content)


def _is_expected(outcome: Outcome, form: Posted) -> bool:
    """Return whether a save does only what its button says, and so needs no confirmation.

    A draft must reach nothing. An activation must reach only its own scene, with no warning and no
    review.
    """
    impact = outcome.impact
    if form["intent"] != "activate":
        return not impact.effects
    is_own = all(each.before != each.after for each in impact.effects)
    return is_own and not (impact.warnings or outcome.needs_review)


def _publish_operation(records: Records, form: Posted) -> Publish:
    """Return the operation that saves the form's text. A new scene's name must be free."""
    text = _draft_text(records, form)
    entry = records.stored.entry(text.scene)
    if _is_new(form) and entry and not entry.deleted:
        kind = "a scene" if entry.target is None else "an alias"
        raise ConflictError(f"There is already {kind} named {text.scene!r}. Choose another name.")
    fields = text.content.values()
    if entry and entry.active and entry.active.content.variables == text.content.variables:
        del fields["variables"]  # they carry over, less those that the text no longer uses
    return Publish(
        scene=text.scene,
        content=fields,
        activate=form["intent"] == "activate",
        expect=form.number("expect"),
        base=text.base,
    )


def _show_again(
    request: Request, prompts: Prompts, form: Posted, cause: ScenebookError | Question
) -> Response:
    """Show the editor again with a refusal or a question, and with all that was typed.

    This works even when the database is away.
    """
    status, why = 409, dict[str, Any](question=cause)
    if isinstance(cause, ScenebookError):
        problem = problem_of(cause)
        status, why = problem.status_code, {"refusal": problem.detail}
    try:
        with reading(prompts) as records:
            if isinstance(cause, ConflictError) and (news := _merge_active_version(records, form)):
                why = {"overtaken": news}
            context = _editor_context(prompts, records, form)
    except StoreError:
        form["settings"] = with_fields(form, Content())
        fields = shown_fields(form, None, Content())
        context = {"form": form, "preview": Preview("angle"), "fields": fields}
        context |= {"revised": None, "has_where": False, "may_replace": False}
    result = context["preview"]
    mistake = next((each for each in result.problems if each.level == "error"), None)
    if isinstance(cause, TemplateError) and mistake:
        why = {"refusal": f"There is a mistake to fix first{mistake.place}: {mistake.text}"}
    return page(request, "editor", status, **context, **why)


def _merge_active_version(records: Records, form: Posted) -> dict[str, Any] | None:
    """Merge the active version's changes into the form, and return the page's notice about them.

    Returns None if there is nothing to merge, and the page already knew of the active version.
    """
    if _is_new(form):
        return None
    text = _draft_text(records, form)
    active = records.active(text.scene)
    found = drafts.overtaken_by(records.stored, text)
    if active == form.number("expect") and (form["replace"] or not (found and found.lost())):
        return None
    changed_scene = found.active.scene if found else text.scene
    news: dict[str, Any] = {
        "change": records.last_activation(changed_scene),
        "active": found.active.version if found else active,
        "other_scene": None if changed_scene == text.scene else changed_scene,
        "differences": [],
        "taken": [],
        "clashes": [],
    }
    form.update(expect=str(active), replace="")
    if found:
        news["differences"] = differences(found.common or text.content, found.theirs)
        fields, news["taken"], news["clashes"] = merged_fields(text.content, found.merged())
        form.update(fields)
        _set_base(form, found.active.ref)
    return news


def _scene_name(form: Posted) -> str:
    """Return the name in the form, or raise if no scene can have it."""
    return checked_name(form["name"].strip())


def _copied_version(form: Posted) -> str:
    """Return the version that a new variant copied, unless the name has been changed to another."""
    is_related = form["origin"].rpartition("@")[0] == split_variant(_previewed_scene(form))[0]
    return form["origin"] if is_related else ""


def _is_new(form: Posted) -> bool:
    """Return whether the form creates a scene, rather than editing a version or a request."""
    return not (form.number("base") or _copied_version(form) or form["revises"])


def _draft_text(records: Records, form: Posted) -> drafts.DraftText:
    """Return the form's text, with its scene and the version that it started from."""
    scene, content = _scene_name(form), content_from(typed_in(form), _base_content(records, form))
    return drafts.DraftText(
        scene, content, _copied_version(form) or f"{scene}@{form.number('base')}"
    )


def _base_content(records: Records, form: Posted) -> Content:
    """Return the content of the version that was opened for editing. A new scene's is empty."""
    number = form.number("base")
    found = records.stored.version(checked_name(form["name"]), number) if number else None
    return found.content if found else Content()


def _previewed_scene(form: Posted) -> str:
    """Return the name under which the form's text is previewed.

    A new scene's name matters only if it makes the scene a variant, so it may still be unfinished.
    """
    if form.number("base"):
        return form["name"]
    name = stored_spelling(form["name"].strip())
    return name if split_variant(name)[1] and name.isprintable() else "(new scene)"


def _inherited(records: Records, form: Posted) -> Content:
    """Return the active content of a variant's base. For any other scene it is empty."""
    base = base_of(records.stored, _previewed_scene(form))
    return base.active.content if base and base.active else Content()


def _editor_context(prompts: Prompts, records: Records, form: Posted) -> dict[str, Any]:
    """Return what the editor's page shows for a form."""
    variants = Variants(source_of(prompts.snapshot()))  # in memory, however many there are
    result, revised = _preview(records, variants, form), form.number("revises")
    return {
        "form": form,
        "preview": result,
        "fields": shown_fields(form, result.variables, _inherited(records, form)),
        "revised": read_request(records.stored.connection, revised) if revised else None,
        "has_where": bool(form["where"] or variants.values),
        "may_replace": bool(form["replace"]) or _is_behind(records, form),
    }


def _own_requests_context(records: Records, user: User, form: Posted) -> dict[str, Any]:
    """Return the user's own requests for this scene that wait, or were declined lately."""
    connection = records.stored.connection
    waiting = (each for each in read_requests(connection, closed=False) if is_own(user, each))
    own = (*waiting, *unanswered_declines(connection, user.name))
    return {"own_requests": [each for each in own if form["name"] in each.scenes]}


def _preview(records: Records, variants: Variants, form: Posted) -> Preview:
    """Return the form's preview, with warnings of a rollout and of a newer active version."""
    scene = _previewed_scene(form)
    result = preview(records.stored, variants, scene, _base_content(records, form), form)
    if (entry := records.stored.entry(scene)) and (rollout := entry.rollout):
        going = f"Version {rollout.candidate.version} is going to {rollout.percent:g}% of users."
        result.problems.append(Diagnostic("warning", f"{going} Activating a version ends that."))
    if _is_behind(records, form):
        news = "The active version has changed since this text was started. Saving merges the two."
        result.problems.append(Diagnostic("warning", news))
    return result


def _is_behind(records: Records, form: Posted) -> bool:
    """Return whether the form's text lacks a change that the active version has."""
    if _is_new(form) or form["replace"]:
        return False
    try:
        return drafts.lacks_changes(records.stored, _draft_text(records, form))
    except StoreError:
        raise
    except ScenebookError:  # the preview, or saving, says what is wrong with the text or the name
        return False
