"""Warns of what a change does that is allowed, yet may not be meant."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from sqlalchemy import func, select

from scenebook.errors import SceneNotFoundError, TemplateError, some_of
from scenebook.files.lint import foreign_placeholders, malformed_tags
from scenebook.prompts.content import TEXT_FIELDS
from scenebook.prompts.definition import Definition
from scenebook.prompts.fixed_prefix import has_cacheable_prefix, has_late_text, prefix_cut
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Choice, Linker
from scenebook.prompts.providers.langfuse import NotExpressibleError, langfuse_messages
from scenebook.prompts.references import folded_path, path_problem, split_variant
from scenebook.prompts.reply_fields import fields_lost
from scenebook.prompts.requirements import describe_requirements, no_longer_used, unused_variables
from scenebook.prompts.source import Entry
from scenebook.prompts.variants import ranked
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.impact import Effect, brought_in, name_of, versions_of
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.clients import may_have_client
from scenebook.store.read.ended_rollouts import ended_rollouts
from scenebook.store.read.view import FEW_NAMES
from scenebook.store.schema.tables import templates

_MOST_VARIANTS_TRIED = 20  # for each includer, since a seed may bring thousands of tenants at once


def warnings_of(assessment: Assessment) -> Iterator[str]:
    """Yield every warning about an assessed proposal."""
    proposal, effects = assessment.proposal, assessment.assessed
    yield from proposal.warnings
    yield from _found_worse(proposal)
    yield from _unfilled_placeholders(proposal)
    refs: dict[str, list[str]] = defaultdict(list)
    has_langfuse_callers = cache(lambda: may_have_client(proposal.stored, "langfuse"))
    for effect in effects:
        found = (
            *_warnings_about(effect, has_langfuse_callers),
            *_unlike_its_base(assessment, effect),
        )
        for warning in (*found, *_about_requests(assessment, effect)):
            refs[warning] += assessment.with_alike(effect.ref)
    yield from (f"{some_of(named)}: {warning}" for warning, named in refs.items())
    for effect in (each for each in effects if each.kind == "scene"):
        yield from _left_behind(assessment, effect)
    yield from _unused_by_drafts(proposal)
    for effect in (each for each in effects if each.kind in ("alias", "scene")):
        yield from _lost_by_a_move(assessment, effect)
    yield from _ended_rollouts(proposal)
    yield from _awkward_names(proposal)


def _newest_written(proposal: Proposal) -> Iterator[Definition]:
    """Yield the newest version that the proposal writes for each scene.

    An import brings a scene's whole history, and the mistakes of old versions are of no interest.
    """
    newest = (added[max(added)] for added in proposal.added.values())
    return (each for each in newest if each not in proposal.copied)


def _unfilled_placeholders(proposal: Proposal) -> Iterator[str]:
    """Warn of placeholders that would go out unfilled, in each text not served before."""
    texts = {each.ref: each for each in (*_newest_written(proposal), *proposal.put_to_use())}
    for each in texts.values():
        active = (proposal.before.entry(each.scene) or Entry()).active
        if active and _wording(active) == _wording(each):
            continue
        found = [*foreign_placeholders(each), *malformed_tags(each)]
        if found and not proposal.stored.activations(each.scene).was_served(each.version):
            yield from map(str, found)


def _wording(definition: Definition) -> tuple[str, ...]:
    return *definition.content.texts, definition.content.syntax


def _unused_by_drafts(proposal: Proposal) -> Iterator[str]:
    """Warn of each draft that no longer uses a variable of the active version.

    A draft has no effect, yet it is where the variable's declaration is dropped.
    """
    linker = Linker(proposal)
    for draft in _newest_written(proposal):
        entry = proposal.entry(draft.scene) or Entry()
        if entry.active and entry.active.ref != draft.ref and not proposal.cause.verb:
            with suppress(TemplateError):  # SQL wrote the active one
                if unused := no_longer_used(linker.link(entry.active), linker.link(draft)):
                    yield f"{draft.ref!r}: {unused}"


def _found_worse(proposal: Proposal) -> Iterator[str]:
    """Warn of each text that comes into use although guard metrics have ended its rollout."""
    used = list(proposal.put_to_use())
    ended = ended_rollouts(proposal.stored) if used else {}
    for each in used:
        for number, rollout in ended.get(each.scene, {}).items():
            tried = proposal.stored.version(each.scene, number)
            if tried and tried.content.same_as(each.content):
                copy = "" if tried.ref == each.ref else f"{each.ref!r} equals {tried.ref!r}. "
                yield f"{copy}Guard metrics ended the rollout of {tried.ref!r}, {rollout.evidence}"


def _warnings_about(effect: Effect, has_langfuse_callers: Callable[[], bool]) -> Iterator[str]:
    """Warn of changes in a reference's inputs, its reply's fields and its use from Langfuse."""
    if effect.newly_asks and not effect.breaking:
        yield f"callers must now pass {', '.join(effect.newly_asks)}, or fail."
    old, new = versions_of(effect)
    if old is None or new is None or effect.where:
        return
    if unused := no_longer_used(old, new):
        yield unused
    for name in ("where", "rollout_key"):
        if name in new.variables and name not in old.variables:
            yield f"`render(..., {name}=...)` now fills a variable, and chooses no version."
    if lost := _reply_fields_lost(old, new):
        yield f"the output schema no longer guarantees {some_of(lost)} in a reply."
    reason = _unfit_for_langfuse(new)
    if reason and not _unfit_for_langfuse(old) and has_langfuse_callers():
        yield f"Langfuse's SDKs can no longer be given this, because of {reason}."


def _about_requests(assessment: Assessment, effect: Effect) -> Iterator[str]:
    """Warn of requests that the model would refuse, and of text that can no longer be cached."""
    if reason := assessment.unsendable.get(effect.ref):
        yield f"requests would fail: {reason}"
    old, new = versions_of(effect)
    if new and effect.where:
        yield from _prefixes_cut_by_variants(assessment, effect, new)
    if new is None or effect.where or not has_late_text(new.template):
        return
    was = assessment.served_until_now(name_of(effect), old)
    if was and (cut := prefix_cut(was.template, new.template)):
        yield cut


def _prefixes_cut_by_variants(
    assessment: Assessment, effect: Effect, includer: LinkedVersion
) -> Iterator[str]:
    """Warn of each variant of a fragment that cuts its includer's prefix for its own callers."""
    if not has_cacheable_prefix(includer.template):
        return
    varying = (part.definition.scene for part in brought_in(effect) if part.template.uses)
    own = split_variant(includer.definition.scene)[1]
    for scene in sorted(set(varying))[:_MOST_VARIANTS_TRIED]:
        if selector := split_variant(scene)[1]:
            where = ranked({**selector, **own})
            with suppress(TemplateError, SceneNotFoundError):  # the guard reports it
                was, now = (
                    Linker(side.state, choice=Choice(side.variants, where, None, {}))
                    .link(includer.own)
                    .template
                    for side in (assessment.before, assessment.after)
                )
                if cut := prefix_cut(was, now):
                    yield f"for {scene.partition('[')[2].removesuffix(']')}, {cut}"


