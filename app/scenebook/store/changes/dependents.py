"""Finds the names and the callers that a change may affect, so that only those are assessed."""

from collections.abc import Collection, Iterable, Sequence

from scenebook.prompts.references import LOCALE, split_variant
from scenebook.prompts.source import Entry
from scenebook.prompts.variant_index import Selector, sharing_callers
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.served import ServedState


def shared_selector(proposal: Proposal) -> Selector:
    """Return the selector pairs that every changed name has, such as their tenant.

    The locale is left out, since a caller often lists several, and gets a fragment in any of them.
    """
    selectors = [set(split_variant(name)[1].items()) for name in proposal.changed]
    shared = set.intersection(*selectors) if selectors else set()
    return tuple(sorted((key, value) for key, value in shared if key != LOCALE))


def callers_concerned(proposal: Proposal) -> Selector:
    """Return the selector of the only callers who can notice the change, or () for any caller.

    A change to one tenant's variants is assessed without reading the other tenants'. That is not
    enough for a variant that gains an include, which could close a cycle with one of theirs, or
    that asks something new of an optional value, which only one of theirs may show to be in use.
    """
    selectors = {tuple(split_variant(name)[1].items()) for name in proposal.changed}
    if len(selectors) != 1 or not (selector := selectors.pop()):
        return ()
    before, after = ServedState(proposal.before, selector), ServedState(proposal, selector)
    for name in proposal.changed:
        base, earlier = split_variant(name)[0], before.served(name, even_dormant=True)
        for served, now in after.served(name, even_dormant=True).items():
            was = earlier[served].linked if served in earlier else None
            if now.linked is None or now.linked.links.keys() - {base, *(was.links if was else ())}:
                return ()
            versions = filter(None, (was, after.last_working(base)))
            known = {each for version in versions for each in after.requirements(version)}
            if any(each.only_with and each not in known for each in after.requirements(now.linked)):
                return ()
    return selector


def dependents(proposal: Proposal, changed: Collection[str], callers: Selector = ()) -> set[str]:
    """Return the changed names, their variants, and each alias or includer that leads to one.

    With a selector as `callers`, variants that none of its callers can get are left out.
    """
    found = with_variants(proposal, changed, callers)
    names: set[str] = set()
    while found:
        includable: set[str] = set()
        while found:  # aliases first, so that one search of the texts serves them all
            names |= found
            found |= {split_variant(name)[0] for name in found}
            includable |= found
            found = proposal.aliases_of(found).keys() - names
        found = {*sharing_callers([*proposal.includers(includable) - names], callers)}
        proposal.stored.load(found)
        found |= _heirs(proposal, found, callers) - names
    proposal.stored.load(names)
    return names


def with_variants(proposal: Proposal, names: Collection[str], callers: Selector) -> set[str]:
    """Return the names and their variants, less the variants that `callers` cannot get."""
    found = {*sharing_callers([*names], callers)}
    proposal.stored.load(found)
    return found.union(*_variants_of(proposal, found, callers).values())


def _variants_of(
    proposal: Proposal, names: Iterable[str], callers: Selector
) -> dict[str, Sequence[str]]:
    """Return the variants of each name that is a base, less those that `callers` cannot get."""
    bases = [name for name in names if not split_variant(name)[1]]
    proposal.stored.load_variants(bases, callers)
    return {base: proposal.variants_of(base, callers) for base in bases}


def _heirs(proposal: Proposal, names: Iterable[str], callers: Selector) -> set[str]:
    """Return the variants that may get an include or shared settings through one of the names."""
    heirs: set[str] = set()
    for base, variants in _variants_of(proposal, names, callers).items():
        active = (proposal.entry(base) or Entry()).active
        shares_settings = active and active.content.settings_scene() is not None
        for name in variants:
            live = (proposal.entry(name) or Entry()).live()
            if shares_settings or any(each.may_include() for each in live):
                heirs.add(name)
    return heirs
