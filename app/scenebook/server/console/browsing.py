"""The pages that only read: one scene, and releases."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.features.browsing import Records, name_problem, reading
from scenebook.features.drafts import base_to_compare
from scenebook.features.review.requests import read_requests, unanswered_declines
from scenebook.features.review.undoing import undo_offers
from scenebook.features.review.users import User, in_scope
from scenebook.prompts.patterns import covers
from scenebook.prompts.source import SceneInfo, Source
from scenebook.prompts.variants import variants_by_base
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.differences import differences
from scenebook.server.console.editor_fields import field_texts
from scenebook.server.console.frame import Number, page, see_other
from scenebook.server.console.usage import usage_context
from scenebook.server.dependencies import Prompts, Reader

router = APIRouter()

_MOST_VARIANTS = 20
_VERSIONS_A_PAGE = 12
_RELEASES_A_PAGE = 25


@router.get("/scene")
def scene(
    request: Request,
    prompts: Prompts,
    user: Reader,
    name: str,
    v: Number = None,
    against: Number = None,
    done: Number = None,
    saved: str | None = None,
    stored: str = "",
) -> Response:
    """Show version `v` of a scene, or its changes `against` another version.

    The rest tells what the last click did: `done` is the release that it made, `saved` names the
    browser's copy of a text that is now saved, and `stored` is "draft" or "nothing".
    """
    live = source_of(prompts.snapshot())
    with reading(prompts) as records:
        if records.is_deleted(name):
            return see_other(request, "/releases", name=name, done=done)
        context = _scene_context(records, live, name, v, against)
        release = records.latest_release(done, context["info"].scene)
        context["offers"] = undo_offers(records.stored, user, [release] if release else [])
        context |= _review_context(records, user, context["info"].scene)
        context |= _family_context(records, context["info"], live)
    context |= usage_context(prompts, context["info"])
    return page(request, "scene", **context, done=release, saved=saved, stored=stored)


@router.get("/releases")
def releases(
    request: Request,
    prompts: Prompts,
    user: Reader,
    name: str | None = None,
    before: Number = None,
    done: Number = None,
) -> Response:
    """Show a page of releases, of all scenes or of the one that `name` gives."""
    with reading(prompts) as records:
        found = records.releases(name or None, _RELEASES_A_PAGE + 1, before)
        last = records.latest_release(done, name)
        context = {
            "name": name or None,
            "is_deleted": bool(name and records.is_deleted(name)),
            "releases": found[:_RELEASES_A_PAGE],
            "more": found[-2].number if len(found) > _RELEASES_A_PAGE else None,
            "done": last,
            "offers": undo_offers(records.stored, user, [*found, *([last] if last else [])]),
        }
    return page(request, "releases", **context)


def _review_context(records: Records, user: User, scene: str) -> dict[str, Any]:
    """Return what a scene's page shows of its protection, its requests and the user's scope."""
    connection = records.stored.connection
    return {
        "declined": [r for r in unanswered_declines(connection, user.name) if scene in r.scenes],
        "in_scope": in_scope(user, scene),
        "may_change": partial(in_scope, user),
        "is_protected": covers(records.protected_patterns(), scene),
        "requests": [r for r in read_requests(connection, closed=False) if scene in r.scenes],
    }


def _family_context(records: Records, info: SceneInfo, live: Source) -> dict[str, Any]:
    """Return a base's first variants or, for a variant, what its base has changed since."""
    names = sorted(variants_by_base(live.names()).get(info.scene, ()))
    base_changes = []
    if info.base and info.base_changed_from:
        numbers = info.base_changed_from, records.active(info.base)
        base_changes = differences(*(records.content(info.base, each) for each in numbers))
    return {
        "variants": records.scenes(names[:_MOST_VARIANTS], live),
        "variant_count": len(names),
        "base_changes": base_changes,
    }


def _scene_context(
    records: Records, live: Source, name: str, number: int | None, against: int | None
) -> dict[str, Any]:
    """Return what a scene's page shows of its versions, and of the chosen one.

    With no `number`, or that of a deleted version, the chosen one is the active or else the newest.
    """
    scene = records.scene_of(name)
    (info,) = records.scenes([scene], live)
    deleted = {n for n in (number, against) if n and records.is_deleted_version(scene, n)}
    if deleted:
        number, against = None if number in deleted else number, None
    number = number or info.version or records.newest(scene)
    content = records.content(scene, number)
    versions, newer, older = records.version_page(scene, number, _VERSIONS_A_PAGE)
    numbers = records.numbers_near(scene, number, against)
    base = base_to_compare(records.stored, scene, content)
    # What one most likely wants to see it against: what is active, or else what came before.
    likely = (info.version, *(each for each in numbers if each < number), *numbers)
    return {
        "info": info,
        "name_problem": name_problem(scene),
        "deleted": sorted(deleted),
        "numbers": numbers,
        "versions": versions,
        "newer": newer,
        "older": older,
        "version": next(each for each in versions if each.number == number),
        "fields": field_texts(content),
        "syntax": content.syntax,
        "compile_problem": records.compile_problem(scene, number),
        "other": next((each for each in likely if each and each != number), None),
        "against": against,
        "differences": differences(records.content(scene, against), content) if against else [],
        "base_version": base,
        "base_differences": differences(base.content, content) if base else [],
        "rollback_to": records.rollback_target(scene),
        "ended": records.ended_rollouts().get(scene, {}),
        "guard": records.guard_metrics(scene),
        "held_aliases": [each for each in records.held_aliases() if scene in each.scenes],
    }