def _reply_fields_lost(old: LinkedVersion, new: LinkedVersion) -> list[str]:
    """Return the fields that the old output schema guarantees, and the new one does not."""
    before, after = old.definition.content, new.definition.content
    if before.output_schema != after.output_schema:
        with suppress(TemplateError):  # SQL wrote a schema that is not JSON
            return fields_lost(before.value("output_schema"), after.value("output_schema"))
    return []


def _unlike_its_base(assessment: Assessment, effect: Effect) -> Iterator[str]:
    """Warn if a new variant drops a variable or a reply field of its base.

    A new variant has no past of its own: its callers were given the base until now.
    """
    old, new = versions_of(effect)
    if effect.kind != "variant" or old or not new:
        return
    if base := assessment.after.last_working(split_variant(effect.ref)[0]):
        if unused := unused_variables(base, new):
            yield f"unlike its base, the variant does not use {unused}."
        if lost := _reply_fields_lost(base, new):
            yield _lacks_reply_fields(lost)


def _lacks_reply_fields(fields: list[str]) -> str:
    return f"unlike its base, the variant does not guarantee {some_of(fields)} in a reply."


def _left_behind(assessment: Assessment, base: Effect) -> Iterator[str]:
    """Warn of variants that keep old text, inputs or reply fields when their base changes."""
    (old, new), after = versions_of(base), assessment.after
    if old is None or new is None or not (names := after.variants.of(base.ref)):
        return
    before, now = old.definition.content, new.definition.content
    rewritten = [field for field in TEXT_FIELDS if before.value(field) != now.value(field)]
    dropped = assessment.before.requirements(old).beyond(after.requirements(new))
    unreached: list[str] = []
    needing: dict[str, list[str]] = defaultdict(list)
    lacking: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if linked := after.last_working(name):
            taken = [part.definition.content for part in linked.parts() if part.ref == new.ref]
            follows = any(each.value(f) == now.value(f) for each in taken for f in rewritten)
            if rewritten and not follows and name not in assessment.proposal.changed:
                unreached += assessment.with_alike(name)
            if needs := dropped.intersection(after.requirements(linked)):
                needing[", ".join(describe_requirements(needs))] += assessment.with_alike(name)
            if lost := {*_reply_fields_lost(new, linked)} - {*_reply_fields_lost(old, linked)}:
                lacking[_lacks_reply_fields(sorted(lost))] += assessment.with_alike(name)
    if unreached:
        yield f"{some_of(unreached)}: the variant keeps its old text, though {base.ref!r} changes."
    for needs_words, named in needing.items():
        yield f"{some_of(named)}: the variant still needs {needs_words}, which {base.ref!r} drops."
    yield from (f"{some_of(named)}: {warning}" for warning, named in lacking.items())


