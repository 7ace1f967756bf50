"""The list of scenes. It is searched in the Registry's memory, and only one page is read."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from scenebook.features.approvals.queue import declined_lately
from scenebook.features.browsing import reading
from scenebook.features.calls.calls import is_receipt
from scenebook.features.scene_list import search_scenes
from scenebook.features.usage.counts import last_used_with_variants
from scenebook.prompts.patterns import covers
from scenebook.prompts.source import list_scenes
from scenebook.prompts.variants import variants_by_base
from scenebook.runtime.snapshot import source_of
from scenebook.server.console.frame import Number, page, see_other
from scenebook.server.dependencies import Prompts, Reader

router = APIRouter()

_A_PAGE = 100


@router.get("/")
def scenes(
    request: Request,
    prompts: Prompts,
    user: Reader,
    q: str = "",
    show: str = "",
    skip: Number = None,
) -> Response:
    """Show a page of the scenes that match `q`. `show` keeps only the `held` or `broken` ones."""
    if is_receipt(q):
        return see_other(request, "/call", id=q.strip())
    prompts.refresh()
    live = source_of(prompts.snapshot())
    every = {info.scene: info for info in list_scenes(live)}
    broken = {ref.partition("@")[0] for ref in prompts.health().broken}
    with reading(prompts) as records:
        held = records.holds()
        held_aliases = {
            scene: each.name for each in records.held_aliases() for scene in each.scenes
        }
        marked = {"held": every.keys() & {*held, *held_aliases}, "broken": every.keys() & broken}
        shown = [info for name, info in every.items() if name in marked.get(show, every)]
        found = search_scenes(live, shown, q)
        start = skip or 0
        in_text = dict(found[start : start + _A_PAGE])
        infos = {info.scene: info for info in records.scenes(in_text, live)}
        patterns = records.protected_patterns()
        ended = [each for own in records.ended_rollouts().values() for each in own.values()]
    variants = variants_by_base(every)
    families = {name: variants.get(name, ()) for name in in_text}
    return page(
        request,
        "scenes",
        q=q,
        show=show if show in marked else None,
        marked=marked,
        protected={name for name in infos if covers(patterns, name)},
        last_used=last_used_with_variants(request.app.state.database, families),
        ended={each.scene: each for each in ended if each.is_latest},
        held_aliases=held_aliases,
        declined=declined_lately(prompts, user),
        total=len(every),
        found=len(found),
        scenes=[(infos[name], in_text[name]) for name in in_text if name in infos],
        more=start + _A_PAGE if len(found) > start + _A_PAGE else None,
    )
