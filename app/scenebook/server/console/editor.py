"""Writing a version: the editor, its live preview, and saving."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.errors import ConflictError, ScenebookError, StoreError, TemplateError
from scenebook.features.browsing import Records, reading
from scenebook.features.changes import Activate, Publish
from scenebook.features.review.changes import Outcome, require_scope
from scenebook.features.review.decisions import withdraw
from scenebook.features.review.operations import JsonOperation
from scenebook.features.review.requests import read_asked, read_request
from scenebook.features.review.users import User
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.references import checked_name, split_variant, stored_spelling
from scenebook.prompts.source import base_of
from scenebook.prompts.variants import Variants
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.differences import differences
from scenebook.server.console.draft import content_from, merged, shown, typed_in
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
from scenebook.server.console.preview import Diagnostic, Preview, preview
from scenebook.server.console.questions import Question, change_or_ask
from scenebook.server.console.request_texts import editable_text
from scenebook.server.console.settings_fields import shown_fields, with_fields
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.problems import problem_of
from scenebook.store.changes.proposal import number_of
from scenebook.store.changes.warnings import written_before

router = APIRouter()

# The editor's form holds `name`, the four fields, a `note`, sample values, and two numbers: the
# `base` version that was opened (0 for a new scene), and the one to `expect` active (0 for none).
# They never change, so that a kept copy of the text still knows what it was written over.
# `seen` is a later active version whose changes this page has shown.
# `revises` is the request that the text came from, which a new one replaces.
# `copy` names the browser's own copy of the text, which it forgets once that is saved.


@router.get("/edit")
def edit(
    request: Request,
    prompts: Prompts,
    user: Writer,
    name: str = "",
    v: Number = None,
    variant: str = "",
) -> Response:
    """With `variant`, such as `locale=de`, it starts that variant of the scene from its text."""
    form = Posted()
    with reading(prompts) as records:
        if name:
            scene = records.scene_of(name)
            active = records.active(scene)
            base = v or active or records.newest(scene)
            content = records.content(scene, base)
            if variant:
                scene = checked_name(f"{scene}[{variant.replace(' ', '')}]")
                if (entry := records.stored.entry(scene)) and not entry.deleted:
                    return see_other(request, "/edit", name=scene)
                content, base, active = Content(*content.texts, content.syntax), 0, 0
            form = _opening(user, scene, content, base, active)
        context = _context(prompts, records, form)
    return page(request, "editor", **context)


@router.get("/request/edit")
def revise(request: Request, prompts: Prompts, user: Writer, number: RequestNumber) -> Response:
    """Starts from a request's text, and brings in what has been activated since."""
    with reading(prompts) as records:
        found = read_request(records.stored.connection, number)
        text = editable_text(records.stored, read_asked(records.stored.connection, number))
        if text is None:
            return see_other(request, "/request", number=number)
        expect, entry = number_of(text.over) or 0, records.stored.entry(text.scene)
        is_stored = entry and not entry.deleted and entry.target is None
        base = text.draft or expect or (records.newest(text.scene) if is_stored else 0)
        form = _opening(user, text.scene, text.content, base, expect)
        form.update(note=found.note or "", revises=str(number))
        news = {"overtaken": _catch_up(records, form)} if _is_overtaken(records, form) else {}
        context = _context(prompts, records, form)
    return page(request, "editor", **context, **news)


def _opening(user: User, scene: str, content: Content, base: int, expect: int) -> Posted:
    require_scope(user, [scene])  # before they write what they could not save
    where = ", ".join(map("=".join, split_variant(scene)[1].items()))
    return Posted(shown(content), name=scene, base=str(base), expect=str(expect), where=where)


@router.post("/edit/preview")
def live_preview(request: Request, prompts: Prompts, form: Form) -> Response:
    with reading(prompts) as records:
        form["settings"] = with_fields(form, _inherited(records, form))
        context = _context(prompts, records, form)
    typed, syntax = typed_in(form), context["preview"].syntax
    answer = {
        "spans": {field: spans(typed[field], syntax) for field in TEXT_FIELDS},
        "settings": typed["settings"],
        "html": html(request, "preview", **context),
    }
    return Response(json.dumps(answer), media_type="application/json")


@router.post("/edit")
def save(request: Request, prompts: Prompts, user: Writer, form: Form) -> Response:
    try:
        with reading(prompts) as records:
            form["settings"] = with_fields(form, _inherited(records, form))
            scene, number, steps = _saving(records, form)
            is_behind = bool(_behind(records, form))
        shown_next = partial(see_other, request, saved=form["copy"])
        if not steps:
            return shown_next("/scene", name=scene, v=number, stored="nothing")
        done = change_or_ask(
            prompts, user, steps, form, lambda done: not is_behind and _is_expected(done, form)
        )
    except ScenebookError as error:
        return _again(request, prompts, form, error)
    if isinstance(done, Question):
        return _again(request, prompts, form, done)
    if done.request:
        if (earlier := form.number("revises")) not in (0, done.request.number):
            with suppress(ScenebookError):  # it is closed already, or someone else's
                withdraw(prompts, user, earlier, f"Replaced by request {done.request.number}.")
        return shown_next("/request", number=done.request.number)
    assert done.version is not None
    stored = "nothing" if not done.release else None if done.impact.effects else "draft"
    return shown_next(
        "/scene", name=scene, v=done.version.version, done=done.release, stored=stored
    )