def _lost_by_a_move(assessment: Assessment, effect: Effect) -> Iterator[str]:
    """Warn of the labels and variants that a name loses by leading to another scene."""
    old, new = versions_of(effect)
    if old is None or new is None or old.definition.scene == new.definition.scene:
        return
    reached = []
    for state, scene in (
        (assessment.before, old.definition.scene),
        (assessment.after, new.definition.scene),
    ):
        labels = (f"@{label}" for label in (state.state.entry(scene) or Entry()).labels)
        reached.append({*labels, *(name.removeprefix(scene) for name in state.variants.of(scene))})
    if lost := sorted(effect.ref + each for each in reached[0] - reached[1]):
        yield f"{some_of(lost)}: no longer served, since {new.definition.scene!r} lacks it."


def _unfit_for_langfuse(linked: LinkedVersion) -> str | None:
    """Return why a version cannot be given to Langfuse's SDKs, or None if it can."""
    try:
        langfuse_messages(linked)
    except NotExpressibleError as error:
        return str(error)
    return None


def _ended_rollouts(proposal: Proposal) -> Iterator[str]:
    """Warn of each rollout that ends because another version is activated or rolled out."""
    for scene, changed in proposal.changed.items():
        old, new = proposal.before.entry(scene) or Entry(), changed or Entry()
        if old.rollout is None:
            continue
        candidate = old.rollout.candidate
        if new.rollout:
            is_ended = new.rollout.candidate.version != candidate.version
        else:
            is_ended = number_of(new.active) not in (number_of(old.active), candidate.version)
        if is_ended:
            yield f"This ends the rollout of {candidate.ref!r}."


def _awkward_names(proposal: Proposal) -> Iterator[str]:
    """Warn of each new scene whose name cannot be a file name on every system."""
    new = [scene for scene in proposal.added if proposal.before.entry(scene) is None]
    if not new:
        return
    query = select(templates.c.scene).distinct()
    if len(new) <= FEW_NAMES:
        query = query.where(func.length(templates.c.scene).in_({len(name) for name in new}))
        if all(name.isascii() for name in new):  # SQLite can lower no other letters
            query = query.where(func.lower(templates.c.scene).in_([name.lower() for name in new]))
    taken = {folded_path(name): name for (name,) in proposal.stored.rows(query)}
    for name in new:
        other = taken.setdefault(folded_path(name), name)
        clash = None if other == name else f"it differs from {other!r} only in letter case"
        if problem := path_problem(name) or clash:
            yield (
                f"{name!r} is not a file name on every system, so `export` will pass over it: "
                f"{problem.rstrip('.')}."
            )
