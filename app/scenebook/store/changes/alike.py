"""Groups the variants of a base that differ only in their wording.

Ten thousand tenants often have one shape of text, such as `<<#include tone>> Sign as NAME.` A
change to one scene does the same to each of them, so the guard assesses one for the whole group.
"""

import re
from collections.abc import Collection

from scenebook.prompts.definition import Definition
from scenebook.prompts.include_search import searched_text
from scenebook.prompts.source import Entry
from scenebook.store.changes.proposal import Proposal

_TAG = re.compile(r"(\\*<<.*?>>)", re.DOTALL)
_INCLUDE = re.compile(r"<<#include.*?>>", re.DOTALL)


class AlikeVariants:
    """Groups of variants, in each of which the first is assessed for all.

    Only a change to one served scene is grouped: among several changes, another one may treat the
    variants differently. `reached` are the names that the change may reach.
    """

    def __init__(self, proposal: Proposal, reached: Collection[str]) -> None:
        self._proposal, self._reached = proposal, reached
        self._skipped: dict[str, set[str]] = {}
        self.groups: dict[str, list[str]] = {}  # of the changed scene: the first, and the others
        self._gains_includes = True
        if len(proposal.changed) != 1 or "[" in (scene := next(iter(proposal.changed))):
            return
        old, new = (state.entry(scene) or Entry() for state in (proposal.before, proposal))
        if old.active and new.active:
            self.groups = self._grouped(scene)
            self._skipped[scene] = set().union(*self.groups.values())
            known = {each.ref for each in old.live()}
            arriving = (each for each in new.live() if each.ref not in known)
            self._gains_includes = any(_uses(each) - _uses(old.active) for each in arriving)

    def skipped(self, base: str) -> Collection[str]:
        """Return the base's variants that need no assessment, since another stands for them.

        None is skipped where a scene gains an include, as its reviewer must see every variant of
        that.
        """
        if base not in self._skipped:
            is_bystander = not self._gains_includes and base not in self._reached
            self._skipped[base] = set().union(*self._grouped(base).values() if is_bystander else ())
        return self._skipped[base]

    def _grouped(self, base: str) -> dict[str, list[str]]:
        """Group a base's variants by shape and settings. Map each group's first to the rest."""
        groups: dict[object, list[str]] = {}
        for name in sorted(self._proposal.variants_of(base)):
            entry = self._proposal.entry(name) or Entry()
            if entry.active and not (entry.labels or entry.rollout):
                system, user, *settings = entry.active.content
                shape = _shape(system, base), _shape(user, base)
                if None not in shape and entry.active.content.syntax == "angle":
                    groups.setdefault((*shape, *settings), []).append(name)
        return {first: others for first, *others in groups.values() if others}


def _uses(definition: Definition) -> set[str]:
    """Return the include tags of a version, as written."""
    return {*_INCLUDE.findall(searched_text(definition.content))}


def _shape(text: str, base: str) -> tuple[object, ...] | None:
    """Return a text's tags and the rough lengths between them, or None if that is not enough.

    A quoted argument can hold `>>`, and an include of another scene can depend on the tenant.
    """
    pieces = _TAG.split(text)
    tags = pieces[1::2]
    for tag in tags:
        if '"' in tag or "'" in tag or ("#include" in tag and tag != f"<<#include {base}>>"):
            return None
    return *tags, *[len(literal.strip()).bit_length() for literal in pieces[::2]]