def _is_expected(outcome: Outcome, form: Posted) -> bool:
    """A draft reaches nothing. An activation reaches its own scene, with no warning."""
    impact = outcome.impact
    if form["intent"] != "activate":
        return not impact.effects
    is_own = all(each.before != each.after for each in impact.effects)
    return is_own and not (impact.warnings or outcome.needs_review)


def _saving(records: Records, form: Posted) -> tuple[str, int | None, list[JsonOperation]]:
    """The scene, the version that already has this text if one does, and what is left to do."""
    scene, expect = checked_name(form["name"].strip()), _expected(form)
    entry = records.stored.entry(scene)
    if not form.number("base") and entry and not entry.deleted:
        kind = "a scene" if entry.target is None else "an alias"
        raise ConflictError(f"There is already {kind} named {scene!r}. Choose another name.")
    content = content_from(typed_in(form), _base(records, form))
    activate = form["intent"] == "activate"
    if (same := records.stored.equal_version(scene, content)) and same.version:
        is_idle = not activate or same.version == records.active(scene)
        return scene, same.version, [] if is_idle else [Activate(ref=same.ref, expect=expect)]
    fields = content.values()
    if entry and entry.active and entry.active.content.variables == content.variables:
        del fields["variables"]  # they carry over, less those that the text no longer uses
    return scene, None, [Publish(scene=scene, content=fields, activate=activate, expect=expect)]


def _again(
    request: Request, prompts: Prompts, form: Posted, cause: ScenebookError | Question
) -> Response:
    """The editor again, with all that was typed, even when the database is away."""
    status, why = 409, dict[str, Any](question=cause)
    if isinstance(cause, ScenebookError):
        problem = problem_of(cause)
        status, why = problem.status_code, {"refusal": problem.detail}
    try:
        with reading(prompts) as records:
            if isinstance(cause, ConflictError) and _is_overtaken(records, form):
                why = {"overtaken": _catch_up(records, form)}
            elif isinstance(cause, Question):
                why["behind"] = _behind(records, form)
            context = _context(prompts, records, form)
    except StoreError:
        form["settings"] = with_fields(form, Content())
        fields = shown_fields(form, None, Content())
        context = {"form": form, "preview": Preview("angle"), "fields": fields, "has_where": False}
    result = context["preview"]
    if isinstance(cause, TemplateError) and any(p.level == "error" for p in result.problems):
        why = {"refusal": "There is a mistake to fix first. It is marked below."}
    return page(request, "editor", status, **context, **why)


def _expected(form: Posted) -> int:
    return form.number("seen" if form["seen"] else "expect")


def _is_overtaken(records: Records, form: Posted) -> bool:
    return bool(form.number("base")) and records.active(form["name"]) != _expected(form)


def _behind(records: Records, form: Posted) -> str | None:
    """A warning, if the version that was opened is a draft that the active one has overtaken."""
    opened = _opened(records, form)
    return written_before(records.stored, opened) if opened and not form["seen"] else None


def _catch_up(records: Records, form: Posted) -> dict[str, Any]:
    """Brings in what the version that is active now has changed, and says what that was."""
    scene, base, expected = form["name"], form.number("base"), form.number("expect")
    active, opened = records.active(scene), _base(records, form)
    news: dict[str, Any] = {
        "change": records.last_activation(scene),
        "active": active,
        "differences": [],
        "taken": [],
        "clashes": [],
        "is_merged": base == expected,
    }
    form["seen"] = str(active)
    if active:
        theirs, was = records.content(scene, active), records.stored.version(scene, expected)
        news["differences"] = differences(was.content if was else opened, theirs)
        if base == expected:
            typed, news["taken"], news["clashes"] = merged(typed_in(form), opened, theirs)
            form.update(typed)
    return news


def _opened(records: Records, form: Posted) -> Definition | None:
    """None for a new scene, and for a version that was deleted while it was being edited."""
    number = form.number("base")
    return records.stored.version(checked_name(form["name"]), number) if number else None


def _base(records: Records, form: Posted) -> Content:
    found = _opened(records, form)
    return found.content if found else Content()


def _scene(form: Posted) -> str:
    """A new scene's name matters to its preview only if it makes it a variant."""
    if form.number("base"):
        return form["name"]
    name = stored_spelling(form["name"].strip())
    return name if split_variant(name)[1] and name.isprintable() else "(new scene)"


def _inherited(records: Records, form: Posted) -> Content:
    base = base_of(records.stored, _scene(form))
    return base.active.content if base and base.active else Content()


def _context(prompts: Prompts, records: Records, form: Posted) -> dict[str, Any]:
    variants = Variants(source_of(prompts.snapshot()))  # in memory, however many there are
    result = _preview(records, variants, form)
    return {
        "form": form,
        "preview": result,
        "fields": shown_fields(form, result.variables, _inherited(records, form)),
        "has_where": bool(form["where"] or variants.values),
    }


def _preview(records: Records, variants: Variants, form: Posted) -> Preview:
    scene = _scene(form)
    result = preview(records.stored, variants, scene, _base(records, form), form)
    if (entry := records.stored.entry(scene)) and (rollout := entry.rollout):
        going = f"Version {rollout.candidate.version} is going to {rollout.percent:g}% of users."
        result.problems.append(Diagnostic("warning", f"{going} Activating a version ends that."))
    if _is_overtaken(records, form):
        news = "The active version has changed since this text was started. Saving shows how."
        result.problems.append(Diagnostic("warning", news))
    elif behind := _behind(records, form):
        result.problems.append(Diagnostic("warning", behind))
    return result
